//! Replaces the master's binary and keeps its pid.
//!
//! The master forks. The child carries on with the old workers, and the parent becomes the new binary. When that is
//! ready, the child passes it every connection as it falls idle, drains and exits. If the new binary fails, the child
//! stays the master, and the parent only holds the pid for the sake of whoever supervises it.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::inheritance::{HANDOVER_VERSION, Handover, Inheritance, UPGRADE_VARIABLE};
use super::pid_file::PidFile;
use super::policy::shutdown::Event;
use super::pool::Job;
use super::reload::Loaded;
use super::systemd::Notifier;
use super::{Answer, ConnectionId, Invocation, MESSAGES_PER_TURN, Master, PoolId, StartFailure, Token, set_watched};
use crate::config::{Address, Level, Message};
use crate::protocol::{Channel, Disposition};
use crate::sys::process::{self, Process, Program};
use crate::sys::signal::{self, Signal};
use crate::sys::{self, Context, fd, would_block};

/// From the new master: what it has taken over, or why it failed.
type Verdict = Result<Takeover, String>;
/// To the new master, with a connection: its listener's address, whether it has spoken, and its unserved bytes.
type Passed = (String, bool, ByteBuf);

#[derive(Serialize, Deserialize)]
struct Takeover {
    /// The old master serves the connections of other addresses to their end.
    addresses: HashSet<String>,
    /// The listeners that stay with the old master, because the configuration no longer has them.
    unwanted: Vec<RawFd>,
}

pub struct Predecessor {
    process: Process,
    channel: Channel,
    failure: String,
}

impl Predecessor {
    pub fn new(pid: i32, channel: Channel) -> Self {
        let process = Process::hold(pid).unwrap_or_else(|_| Process::own_child(pid));
        Self { process, channel, failure: "the new master could not start; see the error log".into() }
    }

    /// Passes signals to the old master and its reports to systemd, and exits as it does.
    pub fn stand_in(self, notifier: Notifier) -> ! {
        let (pid, channel) = (self.process.pid, self.channel.into_blocking());
        let _ = channel.send(&Verdict::Err(self.failure), &[]);
        let kept: Vec<_> =
            notifier.descriptor().into_iter().chain([channel.as_fd()]).map(|fd| fd.as_raw_fd()).collect();
        let relay = || {
            sys::title::set(&format!("fpm: stands in for master {pid}"));
            signal::hold_outside_and_child_signals();
            let _ = sys::thread::spawn(move || {
                while let Ok((text, _)) = channel.receive::<String>() {
                    notifier.send_text(&text);
                }
            });
            loop {
                while let Some((child, status)) = process::reap(false) {
                    if child == pid {
                        return status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8;
                    }
                }
                signal::wait_for_any()
                    .filter(|&signal| signal != Signal::SIGCHLD)
                    .map(|signal| Process::own_child(pid).signal(signal));
            }
        };
        #[allow(unsafe_code)]
        // SAFETY: `kept` lists the channel and what the notifier holds.
        unsafe {
            process::start_afresh(&kept, relay)
        }
    }
}

#[derive(Default)]
pub struct Succession {
    predecessor: Option<Predecessor>,
    successor: Option<Channel>,
    /// What the successor serves, once it is ready.
    passed_on: Option<HashSet<String>>,
    /// This process was forked for an upgrade, so its parent passes signals on to it.
    pub is_relayed_to: bool,
    /// The predecessor's listeners that this master has no use for.
    pub unwanted: Vec<RawFd>,
    /// Why this master's own start failed.
    pub failure: Option<String>,
}

impl Succession {
    pub fn new(inheritance: &mut Inheritance) -> Self {
        Self {
            predecessor: inheritance.predecessor.take(),
            is_relayed_to: inheritance.is_relayed_to,
            ..Self::default()
        }
    }

    pub fn has_predecessor(&self) -> bool {
        self.predecessor.is_some()
    }

    pub fn is_replaced(&self) -> bool {
        self.passed_on.is_some()
    }

    /// Whether requests to this address are now for the new master to serve.
    pub fn has_passed_on(&self, address: &Address) -> bool {
        self.successor.is_some() && self.passed_on.as_ref().is_some_and(|all| all.contains(&address.to_string()))
    }

    pub fn is_handing_over(&self) -> bool {
        self.successor.is_some()
    }

    pub fn forward(&self, signal: Signal) {
        self.predecessor.as_ref().map(|predecessor| predecessor.process.signal(signal));
    }

    /// The master that must serve on because this one failed to start.
    pub fn hand_back(&mut self, failed: bool) -> Option<Predecessor> {
        let predecessor = self.predecessor.take_if(|_| failed)?;
        Some(Predecessor { failure: self.failure.take().unwrap_or(predecessor.failure), ..predecessor })
    }
}

impl Invocation {
    /// Runs in the loader's process, so it may block.
    pub(super) fn test_new_program(&self) -> Loaded {
        signal::unblock_all();
        let mut command = std::process::Command::new(&self.program);
        std::os::unix::process::CommandExt::arg0(&mut command, &self.arguments[0]);
        let text = match command.args(&self.arguments[1..]).arg("-t").stdin(Stdio::null()).output() {
            // Any program at all can exit with 0, and one that is not fpm must not become the master.
            Ok(output) if output.status.success() && self.speaks_handover() => return Loaded::Upgradable,
            Ok(output) if output.status.success() => "is not a version of fpm that can take over".into(),
            Ok(output) => format!("failed its configuration test:\n{}", String::from_utf8_lossy(&output.stderr)),
            Err(error) => format!("cannot be run: {}", sys::describe(&error)),
        };
        Loaded::Mistakes(vec![Message {
            level: Level::Error,
            text: format!("{} {text}", self.program.display()),
            detail: Vec::new(),
        }])
    }

    fn speaks_handover(&self) -> bool {
        let output = std::process::Command::new(&self.program).arg(HANDOVER_FLAG).stdin(Stdio::null()).output();
        output.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).lines().any(|line| line == handover_line()))
    }
}

/// Makes fpm print a line for each version of the handover that it can take.
pub const HANDOVER_FLAG: &str = "--handover-versions";

pub fn handover_line() -> String {
    format!("fpm handover {HANDOVER_VERSION}")
}

impl Master {
    /// Returns in the child alone.
    pub(super) fn upgrade(&mut self) -> Result<(), String> {
        let program = Program::open(self.invocation.program.clone())?;
        let cannot = || "cannot fork for the upgrade".to_owned();
        let (ours, theirs) = Channel::pair().context(cannot)?;
        self.logs.flush();
        signal::hold_outside_signals();
        let forked = process::fork();
        if let Ok(Some(pid)) = forked {
            self.become_new_master(&program, pid, theirs);
        }
        signal::unblock_all();
        forked.context(cannot)?;
        process::adopt_orphans();
        let _ = self.fds.renew();
        self.interrupter = Default::default();
        set_watched(&mut self.fds, &ours, Token::Successor, true);
        (self.succession.successor, self.succession.is_relayed_to) = (Some(ours), true);
        self.notifier = Notifier::default();
        self.watch_services();
        Ok(())
    }

    fn become_new_master(&mut self, program: &Program, pid: i32, channel: std::os::fd::OwnedFd) -> ! {
        let listeners: Vec<_> =
            self.listeners.all().iter().map(|listener| (listener.as_fd().as_raw_fd(), listener.owned.get())).collect();
        let notifier = std::mem::take(&mut self.notifier);
        let to_systemd = notifier.descriptor().map(|fd| fd.as_raw_fd());
        let stand_in = to_systemd.filter(|_| notifier.has_stand_in());
        let mut kept: Vec<_> =
            listeners.iter().map(|(number, _)| *number).chain([channel.as_raw_fd()]).chain(stand_in).collect();
        self.listeners.all().iter().for_each(|listener| drop(fd::keep_across_exec(listener)));
        let _ = fd::keep_across_exec(&channel);
        let _ = notifier.descriptor().filter(|_| notifier.has_stand_in()).map(fd::keep_across_exec);
        kept.extend(to_systemd.filter(|_| stand_in.is_none()).into_iter().chain([program.file.as_raw_fd()]));
        let is_relayed_to = self.succession.is_relayed_to;
        let handover = Handover {
            version: HANDOVER_VERSION,
            pid,
            channel: channel.as_raw_fd(),
            listeners,
            is_relayed_to,
            stand_in,
        };
        let exec = || {
            self.launcher.restore_limit();
            let variable = format!("{UPGRADE_VARIABLE}={}", serde_json::json!(handover));
            let Err(failure) = program
                .exec(&self.invocation.arguments, &[variable])
                .context(|| format!("cannot run {}", program.path.display()));
            Predecessor { failure, ..Predecessor::new(pid, Channel::nonblocking(channel)) }.stand_in(notifier)
        };
        #[allow(unsafe_code)]
        // SAFETY: `kept` lists the program, the channel and what the notifier holds.
        unsafe {
            process::start_afresh(&kept, exec)
        }
    }

    pub(super) fn greet_predecessor(&mut self) {
        if let Some(predecessor) = &self.succession.predecessor {
            let (addresses, unwanted) =
                (self.pools_by_address.keys().cloned().collect(), std::mem::take(&mut self.succession.unwanted));
            let _ = predecessor.channel.send(&Verdict::Ok(Takeover { addresses, unwanted }), &[]);
            set_watched(&mut self.fds, &predecessor.channel, Token::Predecessor, true);
        }
    }

    /// For a stop that comes before this master has taken over.
    pub(super) fn stop_predecessor(&mut self) {
        self.succession.forward(Signal::SIGQUIT);
        self.succession
            .predecessor
            .iter()
            .for_each(|old| set_watched(&mut self.fds, &old.channel, Token::Predecessor, true));
    }

    pub(super) fn on_successor(&mut self) {
        let Some(channel) = &self.succession.successor else { return };
        let verdict = match channel.receive::<Verdict>() {
            Err(error) if would_block(&error) => return,
            Err(_) => Err("the new master ended before it was ready".into()),
            Ok((verdict, _)) => verdict,
        };
        match verdict {
            Ok(takeover) => self.make_way(takeover),
            Err(reason) => {
                let channel = self.succession.successor.take().inspect(|channel| self.fds.forget(channel));
                if !self.succession.is_replaced() {
                    self.notifier = Notifier::new(channel);
                    self.resume_as_master(&reason);
                }
            }
        }
    }

    fn make_way(&mut self, Takeover { addresses, unwanted }: Takeover) {
        self.succession.passed_on = Some(addresses);
        for listener in self.listeners.all() {
            listener.owned.set(listener.owned.get() && unwanted.contains(&listener.as_fd().as_raw_fd()));
        }
        self.replace_services([None, None]);
        sys::title::set(&format!("{}: old master, draining", self.launcher.title));
        // Reloads that waited were asked for before the new master read the configuration.
        self.end_all_reloads(&Answer::success("upgraded\n"));
        let longest = self.config.pools.iter().map(|pool| pool.pm.drain_timeout).fold(Duration::ZERO, Duration::max);
        self.take_stop_step(Event::Finish, longest);
    }

    fn resume_as_master(&mut self, reason: &str) {
        self.pid_file = None;
        let written = self.config.global.pid.as_deref().map(PidFile::create).transpose();
        self.pid_file = written.inspect_err(|reason| self.logs.say(Level::Error, reason)).ok().flatten();
        self.watch_services();
        self.fail_reload(reason, StartFailure::Setup);
        self.schedule_notify();
    }

    /// Gives a connection between requests, or with a request that has not begun, to the new master if there is one.
    pub(super) fn pass_to_successor(&mut self, id: ConnectionId) -> bool {
        let Some(channel) = self.succession.successor.as_ref().filter(|_| self.succession.is_replaced()) else {
            return false;
        };
        let connection = &self.connections[id];
        let config = self.pools[connection.pool].config();
        let address = if connection.for_status {
            config.status.status_listen.as_ref()
        } else {
            config.listen.as_ref().map(|listen| &listen.address)
        };
        let Some(address) = address.filter(|address| self.succession.has_passed_on(address)) else { return false };
        let passed: Passed = (address.to_string(), connection.has_spoken, connection.decoder.replay().into());
        let sent = channel.send(&passed, &[connection.fd.as_fd()]).is_ok();
        if sent {
            self.drop_connection(id);
        }
        self.connections_need_review |= !sent;
        sent
    }

    /// Waiting requests need not wait for old workers, which may be busy for long.
    pub(super) fn pass_queue_to_successor(&mut self, id: PoolId) {
        while let Some(Job::Request(connection)) = self.pools[id].queue.front().map(|waiting| waiting.job)
            && self.pass_to_successor(connection)
        {
            self.pools[id].queue.pop_front();
        }
    }

    pub(super) fn on_predecessor(&mut self) {
        for _ in 0..MESSAGES_PER_TURN {
            let Some(predecessor) = &self.succession.predecessor else { return };
            match predecessor.channel.receive::<Passed>() {
                Ok((passed, mut fds)) => {
                    fds.pop().into_iter().zip([passed]).for_each(|(fd, passed)| self.receive_connection(fd, passed))
                }
                Err(error) if would_block(&error) => return,
                Err(_) => {
                    return self
                        .succession
                        .predecessor
                        .take()
                        .into_iter()
                        .for_each(|gone| self.fds.forget(gone.channel));
                }
            }
        }
    }

    fn receive_connection(&mut self, fd: std::os::fd::OwnedFd, (address, has_spoken, bytes): Passed) {
        let Some(&(pool, for_status)) =
            self.pools_by_address.get(&address).filter(|(pool, _)| self.pools.contains_key(*pool))
        else {
            return;
        };
        let id = self.add_connection(pool, fd, has_spoken);
        self.connections[id].for_status = for_status;
        self.take_back(id, Disposition::Keep(bytes));
    }
}
