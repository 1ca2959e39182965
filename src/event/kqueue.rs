use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use nix::sys::event::{self, EvFlags, EventFilter, FilterFlag, KEvent};
use nix::sys::time::TimeSpec;

use super::{Interest, Module};

pub struct Kqueue(event::Kqueue);

impl Kqueue {
    pub fn new() -> io::Result<Self> {
        Ok(Self(event::Kqueue::new()?))
    }
}

fn entry(fd: RawFd, interest: Interest, action: EvFlags) -> KEvent {
    let filter = if interest == Interest::Write { EventFilter::EVFILT_WRITE } else { EventFilter::EVFILT_READ };
    KEvent::new(fd as usize, filter, action, FilterFlag::empty(), 0, 0)
}

impl Module for Kqueue {
    fn change(&mut self, fd: RawFd, from: Option<Interest>, to: Option<Interest>) -> io::Result<()> {
        let removal = from.map(|interest| entry(fd, interest, EvFlags::EV_DELETE));
        let changes: Vec<_> =
            removal.into_iter().chain(to.map(|interest| entry(fd, interest, EvFlags::EV_ADD))).collect();
        self.0.kevent(&changes, &mut [], None)?;
        Ok(())
    }

    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<RawFd>) -> io::Result<()> {
        let mut events = [entry(0, Interest::Read, EvFlags::empty()); 256];
        let count = self.0.kevent(&[], &mut events, timeout.map(|span| *TimeSpec::from_duration(span).as_ref()))?;
        ready.extend(events[..count].iter().map(|event| event.ident() as RawFd));
        Ok(())
    }
}
