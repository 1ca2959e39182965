//! A pool as the master keeps it. It lasts as long as its address does, across reloads.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use super::direct::Direct;
use super::listener::Listener;
use super::policy::backoff::{Backoff, Crashes};
use super::{ConnectionId, Master, PoolId, TaskId, TenantId, WorkerId};
use crate::config::{self, Level};
use crate::log::access::RequestLog;
use crate::log::{Log, Throttle};
use crate::status::{ExitReason, Totals};
use crate::sys::time::Moment;

/// One generation of a pool: what its workers are started with.
pub struct Recipe {
    pub config: config::Pool,
    pub tenant: TenantId,
    pub logs: PoolLogs,
    /// The workers' end of the socket that carries their access log lines. It is made for the first worker.
    pub journal: OnceCell<OwnedFd>,
}

pub struct PoolLogs {
    pub access: Option<(Log, RequestLog)>,
    pub slow: Option<Log>,
    pub output: Option<Log>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Request(ConnectionId),
    Task(TaskId),
}

#[derive(Clone, Copy)]
pub struct Waiting {
    pub job: Job,
    pub since: Moment,
    /// Under `affinity`, the place of the one worker that may take it.
    pub place: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// Part of a configuration that is still being tried.
    Pending,
    Open,
    /// No longer listening. Kept connections are served until this moment at the latest.
    Closing {
        until: Moment,
    },
}

/// Counts that include the workers that have gone.
#[derive(Default)]
pub struct Ledger {
    pub accepted: u64,
    pub max_queue: usize,
    pub max_active: usize,
    pub max_children_reached: u64,
    pub slow_requests: u64,
    pub peak_memory: u64,
    pub last_finish: Moment,
    pub totals: Totals,
    pub exits: [u64; ExitReason::ALL.len()],
}

impl Ledger {
    pub fn count_accepted(&mut self, requests: u64) {
        self.accepted = self.accepted.saturating_add(requests);
    }
}

pub struct Pool {
    pub recipe: Rc<Recipe>,
    /// The recipe that is on trial, while the pool must prove that a worker can start with it.
    pub trial: Option<Rc<Recipe>>,
    pub standing: Standing,
    pub listener: Option<Rc<Listener>>,
    pub status_listener: Option<Rc<Listener>>,
    pub direct: Option<Direct>,
    pub queue: VecDeque<Waiting>,
    /// Since when requests have been waiting or turned away, without a worker coming free.
    pub waiting_since: Option<Moment>,
    pub workers: Vec<WorkerId>,
    pub connections: usize,
    /// The memory that request heads take while they are with the master.
    pub head_bytes: usize,
    pub accept_paused_until: Moment,
    /// Workers to start regardless of demand.
    pub owed: usize,
    /// How many of the next workers replace one that ended, which php-fpm logs as a notice.
    pub replacements: usize,
    /// The place that `round_robin` tries first.
    pub next_place: usize,
    pub is_full: bool,
    pub dirty: bool,
    pub backoff: Backoff,
    pub crashes: Crashes,
    pub started: Moment,
    pub ledger: Ledger,
    pub complaints: Throttle<5>,
    pub chatter: Throttle<2000>,
}

impl Pool {
    pub fn new(recipe: Rc<Recipe>, listener: Option<Rc<Listener>>, now: Moment) -> Self {
        Self {
            recipe,
            trial: None,
            standing: Standing::Pending,
            listener,
            status_listener: None,
            direct: None,
            queue: VecDeque::new(),
            waiting_since: None,
            workers: Vec::new(),
            connections: 0,
            head_bytes: 0,
            accept_paused_until: Moment::default(),
            owed: 0,
            replacements: 0,
            next_place: 0,
            is_full: false,
            dirty: false,
            backoff: Backoff::default(),
            crashes: Crashes::default(),
            started: now,
            ledger: Ledger::default(),
            complaints: Throttle::default(),
            chatter: Throttle::default(),
        }
    }

    pub fn config(&self) -> &config::Pool {
        &self.recipe.config
    }

    pub fn listener_for(&self, status: bool) -> Option<&Rc<Listener>> {
        if status { self.status_listener.as_ref() } else { self.listener.as_ref() }
    }

    pub fn is_pending(&self) -> bool {
        self.standing == Standing::Pending
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.standing, Standing::Closing { .. })
    }
}

impl Master {
    /// Logs something about a pool that clients or its own workers can cause at will.
    pub(super) fn complain_of(&mut self, id: PoolId, level: Level, text: &str) {
        let Some(pool) = self.pools.get_mut(id) else { return };
        if let Some(text) = pool.complaints.pass(self.now, text) {
            self.logs.say(level, format!("[pool {}] {text}", pool.config().name));
        }
    }
}
