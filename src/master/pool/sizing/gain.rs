//! On a busy machine, workers may be blocked on the very program that has the cores, as a database would. So the pool
//! doubles only for as long as that brings more replies, and tries again now and then.

use std::time::Duration;

use super::Reading;
use crate::sys::time::Moment;

const SHORTEST_WINDOW: Duration = Duration::from_millis(200);
/// So much higher a rate is a gain, and so much lower a one is that of other work.
const NOTABLE_FACTOR: f64 = 1.25;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

#[derive(Default)]
pub struct Gain {
    /// How much of the time the machine has been busy.
    busyness: f64,
    search: Option<Search>,
}

struct Search {
    most: usize,
    /// Since when so many have been busy, and the count of requests then.
    window: Option<(Moment, u64)>,
    /// The size before the last doubling, and its requests a second.
    proven: (usize, f64),
    /// Set after a doubling that has brought nothing.
    next_try: Option<Moment>,
    pause: Duration,
}

impl Gain {
    /// The most workers that are worth having, if there is such a number.
    pub fn judge(&mut self, reading: &Reading, now: Moment) -> Option<usize> {
        self.busyness += (f64::from(reading.is_machine_busy) - self.busyness) / 8.0;
        if self.busyness < 0.25 {
            self.search = None;
        } else if self.busyness > 0.75 && self.search.is_none() {
            let size = reading.workers.max(reading.cores + 1);
            let (window, next_try) = Default::default();
            self.search = Some(Search { most: 2 * size, proven: (size, 0.0), pause: FIRST_PAUSE, window, next_try });
        }
        let search = self.search.as_mut()?;
        if let Some(rate) = search.measure(reading, now) {
            search.conclude(rate, now);
        }
        Some(search.most)
    }
}

impl Search {
    /// The rate at the size on trial, once each worker has had time for a request, or none has finished one.
    fn measure(&mut self, reading: &Reading, now: Moment) -> Option<f64> {
        self.window.take_if(|_| reading.workers < self.most || !reading.is_pressed);
        let (began, requests) = *self.window.get_or_insert((now, reading.requests));
        let (time, finished) = (now - began, reading.requests.wrapping_sub(requests));
        let is_over = time >= FIRST_PAUSE || time >= SHORTEST_WINDOW && !(1..self.most as u64).contains(&finished);
        self.window.take_if(|_| is_over).map(|_| finished as f64 / time.as_secs_f64())
    }

    fn conclude(&mut self, rate: f64, now: Moment) {
        let (size, proven_rate) = self.proven;
        let has_changed = rate > proven_rate * NOTABLE_FACTOR || rate <= proven_rate / NOTABLE_FACTOR;
        if has_changed {
            self.pause = FIRST_PAUSE;
        }
        if has_changed || self.next_try.is_some_and(|due| now >= due) {
            (self.proven, self.most, self.next_try) = ((self.most, rate), 2 * self.most, None);
        } else if self.next_try.is_none() {
            (self.most, self.next_try) = (size, Some(now + self.pause));
            self.pause = (4 * self.pause).min(LONGEST_PAUSE);
        }
    }
}
