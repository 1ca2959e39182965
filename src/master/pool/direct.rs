//! The master's part in the direct path: a pool's ready set, and the slots of its kept connections.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::master::budget::Lease;
use crate::master::ctx::Ctx;
use crate::master::ids::{ConnectionId, PoolId, PoolToken, Token};
use crate::master::poller::Watched;
use crate::protocol::claim::MASTER;
use crate::protocol::slot_table::{SLOTS, Slot, SlotTable};
use crate::protocol::{Attachment, DirectPath};
use crate::sys::memory::Shared;
use crate::sys::ready_set::ReadySet;
use crate::sys::socket::SharedFd;
use crate::sys::time::Moment;

/// A sweep arms so many slots at a time, and then leaves the master to others for so long.
const SWEEP_STEP: usize = 64;
const SWEEP_PAUSE: Duration = Duration::from_millis(1);

pub struct Direct {
    pub set: Watched<ReadySet>,
    pub table: Shared<SlotTable>,
    table_fd: (SharedFd, Lease),
    /// The master's own record, since tenants can write the table.
    slots: Vec<Option<(Slot, ConnectionId)>>,
    free: Vec<usize>,
    generation: u32,
    sweep: Sweep,
}

/// Arming a slot again repeats its event, which a worker may have taken to its death.
#[derive(Default)]
struct Sweep {
    next_slot: usize,
    slots_left: usize,
    next_step: Moment,
}

impl Direct {
    pub fn new(pool: PoolId, ctx: &Ctx) -> io::Result<Self> {
        let set = ctx.poller.add(ReadySet::new()?, Token::Pool(pool, PoolToken::ReadySet));
        let (table, table_fd) = Shared::create()?;
        let table_fd = (table_fd.into(), ctx.budget.descriptors.lease());
        Ok(Self { set, table, table_fd, slots: Vec::new(), free: Vec::new(), generation: 0, sweep: Sweep::default() })
    }

    pub fn path(&self, listener: impl AsFd) -> io::Result<DirectPath> {
        let (listener, ready_set) = (Attachment::copy_of(listener)?, Attachment::copy_of(&self.set)?);
        Ok(DirectPath { listener, ready_set, slot_table: (&self.table_fd.0).into() })
    }

    pub fn occupied(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    pub fn connection_in(&self, slot: Slot) -> Option<ConnectionId> {
        self.slots.get(slot.index())?.filter(|(current, _)| *current == slot).map(|(_, connection)| connection)
    }

    /// Those that are occupied among so many.
    pub fn slots_from(&self, first: Slot, count: usize) -> impl Iterator<Item = (Slot, ConnectionId)> {
        self.slots.iter().skip(first.index()).take(count).flatten().copied()
    }

    pub fn open_slot(&mut self, connection: ConnectionId) -> Option<Slot> {
        if self.free.is_empty() && self.slots.len() < SLOTS {
            self.free.push(self.slots.len());
            self.slots.push(None);
        }
        self.generation = self.generation.wrapping_add(1).max(1);
        let slot = Slot::new(self.free.pop()?, self.generation);
        self.slots[slot.index()] = Some((slot, connection));
        Some(slot)
    }

    /// Lets any worker take the connection.
    pub fn offer(&self, slot: Slot, connection: impl AsFd) -> io::Result<()> {
        self.table.word(slot).assign(slot.generation(), None);
        self.set.arm_connection(connection, slot.0)
    }

    /// Takes the slot from whoever holds it.
    pub fn seize(&self, slot: Slot) {
        self.table.word(slot).assign(slot.generation(), Some(MASTER));
    }

    pub fn close_slot(&mut self, slot: Slot, connection: impl AsFd) {
        self.set.remove(connection);
        self.table.word(slot).assign(0, None);
        self.slots[slot.index()] = None;
        self.free.push(slot.index());
        self.table.endings.fetch_add(1, Relaxed);
    }

    pub fn start_sweep(&mut self) {
        self.sweep.slots_left = self.slots.len();
    }

    pub fn sweep_deadline(&self) -> Option<Moment> {
        (self.sweep.slots_left > 0).then_some(self.sweep.next_step)
    }

    /// The slots that are due to be armed again.
    pub fn take_swept(&mut self, now: Moment) -> Vec<(Slot, ConnectionId)> {
        if self.sweep_deadline().is_none_or(|deadline| now < deadline) {
            return Vec::new();
        }
        let (Sweep { next_slot, slots_left, .. }, count) = (&self.sweep, self.sweep.slots_left.min(SWEEP_STEP));
        let swept = (0..count).filter_map(|step| self.slots[(next_slot + step) % self.slots.len()]).collect();
        self.sweep = Sweep {
            next_slot: (next_slot + count) % self.slots.len(),
            slots_left: slots_left - count,
            next_step: now + SWEEP_PAUSE,
        };
        swept
    }
}
