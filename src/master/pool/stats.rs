//! A pool's figures for status pages, metrics and commands.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use super::queue::Queue;
use super::recent::{Counts, Window};
use super::worker::Worker;
use super::workers::Workers;
use crate::fastcgi::Params;
use crate::log::access::Outcome;
use crate::master::ctx::Ctx;
use crate::master::generation::Generation;
use crate::protocol::scoreboard;
use crate::status::{ExitReason, PoolSnapshot, Stage, Totals, WorkerSnapshot};
use crate::sys::memory::Gauge;
use crate::sys::time::Moment;

/// php-fpm has had the field `memory peak` since this version.
const MEMORY_PEAK_SINCE: u32 = 80400;
/// A shorter wait, such as that for a fork, is not worth remembering.
const NOTABLE_WAIT: Duration = Duration::from_millis(250);

/// What the scoreboards of the living workers do not hold.
pub struct Stats {
    pub slow_requests: u64,
    pub shed_requests: u64,
    /// Of the workers that have gone.
    cpu_time: Duration,
    /// It is worked out once, since readers take a change in it for a restart.
    started: SystemTime,
    accepted: u64,
    max_queue: usize,
    max_active: usize,
    peak_memory: u64,
    last_finish: Moment,
    /// Since when requests have been waiting or turned away, without a worker coming free.
    waiting_since: Option<Moment>,
    totals: Totals,
    exits: [u64; ExitReason::ALL.len()],
    limit_reached: u64,
    /// Requests have had to wait for `pm.max_children`, and no worker has been idle since.
    is_at_limit: bool,
    window: Window,
}

/// Reading a worker's memory and CPU time takes system calls, so only those who show them ask for them.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Basic,
    Full,
}

impl Stats {
    pub fn new(now: Moment) -> Self {
        Self {
            slow_requests: 0,
            shed_requests: 0,
            cpu_time: Duration::ZERO,
            started: now.wall_time(),
            accepted: 0,
            max_queue: 0,
            max_active: 0,
            peak_memory: 0,
            last_finish: Moment::default(),
            waiting_since: None,
            totals: Totals::default(),
            exits: [0; _],
            limit_reached: 0,
            is_at_limit: false,
            window: Window::default(),
        }
    }

    /// For a request that no worker has begun.
    pub fn count_accepted(&mut self) {
        self.accepted = self.accepted.saturating_add(1);
    }

    pub fn count_cpu(&mut self, time: Duration) {
        self.cpu_time = self.cpu_time.saturating_add(time);
    }

    /// Counts a request that no worker has counted, and writes its line in the access log.
    pub fn record(&mut self, params: &Params, outcome: Outcome, generation: &Generation, ctx: &mut Ctx) {
        scoreboard::count_into(&mut self.totals, outcome.status, outcome.waited, outcome.duration);
        let Some((log, lines)) = &generation.logs.access else { return };
        let (parent_pid, mut line) = (std::process::id() as i32, Vec::new());
        let pid = if outcome.pid == 0 { parent_pid } else { outcome.pid };
        let outcome =
            Outcome { pid, parent_pid, script: params.get(b"SCRIPT_FILENAME").unwrap_or_default(), ..outcome };
        lines.write(params, &outcome, &ctx.logs.style.zone, generation.log_format, &mut line);
        if !line.is_empty() {
            ctx.logs.write(log, &line);
        }
    }

    pub fn note_load(&mut self, workers: &Workers, queue: &Queue, most_workers: usize, now: Moment) {
        let active = workers.active().count();
        self.max_queue = self.max_queue.max(queue.len());
        self.max_active = self.max_active.max(active);
        self.waiting_since = match queue.front() {
            Some(oldest) => self.waiting_since.or(Some(oldest.since)),
            None => self.waiting_since.filter(|_| active > 0 && active == workers.len()),
        };
        if queue.front().is_some_and(|oldest| now - oldest.since >= NOTABLE_WAIT) {
            self.window.note_queue(queue.len());
        }
        if queue.is_empty() {
            self.is_at_limit &= active == workers.len();
        } else if !self.is_at_limit {
            let census = workers.census();
            let is_unprovided = census.idle == 0 && queue.len() > census.booting;
            self.is_at_limit = is_unprovided && census.total >= most_workers;
            self.limit_reached += u64::from(self.is_at_limit);
        }
    }

    /// Once a second.
    pub fn note_round(&mut self, workers: &Workers, now: Moment) {
        let mut replies = self.totals.replies;
        for worker in workers.iter() {
            worker.child.scoreboard.add_replies_to(&mut replies);
        }
        self.window.end_round(self.counts(replies), now);
    }

    fn counts(&self, replies @ [.., failed_replies]: [u64; 5]) -> Counts {
        Counts {
            replies: replies.into_iter().fold(0, u64::saturating_add),
            failed_replies,
            crashes: self.exits[ExitReason::Crash as usize],
            timeouts: self.exits[ExitReason::Timeout as usize],
            memory_kills: self.exits[ExitReason::OutOfMemory as usize],
        }
    }

    pub fn note_exit(&mut self, worker: &Worker, now: Moment) {
        let scoreboard = &worker.child.scoreboard;
        scoreboard.add_to(&mut self.totals);
        self.count_cpu(worker.child.cpu_time());
        self.accepted = self.accepted.saturating_add(worker.requests());
        self.peak_memory = self.peak_memory.max(scoreboard.peak_memory.load(Relaxed));
        self.last_finish = self.last_finish.max(Moment(scoreboard.ended.load(Relaxed)).min(now));
        self.exits[worker.exit_reason() as usize] += 1;
    }

    /// For how long requests have been waiting while none has finished.
    pub fn stuck_for(&self, workers: &Workers, queue: &Queue, now: Moment) -> Option<Duration> {
        let finishes = workers.iter().filter(|worker| worker.requests() > 0).map(Worker::idle_since);
        let last_finish = finishes.fold(self.last_finish, Moment::max);
        let waiting_since = self.waiting_since.filter(|&since| !queue.is_empty() || last_finish < since)?;
        Some(now - waiting_since.max(last_finish))
    }

    /// The fields that other parts of the pool know are left empty.
    pub fn snapshot(&self, generation: &Generation, workers: &Workers, detail: Detail, now: Moment) -> PoolSnapshot {
        let (config, taken) = (&generation.config, SystemTime::now());
        let (mut totals, mut accepted, mut peak_memory) = (self.totals, self.accepted, self.peak_memory);
        let mut cpu_time = self.cpu_time;
        for worker in workers.iter() {
            if detail == Detail::Full {
                worker.child.read_cpu_time();
            }
            cpu_time = cpu_time.saturating_add(worker.child.cpu_time());
            worker.child.scoreboard.add_to(&mut totals);
            accepted = accepted.saturating_add(worker.requests());
            peak_memory = peak_memory.max(worker.child.scoreboard.peak_memory.load(Relaxed));
        }
        let shown = workers.iter().filter(|it| it.is_serving() || it.life().is_at_work() && it.is_active());
        let mut snapshot = PoolSnapshot {
            name: config.name.clone(),
            kind: config.kind.name().into(),
            mode: config.pm.mode.name().into(),
            listen: config.listen.as_ref().map(|listen| listen.address.to_string()),
            started: self.started,
            taken,
            max_children: config.pm.max_children,
            accepted,
            queue: 0,
            max_queue: self.max_queue,
            queue_capacity: 0,
            queue_wait: Duration::ZERO,
            max_active: self.max_active,
            max_children_reached: 0,
            limit_reached: self.limit_reached,
            slow_requests: self.slow_requests,
            shed_requests: self.shed_requests,
            held_by: None,
            memory_peak: (generation.runtime.facts.borrow().version_id >= MEMORY_PEAK_SINCE).then_some(peak_memory),
            cpu_time,
            group: None,
            wedged: None,
            totals,
            exits: self.exits,
            recent: self.window.up_to(self.counts(totals.replies)),
            opcache: generation.runtime.opcache.borrow().figures,
            workers: shown.map(|worker| snapshot_of(worker, detail, now, taken)).collect(),
        };
        // The master samples this, and a lone short request can fall between its looks.
        snapshot.max_active = self.max_active.max(snapshot.active()).max(usize::from(totals.running.sum_micros > 0));
        snapshot
    }
}

fn snapshot_of(worker: &Worker, detail: Detail, now: Moment, wall_now: SystemTime) -> WorkerSnapshot {
    let (scoreboard, pid) = (&worker.child.scoreboard, worker.child.pid());
    let stage = scoreboard.stage();
    let is_idle = stage == Stage::Idle;
    let end = if is_idle { Moment(scoreboard.ended.load(Relaxed)) } else { now };
    let duration = end - Moment(scoreboard.started.load(Relaxed));
    let cpu = Duration::from_micros(scoreboard.last_cpu_micros.load(Relaxed));
    let read_memory = || Gauge::open(pid).ok()?.read();
    WorkerSnapshot {
        pid,
        stage,
        draining: !worker.is_serving(),
        started: wall_now - (now - worker.child.born),
        requests: worker.requests(),
        duration,
        method: scoreboard.method.lossy(),
        uri: scoreboard.uri.lossy(),
        query: scoreboard.query.lossy(),
        content_length: scoreboard.content_length.load(Relaxed),
        user: scoreboard.user.lossy(),
        script: scoreboard.script.lossy(),
        shown_path: scoreboard.shown_path(),
        shown_script: scoreboard.script.shown(),
        last_cpu_percent: if is_idle && !duration.is_zero() { 100.0 * cpu.div_duration_f64(duration) } else { 0.0 },
        last_memory: if is_idle { scoreboard.last_memory.load(Relaxed) } else { 0 },
        private_memory: (detail == Detail::Full).then(read_memory).flatten().unwrap_or(0),
    }
}
