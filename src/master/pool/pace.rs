//! How closely the master follows a pool whose workers take requests themselves, and when it steps in.

use std::time::Duration;

use super::sizing::to_fill;
use crate::protocol::scoreboard::Work;
use crate::sys::time::Moment;

/// When requests come faster than this, the master looks this often instead of waking for each.
pub const LOOK_INTERVAL: Duration = Duration::from_millis(2);
/// A look reads every scoreboard, so each so many workers add an interval.
const WORKERS_PER_INTERVAL: usize = 500;
/// The interval for a pool that is steadily at work on real pages, and that a look could give no further worker. Each look takes
/// the caches from a script, and so many would cost those pages a few percent.
const RELAXED_INTERVAL: Duration = Duration::from_millis(25);
/// Second looks at quiet pools fall on multiples of this or of `STALL_TIME`, so that all pools share one wake-up.
const QUICK_FOLLOW_UP: Duration = Duration::from_millis(10);
/// Idle workers that leave requests lying for this long are not really waiting.
const STALL_TIME: Duration = Duration::from_millis(50);

/// A pool is light if it serves so many requests between two looks, and they cost no more than so much. The master's queue
/// would slow those by a tenth or more, and so would switching among more workers than the cores need.
const LIGHT_RATE: u64 = 8;
const LIGHT_COST: Duration = Duration::from_micros(300);
/// The cost is averaged over about this many looks.
const MEMORY: u64 = 32;
/// How many workers come back from standby in each interval once the pool is no longer light.
const RECALL: usize = 16;

/// What the scoreboards show.
#[derive(Clone, Copy, Default)]
pub struct Staff {
    pub work: Work,
    pub current: usize,
    pub awake: usize,
    pub on_standby: usize,
    /// Those that wait for a request, and are not on standby.
    pub idle: usize,
    /// Whether one is neither waiting nor running a request, and so may be about to take what is ready.
    pub has_one_between: bool,
}

impl Staff {
    /// How many times `LOOK_INTERVAL` lies between two looks at them.
    fn intervals(&self) -> usize {
        let most = RELAXED_INTERVAL.div_duration_f64(LOOK_INTERVAL) as usize;
        self.current.div_ceil(WORKERS_PER_INTERVAL).clamp(1, most)
    }

    fn look_interval(&self) -> Duration {
        LOOK_INTERVAL * self.intervals() as u32
    }
}

#[derive(Clone, Copy, Default)]
pub struct Look {
    pub staff: Staff,
    pub is_set_ready: bool,
    pub has_backlog: bool,
    /// How many connections have a slot.
    pub kept: usize,
    pub accepts: u64,
    pub can_grow: bool,
    pub cores: usize,
    /// `pm.max_queue_time`, divided by the most requests that can be waiting.
    pub wait_per_request: Option<Duration>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    /// Move what is ready into the master's queue.
    pub take_over: bool,
    /// Give each connection in the backlog its own entry in the ready set. The listener is one entry however many wait
    /// behind it, so kept connections would overtake them.
    pub line_up: bool,
    /// A worker has taken the listener's event, and has not armed it again.
    pub arm_listener: bool,
    pub to_standby: usize,
    pub recall: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Attention {
    /// Each arrival wakes the master.
    #[default]
    Arrivals,
    /// The same, and it looks again then, to see that what was ready has been taken.
    FollowUp(Moment),
    /// Arrivals do not wake it, and it looks then.
    Periodic(Moment),
}

#[derive(Default)]
pub struct Pace {
    pub attention: Attention,
    last: Look,
    last_moment: Moment,
    /// Fading sums, in 256ths.
    average: Work,
    is_light: bool,
    is_relaxed: bool,
    needs_queue: bool,
    full_since: Option<Moment>,
    stalled_since: Option<Moment>,
}

impl Pace {
    pub fn is_light(&self) -> bool {
        self.is_light
    }

    /// Whether requests may wait in the kernel, where the master neither sees nor times them.
    pub fn is_left_alone(&self) -> bool {
        self.is_light && !self.needs_queue
    }

    /// Whether the last look found requests in the kernel, and no worker for them.
    pub fn has_seen_crowd(&self) -> bool {
        (self.last.is_set_ready || self.last.has_backlog) && self.last.staff.idle == 0
    }

    /// An arrival that comes too soon for a look turns the master to periodic looks.
    pub fn is_due(&mut self, has_arrival: bool, now: Moment) -> bool {
        let interval = if self.is_relaxed { RELAXED_INTERVAL } else { self.last.staff.look_interval() };
        let soonest = self.last_moment + interval;
        if has_arrival && now < soonest {
            self.attention = Attention::Periodic(soonest);
        }
        now >= soonest
    }

    pub fn judge(&mut self, look: Look, now: Moment) -> Verdict {
        let (staff, done) = (look.staff, look.staff.work.since(self.last.staff.work));
        let intervals = ((now - self.last_moment).as_nanos() / LOOK_INTERVAL.as_nanos()) as u64;
        let rate = done.requests / intervals.max(1);
        let (cost, cpu) = self.average_cost(done);
        self.is_light = rate >= LIGHT_RATE && cost <= LIGHT_COST;
        self.needs_queue = look.wait_per_request.is_some_and(|allowed| allowed / 2 < cost);

        // Requests that block for part of their time need more workers to keep a core busy.
        let for_cores = to_fill(look.cores, look.cores as f64 * (cost.div_duration_f64(cpu) - 1.0).max(0.0));
        let wanted = if self.is_light { for_cores } else { staff.awake + RECALL * staff.intervals() };
        let (to_standby, recall) = (staff.awake.saturating_sub(wanted), wanted.saturating_sub(staff.awake));
        let recall = recall.min(staff.on_standby);

        let has_ready = look.is_set_ready || look.has_backlog;
        let has_reserves = staff.on_standby + to_standby > 0;
        let needs_master = self.needs_queue || !has_reserves && (!self.is_light || look.can_grow);
        // With a worker for each connection, what is ready waits only for one that is still busy after its reply.
        let has_no_say = !look.can_grow && look.wait_per_request.is_none();
        let is_spoken_for = has_no_say && !look.has_backlog && (1..=staff.current).contains(&look.kept);
        let is_full = has_ready && staff.idle == 0 && needs_master && !is_spoken_for;
        // A worker that is about to finish, or to take what is ready, gets a moment for that.
        let take_over = lasts(&mut self.full_since, is_full, now) >= LOOK_INTERVAL
            || lasts(&mut self.stalled_since, has_ready && done.requests == 0, now) >= STALL_TIME;
        let has_lasting_backlog = look.has_backlog && self.last.has_backlog;
        let arm_listener = has_lasting_backlog && look.accepts == self.last.accepts;
        let line_up = has_lasting_backlog && look.kept > 0;

        let is_pressed = is_full && !staff.has_one_between || staff.on_standby + to_standby > recall;
        let is_steady = done.requests > 0 && now - self.last_moment <= 2 * RELAXED_INTERVAL;
        self.is_relaxed = is_steady && has_no_say && rate < LIGHT_RATE && cpu > LIGHT_COST && !is_pressed;
        self.attention = if self.is_relaxed {
            Attention::Periodic(now + RELAXED_INTERVAL)
        } else if rate > 0 || is_pressed {
            Attention::Periodic(now + staff.look_interval())
        } else if has_ready {
            // More may have come together than there are idle workers. That is urgent if a fork would help.
            let may_be_burst = is_full || look.can_grow;
            let step = if may_be_burst { QUICK_FOLLOW_UP } else { STALL_TIME };
            Attention::FollowUp((now + staff.look_interval()).rounded_up(step))
        } else {
            Attention::Arrivals
        };
        (self.last, self.last_moment) = (look, now);
        Verdict { take_over, line_up, arm_listener, to_standby, recall }
    }

    /// The cost of a request, and its CPU time.
    fn average_cost(&mut self, done: Work) -> (Duration, Duration) {
        let fade = |sum: &mut u64, new: u64| *sum = (*sum - *sum / MEMORY).saturating_add(new.saturating_mul(256));
        if done.samples > 0 {
            fade(&mut self.average.samples, done.samples);
            fade(&mut self.average.cost_nanos, done.cost_nanos);
            fade(&mut self.average.cpu_nanos, done.cpu_nanos);
        }
        let mean = |sum: u64| sum.checked_div(self.average.samples).map_or(Duration::MAX, Duration::from_nanos);
        (mean(self.average.cost_nanos), mean(self.average.cpu_nanos).max(Duration::from_micros(1)))
    }
}

/// For how long something has held at every look.
fn lasts(since: &mut Option<Moment>, holds: bool, now: Moment) -> Duration {
    *since = holds.then(|| since.unwrap_or(now));
    now - since.unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pool of eight on two cores, with requests waiting.
    struct Scene {
        pace: Pace,
        look: Look,
        now: Moment,
    }

    impl Scene {
        fn new() -> Self {
            let staff = Staff { awake: 8, ..Staff::default() };
            Self {
                pace: Pace::default(),
                look: Look { staff, is_set_ready: true, cores: 2, ..Look::default() },
                now: Moment(0),
            }
        }

        /// The verdict after an interval in which so many requests each took `cost` µs, of which `cpu` on a core.
        fn after(&mut self, requests: u64, cost: u64, cpu: u64) -> Verdict {
            let samples = requests.min(2);
            let done = Work { requests, samples, cost_nanos: samples * cost * 1000, cpu_nanos: samples * cpu * 1000 };
            (self.look.staff.work, self.now) = (self.look.staff.work.plus(done), self.now + LOOK_INTERVAL);
            let (verdict, staff) = (self.pace.judge(self.look, self.now), &mut self.look.staff);
            staff.awake = staff.awake + verdict.recall - verdict.to_standby;
            staff.on_standby = staff.on_standby + verdict.to_standby - verdict.recall;
            verdict
        }

        fn takes_over_after(mut self, requests: u64, cost: u64, cpu: u64) -> Option<u32> {
            (1..100).find(|_| self.after(requests, cost, cpu).take_over)
        }
    }

    #[test]
    fn a_full_pool_is_taken_over_at_the_second_look_unless_it_is_light_and_as_large_as_it_gets() {
        assert_eq!(
            [(0, 0, 0), (30, 900, 100)].map(|(n, cost, cpu)| Scene::new().takes_over_after(n, cost, cpu)),
            [Some(2); 2]
        );
        assert_eq!(Scene::new().takes_over_after(30, 200, 20), None);
        let mut growing = Scene::new();
        growing.look.can_grow = true;
        assert_eq!(growing.takes_over_after(30, 200, 20), Some(2));
    }

    #[test]
    fn a_pool_with_a_worker_for_each_connection_is_not_full() {
        for (kept, has_backlog, expected) in [(8, false, None), (9, false, Some(2)), (8, true, Some(2))] {
            let mut scene = Scene::new();
            scene.look.staff.current = 8;
            (scene.look.kept, scene.look.has_backlog) = (kept, has_backlog);
            assert_eq!(scene.takes_over_after(1, 5000, 5000), expected);
        }
    }

    #[test]
    fn a_light_pool_is_taken_over_if_a_request_could_outwait_the_limit() {
        for (micros, expected) in [(1000, None), (100, Some(2))] {
            let mut scene = Scene::new();
            scene.look.wait_per_request = Some(Duration::from_micros(micros));
            assert_eq!(scene.takes_over_after(30, 100, 100), expected);
        }
    }

    #[test]
    fn new_connections_that_wait_behind_kept_ones_are_lined_up_with_them() {
        for has_kept in [false, true] {
            let mut scene = Scene::new();
            (scene.look.has_backlog, scene.look.kept) = (true, has_kept.into());
            assert_eq!([(); 2].map(|()| scene.after(200, 10, 10).line_up), [false, has_kept]);
        }
    }

    #[test]
    fn idle_workers_are_trusted_until_they_have_stalled_for_long() {
        let mut scene = Scene::new();
        scene.look.staff.idle = 1;
        assert_eq!(scene.takes_over_after(0, 0, 0), Some(26));
    }

    #[test]
    fn a_backlog_that_nobody_accepts_from_gets_its_event_back() {
        let mut scene = Scene::new();
        scene.look.has_backlog = true;
        assert_eq!([(); 2].map(|()| scene.after(200, 10, 10).arm_listener), [false, true]);
        scene.look.accepts += 1;
        assert!(!scene.after(200, 10, 10).arm_listener);
    }

    #[test]
    fn a_light_pool_keeps_as_many_workers_awake_as_fill_its_cores() {
        let loads = [(200, 10, 10), (25, 140, 140), (30, 200, 100), (7, 10, 10), (9, 900, 900), (30, 200, 20)];
        assert_eq!(loads.map(|(count, cost, cpu)| Scene::new().after(count, cost, cpu).to_standby), [6, 6, 3, 0, 0, 0]);
    }

    #[test]
    fn standby_ends_within_a_few_looks_once_requests_block_and_at_once_when_they_end() {
        for (requests, cost, looks) in [(25, 5200, 2), (0, 0, 1)] {
            let mut scene = Scene::new();
            assert!((0..500).all(|_| scene.after(25, 140, 140).recall == 0));
            assert!((0..looks).any(|_| scene.after(requests, cost, 140).recall > 0));
        }
    }

    #[test]
    fn a_pool_of_real_pages_is_looked_at_seldom_unless_it_can_grow_or_is_full() {
        for (can_grow, idle, interval) in
            [(false, 1, RELAXED_INTERVAL), (true, 1, LOOK_INTERVAL), (false, 0, LOOK_INTERVAL)]
        {
            let mut scene = Scene::new();
            (scene.look.can_grow, scene.look.staff.idle) = (can_grow, idle);
            scene.after(1, 5000, 5000);
            assert_eq!(scene.pace.attention, Attention::Periodic(scene.now + interval));
            assert_eq!(scene.pace.is_due(true, scene.now + LOOK_INTERVAL), interval == LOOK_INTERVAL);
        }
    }

    #[test]
    fn thousands_of_workers_are_looked_at_less_often() {
        for (current, millis) in [(500, 2), (3000, 12), (100_000, 24)] {
            let (mut scene, interval) = (Scene::new(), Duration::from_millis(millis));
            scene.look.staff.current = current;
            scene.after(200, 10, 10);
            assert_eq!(scene.pace.attention, Attention::Periodic(scene.now + interval));
            assert_eq!([interval / 2, interval].map(|wait| scene.pace.is_due(true, scene.now + wait)), [false, true]);
        }
    }

    #[test]
    fn a_quiet_pool_is_looked_at_only_when_something_arrives() {
        let (mut scene, second) = (Scene::new(), Duration::from_secs(1));
        (scene.look.staff.idle, scene.now) = (1, scene.now + second);
        scene.after(1, 100, 100);
        assert_eq!(scene.pace.attention, Attention::FollowUp(Moment(0) + second + STALL_TIME));
        (scene.look.is_set_ready, scene.now) = (false, scene.now + STALL_TIME);
        scene.after(1, 100, 100);
        assert_eq!(scene.pace.attention, Attention::Arrivals);
        assert!(!scene.pace.is_due(true, scene.now));
        assert_eq!(scene.pace.attention, Attention::Periodic(scene.now + LOOK_INTERVAL));
    }
}
