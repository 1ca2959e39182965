//! Fairness and resources under load: floods, paused workers, few descriptors, a stalled disk.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use testbed::process::{self, is_alive};
use testbed::{Connection, Request, Server, ServerBuilder, Signal, needs_root, until, until_some};

use crate::site::*;

fn light() -> ServerBuilder {
    let builder = site().flags(&["-d", "opcache.file_update_protection=0"]).pool("pm.status_path = /status");
    builder.script("light.php", "for ($i = 0; $i < 15000; $i++); echo 'x';")
}

fn allow_many_connections() -> bool {
    let hard = fpm::sys::fd::limits().1;
    hard >= 16384 && fpm::sys::fd::set_limits(hard, hard).is_ok()
}

/// Runs `action` while so many clients each send a request as soon as they have a reply. It is told the count of those.
fn in_a_flood(server: &Server, clients: usize, keep_alive: bool, action: impl FnOnce(&dyn Fn() -> usize)) {
    let (replies, done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let (address, request) = (server.address(), Request { keep_alive, ..server.request("/light.php") });
    let open = || Connection::open(address).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut connections: Vec<_> = (0..clients).map(|_| open()).collect();
            connections.iter_mut().for_each(|connection| connection.send(&request));
            for index in (0..clients).cycle().take_while(|_| !done.load(SeqCst)) {
                assert_eq!(connections[index].reply().ok(), "x");
                if !keep_alive {
                    connections[index] = open();
                }
                connections[index].send(&request);
                replies.fetch_add(1, SeqCst);
            }
        });
        let _stop = SetOnDrop(&done);
        until("the flood is under way", || replies.load(SeqCst) > 3 * clients);
        action(&|| replies.load(SeqCst));
    });
}

#[test]
fn busy_kept_connections_do_not_starve_new_ones() {
    if !allow_many_connections() {
        testbed::skip!("needs 16384 descriptors");
    }
    let server = light().pool("pm.max_children = 16").start();
    in_a_flood(&server, 600, true, |replies| {
        for target in ["/light.php", "/status"].repeat(10) {
            let before = replies();
            server.get(target).ok();
            assert!(replies() - before < 20 * 600, "{} requests overtook one for {target}", replies() - before);
        }
    });
}

#[test]
fn the_queue_length_is_true_in_a_flood() {
    if !allow_many_connections() {
        testbed::skip!("needs 16384 descriptors");
    }
    let server = light().pool("pm.max_children = 8\npm.status_listen = {dir}/status.sock").start();
    in_a_flood(&server, 1000, true, |_| {
        let length = || server.request("/status?json").send_to(&server.socket("status.sock")).unwrap().json();
        let mut lengths: Vec<_> = (0..21).map(|_| length()["listen queue"].as_u64().unwrap()).collect();
        lengths.sort_unstable();
        assert!(lengths[10] >= 100, "{lengths:?}");
    });
}

#[test]
fn opcache_restarts_in_a_flood_and_after_one() {
    let status = "echo opcache_get_status(false)['opcache_statistics']['manual_restarts'];";
    let server = light().script("reset.php", "opcache_reset();").script("restarts.php", status).start();
    in_a_flood(&server, 32, true, |_| {
        server.get("/reset.php").ok();
        until("it has restarted", || server.get("/restarts.php").ok() == "1");
    });
    let holds_lock = |worker: &u32| process::proc_file(*worker, "../locks").contains(&format!(" {worker} "));
    until("idle workers have let go of its lock", || !server.workers("www").iter().any(holds_lock));
    server.get("/reset.php").ok();
    until("it has restarted again", || server.get("/restarts.php").ok() == "2");
}

#[test]
fn status_and_ping_answer_behind_a_full_queue() {
    if !allow_many_connections() {
        testbed::skip!("needs 16384 descriptors");
    }
    for limit in ["--nofile=16384", "--nofile=1024"] {
        let server = light().wrapper(&["prlimit", limit]).pool("pm.max_children = 1\nping.path = /ping").start();
        let _held = server.hold();
        (0..4200).for_each(|_| server.connect().send(&server.request("/pid.php")));
        assert_eq!(["/status", "/ping"].map(|page| server.get(page).status), [200; 2]);
    }
}

#[test]
fn a_request_on_a_pool_whose_trial_fails_harms_nothing() {
    let boot = "function await($file) { while (!file_exists(\"{dir}/$file\")) usleep(2000); }
        await('connected'); fpm_get_status(); touch('{dir}/tmp/asked'); await('failing'); exit(1);";
    let mut server = site().script("boot.php", boot).start();
    server.append_config(&pool("new", "worker.kind = resident\nworker.script = {root}/boot.php"));
    server.signal(Signal::SIGUSR2);
    let mut connection = until_some("the pool listens", || Connection::open(&server.socket("new.sock")).ok());
    let request = server.request("/pid.php").encode();
    connection.write(&request[..20]).unwrap();
    server.write("connected", "");
    until("the script has its status", || server.path("tmp/asked").exists());
    server.write("failing", "");
    server.wait_for_log("reload failed");
    let _ = connection.write(&request[20..]);
    assert!(connection.is_closed());
    server.run(&["ping"]).success();
    server.worker_of("www");
}

#[test]
fn a_paused_worker_delays_no_request_but_its_own() {
    let server = light().pool("pm.max_children = 4").start();
    let done = AtomicBool::new(false);
    let (address, request) = (server.address(), server.request("/light.php"));
    thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        for _ in 0..2 {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    request.send_to(address).unwrap().ok();
                }
            });
        }
        let workers = server.wait_for_workers("www", 4);
        for &worker in workers.iter().cycle().take(200) {
            process::signal(worker, Signal::SIGSTOP);
            until("it is paused", || process::Process::find(worker).unwrap().state == 'T');
            server.get("/light.php").ok();
            process::signal(worker, Signal::SIGCONT);
        }
        assert_eq!(server.workers("www").len(), 4);
        assert!(workers.into_iter().all(is_alive));
    });
}

#[test]
fn hundreds_of_workers_start_and_reload_with_few_descriptors() {
    for builder in [site().global("rlimit_files = 400"), site().wrapper(&["prlimit", "--nofile=400"])] {
        let server = builder.pool("pm.max_children = 240\npm.status_path = /status").start();
        let old = server.wait_for_workers("www", 240);
        server.run(&["reload"]).success();
        until("the old workers have gone", || !old.iter().any(|&worker| is_alive(worker)));
        server.wait_for_workers("www", 240);
        let held: Vec<_> = (0..40).map(|_| server.hold()).collect();
        assert_eq!(server.get("/status").status, 200);
        held.into_iter().for_each(|held| drop(held.release(&server)));
    }
}

#[test]
fn a_stop_answers_more_waiting_requests_than_there_are_descriptors() {
    if !allow_many_connections() {
        testbed::skip!("needs 16384 descriptors");
    }
    for builder in [site(), site().tcp()] {
        let server = builder.wrapper(&["prlimit", "--nofile=256"]).pool("pm.max_children = 1").start();
        let held = server.hold();
        let waiting = send_many(&server, 1500, "/pid.php");
        server.signal(Signal::SIGQUIT);
        server.wait_for_log("Finishing");
        drop(held.release(&server));
        waiting.into_iter().for_each(|mut connection| _ = pid_in(&connection.reply()));
        assert!(server.wait().success());
    }
}

/// So many requests, each on a connection of its own, whose replies are left for later.
fn send_many(server: &Server, count: usize, target: &str) -> Vec<Connection> {
    let send = |_| {
        let mut connection = server.connect();
        connection.send(&server.request(target));
        connection
    };
    (0..count).map(send).collect()
}

/// One worker, a limit of 256 descriptors, and more waiting requests than that. They run until `{dir}/tmp/all.open`.
fn short_of_descriptors() -> (Server, Vec<Connection>) {
    let builder = site().wrapper(&["prlimit", "--nofile=256"]);
    let server = builder.pool("pm.max_children = 1\npm.status_listen = {dir}/status.sock").start();
    let mut waiting = send_many(&server, 1, "/hold.php?gate=all");
    until("the worker is busy", || server.path("tmp/all.pid").exists());
    waiting.extend(send_many(&server, 600, "/hold.php?gate=all"));
    server.wait_for_log("too many connections for the descriptor limit");
    (server, waiting)
}

fn release_all(server: &Server, waiting: Vec<Connection>) {
    server.write("tmp/all.open", "");
    waiting.into_iter().for_each(|mut connection| assert_eq!(connection.reply().ok(), "released"));
}

#[test]
fn status_and_an_upgrade_work_when_requests_have_used_up_the_descriptors() {
    let (server, waiting) = short_of_descriptors();
    let page = server.request("/?json").send_to(&server.socket("status.sock")).unwrap().json();
    assert!(page["listen queue"].as_u64() > Some(100), "{page}");
    server.run(&["upgrade"]).success();
    release_all(&server, waiting);
}

#[test]
fn a_pool_that_is_still_closing_can_be_added_again() {
    let (mut server, waiting) = short_of_descriptors();
    for name in ["other", "www"] {
        server.reconfigure(&pool(name, ""));
        server.run(&["reload"]).success();
    }
    server.worker_of("www");
    release_all(&server, waiting);
}

#[test]
fn a_burst_larger_than_the_backlog_is_served_whole() {
    if !allow_many_connections() {
        testbed::skip!("needs 16384 descriptors");
    }
    let server = site().pool("pm.max_children = 1\nlisten.backlog = 16").start();
    let waiting = send_many(&server, 4500, "/hold.php?gate=all");
    release_all(&server, waiting);
}

#[test]
fn a_pools_only_worker_may_be_paused() {
    let lines = "pm = ondemand\npm.max_children = 2\npm.process_idle_timeout = 1h\nping.path = /ping";
    let server = site().pool(lines).start();
    let paused = server.worker_of("www");
    until("it waits", || server.status()["pools"][0]["idle"] == 1);
    process::signal(paused, Signal::SIGSTOP);
    server.get("/ping").ok();
    assert_ne!(server.worker_of("www"), paused);
    assert!(is_alive(paused));
    process::signal(paused, Signal::SIGCONT);
}

#[test]
fn a_huge_pool_costs_the_master_no_memory() {
    let builder = site().wrapper(&["prlimit", "--data=268435456"]).global("process.max = 2");
    builder.pool("pm.max_children = 2000000000").start().worker_of("www");
}

#[test]
fn the_limits_of_a_failed_reload_reach_no_worker() {
    let mut server = site().pool("pm.max_children = 1").script("limit.php", "echo `ulimit -n`;").start();
    let before = server.get("/limit.php").ok();
    server.append_config(&pool(
        "new",
        "worker.kind = resident\nworker.script = {root}/pid.php\n[global]\nrlimit_files = 100",
    ));
    assert_fails(server.run(&["reload"]), 1, "before it called");
    let worker = server.worker_of("www");
    process::signal(parent_of(worker), Signal::SIGKILL);
    wait_until_gone(worker);
    assert_eq!(server.get("/limit.php").ok(), before);
}

#[test]
fn a_start_says_when_limits_leave_no_room_for_all_workers() {
    let ondemand = "pm = ondemand\npm.max_children = 3000";
    let server = site().wrapper(&["prlimit", "--nproc=5000", "--nofile=1024"]).pool(ondemand).start();
    server
        .wait_for_log("each worker has two threads, so the limit of 5000 processes leaves room for about 2499 of 3000");
    server.wait_for_log("the limit of 1024 descriptors leaves room for about");
}

#[test]
fn a_pool_that_recycles_its_workers_leaves_forks_for_its_neighbour() {
    let builder = light().pool("pm.max_children = 64\npm.max_requests = 1");
    let server = builder.pool(&pool("other", "pm = ondemand")).start();
    in_a_flood(&server, 100, false, |replies| {
        let before = replies();
        server.worker_of("other");
        assert!(replies() - before < 200, "{} forks went first", replies() - before);
    });
}

#[test]
fn the_terminate_timeout_outlives_a_killed_master() {
    let server = site().pool("request_terminate_timeout = 2").start();
    let mut held = server.hold();
    server.signal(Signal::SIGKILL);
    assert_eq!(held.connection.reply().status, 504);
    wait_until_gone(held.worker);
}

#[test]
fn the_log_settings_of_a_failed_reload_reach_no_worker() {
    let lines = "pm.max_children = 1\npm.max_requests = 1\naccess.log = {dir}/access.log";
    let mut server = site().pool(lines).script("boot.php", "touch('{dir}/tmp/booting'); sleep(100);").start();
    server.append_config(&pool(
        "new",
        "worker.kind = resident\nworker.script = {root}/boot.php\n[global]\nlog.format = json",
    ));
    server.signal(Signal::SIGUSR2);
    until("the trial is under way", || server.path("tmp/booting").exists());
    (0..3).for_each(|_| _ = server.worker_of("www"));
    until("all are logged", || server.read("access.log").lines().count() == 3);
    assert!(!server.read("access.log").contains('{'), "{}", server.read("access.log"));
}

/// A file system on a loop device, which can be made to hold up every write.
struct Disk(std::path::PathBuf);

impl Disk {
    fn run(&self, line: &str) -> bool {
        process::run(process::command("sh").args(["-c", line]).arg(&self.0)).code == Some(0)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.run("fsfreeze -u $0; umount -l $0");
    }
}

#[test]
fn a_log_on_a_stalled_disk_holds_up_nothing_else() {
    needs_root!();
    let folder = testbed::Scratch::default();
    let mount = || {
        Some(Disk(folder.path("disk"))).filter(|disk| {
            disk.run("mkdir $0 && truncate -s 16M $0.img && mkfs.ext4 -q $0.img && mount -o loop $0.img $0")
        })
    };
    let Some(disk) = mount() else { testbed::skip!("needs a loop device") };
    let log = folder.path("disk/access.log");
    let server = site().pool(&format!("access.log = {}", log.display())).start();
    // Dropped first, since a process that waits for the disk cannot be ended.
    let disk = disk;
    assert!(disk.run("fsfreeze -f $0"));
    let mut connection = server.connect();
    (0..200).for_each(|_| _ = server.worker_on(&mut connection));
    server.signal(Signal::SIGUSR1);
    server.wait_for_log("access log file re-opened");
    server.run(&["reload"]).success();
    server.worker_on(&mut connection);
    assert!(disk.run("fsfreeze -u $0"));
    until("every line is written", || std::fs::read_to_string(&log).unwrap().lines().count() == 201);
}
