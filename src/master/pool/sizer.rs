//! Takes the readings that an `auto` pool is sized by, and tells what holds it back.

use std::time::Duration;

use super::queue::{self, Queue};
use super::rules::Rules;
use super::scaling::FEWEST_AUTO;
use super::sizing::{Reading, Sizing};
use super::worker::Worker;
use super::workers::Workers;
use crate::config::{Dispatch, Level, Mode};
use crate::master::ctx::Ctx;
use crate::master::ids::PoolId;
use crate::master::memory_shares::Claim;
use crate::protocol::WorkerId;
use crate::status::{Constraint, ExitReason, table};
use crate::sys::time::Moment;

/// So many workers are looked at for one reading, in turn. They stand for the others.
const SAMPLE: usize = 8;
/// A constraint is logged once it has lasted so long, and again only after so long without it.
const NOTABLE_TIME: Duration = Duration::from_millis(300);
const CALM_TIME: Duration = Duration::from_secs(60);
/// A pool that has needed no reading for this long is at rest.
const REST_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Sizer {
    pool: PoolId,
    sizing: Sizing,
    last_inspected: Option<WorkerId>,
    /// What a worker comes to, in bytes. It outlasts those that have shown it.
    reach: u64,
    claim: Option<Claim>,
    /// With the time at which it began.
    present: Option<(Constraint, Moment)>,
    /// With the time at which it last held.
    logged: Option<(Constraint, Moment)>,
}

/// What the kernel says of the busy workers, scaled up from a sample.
#[derive(Default)]
struct Survey {
    blocked: f64,
    long: f64,
    bytes: f64,
}

fn is_auto(rules: &Rules) -> bool {
    matches!(rules.config().pm.mode, Mode::Auto { .. })
}

fn cores_of(rules: &Rules, ctx: &Ctx) -> usize {
    let allowed = rules.config().quota.millicores.map_or(usize::MAX, |millicores| millicores.div_ceil(1000) as usize);
    ctx.budget.cores().min(allowed)
}

impl Sizer {
    pub fn new(pool: PoolId) -> Self {
        Self { pool, ..Self::default() }
    }

    /// The most workers that it should have now.
    pub fn limit(&self, rules: &Rules) -> usize {
        let cap = rules.config().pm.max_children;
        self.sizing.limit().filter(|_| is_auto(rules)).map_or(cap, |limit| limit.min(cap))
    }

    /// What it was last allowed.
    pub fn size(&self) -> usize {
        self.sizing.limit().unwrap_or(1)
    }

    pub fn constraint(&self, rules: &Rules, now: Moment) -> Option<Constraint> {
        self.sizing.constraint(now).filter(|_| is_auto(rules))
    }

    /// A worker of an `affinity` pool holds the state of its keys, so it is never surplus.
    fn ceiling(&self, rules: &Rules, now: Moment) -> Option<usize> {
        let has_keys = matches!(rules.config().dispatch, Dispatch::Affinity(_));
        self.sizing.ceiling(now).filter(|_| is_auto(rules) && !has_keys)
    }

    /// Retires free workers beyond the ceiling, and says whether busy ones must follow.
    pub fn trim(&self, workers: &mut Workers, rules: &Rules, ctx: &mut Ctx) -> bool {
        let Some(ceiling) = self.ceiling(rules, ctx.now) else { return false };
        let is_counted = |worker: &Worker| worker.is_serving() && worker.is_current();
        let mut surplus = workers.iter().filter(|worker| is_counted(worker)).count().saturating_sub(ceiling);
        for worker in workers.iter_mut().filter(|worker| is_counted(worker) && worker.is_free()).take(surplus) {
            // Should it have taken a request just now, that must not be cut short.
            worker.retire(ExitReason::Idle, Duration::MAX, ctx);
            surplus -= 1;
        }
        surplus > 0
    }

    /// Takes a reading if there is cause and it is due, and gives the time for the next.
    pub fn attend(
        &mut self,
        is_pressed: bool,
        workers: &Workers,
        queue: &Queue,
        rules: &Rules,
        ctx: &mut Ctx,
    ) -> Option<Moment> {
        let is_crowded = || workers.active().count() > cores_of(rules, ctx) + 1;
        if !is_auto(rules) || !is_pressed && self.ceiling(rules, ctx.now).is_none() && !is_crowded() {
            return None;
        }
        if ctx.now >= self.sizing.next_reading() {
            self.read(is_pressed, workers, queue, rules, ctx);
        }
        Some(self.sizing.next_reading())
    }

    /// Once a second. Idle workers too must make way when others need the memory.
    pub fn maintain(&mut self, workers: &Workers, queue: &Queue, rules: &Rules, ctx: &mut Ctx) {
        if ctx.now - self.sizing.next_reading() < REST_TIME {
            return;
        }
        if is_auto(rules) && workers.len() > FEWEST_AUTO {
            self.read(!queue.is_empty(), workers, queue, rules, ctx);
        } else {
            self.claim = None;
        }
    }

    fn read(&mut self, is_pressed: bool, workers: &Workers, queue: &Queue, rules: &Rules, ctx: &mut Ctx) {
        let (census, busy) = (workers.census(), workers.active().count());
        let cores = cores_of(rules, ctx);
        let survey = self.survey(workers, busy, self.sizing.long_age(cores), ctx);
        let idle = workers.iter().filter(|worker| !worker.is_active() && worker.is_current());
        let held = idle.map(|worker| worker.child.least_memory()).fold(survey.bytes as u64, u64::saturating_add);
        let claim = self.claim.get_or_insert_with(|| ctx.budget.memory_shares.join());
        let in_machine = ctx.host.memory_room().map(|room| ctx.budget.memory_shares.share(claim, held, room));
        let in_group = ctx.groups.memory_room(&rules.config().name).map(|room| room.beside(held));
        let own_load = busy as f64 - survey.blocked + census.booting as f64;
        let reading = Reading {
            workers: census.total,
            busy,
            blocked: survey.blocked,
            long: survey.long.round() as usize,
            waiting: queue.len(),
            longest_wait: queue::longest_wait(queue, ctx.now),
            is_pressed,
            requests: workers.finished(),
            cores,
            is_machine_busy: ctx.host.is_busy_beside(own_load.ceil() as usize),
            cap: rules.config().pm.max_children,
            is_barred: ctx.budget.allowance(self.pool) == 0,
            memory: in_machine.into_iter().chain(in_group).min(),
            reach: self.reach,
        };
        self.sizing.judge(&reading, ctx.now);
        let wanted = census.total.max(self.sizing.demand().min(busy + queue.len())) as u64;
        claim.set(held, wanted.saturating_mul(self.reach).min(in_group.unwrap_or(u64::MAX)));
        self.log_constraint(&reading, rules, ctx);
    }

    fn survey(&mut self, workers: &Workers, busy: usize, long_age: Duration, ctx: &Ctx) -> Survey {
        let mut chosen: Vec<_> = workers.active().collect();
        let next = chosen.partition_point(|worker| Some(worker.child.id) <= self.last_inspected);
        chosen.rotate_left(next);
        chosen.truncate(SAMPLE);
        self.last_inspected = chosen.last().map(|worker| worker.child.id);
        let found: Vec<_> = chosen.iter().map(|worker| (worker, worker.child.inspect(ctx))).collect();
        self.reach = reach_of(workers, ctx.now).unwrap_or(self.reach);

        let (mut survey, weight) = (Survey::default(), busy as f64 / chosen.len() as f64);
        for (worker, usage) in found {
            // Only after the look, since one that has finished meanwhile sleeps too.
            let age = worker.child.scoreboard.running().map(|(_, started)| ctx.now - started);
            match age {
                Some(_) if !usage.is_runnable => survey.blocked += weight,
                Some(age) if age >= long_age => survey.long += weight,
                _ => {}
            }
            // What an old generation holds is not the new one's to count on.
            survey.bytes += if worker.is_current() { weight * usage.private_bytes.min(self.reach) as f64 } else { 0.0 };
        }
        survey
    }

    fn log_constraint(&mut self, reading: &Reading, rules: &Rules, ctx: &mut Ctx) {
        let now = ctx.now;
        self.present = self
            .sizing
            .constraint(now)
            .map(|constraint| self.present.filter(|(before, _)| *before == constraint).unwrap_or((constraint, now)));
        let Some((constraint, _)) = self.present.filter(|(_, since)| now - *since >= NOTABLE_TIME) else { return };
        let before = self.logged.replace((constraint, now));
        if before.is_some_and(|(logged, last)| logged == constraint && now - last < CALM_TIME) {
            return;
        }
        let (level, why) = match constraint {
            Constraint::Cpu => (Level::Notice, "CPU: the cores that it may use are busy".into()),
            Constraint::Memory => {
                let (each, all) = (table::size(reading.reach), table::size(reading.memory.unwrap_or(0)));
                (Level::Warning, format!("memory: a worker reaches {each}, and there is {all} for all"))
            }
            Constraint::Cap if reading.workers < reading.cap => {
                (Level::Warning, "the cap: process.max is reached".into())
            }
            Constraint::Cap => (Level::Warning, format!("the cap: pm.max_children is {}", reading.cap)),
        };
        let text = format!("requests wait, and the pool is held at a size of {} by {why}", reading.workers);
        rules.generation.say(level, &text, ctx);
    }
}

/// What the hungriest quarter of the workers have lately reached at least, so that one odd request does not decide.
fn reach_of(workers: &Workers, now: Moment) -> Option<u64> {
    let mut peaks: Vec<_> =
        workers.iter().map(|worker| worker.child.recent_peak(now)).filter(|&bytes| bytes > 0).collect();
    let rank = peaks.len().checked_sub(1)? - (peaks.len() - 1) / 4;
    Some(*peaks.select_nth_unstable(rank).1)
}
