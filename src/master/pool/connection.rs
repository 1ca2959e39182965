//! One FastCGI connection that the master holds: reading heads, waiting between requests, and sending its own replies.

use std::net::Shutdown;
use std::time::Duration;

use super::rules::Rules;
use crate::event::Interest;
use crate::fastcgi::{Begin, Decoder, Head, record};
use crate::master::ids::Port;
use crate::master::poller::Watched;
use crate::protocol::Disposition;
use crate::sys::socket::{self, SharedFd};
use crate::sys::time::Moment;
use crate::sys::would_block;

/// For the first byte on a new connection, as in php-fpm.
const FIRST_BYTE_TIME: Duration = Duration::from_secs(5);
/// For the rest of a head, and for the peer to take a reply of the master's.
const HEAD_TIME: Duration = Duration::from_secs(10);
const LINGER_TIME: Duration = Duration::from_secs(5);
/// A closing pool serves a kept connection until it has been quiet for this long.
const QUIET_TIME: Duration = Duration::from_millis(500);
const READ_SIZE: usize = 16 * 1024;
const READS_PER_TURN: usize = 16;
/// A socket can be made to poll as ready for ever, with nothing to read.
const MAX_EMPTY_WAKES: u8 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// The master waits for a request.
    Idle,
    /// It is in its pool's ready set, where any worker may take it.
    Parked,
    /// The master waits for the rest of a head.
    Reading,
    /// The same, but what has been read may hold it already. Other descriptors have their turn first.
    Yielding,
    /// Its request is queued, or with a worker.
    Requested(Begin),
    Writing {
        keep: bool,
    },
    /// It gets no more replies. Input is dropped until the peer closes.
    Lingering,
    /// The same, for as long as a body keeps coming.
    Draining,
}

pub enum Input<'a> {
    Ready,
    Deadline,
    /// It is to be closed if it has nothing to say.
    Evict,
    /// It has come from the listener, a worker, the ready set or another master.
    Received(Disposition),
    /// A page of CGI headers and body, which answers its request. The rest of that is skipped.
    Reply(&'a [u8]),
}

pub enum Outcome {
    /// It waits as its state says.
    Waits,
    Request,
    Close,
    /// The same, with the reason to log.
    Refuse(String),
}

pub struct Connection {
    pub fd: Watched<SharedFd>,
    pub port: Port,
    pub decoder: Decoder,
    pub has_spoken: bool,
    state: State,
    /// When the time for its state began to run.
    since: Moment,
    empty_wakes: u8,
    unsent: Vec<u8>,
}

impl Connection {
    pub fn new(fd: Watched<SharedFd>, port: Port, has_spoken: bool, now: Moment) -> Self {
        Self {
            fd,
            port,
            decoder: Decoder::default(),
            has_spoken,
            state: State::Idle,
            since: now,
            empty_wakes: 0,
            unsent: Vec::new(),
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn since(&self) -> Moment {
        self.since
    }

    pub fn park(&mut self) {
        self.state = State::Parked;
    }

    pub fn interest(&self) -> Option<Interest> {
        match self.state {
            State::Idle | State::Reading | State::Yielding | State::Lingering | State::Draining => Some(Interest::Read),
            State::Writing { .. } => Some(Interest::Write),
            State::Parked | State::Requested(_) => None,
        }
    }

    pub fn deadline(&self, rules: &Rules, now: Moment) -> Option<Moment> {
        match (self.state, &rules.closing) {
            (State::Idle, Some(closing)) => Some(closing.until.min(self.since.max(closing.since) + QUIET_TIME)),
            // Closing a kept connection could cross the web server's next request.
            (State::Idle, None) => (!self.has_spoken).then(|| self.since + FIRST_BYTE_TIME),
            (State::Reading | State::Writing { .. }, _) => Some(self.since + HEAD_TIME),
            (State::Yielding, _) => Some(now.just_after()),
            (State::Lingering, _) | (State::Draining, Some(_)) => Some(self.since + LINGER_TIME),
            (State::Draining, None) => rules.config().stall_timeout.map(|patience| self.since + patience),
            (State::Parked | State::Requested(_), _) => None,
        }
    }

    pub fn on(&mut self, input: Input, scratch: &mut [u8], now: Moment) -> Outcome {
        use self::State::*;
        match (self.state, input) {
            (_, Input::Received(disposition)) => self.receive(disposition, scratch, now),
            (Requested(begin), Input::Reply(page)) => self.reply(begin, page, now),
            (_, Input::Reply(_)) | (Parked | Requested(_), _) => Outcome::Waits,

            (Idle | Reading | Yielding, Input::Ready) if self.empty_wakes >= MAX_EMPTY_WAKES => Outcome::Close,
            (Idle | Reading | Yielding, Input::Ready) => {
                self.empty_wakes += 1;
                self.read(scratch, now)
            }
            (Writing { keep }, Input::Ready) => self.write(keep, now),
            (Lingering | Draining, Input::Ready) => self.discard(scratch, now),

            (Yielding, Input::Deadline) if now < self.since + HEAD_TIME => self.read(scratch, now),
            (Reading | Yielding, Input::Deadline) => {
                Outcome::Refuse("closed a connection whose request head did not come in time".into())
            }
            (Idle | Reading | Yielding, Input::Deadline | Input::Evict) if socket::has_input(&self.fd) => {
                self.read(scratch, now)
            }
            (_, Input::Deadline | Input::Evict) => Outcome::Close,
        }
    }

    fn enter(&mut self, state: State, now: Moment) -> Outcome {
        let is_in_head = |state| matches!(state, State::Reading | State::Yielding);
        if !(is_in_head(self.state) && is_in_head(state)) {
            self.since = now;
        }
        if matches!(state, State::Idle | State::Lingering | State::Draining) {
            self.decoder = Decoder::default();
        }
        self.state = state;
        Outcome::Waits
    }

    fn receive(&mut self, disposition: Disposition, scratch: &mut [u8], now: Moment) -> Outcome {
        self.enter(State::Idle, now);
        match disposition {
            Disposition::Keep(bytes) if bytes.is_empty() => Outcome::Waits,
            Disposition::Keep(bytes) => {
                self.decoder.feed(&bytes);
                self.read(scratch, now)
            }
            Disposition::Unread => self.read(scratch, now),
            Disposition::Linger => self.end_output(State::Lingering, now),
            Disposition::Drain => self.end_output(State::Draining, now),
            Disposition::Close => Outcome::Close,
        }
    }

    /// Reads towards the next request.
    pub fn read(&mut self, scratch: &mut [u8], now: Moment) -> Outcome {
        for _ in 0..READS_PER_TURN {
            let (head, replies) = (self.decoder.head(), std::mem::take(&mut self.decoder.replies));
            if !replies.is_empty() && socket::send(&self.fd, &replies).ok() != Some(replies.len()) {
                return Outcome::Close;
            }
            match head {
                Ok(Head::Complete(begin)) => {
                    self.enter(State::Requested(begin), now);
                    return Outcome::Request;
                }
                Ok(Head::Closing) => return self.end_output(State::Lingering, now),
                Ok(Head::Quiet | Head::Partial) => {}
                Err(error) => return Outcome::Refuse(error.complaint()),
            }
            match socket::receive(&self.fd, &mut scratch[..READ_SIZE]) {
                Ok(count @ 1..) => {
                    (self.has_spoken, self.empty_wakes) = (true, 0);
                    self.decoder.feed(&scratch[..count]);
                }
                Err(error) if would_block(&error) => {
                    return self.enter(if self.decoder.is_quiet() { State::Idle } else { State::Reading }, now);
                }
                _ => return Outcome::Close,
            }
        }
        self.enter(State::Yielding, now)
    }

    fn reply(&mut self, begin: Begin, page: &[u8], now: Moment) -> Outcome {
        self.decoder.end_request();
        record::put_stream(&mut self.unsent, record::STDOUT, begin.id, page);
        self.unsent.extend_from_slice(&record::end_request(begin.id, record::COMPLETE));
        self.enter(State::Writing { keep: begin.keep }, now);
        self.write(begin.keep, now)
    }

    fn write(&mut self, keep: bool, now: Moment) -> Outcome {
        match socket::send(&self.fd, &self.unsent) {
            Ok(count) => drop(self.unsent.drain(..count)),
            Err(error) if would_block(&error) => {}
            Err(_) => return Outcome::Close,
        }
        if !self.unsent.is_empty() {
            return Outcome::Waits;
        }
        self.unsent = Vec::new();
        match (keep, self.decoder.has_leftover()) {
            (false, _) => self.end_output(State::Lingering, now),
            (true, true) => self.enter(State::Yielding, now),
            (true, false) => self.enter(State::Idle, now),
        }
    }

    fn end_output(&mut self, state: State, now: Moment) -> Outcome {
        socket::shutdown(&self.fd, Shutdown::Write);
        self.enter(state, now)
    }

    fn discard(&mut self, scratch: &mut [u8], now: Moment) -> Outcome {
        match socket::receive(&self.fd, scratch) {
            Ok(1..) if self.state == State::Draining => self.enter(State::Draining, now),
            Ok(1..) => Outcome::Waits,
            Err(error) if would_block(&error) => Outcome::Waits,
            _ => Outcome::Close,
        }
    }
}
