//! One connection in a worker's hands: the request that comes in and the reply that goes out.

mod body;
mod head;
mod output;

use std::os::fd::OwnedFd;
use std::time::Duration;

use self::body::Body;
pub use self::body::Unread;
use crate::fastcgi::record::HEADER_LENGTH;
use crate::fastcgi::{Begin, Decoder, Malformed, Params};
use crate::protocol::Disposition;
use crate::protocol::scoreboard::{Reply, Scoreboard};
use crate::protocol::slot_table::Slot;
use crate::sys::published::Published;
use crate::sys::time::Moment;

const HEAD_READ: usize = 16 * 1024;
const BODY_READ: usize = 256 * 1024;
/// Output goes out once this much is waiting, as from php-fpm's buffer.
const SEND_AT: usize = 8 * 1024 - HEADER_LENGTH;
/// The most stderr that waits for the headers, and the most of the headers that is kept for the access log.
const MAX_HELD: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub enum Origin {
    /// The worker accepted it, and no other process knows it.
    Accepted {
        private_until: Moment,
    },
    Kept(Slot),
    /// Kept, and out of the ready set until the master puts it back.
    Muted(Slot),
    Handed,
}

impl Origin {
    pub fn private_until(self) -> Option<Moment> {
        if let Self::Accepted { private_until } = self { Some(private_until) } else { None }
    }
}

pub struct Connection {
    /// The signal thread and the crash handler answer on it.
    pub fd: Published,
    pub origin: Origin,
    /// The socket may hold input, or its end, that no new event will announce.
    pub maybe_more: bool,
    pub hung_up: bool,
    /// How many requests have been taken from it in a row.
    pub streak: u32,
}

impl Connection {
    pub fn new(fd: OwnedFd, origin: Origin, hung_up: bool) -> Self {
        Self { fd: Published::new(fd), origin, maybe_more: hung_up, hung_up, streak: 0 }
    }
}

pub enum Arrival {
    Request,
    NotYet,
    Closed,
    Malformed(Malformed),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Between requests, on a connection that stays open.
    Kept,
    /// A wait for the next head has run out.
    HeadLate,
    Replying,
    /// The peer has gone or stalled during a request.
    Broken,
    Lingering,
    /// The reply has ended while the body is still coming.
    Draining,
    Closed,
}

pub struct Exchange {
    pub params: Params,
    /// What the script's runtime reports for the access log.
    pub status: Option<u16>,
    pub memory: u64,
    pub(super) connection: Option<Connection>,
    /// Whether any byte has come on the connection.
    pub(super) has_spoken: bool,
    pub(super) scoreboard: &'static Scoreboard,
    stall_timeout: Option<Duration>,
    decoder: Decoder,
    state: State,
    begin: Begin,
    body: Body,
    /// Room for a record's header, then output that has not gone out.
    out: Vec<u8>,
    errors: Vec<u8>,
    headers: Vec<u8>,
    headers_complete: bool,
}

impl Exchange {
    pub(super) fn new(scoreboard: &'static Scoreboard, stall_timeout: Option<Duration>) -> Self {
        Self {
            params: Params::default(),
            status: None,
            memory: 0,
            connection: None,
            has_spoken: false,
            scoreboard,
            stall_timeout,
            decoder: Decoder::default(),
            state: State::Closed,
            begin: Begin::default(),
            body: Body::default(),
            out: vec![0; HEADER_LENGTH],
            errors: Vec::new(),
            headers: Vec::new(),
            headers_complete: false,
        }
    }

    pub(super) fn attach(&mut self, connection: Connection, bytes: &[u8]) {
        self.decoder.reset();
        self.decoder.feed(bytes);
        (self.connection, self.has_spoken, self.state) = (Some(connection), false, State::Kept);
    }

    pub(super) fn detach(&mut self) -> Option<Connection> {
        self.scoreboard.set_reply(Reply::NoRequest);
        self.state = State::Closed;
        self.connection.take()
    }

    /// Whether a reply is under way, even if its peer has gone.
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Replying | State::Broken)
    }

    /// Whether what is written can still reach the peer.
    pub fn is_replying(&self) -> bool {
        self.state == State::Replying
    }

    fn comes_from(&self, web_server: &[u8]) -> bool {
        self.params.get(b"SERVER_SOFTWARE").is_some_and(|software| software.starts_with(web_server))
    }

    pub(super) fn is_kept(&self) -> bool {
        matches!(self.state, State::Kept | State::HeadLate)
    }

    pub(super) fn head_is_late(&self) -> bool {
        self.state == State::HeadLate
    }

    pub(super) fn has_input(&self) -> bool {
        !self.decoder.is_quiet()
    }

    pub(super) fn disposition(&self) -> Disposition {
        match self.state {
            State::Kept | State::HeadLate => Disposition::Keep(self.decoder.replay().into()),
            State::Lingering => Disposition::Linger,
            State::Draining => Disposition::Drain,
            State::Replying | State::Broken | State::Closed => Disposition::Close,
        }
    }

    /// Lets a task appear in status pages and logs as a request does.
    pub(super) fn describe_task(&mut self, length: usize) {
        self.clear_request();
        self.params.set(b"REQUEST_METHOD", b"TASK");
        self.params.set(b"CONTENT_LENGTH", length.to_string().as_bytes());
    }

    pub(super) fn clear_request(&mut self) {
        self.clear_reply();
        self.params.clear();
    }

    fn clear_reply(&mut self) {
        (self.status, self.memory, self.headers_complete) = (None, 0, false);
        self.out.truncate(HEADER_LENGTH);
        self.errors.clear();
        self.headers.clear();
    }
}
