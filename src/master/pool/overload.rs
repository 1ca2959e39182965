//! When `pm.overload = shed` turns the oldest waiting request away.
//!
//! A long wait alone is no overload: a burst drains, and clients that each wait for their reply keep the queue at one
//! length. Overload is a queue that goes on growing, or one that its clients leave.

use std::time::Duration;

use crate::sys::time::Moment;

/// No request is turned away sooner. With its own time on top, most clients are still there.
pub const FAIR_WAIT: Duration = Duration::from_millis(400);
/// The longest wait of a request that has joined a queue which was standing already.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Overload {
    standing: Option<Standing>,
}

struct Standing {
    since: Moment,
    /// How many requests may be in the pool, waiting or running.
    level: usize,
    /// How many more clients may leave before the others are taken to be as impatient.
    departures_left: usize,
}

impl Overload {
    /// `oldest` is when the first of the waiting requests came, and `present` counts the running ones too.
    pub fn observe(&mut self, oldest: Option<Moment>, present: usize, now: Moment) {
        let wait = oldest.map_or(Duration::ZERO, |since| now - since);
        if wait >= FAIR_WAIT {
            let (level, departures_left) = (present + present / 16 + 1, present / 8 + 3);
            self.standing.get_or_insert(Standing { since: now, level, departures_left });
        } else if wait < FAIR_WAIT / 4 {
            self.standing = None;
        }
    }

    /// Whether the oldest request, which came then, is to be turned away.
    pub fn cuts(&self, came: Moment, present: usize, now: Moment) -> bool {
        self.standing.as_ref().is_some_and(|standing| {
            let is_hopeless = came > standing.since && now - came >= LONGEST_WAIT;
            now - came >= FAIR_WAIT && (present > standing.level || is_hopeless)
        })
    }

    /// A client has left while its request waited.
    pub fn note_departure(&mut self) {
        if let Some(standing) = &mut self.standing {
            standing.departures_left = standing.departures_left.saturating_sub(1);
            standing.level = if standing.departures_left == 0 { 0 } else { standing.level };
        }
    }

    /// When that request needs another look if nothing happens.
    pub fn deadline(&self, came: Moment, now: Moment) -> Option<Moment> {
        [FAIR_WAIT, LONGEST_WAIT].map(|wait| came + wait).into_iter().find(|&moment| moment > now)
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
            overload.observe(queue.front().copied(), queue.len(), now);
            while let Some(&came) = queue.front() {
                if waited(came) > patience {
                    overload.note_departure();
                } else if !overload.cuts(came, queue.len(), now) {
                    break;
                }
                queue.pop_front();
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
        assert!(run(1000, |_, waiting| 300 - waiting).1 <= 400);
        assert!(run(u64::MAX, |_, waiting| 900 - waiting).1 <= 5000);
    }
}
