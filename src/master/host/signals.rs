//! The operator's signals, and SIGCHLD.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::sys::signal;
use crate::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

const SIGNALS: [Signal; 7] = [SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGHUP, SIGCHLD];

/// Each signal sets its flag and wakes the loop through a socket pair.
pub struct Signals {
    bell: UnixStream,
    flags: [Arc<AtomicBool>; SIGNALS.len()],
}

impl Signals {
    /// Also gives the socket that is readable when a signal has come.
    pub fn catch() -> io::Result<(Self, UnixStream)> {
        let (bell, writer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let flags = SIGNALS.map(|_| Arc::default());
        for (signal, flag) in SIGNALS.into_iter().zip(&flags) {
            signal_hook::flag::register(signal as i32, Arc::clone(flag))?;
            signal_hook::low_level::pipe::register(signal as i32, writer.try_clone()?)?;
        }
        signal::disarm(Signal::SIGALRM);
        signal::disarm(Signal::SIGXFSZ);
        signal::unblock_all();
        Ok((Self { bell: bell.try_clone()?, flags }, bell))
    }

    /// Those that have come since the last call.
    pub fn take(&mut self) -> Vec<Signal> {
        let _ = self.bell.read(&mut [0; 256]);
        let raised = SIGNALS.into_iter().zip(&self.flags).filter(|(_, flag)| flag.swap(false, Ordering::SeqCst));
        raised.map(|(signal, _)| signal).collect()
    }
}
