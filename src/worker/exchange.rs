//! One connection in a worker's hands: the request that comes in and the reply that goes out.

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::{attendant, wait_readable};
use crate::fastcgi::record::{self, HEADER_LENGTH, MAX_CONTENT};
use crate::fastcgi::{Begin, Body, Decoder, Failure, Head, Malformed, Params};
use crate::ipc::Fate;
use crate::ipc::board::Slot;
use crate::ipc::seat::{Reply, Seat};
use crate::sys::fd::PollFlags;
use crate::sys::socket::{self, Blocking};
use crate::sys::time::Moment;
use crate::sys::{self, would_block};

const HEAD_READ: usize = 16 * 1024;
const BODY_READ: usize = 256 * 1024;
/// Output first goes out at php-fpm's buffer size. The size doubles with each send, up to one full record.
const FIRST_SEND: usize = 8 * 1024;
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
    pub fd: OwnedFd,
    pub origin: Origin,
    /// The socket may hold input, or its end, that no new event will announce.
    pub maybe_more: bool,
    pub hung_up: bool,
    /// How many requests have been taken from it in a row.
    pub streak: u32,
}

impl Connection {
    pub fn new(fd: OwnedFd, origin: Origin, hung_up: bool) -> Self {
        Self { fd, origin, maybe_more: hung_up, hung_up, streak: 0 }
    }
}

pub enum Arrival {
    Request,
    NotYet,
    Closed,
    Malformed(Malformed),
}

/// Why no more of the body could be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unread {
    NotYet,
    CutShort,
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
    pub(super) seat: &'static Seat,
    stall_timeout: Option<Duration>,
    decoder: Decoder,
    state: State,
    begin: Begin,
    body_left: u64,
    cut_short: bool,
    /// Room for a record's header, then output that has not gone out.
    out: Vec<u8>,
    send_at: usize,
    errors: Vec<u8>,
    headers: Vec<u8>,
    headers_complete: bool,
}

impl Exchange {
    pub(super) fn new(seat: &'static Seat, stall_timeout: Option<Duration>) -> Self {
        Self {
            params: Params::default(),
            status: None,
            memory: 0,
            connection: None,
            has_spoken: false,
            seat,
            stall_timeout,
            decoder: Decoder::default(),
            state: State::Closed,
            begin: Begin::default(),
            body_left: 0,
            cut_short: false,
            out: vec![0; HEADER_LENGTH],
            send_at: FIRST_SEND,
            errors: Vec::new(),
            headers: Vec::new(),
            headers_complete: false,
        }
    }

    pub(super) fn attach(&mut self, connection: Connection, bytes: &[u8]) {
        attendant::CONNECTION.store(connection.fd.as_raw_fd(), SeqCst);
        self.decoder.reset();
        self.decoder.feed(bytes);
        (self.connection, self.has_spoken, self.state) = (Some(connection), false, State::Kept);
    }

    pub(super) fn detach(&mut self) -> Option<Connection> {
        self.seat.set_reply(Reply::NoRequest);
        self.state = State::Closed;
        self.connection.take()
    }

    /// Whether a reply is under way, even if its peer has gone.
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Replying | State::Broken)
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

    pub(super) fn fate(&self) -> Fate {
        match self.state {
            State::Kept | State::HeadLate => Fate::Keep(self.decoder.replay().into()),
            State::Lingering => Fate::Linger,
            State::Replying | State::Broken | State::Closed => Fate::Close,
        }
    }

    /// Reads what is there. `Ok(false)` means nothing yet, and an error that the peer has closed.
    fn receive(&mut self, wanted: usize) -> Result<bool, ()> {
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

    pub(super) fn read_head(&mut self, deadline: Option<Moment>) -> Arrival {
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

    /// Lets a task appear in status pages and logs as a request does.
    pub(super) fn describe_task(&mut self, length: usize) {
        self.clear_reply();
        self.params.clear();
        self.params.set(b"REQUEST_METHOD", b"TASK");
        self.params.set(b"CONTENT_LENGTH", length.to_string().as_bytes());
    }

    fn clear_reply(&mut self) {
        (self.status, self.memory, self.cut_short) = (None, 0, false);
        (self.send_at, self.headers_complete) = (FIRST_SEND, false);
        self.out.truncate(HEADER_LENGTH);
        self.errors.clear();
        self.headers.clear();
    }

    fn skip_buffered_body(&mut self) {
        while let Ok(Body::Data(_)) = self.decoder.body(usize::MAX) {}
        let is_shared = self.connection.as_ref().is_some_and(|connection| connection.origin.private_until().is_none());
        self.seat.reusable.store((is_shared && self.begin.keep && !self.decoder.has_leftover()).into(), Relaxed);
    }

    pub(super) fn close_after_reply(&mut self) {
        self.begin.keep = false;
    }

    /// Whether the web server expects to keep a connection that is about to end. A closing pool's is still served
    /// for as long as it is used, so only nginx, which takes the hint, is given it.
    fn wants_farewell(&self) -> bool {
        let is_nginx = || self.params.get(b"SERVER_SOFTWARE").is_some_and(|software| software.starts_with(b"nginx"));
        self.seat.asked_to_keep.load(Relaxed) != 0
            && (!self.begin.keep || self.seat.closing.load(Relaxed) != 0 && is_nginx())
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

    pub(super) fn give_up_body(&mut self, in_step: bool) {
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
    pub(super) fn discard_body(&mut self) {
        while self.state == State::Replying && self.wait_for_body(usize::MAX, |_| {}) > 0 {}
    }

    /// The reply's CGI headers, as far as they have been written.
    pub(super) fn headers(&self) -> &[u8] {
        &self.headers
    }

    /// Writes the whole block of CGI headers.
    pub fn write_headers(&mut self, block: &[u8]) -> bool {
        self.headers.extend_from_slice(block);
        self.headers_complete = true;
        self.write(block)
    }

    /// Writes output that has its CGI headers in front, in pieces of any size.
    pub fn relay_output(&mut self, bytes: &[u8]) -> bool {
        if !self.headers_complete {
            let searched = self.headers.len().saturating_sub(2);
            self.headers.extend_from_slice(&bytes[..bytes.len().min(MAX_HELD)]);
            let blank_line = memchr::memchr_iter(b'\n', &self.headers[searched..])
                .map(|at| searched + at + 1)
                .find(|&next| matches!(self.headers[next..], [b'\n', ..] | [b'\r', b'\n', ..]));
            self.headers_complete = blank_line.is_some() || self.headers.len() >= MAX_HELD;
            self.headers.truncate(blank_line.unwrap_or(MAX_HELD));
        }
        self.write(bytes)
    }

    /// False if the peer has gone. Output after the reply has ended is dropped.
    pub fn write(&mut self, bytes: &[u8]) -> bool {
        if self.state != State::Replying {
            return self.state != State::Broken;
        }
        if self.out.len() - HEADER_LENGTH + bytes.len() <= self.send_at {
            self.out.extend_from_slice(bytes);
            return true;
        }
        self.send_at = (self.send_at * 2).min(MAX_CONTENT);
        self.send(bytes, false)
    }

    /// Errors follow the headers where they can, because nginx reads both into one small buffer.
    pub fn write_error(&mut self, bytes: &[u8]) {
        if self.state != State::Replying {
            return;
        }
        self.errors.extend_from_slice(bytes);
        if self.headers_complete && self.errors.len() >= FIRST_SEND {
            self.flush();
        } else if self.errors.len() >= MAX_HELD {
            let mut records = Vec::new();
            record::put_stream(&mut records, record::STDERR, self.begin.id, &std::mem::take(&mut self.errors));
            // The reply counts as started only while a record is half sent, so a 502 or 504 can still follow.
            let before = self.seat.reply();
            self.transmit(&mut [IoSlice::new(&records)]);
            self.seat.set_reply(before);
        }
    }

    pub fn flush(&mut self) -> bool {
        let waiting = self.out.len() > HEADER_LENGTH || self.headers_complete && !self.errors.is_empty();
        if self.state == State::Replying && waiting { self.send(&[], false) } else { self.state != State::Broken }
    }

    /// Answers 502 if nothing has gone out. Otherwise breaks the reply off, so that it is not taken for whole.
    pub fn fail(&mut self) {
        if self.state == State::Replying && self.seat.reply() == Reply::Unsent {
            self.out.truncate(HEADER_LENGTH);
            (self.status, self.headers_complete) = (None, false);
            self.headers.clear();
            self.relay_output(Failure::BadGateway.page());
        } else if self.state == State::Replying {
            self.state = State::Broken;
        }
    }

    pub(super) fn end_reply(&mut self) {
        if !self.is_open() {
            return;
        }
        self.skip_buffered_body();
        let sent = self.state == State::Replying && self.send(&[], true);
        if sent && !self.begin.keep && !self.decoder.body_has_ended() && self.receive(HEAD_READ) == Ok(true) {
            self.skip_buffered_body();
        }
        self.state = match (sent, self.begin.keep) {
            (false, _) => State::Closed,
            (true, true) => State::Kept,
            (true, false) if self.decoder.body_has_ended() => State::Closed,
            (true, false) => State::Lingering,
        };
        if sent {
            self.seat.set_reply(Reply::Ended);
        }
        self.decoder.end_request();
    }

    /// Sends what is buffered, then `more` without copying it, then errors, then the end of the request.
    fn send(&mut self, more: &[u8], end: bool) -> bool {
        let (id, mut out) = (self.begin.id, std::mem::take(&mut self.out));
        let buffered = out.len() - HEADER_LENGTH;
        let padding = record::padding_for(buffered);
        out[..HEADER_LENGTH].copy_from_slice(&record::header(record::STDOUT, id, buffered, padding));
        out.resize(out.len() + padding, 0);
        let (start, middle) = (if buffered == 0 { HEADER_LENGTH } else { 0 }, out.len());
        out.resize(middle + record::padding_for(more.len()), 0);
        record::put_stream(&mut out, record::STDERR, id, &self.errors);
        self.errors.clear();
        out.append(&mut self.decoder.replies);
        if end {
            out.extend_from_slice(&record::end_request(id, record::COMPLETE));
            if self.wants_farewell() {
                out.extend_from_slice(&record::FAREWELL);
            }
        }
        let sent = if more.is_empty() {
            self.transmit(&mut [IoSlice::new(&out[start..])])
        } else {
            let header =
                |content: &[u8]| record::header(record::STDOUT, id, content.len(), record::padding_for(content.len()));
            let headers: Vec<_> = more.chunks(MAX_CONTENT).map(header).collect();
            let records = headers.iter().zip(more.chunks(MAX_CONTENT)).flat_map(|(header, content)| [header, content]);
            let parts = [&out[start..middle]].into_iter().chain(records).chain([&out[middle..]]);
            self.transmit(&mut parts.map(IoSlice::new).collect::<Vec<_>>())
        };
        out.truncate(HEADER_LENGTH);
        self.out = out;
        sent
    }

    fn transmit(&mut self, mut parts: &mut [IoSlice]) -> bool {
        let Some(fd) = self.connection.as_ref().map(|connection| connection.fd.as_fd()) else { return false };
        if !self.seat.start_reply() && self.seat.has_expired() {
            attendant::wait_to_be_killed();
        }
        while !parts.is_empty() {
            match socket::send_parts(fd, &parts[..parts.len().min(256)], &[], Blocking::Never) {
                Ok(count) => IoSlice::advance_slices(&mut parts, count),
                Err(error) if would_block(&error) && sys::fd::wait(fd, PollFlags::POLLOUT, self.stall_timeout) => {}
                Err(_) => {
                    self.state = State::Broken;
                    return false;
                }
            }
        }
        true
    }
}
