//! How many workers a pool should have at work: enough to fill its cores while some are blocked, and no more.
//!
//! [`to_fill`] is the one rule. A light pool keeps so many awake, and an `auto` pool has about so many in all.

mod gain;
mod trend;

use std::time::Duration;

use self::gain::Gain;
use self::trend::Trend;
use crate::status::Constraint;
use crate::sys::time::Moment;

/// A request that has computed for this long is no reason to keep others waiting.
const LONG_REQUEST: Duration = Duration::from_millis(200);
/// Readings follow each other quickly while they lead to forks, and ever more slowly otherwise.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(2);
const LONGEST_INTERVAL: Duration = Duration::from_millis(32);
/// A reading is forgotten after this long.
const SHELF_LIFE: Duration = Duration::from_millis(250);
/// A reading weighs as much as its interval is of this, up to a limit. Workers often block together for a moment.
const SMOOTHING_TIME: Duration = Duration::from_millis(30);
const MOST_WEIGHT: f64 = 0.125;
/// The first requests of a rush may not have shown yet what they need, so each is given PHP's usual limit.
const UNKNOWN_REACH: u64 = 128 << 20;
const DOUBT_TIME: Duration = Duration::from_secs(1);

/// The workers that keep so many cores busy, while so many of them are blocked on average. That number scatters by its root.
pub fn to_fill(cores: usize, blocked: f64) -> usize {
    cores.saturating_add((blocked + blocked.sqrt().floor()).round() as usize)
}

/// What an `auto` pool is doing now.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    /// Those that count against the cap.
    pub workers: usize,
    pub busy: usize,
    /// Of the busy ones, those that want no core, and those that want one and are past [`Sizing::long_age`].
    pub blocked: f64,
    pub long: usize,
    pub waiting: usize,
    pub longest_wait: Duration,
    /// Whether requests wait, in the queue or in the kernel.
    pub is_pressed: bool,
    /// A count that wraps.
    pub requests: u64,
    pub cores: usize,
    /// Whether other programs want all of the machine's cores.
    pub is_machine_busy: bool,
    pub cap: usize,
    /// Whether `process.max` allows no further worker.
    pub is_barred: bool,
    /// What its workers may hold together, and what one comes to, in bytes.
    pub memory: Option<u64>,
    pub reach: u64,
}

#[derive(Default)]
pub struct Sizing {
    taken: Option<Moment>,
    interval: Duration,
    blocked: f64,
    running: f64,
    /// What it would take if memory allowed.
    demand: usize,
    limit: usize,
    constraint: Option<Constraint>,
    trend: Trend,
    ceiling: Option<usize>,
    rush: Option<Rush>,
    gain: Gain,
}

/// A time in which requests keep having to wait.
#[derive(Clone, Copy)]
struct Rush {
    began: Moment,
    last_seen: Moment,
    /// The count of requests from which on some must have finished.
    known_at: u64,
}

impl Sizing {
    /// It starts no worker beyond so many. `None` before the first reading.
    pub fn limit(&self) -> Option<usize> {
        self.taken.map(|_| self.limit)
    }

    pub fn demand(&self) -> usize {
        self.demand
    }

    /// Workers beyond so many should go as they come free.
    pub fn ceiling(&self, now: Moment) -> Option<usize> {
        self.ceiling.filter(|_| self.is_fresh(now))
    }

    pub fn constraint(&self, now: Moment) -> Option<Constraint> {
        self.constraint.filter(|_| self.is_fresh(now))
    }

    fn is_fresh(&self, now: Moment) -> bool {
        self.taken.is_some_and(|taken| now - taken < SHELF_LIFE)
    }

    /// From this age on a request is long. In a crowd that shares the cores, every one takes longer.
    pub fn long_age(&self, cores: usize) -> Duration {
        LONG_REQUEST.mul_f64((self.running / (2 * cores) as f64).max(1.0))
    }

    pub fn next_reading(&self) -> Moment {
        self.taken.map_or(Moment::default(), |taken| taken + self.interval)
    }

    pub fn judge(&mut self, reading: &Reading, now: Moment) {
        let is_fresh = self.is_fresh(now);
        if !is_fresh {
            (self.gain, self.ceiling, self.trend) = (Gain::default(), None, Trend::new(reading.workers, now));
        }
        self.smooth(reading, is_fresh, now);

        let most = self.gain.judge(reading, now).map_or(reading.cap, |worthwhile| worthwhile.min(reading.cap));
        self.demand = self.for_cores(self.blocked, reading).min(most);
        self.trend.note_demand(self.demand);
        let reach = if self.is_in_doubt(reading, now) { reading.reach.max(UNKNOWN_REACH) } else { reading.reach };
        self.limit = self.demand.min(fitting(reading.memory, reach));
        self.constraint = self.constraint_in(reading, most);
        self.ceiling = Some(self.most_to_keep(reading, most)).filter(|&ceiling| reading.workers > ceiling);

        let may_grow = !is_fresh || reading.is_pressed && self.constraint.is_none();
        self.interval = if may_grow { SHORTEST_INTERVAL } else { (2 * self.interval).min(LONGEST_INTERVAL) };
        self.taken = Some(now);
    }

    fn smooth(&mut self, reading: &Reading, is_fresh: bool, now: Moment) {
        let weight = if is_fresh { self.interval.div_duration_f64(SMOOTHING_TIME).min(MOST_WEIGHT) } else { 1.0 };
        self.blocked += weight * (reading.blocked - self.blocked);
        self.running += weight * (reading.busy as f64 - reading.blocked - self.running);
        if let Some(mean) = self.trend.note_blocked(reading.blocked, now) {
            self.blocked = self.blocked.min(mean);
        }
    }

    /// `most` is what the cap and the machine leave it.
    fn constraint_in(&self, reading: &Reading, most: usize) -> Option<Constraint> {
        let is_at_limit = reading.workers >= self.limit;
        if !reading.is_pressed {
            None
        } else if reading.workers >= reading.cap || reading.is_barred && !is_at_limit {
            Some(Constraint::Cap)
        } else if is_at_limit && self.limit < self.demand {
            Some(Constraint::Memory)
        } else {
            let are_cores_busy = self.running >= 0.75 * reading.cores as f64 || self.demand == most;
            (is_at_limit && are_cores_busy).then_some(Constraint::Cpu)
        }
    }

    /// The margins keep a worker from being retired and started again by turns.
    fn most_to_keep(&self, reading: &Reading, most: usize) -> usize {
        let (peak, usual) =
            (self.trend.peak(), self.for_cores(self.trend.blocked(), reading).min(most).max(self.demand));
        let has_surplus = reading.busy > peak + peak / 4 + 2 || reading.busy > 2 * usual + 1;
        let for_cores = if has_surplus || self.ceiling.is_some() { peak.min(usual + usual / 2) } else { usize::MAX };
        for_cores.min(fitting(reading.memory.map(|bytes| bytes + bytes / 16), reading.reach))
    }

    fn for_cores(&self, blocked: f64, &Reading { cores, busy, long, waiting, longest_wait, .. }: &Reading) -> usize {
        // One more covers the moment in which a worker changes requests.
        let (usual, few) = (to_fill(cores + 1, blocked), 8 + 4 * cores);
        // With cores to spare, it is not in sight how many it will take.
        let leap = if self.running < 0.5 * cores as f64 { (blocked / 2.0) as usize } else { 0 };
        // Behind a crowd of long requests, more workers would only make each of them longer.
        let is_crowd = waiting > few && longest_wait >= LONG_REQUEST;
        let wanted = usual + leap + long.min(if is_crowd { cores + 1 } else { few });
        let is_stuck_behind_few = long >= cores && (1..=few).contains(&waiting) && longest_wait >= LONG_REQUEST / 4;
        if is_stuck_behind_few { wanted.max((busy + waiting).min(usual + few)) } else { wanted }
    }

    fn is_in_doubt(&mut self, reading: &Reading, now: Moment) -> bool {
        self.rush.take_if(|rush| now - rush.last_seen > DOUBT_TIME);
        if reading.is_pressed {
            let known_at = reading.requests.wrapping_add(reading.workers.max(1) as u64);
            self.rush.get_or_insert(Rush { began: now, last_seen: now, known_at }).last_seen = now;
        }
        self.rush.is_some_and(|rush| now - rush.began < DOUBT_TIME && reading.requests < rush.known_at)
    }
}

/// How many workers fit. One always does.
fn fitting(memory: Option<u64>, each: u64) -> usize {
    memory.map_or(usize::MAX, |bytes| (bytes / each.max(1)).max(1) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pool on two cores whose forks take no time, and a hundred clients.
    struct Scene {
        sizing: Sizing,
        reading: Reading,
        now: Moment,
    }

    impl Scene {
        fn new() -> Self {
            let reading = Reading { workers: 2, cores: 2, cap: 1000, is_pressed: true, ..Reading::default() };
            Self { sizing: Sizing::default(), reading, now: Moment(0) + Duration::from_secs(9) }
        }

        /// The size after so many milliseconds. `work` says what so many busy workers do.
        fn after(&mut self, millis: u64, work: impl Fn(&mut Reading)) -> usize {
            let end = self.now + Duration::from_millis(millis);
            while self.now < end {
                let reading = &mut self.reading;
                (reading.busy, reading.waiting) = (reading.workers, 100 - reading.workers);
                work(reading);
                self.sizing.judge(reading, self.now);
                let grown = reading.workers.max(self.sizing.limit.min(reading.busy + reading.waiting));
                reading.workers = self.sizing.ceiling(self.now).unwrap_or(grown);
                self.now = self.sizing.next_reading();
            }
            self.reading.workers
        }
    }

    fn computes(reading: &mut Reading) {
        reading.blocked = 0.0;
    }

    fn waits(reading: &mut Reading) {
        reading.blocked = reading.busy as f64;
    }

    #[test]
    fn it_follows_the_work_within_two_seconds() {
        let mut scene = Scene::new();
        assert_eq!((scene.after(1000, computes), scene.sizing.constraint(scene.now)), (3, Some(Constraint::Cpu)));
        assert_eq!(scene.after(300, waits), 100);
        assert!((23..=35).contains(&scene.after(2000, |it| it.blocked = it.busy.min(16) as f64)));
        assert!(scene.after(2000, computes) <= 5);
    }

    #[test]
    fn it_names_the_cap() {
        let mut scene = Scene::new();
        scene.reading.cap = 9;
        assert_eq!((scene.after(100, waits), scene.sizing.constraint(scene.now)), (9, Some(Constraint::Cap)));
        assert_eq!(scene.sizing.constraint(scene.now + SHELF_LIFE), None);
    }

    #[test]
    fn it_trusts_what_workers_reach_once_some_have_finished_and_gives_way_at_once() {
        let mut scene = Scene::new();
        (scene.reading.memory, scene.reading.reach) = (Some(400 << 20), 10 << 20);
        assert_eq!(scene.after(500, waits), 3);
        scene.reading.requests += 2;
        assert_eq!((scene.after(300, waits), scene.sizing.constraint(scene.now)), (40, Some(Constraint::Memory)));
        scene.reading.reach = 60 << 20;
        assert_eq!(scene.after(1, waits), 7);
    }

    #[test]
    fn requests_that_never_finish_are_trusted_after_a_while() {
        let mut scene = Scene::new();
        (scene.reading.memory, scene.reading.reach) = (Some(100 << 20), 10 << 20);
        assert_eq!([900, 200].map(|millis| scene.after(millis, waits)), [2, 10]);
    }

    #[test]
    fn a_few_long_requests_make_room_for_others_and_a_crowd_does_not() {
        for (clients, expected) in [(9, 9), (100, 6)] {
            let work = |reading: &mut Reading| {
                (reading.long, reading.longest_wait) = (reading.busy, LONG_REQUEST);
                reading.waiting = clients - reading.busy;
            };
            assert_eq!(Scene::new().after(1000, work), expected);
        }
    }

    #[test]
    fn on_a_busy_machine_it_grows_only_while_that_brings_more_replies() {
        let mut scene = Scene::new();
        scene.reading.is_machine_busy = true;
        scene.after(100, computes);
        // The most workers in so many seconds, if each finishes 30 requests a second, but no more than `served` of them do.
        let mut most_in = |seconds: u64, served: usize| {
            let sizes = (0..seconds * 1000 / 32).map(|_| {
                scene.reading.requests += scene.reading.workers.min(served) as u64;
                scene.after(32, waits)
            });
            sizes.max().unwrap()
        };
        assert!(most_in(60, 2) <= 24);
        assert_eq!(most_in(3, 100), 100);
    }
}
