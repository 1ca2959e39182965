//! `pm = auto` and `pm.overload = shed`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testbed::{Connection, Nginx, Server, ServerBuilder, until};

use crate::site::*;

const AUTO: &str = "pm = auto\npm.max_children = 0";
const SPIN: &str = "while (!file_exists('{dir}/tmp/stop')) clearstatcache(); echo 'done';";

fn auto(lines: &str) -> ServerBuilder {
    site().pool(&format!("{AUTO}\n{lines}"))
}

fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

fn send_many(server: &Server, count: usize, target: &str) -> Vec<Connection> {
    let mut connections: Vec<_> = (0..count).map(|_| server.connect()).collect();
    connections.iter_mut().for_each(|connection| connection.send(&server.request(target)));
    connections
}

fn figure(server: &Server, name: &str) -> serde_json::Value {
    server.status()["pools"][0][name].clone()
}

#[test]
fn it_grows_for_blocked_requests_and_shrinks_when_they_have_gone() {
    let server = auto("pm.process_idle_timeout = 1s").start();
    let held: Vec<_> = (0..30).map(|_| server.hold()).collect();
    held.into_iter().for_each(|held| drop(held.release(&server)));
    server.wait_for_workers("www", 2);
}

#[test]
fn a_request_to_its_own_pool_gets_a_worker() {
    let code = "$left = (int) $_GET['n']; echo $left ? file_get_contents(\"http://$_SERVER[SERVER_ADDR]:$_SERVER[SERVER_PORT]/nest.php?n=\" . ($left - 1)) : 'bottom';";
    let server = auto("").script("nest.php", code).start();
    assert_eq!(Nginx::builder(&server).start().get("/nest.php?n=12").ok(), "bottom");
}

#[test]
fn a_crowd_that_computes_gets_few_workers_of_any_kind() {
    let shell = "#!/bin/sh\nuntil [ -e {dir}/tmp/stop ]; do :; done\nprintf 'Content-Type: text/plain\\n\\ndone'";
    let resident = format!("while (fpm_handle_request(function () {{ {SPIN} }}));");
    for (lines, target) in [
        ("", "/spin.php"),
        ("worker.kind = resident\nworker.script = {root}/loop.php", "/"),
        ("worker.kind = cgi", "/spin"),
    ] {
        let builder = auto(lines).script("spin.php", SPIN).script("loop.php", &resident);
        let server = builder.executable("www/spin", shell).start();
        let mut connections = send_many(&server, 40 + 8 * cores(), target);
        server.wait_for_log("by CPU");
        until("the status says so", || server.run(&["status"]).stdout.contains("queueing, held by cpu"));
        assert!(server.workers("www").len() <= 6 + 3 * cores(), "{lines}");
        server.write("tmp/stop", "");
        assert!(connections.iter_mut().all(|connection| connection.reply().ok() == "done"));
        assert_eq!(server.log().matches("is held at").count(), 1, "{lines}");
    }
}

#[test]
fn a_light_request_passes_a_few_that_compute() {
    let server = auto("").script("spin.php", SPIN).start();
    let mut connections = send_many(&server, 2 * cores() + 4, "/spin.php");
    server.worker_of("www");
    server.write("tmp/stop", "");
    assert!(connections.iter_mut().all(|connection| connection.reply().ok() == "done"));
}

#[test]
fn the_cap_holds_and_is_named_in_words_that_each_reader_knows() {
    let server = auto("pm.max_children = 3\npm.status_path = /status").start();
    let (_held, _waiting) = ([(); 3].map(|()| server.hold()), server.queue());
    server.wait_for_log("held at a size of 3 by the cap");
    assert_eq!(["held_by", "mode"].map(|name| figure(&server, name)), ["cap", "auto"]);
    let page = server.get("/status?json").json();
    assert_eq!((&page["process manager"], &page["max children reached"]), (&"dynamic".into(), &1.into()));
}

#[test]
fn a_burst_is_queued_whole_and_a_growing_queue_is_cut_but_for_a_post_that_was_left_to_run() {
    let server = auto("pm.max_children = 1").start();
    let held = server.hold();
    let post = |body| server.request("/once.php").post("text/plain", body);
    server.connect().send(&post("cron"));
    let mut first = server.connect();
    first.send(&post("first"));
    let _burst = send_many(&server, 20, "/pid.php");
    until("the burst has waited long", || figure(&server, "queue_wait_micros").as_u64() > Some(1_200_000));
    assert_eq!(figure(&server, "shed_requests"), 0);

    let mut later = send_many(&server, 30, "/pid.php");
    let refusal = first.reply();
    assert!(refusal.status == 503 && refusal.header("Retry-After").is_some(), "{refusal:?}");
    held.release(&server);
    assert!(later.iter_mut().all(|connection| matches!(connection.reply().status, 200 | 503)));
    server.worker_of("www");
    assert_eq!(server.read("tmp/ran"), "cron\n");
    assert!(figure(&server, "shed_requests").as_u64() > Some(0));
}

#[test]
fn only_a_pool_that_sheds_passes_over_a_request_whose_client_has_left() {
    for (lines, runs) in [("", true), ("pm.overload = shed", false), ("pm = auto\npm.overload = queue", true)] {
        let server = site().pool(&format!("pm.max_children = 1\n{lines}")).start();
        let held = server.hold();
        drop(server.queue_on(server.connect(), "/once.php"));
        let mut last = server.connect();
        last.send(&server.request("/pid.php"));
        until("they have waited long", || figure(&server, "queue_wait_micros").as_u64() > Some(500_000));
        held.release(&server);
        last.reply().ok();
        assert_eq!(server.path("tmp/ran").exists(), runs, "{lines}");
    }
}

#[test]
fn a_reload_and_an_upgrade_of_a_grown_pool_lose_no_request() {
    let server = auto("").script("nap.php", "usleep(20000);").start();
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                (0..5000).take_while(|_| !is_over.load(SeqCst)).for_each(|_| drop(server.get("/nap.php").ok()))
            });
        }
        for command in ["reload", "upgrade"] {
            until("it has grown", || figure(&server, "max_busy").as_u64() > Some(10));
            server.run(&[command]).success();
        }
        is_over.store(true, SeqCst);
    });
}
