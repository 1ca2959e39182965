//! What a worker records of each request: the scoreboard's fields, the counters and the access log.

use std::io::IoSlice;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::tz::TimeZone;
use nix::unistd::{getpid, getppid};

use super::Exchange;
use crate::config::{LogFormat, Pool};
use crate::log::access::{Outcome, RequestLog, header_in};
use crate::protocol::scoreboard::Scoreboard;
use crate::sys::socket::{self, Blocking};
use crate::sys::time::{CpuTime, Moment};

/// Reading the CPU time takes system calls, so it is known to within this. php-fpm knows it to 10 ms.
const CPU_RESOLUTION: Duration = Duration::from_millis(1);

struct AccessLog {
    /// Leads to the master, which writes the file.
    socket: OwnedFd,
    log: RequestLog,
    style: LogFormat,
    pids: (i32, i32),
    peer: Option<IpAddr>,
    line: Vec<u8>,
}

pub struct Recorder {
    access_log: Option<AccessLog>,
    zone: TimeZone,
    started: Moment,
    waited: Duration,
    cpu: CpuTime,
    cpu_read: Moment,
}

impl Recorder {
    pub fn new(pool: &Pool, socket: Option<OwnedFd>, zone: TimeZone, style: LogFormat) -> Result<Self, String> {
        let pids = (getpid().as_raw(), getppid().as_raw());
        let access_log = socket.zip(RequestLog::of(pool)?);
        let access_log =
            access_log.map(|(socket, log)| AccessLog { socket, log, style, pids, peer: None, line: Vec::new() });
        let never = Moment::default();
        Ok(Self { access_log, zone, started: never, waited: Duration::ZERO, cpu: CpuTime::default(), cpu_read: never })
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
        if let Some(access) = self.access_log.as_mut().filter(|access| access.log.needs_peer()) {
            access.peer = exchange.connection.as_ref().and_then(|connection| socket::peer_address(&connection.fd));
        }
        if self.started - self.cpu_read >= CPU_RESOLUTION {
            (self.cpu, self.cpu_read) = (CpuTime::now(), self.started);
        }
        let param = |name: &[u8]| exchange.params.get(name).unwrap_or_default();
        scoreboard.method.set(param(b"REQUEST_METHOD"));
        scoreboard.uri.set(param(b"SCRIPT_NAME"));
        let target = param(b"REQUEST_URI");
        scoreboard.path.set(&target[..memchr::memchr(b'?', target).unwrap_or(target.len())]);
        scoreboard.query.set(param(b"QUERY_STRING"));
        scoreboard.script.set(b"");
        scoreboard.user.set(b"");
        scoreboard.content_length.store(exchange.params.content_length(), Relaxed);
        scoreboard.begin(self.started);
    }

    pub fn end(&mut self, scoreboard: &Scoreboard, exchange: &Exchange, now: Moment) {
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
        let headers = exchange.headers();
        let sent_status = status_in(headers);
        scoreboard.count(sent_status.or(exchange.status).unwrap_or(200), self.waited, duration);
        scoreboard.last_cpu_micros.store((cpu.user + cpu.system).as_micros() as u64, Relaxed);
        scoreboard.last_memory.store(exchange.memory, Relaxed);
        scoreboard.peak_memory.store(scoreboard.peak_memory.load(Relaxed).max(exchange.memory), Relaxed);

        let Some(access) = &mut self.access_log else { return };
        let outcome = Outcome {
            status: exchange.status.or(sent_status).unwrap_or(200),
            pid: access.pids.0,
            parent_pid: access.pids.1,
            peer: access.peer,
            duration,
            waited: self.waited,
            cpu,
            memory: exchange.memory,
            script: &scoreboard.script.get(),
            user: &scoreboard.user.get(),
            headers,
        };
        access.log.write(&exchange.params, &outcome, &self.zone, access.style, &mut access.line);
    }

    /// It can wait for the master, so it comes after the reply.
    pub fn send_access_line(&mut self) {
        if let Some(access) = self.access_log.as_mut().filter(|access| !access.line.is_empty()) {
            let _ = socket::send_parts(&access.socket, &[IoSlice::new(&access.line)], &[], Blocking::Wait);
            access.line.clear();
        }
    }
}

pub(super) fn status_in(headers: &[u8]) -> Option<u16> {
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
