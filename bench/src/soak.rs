//! Numbered POSTs through nginx, which retries nothing, while fpm is reloaded, upgraded and partly killed.
//!
//! The script writes each number that it runs into a ledger, so a lost request and a repeated one both show.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use testbed::process::{self, Process};
use testbed::{Nginx, Server, Signal, http, until, until_some};

use crate::{existing, interrupted, meter, trials};

#[derive(Args)]
pub struct Options {
    /// The build to soak.
    #[arg(long, default_value = "target/release/fpm", value_parser = existing)]
    fpm: PathBuf,
    /// The least number of POSTs across the reloads and upgrades.
    #[arg(long, default_value_t = 1_000_000)]
    requests: usize,
    #[arg(long, default_value_t = 500)]
    reloads: usize,
    #[arg(long, default_value_t = 10)]
    upgrades: usize,
    /// Every fifth kills a manager, the others a worker.
    #[arg(long, default_value_t = 100)]
    kills: usize,
    /// Chooses the victims.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Fail if a phase takes longer than this many minutes.
    #[arg(long, default_value_t = 20)]
    minutes: u32,
}

const WORKERS: usize = 8;
/// Half go through an nginx that keeps its connections to fpm, half through one that does not.
const CLIENTS: usize = 16;
const REQUESTS_PER_KILL: usize = 1000;
const HANG: Duration = Duration::from_secs(10);
/// How long after a kill a connection that the victim held may still be used.
const AFTERMATH: Duration = Duration::from_millis(250);
const MEMORY_SLACK_MIB: f64 = 0.3;

/// Some requests are slow, so that every reload and kill meets running ones.
const SCRIPT: &str = r#"
    $id = (int) $_POST['id'];
    file_put_contents('{dir}/tmp/ledger', "$id\n", FILE_APPEND) or exit;
    if ($id % 200 === 0) usleep(10000);
    echo $id;
"#;

struct Soak<'a> {
    options: &'a Options,
    fronts: [Nginx; 2],
    server: Server,
    next_id: AtomicUsize,
    passed: AtomicBool,
}

struct Failure {
    id: usize,
    time: Range<Instant>,
    what: String,
}

#[derive(Clone, Copy)]
struct Footprint {
    memory: f64,
    descriptors: usize,
}

pub fn run(options: &Options) -> bool {
    let server = Server::builder(&options.fpm).pool(&format!("pm.max_children = {WORKERS}"));
    let server = server.script("post.php", SCRIPT).start();
    let fronts = [0, CLIENTS].map(|kept| Nginx::builder(&server).keep_alive(kept).start());
    let soak = Soak { options, fronts, server, next_id: 0.into(), passed: true.into() };
    soak.renewals();
    soak.kills();
    let passed = soak.passed.load(Relaxed);
    println!("{}", if passed { "The soak passed." } else { "The soak FAILED." });
    if !passed {
        soak.server.log().lines().filter(|line| !line.contains("NOTICE")).take(40).for_each(|line| eprintln!("{line}"));
    }
    passed
}

impl Soak<'_> {
    /// An upgrade starts the master's memory afresh and would hide a leak, so most reloads come in one stretch.
    fn renewals(&self) {
        let Options { requests, reloads, upgrades, ref fpm, .. } = *self.options;
        let warm_up = reloads.min(10);
        let share = |steps: usize| (requests * steps).div_ceil((reloads + upgrades).max(1));
        let reload = |_| trials::reload(fpm, &self.server);
        let warm = self.undisturbed("reloads to warm up", warm_up, share(warm_up), reload);
        let after = self.undisturbed("reloads", reloads - warm_up, share(reloads - warm_up), reload);
        self.check_flat(warm, after);
        let upgraded = self.undisturbed("upgrades", upgrades, share(upgrades), |_| {
            self.server.run(&["upgrade"]).success();
        });
        self.check_flat(after, upgraded);
    }

    fn undisturbed(&self, what: &str, steps: usize, requests: usize, step: impl FnMut(usize)) -> Footprint {
        let failures = self.phase(what, steps, requests, step);
        self.check_none("failed", &failures.iter().collect::<Vec<_>>());
        self.footprint()
    }

    fn kills(&self) {
        let (kills, before) = (self.options.kills, self.footprint());
        let mut random = fastrand::Rng::with_seed(self.options.seed);
        let (mut moments, mut allowed) = (Vec::new(), 0);
        let failures = self.phase("kills", kills, kills * REQUESTS_PER_KILL, |step| {
            let master = self.server.pid();
            // The workers of a killed manager fall to the master, and are on their way out.
            let workers = until_some("the pool is whole", || {
                let workers = self.server.workers("www").into_iter().filter_map(Process::find).collect::<Vec<_>>();
                let settled = workers.iter().all(|worker| worker.parent == workers[0].parent);
                (workers.len() == WORKERS && settled).then_some(workers)
            });
            thread::sleep(Duration::from_millis(random.u64(0..100)));
            let worker = random.choice(&workers).unwrap();
            let is_manager = step % 5 == 4 && worker.parent != master;
            let victim = if is_manager { worker.parent } else { worker.pid };
            let moment = Instant::now();
            if worker.is_alive() && kill(Pid::from_raw(victim as i32), Signal::SIGKILL).is_ok() {
                moments.push(moment);
                allowed += if is_manager { WORKERS } else { 1 };
                until("the victim is gone", || !process::is_alive(victim));
                // Apart from each other, so that a failure between two kills has no excuse.
                thread::sleep(2 * AFTERMATH);
            }
        });
        let failed = failures.len();
        self.check(
            failed <= allowed,
            &format!("{failed} failed, of {allowed} that {} victims could hold", moments.len()),
        );
        let is_excused = |Failure { time, .. }: &Failure| {
            moments.iter().any(|&moment| time.start < moment + AFTERMATH && moment < time.end)
        };
        self.check_none("failed away from a kill", &failures.iter().filter(|f| !is_excused(f)).collect::<Vec<_>>());
        self.check_flat(before, self.footprint());
    }

    /// Spreads `steps` evenly over at least `requests` POSTs, and checks the ledger.
    fn phase(&self, what: &str, steps: usize, requests: usize, mut step: impl FnMut(usize)) -> Vec<Failure> {
        let (first, start) = (self.next_id.load(Relaxed), Instant::now());
        let limit = Duration::from_secs(60) * self.options.minutes;
        let stopped = AtomicBool::new(false);
        let wait_for = |count| {
            while self.next_id.load(Relaxed) < first + count {
                thread::sleep(Duration::from_millis(1));
                assert!(start.elapsed() < limit && !interrupted(), "gave up during the {what}");
            }
        };
        self.server.write("tmp/ledger", "");
        self.server.chmod("tmp/ledger", 0o666);
        let failures: Vec<_> = thread::scope(|scope| {
            let stopper = StopOnDrop(&stopped);
            let ports = self.fronts.iter().map(Nginx::port).cycle().take(CLIENTS);
            let stopped = &stopped;
            let clients: Vec<_> = ports.map(|port| scope.spawn(move || self.post_until(stopped, port))).collect();
            for number in 0..steps {
                wait_for(requests * (number + 1) / (steps + 1));
                assert!(start.elapsed() < limit && !interrupted(), "gave up during the {what}");
                step(number);
            }
            wait_for(requests);
            drop(stopper);
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });

        let mut runs = vec![0_u32; self.next_id.load(Relaxed) - first];
        println!("{steps} {what}: {} POSTs in {:.0?}", runs.len(), start.elapsed());
        self.server.read("tmp/ledger").lines().for_each(|id| runs[id.parse::<usize>().unwrap() - first] += 1);
        let repeated = runs.iter().filter(|&&count| count > 1).count();
        self.check(repeated == 0, &format!("{repeated} ran twice"));
        failures.iter().for_each(|failure| runs[failure.id - first] = 1);
        let unrecorded = runs.iter().filter(|&&count| count == 0).count();
        self.check(unrecorded == 0, &format!("{unrecorded} were answered without running"));
        self.check_none("hung", &failures.iter().filter(|f| f.time.end - f.time.start >= HANG).collect::<Vec<_>>());
        failures
    }

    fn post_until(&self, stopped: &AtomicBool, port: u16) -> Vec<Failure> {
        let (client, mut failures) = (http::Client::new(port), Vec::new());
        while !stopped.load(Relaxed) {
            let (id, start) = (self.next_id.fetch_add(1, Relaxed), Instant::now());
            let reply =
                client.send("POST", "/post.php", &[("Content-Type", http::FORM)], format!("id={id}").as_bytes());
            let what = match reply {
                Ok(reply) if reply.status != 200 => format!("status {}", reply.status),
                Ok(reply) if reply.text() != id.to_string() => format!("the wrong reply {:?}", reply.text()),
                Ok(_) if start.elapsed() < HANG => continue,
                Ok(_) => "a late reply".into(),
                Err(error) => error.to_string(),
            };
            let front = if port == self.fronts[0].port() { "without" } else { "with" };
            failures.push(Failure { id, time: start..Instant::now(), what: format!("{what}, {front} keep-alive") });
        }
        failures
    }

    /// The master's, once old workers have gone. Connections that nginx keeps come and go, and are left out.
    fn footprint(&self) -> Footprint {
        self.server.wait_for_workers("www", WORKERS);
        thread::sleep(Duration::from_secs(1));
        let (master, listener) = (self.server.pid(), self.server.address().to_string());
        let sockets = process::proc_file(master, "net/unix");
        let connections = sockets.lines().filter(|line| line.contains(&listener));
        let connections: Vec<PathBuf> = connections
            .filter_map(|line| Some(format!("socket:[{}]", line.split_whitespace().nth(6)?).into()))
            .collect();
        let (kept, others): (Vec<_>, Vec<_>) =
            process::open_files(master).into_iter().partition(|file| connections.contains(file));
        // The listener is among them.
        self.check(kept.len() <= CLIENTS + 1, &format!("the master holds {} of the pool's sockets", kept.len()));
        Footprint { memory: meter::anonymous(master), descriptors: others.len() }
    }

    fn check_flat(&self, before: Footprint, after: Footprint) {
        let memory = format!("its own memory went from {:.2} to {:.2} MiB", before.memory, after.memory);
        self.check(after.memory <= before.memory + MEMORY_SLACK_MIB, &memory);
        let descriptors = format!("its other descriptors went from {} to {}", before.descriptors, after.descriptors);
        self.check(after.descriptors <= before.descriptors, &descriptors);
    }

    fn check_none(&self, what: &str, failures: &[&Failure]) {
        self.check(failures.is_empty(), &format!("{} {what}", failures.len()));
        for Failure { id, time, what } in failures.iter().take(5) {
            println!("          request {id} after {:.0?}: {what}", time.end - time.start);
        }
    }

    fn check(&self, holds: bool, fact: &str) {
        println!("  {}  {fact}", if holds { "ok    " } else { "FAILED" });
        self.passed.fetch_and(holds, Relaxed);
    }
}

/// Ends the clients on a panic too.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
