//! Gathers the figures for status pages, metrics and commands.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use super::pool::Standing;
use super::workers::{Life, Worker};
use super::{Master, PoolId};
use crate::config::Address;
use crate::status::{Overview, Phase, PoolSnapshot, Stage, WorkerSnapshot};
use crate::sys::memory::Gauge;
use crate::sys::socket;
use crate::sys::time::Moment;

/// php-fpm has had the field `memory peak` since this version.
const MEMORY_PEAK_SINCE: u32 = 80400;

impl Worker {
    fn snapshot(&self, now: Moment, wall_now: SystemTime, with_memory: bool) -> WorkerSnapshot {
        let scoreboard = &self.scoreboard;
        let (stage, started) = (scoreboard.stage(), Moment(scoreboard.started.load(Relaxed)));
        let is_idle = stage == Stage::Idle;
        let duration = if self.requests() == 0 {
            Duration::ZERO
        } else if is_idle {
            Moment(scoreboard.ended.load(Relaxed)) - started
        } else {
            now - started
        };
        let cpu = Duration::from_micros(scoreboard.last_cpu_micros.load(Relaxed));
        WorkerSnapshot {
            pid: self.pid,
            stage,
            draining: self.life != Life::Serving,
            started: wall_now - (now - self.born),
            requests: self.requests(),
            duration,
            method: scoreboard.method.lossy(),
            uri: scoreboard.uri.lossy(),
            query: scoreboard.query.lossy(),
            content_length: scoreboard.content_length.load(Relaxed),
            user: scoreboard.user.lossy(),
            script: scoreboard.script.lossy(),
            last_cpu_percent: if is_idle && !duration.is_zero() { 100.0 * cpu.div_duration_f64(duration) } else { 0.0 },
            last_memory: if is_idle { scoreboard.last_memory.load(Relaxed) } else { 0 },
            private_memory: with_memory.then(|| Gauge::open(self.pid).ok()?.read()).flatten().unwrap_or(0),
        }
    }
}

impl Master {
    /// Reading each worker's memory takes three system calls, so only those who show it ask for it.
    pub(super) fn snapshot(&self, id: PoolId, with_memory: bool) -> PoolSnapshot {
        let (pool, now, taken) = (&self.pools[id], Moment::now(), SystemTime::now());
        let (config, ledger, tenant) = (pool.config(), &pool.ledger, &self.tenants[pool.recipe.tenant]);
        let (mut totals, mut accepted, mut peak_memory, mut workers) =
            (ledger.totals, ledger.accepted, ledger.peak_memory, Vec::new());
        for (_, worker) in self.workers_of(id) {
            worker.scoreboard.add_to(&mut totals);
            accepted = accepted.saturating_add(worker.requests());
            peak_memory = peak_memory.max(worker.scoreboard.peak_memory.load(Relaxed));
            if worker.life == Life::Serving || worker.life == Life::Retiring && worker.is_active() {
                workers.push(worker.snapshot(now, taken, with_memory));
            }
        }
        let is_tcp = |address: &Address| !matches!(address, Address::Unix(_));
        let mut snapshot = PoolSnapshot {
            name: config.name.clone(),
            kind: config.kind.name().into(),
            mode: config.pm.mode.name().into(),
            listen: config.listen.as_ref().map(|listen| listen.address.to_string()),
            started: taken - (now - pool.started),
            taken,
            max_children: config.pm.max_children,
            accepted,
            queue: pool.queue.len(),
            max_queue: ledger.max_queue.max(pool.queue.len()),
            backlog: pool
                .listener
                .as_ref()
                .filter(|listener| is_tcp(&listener.address))
                .and_then(socket::tcp_backlog)
                .unwrap_or(0),
            max_active: ledger.max_active,
            max_children_reached: ledger.max_children_reached,
            slow_requests: ledger.slow_requests,
            memory_peak: (tenant.facts.version_id >= MEMORY_PEAK_SINCE).then_some(peak_memory),
            wedged: self.why_wedged(id),
            totals,
            exits: ledger.exits,
            opcache: tenant.opcache,
            workers,
        };
        // The master samples this, and a lone short request can fall between its looks.
        snapshot.max_active =
            snapshot.max_active.max(snapshot.active()).max(usize::from(totals.running.sum_micros > 0));
        snapshot
    }

    pub(super) fn why_wedged(&self, id: PoolId) -> Option<String> {
        let pool = &self.pools[id];
        let has_serving = self.workers_of(id).any(|(_, worker)| worker.life == Life::Serving);
        if pool.backoff.persistent_failure().is_some() && !has_serving {
            return Some("no worker can be started".into());
        }
        let finishes =
            self.workers_of(id).filter(|(_, worker)| worker.requests() > 0).map(|(_, worker)| worker.idle_since());
        let last_finish = finishes.fold(pool.ledger.last_finish, Moment::max);
        let waiting_since = pool.waiting_since.filter(|&since| !pool.queue.is_empty() || last_finish < since)?;
        let stuck_for = self.now - waiting_since.max(last_finish);
        (stuck_for >= pool.config().status.wedged_after)
            .then(|| format!("requests are waiting, and none has finished for {} s", stuck_for.as_secs()))
    }

    /// The pools in force, in the order of the configuration.
    pub(super) fn listed_pools(&self) -> impl Iterator<Item = PoolId> {
        let ids = self.config.pools.iter().filter_map(|pool| self.pools_by_name.get(&pool.name).copied());
        ids.filter(|&id| self.pools.get(id).is_some_and(|pool| pool.standing != Standing::Pending))
    }

    pub(super) fn overview(&self, only: Option<PoolId>, with_memory: bool) -> Overview {
        let pools = self.listed_pools().filter(|&id| only.is_none_or(|only| only == id));
        Overview {
            pid: std::process::id() as i32,
            started: self.started.wall_time(),
            phase: match (self.is_stopping(), self.on_ready.is_some()) {
                (true, _) => Phase::Stopping,
                (false, true) => Phase::Starting,
                (false, false) => Phase::Serving,
            },
            reloads_succeeded: self.reloads_succeeded,
            reloads_failed: self.reloads_failed,
            dropped_log_lines: self.logs.dropped_lines(),
            pools: pools.map(|id| self.snapshot(id, with_memory)).collect(),
        }
    }
}
