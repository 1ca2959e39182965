//! The tenants that a trial brings, and the templates that their managers come from.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use super::launches::Launches;
use super::scope::Scope;
use crate::config::{self, Global, PhpBinary};
use crate::master::ctx::Ctx;
use crate::master::fleet::Fleet;
use crate::master::ids::{TemplateId, TenantId};
use crate::master::tenant::{Runtime, Tenant, Tenure};
use crate::protocol::TenantKey;

pub struct NewTenants {
    runtimes: HashMap<TenantKey, Rc<Runtime>>,
    templates: HashMap<Option<PhpBinary>, TemplateId>,
    /// Whether templates in force may serve them too.
    shares_templates: bool,
}

impl NewTenants {
    /// A template for each reload of one pool would cost more than it saves. A renewal reads nothing, not even php.ini.
    pub fn new(scope: &Scope, ini_digests: &HashMap<PhpBinary, u64>, globals: [&Global; 2], fleet: &Fleet) -> Self {
        // A template passes on the master's limits and priority.
        let [old, new] = globals.map(|global| (global.limits, global.priority));
        let shares_templates = matches!(scope, Scope::Changed | Scope::Pool(_) | Scope::Renew(_)) && old == new;
        let mut templates = HashMap::new();
        if let Scope::Renew(name) = scope {
            let pool = fleet.pools.named(name).and_then(|id| fleet.pools.get(id));
            let template = pool.and_then(|pool| fleet.templates.get(fleet.tenants.get(pool.tenant())?.template));
            templates.extend(template.map(|template| (template.binary.clone(), template.id)));
        } else if shares_templates {
            for (binary, digest) in ini_digests.iter().map(|(it, &digest)| (Some(it), digest)).chain([(None, 0)]) {
                templates.extend(fleet.templates.equal_to(binary, digest).map(|id| (binary.cloned(), id)));
            }
        }
        Self { runtimes: HashMap::new(), templates, shares_templates }
    }

    /// Gives the tenant that the pool is to run in.
    pub fn add(&mut self, pool: &config::Pool, fleet: &mut Fleet, ctx: &mut Ctx) -> Result<Rc<Runtime>, String> {
        let old_workers =
            fleet.pools.named(&pool.name).and_then(|id| fleet.pools.get(id)).map(|old| old.workers().len());
        let cgroup = ctx.groups.prepare(pool, old_workers.unwrap_or(0), ctx.now)?;
        let runtime = match self.runtimes.entry(TenantKey::of(pool)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(free) => {
                let binary = free.key().binary();
                let template = match self.templates.entry(binary.cloned()) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(free) => *free.insert(fleet.templates.add(binary, ctx)?),
                };
                let runtime = fleet.add_tenant(free.key().clone(), template, ctx.now).ok_or("its template has gone")?;
                free.insert(runtime).clone()
            }
        };
        if let Some(tenant) = fleet.tenants.get_mut(runtime.tenant) {
            tenant.spec.add_pool(pool);
            tenant.spec.cgroup = cgroup;
        }
        Ok(runtime)
    }

    pub fn remove(&mut self, tenant: TenantId) {
        self.runtimes.retain(|_, runtime| runtime.tenant != tenant);
    }

    pub fn commit(self, launches: &Launches, fleet: &mut Fleet) {
        if !self.shares_templates {
            fleet.templates.outdate_all_but(|id| self.templates.values().any(|&ours| ours == id));
        }
        for (key, runtime) in &self.runtimes {
            if let Some(facts) = launches.facts_for(key) {
                runtime.facts.replace(facts.clone());
            }
            let Some(Tenant { tenure, .. }) = fleet.tenants.get_mut(runtime.tenant) else { continue };
            if std::mem::replace(tenure, Tenure::InForce) == (Tenure::OnTrial { files_changed: true }) {
                fleet.on_files_changed(runtime.tenant);
            }
        }
        // A tenant that stays is named in the log by a pool that it still has.
        for tenant in fleet.tenants.values_mut() {
            tenant.spec.pools.sort_by_key(|name| fleet.pools.named(name).is_none());
        }
    }
}
