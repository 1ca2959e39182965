//! The heartbeat: requests that run too long, the slowlog, and stack traces.

use std::time::{Duration, SystemTime};

use super::policy::shutdown::{ECHO_TIME, LAST_CHANCE};
use super::workers::{Life, Worker};
use super::{ClientId, Master, Timer, WorkerId};
use crate::config::{Level, printable};
use crate::fastcgi::Failure;
use crate::log::line::{Frame, slow_entry};
use crate::protocol::scoreboard::Availability;
use crate::status::{ExitReason, Stage};
use crate::sys::time::Moment;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// A worker that has not picked up its request by then is not going to.
const PICKUP_TIME: Duration = Duration::from_secs(5);

/// Who waits for a worker's next stack trace.
#[derive(Default)]
pub struct Tracing {
    /// The last request that was found slow.
    slow_request: u64,
    for_slowlog: bool,
    expiring: Option<(u64, Failure)>,
    pub clients: Vec<ClientId>,
}

impl Tracing {
    pub fn expiry_reason(&self) -> ExitReason {
        match self.expiring {
            Some((_, Failure::Unavailable)) => ExitReason::Stop,
            Some((_, Failure::BadGateway)) => ExitReason::Ended,
            _ => ExitReason::Timeout,
        }
    }
}

impl Worker {
    /// As php-fpm describes a request in its warnings.
    fn describe_request(&self) -> String {
        let (scoreboard, name) = (&self.scoreboard, &self.recipe.config.name);
        let line = String::from_utf8_lossy(&scoreboard.request_line()).into_owned();
        format!(
            "[pool {name}] child {}, script '{}' (request: \"{} {line}\")",
            self.pid,
            scoreboard.script.lossy(),
            scoreboard.method.lossy()
        )
    }

    pub fn order_trace(&self) {
        self.scoreboard.order_trace();
        self.call_attention();
    }
}

impl Master {
    /// Runs again exactly when the next deadline can fall, and at least once a second.
    pub(super) fn heartbeat(&mut self) {
        let ids: Vec<_> = self
            .workers
            .iter()
            .filter(|(_, worker)| matches!(worker.life, Life::Serving | Life::Retiring))
            .map(|(id, _)| id)
            .collect();
        let deadlines = ids.into_iter().filter_map(|id| self.check_worker(id)).min();
        let limits = self
            .config
            .pools
            .iter()
            .flat_map(|pool| [pool.terminate_timeout, pool.slowlog.as_ref().map(|slowlog| slowlog.timeout)]);
        let for_new_requests = self.now + limits.flatten().fold(LONGEST_PAUSE, Duration::min);
        self.timers.set(
            Timer::Heartbeat,
            deadlines.map_or(for_new_requests, |next| next.min(for_new_requests)).max(self.now + SHORTEST_PAUSE),
        );
    }

    /// Acts on what is overdue, and gives the next deadline of the worker's request.
    fn check_worker(&mut self, id: WorkerId) -> Option<Moment> {
        let worker = &mut self.workers[id];
        if worker.job.is_some()
            && worker.scoreboard.availability() == Availability::Claimed
            && self.now - worker.handed_at > PICKUP_TIME
        {
            let (pool, text) = (worker.pool, format!("child {} does not pick up its request, terminating", worker.pid));
            self.complain_of(pool, Level::Warning, &text);
            self.kill(id, ExitReason::Timeout);
            return None;
        }
        let (request, started) = worker.scoreboard.running().filter(|_| worker.tracing.expiring.is_none())?;
        let (config, is_running, age) =
            (&worker.recipe.config, worker.scoreboard.stage() == Stage::Running, (self.now - started).as_secs_f64());
        let is_watched = is_running && worker.tracing.slow_request != request;
        let mut slow_at = config.slowlog.as_ref().filter(|_| is_watched).map(|slowlog| started + slowlog.timeout);
        let mut end_at =
            config.terminate_timeout.filter(|_| is_running || config.terminate_finished).map(|limit| started + limit);
        if slow_at.take_if(|deadline| self.now >= *deadline).is_some() {
            self.logs.say(
                Level::Warning,
                format!("{} executing too slow ({age:.6} sec), logging", worker.describe_request()),
            );
            (worker.tracing.slow_request, worker.tracing.for_slowlog) = (request, true);
            self.pools[worker.pool].ledger.slow_requests += 1;
            worker.order_trace();
        }
        if end_at.take_if(|deadline| self.now >= *deadline).is_some() {
            self.logs.say(
                Level::Warning,
                format!("{} execution timed out ({age:.6} sec), terminating", worker.describe_request()),
            );
            self.expire(id, request, Failure::Timeout);
        }
        [slow_at, end_at].into_iter().flatten().min()
    }

    /// Someone has sent the worker TERM. Unless that turns out to be part of a stop, it is ended within the moment.
    pub(super) fn on_terminated(&mut self, id: WorkerId) {
        if self.last_stop_signal.is_none_or(|signalled| self.now - signalled > ECHO_TIME) {
            self.timers.set_by(Timer::Terminated(id), self.now + ECHO_TIME);
        }
    }

    pub(super) fn end_terminated(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.get(id) else { return };
        if self.last_stop_signal.is_some_and(|signalled| self.now - signalled <= 2 * ECHO_TIME) {
            return;
        }
        match worker.scoreboard.running() {
            Some((request, _)) => {
                self.logs.say(Level::Warning, format!("{} was told to end, terminating", worker.describe_request()));
                self.expire(id, request, Failure::BadGateway);
                self.timers.set_by(Timer::Worker(id), self.now + LAST_CHANCE / 2);
                self.workers[id].is_overdue = true;
            }
            None => self.kill(id, ExitReason::Ended),
        }
    }

    /// Has the worker give its stack and answer its client. It is killed when it has, or a moment later in any case.
    pub(super) fn expire(&mut self, id: WorkerId, request: u64, failure: Failure) {
        let worker = &mut self.workers[id];
        worker.tracing.expiring = Some((request, failure));
        worker.scoreboard.order_expiry(request, failure);
        worker.call_attention();
        self.timers.set_by(Timer::Expiry(id), self.now + LAST_CHANCE / 2);
    }

    pub(super) fn enforce_expiry(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.get_mut(id) else { return };
        let running = worker.scoreboard.running().map(|(request, _)| request);
        if worker.scoreboard.has_expired()
            || running.is_some() && running == worker.tracing.expiring.map(|(request, _)| request)
        {
            worker.reason = Some(worker.tracing.expiry_reason());
            self.kill(id, ExitReason::Timeout);
        } else {
            worker.tracing.expiring = None;
        }
    }

    pub(super) fn on_trace(&mut self, id: WorkerId, frames: &[Frame], complete: bool) {
        let worker = &self.workers[id];
        let frames = &frames[..frames.len().min(worker.recipe.config.trace_depth)];
        if worker.tracing.expiring.is_some() && worker.scoreboard.has_expired() {
            for frame in frames {
                self.logs.say(
                    Level::Warning,
                    format!("[pool {}] child {} was in {frame}", worker.recipe.config.name, worker.pid),
                );
            }
        }
        self.finish_trace(id, frames, complete);
    }

    /// Gives a stack to all who wait for it.
    pub(super) fn finish_trace(&mut self, id: WorkerId, frames: &[Frame], complete: bool) {
        let worker = &mut self.workers[id];
        let (recipe, pid) = (worker.recipe.clone(), worker.pid);
        if let Some(log) = recipe.logs.slow.as_ref().filter(|_| std::mem::take(&mut worker.tracing.for_slowlog)) {
            let script = worker.scoreboard.script.lossy();
            self.logs.reopen_one(log);
            self.logs.write(
                log,
                &slow_entry(&self.logs.style, SystemTime::now(), &recipe.config.name, pid, &script, frames, complete),
            );
        }
        for client in std::mem::take(&mut worker.tracing.clients) {
            let worker = &self.workers[id];
            let age = worker.scoreboard.running().map(|(_, started)| (self.now - started).as_secs_f64());
            let mut text = format!("{} for {:.3} sec\n", printable(&worker.describe_request()), age.unwrap_or(0.0));
            text.extend(
                frames.iter().map(|frame| format!("{frame}\n")).chain((!complete).then(|| "+++ dump failed\n".into())),
            );
            self.add_trace(client, text);
        }
    }
}
