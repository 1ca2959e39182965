//! How soon to try again after a process has failed to start, and when crashes are too many.

use std::collections::VecDeque;
use std::time::Duration;

use crate::sys::time::Moment;

/// This many failures in a row are retried at once.
const FORGIVEN: u32 = 2;
const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(3);
/// A process that dies younger than this, having done no work, has failed to start.
pub const INFANCY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
    retry_at: Moment,
    reason: String,
}

impl Backoff {
    pub fn fail(&mut self, now: Moment, reason: String) {
        self.reason = reason;
        // Processes that were started together fail together, and count as one attempt.
        if now >= self.retry_at {
            self.failures = self.failures.saturating_add(1);
            let doublings = self.failures.checked_sub(FORGIVEN + 1);
            self.retry_at =
                now + doublings.map_or(Duration::ZERO, |count| (FIRST_DELAY * (1 << count.min(8))).min(LONGEST_DELAY));
        }
    }

    /// Makes the next failure count as persistent.
    pub fn exhaust(&mut self) {
        self.failures = self.failures.max(FORGIVEN);
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn succeed(&mut self) {
        *self = Self::default();
    }

    /// Forgets failures that are long past.
    pub fn age(&mut self, now: Moment) {
        if now - self.retry_at > 2 * LONGEST_DELAY {
            self.succeed();
        }
    }

    pub fn wait_until(&self, now: Moment) -> Option<Moment> {
        (now < self.retry_at).then_some(self.retry_at)
    }

    /// Why starting keeps failing, once that is no accident.
    pub fn persistent_failure(&self) -> Option<&str> {
        (self.failures > FORGIVEN).then_some(&self.reason)
    }
}

/// Counts crashes for `emergency_restart_threshold`.
#[derive(Default)]
pub struct Crashes(VecDeque<Moment>);

impl Crashes {
    /// Says whether this crash reaches the threshold, and then starts counting anew.
    pub fn note(&mut self, now: Moment, threshold: u32, interval: Duration) -> bool {
        self.0.retain(|&crash| now - crash <= interval);
        self.0.push_back(now);
        let reached = self.0.len() >= threshold as usize;
        if reached {
            self.0.clear();
        }
        reached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_start_at_once_then_slow_down_to_a_ceiling() {
        let (mut backoff, mut now, mut delays) = (Backoff::default(), Moment(0), Vec::new());
        for _ in 0..10 {
            backoff.fail(now, "broken".into());
            let retry = backoff.wait_until(now).unwrap_or(now);
            delays.push((retry - now).as_millis());
            now = retry;
        }
        assert_eq!(delays, [0, 0, 100, 200, 400, 800, 1600, 3000, 3000, 3000]);
        assert_eq!(backoff.persistent_failure(), Some("broken"));
        backoff.succeed();
        assert_eq!((backoff.persistent_failure(), backoff.wait_until(now)), (None, None));
    }

    #[test]
    fn many_workers_failing_together_are_one_attempt() {
        let mut backoff = Backoff::default();
        (0..50).for_each(|_| backoff.fail(Moment(0), String::new()));
        assert_eq!(backoff.wait_until(Moment(0)), Some(Moment(0) + FIRST_DELAY));
    }

    #[test]
    fn only_crashes_within_the_interval_count() {
        let mut crashes = Crashes::default();
        let reached = [0, 5, 20, 21, 22, 23]
            .map(|at| crashes.note(Moment(0) + Duration::from_secs(at), 3, Duration::from_secs(10)));
        assert_eq!(reached, [false, false, false, false, true, false]);
    }
}
