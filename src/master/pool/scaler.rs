//! Carries out the scaling policy: forks, retirements, and the roll from one generation to the next.

use std::collections::HashSet;
use std::time::Duration;

use super::child::Child;
use super::queue::Queue;
use super::rules::Rules;
use super::scaling::{self, Census};
use super::worker::Worker;
use super::workers::Workers;
use crate::config::{Dispatch, Level, Mode};
use crate::master::backoff::{Backoff, INFANCY};
use crate::master::budget::Tally;
use crate::master::ctx::{Ctx, RETRY};
use crate::master::event::Event;
use crate::master::ids::{Owner, PoolId};
use crate::master::tenant::Tenant;
use crate::master::tenant::opcache::Staleness;
use crate::status::ExitReason;
use crate::sys;
use crate::sys::time::Moment;

/// php-fpm calls a pool busy when it starts this many workers at once.
const BUSY_FORKS: usize = 8;
/// More than a manager takes at a time. The pool stands in line for the rest.
const MOST_AT_ONCE: usize = 64;
const STARVED_RETRY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Scaler {
    /// How often requests have had to wait for `pm.max_children`.
    pub times_full: u64,
    /// The workers on trial that are to join the pool.
    pub on_trial: Tally,
    pool: PoolId,
    /// Workers to start regardless of demand.
    owed: usize,
    /// How many of the next workers replace one that ended, which php-fpm logs as a notice.
    replacements: usize,
    has_warned: bool,
    backoff: Backoff,
    /// Starts keep failing, and have just done so again.
    has_failed_again: bool,
}

impl Scaler {
    pub fn new(pool: PoolId) -> Self {
        Self { pool, ..Self::default() }
    }

    pub fn keeps_failing(&self) -> bool {
        self.backoff.persistent_failure().is_some()
    }

    pub fn take_repeated_failure(&mut self) -> bool {
        std::mem::take(&mut self.has_failed_again)
    }

    pub fn owes_workers(&self) -> bool {
        self.owed > 0
    }

    pub fn begin_generation(&mut self) {
        self.replacements = 0;
        self.backoff.succeed();
    }

    /// The level at which to log that a worker has started.
    pub fn note_start(&mut self) -> Level {
        let is_replacement = self.replacements > 0;
        self.replacements -= usize::from(is_replacement);
        if is_replacement { Level::Notice } else { Level::Debug }
    }

    pub fn note_exit(&mut self, worker: &Worker, rules: &Rules, ctx: &mut Ctx) {
        let is_missed = worker.is_current() && !worker.was_dismissed();
        if is_missed {
            self.replacements += 1;
            self.owed += usize::from(!matches!(rules.config().pm.mode, Mode::Ondemand { .. }));
        }
        // A request that crashes its worker is no failure to start, or any client could slow the pool down.
        let has_lasted = worker.requests() > 0 || ctx.now - worker.child.born >= INFANCY;
        if worker.history().admitted.is_some() && has_lasted {
            self.backoff.succeed();
        } else if is_missed {
            self.fail(worker.why_it_failed(), rules, ctx);
        }
    }

    /// The tenant's manager keeps failing.
    pub fn fail_for_good(&mut self, reason: String, rules: &Rules, ctx: &mut Ctx) {
        self.backoff.exhaust();
        self.fail(reason, rules, ctx);
    }

    fn fail(&mut self, reason: String, rules: &Rules, ctx: &mut Ctx) {
        self.backoff.fail(ctx.now, reason);
        if let Some(reason) = self.backoff.persistent_failure() {
            let text = format!("workers keep failing to start, trying again later: {reason}");
            rules.generation.complain(Level::Error, &text, ctx);
            // Even an ondemand pool keeps trying, so that it finds out when it is well again.
            (self.owed, self.has_failed_again) = (self.owed.max(1), true);
        }
    }

    /// Marks the workers that `is_old` picks for replacement, one by one as new ones are ready.
    pub fn outdate(&mut self, is_old: impl Fn(&Worker) -> bool, workers: &mut Workers, rules: &Rules, ctx: &mut Ctx) {
        for worker in workers.iter_mut().filter(|worker| is_old(worker)) {
            worker.outdate(ctx);
        }
        let serving = workers.iter().filter(|worker| is_outdated_and_serving(worker)).count();
        self.owed = scaling::initial(&rules.config().pm, serving).saturating_sub(workers.census().total);
    }

    /// It follows the dispatch, so that however often opcache restarts, each boot serves a request that waits.
    pub fn make_way_for_opcache(&mut self, workers: &mut Workers, rules: &Rules, ctx: &mut Ctx) {
        let (mut has_holders, mut has_uncached, mut awaits_restart) = (false, false, None);
        for worker in workers.iter_mut() {
            match worker.staleness() {
                Staleness::Fresh => {}
                Staleness::HoldsUpRestart => {
                    worker.retire(ExitReason::Reload, rules.config().pm.drain_timeout, ctx);
                    has_holders = true;
                }
                Staleness::AwaitsRestart => awaits_restart = Some(worker.child.id),
                Staleness::Uncached => has_uncached = true,
            }
        }
        if has_holders {
            rules.generation.complain(Level::Notice, "opcache waits to restart, so the workers boot again", ctx);
        }
        if has_uncached {
            self.outdate(|worker| worker.staleness() == Staleness::Uncached, workers, rules, ctx);
        }
        if let Some(id) = awaits_restart.filter(|_| rules.generation.runtime.opcache.borrow_mut().take_prompt(ctx.now))
        {
            self.outdate(|worker| worker.child.id == id, workers, rules, ctx);
            self.owed = self.owed.max(1);
        }
    }

    /// The once-a-second round, for spare and surplus workers.
    pub fn maintain(&mut self, workers: &mut Workers, waiting: usize, rules: &Rules, ctx: &mut Ctx) {
        let pm = &rules.config().pm;
        let mut idle: Vec<_> = workers.iter_mut().filter(|worker| worker.is_free() && worker.is_current()).collect();
        idle.sort_by_cached_key(|worker| worker.idle_since());
        let since: Vec<_> = idle.iter().map(|worker| worker.idle_since()).collect();
        for worker in idle.into_iter().take(scaling::to_retire(pm.mode, &since, ctx.now)) {
            worker.retire(ExitReason::Idle, pm.drain_timeout, ctx);
        }
        self.owed = self.owed.max(scaling::missing_spares(pm.mode, Census { waiting, ..workers.census() }));
        let is_well =
            |worker: &Worker| worker.is_serving() && worker.is_current() && ctx.now - worker.child.born >= INFANCY;
        if workers.iter().any(is_well) {
            self.backoff.age(ctx.now);
        }
    }

    /// Starts the workers that are wanted and allowed, up to `limit` in all, and says when to try again if some must wait.
    pub fn scale(
        &mut self,
        workers: &mut Workers,
        queue: &Queue,
        limit: usize,
        tenant: &mut Tenant,
        rules: &Rules,
        ctx: &mut Ctx,
    ) -> Option<Moment> {
        // Until one worker has passed the warm-up, there is always one at it, and no other.
        let is_unproven = !rules.generation.has_passed_warmup.get();
        let census = Census { waiting: queue.len(), owed: self.owed.max(is_unproven.into()), ..workers.census() };
        if is_unproven && census.total > 0 {
            return None;
        }
        self.warn_if_full(census, rules, ctx);
        let mut positions = wanted_positions(workers, queue, census, limit, rules);
        positions.truncate(if is_unproven { 1 } else { MOST_AT_ONCE });
        let is_held_back = self.keep_room_for_old(&mut positions, workers, rules, ctx);
        let retry = self.keep_to_budget(&mut positions, census, rules, ctx);
        if positions.is_empty() {
            self.owed = if is_held_back { self.owed } else { 0 };
            if census.booting == 0 && !self.keeps_failing() {
                while retire_one_outdated(workers, rules, ctx) {}
            }
            return retry;
        }
        if let Some(next_try) = self.backoff.wait_until(ctx.now) {
            return Some(next_try);
        }
        let (for_demand, mut started) = (positions.len() > self.owed, 0);
        for position in positions {
            if !tenant.take_turn(self.pool) {
                break;
            }
            let duty = rules.generation.duty(self.backoff.has_failed());
            match Child::fork(Owner::Pool(self.pool), &rules.generation, position, duty, tenant, ctx) {
                Ok(child) => workers.insert(Worker::new(child, position, ctx)),
                Err(error) => {
                    self.fail(format!("cannot start a worker: {}", sys::describe(&error)), rules, ctx);
                    return Some(self.backoff.wait_until(ctx.now).unwrap_or(ctx.now));
                }
            }
            (self.owed, self.has_warned, started) = (self.owed.saturating_sub(1), false, started + 1);
        }
        if for_demand && started > 0 {
            warn_if_busy(Census { booting: census.booting + started, ..census }, rules, ctx);
        }
        retry
    }

    /// Says whether there is none at all.
    fn keep_room_for_old(
        &self,
        positions: &mut Vec<usize>,
        workers: &mut Workers,
        rules: &Rules,
        ctx: &mut Ctx,
    ) -> bool {
        if positions.is_empty() {
            return false;
        }
        let room = workers.room_beside_old(rules.config().pm.max_children).saturating_sub(self.on_trial.count());
        if room < positions.len() {
            positions.truncate(room);
            workers.iter_mut().for_each(Worker::hurry_exit);
        }
        if positions.is_empty() && !workers.iter().any(|worker| worker.is_current() || !worker.is_active()) {
            let text = "old workers are still busy at twice pm.max_children, so new ones wait for them";
            rules.generation.complain(Level::Warning, text, ctx);
        }
        positions.is_empty()
    }

    /// Cuts `positions` down to what `process.max` and the master's descriptors allow.
    fn keep_to_budget(
        &mut self,
        positions: &mut Vec<usize>,
        census: Census,
        rules: &Rules,
        ctx: &mut Ctx,
    ) -> Option<Moment> {
        let (wanted, allowed) = (positions.len(), ctx.budget.allowance(self.pool));
        let affordable = ctx.budget.room_for_workers() / Child::descriptors(rules.config());
        positions.truncate(allowed.min(affordable));
        if allowed < wanted && !std::mem::replace(&mut self.has_warned, true) {
            let text = "The maximum number of processes has been reached. Please review your configuration and consider raising 'process.max'";
            ctx.complain(Level::Warning, text);
        }
        let is_starved =
            wanted > 0 && allowed == 0 && (census.unprovided() > 0 || !rules.generation.has_passed_warmup.get());
        ctx.budget.set_starved(self.pool, is_starved);
        if is_starved {
            ctx.events.push_back(Event::Starved(self.pool));
            return Some(ctx.now + STARVED_RETRY);
        }
        if affordable >= wanted {
            return None;
        }
        if affordable == 0 {
            let text =
                "the descriptor limit leaves no room for another worker, consider raising the global rlimit_files";
            rules.generation.complain(Level::Warning, text, ctx);
        }
        ctx.events.push_back(Event::ShortOfDescriptors);
        Some(ctx.now + RETRY)
    }

    fn warn_if_full(&mut self, census: Census, rules: &Rules, ctx: &mut Ctx) {
        let (limit, name) = match rules.config().pm.mode {
            Mode::Static | Mode::Auto { .. } => return,
            Mode::Dynamic { .. } => (rules.config().pm.max_children, "pm.max_children"),
            Mode::Ondemand { .. } => (rules.config().pm.max_children, "max_children"),
        };
        if census.unprovided() > 0 && census.total >= limit && !std::mem::replace(&mut self.has_warned, true) {
            self.times_full += 1;
            let text = format!("server reached {name} setting ({limit}), consider raising it");
            rules.generation.complain(Level::Warning, &text, ctx);
        }
    }
}

pub fn is_outdated_and_serving(worker: &Worker) -> bool {
    worker.is_serving() && !worker.is_current()
}

/// Busy workers go first, since the idle ones are what keeps requests from waiting during the roll.
pub fn retire_one_outdated(workers: &mut Workers, rules: &Rules, ctx: &mut Ctx) -> bool {
    let outdated = workers.iter_mut().filter(|worker| is_outdated_and_serving(worker));
    let Some(chosen) = outdated.min_by_key(|worker| worker.is_free()) else { return false };
    chosen.make_way(rules.config().pm.drain_timeout, ctx);
    true
}

/// The positions to start workers in, most wanted first.
fn wanted_positions(workers: &Workers, queue: &Queue, mut census: Census, limit: usize, rules: &Rules) -> Vec<usize> {
    let config = rules.config();
    if census.total >= config.pm.max_children || rules.is_terminating() {
        return Vec::new();
    }
    let keyed: Vec<_> = match config.dispatch {
        Dispatch::Affinity(_) => queue.iter().filter_map(|waiting| waiting.position).collect(),
        Dispatch::Idle | Dispatch::RoundRobin => Vec::new(),
    };
    census.waiting -= keyed.len();
    let count = scaling::to_start(config.pm.mode, limit, census, rules.closing.is_some()).min(MOST_AT_ONCE);
    if count == 0 && keyed.is_empty() {
        return Vec::new();
    }
    let mut taken: HashSet<_> = workers.iter().filter(|it| it.is_current()).map(|worker| worker.position).collect();
    // A request with a key waits for one position, and forking elsewhere would not help it.
    let mut positions: Vec<_> = keyed.into_iter().filter(|&position| taken.insert(position)).collect();
    positions.extend((0..).filter(|position| !taken.contains(position)).take(count.saturating_sub(positions.len())));
    positions.truncate(config.pm.max_children - census.total);
    positions
}

fn warn_if_busy(Census { booting, idle, total, .. }: Census, rules: &Rules, ctx: &mut Ctx) {
    if booting >= BUSY_FORKS && matches!(rules.config().pm.mode, Mode::Dynamic { .. }) {
        let text = format!(
            "seems busy (you may need to increase pm.start_servers, or pm.min/max_spare_servers), spawning {booting} \
             children, there are {idle} idle, and {total} total children"
        );
        rules.generation.complain(Level::Warning, &text, ctx);
    }
}
