//! The epoll set on which a pool's idle workers wait, for its listener and its kept connections.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::signal::SigSet;

pub const AVAILABLE: bool = true;

const LISTENER: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub enum Ready {
    Listener,
    Connection { token: u64, hung_up: bool },
}

pub struct ReadySet {
    epoll: Epoll,
    mask_while_waiting: SigSet,
}

impl ReadySet {
    pub fn new() -> io::Result<Self> {
        Ok(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.0.into())
    }

    /// Arms the listener for one event. Level arming would wake workers in a chain, and edge arming would announce a
    /// burst once. epoll knows an entry by file and number, so `listener` must have the same number everywhere.
    pub fn arm_listener(&self, listener: impl AsFd) -> io::Result<()> {
        self.arm(listener, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, LISTENER))
    }

    /// Announces each arrival on a connection, and at once what is there already. It needs no re-arming.
    pub fn arm_connection(&self, connection: impl AsFd, token: u64) -> io::Result<()> {
        self.arm(connection, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLET, token))
    }

    /// Gives one event with this token, behind those that wait, by way of a descriptor that is ready for writing.
    pub fn announce(&self, writable: impl AsFd, token: u64) -> io::Result<()> {
        self.arm(writable, EpollEvent::new(EpollFlags::EPOLLOUT | EpollFlags::EPOLLONESHOT, token))
    }

    fn arm(&self, fd: impl AsFd, mut event: EpollEvent) -> io::Result<()> {
        match self.epoll.modify(&fd, &mut event) {
            Err(nix::Error::ENOENT) => Ok(self.epoll.add(fd, event)?),
            result => Ok(result?),
        }
    }

    pub fn remove(&self, fd: impl AsFd) {
        let _ = self.epoll.delete(fd);
    }

    /// Waits for one event or for a signal, with none blocked. The kernel wakes the waiter that came last.
    pub fn wait(&self) -> Option<Ready> {
        let mut event = EpollEvent::empty();
        // SAFETY: there is room for one event, whose wrapper is transparent, and the mask is a live value.
        let count = unsafe {
            libc::epoll_pwait(
                self.epoll.0.as_raw_fd(),
                (&raw mut event).cast(),
                1,
                -1,
                self.mask_while_waiting.as_ref(),
            )
        };
        (count == 1).then(|| Ready::from(&event))
    }

    pub fn take_one(&self) -> Option<Ready> {
        let mut event = [EpollEvent::empty()];
        (self.epoll.wait(&mut event, EpollTimeout::ZERO) == Ok(1)).then(|| Ready::from(&event[0]))
    }

    /// Takes what is ready now, in order of arrival.
    pub fn take_ready(&self) -> Vec<Ready> {
        let mut events = [EpollEvent::empty(); 128];
        let count = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        events[..count].iter().map(Ready::from).collect()
    }
}

impl From<&EpollEvent> for Ready {
    fn from(event: &EpollEvent) -> Self {
        let hung_up = !(EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT).contains(event.events());
        match event.data() {
            LISTENER => Self::Listener,
            token => Self::Connection { token, hung_up },
        }
    }
}

impl From<OwnedFd> for ReadySet {
    fn from(fd: OwnedFd) -> Self {
        Self { epoll: Epoll(fd), mask_while_waiting: SigSet::empty() }
    }
}

impl AsFd for ReadySet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
