//! What PHP asks of its SAPI: output, the body, params and logging.

use std::ffi::{OsStr, c_char, c_int};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;

use fpm::config::Level;

use crate::ffi::{self, Text, Written, pointer};
use crate::session::{self, Session, try_with};

#[unsafe(no_mangle)]
extern "C" fn rs_log(message: Text) {
    session::report("NOTICE", &[b"PHP message: ", message.or_empty()].concat());
}

#[unsafe(no_mangle)]
extern "C" fn rs_write(bytes: Text) -> Written {
    let written = try_with(|session| {
        if session.in_request {
            return session.worker.exchange.write(bytes.or_empty());
        }
        let worker = &session.worker;
        session.stray_output.push(bytes.or_empty(), &mut |line| log_output(worker, line));
        true
    });
    written
        .unwrap_or_else(|| io::stdout().write_all(bytes.or_empty()).and_then(|()| io::stdout().flush()).is_ok())
        .into()
}

fn log_output(worker: &fpm::worker::Worker, line: &[u8]) {
    if worker.pool.output.catch {
        let _ = io::stdout().write_all(&[line, b"\n"].concat());
    } else {
        worker.log(Level::Notice, String::from_utf8_lossy(line).into_owned());
    }
}

impl Session<'_> {
    pub fn flush_stray_output(&mut self) {
        let worker = &self.worker;
        self.stray_output.flush(&mut |line| log_output(worker, line));
    }

    fn read_body(&mut self, buffer: &mut [u8]) -> usize {
        let exchange = &mut self.worker.exchange;
        // nginx can pass the body as a file that it has written.
        let Some(path) = exchange.params.get(b"REQUEST_BODY_FILE").filter(|path| !path.is_empty()) else {
            return exchange.read_body(buffer);
        };
        if self.body_file.is_none() {
            self.body_file = File::open(OsStr::from_bytes(path)).ok();
        }
        self.body_file.as_mut().and_then(|file| file.read(buffer).ok()).unwrap_or(0)
    }
}

#[unsafe(no_mangle)]
extern "C" fn rs_flush() -> Written {
    try_with(|session| !session.in_request || session.worker.exchange.flush()).unwrap_or(true).into()
}

#[unsafe(no_mangle)]
extern "C" fn rs_header(line: Text) {
    try_with(|session| session.headers.add(line.or_empty()));
}

#[unsafe(no_mangle)]
extern "C" fn rs_headers_end(status: c_int, status_line: Text, reason: Text) -> Written {
    let send = |session: &mut Session| {
        let block = session.headers.finish(status, status_line.get(), reason.get(), ffi::options());
        if !session.in_request {
            return true;
        }
        session.worker.exchange.status = status.try_into().ok();
        session.worker.exchange.write_headers(block)
    };
    try_with(send).unwrap_or(true).into()
}

/// Sets `cut_short` once, and only under a running script. Before that, the script is not started at all.
#[unsafe(no_mangle)]
extern "C" fn rs_read_body(buffer: *mut u8, length: usize, cut_short: &mut bool) -> usize {
    // SAFETY: PHP passes a buffer of that length.
    let buffer = unsafe { std::slice::from_raw_parts_mut(buffer, length) };
    let read = |session: &mut Session| {
        let count = if session.in_request { session.read_body(buffer) } else { 0 };
        *cut_short = session.worker.exchange.is_cut_short() && std::mem::take(&mut session.executing);
        count
    };
    try_with(read).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn rs_param(name: Text) -> *const c_char {
    try_with(|session| pointer(session.worker.exchange.params.get_c(name.or_empty()))).unwrap_or(std::ptr::null())
}

#[unsafe(no_mangle)]
extern "C" fn rs_param_places() -> usize {
    try_with(|session| session.worker.exchange.params.places()).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn rs_param_at(place: usize, name: &mut Text, value: &mut Text) -> bool {
    let found =
        session::with(|session| session.worker.exchange.params.at(place).map(|pair| (pair.0.into(), pair.1.into())));
    found.map(|pair| (*name, *value) = pair).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn rs_php_self() -> Text {
    let join = |session: &mut Session| {
        let path_info = session.worker.exchange.params.get(b"PATH_INFO").filter(|_| ffi::options().fix_pathinfo);
        let uri = session.uri.strip_suffix(&[0]).unwrap_or_default();
        session.scratch.clear();
        [uri, path_info.unwrap_or_default(), &[0]].iter().for_each(|part| session.scratch.extend_from_slice(part));
        Text::from(&session.scratch[..session.scratch.len() - 1])
    };
    try_with(join).unwrap_or(c"".to_bytes().into())
}

#[unsafe(no_mangle)]
extern "C" fn rs_host() -> *const c_char {
    let lowercase = |session: &mut Session| {
        let host = session.worker.exchange.params.get(b"SERVER_NAME")?.to_ascii_lowercase();
        Some(session.lend_c_string(host))
    };
    try_with(lowercase).flatten().unwrap_or(std::ptr::null())
}

#[unsafe(no_mangle)]
extern "C" fn rs_finish_request() -> bool {
    try_with(|session| session.in_request && session.worker.finish_early()).unwrap_or(false)
}
