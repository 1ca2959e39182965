//! A pool grows for the demand of the moment, and shrinks only for that of a longer time.

use std::time::Duration;

use crate::sys::time::Moment;

const PERIOD: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Trend {
    /// The highest demand in the present period, and in those before it.
    peaks: [usize; 8],
    /// How many workers were blocked in the last periods.
    means: [f64; 2],
    /// The same for the present one, weighted by seconds.
    sum: f64,
    since: Moment,
    last: Moment,
}

impl Trend {
    /// The workers that there are count as needed until it knows better.
    pub fn new(workers: usize, now: Moment) -> Self {
        Self { means: [workers as f64; _], peaks: [workers; _], sum: 0.0, since: now, last: now }
    }

    /// Gives the mean of a period that has just ended.
    pub fn note_blocked(&mut self, blocked: f64, now: Moment) -> Option<f64> {
        self.sum += blocked * (now - std::mem::replace(&mut self.last, now)).as_secs_f64();
        if now - self.since < PERIOD {
            return None;
        }
        let mean = self.sum / (now - self.since).as_secs_f64();
        self.peaks.rotate_right(1);
        (self.peaks[0], self.means, self.sum, self.since) = (0, [mean, self.means[0]], 0.0, now);
        Some(mean)
    }

    pub fn note_demand(&mut self, demand: usize) {
        self.peaks[0] = self.peaks[0].max(demand);
    }

    /// Of the last half second.
    pub fn blocked(&self) -> f64 {
        self.means.into_iter().fold(0.0, f64::max)
    }

    /// Of the last two seconds.
    pub fn peak(&self) -> usize {
        self.peaks.into_iter().fold(0, usize::max)
    }
}
