//! The JSON of `fpm status --json` and the live page. Scripts rely on it: add keys, and never rename one.

use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use super::{
    BUCKET_BOUNDS, ExitReason, GroupUse, Histogram, OpcacheUse, Overview, PoolSnapshot, Recent, STATUS_CLASSES, Stage,
    WorkerSnapshot, excerpt,
};
use crate::log::line::clock::timestamp;

pub fn json(overview: &Overview) -> serde_json::Value {
    serde_json::json!(Report::new(overview, Audience::Operator))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Operator,
    /// Whoever reaches the monitor sees running requests only, without query strings and user names, and not
    /// why a reload failed or a pool is broken.
    Monitor,
    /// The same, without a token where one is needed: it sees no paths or scripts either.
    Stranger,
}

#[derive(Serialize)]
pub struct Report<'a> {
    version: &'static str,
    pid: i32,
    phase: &'static str,
    ready: bool,
    started: f64,
    reloads: Counts<2>,
    failed_reload: Option<FailedReload<'a>>,
    old_master: Option<i32>,
    dropped_log_lines: u64,
    cache_memory_bytes: u64,
    cache_max_memory_bytes: Option<u64>,
    bucket_bounds_micros: &'static [u64],
    pools: Vec<Pool<'a>>,
    broken_pools: Vec<BrokenPool<'a>>,
    paths_hidden: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    monitor_link: Option<&'a str>,
}

#[derive(Serialize)]
struct BrokenPool<'a> {
    name: String,
    serving: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

#[derive(Serialize)]
struct FailedReload<'a> {
    time: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

#[derive(Serialize)]
struct Pool<'a> {
    name: &'a str,
    kind: &'a str,
    mode: &'a str,
    listen: Option<&'a str>,
    wedged: Option<&'a str>,
    started: f64,
    taken: f64,
    max_children: usize,
    held_by: Option<&'static str>,
    busy: usize,
    draining: usize,
    idle: usize,
    max_busy: usize,
    max_children_reached: u64,
    queue: usize,
    max_queue: usize,
    queue_capacity: usize,
    queue_wait_micros: u64,
    requests: u64,
    slow_requests: u64,
    shed_requests: u64,
    memory_bytes: u64,
    cpu_micros: u64,
    group: Option<GroupUse>,
    replies: Counts<{ STATUS_CLASSES.len() }>,
    waiting: &'a Histogram,
    running: &'a Histogram,
    exits: Counts<{ ExitReason::ALL.len() }>,
    recent: Recent,
    opcache: Option<OpcacheUse>,
    workers: Vec<Worker<'a>>,
}

#[derive(Serialize)]
struct Worker<'a> {
    pid: i32,
    state: &'static str,
    draining: bool,
    started: f64,
    requests: u64,
    memory_bytes: u64,
    request: Option<Request<'a>>,
}

#[derive(Serialize)]
struct Request<'a> {
    duration_micros: u64,
    method: &'a str,
    path: &'a str,
    uri: &'a str,
    script: &'a str,
    content_length: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a str>,
}

/// An object of names and their counts.
struct Counts<const N: usize>([&'static str; N], [u64; N]);

impl<const N: usize> Serialize for Counts<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(self.1))
    }
}

impl<'a> Report<'a> {
    pub fn new(overview: &'a Overview, audience: Audience) -> Self {
        let broken = |pool: &'a super::BrokenPool| BrokenPool {
            name: pool.flaw.name(),
            serving: pool.is_serving,
            reason: (audience == Audience::Operator).then_some(&pool.flaw.reason),
        };
        Self {
            version: env!("CARGO_PKG_VERSION"),
            pid: overview.pid,
            phase: overview.phase.name(),
            ready: overview.is_ready(),
            started: epoch_seconds(overview.started),
            reloads: Counts(["succeeded", "failed"], [overview.reloads.succeeded, overview.reloads.failed]),
            failed_reload: overview.reloads.failure.as_ref().map(|failure| FailedReload {
                time: epoch_seconds(failure.time),
                reason: (audience == Audience::Operator).then_some(&failure.reason),
            }),
            old_master: overview.old_master,
            dropped_log_lines: overview.dropped_log_lines,
            cache_memory_bytes: overview.cache_memory,
            cache_max_memory_bytes: overview.cache_max_memory,
            bucket_bounds_micros: &BUCKET_BOUNDS,
            pools: overview.pools.iter().map(|pool| Pool::new(pool, audience)).collect(),
            broken_pools: overview.broken_pools.iter().map(broken).collect(),
            paths_hidden: audience == Audience::Stranger,
            monitor_link: overview.monitor_link.as_deref().filter(|_| audience == Audience::Operator),
        }
    }
}

impl<'a> Pool<'a> {
    fn new(pool: &'a PoolSnapshot, audience: Audience) -> Self {
        let shown = pool.workers.iter().filter(|worker| audience == Audience::Operator || worker.stage != Stage::Idle);
        Self {
            name: &pool.name,
            kind: &pool.kind,
            mode: &pool.mode,
            listen: pool.listen.as_deref(),
            wedged: pool.wedged.as_deref(),
            started: epoch_seconds(pool.started),
            taken: epoch_seconds(pool.taken),
            max_children: pool.max_children,
            held_by: pool.held_by.map(super::Constraint::name),
            busy: pool.active(),
            draining: pool.draining(),
            idle: pool.idle(),
            max_busy: pool.max_active,
            max_children_reached: pool.limit_reached,
            queue: pool.queue,
            max_queue: pool.max_queue,
            queue_capacity: pool.queue_capacity,
            queue_wait_micros: micros(pool.queue_wait),
            requests: pool.accepted,
            slow_requests: pool.slow_requests,
            shed_requests: pool.shed_requests,
            memory_bytes: pool.private_memory(),
            cpu_micros: micros(pool.cpu_time),
            group: pool.group,
            replies: Counts(STATUS_CLASSES, pool.totals.replies),
            waiting: &pool.totals.waiting,
            running: &pool.totals.running,
            exits: Counts(ExitReason::ALL.map(ExitReason::name), pool.exits),
            recent: pool.recent,
            opcache: pool.opcache,
            workers: shown.map(|worker| Worker::new(worker, audience)).collect(),
        }
    }
}

impl<'a> Worker<'a> {
    fn new(worker: &'a WorkerSnapshot, audience: Audience) -> Self {
        let trusted = audience == Audience::Operator;
        let shown = |text: &'a str| if audience == Audience::Stranger { "" } else { text };
        Self {
            pid: worker.pid,
            state: worker.stage.name(),
            draining: worker.draining,
            started: epoch_seconds(worker.started),
            requests: worker.requests,
            memory_bytes: worker.private_memory,
            request: (worker.stage != Stage::Idle).then(|| Request {
                duration_micros: micros(worker.duration),
                method: &worker.method,
                path: shown(&worker.shown_path),
                // A web server may be set up to pass the whole request target as the URI.
                uri: if trusted { &worker.uri } else { shown(excerpt::path_of(&worker.uri)) },
                script: shown(&worker.shown_script),
                content_length: worker.content_length,
                query: trusted.then_some(&worker.query),
                user: trusted.then_some(&worker.user),
            }),
        }
    }
}

fn micros(span: Duration) -> u64 {
    span.as_micros().try_into().unwrap_or(u64::MAX)
}

fn epoch_seconds(time: SystemTime) -> f64 {
    timestamp(time).as_millisecond() as f64 / 1e3
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::status::samples;

    #[test]
    fn the_shape_is_stable() {
        let histogram = json!({ "buckets": samples::pool().totals.running.buckets, "sum_micros": 61_000_050 });
        let request = json!({
            "duration_micros": 1_500_000, "method": "POST", "path": "/cart", "uri": "/a.php", "script": "/srv/a.php",
            "content_length": 12, "query": "x=<\"é&'", "user": "ann",
        });
        let worker = |pid, state, request| {
            json!({
                "pid": pid, "state": state, "draining": false, "started": 1_798_877_421.0, "requests": 4,
                "memory_bytes": 3 << 20, "request": request,
            })
        };
        let pool = json!({
            "name": "www", "kind": "php", "mode": "static", "listen": "/run/www.sock", "wedged": null,
            "started": 1_798_877_421.0, "taken": 1_798_877_481.0, "max_children": 2, "busy": 1, "idle": 1,
            "max_busy": 2, "max_children_reached": 8, "queue": 0, "max_queue": 3, "requests": 9, "slow_requests": 7,
            "memory_bytes": 6 << 20, "replies": { "1xx": 0, "2xx": 5, "3xx": 0, "4xx": 1, "5xx": 2 },
            "waiting": histogram, "running": histogram, "draining": 0, "queue_capacity": 511, "queue_wait_micros": 0,
            "recent": { "replies": 4, "failed_replies": 1, "crashes": 1, "timeouts": 0, "memory_kills": 0, "longest_queue": 2 },
            "exits": {
                "idle": 0, "max_requests": 0, "max_memory": 0, "reload": 0, "stop": 0, "timeout": 2, "crash": 1,
                "ended": 0, "out_of_memory": 0,
            },
            "cpu_micros": 2_500_000, "group": null, "held_by": null, "shed_requests": 3,
            "opcache": { "used_bytes": 10, "free_bytes": 20, "wasted_bytes": 30, "scripts": 4, "hits": 5, "misses": 6 },
            "workers": [worker(71, "running", request), worker(72, "idle", json!(null))],
        });
        let expected = json!({
            "version": env!("CARGO_PKG_VERSION"), "pid": 70, "phase": "serving", "ready": true,
            "started": 1_798_877_421.0, "reloads": { "succeeded": 2, "failed": 1 }, "dropped_log_lines": 3,
            "failed_reload": { "time": 1_798_877_421.0, "reason": "no good" }, "old_master": null, "paths_hidden": false,
            "cache_memory_bytes": 5 << 20, "cache_max_memory_bytes": 1 << 30,
            "bucket_bounds_micros": super::BUCKET_BOUNDS, "pools": [pool],
            "broken_pools": [{ "name": "shop", "serving": false, "reason": "a typo" }],
        });
        assert_eq!(super::json(&samples::overview(vec![samples::pool()])), expected);
    }
}
