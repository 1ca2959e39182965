//! Lines of the error log: fpm's own messages and the output of workers.

pub(crate) mod clock;
pub(crate) mod escape;
mod slow;
mod split;
#[cfg(test)]
pub(crate) mod tests;

use std::io::Write;
use std::time::SystemTime;

use jiff::tz::TimeZone;
use serde::de::IgnoredAny;

use self::escape::Escape;
pub use self::slow::{Frame, slow_entry};
pub use self::split::{FLUSH_MARK, Splitter};
use crate::config::{Level, LogFormat};

/// The longest text that stays in one line when `log_limit` is not set.
const WHOLE_LINE: usize = 64 * 1024;

/// Text gets this much of a line even if the prefix alone passes the limit, so that wrapping always ends.
const LEAST_ROOM: usize = 32;

const ELLIPSIS: &[u8] = b"...";

#[derive(Clone, Debug)]
pub struct Style {
    pub format: LogFormat,
    /// `log_limit`: the longest line, counting its prefix and its newline.
    pub limit: Option<usize>,
    /// Syslog adds a time of its own.
    pub syslog: bool,
    pub microseconds: bool,
    pub zone: TimeZone,
}

/// Who wrote a line of captured output.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    pub pool: &'a str,
    pub pid: i32,
    pub stream: Stream,
    pub decorate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Style {
    /// Emits one line without its newline. A text that is too long is cut and ends in `...`.
    pub fn message(&self, now: SystemTime, level: Level, text: &str, emit: &mut dyn FnMut(&[u8])) {
        let mut out = self.open(now, level, text.len());
        let (escape, closing): (_, &[u8]) = match self.format {
            LogFormat::Text => (Escape::TextKeepingTabs, b""),
            LogFormat::Json => {
                out.extend_from_slice(br#""message":""#);
                (Escape::Json, br#""}"#)
            }
        };
        let prefix = out.len();
        let room = self.room(prefix + closing.len());
        if !escape.append(&mut out, text.as_bytes(), room).is_empty() {
            out.truncate(prefix);
            escape.append(&mut out, text.as_bytes(), room - ELLIPSIS.len());
            out.extend_from_slice(ELLIPSIS);
        }
        out.extend_from_slice(closing);
        emit(&out);
    }

    /// Emits a line from a [`Splitter`], wrapped onto as many lines as it needs.
    ///
    /// In text the bytes stay as the application wrote them, colours included.
    pub fn worker_output(&self, now: SystemTime, origin: &Origin, line: &[u8], emit: &mut dyn FnMut(&[u8])) {
        match self.format {
            LogFormat::Text if origin.decorate => self.quoted_output(now, origin, line, emit),
            LogFormat::Text => line.chunks(self.room(0)).for_each(emit),
            LogFormat::Json if !origin.decorate && line.len() <= self.room(0) && is_json_object(line) => emit(line),
            LogFormat::Json => self.json_output(now, origin, line, emit),
        }
    }

    fn quoted_output(&self, now: SystemTime, origin: &Origin, line: &[u8], emit: &mut dyn FnMut(&[u8])) {
        let mut out = self.open(now, Level::Warning, line.len());
        out.extend_from_slice(b"[pool ");
        Escape::Text.append(&mut out, origin.pool.as_bytes(), usize::MAX);
        let _ = write!(out, "] child {} said into {}: \"", origin.pid, origin.stream.name());
        let prefix = out.len();
        for piece in line.chunks(self.room(prefix + 1)) {
            out.truncate(prefix);
            out.extend_from_slice(piece);
            out.push(b'"');
            emit(&out);
        }
    }

    fn json_output(&self, now: SystemTime, origin: &Origin, mut line: &[u8], emit: &mut dyn FnMut(&[u8])) {
        const CLOSING: &[u8] = br#""}"#;
        let mut out = self.open(now, Level::Warning, line.len());
        out.extend_from_slice(br#""pool":""#);
        Escape::Json.append(&mut out, origin.pool.as_bytes(), usize::MAX);
        let _ = write!(out, r#"","pid":{},"stream":"{}","message":""#, origin.pid, origin.stream.name());
        let prefix = out.len();
        // Escapes must not split a line that came whole.
        let whole = self.limit.is_none() && line.len() <= WHOLE_LINE;
        let room = if whole { usize::MAX } else { self.room(prefix + CLOSING.len()) };
        while !line.is_empty() {
            out.truncate(prefix);
            line = Escape::Json.append(&mut out, line, room);
            out.extend_from_slice(CLOSING);
            emit(&out);
        }
    }

    /// Starts a line with its time and level.
    fn open(&self, now: SystemTime, level: Level, text_length: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(160 + text_length.min(WHOLE_LINE));
        let level = level_name(level);
        match self.format {
            LogFormat::Text if self.syslog => _ = write!(out, "[{level}] "),
            LogFormat::Text => {
                clock::append_stamp(&mut out, now, &self.zone, self.microseconds);
                out.extend_from_slice(level.as_bytes());
                out.extend_from_slice(b": ");
            }
            LogFormat::Json => {
                out.extend_from_slice(br#"{"time":""#);
                clock::append_json_time(&mut out, now, &self.zone);
                out.extend_from_slice(br#"","level":""#);
                out.extend(level.bytes().map(|letter| letter.to_ascii_lowercase()));
                out.extend_from_slice(br#"","#);
            }
        }
        out
    }

    /// The room for text in a line that spends `decoration` bytes on other things.
    fn room(&self, decoration: usize) -> usize {
        self.limit.map_or(WHOLE_LINE, |limit| limit.saturating_sub(decoration + 1).max(LEAST_ROOM))
    }
}

impl Stream {
    fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

pub(super) fn level_name(level: Level) -> &'static str {
    match level {
        Level::Debug => "DEBUG",
        Level::Notice => "NOTICE",
        Level::Warning => "WARNING",
        Level::Error => "ERROR",
        Level::Alert => "ALERT",
    }
}

fn is_json_object(line: &[u8]) -> bool {
    line.starts_with(b"{") && str::from_utf8(line).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}
