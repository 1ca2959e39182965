//! A pool's last half minute, so that whoever looks only after the trouble still sees it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::status::Recent;
use crate::sys::time::Moment;

const SPAN: Duration = Duration::from_secs(30);

/// Counts since the pool began.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Counts {
    pub replies: u64,
    pub failed_replies: u64,
    pub crashes: u64,
    pub timeouts: u64,
    pub memory_kills: u64,
}

struct Round {
    ended: Moment,
    counts: Counts,
    longest_queue: usize,
}

#[derive(Default)]
pub struct Window {
    /// The counts at its start.
    before: Counts,
    /// Only those in which something happened, so a quiet pool keeps none.
    rounds: VecDeque<Round>,
    /// In the round that is under way.
    longest_queue: usize,
}

impl Window {
    pub fn note_queue(&mut self, length: usize) {
        self.longest_queue = self.longest_queue.max(length);
    }

    pub fn end_round(&mut self, counts: Counts, now: Moment) {
        let longest_queue = std::mem::take(&mut self.longest_queue);
        if longest_queue > 0 || counts != self.rounds.back().map_or(self.before, |last| last.counts) {
            self.rounds.push_back(Round { ended: now, counts, longest_queue });
        }
        while let Some(oldest) = self.rounds.pop_front_if(|oldest| now - oldest.ended >= SPAN) {
            self.before = oldest.counts;
        }
    }

    /// A worker can make its counts go back.
    pub fn up_to(&self, counts: Counts) -> Recent {
        Recent {
            replies: counts.replies.saturating_sub(self.before.replies),
            failed_replies: counts.failed_replies.saturating_sub(self.before.failed_replies),
            crashes: counts.crashes - self.before.crashes,
            timeouts: counts.timeouts - self.before.timeouts,
            memory_kills: counts.memory_kills - self.before.memory_kills,
            longest_queue: self.rounds.iter().map(|round| round.longest_queue).fold(self.longest_queue, usize::max),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trouble_shows_at_once_and_for_half_a_minute() {
        let (mut window, counts) =
            (Window::default(), Counts { replies: 9, failed_replies: 3, crashes: 1, timeouts: 2, memory_kills: 4 });
        let trouble =
            Recent { replies: 9, failed_replies: 3, crashes: 1, timeouts: 2, memory_kills: 4, longest_queue: 8 };
        window.note_queue(8);
        for second in 0..=30 {
            assert_eq!(window.up_to(counts), trouble);
            window.end_round(counts, Moment(0) + Duration::from_secs(second));
        }
        assert_eq!(window.up_to(Counts { replies: 10, ..counts }), Recent { replies: 1, ..Recent::default() });
        assert!(window.rounds.is_empty());
    }
}
