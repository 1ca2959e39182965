//! Tells the master how full opcache is, and when it waits to restart.

use std::time::Duration;

use fpm::protocol::Report;
use fpm::status::OpcacheUse;
use fpm::sys::time::Moment;

use super::journal;
use crate::engine::Running;
use crate::ffi::OpcacheState;
use crate::session;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// Figures in which only the hits have changed are worth waking the master this often.
const HITS_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Sampler {
    next_sample: Moment,
    /// The epoch and the misses in the last report, and when that was.
    reported: Option<(u64, u64, Moment)>,
}

/// Reports now and then, and at once if a restart has been scheduled or has come.
pub fn report(request: Running) {
    let is_due = session::with(|session| {
        let (now, sampler) = (session.worker.started(), &mut session.opcache);
        let is_due = now >= sampler.next_sample;
        if is_due {
            sampler.next_sample = now + SAMPLE_INTERVAL;
        }
        is_due
    });
    // Only a compilation fills the cache, and while a restart waits, every request compiles.
    if request.take_has_compiled() | is_due {
        report_state(request, is_due);
    }
}

fn report_state(request: Running, is_sample: bool) {
    let mut state = request.opcache_state();
    if state.as_ref().is_some_and(is_clogged_by_refill) {
        request.reset_opcache();
        state = request.opcache_state();
    }
    session::try_with(|session| journal::write(session, state.as_ref()));
    let Some(state) = state else { return };
    let epoch = 2 * state.restarts + u64::from(state.restart_is_pending);
    let [used_bytes, free_bytes, wasted_bytes, scripts, hits, misses] = state.figures;
    let figures = OpcacheUse { used_bytes, free_bytes, wasted_bytes, scripts, hits, misses };
    session::try_with(|session| {
        let now = session.worker.started();
        let is_news = session.opcache.reported.is_none_or(|(last_epoch, last_misses, moment)| {
            epoch != last_epoch || is_sample && (misses != last_misses || now - moment >= HITS_INTERVAL)
        });
        if is_news {
            session.opcache.reported = Some((epoch, misses, now));
            session.worker.tell(&Report::Opcache { figures, epoch, is_used: state.is_used });
        }
    });
}

/// Opcache never drops a file, so those that the last generation had and this one does not use would stay in the way.
fn is_clogged_by_refill(state: &OpcacheState) -> bool {
    let is_first_filling = state.restarts == 0 && !state.restart_is_pending;
    state.is_full && is_first_filling && session::try_with(|session| session.worker.is_refilled) == Some(true)
}

/// # Safety
/// A PHP request must be running.
#[unsafe(no_mangle)]
unsafe extern "C" fn rs_report_opcache() {
    // SAFETY: the caller vouches for it.
    report_state(unsafe { Running::assume() }, false);
}
