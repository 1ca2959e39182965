//! The managers that a trial starts. A tenant that would sit idle starts on its first request, but each distinct
//! start-up is still tried once.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::master::ctx::Ctx;
use crate::master::fleet::Fleet;
use crate::master::ids::TenantId;
use crate::master::tenant::Input;
use crate::protocol::{PhpFacts, TenantKey};

/// How many start at once.
const MAX_STARTING: usize = 6;

#[derive(Default)]
pub struct Launches {
    unstarted: VecDeque<Launch>,
    starting: Vec<Launch>,
    /// By [`TenantKey::start_up`]: the tenants that stay asleep, and what another's start has shown for them.
    sleepers: HashMap<TenantKey, Vec<TenantId>>,
    facts: HashMap<TenantKey, PhpFacts>,
}

#[derive(Clone, Copy)]
struct Launch {
    tenant: TenantId,
    /// Its manager is started only to see that it can.
    is_test: bool,
}

fn start_up_of(tenant: TenantId, fleet: &Fleet) -> Option<TenantKey> {
    fleet.tenants.get(tenant)?.spec.key.start_up()
}

impl Launches {
    /// A tenant may be named many times, and in both lists.
    pub fn new(needed: Vec<TenantId>, idle: Vec<TenantId>, fleet: &Fleet) -> Self {
        let (mut launches, mut planned) = (Self::default(), HashSet::new());
        let all = needed.into_iter().map(|id| (id, false)).chain(idle.into_iter().map(|id| (id, true)));
        for (tenant, is_test) in all.filter(|(tenant, _)| planned.insert(*tenant)) {
            let start_up = start_up_of(tenant, fleet);
            let is_untried = start_up.as_ref().is_some_and(|start_up| !launches.sleepers.contains_key(start_up));
            let sleepers = start_up.map(|start_up| launches.sleepers.entry(start_up).or_default());
            if is_untried || !is_test {
                launches.unstarted.push_back(Launch { tenant, is_test });
            } else if let Some(sleepers) = sleepers {
                sleepers.push(tenant);
            }
        }
        launches
    }

    pub fn facts_for(&self, key: &TenantKey) -> Option<&PhpFacts> {
        self.facts.get(&key.start_up()?)
    }

    pub fn are_done(&self) -> bool {
        self.starting.is_empty() && self.unstarted.is_empty()
    }

    pub fn advance(&mut self, fleet: &mut Fleet, ctx: &mut Ctx) {
        self.starting.retain(|launch| {
            let Some(tenant) = fleet.tenants.get_mut(launch.tenant).filter(|tenant| tenant.is_ready()) else {
                return true;
            };
            self.facts.extend(tenant.spec.key.start_up().zip(Some(tenant.runtime.facts.borrow().clone())));
            if launch.is_test {
                tenant.dismiss_manager(ctx);
            }
            false
        });
        while self.starting.len() < MAX_STARTING
            && let Some(launch) = self.unstarted.pop_front()
        {
            self.starting.push(launch);
            fleet.on_tenant(launch.tenant, Input::Wake, ctx);
        }
    }

    /// Goes on without this tenant. If sleeping ones relied on its start, one of those is tried.
    pub fn cancel(&mut self, tenant: TenantId, fleet: &Fleet) {
        self.unstarted.retain(|launch| launch.tenant != tenant);
        self.starting.retain(|launch| launch.tenant != tenant);
        let unproven = start_up_of(tenant, fleet).filter(|start_up| !self.facts.contains_key(start_up));
        if let Some(sleepers) = unproven.and_then(|start_up| self.sleepers.get_mut(&start_up)) {
            sleepers.retain(|&sleeper| sleeper != tenant);
            self.unstarted.extend(sleepers.pop().map(|tenant| Launch { tenant, is_test: true }));
        }
    }
}
