//! When the master leaves a busy pool to itself, when it steps in, and how many workers it keeps awake.

use std::time::Duration;

/// While a pool has traffic the master looks at it this often, instead of waking for every request.
pub const GLANCE: Duration = Duration::from_millis(2);
/// Requests this short on average would be slowed by passing through the master, and never wait long.
const BRISK: Duration = Duration::from_micros(200);
/// Requests that cost less than this wait for nothing but a core, and switching among more workers than there are
/// cores would slow them by a tenth or more. One that blocks costs far more; see `Scoreboard::add_sample`.
const LIGHT: Duration = Duration::from_micros(300);
/// The cost is averaged over about this many glances.
const MEMORY: u64 = 32;
/// Fewer requests between two glances say nothing about their kind.
const SAMPLE: u64 = 8;
const BENCH_SAMPLE: u64 = 64;
/// How many benched workers come back at each glance once requests are no longer light.
const RECALL: usize = 16;
/// Idle workers that leave requests lying for this many glances are not really waiting.
const MAX_STALLS: u32 = 50;

/// What a glance at a pool shows.
#[derive(Clone, Copy, Default)]
pub struct Look {
    /// These four count from the start of each worker, and may wrap.
    pub requests: u64,
    pub busy_nanos: u64,
    pub samples: u64,
    pub sample_nanos: u64,
    /// Workers that are not benched, and not held up by a request that has run for a whole glance.
    pub awake: usize,
    pub benched: usize,
    /// Whether a worker that is not benched waits for a request.
    pub has_idle: bool,
    pub has_ready: bool,
    pub can_grow: bool,
    /// Something needs the master's queue even if the pool is brisk.
    pub needs_queue: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    /// Move what is ready into the master's queue.
    pub take_over: bool,
    pub bench: usize,
    pub recall: usize,
    pub look_again: bool,
}

#[derive(Default)]
pub struct Pace {
    last: Look,
    /// Fading sums of the samples, in 256ths.
    samples: u64,
    sample_nanos: u64,
    stalls: u32,
    is_brisk: bool,
}

impl Pace {
    /// A brisk pool's new requests are left in its ready set while the master's queue drains. Otherwise that queue
    /// would never be empty again, and every request would take the slower way.
    pub fn is_brisk(&self) -> bool {
        self.is_brisk
    }

    fn average_cost(&mut self, look: Look) -> Duration {
        let fade = |sum: u64, new: u64| (sum - sum / MEMORY).saturating_add(new.saturating_mul(256));
        // A worker that has gone takes its counts with it, and that glance says nothing.
        if let (Some(samples), Some(nanos)) =
            (look.samples.checked_sub(self.last.samples), look.sample_nanos.checked_sub(self.last.sample_nanos))
        {
            (self.samples, self.sample_nanos) = (fade(self.samples, samples), fade(self.sample_nanos, nanos));
        }
        self.sample_nanos.checked_div(self.samples).map_or(Duration::MAX, Duration::from_nanos)
    }

    pub fn judge(&mut self, look: Look, cores: usize) -> Verdict {
        let count = look.requests.wrapping_sub(self.last.requests);
        let mean = Duration::from_nanos(look.busy_nanos.wrapping_sub(self.last.busy_nanos) / count.max(1));
        let cost = self.average_cost(look);
        self.last = look;
        let keeps_a_core_busy = count >= BENCH_SAMPLE || cost.saturating_mul(count as u32) >= GLANCE / 2;
        let is_light = count >= SAMPLE && cost <= LIGHT && keeps_a_core_busy;
        self.is_brisk = count >= SAMPLE && mean <= BRISK || is_light;
        self.stalls = if look.has_ready && count == 0 { self.stalls + 1 } else { 0 };

        let wanted_awake = if is_light { cores } else { look.awake + RECALL };
        let (bench, recall) =
            (look.awake.saturating_sub(wanted_awake), wanted_awake.saturating_sub(look.awake).min(look.benched));
        let needs_master = !self.is_brisk || look.can_grow || look.needs_queue;
        let is_full = !look.has_idle && look.benched + bench == 0;
        Verdict {
            take_over: look.has_ready
                && (needs_master && is_full || look.needs_queue && !look.has_idle || self.stalls >= MAX_STALLS),
            bench,
            recall,
            look_again: look.has_ready || count > 0 || look.benched > recall,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pool of eight with requests waiting, after `requests` that each blocked for `micros`.
    fn full(requests: u64, micros: u64) -> Look {
        Look { sample_nanos: 5_000_000, ..computing(requests, micros) }
    }

    fn computing(requests: u64, micros: u64) -> Look {
        let (busy_nanos, sample_nanos) = (requests * micros * 1000, micros * 1000);
        Look { requests, busy_nanos, samples: 1, sample_nanos, awake: 8, has_ready: true, ..Look::default() }
    }

    fn judge(look: Look) -> Verdict {
        Pace::default().judge(look, 2)
    }

    #[test]
    fn a_full_pool_is_taken_over_unless_it_is_brisk_and_as_large_as_it_gets() {
        assert!(judge(full(0, 0)).take_over && judge(full(30, 900)).take_over);
        assert!(!judge(full(30, 100)).take_over);
        assert!(judge(Look { can_grow: true, ..full(30, 100) }).take_over);
        assert!(judge(Look { needs_queue: true, ..full(200, 10) }).take_over);
    }

    #[test]
    fn idle_workers_are_trusted_until_they_have_stalled_for_long() {
        let (mut pace, look) = (Pace::default(), Look { has_idle: true, ..full(0, 0) });
        assert_eq!((1..).find(|_| pace.judge(look, 2).take_over), Some(MAX_STALLS));
    }

    #[test]
    fn light_requests_under_load_keep_one_worker_awake_for_each_core() {
        let verdict = judge(Look { can_grow: true, ..computing(200, 10) });
        assert_eq!((verdict.bench, verdict.take_over), (6, false));
        assert_eq!(judge(Look { awake: 1, benched: 6, ..computing(200, 10) }).recall, 1);
        let looks = [computing(25, 140), computing(20, 10), computing(9, 900), full(200, 30)];
        assert_eq!(looks.map(|look| judge(look).bench), [6, 0, 0, 0]);
    }

    #[test]
    fn benching_ends_within_a_few_glances_once_requests_block() {
        let (mut pace, mut look) = (Pace::default(), Look { awake: 2, benched: 6, ..computing(0, 0) });
        let mut glance = |sample_micros: u64| {
            (look.requests, look.samples) = (look.requests + 25, look.samples + 4);
            look.sample_nanos += 4 * sample_micros * 1000;
            pace.judge(look, 2).recall
        };
        assert!((0..500).all(|_| glance(140) == 0));
        assert_eq!([glance(5200), glance(5200)], [0, 6]);
    }

    #[test]
    fn benched_workers_return_as_soon_as_requests_slow_down_or_end() {
        assert_eq!(judge(Look { awake: 0, benched: 6, ..full(3, 10) }).recall, 6);
        let quiet = judge(Look { awake: 2, benched: 40, has_idle: true, ..Look::default() });
        assert_eq!(quiet, Verdict { recall: RECALL, look_again: true, ..Verdict::default() });
        assert!(!judge(Look { awake: 8, has_idle: true, ..Look::default() }).look_again);
    }
}
