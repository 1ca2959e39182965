//! The FastCGI connections that the master holds: reading heads, keeping idle ones, and sending its own replies.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::time::Duration;

use super::pool::Standing;
use super::{ConnectionId, Master, PoolId, Timer, Token};
use crate::config::Level;
use crate::event::Interest;
use crate::fastcgi::{Begin, Decoder, Head, record};
use crate::protocol::Disposition;
use crate::protocol::slot_table::Slot;
use crate::sys::time::Moment;
use crate::sys::{socket, would_block};

/// For the first byte on a new connection, as in php-fpm.
const FIRST_BYTE_TIME: Duration = Duration::from_secs(5);
/// For the rest of a head, and for the peer to take a reply of the master's.
const HEAD_TIME: Duration = Duration::from_secs(10);
const LINGER_TIME: Duration = Duration::from_secs(5);
/// A closing pool serves a kept connection until it has been quiet for this long.
const QUIET_TIME: Duration = Duration::from_millis(500);
const READ_SIZE: usize = 16 * 1024;
const READS_PER_TURN: usize = 16;
/// The memory that a pool's waiting heads may take, and how much of it may go to those larger than `LARGE_HEAD`.
const ALL_HEADS: usize = 256 << 20;
const LARGE_HEADS: usize = 64 << 20;
const LARGE_HEAD: usize = 64 * 1024;
/// A socket can be made to poll as ready for ever, with nothing to read.
const MAX_EMPTY_WAKES: u8 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// The master waits for a head, or for the rest of one.
    Reading,
    /// It is in its pool's ready set, where any worker may take it.
    Parked,
    Queued(Begin),
    Handed(Begin),
    Writing {
        keep: bool,
    },
    /// It gets no more replies. Input is dropped until the peer closes.
    Lingering,
    /// The same, for as long as a body keeps coming.
    Draining,
}

pub struct Connection {
    pub fd: OwnedFd,
    pub pool: PoolId,
    pub state: State,
    pub decoder: Decoder,
    pub slot: Option<Slot>,
    /// It came by `pm.status_listen`.
    pub for_status: bool,
    pub has_spoken: bool,
    /// When it last became idle, or the master's reply began.
    pub since: Moment,
    head_started: Option<Moment>,
    /// Its share of the pool's `head_bytes`.
    charged: usize,
    empty_wakes: u8,
    unsent: Vec<u8>,
}

impl Connection {
    pub fn new(pool: PoolId, fd: OwnedFd, has_spoken: bool, since: Moment) -> Self {
        let (decoder, slot, for_status, head_started, charged, unsent) = Default::default();
        Self {
            fd,
            pool,
            state: State::Reading,
            decoder,
            slot,
            for_status,
            has_spoken,
            since,
            head_started,
            charged,
            empty_wakes: 0,
            unsent,
        }
    }
}

impl Master {
    pub(super) fn on_connection(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        connection.empty_wakes = connection.empty_wakes.saturating_add(1);
        match connection.state {
            State::Reading if connection.empty_wakes > MAX_EMPTY_WAKES => self.close_connection(id),
            State::Reading => self.read_connection(id),
            State::Writing { keep } => self.write_connection(id, keep),
            State::Lingering | State::Draining => self.linger(id),
            _ => {}
        }
    }

    /// Reads towards the next request, and passes it on if its head is complete.
    pub(super) fn read_connection(&mut self, id: ConnectionId) {
        for _ in 0..READS_PER_TURN {
            let connection = &mut self.connections[id];
            let (pool, head) = (connection.pool, connection.decoder.head());
            let replies = std::mem::take(&mut connection.decoder.replies);
            if !replies.is_empty() && socket::send(&connection.fd, &replies).ok() != Some(replies.len()) {
                return self.close_connection(id);
            }
            match head {
                Ok(_) if !self.charge(id) => {
                    self.complain_of(pool, Level::Warning, "closed a connection: too many request heads are waiting");
                    return self.close_connection(id);
                }
                Ok(Head::Complete(begin)) => {
                    self.set_state(id, State::Queued(begin), None);
                    self.connections[id].head_started = None;
                    return self.admit(id, begin);
                }
                Ok(Head::Closing) => return self.start_lingering(id),
                Ok(Head::Quiet | Head::Partial) => {}
                Err(error) => {
                    self.complain_of(pool, Level::Warning, &error.complaint());
                    return self.close_connection(id);
                }
            }
            let connection = &mut self.connections[id];
            match socket::receive(&connection.fd, &mut self.scratch[..READ_SIZE]) {
                Ok(count @ 1..) => {
                    (connection.has_spoken, connection.empty_wakes) = (true, 0);
                    connection.decoder.feed(&self.scratch[..count]);
                }
                Err(error) if would_block(&error) => return self.await_input(id),
                _ => return self.close_connection(id),
            }
        }
        // What has been read may hold a whole head, which no event would announce.
        self.set_state(id, State::Reading, Some(self.next_turn()));
        self.connections[id].head_started.get_or_insert(self.now);
    }

    /// Accounts for the memory of a head. False if the pool's take too much.
    fn charge(&mut self, id: ConnectionId) -> bool {
        let connection = &mut self.connections[id];
        let (pool, memory) = (&mut self.pools[connection.pool], connection.decoder.memory());
        pool.head_bytes = pool.head_bytes + memory - std::mem::replace(&mut connection.charged, memory);
        memory == 0 || pool.head_bytes <= if memory > LARGE_HEAD { LARGE_HEADS } else { ALL_HEADS }
    }

    fn forget_input(&mut self, id: ConnectionId) {
        (self.connections[id].decoder, self.connections[id].head_started) = Default::default();
        self.charge(id);
    }

    pub(super) fn await_input(&mut self, id: ConnectionId) {
        if self.connections[id].decoder.is_quiet() {
            self.forget_input(id);
            self.connections[id].since = self.now;
            if self.connections[id].has_spoken && self.park(id) {
                return self.set_state(id, State::Parked, None);
            }
        } else {
            self.connections[id].head_started.get_or_insert(self.now);
        }
        if self.pass_to_successor(id) {
            return;
        }
        self.unpark(id);
        self.set_state(id, State::Reading, self.read_deadline(id));
    }

    /// A deadline that lets other descriptors have their turn first.
    fn next_turn(&self) -> Moment {
        self.now + Duration::from_micros(1)
    }

    /// An idle kept connection has none: closing it could cross the web server's next request.
    fn read_deadline(&self, id: ConnectionId) -> Option<Moment> {
        let connection = &self.connections[id];
        match (connection.head_started, self.pools[connection.pool].standing) {
            (Some(started), _) => Some(started + HEAD_TIME),
            (None, Standing::Closing { until }) => {
                Some(until.clamp(self.next_turn(), self.next_turn().max(connection.since + QUIET_TIME)))
            }
            (None, _) => (!connection.has_spoken).then(|| connection.since + FIRST_BYTE_TIME),
        }
    }

    pub(super) fn set_state(&mut self, id: ConnectionId, state: State, deadline: Option<Moment>) {
        let connection = &mut self.connections[id];
        connection.state = state;
        let watched = match state {
            State::Reading | State::Lingering | State::Draining => {
                self.fds.watch(&connection.fd, Token::Connection(id), Interest::Read)
            }
            State::Writing { .. } => self.fds.watch(&connection.fd, Token::Connection(id), Interest::Write),
            State::Parked | State::Queued(_) | State::Handed(_) => {
                self.fds.forget(&connection.fd);
                Ok(())
            }
        };
        match deadline.or(watched.is_err().then_some(self.now)) {
            Some(deadline) => self.timers.set(Timer::Connection(id), deadline),
            None => self.timers.cancel(Timer::Connection(id)),
        }
    }

    pub(super) fn on_connection_deadline(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get(id) else { return };
        match (connection.state, connection.head_started) {
            (State::Reading, Some(started)) if self.now < started + HEAD_TIME => self.read_connection(id),
            (State::Reading, Some(_)) => {
                self.complain_of(
                    connection.pool,
                    Level::Warning,
                    "closed a connection whose request head did not come in time",
                );
                self.close_connection(id);
            }
            (State::Reading, None) => self.close_if_silent(id),
            _ => self.close_connection(id),
        }
    }

    /// Closes a connection that waits for input, unless some has just come.
    pub(super) fn close_if_silent(&mut self, id: ConnectionId) {
        if socket::has_input(&self.connections[id].fd) { self.read_connection(id) } else { self.close_connection(id) }
    }

    /// Takes a connection back from a worker.
    pub(super) fn take_back(&mut self, id: ConnectionId, disposition: Disposition) {
        self.forget_input(id);
        match disposition {
            Disposition::Keep(bytes) if bytes.is_empty() => self.await_input(id),
            Disposition::Keep(bytes) => {
                self.connections[id].decoder.feed(&bytes);
                self.read_connection(id);
            }
            Disposition::Linger => self.start_lingering(id),
            Disposition::Drain => {
                self.start_lingering(id);
                self.drain_on(id);
            }
            Disposition::Close => self.close_connection(id),
        }
    }

    /// Answers the connection's request with a page of CGI headers and body. The rest of the request is skipped.
    pub(super) fn reply(&mut self, id: ConnectionId, begin: Begin, page: &[u8]) {
        let connection = &mut self.connections[id];
        connection.decoder.end_request();
        record::put_stream(&mut connection.unsent, record::STDOUT, begin.id, page);
        connection.unsent.extend_from_slice(&record::end_request(begin.id, record::COMPLETE));
        connection.since = self.now;
        self.write_connection(id, begin.keep);
    }

    fn write_connection(&mut self, id: ConnectionId, keep: bool) {
        let connection = &mut self.connections[id];
        match socket::send(&connection.fd, &connection.unsent) {
            Ok(count) if count == connection.unsent.len() => connection.unsent = Vec::new(),
            Ok(count) => drop(connection.unsent.drain(..count)),
            Err(error) if would_block(&error) => {}
            Err(_) => return self.close_connection(id),
        }
        connection.empty_wakes = 0;
        if !connection.unsent.is_empty() {
            let deadline = connection.since + HEAD_TIME;
            self.set_state(id, State::Writing { keep }, Some(deadline));
        } else if !keep {
            self.start_lingering(id);
        } else if connection.decoder.has_leftover() {
            // Reading on from here could recurse once for each request that the peer has sent ahead.
            connection.head_started = Some(self.now);
            self.unpark(id);
            self.set_state(id, State::Reading, Some(self.next_turn()));
        } else {
            self.await_input(id);
        }
    }

    fn start_lingering(&mut self, id: ConnectionId) {
        self.unpark(id);
        self.forget_input(id);
        socket::shutdown(&self.connections[id].fd, Shutdown::Write);
        self.set_state(id, State::Lingering, Some(self.now + LINGER_TIME));
    }

    fn drain_on(&mut self, id: ConnectionId) {
        let patience = self.pools[self.connections[id].pool].config().stall_timeout;
        self.set_state(id, State::Draining, patience.map(|patience| self.now + patience));
    }

    fn linger(&mut self, id: ConnectionId) {
        match socket::receive(&self.connections[id].fd, &mut self.scratch) {
            Ok(1..) if self.connections[id].state == State::Draining => self.drain_on(id),
            Ok(1..) => {}
            Err(error) if would_block(&error) => {}
            _ => self.close_connection(id),
        }
    }

    pub(super) fn close_connection(&mut self, id: ConnectionId) {
        // Workers may still hold copies.
        socket::shutdown(&self.connections[id].fd, Shutdown::Both);
        self.drop_connection(id);
    }

    /// Forgets a connection without ending it.
    pub(super) fn drop_connection(&mut self, id: ConnectionId) {
        self.unpark(id);
        self.forget_input(id);
        self.timers.cancel(Timer::Connection(id));
        let Some(connection) = self.connections.remove(id) else { return };
        self.fds.forget(&connection.fd);
        self.pools[connection.pool].connections -= 1;
        socket::close_untrusted(connection.fd);
    }
}
