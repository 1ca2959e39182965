//! Takes jobs out of a pool's queue: to a worker, or to an answer that says why not.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::connection::Input;
use super::connections::Connections;
use super::orders::Undelivered;
use super::overload::{LONG_WAIT, Load, Overload};
use super::queue::{self, Job, Queue, USUAL_BACKLOG, Waiting};
use super::rules::Rules;
use super::stats::Stats;
use super::workers::Workers;
use crate::config::Level;
use crate::fastcgi::{BodyLength, Failure, Params};
use crate::log::access::Outcome;
use crate::master::ctx::{Ctx, earliest};
use crate::master::event::Event;
use crate::master::ids::ConnectionId;
use crate::protocol::{Order, TaskErrorKind};
use crate::status::ExitReason;
use crate::sys::time::Moment;
use crate::sys::{self, socket};

const RESEND_TIME: Duration = Duration::from_millis(5);
/// How many of the newest requests are checked for a client that has left.
const ABANDONED_SCAN: usize = 1024;

/// The parts of a pool that a job passes through, borrowed for one step.
pub struct Dispatcher<'a> {
    pub queue: &'a mut Queue,
    pub workers: &'a mut Workers,
    pub connections: &'a mut Connections,
    pub stats: &'a mut Stats,
    pub overload: &'a mut Overload,
    pub rules: &'a Rules,
    pub ctx: &'a mut Ctx,
}

/// A job that no worker has taken.
pub struct Unhanded {
    pub waiting: Waiting,
    /// The order could not be sent, though a worker was free.
    is_undeliverable: bool,
}

impl Dispatcher<'_> {
    /// Hands out what can be, and gives the next deadline.
    pub fn dispatch(&mut self) -> Option<Moment> {
        self.refuse_overdue();
        self.drop_abandoned();
        self.workers.set_wanted(!self.queue.is_empty());
        let (mut index, mut resend) = (0, None);
        while let Some(waiting) = self.queue.remove(index) {
            let Err(Unhanded { waiting, is_undeliverable }) = self.hand(waiting) else { continue };
            let has_own_worker = waiting.position.is_some();
            self.queue.insert(index, waiting);
            resend = is_undeliverable.then_some(self.ctx.now + RESEND_TIME);
            if is_undeliverable || !has_own_worker {
                break;
            }
            index = self.next_takeable(index + 1);
        }
        let patience = self.rules.config().pm.max_queue_time;
        earliest([resend, self.queue.front().zip(patience).map(|(oldest, patience)| oldest.since + patience)])
    }

    /// A paused worker must not keep a job from those that could do it.
    pub fn revoke_late_jobs(&mut self) {
        let (now, mut revoked) = (self.ctx.now, Vec::new());
        for worker in self.workers.iter_mut().filter(|worker| worker.life().is_at_work()) {
            if worker.orders.revocation_time(&worker.child).is_some_and(|time| now >= time) {
                revoked.extend(worker.orders.revoke(&worker.child));
            }
            if !self.queue.is_empty() && worker.orders.is_ignored(&worker.child, now) {
                let text = format!("child {} does not pick up its request, terminating", worker.child.pid());
                self.rules.generation.complain(Level::Warning, &text, self.ctx);
                worker.kill(ExitReason::Timeout, self.ctx);
            }
        }
        for waiting in revoked {
            self.put_back(waiting);
        }
    }

    /// For a job that its worker has not picked up.
    pub fn put_back(&mut self, waiting: Waiting) {
        match waiting.job {
            Job::Request(id) if waiting.is_page => self.connections.arrive_again(id),
            _ => {
                let index = self.queue.partition_point(|other| other.since < waiting.since);
                self.queue.insert(index, Waiting { revocations: waiting.revocations + 1, ..waiting });
            }
        }
    }

    /// Where php-fpm would have refused new requests, those whose clients have left make way for them.
    fn drop_abandoned(&mut self) {
        while self.queue.len() > USUAL_BACKLOG
            && let Some(abandoned) = self.queue.pop_front_if(|oldest| is_abandoned(&oldest.job, self.connections))
        {
            self.turn_away(abandoned, "was abandoned");
        }
    }

    fn refuse_overdue(&mut self) {
        let (Some(patience), now) = (self.rules.config().pm.max_queue_time, self.ctx.now) else { return };
        while let Some(overdue) = self.queue.pop_front_if(|oldest| now >= oldest.since + patience) {
            let text = "a request waited longer than pm.max_queue_time and was answered with 503";
            self.rules.generation.complain(Level::Warning, text, self.ctx);
            self.turn_away(overdue, "waited longer than pm.max_queue_time");
        }
    }

    /// Carries out `pm.overload = shed`, and gives the next deadline.
    pub fn cut_standing_queue(&mut self) -> Option<Moment> {
        let now = self.ctx.now;
        if !self.rules.config().pm.sheds || self.queue.is_empty() {
            self.overload.observe(Load::default(), now);
            return None;
        }
        // Requests that wait for a fork or a boot are no overload. Replacements alone are never so many.
        let census = self.workers.census();
        if 4 * census.booting > census.total || !self.workers.iter().any(|worker| worker.is_serving()) {
            return None;
        }
        if self.overload.observe(self.load(), now) {
            let text = "is overloaded, and answers the requests that have waited longest with 503 (pm.overload = shed)";
            self.rules.generation.complain(Level::Warning, text, self.ctx);
        }
        let mut index = self.queue.partition_point(|waiting| waiting.is_spared);
        loop {
            let &Waiting { job: Job::Request(id), since, .. } = self.queue.get(index)? else { return None };
            let times = [Some(since + LONG_WAIT), self.overload.cut_time(since)];
            let [is_long, is_cut] = times.map(|time| time.is_some_and(|time| now >= time));
            let has_left = (is_long || is_cut) && has_client_left(id, self.connections);
            if has_left {
                self.overload.note_departure();
            } else if !is_cut {
                return earliest(times.map(|time| time.filter(|&time| time > now)));
            }
            if has_left && !only_asks(id, self.connections) {
                self.queue[index].is_spared = true;
                index += 1;
            } else if let Some(oldest) = self.queue.remove(index) {
                self.overload.note_cut(now);
                self.stats.shed_requests += 1;
                self.turn_away(oldest, "was shed");
            }
        }
    }

    fn load(&self) -> Load {
        let starts = self.workers.iter().filter_map(|worker| Some(worker.child.scoreboard.running()?.1));
        Load {
            longest_wait: queue::longest_wait(self.queue, self.ctx.now),
            present: self.queue.len() + self.workers.active().count(),
            longest_run: starts.min().map_or(Duration::ZERO, |started| self.ctx.now - started),
        }
    }

    /// Skips the requests whose own worker is busy.
    fn next_takeable(&self, from: usize) -> usize {
        let free: Vec<_> = self.workers.free().map(|worker| worker.position).collect();
        let is_takeable = |waiting: &Waiting| waiting.position.is_none_or(|position| free.contains(&position));
        let found = if free.is_empty() { None } else { self.queue.range(from..).position(is_takeable) };
        found.map_or(self.queue.len(), |offset| from + offset)
    }

    pub fn hand(&mut self, waiting: Waiting) -> Result<(), Unhanded> {
        // A worker can take a request from the ready set between being chosen and being claimed.
        for _ in 0..self.workers.len() {
            let Some(worker) = self.workers.choose(&self.rules.config().dispatch, waiting.position) else { break };
            worker.child.scoreboard.closing.store(self.rules.ends_connections().into(), Relaxed);
            let order = order_for(&waiting, self.connections).map_err(Undelivered::Failed);
            match order.and_then(|order| worker.orders.send(&order, &worker.child, self.ctx)) {
                Ok(()) => {
                    worker.orders.entrust(waiting);
                    return Ok(());
                }
                Err(Undelivered::NotWaiting) => {}
                Err(Undelivered::Failed(error)) => {
                    // A worker that has died is about to be buried.
                    if error.kind() != io::ErrorKind::BrokenPipe {
                        let text = format!("cannot pass a request to a worker yet: {}", sys::describe(&error));
                        self.rules.generation.complain(Level::Warning, &text, self.ctx);
                    }
                    return Err(Unhanded { waiting, is_undeliverable: true });
                }
            }
        }
        Err(Unhanded { waiting, is_undeliverable: false })
    }

    pub fn turn_all_away(&mut self, why: &str) {
        while let Some(waiting) = self.queue.pop_front() {
            self.turn_away(waiting, why);
        }
    }

    /// Frees the descriptors of abandoned requests.
    pub fn turn_abandoned_away(&mut self) {
        for waiting in self.queue.split_off(self.queue.len().saturating_sub(ABANDONED_SCAN)) {
            if is_abandoned(&waiting.job, self.connections) {
                self.turn_away(waiting, "was abandoned");
            } else {
                self.queue.push_back(waiting);
            }
        }
    }

    /// Answers a job that no worker will get.
    fn turn_away(&mut self, waiting: Waiting, why: &str) {
        let mut params = Params::default();
        let mut outcome = Outcome { status: 503, waited: self.ctx.now - waiting.since, ..Outcome::default() };
        match waiting.job {
            Job::Request(id) => {
                if let Some(connection) = self.connections.get(id) {
                    let _ = connection.decoder.params(&mut params);
                    outcome.peer = socket::peer_address(&connection.fd);
                }
                self.connections.on(id, Input::Reply(Failure::Unavailable.page()), self.rules, self.ctx);
            }
            Job::Task(task) => {
                let error = TaskErrorKind::Refused.because(format!("the task was not run: it {why}"));
                self.ctx.events.push_back(Event::TaskEnded(task.id, Err(error)));
            }
        }
        self.stats.count_accepted();
        self.stats.record(&params, outcome, &self.rules.generation, self.ctx);
    }

    /// After an upgrade, waiting requests need not wait for old workers, which may be busy for long.
    pub fn pass_to_successor(&mut self) {
        while let Some(&Waiting { job: Job::Request(id), .. }) = self.queue.front()
            && self.connections.pass_to_successor(id, self.rules)
        {
            self.queue.pop_front();
        }
    }
}

fn order_for(Waiting { job, since, .. }: &Waiting, connections: &Connections) -> io::Result<Order> {
    Ok(match job {
        Job::Request(id) => {
            let connection = connections.get(*id).ok_or(io::ErrorKind::NotConnected)?;
            let bytes = connection.decoder.replay().into();
            Order::Serve { connection: (&*connection.fd).into(), bytes, since: *since }
        }
        Job::Task(task) => Order::Task { payload: task.input.payload.pack()?, since: *since },
    })
}

fn has_client_left(id: ConnectionId, connections: &Connections) -> bool {
    connections.get(id).is_some_and(|connection| socket::is_shut_down(&connection.fd))
}

/// Whether it is a GET or HEAD without a body.
fn only_asks(id: ConnectionId, connections: &Connections) -> bool {
    let mut params = Params::default();
    connections.get(id).is_some_and(|connection| connection.decoder.params(&mut params).is_ok())
        && matches!(params.get(b"REQUEST_METHOD"), Some(b"GET" | b"HEAD"))
        && params.body_length() == BodyLength::Exactly(0)
}

fn is_abandoned(job: &Job, connections: &Connections) -> bool {
    matches!(*job, Job::Request(id) if has_client_left(id, connections) && only_asks(id, connections))
}
