//! What is measured, against whom, and with which goal.

use std::iter;

use crate::app::App;
use crate::report::Figure::{self, *};
use crate::side::Program::{self, *};
use crate::side::{DEBIANS_POOL, Side};
use crate::trials::{self, Trial};

pub struct Row {
    pub name: String,
    pub work: String,
    pub trial: Trial,
    pub ours: Side,
    /// Each with the goal for the first figure against it.
    pub peers: Vec<(Side, &'static str)>,
    /// Each with any goal of its own.
    pub figures: Vec<(Figure, &'static str)>,
    /// Set where the usual number of rounds does not suit.
    pub rounds: Option<usize>,
    /// Whether its two sides run at the same time, and not in turns.
    pub is_simultaneous: bool,
}

const MIB: usize = 1 << 20;
const RESIDENT: &str = "worker.kind = resident\nworker.script = {root}/worker.php";
const ONDEMAND: &str = "pm = ondemand";
const DYNAMIC: &str = "pm = dynamic\npm.start_servers = 2\npm.min_spare_servers = 1\npm.max_spare_servers = 3";
const AUTO: &str = "pm = auto\npm.max_children = 0";
const POLL: &str = "events.mechanism = poll";
const HANDED: &str = "dispatch.mode = round_robin";

const FPM: Side = Side {
    program: Fpm,
    app: App::OneLine,
    global: "",
    pool: "",
    pools: 1,
    tenants: false,
    workers: 8,
    tcp: false,
    nginx: false,
    keep: true,
    connections: 32,
    in_flight: 32,
    pace: None,
};

/// php-fpm is at its best with one kept connection for each worker. It would never serve a further one.
const BEST: Side = Side { program: PhpFpm, ..clients(8) };

const fn clients(count: usize) -> Side {
    Side { connections: count, in_flight: count, ..FPM }
}

impl Row {
    fn new(name: impl Into<String>, work: impl Into<String>, ours: Side) -> Self {
        let (name, work) = (name.into(), work.into());
        let (peers, figures) = (Vec::new(), vec![(Rate, "")]);
        Self { name, work, trial: trials::load, ours, peers, figures, rounds: None, is_simultaneous: false }
    }

    fn against(mut self, peer: Side, goal: &'static str) -> Self {
        self.peers.push((peer, goal));
        self
    }

    /// Against another program with the very same settings and load.
    fn beside(self, program: Program, goal: &'static str) -> Self {
        let peer = Side { program, ..self.ours.clone() };
        self.against(peer, goal)
    }

    fn by(self, trial: Trial, figures: &[(Figure, &'static str)]) -> Self {
        Self { trial, figures: figures.into(), ..self }
    }

    fn rounds(self, rounds: usize) -> Self {
        Self { rounds: Some(rounds), ..self }
    }

    pub fn enlarge(&mut self, factor: usize) {
        if factor > 1 {
            self.work += &format!("; {factor} times that");
        }
        self.ours.enlarge(factor);
        self.peers.iter_mut().for_each(|(side, _)| side.enlarge(factor));
    }

    pub fn sides(&self) -> impl Iterator<Item = &Side> {
        iter::once(&self.ours).chain(self.peers.iter().map(|(side, _)| side))
    }
}

pub fn all() -> Vec<Row> {
    [one_line(), applications(), bodies(), latency(), sizing(), other_kinds(), wide_load(), wide_life()]
        .into_iter()
        .flatten()
        .collect()
}

/// A name that no row has selects those that begin with it and a dash. The error is a name that selects nothing.
pub fn select(names: &[String]) -> Result<Vec<Row>, &str> {
    let mut chosen = if names.is_empty() { all() } else { Vec::new() };
    for name in names {
        let (exact, mut others): (Vec<_>, Vec<_>) = all().into_iter().partition(|row| row.name == *name);
        others.retain(|row| exact.is_empty() && row.name.starts_with(&format!("{name}-")));
        if exact.is_empty() && others.is_empty() {
            return Err(name);
        }
        chosen.extend(exact.into_iter().chain(others));
    }
    Ok(chosen)
}

fn one_line() -> Vec<Row> {
    let nginx = Side { nginx: true, ..FPM };
    vec![
        Row::new("keep", "One-line script, 32 kept connections (php-fpm: 8, its best)", FPM).against(BEST, "2x"),
        Row::new("connect", "One-line script, a connection a request", Side { keep: false, ..FPM })
            .beside(PhpFpm, "")
            .by(trials::load, &[(Cpu, "1.7x"), (Rate, "")]),
        Row::new("nginx", "One-line script through nginx, 32 clients (php-fpm with keep-alive: 8)", nginx.clone())
            .against(Side { program: PhpFpm, keep: false, ..nginx }, "2x")
            .against(Side { nginx: true, ..BEST }, "")
            .beside(Uwsgi, ""),
        Row::new("resident", "Resident one-line script", Side { pool: RESIDENT, ..FPM })
            .against(BEST, "2.4x")
            .beside(NoPhp, "0.9x"),
    ]
}

fn applications() -> Vec<Row> {
    let resident = |name, work, goal| {
        let app = App::Example(name);
        Row::new(name, work, Side { app, pool: RESIDENT, ..clients(8) }).against(Side { app, ..BEST }, goal)
    };
    let unchanged = |name, work, app| {
        let row = Row::new(name, format!("{work}, both sides at once on one core"), Side { app, ..clients(8) })
            .beside(PhpFpm, "");
        Row { is_simultaneous: true, ..row.by(trials::load_beside_peer, &[(Cpu, "1x")]) }
    };
    let mostly_idle = Side { app: App::Example("laravel"), workers: 64, keep: false, ..clients(2) };
    vec![
        resident("laravel", "Resident Laravel page", ""),
        resident("symfony", "Resident Symfony page", ""),
        Row::new("laravel-64", "Unchanged Laravel, 64 workers, 2 clients, a connection a request", mostly_idle)
            .beside(PhpFpm, "")
            .by(trials::load, &[(Rate, "1.25x"), (Memory, "3x")]),
        unchanged("laravel-unchanged", "Unchanged Laravel page", App::Example("laravel")),
        unchanged("wordpress", "WordPress front page", App::WordPress),
    ]
}

fn bodies() -> Vec<Row> {
    [
        ("reply-1m", "1 MiB reply", App::Reply(MIB), 8),
        ("reply-100m", "100 MiB reply, 2 clients", App::Reply(100 * MIB), 2),
        ("upload-1m", "1 MiB upload", App::Upload(MIB), 8),
        ("upload-100m", "100 MiB upload, 2 clients", App::Upload(100 * MIB), 2),
        ("echoes", "10,000 small `echo`s", App::Echoes, 8),
        ("headers", "100 request headers", App::Headers, 8),
    ]
    .map(|(name, work, app, count)| Row::new(name, work, Side { app, ..clients(count) }).beside(PhpFpm, "1.5x"))
    .into()
}

fn latency() -> Vec<Row> {
    // At a fixed rate, since a faster server would otherwise be sent more slow requests.
    let mixed = Side { app: App::SomeSlow, pace: Some(10_000), ..FPM };
    let crowd = Side { nginx: true, ..clients(600) };
    let burst = |mode, pool| {
        let work = format!("64 requests of 50 ms at once, `{mode}` with up to 32 workers");
        Row::new(format!("burst-{mode}"), work, Side { app: App::Sleep, pool, workers: 32, keep: false, ..clients(64) })
            .beside(PhpFpm, "5x")
            .by(trials::burst, &[(P99, "")])
    };
    let reload = |name, work, app, pace| {
        // Without this, php-fpm cuts off the requests that are running.
        let side = Side { app, global: "process_control_timeout = 10s", keep: false, pace: Some(pace), ..clients(64) };
        Row::new(format!("reload-{name}"), format!("{work} at {pace} requests/s, across a reload"), side)
            .beside(PhpFpm, "5x")
            .by(trials::load_across_reload, &[(Worst, "")])
    };
    vec![
        Row::new("slow", "The fast ones of 10,000 requests/s, 1% taking 20 ms (php-fpm: no keep-alive)", mixed.clone())
            .against(Side { program: PhpFpm, keep: false, ..mixed }, "2x")
            .by(trials::load, &[(P99, "")]),
        Row::new("crowd", "One-line script through nginx, 600 clients (php-fpm: no keep-alive)", crowd.clone())
            .against(Side { program: PhpFpm, keep: false, ..crowd }, "1x")
            .by(trials::load, &[(Worst, ""), (Rate, "")]),
        burst("dynamic", DYNAMIC),
        burst("ondemand", ONDEMAND),
        reload("wordpress", "WordPress", App::WordPress, 15),
        reload("laravel", "Unchanged Laravel", App::Example("laravel"), 150),
    ]
}

fn sizing() -> Vec<Row> {
    let auto = |app| Side { app, pool: AUTO, keep: false, ..clients(100) };
    let php_fpm = |pool, workers, ours: &Side| Side { program: PhpFpm, pool, workers, ..ours.clone() };
    // Each with the size at which php-fpm does best, for each core. The sizes were found by trying.
    let loads = [
        ("compute", "Scripts that compute for 5 ms", App::Computes, 2),
        ("wait", "Scripts that wait 80 ms", App::Waits, 100),
        ("mix", "Half of each", App::Mix, 25),
        ("wordpress", "WordPress", App::WordPress, 2),
    ];
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut rows = Vec::from(loads.map(|(name, work, app, each)| {
        let (ours, best) = (auto(app), (each * cores).min(100));
        Row::new(format!("auto-{name}"), format!("{work}, 100 clients, `auto` (php-fpm: {best} workers)"), ours.clone())
            .against(php_fpm("", best, &ours), "0.9x")
            .against(php_fpm(DEBIANS_POOL, 5, &ours), "")
            .by(trials::standing_load, &[(Rate, ""), (Workers, "")])
            .rounds(3)
    }));
    rows.extend([
        Row::new("auto-switch", "The scripts change from computing to waiting, and back", auto(App::Switching))
            .by(trials::switching, &[(Growth, "under 2000"), (Shrinking, "under 2000")])
            .rounds(3),
        Row::new("auto-keep", "`keep` with `auto`", Side { pool: AUTO, ..FPM }).against(BEST, "2x"),
    ]);
    for (name, work, app, pool) in [
        ("compute", "scripts that compute, `auto`", App::Computes, AUTO),
        ("wait", "scripts that wait 80 ms, `auto` with a cap of 8", App::Waits, "pm = auto"),
    ] {
        let ours = Side { app, pool, keep: false, ..clients(8) };
        let work = format!("Twice the capacity, from clients that wait 1 s; {work}");
        let row = Row::new(format!("overload-{name}"), work, ours.clone()).against(php_fpm("", 8, &ours), "");
        rows.push(row.against(php_fpm(DEBIANS_POOL, 5, &ours), "").by(trials::overload, &[(InTime, "90")]).rounds(3));
    }
    rows
}

fn other_kinds() -> Vec<Row> {
    let perl = Side { app: App::Perl, pool: "worker.kind = fastcgi\nworker.command = {root}/program", ..clients(8) };
    let shell = Side { app: App::Shell, pool: "worker.kind = cgi", keep: false, ..clients(8) };
    vec![
        Row::new("task", "Tasks, one after another", Side { app: App::Tasks, ..clients(1) })
            .by(trials::load, &[(TaskTrip, "under 100")]),
        Row::new("fastcgi", "Perl FastCGI program, 1 ms a request", perl).beside(SpawnFcgi, "0.9x"),
        Row::new("cgi", "CGI shell script", shell).beside(Fcgiwrap, "1x"),
    ]
}

fn wide_load() -> Vec<Row> {
    let pool = "access.log = {dir}/access.log";
    let mut rows = vec![
        Row::new("access-log", "One-line script, access log on", Side { pool, ..FPM })
            .against(Side { pool, ..BEST }, ""),
        Row::new("output", "Captured output in lines of 1,000 bytes", Side { app: App::Output, ..clients(8) })
            .beside(PhpFpm, "")
            .by(trials::load, &[(Logged, "100 MB/s"), (Rate, "")]),
    ];
    for (name, way, side) in [
        ("unix", "on a unix socket", FPM),
        ("tcp", "over TCP", Side { tcp: true, ..FPM }),
        ("handed", "handed out by the master", Side { pool: HANDED, ..FPM }),
        ("poll", "with `events.mechanism = poll`", Side { global: POLL, ..FPM }),
    ] {
        for connections in [32, 1000, 10_000].into_iter().filter(|&count| (name, count) != ("unix", 32)) {
            let work = format!("One-line script {way}, {connections} kept connections, 32 busy (php-fpm: 8)");
            let row = Row::new(format!("{name}-{connections}"), work, Side { connections, ..side });
            rows.push(row.against(Side { tcp: side.tcp, ..BEST }, ""));
        }
    }
    for workers in [50, 500] {
        let busy = Side { workers, ..FPM };
        let status = Side { app: App::Status, workers, ..clients(1) };
        rows.extend([
            Row::new(format!("load-{workers}"), format!("One-line script, {workers} workers"), busy).beside(PhpFpm, ""),
            Row::new(format!("status-{workers}"), format!("Full status of {workers} workers"), status)
                .beside(PhpFpm, ""),
        ]);
    }
    rows
}

fn wide_life() -> Vec<Row> {
    let life = |name: &str, size: usize, what: &str, side, figures: &[_]| {
        let row = Row::new(format!("{name}-{size}"), format!("{size} {what}"), side);
        row.beside(PhpFpm, "").by(trials::life, figures).rounds(3)
    };
    let ondemand = |pools| Side { pools, pool: ONDEMAND, ..FPM };
    let stages = [Check, Start, Reload, Stop, Memory].map(|figure| (figure, ""));
    let footprint = [(Start, "under 300"), (Memory, "under 30"), (FirstAnswer, "under 150")];
    let mut rows = vec![
        Row::new("idle", "An idle server", FPM)
            .beside(PhpFpm, "")
            .by(trials::idle, &[(MasterMemory, "under 10"), (WakeUps, "")])
            .rounds(2),
        life("ondemand", 500, "`ondemand` pools", ondemand(500), &footprint),
    ];
    rows.extend([100, 1000].map(|pools| life("pools", pools, "`ondemand` pools", ondemand(pools), &stages)));
    rows.extend([30, 300].map(|pools| {
        let pool = "pm = ondemand\npm.process_idle_timeout = 5s";
        let side = Side { tenants: true, global: "cache.max_memory = 256M", pools, pool, ..FPM };
        let work = format!("{pools} users with an `ondemand` pool, each asked once; 256 MiB for caches");
        Row::new(format!("customers-{pools}"), work, side.clone())
            .against(Side { program: PhpFpm, global: "", ..side }, "")
            .by(trials::customers, &[Start, FirstAnswer, Memory, RestingMemory, Reload].map(|figure| (figure, "")))
            .rounds(3)
    }));
    rows.extend([10, 100].map(|pools| {
        let side = Side { pools, tenants: true, workers: 1, ..FPM };
        life("tenants", pools, "users, each with one warm worker", side, &stages[1..])
    }));
    rows.extend([50, 500].map(|workers| life("workers", workers, "workers", Side { workers, ..FPM }, &stages[1..])));
    rows.extend([100, 1000].map(|pools| {
        let side = Side { global: "monitor.listen = {port}", ..ondemand(pools) };
        Row::new(format!("metrics-{pools}"), format!("`/metrics` of {pools} pools"), side)
            .by(trials::metrics, &[(Scrape, "")])
    }));
    rows.extend([20, 200].map(|count| {
        Row::new(format!("reloads-{count}"), format!("{count} reloads, each until the next answer"), FPM)
            .beside(PhpFpm, "")
            .by(trials::reloads, &[(Reload, ""), (MasterMemory, "")])
            .rounds(count)
    }));
    rows
}
