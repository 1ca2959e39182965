//! One log target, and the lines that wait for it.

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use super::syslog::Syslog;
use crate::config::Level;
use crate::sys::disk::{Append, Disks};
use crate::sys::fd::{self, PollFlags};
use crate::sys::path::{self, Location};
use crate::sys::{self, socket, would_block};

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

/// One that never waits.
enum Stream {
    /// Anything that we opened ourselves with `O_NONBLOCK`.
    Plain(File),
    Socket(File),
    /// A pipe or terminal whose flags belong to others too. It takes `PIPE_BUF` bytes whenever it polls writable.
    Shared(File),
    Syslog(Syslog),
}

impl Stream {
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

enum Writer {
    Stream(Stream),
    /// A regular file, which is away while a thread appends to it.
    Disk {
        device: u64,
        file: Option<File>,
        away: Option<(Receiver<Append>, usize)>,
    },
}

impl Writer {
    fn open(destination: &Destination) -> io::Result<Self> {
        let file = match destination {
            Destination::File(path) => path::open_to_append(path)?,
            Destination::Descriptor(number) => copy_of(*number)?,
            Destination::Syslog { ident, facility, socket } => {
                return Ok(Self::Stream(Stream::Syslog(Syslog::new(ident, *facility, socket))));
            }
        };
        let status = file.metadata()?;
        Ok(Self::Stream(match destination {
            _ if status.is_file() => return Ok(Self::Disk { device: status.dev(), file: Some(file), away: None }),
            _ if status.file_type().is_socket() => Stream::Socket(file),
            Destination::Descriptor(number) => {
                path::open_anew("self", *number).map_or(Stream::Shared(file), Stream::Plain)
            }
            _ => Stream::Plain(file),
        }))
    }
}

pub type Complaint = (Level, String);

pub struct Sink {
    pub destination: Destination,
    pub unreported_drops: u64,
    writer: Writer,
    queue: VecDeque<u8>,
    wants_reopen: bool,
    is_failing: bool,
}

impl Sink {
    pub fn open(destination: Destination) -> io::Result<Self> {
        let (writer, queue) = (Writer::open(&destination)?, VecDeque::new());
        Ok(Self { destination, unreported_drops: 0, writer, queue, wants_reopen: false, is_failing: false })
    }

    /// It happens at a flush, before the lines that are still queued.
    pub fn reopen(&mut self) {
        self.wants_reopen = matches!(self.destination, Destination::File(_));
    }

    pub fn is_syslog(&self) -> bool {
        matches!(self.destination, Destination::Syslog { .. })
    }

    /// The bytes that are not known to have been written.
    pub fn queued(&self) -> usize {
        let Writer::Disk { away: Some((_, length)), .. } = self.writer else { return self.queue.len() };
        self.queue.len() + length
    }

    /// Whether it has something that no thread has been given yet.
    pub fn needs_flush(&self) -> bool {
        !self.queue.is_empty() || self.wants_reopen
    }

    pub fn is_away(&self) -> bool {
        matches!(self.writer, Writer::Disk { away: Some(_), .. })
    }

    pub fn is_idle(&self) -> bool {
        !self.needs_flush() && !self.is_away()
    }

    pub fn push(&mut self, level: Level, line: &[u8]) {
        if self.is_syslog() {
            self.queue.push_back(Syslog::mark(level));
        }
        self.queue.extend(line);
        self.queue.push_back(b'\n');
    }

    /// Writes as much as goes at once, or has a thread do so. What fails stays queued. Gives complaints for the log.
    pub fn flush(&mut self, disks: &mut Disks) -> Vec<Complaint> {
        let mut complaints = Vec::new();
        self.collect(&mut complaints);
        if self.wants_reopen && matches!(self.writer, Writer::Stream(_)) {
            self.wants_reopen = false;
            match Writer::open(&self.destination) {
                Ok(writer) => self.writer = writer,
                Err(error) => complaints.push((Level::Error, self.complaint("re-open", &error))),
            }
        }
        if self.needs_flush() {
            let error = self.write(disks).err();
            self.note_write(error, &mut complaints);
            self.collect(&mut complaints);
        }
        complaints
    }

    fn write(&mut self, disks: &mut Disks) -> io::Result<()> {
        const KEPT_CAPACITY: usize = 256 * 1024;
        let (device, file, away) = match &mut self.writer {
            Writer::Disk { device, file, away } => (*device, file.take(), away),
            Writer::Stream(stream) => {
                while !self.queue.is_empty() {
                    let count @ 1.. = stream.write(self.queue.make_contiguous())? else {
                        return Err(io::ErrorKind::WouldBlock.into());
                    };
                    self.queue.drain(..count);
                }
                self.queue.shrink_to(KEPT_CAPACITY);
                return Ok(());
            }
        };
        if let Some(file) = file {
            let reopen = match (&self.destination, std::mem::take(&mut self.wants_reopen)) {
                (Destination::File(path), true) => Some(path.clone()),
                _ => None,
            };
            let (length, bytes) = (self.queue.len(), std::mem::take(&mut self.queue).into());
            let append = Append { file, reopen, bytes, reopen_error: None, write_error: None };
            *away = Some((disks.submit(device, append), length));
        }
        // How it went is for `collect` to say.
        Err(io::ErrorKind::WouldBlock.into())
    }

    /// Takes the file back if its thread is done with it.
    fn collect(&mut self, complaints: &mut Vec<Complaint>) {
        let Writer::Disk { file, away, .. } = &mut self.writer else { return };
        let Some(done) = away.as_ref().and_then(|(outcome, _)| outcome.try_recv().ok()) else { return };
        (*file, *away) = (Some(done.file), None);
        if !done.bytes.is_empty() {
            let newer = std::mem::replace(&mut self.queue, done.bytes.into());
            self.queue.extend(newer);
        }
        complaints.extend(done.reopen_error.map(|error| (Level::Error, self.complaint("re-open", &error))));
        self.note_write(done.write_error, complaints);
    }

    /// A failure is news only once.
    fn note_write(&mut self, error: Option<io::Error>, complaints: &mut Vec<Complaint>) {
        match error {
            Some(error) if would_block(&error) || self.is_failing => {}
            Some(error) => {
                self.is_failing = true;
                complaints.push((Level::Warning, self.complaint("write to", &error)));
            }
            None => self.is_failing = false,
        }
    }

    fn complaint(&self, action: &str, error: &io::Error) -> String {
        format!("unable to {action} {}: {}", self.destination, sys::describe(error))
    }
}
