//! Tells a worker that the kernel killed for memory from one that somebody killed. Both only show SIGKILL, but the
//! kernel counts its victims, in all and in each cgroup.

use std::time::Duration;

use crate::sys::time::Moment;

/// Other processes than workers are counted too, so a kill that explains no death is written off after one or two of
/// these. A large process takes seconds to end.
const READING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct OomKills {
    /// How many of the kernel's count have been written off or put down to a worker.
    settled: u64,
    last_reading: Option<(Moment, u64)>,
}

impl OomKills {
    pub fn write_off_old(&mut self, now: Moment, read_count: impl FnOnce() -> u64) {
        if self.last_reading.is_none_or(|(read, _)| now - read >= READING_INTERVAL) {
            let count = read_count();
            self.settled = self.settled.max(self.last_reading.map_or(count, |(_, earlier)| earlier));
            self.last_reading = Some((now, count));
        }
    }

    /// Says whether the kernel has lately killed a process that is not accounted for, which it then is.
    pub fn claim_one(&mut self, count: u64) -> bool {
        let has_one = count > self.settled;
        self.settled += u64::from(has_one);
        has_one
    }
}
