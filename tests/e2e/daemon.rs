//! The daemon, its pid file and its commands.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use testbed::process::{self, is_alive};
use testbed::{Server, until};

use crate::site::*;

fn daemon() -> Server {
    let server = site().daemonize().start();
    assert!(server.wait().success());
    server
}

#[test]
fn the_daemon_is_detached_and_ready_when_its_launcher_exits() {
    let server = site().daemonize().spawn();
    assert!(server.wait().success());
    server.worker_of("www");
    let (pid, session) = (server.pid(), |pid| process::status_field(pid, "NSsid").unwrap());
    assert!(session(pid) != session(std::process::id()) && session(pid) != pid.to_string());
    assert!(process::open_files(pid)[..3].iter().all(|file| !file.ends_with("output.log")));
    assert_eq!(server.path("fpm.ctl").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_failed_start_gives_its_reason_and_leaves_no_files() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let on_taken_port = site().pool(&pool("api", &format!("listen = {address}")));
    let in_use = format!("[pool api] cannot listen on '{address}'");
    for (builder, reason, codes) in [
        (on_taken_port, &*in_use, [78, 70]),
        (site().pool("pm.max_chidren = 1"), "pm.max_children", [78, 78]),
        (site().pool(PRELOAD).file("tmp/broken", ""), "a broken preload", [70, 70]),
    ] {
        assert_fails(builder.run(&["-F", "-y", "{config}"]), codes[0], reason);
        assert_fails(builder.run(&["start", "-y", "{config}"]), codes[1], reason);
        assert!(["www.sock", "fpm.pid", "fpm.ctl"].iter().all(|name| !builder.scratch().path(name).exists()));
    }
}

#[test]
fn a_second_start_leaves_the_running_master_alone() {
    let mut server = daemon();
    let pid = server.pid();
    assert_fails(server.run(&["start"]), 70, "Another FPM instance seems to already listen");
    server.run(&["upgrade"]).success();
    server.reconfigure(&pool("other", ""));
    assert_fails(server.run(&["start"]), 70, &format!("Another FPM instance (pid {pid}) is running"));
    assert_eq!(server.read("fpm.pid"), pid.to_string());
    server.run(&["ping"]).success();
    server.worker_of("www");
}

#[test]
fn a_stale_pid_file_is_no_obstacle() {
    let server = site().file("fpm.pid", "4194303999").start();
    assert_eq!(server.read("fpm.pid"), server.pid().to_string());
}

#[test]
fn the_commands_wait_for_their_outcome() {
    let mut server = daemon();
    let first = server.pid();
    server.run(&["restart"]).success();
    let second = server.pid();
    assert!(second != first && is_alive(second));
    server.worker_of("www");

    server.run(&["upgrade"]).success();
    assert_eq!(server.pid(), second);

    server.append_config("pm.max_chidren = 1");
    assert_fails(server.run(&["restart"]), 78, "pm.max_children");
    server.worker_of("www");

    server.run(&["stop"]).success();
    assert!(server.address().connect().is_err());
    wait_until_gone(second);
    for command in ["stop", "reload", "upgrade"] {
        assert_fails(server.run(&[command]), 1, "cannot reach a running master");
    }
    server.reconfigure(&pool("www", ""));
    server.run(&["restart"]).success();
    server.worker_of("www");
}

#[test]
fn the_control_socket_can_be_put_elsewhere() {
    let server = site().global("control.socket = {dir}/tmp/control").start();
    server.run(&["reload"]).success();
    assert!(server.path("tmp/control").exists() && !server.path("fpm.ctl").exists());
}

#[test]
fn a_terminal_gets_a_table_of_pools() {
    let on_terminal = ["sh", "-c", r#"exec script -qec "$*" /dev/null"#, "sh"];
    let server = site().pool(&pool("api", "")).daemonize().wrapper(&on_terminal).start();
    assert!(server.wait().success());
    let has_row = |server: &Server, name: &str| {
        server.output().lines().any(|line| line.starts_with(name) && line.contains(&format!("/{name}.sock")))
    };
    until("the table is there", || has_row(&server, "www") && has_row(&server, "api"));
    server.worker_of("api");
    assert!(!has_row(&daemon(), "www"));
}

fn without_pid_file() -> testbed::ServerBuilder {
    let pool = "[www]\n{identity}\nlisten = {listen}\npm = static\npm.max_children = 1";
    crate::fpm().verbatim("fpm.conf", &format!("[global]\nerror_log = {{dir}}/error.log\n{pool}"))
}

#[test]
fn without_a_pid_file_commands_reach_the_master_of_their_own_configuration() {
    let (one, other) = (without_pid_file().start(), without_pid_file().start());
    for server in [&one, &other] {
        for command in ["ping", "reload", "upgrade", "ping"] {
            server.run(&[command]).success();
        }
        assert_eq!(server.status()["pid"], server.pid());
    }
    one.run(&["stop"]).success();
    assert!(one.wait().success());
    assert_fails(one.run(&["ping"]), 1, "cannot reach a running master");
    other.run(&["ping"]).success();
}

#[test]
fn a_control_socket_without_a_file_is_closed_to_other_users() {
    testbed::needs_root!();
    let server = without_pid_file().start();
    let sockets = testbed::process::open_files(server.pid());
    let table = std::fs::read_to_string("/proc/net/unix").unwrap();
    let mut entries = table.lines().filter_map(|line| line.rsplit_once(" @"));
    let inode = |fields: &str| format!("socket:[{}]", fields.rsplit(' ').next().unwrap());
    let (_, name) = entries.find(|(fields, _)| sockets.contains(&inode(fields).into())).unwrap();

    let ask = format!(
        r#"$master = stream_socket_client("unix://\0{name}") or exit(1);
        @fwrite($master, '{}' . "\n");
        echo 'heard: ', @stream_get_contents($master);"#,
        serde_json::json!(fpm::master::Command::Status { pool: None, json: true })
    );
    server.script("ask.php", &ask);
    assert_eq!(server.get("/ask.php").text(), "heard: ");
    let as_root = testbed::process::run(testbed::process::command("php").arg(server.path("www/ask.php")));
    assert!(as_root.success().stdout.contains("www"));
    testbed::process::run(testbed::process::command(crate::binary()).args(["ping", "--control", &format!("@{name}")]))
        .success();

    // Root of another container on the same network.
    let code = server.expand(&format!("chroot('{{dir}}/tmp'); {ask}"));
    let stranger = testbed::process::run(testbed::process::command("php").args(["-r", &code]));
    assert_eq!(stranger.success().stdout, "heard: ");
}
