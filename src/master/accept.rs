//! Accepts connections, as far as the master's descriptors reach.

use std::os::fd::OwnedFd;
use std::time::Duration;

use super::connections::{Connection, State};
use super::{ConnectionId, Master, PoolId, RETRY, Timer};
use crate::config::Level;
use crate::sys::{self, fd};

/// Requests beyond this, or beyond `listen.backlog` if that is more, wait in the kernel's backlog.
const QUEUE_LIMIT: usize = 4096;
/// When descriptors run out, connections that have had nothing to say for this long make way.
const EVICTION_AGE: Duration = Duration::from_millis(250);

impl Master {
    /// Takes all the descriptors that the hard limit allows.
    pub(super) fn raise_descriptor_limit(&mut self) {
        let hard = fd::limits().1;
        let _ = fd::set_limits(hard.min(1 << 20), hard);
        self.descriptor_limit = fd::limits().0.try_into().unwrap_or(usize::MAX);
    }

    /// How many connections the master can hold and still start workers, reload and answer the operator.
    pub(super) fn connection_capacity(&self) -> usize {
        let in_use = self.pools.len() + self.logs.open_count() + self.outputs.len() + self.clients.len();
        let reserve = 32 + (self.descriptor_limit / 8).min(512);
        self.descriptor_limit.saturating_sub(in_use + 4 * self.workers.len() + reserve).max(8)
    }

    /// How many more connections a pool may bring. The last quarter is kept for pools that have few.
    fn room_for(&self, id: PoolId) -> usize {
        let capacity = self.connection_capacity();
        let free = capacity.saturating_sub(self.connections.len() + std::rc::Rc::strong_count(&self.parcels));
        let fair_share = (capacity / 4 / self.pools.len()).max(2);
        free.saturating_sub(capacity / 4).max(fair_share.saturating_sub(self.pools[id].connections).min(free))
    }

    pub(super) fn make_room_for(&mut self, id: PoolId) -> usize {
        if self.room_for(id) == 0 && self.now >= self.next_eviction {
            self.next_eviction = self.now + RETRY / 5;
            let text = "there are too many connections for the descriptor limit, consider raising rlimit_files";
            self.complain(Level::Warning, text);
            self.evict();
        }
        self.room_for(id)
    }

    /// Closes the stalest connections of the pool that has the most, so that no pool pays for another's flood.
    fn evict(&mut self) {
        let Some((pool, largest)) = self.pools.iter().max_by_key(|(_, pool)| pool.connections) else { return };
        let is_stale = |held: &Connection| {
            held.pool == pool && held.state == State::Reading && self.now - held.since >= EVICTION_AGE
        };
        let mut stale: Vec<_> =
            self.connections.iter().filter(|(_, held)| is_stale(held)).map(|(id, held)| (held.since, id)).collect();
        stale.sort_unstable();
        stale.truncate(1 + largest.connections / 8);
        stale.into_iter().for_each(|(_, connection)| self.close_if_silent(connection));
    }

    pub(super) fn queue_room(&self, id: PoolId) -> usize {
        let pool = &self.pools[id];
        let backlog = pool.config().listen.as_ref().and_then(|listen| listen.backlog.try_into().ok()).unwrap_or(0);
        QUEUE_LIMIT.max(backlog).saturating_sub(pool.queue.len())
    }

    pub(super) fn may_accept(&self, id: PoolId, for_status: bool) -> bool {
        self.now >= self.pools[id].accept_paused_until && (for_status || self.queue_room(id) > 0)
    }

    /// Gives the number accepted.
    pub(super) fn accept(&mut self, id: PoolId, for_status: bool) -> usize {
        let Some(pool) = self.pools.get(id) else { return 0 };
        let Some(listener) = pool.listener_for(for_status).cloned() else { return 0 };
        self.touch(id);
        let room = self.make_room_for(id);
        let (accepted, error) = listener.accept(if for_status || self.pools[id].is_closing() {
            room
        } else {
            room.min(self.queue_room(id))
        });
        if let Some(error) = &error {
            self.complain_of(id, Level::Error, &format!("cannot accept a connection: {}", sys::describe(error)));
        }
        if error.is_some() || room == 0 {
            self.pools[id].accept_paused_until = self.now + RETRY;
            self.timers.set_by(Timer::Settle(id), self.now + RETRY);
        }
        let count = accepted.len();
        for (fd, peer) in accepted {
            match self.pools[id].config().refusal(peer) {
                Some(complaint) => self.complain_of(id, Level::Error, &complaint),
                None => {
                    let connection = self.add_connection(id, fd, false);
                    self.connections[connection].for_status = for_status;
                    self.read_connection(connection);
                }
            }
        }
        count
    }

    pub(super) fn add_connection(&mut self, pool: PoolId, fd: OwnedFd, has_spoken: bool) -> ConnectionId {
        self.pools[pool].connections += 1;
        self.connections.insert(Connection::new(pool, fd, has_spoken, self.now))
    }
}
