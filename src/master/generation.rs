//! A pool's settings as one start or reload made them. A worker keeps its generation for life.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;

use super::budget::Lease;
use super::ctx::Ctx;
use super::tenant::Runtime;
use crate::config::{self, Dispatch, Global, Kind, Level, LogFormat, Mechanism};
use crate::log::access::RequestLog;
use crate::log::{Log, Logs, Throttle};
use crate::protocol::{Attachment, Duty, journal};
use crate::sys::socket::SharedFd;
use crate::sys::{Context, ready_set};

pub struct Generation {
    pub config: config::Pool,
    pub runtime: Rc<Runtime>,
    pub logs: PoolLogs,
    pub log_format: LogFormat,
    pub log_limit: Option<usize>,
    /// Whether its workers take requests from the ready set.
    pub is_direct: bool,
    /// The workers' end of the access feed, which is made for the first of them.
    access_feed: OnceCell<(SharedFd, Lease)>,
    /// See [`journal`]. It too is made for the first worker.
    journal: OnceCell<(SharedFd, Lease)>,
    /// Whether a worker has answered `warmup.urls` well, if there are any.
    pub has_passed_warmup: Cell<bool>,
    complaints: RefCell<Throttle<5>>,
    chatter: RefCell<Throttle<2000>>,
}

impl Generation {
    pub fn new(config: config::Pool, global: &Global, runtime: Rc<Runtime>, logs: PoolLogs, ctx: &Ctx) -> Self {
        let has_epoll = ready_set::AVAILABLE && ctx.poller.mechanism() == Mechanism::Epoll;
        Self {
            is_direct: has_epoll && config.dispatch == Dispatch::Idle && config.listen.is_some(),
            has_passed_warmup: config.warmup.urls.is_empty().into(),
            config,
            runtime,
            logs,
            log_format: global.log_format,
            log_limit: global.log_limit,
            access_feed: OnceCell::new(),
            journal: OnceCell::new(),
            complaints: RefCell::default(),
            chatter: RefCell::default(),
        }
    }

    pub fn access_feed(&self, ctx: &mut Ctx) -> io::Result<Option<Attachment>> {
        let Some((log, _)) = &self.logs.access else { return Ok(None) };
        if self.access_feed.get().is_none() {
            let end = ctx.access_feeds.open(log.clone(), &ctx.poller)?;
            let _ = self.access_feed.set((end.into(), ctx.budget.descriptors.lease()));
        }
        Ok(self.access_feed.get().map(|(end, _)| end.into()))
    }

    /// After a worker has failed to start, the next goes without a warm-up, which may be what ended the last.
    pub fn duty(&self, is_after_failure: bool) -> Duty {
        if !self.has_passed_warmup.get() {
            Duty::ProveAndServe
        } else if matches!(self.config.kind, Kind::Resident { .. }) && !is_after_failure {
            Duty::WarmUpAndServe
        } else {
            Duty::Serve
        }
    }

    /// Where descriptors are short, the pool does without.
    pub fn journal(&self, ctx: &Ctx) -> Option<Attachment> {
        if self.journal.get().is_none() && self.config.warmup.opcache && ctx.budget.has_room_for_comforts() {
            let _ = self.journal.set((journal::create().ok()?.into(), ctx.budget.descriptors.lease()));
        }
        self.journal.get().map(|(journal, _)| journal.into())
    }

    pub fn written_journal(&self) -> Option<SharedFd> {
        self.journal.get().map(|(journal, _)| journal.clone()).filter(|journal| !journal::is_empty(journal))
    }

    pub fn say(&self, level: Level, text: &str, ctx: &mut Ctx) {
        ctx.logs.say(level, format!("[pool {}] {text}", self.config.name));
    }

    /// Logs something that clients or workers can cause at will.
    pub fn complain(&self, level: Level, text: &str, ctx: &mut Ctx) {
        if let Some(text) = self.complaints.borrow_mut().pass(ctx.now, text) {
            self.say(level, &text, ctx);
        }
    }

    /// Logs what a worker has to say.
    pub fn relay(&self, level: Level, text: &str, ctx: &mut Ctx) {
        if let Some(text) = self.chatter.borrow_mut().pass(ctx.now, text) {
            self.say(level, &text, ctx);
        }
    }
}

pub struct PoolLogs {
    pub access: Option<(Log, RequestLog)>,
    pub slow: Option<Log>,
    pub output: Option<Log>,
}

impl PoolLogs {
    pub fn open(pool: &config::Pool, logs: &mut Logs) -> Result<Self, String> {
        let mut open = |path: &Path, what: &str| logs.open(path).context(|| format!("{what}({})", path.display()));
        let access = pool.access_log.as_ref().map(|log| open(&log.path, "failed to open access log "));
        Ok(Self {
            access: access.transpose()?.zip(RequestLog::of(pool)?),
            slow: pool.slowlog.as_ref().map(|log| open(&log.path, "Unable to create or open slowlog")).transpose()?,
            output: pool.output.log.as_ref().map(|path| open(path, "failed to open output.log ")).transpose()?,
        })
    }
}
