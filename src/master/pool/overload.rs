//! When `pm.overload = shed` turns the oldest waiting request away.
//!
//! A long wait alone is no overload: a burst drains, and clients that each wait for their reply keep the queue at one
//! length. Overload is a queue that goes on growing, or one that its clients leave.

use std::time::Duration;

use crate::sys::time::Moment;

/// From this wait on, a queue stands.
pub const LONG_WAIT: Duration = Duration::from_millis(400);
/// A queue that stops growing sooner after that was a burst.
const BURST_TIME: Duration = Duration::from_millis(700);
/// The longest wait of a request that has joined a queue which was standing already.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Under overload, a request's wait and its own time are to stay within the first, and the wait between the others.
const REPLY_TIME: Duration = Duration::from_millis(800);
const WAITS: [Duration; 2] = [Duration::from_millis(150), Duration::from_millis(500)];
/// An overload is over when nothing has been turned away for this long.
const AFTERMATH: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub struct Load {
    pub longest_wait: Duration,
    /// Those that wait or run.
    pub present: usize,
    /// The age of the oldest that runs.
    pub longest_run: Duration,
}

#[derive(Default)]
pub enum Overload {
    #[default]
    Absent,
    Suspected(Standing),
    /// The allowance only falls, since a run shows its whole time just before it ends.
    Present {
        last_cut: Moment,
        allowed_wait: Duration,
    },
}

pub struct Standing {
    since: Moment,
    /// How many requests were present then, at the last look, and at most.
    first: usize,
    last: usize,
    highest: usize,
    arrivals: usize,
    departures: usize,
}

impl Standing {
    /// Says whether the queue has just grown beyond what a burst or chance explains.
    fn grows(&mut self, present: usize, now: Moment) -> bool {
        self.arrivals += present.saturating_sub(std::mem::replace(&mut self.last, present));
        let slack = (self.first / 2).max(2 * self.arrivals.isqrt()).max(6);
        let is_record = present > self.highest;
        self.highest = self.highest.max(present);
        is_record && present > self.first + slack && now - self.since >= BURST_TIME
    }

    fn is_deserted(&self) -> bool {
        self.departures >= self.first / 8 + 3
    }
}

impl Overload {
    /// Says whether an overload has just begun.
    pub fn observe(&mut self, Load { longest_wait: wait, present, longest_run }: Load, now: Moment) -> bool {
        let allowed_wait = REPLY_TIME.saturating_sub(longest_run).clamp(WAITS[0], WAITS[1]);
        let was_suspected = matches!(self, Self::Suspected(_));
        *self = match std::mem::take(self) {
            Self::Absent if wait >= LONG_WAIT => {
                let (first, last, highest) = (present, present, present);
                Self::Suspected(Standing { since: now, first, last, highest, arrivals: 0, departures: 0 })
            }
            Self::Suspected(mut standing) if wait >= LONG_WAIT / 4 => {
                let is_overload = standing.grows(present, now) || standing.is_deserted();
                if is_overload { Self::Present { last_cut: now, allowed_wait } } else { Self::Suspected(standing) }
            }
            Self::Present { last_cut, allowed_wait: before } if now - last_cut < AFTERMATH => {
                Self::Present { last_cut, allowed_wait: allowed_wait.min(before) }
            }
            Self::Absent | Self::Suspected(_) | Self::Present { .. } => Self::Absent,
        };
        was_suspected && matches!(self, Self::Present { .. })
    }

    /// When a waiting request that came then is to be turned away.
    pub fn cut_time(&self, came: Moment) -> Option<Moment> {
        match self {
            Self::Absent => None,
            Self::Suspected(standing) => (came > standing.since).then(|| came + LONGEST_WAIT),
            Self::Present { allowed_wait, .. } => Some(came + *allowed_wait),
        }
    }

    pub fn note_cut(&mut self, now: Moment) {
        if let Self::Present { last_cut, .. } = self {
            *last_cut = now;
        }
    }

    /// A client has left while its request waited.
    pub fn note_departure(&mut self) {
        if let Self::Suspected(standing) = self {
            standing.departures += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// For twenty seconds, a pool begins a request every 10 ms. `arrivals` is given the millisecond and how many are
    /// waiting. The outcome is how many were cut, and the longest wait of the others in milliseconds.
    fn run(patience: u64, arrivals: impl Fn(u64, usize) -> usize) -> (usize, u64) {
        let (mut overload, mut queue, mut cut, mut longest) = (Overload::default(), VecDeque::new(), 0, 0);
        for millis in 0..20_000 {
            let now = Moment(millis * 1_000_000);
            let waited = |came: Moment| (now - came).as_millis() as u64;
            queue.extend(vec![now; arrivals(millis, queue.len())]);
            overload.observe(
                Load {
                    longest_wait: queue.front().map_or(Duration::ZERO, |&came| now - came),
                    present: queue.len(),
                    ..Load::default()
                },
                now,
            );
            while let Some(&came) = queue.front() {
                if waited(came) > patience {
                    overload.note_departure();
                } else if overload.cut_time(came).is_none_or(|time| now < time) {
                    break;
                }
                queue.pop_front();
                overload.note_cut(now);
                cut += 1;
            }
            if millis % 10 == 0 && millis > 0 {
                longest = queue.pop_front().filter(|_| millis > 15_000).map_or(0, waited).max(longest);
            }
        }
        (cut, longest)
    }

    #[test]
    fn a_burst_is_served_whole_even_amid_other_requests() {
        let arrivals = |millis, _| if millis == 100 { 300 } else { usize::from(millis % 25 == 0) };
        assert_eq!(run(u64::MAX, arrivals).0, 0);
        assert_eq!(run(u64::MAX, |millis, _| usize::from(millis < 1000 && millis % 3 == 0)).0, 0);
    }

    #[test]
    fn a_growing_queue_is_cut_so_that_waits_stay_short() {
        for period in [1, 5, 9] {
            let (cut, longest) = run(u64::MAX, |millis, _| usize::from(millis % period == 0));
            assert!(longest <= 500 && cut <= 20_000 / period as usize - 2000, "{period}: {cut} {longest}");
        }
    }

    #[test]
    fn clients_that_each_wait_for_their_reply_are_served_unless_they_leave_or_would_wait_very_long() {
        assert_eq!(run(u64::MAX, |_, waiting| 300 - waiting).0, 0);
        assert_eq!(run(u64::MAX, |millis, waiting| if millis < 5000 { 100 } else { 140 } - waiting).0, 0);
        assert!(run(1000, |_, waiting| 300 - waiting).1 <= 500);
        assert!(run(u64::MAX, |_, waiting| 900 - waiting).1 <= 5000);
    }
}
