//! Moves a request's body to another program and that program's output back, both at once and in constant memory.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use super::{Exchange, Unread};
use crate::sys::time::Moment;
use crate::sys::{fd, would_block};

pub const CHUNK: usize = 32 * 1024;
/// The longest that a program's exit goes unnoticed.
const LONGEST_NAP: Duration = Duration::from_millis(100);

pub enum Progress {
    Some,
    None,
    /// The reply is whole.
    Complete,
    Failed,
}

/// The program at the other end. None of its methods may block.
pub trait Program {
    /// Appends a piece of the body, in the form that the program reads. An empty piece ends the body.
    fn encode_input(&self, body: &[u8], out: &mut Vec<u8>);
    fn write_input(&mut self, bytes: &[u8]) -> io::Result<usize>;
    fn end_input(&mut self);
    fn input_fd(&self) -> RawFd;
    /// Passes on the output that is there.
    fn read_output(&mut self, exchange: &mut Exchange) -> Progress;
    /// A negative number stands for none.
    fn output_fds(&self) -> [RawFd; 2];
    /// Called when nothing has happened for a while.
    fn check_alive(&mut self) -> Progress;
}

/// Says whether the program gave a whole reply. `input` goes to it ahead of the body.
pub fn relay(
    exchange: &mut Exchange,
    program: &mut impl Program,
    mut input: Vec<u8>,
    stall_timeout: Option<Duration>,
) -> bool {
    let (mut body_ended, mut nap, mut last_body) = (false, Duration::from_millis(4), Moment::now());
    loop {
        let mut wants_body = false;
        while !body_ended && !wants_body && input.len() < CHUNK {
            match exchange.poll_body(CHUNK, |bytes| program.encode_input(bytes, &mut input)) {
                Ok(0) => {
                    program.encode_input(&[], &mut input);
                    body_ended = true;
                }
                Ok(_) => last_body = Moment::now(),
                Err(Unread::NotYet) if stall_timeout.is_some_and(|limit| Moment::now() - last_body > limit) => {
                    exchange.give_up_body(false);
                }
                Err(Unread::NotYet) => wants_body = true,
                Err(Unread::CutShort) => return false,
            }
        }
        if !input.is_empty() {
            match program.write_input(&input) {
                Ok(count) => drop(input.drain(..count)),
                Err(error) if would_block(&error) => {}
                // The program has stopped reading, and may still reply.
                Err(_) => (input, body_ended) = (Vec::new(), true),
            }
            last_body = Moment::now();
        }
        if body_ended && input.is_empty() {
            program.end_input();
        }

        let entry = |fd, events| libc::pollfd { fd, events, revents: 0 };
        let client =
            exchange.connection.as_ref().filter(|_| wants_body).map_or(-1, |connection| connection.fd.as_raw_fd());
        let writer = if input.is_empty() && (body_ended || wants_body) { -1 } else { program.input_fd() };
        let [output, errors] = program.output_fds().map(|fd| entry(fd, libc::POLLIN));
        let mut entries = [output, errors, entry(client, libc::POLLIN), entry(writer, libc::POLLOUT)];
        let mut progress = Progress::None;
        if matches!(fd::poll(&mut entries, Some(nap)), Ok(0)) {
            nap = (nap * 2).min(LONGEST_NAP);
            progress = program.check_alive();
        } else if entries[0].revents | entries[1].revents != 0 {
            progress = program.read_output(exchange);
        }
        match progress {
            Progress::Some if !exchange.flush() => return false,
            Progress::Some | Progress::None => {}
            Progress::Complete => return true,
            Progress::Failed => return false,
        }
    }
}
