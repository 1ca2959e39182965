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
use crate::sys::Context;
use crate::sys::disk::Disks;
use crate::sys::time::Moment;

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
    /// Those that are not idle.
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
        if sink.is_idle() {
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
    disks: Disks,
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
        let (open, queues, disks, last_progress) = Default::default();
        let mut logs =
            Self { style, level: Level::Notice, error_log: None, echo: None, open, queues, disks, last_progress };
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
        // Following the path of one that is open could mean waiting for its disk.
        let as_file = Destination::File(path.into());
        let is_open = self.open.get(&as_file).is_some_and(|sink| sink.strong_count() > 0);
        self.open_destination(if is_open { as_file } else { Destination::of(path)? })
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
        for sink in self.open.values().filter_map(Weak::upgrade).collect::<Vec<_>>() {
            self.reopen_one(&Log(sink));
        }
        self.flush();
    }

    pub fn reopen_one(&mut self, log: &Log) {
        let mut sink = log.0.borrow_mut();
        let was_idle = sink.is_idle();
        sink.reopen();
        if was_idle && !sink.is_idle() {
            self.queues.waiting.push(log.clone());
        }
    }

    /// From now on a flush does not wait for a disk.
    pub fn write_files_in_background(&mut self) {
        self.disks.has_threads = true;
    }

    /// Writes what can be written now, and says when to try again if some is left.
    pub fn flush(&mut self) -> Option<Duration> {
        if self.queues.waiting.is_empty() {
            return None;
        }
        let (now, mut complaints) = (Moment::now(), Vec::new());
        self.queues.waiting.retain(|log| {
            let mut sink = log.0.borrow_mut();
            let before = sink.queued();
            complaints.extend(sink.flush(&mut self.disks));
            self.queues.bytes -= before - sink.queued();
            if sink.queued() < before {
                self.last_progress = now;
            }
            if sink.queued() == 0 && sink.unreported_drops > 0 {
                let count = std::mem::take(&mut sink.unreported_drops);
                let text = format!("dropped {count} log lines that {} could not take in time", sink.destination);
                complaints.push((Level::Warning, text));
            }
            !sink.is_idle()
        });
        for (level, text) in complaints {
            self.say(level, text);
        }
        // What a thread has been given needs no wake-up. The next flush finds out how it went.
        let needs_flush = self.queues.waiting.iter().any(|log| log.0.borrow().needs_flush());
        needs_flush.then(|| if now - self.last_progress < SLOW_RETRY { QUICK_RETRY } else { SLOW_RETRY })
    }

    /// Before an exit: waits a little for slow readers and disks.
    pub fn finish(&mut self) {
        self.flush_while(|sink| !sink.is_idle());
    }

    /// Before the master forks to go on in the child, which would have the files but not the threads.
    pub fn stop_threads(&mut self) -> Result<(), String> {
        if let Some(stalled) = self.flush_while(Sink::is_away) {
            return Err(format!("a write to {stalled} does not end"));
        }
        self.disks.stop_threads();
        Ok(())
    }

    /// Gives a destination that is still behind when the patience ends.
    fn flush_while(&mut self, is_behind: impl Fn(&Sink) -> bool) -> Option<Destination> {
        let deadline = Moment::now() + PATIENCE_AT_EXIT;
        loop {
            self.flush();
            let behind = self.queues.waiting.iter().map(|log| log.0.borrow()).find(|sink| is_behind(sink))?;
            if Moment::now() >= deadline {
                return Some(behind.destination.clone());
            }
            std::thread::sleep(QUICK_RETRY);
        }
    }
}
