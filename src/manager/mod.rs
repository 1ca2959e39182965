//! A manager: starts a tenant's runtime once, gives up root, and forks workers on the master's orders.

mod scale;
mod template;
mod watch;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;

use self::scale::Scale;
pub use self::template::{Newborn, Template};
use self::watch::Watch;
use crate::config::Kind;
use crate::protocol::{Launch, ManagerLink, ManagerOrder, ManagerReport, ManagerSpec, PhpFacts, Purpose, Spawn};
use crate::rights;
use crate::sys::process::{FAILED, fail};
use crate::sys::signal::{self, Signal};
use crate::sys::{Context, environment, fd, group, process};
use crate::worker::{self, Engine, Inheritance, Worker};

/// Takes up the channel on stdin and runs `body` with its first message. Returns the exit code.
pub fn launched(body: impl FnOnce(ManagerLink, Launch) -> Result<(), String>) -> u8 {
    let run = || {
        let connect = || {
            let channel = ManagerLink::blocking(fd::copy_above(io::stdin(), 0)?);
            fd::replace(io::stdin(), fd::null()?)?;
            let ManagerOrder::Launch(launch) = channel.receive()? else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            io::Result::Ok((channel, launch))
        };
        let (channel, launch) = connect().context(|| "cannot hear the master".into())?;
        body(channel, launch)
    };
    run().map_or_else(|error| fail(&error), |()| 0)
}

pub struct Manager {
    channel: ManagerLink,
    spec: Box<ManagerSpec>,
    inheritance: Inheritance,
    null: OwnedFd,
    scale: Scale,
}

impl Manager {
    pub fn spec(&self) -> &ManagerSpec {
        &self.spec
    }

    /// Gives up the master's rights, and the master's environment unless a pool is to have that. A failure ends
    /// the process.
    pub fn confine(&self) {
        if !self.spec.needs_environment {
            environment::clear();
        }
        rights::confine(&self.spec.key.confinement).unwrap_or_else(|reason| process::die(reason));
    }

    /// Forks workers until the master closes the channel.
    pub fn serve(mut self, facts: PhpFacts, engine: &mut dyn Engine) {
        // A worker starts with this mask, so it misses no signal before it has its signal thread.
        signal::hold_outside_and_child_signals();
        let key = &self.spec.key;
        let mut watch = Watch::new(&self.spec.watch, key.confinement.chroot.as_deref());
        self.inheritance.settled = key.php.as_ref().is_some_and(|php| php.pool_context.is_some());
        self.inheritance.headers = facts.headers.clone();
        self.tell(&ManagerReport::Ready(facts));
        loop {
            self.collect_workers();
            let pause = watch.time_to_next_look().into_iter().chain(self.scale.time_to_next_weighing()).min();
            signal::wait_for_order_or_child(self.channel.as_fd(), pause);
            if !fd::is_readable(&self.channel) {
                if watch.has_changed() {
                    self.tell(&ManagerReport::FilesChanged);
                }
                if let Some(bytes) = self.scale.weigh_if_due() {
                    self.tell(&ManagerReport::Weighed { bytes });
                }
                continue;
            }
            let Ok(ManagerOrder::Spawn(spawn)) = self.channel.receive() else { return };
            let worker = spawn.worker;
            let forked = WorkerEnds::of(spawn).and_then(|ends| Ok((ends, process::fork()?)));
            let outcome = match forked {
                Ok((ends, None)) => std::process::exit(self.become_worker(ends, engine).into()),
                Ok((_, Some(pid))) => {
                    self.scale.note_fork();
                    Ok(pid)
                }
                Err(error) => Err(error.raw_os_error().unwrap_or(0)),
            };
            self.tell(&ManagerReport::Spawned { worker, outcome });
        }
    }

    fn tell(&self, report: &ManagerReport) {
        let _ = self.channel.send(report);
    }

    fn collect_workers(&mut self) {
        while let Some(pid) = process::peek_ended() {
            // A program must not outlive its worker, and the master can find the group only until that is collected.
            if self.spec.key.php.is_none() {
                group::signal_group_of(pid, Signal::SIGKILL);
            }
            if let Some((status, cpu)) = process::wait_with_cpu_time(pid) {
                self.scale.note_exit();
                self.tell(&ManagerReport::Exited { pid, status: status.into_raw(), cpu });
            }
        }
    }

    fn become_worker(self, WorkerEnds { link, output }: WorkerEnds, engine: &mut dyn Engine) -> u8 {
        let Self { channel, inheritance, null, scale, .. } = self;
        let [stdout, stderr] = output.as_ref().map_or([&null; 2], |output| output.each_ref());
        let redirected = fd::replace(io::stdout(), stdout).and_then(|()| fd::replace(io::stderr(), stderr));
        drop((channel, null, output, scale));
        if redirected.is_ok() { worker::main(link, inheritance, engine) } else { FAILED }
    }
}

struct WorkerEnds {
    link: OwnedFd,
    output: Option<[OwnedFd; 2]>,
}

impl WorkerEnds {
    fn of(Spawn { channel, output, .. }: Spawn) -> io::Result<Self> {
        let output = match output {
            Some([stdout, stderr]) => Some([stdout.into_owned()?, stderr.into_owned()?]),
            None => None,
        };
        Ok(Self { link: channel.into_owned()?, output })
    }
}

/// The template and the managers of pools that run other programs and no PHP.
pub fn main() -> u8 {
    launched(|channel, launch| {
        let Purpose::Template { listener_number } = launch.purpose else {
            return Err("this program has no PHP".into());
        };
        let manager = Template::new(channel, &launch, listener_number)?.serve(0).meet_tenant();
        manager.confine();
        manager.serve(PhpFacts::default(), &mut Programs);
        Ok(())
    })
}

struct Programs;

impl Engine for Programs {
    fn run(&mut self, worker: &mut Worker) -> Result<(), String> {
        match worker.pool.kind.clone() {
            Kind::Fastcgi { command } => worker::fastcgi::serve(worker, &command),
            _ => {
                worker::cgi::serve(worker);
                Ok(())
            }
        }
    }
}
