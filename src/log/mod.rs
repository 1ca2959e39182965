//! The error log, the access log and the slowlog. Only the master writes them, and it never waits for one.

pub mod access;
pub mod line;
mod sink;
mod syslog;
mod throttle;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;

use self::line::{Origin, Style};
use self::sink::{Destination, Sink};
pub use self::throttle::Throttle;
use crate::config::{Global, Level, LogFormat, LogTarget, Message};
use crate::sys::time::Moment;
use crate::sys::{self, Context};

/// The most that waits for one target, and for all together. Lines beyond it are dropped and counted.
const MAX_QUEUED: usize = 8 << 20;
const MAX_QUEUED_IN_ALL: usize = 64 << 20;
const QUICK_RETRY: Duration = Duration::from_millis(1);
const SLOW_RETRY: Duration = Duration::from_millis(100);
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

/// An open log. Pools that name the same target share one, so that their lines cannot interleave.
#[derive(Clone)]
pub struct Log(Rc<RefCell<Sink>>);

#[derive(Default)]
struct Queues {
    waiting: Vec<Log>,
    bytes: usize,
    dropped: u64,
}

impl Queues {
    fn push(&mut self, log: &Log, level: Level, line: &[u8]) {
        let mut sink = log.0.borrow_mut();
        let before = sink.queued();
        if before + line.len() > MAX_QUEUED || before > 0 && self.bytes + line.len() > MAX_QUEUED_IN_ALL {
            sink.unreported_drops += 1;
            self.dropped += 1;
            return;
        }
        if before == 0 {
            self.waiting.push(log.clone());
        }
        sink.push(level, line);
        self.bytes += sink.queued() - before;
    }
}

pub struct Logs {
    pub style: Style,
    level: Level,
    error_log: Option<Log>,
    /// Until the start is complete, messages go to stderr as well.
    echo: Option<Log>,
    open: HashMap<Destination, Weak<RefCell<Sink>>>,
    queues: Queues,
    last_progress: Moment,
}

impl Default for Logs {
    /// Logs to stderr alone.
    fn default() -> Self {
        let style = Style {
            format: LogFormat::Text,
            limit: None,
            syslog: false,
            microseconds: false,
            zone: TimeZone::system(),
        };
        let (open, queues, last_progress) = Default::default();
        let mut logs = Self { style, level: Level::Notice, error_log: None, echo: None, open, queues, last_progress };
        logs.echo = logs.open_stderr().ok();
        logs
    }
}

impl Logs {
    fn open_destination(&mut self, destination: Destination) -> io::Result<Log> {
        if let Some(sink) = self.open.get(&destination).and_then(Weak::upgrade) {
            return Ok(Log(sink));
        }
        let sink = Rc::new(RefCell::new(Sink::open(destination.clone())?));
        self.open.insert(destination, Rc::downgrade(&sink));
        Ok(Log(sink))
    }

    pub fn open(&mut self, path: &Path) -> io::Result<Log> {
        self.open_destination(Destination::of(path)?)
    }

    pub fn open_stderr(&mut self) -> io::Result<Log> {
        self.open(Path::new("/dev/stderr"))
    }

    pub fn open_error_log(&mut self, target: &LogTarget) -> Result<Log, String> {
        match target {
            LogTarget::File(path) => {
                self.open(path).context(|| format!("failed to open error_log ({})", path.display()))
            }
            LogTarget::Syslog { ident, facility, socket } => {
                let destination =
                    Destination::Syslog { ident: ident.clone(), facility: *facility, socket: socket.clone() };
                self.open_destination(destination).context(|| "failed to open syslog".into())
            }
        }
    }

    pub fn configure(&mut self, global: &Global, error_log: Log) {
        (self.style.format, self.style.limit) = (global.log_format, global.log_limit);
        (self.level, self.style.microseconds) = (global.log_level, global.log_level == Level::Debug);
        self.echo.take_if(|echo| Rc::ptr_eq(&echo.0, &error_log.0));
        self.error_log = Some(error_log);
    }

    pub fn stop_echo(&mut self) {
        self.echo = None;
    }

    /// `-t` gives its verdict at any `log_level`.
    pub fn show_notices(&mut self) {
        self.level = self.level.min(Level::Notice);
    }

    /// php-fpm leaves an empty line after its verdict, and scripts that compare the output expect it.
    pub fn say_with_blank_line(&mut self, text: &str) {
        self.say(Level::Notice, text);
        let is_text = |log: &&Log| self.style.format == LogFormat::Text && !log.0.borrow().is_syslog();
        self.error_log
            .iter()
            .chain(&self.echo)
            .filter(is_text)
            .for_each(|log| self.queues.push(log, Level::Notice, b""));
    }

    pub fn say(&mut self, level: Level, text: impl AsRef<str>) {
        for log in self.error_log.iter().chain(&self.echo).filter(|_| level >= self.level) {
            self.style.syslog = log.0.borrow().is_syslog();
            self.style.message(SystemTime::now(), level, text.as_ref(), &mut |line| self.queues.push(log, level, line));
        }
    }

    pub fn say_all(&mut self, messages: &[Message]) {
        for message in messages {
            std::iter::once(&message.text).chain(&message.detail).for_each(|text| self.say(message.level, text));
        }
    }

    /// Writes a line of a worker's output to the pool's own log, or else to the error log.
    pub fn capture(&mut self, own_log: Option<&Log>, now: SystemTime, origin: &Origin, line: &[u8]) {
        let Some(log) = own_log.or(self.error_log.as_ref().filter(|_| Level::Warning >= self.level)) else { return };
        self.style.syslog = log.0.borrow().is_syslog();
        self.style.worker_output(now, origin, line, &mut |line| self.queues.push(log, Level::Warning, line));
    }

    /// Writes finished text. It gets a newline at its end if it has none.
    pub fn write(&mut self, log: &Log, text: &[u8]) {
        self.queues.push(log, Level::Notice, text.strip_suffix(b"\n").unwrap_or(text));
    }

    pub fn dropped_lines(&self) -> u64 {
        self.queues.dropped
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    /// Opens every file anew, after rotation. One that fails stays as it was.
    pub fn reopen(&mut self) {
        self.flush();
        self.open.retain(|_, sink| sink.strong_count() > 0);
        let sinks: Vec<_> = self.open.values().filter_map(Weak::upgrade).collect();
        sinks.into_iter().for_each(|sink| self.reopen_one(&Log(sink)));
    }

    pub fn reopen_one(&mut self, log: &Log) {
        let reopened = log.0.borrow_mut().reopen();
        if let Err(error) = reopened {
            let complaint = format!("unable to re-open {}: {}", log.0.borrow().destination, sys::describe(&error));
            self.say(Level::Error, complaint);
        }
    }

    /// Writes what can be written now, and says when to try again if some is left.
    pub fn flush(&mut self) -> Option<Duration> {
        if self.queues.waiting.is_empty() {
            return None;
        }
        let now = Moment::now();
        for log in std::mem::take(&mut self.queues.waiting) {
            let mut sink = log.0.borrow_mut();
            let before = sink.queued();
            let mut news =
                sink.flush().map(|error| format!("unable to write to {}: {}", sink.destination, sys::describe(&error)));
            self.queues.bytes -= before - sink.queued();
            if sink.queued() < before {
                self.last_progress = now;
            }
            if sink.queued() > 0 {
                self.queues.waiting.push(log.clone());
            } else if sink.unreported_drops > 0 {
                let count = std::mem::take(&mut sink.unreported_drops);
                news = Some(format!("dropped {count} log lines that {} could not take in time", sink.destination));
            }
            drop(sink);
            news.inspect(|news| self.say(Level::Warning, news));
        }
        (!self.queues.waiting.is_empty())
            .then(|| if now - self.last_progress < SLOW_RETRY { QUICK_RETRY } else { SLOW_RETRY })
    }

    /// Before an exit or exec: waits a little for slow readers.
    pub fn finish(&mut self) {
        let deadline = Moment::now() + PATIENCE_AT_EXIT;
        while self.flush().is_some() && Moment::now() < deadline {
            std::thread::sleep(QUICK_RETRY);
        }
    }
}
