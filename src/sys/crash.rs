//! Lets a worker answer its client as it crashes.

use std::sync::OnceLock;

use nix::sys::signal::{SaFlags, SigHandler, Signal};

use super::signal;

const FATAL: [Signal; 6] =
    [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGABRT, Signal::SIGILL, Signal::SIGFPE, Signal::SIGSYS];

static LAST_WORDS: OnceLock<fn()> = OnceLock::new();

extern "C" fn on_crash(number: i32) {
    say_last_words();
    signal::take_default_action(number);
}

/// For a manager, before PHP starts. An extension's own handler then replaces ours, or calls it in the end.
pub fn install_handlers() {
    for fatal in FATAL {
        // SAFETY: the handler is async-signal-safe. A stack overflow needs the alternate stack that Rust has set up.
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
