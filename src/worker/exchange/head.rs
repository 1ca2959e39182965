//! Reads a request's head.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Arrival, Connection, Exchange, HEAD_READ, State};
use crate::fastcgi::{Begin, Head, Malformed};
use crate::protocol::scoreboard::Reply;
use crate::sys::time::Moment;
use crate::sys::{socket, would_block};
use crate::worker::wait_readable;

impl Exchange {
    /// Reads what is there. `Ok(false)` means nothing yet, and an error that the peer has closed.
    pub(super) fn receive(&mut self, wanted: usize) -> Result<bool, ()> {
        let connection = self.connection.as_mut().ok_or(())?;
        self.scoreboard.reusable.store(0, Relaxed);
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

    pub(super) fn wait_for_input(&self, timeout: Option<Duration>) -> bool {
        self.connection.as_ref().is_some_and(|connection| wait_readable(&connection.fd, timeout))
    }

    pub(in crate::worker) fn read_head(&mut self, deadline: Option<Moment>) -> Arrival {
        self.scoreboard.set_reply(Reply::NoRequest);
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
        (self.begin, self.state) = (begin, State::Replying);
        self.scoreboard.request_id.store(begin.id.into(), Relaxed);
        self.scoreboard.asked_to_keep.store(begin.keep.into(), Relaxed);
        self.scoreboard.set_reply(Reply::Unsent);
        self.begin_body();
        Ok(())
    }
}
