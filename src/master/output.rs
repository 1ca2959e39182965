//! Reads what a worker or a manager prints, line by line.

use std::io::{self, PipeReader, PipeWriter, Read};

use super::ids::Token;
use super::poller::{Poller, Watched};
use crate::log::line::Splitter;
use crate::sys::{fd, would_block};

/// Enough to empty the largest pipe that an ordinary user can make.
const LAST_READS: usize = 17;

pub struct Output {
    /// `None` once it has ended.
    pipe: Option<Watched<PipeReader>>,
    lines: Splitter,
}

impl Output {
    /// It is not read until [`Output::report_to`].
    pub fn new(poller: &Poller, token: Token) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        // No other process has this end, so the flag will stay.
        fd::set_nonblocking(&reader)?;
        Ok((Self { pipe: Some(poller.add(reader, token)), lines: Splitter::default() }, writer))
    }

    pub fn report_to(&mut self, token: Token) -> io::Result<()> {
        self.pipe.as_mut().map_or(Ok(()), |pipe| pipe.redirect(token))
    }

    pub fn has_open_line(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Reads once, and says whether there may be more.
    pub fn read(&mut self, scratch: &mut [u8], emit: &mut impl FnMut(&[u8])) -> bool {
        let Some(mut pipe) = self.pipe.as_deref() else { return false };
        match pipe.read(scratch) {
            Ok(count @ 1..) => {
                self.lines.push(&scratch[..count], emit);
                return true;
            }
            Err(error) if would_block(&error) => {}
            _ => {
                self.lines.flush(emit);
                self.pipe = None;
            }
        }
        false
    }

    /// Reads what is left.
    pub fn close(&mut self, scratch: &mut [u8], emit: &mut impl FnMut(&[u8])) {
        for _ in 0..LAST_READS {
            if !self.read(scratch, emit) {
                break;
            }
        }
        self.lines.flush(emit);
        self.pipe = None;
    }
}
