//! Tells a worker that the kernel killed for memory from one that somebody killed. Both only show SIGKILL, but the
//! kernel counts its victims.

use std::time::Duration;

use crate::master::ctx::Ctx;
use crate::sys::time::Moment;

/// The count is that of the whole machine, so a kill that explains no death here is written off after one or two of
/// these. A large process takes seconds to end.
const READING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct OomKills {
    /// How many of the kernel's count have been written off or put down to a worker.
    settled: u64,
    last_reading: Option<(Moment, u64)>,
}

impl OomKills {
    pub fn write_off_old(&mut self, ctx: &Ctx) {
        if self.last_reading.is_none_or(|(read, _)| ctx.now - read >= READING_INTERVAL) {
            let count = ctx.host.oom_kills();
            self.settled = self.settled.max(self.last_reading.map_or(count, |(_, earlier)| earlier));
            self.last_reading = Some((ctx.now, count));
        }
    }

    /// Says whether the kernel has lately killed a process that is not accounted for, which it then is.
    pub fn claim_one(&mut self, ctx: &Ctx) -> bool {
        let has_one = ctx.host.oom_kills() > self.settled;
        self.settled += u64::from(has_one);
        has_one
    }
}
