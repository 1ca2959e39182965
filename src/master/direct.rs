//! The master's part in the direct path: a pool's ready set, and the slots of its kept connections.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::connections::State;
use super::pool::Standing;
use super::watch::Watch;
use super::{ConnectionId, Master, PoolId};
use crate::config::{self, Dispatch, Mechanism};
use crate::protocol::slot_table::{self, SLOTS, Slot, SlotTable};
use crate::sys::fd;
use crate::sys::memory::Shared;
use crate::sys::ready_set::{self, ReadySet};

pub struct Direct {
    pub set: ReadySet,
    pub table: Shared<SlotTable>,
    pub watch: Watch,
    table_fd: OwnedFd,
    slots: Vec<Option<(Slot, ConnectionId)>>,
    free: Vec<usize>,
    generation: u32,
}

impl Direct {
    pub fn new() -> io::Result<Self> {
        let (set, (table, table_fd)) = (ReadySet::new()?, Shared::create()?);
        Ok(Self { set, table, watch: Watch::default(), table_fd, slots: Vec::new(), free: Vec::new(), generation: 0 })
    }

    pub fn has_connections(&self) -> bool {
        self.slots.len() > self.free.len()
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.set.as_fd(), self.table_fd.as_fd()]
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
            direct.table.assign(slot, None);
            direct.set.arm_connection(&connection.fd, slot.0).is_ok()
        })
    }

    pub(super) fn unpark(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        if let (Some(slot), Some(direct)) = (connection.slot.take(), self.pools[connection.pool].direct.as_mut()) {
            direct.set.remove(&connection.fd);
            direct.table.end(slot);
            direct.slots[slot.index()] = None;
            direct.free.push(slot.index());
        }
    }

    /// Takes a connection out of the ready set while its worker holds it. Parking it again puts it back.
    pub(super) fn mute(&self, pool: PoolId, slot: Slot) {
        if let Some((direct, id)) =
            self.pools[pool].direct.as_ref().and_then(|direct| Some((direct, direct.connection_in(slot)?)))
        {
            direct.set.remove(&self.connections[id].fd);
        }
    }

    /// The parked connection in a slot, which the master now holds.
    pub(super) fn seize(&mut self, pool: PoolId, slot: Slot) -> Option<ConnectionId> {
        let direct = self.pools[pool].direct.as_ref()?;
        let id = direct.connection_in(slot).filter(|&id| self.connections[id].state == State::Parked)?;
        direct.table.assign(slot, Some(slot_table::MASTER));
        self.connections[id].state = State::Reading;
        Some(id)
    }

    /// Takes a parked connection unless a worker holds it.
    pub(super) fn try_seize(&mut self, pool: PoolId, slot: Slot, hung_up: bool) -> Option<ConnectionId> {
        self.pools[pool]
            .direct
            .as_ref()?
            .table
            .claim(slot, slot_table::MASTER, hung_up)
            .then(|| self.seize(pool, slot))?
    }

    /// A worker that has died may have been woken for an event. Arming again repeats the events that still hold.
    pub(super) fn repeat_events(&mut self, id: PoolId) {
        let Some(direct) = self.pools[id].direct.as_mut() else { return };
        direct.watch.listener_armed = false;
        for (slot, connection) in direct.occupied() {
            let _ = direct.set.arm_connection(&self.connections[connection].fd, slot.0);
        }
        // This wakes another waiter if the dead one was woken for an event that it never fetched.
        fd::is_readable(&direct.set);
    }
}
