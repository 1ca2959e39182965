//! The master's part in the direct path: it keeps the slots, watches for a pool that is falling behind, and takes over.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use super::connections::State;
use super::pool::Standing;
use super::workers::Life;
use super::{ConnectionId, Master, PoolId, Timer, Token, set_watched};
use crate::config::{self, Dispatch, Mechanism};
use crate::ipc::board::{self, Board, SLOTS, Slot};
use crate::ipc::seat::Presence;
use crate::sys::fd;
use crate::sys::memory::Shared;
use crate::sys::ready_set::{self, Ready, ReadySet};
use crate::sys::time::Moment;

/// While a pool has traffic the master looks at it this often, instead of waking for every request.
const GLANCE: Duration = Duration::from_millis(2);
/// A full pool that finishes this many requests between glances clears its backlog sooner than the master could.
const BRISK: u64 = 16;
/// Idle workers that leave requests lying for this many glances are not really waiting.
const MAX_STALLS: u32 = 50;

pub struct Direct {
    set: ReadySet,
    pub board: Shared<Board>,
    board_fd: OwnedFd,
    slots: Vec<Option<(Slot, ConnectionId)>>,
    free: Vec<usize>,
    generation: u32,
    /// The master's own record, since tenants can write the board.
    open: bool,
    glancing: bool,
    listener_armed: bool,
    requests_seen: u64,
    stalls: u32,
    /// A tenant can put anything into its set, so one that keeps reporting nothing useful is left alone for a moment.
    ignored_until: Moment,
}

impl Direct {
    pub fn new() -> io::Result<Self> {
        let (set, (board, board_fd)) = (ReadySet::new()?, Shared::create()?);
        let (slots, free, generation, open, glancing, listener_armed, requests_seen, stalls, ignored_until) =
            Default::default();
        Ok(Self {
            set,
            board,
            board_fd,
            slots,
            free,
            generation,
            open,
            glancing,
            listener_armed,
            requests_seen,
            stalls,
            ignored_until,
        })
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.set.as_fd(), self.board_fd.as_fd()]
    }

    pub fn connection_in(&self, slot: Slot) -> Option<ConnectionId> {
        self.slots.get(slot.index())?.filter(|(current, _)| *current == slot).map(|(_, connection)| connection)
    }

    pub fn occupied(&self) -> Vec<(Slot, ConnectionId)> {
        self.slots.iter().flatten().copied().collect()
    }

    fn assign_slot(&mut self, connection: ConnectionId) -> Option<Slot> {
        let index = self.free.pop().or(Some(self.slots.len()).filter(|&count| count < SLOTS))?;
        self.generation = self.generation.wrapping_add(1).max(1);
        let slot = Slot::new(index, self.generation);
        self.slots.resize(self.slots.len().max(index + 1), None);
        self.slots[index] = Some((slot, connection));
        Some(slot)
    }
}

impl Master {
    pub(super) fn goes_direct(&self, config: &config::Pool) -> bool {
        let has_epoll = ready_set::AVAILABLE && self.fds.mechanism() == Mechanism::Epoll;
        has_epoll && config.dispatch == Dispatch::Idle && config.listen.is_some()
    }

    /// Puts an idle connection into its pool's ready set, if there is a slot for it.
    pub(super) fn park(&mut self, id: ConnectionId) -> bool {
        let connection = &self.connections[id];
        let pool = &self.pools[connection.pool];
        let suits = !connection.for_status && pool.standing == Standing::Open && self.goes_direct(pool.config());
        // A parked connection cannot be evicted, so they get only half of the descriptors.
        let may_have_slot = connection.slot.is_some() || self.connections.len() < self.connection_capacity() / 2;
        let connection = &mut self.connections[id];
        let Some(direct) = self.pools[connection.pool].direct.as_mut().filter(|_| suits && may_have_slot) else {
            return false;
        };
        connection.slot = connection.slot.or_else(|| direct.assign_slot(id));
        connection.slot.is_some_and(|slot| {
            direct.board.assign(slot, None);
            direct.set.arm_connection(&connection.fd, slot.0).is_ok()
        })
    }

    pub(super) fn unpark(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        if let (Some(slot), Some(direct)) = (connection.slot.take(), self.pools[connection.pool].direct.as_mut()) {
            direct.set.remove(&connection.fd);
            direct.board.end(slot);
            direct.slots[slot.index()] = None;
            direct.free.push(slot.index());
        }
    }

    /// The parked connection in a slot, which the master now holds.
    pub(super) fn seize(&mut self, pool: PoolId, slot: Slot) -> Option<ConnectionId> {
        let direct = self.pools[pool].direct.as_ref()?;
        let id = direct.connection_in(slot).filter(|&id| self.connections[id].state == State::Parked)?;
        direct.board.assign(slot, Some(board::MASTER));
        self.connections[id].state = State::Reading;
        Some(id)
    }

    /// Takes a parked connection unless a worker holds it.
    pub(super) fn try_seize(&mut self, pool: PoolId, slot: Slot) -> Option<ConnectionId> {
        self.pools[pool].direct.as_ref()?.board.claim(slot, board::MASTER).then(|| self.seize(pool, slot))?
    }

    /// A worker that has died may have been woken for an event. Arming again repeats the events that still hold.
    pub(super) fn repeat_events(&mut self, id: PoolId) {
        let Some(direct) = self.pools[id].direct.as_mut() else { return };
        direct.listener_armed = false;
        for (slot, connection) in direct.occupied() {
            let _ = direct.set.arm_connection(&self.connections[connection].fd, slot.0);
        }
        // This wakes another waiter if the dead one was woken for an event that it never fetched.
        fd::is_readable(&direct.set);
    }

    /// Decides who waits for a pool's requests: its workers on the ready set, or the master.
    pub(super) fn update_watches(&mut self, id: PoolId) {
        let Some(pool) = self.pools.get(id) else { return };
        let mut serving = pool
            .workers
            .iter()
            .map(|&worker| &self.workers[worker])
            .filter(|worker| worker.life == Life::Serving)
            .peekable();
        let has_takers = serving.peek().is_some() && serving.all(|worker| worker.direct);
        let open =
            has_takers && pool.queue.is_empty() && pool.standing == Standing::Open && self.goes_direct(pool.config());
        let (accepts, accepts_status) = (self.may_accept(id, false), self.may_accept(id, true));

        let pool = &mut self.pools[id];
        if let Some(listener) = &pool.listener {
            set_watched(&mut self.fds, listener, Token::Listener(id), accepts && !open);
        }
        if let Some(listener) = &pool.status_listener {
            set_watched(&mut self.fds, listener, Token::StatusListener(id), accepts_status);
        }
        let Some(direct) = &mut pool.direct else { return };
        direct.open = open;
        direct.board.set_open(open);
        if let Some(listener) = pool.listener.as_ref().filter(|_| open && accepts && !direct.listener_armed) {
            let place = &self.launcher.listener_place;
            direct.listener_armed = fd::replace(place, listener).and_then(|()| direct.set.arm_listener(place)).is_ok();
            let _ = fd::replace(place, io::stdin());
        }
        let watched = self.now >= direct.ignored_until && !(open && direct.glancing);
        set_watched(&mut self.fds, &direct.set, Token::ReadySet(id), watched);
        for index in 0..if open { pool.workers.len() } else { 0 } {
            let worker = self.pools[id].workers[index];
            if self.workers[worker].is_free() && self.workers[worker].seat.presence() == Presence::OnChannel {
                self.nudge(worker);
            }
        }
    }

    pub(super) fn on_ready_set(&mut self, id: PoolId) {
        match self.pools.get_mut(id).and_then(|pool| pool.direct.as_mut()) {
            Some(direct) if direct.open => {
                direct.glancing = true;
                self.fds.forget(&direct.set);
                self.timers.set_by(Timer::Glance(id), self.now + GLANCE);
            }
            Some(_) => self.take_over(id),
            None => {}
        }
    }

    pub(super) fn glance(&mut self, id: PoolId) {
        let Some(pool) = self.pools.get(id) else { return };
        let (mut requests, mut active, mut has_idle) = (0_u64, 0, false);
        for worker in pool.workers.iter().map(|&worker| &self.workers[worker]) {
            requests = requests.wrapping_add(worker.requests());
            active += usize::from(worker.seat.running().is_some());
            has_idle |= worker.is_free();
        }
        let can_grow = self.census(id).total < pool.config().pm.max_children;
        let pool = &mut self.pools[id];
        pool.ledger.max_active = pool.ledger.max_active.max(active);
        let Some(direct) = &mut pool.direct else { return };
        let progress = requests.wrapping_sub(std::mem::replace(&mut direct.requests_seen, requests));
        let has_ready = (!has_idle || progress == 0) && fd::is_readable(&direct.set);
        direct.stalls = if has_ready && progress == 0 { direct.stalls + 1 } else { 0 };
        // One accept takes its turn with each kept connection, so new connections would fall behind kept ones.
        let is_unfair =
            || direct.slots.len() > direct.free.len() && pool.listener.as_ref().is_some_and(fd::is_readable);
        let must_queue =
            || can_grow || progress < BRISK || pool.recipe.config.pm.max_queue_time.is_some() || is_unfair();
        let takes_over = has_ready && (!has_idle && must_queue() || direct.stalls >= MAX_STALLS);
        direct.glancing = direct.open && (has_ready || progress > 0);
        if direct.glancing {
            self.timers.set(Timer::Glance(id), self.now + GLANCE);
        } else {
            self.touch(id);
        }
        if takes_over {
            self.take_over(id);
        }
    }

    /// Moves what is ready in the set to the master's own queue.
    fn take_over(&mut self, id: PoolId) {
        let Some(direct) = self.pools[id].direct.as_mut() else { return };
        let mut useful = false;
        for ready in direct.set.take_ready() {
            match ready {
                Ready::Listener => {
                    let was_armed =
                        self.pools[id].direct.as_mut().is_some_and(|direct| std::mem::take(&mut direct.listener_armed));
                    useful |= self.may_accept(id, false) && self.accept(id, false) > 0 || was_armed;
                }
                Ready::Connection { token, .. } => {
                    let seized = self.try_seize(id, Slot(token));
                    useful |= seized.inspect(|&connection| self.read_connection(connection)).is_some();
                }
            }
        }
        if let Some(direct) = self.pools[id].direct.as_mut().filter(|direct| !useful && fd::is_readable(&direct.set)) {
            direct.ignored_until = self.now + GLANCE;
            self.timers.set_by(Timer::Settle(id), direct.ignored_until);
        }
        self.touch(id);
    }
}
