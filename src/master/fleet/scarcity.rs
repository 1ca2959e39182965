//! Who gives way when descriptors or `process.max` run short. It is the pool that has the most.

use super::pools::Pools;
use crate::master::ctx::Ctx;
use crate::master::ids::PoolId;
use crate::master::pool::Pool;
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

/// Retires an idle worker, of this pool if it is given, so that one on trial can take its place. A pool's last one stays,
/// since the trial may fail. Says whether there was one.
pub fn free_place_for_trial(only: Option<PoolId>, pools: &mut Pools, ctx: &mut Ctx) -> bool {
    let can_spare_one = |pool: &&Pool| pool.workers().filter(|worker| worker.is_serving()).count() > 1;
    let mut eligible = pools.all().filter(|pool| only.is_none_or(|id| id == pool.id())).filter(can_spare_one);
    let chosen = eligible.find_map(|pool| Some((pool.id(), pool.workers().find(|worker| worker.is_free())?.child.id)));
    drop(eligible);
    if let Some((id, worker)) = chosen
        && let Some(pool) = pools.change(id)
    {
        pool.retire(worker, ExitReason::Reload, ctx);
    }
    chosen.is_some()
}
