//! A pool's access log as workers and the master both see it: from a finished request to its line.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;

use super::{Entry, Format, suppressed};
use crate::config::{LogFormat, Pool};
use crate::fastcgi::Params;
use crate::sys::time::CpuTime;

/// What is known of a finished request beside its params.
#[derive(Default)]
pub struct Outcome<'a> {
    pub status: u16,
    pub pid: i32,
    pub parent_pid: i32,
    pub peer: Option<IpAddr>,
    pub duration: Duration,
    pub waited: Duration,
    pub cpu: CpuTime,
    pub memory: u64,
    pub script: &'a [u8],
    pub user: &'a [u8],
    /// The reply's block of CGI headers.
    pub headers: &'a [u8],
}

pub struct RequestLog {
    pool: String,
    format: Format,
    suppress_paths: Vec<String>,
}

impl RequestLog {
    /// `None` for a pool without an access log.
    pub fn of(pool: &Pool) -> Result<Option<Self>, String> {
        let Some(log) = &pool.access_log else { return Ok(None) };
        let format = Format::parse(&log.format)?;
        Ok(Some(Self { pool: pool.name.clone(), format, suppress_paths: log.suppress_paths.clone() }))
    }

    pub fn needs_peer(&self) -> bool {
        self.format.needs_peer()
    }

    /// Appends the line with its newline, unless `access.suppress_path` drops it.
    pub fn write(&self, params: &Params, outcome: &Outcome, zone: &TimeZone, style: LogFormat, line: &mut Vec<u8>) {
        let (param, now) = (|name: &[u8]| params.get(name).unwrap_or_default(), SystemTime::now());
        let entry = Entry {
            pool: &self.pool,
            pid: outcome.pid,
            parent_pid: outcome.parent_pid,
            peer: outcome.peer,
            started: now.checked_sub(outcome.duration).unwrap_or(now),
            now,
            duration: outcome.duration,
            waited: outcome.waited,
            cpu_user: outcome.cpu.user,
            cpu_system: outcome.cpu.system,
            memory: outcome.memory,
            status: outcome.status,
            content_length: params.content_length(),
            method: param(b"REQUEST_METHOD"),
            uri: param(b"SCRIPT_NAME"),
            query: param(b"QUERY_STRING"),
            script: outcome.script,
            user: outcome.user,
            param: &|name| params.get(name),
            header: &|name| header_in(outcome.headers, |candidate| candidate == name),
        };
        if !suppressed(&self.suppress_paths, &entry) {
            self.format.write(&entry, zone, style, line);
            line.push(b'\n');
        }
    }
}

pub fn header_in(headers: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Option<&[u8]> {
    headers.split(|&byte| byte == b'\n').find_map(|line| {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        is_wanted(name).then(|| value[1..].trim_ascii())
    })
}
