//! PHP's `max_execution_time` timer, without its three system calls for each request.
//!
//! Setting the limit only notes it. The worker's signal thread gets a tick for every so much CPU time that the process
//! uses, and starts the real timer for a limit that has lasted from one tick to the next. For requests that long the
//! ticks cost more than the calls, so after one they pause for a while.

use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::time::TimeSpec;

use super::{process, worker_signal};

/// A limit is kept to within this.
const TICK: Duration = Duration::from_millis(20);
/// A pause lasts until the limit has been lifted so often, which each request does at least once.
const PAUSE: u32 = 100;

// The limit's seconds are in the low half of its word, then come two flags, then a count of the times it was set.
const SECONDS: u64 = u32::MAX as u64;
const SEEN: u64 = 1 << 32;
const RUNNING: u64 = 1 << 33;
const ONE_SETTING: u64 = 1 << 34;

static LIMIT: AtomicU64 = AtomicU64::new(0);
static IS_STARTING: AtomicBool = AtomicBool::new(false);
static HAS_TICKS: AtomicBool = AtomicBool::new(false);
static TICK_TIMER: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
static PAUSE_LEFT: AtomicU32 = AtomicU32::new(0);

/// Starts the ticks, as this signal to the calling thread, which must then call [`tick`].
pub(super) fn start_ticks(signal: Signal) {
    // nix can address a thread only with glibc, though musl does it as well.
    let mut event = SigEvent::new(SigevNotify::SigevSignal { signal, si_value: 0 }).sigevent();
    (event.sigev_notify, event.sigev_notify_thread_id) = (libc::SIGEV_THREAD_ID, process::thread_id());
    let mut timer = std::ptr::null_mut();
    // SAFETY: both pointers are to live values.
    if unsafe { libc::timer_create(libc::CLOCK_PROCESS_CPUTIME_ID, &mut event, &mut timer) } == 0 {
        TICK_TIMER.store(timer, SeqCst);
        tick_every(TICK);
    }
}

/// Zero stops the ticks.
fn tick_every(interval: Duration) {
    let every = *TimeSpec::from_duration(interval).as_ref();
    let setting = libc::itimerspec { it_interval: every, it_value: every };
    // SAFETY: the timer is never deleted, and its old setting is not asked for.
    let is_set = unsafe { libc::timer_settime(TICK_TIMER.load(SeqCst), 0, &setting, std::ptr::null_mut()) } == 0;
    HAS_TICKS.store(is_set && !interval.is_zero(), SeqCst);
}

fn set_real_timer(span: Duration) {
    let value = libc::timeval { tv_sec: span.as_secs() as _, tv_usec: span.subsec_micros().into() };
    let timer = libc::itimerval { it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 }, it_value: value };
    // SAFETY: the pointer is to a live value, and the old one is not asked for.
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, 0) };
}

/// Sets the limit, or with 0 lifts it. Safe to call in a signal handler.
pub fn set(seconds: u32) {
    let count = (LIMIT.load(SeqCst) & !(ONE_SETTING - 1)).wrapping_add(ONE_SETTING);
    // A pause begins and ends only where there is no limit to carry over.
    let may_switch = seconds == 0 && !worker_signal::is_forked_child();
    if !HAS_TICKS.load(SeqCst) || worker_signal::is_forked_child() {
        set_real_timer(Duration::from_secs(seconds.into()));
        if may_switch && PAUSE_LEFT.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)) == Ok(1) {
            tick_every(TICK);
        }
    } else if LIMIT.swap(count | u64::from(seconds), SeqCst) & RUNNING != 0 {
        while IS_STARTING.load(SeqCst) {
            std::thread::yield_now();
        }
        set_real_timer(Duration::ZERO);
        if may_switch {
            tick_every(Duration::ZERO);
            PAUSE_LEFT.store(PAUSE, SeqCst);
        }
    }
}

pub(super) fn tick() {
    let limit = LIMIT.load(SeqCst);
    if limit & SECONDS == 0 || limit & RUNNING != 0 {
        return;
    }
    let step = if limit & SEEN == 0 { SEEN } else { RUNNING };
    IS_STARTING.store(true, SeqCst);
    if LIMIT.compare_exchange(limit, limit | step, SeqCst, SeqCst).is_ok() && step == RUNNING {
        set_real_timer(Duration::from_secs(limit & SECONDS) - TICK);
    }
    IS_STARTING.store(false, SeqCst);
}
