//! A pool's workers together: counting them, choosing one for a job, and sending some on standby.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::pace::{LOOK_INTERVAL, Staff};
use super::scaling::Census;
use super::worker::Worker;
use crate::config::Dispatch;
use crate::master::budget::Tally;
use crate::master::ctx::Ctx;
use crate::protocol::WorkerId;
use crate::protocol::claim::Availability;
use crate::protocol::scoreboard::Work;
use crate::sys::time::Moment;

#[derive(Default)]
pub struct Workers {
    by_id: BTreeMap<WorkerId, Worker>,
    /// It counts those of removed pools with this one's name too.
    pub namesakes: Tally,
    /// What those that have gone did, so that the sum never goes back.
    departed_work: Work,
    /// The position that `round_robin` tries first.
    next_position: usize,
}

fn is_on_standby(worker: &Worker) -> bool {
    worker.is_serving() && worker.child.scoreboard.is_on_standby()
}

/// One whose request has run since the last look is not competing for a core, or not for long.
fn is_awake(worker: &Worker, now: Moment) -> bool {
    let is_held_up = worker.child.scoreboard.running().is_some_and(|(_, started)| now - started >= LOOK_INTERVAL);
    worker.is_serving() && !is_on_standby(worker) && !is_held_up
}

impl Workers {
    pub fn new(namesakes: Tally) -> Self {
        Self { namesakes, ..Self::default() }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Worker> {
        self.by_id.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Worker> {
        self.by_id.values_mut()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn get_mut(&mut self, id: WorkerId) -> Option<&mut Worker> {
        self.by_id.get_mut(&id)
    }

    pub fn ids_where(&self, is_wanted: impl Fn(&Worker) -> bool) -> Vec<WorkerId> {
        self.iter().filter(|worker| is_wanted(worker)).map(|worker| worker.child.id).collect()
    }

    pub fn insert(&mut self, mut worker: Worker) {
        worker.place = Some(self.namesakes.lease());
        self.by_id.insert(worker.child.id, worker);
    }

    pub fn remove(&mut self, id: WorkerId) -> Option<Worker> {
        let worker = self.by_id.remove(&id)?;
        self.departed_work = self.departed_work.plus(worker.child.scoreboard.work());
        Some(worker)
    }

    /// How many requests they have finished. The count wraps.
    pub fn finished(&self) -> u64 {
        let of_one = |it: &Worker| it.requests().wrapping_sub(it.child.scoreboard.running().is_some().into());
        self.iter().map(of_one).fold(self.departed_work.requests, u64::wrapping_add)
    }

    pub fn active(&self) -> impl Iterator<Item = &Worker> {
        self.iter().filter(|worker| worker.is_active())
    }

    pub fn free(&self) -> impl Iterator<Item = &Worker> {
        self.iter().filter(|worker| worker.is_free())
    }

    /// Leaves what waits and what is owed at 0.
    pub fn census(&self) -> Census {
        let mut census = Census::default();
        for worker in self.iter().filter(|worker| worker.is_current()) {
            census.total += 1;
            census.idle += usize::from(worker.is_free());
            census.booting += usize::from(worker.life().is_starting());
        }
        census
    }

    /// How many more fit, if all generations together are to stay within the new limit and the largest of the old ones.
    pub fn room_beside_old(&self, max_children: usize) -> usize {
        let largest =
            self.iter().map(|worker| worker.child.generation.config.pm.max_children).fold(max_children, usize::max);
        (max_children + largest).saturating_sub(self.namesakes.count())
    }

    /// Whether some serve, and all of those use the ready set.
    pub fn all_go_direct(&self) -> bool {
        let mut serving = self.iter().filter(|worker| worker.is_serving()).peekable();
        serving.peek().is_some() && serving.all(|worker| worker.goes_direct)
    }

    /// Must come before the look for a free worker: one that comes free after that look then says so.
    pub fn set_wanted(&self, is_wanted: bool) {
        for worker in self.iter().filter(|worker| !worker.goes_direct) {
            worker.child.scoreboard.wanted.store(is_wanted.into(), SeqCst);
        }
    }

    pub fn choose(&mut self, dispatch: &Dispatch, position: Option<usize>) -> Option<&mut Worker> {
        let mut free = self.by_id.values_mut().filter(|worker| worker.is_free());
        let chosen = match (position, dispatch) {
            (Some(position), _) => free.find(|worker| worker.position == position && worker.is_current()),
            (None, Dispatch::RoundRobin) => free.min_by_key(|worker| worker.position.wrapping_sub(self.next_position)),
            // The one that served last has the warmest caches, and the rest can be retired.
            (None, _) => free.max_by_key(|worker| (worker.is_current(), worker.idle_since())),
        }?;
        self.next_position = chosen.position + 1;
        Some(chosen)
    }

    pub fn staff(&self, now: Moment) -> Staff {
        let mut staff = Staff { work: self.departed_work, ..Staff::default() };
        for worker in self.iter() {
            staff.work = staff.work.plus(worker.child.scoreboard.work());
            staff.current += usize::from(worker.is_current());
            staff.awake += usize::from(is_awake(worker, now));
            staff.on_standby += usize::from(is_on_standby(worker));
            staff.has_one_between |= worker.is_serving() && !worker.is_free() && !worker.is_active();
            staff.idle += usize::from(worker.is_free() && !is_on_standby(worker));
        }
        staff
    }

    /// Those that have served longest ago go first, since they have the coldest caches.
    pub fn send_on_standby(&mut self, count: usize, ctx: &mut Ctx) {
        let mut awake: Vec<_> = self.iter_mut().filter(|worker| count > 0 && is_awake(worker, ctx.now)).collect();
        awake.sort_by_cached_key(|worker| worker.idle_since());
        for worker in awake.into_iter().take(count) {
            worker.child.scoreboard.standby.store(1, Relaxed);
            // Otherwise it would leave the ready set only after a request, and a first one costs a hundred others.
            if worker.requests() == 0 && worker.is_free() {
                worker.nudge(ctx);
            }
        }
    }

    pub fn recall(&self, count: usize) {
        for worker in self.iter().filter(|worker| is_on_standby(worker)).take(count) {
            worker.child.scoreboard.standby.store(0, Relaxed);
        }
    }

    /// For when the ready set is open to them.
    pub fn send_to_ready_set(&mut self, ctx: &mut Ctx) {
        for worker in self.iter_mut() {
            let is_on_channel = worker.child.scoreboard.availability.get() == Availability::OnChannel;
            if is_on_channel && worker.is_free() && !is_on_standby(worker) {
                worker.nudge(ctx);
            }
        }
    }
}
