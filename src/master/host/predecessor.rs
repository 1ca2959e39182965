//! The master that this one replaces. If this one fails to start, that one serves on, and this only holds the pid.

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::ExitStatusExt;

use super::systemd::Notifier;
use crate::protocol::handover::{FromRelayed, ToPredecessor};
use crate::sys::child::Process;
use crate::sys::signal::{self, Signal};
use crate::sys::{self, process};

pub struct Predecessor {
    pub process: Process,
    pub channel: ToPredecessor,
    /// What it is told if this master's start fails.
    pub failure: String,
}

impl Predecessor {
    pub fn new(pid: i32, channel: ToPredecessor) -> Self {
        let process = Process::hold(pid).unwrap_or_else(|_| Process::own_child(pid));
        Self { process, channel, failure: "the new master could not start; see the error log".into() }
    }

    /// Passes signals to the old master and its reports to systemd, and exits as it does.
    pub fn stand_in(self, notifier: Notifier) -> ! {
        let (pid, channel) = (self.process.pid, self.channel.into_blocking());
        let _ = channel.send(&Err(self.failure));
        let channel = FromRelayed::blocking(channel.into());
        let kept: Vec<_> =
            notifier.descriptor().into_iter().chain([channel.as_fd()]).map(|fd| fd.as_raw_fd()).collect();
        let relay = || {
            sys::title::set(&format!("fpm: stands in for master {pid}"));
            signal::hold_outside_and_child_signals();
            let _ = sys::thread::spawn(move || {
                while let Ok(text) = channel.receive() {
                    notifier.send_text(&text);
                }
            });
            relay_signals_to(pid)
        };
        #[allow(unsafe_code)]
        // SAFETY: `kept` lists the channel and what the notifier holds.
        unsafe {
            process::start_afresh(&kept, relay)
        }
    }
}

/// Gives its exit code.
fn relay_signals_to(pid: i32) -> u8 {
    loop {
        while let Some((child, status)) = process::reap(false) {
            if child == pid {
                return status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8;
            }
        }
        if let Some(signal) = signal::wait_for_any().filter(|&signal| signal != Signal::SIGCHLD) {
            Process::own_child(pid).signal(signal);
        }
    }
}

impl AsFd for Predecessor {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
