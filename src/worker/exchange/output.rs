//! Buffers and sends a reply.

use std::io::IoSlice;
use std::sync::atomic::Ordering::Relaxed;

use super::{Exchange, HEAD_READ, MAX_HELD, SEND_AT, State};
use crate::fastcgi::Failure;
use crate::fastcgi::record::{self, HEADER_LENGTH, MAX_CONTENT};
use crate::protocol::scoreboard::Reply;
use crate::sys::fd::PollFlags;
use crate::sys::socket::{self, Blocking};
use crate::sys::{self, would_block};
use crate::worker::signal_thread;

impl Exchange {
    /// The reply's CGI headers, as far as they have been written.
    pub(in crate::worker) fn headers(&self) -> &[u8] {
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
        if self.out.len() - HEADER_LENGTH + bytes.len() < SEND_AT {
            self.out.extend_from_slice(bytes);
            return true;
        }
        self.send(bytes, false)
    }

    /// Errors follow the headers where they can, because nginx reads both into one small buffer.
    pub fn write_error(&mut self, bytes: &[u8]) {
        if self.state != State::Replying {
            return;
        }
        self.errors.extend_from_slice(bytes);
        if self.headers_complete && self.errors.len() >= SEND_AT {
            self.flush();
        } else if self.errors.len() >= MAX_HELD {
            let mut records = Vec::new();
            record::put_stream(&mut records, record::STDERR, self.begin.id, &std::mem::take(&mut self.errors));
            // The reply counts as started only while a record is half sent, so a 502 or 504 can still follow.
            let before = self.scoreboard.reply();
            self.transmit(&mut [IoSlice::new(&records)], false);
            self.scoreboard.set_reply(before);
        }
    }

    pub fn flush(&mut self) -> bool {
        let waiting = self.out.len() > HEADER_LENGTH || self.headers_complete && !self.errors.is_empty();
        if self.state == State::Replying && waiting { self.send(&[], false) } else { self.state != State::Broken }
    }

    /// Answers 502 if nothing has gone out. Otherwise breaks the reply off, so that it is not taken for whole.
    pub fn fail(&mut self) {
        if self.state == State::Replying && self.scoreboard.reply() == Reply::Unsent {
            self.out.truncate(HEADER_LENGTH);
            (self.status, self.headers_complete) = (None, false);
            self.headers.clear();
            self.relay_output(Failure::BadGateway.page());
        } else if self.state == State::Replying {
            self.state = State::Broken;
        }
    }

    pub(in crate::worker) fn end_reply(&mut self) {
        if !self.is_open() {
            return;
        }
        self.discard_body_for_haproxy();
        self.skip_buffered_body();
        let sent = self.state == State::Replying && self.send(&[], true);
        if sent && !self.begin.keep && !self.decoder.body_has_ended() && self.receive(HEAD_READ) == Ok(true) {
            self.skip_buffered_body();
        }
        self.state = match (sent, self.begin.keep) {
            (false, _) => State::Closed,
            (true, true) => State::Kept,
            (true, false) if self.decoder.body_has_ended() => State::Closed,
            (true, false) if self.body.is_coming() => State::Draining,
            (true, false) => State::Lingering,
        };
        if sent {
            self.scoreboard.set_reply(Reply::Ended);
        }
        self.decoder.end_request();
        self.body = Default::default();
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
            self.transmit(&mut [IoSlice::new(&out[start..])], end)
        } else {
            let header =
                |content: &[u8]| record::header(record::STDOUT, id, content.len(), record::padding_for(content.len()));
            let headers: Vec<_> = more.chunks(MAX_CONTENT).map(header).collect();
            let records = headers.iter().zip(more.chunks(MAX_CONTENT)).flat_map(|(header, content)| [header, content]);
            let parts = [&out[start..middle]].into_iter().chain(records).chain([&out[middle..]]);
            self.transmit(&mut parts.map(IoSlice::new).collect::<Vec<_>>(), end)
        };
        out.truncate(HEADER_LENGTH);
        self.out = out;
        sent
    }

    fn transmit(&mut self, mut parts: &mut [IoSlice], is_last: bool) -> bool {
        if !self.scoreboard.start_reply() && self.scoreboard.request.has_expired() {
            signal_thread::wait_to_be_killed();
        }
        while !parts.is_empty() {
            let Some(connection) = &self.connection else { return false };
            match socket::send_parts(&connection.fd, &parts[..parts.len().min(256)], &[], Blocking::Never) {
                Ok(count) => IoSlice::advance_slices(&mut parts, count),
                Err(error) if would_block(&error) && self.wait_for_room(is_last) => {}
                Err(_) => {
                    self.state = State::Broken;
                    return false;
                }
            }
        }
        true
    }

    /// Some web servers send the whole body before they read the reply, and by its end nobody wants that body.
    fn wait_for_room(&mut self, is_last: bool) -> bool {
        let mut wanted = PollFlags::POLLOUT;
        if is_last {
            self.discard_what_has_come();
            wanted.set(PollFlags::POLLIN, self.body.is_coming());
        }
        self.connection.as_ref().is_some_and(|connection| sys::fd::wait(&connection.fd, wanted, self.stall_timeout))
    }

    pub(in crate::worker) fn close_after_reply(&mut self) {
        self.begin.keep = false;
    }

    /// Whether the web server expects to keep a connection that is about to end. A closing pool's is still served
    /// for as long as it is used, so only nginx, which takes the hint, is given it.
    fn wants_farewell(&self) -> bool {
        self.scoreboard.asked_to_keep.load(Relaxed) != 0
            && (!self.begin.keep || self.scoreboard.closing.load(Relaxed) != 0 && self.comes_from(b"nginx"))
    }
}
