//! The `fastcgi` kind: each worker runs one copy of a FastCGI program and passes its requests to it.
//!
//! The program listens on a socket that only its worker can reach. It never sees the pool's own listener, so
//! keep-alive, reload, timeouts and status work as they do for PHP.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::relay::{self, Outcome, Outlet, Program, Progress};
use super::{Exchange, Worker, script, wait_readable};
use crate::fastcgi::record::{self, HEADER_LENGTH, Header};
use crate::sys::time::Moment;
use crate::sys::{self, Context, fd, process, socket, would_block};

const ID: u16 = 1;
/// A program that lives this long counts as started, even if it does not answer GET_VALUES.
const START_TIME: Duration = Duration::from_secs(3);
const STOP_TIME: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub fn serve(worker: &mut Worker, command: &[String]) -> Result<(), String> {
    let mut backend = Backend::start(command)?;
    backend.probe()?;
    while worker.next_job().is_some() {
        let exchange = &mut worker.exchange;
        let script = exchange.params.get(b"SCRIPT_FILENAME").unwrap_or_default();
        exchange.describe(script, b"");
        if let Err(complaint) = script::check_extension(&worker.pool.limit_extensions, script) {
            exchange.relay_output(b"Status: 403 Forbidden\r\nContent-Type: text/plain\r\n\r\nAccess denied.\n");
            exchange.write_error(complaint.as_bytes());
            continue;
        }
        if !relay::measure_body(exchange) {
            continue;
        }
        let stream = backend.connect()?;
        let mut call = Call { backend: &mut backend, stream, filled: 0, restarted: false };
        let outcome = relay::relay(exchange, &mut call, head(exchange), worker.pool.stall_timeout);
        if outcome == Outcome::Failed {
            exchange.fail();
            worker.finish_early();
            if let Some(status) = call.backend.wait_for_exit(10 * POLL_INTERVAL) {
                return Err(format!("{} exited {} during a request", command[0], process::describe_exit(status)));
            }
            // Closing the connection first would let it take half a body for the whole.
            call.backend.stop();
            break;
        }
        if outcome == Outcome::Complete {
            // The close wakes the program, which would take the core before the client had its reply.
            worker.end_job();
        }
        drop(call);
        // A program that is still at work on that reply would keep the next request waiting.
        if outcome == Outcome::Abandoned && backend.probe() != Ok(true) {
            break;
        }
    }
    Ok(())
}

fn head(exchange: &Exchange) -> Vec<u8> {
    let (mut head, mut pairs) = (Vec::with_capacity(2048), Vec::with_capacity(2048));
    let role = match exchange.params.get(b"FCGI_ROLE") {
        Some(b"AUTHORIZER") => 2,
        Some(b"FILTER") => 3,
        _ => 1,
    };
    record::put(&mut head, record::BEGIN_REQUEST, ID, &[0, role, 0, 0, 0, 0, 0, 0]);
    for (name, value) in exchange.params.iter().skip(1) {
        // PHP's own FastCGI code cannot read a pair that is split between records.
        if pairs.len() + name.len() + value.len() + 8 > record::MAX_CONTENT {
            record::put_stream(&mut head, record::PARAMS, ID, &std::mem::take(&mut pairs));
        }
        record::put_pair(&mut pairs, name, value);
    }
    record::put_stream(&mut head, record::PARAMS, ID, &pairs);
    record::put(&mut head, record::PARAMS, ID, &[]);
    head
}

struct Backend<'a> {
    command: &'a [String],
    listener: UnixListener,
    address: PrivateAddress,
    child: Child,
    buffer: Vec<u8>,
}

fn spawn(command: &[String], listener: &UnixListener) -> Result<Child, String> {
    let (program, arguments) = command.split_first().ok_or("worker.command is empty")?;
    let mut command = Command::new(program);
    process::end_with_parent(command.args(arguments));
    let spawned = listener.try_clone().and_then(|listener| command.stdin(OwnedFd::from(listener)).spawn());
    spawned.context(|| format!("cannot run {program}"))
}

impl<'a> Backend<'a> {
    fn start(command: &'a [String]) -> Result<Self, String> {
        let parent = std::env::temp_dir();
        let (listener, address) = PrivateAddress::bind(&parent)
            .context(|| format!("cannot make a socket in {} (set env[TMPDIR])", parent.display()))?;
        let child = spawn(command, &listener)?;
        Ok(Self { command, listener, address, child, buffer: vec![0; 4 * relay::CHUNK + 1024] })
    }

    fn connect(&self) -> Result<UnixStream, String> {
        UnixStream::connect(&self.address.path).context(|| format!("cannot reach {}", self.command[0]))
    }

    /// Says whether the program answers in time. An error means that it has exited.
    fn probe(&mut self) -> Result<bool, String> {
        let (stream, deadline, mut question) = (self.connect()?, Moment::now() + START_TIME, Vec::new());
        record::put(&mut question, record::GET_VALUES, 0, b"\x0f\0FCGI_MPXS_CONNS");
        let _ = socket::send(&stream, &question);
        while !wait_readable(&stream, Some(5 * POLL_INTERVAL)) && Moment::now() < deadline {
            if let Ok(Some(status)) = self.child.try_wait() {
                return Err(format!(
                    "{} exited {} before it took a request",
                    self.command[0],
                    process::describe_exit(status)
                ));
            }
        }
        // Closing with the answer unread would look like a reset to the program.
        Ok(!socket::receive(&stream, &mut self.buffer).is_err_and(|error| would_block(&error)))
    }

    fn wait_for_exit(&mut self, patience: Duration) -> Option<ExitStatus> {
        let deadline = Moment::now() + patience;
        while matches!(self.child.try_wait(), Ok(None)) && Moment::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
        }
        self.child.try_wait().ok()?
    }

    fn stop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM);
        }
        // libfcgi notes the signal and goes on waiting for a connection, unless its socket stops listening.
        socket::shutdown(&self.listener, std::net::Shutdown::Both);
        if self.wait_for_exit(STOP_TIME).is_none() {
            let _ = self.child.kill();
        }
    }
}

impl Drop for Backend<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A socket's address in a directory that only this user can enter.
struct PrivateAddress {
    path: PathBuf,
    /// Where /proc is at hand the directory goes at once, and the socket lives on under this descriptor's name.
    _pinned: Option<OwnedFd>,
    directory: Option<PathBuf>,
}

impl PrivateAddress {
    fn bind(parent: &std::path::Path) -> io::Result<(UnixListener, Self)> {
        let directory = nix::unistd::mkdtemp(&parent.join("fpm.XXXXXX"))?;
        let kept = Self { path: directory.join("socket"), _pinned: None, directory: Some(directory) };
        let listener = UnixListener::bind(&kept.path)?;
        let pinned = sys::path::pin(&kept.path).map(|(fd, path)| Self { path, _pinned: Some(fd), directory: None });
        Ok((listener, pinned.unwrap_or(kept)))
    }
}

impl Drop for PrivateAddress {
    fn drop(&mut self) {
        let _ = self.directory.as_ref().map(std::fs::remove_dir_all);
    }
}

struct Call<'a, 'b> {
    backend: &'a mut Backend<'b>,
    stream: UnixStream,
    /// How much of the backend's buffer holds the start of a record.
    filled: usize,
    restarted: bool,
}

impl Program for Call<'_, '_> {
    fn encode_input(&self, body: &[u8], out: &mut Vec<u8>) {
        record::put(out, record::STDIN, ID, body);
    }

    fn write_input(&mut self, bytes: &[u8]) -> io::Result<usize> {
        socket::send(&self.stream, bytes)
    }

    fn end_input(&mut self) {}

    fn input_fd(&self) -> RawFd {
        self.stream.as_raw_fd()
    }

    fn read_output(&mut self, outlet: &mut Outlet) -> Progress {
        let buffer = &mut self.backend.buffer;
        match socket::receive(&self.stream, &mut buffer[self.filled..]) {
            Ok(count @ 1..) => self.filled += count,
            Err(error) if would_block(&error) => return Progress::Partial,
            _ => return Progress::Failed,
        }
        let mut rest = &buffer[..self.filled];
        while let Some(header) = Header::parse(rest).filter(|header| header.record_length() <= rest.len()) {
            let content = &rest[HEADER_LENGTH..][..header.content];
            match header.kind {
                record::STDOUT => outlet.write(content),
                record::STDERR => outlet.write_error(content),
                record::END_REQUEST => return Progress::Complete,
                _ => {}
            }
            rest = &rest[header.record_length()..];
        }
        let left = rest.len();
        buffer.copy_within(self.filled - left..self.filled, 0);
        self.filled = left;
        Progress::Partial
    }

    fn output_fds(&self) -> [RawFd; 2] {
        [self.stream.as_raw_fd(), -1]
    }

    /// Programs exit after so many requests. One that did so before it accepted this one is started again.
    fn check_alive(&mut self) -> Progress {
        let backend = &mut *self.backend;
        if matches!(backend.child.try_wait(), Ok(None)) || !fd::is_readable(&backend.listener) {
            return Progress::Partial;
        }
        match (!std::mem::replace(&mut self.restarted, true)).then(|| spawn(backend.command, &backend.listener)) {
            Some(Ok(child)) => {
                backend.child = child;
                Progress::Partial
            }
            _ => Progress::Failed,
        }
    }
}
