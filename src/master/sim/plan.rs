//! What one run consists of: configurations, clients, and what befalls them when.

use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;

use super::ledger::Script;
use crate::config::{self, Address, Config, Dispatch, DispatchKey, Kind, Level, Mechanism, Mode, NoPhp, WarmupUrl};

/// Its workers and its manager lie, and nothing is promised to its clients.
pub const ROGUE: &str = "rogue";
pub const TASKS: &str = "tasks";
pub const MOST_CHILDREN: usize = 3;
const POOLS: [&str; 3] = ["a", "b", ROGUE];
const LIGHT: Script = Script::Runs(Duration::from_micros(10));
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Plan {
    pub rng: Rng,
    pub config: Config,
    pub descriptor_limit: usize,
    pub clients: Vec<Habits>,
    /// Each with the time from the one before.
    pub mishaps: Vec<(Duration, Mishap)>,
    pub ending: Ending,
    /// Whether the ending comes amid the traffic.
    pub ends_early: bool,
}

#[derive(Clone)]
pub struct Habits {
    pub pool: String,
    pub requests: u32,
    pub keeps: bool,
    pub longest_pause: Duration,
    /// It asks only for these scripts, and sends each request whole and waits for the reply.
    pub is_plain: bool,
    pub scripts: Vec<Script>,
}

#[derive(Debug)]
pub enum Mishap {
    Worker(Harm),
    /// For the next worker to take an event from a ready set, before it acts on that.
    WokenWorker(Harm),
    Manager(Harm),
    Template(Harm),
    Lie,
    Reload {
        config: Box<Config>,
        flaw: Option<Flaw>,
    },
    FailedUpgrade,
}

#[derive(Clone, Copy, Debug)]
pub enum Harm {
    Kill,
    Pause(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Mistake,
    ManagersFail,
    WorkersFail,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Finish,
    Interrupt,
    Upgrade,
}

static TEMPLATE: LazyLock<Config> = LazyLock::new(|| {
    let text =
        "[global]\nerror_log = /dev/null\n[a]\nlisten = /a\npm = static\npm.max_children = 1\npm.status_path = /status";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let options = config::Options { path: file.path().into(), ..Default::default() };
    let mut config = config::load(&options, &mut NoPhp).config.unwrap();
    (config.global.pid, config.global.control_socket) = (None, None);
    (config.global.log_level, config.global.process_control_timeout) = (Level::Alert, PATIENCE);
    config
});

pub fn address_of(pool: &str) -> Address {
    Address::Unix(format!("/nowhere/{pool}").into())
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

fn plain_pool(name: &str, max_children: usize) -> config::Pool {
    let mut pool = TEMPLATE.pools[0].clone();
    (pool.name, pool.pm.max_children) = (name.into(), max_children);
    pool.listen.as_mut().unwrap().address = address_of(name);
    pool
}

fn random_pool(name: &str, rng: &mut Rng) -> config::Pool {
    let mut pool = plain_pool(name, rng.usize(1..=MOST_CHILDREN));
    let dynamic = Mode::Dynamic { start: 1, min_spare: 1, max_spare: 1, max_spawn_rate: 32 };
    let (ondemand, auto) =
        (Mode::Ondemand { idle_timeout: millis(1000) }, Mode::Auto { idle_timeout: millis(1000), has_cap: true });
    pool.pm.mode = rng.choice([Mode::Static, Mode::Static, dynamic, ondemand, auto]).unwrap();
    pool.pm.sheds = one_in(rng, 3);
    pool.pm.max_requests = one_in(rng, 4).then(|| rng.u64(1..4));
    pool.pm.max_queue_time = one_in(rng, 5).then_some(millis(200));
    pool.pm.cache_idle_timeout = one_in(rng, 3).then_some(millis(1000));
    (pool.pm.drain_timeout, pool.terminate_timeout) = (PATIENCE, Some(millis(1000)));
    let by_key = Dispatch::Affinity(DispatchKey::Param("KEY".into()));
    pool.dispatch = if one_in(rng, 4) { rng.choice([Dispatch::RoundRobin, by_key]).unwrap() } else { Dispatch::Idle };
    pool.kind = if one_in(rng, 3) { Kind::Resident { script: "/script".into() } } else { Kind::Php };
    if one_in(rng, 4) {
        pool.warmup.urls.push(WarmupUrl { is_https: false, host: "a".into(), port: None, target: "/".into() });
    }
    pool.task_pools = vec![TASKS.into()];
    // Different limits make different tenants.
    pool.confinement.limits.files = Some(if name == ROGUE { 9 } else { rng.u64(..2) });
    pool
}

fn random_config(rng: &mut Rng, process_max: Option<usize>) -> Config {
    let mut config = Config { pools: Vec::new(), ..TEMPLATE.clone() };
    config.global.process_max = process_max;
    for name in POOLS {
        if name == "a" || rng.bool() {
            config.pools.push(random_pool(name, rng));
        }
    }
    if one_in(rng, 3) {
        let kind = Kind::Task { script: "/script".into(), max_queue: 2 };
        config.pools.push(config::Pool { listen: None, kind, dispatch: Dispatch::Idle, ..random_pool(TASKS, rng) });
    }
    config
}

fn random_mishap(rng: &mut Rng, process_max: Option<usize>) -> Mishap {
    let pause = Harm::Pause(millis(rng.choice([5, 300, 3000, 8000]).unwrap()));
    let harm = if rng.bool() { Harm::Kill } else { pause };
    let flaw =
        rng.choice([None, None, None, Some(Flaw::Mistake), Some(Flaw::ManagersFail), Some(Flaw::WorkersFail)]).unwrap();
    match rng.u32(..13) {
        0..2 => Mishap::Worker(harm),
        2..4 => Mishap::WokenWorker(harm),
        4 => Mishap::Manager(harm),
        5..8 => Mishap::Lie,
        8..11 => Mishap::Reload { config: random_config(rng, process_max).into(), flaw },
        11 => Mishap::Template(harm),
        _ => Mishap::FailedUpgrade,
    }
}

impl Plan {
    fn calm(rng: Rng, pools: Vec<config::Pool>, clients: Vec<Habits>) -> Self {
        let (config, mishaps) = (Config { pools, ..TEMPLATE.clone() }, Vec::new());
        Self { rng, config, descriptor_limit: 1000, clients, mishaps, ending: Ending::Finish, ends_early: false }
    }

    pub fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        if one_in(&mut rng, 50) {
            return Self::flood(rng);
        }
        let (is_scarce, process_max) = (one_in(&mut rng, 10), one_in(&mut rng, 8).then_some(4));
        let mut config = random_config(&mut rng, process_max);
        config.global.mechanism = if one_in(&mut rng, 5) { Mechanism::Poll } else { Mechanism::Epoll };
        let habits = |_| Habits {
            pool: rng.choice(["a", "a", "b", ROGUE]).unwrap().into(),
            requests: if is_scarce { 1 } else { rng.u32(1..=4) },
            keeps: rng.bool(),
            longest_pause: millis(rng.choice([1, 50]).unwrap()),
            is_plain: false,
            scripts: Vec::new(),
        };
        let clients = (0..if is_scarce { 32 } else { 6 }).map(habits).collect();
        let mishaps =
            (0..rng.u32(..5)).map(|_| (millis(rng.u64(..30)), random_mishap(&mut rng, process_max))).collect();
        let ending = rng.choice([Ending::Finish, Ending::Finish, Ending::Interrupt, Ending::Upgrade]).unwrap();
        let descriptor_limit = if is_scarce { 72 } else { 1000 };
        Self { ends_early: one_in(&mut rng, 3), rng, config, descriptor_limit, clients, mishaps, ending }
    }

    /// Kept connections that never pause, and new ones among them. With few descriptors, not all get a slot.
    fn flood(mut rng: Rng) -> Self {
        let habits = Habits {
            pool: "a".into(),
            requests: 30,
            keeps: true,
            longest_pause: Duration::ZERO,
            is_plain: true,
            scripts: vec![LIGHT],
        };
        let newcomer = Habits { requests: 6, keeps: false, longest_pause: millis(8), ..habits.clone() };
        let clients = std::iter::repeat_n(habits, 24).chain(std::iter::repeat_n(newcomer, 4)).collect();
        let (descriptor_limit, pool) = (if rng.bool() { 80 } else { 1000 }, plain_pool("a", rng.usize(2..=4)));
        Self { descriptor_limit, ..Self::calm(rng, vec![pool], clients) }
    }

    /// Pools that size themselves, each with so many clients that never pause.
    pub fn auto(seed: u64, pools: &[&str], clients: usize) -> Self {
        let habits = |pool: &&str| {
            let (pool, scripts) = (pool.to_string(), vec![LIGHT]);
            Habits { pool, requests: u32::MAX, keeps: true, longest_pause: Duration::ZERO, is_plain: true, scripts }
        };
        let pool = |name: &&str| {
            let mut pool = plain_pool(name, 1024);
            pool.pm.mode = Mode::Auto { idle_timeout: millis(2000), has_cap: false };
            pool
        };
        let clients = pools.iter().map(habits).flat_map(|habits| std::iter::repeat_n(habits, clients)).collect();
        Self::calm(Rng::with_seed(seed), pools.iter().map(pool).collect(), clients)
    }

    /// So many pools with eight requests a second each.
    pub fn quiet(pools: usize) -> Self {
        let names = || (0..pools).map(|number| number.to_string());
        let habits = |pool| Habits {
            pool,
            requests: 10,
            keeps: false,
            longest_pause: millis(250),
            is_plain: true,
            scripts: vec![LIGHT],
        };
        Self::calm(Rng::with_seed(0), names().map(|name| plain_pool(&name, 2)).collect(), names().map(habits).collect())
    }
}
