//! Who gives way when descriptors or `process.max` run short. It is the pool that has the most.

use super::pools::Pools;
use crate::config::Level;
use crate::master::ctx::Ctx;
use crate::master::ids::PoolId;
use crate::master::pool::{Child, Life, Pool, Worker};
use crate::status::ExitReason;

/// A manager's channel and output, and an access feed.
const PER_OLD_GENERATION: usize = 3;

pub fn free_descriptors(pools: &mut Pools, ctx: &mut Ctx) {
    let largest = pools.iter().max_by_key(|(_, pool)| pool.connection_count()).map(|(id, _)| id);
    if let Some(pool) = largest.and_then(|id| pools.change(id)) {
        pool.evict(ctx);
    }
}

/// Retires another pool's idle worker, or for a pool that has none at all, one of the largest pool's busy ones.
pub fn free_process_for(starved: PoolId, pools: &mut Pools, ctx: &mut Ctx) {
    let current = || {
        let all = pools.iter().flat_map(|(id, pool)| pool.workers().map(move |worker| (id, pool, worker)));
        all.filter(|(_, _, worker)| worker.is_current())
    };
    let leaving = current().filter(|(_, _, worker)| worker.exit_reason() == ExitReason::Idle).count();
    if leaving >= ctx.budget.starved().len() {
        return;
    }
    let others = || current().filter(|(id, _, worker)| *id != starved && worker.is_serving());
    let idle = others().filter(|(_, _, worker)| worker.is_free()).min_by_key(|(_, _, worker)| worker.idle_since());
    let busy = || {
        let has_none = !current().any(|(id, _, _)| id == starved);
        let proven = others().filter(|(_, _, worker)| has_none && worker.requests() > 0);
        proven.max_by_key(|(_, pool, _)| pool.workers().len())
    };
    if let Some((id, worker)) = idle.or_else(busy).map(|(id, _, worker)| (id, worker.child.id))
        && let Some(pool) = pools.change(id)
    {
        pool.retire(worker, ExitReason::Idle, ctx);
    }
}

/// Draining workers count against no limit, and a tenant can cause them by killing its manager again and again.
/// When they take half of the master's descriptors, the pool with the most loses the older half of its own.
pub fn limit_draining(pools: &mut Pools, old_tenants: usize, ctx: &mut Ctx) {
    fn draining(pool: &Pool) -> impl Iterator<Item = &Worker> {
        pool.workers().filter(|worker| !worker.is_current() && matches!(worker.life(), Life::Draining { .. }))
    }

    // Each is likely to have a connection too.
    let descriptors =
        pools.all().flat_map(draining).map(|worker| 1 + Child::descriptors(&worker.child.generation.config));
    if descriptors.sum::<usize>() + PER_OLD_GENERATION * old_tenants <= ctx.budget.descriptor_limit / 2 {
        return;
    }
    let most = pools.iter().max_by_key(|(_, pool)| draining(pool).count()).map(|(id, _)| id);
    let Some(pool) = most.and_then(|id| pools.change(id)) else { return };
    let workers: Vec<_> = draining(pool).map(|worker| worker.child.id).collect();
    for &worker in &workers[..workers.len().div_ceil(2)] {
        ctx.complain(Level::Warning, "draining workers take up too many descriptors, so the oldest are killed");
        pool.kill(worker, ExitReason::Timeout, ctx);
    }
}
