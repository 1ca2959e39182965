//! Turns a connection's bytes into one request after another.

use std::ops::Range;

use super::record::{self, Header};
use super::{MAX_PARAMS, Params};

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("this is not FastCGI")]
    NotFastcgi,
    #[error("BEGIN_REQUEST is invalid")]
    BadBegin,
    #[error("a record of type {0} is out of place")]
    OutOfPlace(u8),
    #[error("a param runs past the end of its stream")]
    BrokenPair,
    #[error("the params exceed {MAX_PARAMS} bytes")]
    ParamsTooLarge,
}

impl Malformed {
    pub fn complaint(self) -> String {
        format!("closed a connection with malformed input: {self}")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Begin {
    pub id: u16,
    pub role: u16,
    pub keep: bool,
}

#[derive(Debug, PartialEq)]
pub enum Head {
    Quiet,
    Partial,
    Complete(Begin),
    /// The request was refused or aborted, and did not ask to keep the connection.
    Closing,
}

#[derive(Debug, PartialEq)]
pub enum Body<'a> {
    Data(&'a [u8]),
    NeedMore,
    End,
    Aborted,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Between,
    Params,
    Body,
    BodyEnded,
    Aborted,
}

/// Records that the protocol itself answers have their answers appended to [`Decoder::replies`].
#[derive(Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// What is left of the STDIN record that `unread` has moved past.
    data: Range<usize>,
    phase: Phase,
    begin: Begin,
    pairs: Vec<u8>,
    pub replies: Vec<u8>,
}

impl Decoder {
    /// Room for at least `wanted` more bytes. Call [`Decoder::filled`] with how many were written.
    pub fn room(&mut self, wanted: usize) -> &mut [u8] {
        if self.data.is_empty() && (self.unread.is_empty() || self.buffer.len() - self.unread.end < wanted) {
            self.buffer.copy_within(self.unread.clone(), 0);
            (self.unread, self.data) = (0..self.unread.len(), 0..0);
        }
        if self.buffer.len() - self.unread.end < wanted {
            self.buffer.resize(self.unread.end + wanted, 0);
        }
        &mut self.buffer[self.unread.end..]
    }

    pub fn filled(&mut self, count: usize) {
        self.unread.end += count;
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.room(bytes.len())[..bytes.len()].copy_from_slice(bytes);
        self.filled(bytes.len());
    }

    /// Forgets the connection and keeps the memory.
    pub fn reset(&mut self) {
        self.unread = 0..0;
        self.replies.clear();
        self.end_request();
    }

    /// Whatever is left of the request will be skipped.
    pub fn end_request(&mut self) {
        (self.phase, self.data) = (Phase::Between, 0..0);
        self.pairs.clear();
    }

    pub fn memory(&self) -> usize {
        self.buffer.capacity() + self.pairs.capacity()
    }

    pub fn has_leftover(&self) -> bool {
        !self.unread.is_empty()
    }

    /// Whether no request is under way and no bytes are left over.
    pub fn is_quiet(&self) -> bool {
        self.phase == Phase::Between && self.unread.is_empty()
    }

    pub fn body_has_ended(&self) -> bool {
        matches!(self.phase, Phase::BodyEnded | Phase::Aborted)
    }

    /// The next whole record, with the range of its content.
    fn peek(&self) -> Result<Option<(Header, Range<usize>)>, Malformed> {
        let Some(header) = Header::parse(&self.buffer[self.unread.clone()]) else { return Ok(None) };
        // php-fpm takes any later version, but that must not make an HTTP request look like a long record.
        if header.version == 0 || (header.version > 1 && header.kind > record::UNKNOWN_TYPE) {
            return Err(Malformed::NotFastcgi);
        }
        let content = self.unread.start + record::HEADER_LENGTH;
        Ok((header.record_length() <= self.unread.len()).then_some((header, content..content + header.content)))
    }

    /// Reads as far as the end of the next request's params.
    pub fn head(&mut self) -> Result<Head, Malformed> {
        while matches!(self.phase, Phase::Between | Phase::Params) {
            let Some((header, content)) = self.peek()? else {
                return Ok(if self.is_quiet() { Head::Quiet } else { Head::Partial });
            };
            self.unread.start += header.record_length();
            let ours = self.phase == Phase::Params && header.id == self.begin.id;
            let mut refusal = None;
            match header.kind {
                record::BEGIN_REQUEST if self.phase == Phase::Between => {
                    let &[role_high, role_low, flags, _, _, _, _, _] = &self.buffer[content] else {
                        return Err(Malformed::BadBegin);
                    };
                    let role = u16::from_be_bytes([role_high, role_low]);
                    (self.begin, self.phase) = (Begin { id: header.id, role, keep: flags & 1 != 0 }, Phase::Params);
                    refusal = (!(1..=3).contains(&role)).then_some(record::UNKNOWN_ROLE);
                }
                record::PARAMS if ours && content.is_empty() => self.phase = Phase::Body,
                record::PARAMS if ours && self.pairs.len() + content.len() > MAX_PARAMS => {
                    return Err(Malformed::ParamsTooLarge);
                }
                record::PARAMS if ours => self.pairs.extend_from_slice(&self.buffer[content]),
                record::ABORT_REQUEST if ours => refusal = Some(record::COMPLETE),
                record::BEGIN_REQUEST | record::STDIN if ours => return Err(Malformed::OutOfPlace(header.kind)),
                _ => self.answer_aside(header, content),
            }
            if let Some(outcome) = refusal {
                self.replies.extend_from_slice(&record::end_request(self.begin.id, outcome));
                self.end_request();
                if !self.begin.keep {
                    return Ok(Head::Closing);
                }
            }
        }
        Ok(Head::Complete(self.begin))
    }

    /// Deals with a record that is no part of the current request.
    fn answer_aside(&mut self, header: Header, content: Range<usize>) {
        match header.kind {
            record::BEGIN_REQUEST => {
                self.replies.extend_from_slice(&record::end_request(header.id, record::CANNOT_MULTIPLEX));
            }
            record::GET_VALUES => {
                const MULTIPLEXING: &[u8] = b"FCGI_MPXS_CONNS";
                let (mut asked, mut known) = (&self.buffer[content], Vec::new());
                if std::iter::from_fn(|| record::take_pair(&mut asked)).any(|(name, _)| name == MULTIPLEXING) {
                    record::put_pair(&mut known, MULTIPLEXING, b"0");
                }
                record::put(&mut self.replies, record::GET_VALUES_RESULT, 0, &known);
            }
            kind if kind == 0 || kind > record::UNKNOWN_TYPE || header.id == 0 && kind != record::STDIN => {
                record::put(&mut self.replies, record::UNKNOWN_TYPE, 0, &[kind, 0, 0, 0, 0, 0, 0, 0]);
            }
            _ => {}
        }
    }

    /// Replaces `params` with those of the complete head.
    pub fn params(&self, params: &mut Params) -> Result<(), Malformed> {
        params.clear();
        let role: &[u8] = match self.begin.role {
            1 => b"RESPONDER",
            2 => b"AUTHORIZER",
            _ => b"FILTER",
        };
        params.set(b"FCGI_ROLE", role);
        params.decode(&self.pairs)
    }

    /// Takes up to `limit` bytes of the body.
    pub fn body(&mut self, limit: usize) -> Result<Body<'_>, Malformed> {
        while self.data.is_empty() {
            match self.phase {
                Phase::Body => {}
                Phase::Aborted => return Ok(Body::Aborted),
                _ => return Ok(Body::End),
            }
            let Some((header, content)) = self.peek()? else { return Ok(Body::NeedMore) };
            let ours = header.id == self.begin.id;
            if ours && header.kind == record::BEGIN_REQUEST {
                // Clients may leave out the empty STDIN record, so this is the next request.
                self.phase = Phase::BodyEnded;
                continue;
            }
            self.unread.start += header.record_length();
            match header.kind {
                record::STDIN if ours && content.is_empty() => self.phase = Phase::BodyEnded,
                record::STDIN if ours => self.data = content,
                record::ABORT_REQUEST if ours => self.phase = Phase::Aborted,
                _ => self.answer_aside(header, content),
            }
        }
        let taken = self.data.start..self.data.start + self.data.len().min(limit);
        self.data.start = taken.end;
        Ok(Body::Data(&self.buffer[taken]))
    }

    /// Bytes that bring a new decoder to this one's state, for a request whose body has not been touched.
    pub fn replay(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.pairs.len() + self.unread.len() + 64);
        let Begin { id, role, keep } = self.begin;
        if self.phase != Phase::Between {
            let [role_high, role_low] = role.to_be_bytes();
            record::put(&mut bytes, record::BEGIN_REQUEST, id, &[role_high, role_low, keep.into(), 0, 0, 0, 0, 0]);
            record::put_stream(&mut bytes, record::PARAMS, id, &self.pairs);
        }
        if self.phase == Phase::Body {
            record::put(&mut bytes, record::PARAMS, id, &[]);
        }
        bytes.extend_from_slice(&self.buffer[self.unread.clone()]);
        bytes
    }
}
