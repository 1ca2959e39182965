//! A worker's signals. Those of our own making go to one thread each, and none reaches a running script.

use std::ffi::c_void;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigHandler, SigSet, Signal, raise};

use super::signal::{self, FROM_OUTSIDE};
use super::{process, thread};

/// Ends an idle worker's wait on its pool's ready set.
pub const WAKE: Signal = Signal::SIGURG;
/// Tells the signal thread to look at its orders. Any other thread ignores it.
pub const ATTENTION: Signal = Signal::SIGWINCH;

const NOT_WAITING: u8 = 0;
const WAITING: u8 = 1;
const WAKE_IS_HELD: u8 = 2;

static WAIT: AtomicU8 = AtomicU8::new(NOT_WAITING);
static IS_FORKED_CHILD: AtomicBool = AtomicBool::new(false);

/// A wake that comes just before the wait would be lost, so it is blocked and sent again, for the wait to unblock.
extern "C" fn on_wake(number: i32, _: *mut libc::siginfo_t, context: *mut c_void) {
    if !signal::pass_to_main_thread(number) && WAIT.compare_exchange(WAITING, WAKE_IS_HELD, SeqCst, SeqCst).is_ok() {
        // SAFETY: with SA_SIGINFO the kernel passes the context that it will restore.
        unsafe { libc::sigaddset(&raw mut (*context.cast::<libc::ucontext_t>()).uc_sigmask, number) };
        let _ = raise(WAKE);
    }
}

/// Runs `wait`, whose blocking call must unblock [`WAKE`]. Any wake from now on then ends that call.
pub fn wakeable<T>(wait: impl FnOnce() -> T) -> T {
    WAIT.store(WAITING, SeqCst);
    let result = wait();
    if WAIT.swap(NOT_WAITING, SeqCst) == WAKE_IS_HELD {
        let _ = SigSet::from(WAKE).thread_unblock();
    }
    result
}

/// Whether this is a script's forked copy of the worker, which has no signal thread.
pub fn is_forked_child() -> bool {
    IS_FORKED_CHILD.load(SeqCst)
}

/// Gives the main thread its handlers, an empty mask and no alarm, whatever a script has done to them.
pub fn reset() {
    signal::interrupt_every(Duration::ZERO);
    signal::set_default(Signal::SIGCHLD);
    // SAFETY: the handler is async-signal-safe.
    unsafe { signal::install(WAKE, SigHandler::SigAction(on_wake), SaFlags::SA_RESTART) };
    signal::catch_outside_signals();
}

fn is_any_pending(signals: &SigSet) -> bool {
    let mut pending = *SigSet::empty().as_ref();
    // SAFETY: the pointer is to a live set, which is valid before and after.
    let pending = unsafe {
        libc::sigpending(&mut pending);
        SigSet::from_sigset_t_unchecked(pending)
    };
    signals.iter().any(|signal| pending.contains(signal))
}

/// Starts the thread that takes [`ATTENTION`] and the signals from outside, and gives its id for the kernel.
///
/// `handle` is also called once at the start, with [`ATTENTION`], and with SIGHUP when the parent has died. It may
/// give a pause, after which it is called again even without a signal.
pub fn start_thread(mut handle: impl FnMut(Signal) -> Option<Duration> + Send + 'static) -> io::Result<i32> {
    extern "C" fn note_fork() {
        IS_FORKED_CHILD.store(true, SeqCst);
    }

    let (announce, announced) = mpsc::sync_channel(1);
    thread::spawn(move || {
        signal::receive_outside_signals_here();
        process::signal_when_orphaned(Signal::SIGHUP);
        #[cfg(target_os = "linux")]
        super::cpu_limit::start_ticks(ATTENTION);
        // PHP's time limit then works even after a script has blocked this on its own thread.
        let _ = SigSet::from(Signal::SIGPROF).thread_unblock();
        let _ = announce.send(process::thread_id());
        let awaited = SigSet::from_iter(FROM_OUTSIDE) | ATTENTION;
        let mut signal = ATTENTION;
        loop {
            if let Some(pause) = handle(signal) {
                std::thread::sleep(pause);
                if !is_any_pending(&awaited) {
                    let _ = raise(ATTENTION);
                }
            }
            signal = awaited.wait().unwrap_or(ATTENTION);
            #[cfg(target_os = "linux")]
            super::cpu_limit::tick();
        }
    })?;
    let id = announced.recv().map_err(io::Error::other)?;
    // SAFETY: the handler is async-signal-safe.
    unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
    reset();
    Ok(id)
}
