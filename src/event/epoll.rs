use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use nix::sys::epoll::{self, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use super::{Interest, Module};
use crate::sys::{fd, time};

pub struct Epoll(epoll::Epoll);

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?))
    }
}

impl Module for Epoll {
    fn change(&mut self, number: RawFd, from: Option<Interest>, to: Option<Interest>) -> io::Result<()> {
        let flags = if to == Some(Interest::Write) { EpollFlags::EPOLLOUT } else { EpollFlags::EPOLLIN };
        let mut event = EpollEvent::new(flags, number as u64);
        Ok(fd::with_number(number, |fd| match (from, to) {
            (_, None) => self.0.delete(fd),
            (None, Some(_)) => self.0.add(fd, event),
            (Some(_), Some(_)) => self.0.modify(fd, &mut event),
        })?)
    }

    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<RawFd>) -> io::Result<()> {
        let mut events = [EpollEvent::empty(); 256];
        let count =
            self.0.wait(&mut events, EpollTimeout::try_from(time::millis(timeout)).map_err(io::Error::other)?)?;
        ready.extend(events[..count].iter().map(|event| event.data() as RawFd));
        Ok(())
    }
}
