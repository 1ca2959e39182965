//! Keeps a tenant from blocking the master in a system call.
//!
//! A worker can make a shared listener blocking, or pass a socket that lingers when it is closed. Any signal ends such
//! a wait, so one comes every few milliseconds for as long as the master has work.

use std::time::Duration;

use crate::sys::signal;
use crate::sys::time::Moment;

const INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Interrupter {
    is_on: bool,
    last_event: Moment,
}

impl Interrupter {
    pub fn after_wait(&mut self, now: Moment, has_events: bool) {
        if !std::mem::replace(&mut self.is_on, true) {
            signal::interrupt_every(INTERVAL);
        }
        if has_events {
            self.last_event = now;
        }
    }

    pub fn before_wait(&mut self, now: Moment, timeout: Option<Duration>) {
        let is_quiet = now - self.last_event >= INTERVAL && timeout.is_none_or(|span| span > INTERVAL);
        if is_quiet && std::mem::take(&mut self.is_on) {
            signal::interrupt_every(Duration::ZERO);
        }
    }
}
