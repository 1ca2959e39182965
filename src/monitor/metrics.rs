//! Prometheus's text format. The master's loop waits for this, so samples are put together without `format!`.

use std::fmt::Write;
use std::time::Duration;

use crate::log::line::clock::timestamp;
use crate::status::{BUCKET_BOUNDS, Constraint, ExitReason, Histogram, Overview, PoolSnapshot, STATUS_CLASSES};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A little more than the samples of a pool with a short name.
const BYTES_PER_POOL: usize = 7 * 1024;

pub fn render(overview: &Overview) -> String {
    let mut page = Exposition {
        text: String::with_capacity((overview.pools.len() + 1) * BYTES_PER_POOL),
        pools: overview.pools.iter().map(|pool| (format!("{{{}", label("pool", &pool.name)), pool)).collect(),
    };
    page.master(overview);
    page.workers();
    page.resources();
    page.requests();
    page.opcache();
    page.text
}

struct Exposition<'a> {
    text: String,
    /// Each pool with the start of its labels, `{pool="www"`.
    pools: Vec<(String, &'a PoolSnapshot)>,
}

impl Exposition<'_> {
    fn master(&mut self, overview: &Overview) {
        let version = format!("{{{}}}", label("version", env!("CARGO_PKG_VERSION")));
        let started = timestamp(overview.started).as_second().unsigned_abs();
        self.global("fpm_build_info", "The running version of fpm.", &[(&version, 1)]);
        self.global("fpm_start_time_seconds", "When the master started, in Unix time.", &[("", started)]);
        self.global("fpm_ready", "Whether /readyz succeeds.", &[("", overview.is_ready().into())]);
        self.global(
            "fpm_reloads_total",
            "Reloads, by outcome.",
            &[
                (r#"{outcome="succeeded"}"#, overview.reloads.succeeded),
                (r#"{outcome="failed"}"#, overview.reloads.failed),
            ],
        );
        self.global(
            "fpm_log_lines_dropped_total",
            "Log lines dropped because their target did not keep up.",
            &[("", overview.dropped_log_lines)],
        );
        self.global(
            "fpm_cache_memory_bytes",
            "What all managers and their caches hold.",
            &[("", overview.cache_memory)],
        );
        let most = overview.cache_max_memory.map(|bytes| ("", bytes));
        self.global("fpm_cache_max_memory_bytes", "The limit on that, cache.max_memory.", most.as_slice());
        let labels: Vec<_> =
            overview.broken_pools.iter().map(|it| format!("{{{}}}", label("pool", &it.flaw.name()))).collect();
        let broken: Vec<_> = labels.iter().map(|labels| (&**labels, 1)).collect();
        self.global("fpm_pool_broken", "A pool that is left out or keeps its old settings, for a mistake.", &broken);
    }

    fn workers(&mut self) {
        const INFO: &str = "fpm_pool_info";
        self.declare(INFO, "gauge", "The kind and process manager of a pool.");
        for (labels, pool) in &self.pools {
            let (kind, mode) = (label("kind", &pool.kind), label("mode", &pool.mode));
            sample(&mut self.text, [INFO, labels, ",", &kind, ",", &mode, "}"], 1);
        }
        self.single("fpm_pool_wedged", "Whether the pool cannot serve.", |pool| Some(pool.wedged.is_some().into()));
        self.single("fpm_workers_max", "The pool's pm.max_children, or the size that it allows itself.", |pool| {
            Some(pool.max_children as u64)
        });
        let constraints = ("by", Constraint::ALL.map(Constraint::name));
        self.split("fpm_workers_held", "Whether this keeps an auto pool from growing now.", constraints, |pool| {
            (pool.mode == "auto").then(|| Constraint::ALL.map(|it| (pool.held_by == Some(it)).into()))
        });
        self.split("fpm_workers", "Workers, by state.", ("state", ["busy", "idle"]), |pool| {
            Some([pool.active() as u64, pool.idle() as u64])
        });
        self.single("fpm_workers_max_reached_total", "Times that the pool needed more than pm.max_children.", |pool| {
            Some(pool.limit_reached)
        });
        self.single("fpm_workers_memory_bytes", "Private resident memory of all the pool's workers.", |pool| {
            Some(pool.private_memory())
        });
        let reasons = ("reason", ExitReason::ALL.map(ExitReason::name));
        self.split("fpm_worker_exits_total", "Workers that have ended, by reason.", reasons, |pool| Some(pool.exits));
    }

    fn resources(&mut self) {
        self.time("fpm_pool_cpu_seconds_total", "CPU time of the workers and their subprocesses.", |pool| {
            Some(pool.cpu_time)
        });
        self.time("fpm_pool_throttled_seconds_total", "Time for which limit.cpu has held the pool back.", |pool| {
            Some(Duration::from_micros(pool.group?.throttled_micros))
        });
        self.single("fpm_pool_memory_bytes", "Memory of the pool's cgroup.", |pool| Some(pool.group?.memory_bytes));
        self.single("fpm_pool_memory_limit_bytes", "The pool's limit.memory.", |pool| pool.group?.memory_limit_bytes);
        self.single("fpm_pool_memory_kills_total", "Processes of the pool that were killed for memory.", |pool| {
            Some(pool.group?.memory_kills)
        });
        self.single("fpm_pool_processes", "Processes and threads in the pool's cgroup.", |pool| {
            Some(pool.group?.processes)
        });
    }

    fn requests(&mut self) {
        self.single("fpm_queue_length", "Requests waiting for a worker.", |pool| Some(pool.queue as u64));
        self.single("fpm_requests_total", "Requests begun.", |pool| Some(pool.accepted));
        self.single("fpm_shed_requests_total", "Requests that were turned away under overload.", |pool| {
            Some(pool.shed_requests)
        });
        self.single("fpm_slow_requests_total", "Requests that passed request_slowlog_timeout.", |pool| {
            Some(pool.slow_requests)
        });
        self.split("fpm_replies_total", "Replies, by status class.", ("class", STATUS_CLASSES), |pool| {
            Some(pool.totals.replies)
        });
        self.histogram("fpm_request_wait_seconds", "Time spent waiting for a worker.", |pool| &pool.totals.waiting);
        self.histogram("fpm_request_duration_seconds", "Time spent in a worker.", |pool| &pool.totals.running);
    }

    fn opcache(&mut self) {
        self.split(
            "fpm_opcache_memory_bytes",
            "Opcache memory, by state.",
            ("state", ["used", "free", "wasted"]),
            |pool| pool.opcache.map(|cache| [cache.used_bytes, cache.free_bytes, cache.wasted_bytes]),
        );
        self.single("fpm_opcache_scripts", "Scripts in opcache.", |pool| Some(pool.opcache?.scripts));
        self.single("fpm_opcache_hits_total", "Scripts found in opcache.", |pool| Some(pool.opcache?.hits));
        self.single("fpm_opcache_misses_total", "Scripts not found in opcache.", |pool| Some(pool.opcache?.misses));
    }

    fn global(&mut self, name: &str, help: &str, samples: &[(&str, u64)]) {
        self.declare(name, kind_of(name), help);
        for &(labels, value) in samples {
            sample(&mut self.text, [name, labels], value);
        }
    }

    /// One sample for each pool that has the figure.
    fn single(&mut self, name: &str, help: &str, figure: fn(&PoolSnapshot) -> Option<u64>) {
        self.per_pool(name, help, ["}".to_owned()], |pool| figure(pool).map(|value| [value]));
    }

    fn time(&mut self, name: &str, help: &str, figure: fn(&PoolSnapshot) -> Option<Duration>) {
        self.declare(name, kind_of(name), help);
        for (labels, pool) in &self.pools {
            if let Some(time) = figure(pool) {
                let _ = writeln!(self.text, "{name}{labels}}} {}", time.as_secs_f64());
            }
        }
    }

    /// One sample for each pool and each value of a second label.
    fn split<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        (key, values): (&str, [&str; N]),
        figures: fn(&PoolSnapshot) -> Option<[u64; N]>,
    ) {
        self.per_pool(name, help, values.map(|value| format!(",{}}}", label(key, value))), figures);
    }

    fn per_pool<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        endings: [String; N],
        figures: impl Fn(&PoolSnapshot) -> Option<[u64; N]>,
    ) {
        self.declare(name, kind_of(name), help);
        for (labels, pool) in &self.pools {
            for (ending, value) in endings.iter().zip(figures(pool).into_iter().flatten()) {
                sample(&mut self.text, [name, labels, ending], value);
            }
        }
    }

    fn histogram(&mut self, name: &str, help: &str, figures: fn(&PoolSnapshot) -> &Histogram) {
        self.declare(name, "histogram", help);
        let bounds = BUCKET_BOUNDS.iter().map(|&micros| seconds(micros).to_string()).chain(["+Inf".to_owned()]);
        let endings: Vec<_> = bounds.map(|bound| format!(",{}}}", label("le", &bound))).collect();
        for (labels, pool) in &self.pools {
            let histogram = figures(pool);
            let mut count = 0_u64;
            for (ending, &added) in endings.iter().zip(&histogram.buckets) {
                count = count.saturating_add(added);
                sample(&mut self.text, [name, "_bucket", labels, ending], count);
            }
            let _ = writeln!(self.text, "{name}_sum{labels}}} {}", seconds(histogram.sum_micros));
            sample(&mut self.text, [name, "_count", labels, "}"], count);
        }
    }

    fn declare(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }
}

fn sample<const N: usize>(text: &mut String, series: [&str; N], value: u64) {
    text.extend(series);
    text.push(' ');
    text.push_str(itoa::Buffer::new().format(value));
    text.push('\n');
}

fn kind_of(name: &str) -> &'static str {
    if name.ends_with("_total") { "counter" } else { "gauge" }
}

fn label(key: &str, value: &str) -> String {
    format!("{key}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}
