//! Accepts a listener's connections, and pauses while that cannot be done.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use super::ctx::{CROWDED_PAUSE, RETRY};
use super::host::listener::Listener;
use super::ids::Token;
use super::poller::{Poller, Watched};
use crate::event::Interest;
use crate::sys::time::Moment;

/// The most connections accepted in one turn of the loop.
const BATCH: usize = 64;

pub struct Acceptor {
    listener: Watched<Rc<Listener>>,
    paused_until: Moment,
}

/// Why no more were accepted.
pub enum Stopped {
    BacklogEmpty,
    /// There may be more, for a later turn.
    ForNow,
    NoRoom,
    Failed(io::Error),
}

impl Acceptor {
    pub fn new(listener: Rc<Listener>, token: Token, poller: &Poller) -> Self {
        Self { listener: poller.add(listener, token), paused_until: Moment::default() }
    }

    /// Makes `current` one for `wanted`, unless it is that already.
    pub fn replace(current: &mut Option<Self>, wanted: Option<&Rc<Listener>>, token: Token, poller: &Poller) {
        if current.as_ref().map(|acceptor| Rc::as_ptr(acceptor.listener())) != wanted.map(Rc::as_ptr) {
            *current = wanted.map(|listener| Self::new(listener.clone(), token, poller));
        }
    }

    pub fn listener(&self) -> &Rc<Listener> {
        &self.listener
    }

    /// Waits for `interest` unless it is paused, and gives the end of the pause.
    pub fn settle(&mut self, interest: Option<Interest>, now: Moment) -> Option<Moment> {
        let is_held_back = interest == Some(Interest::Read) && now < self.paused_until;
        if self.listener.wait_for(interest.filter(|_| !is_held_back)).is_err() {
            return Some(now + RETRY);
        }
        is_held_back.then_some(self.paused_until)
    }

    /// Accepts up to `room` connections, each with its peer's address.
    pub fn accept(&mut self, room: usize, now: Moment) -> (Vec<(OwnedFd, Option<IpAddr>)>, Stopped) {
        if now < self.paused_until {
            return (Vec::new(), Stopped::ForNow);
        }
        let (accepted, error) = self.listener.accept(room.min(BATCH));
        let stopped = match error {
            Some(error) => Stopped::Failed(error),
            None if accepted.len() < room.min(BATCH) || !self.listener.has_waiting() => Stopped::BacklogEmpty,
            None if room == 0 => Stopped::NoRoom,
            None => Stopped::ForNow,
        };
        match stopped {
            Stopped::Failed(_) => self.paused_until = now + RETRY,
            Stopped::NoRoom => self.paused_until = now + CROWDED_PAUSE,
            Stopped::BacklogEmpty | Stopped::ForNow => {}
        }
        (accepted, stopped)
    }
}
