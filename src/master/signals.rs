//! The operator's signals, and SIGCHLD.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::Master;
use super::policy::reloads::Scope;
use super::policy::shutdown;
use crate::config::Level;
use crate::sys::signal;

const SIGNALS: [i32; 7] = [SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGHUP, SIGCHLD];

/// Each signal sets its flag and wakes the loop through a socket pair.
pub struct Signals {
    pub bell: UnixStream,
    flags: [Arc<AtomicBool>; SIGNALS.len()],
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (bell, writer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let flags = SIGNALS.map(|_| Arc::default());
        for (number, flag) in SIGNALS.into_iter().zip(&flags) {
            signal_hook::flag::register(number, Arc::clone(flag))?;
            signal_hook::low_level::pipe::register(number, writer.try_clone()?)?;
        }
        signal::only_interrupt(signal::Signal::SIGALRM);
        signal::only_interrupt(signal::Signal::SIGXFSZ);
        signal::unblock_all();
        Ok(Self { bell, flags })
    }
}

impl Master {
    pub(super) fn on_signals(&mut self) {
        let _ = self.signals.bell.read(&mut self.scratch);
        for (index, number) in SIGNALS.into_iter().enumerate() {
            let raised = self.signals.flags[index].swap(false, Ordering::SeqCst).then_some(number);
            if matches!(raised, Some(SIGINT | SIGTERM)) {
                self.last_stop_signal = Some(self.now);
            }
            match raised {
                Some(SIGINT) => self.stop(shutdown::Event::Interrupt),
                Some(SIGTERM) => self.stop(shutdown::Event::Terminate),
                Some(SIGQUIT) => self.stop(shutdown::Event::Finish),
                Some(SIGUSR1) => self.reopen_logs(),
                Some(SIGUSR2 | SIGHUP) => self.request_reload(Scope::All, None),
                Some(_) => self.reap(),
                None => {}
            }
        }
    }

    fn reopen_logs(&mut self) {
        self.logs.reopen();
        self.succession.forward(signal::Signal::SIGUSR1);
        self.logs.say(Level::Notice, "error log file re-opened");
        if self.config.pools.iter().any(|pool| pool.access_log.is_some()) {
            self.logs.say(Level::Notice, "access log file re-opened");
        }
    }
}
