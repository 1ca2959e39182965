//! Which tenants give up their managers and caches, until their next request.

use std::collections::HashMap;
use std::time::Duration;

use slotmap::SlotMap;

use super::pools::Pools;
use crate::config::{Level, Mode};
use crate::master::ctx::Ctx;
use crate::master::ids::TenantId;
use crate::master::tenant::Tenant;

/// A tenant that has a manager, and no worker or request.
#[derive(Clone, Copy)]
struct Idler<Id> {
    id: Id,
    idle_for: Duration,
    /// The longest `pm.cache_idle_timeout` of its pools.
    patience: Duration,
    weight: u64,
}

pub fn total_weight(tenants: &SlotMap<TenantId, Tenant>) -> u64 {
    tenants.values().map(Tenant::weight).fold(0, u64::saturating_add)
}

pub fn put_idle_tenants_to_sleep(tenants: &mut SlotMap<TenantId, Tenant>, pools: &Pools, ctx: &mut Ctx) {
    // `None` for a tenant that is not idle.
    let mut patiences = HashMap::new();
    for pool in pools.all() {
        let pm = &pool.config().pm;
        let is_idle = matches!(pm.mode, Mode::Ondemand { .. }) && pool.workers().len() + pool.queue_length() == 0;
        let own = is_idle.then(|| pm.cache_idle_timeout.unwrap_or(Duration::MAX));
        let patience = patiences.entry(pool.tenant()).or_insert(own);
        *patience = patience.zip(own).map(|(longest, own)| longest.max(own));
    }
    let idlers = tenants.iter().filter(|(_, tenant)| tenant.is_ready()).filter_map(|(id, tenant)| {
        let patience = patiences.get(&id).copied().flatten()?;
        Some(Idler { id, idle_for: ctx.now - tenant.last_used, patience, weight: tenant.weight() })
    });
    let excess = total_weight(tenants).saturating_sub(ctx.budget.cache_memory.unwrap_or(u64::MAX));
    for id in choose(idlers.collect(), excess) {
        if let Some(tenant) = tenants.get_mut(id) {
            ctx.logs.say(Level::Debug, format!("{} goes to sleep", tenant.label()));
            tenant.dismiss_manager(ctx);
        }
    }
}

/// Those whose time is up, and then those that have been idle longest, until `excess` bytes have come free.
fn choose<Id>(mut idlers: Vec<Idler<Id>>, mut excess: u64) -> Vec<Id> {
    let is_overdue = |idler: &Idler<Id>| idler.idle_for >= idler.patience;
    idlers.sort_by_key(|idler| std::cmp::Reverse((is_overdue(idler), idler.idle_for)));
    let mut chosen = Vec::new();
    for idler in idlers {
        if excess == 0 && !is_overdue(&idler) {
            break;
        }
        excess = excess.saturating_sub(idler.weight);
        chosen.push(idler.id);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idler(id: char, idle_for: u64, patience: u64) -> Idler<char> {
        Idler { id, idle_for: Duration::from_secs(idle_for), patience: Duration::from_secs(patience), weight: 10 }
    }

    #[test]
    fn the_overdue_go_in_any_case_and_then_the_longest_idle_as_far_as_needed() {
        let idlers = [idler('a', 5, 99), idler('b', 50, 99), idler('c', 2, 1), idler('d', 9, 99)];
        let chosen = [0, 10, 11, 21, 999].map(|excess| String::from_iter(choose(idlers.into(), excess)));
        assert_eq!(chosen, ["c", "c", "cb", "cbd", "cbda"]);
    }
}
