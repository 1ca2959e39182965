//! A configuration on trial. All that can fail is done beside the running one, which changes only at the commit.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

use super::clients::Service;
use super::launcher::tenant_key;
use super::listener::{Listener, Terms};
use super::pid_file::PidFile;
use super::policy::reloads::{self, Scope};
use super::pool::{Pool, PoolLogs, Recipe, Standing};
use super::tenants::{Tenant, Tenure};
use super::workers::Life;
use super::{Master, PoolId, TenantId};
use crate::config::{self, Address, Config, Kind, Level, Mode};
use crate::log::access::RequestLog;
use crate::log::{Log, Logs};
use crate::protocol::{PhpFacts, TenantKey};
use crate::rights;
use crate::status::ExitReason;
use crate::sys::{Context, confine};

/// How many managers a trial starts at once.
const MAX_STARTING: usize = 6;

struct Change {
    pool: PoolId,
    /// `None` for a pool that stays as it is.
    recipe: Option<Rc<Recipe>>,
    status_listener: Option<Rc<Listener>>,
}

pub struct Trial {
    pub config: Rc<Config>,
    changes: Vec<Change>,
    tenants: Vec<TenantId>,
    /// Tenants whose manager is still to start, each with whether it is started only to see that it can.
    unstarted: Vec<(TenantId, bool)>,
    starting: Vec<(TenantId, bool)>,
    facts: HashMap<TenantKey, PhpFacts>,
    /// Pools that have not yet shown that a worker can start.
    unproven: Vec<PoolId>,
    error_log: Option<Log>,
    pid_file: Option<PidFile>,
    pub services: [Option<Rc<Listener>>; 2],
    addresses: HashSet<Address>,
    notes: Vec<String>,
}

impl Trial {
    pub fn new(config: Rc<Config>) -> Self {
        let (changes, tenants, unstarted, starting, facts, unproven, error_log, pid_file, services, addresses, notes) =
            Default::default();
        Self {
            config,
            changes,
            tenants,
            unstarted,
            starting,
            facts,
            unproven,
            error_log,
            pid_file,
            services,
            addresses,
            notes,
        }
    }
}

pub fn open_pool_logs(logs: &mut Logs, pool: &config::Pool) -> Result<PoolLogs, String> {
    let mut open =
        |path: &std::path::Path, what: &str| logs.open(path).context(|| format!("{what}({})", path.display()));
    let access = pool.access_log.as_ref().map(|log| open(&log.path, "failed to open access log "));
    Ok(PoolLogs {
        access: access.transpose()?.zip(RequestLog::of(pool)?),
        slow: pool.slowlog.as_ref().map(|log| open(&log.path, "Unable to create or open slowlog")).transpose()?,
        output: pool.output.log.as_ref().map(|path| open(path, "failed to open output.log ")).transpose()?,
    })
}

fn is_ondemand(pool: &config::Pool) -> bool {
    matches!(pool.pm.mode, Mode::Ondemand { .. })
}

/// Whether a worker runs the tenant's own code before it takes a request.
fn boots(pool: &config::Pool) -> bool {
    !matches!(pool.kind, Kind::Php | Kind::Cgi)
}

impl Master {
    /// Opens, binds and plans. After an error, [`Master::abandon`] undoes what was done.
    pub(super) fn prepare(&mut self, trial: &mut Trial, scope: &Scope) -> Result<(), String> {
        let (config, old_config) = (trial.config.clone(), self.config.clone());
        let global = &config.global;
        if self.on_ready.is_some()
            || (global.limits, global.priority) != (old_config.global.limits, old_config.global.priority)
        {
            rights::set_limits(global.limits)?;
            global
                .priority
                .map(confine::set_priority)
                .transpose()
                .context(|| "Unable to set priority for the master process".into())?;
            self.launcher.inherited_limit = global.limits.files.or(self.launcher.inherited_limit);
            self.raise_descriptor_limit();
        }
        trial.error_log = Some(self.invocation.open_error_log(&mut self.logs, global)?);

        let keys: Vec<_> = config.pools.iter().map(tenant_key).collect();
        let old_pools = old_config.pools.iter().map(|pool| (&*pool.name, pool)).collect();
        let renewed = reloads::renewed(
            scope,
            &old_pools,
            config.pools.iter().zip(&keys).map(|(pool, key)| (&*pool.name, pool, key)),
        );
        let open = self.pools.iter().filter(|(_, pool)| pool.standing == Standing::Open);
        let mut by_listener: HashMap<_, _> =
            open.filter_map(|(id, pool)| Some((Rc::as_ptr(pool.listener.as_ref()?), id))).collect();
        let mut tenants = HashMap::new();
        for (pool, key) in config.pools.iter().zip(&keys) {
            let mut listen = |address, listen| {
                self.listen(trial, address, &Terms::of(listen))
                    .map_err(|reason| format!("{reason}\n[pool {}] cannot listen on '{address}'", pool.name))
            };
            let listener = pool.listen.as_ref().map(|terms| listen(&terms.address, terms)).transpose()?;
            let status_listener = pool
                .status
                .status_listen
                .as_ref()
                .zip(pool.listen.as_ref())
                .map(|(address, terms)| listen(address, terms))
                .transpose()?;
            let existing = match &listener {
                Some(listener) => by_listener.remove(&Rc::as_ptr(listener)),
                None => {
                    self.pools_by_name.get(&pool.name).copied().filter(|&id| self.pools[id].config().listen.is_none())
                }
            };
            if let Some(pool) = existing.filter(|_| !renewed.contains(key)) {
                trial.changes.push(Change { pool, recipe: None, status_listener });
                continue;
            }
            let logs = open_pool_logs(&mut self.logs, pool)?;
            self.launcher
                .hold(key.php.as_ref().map(|php| &php.binary))
                .map_err(|reason| format!("[pool {}] {reason}", pool.name))?;
            let tenant = *tenants.entry(key).or_insert_with(|| {
                trial.tenants.push(self.tenants.insert(Tenant::new(key.clone(), self.now)));
                trial.tenants[trial.tenants.len() - 1]
            });
            let recipe = Rc::new(Recipe { config: pool.clone(), tenant, logs, journal: OnceCell::new() });
            let id = existing.unwrap_or_else(|| self.pools.insert(Pool::new(recipe.clone(), listener, self.now)));
            self.tenants[tenant].enrol(id, pool);
            // A trial worker must have a place afterwards. Under `process.max`, only one that replaces another is sure to.
            let has_workers = self.workers_of(id).any(|(_, worker)| worker.counts());
            if boots(pool) || has_workers || !is_ondemand(pool) && global.process_max.is_none() {
                self.pools[id].trial = Some(recipe.clone());
                trial.unproven.push(id);
            }
            trial.changes.push(Change { pool: id, recipe: Some(recipe), status_listener });
        }
        self.plan_managers(trial);

        if let Some(path) =
            global.pid.as_ref().filter(|&path| self.pid_file.as_ref().is_none_or(|file| file.path != *path))
        {
            trial.pid_file = Some(PidFile::create(path)?);
        }
        let control = global.control_socket.clone().map(Address::Unix);
        match control.as_ref().map(|address| self.listen(trial, address, &Terms::with_mode(0o600))).transpose() {
            Ok(listener) => trial.services[Service::Control as usize] = listener,
            // php-fpm needs no such socket, so a configuration that works there must not fail for want of it.
            Err(reason) => {
                self.logs.say(Level::Warning, format!("commands such as `fpm reload` will not work: {reason}"))
            }
        }
        let monitor =
            global.monitor_listen.as_ref().map(|address| self.listen(trial, address, &Terms::with_mode(0o660)));
        trial.services[Service::Monitor as usize] =
            monitor.transpose().map_err(|reason| format!("{reason} [monitor.listen]"))?;
        Ok(())
    }

    fn listen(&mut self, trial: &mut Trial, address: &Address, terms: &Terms) -> Result<Rc<Listener>, String> {
        if !trial.addresses.insert(address.clone()) {
            return Err(format!("the address '{address}' is used twice"));
        }
        let (listener, inherited) = self.listeners.obtain(address, terms)?;
        if inherited && trial.config.global.control_socket.clone().map(Address::Unix).as_ref() != Some(address) {
            trial.notes.push(format!("using inherited socket fd={}, \"{address}\"", listener.as_fd().as_raw_fd()));
        }
        Ok(listener)
    }

    /// A tenant that would sit idle starts on its first request. Each distinct start-up is still tried once.
    fn plan_managers(&mut self, trial: &mut Trial) {
        let mut warm = HashSet::new();
        for (change, recipe) in trial.changes.iter().filter_map(|change| Some((change, change.recipe.as_ref()?))) {
            let was_warm = !self.pools[change.pool].workers.is_empty();
            if was_warm || boots(&recipe.config) || !is_ondemand(&recipe.config) {
                warm.insert(recipe.tenant);
            }
        }
        let mut tried: HashSet<_> = warm.iter().filter_map(|&id| self.tenants[id].key.start_up()).collect();
        for &id in trial.tenants.iter().rev() {
            if warm.contains(&id) || self.tenants[id].key.start_up().is_some_and(|start_up| tried.insert(start_up)) {
                trial.unstarted.push((id, !warm.contains(&id)));
            }
        }
    }

    /// Starts the next managers, and says whether the whole generation has proved itself.
    pub(super) fn advance_trial(&mut self, trial: &mut Trial) -> bool {
        let ready: Vec<_> = trial.starting.extract_if(.., |(id, _)| self.tenants[*id].is_ready()).collect();
        for (id, only_to_try) in ready {
            trial.facts.extend(self.tenants[id].key.start_up().zip(Some(self.tenants[id].facts.clone())));
            if only_to_try {
                self.dismiss_manager(id, true);
            }
        }
        while trial.starting.len() < MAX_STARTING
            && let Some(next) = trial.unstarted.pop()
        {
            trial.starting.push(next);
            self.start_manager(next.0);
        }
        let is_proven =
            |id: PoolId| self.workers_of(id).any(|(_, worker)| worker.is_trial && worker.life == Life::OnTrial);
        while trial.unproven.pop_if(|id| is_proven(*id)).is_some() {}
        trial.starting.is_empty() && trial.unproven.is_empty()
    }

    pub(super) fn start_trial_worker(&mut self, id: PoolId) {
        let has_one = self.workers_of(id).any(|(_, worker)| worker.is_trial && worker.life != Life::Killed);
        if let Some(recipe) = self.pools[id].trial.clone().filter(|_| !has_one && self.trial_failure.is_none()) {
            self.spawn(id, &recipe, 0);
        }
    }

    /// Puts the generation in force, and gives the pools that now roll over to it.
    pub(super) fn commit(&mut self, mut trial: Trial) -> Vec<PoolId> {
        self.config = trial.config.clone();
        self.listeners.take_ownership();
        trial.error_log.take().into_iter().for_each(|log| self.logs.configure(&self.config.global, log));
        self.pid_file = trial.pid_file.take().or(self.pid_file.take()).filter(|_| self.config.global.pid.is_some());
        self.replace_services(std::mem::take(&mut trial.services));
        trial.notes.iter().for_each(|note| self.logs.say(Level::Notice, note));
        for &id in &trial.tenants {
            let tenant = &mut self.tenants[id];
            tenant.tenure = Tenure::InForce;
            tenant.facts =
                tenant.key.start_up().and_then(|start_up| trial.facts.get(&start_up).cloned()).unwrap_or_default();
            if tenant.missed_change {
                self.pending_reloads.add(Scope::Renew(tenant.names[0].clone()), None);
            }
        }

        let names = self.config.pools.iter().map(|pool| pool.name.clone());
        self.pools_by_name = names.zip(trial.changes.iter().map(|change| change.pool)).collect();
        self.pools_by_address.clear();
        let mut rolling = Vec::new();
        for Change { pool: id, recipe, status_listener } in trial.changes {
            let pool = &mut self.pools[id];
            std::mem::replace(&mut pool.status_listener, status_listener).inspect(|old| self.fds.forget(old));
            let listeners = [(&pool.listener, false), (&pool.status_listener, true)];
            let addresses = listeners
                .into_iter()
                .filter_map(|(listener, for_status)| Some((listener.as_ref()?.address.to_string(), (id, for_status))));
            self.pools_by_address.extend(addresses);
            self.touch(id);
            if let Some(recipe) = recipe {
                self.switch(id, recipe);
                rolling.push(id);
            }
        }
        let is_gone = |id: PoolId, pool: &Pool| {
            pool.standing == Standing::Open && self.pools_by_name.get(&pool.config().name) != Some(&id)
        };
        let gone: Vec<_> = self.pools.iter().filter(|&(id, pool)| is_gone(id, pool)).map(|(id, _)| id).collect();
        gone.into_iter().for_each(|id| self.close_pool(id));
        self.review_tenants();
        for listener in self.listeners.take_unused() {
            if !listener.owned.get() {
                let address = &listener.address;
                self.logs.say(Level::Warning, format!("no pool listens on the socket '{address}' that systemd passed"));
            } else if self.succession.has_predecessor() {
                listener.owned.set(false);
                self.succession.unwanted.push(listener.as_fd().as_raw_fd());
            }
        }
        rolling
    }

    fn switch(&mut self, id: PoolId, recipe: Rc<Recipe>) {
        let pool = &mut self.pools[id];
        let is_new = pool.is_pending();
        let old = std::mem::replace(&mut pool.recipe, recipe.clone());
        (pool.trial, pool.standing, pool.replacements) = (None, Standing::Open, 0);
        pool.backoff.succeed();
        if old.config.dispatch != recipe.config.dispatch || old.config.pm.max_children != recipe.config.pm.max_children
        {
            pool.queue.iter_mut().for_each(|waiting| waiting.place = None);
        }
        let terms =
            recipe.config.listen.as_ref().filter(|_| !is_new || self.succession.has_predecessor()).map(Terms::of);
        for (listener, terms) in pool.listener.iter().chain(&pool.status_listener).zip(terms.iter().cycle()) {
            listener.apply(terms).unwrap_or_else(|reason| self.logs.say(Level::Error, reason));
        }
        let proven = self
            .workers_of(id)
            .find(|(_, worker)| worker.is_trial && worker.life == Life::OnTrial)
            .map(|(worker, _)| worker);
        proven.inspect(|&worker| self.workers[worker].is_trial = false);
        self.outdate(id, |worker| !Rc::ptr_eq(&worker.recipe, &recipe));
        proven.inspect(|&worker| self.put_to_work(worker));
    }

    /// Leaves each tenant with the pools that still use it, and lets go of those that have none.
    pub(super) fn review_tenants(&mut self) {
        let in_force: Vec<_> =
            self.tenants.iter().filter(|(_, tenant)| tenant.tenure == Tenure::InForce).map(|(id, _)| id).collect();
        for id in in_force {
            let tenant = &mut self.tenants[id];
            tenant.pools.retain(|&pool| self.pools.get(pool).is_some_and(|pool| pool.recipe.tenant == id));
            if tenant.pools.is_empty() {
                tenant.tenure = Tenure::Replaced;
                self.remove_if_unused(id);
            } else {
                // It is renewed by its first name, so that must be a pool that it still has.
                tenant.pools.sort_by_key(|&pool| self.pools[pool].is_closing());
                tenant.names = tenant.pools.iter().map(|&pool| self.pools[pool].config().name.clone()).collect();
            }
        }
    }

    /// Undoes a trial. The running generation has not been touched.
    pub(super) fn abandon(&mut self, trial: Trial) {
        trial.tenants.iter().for_each(|&id| _ = self.dismiss_manager(id, true));
        for id in trial.changes.iter().map(|change| change.pool) {
            self.pools[id].trial = None;
            for worker in
                self.workers_of(id).filter(|(_, worker)| worker.is_trial).map(|(worker, _)| worker).collect::<Vec<_>>()
            {
                self.kill(worker, ExitReason::Reload);
                self.bury(worker);
            }
            if self.pools[id].is_pending() {
                self.remove_pool(id);
            }
        }
        trial.tenants.iter().for_each(|&id| drop(self.tenants.remove(id)));
    }
}
