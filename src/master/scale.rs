//! Carries out the scaling policy: forks, the roll from one generation to the next, and `process.max`.

use std::time::Duration;

use super::policy::opcache::Staleness;
use super::policy::scaling::{self, Census};
use super::workers::{Life, Worker};
use super::{Master, PoolId, Timer, WorkerId};
use crate::config::{Level, Mode};
use crate::status::ExitReason;

/// php-fpm calls a pool busy when it starts this many workers at once.
const BUSY_FORKS: usize = 8;
const STARVED_RETRY: Duration = Duration::from_millis(10);

impl Master {
    pub(super) fn workers_of(&self, id: PoolId) -> impl Iterator<Item = (WorkerId, &Worker)> {
        self.pools[id].workers.iter().map(|&worker| (worker, &self.workers[worker]))
    }

    pub(super) fn census(&self, id: PoolId) -> Census {
        let pool = &self.pools[id];
        let mut census = Census { waiting: pool.queue.len(), owed: pool.owed, ..Census::default() };
        for (_, worker) in self.workers_of(id).filter(|(_, worker)| worker.counts()) {
            census.total += 1;
            census.idle += usize::from(worker.is_free());
            census.booting += usize::from(worker.is_starting());
        }
        census
    }

    /// The places to start workers in, most wanted first.
    fn wanted_places(&self, id: PoolId, census: Census) -> Vec<usize> {
        let pool = &self.pools[id];
        let pm = &pool.config().pm;
        if census.total >= pm.max_children {
            return Vec::new();
        }
        let mut taken: std::collections::HashSet<_> =
            self.workers_of(id).filter(|(_, worker)| worker.counts()).map(|(_, worker)| worker.place).collect();
        // A request with a key waits for one place, and forking elsewhere would not help it.
        let mut places: Vec<_> =
            pool.queue.iter().filter_map(|waiting| waiting.place).filter(|&place| taken.insert(place)).collect();
        let unkeyed = pool.queue.iter().filter(|waiting| waiting.place.is_none()).count();
        let count = scaling::to_start(pm, Census { waiting: unkeyed, ..census }, pool.is_closing());
        places.extend((0..).filter(|place| !taken.contains(place)).take(count.saturating_sub(places.len())));
        places.truncate(pm.max_children - census.total);
        places
    }

    pub(super) fn scale(&mut self, id: PoolId) {
        let census = self.census(id);
        let mut places = if self.is_terminating() { Vec::new() } else { self.wanted_places(id, census) };
        self.warn_if_full(id, census);
        places.truncate(self.allowance(id, places.len(), census));
        let pool = &mut self.pools[id];
        if places.is_empty() {
            pool.owed = 0;
            if census.booting == 0 && pool.backoff.persistent_failure().is_none() {
                while self.retire_one_outdated(id) {}
            }
            return;
        }
        if let Some(retry) = pool.backoff.wait_until(self.now) {
            return self.timers.set_by(Timer::Settle(id), retry);
        }
        let (recipe, for_demand) = (pool.recipe.clone(), places.len() > pool.owed);
        let started = places.into_iter().take_while(|&place| self.spawn(id, &recipe, place)).count();
        let pool = &mut self.pools[id];
        pool.owed = pool.owed.saturating_sub(started);
        pool.is_full &= started == 0;
        if for_demand
            && started > 0
            && census.booting + started >= BUSY_FORKS
            && matches!(recipe.config.pm.mode, Mode::Dynamic { .. })
        {
            let text = format!(
                "seems busy (you may need to increase pm.start_servers, or pm.min/max_spare_servers), spawning {} children, \
                 there are {} idle, and {} total children",
                census.booting + started,
                census.idle,
                census.total
            );
            self.complain_of(id, Level::Warning, &text);
        }
    }

    fn warn_if_full(&mut self, id: PoolId, census: Census) {
        let pool = &mut self.pools[id];
        let (limit, name) = match &pool.recipe.config.pm {
            pm if pm.mode == Mode::Static => return,
            pm => (
                pm.max_children,
                if matches!(pm.mode, Mode::Dynamic { .. }) { "pm.max_children" } else { "max_children" },
            ),
        };
        if census.unprovided() > 0 && census.total >= limit && !std::mem::replace(&mut pool.is_full, true) {
            pool.ledger.max_children_reached += 1;
            self.complain_of(
                id,
                Level::Warning,
                &format!("server reached {name} setting ({limit}), consider raising it"),
            );
        }
    }

    /// How many of the `wanted` workers `process.max` allows. Freed places go to the pools that have waited longest.
    fn allowance(&mut self, id: PoolId, wanted: usize, census: Census) -> usize {
        let turn = self.starved.iter().position(|&pool| pool == id);
        let limit = self.config.global.process_max.filter(|_| wanted > 0);
        let allowed = limit.map_or(wanted, |limit| {
            let running = self.workers.values().filter(|worker| worker.counts()).count();
            limit.saturating_sub(running + turn.unwrap_or(self.starved.len())).min(wanted)
        });
        if allowed < wanted {
            let text = "The maximum number of processes has been reached. Please review your configuration and consider raising 'process.max'";
            if !std::mem::replace(&mut self.pools[id].is_full, true) {
                self.complain(Level::Warning, text);
            }
        }
        if wanted > 0 && allowed == 0 && census.unprovided() > 0 {
            self.starved.extend(turn.is_none().then_some(id));
            self.free_a_place_for(id, census);
            self.timers.set_by(Timer::Settle(id), self.now + STARVED_RETRY);
        } else {
            turn.map(|turn| self.starved.remove(turn));
        }
        allowed
    }

    /// Retires another pool's idle worker, or for a pool that has none at all, one of the largest pool's busy ones.
    fn free_a_place_for(&mut self, id: PoolId, census: Census) {
        let leaving =
            self.workers.values().filter(|worker| worker.counts() && worker.reason == Some(ExitReason::Idle)).count();
        let others = || {
            self.workers
                .iter()
                .filter(|(_, worker)| worker.pool != id && worker.life == Life::Serving && worker.counts())
        };
        let idle = others().filter(|(_, worker)| worker.is_free()).min_by_key(|(_, worker)| worker.idle_since());
        let busy = || {
            others()
                .filter(|(_, worker)| worker.requests() > 0)
                .max_by_key(|(_, worker)| self.pools[worker.pool].workers.len())
        };
        let victim = idle.or_else(|| busy().filter(|_| census.total == 0)).map(|(victim, _)| victim);
        if let Some(victim) = victim.filter(|_| leaving < self.starved.len()) {
            self.retire(victim, ExitReason::Idle);
        }
    }

    /// It follows the dispatch, so that however often opcache restarts, each boot serves a request that waits.
    pub(super) fn make_way_for_opcache(&mut self, id: PoolId) {
        let epoch = self.tenants[self.pools[id].recipe.tenant].opcache_epoch;
        let staleness = |worker: &Worker| {
            let is_current = worker.life == Life::Serving && !worker.outdated;
            worker.cache_at_boot.filter(|_| is_current).map_or(Staleness::Fresh, |cache| cache.staleness(epoch))
        };
        let holders = self.workers_of(id).filter(|(_, worker)| staleness(worker) == Staleness::HoldsUpRestart);
        let holders: Vec<_> = holders.map(|(holder, _)| holder).collect();
        if !holders.is_empty() {
            self.complain_of(id, Level::Notice, "opcache waits to restart, so the workers boot again");
        }
        holders.into_iter().for_each(|holder| self.retire(holder, ExitReason::Reload));
        if self.workers_of(id).any(|(_, worker)| staleness(worker) == Staleness::Uncached) {
            self.outdate(id, |worker| staleness(worker) == Staleness::Uncached);
        }
    }

    /// Busy workers go first, since the idle ones are what keeps requests from waiting during the roll.
    pub(super) fn retire_one_outdated(&mut self, id: PoolId) -> bool {
        let outdated = self.workers_of(id).filter(|(_, worker)| worker.outdated && worker.life == Life::Serving);
        let chosen = outdated.min_by_key(|(_, worker)| worker.is_free()).map(|(worker, _)| worker);
        chosen.inspect(|&worker| self.retire(worker, ExitReason::Reload)).is_some()
    }

    /// Marks the pool's workers that `is_old` picks for replacement, one by one as new ones are ready.
    pub(super) fn outdate(&mut self, id: PoolId, is_old: impl Fn(&Worker) -> bool) {
        let old: Vec<_> = self.workers_of(id).filter(|(_, worker)| is_old(worker)).map(|(worker, _)| worker).collect();
        for &worker in &old {
            self.workers[worker].outdated = true;
            if self.workers[worker].is_starting() {
                self.retire(worker, ExitReason::Reload);
            }
        }
        let serving = self.workers_of(id).filter(|(_, worker)| worker.outdated && worker.life == Life::Serving).count();
        let initial = scaling::initial(&self.pools[id].config().pm, serving);
        self.pools[id].owed = initial.saturating_sub(self.census(id).total);
        self.touch(id);
    }
}
