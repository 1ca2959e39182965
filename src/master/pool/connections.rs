//! All the connections of a pool that the master has a descriptor of, and where each waits.

use std::collections::VecDeque;
use std::net::Shutdown;
use std::time::Duration;

use slotmap::SlotMap;

use super::connection::{Connection, Input, Outcome, State};
use super::direct::Direct;
use super::rules::Rules;
use crate::config::Level;
use crate::event::TimerQueue;
use crate::master::budget::{Lease, Tally};
use crate::master::ctx::{Ctx, earliest};
use crate::master::ids::{ConnectionId, PoolId, PoolToken, Port, Token};
use crate::protocol::Attachment;
use crate::protocol::claim::MASTER;
use crate::protocol::handover::PassedConnection;
use crate::protocol::slot_table::Slot;
use crate::sys::socket::{self, SharedFd};
use crate::sys::time::Moment;

/// The memory that a pool's waiting heads may take, and how much of it may go to those larger than `LARGE_HEAD`.
const ALL_HEADS: usize = 256 << 20;
const LARGE_HEADS: usize = 64 << 20;
const LARGE_HEAD: usize = 64 * 1024;
const MANY_SLOTS: usize = 512;
/// When descriptors run out, connections that have had nothing to say for this long make way.
const EVICTION_AGE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Connections {
    /// It is made for the first worker that uses it.
    pub direct: Option<Direct>,
    pool: PoolId,
    entries: SlotMap<ConnectionId, Entry>,
    deadlines: TimerQueue<ConnectionId>,
    /// Those whose head is complete, for the pool to admit.
    arrivals: VecDeque<ConnectionId>,
    head_bytes: usize,
    for_status: Tally,
}

struct Entry {
    connection: Connection,
    slot: Option<Slot>,
    /// Its share of `head_bytes`.
    charged: usize,
    _leases: (Lease, Option<Lease>),
}

impl Connections {
    pub fn new(pool: PoolId) -> Self {
        Self { pool, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many have come by `pm.status_listen`.
    pub fn for_status(&self) -> usize {
        self.for_status.count()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.entries.get(id).map(|entry| &entry.connection)
    }

    pub fn slot_of(&self, id: ConnectionId) -> Option<Slot> {
        self.entries.get(id)?.slot
    }

    pub fn in_slot(&self, slot: Slot) -> Option<&Connection> {
        self.get(self.direct.as_ref()?.connection_in(slot)?)
    }

    /// The connection in this slot. Among very many, those in the next slots come along, since a worker would otherwise
    /// wait for the master once for each.
    pub fn copies_from(&self, slot: Slot) -> Vec<(Slot, Attachment)> {
        let Some(direct) = self.direct.as_ref().filter(|direct| direct.connection_in(slot).is_some()) else {
            return Vec::new();
        };
        let slots = direct.slots_from(slot, if direct.occupied() > MANY_SLOTS { socket::MAX_FDS } else { 1 });
        slots.filter_map(|(slot, id)| Some((slot, (&*self.get(id)?.fd).into()))).collect()
    }

    pub fn arrive_again(&mut self, id: ConnectionId) {
        self.arrivals.push_back(id);
    }

    pub fn next_arrival(&mut self) -> Option<ConnectionId> {
        self.arrivals.pop_front()
    }

    pub fn deadline(&self, now: Moment) -> Option<Moment> {
        let for_arrivals = (!self.arrivals.is_empty()).then_some(now);
        earliest([for_arrivals, self.deadlines.nearest(), self.direct.as_ref().and_then(Direct::sweep_deadline)])
    }

    /// It does nothing until it is read, or given an input.
    pub fn add(&mut self, fd: SharedFd, port: Port, has_spoken: bool, ctx: &Ctx) -> ConnectionId {
        self.entries.insert_with_key(|id| {
            let fd = ctx.poller.add(fd, Token::Pool(self.pool, PoolToken::Connection(id)));
            let connection = Connection::new(fd, port, has_spoken, ctx.now);
            let _leases = (ctx.budget.connections.lease(), (port == Port::Status).then(|| self.for_status.lease()));
            Entry { connection, slot: None, charged: 0, _leases }
        })
    }

    pub fn on(&mut self, id: ConnectionId, input: Input, rules: &Rules, ctx: &mut Ctx) {
        if let Some(entry) = self.entries.get_mut(id) {
            let outcome = entry.connection.on(input, &mut ctx.scratch, ctx.now);
            self.follow(id, outcome, rules, ctx);
        }
    }

    pub fn read(&mut self, id: ConnectionId, rules: &Rules, ctx: &mut Ctx) {
        if let Some(entry) = self.entries.get_mut(id) {
            let outcome = entry.connection.read(&mut ctx.scratch, ctx.now);
            self.follow(id, outcome, rules, ctx);
        }
    }

    /// Has a new connection wait in the ready set, unread, behind the requests that came before it.
    pub fn line_up(&mut self, id: ConnectionId, rules: &Rules, ctx: &mut Ctx) {
        let Some(Entry { connection, .. }) = self.entries.get_mut(id) else { return };
        connection.has_spoken = socket::has_input(&connection.fd);
        self.put_in_place(id, rules, ctx);
    }

    fn follow(&mut self, id: ConnectionId, outcome: Outcome, rules: &Rules, ctx: &mut Ctx) {
        match outcome {
            Outcome::Close => self.close(id),
            Outcome::Refuse(complaint) => self.refuse(id, &complaint, rules, ctx),
            _ if !self.charge(id) => {
                self.refuse(id, "closed a connection: too many request heads are waiting", rules, ctx);
            }
            Outcome::Request => {
                self.arrivals.push_back(id);
                self.put_in_place(id, rules, ctx);
            }
            Outcome::Waits => self.put_in_place(id, rules, ctx),
        }
    }

    /// Accounts for the memory of a head. False if it has grown, and the pool's take too much.
    fn charge(&mut self, id: ConnectionId) -> bool {
        let Some(entry) = self.entries.get_mut(id) else { return true };
        let memory = entry.connection.decoder.memory();
        let before = std::mem::replace(&mut entry.charged, memory);
        self.head_bytes = self.head_bytes + memory - before;
        memory <= before || self.head_bytes <= if memory > LARGE_HEAD { LARGE_HEADS } else { ALL_HEADS }
    }

    /// Has it wait where its state says: in the ready set, with the next master, or here.
    fn put_in_place(&mut self, id: ConnectionId, rules: &Rules, ctx: &Ctx) {
        let Some(state) = self.get(id).map(Connection::state) else { return };
        let keeps_slot = match state {
            State::Idle => self.park(id, rules, ctx),
            State::Parked | State::Requested(_) => true,
            _ => false,
        };
        if !keeps_slot {
            self.unpark(id);
        }
        if matches!(state, State::Idle | State::Reading) && self.pass_to_successor(id, rules) {
            return;
        }
        let Some(connection) = self.get(id) else { return };
        match (connection.fd.wait_for(connection.interest()), connection.deadline(rules, ctx.now)) {
            (Err(_), _) => self.close(id),
            (Ok(()), deadline) => self.deadlines.set(id, deadline),
        }
    }

    fn park(&mut self, id: ConnectionId, rules: &Rules, ctx: &Ctx) -> bool {
        let (Some(direct), Some(entry)) = (&mut self.direct, self.entries.get_mut(id)) else { return false };
        let is_kept = entry.connection.has_spoken && entry.connection.port == Port::Requests;
        if !is_kept || rules.closing.is_some() || !rules.generation.is_direct {
            return false;
        }
        // A parked connection cannot be evicted, so they get only half of the descriptors.
        if entry.slot.is_none() && ctx.budget.connections.count() < ctx.budget.connection_capacity() / 2 {
            entry.slot = direct.open_slot(id);
        }
        let is_offered = entry.slot.is_some_and(|slot| direct.offer(slot, &entry.connection.fd).is_ok());
        if is_offered {
            entry.connection.park();
        }
        is_offered
    }

    fn unpark(&mut self, id: ConnectionId) {
        if let (Some(direct), Some(entry)) = (&mut self.direct, self.entries.get_mut(id))
            && let Some(slot) = entry.slot.take()
        {
            direct.close_slot(slot, &entry.connection.fd);
        }
    }

    /// Takes a parked connection from the worker that holds it.
    pub fn seize(&self, slot: Slot) -> Option<ConnectionId> {
        let direct = self.direct.as_ref()?;
        let id = direct.connection_in(slot).filter(|&id| self.get(id).is_some_and(|it| it.state() == State::Parked))?;
        direct.seize(slot);
        Some(id)
    }

    /// Reads a parked connection unless a worker holds it, and says whether it did.
    pub fn read_slot(&mut self, slot: Slot, hung_up: bool, rules: &Rules, ctx: &mut Ctx) -> bool {
        let is_claimed = self.direct.as_ref().is_some_and(|direct| direct.table.claim(slot, MASTER, hung_up));
        let Some(id) = is_claimed.then(|| self.seize(slot)).flatten() else { return false };
        self.read(id, rules, ctx);
        true
    }

    /// Takes a connection out of the ready set while its worker holds it. Parking it again puts it back.
    pub fn mute(&self, slot: Slot) {
        if let (Some(direct), Some(connection)) = (&self.direct, self.in_slot(slot)) {
            direct.set.remove(&connection.fd);
        }
    }

    /// Gives a connection to the master that has taken over, if there is one. Its request must not have begun.
    pub fn pass_to_successor(&mut self, id: ConnectionId, rules: &Rules) -> bool {
        let Some(connection) = self.get(id) else { return false };
        let Some((successor, address)) = rules.successor_for(connection.port) else { return false };
        let passed = PassedConnection {
            address: address.to_string(),
            has_spoken: connection.has_spoken,
            bytes: connection.decoder.replay().into(),
            connection: (&*connection.fd).into(),
        };
        let is_sent = successor.channel.send(&passed).is_ok();
        if is_sent {
            self.remove(id);
        }
        is_sent
    }

    pub fn refuse(&mut self, id: ConnectionId, complaint: &str, rules: &Rules, ctx: &mut Ctx) {
        rules.generation.complain(Level::Warning, complaint, ctx);
        self.close(id);
    }

    fn close(&mut self, id: ConnectionId) {
        if let Some(connection) = self.remove(id) {
            // Workers may still hold copies.
            socket::shutdown(&connection.fd, Shutdown::Both);
        }
    }

    fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
        self.unpark(id);
        self.deadlines.cancel(id);
        let entry = self.entries.remove(id)?;
        self.head_bytes -= entry.charged;
        Some(entry.connection)
    }

    pub fn keep_deadlines(&mut self, rules: &Rules, ctx: &mut Ctx) {
        let due: Vec<_> = std::iter::from_fn(|| self.deadlines.take_due(ctx.now)).collect();
        for id in due {
            self.on(id, Input::Deadline, rules, ctx);
        }
        let Some(direct) = &mut self.direct else { return };
        for (slot, id) in direct.take_swept(ctx.now) {
            if let Some(entry) = self.entries.get(id) {
                let _ = direct.set.arm_connection(&entry.connection.fd, slot.0);
            }
        }
    }

    /// For a closing pool: takes connections out of the ready set, and sets their deadlines or passes them on.
    pub fn review(&mut self, has_workers: bool, rules: &Rules, ctx: &mut Ctx) {
        let all: Vec<_> = self.entries.iter().map(|(id, entry)| (id, entry.connection.state(), entry.slot)).collect();
        for (id, state, slot) in all {
            match (state, slot) {
                (State::Parked, Some(slot)) if has_workers => _ = self.read_slot(slot, false, rules, ctx),
                // Whatever the table says, nobody holds it.
                (State::Parked, _) => self.read(id, rules, ctx),
                _ => self.put_in_place(id, rules, ctx),
            }
        }
    }

    /// Closes the stalest of those that have nothing to say.
    pub fn evict(&mut self, rules: &Rules, ctx: &mut Ctx) {
        let is_stale = |connection: &Connection| {
            matches!(connection.state(), State::Idle | State::Reading) && ctx.now - connection.since() >= EVICTION_AGE
        };
        let stale = self.entries.iter().filter(|(_, entry)| is_stale(&entry.connection));
        let mut stale: Vec<_> = stale.map(|(id, entry)| (entry.connection.since(), id)).collect();
        stale.sort_unstable();
        stale.truncate(1 + self.len() / 8);
        for (_, id) in stale {
            self.on(id, Input::Evict, rules, ctx);
        }
    }
}
