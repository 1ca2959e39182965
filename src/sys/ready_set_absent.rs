//! Systems without epoll have no ready sets: the master hands every request to a worker.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub const AVAILABLE: bool = false;

#[derive(Clone, Copy)]
pub enum Ready {
    Listener,
    Connection { token: u64, hung_up: bool },
}

/// None is ever made.
pub struct ReadySet(OwnedFd);

impl ReadySet {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn arm_listener(&self, _: impl AsFd) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn arm_connection(&self, _: impl AsFd, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn announce(&self, _: impl AsFd, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn remove(&self, _: impl AsFd) {}

    pub fn wait(&self) -> Option<Ready> {
        None
    }

    pub fn take_one(&self) -> Option<Ready> {
        None
    }

    pub fn take_ready(&self) -> Vec<Ready> {
        Vec::new()
    }
}

impl From<OwnedFd> for ReadySet {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl AsFd for ReadySet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
