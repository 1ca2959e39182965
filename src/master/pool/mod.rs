//! A pool in force. It lasts as long as its address does, across reloads.
//!
//! The `on_` methods only change state. [`Pool::settle`] then draws the consequences, in a fixed order, and derives the
//! pool's next deadline from what it finds.

mod candidate;
mod child;
mod connection;
mod connections;
mod direct;
mod dispatch;
mod intake;
mod life;
mod orders;
mod overload;
mod pace;
mod queue;
mod recent;
mod rescue;
mod rules;
mod scaler;
mod scaling;
mod sizer;
mod sizing;
mod stats;
mod timeouts;
mod trace;
mod worker;
mod workers;

use std::io;
use std::rc::Rc;
use std::time::Duration;

pub use self::candidate::Candidate;
pub use self::child::Child;
use self::connection::Input;
use self::connections::Connections;
use self::direct::Direct;
use self::dispatch::Dispatcher;
use self::intake::Intake;
use self::overload::Overload;
use self::queue::{Job, Queue, Waiting};
use self::rules::Rules;
pub use self::rules::{Cause, Closing};
use self::scaler::Scaler;
use self::sizer::Sizer;
pub use self::stats::Detail;
use self::stats::Stats;
pub use self::worker::Worker;
use self::worker::{Heard, LAST_REPORTS};
use self::workers::Workers;
use super::budget::{Lease, Tally};
use super::ctx::{Ctx, earliest};
use super::generation::Generation;
use super::host::listener::{Listener, Terms};
use super::ids::{ClientId, ConnectionId, Owner, PoolId, PoolToken, Port, Source, TenantId};
use super::tasks::Task;
use super::tenant::Tenant;
use crate::config::{self, Dispatch, Kind, Level, Mode};
use crate::fastcgi::{Failure, Params};
use crate::log::access::Outcome;
use crate::protocol::slot_table::Slot;
use crate::protocol::{Adoption, DirectPath, Disposition, Order, WorkerId};
use crate::status::{Constraint, ExitReason, PoolSnapshot, Route};
use crate::sys::child::Process;
use crate::sys::socket::{self, SharedFd};
use crate::sys::time::Moment;
use crate::sys::{self, fd};

/// How often a closing pool looks for connections that its workers have let go of.
const REVIEW_INTERVAL: Duration = Duration::from_millis(20);

pub struct Pool {
    id: PoolId,
    rules: Rules,
    intake: Intake,
    connections: Connections,
    queue: Queue,
    workers: Workers,
    scaler: Scaler,
    sizer: Sizer,
    overload: Overload,
    stats: Stats,
    /// Requests for a status page or a ping that the master is about to answer.
    page_requests: Vec<(ConnectionId, Route, Params)>,
    next_review: Moment,
    /// Whether tasks may still come, though it is closing.
    awaits_tasks: bool,
    _lease: Lease,
}

impl Pool {
    pub fn new(id: PoolId, generation: Rc<Generation>, namesakes: Tally, ctx: &Ctx) -> Self {
        Self {
            id,
            rules: Rules { generation, closing: None },
            intake: Intake::new(id),
            connections: Connections::new(id),
            queue: Queue::new(),
            workers: Workers::new(namesakes),
            scaler: Scaler::new(id),
            sizer: Sizer::new(id),
            overload: Overload::default(),
            stats: Stats::new(ctx.now),
            page_requests: Vec::new(),
            next_review: ctx.now,
            awaits_tasks: false,
            _lease: ctx.budget.pools.lease(),
        }
    }

    pub fn id(&self) -> PoolId {
        self.id
    }

    pub fn generation(&self) -> &Rc<Generation> {
        &self.rules.generation
    }

    pub fn config(&self) -> &config::Pool {
        self.rules.config()
    }

    pub fn tenant(&self) -> TenantId {
        self.generation().runtime.tenant
    }

    pub fn listener(&self, port: Port) -> Option<&Rc<Listener>> {
        self.intake.listener(port)
    }

    pub fn is_open(&self) -> bool {
        self.rules.closing.is_none()
    }

    pub fn workers(&self) -> impl ExactSizeIterator<Item = &Worker> {
        self.workers.iter()
    }

    /// Counts its workers with those of any pool that has had its name, or will have.
    pub fn namesakes(&self) -> Tally {
        self.workers.namesakes.clone()
    }

    /// Keeps a place free for a worker on trial.
    pub fn reserve_place(&self) -> Lease {
        self.scaler.on_trial.lease()
    }

    /// Whether a worker with these settings fits beside all that it has.
    pub fn has_place_for(&self, config: &config::Pool) -> bool {
        self.workers.room_beside_old(config.pm.max_children) > 0
    }

    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    pub fn queue_length(&self) -> usize {
        self.queue.len()
    }

    /// Whether it holds a connection, or some still wait in its backlog.
    pub fn has_clients(&self) -> bool {
        !self.connections.is_empty() || self.intake.is_listening()
    }

    /// Whether a reload has removed it, and it has nothing left.
    pub fn is_finished(&self) -> bool {
        let is_empty = !self.has_clients() && self.queue.is_empty() && self.workers.is_empty();
        matches!(self.rules.cause(), Some(Cause::Removed)) && is_empty
    }

    /// Whether only workers of its generation take requests, or it is clear that waiting will not bring that.
    pub fn has_rolled(&self, waits_to_fill: bool) -> bool {
        let is_filling = self.scaler.owes_workers() || self.workers().any(|worker| worker.life().is_starting());
        let is_rolling = waits_to_fill && is_filling || self.workers().any(scaler::is_outdated_and_serving);
        !is_rolling || self.scaler.keeps_failing() || !self.is_open()
    }

    fn dispatcher<'a>(&'a mut self, ctx: &'a mut Ctx) -> Dispatcher<'a> {
        let Self { queue, workers, connections, stats, overload, rules, .. } = self;
        Dispatcher { queue, workers, connections, stats, overload, rules, ctx }
    }

    /// Brings the pool in line with all that has happened, and gives its next deadline.
    pub fn settle(&mut self, tenant: &mut Tenant, ctx: &mut Ctx) -> Option<Moment> {
        self.connections.keep_deadlines(&self.rules, ctx);
        self.police_workers(ctx);
        self.dispatcher(ctx).revoke_late_jobs();
        let has_surplus = self.sizer.trim(&mut self.workers, &self.rules, ctx);
        let can_grow = self.sizer.constraint(&self.rules, ctx.now).is_none();
        self.intake.attend(can_grow, &mut self.workers, &mut self.connections, &self.rules, ctx);
        let for_review = self.review_connections(ctx);
        self.admit_arrivals(ctx);
        self.answer_pages(ctx);
        self.wind_down(ctx);
        let for_overload = self.dispatcher(ctx).cut_standing_queue();
        let for_queue = self.dispatcher(ctx).dispatch();
        let is_pressed = !self.queue.is_empty() || self.intake.has_seen_crowd();
        let for_size = self.sizer.attend(is_pressed, &self.workers, &self.queue, &self.rules, ctx);
        self.note_load(ctx.now);
        self.scaler.make_way_for_opcache(&mut self.workers, &self.rules, ctx);
        let limit = self.sizer.limit(&self.rules);
        let for_forks = self.scaler.scale(&mut self.workers, &self.queue, limit, tenant, &self.rules, ctx);
        if self.scaler.take_repeated_failure() && !self.workers().any(Worker::is_serving) {
            self.dispatcher(ctx).turn_all_away("found no worker that could start");
        }
        // A worker on the ready set would never be seen free.
        let needs_master = !self.queue.is_empty() || has_surplus;
        let for_intake = self.intake.settle(needs_master, &mut self.workers, &self.connections, &self.rules, ctx);
        let for_workers = earliest(self.workers().map(|worker| worker.deadline(ctx.now)));
        let for_connections = self.connections.deadline(ctx.now);
        earliest([for_review, for_overload, for_queue, for_size, for_forks, for_intake, for_workers, for_connections])
    }

    fn note_load(&mut self, now: Moment) {
        let limit = match self.sizer.constraint(&self.rules, now) {
            Some(Constraint::Memory) => self.sizer.limit(&self.rules),
            _ => self.config().pm.max_children,
        };
        self.stats.note_load(&self.workers, &self.queue, limit, now);
    }

    /// The once-a-second round.
    pub fn maintain(&mut self, ctx: &mut Ctx) {
        self.stats.note_round(&self.workers, ctx.now);
        if self.is_open() {
            self.sizer.maintain(&self.workers, &self.queue, &self.rules, ctx);
            self.scaler.maintain(&mut self.workers, self.queue.len(), &self.rules, ctx);
        }
    }

    pub fn on_ready(&mut self, token: PoolToken, ctx: &mut Ctx) {
        match token {
            PoolToken::Listener(port) => self.intake.on_listener(port, &mut self.connections, &self.rules, ctx),
            PoolToken::ReadySet => self.intake.on_ready_set(&mut self.connections, &self.rules, ctx),
            PoolToken::Connection(id) => self.connections.on(id, Input::Ready, &self.rules, ctx),
            // One report a turn: most come alone, and a flood then cannot shut other channels out.
            PoolToken::Worker(id, Source::Channel) => {
                if self.hear(id, ctx) == Channel::Ended {
                    self.bury(id, ctx);
                }
            }
            PoolToken::Worker(id, Source::Output(stream)) => {
                if let Some(worker) = self.workers.get_mut(id) {
                    worker.child.read_output(stream, ctx);
                }
            }
        }
    }

    // Requests and tasks.

    fn admit_arrivals(&mut self, ctx: &mut Ctx) {
        while let Some(id) = self.connections.next_arrival() {
            if !self.connections.pass_to_successor(id, &self.rules) {
                self.admit(id, ctx);
            }
        }
    }

    fn admit(&mut self, id: ConnectionId, ctx: &mut Ctx) {
        let (Some(connection), config) = (self.connections.get(id), self.rules.config()) else { return };
        let is_for_status = connection.port == Port::Status;
        let has_pages = is_for_status || config.status.status_path.is_some() || config.status.ping_path.is_some();
        let mut params = Params::default();
        if (has_pages || matches!(config.dispatch, Dispatch::Affinity(_)))
            && let Err(error) = connection.decoder.params(&mut params)
        {
            return self.connections.refuse(id, &error.complaint(), &self.rules, ctx);
        }
        let waiting = Waiting::new(Job::Request(id), ctx.now);
        let Some(route) = Route::of(&params, &config.status, is_for_status) else {
            let position = queue::position_for(&params, config);
            return self.enqueue(Waiting { position, ..waiting }, ctx);
        };
        // An idle worker serves a page if there is one, so that the page shows it, as php-fpm's does.
        let may_be_handed = !is_for_status && self.queue.is_empty();
        let is_handed = may_be_handed && self.dispatcher(ctx).hand(Waiting { is_page: true, ..waiting }).is_ok();
        if !is_handed {
            self.page_requests.push((id, route, params));
        }
    }

    pub fn submit(&mut self, task: Task, ctx: &mut Ctx) {
        self.enqueue(Waiting::new(Job::Task(task), ctx.now), ctx);
    }

    /// Hands the job over at once if it can, so that a queue of one means that something really waits.
    fn enqueue(&mut self, mut waiting: Waiting, ctx: &mut Ctx) {
        self.intake.note_queued();
        if self.queue.is_empty() && !self.rules.is_terminating() {
            let Err(unhanded) = self.dispatcher(ctx).hand(waiting) else { return };
            waiting = unhanded.waiting;
        }
        self.queue.push_back(waiting);
    }

    fn answer_pages(&mut self, ctx: &mut Ctx) {
        if self.page_requests.is_empty() {
            return;
        }
        let snapshot = self.snapshot(Detail::Basic, ctx);
        let generation = self.generation().clone();
        for (id, route, params) in std::mem::take(&mut self.page_requests) {
            let Some(connection) = self.connections.get(id) else { continue };
            // Like a worker's page, it counts the request that asks for it.
            let is_counted = connection.port == Port::Requests;
            let snapshot =
                PoolSnapshot { accepted: snapshot.accepted.saturating_add(is_counted.into()), ..snapshot.clone() };
            let headers = &generation.runtime.facts.borrow().headers;
            let page = route.render(&params, &generation.config.status, &snapshot, headers, &ctx.logs.style.zone);
            if is_counted {
                let peer = socket::peer_address(&connection.fd);
                self.stats.count_accepted();
                self.stats.record(
                    &params,
                    Outcome { status: page.status, peer, ..Outcome::default() },
                    &generation,
                    ctx,
                );
            }
            self.connections.on(id, Input::Reply(&page.bytes), &self.rules, ctx);
        }
    }

    /// It first gathers the requests that wait in the kernel, so that the length of the queue is true.
    pub fn snapshot(&mut self, detail: Detail, ctx: &mut Ctx) -> PoolSnapshot {
        if self.intake.has_unseen(&self.connections) {
            self.intake.gather(&mut self.connections, &self.rules, ctx);
        }
        self.admit_arrivals(ctx);
        self.note_load(ctx.now);
        let snapshot = self.stats.snapshot(self.generation(), &self.workers, detail, ctx.now);
        let group = (detail == Detail::Full).then(|| ctx.groups.usage(&self.config().name)).flatten();
        let pm = &self.config().pm;
        PoolSnapshot {
            // The group also has what the workers have left running, but not what they did before it was made.
            cpu_time: snapshot.cpu_time.max(Duration::from_micros(group.map_or(0, |group| group.cpu_micros))),
            group,
            queue: self.queue.len(),
            queue_capacity: match self.config().kind {
                Kind::Task { max_queue, .. } => max_queue,
                _ => self.queue.len() + ctx.budget.room_for_pool(self.connections.len()),
            },
            queue_wait: queue::longest_wait(&self.queue, ctx.now),
            max_children: pm.chosen_size().unwrap_or(self.workers.census().total.max(self.sizer.size())),
            max_children_reached: match pm.mode {
                Mode::Auto { .. } => snapshot.limit_reached,
                _ => self.scaler.times_full,
            },
            held_by: self.sizer.constraint(&self.rules, ctx.now),
            wedged: self.why_wedged(ctx.now),
            ..snapshot
        }
    }

    fn why_wedged(&self, now: Moment) -> Option<String> {
        if !self.generation().has_passed_warmup.get() {
            return Some("no worker has passed its warm-up; see the error log".into());
        } else if self.scaler.keeps_failing() && !self.workers().any(Worker::is_serving) {
            return Some("no worker can be started".into());
        }
        let stuck_for = self.stats.stuck_for(&self.workers, &self.queue, now)?;
        (stuck_for >= self.config().status.wedged_after)
            .then(|| format!("requests are waiting, and none has finished for {} s", stuck_for.as_secs()))
    }

    /// Takes a connection from a worker or from the previous master, and gives its slot if it gets one.
    pub fn receive(
        &mut self,
        fd: SharedFd,
        port: Port,
        has_spoken: bool,
        disposition: Disposition,
        ctx: &mut Ctx,
    ) -> Option<Slot> {
        let id = self.connections.add(fd, port, has_spoken, ctx);
        self.connections.on(id, Input::Received(disposition), &self.rules, ctx);
        self.connections.slot_of(id)
    }

    /// Frees descriptors for others, or for its own new connections.
    pub fn evict(&mut self, ctx: &mut Ctx) {
        self.connections.evict(&self.rules, ctx);
        self.dispatcher(ctx).turn_abandoned_away();
    }

    // Workers.

    pub fn on_forked(&mut self, id: WorkerId, outcome: Result<Process, String>, ctx: &mut Ctx) {
        let Some(worker) = self.workers.get_mut(id) else { return };
        if !worker.on_forked(outcome, ctx) {
            return self.bury(id, ctx);
        }
        let text = format!("child {} started", worker.child.pid());
        self.rules.generation.say(self.scaler.note_start(), &text, ctx);
    }

    pub fn answer(&mut self, id: WorkerId, answer: &Order, ctx: &mut Ctx) {
        if let Some(worker) = self.workers.get_mut(id) {
            worker.answer(answer, ctx);
        }
    }

    /// Acts on one report.
    fn hear(&mut self, id: WorkerId, ctx: &mut Ctx) -> Channel {
        let drain_timeout = (!self.rules.is_stopping()).then_some(self.config().pm.drain_timeout);
        let Some(worker) = self.workers.get_mut(id) else { return Channel::Empty };
        match worker.hear(drain_timeout, ctx) {
            Heard::Nothing => return Channel::Empty,
            Heard::Gone => return Channel::Ended,
            Heard::Handled => {}
            Heard::Booted => self.put_to_work(id, ctx),
            Heard::Release { slot, disposition } => {
                let released = slot.map_or_else(|| worker.orders.end_request(), |slot| self.connections.seize(slot));
                if let Some(connection) = released {
                    self.connections.on(connection, Input::Received(disposition), &self.rules, ctx);
                }
            }
            Heard::Adopt { connection, disposition, has_spoken } => {
                let connection = connection.into_shared().filter(|_| worker.history().admitted.is_some());
                let adoption = connection.map_or(Adoption::Refused, |fd| self.adopt(fd, disposition, has_spoken, ctx));
                self.answer(id, &Order::Adopted(adoption), ctx);
            }
            Heard::Fetch(slot) => self.send_copy(id, slot, ctx),
            Heard::Mute(slot) => self.connections.mute(slot),
            Heard::Status => {
                let snapshot = self.snapshot(Detail::Basic, ctx);
                self.answer(id, &Order::Status(snapshot.into()), ctx);
            }
        }
        Channel::MayHaveMore
    }

    /// Takes over a connection that a worker has accepted.
    fn adopt(&mut self, fd: SharedFd, disposition: Disposition, has_spoken: bool, ctx: &mut Ctx) -> Adoption {
        if ctx.budget.room_for_pool(self.connections.len()) == 0 {
            ctx.report_crowding();
            return Adoption::Refused;
        } else if !socket::is_stream(&fd) {
            return Adoption::Refused;
        }
        Adoption::Taken(self.receive(fd, Port::Requests, has_spoken, disposition, ctx))
    }

    fn send_copy(&mut self, id: WorkerId, slot: Slot, ctx: &mut Ctx) {
        let Some(worker) = self.workers.get_mut(id) else { return };
        // A descriptor can be refused where plain bytes are not. The worker then gives the slot back.
        if worker.child.channel.send(&Order::Copies(self.connections.copies_from(slot))).is_err() {
            worker.answer(&Order::Copies(Vec::new()), ctx);
        }
    }

    fn put_to_work(&mut self, id: WorkerId, ctx: &mut Ctx) {
        let path = self.direct_path(ctx);
        let Some(worker) = self.workers.get_mut(id) else { return };
        match path {
            Ok(path) => worker.admit(path, ctx),
            Err(error) => return worker.fail(format!("cannot equip a worker: {}", sys::describe(&error)), ctx),
        }
        scaler::retire_one_outdated(&mut self.workers, &self.rules, ctx);
    }

    fn direct_path(&mut self, ctx: &Ctx) -> io::Result<Option<DirectPath>> {
        let goes_direct = self.rules.generation.is_direct && self.rules.closing.is_none();
        let Some(listener) = self.intake.listener(Port::Requests).filter(|_| goes_direct) else { return Ok(None) };
        let direct = match &mut self.connections.direct {
            Some(direct) => direct,
            none => none.insert(Direct::new(self.id, ctx)?),
        };
        direct.path(listener).map(Some)
    }

    fn police_workers(&mut self, ctx: &mut Ctx) {
        let mut given_up = Vec::new();
        for worker in self.workers.iter_mut() {
            let findings = worker.keep_deadlines(self.rules.is_stopping(), ctx);
            self.stats.slow_requests += u64::from(findings.is_slow);
            given_up.extend(findings.is_given_up.then_some(worker.child.id));
        }
        for id in given_up {
            self.bury(id, ctx);
        }
    }

    /// What a worker's exit has shown beyond its last reading.
    pub fn count_cpu(&mut self, time: Duration) {
        self.stats.count_cpu(time);
    }

    pub fn retire(&mut self, id: WorkerId, reason: ExitReason, ctx: &mut Ctx) {
        if let Some(worker) = self.workers.get_mut(id) {
            worker.retire(reason, self.rules.config().pm.drain_timeout, ctx);
        }
    }

    pub fn hurry_exits(&mut self) {
        self.workers.iter_mut().for_each(Worker::hurry_exit);
    }

    pub fn kill_all(&mut self, ctx: &mut Ctx) {
        for worker in self.workers.iter_mut() {
            worker.kill(ExitReason::Stop, ctx);
        }
    }

    /// Asks every busy worker for its stack, and gives their number.
    pub fn trace(&mut self, client: ClientId, ctx: &mut Ctx) -> usize {
        let mut count = 0;
        for worker in self.workers.iter_mut().filter(|worker| worker.child.scoreboard.running().is_some()) {
            worker.order_trace(client, ctx);
            count += 1;
        }
        count
    }

    /// The worker has gone, or is to be treated so.
    pub fn bury(&mut self, id: WorkerId, ctx: &mut Ctx) {
        let Some(worker) = self.workers.get_mut(id) else { return };
        worker.make_sure_of_end(ctx);
        for _ in 0..LAST_REPORTS {
            if self.hear(id, ctx) != Channel::MayHaveMore {
                break;
            }
        }
        let Some(mut worker) = self.workers.remove(id) else { return };
        worker.look_for_memory_kill(ctx);
        if let Some(direct) = self.connections.direct.as_mut().filter(|_| worker.may_hold_event()) {
            direct.start_sweep();
            self.intake.doubt_listener();
            // This wakes another waiter if the dead one was woken for an event that it never fetched.
            fd::is_readable(&direct.set);
        }
        rescue::rescue(&mut worker, self.dispatcher(ctx));
        self.stats.note_exit(&worker, ctx.now);
        self.scaler.note_exit(&worker, &self.rules, ctx);
        worker.depart(ctx);
    }

    /// A tenant's manager is lost. Its workers serve on until a new manager's are ready.
    pub fn on_manager_failed(&mut self, tenant: TenantId, reason: &str, is_persistent: bool, ctx: &mut Ctx) {
        let is_its_child = |worker: &Worker| worker.child.generation.runtime.tenant == tenant;
        if self.tenant() == tenant {
            self.scaler.outdate(is_its_child, &mut self.workers, &self.rules, ctx);
            if is_persistent {
                self.scaler.fail_for_good(reason.into(), &self.rules, ctx);
            }
        }
        for id in self.workers.ids_where(|worker| is_its_child(worker) && worker.child.process.is_none()) {
            self.bury(id, ctx);
        }
    }

    // Reloads and stops.

    pub fn listen(&mut self, port: Port, listener: Option<&Rc<Listener>>, ctx: &Ctx) {
        self.intake.listen(port, listener, ctx);
    }

    pub fn enforce_limits(&mut self, ctx: &mut Ctx) {
        let mut outside = Vec::new();
        for Worker { child, .. } in self.workers.iter_mut().filter(|worker| !worker.child.is_in_group) {
            outside.extend(child.process);
            child.is_in_group = true;
        }
        if let Err(reason) = ctx.groups.enforce(self.config(), outside, ctx.now) {
            self.generation().say(Level::Error, &reason, ctx);
        }
    }

    /// Gives it a new socket at its address, for when a former user's processes may still hold the present one.
    pub fn replace_listener(&mut self, terms: &Terms, ctx: &mut Ctx) -> Result<Rc<Listener>, String> {
        let old = self.listener(Port::Requests).ok_or("it has no socket")?.clone();
        let new = Rc::new(old.replace(terms, || self.intake.empty_backlog(&mut self.connections, &self.rules, ctx))?);
        self.listen(Port::Requests, Some(&new), ctx);
        self.intake.doubt_listener();
        // They hold the old one, so the master takes all requests for as long as they serve.
        self.workers.iter_mut().for_each(|worker| worker.goes_direct = false);
        Ok(new)
    }

    /// Rolls over to a generation, beginning with the worker that has proved it, if one had to.
    pub fn switch(&mut self, generation: Rc<Generation>, proof: Option<Worker>, ctx: &mut Ctx) {
        let (old, new) = (self.rules.config(), &generation.config);
        if (&old.dispatch, old.pm.max_children) != (&new.dispatch, new.pm.max_children) {
            self.queue.iter_mut().for_each(|waiting| waiting.position = None);
        }
        self.rules.generation = generation.clone();
        self.scaler.begin_generation();
        let proof = proof.map(|mut worker| {
            let id = worker.child.id;
            worker.join(Owner::Pool(self.id), ctx);
            self.workers.insert(worker);
            id
        });
        let is_old = |worker: &Worker| !Rc::ptr_eq(&worker.child.generation, &generation);
        self.scaler.outdate(is_old, &mut self.workers, &self.rules, ctx);
        if let Some(id) = proof {
            self.put_to_work(id, ctx);
        }
    }

    /// A pool that is closing already keeps its deadline, and takes on the new cause.
    pub fn close(&mut self, mut closing: Closing, ctx: &mut Ctx) {
        if let Some(earlier) = &self.rules.closing {
            (closing.since, closing.until) = (earlier.since, earlier.until.min(closing.until));
        }
        self.awaits_tasks = self.config().listen.is_none() && matches!(closing.cause, Cause::Stop | Cause::Upgrade(_));
        self.rules.closing = Some(closing);
        self.hurry_exits();
        self.intake.close(&mut self.connections, &self.rules, ctx);
        if !self.rules.is_terminating() {
            return;
        }
        for worker in self.workers.iter_mut() {
            // The answer comes first. A script whose subprocess had been ended under it would reply with half a result.
            match worker.child.scoreboard.request.number() {
                Some(request) => worker.expire(request, Failure::Unavailable, ctx),
                None => worker.retire(ExitReason::Stop, self.rules.config().pm.drain_timeout, ctx),
            }
        }
    }

    /// Whether one of its workers may still submit a task.
    pub fn may_submit_tasks(&self) -> bool {
        let is_done = |worker: &Worker| worker.is_serving() && !worker.is_active() && self.config().listen.is_none();
        let is_drained = !self.has_clients() && self.queue.is_empty() && self.workers().all(is_done);
        !self.config().task_pools.is_empty() && !is_drained
    }

    pub fn awaits_tasks(&self) -> bool {
        self.awaits_tasks
    }

    pub fn expect_no_more_tasks(&mut self) {
        self.awaits_tasks = false;
    }

    fn review_connections(&mut self, ctx: &mut Ctx) -> Option<Moment> {
        self.rules.closing.as_ref()?;
        if ctx.now >= self.next_review {
            self.next_review = ctx.now + REVIEW_INTERVAL;
            self.connections.review(!self.workers.is_empty(), &self.rules, ctx);
        }
        Some(self.next_review)
    }

    /// Lets the workers of a closing pool go, once nothing more is expected for them.
    fn wind_down(&mut self, ctx: &mut Ctx) {
        let Some(Closing { cause, until, .. }) = &self.rules.closing else { return };
        let expects_more = match self.config().listen {
            Some(_) => self.has_clients() && self.rules.successor_for(Port::Requests).is_none(),
            None => self.awaits_tasks,
        };
        // From then on pm.drain_timeout bounds an endless request of a pool that a reload removed.
        let is_overdue = matches!(cause, Cause::Removed) && ctx.now >= *until;
        if is_overdue {
            self.dispatcher(ctx).turn_all_away("was still waiting when its pool was removed");
        } else if self.rules.is_terminating() {
            self.dispatcher(ctx).turn_all_away("was still waiting when fpm stopped");
        }
        self.dispatcher(ctx).pass_to_successor();
        if is_overdue || self.queue.is_empty() && !expects_more {
            for worker in self.workers.iter_mut() {
                worker.retire(ExitReason::Stop, self.rules.config().pm.drain_timeout, ctx);
            }
        }
    }
}

/// A worker's channel, after an attempt to read it.
#[derive(PartialEq)]
enum Channel {
    MayHaveMore,
    Empty,
    Ended,
}
