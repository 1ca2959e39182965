//! Snapshots for tests.

use std::time::{Duration, SystemTime};

use proptest::prelude::*;

use super::*;
use crate::config::{Flaw, Subject};
use crate::log::line::tests::moment;

pub fn overview(pools: Vec<PoolSnapshot>) -> Overview {
    let mut reloads = ReloadHistory::default();
    reloads.note_failure(None, "no good".into(), false, moment());
    (0..2).for_each(|_| reloads.note_success(Some("www")));
    Overview {
        pid: 70,
        started: moment(),
        phase: Phase::Serving,
        reloads,
        old_master: None,
        dropped_log_lines: 3,
        monitor_link: None,
        cache_memory: 5 << 20,
        cache_max_memory: Some(1 << 30),
        pools,
        broken_pools: vec![BrokenPool { flaw: Flaw::new(Subject::pool("shop"), "a typo"), is_serving: false }],
    }
}

pub fn group() -> GroupUse {
    GroupUse {
        cpu_micros: 2_500_000,
        throttled_micros: 1_500_000,
        memory_bytes: 20 << 20,
        memory_limit_bytes: Some(64 << 20),
        memory_kills: 2,
        processes: 5,
    }
}

/// A pool with one busy worker and one idle one.
pub fn pool() -> PoolSnapshot {
    let idle = WorkerSnapshot {
        pid: 72,
        stage: Stage::Idle,
        draining: false,
        started: moment(),
        requests: 4,
        duration: Duration::from_micros(655),
        method: String::new(),
        uri: String::new(),
        query: String::new(),
        content_length: 0,
        user: String::new(),
        script: String::new(),
        shown_path: String::new(),
        shown_script: String::new(),
        last_cpu_percent: 12.5,
        last_memory: 2 << 20,
        private_memory: 3 << 20,
    };
    let busy = WorkerSnapshot {
        pid: 71,
        stage: Stage::Running,
        duration: Duration::from_millis(1500),
        method: "POST".into(),
        uri: "/a.php".into(),
        query: "x=<\"é&'".into(),
        content_length: 12,
        user: "ann".into(),
        script: "/srv/a.php".into(),
        shown_path: "/cart".into(),
        shown_script: "/srv/a.php".into(),
        ..idle.clone()
    };
    let mut histogram = Histogram { sum_micros: 61_000_050, ..Histogram::default() };
    (histogram.buckets[0], histogram.buckets[4], histogram.buckets[BUCKET_BOUNDS.len()]) = (1, 5, 2);
    PoolSnapshot {
        name: "www".into(),
        kind: "php".into(),
        mode: "static".into(),
        listen: Some("/run/www.sock".into()),
        started: moment(),
        taken: moment() + Duration::from_secs(60),
        max_children: 2,
        accepted: 9,
        queue: 0,
        max_queue: 3,
        queue_capacity: 511,
        queue_wait: Duration::ZERO,
        max_active: 2,
        max_children_reached: 6,
        limit_reached: 8,
        slow_requests: 7,
        shed_requests: 3,
        held_by: None,
        memory_peak: None,
        cpu_time: Duration::from_millis(2500),
        group: None,
        wedged: None,
        totals: Totals { replies: [0, 5, 0, 1, 2], waiting: histogram, running: histogram },
        exits: [0, 0, 0, 0, 0, 2, 1, 0, 0],
        recent: Recent { replies: 4, failed_replies: 1, crashes: 1, timeouts: 0, memory_kills: 0, longest_queue: 2 },
        opcache: Some(OpcacheUse { used_bytes: 10, free_bytes: 20, wasted_bytes: 30, scripts: 4, hits: 5, misses: 6 }),
        workers: vec![busy, idle],
    }
}

prop_compose! {
    /// What a worker that writes nonsense into its shared memory could make of [`pool`].
    pub fn corrupt_pool()(
        text in r#"(?s)[\x00-\xff\u{ffff}\u{202e}😀<>&"\\\n]{0,24}"#,
        number in prop_oneof![Just(u64::MAX), any::<u64>()],
        cpu in prop_oneof![Just(f64::NAN), Just(f64::INFINITY), any::<f64>()],
        seconds: i64,
    ) -> PoolSnapshot {
        let distance = Duration::from_secs(seconds.unsigned_abs());
        let mut pool = PoolSnapshot { name: text.clone(), accepted: number, memory_peak: Some(number), ..pool() };
        pool.totals.running = Histogram { buckets: [number; _], sum_micros: number };
        for worker in &mut pool.workers {
            for field in [&mut worker.method, &mut worker.uri, &mut worker.query, &mut worker.user, &mut worker.script] {
                field.clone_from(&text);
            }
            (worker.shown_path, worker.shown_script) = (text.clone(), text.clone());
            (worker.requests, worker.last_memory, worker.private_memory) = (number, number, number);
            worker.duration = Duration::from_secs(number);
            worker.last_cpu_percent = cpu;
            worker.started = if seconds < 0 { SystemTime::UNIX_EPOCH - distance } else { SystemTime::UNIX_EPOCH + distance };
        }
        pool
    }
}
