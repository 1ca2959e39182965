//! The descriptors that the loop waits for. Each leaves the queue and the budget when it is dropped.

use std::cell::RefCell;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::time::Duration;

use super::budget::{Lease, Tally};
use super::ids::Token;
use crate::config::Mechanism;
use crate::event::{FdQueue, Interest};

pub struct Poller {
    queue: Rc<RefCell<FdQueue<Token>>>,
    pub descriptors: Tally,
}

impl Poller {
    pub fn new(mechanism: Mechanism) -> io::Result<Self> {
        Ok(Self { queue: Rc::new(FdQueue::new(mechanism)?.into()), descriptors: Tally::default() })
    }

    pub fn mechanism(&self) -> Mechanism {
        self.queue.borrow().mechanism()
    }

    /// Nothing is waited for until [`Watched::wait_for`] says so.
    pub fn add<T: AsFd>(&self, inner: T, token: Token) -> Watched<T> {
        let (queue, number, _lease) = (self.queue.clone(), inner.as_fd().as_raw_fd(), self.descriptors.lease());
        Watched { entry: Entry { queue, number, token, _lease }, inner }
    }

    pub fn add_for_input<T: AsFd>(&self, inner: T, token: Token) -> io::Result<Watched<T>> {
        let watched = self.add(inner, token);
        watched.wait_for(Some(Interest::Read))?;
        Ok(watched)
    }

    pub fn wait(&self, timeout: Option<Duration>, tokens: &mut Vec<Token>) -> io::Result<()> {
        self.queue.borrow_mut().wait(timeout, tokens)
    }

    /// For a forked child that carries on the loop.
    pub fn renew(&self) -> io::Result<()> {
        self.queue.borrow_mut().renew()
    }
}

pub struct Watched<T> {
    /// It comes first, so that it is dropped before the descriptor is closed.
    entry: Entry,
    inner: T,
}

struct Entry {
    queue: Rc<RefCell<FdQueue<Token>>>,
    number: RawFd,
    token: Token,
    _lease: Lease,
}

impl<T> Watched<T> {
    /// Repeating it costs no system call.
    pub fn wait_for(&self, interest: Option<Interest>) -> io::Result<()> {
        let Entry { queue, number, token, .. } = &self.entry;
        match interest {
            Some(interest) => queue.borrow_mut().watch(*number, *token, interest)?,
            None => queue.borrow_mut().forget(*number, *token),
        }
        Ok(())
    }

    /// Its input goes to another part from now on.
    pub fn redirect(&mut self, token: Token) -> io::Result<()> {
        self.entry.token = token;
        self.wait_for(Some(Interest::Read))
    }

    pub fn into_inner(self) -> T {
        self.inner
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.queue.borrow_mut().forget(self.number, self.token);
    }
}

impl<T> Deref for Watched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: AsFd> AsFd for Watched<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}
