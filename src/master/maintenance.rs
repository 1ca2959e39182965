//! The once-a-second round: spare and surplus workers, and managers that nobody needs.

use std::time::Duration;

use super::exits::STATUS_TIME;
use super::policy::backoff::INFANCY;
use super::policy::scaling;
use super::pool::Standing;
use super::tenants::{Tenant, Tenure};
use super::workers::{Life, Worker};
use super::{Master, PoolId, Timer};
use crate::config::{Level, Mode};
use crate::status::ExitReason;

const INTERVAL: Duration = Duration::from_secs(1);

impl Master {
    pub(super) fn maintain(&mut self) {
        self.timers.set(Timer::Maintenance, self.now + INTERVAL);
        self.heartbeat();
        self.limit_draining();
        self.departed.retain(|_, departed| self.now - departed.left < STATUS_TIME);
        let open: Vec<_> =
            self.pools.iter().filter(|(_, pool)| pool.standing == Standing::Open).map(|(id, _)| id).collect();
        open.into_iter().for_each(|id| self.maintain_pool(id));
        let unused: Vec<_> =
            self.tenants.iter().filter(|(_, tenant)| self.has_idled_out(tenant)).map(|(id, _)| id).collect();
        unused.into_iter().for_each(|id| _ = self.dismiss_manager(id, true));
    }

    fn maintain_pool(&mut self, id: PoolId) {
        let mode = self.pools[id].config().pm.mode;
        let free = self.free_workers(id).filter(|(_, worker)| worker.counts());
        let mut idle: Vec<_> = free.map(|(id, worker)| (worker.idle_since(), id)).collect();
        idle.sort_unstable();
        let (since, workers): (Vec<_>, Vec<_>) = idle.into_iter().unzip();
        workers[..scaling::to_retire(mode, &since, self.now)]
            .iter()
            .for_each(|&worker| self.retire(worker, ExitReason::Idle));

        let spares = scaling::missing_spares(mode, self.census(id));
        let is_well = self
            .workers_of(id)
            .any(|(_, worker)| worker.has_booted && worker.counts() && self.now - worker.born >= INFANCY);
        let pool = &mut self.pools[id];
        pool.owed = pool.owed.max(spares);
        if is_well {
            pool.backoff.age(self.now);
        }
        self.touch(id);
    }

    /// Draining workers count against no limit, and a tenant can cause them by killing its manager again and again.
    /// When they take half of the master's descriptors, the pool with the most loses the older half of its own.
    fn limit_draining(&mut self) {
        let is_draining = |worker: &Worker| worker.outdated && worker.life == Life::Retiring;
        let draining = |id| self.workers_of(id).filter(|(_, worker)| is_draining(worker)).map(|(id, _)| id).collect();
        let descriptors =
            self.workers.values().filter(|worker| is_draining(worker)).map(|worker| 3 + worker.outputs.len());
        let old_managers = self.tenants.values().filter(|tenant| tenant.tenure == Tenure::Replaced).count();
        if descriptors.sum::<usize>() + 3 * old_managers > self.descriptor_limit / 2 {
            let most: Vec<_> = self.pools.keys().map(draining).max_by_key(Vec::len).unwrap_or_default();
            self.complain(Level::Warning, "draining workers take up too many descriptors, so the oldest are killed");
            most[..most.len().div_ceil(2)].iter().for_each(|&worker| self.kill(worker, ExitReason::Timeout));
        }
    }

    /// Whether every pool of a tenant lets its manager go after the time for which it has had no worker.
    fn has_idled_out(&self, tenant: &Tenant) -> bool {
        let allows = |&pool: &PoolId| {
            let pm = &self.pools[pool].config().pm;
            matches!(pm.mode, Mode::Ondemand { .. })
                && pm.cache_idle_timeout.is_some_and(|limit| self.now - tenant.unused_since >= limit)
        };
        tenant.tenure == Tenure::InForce && tenant.is_ready() && tenant.workers == 0 && tenant.pools.iter().all(allows)
    }
}
