//! Starting threads, and the check for calls that must come before one that could disturb them.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, SigmaskHow};

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Starts a thread with every signal blocked.
pub fn spawn(body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    HAS_STARTED.store(true, SeqCst);
    spawn_unnoted(body)
}

/// The same, for a thread that never touches the environment, and holds no lock that a forked child could need.
pub(super) fn spawn_unnoted(body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = std::thread::Builder::new().stack_size(256 * 1024).spawn(body);
    mask.thread_set_mask()?;
    thread
}

/// Panics once [`spawn`] has been called. A thread of a PHP extension must bear these calls, as under php-fpm.
#[track_caller]
pub(super) fn assert_alone() {
    assert!(!HAS_STARTED.load(SeqCst), "this call must come before the second thread");
}
