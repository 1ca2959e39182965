//! How many workers a pool should start, and which idle ones should go.

use std::time::Duration;

use crate::config::{Mode, ProcessManager};
use crate::sys::time::Moment;

/// A dynamic pool's worker is surplus only after this long, so that a pause between requests costs no fork.
const SURPLUS_AFTER: Duration = Duration::from_secs(1);

/// An auto pool keeps so many however quiet it is, if they fit.
pub const FEWEST_AUTO: usize = 2;
/// Its workers' places, as far as staggering goes.
const USUAL_AUTO_SIZE: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Census {
    /// The workers that count against `pm.max_children`.
    pub total: usize,
    pub idle: usize,
    pub booting: usize,
    pub waiting: usize,
    /// Workers to start regardless of demand: the first ones, replacements, and spares.
    pub owed: usize,
}

impl Census {
    /// Waiting requests for which no worker is on its way.
    pub fn unprovided(&self) -> usize {
        self.waiting.saturating_sub(self.booting)
    }
}

pub fn to_start(mode: Mode, limit: usize, census: Census, closing: bool) -> usize {
    let wanted = match mode {
        _ if closing => census.unprovided(),
        Mode::Static => usize::MAX,
        Mode::Dynamic { max_spawn_rate, .. } => {
            census.owed.max(census.unprovided().min(max_spawn_rate.saturating_sub(census.booting)))
        }
        Mode::Ondemand { .. } | Mode::Auto { .. } => census.owed.max(census.unprovided()),
    };
    wanted.min(limit.saturating_sub(census.total))
}

/// How many workers a new generation starts with, when the old one has `serving`.
pub fn initial(pm: &ProcessManager, serving: usize) -> usize {
    match pm.mode {
        Mode::Static => pm.max_children,
        Mode::Dynamic { start, .. } => start.max(serving).min(pm.max_children),
        Mode::Ondemand { .. } => 0,
        Mode::Auto { .. } => FEWEST_AUTO.max(serving).min(pm.max_children),
    }
}

pub fn missing_spares(mode: Mode, census: Census) -> usize {
    match mode {
        Mode::Dynamic { min_spare, max_spawn_rate, .. } => {
            (min_spare + census.waiting).saturating_sub(census.idle + census.booting).min(max_spawn_rate)
        }
        Mode::Auto { .. } => FEWEST_AUTO.saturating_sub(census.total),
        Mode::Static | Mode::Ondemand { .. } => 0,
    }
}

/// How many of the idle workers should go, given when each became idle, oldest first.
pub fn to_retire(mode: Mode, idle_since: &[Moment], now: Moment) -> usize {
    let idle_for = |span: Duration| idle_since.partition_point(|&since| now - since >= span);
    match mode {
        Mode::Static => 0,
        // Half at a time: a burst that comes back soon finds most of its workers still there.
        Mode::Dynamic { max_spare, .. } => {
            idle_since.len().saturating_sub(max_spare).div_ceil(2).min(idle_for(SURPLUS_AFTER))
        }
        Mode::Ondemand { idle_timeout } => idle_for(idle_timeout),
        Mode::Auto { idle_timeout, .. } => idle_for(idle_timeout).min(idle_since.len().saturating_sub(FEWEST_AUTO)),
    }
}

/// A worker's own `pm.max_requests`: up to a tenth lower, so that workers that started together do not end together.
pub fn request_limit(pm: &ProcessManager, position: usize) -> Option<u64> {
    let size = pm.chosen_size().unwrap_or(USUAL_AUTO_SIZE);
    pm.max_requests.map(|limit| limit - (limit / 10).saturating_mul((position % size) as u64) / size as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DYNAMIC: Mode = Mode::Dynamic { start: 3, min_spare: 2, max_spare: 4, max_spawn_rate: 8 };
    const ONDEMAND: Mode = Mode::Ondemand { idle_timeout: Duration::from_secs(10) };

    fn pm(mode: Mode) -> ProcessManager {
        let (max_memory, max_queue_time, cache_idle_timeout, drain_timeout) = Default::default();
        ProcessManager {
            mode,
            max_children: 20,
            max_requests: Some(1000),
            max_memory,
            max_queue_time,
            sheds: false,
            drain_timeout,
            cache_idle_timeout,
        }
    }

    fn census(total: usize, booting: usize, waiting: usize) -> Census {
        Census { total, booting, waiting, ..Census::default() }
    }

    fn second(count: u64) -> Moment {
        Moment(0) + Duration::from_secs(count)
    }

    #[test]
    fn a_static_pool_is_kept_full_until_it_closes() {
        assert_eq!(to_start(Mode::Static, 20, census(17, 0, 0), false), 3);
        assert_eq!(to_start(Mode::Static, 20, census(17, 0, 0), true), 0);
        assert_eq!(to_start(Mode::Static, 20, census(0, 0, 1), true), 1);
    }

    #[test]
    fn each_waiting_request_gets_one_fork_within_the_limits() {
        assert_eq!(to_start(ONDEMAND, 20, census(5, 2, 6), false), 4);
        assert_eq!(to_start(ONDEMAND, 20, census(5, 0, 99), false), 15);
        assert_eq!(to_start(DYNAMIC, 20, census(5, 3, 99), false), 5);
        assert_eq!(to_start(DYNAMIC, 20, census(20, 0, 99), false), 0);
    }

    #[test]
    fn a_dynamic_pool_keeps_spares_and_its_size_over_a_reload() {
        assert_eq!(missing_spares(DYNAMIC, Census { idle: 1, ..census(9, 0, 0) }), 1);
        assert_eq!(missing_spares(DYNAMIC, census(9, 2, 0)), 0);
        assert_eq!([0, 9, 50].map(|serving| initial(&pm(DYNAMIC), serving)), [3, 9, 20]);
    }

    #[test]
    fn a_dynamic_pool_sheds_its_surplus_in_a_few_ticks() {
        let (mut idle, mut sizes) = (vec![second(0); 20], Vec::new());
        for now in 0..7 {
            idle.drain(..to_retire(DYNAMIC, &idle, second(now)));
            sizes.push(idle.len());
        }
        assert_eq!(sizes, [20, 12, 8, 6, 5, 4, 4]);
    }

    #[test]
    fn an_ondemand_pool_sheds_every_worker_past_its_timeout() {
        assert_eq!(to_retire(ONDEMAND, &[second(1), second(2), second(9)], second(12)), 2);
        assert_eq!(to_retire(Mode::Static, &[second(1)], second(9999)), 0);
    }

    #[test]
    fn recycling_is_staggered_below_the_limit() {
        assert_eq!(
            [0, 1, 19].map(|position| request_limit(&pm(Mode::Static), position)),
            [Some(1000), Some(995), Some(905)]
        );
    }
}
