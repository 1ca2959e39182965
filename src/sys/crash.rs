//! Lets a worker answer its client as it crashes.

use std::sync::OnceLock;

use nix::sys::signal::{SaFlags, SigHandler, Signal};

use super::signal;

const FATAL: [Signal; 6] =
    [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGABRT, Signal::SIGILL, Signal::SIGFPE, Signal::SIGSYS];

/// After an overflow, the handler cannot run on the thread's own.
const HANDLER_STACK: usize = 64 * 1024;

static LAST_WORDS: OnceLock<fn()> = OnceLock::new();

extern "C" fn on_crash(number: i32) {
    say_last_words();
    signal::take_default_action(number);
}

/// For a manager, before PHP starts. An extension's own handler then replaces ours, or calls it in the end.
pub fn install_handlers() {
    let room = Vec::<u8>::with_capacity(HANDLER_STACK).leak().as_mut_ptr();
    let stack = libc::stack_t { ss_sp: room.cast(), ss_flags: 0, ss_size: HANDLER_STACK };
    // SAFETY: the room is never freed, and has no other use.
    unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
    for fatal in FATAL {
        // SAFETY: the handler is async-signal-safe.
        unsafe { signal::install(fatal, SigHandler::Handler(on_crash), SaFlags::SA_ONSTACK) };
    }
}

/// # Safety
/// `last_words` runs in a signal handler, so it must be async-signal-safe.
pub unsafe fn set_last_words(last_words: fn()) {
    let _ = LAST_WORDS.set(last_words);
}

/// Does nothing in a worker's subprocess, which must not answer its parent's request.
pub fn say_last_words() {
    if let Some(last_words) = LAST_WORDS.get().filter(|_| signal::owns_handlers()) {
        last_words();
    }
}
