//! The running script's stack, read from the worker's signal thread without stopping the first.

use fpm::log::line::Frame;
use fpm::sys::memory::peek;

use crate::ffi::{self, RawText, Room};

const MAX_TEXT: usize = 1024;
/// Ends the walk of a stack that changed into a ring while it was read.
const MAX_FRAMES: usize = 1024;

#[unsafe(no_mangle)]
extern "C" fn rs_peek(address: usize, room: Room) -> bool {
    peek(address, room.bytes())
}

fn read_text(text: RawText) -> Option<String> {
    let mut bytes = vec![0; text.length.min(MAX_TEXT)];
    (!text.bytes.is_null() && peek(text.bytes.addr(), &mut bytes)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// A file that a method includes has that method's class too, and is no method.
fn read_class(frame: &ffi::Frame) -> Option<String> {
    let mut class = read_text(frame.class).filter(|_| !frame.function.bytes.is_null())?;
    // The name of an anonymous class goes on after a NUL, with the place of its definition.
    class.truncate(class.find('\0').unwrap_or(class.len()));
    Some(class)
}

/// As in php-fpm's slowlog, a frame has its function's name and the place it was called from.
pub fn read_stack(depth: usize) -> (Vec<Frame>, bool) {
    let (mut frames, mut placed) = (Vec::<Frame>::new(), 0);
    let mut address = ffi::shim_innermost_frame();
    for _ in 0..MAX_FRAMES {
        if address == 0 || placed >= depth {
            break;
        }
        let mut raw =
            ffi::Frame { caller: 0, class: RawText::NONE, function: RawText::NONE, file: RawText::NONE, line: 0 };
        if !ffi::shim_read_frame(address, &mut raw) {
            return (frames, false);
        }
        let file = read_text(raw.file);
        if let Some(file) = &file {
            frames[placed..].iter_mut().for_each(|frame| (frame.file, frame.line) = (file.clone(), raw.line));
            placed = frames.len();
        }
        let included = (file.is_some() && raw.caller != 0).then(|| "[INCLUDE_OR_EVAL]".into());
        if let Some(function) = read_text(raw.function).or(included).filter(|_| frames.len() < depth) {
            frames.push(Frame {
                address: address as u64,
                class: read_class(&raw),
                function,
                file: "unknown".into(),
                line: 0,
            });
        }
        address = raw.caller;
    }
    (frames, true)
}
