//! What follows when a worker has gone: its request, its slots, its replacement and the line in the log.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_bytes::ByteBuf;

use super::connections::State;
use super::dispatch::Answered;
use super::policy::backoff::INFANCY;
use super::policy::reloads::Scope;
use super::pool::Job;
use super::workers::Worker;
use super::{ConnectionId, Master, PoolId, StartFailure, TenantId, Timer, WorkerId};
use crate::config::{Level, Mode};
use crate::fastcgi::{Failure, Params};
use crate::protocol::scoreboard::{Availability, COUNTED, Reply};
use crate::protocol::slot_table::Hold;
use crate::protocol::{Disposition, TaskErrorKind};
use crate::status::ExitReason;
use crate::sys::process::{self, Process};
use crate::sys::signal::Signal;
use crate::sys::socket;
use crate::sys::time::Moment;

/// More than a channel can hold.
const LAST_REPORTS: usize = 1024;
/// How long an exit status is waited for.
pub const STATUS_TIME: Duration = Duration::from_secs(5);

/// A process that has gone, whose exit status may yet come.
pub struct Departed {
    /// As in `[pool www] child 12`.
    pub name: String,
    pub tenant: TenantId,
    pub pool: Option<PoolId>,
    pub born: Moment,
    pub left: Moment,
    /// The master wanted it gone, so its exit is no news.
    pub expected: bool,
}

impl Master {
    pub(super) fn bury(&mut self, id: WorkerId) {
        // Whatever else is true of it, it must not go on using what is now given to others.
        if let Some(process) = &self.workers[id].process {
            let whole_group = !self.workers[id].recipe.config.kind.runs_php();
            if whole_group { process.signal_group(Signal::SIGKILL) } else { _ = process.signal(Signal::SIGKILL) }
        }
        self.hear(id, LAST_REPORTS);
        self.forget_tasks(id);
        std::mem::take(&mut self.workers[id].outputs).into_iter().for_each(|output| self.close_output(output));
        self.finish_trace(id, &[], false);
        let Some(mut worker) = self.workers.remove(id) else { return };
        self.fds.forget(&worker.channel);
        [Timer::Worker(id), Timer::Expiry(id), Timer::Await(id)]
            .into_iter()
            .for_each(|timer| self.timers.cancel(timer));
        self.pools[worker.pool].workers.retain(|&other| other != id);
        self.rescue_work(&mut worker);
        self.account_for(&worker);
        self.release_tenant(worker.recipe.tenant);
        if self.is_stopping() && self.workers.is_empty() {
            self.timers.set(Timer::Stop, self.now);
        }
        if !worker.has_taken_leave {
            self.repeat_events(worker.pool);
        }
        self.touch(worker.pool);
        self.starved.clone().into_iter().for_each(|pool| self.touch(pool));
    }

    /// Answers the request that the worker had begun, and puts back what it had not.
    fn rescue_work(&mut self, worker: &mut Worker) {
        let (pool, scoreboard) = (worker.pool, &worker.scoreboard);
        let timed_out = worker.reason == Some(ExitReason::Timeout);
        let failure = match scoreboard.failure.load(Relaxed) {
            503 => Failure::Unavailable,
            _ if timed_out => Failure::Timeout,
            _ => Failure::BadGateway,
        };
        let mut connection = None;
        match worker.job.take() {
            Some(unread) if scoreboard.availability() == Availability::Claimed => {
                if let Job::Request(id) = unread.job
                    && let State::Handed(begin) = self.connections[id].state
                {
                    self.connections[id].state = State::Queued(begin);
                }
                self.pools[pool].queue.push_front(unread);
            }
            Some(handed) => match handed.job {
                Job::Request(id) => connection = Some(id),
                Job::Task(task) if timed_out => {
                    self.fail_task(task, TaskErrorKind::Timeout.because("the task ran too long and was ended"))
                }
                Job::Task(task) => {
                    self.fail_task(task, TaskErrorKind::Crashed.because("the task's worker ended before the task did"))
                }
            },
            None => {}
        }
        for (slot, _) in self.pools[pool].direct.as_ref().map(|direct| direct.occupied()).unwrap_or_default() {
            let hold = self.pools[pool].direct.as_ref().and_then(|direct| direct.table.hold_of(slot, worker.serial));
            match hold.and_then(|hold| Some((hold, self.seize(pool, slot)?))) {
                Some((Hold::Claimed, id)) => self.await_input(id),
                Some((Hold::Reading, id)) => {
                    connection.replace(id).into_iter().for_each(|other| self.close_connection(other))
                }
                None => {}
            }
        }
        let outcome = scoreboard.outcome.load(Relaxed);
        if let Some((_, started)) = scoreboard.running().filter(|_| outcome != COUNTED) {
            let mut params = Params::default();
            let texts = [
                ("REQUEST_METHOD", scoreboard.method.get()),
                ("SCRIPT_NAME", scoreboard.uri.get()),
                ("QUERY_STRING", scoreboard.query.get()),
            ];
            let length = scoreboard.content_length.load(Relaxed).to_string().into_bytes();
            for (name, value) in
                texts.into_iter().chain([("SCRIPT_FILENAME", scoreboard.script.get()), ("CONTENT_LENGTH", length)])
            {
                params.set(name.as_bytes(), &value);
            }
            params.set(b"REQUEST_URI", &scoreboard.request_line());
            let (status, pid, waited, ran) = (
                if outcome == 0 { failure as u16 } else { outcome as u16 },
                worker.pid,
                Duration::ZERO,
                self.now - started,
            );
            self.record(pool, &worker.recipe, Answered { status, params: &params, connection, pid, waited, ran });
        }
        if let Some(id) = connection {
            self.conclude(id, worker, failure);
        }
    }

    /// Sends the reply that the worker could not, and keeps the connection if it is still in step.
    fn conclude(&mut self, id: ConnectionId, worker: &Worker, failure: Failure) {
        let scoreboard = &worker.scoreboard;
        let (bytes, length) = scoreboard.failure_reply(failure, scoreboard.is_reusable());
        let is_answered = match scoreboard.reply() {
            Reply::Unsent => socket::send(&self.connections[id].fd, &bytes[..length]).ok() == Some(length),
            Reply::Ended => true,
            Reply::NoRequest | Reply::Started => false,
        };
        let disposition = match (is_answered, scoreboard.is_reusable()) {
            (true, true) => Disposition::Keep(ByteBuf::new()),
            (true, false) => Disposition::Linger,
            (false, _) => Disposition::Close,
        };
        self.take_back(id, disposition);
    }

    fn account_for(&mut self, worker: &Worker) {
        let (pool, scoreboard) = (&mut self.pools[worker.pool], &worker.scoreboard);
        let reason = worker.reason.unwrap_or(ExitReason::Crash);
        let ledger = &mut pool.ledger;
        scoreboard.add_to(&mut ledger.totals);
        ledger.count_accepted(worker.requests());
        ledger.peak_memory = ledger.peak_memory.max(scoreboard.peak_memory.load(Relaxed));
        ledger.last_finish = ledger.last_finish.max(Moment(scoreboard.ended.load(Relaxed)).min(self.now));
        ledger.exits[reason as usize] += 1;

        let expected = matches!(reason, ExitReason::Idle | ExitReason::Reload | ExitReason::Stop);
        if !expected && worker.counts() {
            pool.replacements += 1;
            pool.owed += usize::from(!matches!(pool.config().pm.mode, Mode::Ondemand { .. }));
        }
        if worker.pid != 0 {
            let (name, tenant) =
                (format!("[pool {}] child {}", worker.recipe.config.name, worker.pid), worker.recipe.tenant);
            self.departed.insert(
                worker.pid,
                Departed { name, tenant, pool: Some(worker.pool), born: worker.born, left: self.now, expected },
            );
        }
        // A request that crashes its worker is no failure to start, or any client could slow the pool down.
        let has_worked = worker.has_booted && (worker.requests() > 0 || self.now - worker.born >= INFANCY);
        if has_worked && !worker.is_trial {
            pool.backoff.succeed();
        } else if !expected && !worker.outdated {
            let reason = worker.last_error.clone().unwrap_or_else(|| "a worker ended as it started".into());
            self.fail_start(worker.pool, worker.is_trial, reason);
        }
    }

    /// A worker could not be started. That fails the generation on trial, or slows the next attempt.
    pub(super) fn fail_start(&mut self, id: PoolId, is_trial: bool, reason: String) {
        let Some(pool) = self.pools.get_mut(id) else { return };
        if let Some(trial) = pool.trial.as_ref().filter(|_| is_trial) {
            let text = format!("[pool {}] {reason}", trial.config.name);
            return self.note_trial_failure(text, StartFailure::Php);
        }
        pool.backoff.fail(self.now, reason);
        self.timers.set_by(Timer::Settle(id), pool.backoff.wait_until(self.now).unwrap_or(self.now));
        if let Some(reason) = pool.backoff.persistent_failure().map(str::to_owned) {
            // Even an ondemand pool keeps trying, so that it finds out when it is well again.
            pool.owed = pool.owed.max(1);
            self.complain_of(id, Level::Error, &format!("workers keep failing to start, trying again later: {reason}"));
            if !self.workers_of(id).any(|(_, worker)| worker.has_booted) {
                self.turn_all_away(id, "found no worker that could start");
            }
        }
    }

    /// Collects the master's own children: managers, helpers, and whatever has been orphaned.
    pub(super) fn reap(&mut self) {
        while let Some((pid, status)) = process::reap(true) {
            if status.stopped_signal().is_none() {
                self.on_exit_status(None, pid, status);
            } else if self.tenant_managed_by(pid).is_some() {
                // Its workers share its user, so they can stop it.
                Process::own_child(pid).signal(Signal::SIGCONT);
            }
        }
    }

    /// `witness` is the tenant whose manager reports the exit, which it may do only for its own workers.
    pub(super) fn on_exit_status(&mut self, witness: Option<TenantId>, pid: i32, status: ExitStatus) {
        let may_tell = |tenant| witness.is_none_or(|witness| witness == tenant);
        if !self.departed.contains_key(&pid) {
            let worker = self
                .workers
                .iter()
                .find(|(_, worker)| worker.pid == pid && worker.process.is_some() && may_tell(worker.recipe.tenant));
            match (worker.map(|(id, _)| id), self.tenant_managed_by(pid).filter(|_| witness.is_none())) {
                (Some(worker), _) => self.bury(worker),
                (_, Some(tenant)) => self.lose_manager(tenant, &format!("exited {}", process::describe_exit(status))),
                _ => {
                    return self
                        .logs
                        .say(Level::Debug, format!("unknown child ({pid}) exited {}", process::describe_exit(status)));
                }
            }
        }
        if !self.departed.get(&pid).is_some_and(|departed| may_tell(departed.tenant)) {
            return;
        }
        let Some(Departed { name, pool, born, left, expected, .. }) = self.departed.remove(&pid) else { return };
        let level = match (expected || self.is_stopping(), status.success()) {
            (true, _) => Level::Debug,
            (false, true) => Level::Notice,
            (false, false) => Level::Warning,
        };
        let (how, age) = (process::describe_exit(status), (left - born).as_secs_f64());
        self.logs.say(level, format!("{name} exited {how} after {age:.6} seconds from start"));
        if let Some(pool) = pool.filter(|_| matches!(status.signal(), Some(libc::SIGSEGV | libc::SIGBUS))) {
            self.count_crash(pool);
        }
    }

    fn count_crash(&mut self, id: PoolId) {
        let (Some(pool), Some((threshold, interval))) = (self.pools.get_mut(id), self.config.global.emergency_restart)
        else {
            return;
        };
        if pool.crashes.note(self.now, threshold, interval) {
            let (name, seconds) = (pool.config().name.clone(), interval.as_secs());
            let text = format!(
                "failed processes threshold ({threshold} in {seconds} sec) is reached, initiating reload of pool {name}"
            );
            self.logs.say(Level::Warning, text);
            self.request_reload(Scope::Renew(name), None);
        }
    }
}
