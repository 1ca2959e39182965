use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use nix::sys::epoll::{self, EpollCreateFlags, EpollEvent, EpollTimeout};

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
        let operation = match (from, to) {
            (_, None) => libc::EPOLL_CTL_DEL,
            (None, Some(_)) => libc::EPOLL_CTL_ADD,
            (Some(_), Some(_)) => libc::EPOLL_CTL_MOD,
        };
        let events = match to {
            Some(Interest::Write) => libc::EPOLLOUT,
            Some(Interest::Arrival) => libc::EPOLLIN | libc::EPOLLET,
            Some(Interest::Read) | None => libc::EPOLLIN,
        };
        fd::change_epoll(&self.0.0, operation, number, events)
    }

    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<RawFd>) -> io::Result<()> {
        let mut events = [EpollEvent::empty(); 256];
        let count =
            self.0.wait(&mut events, EpollTimeout::try_from(time::millis(timeout)).map_err(io::Error::other)?)?;
        ready.extend(events[..count].iter().map(|event| event.data() as RawFd));
        Ok(())
    }
}
