//! The ways of measuring a side. Each sets it up, and gives a function that measures one round.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use memchr::memmem;
use testbed::{PATIENCE, Server, Signal, http, process};

use crate::app::{App, OUTPUT_MARK, TASKS, WAIT_FLAG};
use crate::report::{Figure, Sample};
use crate::side::{Running, Side};
use crate::{Options, meter};

pub type Round<'a> = Box<dyn FnMut() -> Sample + 'a>;
pub type Trial = for<'a> fn(&'a Side, &'a Options) -> Round<'a>;

const READY: &str = "ready to handle connections";
const RELOAD_SPAN: Duration = Duration::from_secs(2);
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// PHP keeps as much heap as a running average of its requests has needed. Until that has caught up, it maps some anew
/// for each, and a worker that had to compile gets there sooner.
const HEAP_SETTLING_REQUESTS: usize = 4;
/// Counting workers takes the cores from them.
const COUNTING_PAUSE: Duration = Duration::from_millis(25);
/// For fpm to weigh its caches, and to free those above the budget.
const WEIGHING_TIME: Duration = Duration::from_millis(2500);

/// Steady load on a warm server.
pub fn load<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    let mut running = side.start(options);
    warm(&mut running, side, options);
    Box::new(move || {
        let log = running.server.as_ref().filter(|_| side.app == App::Output).map(|server| server.path("error.log"));
        log.iter().for_each(|log| drop(File::create(log).unwrap()));
        let (mut sample, elapsed) = drive(&mut running, options.seconds, 1);
        if let Some(log) = log {
            let lines = memmem::find_iter(&fs::read(log).unwrap(), OUTPUT_MARK).count();
            sample.insert(Figure::Logged, lines as f64 / 1000.0 / elapsed);
        }
        sample.insert(Figure::TaskTrip, 1e6 / sample[&Figure::Rate] / TASKS as f64);
        sample.insert(Figure::Memory, meter::tree_pss(&running.roots));
        sample
    })
}

/// The same, for a difference of a percent. A shared host's speed changes by more from one second to the next, so both
/// sides are measured at once. Each round has new processes, since two sets of the very same program differ by as much.
pub fn load_beside_peer<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    let mut running = side.start(options);
    Box::new(move || {
        running.client.disconnect();
        if let Some(server) = &running.server {
            let old = server.workers("www");
            reload(&side.binary(options), server);
            watch("the old workers have gone", || !old.iter().any(|&pid| process::is_alive(pid)));
        }
        warm(&mut running, side, options);
        running.client.run(Duration::ZERO, HEAP_SETTLING_REQUESTS * side.workers);
        meet_peer();
        let (sample, _) = drive(&mut running, 2 * options.seconds, 1);
        meet_peer();
        Sample::from([(Figure::Cpu, sample[&Figure::Cpu])])
    })
}

static ARRIVALS: AtomicUsize = AtomicUsize::new(0);

/// A row that has failed may have left one side's arrival behind.
pub fn forget_arrivals() {
    ARRIVALS.store(0, SeqCst);
}

/// Unlike a barrier, it gives up if the other side has failed.
fn meet_peer() {
    let both = (ARRIVALS.fetch_add(1, SeqCst) + 1).next_multiple_of(2);
    watch("the other side is there", || ARRIVALS.load(SeqCst) >= both);
}

fn warm(running: &mut Running, side: &Side, options: &Options) {
    if matches!(side.app, App::Example(_)) {
        // Laravel writes a compiled view in place, where a second request could read half of it.
        running.client.run(Duration::ZERO, 1);
    }
    // The first requests compile and cache, and must not use up the time for warming the workers.
    running.client.run(Duration::ZERO, side.connections);
    running.client.run(options.seconds / 2, 0);
}

/// The same, from the signal for a reload until the new workers have served for a while.
pub fn load_across_reload<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    let mut running = side.start(options);
    warm(&mut running, side, options);
    let reloads = |running: &Running| running.server.as_ref().unwrap().log().matches(READY).count();
    Box::new(move || {
        let before = reloads(&running);
        process::signal(running.roots[0], Signal::SIGUSR2);
        let (sample, _) = drive(&mut running, RELOAD_SPAN, 1);
        assert!(reloads(&running) > before, "the reload outlasted the run");
        sample
    })
}

/// The rate while the load stands, without its beginning and end, and the most workers meanwhile.
pub fn standing_load<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    let mut running = side.start(options);
    running.client.run(Duration::ZERO, 1);
    Box::new(move || {
        let (Running { client, server, .. }, begun) = (&mut running, Instant::now());
        let (span, server) = (begun + SETTLING_TIME..begun + 2 * SETTLING_TIME, server.as_ref().unwrap());
        let workers = thread::scope(|scope| {
            scope.spawn(|| client.run(2 * SETTLING_TIME, 0));
            thread::sleep(SETTLING_TIME);
            let mut most = 0;
            while Instant::now() < span.end {
                most = server.workers("www").len().max(most);
                thread::sleep(SETTLING_TIME / 4);
            }
            most
        });
        let rate = client.successes_in(span) as f64 / SETTLING_TIME.as_secs_f64();
        Sample::from([(Figure::Rate, rate), (Figure::Workers, workers as f64)])
    })
}

/// How soon a pool has the size for scripts that wait, and then again for those that compute.
pub fn switching<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    let mut running = side.start(options);
    Box::new(move || {
        let (Running { client, server, .. }, mut sample) = (&mut running, Sample::new());
        let server = server.as_ref().unwrap();
        let reach = |size: Range<usize>| {
            let is_there = || {
                thread::sleep(COUNTING_PAUSE);
                size.contains(&server.workers("www").len())
            };
            milliseconds(|| watch("the pool has its size", is_there))
        };
        thread::scope(|scope| {
            scope.spawn(|| client.run(3 * SETTLING_TIME, 0));
            thread::sleep(SETTLING_TIME / 2);
            server.write(WAIT_FLAG, "");
            sample.insert(Figure::Growth, reach(90..usize::MAX));
            thread::sleep(SETTLING_TIME / 2);
            fs::remove_file(server.path(WAIT_FLAG)).unwrap();
            sample.insert(Figure::Shrinking, reach(0..9));
        });
        sample
    })
}

/// Twice what the server can do arrives, from clients that wait a second. What counts is the third and fourth second.
pub fn overload<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    Box::new(move || {
        let (mut running, second) = (side.start(options), Duration::from_secs(1));
        // php-fpm's `dynamic` adds one worker a second.
        running.client.run(3 * second, 0);
        let capacity = drive(&mut running, second, 1).0[&Figure::Rate];
        running.client.overwhelm((2.0 * capacity) as u32, second);
        let begun = Instant::now();
        running.client.run(4 * second, 0);
        let in_time = running.client.successes_in(begun + 2 * second..begun + 4 * second) as f64;
        Sample::from([(Figure::InTime, 100.0 * in_time / (2.0 * capacity))])
    })
}

/// One request on each connection, all at once, to a server that has answered only one before.
pub fn burst<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    Box::new(move || {
        let mut running = side.start(options);
        running.client.run(Duration::ZERO, 1);
        drive(&mut running, Duration::ZERO, side.connections).0
    })
}

fn drive(running: &mut Running, time: Duration, count: usize) -> (Sample, f64) {
    let server_before = meter::tree_cpu(&running.roots);
    let (client_before, start) = (meter::cpu(std::process::id()), Instant::now());
    let requests = running.client.run(time, count) as f64;
    let (elapsed, client) = (start.elapsed().as_secs_f64(), meter::cpu(std::process::id()) - client_before);
    let server = meter::tree_cpu(&running.roots).saturating_sub(server_before);
    let sample = Sample::from([
        (Figure::Rate, requests / elapsed),
        (Figure::Cpu, server.as_secs_f64() * 1e6 / requests),
        (Figure::ClientShare, client.as_secs_f64() * 100.0 / elapsed),
        (Figure::Worst, running.client.worst_latency().as_secs_f64() * 1000.0),
        (Figure::P99, running.client.p99().as_secs_f64() * 1000.0),
    ]);
    (sample, elapsed)
}

/// A server's whole life: start, first answer, check of its configuration, reload, graceful stop.
pub fn life<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    Box::new(move || {
        let (binary, (server, mut sample)) = (side.binary(options), timed_start(side, options));
        let master = server.pid();
        sample.insert(Figure::Memory, meter::tree_pss(&[master]));
        sample.insert(Figure::FirstAnswer, milliseconds(|| answer(&server)));
        if side.tenants {
            (1..side.pools).for_each(|number| answer_of_pool(&server, number));
            sample.insert(Figure::Memory, meter::tree_pss(&[master]));
        }
        sample.insert(Figure::Check, milliseconds(|| command(&binary, "-t", &server)));
        sample.insert(Figure::Reload, milliseconds(|| reload_and_answer(&binary, &server)));
        let workers = || server.processes().iter().filter(|process| process.title().contains(": pool ")).count();
        testbed::until("the old workers have gone", || workers() <= side.pools * side.workers);
        let stop = milliseconds(|| {
            process::signal(master, Signal::SIGQUIT);
            watch("the server has stopped", || server.exit_status().is_some());
        });
        assert!(server.wait().success(), "the server stopped with a failure");
        sample.insert(Figure::Stop, stop);
        sample
    })
}

/// A shared host's day: each customer's first request, the quiet afterwards, and a panel's reload.
pub fn customers<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    Box::new(move || {
        let (server, mut sample) = timed_start(side, options);
        let mut times: Vec<_> =
            (1..side.pools).map(|number| milliseconds(|| answer_of_pool(&server, number))).collect();
        times.sort_by(f64::total_cmp);
        sample.insert(Figure::FirstAnswer, times[times.len() / 2]);
        sample.insert(Figure::Memory, meter::tree_pss(&[server.pid()]));
        testbed::until("the workers have gone", || !server.processes().iter().any(|it| it.title().contains(": pool ")));
        thread::sleep(WEIGHING_TIME);
        sample.insert(Figure::RestingMemory, meter::tree_pss(&[server.pid()]));
        sample.insert(Figure::Reload, milliseconds(|| reload_and_answer(&side.binary(options), &server)));
        sample
    })
}

fn timed_start(side: &Side, options: &Options) -> (Server, Sample) {
    let builder = side.builder(options);
    let begun = Instant::now();
    let server = builder.spawn();
    watch("the server is ready", || {
        assert_eq!(server.exit_status(), None, "the server ended");
        server.log().contains(READY)
    });
    let sample = Sample::from([(Figure::Start, begun.elapsed().as_secs_f64() * 1000.0)]);
    assert!(side.has_its_workers(&server), "it was ready before its workers were, so its times would flatter it");
    (server, sample)
}

fn answer_of_pool(server: &Server, number: usize) {
    assert_eq!(server.request("/index.php").send_to(&server.socket(&format!("{number}.sock"))).unwrap().ok(), "ok");
}

/// One more reload of the same server in each round.
pub fn reloads<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    let (server, binary) = (side.builder(options).start(), side.binary(options));
    Box::new(move || {
        let time = milliseconds(|| reload_and_answer(&binary, &server));
        Sample::from([(Figure::Reload, time), (Figure::MasterMemory, meter::rss(server.pid()))])
    })
}

pub fn idle<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    let server = side.builder(options).start();
    answer(&server);
    Box::new(move || {
        let (master, seconds) = (server.pid(), 2);
        let before = meter::wake_ups(master);
        thread::sleep(Duration::from_secs(seconds));
        let wake_ups = (meter::wake_ups(master) - before) / seconds as f64;
        Sample::from([(Figure::MasterMemory, meter::rss(master)), (Figure::WakeUps, wake_ups)])
    })
}

pub fn metrics<'a>(side: &'a Side, options: &'a Options) -> Round<'a> {
    let server = side.builder(options).start();
    let last_pool = format!("pool=\"pool{}\"", side.pools - 1);
    Box::new(move || {
        let scrape =
            milliseconds(|| assert!(http::Client::new(server.port()).get("/metrics").ok().contains(&last_pool)));
        Sample::from([(Figure::Scrape, scrape)])
    })
}

/// Returns when the new configuration is in force. php-fpm has no command for that.
pub fn reload(binary: &Path, server: &Server) {
    if binary.canonicalize().ok() != testbed::oracle().canonicalize().ok() {
        return command(binary, "reload", server);
    }
    let before = server.log().matches(READY).count();
    process::signal(server.pid(), Signal::SIGUSR2);
    watch("the server is ready again", || server.log().matches(READY).count() > before);
}

fn reload_and_answer(binary: &Path, server: &Server) {
    reload(binary, server);
    answer(server);
}

fn answer(server: &Server) {
    assert_eq!(server.get("/index.php").ok(), "ok");
}

fn command(binary: &Path, word: &str, server: &Server) {
    let mut command = process::command(binary);
    command.args([word, "-y"]).arg(server.config()).stdout(Stdio::null());
    let log = server.path("command.log");
    let running = process::Daemon::adopt(command.stderr(File::create(&log).unwrap()), log);
    watch("the command ends", || running.exit_status().is_some());
    assert!(running.wait().success(), "{word} failed");
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

/// Like [`testbed::until`], whose growing pauses would blur a measured time.
fn watch(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE && !crate::interrupted(), "gave up waiting until {what}");
        thread::sleep(Duration::from_micros(500));
    }
}
