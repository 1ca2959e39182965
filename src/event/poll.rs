use std::collections::HashMap;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use super::{Interest, Module};
use crate::sys::fd;

#[derive(Default)]
pub struct Poll {
    entries: Vec<libc::pollfd>,
    positions: HashMap<RawFd, usize>,
}

impl Module for Poll {
    fn change(&mut self, fd: RawFd, _from: Option<Interest>, to: Option<Interest>) -> io::Result<()> {
        if let Some(position) = self.positions.remove(&fd) {
            self.entries.swap_remove(position);
            if let Some(moved) = self.entries.get(position) {
                self.positions.insert(moved.fd, position);
            }
        }
        if let Some(interest) = to {
            let events = if interest == Interest::Write { libc::POLLOUT } else { libc::POLLIN };
            self.positions.insert(fd, self.entries.len());
            self.entries.push(libc::pollfd { fd, events, revents: 0 });
        }
        Ok(())
    }

    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<RawFd>) -> io::Result<()> {
        fd::poll(&mut self.entries, timeout)?;
        ready.extend(self.entries.iter().filter(|entry| entry.revents != 0).map(|entry| entry.fd));
        Ok(())
    }
}
