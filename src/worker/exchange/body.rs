//! Reads a request's body. The end of the STDIN stream ends it, and `CONTENT_LENGTH` says whether it was whole.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tempfile::SpooledTempFile;

use super::{BODY_READ, Exchange, MAX_HELD, State};
use crate::fastcgi::{self, BodyLength};

const MAX_SPOOLED_IN_MEMORY: usize = 1 << 20;
const HAPROXY_PATIENCE: Duration = Duration::from_secs(1);

/// Why no more of the body could be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unread {
    NotYet,
    CutShort,
}

/// What the connection still has to bring.
#[derive(Clone, Copy, Default, PartialEq)]
enum Rest {
    Coming(BodyLength),
    #[default]
    Nothing,
    CutShort,
}

#[derive(Default)]
pub(super) struct Body {
    rest: Rest,
    has_begun: bool,
    /// The start of the body, if it was read ahead to learn its length.
    spool: Option<SpooledTempFile>,
}

impl Body {
    pub(super) fn is_coming(&self) -> bool {
        matches!(self.rest, Rest::Coming(_))
    }

    fn count(&mut self, length: BodyLength, taken: usize) {
        self.has_begun = true;
        self.rest = match length {
            BodyLength::Exactly(left) if left == taken as u64 => Rest::Nothing,
            BodyLength::Exactly(left) => Rest::Coming(BodyLength::Exactly(left - taken as u64)),
            BodyLength::Unknown => self.rest,
        };
    }

    /// nginx sends the client's length with an empty stream for `auth_request`, `mirror` and `error_page`.
    fn end_stream(&mut self, length: BodyLength) {
        let is_whole = !self.has_begun || length == BodyLength::Unknown;
        self.rest = if is_whole { Rest::Nothing } else { Rest::CutShort };
    }
}

impl Exchange {
    pub(super) fn begin_body(&mut self) {
        let length = self.params.body_length();
        let is_absent = length == BodyLength::Exactly(0) || self.decoder.body(0) == Ok(fastcgi::Body::End);
        self.body = Body { rest: if is_absent { Rest::Nothing } else { Rest::Coming(length) }, ..Body::default() };
        if is_absent {
            self.skip_buffered_body();
        }
    }

    pub(super) fn skip_buffered_body(&mut self) {
        while let Ok(fastcgi::Body::Data(_)) = self.decoder.body(usize::MAX) {}
        let is_shared = self.connection.as_ref().is_some_and(|connection| connection.origin.private_until().is_none());
        self.scoreboard.reusable.store((is_shared && self.begin.keep && !self.decoder.has_leftover()).into(), Relaxed);
    }

    pub fn is_cut_short(&self) -> bool {
        self.body.rest == Rest::CutShort
    }

    /// How much of the body has yet to come on the connection.
    pub fn coming_body(&self) -> Option<BodyLength> {
        match self.body.rest {
            Rest::Coming(length) if self.is_open() => Some(length),
            _ => None,
        }
    }

    /// Reads a body of unknown length ahead, to its end or past `limit`, and gives how much has come. A second call goes
    /// on from there, if none has been taken. A large one waits in a nameless file in `directory`. After an error the
    /// body counts as cut short.
    pub fn measure_body(&mut self, limit: u64, directory: &Path) -> io::Result<u64> {
        let mut spool =
            self.body.spool.take().unwrap_or_else(|| SpooledTempFile::new_in(MAX_SPOOLED_IN_MEMORY, directory));
        let mut measure = || {
            let (mut length, mut written) = (spool.seek(SeekFrom::End(0))?, Ok(()));
            while length <= limit && written.is_ok() {
                match self.wait_for_body(usize::MAX, |bytes| written = spool.write_all(bytes)) {
                    0 => break,
                    count => length += count as u64,
                }
            }
            written.and_then(|()| spool.rewind()).map(|()| length)
        };
        let length = measure().inspect_err(|_| self.give_up_body(true))?;
        self.body.spool = Some(spool);
        Ok(length)
    }

    /// Gives a body that has been measured its `CONTENT_LENGTH`.
    pub fn set_length(&mut self, length: u64) {
        if length > 0 {
            self.params.set(b"CONTENT_LENGTH", length.to_string().as_bytes());
            self.scoreboard.content_length.store(length, Relaxed);
        }
    }

    /// Passes up to `limit` bytes of the body to `take`, without waiting, and gives their count: 0 at its end.
    pub fn poll_body(&mut self, limit: usize, take: impl FnOnce(&[u8])) -> Result<usize, Unread> {
        if let Some(spool) = &mut self.body.spool {
            let mut piece = vec![0; limit.min(BODY_READ)];
            match spool.read(&mut piece) {
                Ok(0) => {}
                Ok(count) => {
                    take(&piece[..count]);
                    return Ok(count);
                }
                Err(_) => self.give_up_body(true),
            }
            self.body.spool = None;
        }
        self.poll_stream(limit, take)
    }

    fn poll_stream(&mut self, limit: usize, take: impl FnOnce(&[u8])) -> Result<usize, Unread> {
        while let Some(length) = self.coming_body() {
            let is_flooded = self.decoder.replies.len() >= MAX_HELD;
            let wanted = match length {
                BodyLength::Exactly(left) => limit.min(left.try_into().unwrap_or(usize::MAX)),
                BodyLength::Unknown => limit,
            };
            match self.decoder.body(wanted) {
                Ok(fastcgi::Body::Data(bytes)) => {
                    let count = bytes.len();
                    take(bytes);
                    self.body.count(length, count);
                    if !self.body.is_coming() {
                        self.skip_buffered_body();
                    }
                    return Ok(count);
                }
                Ok(fastcgi::Body::NeedMore) if !is_flooded => match self.receive(BODY_READ) {
                    Ok(true) => {}
                    Ok(false) => return Err(Unread::NotYet),
                    Err(()) => self.give_up_body(false),
                },
                Ok(fastcgi::Body::End) => {
                    self.body.end_stream(length);
                    self.skip_buffered_body();
                }
                Ok(fastcgi::Body::Aborted) => self.give_up_body(true),
                _ => self.give_up_body(false),
            }
        }
        if self.is_cut_short() { Err(Unread::CutShort) } else { Ok(0) }
    }

    /// `in_step` says whether the connection could still take another request.
    pub fn give_up_body(&mut self, in_step: bool) {
        self.body.rest = Rest::CutShort;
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

    /// Waits for the rest of the body. No reply may have gone out, since nginx stops sending when it has the headers.
    pub(in crate::worker) fn discard_body(&mut self) {
        while self.state == State::Replying && self.wait_for_body(usize::MAX, |_| {}) > 0 {}
    }

    /// HAProxy loses its client's next request if a reply ends before the body has. That client may have stopped
    /// sending at the reply's first bytes, so this waits only while the body keeps coming.
    pub(super) fn discard_body_for_haproxy(&mut self) {
        while self.state == State::Replying && self.body.is_coming() && self.comes_from(b"HAProxy") {
            self.discard_what_has_come();
            if self.body.is_coming() && !self.wait_for_input(Some(HAPROXY_PATIENCE)) {
                break;
            }
        }
    }

    pub(super) fn discard_what_has_come(&mut self) {
        while let Ok(1..) = self.poll_stream(usize::MAX, |_| {}) {}
    }
}
