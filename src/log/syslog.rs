//! The local syslog daemon as a log target.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use syslog::{LogFormat, Logger, LoggerBackend, Severity};

use crate::config::Level;
use crate::sys::would_block;

/// The crate's own RFC 3164 format has UTC times and a pid that goes stale at a fork.
#[derive(Clone)]
struct Format {
    ident: String,
    facility: i32,
}

impl LogFormat<&[u8]> for Format {
    fn format<W: Write>(&self, writer: &mut W, severity: Severity, text: &[u8]) -> syslog::Result<()> {
        let (priority, now) = (self.facility | severity as i32, jiff::ZonedDateTime::now());
        let head = format!("<{priority}>{} {}[{}]: ", now.strftime("%b %e %H:%M:%S"), self.ident, std::process::id());
        writer.write(&[head.as_bytes(), text].concat()).map(drop).map_err(syslog::Error::Write)
    }
}

pub struct Syslog {
    format: Format,
    socket: PathBuf,
    /// Made when there is something to send, and again after a failure, so the daemon may come and go.
    logger: Option<Logger<LoggerBackend, Format>>,
}

impl Syslog {
    pub fn new(ident: &str, facility: i32, socket: &Path) -> Self {
        Self { format: Format { ident: ident.into(), facility }, socket: socket.into(), logger: None }
    }

    /// The byte that goes before a queued line, to tell its level.
    pub fn mark(level: Level) -> u8 {
        super::line::level_name(level).as_bytes()[0]
    }

    fn connect(&self) -> io::Result<Logger<LoggerBackend, Format>> {
        let logger = syslog::unix_custom(self.format.clone(), &self.socket)
            .map_err(|error| io::Error::other(error.to_string()))?;
        match &logger.backend {
            LoggerBackend::Unix(socket) => socket.set_nonblocking(true)?,
            LoggerBackend::UnixStream(stream) => stream.get_ref().set_nonblocking(true)?,
            _ => {}
        }
        Ok(logger)
    }

    /// Sends the first of the queued lines, and gives its length.
    pub fn send_first(&mut self, queue: &[u8]) -> io::Result<usize> {
        let end = memchr::memchr(b'\n', queue).unwrap_or(queue.len() - 1);
        let mut logger = self.logger.take().map_or_else(|| self.connect(), Ok)?;
        let text = queue.get(1..end).unwrap_or_default();
        let sent = match queue[0] {
            b'D' => logger.debug(text),
            b'W' => logger.warning(text),
            b'E' => logger.err(text),
            b'A' => logger.alert(text),
            _ => logger.notice(text),
        };
        let outcome = match sent {
            Err(syslog::Error::Write(error)) if error.raw_os_error() != Some(libc::EMSGSIZE) => Err(error),
            _ => Ok(end + 1),
        };
        self.logger = outcome.as_ref().err().is_none_or(would_block).then_some(logger);
        outcome
    }
}
