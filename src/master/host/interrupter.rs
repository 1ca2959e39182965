//! Keeps a tenant from blocking the master in a system call.
//!
//! A worker can make a shared listener blocking, or pass a socket that lingers when it is closed. Any signal ends such
//! a wait, so one comes every few milliseconds for as long as the master has work. Other calls restart after it.

use std::time::Duration;

use crate::sys::signal;
use crate::sys::time::Moment;

const INTERVAL: Duration = Duration::from_millis(5);
const SHORT_WAIT: Duration = Duration::from_micros(500);

#[derive(Default)]
pub struct Interrupter {
    is_on: bool,
    last_wait: Duration,
}

impl Interrupter {
    /// A busy master leaves the timer running, which is cheaper than setting it twice a turn. A quiet one must not be
    /// woken by it.
    pub fn around_wait<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        if self.is_on && self.last_wait >= SHORT_WAIT {
            self.set(false);
        }
        let (before, outcome) = (Moment::now(), wait());
        self.last_wait = Moment::now() - before;
        if !self.is_on {
            self.set(true);
        }
        outcome
    }

    fn set(&mut self, is_on: bool) {
        self.is_on = is_on;
        signal::interrupt_every(if is_on { INTERVAL } else { Duration::ZERO });
    }
}
