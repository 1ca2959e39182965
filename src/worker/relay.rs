//! Moves a request's body to another program and that program's output back, both at once and in constant memory.

use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use tempfile::SpooledTempFile;

use super::{Exchange, Unread};
use crate::fastcgi::BodyLength;
use crate::sys::time::Moment;
use crate::sys::{describe, fd, would_block};

pub const CHUNK: usize = 32 * 1024;
/// The longest that a program's exit goes unnoticed.
pub const LONGEST_NAP: Duration = Duration::from_millis(100);
/// A client that sends nothing for this long may be waiting for the output that is held back.
const HOLD_TIME: Duration = Duration::from_secs(1);
const MAX_HELD_IN_MEMORY: usize = 256 * 1024;
const MAX_HELD: usize = 1 << 30;

#[derive(PartialEq)]
pub enum Outcome {
    Complete,
    /// The program had the whole request, but nobody takes its reply.
    Abandoned,
    Failed,
}

pub enum Progress {
    Partial,
    /// The reply is whole.
    Complete,
    Failed,
}

/// Where a program's output goes. It is held back while the body flows in, because nginx stops sending a body once
/// it has the reply's headers, and programs such as `git http-backend` write those first.
pub struct Outlet<'a> {
    exchange: &'a mut Exchange,
    held: Option<(SpooledTempFile, usize)>,
}

impl Outlet<'_> {
    pub fn write(&mut self, bytes: &[u8]) {
        if let Some((spool, length)) = &mut self.held
            && *length < MAX_HELD
            && spool.write_all(bytes).is_ok()
        {
            *length += bytes.len();
        } else {
            self.release();
            self.exchange.relay_output(bytes);
        }
    }

    pub fn write_error(&mut self, bytes: &[u8]) {
        self.exchange.write_error(bytes);
    }

    fn has_held(&self) -> bool {
        self.held.as_ref().is_some_and(|(_, length)| *length > 0)
    }

    fn release(&mut self) {
        let Some((mut spool, mut left @ 1..)) = self.held.take() else { return };
        let (mut buffer, rewound) = (vec![0; left.min(2 * CHUNK)], spool.rewind().is_ok());
        while left > 0 {
            let piece = &mut buffer[..left.min(2 * CHUNK)];
            if !(rewound && spool.read_exact(piece).is_ok() && self.exchange.relay_output(piece)) {
                self.exchange.fail();
                return self.exchange.end_reply();
            }
            left -= piece.len();
        }
    }
}

/// The program at the other end. None of its methods may block.
pub trait Program {
    /// Appends a piece of the body, in the form that the program reads. An empty piece ends the body.
    fn encode_input(&self, body: &[u8], out: &mut Vec<u8>);
    fn write_input(&mut self, bytes: &[u8]) -> io::Result<usize>;
    fn end_input(&mut self);
    fn input_fd(&self) -> RawFd;
    /// Passes on the output that is there.
    fn read_output(&mut self, outlet: &mut Outlet) -> Progress;
    /// A negative number stands for none.
    fn output_fds(&self) -> [RawFd; 2];
    /// Called when nothing has happened for a while.
    fn check_alive(&mut self) -> Progress;
}

/// Programs go by `CONTENT_LENGTH`, so a body that came without one is measured first. False if it was refused.
pub fn measure_body(exchange: &mut Exchange) -> bool {
    if exchange.coming_body() != Some(BodyLength::Unknown) {
        return true;
    }
    let directory = std::env::temp_dir();
    let (status, complaint) = match exchange.measure_body(MAX_HELD as u64, &directory) {
        Err(error) => {
            let complaint = format!("cannot keep the request body in {}: {}", directory.display(), describe(&error));
            ("502 Bad Gateway", complaint)
        }
        Ok(_) if exchange.is_cut_short() => ("400 Bad Request", "the request body is incomplete".into()),
        Ok(_) if exchange.coming_body().is_some() => {
            ("413 Content Too Large", format!("a request body without a length exceeds {MAX_HELD} bytes"))
        }
        Ok(length) => {
            exchange.set_length(length);
            return true;
        }
    };
    refuse(exchange, status, &complaint);
    false
}

/// Replies in the program's place.
pub fn refuse(exchange: &mut Exchange, status: &str, complaint: &str) {
    exchange.relay_output(format!("Status: {status}\r\nContent-Type: text/plain\r\n\r\n{status}\n").as_bytes());
    exchange.write_error(complaint.as_bytes());
}

/// `input` goes to the program ahead of the body.
pub fn relay(
    exchange: &mut Exchange,
    program: &mut impl Program,
    mut input: Vec<u8>,
    stall_timeout: Option<Duration>,
) -> Outcome {
    let mut outlet = Outlet { exchange, held: Some((SpooledTempFile::new(MAX_HELD_IN_MEMORY), 0)) };
    let (mut body_ended, mut is_deaf) = (false, false);
    let (mut nap, mut last_body) = (Duration::from_millis(4), Moment::now());
    loop {
        let mut wants_body = false;
        while !body_ended && !wants_body && input.len() < CHUNK {
            match outlet.exchange.poll_body(CHUNK, |bytes| program.encode_input(bytes, &mut input)) {
                Ok(0) => {
                    program.encode_input(&[], &mut input);
                    body_ended = true;
                }
                Ok(_) => last_body = Moment::now(),
                Err(Unread::NotYet) if stall_timeout.is_some_and(|limit| Moment::now() - last_body > limit) => {
                    outlet.exchange.give_up_body(false);
                }
                Err(Unread::NotYet) => wants_body = true,
                Err(Unread::CutShort) => return Outcome::Failed,
            }
        }
        if !input.is_empty() {
            match if is_deaf { Ok(input.len()) } else { program.write_input(&input) } {
                Ok(count) => drop(input.drain(..count)),
                Err(error) if would_block(&error) => {}
                // The program has stopped reading, and may still reply.
                Err(_) => (input, is_deaf) = (Vec::new(), true),
            }
            last_body = Moment::now();
        }
        if body_ended && input.is_empty() {
            program.end_input();
        }
        if body_ended || outlet.has_held() && Moment::now() - last_body > HOLD_TIME {
            outlet.release();
        }
        if !outlet.exchange.flush() || !outlet.exchange.is_open() {
            return if body_ended && input.is_empty() { Outcome::Abandoned } else { Outcome::Failed };
        }

        let entry = |fd, events| libc::pollfd { fd, events, revents: 0 };
        let client = outlet.exchange.connection.as_ref().filter(|_| wants_body);
        let client = client.map_or(-1, |connection| connection.fd.as_fd().as_raw_fd());
        let writer = if input.is_empty() { -1 } else { program.input_fd() };
        let has_more = input.is_empty() && !body_ended && !wants_body;
        let [output, errors] = program.output_fds().map(|fd| entry(fd, libc::POLLIN));
        let mut entries = [output, errors, entry(client, libc::POLLIN), entry(writer, libc::POLLOUT)];
        let mut progress = Progress::Partial;
        if matches!(fd::poll(&mut entries, Some(if has_more { Duration::ZERO } else { nap })), Ok(0)) && !has_more {
            nap = (nap * 2).min(LONGEST_NAP);
            progress = program.check_alive();
        } else if entries[0].revents | entries[1].revents != 0 {
            progress = program.read_output(&mut outlet);
        }
        match progress {
            Progress::Partial => {}
            Progress::Complete => {
                if outlet.has_held() {
                    outlet.exchange.discard_body();
                }
                outlet.release();
                return Outcome::Complete;
            }
            Progress::Failed => return Outcome::Failed,
        }
    }
}
