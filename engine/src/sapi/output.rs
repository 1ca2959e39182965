//! What PHP writes: a reply's headers and body, and its log.

use std::ffi::c_int;
use std::io::{self, Write};

use fpm::config::Level;

use crate::ffi::{Text, Written};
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
        let block = session.headers.finish(status, status_line.get(), reason.get(), session.php.options());
        if !session.in_request {
            return true;
        }
        session.worker.exchange.status = status.try_into().ok();
        session.worker.exchange.write_headers(block)
    };
    try_with(send).unwrap_or(true).into()
}

#[unsafe(no_mangle)]
extern "C" fn rs_finish_request() -> bool {
    try_with(|session| session.in_request && session.worker.finish_early()).unwrap_or(false)
}
