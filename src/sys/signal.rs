//! Signal dispositions and masks of managers and workers.

use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::sys::select::{FdSet, pselect};
pub use nix::sys::signal::Signal;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, kill, raise, sigaction};
use nix::sys::time::TimeSpec;
use nix::unistd::getpid;

/// Ends an idle worker's wait on its pool's ready set.
pub const WAKE: Signal = Signal::SIGURG;
/// Tells a worker's second thread to look at its orders.
pub const ATTENTION: Signal = Signal::SIGWINCH;

/// What operators and service managers send to every process at once. The master alone acts on them.
const FROM_OUTSIDE: [Signal; 6] =
    [Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGINT, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2];

static MISSED: AtomicU64 = AtomicU64::new(0);
static LAST_WORDS: OnceLock<(i32, fn())> = OnceLock::new();

fn install(signal: Signal, handler: SigHandler, flags: SaFlags) {
    // SAFETY: every handler in this file is async-signal-safe.
    let _ = unsafe { sigaction(signal, &SigAction::new(handler, flags, SigSet::empty())) };
}

extern "C" fn do_nothing(_: i32) {}

extern "C" fn note_missed(number: i32) {
    MISSED.fetch_or(1 << number, Ordering::Relaxed);
}

extern "C" fn crash(number: i32) {
    say_last_words();
    // The handler was reset on entry, so this ends the process with the true cause.
    let _ = Signal::try_from(number).map(raise);
}

/// Makes `signal` interrupt a system call and do nothing else.
pub fn only_interrupt(signal: Signal) {
    install(signal, SigHandler::Handler(do_nothing), SaFlags::empty());
}

/// The default action for every signal but SIGPIPE, and none blocked but those from outside.
pub(super) fn reset_all() {
    interrupt_every(Duration::ZERO);
    hold_outside_signals();
    for signal in Signal::iterator().filter(|&signal| signal != Signal::SIGPIPE) {
        install(signal, SigHandler::SigDfl, SaFlags::empty());
    }
    let _ = SigSet::from_iter(FROM_OUTSIDE).thread_set_mask();
}

/// Holds back the operator's signals until there are handlers for them. The mask outlasts an exec.
pub fn hold_outside_signals() {
    let _ = SigSet::from_iter(FROM_OUTSIDE).thread_block();
}

/// A reload that is asked for during the start must not end it, but an interrupt may.
pub fn hold_for_master() {
    let _ = SigSet::from_iter([Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2]).thread_block();
}

/// Waits for a signal from outside or for SIGCHLD.
pub fn wait_for_any() -> Option<Signal> {
    (SigSet::from_iter(FROM_OUTSIDE) | Signal::SIGCHLD).wait().ok()
}

pub fn unblock_all() {
    let _ = SigSet::empty().thread_set_mask();
}

/// A manager's wait: until `channel` is readable, a child has changed state, or the time is up.
pub fn wait_for_order_or_child(channel: BorrowedFd, timeout: Option<Duration>) {
    let mut readable = FdSet::new();
    readable.insert(channel);
    let timeout = timeout.map(TimeSpec::from_duration);
    let _ = pselect(None, &mut readable, None, None, timeout.as_ref(), &SigSet::from_iter(FROM_OUTSIDE));
}

pub fn become_manager() {
    only_interrupt(Signal::SIGCHLD);
    let _ = SigSet::from_iter(FROM_OUTSIDE.into_iter().chain([Signal::SIGCHLD])).thread_set_mask();
}

/// What a worker's second thread waits for. The first has them blocked, so that none cuts a script's sleep short.
pub fn attended() -> SigSet {
    SigSet::from_iter(FROM_OUTSIDE.into_iter().chain([ATTENTION]))
}

/// Sets up a worker's signals. `last_words` runs when it crashes, and must be async-signal-safe.
pub fn become_worker(last_words: fn()) {
    extern "C" fn in_forked_child() {
        attended().iter().for_each(|signal| install(signal, SigHandler::SigDfl, SaFlags::empty()));
        #[cfg(target_os = "linux")]
        super::cpu_limit::forget_ticks();
        unblock_all();
    }

    let _ = LAST_WORDS.set((getpid().as_raw(), last_words));
    install(Signal::SIGCHLD, SigHandler::SigDfl, SaFlags::empty());
    for signal in [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGABRT, Signal::SIGILL, Signal::SIGFPE, Signal::SIGSYS] {
        // The alternate stack, which a stack overflow needs, is the one that Rust's runtime set up.
        install(signal, SigHandler::Handler(crash), SaFlags::SA_ONSTACK | SaFlags::SA_RESETHAND);
    }
    let blocked = attended() | WAKE;
    blocked.iter().for_each(|signal| install(signal, SigHandler::Handler(note_missed), SaFlags::SA_RESTART));
    let _ = blocked.thread_set_mask();
    // SAFETY: the handler is async-signal-safe.
    unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
}

/// Does nothing in a worker's subprocess, which must not answer its parent's request.
pub fn say_last_words() {
    if let Some((_, last_words)) = LAST_WORDS.get().filter(|(pid, _)| *pid == getpid().as_raw()) {
        last_words();
    }
}

/// Runs a call that starts a subprocess, which inherits the mask. Signals that come meanwhile are sent again.
pub fn with_none_blocked<T>(call: impl FnOnce() -> T) -> T {
    if LAST_WORDS.get().is_none() {
        return call();
    }
    let mask = SigSet::empty().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let result = call();
    let errno = nix::errno::Errno::last();
    let _ = mask.map(|mask| mask.thread_set_mask());
    let missed = MISSED.swap(0, Ordering::Relaxed);
    for signal in attended().iter().filter(|&signal| missed & (1 << signal as i32) != 0) {
        let _ = kill(getpid(), signal);
    }
    errno.set();
    result
}

/// Starts a thread that no signal is ever delivered to.
pub fn spawn_deaf_thread(body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = std::thread::Builder::new().stack_size(256 * 1024).spawn(body);
    mask.thread_set_mask()?;
    thread.map(drop)
}

/// Has SIGALRM interrupt whatever call this process is in, at this interval. Zero turns that off.
pub fn interrupt_every(interval: Duration) {
    let every = libc::timeval { tv_sec: interval.as_secs() as _, tv_usec: interval.subsec_micros() as _ };
    let timer = libc::itimerval { it_interval: every, it_value: every };
    // SAFETY: the pointer is to a live value, and the old one is not asked for.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()) };
}
