//! All pools, tenants and tasks, and what passes between them.

mod candidates;
mod exits;
mod pools;
mod scarcity;
mod sleep;
mod templates;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use slotmap::{SecondaryMap, SlotMap};

use self::candidates::Candidates;
use self::exits::{Exit, Exits};
pub use self::pools::Pools;
use self::templates::Templates;
use super::backoff::Crashes;
use super::ctx::{Ctx, earliest};
use super::event::{Departed, Event};
use super::host::Target;
use super::ids::{ClientId, Owner, PoolId, Source, TemplateId, TenantId};
use super::pool::{Candidate, Pool};
use super::tasks::{self, Answer, Tasks};
use super::tenant::{self, Input, Runtime, Tenant, Tenure};
use crate::config::{Kind, Level};
use crate::event::TimerQueue;
use crate::protocol::TaskErrorKind::{QueueFull, Refused};
use crate::protocol::{Order, Packed, TaskError, TenantKey, WorkerId};
use crate::sys::child::Process;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;

const ROUND_INTERVAL: Duration = Duration::from_secs(1);
/// Looking for connections to close takes time of its own.
const EVICTION_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Fleet {
    pub pools: Pools,
    pub tenants: SlotMap<TenantId, Tenant>,
    pub templates: Templates,
    pub candidates: Candidates,
    pub emergency_restart: Option<(u32, Duration)>,
    pub is_stopping: bool,
    /// The names of the pools on trial whose managers have failed, each with the reason.
    failed_on_trial: Vec<(String, String)>,
    tasks: Tasks,
    exits: Exits,
    crashes: SecondaryMap<PoolId, Crashes>,
    tenant_deadlines: TimerQueue<TenantId>,
    candidate_deadline: Option<Moment>,
    next_round: Moment,
    next_eviction: Moment,
    news: Vec<News>,
}

/// What the rest of the master has to act on.
pub enum News {
    /// The tenant of the pool with this name should be started anew.
    Renew(String),
    Traced(ClientId, String),
}

impl Fleet {
    pub fn deadline(&self) -> Option<Moment> {
        let of_parts = [self.pools.deadline(), self.tenant_deadlines.nearest(), self.tasks.deadline()];
        earliest(of_parts.into_iter().chain([self.candidate_deadline, Some(self.next_round)]))
    }

    pub fn has_workers_or_tasks(&self) -> bool {
        self.pools.all().any(|pool| pool.workers().len() > 0) || !self.tasks.is_empty()
    }

    /// Once a turn, before [`Fleet::settle`].
    pub fn keep_deadlines(&mut self, ctx: &mut Ctx) {
        self.pools.unsettle_overdue(ctx.now);
        let overdue: Vec<_> = std::iter::from_fn(|| self.tenant_deadlines.take_due(ctx.now)).collect();
        for id in overdue {
            self.on_tenant(id, Input::Tick, ctx);
        }
        while let Some(answer) = self.tasks.take_overdue(ctx.now) {
            self.deliver(answer, ctx);
        }
        if ctx.now >= self.next_round {
            self.next_round = ctx.now + ROUND_INTERVAL;
            self.maintain(ctx);
        }
    }

    /// Settles every pool that has changed, and whatever that changes in turn.
    pub fn settle(&mut self, ctx: &mut Ctx) -> Vec<News> {
        loop {
            self.settle_candidates(ctx);
            self.take_events(ctx);
            if !self.settle_pools(ctx) {
                return std::mem::take(&mut self.news);
            }
        }
    }

    /// Says whether any had changed, which may have made room for a candidate.
    fn settle_pools(&mut self, ctx: &mut Ctx) -> bool {
        let mut has_settled_any = false;
        while let Some(id) = self.pools.next_unsettled() {
            self.settle_pool(id, ctx);
            self.take_events(ctx);
            has_settled_any = true;
        }
        has_settled_any
    }

    fn settle_pool(&mut self, id: PoolId, ctx: &mut Ctx) {
        let Some(tenant_id) = self.pools.get(id).map(Pool::tenant) else { return };
        let Some(tenant) = self.tenants.get_mut(tenant_id) else { return };
        let is_gone = self.pools.settle(id, |pool| pool.settle(tenant, ctx));
        self.tenant_deadlines.set(tenant_id, tenant.deadline(ctx.now));
        if is_gone {
            ctx.budget.set_starved(id, false);
            self.remove_if_unused(tenant_id, ctx);
        }
    }

    fn settle_candidates(&mut self, ctx: &mut Ctx) {
        self.candidate_deadline = self.candidates.settle(&mut self.tenants, &mut self.pools, ctx);
        for id in self.candidates.tenants() {
            self.tenant_deadlines.set(id, self.tenants.get(id).and_then(|tenant| tenant.deadline(ctx.now)));
        }
    }

    pub fn has_trial_failure(&self) -> bool {
        !self.failed_on_trial.is_empty() || self.candidates.failures().next().is_some()
    }

    /// The names of the pools, each with the reason. A candidate's failure stands until it is dismissed.
    pub fn take_trial_failures(&mut self) -> Vec<(String, String)> {
        self.failed_on_trial.drain(..).chain(self.candidates.failures()).collect()
    }

    pub fn dismiss_candidates(&mut self, ctx: &mut Ctx) {
        self.failed_on_trial.clear();
        self.candidates.dismiss(ctx);
    }

    fn candidate_with(&mut self, worker: WorkerId) -> Option<&mut Candidate> {
        self.candidates.with(|child| child.id == worker)
    }

    pub fn on_candidate(&mut self, worker: WorkerId, source: Source, ctx: &mut Ctx) {
        if let Some(candidate) = self.candidate_with(worker) {
            candidate.on_ready(source, ctx);
        }
    }

    fn take_events(&mut self, ctx: &mut Ctx) {
        while let Some(event) = ctx.events.pop_front() {
            let mut answer = None;
            match event {
                Event::Submit { owner, worker, pool, payload } => {
                    let order = Order::Submitted(self.submit_task(worker, &pool, payload, ctx));
                    answer = Some(Answer { owner, worker, order });
                }
                Event::Await { owner, worker, task, timeout } => {
                    answer = self.tasks.wait_for(owner, worker, task, timeout, ctx.now);
                }
                Event::TaskEnded(task, result) => answer = self.tasks.conclude(task, result, &ctx.budget),
                Event::ForgetTasks(worker) => self.tasks.forget(worker),
                Event::Departed(departed) => {
                    self.note_departure(departed.tenant, ctx);
                    self.exits.expect(departed);
                }
                Event::Traced(client, text) => self.news.push(News::Traced(client, text)),
                Event::OpcacheChanged(tenant) => self.pools.change_where(|pool| pool.tenant() == tenant, |_| {}),
                Event::ShortOfDescriptors if ctx.now < self.next_eviction => {}
                Event::ShortOfDescriptors => {
                    self.next_eviction = ctx.now + EVICTION_INTERVAL;
                    scarcity::free_descriptors(&mut self.pools, ctx);
                }
                Event::Starved(pool) => scarcity::free_process_for(pool, &mut self.pools, ctx),
            }
            if let Some(answer) = answer {
                self.deliver(answer, ctx);
            }
        }
    }

    fn submit_task(&mut self, worker: WorkerId, name: &str, payload: Packed, ctx: &mut Ctx) -> Result<u64, TaskError> {
        let missing = || Refused.because(format!("there is no task pool '{name}' in service"));
        let pool = self.pools.named(name).and_then(|id| self.pools.change(id)).ok_or_else(missing)?;
        let Kind::Task { max_queue, .. } = pool.config().kind else { return Err(missing()) };
        if pool.queue_length() >= max_queue {
            return Err(QueueFull.because(format!("the queue of pool '{name}' is full (task.max_queue = {max_queue})")));
        }
        let task = self.tasks.submit(worker, payload, &ctx.budget)?;
        let number = tasks::number_of(task.id);
        pool.submit(task, ctx);
        Ok(number)
    }

    fn deliver(&mut self, Answer { owner, worker, order }: Answer, ctx: &mut Ctx) {
        if let Some(candidate) = self.candidate_with(worker) {
            candidate.answer(&order, ctx);
        } else if let Owner::Pool(id) = owner
            && let Some(pool) = self.pools.change(id)
        {
            pool.answer(worker, &order, ctx);
        }
    }

    /// It stays for as long as someone holds what this gives.
    pub fn add_tenant(&mut self, key: TenantKey, template: TemplateId, now: Moment) -> Option<Rc<Runtime>> {
        let template = self.templates.get(template)?;
        let id = self.tenants.insert_with_key(|id| Tenant::new(id, key, template, now));
        Some(self.tenants[id].runtime.clone())
    }

    /// What all managers and their caches hold, in bytes.
    pub fn cache_memory(&self) -> u64 {
        sleep::total_weight(&self.tenants)
    }

    pub fn on_template(&mut self, id: TemplateId, source: Source, ctx: &mut Ctx) {
        let Some(template) = self.templates.get_mut(id) else { return };
        for (pid, status) in template.on_ready(source, ctx) {
            self.on_trusted_exit(pid, status, ctx);
        }
    }

    pub fn on_tenant(&mut self, id: TenantId, input: Input, ctx: &mut Ctx) {
        let Some(tenant) = self.tenants.get_mut(id) else { return };
        let Some(template) = self.templates.get_mut(tenant.template) else { return };
        let (was_asleep, all_news) = (tenant.could_use_spare(), tenant.on(input, template, ctx));
        if was_asleep && !tenant.could_use_spare() {
            self.keep_spares(ctx);
        }
        for news in all_news {
            match news {
                tenant::News::Forked { owner, worker, outcome } => self.on_forked(owner, worker, outcome, ctx),
                tenant::News::Exited { pid, status, cpu } => {
                    self.on_exit(Exit { pid, status, cpu, witness: Some(id) }, ctx)
                }
                tenant::News::FilesChanged => self.on_files_changed(id),
                tenant::News::Failed { reason, is_persistent } => {
                    self.on_manager_failed(id, &reason, is_persistent, ctx)
                }
            }
        }
        while let Some(pool) = self.tenants.get_mut(id).and_then(Tenant::call_next) {
            self.settle_pool(pool, ctx);
        }
        self.tenant_deadlines.set(id, self.tenants.get(id).and_then(|tenant| tenant.deadline(ctx.now)));
    }

    fn on_forked(&mut self, owner: Owner, worker: WorkerId, outcome: Result<Process, String>, ctx: &mut Ctx) {
        if let Some(candidate) = self.candidate_with(worker) {
            candidate.on_forked(outcome, ctx);
        } else if let Owner::Pool(id) = owner
            && let Some(pool) = self.pools.change(id)
        {
            pool.on_forked(worker, outcome, ctx);
        }
    }

    /// A tenant is renewed by the name of a pool that it has in force.
    pub fn on_files_changed(&mut self, id: TenantId) {
        if let Some(Tenant { tenure: Tenure::OnTrial { files_changed }, .. }) = self.tenants.get_mut(id) {
            *files_changed = true;
        } else if let Some(pool) = self.pools.all().find(|pool| pool.tenant() == id && pool.is_open()) {
            self.news.push(News::Renew(pool.config().name.clone()));
        }
    }

    fn on_manager_failed(&mut self, id: TenantId, reason: &str, is_persistent: bool, ctx: &mut Ctx) {
        if let Some(tenant) = self.tenants.get(id).filter(|tenant| tenant.tenure != Tenure::InForce) {
            self.failed_on_trial.extend(tenant.spec.pools.iter().map(|name| (name.clone(), reason.into())));
            return;
        }
        if let Some(pool) = self.pools.all().find(|pool| pool.tenant() == id) {
            pool.generation().complain(Level::Warning, reason, ctx);
        }
        let has_child = |pool: &Pool| pool.workers().any(|worker| worker.child.generation.runtime.tenant == id);
        let is_affected = |pool: &Pool| pool.tenant() == id || has_child(pool);
        self.pools.change_where(is_affected, |pool| pool.on_manager_failed(id, reason, is_persistent, ctx));
    }

    fn note_departure(&mut self, id: TenantId, ctx: &mut Ctx) {
        if let Some(tenant) = self.tenants.get_mut(id) {
            tenant.last_used = ctx.now;
        }
        self.remove_if_unused(id, ctx);
        for pool in ctx.budget.starved() {
            self.pools.change(pool);
        }
    }

    fn remove_if_unused(&mut self, id: TenantId, ctx: &mut Ctx) {
        if let Some(tenant) = self.tenants.get_mut(id).filter(|tenant| tenant.is_unused()) {
            tenant.dismiss_manager(ctx);
            self.tenants.remove(id);
            self.tenant_deadlines.set(id, None);
            self.templates.remove_unused(ctx);
        }
    }

    pub fn remove_unused_tenants(&mut self, ctx: &mut Ctx) {
        for id in self.tenants.keys().collect::<Vec<_>>() {
            self.remove_if_unused(id, ctx);
        }
        self.templates.remove_unused(ctx);
    }

    fn tenant_managed_by(&self, pid: i32) -> Option<TenantId> {
        self.tenants.iter().find(|(_, tenant)| tenant.manager_pid() == Some(pid)).map(|(id, _)| id)
    }

    /// Collects the master's own children: templates, helpers, and whatever has been orphaned.
    pub fn reap(&mut self, ctx: &mut Ctx) {
        while let Some((pid, status)) = ctx.host.reap() {
            if status.stopped_signal().is_none() {
                self.on_trusted_exit(pid, status, ctx);
            } else if self.tenant_managed_by(pid).is_some() {
                // Its workers share its user, so they can stop it.
                ctx.host.signal(Process::own_child(pid), Target::Process, Signal::SIGCONT);
            }
        }
    }

    /// One that the kernel or a template has told of.
    fn on_trusted_exit(&mut self, pid: i32, status: ExitStatus, ctx: &mut Ctx) {
        if let Some(id) = self.tenant_managed_by(pid) {
            self.on_tenant(id, Input::ManagerExited(status), ctx);
        }
        self.on_exit(Exit { pid, status, cpu: Duration::ZERO, witness: None }, ctx);
    }

    fn on_exit(&mut self, exit: Exit, ctx: &mut Ctx) {
        self.take_events(ctx);
        if !self.exits.expects(exit.pid) {
            self.bury_by_pid(exit, ctx);
            self.take_events(ctx);
        }
        let departed = self.exits.conclude(exit, self.is_stopping, ctx);
        let Some(Departed { owner: Some(Owner::Pool(id)), cpu_counted, .. }) = departed else { return };
        if let Some(pool) = self.pools.change(id) {
            pool.count_cpu(exit.cpu.saturating_sub(cpu_counted));
        }
        if exit.is_crash() {
            self.count_crash(id, ctx);
        }
    }

    fn bury_by_pid(&mut self, exit: Exit, ctx: &mut Ctx) {
        let found = self.pools.iter().find_map(|(id, pool)| {
            let mut children = pool.workers().map(|worker| &worker.child);
            children.find(|child| exit.is_of(child)).map(|child| (id, child.id))
        });
        if let Some((id, worker)) = found
            && let Some(pool) = self.pools.change(id)
        {
            pool.bury(worker, ctx);
        } else if let Some(candidate) = self.candidates.with(|child| exit.is_of(child)) {
            candidate.bury(ctx);
        }
    }

    fn count_crash(&mut self, id: PoolId, ctx: &mut Ctx) {
        let (Some(pool), Some((threshold, interval))) = (self.pools.get(id), self.emergency_restart) else { return };
        if self.crashes.entry(id).is_some_and(|crashes| crashes.or_default().note(ctx.now, threshold, interval)) {
            let (name, seconds) = (pool.config().name.clone(), interval.as_secs());
            let text = format!(
                "failed processes threshold ({threshold} in {seconds} sec) is reached, initiating reload of pool {name}"
            );
            ctx.logs.say(Level::Warning, text);
            self.news.push(News::Renew(name));
        }
    }

    fn maintain(&mut self, ctx: &mut Ctx) {
        self.exits.forget_old(ctx);
        ctx.groups.maintain(ctx.now);
        self.pools.change_where(|_| true, |pool| pool.maintain(ctx));
        sleep::put_idle_tenants_to_sleep(&mut self.tenants, &self.pools, ctx);
        self.keep_spares(ctx);
    }

    pub fn keep_spares(&mut self, ctx: &Ctx) {
        if !self.is_stopping {
            self.templates.keep_spares(self.tenants.values(), ctx);
        }
    }

    /// During a stop, task pools serve on for as long as another may submit to them. Says whether that has just ended.
    pub fn release_task_pools(&mut self) -> bool {
        let is_time = self.pools.all().any(Pool::awaits_tasks) && !self.pools.all().any(Pool::may_submit_tasks);
        if is_time {
            self.pools.change_where(Pool::awaits_tasks, Pool::expect_no_more_tasks);
        }
        is_time
    }

    /// Ends the managers, and waits for them.
    pub fn finish(mut self, ctx: &mut Ctx) {
        for tenant in self.tenants.values_mut() {
            tenant.dismiss_manager(ctx);
        }
        // A manager's departure must not take its template along before that can be waited for.
        std::mem::take(&mut self.templates).finish(ctx);
        self.take_events(ctx);
        for pid in self.exits.managers() {
            ctx.host.wait_for_exit(pid);
        }
    }
}
