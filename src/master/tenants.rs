//! Tenants and their managers.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use super::exits::Departed;
use super::output::Source;
use super::policy::backoff::{Backoff, INFANCY};
use super::policy::reloads::Scope;
use super::{MESSAGES_PER_TURN, Master, OutputId, PoolId, StartFailure, TenantId, Timer, Token, WorkerId};
use crate::config::{self, Level, PhpBinary};
use crate::event::Interest;
use crate::protocol::{Channel, ManagerReport, ManagerSpec, PhpFacts, Spawn, TenantKey};
use crate::status::OpcacheUse;
use crate::sys::process::Process;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;
use crate::sys::{self, Context, socket, would_block};

/// For PHP's start, preloading included.
const START_TIME: Duration = Duration::from_secs(120);
const FORK_TIME: Duration = Duration::from_secs(5);
/// Bounds the descriptors in flight to one manager.
const MAX_FORKING: usize = 16;
const MAX_LAST_WORDS: usize = 8;

struct Manager {
    process: Process,
    channel: Channel,
    output: OutputId,
    born: Moment,
    is_ready: bool,
    /// The workers that it has been told to fork, in order.
    forking: VecDeque<WorkerId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    OnTrial,
    InForce,
    /// Its manager goes with its last worker.
    Replaced,
}

pub struct Tenant {
    pub key: TenantKey,
    pub pools: Vec<PoolId>,
    pub names: Vec<String>,
    pub watch: Vec<String>,
    /// Watched files changed while it was on trial.
    pub missed_change: bool,
    pub tenure: Tenure,
    pub facts: PhpFacts,
    pub opcache: Option<OpcacheUse>,
    pub opcache_epoch: u64,
    pub workers: usize,
    pub unused_since: Moment,
    manager: Option<Manager>,
    backoff: Backoff,
    last_words: VecDeque<String>,
}

impl Tenant {
    pub fn new(key: TenantKey, now: Moment) -> Self {
        let (pools, names, watch, missed_change, facts, opcache, workers, manager, backoff, last_words) =
            Default::default();
        Self {
            key,
            pools,
            names,
            watch,
            missed_change,
            tenure: Tenure::OnTrial,
            facts,
            opcache,
            opcache_epoch: 0,
            workers,
            unused_since: now,
            manager,
            backoff,
            last_words,
        }
    }

    pub fn enrol(&mut self, id: PoolId, pool: &config::Pool) {
        self.pools.push(id);
        self.names.push(pool.name.clone());
        self.watch.extend_from_slice(&pool.watch);
    }

    fn binary(&self) -> Option<&PhpBinary> {
        self.key.php.as_ref().map(|php| &php.binary)
    }

    pub fn is_ready(&self) -> bool {
        self.manager.as_ref().is_some_and(|manager| manager.is_ready)
    }

    pub fn order(&self, spawn: &Spawn, fds: &[BorrowedFd]) -> io::Result<()> {
        self.manager.as_ref().ok_or(io::ErrorKind::NotConnected)?.channel.send(spawn, fds)
    }

    /// Names the tenant in the log by its first pool.
    pub fn label(&self) -> String {
        format!("[pool {}]", self.names.first().map_or("", String::as_str))
    }

    /// Keeps what its manager said last, as the reason if it then fails.
    pub fn remember(&mut self, line: String) {
        self.last_words.truncate(MAX_LAST_WORDS - 1);
        self.last_words.push_front(line);
    }
}

impl Master {
    /// Whether a fork can be ordered now. If not, the manager is on its way, and `pool` will be settled again.
    pub(super) fn manager_takes_orders(&mut self, id: TenantId, pool: PoolId) -> bool {
        let tenant = &self.tenants[id];
        match (&tenant.manager, tenant.backoff.wait_until(self.now)) {
            (Some(manager), _) => return manager.is_ready && manager.forking.len() < MAX_FORKING,
            (None, Some(retry)) => self.timers.set_by(Timer::Settle(pool), retry),
            // A trial starts its managers at its own pace.
            (None, None) if tenant.tenure == Tenure::OnTrial => {}
            (None, None) => self.start_manager(id),
        }
        false
    }

    pub(super) fn start_manager(&mut self, id: TenantId) {
        if let Err(reason) = self.try_start_manager(id) {
            self.fail_manager(id, reason);
        }
    }

    fn try_start_manager(&mut self, id: TenantId) -> Result<(), String> {
        let cannot = || "cannot start a manager".to_owned();
        let tenant = &mut self.tenants[id];
        tenant.last_words.clear();
        let (key, pools, watch) = (tenant.key.clone(), tenant.names.clone(), tenant.watch.clone());
        let (reader, writer) = io::pipe().context(cannot)?;
        let (pid, channel) = self
            .launcher
            .start_manager(ManagerSpec { key, pools, watch, listener_number: None }, Some(writer.as_fd()))?;
        // Closing the channel on an error ends the process.
        let process = Process::hold(pid).context(cannot)?;
        let output = self.add_output(reader.into(), Source::Manager(id)).context(cannot)?;
        let watched = self.fds.watch(&channel, Token::Manager(id), Interest::Read);
        self.watch_output(output);
        self.timers.set(Timer::Manager(id), if watched.is_ok() { self.now + START_TIME } else { self.now });
        self.tenants[id].manager =
            Some(Manager { process, channel, output, born: self.now, is_ready: false, forking: VecDeque::new() });
        Ok(())
    }

    pub(super) fn expect_fork(&mut self, id: TenantId, worker: WorkerId) {
        let tenant = &mut self.tenants[id];
        tenant.workers += 1;
        tenant.manager.iter_mut().for_each(|manager| manager.forking.push_back(worker));
        self.timers.set_by(Timer::Manager(id), self.now + FORK_TIME);
    }

    /// One of the tenant's workers has gone.
    pub(super) fn release_tenant(&mut self, id: TenantId) {
        self.tenants[id].workers -= 1;
        self.tenants[id].unused_since = self.now;
        self.remove_if_unused(id);
    }

    pub(super) fn remove_if_unused(&mut self, id: TenantId) {
        if self.tenants.get(id).is_some_and(|tenant| tenant.tenure == Tenure::Replaced && tenant.workers == 0) {
            self.dismiss_manager(id, true);
            self.tenants.remove(id);
        }
    }

    pub(super) fn tenant_managed_by(&self, pid: i32) -> Option<TenantId> {
        let is_it = |tenant: &Tenant| tenant.manager.as_ref().is_some_and(|manager| manager.process.pid == pid);
        self.tenants.iter().find(|(_, tenant)| is_it(tenant)).map(|(id, _)| id)
    }

    pub(super) fn on_manager(&mut self, id: TenantId) {
        for _ in 0..MESSAGES_PER_TURN {
            let Some(manager) = self.tenants.get(id).and_then(|tenant| tenant.manager.as_ref()) else { return };
            match manager.channel.receive() {
                Ok((report, fds)) => {
                    fds.into_iter().for_each(socket::close_untrusted);
                    self.on_manager_report(id, report);
                }
                Err(error) if would_block(&error) => return,
                Err(_) => return self.lose_manager(id, "ended"),
            }
        }
    }

    fn on_manager_report(&mut self, id: TenantId, report: ManagerReport) {
        let tenant = &mut self.tenants[id];
        let Some(manager) = &mut tenant.manager else { return };
        match report {
            ManagerReport::Ready(facts) if !manager.is_ready => {
                (manager.is_ready, tenant.facts, tenant.unused_since) = (true, facts, self.now);
                self.timers.cancel(Timer::Manager(id));
                self.touch_pools_of(id);
            }
            ManagerReport::Spawned { serial, outcome } => {
                let (was_full, parent) = (manager.forking.len() >= MAX_FORKING, manager.process.pid);
                let Some(worker) = manager.forking.pop_front_if(|&mut worker| self.workers[worker].serial == serial)
                else {
                    return self.lose_manager(id, "reported a fork that was not ordered");
                };
                match manager.forking.is_empty() {
                    true => self.timers.cancel(Timer::Manager(id)),
                    false => self.timers.set(Timer::Manager(id), self.now + FORK_TIME),
                }
                if was_full {
                    self.touch_pools_of(id);
                }
                match outcome {
                    Ok(pid) => self.on_forked(worker, parent, pid),
                    Err(errno) => {
                        self.workers[worker].last_error =
                            Some(format!("fork() failed: {}", sys::describe(&io::Error::from_raw_os_error(errno))));
                        self.bury(worker);
                    }
                }
            }
            ManagerReport::Exited { pid, status } => self.on_exit_status(Some(id), pid, ExitStatus::from_raw(status)),
            ManagerReport::FilesChanged if tenant.tenure == Tenure::InForce && !tenant.watch.is_empty() => {
                let name = tenant.names[0].clone();
                self.request_reload(Scope::Renew(name), None);
            }
            ManagerReport::FilesChanged => tenant.missed_change = true,
            ManagerReport::Ready(_) => self.lose_manager(id, "said twice that it was ready"),
        }
    }

    pub(super) fn on_opcache_report(&mut self, id: TenantId, figures: OpcacheUse, epoch: u64) {
        let tenant = &mut self.tenants[id];
        tenant.opcache = Some(figures);
        if epoch > tenant.opcache_epoch {
            tenant.opcache_epoch = epoch;
            self.touch_pools_of(id);
        }
    }

    fn touch_pools_of(&mut self, id: TenantId) {
        self.tenants[id].pools.clone().into_iter().for_each(|pool| self.touch(pool));
    }

    /// Ends a tenant's manager, and gives its age and whether it had been ready.
    pub(super) fn dismiss_manager(&mut self, id: TenantId, expected: bool) -> Option<(Duration, bool)> {
        let Manager { process, channel, output, born, is_ready, forking } = self.tenants.get_mut(id)?.manager.take()?;
        process.signal(Signal::SIGKILL);
        self.fds.forget(&channel);
        self.timers.cancel(Timer::Manager(id));
        self.close_output(output);
        let name = format!("{} manager {}", self.tenants[id].label(), process.pid);
        self.departed.insert(process.pid, Departed { name, tenant: id, pool: None, born, left: self.now, expected });
        (self.tenants[id].opcache, self.tenants[id].opcache_epoch) = (None, 0);
        for worker in forking {
            self.workers[worker].outdated = true;
            self.bury(worker);
        }
        Some((self.now - born, is_ready))
    }

    /// The manager has died or misbehaved. Its workers serve on until a new manager's are ready.
    pub(super) fn lose_manager(&mut self, id: TenantId, what: &str) {
        let Some((age, was_ready)) = self.dismiss_manager(id, false) else { return };
        let Some(tenant) = self.tenants.get_mut(id) else { return };
        let said: Vec<_> = tenant.last_words.iter().rev().map(String::as_str).collect();
        let reason = if was_ready || said.is_empty() {
            format!("the manager {what}")
        } else {
            format!("the manager {what}: {}", said.join("; "))
        };
        if was_ready && age >= INFANCY {
            tenant.backoff.succeed();
        }
        if tenant.tenure == Tenure::InForce {
            tenant.pools.clone().into_iter().for_each(|pool| self.outdate(pool, |worker| worker.recipe.tenant == id));
        }
        self.fail_manager(id, reason);
    }

    fn fail_manager(&mut self, id: TenantId, reason: String) {
        let Some(tenant) = self.tenants.get_mut(id) else { return };
        match tenant.tenure {
            Tenure::OnTrial => {
                let (text, binary) = (format!("{} {reason}", tenant.label()), self.tenants[id].binary());
                if !self.tenants.values().any(|other| other.tenure != Tenure::OnTrial && other.binary() == binary) {
                    self.launcher.release(binary);
                }
                self.note_trial_failure(text, StartFailure::Php);
            }
            Tenure::InForce => {
                tenant.backoff.fail(self.now, reason.clone());
                let (persistent, pools) = (tenant.backoff.persistent_failure().is_some(), tenant.pools.clone());
                self.complain_of(pools[0], Level::Warning, &reason);
                for pool in pools {
                    if persistent {
                        self.pools[pool].backoff.exhaust();
                        self.fail_start(pool, false, reason.clone());
                    }
                    self.timers.set_by(Timer::Settle(pool), self.now);
                }
            }
            Tenure::Replaced => {}
        }
    }
}
