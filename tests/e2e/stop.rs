//! Every way to stop, and a master that is killed.

use testbed::process::{self, Process};
use testbed::{Server, Signal, needs_root, until};

use crate::site::*;

/// Checks that `stop` lets running, finishing, queued and kept requests end well, and leaves nothing behind.
fn assert_drains(server: Server, stop: impl FnOnce(&Server) + Send) {
    let (mut idle, kept) = (server.kept(), server.kept());
    let (running, finishing) = (server.hold(), server.hold_on(server.connect(), "finish"));
    let mut queued = [server.queue(), server.queue_on(kept, "/pid.php")];
    let processes = server.processes();
    std::thread::scope(|scope| {
        scope.spawn(|| stop(&server));
        wait_until_refused(server.address());
        assert!(idle.is_closed());
        running.release(&server);
        queued.iter_mut().for_each(|connection| _ = pid_in(&connection.reply()));
        assert!(queued.iter_mut().all(|connection| connection.is_closed()));
        assert_eq!(server.exit_status(), None);
        finishing.open_gate(&server);
    });
    assert!(server.wait().success());
    until("every process is gone", || !processes.iter().any(Process::is_alive));
    assert!(["www.sock", "fpm.pid", "fpm.ctl"].iter().all(|name| !server.path(name).exists()));
    assert!(server.log().ends_with("NOTICE: exiting, bye-bye!\n") && !server.log().contains("WARNING"));
}

#[test]
fn term_drains() {
    assert_drains(site().tcp().start(), |server| server.signal(Signal::SIGTERM));
}

#[test]
fn quit_drains() {
    assert_drains(site().start(), |server| {
        server.signal(Signal::SIGQUIT);
        server.wait_for_log("NOTICE: Finishing ...");
    });
}

#[test]
fn the_stop_command_drains_and_waits() {
    assert_drains(site().start(), |server| {
        assert_eq!(server.run(&["stop"]).success().stdout, "stopped\n");
        assert!(!server.path("fpm.pid").exists());
    });
}

#[test]
fn term_to_every_process_drains() {
    assert_drains(site().start(), |server| {
        server.processes().iter().rev().for_each(|process| process::signal(process.pid, Signal::SIGTERM));
    });
}

#[test]
fn a_stop_does_not_cut_a_sleep_short() {
    let builder = site().pool("pm.drain_timeout = 1s");
    let server = builder.script("a.php", "touch('{dir}/tmp/asleep'); echo sleep(2);").start();
    let mut connection = server.connect();
    connection.send(&server.request("/a.php"));
    until("the script sleeps", || server.path("tmp/asleep").exists());
    server.processes().iter().for_each(|process| signal_if_there(process.pid, Signal::SIGTERM));
    assert_eq!(connection.reply().ok(), "0");
    assert!(server.wait().success());
}

#[test]
fn a_kept_connection_is_served_while_it_is_in_use() {
    let server = site().start();
    let held = server.hold();
    server.signal(Signal::SIGTERM);
    wait_until_refused(server.address());
    let mut connection = held.release(&server);
    (0..20).for_each(|_| _ = server.worker_on(&mut connection));
    assert!(connection.is_closed());
    assert!(server.wait().success());
}

/// Checks that after `stop` every request gets a 503, and that not even a subprocess that ignores TERM is left.
fn assert_cuts_off(global: &str, stop: impl FnOnce(&Server)) {
    let stubborn = r#"exec("trap '' TERM; touch {dir}/tmp/begun; sleep 300");"#;
    let server = site().global(global).script("stubborn.php", stubborn).start();
    let mut connection = server.connect();
    connection.send(&server.request("/stubborn.php"));
    until("the subprocess runs", || server.path("tmp/begun").exists());
    let (held, queued, processes) = (server.hold(), server.queue(), server.processes());
    stop(&server);
    assert_eq!([connection, held.connection, queued].map(|mut connection| connection.reply().status), [503; 3]);
    assert!(server.wait().success());
    until("every process is gone", || !processes.iter().any(Process::is_alive));
}

#[test]
fn the_timeout_ends_a_drain() {
    assert_cuts_off("process_control_timeout = 1s", |server| server.signal(Signal::SIGQUIT));
}

#[test]
fn an_interrupt_stops_at_once() {
    assert_cuts_off("process_control_timeout = 1h", |server| server.signal(Signal::SIGINT));
}

#[test]
fn a_second_term_stops_at_once() {
    assert_cuts_off("process_control_timeout = 1h", |server| {
        server.signal(Signal::SIGTERM);
        server.wait_for_log("Terminating ...");
        server.signal(Signal::SIGTERM);
    });
}

#[test]
fn stopped_workers_do_not_hold_up_a_stop() {
    let server = site().global("process_control_timeout = 1s").start();
    let processes = server.processes();
    processes[1..].iter().for_each(|process| process::signal(process.pid, Signal::SIGSTOP));
    server.run(&["stop"]).success();
    until("every process is gone", || !processes.iter().any(Process::is_alive));
}

#[test]
fn a_stop_during_the_start_leaves_nothing_behind() {
    let server = site().pool(PRELOAD).file("tmp/slow", "").spawn();
    until("PHP is starting", || server.path("tmp/starting").exists());
    let processes = server.processes();
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success());
    until("every process is gone", || !processes.iter().any(Process::is_alive));
    assert!(!server.path("www.sock").exists() && !server.path("fpm.pid").exists());
}

#[test]
fn after_a_killed_master_requests_finish_and_the_next_start_succeeds() {
    for builder in [site(), site().tcp()] {
        let mut server = builder.start();
        let (mut idle, held, processes) = (server.kept(), server.hold(), server.processes());
        server.signal(Signal::SIGKILL);
        server.wait();
        server.start_again();
        server.worker_on(&mut server.connect());
        held.release(&server);
        until("the old processes are gone", || !processes.iter().any(Process::is_alive));
        assert!(idle.is_closed());
        server.run(&["stop"]).success();
    }
}

#[test]
fn as_pid_1_it_reaps_orphans_upgrades_and_stops() {
    needs_root!();
    let builder = site().wrapper(&["unshare", "--pid", "--fork", "--mount-proc"]);
    let server = builder.script("orphan.php", "echo exec('sleep 0.1 > /dev/null & echo $!');").start();
    let master = server.processes()[1].pid;
    assert_eq!(server.read("fpm.pid"), "1");
    let orphan = format!("/proc/{master}/root/proc/{}", pid_in(&server.get("/orphan.php")));
    until("the orphan is reaped", || !std::path::Path::new(&orphan).exists());
    server.run(&["upgrade"]).success();
    let held = server.hold();
    process::signal(master, Signal::SIGTERM);
    wait_until_refused(server.address());
    held.release(&server);
    assert!(server.wait().success());
}

#[test]
fn a_refused_body_that_stalls_does_not_hold_up_a_stop() {
    let server = site().global("process_control_timeout = 1h").start();
    let request = server.request("/pid.php").param("REQUEST_METHOD", "PUT").param("CONTENT_LENGTH", "1000000").encode();
    let mut connection = server.connect();
    // Without the record that ends the body.
    connection.write(&request[..request.len() - 8]).unwrap();
    connection.reply().ok();
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success());
}
