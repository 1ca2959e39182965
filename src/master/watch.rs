//! Decides who waits for a pool's requests, its workers or the master, and carries out the pace policy.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::policy::pace::{GLANCE, Look, Pace};
use super::pool::Standing;
use super::workers::{Life, Worker};
use super::{Master, PoolId, Timer, Token, set_watched};
use crate::protocol::scoreboard::Availability;
use crate::protocol::slot_table::Slot;
use crate::sys::fd;
use crate::sys::ready_set::Ready;
use crate::sys::time::Moment;

/// A brisk pool clears any backlog within this, so a longer `pm.max_queue_time` needs no clock on each request.
const LONGEST_BRISK_WAIT: Duration = Duration::from_secs(1);
/// Bounds the work of counting a full pool's waiting requests for a status page.
const COUNTING_ROUNDS: usize = 16;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, Into::into));

#[derive(Default)]
pub struct Watch {
    pub listener_armed: bool,
    /// The master's own record, since tenants can write the slot table.
    open: bool,
    glancing: bool,
    pace: Pace,
    /// A tenant can put anything into its set, so one that keeps reporting nothing useful is left alone for a moment.
    ignored_until: Moment,
}

impl Worker {
    fn is_awake(&self, now: Moment) -> bool {
        let is_held_up = self.scoreboard.running().is_some_and(|(_, started)| now - started >= GLANCE);
        self.life == Life::Serving && !self.scoreboard.is_on_standby() && !is_held_up
    }
}

impl Master {
    pub(super) fn update_watches(&mut self, id: PoolId) {
        let Some(pool) = self.pools.get(id) else { return };
        let serving = || self.workers_of(id).map(|(_, worker)| worker).filter(|worker| worker.life == Life::Serving);
        let may_open = pool.standing == Standing::Open
            && self.goes_direct(pool.config())
            && serving().next().is_some()
            && serving().all(|worker| worker.direct);
        let open = may_open && pool.queue.is_empty();
        let is_coasting = |watch: &Watch| watch.glancing && watch.pace.is_brisk();
        let attends = !(open || may_open && pool.direct.as_ref().is_some_and(|direct| is_coasting(&direct.watch)));
        let (accepts, accepts_status) = (self.may_accept(id, false), self.may_accept(id, true));

        let pool = &mut self.pools[id];
        if let Some(listener) = &pool.listener {
            set_watched(&mut self.fds, listener, Token::Listener(id), accepts && attends);
        }
        if let Some(listener) = &pool.status_listener {
            set_watched(&mut self.fds, listener, Token::StatusListener(id), accepts_status);
        }
        let Some(direct) = &mut pool.direct else { return };
        let watch = &mut direct.watch;
        watch.open = open;
        direct.table.set_open(open);
        if let Some(listener) = pool.listener.as_ref().filter(|_| open && accepts && !watch.listener_armed) {
            let place = &self.launcher.reserved_fd;
            watch.listener_armed = fd::replace(place, listener).and_then(|()| direct.set.arm_listener(place)).is_ok();
            let _ = fd::replace(place, io::stdin());
        }
        if may_open && !open && !std::mem::replace(&mut watch.glancing, true) {
            self.timers.set_by(Timer::Glance(id), self.now + GLANCE);
        }
        let watched = self.now >= watch.ignored_until && (attends || !watch.glancing);
        set_watched(&mut self.fds, &direct.set, Token::ReadySet(id), watched);
        for index in 0..if open { pool.workers.len() } else { 0 } {
            let id = self.pools[id].workers[index];
            let worker = &self.workers[id];
            if worker.is_free()
                && worker.scoreboard.availability() == Availability::OnChannel
                && !worker.scoreboard.is_on_standby()
            {
                self.nudge(id);
            }
        }
    }

    pub(super) fn on_ready_set(&mut self, id: PoolId) {
        match self.pools.get_mut(id).and_then(|pool| pool.direct.as_mut()) {
            Some(direct) if direct.watch.open => {
                direct.watch.glancing = true;
                self.fds.forget(&direct.set);
                self.timers.set_by(Timer::Glance(id), self.now + GLANCE);
            }
            Some(_) => _ = self.take_over(id),
            None => {}
        }
    }

    fn look_at(&self, id: PoolId) -> Option<Look> {
        let pool = self.pools.get(id)?;
        let (direct, pm) = (pool.direct.as_ref()?, &pool.config().pm);
        let mut look = Look { can_grow: self.census(id).total < pm.max_children, ..Look::default() };
        for (_, worker) in self.workers_of(id) {
            let is_on_standby = worker.life == Life::Serving && worker.scoreboard.is_on_standby();
            look.requests = look.requests.wrapping_add(worker.requests());
            look.busy_nanos = look.busy_nanos.wrapping_add(worker.scoreboard.busy_nanos.load(Relaxed));
            look.samples = look.samples.wrapping_add(worker.scoreboard.samples.load(Relaxed));
            look.sample_nanos = look.sample_nanos.wrapping_add(worker.scoreboard.sample_nanos.load(Relaxed));
            look.awake += usize::from(worker.is_awake(self.now));
            look.benched += usize::from(is_on_standby);
            look.has_idle |= worker.is_free() && !is_on_standby;
        }
        look.has_ready = fd::is_readable(&direct.set);
        // One accept takes its turn with each kept connection, so new connections would fall behind kept ones.
        let is_unfair = || direct.has_connections() && pool.listener.as_ref().is_some_and(fd::is_readable);
        let limits_waiting = pm.max_queue_time.is_some_and(|limit| limit < LONGEST_BRISK_WAIT);
        look.needs_queue = look.has_ready && !look.has_idle && (limits_waiting || is_unfair());
        Some(look)
    }

    pub(super) fn glance(&mut self, id: PoolId) {
        let Some(look) = self.look_at(id) else { return };
        self.note_load(id);
        let Some(watch) = self.pools[id].direct.as_mut().map(|direct| &mut direct.watch) else { return };
        let verdict = watch.pace.judge(look, *CORES);
        watch.glancing = verdict.look_again;
        if !watch.open || !watch.glancing || verdict.recall > 0 {
            self.touch(id);
        }
        if verdict.look_again {
            self.timers.set(Timer::Glance(id), self.now + GLANCE);
        }
        let workers = || self.workers_of(id).map(|(_, worker)| worker);
        // Those that have served longest ago have the coldest caches.
        let mut awake: Vec<_> = workers().filter(|worker| verdict.bench > 0 && worker.is_awake(self.now)).collect();
        awake.sort_by_cached_key(|worker| worker.idle_since());
        awake.iter().take(verdict.bench).for_each(|worker| worker.scoreboard.standby.store(1, Relaxed));
        let benched = workers().filter(|worker| worker.life == Life::Serving && worker.scoreboard.is_on_standby());
        benched.take(verdict.recall).for_each(|worker| worker.scoreboard.standby.store(0, Relaxed));
        if verdict.take_over {
            self.take_over(id);
        }
    }

    /// A status page gives the true length of the queue, even for a pool that is being left to itself.
    pub(super) fn count_waiting(&mut self, id: PoolId) {
        if self.free_workers(id).next().is_none() {
            let _ = (0..COUNTING_ROUNDS)
                .all(|_| self.take_over(id) | (self.may_accept(id, false) && self.accept(id, false) > 0));
        }
    }

    /// Moves what is ready in the set to the master's own queue, and says whether there was anything.
    fn take_over(&mut self, id: PoolId) -> bool {
        let Some(direct) = self.pools[id].direct.as_mut() else { return false };
        let mut useful = false;
        for ready in direct.set.take_ready() {
            useful |= match ready {
                Ready::Listener => {
                    let watch = self.pools[id].direct.as_mut().map(|direct| &mut direct.watch);
                    let was_armed = watch.is_some_and(|watch| std::mem::take(&mut watch.listener_armed));
                    self.may_accept(id, false) && self.accept(id, false) > 0 || was_armed
                }
                Ready::Connection { token, hung_up } => self
                    .try_seize(id, Slot(token), hung_up)
                    .inspect(|&connection| self.read_connection(connection))
                    .is_some(),
            };
        }
        if let Some(direct) = self.pools[id].direct.as_mut().filter(|direct| !useful && fd::is_readable(&direct.set)) {
            direct.watch.ignored_until = self.now + GLANCE;
            self.timers.set_by(Timer::Settle(id), direct.watch.ignored_until);
        }
        self.touch(id);
        useful
    }
}
