//! Signal dispositions and masks.
//!
//! A subprocess inherits blocked and ignored signals, but no handlers. So a thread that runs PHP or starts programs
//! blocks and ignores nothing, and catches what it must survive.

use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::pthread::{Pthread, pthread_self};
use nix::sys::select::{FdSet, pselect};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigmaskHow, raise, sigaction};
pub use nix::sys::signal::{SigSet, Signal};
use nix::sys::time::TimeSpec;
use nix::unistd::getpid;

/// What operators and service managers send to every process at once. The master alone acts on them.
pub(super) const FROM_OUTSIDE: [Signal; 6] =
    [Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGINT, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2];

/// The process that the handlers are meant for. A script's forked child has them too.
static OWNER: AtomicI32 = AtomicI32::new(0);
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
/// The thread that waits for signals from outside, or 0 where they are dropped.
static SIGNAL_THREAD: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// A handler must be async-signal-safe.
pub(super) unsafe fn install(signal: Signal, handler: SigHandler, flags: SaFlags) {
    // SAFETY: the caller vouches for the handler.
    let _ = unsafe { sigaction(signal, &SigAction::new(handler, flags, SigSet::empty())) };
}

pub fn set_default(signal: Signal) {
    // SAFETY: it is no handler.
    unsafe { install(signal, SigHandler::SigDfl, SaFlags::empty()) };
}

/// For a handler: the signal then does what it would have done without one.
pub(super) fn take_default_action(number: i32) {
    if let Ok(signal) = Signal::try_from(number) {
        set_default(signal);
        let _ = raise(signal);
    }
}

pub(super) fn owns_handlers() -> bool {
    OWNER.load(SeqCst) == getpid().as_raw()
}

fn send_to_thread(thread: &AtomicUsize, number: i32) {
    let errno = Errno::last();
    if let thread @ 1.. = thread.load(SeqCst) {
        // SAFETY: both of the stored threads last as long as their process.
        unsafe { libc::pthread_kill(thread as Pthread, number) };
    }
    errno.set();
}

/// The kernel may pick an extension's thread for a signal. This passes it on then, and says whether it did.
pub(super) fn pass_to_main_thread(number: i32) -> bool {
    let is_astray = pthread_self() as usize != MAIN_THREAD.load(SeqCst) && owns_handlers();
    if is_astray {
        send_to_thread(&MAIN_THREAD, number);
    }
    is_astray
}

extern "C" fn do_nothing(_: i32) {}

extern "C" fn interrupt_main_thread(number: i32) {
    pass_to_main_thread(number);
}

extern "C" fn on_outside_signal(number: i32) {
    if owns_handlers() { send_to_thread(&SIGNAL_THREAD, number) } else { take_default_action(number) }
}

/// Makes `signal` do nothing. A system call goes on after it, unless it is one that never restarts, such as a close
/// that lingers.
pub fn disarm(signal: Signal) {
    // SAFETY: the handler does nothing.
    unsafe { install(signal, SigHandler::Handler(do_nothing), SaFlags::SA_RESTART) };
}

/// Runs `call` so that the ticks of [`interrupt_every`] end any wait in it.
pub fn interruptible<T>(call: impl FnOnce() -> T) -> T {
    // SAFETY: the handler does nothing.
    unsafe { install(Signal::SIGALRM, SigHandler::Handler(do_nothing), SaFlags::empty()) };
    let result = call();
    disarm(Signal::SIGALRM);
    result
}

/// The default action for every signal but SIGPIPE, and none blocked but those from outside.
pub(super) fn reset_all() {
    interrupt_every(Duration::ZERO);
    hold_outside_signals();
    Signal::iterator().filter(|&signal| signal != Signal::SIGPIPE).for_each(set_default);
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

/// Holds back the signals from outside and SIGCHLD, for [`wait_for_any`].
pub fn hold_outside_and_child_signals() {
    // SAFETY: the handler is async-signal-safe.
    unsafe { install(Signal::SIGCHLD, SigHandler::Handler(interrupt_main_thread), SaFlags::empty()) };
    let _ = (SigSet::from_iter(FROM_OUTSIDE) | Signal::SIGCHLD).thread_set_mask();
}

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
    let _ = pselect(None, &mut readable, None, None, timeout.as_ref(), &SigSet::empty());
}

/// Makes this process survive the signals from outside, with none blocked. Panics on any but the main thread.
pub fn catch_outside_signals() {
    assert!(super::process::is_main_thread(), "the thread must last as long as the process");
    OWNER.store(getpid().as_raw(), SeqCst);
    MAIN_THREAD.store(pthread_self() as usize, SeqCst);
    for signal in FROM_OUTSIDE {
        // SAFETY: the handler is async-signal-safe.
        unsafe { install(signal, SigHandler::Handler(on_outside_signal), SaFlags::SA_RESTART) };
    }
    unblock_all();
}

/// Has the signals from outside passed on to the calling thread, which must block them and never end.
pub(super) fn receive_outside_signals_here() {
    SIGNAL_THREAD.store(pthread_self() as usize, SeqCst);
}

fn is_caught_by_us(signal: Signal) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: it only reads the action, and zeroes are a valid one.
    let action = unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    action.sa_sigaction == on_outside_signal as extern "C" fn(i32) as usize
}

/// Leaves the signals from outside to the signal thread, for a wait that a handler would cut short. Gives the mask to
/// set afterwards. `may_be_taken` says that a script may have its own handler for some, which should then interrupt it.
pub fn shield_from_outside(may_be_taken: bool) -> SigSet {
    let ours = FROM_OUTSIDE.into_iter().filter(|&signal| !may_be_taken || is_caught_by_us(signal));
    SigSet::from_iter(ours).thread_swap_mask(SigmaskHow::SIG_BLOCK).unwrap_or(SigSet::empty())
}

/// Has SIGALRM come at this interval. Zero turns that off.
pub fn interrupt_every(interval: Duration) {
    let every = libc::timeval { tv_sec: interval.as_secs() as _, tv_usec: interval.subsec_micros() as _ };
    let timer = libc::itimerval { it_interval: every, it_value: every };
    // SAFETY: the pointer is to a live value, and the old one is not asked for.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()) };
}
