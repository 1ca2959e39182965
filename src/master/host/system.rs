//! The real host.

use std::cell::RefCell;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use super::interface::{Bequest, Host, Loading, Target};
use super::interrupter::Interrupter;
use super::invocation::Invocation;
use super::launcher::Launcher;
use super::listener::{self, Listener, Terms};
use super::predecessor::Predecessor;
use super::signals::Signals;
use crate::config::{Address, Global, Limits, PhpBinary};
use crate::master::ids::Token;
use crate::master::poller::Poller;
use crate::protocol::handover::{self, Handover, ToSuccessor};
use crate::protocol::{Channel, ToManager};
use crate::rights;
use crate::sys::cgroup::{self, Cgroup};
use crate::sys::child::{Process, Usage};
use crate::sys::memory::Room;
use crate::sys::process::{self, Program};
use crate::sys::signal::{self, Signal};
use crate::sys::time::Moment;
use crate::sys::{self, Context, confine, fd};

/// How long a start waits for addresses that are taken. The workers of a killed master need a moment to let go.
const VACATE_TIME: Duration = Duration::from_secs(2);
const VACATE_POLL: Duration = Duration::from_millis(50);
/// More would only make the kernel's tables large.
const MOST_DESCRIPTORS: u64 = 1 << 20;
/// What systemd gives a service.
const USUAL_HARD_LIMIT: u64 = 1 << 19;

/// How often it looks which cgroups have a limit on memory.
const LIMITS_INTERVAL: Duration = Duration::from_secs(1);

pub struct System {
    invocation: Rc<Invocation>,
    launcher: Launcher,
    signals: Signals,
    interrupter: Interrupter,
    /// The soft and hard limits on descriptors that the master was started with.
    first_limits: (u64, u64),
    applied: Option<(Limits, Option<i32>)>,
    /// Only before its loop has begun may the master wait.
    patient_until: Option<Moment>,
    /// With the time at which they were found.
    limited_groups: RefCell<Option<(Moment, Vec<Cgroup>)>>,
}

impl System {
    /// Makes this process the master. Also gives the socket that is readable when a signal has come.
    pub fn new(invocation: Rc<Invocation>, launcher: Launcher) -> io::Result<(Self, UnixStream)> {
        let (signals, bell) = Signals::catch()?;
        process::adopt_orphans();
        sys::title::set(&format!("{}: master process ({})", launcher.title, invocation.options.path.display()));
        launcher.name_this_process();
        let (interrupter, first_limits) = (Interrupter::default(), fd::limits());
        let patient_until = Some(Moment::now() + VACATE_TIME);
        let (applied, limited_groups) = Default::default();
        Ok((
            Self { invocation, launcher, signals, interrupter, first_limits, applied, patient_until, limited_groups },
            bell,
        ))
    }

    fn become_new_master(&self, program: &Program, old_master: i32, channel: OwnedFd, bequest: Bequest) -> ! {
        let (listeners, notifier) = (bequest.listeners, std::mem::take(bequest.notifier));
        let stand_in = notifier.descriptor().filter(|_| notifier.has_stand_in());
        let mut kept = vec![program.file.as_raw_fd()];
        kept.extend(notifier.descriptor().map(|fd| fd.as_raw_fd()));
        let journals = bequest.journals.iter().map(|(_, journal)| journal.as_fd());
        for fd in listeners.iter().map(AsFd::as_fd).chain(journals).chain([channel.as_fd()]).chain(stand_in) {
            let _ = fd::keep_across_exec(fd);
            kept.push(fd.as_raw_fd());
        }
        let handover = Handover {
            version: handover::VERSION,
            pid: old_master,
            channel: channel.as_raw_fd(),
            listeners: listeners.iter().map(|listener| (listener.as_fd().as_raw_fd(), listener.is_owned())).collect(),
            is_relayed_to: bequest.is_relayed_to,
            stand_in: stand_in.map(|fd| fd.as_raw_fd()),
            journals: bequest
                .journals
                .iter()
                .map(|(owner, journal)| (owner.clone(), journal.as_fd().as_raw_fd()))
                .collect(),
        };
        let exec = || {
            let _ = fd::set_limits(self.first_limits.0, fd::limits().1);
            let variable = format!("{}={}", handover::VARIABLE, serde_json::json!(handover));
            let Err(failure) = program
                .exec(&self.invocation.arguments, &[variable])
                .context(|| format!("cannot run {}", program.path.display()));
            Predecessor { failure, ..Predecessor::new(old_master, Channel::nonblocking(channel)) }.stand_in(notifier)
        };
        #[allow(unsafe_code)]
        // SAFETY: `kept` lists the program, the channel and what the notifier holds.
        unsafe {
            process::start_afresh(&kept, exec)
        }
    }
}

impl Host for System {
    fn now(&self) -> Moment {
        Moment::now()
    }

    fn wait(&mut self, poller: &Poller, deadline: Option<Moment>, tokens: &mut Vec<Token>) -> io::Result<()> {
        self.patient_until = None;
        self.interrupter.around_wait(|| poller.wait(deadline.map(|deadline| deadline - Moment::now()), tokens))
    }

    fn take_signals(&mut self) -> Vec<Signal> {
        self.signals.take()
    }

    /// It heeds the cgroup's quota and the affinity mask.
    fn cores(&self) -> usize {
        std::thread::available_parallelism().map_or(1, Into::into)
    }

    fn is_busy_beside(&self, threads: usize) -> bool {
        sys::child::runnable_beyond_cores().is_some_and(|count| count > threads as i64)
    }

    fn memory_room(&self) -> Option<Room> {
        let (mut limited, now) = (self.limited_groups.borrow_mut(), Moment::now());
        limited.take_if(|(found, _)| now - *found >= LIMITS_INTERVAL);
        Room::within(&limited.get_or_insert_with(|| (now, cgroup::with_memory_limits())).1)
    }

    fn oom_kills(&self) -> u64 {
        sys::memory::oom_kills().unwrap_or(0)
    }

    fn set_limits(&mut self, global: &Global) -> Result<usize, String> {
        if self.applied != Some((global.limits, global.priority)) {
            // Workers get `rlimit_files` as it is. The master holds a descriptor for each, so it never takes less.
            let Limits { files, core } = global.limits;
            if files.is_some_and(|files| files == fd::limits().1 && files < USUAL_HARD_LIMIT) {
                // An earlier master or php-fpm has probably lowered it to that. Only some may raise it again.
                let _ = fd::set_limits(USUAL_HARD_LIMIT, USUAL_HARD_LIMIT);
            }
            let hard = fd::limits().1.max(files.unwrap_or(0));
            rights::set_limits(Limits { files: files.filter(|&files| files == hard), core })?;
            let _ = fd::set_limits(hard.min(MOST_DESCRIPTORS), hard);
            self.launcher.descriptor_limits = files.map_or(self.first_limits, |files| (files, files));
            let prioritised = global.priority.map_or(Ok(()), confine::set_priority);
            prioritised.context(|| "Unable to set priority for the master process".into())?;
            self.applied = Some((global.limits, global.priority));
        }
        Ok(fd::limits().0.min(MOST_DESCRIPTORS) as usize)
    }

    fn bind(&mut self, address: &Address, terms: &Terms) -> Result<Listener, String> {
        while self.patient_until.is_some_and(|until| Moment::now() < until) && listener::is_taken(address) {
            std::thread::sleep(VACATE_POLL);
        }
        Listener::bind(address, terms)
    }

    fn reserved_fd(&self) -> BorrowedFd<'_> {
        self.launcher.reserved_fd.as_fd()
    }

    fn hold_php(&mut self, binary: &PhpBinary) -> Result<Rc<Program>, String> {
        self.launcher.hold(binary)
    }

    fn start_template(
        &mut self,
        binary: Option<&PhpBinary>,
        output: BorrowedFd,
    ) -> Result<(Process, ToManager), String> {
        let (pid, channel) = self.launcher.start_template(binary, output)?;
        Ok((Process::hold(pid).context(|| "cannot start a template".into())?, channel))
    }

    fn start_loader(&mut self, loading: Loading) -> io::Result<(Process, PipeReader)> {
        let (reader, mut writer) = io::pipe()?;
        let kept: Vec<_> = self.launcher.descriptors().into_iter().chain([writer.as_raw_fd()]).collect();
        let load = || {
            let loaded = match loading {
                Loading::Config { occasion, with_ini_digests } => {
                    self.invocation.load(&mut self.launcher, occasion, with_ini_digests)
                }
                Loading::NewProgram => self.invocation.test_new_program(&mut self.launcher),
            };
            postcard::to_vec(&loaded).map_or(1, |bytes| writer.write_all(&bytes).is_err().into())
        };
        #[allow(unsafe_code)]
        // SAFETY: `kept` lists the pipe and all that the launcher holds.
        let pid = unsafe { process::spawn_clean(&kept, load) }?;
        Ok((Process::hold(pid)?, reader))
    }

    fn move_to_cgroups(&mut self, moves: &[(Process, Cgroup)]) -> io::Result<()> {
        let move_all = || {
            for (process, cgroup) in moves {
                process.if_there(|pid| _ = cgroup.admit(pid));
            }
            0
        };
        #[allow(unsafe_code)]
        // SAFETY: it uses no descriptor that is open now.
        unsafe { process::spawn_clean(&[], move_all) }.map(drop)
    }

    fn fork_for_upgrade(&mut self, bequest: Bequest) -> Result<ToSuccessor, String> {
        let cannot = || "cannot fork for the upgrade".to_owned();
        let program = Program::open(self.invocation.program.clone())?;
        let (ours, theirs) = ToSuccessor::pair().context(cannot)?;
        signal::hold_outside_signals();
        let forked = process::fork();
        if let Ok(Some(old_master)) = forked {
            self.become_new_master(&program, old_master, theirs, bequest);
        }
        signal::unblock_all();
        forked.context(cannot)?;
        process::adopt_orphans();
        self.interrupter = Interrupter::default();
        Ok(ours)
    }

    fn show_replaced(&self) {
        sys::title::set(&format!("{}: old master, draining", self.launcher.title));
    }

    fn child_of(&self, parent: Process, pid: i32) -> io::Result<Process> {
        Process::child_of(parent.pid, pid)
    }

    fn inspect(&self, process: Process) -> Usage {
        process.usage()
    }

    fn signal(&mut self, process: Process, target: Target, signal: Signal) {
        match target {
            Target::Process => process.signal(signal),
            Target::Thread(thread) => process.signal_thread(thread, signal),
            Target::Group => process.signal_group(signal),
        }
    }

    fn reap(&mut self) -> Option<(i32, ExitStatus)> {
        process::reap(true)
    }

    fn wait_for_exit(&mut self, pid: i32) {
        process::wait(pid);
    }
}
