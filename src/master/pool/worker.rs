//! One worker as the master sees it. What it reports is checked, and a report that makes no sense ends it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::child::Child;
use super::life::{self, Action, Activity, BOOT_TIME, Life};
use super::orders::Orders;
use super::timeouts::{Alarm, EXPIRY_TIME, Timeouts};
use super::trace::Tracing;
use crate::config::{Kind, Level};
use crate::fastcgi::Failure;
use crate::log::line::Frame;
use crate::log::line::escape::Escape;
use crate::master::budget::Lease;
use crate::master::ctx::{Ctx, ECHO_TIME, earliest};
use crate::master::event::{Departed, Event, Expectation};
use crate::master::host::Target;
use crate::master::ids::{ClientId, Owner};
use crate::master::tenant::opcache::{CacheAtBoot, Staleness};
use crate::protocol::TaskErrorKind::{Failed, Refused};
use crate::protocol::claim::Availability;
use crate::protocol::slot_table::Slot;
use crate::protocol::{
    Admission, Attachment, DirectPath, Disposition, EXIT_TIME, NoMessage, Order, Report, TaskError, TaskResult,
};
use crate::status::{ExitReason, OpcacheUse, table};
use crate::sys::Context;
use crate::sys::child::Process;
use crate::sys::memory::Gauge;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;

/// The longest text that a worker can put into the log in one report, and into a task's error.
const MAX_TEXT: usize = 64 * 1024;
const MAX_TASK_ERROR: usize = 4096;
/// More than a channel can hold.
pub const LAST_REPORTS: usize = 1024;

pub struct Worker {
    pub child: Child,
    pub orders: Orders,
    /// Its number within its generation, which a replacement takes over.
    pub position: usize,
    /// Whether it has been given the ready set.
    pub goes_direct: bool,
    /// Among the old and new workers of its pool.
    pub place: Option<Lease>,
    life: Life,
    role: Role,
    /// Until when it puts off its exit.
    lingers_until: Option<Moment>,
    timeouts: Timeouts,
    tracing: Tracing,
    cache_at_boot: Option<CacheAtBoot>,
    history: History,
}

enum Role {
    Candidate,
    /// It counts against `pm.max_children` and `process.max`.
    Current(#[expect(dead_code, reason = "holding it is what counts")] Lease),
    /// Its generation or its manager has been replaced.
    Outdated,
}

/// What will explain its end.
#[derive(Default)]
pub struct History {
    pub admitted: Option<Moment>,
    has_taken_leave: bool,
    pub reason: Option<ExitReason>,
    last_error: Option<String>,
}

/// A report for the worker's owner to act on.
pub enum Heard {
    Nothing,
    /// One that concerned the worker alone.
    Handled,
    Booted,
    Release {
        slot: Option<Slot>,
        disposition: Disposition,
    },
    Adopt {
        connection: Attachment,
        disposition: Disposition,
        has_spoken: bool,
    },
    Fetch(Slot),
    Mute(Slot),
    Status,
    Gone,
}

/// What keeping a worker to its deadlines has shown.
#[derive(Default)]
pub struct Findings {
    pub is_slow: bool,
    pub is_given_up: bool,
}

impl Worker {
    pub fn new(child: Child, position: usize, ctx: &Ctx) -> Self {
        let role =
            if child.owner == Owner::Trial { Role::Candidate } else { Role::Current(ctx.budget.workers.lease()) };
        Self {
            child,
            orders: Orders::default(),
            position,
            goes_direct: false,
            place: None,
            life: Life::Forking,
            role,
            lingers_until: None,
            timeouts: Timeouts::default(),
            tracing: Tracing::default(),
            cache_at_boot: None,
            history: History::default(),
        }
    }

    pub fn life(&self) -> Life {
        self.life
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn is_serving(&self) -> bool {
        self.life == Life::Serving
    }

    pub fn is_current(&self) -> bool {
        matches!(self.role, Role::Current(_))
    }

    pub fn is_free(&self) -> bool {
        self.is_serving() && !self.orders.has_job() && self.child.scoreboard.availability.is_waiting()
    }

    pub fn is_active(&self) -> bool {
        self.orders.has_job() || self.child.scoreboard.running().is_some()
    }

    pub fn requests(&self) -> u64 {
        self.child.scoreboard.requests.load(Relaxed)
    }

    pub fn idle_since(&self) -> Moment {
        Moment(self.child.scoreboard.ended.load(Relaxed)).max(self.history.admitted.unwrap_or(self.child.born))
    }

    pub fn staleness(&self) -> Staleness {
        let cache = self.cache_at_boot.as_ref().filter(|_| self.is_serving() && self.is_current());
        cache.map_or(Staleness::Fresh, |cache| self.child.generation.runtime.opcache.borrow().staleness(cache))
    }

    pub fn deadline(&self, now: Moment) -> Option<Moment> {
        if !self.life.is_at_work() {
            return self.life.deadline();
        }
        let of_request = self.timeouts.deadline(&self.child.scoreboard, &self.child.generation.config, now);
        earliest([self.life.deadline(), self.lingers_until, of_request, self.orders.deadline(&self.child, now)])
    }

    /// Says whether there is a process. If not, the worker is to be buried.
    pub fn on_forked(&mut self, outcome: Result<Process, String>, ctx: &mut Ctx) -> bool {
        let heard = outcome.and_then(|process| {
            self.child.process = Some(process);
            self.child.is_in_group = ctx.groups.place(&self.child.generation.config, process);
            self.child.report_to(self.child.owner).context(|| "cannot wait for a worker's reports".into())
        });
        self.apply(life::Event::Forked, ctx);
        let has_limit = self.child.generation.config.quota.processes.is_some();
        self.history.last_error =
            heard.err().map(|error| if has_limit { error + "; see limit.processes" } else { error });
        self.history.last_error.is_none()
    }

    /// Makes a candidate a member of a pool.
    pub fn join(&mut self, owner: Owner, ctx: &Ctx) {
        self.role = Role::Current(ctx.budget.workers.lease());
        // Its descriptors are being waited for already, so this takes no system call.
        let _ = self.child.report_to(owner);
    }

    pub fn fail(&mut self, error: String, ctx: &mut Ctx) {
        self.history.last_error = Some(error);
        self.kill(ExitReason::Crash, ctx);
    }

    pub fn admit(&mut self, direct: Option<DirectPath>, ctx: &mut Ctx) {
        let gauge = self.child.generation.config.pm.max_memory.and_then(|_| Gauge::open(self.child.pid()).ok());
        let gauge = gauge.map(|gauge| std::os::fd::OwnedFd::from(gauge.0).into());
        self.apply(life::Event::Admitted, ctx);
        (self.history.admitted, self.goes_direct) = (Some(ctx.now), direct.is_some());
        self.child.scoreboard.availability.set(Availability::OnChannel);
        self.answer(&Order::Admit(Admission { gauge, direct }), ctx);
    }

    /// A worker waits for each answer before it asks again, so its channel cannot be full.
    pub fn answer(&mut self, answer: &Order, ctx: &mut Ctx) {
        if self.child.channel.send(answer).is_err() {
            self.kill(ExitReason::Crash, ctx);
        }
    }

    /// Makes a waiting worker look at its scoreboard and the slot table again, and says whether it was waiting.
    pub fn nudge(&mut self, ctx: &mut Ctx) -> bool {
        self.orders.send(&Order::Resume, &self.child, ctx).is_ok()
    }

    pub fn order_trace(&mut self, client: ClientId, ctx: &mut Ctx) {
        self.tracing.order(Some(client), &self.child, ctx);
    }

    /// Marks it for replacement. It serves on until it is retired.
    pub fn outdate(&mut self, ctx: &mut Ctx) {
        self.role = Role::Outdated;
        if self.life.is_starting() {
            self.kill(ExitReason::Reload, ctx);
        }
    }

    /// Lets it finish what it has, and gives it nothing more.
    pub fn retire(&mut self, reason: ExitReason, drain_timeout: Duration, ctx: &mut Ctx) {
        let mut event = life::Event::Drain(drain_timeout);
        if self.is_serving() {
            self.child.scoreboard.order_retirement();
            // Only the claim shows that it is idle: until then it can still take a request from the ready set.
            if self.nudge(ctx) {
                event = life::Event::Leave(EXIT_TIME);
            }
        }
        self.history.reason.get_or_insert(reason);
        self.apply(event, ctx);
    }

    /// Retires one that a reload has replaced. If it is idle and runs no script of its own, it exits in its turn.
    pub fn make_way(&mut self, drain_timeout: Duration, ctx: &mut Ctx) {
        let is_ordinary = self.child.generation.config.kind == Kind::Php;
        let may_linger = is_ordinary && self.is_free() && ctx.budget.process_max.is_none();
        self.child.scoreboard.lingers.store(may_linger.into(), SeqCst);
        self.retire(ExitReason::Reload, drain_timeout, ctx);
        if may_linger && matches!(self.life, Life::Exiting { .. }) {
            self.lingers_until = Some(ctx.budget.schedule_exit(ctx.now));
        } else {
            // It has taken a request after all, and an order now could pass for the answer to a question.
            self.child.scoreboard.lingers.store(0, SeqCst);
        }
    }

    pub fn hurry_exit(&mut self) {
        if self.lingers_until.take().is_some() {
            self.child.scoreboard.lingers.store(0, SeqCst);
            let _ = self.child.channel.send(&Order::Resume);
        }
    }

    /// Ends it, and its request's subprocesses.
    pub fn kill(&mut self, reason: ExitReason, ctx: &mut Ctx) {
        self.history.reason.get_or_insert(reason);
        self.apply(life::Event::Kill, ctx);
    }

    /// Has it give its stack and answer its client. It is killed when it has, or a moment later in any case.
    pub fn expire(&mut self, request: u64, failure: Failure, ctx: &mut Ctx) {
        self.timeouts.expire(request, failure, ctx.now);
        self.child.scoreboard.order_expiry(request, failure);
        self.child.call_attention(ctx);
    }

    fn kill_for_expiry(&mut self, ctx: &mut Ctx) {
        self.history.reason = Some(self.timeouts.expiry_reason());
        self.apply(life::Event::Kill, ctx);
    }

    /// False if it is given up.
    fn apply(&mut self, event: life::Event, ctx: &mut Ctx) -> bool {
        let pid = self.child.pid();
        match self.life.on(event, ctx.now) {
            None => return true,
            Some(Action::GiveUp) => return false,
            Some(Action::ExpireRequest) => {
                let text = format!("child {pid} is still busy after pm.drain_timeout, terminating");
                self.child.generation.say(Level::Warning, &text, ctx);
                let request = self.child.scoreboard.request.number().unwrap_or(0);
                self.expire(request, Failure::Timeout, ctx);
                return true;
            }
            Some(Action::KillForSlowBoot) => {
                let seconds = BOOT_TIME.as_secs();
                self.history.last_error = Some(format!("child {pid} did not boot within {seconds} seconds"));
            }
            Some(Action::KillForSlowExit) => _ = self.history.reason.get_or_insert(ExitReason::Timeout),
            Some(Action::Kill) => {}
        }
        self.child.signal(Target::Group, Signal::SIGKILL, ctx);
        true
    }

    /// Acts on all that is overdue.
    pub fn keep_deadlines(&mut self, is_stopping: bool, ctx: &mut Ctx) -> Findings {
        let mut findings = Findings::default();
        if self.life.deadline().is_some_and(|deadline| ctx.now >= deadline) {
            let busy = if is_stopping { Activity::BusyDuringStop } else { Activity::Busy };
            let activity = self.child.scoreboard.running().map_or(Activity::Idle, |_| busy);
            findings.is_given_up = !self.apply(life::Event::Tick(activity), ctx);
        }
        if self.lingers_until.is_some_and(|until| ctx.now >= until) {
            self.hurry_exit();
        }
        if !self.life.is_at_work() {
            return findings;
        }
        let warn = |what: String, child: &Child, ctx: &mut Ctx| {
            ctx.logs.say(Level::Warning, format!("{} {what}", child.describe_request()));
        };
        match self.timeouts.check(&self.child.scoreboard, &self.child.generation.config, ctx.now) {
            Some(Alarm::Slow { age }) => {
                warn(format!("executing too slow ({:.6} sec), logging", age.as_secs_f64()), &self.child, ctx);
                self.tracing.order(None, &self.child, ctx);
                findings.is_slow = true;
            }
            Some(Alarm::TimedOut { request, age }) => {
                warn(format!("execution timed out ({:.6} sec), terminating", age.as_secs_f64()), &self.child, ctx);
                self.expire(request, Failure::Timeout, ctx);
            }
            Some(Alarm::Unanswered) => self.kill_for_expiry(ctx),
            Some(Alarm::Terminated) if ctx.last_stop_signal.is_some_and(|at| ctx.now - at <= 2 * ECHO_TIME) => {}
            Some(Alarm::Terminated) => match self.child.scoreboard.request.number() {
                Some(request) => {
                    warn("was told to end, terminating".into(), &self.child, ctx);
                    self.expire(request, Failure::BadGateway, ctx);
                    self.apply(life::Event::Leave(EXPIRY_TIME), ctx);
                }
                None => self.kill(ExitReason::Ended, ctx),
            },
            None => {}
        }
        findings
    }

    /// Takes one report. `drain_timeout` is `None` during a stop, which retires workers in its own time.
    pub fn hear(&mut self, drain_timeout: Option<Duration>, ctx: &mut Ctx) -> Heard {
        let (owner, worker) = (self.child.owner, self.child.id);
        let report = match self.child.channel.receive() {
            Ok(report) => report,
            Err(NoMessage::NotYet) => return Heard::Nothing,
            Err(NoMessage::Closed) => return Heard::Gone,
            Err(NoMessage::Bad(error)) => {
                let text = format!("child {} sent a bad message: {error}", self.child.pid());
                self.child.generation.complain(Level::Error, &text, ctx);
                return Heard::Gone;
            }
        };
        match report {
            Report::Ready if matches!(self.life, Life::Booting { .. }) => {
                self.apply(life::Event::Booted, ctx);
                self.child.generation.has_passed_warmup.update(|has| has || !self.child.is_refill);
                return Heard::Booted;
            }
            Report::Release { slot, disposition } => return Heard::Release { slot, disposition },
            Report::Adopt { connection, disposition, has_spoken } => {
                return Heard::Adopt { connection, disposition, has_spoken };
            }
            Report::Fetch(slot) => return Heard::Fetch(slot),
            Report::Mute(slot) => return Heard::Mute(slot),
            Report::Status => return Heard::Status,
            Report::Ready | Report::Idle => {}
            Report::Log { level, text } => self.log(level, text, ctx),
            Report::Complain { level, text } => {
                self.child.generation.complain(level.min(Level::Error), cut(&text, MAX_TEXT), ctx);
            }
            Report::Trace { frames, complete } => self.on_trace(&frames.decode(), complete, ctx),
            Report::Expired => self.kill_for_expiry(ctx),
            Report::AskedToLeave { at_once } => self.on_asked_to_leave(at_once, drain_timeout, ctx),
            Report::Retiring(reason) => {
                self.retire(as_own_reason(reason), self.child.generation.config.pm.drain_timeout, ctx)
            }
            Report::Leaving(reason) => self.on_leaving(reason, ctx),
            Report::Opcache { figures, epoch, is_used } => self.on_opcache(figures, epoch, is_used, ctx),
            Report::Submit { pool, .. } if !self.child.generation.config.task_pools.contains(&pool) => {
                let text =
                    format!("pool '{}' does not name this pool in task.pools", self.child.generation.config.name);
                self.answer(&Order::Submitted(Err(Refused.because(text))), ctx);
            }
            Report::Submit { pool, payload } => ctx.events.push_back(Event::Submit { owner, worker, pool, payload }),
            Report::Await { id, timeout } => ctx.events.push_back(Event::Await { owner, worker, task: id, timeout }),
            Report::ForgetTasks => ctx.events.push_back(Event::ForgetTasks(worker)),
            Report::TaskDone(result) => self.on_task_done(result, ctx),
        }
        Heard::Handled
    }

    fn log(&mut self, level: Level, text: String, ctx: &mut Ctx) {
        let text = cut(&text, MAX_TEXT);
        self.child.generation.relay(level.min(Level::Error), &format!("child {}: {text}", self.child.pid()), ctx);
        if level >= Level::Error {
            self.history.last_error = Some(Escape::Text.apply(text));
        }
    }

    fn on_trace(&mut self, frames: &[Frame], is_complete: bool, ctx: &mut Ctx) {
        let generation = &self.child.generation;
        let frames = &frames[..frames.len().min(generation.config.trace_depth)];
        if self.timeouts.is_expiring() && self.child.scoreboard.request.has_expired() {
            for frame in frames {
                generation.say(Level::Warning, &format!("child {} was in {frame}", self.child.pid()), ctx);
            }
        }
        self.tracing.deliver(frames, is_complete, &self.child, ctx);
    }

    fn on_asked_to_leave(&mut self, at_once: bool, drain_timeout: Option<Duration>, ctx: &mut Ctx) {
        if at_once && ctx.last_stop_signal.is_none_or(|at| ctx.now - at > ECHO_TIME) {
            self.timeouts.note_termination(ctx.now);
        }
        if let Some(drain_timeout) = drain_timeout {
            self.retire(ExitReason::Ended, drain_timeout, ctx);
        }
    }

    fn on_leaving(&mut self, reason: ExitReason, ctx: &mut Ctx) {
        self.history.reason.get_or_insert(as_own_reason(reason));
        self.history.has_taken_leave = true;
        self.apply(life::Event::Leave(EXIT_TIME), ctx);
    }

    fn on_opcache(&mut self, figures: OpcacheUse, epoch: u64, is_used: bool, ctx: &mut Ctx) {
        let generation = &self.child.generation;
        let mut opcache = generation.runtime.opcache.borrow_mut();
        if generation.config.kind != Kind::Php {
            self.cache_at_boot.get_or_insert_with(|| opcache.boot(epoch, is_used));
        }
        if !matches!(self.role, Role::Outdated) && opcache.update(Some(figures), epoch) {
            ctx.events.push_back(Event::OpcacheChanged(generation.runtime.tenant));
        }
    }

    fn on_task_done(&mut self, result: TaskResult, ctx: &mut Ctx) {
        let shorten =
            |error: TaskError| Failed.because(format!("the task failed: {}", cut(&error.message, MAX_TASK_ERROR)));
        if let Some(task) = self.orders.end_task() {
            ctx.events.push_back(Event::TaskEnded(task, result.map_err(shorten)));
        }
    }

    /// The first step of a burial. Whatever else is true of it, it must not go on using what is now given to others.
    pub fn make_sure_of_end(&self, ctx: &mut Ctx) {
        let target = if self.child.generation.config.kind.runs_php() { Target::Process } else { Target::Group };
        self.child.signal(target, Signal::SIGKILL, ctx);
    }

    /// Follows its last reports. It finds out whether the kernel has killed it for its pool's limit.
    pub fn look_for_memory_kill(&mut self, ctx: &mut Ctx) {
        let is_expected = self.history.has_taken_leave || matches!(self.life, Life::Killed { .. } | Life::Forking);
        if !is_expected && let Some(limit) = ctx.groups.claim_oom_kill(&self.child.generation.config.name) {
            let text = format!("child {} was killed for limit.memory ({})", self.child.pid(), table::size(limit));
            self.child.generation.say(Level::Warning, &text, ctx);
            (self.history.reason, self.history.last_error) = (Some(ExitReason::OutOfMemory), Some(text));
        }
    }

    /// Whether an event of the ready set may end with it: one that it never acted on, or one that it had repeated.
    pub fn may_hold_event(&self) -> bool {
        self.history.admitted.is_some() && !self.history.has_taken_leave
    }

    pub fn exit_reason(&self) -> ExitReason {
        self.history.reason.unwrap_or(ExitReason::Crash)
    }

    /// Whether the master wanted it gone.
    pub fn was_dismissed(&self) -> bool {
        matches!(self.exit_reason(), ExitReason::Idle | ExitReason::Reload | ExitReason::Stop)
    }

    pub fn why_it_failed(&self) -> String {
        self.history.last_error.clone().unwrap_or_else(|| "a worker ended as it started".into())
    }

    /// The last step of a burial.
    pub fn depart(mut self, ctx: &mut Ctx) {
        self.child.close_outputs(ctx);
        self.tracing.deliver(&[], false, &self.child, ctx);
        let expectation = match (self.was_dismissed(), self.life) {
            (false, _) => Expectation::None,
            (true, Life::Killed { .. }) => Expectation::Any,
            (true, _) => Expectation::Exit,
        };
        let (pid, cpu_counted) = (self.child.pid(), self.child.cpu_time());
        let Child { id, generation, owner, born, .. } = self.child;
        let departed = Departed {
            pid,
            name: format!("[pool {}] child {pid}", generation.config.name),
            tenant: generation.runtime.tenant,
            owner: Some(owner),
            born,
            left: ctx.now,
            expectation,
            was_killed: matches!(self.life, Life::Killed { .. }),
            is_explained: self.history.reason == Some(ExitReason::OutOfMemory),
            cpu_counted,
        };
        ctx.events.extend([Event::ForgetTasks(id), Event::Departed(departed)]);
    }
}

/// A worker may not claim that the master wanted it gone.
fn as_own_reason(reason: ExitReason) -> ExitReason {
    if matches!(reason, ExitReason::MaxRequests | ExitReason::MaxMemory) { reason } else { ExitReason::Ended }
}

fn cut(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}
