//! Cuts the bytes that a worker writes into lines.

use std::mem;

use super::WHOLE_LINE;

/// What a worker writes after a request, so that an unfinished line does not wait for the next one.
pub const FLUSH_MARK: &[u8] = b"\0fscf\0";

/// Emits lines without their newline. Empty ones are dropped, as php-fpm drops them, and those past 64 KiB come in
/// pieces.
#[derive(Debug, Default)]
pub struct Splitter {
    unfinished: Vec<u8>,
    /// How many bytes of the mark have just been seen. They are held back until the rest decides what they are.
    marked: usize,
}

impl Splitter {
    pub fn push(&mut self, mut bytes: &[u8], emit: &mut dyn FnMut(&[u8])) {
        while let Some(&next) = bytes.first() {
            if next == FLUSH_MARK[self.marked] {
                bytes = &bytes[1..];
                self.marked = (self.marked + 1) % FLUSH_MARK.len();
                if self.marked == 0 {
                    self.end_line(b"", emit);
                }
            } else if self.marked > 0 {
                self.release_mark(emit);
            } else {
                let stop = memchr::memchr2(b'\n', FLUSH_MARK[0], bytes).unwrap_or(bytes.len());
                let (text, rest) = bytes.split_at(stop);
                match rest.strip_prefix(b"\n") {
                    Some(_) => self.end_line(text, emit),
                    None => self.hold(text, emit),
                }
                bytes = rest.strip_prefix(b"\n").unwrap_or(rest);
            }
        }
    }

    /// Emits the unfinished line, if there is one.
    pub fn flush(&mut self, emit: &mut dyn FnMut(&[u8])) {
        self.release_mark(emit);
        self.end_line(b"", emit);
    }

    pub fn is_empty(&self) -> bool {
        self.unfinished.is_empty() && self.marked == 0
    }

    fn release_mark(&mut self, emit: &mut dyn FnMut(&[u8])) {
        let seen = mem::take(&mut self.marked);
        self.hold(&FLUSH_MARK[..seen], emit);
    }

    fn end_line(&mut self, text: &[u8], emit: &mut dyn FnMut(&[u8])) {
        if self.unfinished.is_empty() {
            text.chunks(WHOLE_LINE).for_each(emit);
        } else {
            self.hold(text, emit);
            // Giving the buffer up keeps thousands of quiet workers cheap.
            emit(&mem::take(&mut self.unfinished));
        }
    }

    fn hold(&mut self, mut text: &[u8], emit: &mut dyn FnMut(&[u8])) {
        while !text.is_empty() {
            if self.unfinished.len() == WHOLE_LINE {
                emit(&self.unfinished);
                self.unfinished.clear();
            }
            let held = self.unfinished.len();
            let (piece, rest) = text.split_at(text.len().min(WHOLE_LINE - held));
            self.unfinished.reserve_exact((held + piece.len()).next_power_of_two() - held);
            self.unfinished.extend_from_slice(piece);
            text = rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::log::line::tests::{collect, seeded};

    #[test]
    fn an_unfinished_line_waits_for_its_newline_or_the_mark() {
        let mut splitter = Splitter::default();
        assert_eq!(collect(|emit| splitter.push(b"a\n\nb\0c\nd", emit)), ["a", "b\0c"]);
        assert!(collect(|emit| splitter.push(b"e\0fs", emit)).is_empty());
        assert_eq!(collect(|emit| splitter.push(b"cf\0\0fscf\0f\0f", emit)), ["de"]);
        assert_eq!(collect(|emit| splitter.flush(emit)), ["f\0f"]);
    }

    #[test]
    fn a_line_stays_whole_up_to_the_bound_on_memory() {
        for (length, expected) in
            [(WHOLE_LINE, vec![WHOLE_LINE]), (2 * WHOLE_LINE + 1, vec![WHOLE_LINE, WHOLE_LINE, 1])]
        {
            let stream = [&vec![b'x'; length], FLUSH_MARK].concat();
            let mut splitter = Splitter::default();
            let mut lengths = Vec::new();
            for piece in stream.chunks(3001) {
                splitter.push(piece, &mut |line| lengths.push(line.len()));
                assert!(splitter.unfinished.capacity() <= WHOLE_LINE);
            }
            assert_eq!(lengths, expected);
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn lines_do_not_depend_on_how_the_stream_arrives(pushes in vec("(a|\n|\0|\0fs|cf\0|fscf|\0fscf\0){0,4}", 0..12)) {
            let mut splitter = Splitter::default();
            let lines = collect(|emit| {
                pushes.iter().for_each(|bytes| splitter.push(bytes.as_bytes(), emit));
                splitter.flush(emit);
            });
            let whole = pushes.concat().replace("\0fscf\0", "\n");
            prop_assert_eq!(lines, whole.split('\n').filter(|line| !line.is_empty()).collect::<Vec<_>>());
        }
    }
}
