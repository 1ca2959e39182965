//! Clocks.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::{TimeVal, TimeValLike};
use nix::time::ClockId;
use serde::{Deserialize, Serialize};

/// Nanoseconds on the monotonic clock. Unlike `Instant` it can cross processes, and tests can make one up.
/// Arithmetic saturates, because some moments come from tenants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

impl Moment {
    pub fn now() -> Self {
        let time = ClockId::CLOCK_MONOTONIC.now().expect("every supported system has a monotonic clock");
        Self(time.num_nanoseconds() as u64)
    }

    /// A deadline that lets the loop wait for descriptors once first.
    pub fn just_after(self) -> Self {
        self + Duration::from_nanos(1)
    }

    /// The next multiple of `step`.
    pub fn rounded_up(self, step: Duration) -> Self {
        Self(self.0.next_multiple_of(step.as_nanos() as u64))
    }

    pub fn wall_time(self) -> SystemTime {
        SystemTime::now() - (Self::now() - self)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A timeout for poll(2) and its kin. It rounds up, so that a short wait never becomes a spin.
pub fn millis(timeout: Option<Duration>) -> i32 {
    timeout.map_or(-1, |span| span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX))
}

#[derive(Clone, Copy, Default)]
pub struct CpuTime {
    pub user: Duration,
    pub system: Duration,
    /// How often it has blocked.
    pub waits: i64,
}

impl CpuTime {
    /// What this process and its finished children have used.
    pub fn now() -> Self {
        let span = |time: TimeVal| Duration::from_micros(time.num_microseconds() as u64);
        let mut total = Self::default();
        for usage in [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN].into_iter().flat_map(getrusage) {
            total.user += span(usage.user_time());
            total.system += span(usage.system_time());
            total.waits += usage.voluntary_context_switches();
        }
        total
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            user: self.user.saturating_sub(earlier.user),
            system: self.system.saturating_sub(earlier.system),
            waits: self.waits - earlier.waits,
        }
    }
}
