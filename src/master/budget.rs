//! What pools compete for: descriptors, `process.max`, cores and memory.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::ids::PoolId;
use super::memory_shares::MemoryShares;
use crate::sys::time::Moment;

/// However many workers there are, they leave descriptors for so many connections.
const FEWEST_CONNECTIONS: usize = 16;
const FEWEST_FOR_POOL: usize = 2;
/// Replaced workers exit from so long after their retirement, at this distance, and no later than that.
const EXIT_DELAY: Duration = Duration::from_millis(150);
const EXIT_DISTANCE: Duration = Duration::from_millis(20);
const LATEST_EXIT: Duration = Duration::from_secs(3);

/// Counts its leases. Since a lease is dropped with the thing that it stands for, the count cannot go wrong.
#[derive(Clone, Default)]
pub struct Tally(Rc<Cell<usize>>);

pub struct Lease(Rc<Cell<usize>>);

impl Tally {
    pub fn lease(&self) -> Lease {
        self.0.update(|count| count + 1);
        Lease(self.0.clone())
    }

    pub fn count(&self) -> usize {
        self.0.get()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}

#[derive(Default)]
pub struct Budget {
    pub descriptor_limit: usize,
    pub process_max: Option<usize>,
    /// For all managers and their caches, in bytes.
    pub cache_memory: Option<u64>,
    pub memory_shares: MemoryShares,
    pub open_logs: usize,
    pub descriptors: Tally,
    pub connections: Tally,
    /// Payloads and results of tasks that take up a descriptor.
    pub parcels: Tally,
    pub pools: Tally,
    pub light_pools: Tally,
    /// Those that count against `process.max`.
    pub workers: Tally,
    /// Those too that a reload has replaced, and those on trial. They may be twice as many.
    pub old_and_new_workers: Tally,
    /// Workers on trial that wait for room among them.
    pub awaited_workers: Tally,
    cores: usize,
    last_exit: Moment,
    /// Pools with waiting requests that `process.max` keeps from forking, longest first.
    starved: VecDeque<PoolId>,
}

impl Budget {
    pub fn new(descriptors: Tally, cores: usize) -> Self {
        Self { descriptors, cores, ..Self::default() }
    }

    /// The limit, less a reserve for reloads, commands, and descriptors that are open only for a moment.
    fn usable_descriptors(&self) -> usize {
        self.descriptor_limit.saturating_sub(24 + (self.descriptor_limit / 16).min(256))
    }

    fn free_descriptors(&self) -> usize {
        self.usable_descriptors().saturating_sub(self.open_logs + self.descriptors.count())
    }

    /// How many descriptors workers could have if there were little else.
    pub fn most_for_workers(&self) -> usize {
        self.usable_descriptors().saturating_sub(FEWEST_CONNECTIONS)
    }

    fn owed_to_connections(&self) -> usize {
        FEWEST_CONNECTIONS.saturating_sub(self.connections.count())
    }

    /// How many more descriptors workers may take.
    pub fn room_for_workers(&self) -> usize {
        self.free_descriptors().saturating_sub(self.owed_to_connections())
    }

    /// Connections leave some for workers, which are what makes them go again.
    fn room_for_connections(&self) -> usize {
        self.free_descriptors().saturating_sub(self.kept_for_workers()).max(self.owed_to_connections())
    }

    fn kept_for_workers(&self) -> usize {
        (self.descriptor_limit / 8).min(512)
    }

    /// For connections that go before all others: a previous master's, a pool's first, and those to `pm.status_listen`.
    pub fn room_for_urgent(&self) -> usize {
        self.free_descriptors().saturating_sub(self.kept_for_workers() / 2).max(self.owed_to_connections())
    }

    pub fn connection_capacity(&self) -> usize {
        self.connections.count() + self.room_for_connections()
    }

    /// How many more connections a pool may bring that has `held`. Each is sure of its share of a quarter.
    pub fn room_for_pool(&self, held: usize) -> usize {
        let (room, pools) = (self.room_for_connections(), self.pools.count().max(1));
        let quarter = self.connection_capacity() / 4;
        let share = quarter / pools;
        // A pool that a reload adds may find its share taken.
        let least = FEWEST_FOR_POOL.saturating_sub(held).min(self.room_for_urgent());
        room.saturating_sub(quarter - share).max(share.saturating_sub(held).min(room)).max(least)
    }

    pub fn has_room_for_parcel(&self) -> bool {
        self.room_for_connections() > 0 && 3 * self.parcels.count() < self.connection_capacity()
    }

    /// For what only makes things faster.
    pub fn has_room_for_comforts(&self) -> bool {
        self.free_descriptors() > self.descriptor_limit / 2
    }

    pub fn cores(&self) -> usize {
        self.cores
    }

    /// When a worker that a reload has replaced is to exit. PHP's shutdown costs as much as a real page, and many at once
    /// would take the cores from the new workers' first requests.
    pub fn schedule_exit(&mut self, now: Moment) -> Moment {
        let in_turn = self.last_exit + EXIT_DISTANCE;
        self.last_exit = if in_turn > now + LATEST_EXIT { now + EXIT_DELAY } else { in_turn.max(now + EXIT_DELAY) };
        self.last_exit
    }

    /// A light pool's share.
    pub fn cores_for_one(&self) -> usize {
        self.cores.div_ceil(self.light_pools.count().max(1))
    }

    /// How many more workers `process.max` allows a pool. What comes free goes to those that have waited longest.
    pub fn allowance(&self, pool: PoolId) -> usize {
        let ahead = self.starved.iter().take_while(|&&other| other != pool).count();
        let Some(limit) = self.process_max else { return usize::MAX };
        let old_and_new = self.old_and_new_workers.count() + self.awaited_workers.count().min(1);
        limit.saturating_sub(self.workers.count()).min((2 * limit).saturating_sub(old_and_new)).saturating_sub(ahead)
    }

    pub fn set_starved(&mut self, pool: PoolId, is_starved: bool) {
        if !is_starved {
            self.starved.retain(|&other| other != pool);
        } else if !self.starved.contains(&pool) {
            self.starved.push_back(pool);
        }
    }

    pub fn starved(&self) -> impl ExactSizeIterator<Item = PoolId> {
        self.starved.iter().copied()
    }
}

#[cfg(test)]
mod tests {
    use slotmap::SlotMap;

    use super::*;

    fn connect(budget: &Budget) -> [Lease; 2] {
        [budget.descriptors.lease(), budget.connections.lease()]
    }

    #[test]
    fn a_flood_leaves_descriptors_for_other_pools_and_for_workers() {
        let budget = Budget { descriptor_limit: 1024, ..Budget::default() };
        let (_pools, mut flood) = ([budget.pools.lease(), budget.pools.lease()], Vec::new());
        while budget.room_for_pool(flood.len()) > 0 {
            flood.push(connect(&budget));
        }
        assert_eq!((flood.len(), budget.room_for_pool(0), budget.room_for_workers()), (707, 101, 229));
        flood.clear();
        assert_eq!(budget.room_for_pool(0), 707);
    }

    #[test]
    fn workers_leave_descriptors_for_some_connections() {
        let (budget, mut workers) = (Budget { descriptor_limit: 1024, ..Budget::default() }, Vec::new());
        while budget.room_for_workers() > 0 {
            workers.push(budget.descriptors.lease());
        }
        assert_eq!((workers.len(), budget.connection_capacity()), (920, FEWEST_CONNECTIONS));
    }

    #[test]
    fn exits_are_spread_out_and_none_is_put_off_for_long() {
        let (mut budget, now) = (Budget::default(), Moment(0) + Duration::from_secs(9));
        let delays: Vec<_> = (0..1000).map(|_| (budget.schedule_exit(now) - now).as_millis()).collect();
        assert_eq!((&delays[..3], delays.iter().max()), (&[150, 170, 190][..], Some(&2990)));
    }

    #[test]
    fn a_process_that_comes_free_goes_to_the_pool_that_has_waited_longest() {
        let (mut budget, mut ids) = (Budget { process_max: Some(1), ..Budget::default() }, SlotMap::with_key());
        let pools: [PoolId; 3] = std::array::from_fn(|_| ids.insert(()));
        let worker = budget.workers.lease();
        for index in [1, 0, 1] {
            budget.set_starved(pools[index], true);
        }
        assert_eq!(pools.map(|pool| budget.allowance(pool)), [0, 0, 0]);
        drop(worker);
        assert_eq!(pools.map(|pool| budget.allowance(pool)), [0, 1, 0]);
    }
}
