//! The Rust half of `fpm_task()`, `fpm_task_wait()` and `fpm_handle_task()`.

use std::ffi::{c_char, c_int};
use std::time::Duration;

use fpm::protocol::{Payload, TaskError, TaskErrorKind};
use fpm::worker::Job;

use crate::engine::Running;
use crate::ffi::{Room, Text};
use crate::session::{self, Session};

/// Holds a payload or result until C has made a PHP string to put it in, which may bail out.
#[derive(Default)]
pub struct Mailbox(Option<Payload>);

impl Mailbox {
    fn put(&mut self, payload: Payload, length: &mut usize) {
        *length = payload.length();
        self.0 = Some(payload);
    }
}

/// Gives 0 or the exception's code. `rs_task_error` then has its message.
fn attempt(call: impl FnOnce(&mut Session) -> Result<(), TaskError>) -> c_int {
    let keep = |session: &mut Session, error: TaskError| {
        session.lend_c_string(error.message.replace('\0', " "));
        error.kind as c_int
    };
    session::try_with(|session| call(session).map_or_else(|error| keep(session, error), |()| 0))
        .unwrap_or(TaskErrorKind::Refused as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn rs_task_error() -> *const c_char {
    session::try_with(|session| session.scratch.as_ptr().cast())
        .unwrap_or(c"tasks cannot be used while preloading".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn rs_submit_task(pool: Text, payload: Text, id: &mut i64) -> c_int {
    let pool = pool.lossy().unwrap_or_default();
    attempt(|session| session.worker.submit_task(&pool, payload.or_empty()).map(|number| *id = number as i64))
}

#[unsafe(no_mangle)]
extern "C" fn rs_await_task(id: i64, seconds: f64, length: &mut usize) -> c_int {
    let timeout = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    attempt(|session| session.worker.await_task(id as u64, timeout).map(|result| session.mailbox.put(result, length)))
}

#[unsafe(no_mangle)]
extern "C" fn rs_next_task(length: &mut usize) -> bool {
    session::with(|session| {
        session.flush_stray_output();
        let Some(Job::Task(payload)) = session.worker.next_job() else { return false };
        session.worker.exchange.describe(session.script(), b"");
        session.mailbox.put(payload, length);
        true
    })
}

#[unsafe(no_mangle)]
extern "C" fn rs_take_payload(room: Room) -> bool {
    let Some(payload) = session::with(|session| session.mailbox.0.take()) else { return false };
    payload.copy_to(room.bytes()).is_ok()
}

/// # Safety
/// A PHP request must be running.
#[unsafe(no_mangle)]
unsafe extern "C" fn rs_task_done(succeeded: bool, result: Text) {
    let outcome = if succeeded { Ok(result.or_empty()) } else { Err(result.lossy().unwrap_or_default()) };
    // SAFETY: the caller vouches for it.
    session::take_stock(unsafe { Running::assume() });
    session::with(|session| session.worker.complete_task(outcome));
}
