//! A pool's queue: what goes into it, which worker takes it out, and what happens to those that wait too long.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::connections::State;
use super::pool::{Job, Recipe, Waiting};
use super::workers::Worker;
use super::{ConnectionId, Master, PoolId, Timer, WorkerId};
use crate::config::{Dispatch, DispatchKey, Level};
use crate::fastcgi::{Begin, Failure, Params};
use crate::log::access::Outcome;
use crate::protocol::{Order, TaskErrorKind, scoreboard};
use crate::status::Route;
use crate::sys::{self, socket};

const RESEND_TIME: Duration = Duration::from_millis(5);

/// A request that the master answered, or that ended with its worker.
pub struct Answered<'a> {
    pub status: u16,
    pub params: &'a Params,
    pub connection: Option<ConnectionId>,
    pub pid: i32,
    pub waited: Duration,
    pub ran: Duration,
}

fn key_of<'a>(params: &'a Params, key: &DispatchKey) -> Option<&'a [u8]> {
    let value = match key {
        DispatchKey::Param(name) => params.get(name.as_bytes()),
        DispatchKey::Cookie(name) => {
            let mut cookies = params.get(b"HTTP_COOKIE")?.split(|&byte| byte == b';');
            cookies.find_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        }
    };
    value.filter(|value| !value.is_empty())
}

/// A key belongs to a place, not to a process. A new worker takes the place of one that has gone, so no key moves.
fn place_of(key: &[u8], places: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    (hasher.finish() % places as u64) as usize
}

impl Master {
    /// Takes a request whose head is complete.
    pub(super) fn admit(&mut self, id: ConnectionId, begin: Begin) {
        if self.pass_to_successor(id) {
            return;
        }
        let (pool_id, for_status) = (self.connections[id].pool, self.connections[id].for_status);
        let recipe = self.pools[pool_id].recipe.clone();
        let config = &recipe.config;
        let has_pages = for_status || config.status.status_path.is_some() || config.status.ping_path.is_some();
        let mut params = Params::default();
        if (has_pages || config.dispatch != Dispatch::Idle)
            && let Err(error) = self.connections[id].decoder.params(&mut params)
        {
            self.complain_of(pool_id, Level::Warning, &error.complaint());
            return self.close_connection(id);
        }
        let route = Route::of(&params, &config.status, for_status);
        let pool = &self.pools[pool_id];
        // An idle worker serves a status page if there is one, so that the page shows it, as php-fpm's does.
        let has_taker = || pool.queue.is_empty() && self.free_workers(pool_id).next().is_some();
        if let Some(route) = route.filter(|_| for_status || !has_taker()) {
            self.pools[pool_id].ledger.count_accepted(u64::from(!for_status));
            let headers = &self.tenants[recipe.tenant].facts.headers;
            let page =
                route.render(&params, &config.status, &self.snapshot(pool_id, false), headers, &self.logs.style.zone);
            if !for_status {
                let (waited, ran) = Default::default();
                self.record(
                    pool_id,
                    &recipe,
                    Answered { status: page.status, params: &params, connection: Some(id), pid: 0, waited, ran },
                );
            }
            return self.reply(id, begin, &page.bytes);
        }
        let place = match &config.dispatch {
            Dispatch::Affinity(key) if route.is_none() => {
                key_of(&params, key).map(|key| place_of(key, config.pm.max_children))
            }
            _ => None,
        };
        self.enqueue(pool_id, Job::Request(id), place);
    }

    /// Hands the job over at once if it can, so that a queue of one means that something really waits.
    pub(super) fn enqueue(&mut self, id: PoolId, job: Job, place: Option<usize>) {
        let (waiting, is_first) = (Waiting { job, since: self.now, place }, self.pools[id].queue.is_empty());
        if !(is_first && self.hand_to_any(id, waiting)) {
            self.pools[id].queue.push_back(waiting);
        }
        self.touch(id);
    }

    pub(super) fn dispatch(&mut self, id: PoolId) {
        self.shed_overdue(id);
        // Set before the look for a free worker: one that comes free after that look then says so.
        let is_wanted = !self.pools[id].queue.is_empty();
        for (_, worker) in self.workers_of(id).filter(|(_, worker)| !worker.direct) {
            worker.scoreboard.wanted.store(is_wanted.into(), SeqCst);
        }
        let mut index = 0;
        while let Some(&waiting) = self.pools[id].queue.get(index) {
            if self.hand_to_any(id, waiting) {
                self.pools[id].queue.remove(index);
            } else if waiting.place.is_some() {
                index = self.next_takeable(id, index + 1);
            } else {
                break;
            }
        }
        self.note_load(id);
    }

    pub(super) fn note_load(&mut self, id: PoolId) {
        let pool = &mut self.pools[id];
        let active = pool.workers.iter().filter(|&&worker| self.workers[worker].is_active()).count();
        pool.ledger.max_queue = pool.ledger.max_queue.max(pool.queue.len());
        pool.ledger.max_active = pool.ledger.max_active.max(active);
        pool.waiting_since = match pool.queue.front() {
            Some(oldest) => pool.waiting_since.or(Some(oldest.since)),
            None => pool.waiting_since.filter(|_| active > 0 && active == pool.workers.len()),
        };
    }

    /// Skips the requests whose own worker is busy.
    fn next_takeable(&self, id: PoolId, from: usize) -> usize {
        let pool = &self.pools[id];
        let places: Vec<_> = self.free_workers(id).map(|(_, worker)| worker.place).collect();
        let is_takeable = |waiting: &Waiting| waiting.place.is_none_or(|place| places.contains(&place));
        let found = if places.is_empty() { None } else { pool.queue.range(from..).position(is_takeable) };
        found.map_or(pool.queue.len(), |offset| from + offset)
    }

    fn shed_overdue(&mut self, id: PoolId) {
        let Some(limit) = self.pools[id].config().pm.max_queue_time else { return };
        while let Some(&oldest) = self.pools[id].queue.front() {
            if self.now < oldest.since + limit {
                return self.timers.set_by(Timer::Settle(id), oldest.since + limit);
            }
            self.pools[id].queue.pop_front();
            self.complain_of(
                id,
                Level::Warning,
                "a request waited longer than pm.max_queue_time and was answered with 503",
            );
            self.turn_away(id, oldest, "waited longer than pm.max_queue_time");
        }
    }

    pub(super) fn turn_all_away(&mut self, id: PoolId, why: &str) {
        std::mem::take(&mut self.pools[id].queue).into_iter().for_each(|waiting| self.turn_away(id, waiting, why));
    }

    /// Answers a job that no worker will get.
    fn turn_away(&mut self, pool: PoolId, waiting: Waiting, why: &str) {
        let (mut params, mut connection) = (Params::default(), None);
        if let Job::Request(id) = waiting.job {
            let _ = self.connections[id].decoder.params(&mut params);
            connection = Some(id);
        }
        let (recipe, waited) = (self.pools[pool].recipe.clone(), self.now - waiting.since);
        self.pools[pool].ledger.count_accepted(1);
        self.record(
            pool,
            &recipe,
            Answered { status: 503, params: &params, connection, pid: 0, waited, ran: Duration::ZERO },
        );
        match waiting.job {
            Job::Request(id) => {
                if let State::Queued(begin) = self.connections[id].state {
                    self.reply(id, begin, Failure::Unavailable.page());
                }
            }
            Job::Task(task) => {
                self.fail_task(task, TaskErrorKind::Refused.because(format!("the task was not run: it {why}")))
            }
        }
    }

    fn hand_to_any(&mut self, id: PoolId, waiting: Waiting) -> bool {
        // A worker can take a request from the ready set between being chosen and being claimed.
        for _ in 0..self.pools[id].workers.len() {
            let Some(worker) = self.choose(id, waiting.place) else { return false };
            if self.claim(worker) {
                return self.hand(worker, waiting);
            }
        }
        false
    }

    pub(super) fn free_workers(&self, id: PoolId) -> impl Iterator<Item = (WorkerId, &Worker)> {
        self.workers_of(id).filter(|(_, worker)| worker.is_free())
    }

    fn choose(&self, id: PoolId, place: Option<usize>) -> Option<WorkerId> {
        let pool = &self.pools[id];
        let mut free = self.free_workers(id);
        let is_owner = |worker: &Worker| Some(worker.place) == place && !worker.outdated;
        let chosen = match pool.config().dispatch {
            _ if place.is_some() => free.find(|(_, worker)| is_owner(worker)),
            Dispatch::RoundRobin => free.min_by_key(|(_, worker)| worker.place.wrapping_sub(pool.next_place)),
            _ => free.max_by_key(|(_, worker)| (!worker.outdated, worker.idle_since())),
        };
        chosen.map(|(id, _)| id)
    }

    /// The master keeps the connection and its bytes, so that it can try again if the worker never takes them.
    fn hand(&mut self, id: WorkerId, waiting: Waiting) -> bool {
        let (since, worker) = (waiting.since, &self.workers[id]);
        // After an upgrade the connections go to the new master instead.
        let is_closing = self.pools[worker.pool].is_closing() && !self.succession.is_replaced();
        worker.scoreboard.closing.store(is_closing.into(), Relaxed);
        let (order, fds) = match waiting.job {
            Job::Request(connection) => {
                let connection = &self.connections[connection];
                (Order::Serve { bytes: connection.decoder.replay().into(), since }, vec![connection.fd.as_fd()])
            }
            Job::Task(task) => {
                let (payload, fds) = self.tasks[task].payload();
                (Order::Task { payload, since }, fds)
            }
        };
        let (pool, sent) = (worker.pool, worker.order(&order, &fds));
        if let Err(error) = sent {
            if error.raw_os_error() != Some(libc::EPIPE) {
                self.complain_of(
                    pool,
                    Level::Warning,
                    &format!("cannot pass a request to a worker yet: {}", sys::describe(&error)),
                );
            }
            self.timers.set_by(Timer::Settle(pool), self.now + RESEND_TIME);
            return false;
        }
        self.pools[pool].next_place = worker.place + 1;
        (self.workers[id].job, self.workers[id].handed_at) = (Some(waiting), self.now);
        if let Job::Request(connection) = waiting.job
            && let State::Queued(begin) = self.connections[connection].state
        {
            self.connections[connection].state = State::Handed(begin);
        }
        true
    }

    /// Counts a request that no worker has counted, and writes its line in the access log.
    pub(super) fn record(&mut self, pool: PoolId, recipe: &Recipe, answered: Answered) {
        let Answered { status, params, connection, pid, waited, ran } = answered;
        scoreboard::count_into(&mut self.pools[pool].ledger.totals, status, waited, ran);
        let Some((log, lines)) = &recipe.logs.access else { return };
        let (parent_pid, mut line) = (std::process::id() as i32, Vec::new());
        let outcome = Outcome {
            status,
            pid: if pid == 0 { parent_pid } else { pid },
            parent_pid,
            peer: connection.and_then(|id| socket::peer_address(&self.connections[id].fd)),
            duration: ran,
            waited,
            script: params.get(b"SCRIPT_FILENAME").unwrap_or_default(),
            ..Outcome::default()
        };
        lines.write(params, &outcome, &self.logs.style.zone, self.logs.style.format, &mut line);
        if !line.is_empty() {
            self.logs.write(log, &line);
        }
    }
}
