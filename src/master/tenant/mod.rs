//! A tenant: pools that share a manager, which starts when it is first needed and again after it is lost.

mod manager;
pub mod opcache;
mod runtime;
mod template;
mod transcript;

use std::collections::VecDeque;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use self::manager::Manager;
pub use self::runtime::Runtime;
pub use self::template::Template;
use super::backoff::{Backoff, INFANCY};
use super::budget::Lease;
use super::ctx::{Ctx, MESSAGES_PER_TURN};
use super::event::Expectation;
use super::ids::{Owner, PoolId, Source, TemplateId, TenantId};
use crate::protocol::{ManagerReport, ManagerSpec, NoMessage, Spawn, TenantKey, WorkerId};
use crate::status::table;
use crate::sys::child::Process;
use crate::sys::time::Moment;
use crate::sys::{self, Context};

/// For PHP's start, preloading included.
const START_TIME: Duration = Duration::from_secs(120);
/// How soon a busy template may take another order.
const TEMPLATE_PAUSE: Duration = Duration::from_millis(5);

pub struct Tenant {
    pub runtime: Rc<Runtime>,
    pub spec: ManagerSpec,
    pub template: TemplateId,
    pub tenure: Tenure,
    /// When its manager became ready, or a worker last went.
    pub last_used: Moment,
    state: State,
    backoff: Backoff,
    /// The pools that wait to order a fork. Each gets one in turn.
    line: VecDeque<PoolId>,
    turn: Option<PoolId>,
    _template: Lease,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    OnTrial { files_changed: bool },
    InForce,
}

enum State {
    Asleep,
    AwaitingTemplate { next_try: Moment },
    Starting { manager: Manager, until: Moment },
    Ready { manager: Manager },
}

pub enum Input {
    /// Start the manager, even if no pool waits for it.
    Wake,
    Ready(Source),
    Tick,
    ManagerExited(ExitStatus),
}

pub enum News {
    Forked {
        owner: Owner,
        worker: WorkerId,
        outcome: Result<Process, String>,
    },
    Exited {
        pid: i32,
        status: ExitStatus,
        cpu: Duration,
    },
    FilesChanged,
    /// The manager is lost, or could not start. Its workers serve on until a new manager's are ready.
    Failed {
        reason: String,
        is_persistent: bool,
    },
}

impl Tenant {
    pub fn new(id: TenantId, key: TenantKey, template: &Template, now: Moment) -> Self {
        let (facts, opcache, is_refilled) = Default::default();
        Self {
            runtime: Rc::new(Runtime { tenant: id, facts, opcache, is_refilled }),
            spec: ManagerSpec::new(key),
            template: template.id,
            tenure: Tenure::OnTrial { files_changed: false },
            last_used: now,
            state: State::Asleep,
            backoff: Backoff::default(),
            line: VecDeque::new(),
            turn: None,
            _template: template.users.lease(),
        }
    }

    /// Names the tenant in the log by its first pool.
    pub fn label(&self) -> String {
        format!("[pool {}]", self.spec.pools.first().map_or("", String::as_str))
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::Ready { .. })
    }

    pub fn could_use_spare(&self) -> bool {
        matches!(self.state, State::Asleep) && self.tenure == Tenure::InForce && self.spec.has_plain_start()
    }

    pub fn is_unused(&self) -> bool {
        Rc::strong_count(&self.runtime) == 1
    }

    fn manager(&self) -> Option<&Manager> {
        match &self.state {
            State::Asleep | State::AwaitingTemplate { .. } => None,
            State::Starting { manager, .. } | State::Ready { manager } => Some(manager),
        }
    }

    pub fn manager_pid(&self) -> Option<i32> {
        Some(self.manager()?.process()?.pid)
    }

    /// What its manager and caches hold, in bytes.
    pub fn weight(&self) -> u64 {
        self.manager().map_or(0, |manager| manager.weight)
    }

    pub fn deadline(&self, now: Moment) -> Option<Moment> {
        match &self.state {
            State::Asleep if self.line.is_empty() => None,
            State::Asleep => Some(self.backoff.wait_until(now).unwrap_or(now)),
            State::AwaitingTemplate { next_try } => Some(*next_try),
            State::Starting { until, .. } => Some(*until),
            State::Ready { manager } => manager.fork_deadline(),
        }
    }

    pub fn on(&mut self, input: Input, template: &mut Template, ctx: &mut Ctx) -> Vec<News> {
        let is_overdue = self.deadline(ctx.now).is_some_and(|deadline| ctx.now >= deadline);
        let (label, mut news) = (self.label(), Vec::new());
        let outcome = match (&mut self.state, input) {
            (State::Asleep, Input::Wake) => self.start(template, ctx),
            (State::Asleep | State::AwaitingTemplate { .. }, Input::Tick) if is_overdue => self.start(template, ctx),
            (State::Asleep | State::AwaitingTemplate { .. }, _) => Ok(()),
            (State::Starting { manager, .. } | State::Ready { manager }, Input::Tick) if is_overdue => {
                if manager.process().is_none() {
                    template.lose(ctx);
                }
                Err(self.lose_manager("did not answer in time", template, ctx))
            }
            (_, Input::Tick | Input::Wake) => Ok(()),
            (_, Input::Ready(Source::Channel)) => {
                self.hear(&mut news, template, ctx).map_err(|what| self.lose_manager(what, template, ctx))
            }
            (State::Starting { manager, .. } | State::Ready { manager }, Input::Ready(Source::Output(_))) => {
                manager.read_output(&label, ctx);
                Ok(())
            }
            (_, Input::ManagerExited(status)) => {
                Err(self.lose_manager(&format!("exited {}", sys::process::describe_exit(status)), template, ctx))
            }
        };
        if let Err(reason) = outcome {
            self.line.clear();
            self.backoff.fail(ctx.now, reason.clone());
            news.push(News::Failed { reason, is_persistent: self.backoff.persistent_failure().is_some() });
        }
        news
    }

    fn start(&mut self, template: &mut Template, ctx: &mut Ctx) -> Result<(), String> {
        if !template.takes_orders() {
            self.state = State::AwaitingTemplate { next_try: ctx.now + TEMPLATE_PAUSE };
            return Ok(());
        }
        self.state = State::Asleep;
        // A trial is to show what a start does now.
        let spare =
            (self.tenure == Tenure::InForce && self.spec.has_plain_start()).then(|| template.take_spare()).flatten();
        let ordered = spare.map_or_else(|| template.order_fork(&self.label(), ctx), Ok)?;
        let manager = Manager::new(self.runtime.tenant, ordered, ctx).context(|| "cannot start a manager".into())?;
        self.state = State::Starting { manager, until: ctx.now + START_TIME };
        Ok(())
    }

    /// An error says what the manager did wrong.
    fn hear(&mut self, news: &mut Vec<News>, template: &Template, ctx: &mut Ctx) -> Result<(), &'static str> {
        for _ in 0..MESSAGES_PER_TURN {
            let (State::Starting { manager, .. } | State::Ready { manager }) = &mut self.state else { break };
            let report = match manager.receive() {
                Ok(report) => report,
                Err(NoMessage::NotYet) => break,
                Err(NoMessage::Closed | NoMessage::Bad(_)) => return Err("ended"),
            };
            match (report, manager.process()) {
                (ManagerReport::Born { pid }, None) => {
                    let process = template.process().and_then(|parent| ctx.host.child_of(parent, pid).ok());
                    manager.on_born(process.ok_or("ended")?, &self.spec).map_err(|_| "ended")?;
                }
                (ManagerReport::Ready(facts), Some(_)) => {
                    self.become_ready()?;
                    self.runtime.facts.replace(facts);
                    self.last_used = ctx.now;
                }
                (ManagerReport::Spawned { worker, outcome }, Some(parent)) => {
                    let owner = manager.end_fork(worker, ctx.now).ok_or("reported a fork that was not ordered")?;
                    let forked = outcome.map_err(io::Error::from_raw_os_error).context(|| "fork() failed".into());
                    let outcome = forked.and_then(|pid| {
                        ctx.host.child_of(parent, pid).context(|| format!("cannot check child {pid} through /proc"))
                    });
                    news.push(News::Forked { owner, worker, outcome });
                }
                (ManagerReport::Exited { pid, status, cpu }, Some(_)) => {
                    news.push(News::Exited { pid, status: ExitStatus::from_raw(status), cpu });
                }
                (ManagerReport::FilesChanged, Some(_)) if self.spec.watch.is_empty() => {}
                (ManagerReport::FilesChanged, Some(_)) => news.push(News::FilesChanged),
                (ManagerReport::Weighed { bytes }, Some(_)) => manager.weight = bytes,
                _ => return Err("spoke out of turn"),
            }
        }
        Ok(())
    }

    fn become_ready(&mut self) -> Result<(), &'static str> {
        let (next, outcome) = match std::mem::replace(&mut self.state, State::Asleep) {
            State::Starting { manager, .. } => (State::Ready { manager }, Ok(())),
            state => (state, Err("said twice that it was ready")),
        };
        self.state = next;
        outcome
    }

    /// Gives the reason to log.
    fn lose_manager(&mut self, what: &str, template: &mut Template, ctx: &mut Ctx) -> String {
        let (was_ready, was_born) = (self.is_ready(), self.manager_pid().is_some());
        if matches!(&self.state, State::Ready { manager } if ctx.now - manager.born >= INFANCY) {
            self.backoff.succeed();
        }
        let memory_limit = self.spec.key.limited_pool.as_ref().and_then(|pool| ctx.groups.claim_oom_kill(pool));
        let last_words = self.end_manager(Expectation::None, memory_limit.is_some(), ctx);
        if let Some(limit) = memory_limit {
            format!("the manager was killed for limit.memory ({})", table::size(limit))
        } else if !was_born && let Some(failure) = template.failure(ctx) {
            failure
        } else if was_ready || last_words.is_empty() {
            format!("the manager {what}")
        } else {
            format!("the manager {what}: {}", last_words.join("; "))
        }
    }

    /// Ends a manager that is not needed.
    pub fn dismiss_manager(&mut self, ctx: &mut Ctx) {
        self.end_manager(Expectation::Any, false, ctx);
    }

    fn end_manager(&mut self, expectation: Expectation, is_explained: bool, ctx: &mut Ctx) -> Vec<String> {
        self.runtime.opcache.take();
        match std::mem::replace(&mut self.state, State::Asleep) {
            State::Asleep | State::AwaitingTemplate { .. } => Vec::new(),
            State::Starting { manager, .. } | State::Ready { manager } => {
                manager.end(self.runtime.tenant, &self.label(), expectation, is_explained, ctx)
            }
        }
    }

    pub fn takes_orders(&self) -> bool {
        matches!(&self.state, State::Ready { manager } if manager.takes_orders())
    }

    /// Whether a pool may order a fork now. If not, it stands in line, and [`Tenant::call_next`] will name it.
    pub fn take_turn(&mut self, pool: PoolId) -> bool {
        if self.takes_orders() && (self.turn.take() == Some(pool) || self.line.is_empty()) {
            return true;
        }
        if !self.line.contains(&pool) {
            self.line.push_back(pool);
        }
        false
    }

    /// The pool whose turn it is, until this is called again.
    pub fn call_next(&mut self) -> Option<PoolId> {
        self.turn = if self.takes_orders() { self.line.pop_front() } else { None };
        self.turn
    }

    pub fn order_fork(&mut self, owner: Owner, spawn: Spawn, now: Moment) -> io::Result<()> {
        let State::Ready { manager } = &mut self.state else { return Err(io::ErrorKind::NotConnected.into()) };
        manager.order_fork(owner, spawn, now)
    }
}
