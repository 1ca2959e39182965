//! A reload changes everything or nothing, and loses no request.

use std::fs;
use std::net::TcpListener;

use testbed::process::{self, is_alive};
use testbed::{Server, Signal, needs_root, until};

use crate::site::*;

#[test]
fn no_post_fails_or_runs_twice_across_reloads() {
    for builder in [site(), site().tcp().pool("pm = ondemand\npm.max_children = 3\npm.max_requests = 20")] {
        let server = builder.start();
        under_load(&server, |more_traffic| {
            for _ in 0..8 {
                server.run(&["reload"]).success();
                more_traffic();
            }
        });
        until("one manager is left", || server.managers().len() == 1);
    }
}

#[test]
fn the_log_has_the_lines_of_php_fpm_in_its_order() {
    let server = site().start();
    server.reload();
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success());
    let running = format!("fpm is running, pid {}", server.pid());
    let ready = [&running, "ready to handle connections", "systemd monitor interval set to 10000ms"];
    let reloading = ["Reloading in progress ...", "reloading: ", "using inherited socket fd="];
    let expected = [&ready[..], &reloading, &ready, &["Terminating ...", "exiting, bye-bye!"]].concat();
    let log = server.log();
    assert_eq!(log.lines().count(), expected.len(), "{log}");
    for (line, text) in log.lines().zip(expected) {
        assert!(line.contains(&format!("] NOTICE: {text}")), "{line} is not {text}");
    }
    assert!(log.contains(&format!(", \"{}\"\n", server.address())));
}

#[test]
fn hup_brings_in_new_code_and_php_ini() {
    let ini = "opcache.validate_timestamps = 0\nopcache.file_update_protection = 0\nprecision = ";
    let builder = site().file("php.ini", &format!("{ini}7")).flags(&["-c", "{dir}/php.ini"]);
    let server = builder.script("a.php", "echo 'old ', ini_get('precision');").start();
    assert_eq!(server.get("/a.php").ok(), "old 7");
    server.script("a.php", "echo 'new ', ini_get('precision');");
    server.write("php.ini", format!("{ini}9"));
    assert_eq!(server.get("/a.php").ok(), "old 7");
    server.signal(Signal::SIGHUP);
    until("the new code runs", || server.get("/a.php").ok() == "new 9");
}

/// Checks that a reload fails for `reason` and leaves no trace, and that a good one still works afterwards.
fn assert_refused(mut server: Server, pools: &str, reason: &str) {
    let (mut kept, held) = (server.kept(), server.hold());
    let pids = |server: &Server| server.processes().iter().map(|process| process.pid).collect::<Vec<_>>();
    let before = pids(&server);
    server.reconfigure(&(pool("www", "") + &pool("added", "") + pools));
    assert_fails(server.run(&["reload"]), 1, &server.expand(reason));
    server.wait_for_log("reload failed, and the previous configuration keeps serving");
    until("the same processes are left", || pids(&server) == before);
    assert!(!server.path("added.sock").exists());
    assert!(before.contains(&server.worker_on(&mut kept)));
    held.release(&server);

    server.reconfigure(&pool("www", ""));
    server.run(&["reload"]).success();
    assert!(!before.contains(&server.worker_on(&mut kept)));
    assert_eq!(server.status()["reloads"], serde_json::json!({"succeeded": 1, "failed": 1}));
}

#[test]
fn a_typo_leaves_the_old_generation_serving() {
    assert_refused(site().start(), "pm.max_chidren = 3", "pm.max_children");
}

#[test]
fn a_taken_port_leaves_the_old_generation_serving() {
    let server = site().start();
    let _taken = TcpListener::bind(("127.0.0.1", server.port())).unwrap();
    let reason = "[pool api] cannot listen on '127.0.0.1:{port}'";
    assert_refused(server, &pool("api", "listen = 127.0.0.1:{port}"), reason);
}

#[test]
fn a_php_that_fails_to_start_leaves_the_old_generation_serving() {
    for mode in ["static", "ondemand"] {
        let pools = pool("api", &format!("pm = {mode}\n{PRELOAD}"));
        assert_refused(site().file("tmp/broken", "").start(), &pools, "a broken preload");
    }
}

#[test]
fn a_worker_that_fails_to_start_leaves_the_old_generation_serving() {
    needs_root!();
    let server = site().file("private/file", "").start();
    server.chmod("private", 0o700);
    assert_refused(server, &pool("api", "chdir = {dir}/private"), "failed to chdir({dir}/private)");
}

#[test]
fn busy_workers_finish_beside_a_full_new_generation() {
    let server = site().start();
    let mut kept = server.kept();
    let (running, mut finished) = (server.hold(), server.hold_on(server.connect(), "finish"));
    assert_eq!(finished.connection.reply().status, 200);
    let (mut queued, old) = (server.queue(), [running.worker, finished.worker]);

    server.run(&["reload"]).success();
    assert!(!old.contains(&pid_in(&queued.reply())));
    assert!(!old.contains(&server.worker_on(&mut kept)));
    assert!(!old.contains(&server.worker_on(&mut finished.connection)));
    server.wait_for_workers("www", 4);

    finished.open_gate(&server);
    let mut connection = running.release(&server);
    old.into_iter().for_each(wait_until_gone);
    server.worker_on(&mut connection);
    until("the old manager is gone", || server.managers().len() == 1);
}

#[test]
fn an_endless_request_ends_after_the_drain_timeout() {
    let server = site().pool("pm.drain_timeout = 1s").start();
    let mut held = server.hold();
    server.reload();
    assert_eq!(held.connection.reply().status, 504);
    wait_until_gone(held.worker);
    server.wait_for_log(&format!("child {} is still busy after pm.drain_timeout", held.worker));
    until("the old manager is gone", || server.managers().len() == 1);
}

#[test]
fn a_removed_pool_serves_what_it_has_and_an_added_one_starts() {
    let mut server = site().ini(&pool("www", "")).start();
    let (held, mut queued) = (server.hold(), server.queue());
    server.reconfigure(&pool("added", ""));
    server.run(&["reload"]).success();
    assert!(!server.path("www.sock").exists());
    server.worker_of("added");
    assert!(held.release(&server).is_closed());
    pid_in(&queued.reply());
    until("only the added pool is left", || server.processes().len() == 4);
}

#[test]
fn a_renamed_pool_keeps_its_connections() {
    let mut server = site().start();
    let (mut kept, held) = (server.kept(), server.hold());
    server.reconfigure(&pool("renamed", "listen = {listen}"));
    server.run(&["reload"]).success();
    assert_eq!(server.workers("renamed"), [server.worker_on(&mut kept)]);
    held.release(&server);
    server.wait_for_workers("www", 0);
}

#[test]
fn a_pool_moves_to_another_address_and_back_while_it_is_busy() {
    let mut server = site().tcp().start();
    let held = server.hold();
    server.reconfigure(&pool("www", ""));
    server.run(&["reload"]).success();
    assert!(server.address().connect().is_err());
    server.worker_of("www");
    server.reconfigure(&pool("www", "listen = {listen}"));
    server.run(&["reload"]).success();
    assert_ne!(server.worker_on(&mut server.connect()), held.worker);
    held.release(&server);
    until("one generation is left", || server.processes().len() == 4);
}

#[test]
fn two_pools_swap_addresses() {
    let mut server = site().ini(&(pool("a", "") + &pool("b", ""))).start();
    server.reconfigure(&(pool("a", "listen = {dir}/b.sock") + &pool("b", "listen = {dir}/a.sock")));
    server.run(&["reload"]).success();
    assert_eq!(server.wait_for_workers("a", 1), [server.worker_of("b")]);
    assert_eq!(server.wait_for_workers("b", 1), [server.worker_of("a")]);
}

#[test]
fn a_pool_moves_to_another_user_with_its_socket() {
    use std::os::unix::fs::MetadataExt;
    needs_root!();
    let mut server = site().start();
    let (mut kept, held) = (server.kept(), server.hold());
    server.append_config("user = nobody\ngroup = nogroup\nlisten.owner = nobody\nlisten.mode = 0600");
    server.run(&["reload"]).success();
    assert!(process::status_field(server.worker_on(&mut kept), "Uid").unwrap().starts_with("65534"));
    let socket = server.path("www.sock").metadata().unwrap();
    assert_eq!((socket.uid(), socket.mode() & 0o777), (65534, 0o600));
    held.release(&server);
}

#[test]
fn a_reload_brings_back_a_deleted_socket() {
    let server = site().start();
    fs::remove_file(server.path("www.sock")).unwrap();
    server.reload();
    server.worker_of("www");
}

#[test]
fn an_address_that_overlaps_the_present_one_is_explained() {
    let mut server = site().tcp().start();
    server.append_config("listen = {port}");
    assert_fails(server.run(&["reload"]), 1, "a change to an overlapping address needs a restart");
    server.get("/pid.php").ok();
}

#[test]
fn a_removed_pool_ends_even_with_a_queue_behind_an_endless_request() {
    let mut server = site().global("process_control_timeout = 1s").ini(&pool("www", "pm.drain_timeout = 1s")).start();
    let (mut held, mut queued) = (server.hold(), server.queue());
    server.reconfigure(&pool("added", ""));
    server.reload();
    assert_eq!([queued.reply().status, held.connection.reply().status], [503, 504]);
    until("only the added pool is left", || server.processes().len() == 4);
}

#[test]
fn a_pool_in_use_is_not_switched_to_workers_that_cannot_start() {
    needs_root!();
    for (global, lines) in [("", "pm = ondemand"), ("process.max = 2", "")] {
        let mut server = site().global(global).pool(lines).file("private/file", "").start();
        let held = server.hold();
        server.chmod("private", 0o700);
        server.append_config("chdir = {dir}/private");
        assert_fails(server.run(&["reload"]), 1, "failed to chdir");
        server.worker_of("www");
        held.release(&server);
    }
}

#[test]
fn a_narrow_reload_leaves_other_tenants_alone() {
    let pools = |a: &str, b: &str| pool("a", &format!("{}\n{a}", tenant(1))) + &pool("b", b);
    let mut server = site().ini(&pools("", "")).script("env.php", "echo getenv('V');").start();
    let workers = |server: &Server| ["a", "b"].map(|name| server.worker_of(name));
    let variable = |server: &Server, name| server.connect_to(name).request(&server.request("/env.php")).ok();

    let first = workers(&server);
    server.reconfigure(&pools("env[V] = a", "env[V] = b"));
    assert_eq!(server.run(&["reload", "a"]).success().stdout, "reloaded pool a\n");
    let second = workers(&server);
    assert!(second[0] != first[0] && second[1] == first[1]);
    assert_eq!([variable(&server, "a"), variable(&server, "b")], ["a", ""]);

    server.run(&["reload", "--changed"]).success();
    let third = workers(&server);
    assert!(third[0] == second[0] && third[1] != second[1]);
    assert_eq!(variable(&server, "b"), "b");

    server.run(&["reload", "--changed"]).success();
    assert_eq!(workers(&server), third);
    assert_fails(server.run(&["reload", "c"]), 1, "there is no pool 'c'");

    server.reconfigure(&(pool("a", "") + &pool("c", "")));
    server.run(&["reload", "c"]).success();
    server.run(&["reload", "b"]).success();
    wait_until_gone(third[1]);
    server.worker_of("c");
    assert!(is_alive(third[0]));
}

#[test]
fn reloads_that_overlap_are_merged_and_see_the_last_change() {
    let mut server = site().pool(PRELOAD).start();
    server.write("tmp/slow", "");
    server.signal(Signal::SIGUSR2);
    until("the new PHP is starting", || server.path("tmp/starting").exists());
    server.append_config(&pool("added", ""));
    for signal in [Signal::SIGUSR2, Signal::SIGHUP].repeat(3) {
        server.signal(signal);
        server.run(&["ping"]).success();
        server.worker_of("www");
    }
    fs::remove_file(server.path("tmp/slow")).unwrap();
    until("both reloads are done", || server.status()["reloads"]["succeeded"] == 2);
    server.worker_of("added");
    server.run(&["stop"]).success();
    assert_eq!(server.log().matches("Reloading in progress").count(), 2);
}

#[test]
fn a_stop_ends_a_reload_that_is_under_way() {
    let server = site().pool(PRELOAD).start();
    server.write("tmp/slow", "");
    std::thread::scope(|scope| {
        let reload = scope.spawn(|| server.run(&["reload"]));
        until("the new PHP is starting", || server.path("tmp/starting").exists());
        let processes = server.processes();
        server.run(&["stop"]).success();
        assert_fails(reload.join().unwrap(), 1, "fpm is stopping");
        processes.iter().for_each(|process| wait_until_gone(process.pid));
    });
}
