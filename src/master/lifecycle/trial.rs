//! A configuration on trial. All that can fail is done beside the running one, which changes only at the commit.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::time::Duration;

use super::in_force::{InForce, Services};
use super::refill;
use super::scope::{self, Changes, Scope};
use crate::config::{self, Address, CacheLimit, Config, Kind, Level, Mode, PhpBinary};
use crate::log::Log;
use crate::master::ctx::Ctx;
use crate::master::fleet::{Fleet, Pools};
use crate::master::generation::{Generation, PoolLogs};
use crate::master::host::inheritance::Journals;
use crate::master::host::limits::{self, ProcessLimits};
use crate::master::host::listener::{Listener, Terms};
use crate::master::host::pid_file::PidFile;
use crate::master::ids::{PoolId, Port, Service, TemplateId, TenantId};
use crate::master::pool::{Cause, Child, Closing, Pool, Worker};
use crate::master::tenant::{Input, Runtime, Tenant, Tenure};
use crate::protocol::{PhpFacts, TenantKey};

/// How many managers a trial starts at once.
const MAX_STARTING: usize = 6;
/// How long all of a trial's pools together have to fill their caches.
const REFILL_TIME: Duration = Duration::from_secs(10);

pub struct Trial {
    pub services: Services,
    config: Rc<Config>,
    /// One for each pool of the configuration.
    plans: Vec<Plan>,
    tenants: HashMap<TenantKey, Rc<Runtime>>,
    templates: HashMap<Option<PhpBinary>, TemplateId>,
    /// Whether templates in force may serve its tenants too.
    shares_templates: bool,
    unstarted: Vec<Launch>,
    starting: Vec<Launch>,
    /// By [`TenantKey::start_up`], for the tenants that stay asleep.
    facts: HashMap<TenantKey, PhpFacts>,
    error_log: Option<Log>,
    pid_file: Option<PidFile>,
    addresses: HashSet<Address>,
    notes: Vec<String>,
    kept: HashSet<String>,
}

struct Plan {
    change: Change,
    /// In the order of `Port`.
    listeners: [Option<Rc<Listener>>; 2],
}

enum Change {
    Keep(PoolId),
    Renew(PoolId, Rc<Generation>),
    Add(Rc<Generation>),
}

#[derive(Clone, Copy)]
struct Launch {
    tenant: TenantId,
    /// Its manager is started only to see that it can.
    is_test: bool,
}

fn is_ondemand(pool: &config::Pool) -> bool {
    matches!(pool.pm.mode, Mode::Ondemand { .. })
}

/// Whether a worker runs the tenant's own code before it takes a request.
fn boots(pool: &config::Pool) -> bool {
    !matches!(pool.kind, Kind::Php | Kind::Cgi) || !pool.warmup.urls.is_empty()
}

impl Trial {
    pub fn new(config: Rc<Config>) -> Self {
        Self {
            services: Services::default(),
            config,
            plans: Vec::new(),
            tenants: HashMap::new(),
            templates: HashMap::new(),
            shares_templates: false,
            unstarted: Vec::new(),
            starting: Vec::new(),
            facts: HashMap::new(),
            error_log: None,
            pid_file: None,
            addresses: HashSet::new(),
            notes: Vec::new(),
            kept: HashSet::new(),
        }
    }

    /// Opens, binds and plans. After an error, [`Trial::abandon`] undoes what was done.
    pub fn prepare(
        &mut self,
        scope: &Scope,
        ini_digests: &HashMap<PhpBinary, u64>,
        in_force: &mut InForce,
        fleet: &mut Fleet,
        ctx: &mut Ctx,
    ) -> Result<(), String> {
        let (config, old_config) = (self.config.clone(), in_force.config.clone());
        ctx.budget.descriptor_limit = ctx.host.set_limits(&config.global)?;
        self.error_log = Some(in_force.invocation.open_error_log(&mut ctx.logs, &config.global)?);

        self.adopt_templates(scope, ini_digests, &old_config, fleet);
        let keys: Vec<_> = config.pools.iter().map(TenantKey::of).collect();
        let has_old_ini = |pool: &config::Pool| {
            let in_use = fleet.pools.named(&pool.name).and_then(|id| fleet.pools.get(id));
            let digest = in_use.map(|pool| pool.generation().runtime.facts.borrow().ini_digest);
            pool.kind.runs_php() && digest != ini_digests.get(&pool.php.binary).copied()
        };
        let old_pools =
            old_config.pools.iter().filter(|pool| !has_old_ini(pool)).map(|pool| (&*pool.name, pool)).collect();
        let new_pools = config.pools.iter().zip(&keys).map(|(pool, key)| (&*pool.name, pool, key));
        let renewed = scope::renewed(scope, &old_pools, new_pools);
        for (pool, key) in config.pools.iter().zip(&keys) {
            let noted = self.notes.len();
            let listeners = self.listen_for(pool, in_force, ctx)?;
            let change = match predecessor_of(pool, listeners[Port::Requests as usize].as_ref(), &fleet.pools) {
                Some(id) if !renewed.contains(key) => {
                    self.notes.truncate(noted);
                    self.kept.insert(pool.name.clone());
                    Change::Keep(id)
                }
                Some(id) => Change::Renew(id, self.make_generation(pool, key, fleet, ctx)?),
                None => Change::Add(self.make_generation(pool, key, fleet, ctx)?),
            };
            self.plans.push(Plan { change, listeners });
        }
        let inherited = in_force.predecessors_journals.take();
        let is_first_start = *scope == Scope::Start && inherited.is_none();
        let journals = inherited.unwrap_or_else(|| refill::journals(&fleet.pools));
        self.plan_proofs(is_first_start, fleet, ctx);
        self.plan_refills(journals, fleet, ctx);
        self.plan_launches(fleet);

        let is_new_file =
            |path: &&std::path::PathBuf| in_force.pid_file.as_ref().is_none_or(|file| file.path != **path);
        self.pid_file = config.global.pid.as_ref().filter(is_new_file).map(|path| PidFile::create(path)).transpose()?;
        self.listen_for_services(in_force, ctx)
    }

    /// A template for each reload of one pool would cost more than it saves. A renewal reads nothing, not even php.ini.
    fn adopt_templates(&mut self, scope: &Scope, ini_digests: &HashMap<PhpBinary, u64>, old: &Config, fleet: &Fleet) {
        // A template passes on the master's limits and priority.
        let inherits = |global: &config::Global| (global.limits, global.priority);
        let is_partial = matches!(scope, Scope::Changed | Scope::Pool(_) | Scope::Renew(_));
        self.shares_templates = is_partial && inherits(&old.global) == inherits(&self.config.global);
        if let Scope::Renew(name) = scope {
            let pool = fleet.pools.named(name).and_then(|id| fleet.pools.get(id));
            let template = pool.and_then(|pool| fleet.templates.get(fleet.tenants.get(pool.tenant())?.template));
            self.templates.extend(template.map(|template| (template.binary.clone(), template.id)));
        } else if self.shares_templates {
            let wanted = ini_digests.iter().map(|(binary, &digest)| (Some(binary), digest)).chain([(None, 0)]);
            let found = wanted.filter_map(|(it, digest)| Some((it.cloned(), fleet.templates.equal_to(it, digest)?)));
            self.templates.extend(found);
        }
    }

    pub fn keeps(&self, pool: &str) -> bool {
        self.kept.contains(pool)
    }

    fn listen_for(
        &mut self,
        pool: &config::Pool,
        in_force: &mut InForce,
        ctx: &mut Ctx,
    ) -> Result<[Option<Rc<Listener>>; 2], String> {
        let Some(listen) = &pool.listen else { return Ok([None, None]) };
        let mut obtain = |address| {
            let listener = self.listen(address, &Terms::of(listen), in_force, ctx);
            listener.map_err(|reason| format!("{reason}\n[pool {}] cannot listen on '{address}'", pool.name))
        };
        Ok([Some(obtain(&listen.address)?), pool.status.status_listen.as_ref().map(obtain).transpose()?])
    }

    fn listen_for_services(&mut self, in_force: &mut InForce, ctx: &mut Ctx) -> Result<(), String> {
        if let Some(address) = self.config.global.control_socket.clone() {
            match self.listen(&address, &Terms::with_mode(0o600), in_force, ctx) {
                Ok(listener) => self.services[Service::Control as usize] = Some(listener),
                // php-fpm needs no such socket, so a configuration that works there must not fail for want of it.
                Err(reason) => {
                    ctx.logs.say(Level::Warning, format!("commands such as `fpm reload` will not work: {reason}"))
                }
            }
        }
        if let Some(address) = self.config.global.monitor_listen.clone() {
            let listener = self.listen(&address, &Terms::with_mode(0o660), in_force, ctx);
            self.services[Service::Monitor as usize] =
                Some(listener.map_err(|reason| format!("{reason} [monitor.listen]"))?);
        }
        Ok(())
    }

    fn listen(
        &mut self,
        address: &Address,
        terms: &Terms,
        in_force: &mut InForce,
        ctx: &mut Ctx,
    ) -> Result<Rc<Listener>, String> {
        if !self.addresses.insert(address.clone()) {
            return Err(format!("the address '{address}' is used twice"));
        }
        let (listener, is_inherited) = in_force.listeners.obtain(address, terms, &mut *ctx.host)?;
        if is_inherited && self.config.global.control_socket.as_ref() != Some(address) {
            self.notes.push(format!("using inherited socket fd={}, \"{address}\"", listener.as_fd().as_raw_fd()));
        }
        Ok(listener)
    }

    fn make_generation(
        &mut self,
        pool: &config::Pool,
        key: &TenantKey,
        fleet: &mut Fleet,
        ctx: &mut Ctx,
    ) -> Result<Rc<Generation>, String> {
        let logs = PoolLogs::open(pool, &mut ctx.logs)?;
        let runtime = self.tenant_for(key, fleet, ctx).map_err(|reason| format!("[pool {}] {reason}", pool.name))?;
        if let Some(tenant) = fleet.tenants.get_mut(runtime.tenant) {
            tenant.spec.add_pool(pool);
        }
        Ok(Rc::new(Generation::new(pool.clone(), &self.config.global, runtime, logs, ctx)))
    }

    fn tenant_for(&mut self, key: &TenantKey, fleet: &mut Fleet, ctx: &mut Ctx) -> Result<Rc<Runtime>, String> {
        if let Some(runtime) = self.tenants.get(key) {
            return Ok(runtime.clone());
        }
        let template = match self.templates.entry(key.binary().cloned()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(free) => *free.insert(fleet.templates.add(key.binary(), ctx)?),
        };
        let runtime = fleet.add_tenant(key.clone(), template, ctx.now).ok_or("its template has gone")?;
        self.tenants.insert(key.clone(), runtime.clone());
        Ok(runtime)
    }

    /// Each new generation, with the pool that it is for if that is in force.
    fn generations<'a>(&'a self, pools: &'a Pools) -> impl Iterator<Item = (&'a Rc<Generation>, Option<&'a Pool>)> {
        self.plans.iter().filter_map(|plan| match &plan.change {
            Change::Keep(_) => None,
            Change::Renew(id, generation) => Some((generation, pools.get(*id))),
            Change::Add(generation) => Some((generation, None)),
        })
    }

    /// Decides which workers must start before the commit.
    fn plan_proofs(&self, is_first_start: bool, fleet: &mut Fleet, ctx: &Ctx) {
        let process_max = self.config.global.process_max;
        fleet.candidates.process_max = process_max.zip(ctx.budget.process_max).map(|(new, old)| new.max(old));
        let by_name: HashMap<_, _> = fleet.pools.all().map(|pool| (&*pool.config().name, pool)).collect();
        for (generation, old) in self.generations(&fleet.pools) {
            let pool = &generation.config;
            // There is no old generation to fall back on, so the pool itself keeps trying.
            if is_first_start && !pool.warmup.urls.is_empty() {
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

    /// Decides which managers must start before the commit. A tenant that would sit idle starts on its first request, but
    /// each distinct start-up is still tried once.
    fn plan_launches(&mut self, fleet: &Fleet) {
        let (mut warm, mut idle) = (Vec::new(), Vec::new());
        for (generation, old) in self.generations(&fleet.pools) {
            let (pool, runtime) = (&generation.config, &generation.runtime);
            let had_workers = runtime.is_refilled.get() || old.is_some_and(|old| old.workers().len() > 0);
            if boots(pool) || !is_ondemand(pool) || had_workers { &mut warm } else { &mut idle }.push(runtime.tenant);
        }
        let (mut planned, mut tried) = (HashSet::new(), HashSet::new());
        for (tenant, is_test) in warm.into_iter().map(|id| (id, false)).chain(idle.into_iter().map(|id| (id, true))) {
            let start_up = fleet.tenants.get(tenant).and_then(|tenant| tenant.spec.key.start_up());
            let is_untried = start_up.is_some_and(|start_up| tried.insert(start_up));
            if planned.insert(tenant) && (is_untried || !is_test) {
                self.unstarted.push(Launch { tenant, is_test });
            }
        }
        self.unstarted.reverse();
    }

    /// Starts the next managers, and says whether the whole configuration has proved itself.
    pub fn advance(&mut self, fleet: &mut Fleet, ctx: &mut Ctx) -> Result<bool, String> {
        if let Some(failure) = fleet.trial_failure() {
            return Err(failure);
        }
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
            && let Some(launch) = self.unstarted.pop()
        {
            self.starting.push(launch);
            fleet.on_tenant(launch.tenant, Input::Wake, ctx);
        }
        fleet.trial_failure().map_or(Ok(self.starting.is_empty() && fleet.candidates.are_done()), Err)
    }

    /// Puts the configuration in force, and gives the pools that now roll over to it.
    pub fn commit(mut self, in_force: &mut InForce, fleet: &mut Fleet, ctx: &mut Ctx) -> (Vec<PoolId>, Changes) {
        let old_config = std::mem::replace(&mut in_force.config, self.config.clone());
        let global = &in_force.config.global;
        if let Some(log) = self.error_log.take() {
            ctx.logs.configure(global, log);
        }
        in_force.pid_file = self.pid_file.take().or(in_force.pid_file.take()).filter(|_| global.pid.is_some());
        in_force.services = std::mem::take(&mut self.services);
        in_force.listeners.take_ownership();
        (ctx.budget.process_max, fleet.emergency_restart) = (global.process_max, global.emergency_restart);
        ctx.budget.cache_memory = match global.cache_max_memory {
            CacheLimit::QuarterOfMemory => ctx.host.memory().map(|bytes| bytes / 4),
            CacheLimit::Bytes(bytes) => Some(bytes),
            CacheLimit::Off => None,
        };
        for note in &self.notes {
            ctx.logs.say(Level::Notice, note);
        }
        warn_of_limits(&old_config, &self.config, ctx);

        let mut changes = Changes { has_new_globals: old_config.global != *global, ..Changes::default() };
        let (listed, rolling) = self.commit_pools(&mut changes, fleet, ctx);
        let closing =
            Closing { cause: Cause::Removed, since: ctx.now, until: ctx.now + global.process_control_timeout };
        let kept: HashSet<_> = listed.iter().copied().collect();
        let is_gone = |pool: &Pool| pool.is_open() && !kept.contains(&pool.id());
        fleet.pools.change_where(is_gone, |pool| {
            changes.removed.push(pool.config().name.clone());
            pool.close(closing.clone(), ctx);
        });
        fleet.pools.list(listed);
        self.commit_tenants(fleet);
        drop(self);
        fleet.remove_unused_tenants(ctx);
        (rolling, changes)
    }

    /// Gives the pools in the order of the configuration, and those among them that have a new generation.
    fn commit_pools(&mut self, changes: &mut Changes, fleet: &mut Fleet, ctx: &mut Ctx) -> (Vec<PoolId>, Vec<PoolId>) {
        let mut proofs = fleet.candidates.take_workers();
        let mut by_name: HashMap<_, _> =
            fleet.pools.all().map(|pool| (pool.config().name.clone(), pool.namesakes())).collect();
        let (mut listed, mut rolling) = (Vec::new(), Vec::new());
        for Plan { change, listeners } in self.plans.drain(..) {
            let (id, generation) = match change {
                Change::Keep(id) => (id, None),
                Change::Renew(id, generation) => {
                    changes.renewed.push(generation.config.name.clone());
                    (id, Some(generation))
                }
                Change::Add(generation) => {
                    changes.added.push(generation.config.name.clone());
                    let namesakes = by_name.remove(&generation.config.name).unwrap_or_default();
                    (fleet.pools.insert(|id| Pool::new(id, generation.clone(), namesakes, ctx)), Some(generation))
                }
            };
            let Some(pool) = fleet.pools.change(id) else { continue };
            listed.push(id);
            pool.listen(Port::Requests, listeners[Port::Requests as usize].as_ref(), ctx);
            pool.listen(Port::Status, listeners[Port::Status as usize].as_ref(), ctx);
            let Some(generation) = generation else { continue };
            for (listener, listen) in listeners.iter().flatten().zip(generation.config.listen.iter().cycle()) {
                listener.apply(&Terms::of(listen)).unwrap_or_else(|reason| ctx.logs.say(Level::Error, reason));
            }
            let proof = proofs.remove(&generation.config.name);
            pool.switch(generation, proof, ctx);
            rolling.push(id);
        }
        (listed, rolling)
    }

    fn commit_tenants(&self, fleet: &mut Fleet) {
        if !self.shares_templates {
            fleet.templates.outdate_all_but(|id| self.templates.values().any(|&ours| ours == id));
        }
        for (key, runtime) in &self.tenants {
            if let Some(facts) = key.start_up().and_then(|start_up| self.facts.get(&start_up)) {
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

    /// The running configuration has not been touched.
    pub fn abandon(self, in_force: &InForce, fleet: &mut Fleet, ctx: &mut Ctx) {
        // Not every limit can be raised again.
        let _ = ctx.host.set_limits(in_force.global());
        fleet.dismiss_candidates(ctx);
        drop(self);
        fleet.remove_unused_tenants(ctx);
    }
}

/// The pool in force that becomes this one: that with its listener, or for a task pool that with its name.
fn predecessor_of(pool: &config::Pool, listener: Option<&Rc<Listener>>, pools: &Pools) -> Option<PoolId> {
    let id = match listener {
        Some(listener) => pools.at_address(&listener.address.to_string())?.0,
        None => pools.named(&pool.name)?,
    };
    (pools.get(id)?.listener(Port::Requests).map(Rc::as_ptr) == listener.map(Rc::as_ptr)).then_some(id)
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
