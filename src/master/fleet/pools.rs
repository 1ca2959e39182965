//! The table of pools, and which of them need settling.

use std::collections::{HashMap, HashSet, VecDeque};

use slotmap::{SecondaryMap, SlotMap};

use crate::event::TimerQueue;
use crate::master::ctx::Ctx;
use crate::master::ids::{PoolId, Port};
use crate::master::pool::Pool;
use crate::sys::time::Moment;

#[derive(Default)]
pub struct Pools {
    table: SlotMap<PoolId, Pool>,
    /// Those in force, in the order of the configuration. The others are closing.
    listed: Vec<PoolId>,
    by_name: HashMap<String, PoolId>,
    by_address: HashMap<String, (PoolId, Port)>,
    unsettled: VecDeque<PoolId>,
    is_unsettled: SecondaryMap<PoolId, ()>,
    deadlines: TimerQueue<PoolId>,
}

impl Pools {
    pub fn get(&self, id: PoolId) -> Option<&Pool> {
        self.table.get(id)
    }

    /// The pool will be settled before the turn ends, so nothing that changes it can forget to ask for that.
    pub fn change(&mut self, id: PoolId) -> Option<&mut Pool> {
        let pool = self.table.get_mut(id)?;
        if self.is_unsettled.insert(id, ()).is_none() {
            self.unsettled.push_back(id);
        }
        Some(pool)
    }

    pub fn change_where(&mut self, is_wanted: impl Fn(&Pool) -> bool, mut change: impl FnMut(&mut Pool)) {
        let wanted: Vec<_> = self.iter().filter(|(_, pool)| is_wanted(pool)).map(|(id, _)| id).collect();
        for id in wanted {
            if let Some(pool) = self.change(id) {
                change(pool);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (PoolId, &Pool)> {
        self.table.iter()
    }

    pub fn all(&self) -> impl Iterator<Item = &Pool> {
        self.table.values()
    }

    pub fn listed(&self) -> &[PoolId] {
        &self.listed
    }

    pub fn named(&self, name: &str) -> Option<PoolId> {
        self.by_name.get(name).copied()
    }

    pub fn at_address(&self, address: &str) -> Option<(PoolId, Port)> {
        self.by_address.get(address).copied()
    }

    pub fn addresses(&self) -> impl Iterator<Item = &String> {
        self.by_address.keys()
    }

    pub fn insert(&mut self, make: impl FnOnce(PoolId) -> Pool) -> PoolId {
        self.table.insert_with_key(make)
    }

    pub fn list(&mut self, listed: Vec<PoolId>) {
        (self.by_name, self.by_address) = Default::default();
        for (id, pool) in listed.iter().filter_map(|&id| Some((id, self.table.get(id)?))) {
            self.by_name.insert(pool.config().name.clone(), id);
            for port in [Port::Requests, Port::Status] {
                self.by_address.extend(pool.listener(port).map(|listener| (listener.address.to_string(), (id, port))));
            }
        }
        self.listed = listed;
    }

    /// At the end of a reload, whichever way it has gone.
    pub fn enforce_limits(&mut self, ctx: &mut Ctx) {
        for id in self.listed.iter().filter(|_| ctx.groups.are_in_use()).copied().collect::<Vec<_>>() {
            if let Some(pool) = self.table.get_mut(id) {
                pool.enforce_limits(ctx);
            }
        }
    }

    pub fn sweep_groups(&self, ctx: &mut Ctx) {
        if ctx.groups.is_sweep_due(ctx.now) {
            let workers = self.all().flat_map(Pool::workers).map(|worker| &worker.child.generation.config);
            let draining: HashSet<_> = self.all().map(Pool::config).chain(workers).map(|pool| &*pool.name).collect();
            ctx.groups.sweep(self.by_name.keys().map(String::as_str).collect(), draining, ctx.now);
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.deadlines.nearest()
    }

    pub fn unsettle_overdue(&mut self, now: Moment) {
        while let Some(id) = self.deadlines.take_due(now) {
            self.change(id);
        }
    }

    pub fn next_unsettled(&mut self) -> Option<PoolId> {
        let id = self.unsettled.pop_front()?;
        self.is_unsettled.remove(id);
        Some(id)
    }

    /// `settle` gives the pool's next deadline. This says whether the pool has then finished, and is gone.
    pub fn settle(&mut self, id: PoolId, settle: impl FnOnce(&mut Pool) -> Option<Moment>) -> bool {
        let Some(pool) = self.table.get_mut(id) else { return false };
        self.deadlines.set(id, settle(pool));
        let is_finished = pool.is_finished();
        if is_finished {
            self.table.remove(id);
            self.deadlines.set(id, None);
        }
        is_finished
    }
}
