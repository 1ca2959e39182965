//! A template: a runtime that has begun to start, and forks each tenant's manager from there.
//!
//! It stays root and never learns of a pool, since all that it holds in memory passes to every tenant.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::Manager;
use super::scale::Scale;
use crate::protocol::{Launch, ManagerLink, ManagerOrder, ManagerReport, NewManager};
use crate::sys::child::Process;
use crate::sys::signal::{self, Signal};
use crate::sys::{self, Context, crash, fd, process};
use crate::worker::Inheritance;

pub struct Template {
    channel: ManagerLink,
    inheritance: Inheritance,
    null: OwnedFd,
}

/// A manager that does not know its tenant yet.
pub struct Newborn {
    pub is_spare: bool,
    channel: ManagerLink,
    inheritance: Inheritance,
    null: OwnedFd,
}

impl Template {
    /// Gathers what a chroot or a cleared environment would hide.
    pub fn new(channel: ManagerLink, launch: &Launch, listener_number: Option<i32>) -> Result<Self, String> {
        crash::install_handlers();
        signal::catch_outside_signals();
        let reserved_fd = listener_number.map(fd::inherit).transpose();
        sys::title::set(&format!("{}: template from {}", launch.title, launch.executable.display()));
        sys::title::set_name(&launch.name);
        let inheritance = Inheritance {
            title: launch.title.clone(),
            zone: TimeZone::system(),
            headers: Default::default(),
            reserved_fd: reserved_fd.context(|| "cannot keep a number for the listener".into())?,
            settled: false,
        };
        Ok(Self { channel, inheritance, null: fd::null().context(|| "cannot open /dev/null".into())? })
    }

    /// Forks managers until the master closes the channel, and returns only in one of those.
    pub fn serve(self, ini_digest: u64) -> Newborn {
        signal::hold_outside_and_child_signals();
        let _ = self.channel.send(&ManagerReport::Loaded { ini_digest });
        loop {
            self.collect_managers();
            signal::wait_for_order_or_child(self.channel.as_fd(), None);
            if !fd::is_readable(&self.channel) {
                continue;
            }
            let Ok(ManagerOrder::Fork(NewManager { channel, output, is_spare })) = self.channel.receive() else {
                process::exit(0)
            };
            let (Ok(channel), Ok(output)) = (channel.into_owned(), output.into_owned()) else { continue };
            match process::fork().context(|| "fork() failed".into()) {
                Ok(None) => return self.become_manager(ManagerLink::blocking(channel), output, is_spare),
                Ok(Some(_)) => {}
                Err(reason) => _ = nix::unistd::write(output, reason.as_bytes()),
            }
        }
    }

    fn collect_managers(&self) {
        while let Some((pid, status)) = process::reap(true) {
            if status.stopped_signal().is_some() {
                // Its workers share its user, so they can stop it.
                Process::own_child(pid).signal(Signal::SIGCONT);
            } else {
                let _ =
                    self.channel.send(&ManagerReport::Exited { pid, status: status.into_raw(), cpu: Duration::ZERO });
            }
        }
    }

    fn become_manager(self, channel: ManagerLink, output: OwnedFd, is_spare: bool) -> Newborn {
        let Self { channel: to_master, inheritance, null } = self;
        drop(to_master);
        signal::set_default(Signal::SIGCHLD);
        signal::catch_outside_signals();
        if is_spare {
            // Nobody else knows of it until it is wanted.
            process::signal_when_orphaned(Signal::SIGKILL);
            sys::title::set(&format!("{}: spare manager", inheritance.title));
        }
        let redirected = fd::replace(io::stdout(), &output).and_then(|()| fd::replace(io::stderr(), &output));
        if redirected.and_then(|()| channel.send(&ManagerReport::Born { pid: std::process::id() as i32 })).is_err() {
            process::exit(process::FAILED);
        }
        Newborn { is_spare, channel, inheritance, null }
    }
}

impl Newborn {
    /// Waits to be told its tenant. A failure ends the process.
    pub fn meet_tenant(self) -> Manager {
        let Self { channel, inheritance, null, .. } = self;
        let Ok(ManagerOrder::Manage(spec)) = channel.receive() else { process::exit(0) };
        process::signal_when_orphaned(None);
        // The kernel may share the processor among sessions. Only a group's leader is refused one.
        let _ = nix::unistd::setsid();
        sys::title::set(&format!("{}: manager of {}", inheritance.title, spec.pools.join(", ")));
        if let Some(cgroup) = &spec.cgroup {
            let entered = cgroup.admit(0).context(|| format!("cannot enter the cgroup {cgroup}"));
            entered.unwrap_or_else(|reason| process::die(reason));
        }
        Manager { channel, spec, inheritance, null, scale: Scale::new() }
    }
}
