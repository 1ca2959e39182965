//! Who gives way when descriptors or `process.max` run short. It is the pool that has the most.

use super::pools::Pools;
use crate::master::ctx::Ctx;
use crate::master::ids::PoolId;
use crate::status::ExitReason;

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

/// Retires a worker so that one on trial can take its place: this pool's if it is given, and an idle one if there is any.
pub fn free_place_for_trial(pool: Option<PoolId>, pools: &mut Pools, ctx: &mut Ctx) {
    let eligible = pools.iter().filter(|&(id, _)| pool.is_none_or(|pool| pool == id));
    let serving = eligible
        .flat_map(|(id, pool)| pool.workers().map(move |worker| (id, worker)))
        .filter(|(_, it)| it.is_serving());
    let chosen = serving.min_by_key(|(_, worker)| (!worker.is_free(), worker.idle_since()));
    if let Some((id, worker)) = chosen.map(|(id, worker)| (id, worker.child.id))
        && let Some(pool) = pools.change(id)
    {
        pool.retire(worker, ExitReason::Reload, ctx);
    }
}
