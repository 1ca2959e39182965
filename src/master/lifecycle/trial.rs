//! A configuration on trial. All that can fail is done beside the running one, which changes only at the commit.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use super::addresses::Addresses;
use super::in_force::{InForce, Services};
use super::launches::Launches;
use super::plan::{self, Change, Plan};
use super::refill;
use super::scope::{self, Changes, Scope};
use super::tenants::NewTenants;
use crate::config::{self, CacheLimit, Config, Flaw, Global, Kind, Level, Mode, PhpBinary, Subject};
use crate::log::Log;
use crate::master::ctx::Ctx;
use crate::master::fleet::{Fleet, Pools};
use crate::master::generation::{Generation, PoolLogs};
use crate::master::groups;
use crate::master::host::inheritance::Journals;
use crate::master::host::limits::{self, ProcessLimits};
use crate::master::host::pid_file::PidFile;
use crate::master::ids::{PoolId, Port};
use crate::master::pool::{Child, Pool, Worker};
use crate::protocol::TenantKey;

/// How long all of a trial's pools together have to fill their caches.
const REFILL_TIME: Duration = Duration::from_secs(10);

pub struct Trial {
    pub services: Services,
    scope: Scope,
    is_upgrade: bool,
    global: Global,
    /// In the order of the configuration.
    plans: Vec<Plan>,
    /// The pools that are left out or stay as they are, because of a mistake.
    flaws: Vec<Flaw>,
    addresses: Addresses,
    tenants: NewTenants,
    launches: Launches,
    error_log: Option<Log>,
    pid_file: Option<PidFile>,
}

/// What has been found out beside a configuration.
pub struct Findings {
    pub ini_digests: HashMap<PhpBinary, u64>,
    /// Why a pool's log cannot be opened again, by its name.
    pub lost_logs: HashMap<String, String>,
}

fn is_ondemand(pool: &config::Pool) -> bool {
    matches!(pool.pm.mode, Mode::Ondemand { .. })
}

/// Whether a worker runs the tenant's own code before it takes a request.
fn boots(pool: &config::Pool) -> bool {
    !matches!(pool.kind, Kind::Php | Kind::Cgi) || !pool.warmup.urls.is_empty()
}

impl Trial {
    pub fn new(config: &Config, scope: Scope, findings: &Findings, in_force: &InForce, fleet: &Fleet) -> Self {
        Self {
            services: Services::default(),
            is_upgrade: in_force.predecessors_journals.is_some(),
            global: config.global.clone(),
            plans: Vec::new(),
            flaws: config.flaws.clone(),
            addresses: Addresses::new(&config.pools, &fleet.pools),
            tenants: NewTenants::new(&scope, &findings.ini_digests, [in_force.global(), &config.global], fleet),
            launches: Launches::default(),
            error_log: None,
            pid_file: None,
            scope,
        }
    }

    /// Opens, binds and plans. After an error, [`Trial::abandon`] undoes what was done.
    pub fn prepare(
        &mut self,
        config: &Config,
        findings: &Findings,
        in_force: &mut InForce,
        fleet: &mut Fleet,
        ctx: &mut Ctx,
    ) -> Result<(), String> {
        ctx.budget.descriptor_limit = ctx.host.set_limits(&self.global)?;
        self.error_log = Some(in_force.invocation.open_error_log(&mut ctx.logs, &self.global)?);
        let renewals = self.renewals(config, findings, &in_force.config, &fleet.pools);
        for (pool, is_renewed) in config.pools.iter().zip(renewals) {
            // A missing cgroup is not one pool's mistake.
            if is_renewed && pool.quota.is_set() && !ctx.groups.are_in_use() {
                groups::delegation_for(pool.quota, "self")
                    .map_err(|reason| format!("[pool {}] {reason}", pool.name))?;
            }
            match self.plan(pool, is_renewed, findings, in_force, fleet, ctx) {
                Ok(plan) => self.plans.push(plan),
                Err(reason) => self.do_without(&pool.name, reason, self.plans.len(), &fleet.pools)?,
            }
        }
        self.check_something_is_left()?;

        let journals = in_force.predecessors_journals.take().unwrap_or_else(|| refill::journals(&fleet.pools));
        self.plan_proofs(fleet, ctx);
        self.plan_refills(journals, fleet, ctx);
        self.plan_launches(fleet);

        let is_new_file =
            |path: &&std::path::PathBuf| in_force.pid_file.as_ref().is_none_or(|file| file.path != **path);
        self.pid_file = self.global.pid.as_ref().filter(is_new_file).map(|path| PidFile::create(path)).transpose()?;
        self.services = self.addresses.listen_for_services(&self.global, in_force, ctx)?;
        Ok(())
    }

    /// Whether each pool's tenant is to start anew.
    fn renewals(&self, config: &Config, findings: &Findings, old: &Config, pools: &Pools) -> Vec<bool> {
        let keys: Vec<_> = config.pools.iter().map(TenantKey::of).collect();
        let has_old_ini = |pool: &config::Pool| {
            let in_use = pools.named(&pool.name).and_then(|id| pools.get(id));
            let digest = in_use.map(|pool| pool.generation().runtime.facts.borrow().ini_digest);
            pool.kind.runs_php() && digest != findings.ini_digests.get(&pool.php.binary).copied()
        };
        let old_pools = old.pools.iter().filter(|pool| !has_old_ini(pool)).map(|pool| (&*pool.name, pool)).collect();
        let new_pools = config.pools.iter().zip(&keys).map(|(pool, key)| (&*pool.name, pool, key));
        let renewed = scope::renewed(&self.scope, &old_pools, new_pools);
        keys.iter().map(|key| renewed.contains(key)).collect()
    }

    fn plan(
        &mut self,
        pool: &config::Pool,
        is_renewed: bool,
        findings: &Findings,
        in_force: &mut InForce,
        fleet: &mut Fleet,
        ctx: &mut Ctx,
    ) -> Result<Plan, String> {
        let is_named = self.scope.pool() == Some(&pool.name);
        let is_beside_the_point = self.scope.pool().is_some() && !is_renewed;
        if let Some(old) = fleet.pools.named(&pool.name).and_then(|id| fleet.pools.get(id))
            && (is_beside_the_point || !is_named && self.has_flaw(&pool.name))
        {
            return Ok(Plan::keeping(old));
        }
        let listeners = self.addresses.listen_for(pool, in_force, ctx)?;
        let predecessor = plan::predecessor_of(pool, listeners[Port::Requests as usize].as_ref(), &fleet.pools);
        if let Some(id) = predecessor.filter(|_| !is_renewed) {
            return Ok(Plan { pool: pool.clone(), change: Change::Keep(id), listeners });
        }
        if let Some(reason) = findings.lost_logs.get(&pool.name) {
            return Err(reason.clone());
        }
        let logs = PoolLogs::open(pool, &mut ctx.logs)?;
        let runtime = self.tenants.add(pool, fleet, ctx).map_err(|reason| format!("[pool {}] {reason}", pool.name))?;
        let generation = Rc::new(Generation::new(pool.clone(), &self.global, runtime, logs, ctx));
        let change = match predecessor {
            Some(id) => Change::Renew(id, generation),
            None => Change::Add(generation),
        };
        Ok(Plan { pool: pool.clone(), change, listeners })
    }

    fn has_flaw(&self, pool: &str) -> bool {
        self.flaws.iter().any(|flaw| flaw.subject.is_pool(pool))
    }

    pub fn renewed_pools(&self) -> HashSet<&str> {
        self.plans.iter().filter(|plan| plan.generation().is_some()).map(|plan| &*plan.pool.name).collect()
    }

    /// Goes on without a pool that has failed, if that is allowed. It stays as it is, with its plan in the place `at`.
    fn do_without(&mut self, name: &str, reason: String, at: usize, pools: &Pools) -> Result<(), String> {
        let is_allowed = self.scope.pool().map_or(self.global.skip_broken_pools, |named| named != name);
        if !is_allowed || self.is_upgrade && self.addresses.has_inherited(name) {
            return Err(reason);
        }
        self.flaws.push(Flaw::new(Subject::pool(name), &reason));
        // Its address may have passed to another pool, which then has its connections too.
        let is_free = |id: &PoolId| self.plans.iter().all(|plan| plan.predecessor() != Some(*id));
        if let Some(old) = pools.named(name).filter(is_free).and_then(|id| pools.get(id)) {
            self.addresses.reserve_for(old.config());
            self.plans.insert(at, Plan::keeping(old));
        }
        Ok(())
    }

    /// What breaks every pool is no mistake of theirs.
    fn check_something_is_left(&self) -> Result<(), String> {
        let is_for_all = matches!(self.scope, Scope::Start | Scope::All);
        match self.flaws.last().filter(|_| is_for_all && self.plans.iter().all(|plan| plan.generation().is_none())) {
            Some(flaw) => Err(format!("every pool is broken, such as {}: {}", flaw.name(), flaw.reason)),
            None => Ok(()),
        }
    }

    fn has_sound_php_pool(&self) -> bool {
        self.plans.iter().any(|plan| plan.pool.kind.runs_php() && !self.has_flaw(&plan.pool.name))
    }

    /// Each new generation, with the pool that it is for if that is in force.
    fn generations<'a>(&'a self, pools: &'a Pools) -> impl Iterator<Item = (&'a Rc<Generation>, Option<&'a Pool>)> {
        self.plans.iter().filter_map(|plan| Some((plan.generation()?, plan.predecessor().and_then(|id| pools.get(id)))))
    }

    /// Decides which workers must start before the commit.
    fn plan_proofs(&self, fleet: &mut Fleet, ctx: &Ctx) {
        let (process_max, is_first_start) = (self.global.process_max, self.scope == Scope::Start && !self.is_upgrade);
        fleet.candidates.process_max = process_max.zip(ctx.budget.process_max).map(|(new, old)| new.max(old));
        let by_name: HashMap<_, _> = fleet.pools.all().map(|pool| (&*pool.config().name, pool)).collect();
        for (generation, old) in self.generations(&fleet.pools) {
            let pool = &generation.config;
            // There is no old generation to fall back on, so the pool itself keeps trying.
            if is_first_start && !pool.warmup.urls.is_empty() {
                continue;
            }
            // Its fork would fail, and a tenant's own processes must not hold up everyone's reload.
            if !boots(pool) && ctx.groups.is_at_process_limit(&pool.name) {
                continue;
            }
            // A candidate must be allowed to stay. Under `process.max`, only one that replaces another is sure to be.
            let has_room = !is_ondemand(pool) && process_max.is_none();
            if boots(pool) || has_room || old.is_some_and(|old| old.workers().any(Worker::is_current)) {
                let namesake = by_name.get(&*pool.name).copied();
                fleet.candidates.add_proof(generation.clone(), old.or(namesake), boots(pool));
            }
        }
    }

    fn plan_refills(&self, mut journals: Journals, fleet: &mut Fleet, ctx: &Ctx) {
        for (generation, _) in self.generations(&fleet.pools).filter(|(it, _)| it.config.warmup.opcache) {
            if let Some(journal) = journals.remove(&refill::owner(&generation.config)) {
                generation.runtime.is_refilled.set(true);
                fleet.candidates.add_refill(generation.clone(), journal, ctx.now + REFILL_TIME);
            }
        }
    }

    /// Decides which managers must start before the commit.
    fn plan_launches(&mut self, fleet: &Fleet) {
        let (mut warm, mut idle) = (Vec::new(), Vec::new());
        for (generation, old) in self.generations(&fleet.pools) {
            let (pool, runtime) = (&generation.config, &generation.runtime);
            let had_workers = runtime.is_refilled.get() || old.is_some_and(|old| old.workers().len() > 0);
            if boots(pool) || !is_ondemand(pool) || had_workers { &mut warm } else { &mut idle }.push(runtime.tenant);
        }
        self.launches = Launches::new(warm, idle, fleet);
    }

    /// Starts the next managers, and says whether the whole configuration has proved itself.
    pub fn advance(&mut self, fleet: &mut Fleet, ctx: &mut Ctx) -> Result<bool, String> {
        loop {
            for (name, reason) in fleet.take_trial_failures() {
                self.give_up(&name, reason, fleet, ctx)?;
            }
            self.launches.advance(fleet, ctx);
            if !fleet.has_trial_failure() {
                return Ok(self.launches.are_done() && fleet.candidates.are_done());
            }
        }
    }

    /// A pool's manager or its first worker has failed.
    fn give_up(&mut self, name: &str, reason: String, fleet: &mut Fleet, ctx: &mut Ctx) -> Result<(), String> {
        let tenant_of = |plan: &Plan| plan.generation().map(|generation| generation.runtime.tenant);
        let Some(at) = self.plans.iter().position(|plan| plan.pool.name == name) else { return Ok(()) };
        let Some(tenant) = tenant_of(&self.plans[at]) else { return Ok(()) };
        let pool = self.plans.remove(at).pool;
        // With no code of its own to blame, it is php.ini that fails.
        let is_plain = pool.kind.runs_php() && !boots(&pool) && TenantKey::of(&pool).pool_context().is_none();
        if is_plain && self.global.skip_broken_pools && !self.has_sound_php_pool() {
            return Err(format!("every pool of PHP is broken, such as {name}: {reason}"));
        }
        self.do_without(name, format!("[pool {name}] {reason}"), at, &fleet.pools)?;
        fleet.candidates.dismiss_those_of(name, ctx);
        if self.plans.iter().all(|plan| tenant_of(plan) != Some(tenant)) {
            self.launches.cancel(tenant, fleet);
            self.tenants.remove(tenant);
        }
        self.check_something_is_left()
    }

    /// Puts the configuration in force, and gives the pools that now roll over to it.
    pub fn commit(self, in_force: &mut InForce, fleet: &mut Fleet, ctx: &mut Ctx) -> (Vec<PoolId>, Changes) {
        let renewed: HashSet<_> = self.renewed_pools().into_iter().map(String::from).collect();
        let Self { services, scope, global, plans, flaws, addresses, tenants, launches, error_log, pid_file, .. } =
            self;
        let config = Rc::new(Config { global, pools: plans.iter().map(|plan| plan.pool.clone()).collect(), flaws });
        let (old_config, global) = (std::mem::replace(&mut in_force.config, config.clone()), &config.global);
        if let Some(log) = error_log {
            ctx.logs.configure(global, log);
        }
        in_force.pid_file = pid_file.or(in_force.pid_file.take()).filter(|_| global.pid.is_some());
        in_force.services = services;
        in_force.listeners.take_ownership();
        (ctx.budget.process_max, fleet.emergency_restart) = (global.process_max, global.emergency_restart);
        ctx.budget.cache_memory = match global.cache_max_memory {
            CacheLimit::QuarterOfMemory => ctx.host.memory_room().map(|room| room.total / 4),
            CacheLimit::Bytes(bytes) => Some(bytes),
            CacheLimit::Off => None,
        };
        addresses.log_inherited(|pool| renewed.contains(pool), ctx);
        warn_of_limits(&old_config, &config, ctx);

        let mut changes = Changes { has_new_globals: old_config.global != *global, ..Changes::default() };
        let rolling =
            plan::carry_out(plans, global.process_control_timeout, &mut changes, &mut in_force.listeners, fleet, ctx);
        for flaw in config.flaws.iter().filter(|flaw| scope.pool().is_none() || !old_config.flaws.contains(flaw)) {
            let text = flaw.describe(fleet.pools.named(&flaw.name()).is_some());
            ctx.logs.say(Level::Warning, &text);
            changes.remarks.push(text);
        }
        tenants.commit(&launches, fleet);
        fleet.remove_unused_tenants(ctx);
        fleet.keep_spares(ctx);
        (rolling, changes)
    }

    /// The running configuration has not been touched.
    pub fn abandon(self, in_force: &InForce, fleet: &mut Fleet, ctx: &mut Ctx) {
        // Not every limit can be raised again.
        let _ = ctx.host.set_limits(in_force.global());
        fleet.dismiss_candidates(ctx);
        drop(self);
        fleet.remove_unused_tenants(ctx);
    }
}

/// Says what the system's limits cannot hold, unless it has been said of the configuration before.
fn warn_of_limits(old: &Config, new: &Config, ctx: &mut Ctx) {
    let (process_limits, limit, room) =
        (ProcessLimits::read(), ctx.budget.descriptor_limit, ctx.budget.most_for_workers());
    let warnings = |config: &Config| {
        let all: Vec<_> = config.pools.iter().collect();
        let each = all.iter().map(|pool| Child::descriptors(pool)).max().unwrap_or(1);
        let (room, wanted) = (room / each, limits::most_workers(&all, config));
        let of_descriptors = format!(
            "the limit of {limit} descriptors leaves room for about {room} of {wanted} workers; raise the global rlimit_files"
        );
        process_limits.warnings(config).into_iter().chain((room < wanted).then_some(of_descriptors))
    };
    let known: HashSet<_> = warnings(old).collect();
    for warning in warnings(new).filter(|warning| !known.contains(warning)) {
        ctx.logs.say(Level::Warning, warning);
    }
}
