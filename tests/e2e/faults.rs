//! Crashes, timeouts, stalled peers, and a system that runs out of something.

use std::fs;

use testbed::fastcgi::{Record, STDIN, STDOUT, stream};
use testbed::process::{self, is_alive};
use testbed::{Nginx, Server, Signal, needs_root, until, until_some};

use crate::site::*;

#[test]
fn a_crash_gives_502_on_new_kept_and_handed_connections() {
    let server = site().pool("pm.max_children = 1").start();
    let handed = || {
        let (mut connection, (gate, request)) = (server.connect(), gate_request(&server.root(), ""));
        let first = server.hold();
        connection = server.queue_on(connection, "/pid.php");
        first.release(&server);
        connection.reply();
        Held::new(&server, connection, (gate, request))
    };
    let ways: [&dyn Fn() -> Held; 3] = [&|| server.hold(), &|| server.hold_on(server.kept(), ""), &handed];
    for hold in ways {
        let mut held = hold();
        let mut queued = server.queue();
        process::signal(held.worker, Signal::SIGSEGV);
        assert_eq!(held.connection.reply().status, 502);
        assert_ne!(pid_in(&queued.reply()), held.worker);
        server.wait_for_log(&format!("WARNING: [pool www] child {} exited on signal 11 (SIGSEGV", held.worker));
    }
}

#[test]
fn a_request_that_came_during_an_early_reply_outlives_that_worker() {
    let lingering = "; fastcgi_finish_request(); touch(\"$gate.finished\");
        while (!file_exists(\"$gate.end\")) usleep(5000);";
    for is_killed in [true, false] {
        let builder = site().pool("pm.max_children = 2\npm.max_requests = 1");
        let server = builder.script("hold.php", &[HOLD, lingering].concat()).start();
        let (kept, (gate, request)) = (server.kept(), gate_request(&server.root(), ""));
        until("both workers wait", || server.status()["pools"][0]["idle"] == 2);
        let mut first = Held::new(&server, kept, (gate.clone(), request));
        // The other worker spends the event of this request before it takes its own.
        first.connection.send(&server.request("/pid.php").keep_alive());
        let _other = server.hold();

        process::signal(server.pid(), Signal::SIGSTOP);
        let worker = first.worker;
        let mut connection = first.release(&server);
        until("the worker has let go", || server.path(&format!("{gate}.finished")).exists());
        if is_killed {
            process::signal(worker, Signal::SIGKILL);
        }
        server.write(&format!("{gate}.end"), "");
        until("the worker has gone", || !is_alive(worker));
        process::signal(server.pid(), Signal::SIGCONT);
        assert_ne!(pid_in(&connection.reply()), worker);
    }
}

#[test]
fn a_stack_overflow_reaches_nginx_as_502_and_runs_once() {
    let code = "file_put_contents('{dir}/tmp/runs', 'x', FILE_APPEND);
        for ($i = 0; $i < 300000; $i++) { $outer = new stdClass; $outer->inner = $list ?? null; $list = $outer; }
        unset($outer, $list);";
    let server = site().pool("php_admin_value[memory_limit] = 1G").script("crash.php", code).start();
    let nginx = Nginx::builder(&server).keep_alive(2).start();
    for runs in ["x", "xx"] {
        nginx.get("/pid.php").ok();
        assert_eq!(nginx.post("/crash.php", "text/plain", "body").status, 502);
        assert_eq!(server.read("tmp/runs"), runs);
    }
    nginx.get("/pid.php").ok();
    assert_eq!(nginx.log().matches("[error]").count(), 0, "{}", nginx.log());
}

#[test]
fn a_crash_after_output_closes_the_connection() {
    let server = site().start();
    for connection in [server.connect(), server.kept()] {
        let mut held = server.hold_on(connection, "flush");
        process::signal(held.worker, Signal::SIGSEGV);
        let records = held.connection.records().unwrap();
        assert!(stream(&records, STDOUT).ends_with(b"begun") && records.iter().all(|record| record.kind == STDOUT));
    }
}

#[test]
fn a_killed_worker_ends_its_own_request_alone() {
    let server = site().start();
    let mut idle = server.kept();
    for is_kept in [false, true] {
        let other = server.hold();
        let mut held = server.hold_on(if is_kept { server.kept() } else { server.connect() }, "");
        process::signal(held.worker, Signal::SIGKILL);
        match held.connection.try_reply() {
            Ok(reply) => assert_eq!(reply.status, 502),
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof),
        }
        server.worker_on(&mut idle);
        other.release(&server);
    }
}

#[test]
fn the_terminate_timeout_gives_504_and_ends_subprocesses() {
    let builder = site().pool("request_terminate_timeout = 2s");
    let server = builder.script("a.php", "exec('echo $$ > {dir}/tmp/child; exec sleep 300');").start();
    assert_eq!(Nginx::builder(&server).keep_alive(2).start().get("/a.php").status, 504);
    wait_until_gone(server.read("tmp/child").trim().parse().unwrap());
    server.wait_for_log("(request: \"GET /a.php\") execution timed out (");
    server.worker_of("www");
}

#[test]
fn an_emergency_restart_renews_only_the_failing_tenant() {
    let builder = site().global("emergency_restart_threshold = 2\nemergency_restart_interval = 1m");
    let server = builder.pool(&pool("other", &tenant(1))).start();
    let (other, manager) = (server.worker_of("other"), parent_of(server.worker_of("www")));
    for _ in 0..2 {
        assert!(is_alive(manager));
        let held = server.hold();
        process::signal(held.worker, Signal::SIGSEGV);
        wait_until_gone(held.worker);
    }
    server.wait_for_log("failed processes threshold (2 in 60 sec) is reached, initiating reload");
    wait_until_gone(manager);
    server.worker_of("www");
    assert_eq!(server.worker_of("other"), other);
}

#[test]
fn a_killed_manager_is_replaced_and_costs_no_request() {
    let server = site().start();
    let held = server.hold();
    under_load(&server, |more_traffic| {
        for _ in 0..2 {
            let manager = server.managers()[0];
            process::signal(manager, Signal::SIGKILL);
            let is_new = |worker: &&u32| process::Process::find(**worker).is_some_and(|it| it.parent != server.pid());
            wait_until_gone(manager);
            until("a new manager has its workers", || server.workers("www").iter().filter(is_new).count() == 2);
            more_traffic();
        }
    });
    held.release(&server);
    until("one generation is left", || server.processes().len() == 5);
}

#[test]
fn a_stopped_manager_does_not_keep_workers_from_being_replaced() {
    let server = site().pool("pm.max_children = 1").start();
    let worker = server.worker_of("www");
    process::signal(parent_of(worker), Signal::SIGSTOP);
    process::signal(worker, Signal::SIGKILL);
    server.wait_for_log(&format!("child {worker} exited on signal 9"));
    assert_ne!(server.worker_of("www"), worker);
}

#[test]
fn a_manager_that_keeps_failing_is_retried_slowly_and_recovers() {
    let server = site().pool(PRELOAD).start();
    server.write("tmp/broken", "");
    server.processes()[1..].iter().for_each(|process| signal_if_there(process.pid, Signal::SIGKILL));
    server.wait_for_log("workers keep failing to start");
    assert!(server.log().contains("a broken preload"));
    assert_eq!(server.get("/pid.php").status, 503);
    fs::remove_file(server.path("tmp/broken")).unwrap();
    until("the pool serves again", || server.get("/pid.php").status == 200);
}

/// Kills the pool's only worker while no other can start, and checks that the pool recovers once one can.
fn assert_recovers(server: &Server, reason: &str, set_broken: impl Fn(bool)) {
    let worker = server.worker_of("www");
    set_broken(true);
    process::signal(worker, Signal::SIGKILL);
    server.wait_for_log(reason);
    let mut connection = server.connect();
    connection.send(&server.request("/pid.php"));
    assert_not_spinning(server);
    set_broken(false);
    assert!([200, 503].contains(&connection.reply().status));
    until("the pool serves again", || server.get("/pid.php").status == 200);
    assert!(server.log().lines().count() < 40);
}

fn one_worker() -> Server {
    site().pool("pm.max_children = 1").start()
}

/// Sets a soft limit, as the process's own user.
fn set_limit(pid: u32, limit: &str) {
    let id = |field| process::status_field(pid, field).unwrap().split('\t').next().unwrap().parse().unwrap();
    let mut command = process::command("prlimit");
    std::os::unix::process::CommandExt::uid(&mut command, id("Uid"));
    std::os::unix::process::CommandExt::gid(&mut command, id("Gid"));
    process::run(command.args([format!("--pid={pid}"), format!("--{limit}:")])).success();
}

#[test]
fn a_worker_that_keeps_failing_is_retried_without_spinning() {
    let server = site().file("home/file", "").pool("pm.max_children = 1\nchdir = {dir}/home").start();
    assert_recovers(&server, "failed to chdir", |broken| server.chmod("home", if broken { 0 } else { 0o755 }));
}

#[test]
fn a_failed_fork_is_retried_without_spinning() {
    let server = one_worker();
    let manager = server.managers()[0];
    let limits = process::proc_file(manager, "limits");
    let usual = limits.split("Max processes").nth(1).unwrap().split_whitespace().next().unwrap();
    let set_broken = |broken| set_limit(manager, &format!("nproc={}", if broken { "1" } else { usual }));
    assert_recovers(&server, "fork() failed: Resource temporarily unavailable", set_broken);
}

#[test]
fn a_master_without_free_descriptors_retries_without_spinning() {
    let server = one_worker();
    let set_broken = |broken| set_limit(server.pid(), if broken { "nofile=12" } else { "nofile=1024" });
    assert_recovers(&server, "Too many open files", set_broken);
}

#[test]
fn more_connections_than_descriptors_leave_room_for_requests_and_reloads() {
    let server = site().wrapper(&["prlimit", "--nofile=128"]).start();
    let _silent: Vec<_> = (0..300).map(|_| server.connect()).collect();
    server.wait_for_log("too many connections for the descriptor limit");
    server.run(&["reload"]).success();
    server.worker_of("www");
    assert_not_spinning(&server);
}

#[test]
fn a_full_disk_costs_log_lines_and_nothing_else() {
    needs_root!();
    let mount = r#"mount -t tmpfs -o size=64k tmpfs {dir}/disk && exec "$@""#;
    let builder = site().file("disk/file", "").wrapper(&["unshare", "--mount", "sh", "-c", mount, "sh"]);
    let server = builder.global("error_log = {dir}/disk/error.log").pool("access.log = {dir}/disk/access.log").start();
    let inside = |name: &str| format!("/proc/{}/root{}/disk/{name}", server.pid(), server.dir().display());
    fs::write(inside("filler"), [0; 1 << 17]).unwrap_err();
    (0..20).for_each(|_| _ = server.worker_of("www"));
    server.run(&["reload"]).success();
    assert_not_spinning(&server);
    fs::remove_file(inside("filler")).unwrap();
    server.get("/pid.php?later").ok();
    until("the log is written again", || fs::read_to_string(inside("access.log")).unwrap().contains("/pid.php"));
    assert!(fs::read_to_string(inside("error.log")).unwrap().contains("No space left on device"));
}

#[test]
fn a_peer_without_a_whole_head_holds_no_worker_and_meets_a_deadline() {
    let server = one_worker();
    let (mut idle, silent, mut partial) = (server.kept(), server.connect(), [server.connect(), server.kept()]);
    partial.iter_mut().for_each(|connection| connection.write(&server.request("/pid.php").encode()[..40]).unwrap());
    let held = server.hold();
    assert!(partial.into_iter().chain([silent]).all(|mut connection| connection.is_closed()));
    server.wait_for_log("request head did not come in time");
    held.release(&server);
    server.worker_on(&mut idle);
}

#[test]
fn a_peer_that_stalls_in_a_body_or_a_reply_is_dropped() {
    let builder = site().pool("pm.max_children = 1\nrequest_stall_timeout = 1s");
    let server = builder.script("flood.php", "touch('{dir}/tmp/flood'); for (;;) echo str_repeat('x', 65536);").start();

    let mut sender = server.connect();
    sender.send_records(&server.request("/once.php").post("text/plain", [b'x'; 100]).keep_alive().head());
    sender.send_records(&[Record::new(STDIN, 1, "part")]);
    while sender.record().unwrap().is_some() {}

    let mut reader = server.connect();
    reader.send(&server.request("/flood.php"));
    until_some("the reply begins", || server.path("tmp/flood").metadata().ok());
    server.worker_of("www");
}
