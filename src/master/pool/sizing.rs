//! How many workers a pool should have at work: enough to fill its cores while some are blocked, and no more.
//!
//! [`to_fill`] is the one rule. A light pool keeps so many awake, and an `auto` pool has about so many in all.

use std::time::Duration;

use crate::status::Constraint;
use crate::sys::time::Moment;

/// A request that has computed for this long is no reason to keep others waiting.
const LONG_REQUEST: Duration = Duration::from_millis(200);
/// Readings follow each other quickly while they lead to forks, and ever more slowly otherwise.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(2);
const LONGEST_INTERVAL: Duration = Duration::from_millis(32);
/// A reading is forgotten after this long.
const MEMORY: Duration = Duration::from_millis(250);
/// A reading weighs as much as its interval is of this, up to a limit. Workers often block together for a moment.
const SMOOTHING_TIME: Duration = Duration::from_millis(30);
const MOST_WEIGHT: f64 = 0.125;
/// A pool grows for the demand of the moment, and shrinks only for that of several such periods.
const TREND_TIME: Duration = Duration::from_millis(250);
/// The first requests of a rush may not have shown yet what they need, so each is given PHP's usual limit.
const UNKNOWN_REACH: u64 = 128 << 20;
const DOUBT_TIME: Duration = Duration::from_secs(1);
const YIELD_WINDOW: Duration = Duration::from_millis(200);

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

#[derive(Default)]
struct Trend {
    /// The highest demand in the present period, and in those before it.
    peaks: [usize; 8],
    /// How many workers were blocked in the last periods.
    means: [f64; 2],
    /// The same for the present one, weighted by seconds.
    sum: f64,
    since: Moment,
    last: Moment,
}

impl Trend {
    /// Gives the mean of a period that has just ended.
    fn note(&mut self, blocked: f64, now: Moment) -> Option<f64> {
        self.sum += blocked * (now - std::mem::replace(&mut self.last, now)).as_secs_f64();
        if now - self.since < TREND_TIME {
            return None;
        }
        let mean = self.sum / (now - self.since).as_secs_f64();
        self.peaks.rotate_right(1);
        (self.peaks[0], self.means, self.sum, self.since) = (0, [mean, self.means[0]], 0.0, now);
        Some(mean)
    }

    fn highest_with(&mut self, demand: usize) -> usize {
        self.peaks[0] = self.peaks[0].max(demand);
        self.peaks.into_iter().fold(0, usize::max)
    }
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
    /// It starts no worker beyond so many.
    pub fn limit(&self) -> usize {
        self.limit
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
        self.taken.is_some_and(|taken| now - taken < MEMORY)
    }

    /// From this age on a request is long. In a crowd that shares the cores, every one takes longer.
    pub fn long_age(&self, cores: usize) -> Duration {
        LONG_REQUEST.mul_f64((self.running / (2 * cores) as f64).max(1.0))
    }

    pub fn next_reading(&self) -> Moment {
        self.taken.map_or(Moment::default(), |taken| taken + self.interval)
    }

    pub fn judge(&mut self, reading: Reading, now: Moment) {
        let Reading { workers, busy, cores, cap, .. } = reading;
        let is_fresh = self.is_fresh(now);
        if !is_fresh {
            (self.gain, self.ceiling) = Default::default();
            self.trend = Trend { means: [workers as f64; _], peaks: [workers; _], sum: 0.0, since: now, last: now };
        }
        let weight = if is_fresh { self.interval.div_duration_f64(SMOOTHING_TIME).min(MOST_WEIGHT) } else { 1.0 };
        self.blocked += weight * (reading.blocked - self.blocked);
        self.running += weight * (busy as f64 - reading.blocked - self.running);

        if let Some(mean) = self.trend.note(reading.blocked, now) {
            self.blocked = self.blocked.min(mean);
        }

        let worthwhile = self.gain.judge(&reading, now);
        let demand_at = |blocked| self.for_cores(blocked, &reading).min(worthwhile).min(cap);
        let (demand, recent) =
            (demand_at(self.blocked), demand_at(self.trend.means.into_iter().fold(self.blocked, f64::max)));
        let is_sated = self.running >= 0.75 * cores as f64 || demand == worthwhile;
        self.demand = demand;
        let fitting = |bytes: Option<u64>, each: u64| bytes.map_or(usize::MAX, |it| (it / each.max(1)).max(1) as usize);
        let reach = if self.is_in_doubt(&reading, now) { reading.reach.max(UNKNOWN_REACH) } else { reading.reach };
        let for_memory = fitting(reading.memory, reach);
        self.limit = self.demand.min(for_memory);

        let is_held = reading.is_pressed && workers >= self.limit;
        self.constraint = match () {
            _ if !is_held => None,
            _ if workers >= cap => Some(Constraint::Cap),
            _ if for_memory < self.demand => Some(Constraint::Memory),
            _ => is_sated.then_some(Constraint::Cpu),
        };

        // The margins keep a worker from being retired and started again by turns.
        let lasting = self.trend.highest_with(demand);
        let has_surplus = busy > lasting + lasting / 4 + 2 || busy > 2 * recent + 1;
        let bearable = fitting(reading.memory.map(|bytes| bytes + bytes / 16), reading.reach);
        let ceiling = if has_surplus || self.ceiling.is_some() {
            lasting.min(recent + recent / 2).min(bearable)
        } else {
            bearable
        };
        self.ceiling = (workers > ceiling).then_some(ceiling);

        let is_unsettled = !is_fresh || reading.is_pressed && (workers < self.limit || self.constraint.is_none());
        self.interval = if is_unsettled { SHORTEST_INTERVAL } else { (2 * self.interval).min(LONGEST_INTERVAL) };
        self.taken = Some(now);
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

/// On a busy machine, workers may be blocked on the very program that has the cores, as a database would. So the pool
/// doubles only for as long as that brings more replies.
#[derive(Default)]
struct Gain {
    /// When the window began, and the count of requests then.
    window: Option<(Moment, u64)>,
    /// How much of the time the machine has been busy.
    busyness: f64,
    best_rate: f64,
    most: usize,
}

impl Gain {
    /// The most workers that are worth having.
    fn judge(&mut self, reading: &Reading, now: Moment) -> usize {
        self.busyness += MOST_WEIGHT * (f64::from(reading.is_machine_busy) - self.busyness);
        let twice = 2 * reading.workers.max(reading.cores + 1);
        if self.busyness < if self.window.is_some() { 0.25 } else { 0.75 } {
            self.window = None;
            return usize::MAX;
        }
        let Some((began, requests)) = self.window else {
            (self.window, self.best_rate, self.most) = (Some((now, reading.requests)), 0.0, twice);
            return twice;
        };
        if now - began >= YIELD_WINDOW {
            let rate = reading.requests.wrapping_sub(requests) as f64 / (now - began).as_secs_f64();
            // A much lower rate is that of other work.
            if rate > 1.25 * self.best_rate || rate <= 0.5 * self.best_rate {
                (self.best_rate, self.most) = (rate, twice);
            }
            self.window = Some((now, reading.requests));
        }
        self.most
    }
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
                self.sizing.judge(*reading, self.now);
                let grown = reading.workers.max(self.sizing.limit().min(reading.busy + reading.waiting));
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
        assert_eq!(scene.sizing.constraint(scene.now + MEMORY), None);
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
        for (most_served, is_bounded) in [(2, true), (100, false)] {
            let (mut scene, mut most) = (Scene::new(), 0);
            scene.reading.is_machine_busy = true;
            scene.after(20, computes);
            for _ in 0..100 {
                scene.reading.requests += scene.reading.workers.min(most_served) as u64;
                most = most.max(scene.after(32, waits));
            }
            assert!(if is_bounded { most <= 24 } else { most == 100 }, "{most}");
        }
    }
}
