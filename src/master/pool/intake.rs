//! Who takes a pool's new requests, its workers or the master, and how they reach the master's queue.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use super::connections::Connections;
use super::pace::{Attention, LOOK_INTERVAL, Look, Pace};
use super::queue;
use super::rules::Rules;
use super::workers::Workers;
use crate::config::Level;
use crate::event::Interest;
use crate::master::acceptor::{Acceptor, Stopped};
use crate::master::budget::Lease;
use crate::master::ctx::{Ctx, RETRY, earliest};
use crate::master::host::listener::Listener;
use crate::master::ids::{ConnectionId, PoolId, PoolToken, Port, Token};
use crate::protocol::slot_table::Slot;
use crate::sys::ready_set::Ready;
use crate::sys::time::Moment;
use crate::sys::{self, fd};

const PORTS: [Port; 2] = [Port::Requests, Port::Status];
/// These bound the work of one turn: for gathering all that waits, and for emptying the backlog of a closing pool.
const GATHERING_ROUNDS: usize = 32;
const CLOSING_ROUNDS: usize = 1024;
/// So many connections to `pm.status_listen` are accepted though the pool has used up its descriptors.
const STATUS_CONNECTIONS: usize = 8;
/// So many requests may always join the queue ahead of those that wait in the kernel.
const FEWEST_OVERTAKES: usize = 64;

/// What is done with a connection that has just been accepted.
type Welcome = fn(&mut Connections, ConnectionId, &Rules, &mut Ctx);

#[derive(Clone, Copy, PartialEq)]
enum Taker {
    /// Idle workers wait on the ready set, and the master only looks on.
    Workers,
    /// The master puts everything in its queue, in order of arrival.
    Master,
    /// The queue of a light pool drains, while new requests wait in the kernel for the workers. Otherwise it would
    /// never be empty again. `overtakes` counts those that have come to the queue by other ways meanwhile.
    HandingBack { overtakes: usize },
}

pub struct Intake {
    pool: PoolId,
    /// One for each of `PORTS`.
    acceptors: [Option<Acceptor>; 2],
    taker: Taker,
    pace: Pace,
    /// Held while the pool is light, for its share of the cores.
    light: Option<Lease>,
    has_arrival: bool,
    /// The listener's event is known to be missing from the ready set.
    needs_arming: bool,
    /// A tenant can put anything into its set, so one that keeps reporting nothing useful is left alone for a moment.
    set_ignored_until: Moment,
}

impl Intake {
    pub fn new(pool: PoolId) -> Self {
        Self {
            pool,
            acceptors: [None, None],
            taker: Taker::Master,
            pace: Pace::default(),
            light: None,
            has_arrival: false,
            needs_arming: true,
            set_ignored_until: Moment::default(),
        }
    }

    pub fn listener(&self, port: Port) -> Option<&Rc<Listener>> {
        self.acceptors[port as usize].as_ref().map(Acceptor::listener)
    }

    pub fn is_listening(&self) -> bool {
        self.acceptors.iter().any(Option::is_some)
    }

    pub fn listen(&mut self, port: Port, listener: Option<&Rc<Listener>>, ctx: &Ctx) {
        let token = Token::Pool(self.pool, PoolToken::Listener(port));
        Acceptor::replace(&mut self.acceptors[port as usize], listener, token, &ctx.poller);
    }

    /// A worker that has died may have taken the listener's event with it.
    pub fn doubt_listener(&mut self) {
        self.needs_arming = true;
    }

    pub fn note_queued(&mut self) {
        if let Taker::HandingBack { overtakes } = &mut self.taker {
            *overtakes += 1;
        }
    }

    pub fn on_listener(&mut self, port: Port, connections: &mut Connections, rules: &Rules, ctx: &mut Ctx) {
        if port == Port::Requests && self.taker != Taker::Master {
            self.has_arrival = true;
        } else {
            self.accept(port, Connections::read, connections, rules, ctx);
        }
    }

    pub fn on_ready_set(&mut self, connections: &mut Connections, rules: &Rules, ctx: &mut Ctx) {
        if self.taker != Taker::Master {
            self.has_arrival = true;
        } else if !self.take_from_set(connections, rules, ctx) {
            let is_still_ready = connections.direct.as_ref().is_some_and(|direct| fd::is_readable(&direct.set));
            self.set_ignored_until = if is_still_ready { ctx.now + LOOK_INTERVAL } else { ctx.now };
        }
    }

    /// Says whether there may be more.
    fn accept(
        &mut self,
        port: Port,
        welcome: Welcome,
        connections: &mut Connections,
        rules: &Rules,
        ctx: &mut Ctx,
    ) -> bool {
        let Some(acceptor) = &mut self.acceptors[port as usize] else { return false };
        let room = match port {
            Port::Status if connections.for_status() < STATUS_CONNECTIONS => ctx.budget.room_for_urgent().min(1),
            Port::Requests | Port::Status => ctx.budget.room_for_pool(connections.len()),
        };
        let (accepted, stopped) = acceptor.accept(room, ctx.now);
        let has_more = matches!(stopped, Stopped::ForNow) && !accepted.is_empty();
        match stopped {
            Stopped::BacklogEmpty | Stopped::Failed(_) if rules.closing.is_some() => {
                self.acceptors[port as usize] = None
            }
            Stopped::BacklogEmpty | Stopped::ForNow => {}
            Stopped::NoRoom => ctx.report_crowding(),
            Stopped::Failed(error) => {
                let text = format!("cannot accept a connection: {}", sys::describe(&error));
                rules.generation.complain(Level::Error, &text, ctx);
            }
        }
        for (fd, peer) in accepted {
            if let Some(complaint) = rules.config().refusal(peer) {
                rules.generation.complain(Level::Error, &complaint, ctx);
            } else {
                let id = connections.add(fd.into(), port, false, ctx);
                welcome(connections, id, rules, ctx);
            }
        }
        has_more
    }

    fn accept_all(
        &mut self,
        port: Port,
        welcome: Welcome,
        rounds: usize,
        connections: &mut Connections,
        rules: &Rules,
        ctx: &mut Ctx,
    ) {
        for _ in 0..rounds {
            if !self.accept(port, welcome, connections, rules, ctx) {
                break;
            }
        }
    }

    /// Says whether it found anything.
    fn take_from_set(&mut self, connections: &mut Connections, rules: &Rules, ctx: &mut Ctx) -> bool {
        let mut has_found = false;
        for ready in connections.direct.as_ref().map(|direct| direct.set.take_ready()).unwrap_or_default() {
            has_found |= match ready {
                Ready::Listener if self.needs_arming => false,
                Ready::Listener => {
                    self.needs_arming = true;
                    true
                }
                Ready::Connection { token, hung_up } => connections.read_slot(Slot(token), hung_up, rules, ctx),
            };
        }
        has_found
    }

    /// Whether requests were waiting in the kernel at the last look, where they are left to the workers.
    pub fn has_seen_crowd(&self) -> bool {
        self.taker != Taker::Master && self.pace.has_seen_crowd()
    }

    /// Whether requests wait in the kernel.
    pub fn has_unseen(&self, connections: &Connections) -> bool {
        connections.direct.as_ref().is_some_and(|direct| fd::is_readable(&direct.set))
            || self.listener(Port::Requests).is_some_and(|listener| listener.has_waiting())
    }

    /// Moves the requests that wait in the kernel to the master, where they can be counted and keep their order.
    pub fn gather(&mut self, connections: &mut Connections, rules: &Rules, ctx: &mut Ctx) {
        for _ in 0..GATHERING_ROUNDS {
            let has_kept = self.take_from_set(connections, rules, ctx);
            let has_new = self.accept(Port::Requests, Connections::read, connections, rules, ctx);
            if !has_kept && !has_new {
                break;
            }
        }
    }

    /// Looks at how the workers are doing, if that is due, and steps in if they need it.
    pub fn attend(
        &mut self,
        can_grow: bool,
        workers: &mut Workers,
        connections: &mut Connections,
        rules: &Rules,
        ctx: &mut Ctx,
    ) {
        if matches!(self.taker, Taker::HandingBack { overtakes } if overtakes > connections.len().max(FEWEST_OVERTAKES))
        {
            self.taker = Taker::HandingBack { overtakes: 0 };
            self.gather(connections, rules, ctx);
        }
        let has_arrival = std::mem::take(&mut self.has_arrival);
        let Some(direct) = connections.direct.as_ref().filter(|_| rules.closing.is_none()) else { return };
        if !self.pace.is_due(has_arrival, ctx.now) {
            return;
        }
        let (staff, pm, is_master_taking) = (workers.staff(ctx.now), &rules.config().pm, self.taker == Taker::Master);
        let most_waiting = (direct.occupied() + queue::USUAL_BACKLOG) as u32;
        // Polling a set that has an event wakes a second worker for it, and then both stay warm.
        let is_being_taken = has_arrival && staff.idle > 0;
        let look = Look {
            staff,
            is_set_ready: !is_master_taking && (is_being_taken || fd::is_readable(&direct.set)),
            has_backlog: !is_master_taking && self.listener(Port::Requests).is_some_and(|it| it.has_waiting()),
            kept: direct.occupied(),
            accepts: direct.table.accepts.load(Relaxed),
            can_grow: can_grow && staff.current < pm.max_children,
            cores: ctx.budget.cores_for_one(),
            wait_per_request: pm.max_queue_time.map(|limit| limit / most_waiting),
        };
        let verdict = self.pace.judge(look, ctx.now);
        self.light = self.pace.is_light().then(|| ctx.budget.light_pools.lease());
        self.needs_arming |= verdict.arm_listener;
        workers.send_on_standby(verdict.to_standby, ctx);
        workers.recall(verdict.recall);
        if verdict.take_over {
            self.gather(connections, rules, ctx);
        } else if verdict.line_up {
            self.accept_all(Port::Requests, Connections::line_up, GATHERING_ROUNDS, connections, rules, ctx);
        }
    }

    /// Stops listening. What the kernel has accepted for the pool already is still served, as descriptors allow.
    pub fn close(&mut self, connections: &mut Connections, rules: &Rules, ctx: &mut Ctx) {
        (self.taker, self.light) = (Taker::Master, None);
        if let Some(direct) = &connections.direct {
            direct.table.set_open(false);
        }
        self.leave_shared_listeners();
        for port in PORTS {
            if let Some(listener) = self.listener(port) {
                listener.remove_file();
            }
            // A look costs a sixth of an accept that finds nothing, which counts with a thousand pools.
            self.acceptors[port as usize].take_if(|acceptor| !acceptor.listener().has_waiting());
            self.accept_all(port, Connections::read, CLOSING_ROUNDS, connections, rules, ctx);
        }
    }

    pub fn empty_backlog(&mut self, connections: &mut Connections, rules: &Rules, ctx: &mut Ctx) {
        self.accept_all(Port::Requests, Connections::read, CLOSING_ROUNDS, connections, rules, ctx);
    }

    /// Their backlog is for whoever serves them next.
    fn leave_shared_listeners(&mut self) {
        for acceptor in &mut self.acceptors {
            acceptor.take_if(|it| Rc::strong_count(it.listener()) > 1 || !it.listener().is_owned());
        }
    }

    /// Decides who takes requests from now on, sets what the master waits for, and gives the next deadline.
    pub fn settle(
        &mut self,
        needs_master: bool,
        workers: &mut Workers,
        connections: &Connections,
        rules: &Rules,
        ctx: &mut Ctx,
    ) -> Option<Moment> {
        match &rules.closing {
            Some(closing) if ctx.now >= closing.until => self.acceptors = Default::default(),
            Some(_) => self.leave_shared_listeners(),
            None => {}
        }
        let may_open = rules.closing.is_none() && rules.generation.is_direct && workers.all_go_direct();
        self.taker = match self.taker {
            _ if !may_open => Taker::Master,
            _ if !needs_master => Taker::Workers,
            _ if !self.pace.is_left_alone() => Taker::Master,
            Taker::HandingBack { overtakes } => Taker::HandingBack { overtakes },
            Taker::Workers | Taker::Master => Taker::HandingBack { overtakes: 0 },
        };
        let (interest, next_look) = match (self.taker, self.pace.attention) {
            (Taker::Master, _) => (Some(Interest::Read), None),
            (_, Attention::Periodic(moment)) => (None, Some(moment)),
            (_, Attention::FollowUp(moment)) => (Some(Interest::Arrival), Some(moment)),
            (_, Attention::Arrivals) => (Some(Interest::Arrival), None),
        };
        let for_set = self.settle_set(interest, connections, ctx);
        if self.taker == Taker::Workers {
            workers.send_to_ready_set(ctx);
        }
        let [requests, status] = &mut self.acceptors;
        let for_requests = requests.as_mut().and_then(|acceptor| acceptor.settle(interest, ctx.now));
        let for_status = status.as_mut().and_then(|acceptor| acceptor.settle(Some(Interest::Read), ctx.now));
        earliest([next_look, for_set, for_requests, for_status])
    }

    fn settle_set(&mut self, interest: Option<Interest>, connections: &Connections, ctx: &Ctx) -> Option<Moment> {
        let (direct, is_open) = (connections.direct.as_ref()?, self.taker == Taker::Workers);
        direct.table.set_open(is_open);
        if let Some(listener) = self.listener(Port::Requests).filter(|_| is_open && self.needs_arming) {
            self.needs_arming = listener.arm_in(&direct.set, ctx.host.reserved_fd()).is_err();
        }
        let is_ignored = ctx.now < self.set_ignored_until;
        // Without kept connections, the listener announces every arrival.
        let is_needless = interest == Some(Interest::Arrival) && direct.occupied() == 0;
        let has_failed = direct.set.wait_for(interest.filter(|_| !is_ignored && !is_needless)).is_err()
            || is_open && self.needs_arming;
        earliest([is_ignored.then_some(self.set_ignored_until), has_failed.then_some(ctx.now + RETRY)])
    }
}
