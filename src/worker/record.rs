//! What a worker records of each request: the scoreboard's fields, the counters and the access log.

use std::io::IoSlice;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;
use nix::unistd::{getpid, getppid};

use super::Exchange;
use crate::config::{LogFormat, Pool};
use crate::log::access::{self, Entry, Format};
use crate::protocol::scoreboard::Scoreboard;
use crate::sys::socket::{self, Blocking};
use crate::sys::time::{CpuTime, Moment};

/// Reading the CPU time takes system calls, so it is known to within this. php-fpm knows it to 10 ms.
const CPU_RESOLUTION: Duration = Duration::from_millis(1);

struct Journal {
    /// Leads to the master, which writes the log.
    socket: OwnedFd,
    format: Format,
    style: LogFormat,
    pids: (i32, i32),
    peer: Option<IpAddr>,
    line: Vec<u8>,
}

pub struct Recorder {
    journal: Option<Journal>,
    zone: TimeZone,
    started: Moment,
    waited: Duration,
    cpu: CpuTime,
    cpu_read: Moment,
}

impl Recorder {
    pub fn new(pool: &Pool, journal: Option<OwnedFd>, zone: TimeZone, style: LogFormat) -> Result<Self, String> {
        let format = pool.access_log.as_ref().map(|log| Format::parse(&log.format)).transpose()?;
        let pids = (getpid().as_raw(), getppid().as_raw());
        let journal = journal.zip(format).map(|(socket, format)| Journal {
            socket,
            format,
            style,
            pids,
            peer: None,
            line: Vec::new(),
        });
        let never = Moment::default();
        Ok(Self { journal, zone, started: never, waited: Duration::ZERO, cpu: CpuTime::default(), cpu_read: never })
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub fn started(&self) -> Moment {
        self.started
    }

    pub fn begin(&mut self, scoreboard: &Scoreboard, exchange: &Exchange, queued_since: Option<Moment>) {
        self.started = Moment::now();
        self.waited = queued_since.map_or(Duration::ZERO, |since| self.started - since);
        if let Some(journal) = self.journal.as_mut().filter(|journal| journal.format.needs_peer()) {
            journal.peer = exchange.connection.as_ref().and_then(|connection| socket::peer_address(&connection.fd));
        }
        if self.started - self.cpu_read >= CPU_RESOLUTION {
            (self.cpu, self.cpu_read) = (CpuTime::now(), self.started);
        }
        if cfg!(not(feature = "uncounted")) {
            let param = |name: &[u8]| exchange.params.get(name).unwrap_or_default();
            scoreboard.method.set(param(b"REQUEST_METHOD"));
            scoreboard.uri.set(param(b"SCRIPT_NAME"));
            scoreboard.query.set(param(b"QUERY_STRING"));
            scoreboard.script.set(b"");
            scoreboard.user.set(b"");
            scoreboard.content_length.store(exchange.params.content_length(), Relaxed);
        }
        scoreboard.begin(self.started);
    }

    pub fn end(&mut self, scoreboard: &Scoreboard, pool: &Pool, exchange: &Exchange, now: Moment) {
        let duration = now - self.started;
        let mut cpu = CpuTime::default();
        let is_sample = self.cpu_read == self.started;
        if is_sample || duration >= CPU_RESOLUTION {
            let before = std::mem::replace(&mut self.cpu, CpuTime::now());
            (cpu, self.cpu_read) = (self.cpu.since(before), now);
        }
        // Requests that follow one another closely are sampled about once a millisecond.
        if is_sample {
            scoreboard.add_sample(cpu, duration);
        }
        if cfg!(feature = "uncounted") {
            return;
        }
        let headers = exchange.headers();
        let sent_status = status_in(headers);
        scoreboard.count(sent_status.or(exchange.status).unwrap_or(200), self.waited, duration);
        scoreboard.last_cpu_micros.store((cpu.user + cpu.system).as_micros() as u64, Relaxed);
        scoreboard.last_memory.store(exchange.memory, Relaxed);
        scoreboard.peak_memory.store(scoreboard.peak_memory.load(Relaxed).max(exchange.memory), Relaxed);

        let (Some(journal), Some(log)) = (&mut self.journal, &pool.access_log) else { return };
        let (params, wall_time) = (&exchange.params, SystemTime::now());
        let param = |name: &[u8]| params.get(name).unwrap_or_default();
        let entry = Entry {
            pool: &pool.name,
            pid: journal.pids.0,
            parent_pid: journal.pids.1,
            peer: journal.peer,
            started: wall_time - duration,
            now: wall_time,
            duration,
            waited: self.waited,
            cpu_user: cpu.user,
            cpu_system: cpu.system,
            memory: exchange.memory,
            status: exchange.status.or(sent_status).unwrap_or(200),
            content_length: params.content_length(),
            method: param(b"REQUEST_METHOD"),
            uri: param(b"SCRIPT_NAME"),
            query: param(b"QUERY_STRING"),
            script: &scoreboard.script.get(),
            user: &scoreboard.user.get(),
            param: &|name| params.get(name),
            header: &|name| header_in(headers, |candidate| candidate == name),
        };
        if !access::suppressed(&log.suppress_paths, &entry) {
            journal.line.clear();
            journal.format.write(&entry, &self.zone, journal.style, &mut journal.line);
            journal.line.push(b'\n');
            let _ = socket::send_parts(&journal.socket, &[IoSlice::new(&journal.line)], &[], Blocking::Wait);
        }
    }
}

fn header_in(headers: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Option<&[u8]> {
    headers.split(|&byte| byte == b'\n').find_map(|line| {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        is_wanted(name).then(|| value[1..].trim_ascii())
    })
}

fn status_in(headers: &[u8]) -> Option<u16> {
    let value = header_in(headers, |name| name.eq_ignore_ascii_case(b"status"))?;
    str::from_utf8(value.get(..3)?).ok()?.parse().ok()
}

impl Exchange {
    /// Shows which script runs, and for whom, once the runtime has worked that out.
    pub fn describe(&self, script: &[u8], user: &[u8]) {
        self.scoreboard.script.set(script);
        self.scoreboard.user.set(user);
    }

    /// Shows the request's URI anew after script lookup has changed it.
    pub fn describe_uri(&self, uri: &[u8]) {
        self.scoreboard.uri.set(uri);
    }
}
