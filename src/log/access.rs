//! Lines of the access log: one request written in the shape of `access.format`.

mod parse;
mod request_log;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;

pub use self::request_log::{Outcome, RequestLog, header_in};
use super::line::clock::{COMMON_LOG_TIME, append_json_time, strftime};
use super::line::escape::Escape;
use crate::config::LogFormat;

const MAX_LINE: usize = 32 * 1024;

/// The room that each placeholder is sure of, so that one long value cannot push the others off the line.
const RESERVED_PER_VALUE: usize = 128;

/// One finished request. Unknown text is empty.
pub struct Entry<'a> {
    pub pool: &'a str,
    pub pid: i32,
    pub parent_pid: i32,
    pub peer: Option<IpAddr>,
    pub started: SystemTime,
    pub now: SystemTime,
    pub duration: Duration,
    pub waited: Duration,
    pub cpu_user: Duration,
    pub cpu_system: Duration,
    pub memory: u64,
    pub status: u16,
    pub content_length: u64,
    pub method: &'a [u8],
    pub uri: &'a [u8],
    pub query: &'a [u8],
    pub script: &'a [u8],
    pub user: &'a [u8],
    /// Looks up a FastCGI parameter.
    pub param: &'a dyn Fn(&[u8]) -> Option<&'a [u8]>,
    /// Looks up a response header.
    pub header: &'a dyn Fn(&[u8]) -> Option<&'a [u8]>,
}

/// Whether `access.suppress_path` drops this request. Anything unusual about it keeps it in the log.
fn suppressed(paths: &[String], entry: &Entry) -> bool {
    paths.iter().any(|path| path.as_bytes() == entry.uri)
        && matches!(entry.method, b"GET" | b"HEAD")
        && (200..300).contains(&entry.status)
        && entry.query.is_empty()
        && entry.content_length == 0
}

#[derive(Clone, Debug)]
pub struct Format {
    text: Template,
    json: Template,
}

/// Placeholders, each with the fixed text before it, and the fixed text that ends the line.
#[derive(Clone, Debug, Default)]
struct Template {
    fields: Vec<(String, Field)>,
    ending: String,
    reserved: usize,
}

#[derive(Clone, Debug, PartialEq)]
enum Field {
    Cpu(CpuShare),
    Duration(TimeUnit),
    Waited(TimeUnit),
    Memory(SizeUnit),
    Param(String),
    Header(String),
    Started(Option<String>),
    Now(Option<String>),
    Script,
    ContentLength,
    Method,
    Pool,
    Pid,
    ParentPid,
    Query,
    QueryMark,
    Uri,
    Peer,
    Status,
    User,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum CpuShare {
    Total,
    User,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TimeUnit {
    Seconds,
    Milliseconds,
    Microseconds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum SizeUnit {
    Bytes,
    Kilobytes,
    Megabytes,
}

enum Value<'a> {
    Missing,
    Text(&'a [u8]),
    Integer(i64),
    Decimal { number: f64, places: usize },
    Address(IpAddr),
    Time(SystemTime, Option<&'a str>),
}

impl Format {
    pub fn needs_peer(&self) -> bool {
        self.text.fields.iter().any(|(_, field)| *field == Field::Peer)
    }

    /// Appends one line of at most 32 KiB, without its newline.
    pub fn write(&self, entry: &Entry, zone: &TimeZone, style: LogFormat, out: &mut Vec<u8>) {
        let template = match style {
            LogFormat::Text => &self.text,
            LogFormat::Json => &self.json,
        };
        let mut end = out.len() + MAX_LINE - template.reserved;
        for (before, field) in &template.fields {
            out.extend_from_slice(before.as_bytes());
            end += before.len() + RESERVED_PER_VALUE;
            field.value(entry).write(zone, style, end - out.len(), out);
        }
        out.extend_from_slice(template.ending.as_bytes());
    }
}

impl Field {
    fn value<'a>(&'a self, entry: &'a Entry) -> Value<'a> {
        let known = |text: &'a [u8]| if text.is_empty() { Value::Missing } else { Value::Text(text) };
        match self {
            Self::Cpu(share) => Value::Decimal { number: share.percent(entry), places: 2 },
            Self::Duration(unit) => unit.measure(entry.duration),
            Self::Waited(unit) => unit.measure(entry.waited),
            Self::Memory(SizeUnit::Bytes) => Value::count(entry.memory),
            Self::Memory(SizeUnit::Kilobytes) => Value::count(entry.memory >> 10),
            Self::Memory(SizeUnit::Megabytes) => Value::count(entry.memory >> 20),
            Self::Param(name) => (entry.param)(name.as_bytes()).map_or(Value::Missing, Value::Text),
            Self::Header(name) => (entry.header)(name.as_bytes()).map_or(Value::Missing, Value::Text),
            Self::Started(format) => Value::Time(entry.started, format.as_deref()),
            Self::Now(format) => Value::Time(entry.now, format.as_deref()),
            Self::Script => known(entry.script),
            Self::ContentLength => Value::count(entry.content_length),
            Self::Method => known(entry.method),
            Self::Pool => known(entry.pool.as_bytes()),
            Self::Pid => Value::count(entry.pid),
            Self::ParentPid => Value::count(entry.parent_pid),
            Self::Query => Value::Text(entry.query),
            Self::QueryMark => Value::Text(if entry.query.is_empty() { b"" } else { b"?" }),
            Self::Uri => Value::Text(entry.uri),
            Self::Peer => entry.peer.map_or(Value::Missing, |peer| Value::Address(peer.to_canonical())),
            Self::Status => Value::count(entry.status),
            Self::User => Value::Text(entry.user),
        }
    }
}

impl CpuShare {
    fn percent(self, entry: &Entry) -> f64 {
        let used = match self {
            Self::Total => entry.cpu_user.saturating_add(entry.cpu_system),
            Self::User => entry.cpu_user,
            Self::System => entry.cpu_system,
        };
        if entry.duration.is_zero() { 0.0 } else { 100.0 * used.div_duration_f64(entry.duration) }
    }
}

impl TimeUnit {
    fn measure(self, time: Duration) -> Value<'static> {
        let micros = time.as_micros();
        match self {
            Self::Seconds => Value::Decimal { number: micros as f64 / 1e6, places: 3 },
            Self::Milliseconds => Value::Decimal { number: micros as f64 / 1e3, places: 3 },
            Self::Microseconds => Value::count(micros),
        }
    }
}

impl Value<'_> {
    fn count(number: impl TryInto<i64>) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }

    /// Only text can need more than the reserved room, so only text is cut.
    fn write(&self, zone: &TimeZone, style: LogFormat, room: usize, out: &mut Vec<u8>) {
        let json = style == LogFormat::Json;
        let quoted = json && matches!(self, Self::Text(_) | Self::Address(_) | Self::Time(..));
        let quote = quoted.then_some(b'"');
        let room = room - 2;
        out.extend(quote);
        match *self {
            Self::Missing => out.extend_from_slice(if json { b"null" } else { b"-" }),
            Self::Text(text) => _ = if json { Escape::Json } else { Escape::Text }.append(out, text, room),
            Self::Integer(number) => _ = write!(out, "{number}"),
            Self::Decimal { number, places } => _ = write!(out, "{number:.places$}"),
            Self::Address(address) => _ = write!(out, "{address}"),
            Self::Time(time, None) if json => append_json_time(out, time, zone),
            Self::Time(time, Some(format)) if json => {
                let mut text = Vec::new();
                strftime(&mut text, format, time, zone);
                Escape::Json.append(out, &text, room);
            }
            Self::Time(time, format) => {
                let end = out.len() + room;
                strftime(out, format.unwrap_or(COMMON_LOG_TIME), time, zone);
                out.truncate(end);
            }
        }
        out.extend(quote);
    }
}
