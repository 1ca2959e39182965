//! Pools: their listeners, users, process managers and output.

use std::net::{Ipv6Addr, TcpListener};

use testbed::process::{self, is_alive};
use testbed::{Address, Connection, Nginx, Server, Signal, free_port, needs_root, skip, until};

use crate::site::*;

#[test]
fn pools_listen_on_unix_ipv4_and_ipv6() {
    if TcpListener::bind("[::1]:0").is_err() {
        skip!("needs IPv6");
    }
    let [v4, v6] = [Address::loopback(free_port()), Address::Tcp((Ipv6Addr::LOCALHOST, free_port()).into())];
    let pools = pool("unix", "") + &pool("v4", &format!("listen = {v4}")) + &pool("v6", &format!("listen = {v6}"));
    let server = site().ini(&pools).start();
    for (name, address) in [("unix", server.socket("unix.sock")), ("v4", v4), ("v6", v6)] {
        let nginx = Nginx::builder_for(server.root(), &address).keep_alive(2).start();
        assert_eq!(server.workers(name), [pid_in(&nginx.get("/pid.php"))]);
    }
}

#[test]
fn only_allowed_clients_are_served() {
    let mut server = site().tcp().pool("listen.allowed_clients = 127.0.0.2").start();
    assert!(server.request("/pid.php").send_to(server.address()).is_err());
    server.wait_for_log("Connection disallowed: IP address '127.0.0.1' has been dropped.");
    server.append_config("listen.allowed_clients = 127.0.0.1");
    server.reload();
    server.get("/pid.php").ok();
}

#[test]
fn pools_of_different_users_share_no_rights_variables_or_opcache() {
    needs_root!();
    let cached = "echo getenv('V'), (int) opcache_is_script_cached('{root}/pid.php');";
    let pools = pool("a", "env[V] = a") + &pool("b", "") + &pool("c", "user = nobody\ngroup = nogroup\nenv[V] = c");
    let builder = site().flags(&["-d", "opcache.file_update_protection=0"]).env("V", "master");
    let server = builder.ini(&pools).script("cached.php", cached).start();
    server.worker_of("a");
    let replies = ["a", "b", "c"].map(|name| server.connect_to(name).request(&server.request("/cached.php")).ok());
    assert_eq!(replies, ["a1", "1", "c0"]);
    let worker = server.worker_of("c");
    for pid in [worker, parent_of(worker)] {
        let field = |name| process::status_field(pid, name).unwrap();
        assert_eq!([field("Uid"), field("Gid")], ["65534\t65534\t65534\t65534"; 2]);
        assert_eq!([field("Groups"), field("CapEff")], ["65534", "0000000000000000"]);
    }
}

fn hold_all(server: &Server, count: usize) -> Vec<Held> {
    (0..count).map(|_| server.hold()).collect()
}

#[test]
fn a_dynamic_pool_grows_to_its_limit_and_shrinks_to_its_spares() {
    let spares = "pm.start_servers = 1\npm.min_spare_servers = 1\npm.max_spare_servers = 2";
    let server = site().pool(&format!("pm = dynamic\npm.max_children = 6\n{spares}")).start();
    assert_eq!(server.workers("www").len(), 1);
    let mut held = hold_all(&server, 1);
    server.wait_for_workers("www", 2);
    held.extend(hold_all(&server, 5));
    let mut queued = server.queue();
    server.wait_for_log("server reached pm.max_children setting (6)");
    assert_eq!(server.workers("www").len(), 6);
    held.into_iter().for_each(|held| drop(held.release(&server)));
    pid_in(&queued.reply());
    until("the surplus goes under light traffic", || {
        server.worker_on(&mut queued) > 0 && server.workers("www").len() == 2
    });
}

#[test]
fn an_ondemand_pool_has_workers_only_for_requests() {
    let server = site().pool("pm = ondemand\npm.max_children = 4\npm.process_idle_timeout = 1s").start();
    let _silent = server.connect();
    until("only the master and the template are left", || server.processes().len() == 2);
    let held = hold_all(&server, 3);
    assert_eq!(server.workers("www").len(), 3);
    let mut kept: Vec<_> = held.into_iter().map(|held| held.release(&server)).collect();
    server.wait_for_workers("www", 0);
    kept.iter_mut().for_each(|connection| _ = server.worker_on(connection));
}

#[test]
fn a_dead_worker_is_replaced_without_a_request() {
    let server = site().start();
    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGQUIT] {
        let worker = server.worker_of("www");
        process::signal(worker, signal);
        until("it is replaced", || !is_alive(worker) && server.workers("www").len() == 2);
        server.wait_for_log(&format!("[pool www] child {worker} exited "));
    }
    until("the replacements are logged", || server.log().matches(" started\n").count() == 3);
}

#[test]
fn idle_connections_hold_no_worker_and_a_slow_request_delays_no_other() {
    let server = site().start();
    let mut kept: Vec<_> = (0..10).map(|_| server.kept()).collect();
    let held = server.hold_on(kept.pop().unwrap(), "");
    kept.iter_mut().for_each(|connection| assert_ne!(server.worker_on(connection), held.worker));
    held.release(&server);
}

#[test]
fn an_idle_server_does_not_poll() {
    let server = site().start();
    let _kept = server.kept();
    let wakings = || -> u64 {
        let of = |pid| process::status_field(pid, "voluntary_ctxt_switches").unwrap().parse::<u64>().unwrap();
        server.processes().iter().map(|process| of(process.pid)).sum()
    };
    let before = wakings();
    assert_not_spinning(&server);
    assert!(wakings() - before < 30);
}

#[test]
fn worker_output_is_logged_by_the_line() {
    let code = r#"file_put_contents('php://stdout', "out\n"); file_put_contents('php://stderr', "one\ntwo"); echo getmypid();"#;
    let server = site().pool("catch_workers_output = yes").pool(&pool("quiet", "")).script("a.php", code).start();
    server.connect_to("quiet").request(&server.request("/a.php")).ok();
    let pid = pid_in(&server.get("/a.php"));
    for (stream, text) in [("stdout", "out"), ("stderr", "one"), ("stderr", "two")] {
        server.wait_for_log(&format!("WARNING: [pool www] child {pid} said into {stream}: \"{text}\"\n"));
    }
    assert!(!server.log().contains("[pool quiet]"));
}

#[test]
fn subprocesses_inherit_no_descriptors_or_blocked_signals() {
    let code = r#"
        $look = ['ls', '/proc/self/fd'];
        $mask = ['grep', 'SigBlk', '/proc/self/status'];
        foreach ([$look, $mask] as $words) {
            echo shell_exec('exec ' . join(' ', $words));
            $process = proc_open($words, [1 => ['pipe', 'w']], $pipes);
            echo stream_get_contents($pipes[1]);
            proc_close($process);
        }"#;
    let lines = "pm.max_children = 1\naccess.log = {dir}/access.log\ncatch_workers_output = yes\npm.max_memory = 1G";
    // A script that opcache has not taken is open in PHP itself, as under php-fpm.
    let builder = site().flags(&["-d", "opcache.file_update_protection=0"]).pool(lines);
    let server = builder.script("a.php", code).start();
    let expected = "0\n1\n2\n3\n".repeat(2) + &"SigBlk:\t0000000000000000\n".repeat(2);
    let connections: [Connection; 3] = [server.kept(), server.kept(), server.connect()];
    server.get("/a.php");
    for mut connection in connections {
        assert_eq!(connection.request(&server.request("/a.php").keep_alive()).ok(), expected);
    }
}
