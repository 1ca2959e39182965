//! Reads a request's head and body.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Arrival, BODY_READ, Connection, Exchange, HEAD_READ, MAX_HELD, State, Unread};
use crate::fastcgi::{Begin, Body, Head, Malformed};
use crate::ipc::seat::Reply;
use crate::sys::time::Moment;
use crate::sys::{socket, would_block};
use crate::worker::wait_readable;

impl Exchange {
    /// Reads what is there. `Ok(false)` means nothing yet, and an error that the peer has closed.
    pub(super) fn receive(&mut self, wanted: usize) -> Result<bool, ()> {
        let connection = self.connection.as_mut().ok_or(())?;
        self.seat.reusable.store(0, Relaxed);
        let room = self.decoder.room(wanted);
        match socket::receive(&connection.fd, room) {
            Ok(0) => Err(()),
            Ok(count) => {
                connection.maybe_more = connection.hung_up || count == room.len();
                self.has_spoken = true;
                self.decoder.filled(count);
                Ok(true)
            }
            Err(error) if would_block(&error) => {
                connection.maybe_more = false;
                Ok(false)
            }
            Err(_) => Err(()),
        }
    }

    fn wait_for_input(&self, timeout: Option<Duration>) -> bool {
        self.connection.as_ref().is_some_and(|connection| wait_readable(&connection.fd, timeout))
    }

    pub(in crate::worker) fn read_head(&mut self, deadline: Option<Moment>) -> Arrival {
        self.seat.set_reply(Reply::NoRequest);
        // A peer that sends records without end must not hold the worker.
        for _ in 0..128 {
            let head = self.decoder.head();
            let replies = std::mem::take(&mut self.decoder.replies);
            let answered = |connection: &Connection| {
                socket::send(&connection.fd, &replies).is_ok_and(|sent| sent == replies.len())
            };
            self.state = State::Closed;
            if !replies.is_empty() && !self.connection.as_ref().is_some_and(answered) {
                return Arrival::Closed;
            }
            let quiet = match head {
                Ok(Head::Complete(begin)) => {
                    return self.begin_request(begin).map_or_else(Arrival::Malformed, |()| Arrival::Request);
                }
                Ok(Head::Closing) => {
                    self.state = State::Lingering;
                    return Arrival::Closed;
                }
                Ok(head) => head == Head::Quiet,
                Err(error) => return Arrival::Malformed(error),
            };
            let Ok(received) = self.receive(HEAD_READ) else { return Arrival::Closed };
            if !received && !deadline.is_some_and(|deadline| self.wait_for_input(Some(deadline - Moment::now()))) {
                self.state = if quiet && deadline.is_none() { State::Kept } else { State::HeadLate };
                return Arrival::NotYet;
            }
        }
        self.connection.iter_mut().for_each(|connection| connection.maybe_more = true);
        self.state = State::HeadLate;
        Arrival::NotYet
    }

    fn begin_request(&mut self, begin: Begin) -> Result<(), Malformed> {
        self.decoder.params(&mut self.params)?;
        self.clear_reply();
        (self.begin, self.state, self.body_left) = (begin, State::Replying, self.params.content_length());
        self.seat.request_id.store(begin.id.into(), Relaxed);
        self.seat.asked_to_keep.store(begin.keep.into(), Relaxed);
        self.seat.set_reply(Reply::Unsent);
        if self.body_left == 0 {
            self.skip_buffered_body();
        }
        Ok(())
    }

    pub(super) fn skip_buffered_body(&mut self) {
        while let Ok(Body::Data(_)) = self.decoder.body(usize::MAX) {}
        let is_shared = self.connection.as_ref().is_some_and(|connection| connection.origin.private_until().is_none());
        self.seat.reusable.store((is_shared && self.begin.keep && !self.decoder.has_leftover()).into(), Relaxed);
    }

    /// Whether the body ended before `CONTENT_LENGTH` bytes had come.
    pub fn is_cut_short(&self) -> bool {
        self.cut_short
    }

    pub fn body_left(&self) -> u64 {
        if self.is_open() { self.body_left } else { 0 }
    }

    /// Passes up to `limit` bytes of the body to `take`, without waiting, and gives their count: 0 at its end.
    pub fn poll_body(&mut self, limit: usize, take: impl FnOnce(&[u8])) -> Result<usize, Unread> {
        while self.body_left() > 0 {
            let is_flooded = self.decoder.replies.len() >= MAX_HELD;
            match self.decoder.body(limit.min(self.body_left.try_into().unwrap_or(usize::MAX))) {
                Ok(Body::Data(bytes)) => {
                    let count = bytes.len();
                    take(bytes);
                    self.body_left -= count as u64;
                    if self.body_left == 0 {
                        self.skip_buffered_body();
                    }
                    return Ok(count);
                }
                Ok(Body::NeedMore) if !is_flooded => match self.receive(BODY_READ) {
                    Ok(true) => {}
                    Ok(false) => return Err(Unread::NotYet),
                    Err(()) => self.give_up_body(false),
                },
                Ok(Body::End | Body::Aborted) => self.give_up_body(true),
                _ => self.give_up_body(false),
            }
        }
        if self.cut_short { Err(Unread::CutShort) } else { Ok(0) }
    }

    pub(in crate::worker) fn give_up_body(&mut self, in_step: bool) {
        (self.cut_short, self.body_left) = (true, 0);
        self.begin.keep &= in_step;
    }

    fn wait_for_body(&mut self, limit: usize, mut take: impl FnMut(&[u8])) -> usize {
        loop {
            match self.poll_body(limit, &mut take) {
                Err(Unread::NotYet) if self.wait_for_input(self.stall_timeout) => {}
                Err(Unread::NotYet) => self.give_up_body(false),
                result => return result.unwrap_or(0),
            }
        }
    }

    /// Fills `buffer` unless the body ends first, and gives the count.
    pub fn read_body(&mut self, buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        while filled < buffer.len() {
            let rest = &mut buffer[filled..];
            match self.wait_for_body(rest.len(), |bytes| rest[..bytes.len()].copy_from_slice(bytes)) {
                0 => break,
                count => filled += count,
            }
        }
        filled
    }

    /// Web servers send the whole body before they read the reply.
    pub(in crate::worker) fn discard_body(&mut self) {
        while self.state == State::Replying && self.wait_for_body(usize::MAX, |_| {}) > 0 {}
    }
}
