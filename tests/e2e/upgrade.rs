//! Replacing the master's binary, and taking over from php-fpm.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use testbed::process::{self, is_alive};
use testbed::{Server, ServerBuilder, Signal, until};

use crate::binary;
use crate::site::*;

/// Starts the server by the name `{dir}/NAME`, a link that [`point`] can change.
fn through_link(builder: ServerBuilder, name: &str, target: &Path) -> ServerBuilder {
    symlink(target, builder.scratch().path(name)).unwrap();
    builder.wrapper(&["bash", "-c", r#"exec -a "$0" "$@""#, &format!("{{dir}}/{name}")])
}

fn point(server: &Server, name: &str, target: &Path) {
    fs::remove_file(server.path(name)).unwrap();
    symlink(target, server.path(name)).unwrap();
}

fn old_masters(server: &Server) -> usize {
    server.processes().iter().filter(|process| process.title().contains("old master")).count()
}

/// Builds the oldest release that this one must take over from. `None` in a checkout without its history.
fn first_release() -> Option<PathBuf> {
    const COMMIT: &str = "e3570a1";
    let script = r#"git -C "$0" cat-file -e "$1^{commit}" || exit 99
        mkdir -p "$2" && git -C "$0" archive "$1" | tar -x -C "$2" && cd "$2" && cargo build --locked --target-dir target"#;
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(COMMIT);
    // It needs the whole environment, and more time than the testbed gives a command.
    let mut build = std::process::Command::new("sh");
    let output = build.args(["-c", script, env!("CARGO_MANIFEST_DIR"), COMMIT]).arg(&directory).output().unwrap();
    let has_commit = output.status.code() != Some(99);
    assert!(output.status.success() || !has_commit, "{}", String::from_utf8_lossy(&output.stderr));
    has_commit.then(|| directory.join("target/debug/fpm"))
}

#[test]
fn an_upgrade_from_the_first_release_loses_no_request() {
    let Some(old) = first_release() else { testbed::skip!("needs the project's git history") };
    let builder = with_site(Server::builder(&old)).pool("pm.max_children = 4").pool(&pool("full", ""));
    let server = through_link(builder, "fpm", &old).start();
    let runs = |program: &Path| {
        fs::read_link(format!("/proc/{}/exe", server.pid())).unwrap() == program.canonicalize().unwrap()
    };
    assert!(runs(&old));
    let (mut kept, held) = ([(); 20].map(|()| server.kept()), server.hold_on(server.connect_to("full"), ""));
    let mut queued = [(); 50].map(|()| server.connect_to("full"));
    queued.iter_mut().for_each(|connection| connection.send(&server.request("/pid.php").keep_alive()));
    until("they are queued", || server.status()["pools"][1]["queue"] == 50);
    let (bytes, mut half_sent) = (server.request("/pid.php").encode(), server.connect());
    under_load(&server, |_| {
        half_sent.write(&bytes[..40]).unwrap();
        point(&server, "fpm", &binary());
        assert_eq!(server.run(&["upgrade"]).success().stdout, "upgraded\n");
        half_sent.write(&bytes[40..]).unwrap();
        pid_in(&half_sent.reply());
    });
    assert!(runs(&binary()));
    queued.iter_mut().for_each(|connection| assert_ne!(pid_in(&connection.reply()), held.worker));
    let mut released = held.release(&server);
    until("the old master has gone", || old_masters(&server) == 0);
    kept.iter_mut().chain(&mut queued).chain([&mut released]).for_each(|connection| _ = server.worker_on(connection));
}

#[test]
fn no_post_fails_or_runs_twice_across_upgrades() {
    for builder in [site(), site().tcp()] {
        let server = builder.start();
        let (pid, mut kept) = (server.pid(), server.kept());
        under_load(&server, |more_traffic| {
            for _ in 0..4 {
                assert_eq!(server.run(&["upgrade"]).success().stdout, "upgraded\n");
                more_traffic();
            }
            until("one generation is left", || server.processes().len() == 5);
        });
        server.worker_on(&mut kept);
        assert_eq!(server.read("fpm.pid"), pid.to_string());
        assert_eq!(server.status()["pid"], pid);
    }
}

#[test]
fn long_requests_outlast_two_upgrades_and_keep_their_connections() {
    let server = site().pool("pm.max_children = 3").start();
    let mut idle = server.kept();
    let first = server.hold_on(server.kept(), "");
    server.run(&["upgrade"]).success();
    let second = server.hold_on(server.kept(), "");
    server.run(&["upgrade"]).success();
    server.wait_for_workers("www", 3 + 2);
    server.worker_on(&mut idle);

    let mut connections = [second, first].map(|held| held.release(&server));
    until("the old masters are gone", || server.processes().len() == 3 + 3);
    connections.iter_mut().for_each(|connection| _ = server.worker_on(connection));
}

#[test]
fn queued_and_half_sent_requests_go_to_the_new_master() {
    let server = site().pool("pm.max_children = 1").start();
    let (bytes, mut half_sent) = (server.request("/pid.php").encode(), server.connect());
    half_sent.write(&bytes[..40]).unwrap();
    let (held, mut queued) = (server.hold(), server.queue());
    server.run(&["upgrade"]).success();
    half_sent.write(&bytes[40..]).unwrap();
    assert_ne!(pid_in(&half_sent.reply()), held.worker);
    assert_ne!(pid_in(&queued.reply()), held.worker);
    held.release(&server);
}

#[test]
fn an_upgrade_that_removes_a_pool_serves_what_that_has() {
    let mut server = site().pool("pm.max_children = 1").start();
    let (held, mut queued) = (server.hold(), server.queue());
    server.reconfigure(&pool("added", ""));
    server.run(&["upgrade"]).success();
    wait_until_refused(server.address());
    held.release(&server);
    pid_in(&queued.reply());
    until("only the added pool is left", || server.processes().len() == 4);
    assert!(!server.path("www.sock").exists());
}

#[test]
fn a_stop_waits_for_the_old_master_too() {
    let server = site().start();
    let held = server.hold();
    server.run(&["upgrade"]).success();
    server.processes().iter().for_each(|process| signal_if_there(process.pid, Signal::SIGTERM));
    wait_until_refused(server.address());
    assert_eq!(server.exit_status(), None);
    held.release(&server);
    assert!(server.wait().success());
}

#[test]
fn an_endless_request_does_not_pin_the_old_master() {
    let server = site().pool("pm.drain_timeout = 1s").start();
    let mut held = server.hold();
    server.run(&["upgrade"]).success();
    assert!(held.connection.reply().status >= 503);
    until("the old master is gone", || old_masters(&server) == 0 && !is_alive(held.worker));
}

#[test]
fn a_broken_or_foreign_binary_is_refused() {
    let mut server = through_link(site(), "fpm", &binary()).executable("garbage", "\x7fELF").start();
    let worker = server.workers("www");
    for (target, reason) in [
        (server.path("missing"), "cannot be run"),
        (server.path("garbage"), "/fpm "),
        ("/bin/false".into(), "failed its configuration test"),
        ("/bin/true".into(), "is not a version of fpm that can take over"),
        (testbed::oracle(), "/fpm "),
    ] {
        point(&server, "fpm", &target);
        assert_fails(server.run(&["upgrade"]), 1, reason);
    }
    point(&server, "fpm", &binary());
    server.append_config("pm.max_chidren = 3");
    assert_fails(server.run(&["upgrade"]), 1, "pm.max_children");
    assert_eq!(server.workers("www"), worker);
    server.worker_of("www");
}

/// The configuration test binds nothing, so a taken port shows only after the exec.
fn fail_after_exec(server: &mut Server) {
    let _taken = TcpListener::bind(("127.0.0.1", server.port())).unwrap();
    server.reconfigure(&(pool("www", "") + &pool("api", "listen = 127.0.0.1:{port}")));
    assert_fails(server.run(&["upgrade"]), 1, "Address already in use");
    server.reconfigure(&pool("www", ""));
}

#[test]
fn the_old_master_serves_on_if_the_new_one_fails_after_the_exec() {
    let mut server = site().start();
    let (mut kept, held, workers) = (server.kept(), server.hold(), server.workers("www"));
    for _ in 0..2 {
        fail_after_exec(&mut server);
        assert!(workers.contains(&server.worker_on(&mut kept)));
        assert!(workers.contains(&server.worker_of("www")));
        assert_eq!(server.status()["pid"].to_string(), server.read("fpm.pid"));
    }
    server.reload();
    server.run(&["upgrade"]).success();
    assert!(!workers.contains(&server.worker_on(&mut kept)));
    server.signal(Signal::SIGTERM);
    wait_until_refused(server.address());
    held.release(&server);
    assert!(server.wait().success());
    assert!(!server.path("fpm.pid").exists());
}

#[test]
fn term_to_every_process_still_drains_after_a_failed_upgrade() {
    let mut server = site().start();
    fail_after_exec(&mut server);
    server.run(&["upgrade"]).success();
    let held = server.hold();
    process::signal(server.read("fpm.pid").parse().unwrap(), Signal::SIGTERM);
    server.wait_for_log("Terminating ...");
    server.signal(Signal::SIGTERM);
    assert_not_spinning(&server);
    held.release(&server);
    assert!(server.wait().success());
}

#[test]
fn php_fpm_reloads_into_fpm_with_its_sockets() {
    let builder = with_site(Server::builder(testbed::oracle())).tcp().pool(&(pool("unix", "") + &pool("gone", "")));
    let mut server = through_link(builder, "php-fpm", &testbed::oracle()).start();
    point(&server, "php-fpm", &binary());
    server.reconfigure(&(pool("www", "listen = {listen}") + &pool("unix", "")));

    // These wait in the backlog of php-fpm's sockets, so they are answered only if fpm takes those over.
    let workers = [server.workers("www"), server.workers("unix")].concat();
    workers.iter().for_each(|&worker| process::signal(worker, Signal::SIGSTOP));
    until("they have stopped", || workers.iter().all(|&pid| process::Process::find(pid).unwrap().state == 'T'));
    let mut waiting = [server.connect(), server.connect_to("unix")];
    waiting.iter_mut().for_each(|connection| connection.send(&server.request("/pid.php")));
    server.reload();
    waiting.iter_mut().for_each(|connection| assert!(!workers.contains(&pid_in(&connection.reply()))));
    assert_eq!(server.log().matches("using inherited socket").count(), 2);
    assert!(!server.path("gone.sock").exists());
    assert_eq!(server.managers().len(), 1);
}
