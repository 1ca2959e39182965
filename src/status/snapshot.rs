//! The figures behind every status page, metric and command. Text in them came from requests and is untrusted.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::ReloadHistory;
use crate::config::Flaw;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    pub pid: i32,
    pub started: SystemTime,
    pub phase: Phase,
    pub reloads: ReloadHistory,
    /// The pid of the master that an upgrade has replaced, while it finishes requests that no pool here shows.
    pub old_master: Option<i32>,
    pub dropped_log_lines: u64,
    /// What all managers and their caches hold, and may hold, in bytes.
    pub cache_memory: u64,
    pub cache_max_memory: Option<u64>,
    pub pools: Vec<PoolSnapshot>,
    pub broken_pools: Vec<BrokenPool>,
    /// With its token, if the monitor asks for one.
    pub monitor_link: Option<String>,
}

/// One that `skip_broken_pools` has passed over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokenPool {
    /// Its reason can quote the configuration.
    pub flaw: Flaw,
    /// Whether it goes on with its old settings.
    pub is_serving: bool,
}

impl Overview {
    /// Whether there are pools, and every one can be sent requests.
    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Serving && !self.pools.is_empty() && self.pools.iter().all(|pool| pool.wedged.is_none())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Starting,
    Serving,
    Stopping,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Serving => "serving",
            Self::Stopping => "stopping",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolSnapshot {
    pub name: String,
    pub kind: String,
    pub mode: String,
    pub listen: Option<String>,
    pub started: SystemTime,
    pub taken: SystemTime,
    /// For an `auto` pool without a cap, what it allows itself now.
    pub max_children: usize,
    pub held_by: Option<Constraint>,
    /// Requests begun, not connections.
    pub accepted: u64,
    pub queue: usize,
    pub max_queue: usize,
    /// How many could wait, with the descriptors that the master has now.
    pub queue_capacity: usize,
    /// How long the first in the queue has waited.
    pub queue_wait: Duration,
    pub max_active: usize,
    /// As php-fpm counts it: never in a static pool, and only once until a worker has been started again.
    pub max_children_reached: u64,
    /// How often requests have begun to wait because of `pm.max_children`.
    pub limit_reached: u64,
    pub slow_requests: u64,
    /// Those that `pm.overload = shed` has turned away.
    pub shed_requests: u64,
    /// The highest peak of any request. `None` before PHP 8.4, whose php-fpm has no such field.
    pub memory_peak: Option<u64>,
    /// Of its workers and their subprocesses.
    pub cpu_time: Duration,
    pub group: Option<GroupUse>,
    /// Why the pool cannot serve, if it cannot.
    pub wedged: Option<String>,
    pub totals: Totals,
    /// Worker exits since the pool began, indexed by [`ExitReason`].
    pub exits: [u64; ExitReason::ALL.len()],
    pub recent: Recent,
    pub opcache: Option<OpcacheUse>,
    pub workers: Vec<WorkerSnapshot>,
}

impl PoolSnapshot {
    pub fn idle(&self) -> usize {
        self.workers.iter().filter(|worker| worker.stage == Stage::Idle).count()
    }

    pub fn active(&self) -> usize {
        self.workers.len() - self.idle()
    }

    /// The busy workers that take no further request.
    pub fn draining(&self) -> usize {
        self.workers.iter().filter(|worker| worker.stage != Stage::Idle && worker.draining).count()
    }

    /// One that php-fpm's scrapers know.
    pub fn classic_mode(&self) -> &str {
        if self.mode == "auto" { "dynamic" } else { &self.mode }
    }

    /// Draining workers have been replaced, so they take up no place.
    pub fn is_full(&self) -> bool {
        self.active() - self.draining() >= self.max_children
    }

    pub fn private_memory(&self) -> u64 {
        self.workers.iter().map(|worker| worker.private_memory).fold(0, u64::saturating_add)
    }
}

/// What keeps an `auto` pool from adding workers for the requests that wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Constraint {
    Cpu,
    Memory,
    Cap,
}

impl Constraint {
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::Cap];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Cap => "cap",
        }
    }
}

/// What has happened in a pool in the last half minute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recent {
    pub replies: u64,
    /// Those with a 5xx status.
    pub failed_replies: u64,
    pub crashes: u64,
    pub timeouts: u64,
    pub memory_kills: u64,
    pub longest_queue: usize,
}

/// Upper bounds of the histogram buckets, in microseconds. One more bucket holds the rest.
pub const BUCKET_BOUNDS: [u64; 31] = [
    100, 250, 500, 1_000, 2_500, 5_000, 7_500, 10_000, 15_000, 25_000, 35_000, 50_000, 75_000, 100_000, 150_000,
    250_000, 350_000, 500_000, 750_000, 1_000_000, 1_500_000, 2_000_000, 2_500_000, 3_000_000, 4_000_000, 5_000_000,
    7_500_000, 10_000_000, 15_000_000, 20_000_000, 30_000_000,
];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Histogram {
    /// Counts per bucket, not cumulative.
    pub buckets: [u64; BUCKET_BOUNDS.len() + 1],
    pub sum_micros: u64,
}

pub const STATUS_CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// Replies by status class, 1xx to 5xx.
    pub replies: [u64; 5],
    pub waiting: Histogram,
    pub running: Histogram,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitReason {
    Idle,
    MaxRequests,
    MaxMemory,
    Reload,
    Stop,
    Timeout,
    Crash,
    /// The worker's script or program ended, or it was asked to leave from outside.
    Ended,
    /// The kernel killed it for `limit.memory`.
    OutOfMemory,
}

impl ExitReason {
    pub const ALL: [Self; 9] = [
        Self::Idle,
        Self::MaxRequests,
        Self::MaxMemory,
        Self::Reload,
        Self::Stop,
        Self::Timeout,
        Self::Crash,
        Self::Ended,
        Self::OutOfMemory,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::MaxRequests => "max_requests",
            Self::MaxMemory => "max_memory",
            Self::Reload => "reload",
            Self::Stop => "stop",
            Self::Timeout => "timeout",
            Self::Crash => "crash",
            Self::Ended => "ended",
            Self::OutOfMemory => "out_of_memory",
        }
    }
}

/// The kernel's figures for a pool's cgroup.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct GroupUse {
    pub cpu_micros: u64,
    pub throttled_micros: u64,
    pub memory_bytes: u64,
    pub memory_limit_bytes: Option<u64>,
    /// Of workers and of what they have started.
    pub memory_kills: u64,
    pub processes: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct OpcacheUse {
    pub used_bytes: u64,
    pub free_bytes: u64,
    pub wasted_bytes: u64,
    pub scripts: u64,
    pub hits: u64,
    pub misses: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Idle,
    Running,
    /// The reply is complete or the main script has returned, and the worker is not free yet.
    Finishing,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Finishing => "finishing",
        }
    }
}

/// The request fields describe the running request, or an idle worker's last one. Unknown text is empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerSnapshot {
    pub pid: i32,
    pub stage: Stage,
    /// It takes no new requests and ends after this one.
    pub draining: bool,
    pub started: SystemTime,
    pub requests: u64,
    pub duration: Duration,
    pub method: String,
    pub uri: String,
    pub query: String,
    pub content_length: u64,
    pub user: String,
    pub script: String,
    /// The path that the client asked for. This and the next are for people, and end in an ellipsis if they were cut.
    pub shown_path: String,
    pub shown_script: String,
    pub last_cpu_percent: f64,
    pub last_memory: u64,
    /// Resident memory that is not shared with files or caches.
    pub private_memory: u64,
}
