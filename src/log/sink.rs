//! One log target, and the lines that wait for it.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::OFlag;

use super::syslog::Syslog;
use crate::config::Level;
use crate::sys::fd::{self, PollFlags};
use crate::sys::path::Location;
use crate::sys::{socket, would_block};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Destination {
    File(PathBuf),
    /// One of the master's own descriptors. Its name in /proc cannot be opened when it is a socket.
    Descriptor(RawFd),
    Syslog {
        ident: String,
        facility: i32,
        socket: PathBuf,
    },
}

impl Destination {
    pub fn of(path: &Path) -> io::Result<Self> {
        let number = match path.to_str().unwrap_or_default() {
            "/dev/stdout" => Some(1),
            "/dev/stderr" => Some(2),
            name => name
                .strip_prefix("/proc/self/fd/")
                .or(name.strip_prefix("/dev/fd/"))
                .and_then(|digits| digits.parse().ok()),
        };
        // Images link their log files to /dev/stderr.
        let linked = || Location::find(path, true).ok()?.descriptor.filter(|&(pid, _)| pid == std::process::id());
        let number = number.filter(|&number| number >= 0).or_else(|| linked().map(|(_, number)| number));
        let Some(number) = number else { return Ok(Self::File(path.into())) };
        let identity = |number| copy_of(number)?.metadata().map(|file| (file.dev(), file.ino()));
        Ok(Self::Descriptor(if identity(number)? == identity(2)? { 2 } else { number }))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Descriptor(number) => write!(f, "/dev/fd/{number}"),
            Self::Syslog { .. } => f.write_str("syslog"),
        }
    }
}

fn copy_of(number: RawFd) -> io::Result<File> {
    fd::copy_of(number).map(File::from)
}

/// Opens a process's descriptor with flags of our own.
fn open_anew(process: impl fmt::Display, number: RawFd) -> io::Result<File> {
    File::options()
        .append(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(format!("/proc/{process}/fd/{number}"))
}

enum Writer {
    /// A regular file, or anything that we opened ourselves with `O_NONBLOCK`.
    Plain(File),
    Socket(File),
    /// A pipe or terminal whose flags belong to others too. It takes `PIPE_BUF` bytes whenever it polls writable.
    Shared(File),
    Syslog(Syslog),
}

impl Writer {
    fn open(destination: &Destination) -> io::Result<Self> {
        Ok(match destination {
            Destination::File(path) => {
                let location = Location::find(path, true)?;
                // Containers name another process's descriptor.
                match location.descriptor {
                    Some((pid, number)) => Self::Plain(open_anew(pid, number)?),
                    None => Self::Plain(location.open(OFlag::O_WRONLY | OFlag::O_APPEND, 0o600)?),
                }
            }
            Destination::Descriptor(number) => match copy_of(*number)? {
                file if file.metadata()?.is_file() => Self::Plain(file),
                file if file.metadata()?.file_type().is_socket() => Self::Socket(file),
                file => open_anew("self", *number).map_or(Self::Shared(file), Self::Plain),
            },
            Destination::Syslog { ident, facility, socket } => Self::Syslog(Syslog::new(ident, *facility, socket)),
        })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.write(bytes),
            Self::Socket(file) => socket::send(file, bytes),
            Self::Shared(file) if fd::wait(&*file, PollFlags::POLLOUT, Some(Duration::ZERO)) => {
                file.write(&bytes[..bytes.len().min(libc::PIPE_BUF)])
            }
            Self::Shared(_) => Err(io::ErrorKind::WouldBlock.into()),
            Self::Syslog(syslog) => syslog.send_first(bytes),
        }
    }
}

pub struct Sink {
    pub destination: Destination,
    pub unreported_drops: u64,
    writer: Writer,
    queue: Vec<u8>,
    written: usize,
    failing: bool,
}

impl Sink {
    pub fn open(destination: Destination) -> io::Result<Self> {
        let writer = Writer::open(&destination)?;
        Ok(Self { destination, unreported_drops: 0, writer, queue: Vec::new(), written: 0, failing: false })
    }

    pub fn reopen(&mut self) -> io::Result<()> {
        if let Destination::File(_) = self.destination {
            self.writer = Writer::open(&self.destination)?;
        }
        Ok(())
    }

    pub fn is_syslog(&self) -> bool {
        matches!(self.writer, Writer::Syslog(_))
    }

    pub fn queued(&self) -> usize {
        self.queue.len() - self.written
    }

    pub fn push(&mut self, level: Level, line: &[u8]) {
        if self.is_syslog() {
            self.queue.push(Syslog::mark(level));
        }
        self.queue.extend_from_slice(line);
        self.queue.push(b'\n');
    }

    /// Writes as much as goes at once. What fails stays queued, and a new failure is returned once.
    pub fn flush(&mut self) -> Option<io::Error> {
        const KEPT_CAPACITY: usize = 256 * 1024;
        while self.queued() > 0 {
            match self.writer.write(&self.queue[self.written..]) {
                Ok(count @ 1..) => (self.written, self.failing) = (self.written + count, false),
                outcome => {
                    if self.written > self.queue.len() / 2 {
                        self.queue.drain(..std::mem::take(&mut self.written));
                    }
                    return outcome
                        .err()
                        .filter(|error| !would_block(error) && !std::mem::replace(&mut self.failing, true));
                }
            }
        }
        self.queue.clear();
        self.queue.shrink_to(KEPT_CAPACITY);
        self.written = 0;
        None
    }
}
