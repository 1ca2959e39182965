//! Status and ping of a pool in trouble, as pages and as commands.

use testbed::http::Client;
use testbed::{Signal, process, until};

use super::{evaluating, occupy};
use crate::kinds::{Scripted, gate};

const PAGES: &str = "pm.status_path = /status\nping.path = /ping";

#[test]
fn a_full_pool_answers_with_its_true_queue() {
    for builder in [evaluating(), evaluating().tcp()] {
        let server = builder.pool(PAGES).pool("pm.status_listen = {dir}/status.sock").start();
        let mut kept = server.connect();
        kept.request(&server.code("").keep_alive()).ok();
        let mut waiting = vec![occupy(&server, "busy")];
        kept.send(&server.code("").keep_alive());
        waiting.extend((0..4).map(|_| server.begin(&server.code(""))).chain([kept]));
        until("five requests wait", || server.get("/status?json").json()["listen queue"] == 5);
        assert_eq!(server.get("/ping").ok(), "pong");

        let aside = |target| server.request(target).send_to(&server.socket("status.sock")).unwrap();
        let status = aside("/status?json&full").json();
        assert_eq!([&status["listen queue"], &status["active processes"], &status["idle processes"]], [5, 1, 0]);
        assert_eq!(status["processes"][0]["request uri"], "/run.php?token=secret");
        assert_eq!((aside("/ping").ok().as_str(), aside("/run.php").status), ("pong", 404));

        server.open("busy");
        waiting.iter_mut().for_each(|connection| drop(connection.reply().ok()));
        let status = server.eval("echo json_encode(fpm_get_status());").json();
        assert_eq!([&status["listen-queue"], &status["max-listen-queue"]], [0, 5]);
    }
}

#[test]
fn a_pool_that_finishes_nothing_is_wedged_until_it_does() {
    let server = evaluating().global("monitor.listen = {port}").pool(PAGES).pool("pm.wedged_after = 1s").start();
    let monitor = Client::new(server.port());
    let _busy = occupy(&server, "busy");
    let mut waiting = server.begin(&server.code(""));
    until("ping fails", || server.get("/ping").status == 503);
    let (ping, ready) = (server.run(&["ping"]), monitor.get("/readyz"));
    assert!(ping.code == Some(1) && ping.stderr.contains("pool www is wedged"), "{ping:?}");
    assert!(ready.status == 503 && ready.text().contains("pool www is wedged"), "{ready:?}");
    assert_eq!([server.get("/status").status, monitor.get("/healthz").status], [200, 200]);

    server.open("busy");
    waiting.reply().ok();
    until("ping succeeds", || server.get("/ping").status == 200);
    monitor.get("/readyz").ok();
}

#[test]
fn a_pool_that_cannot_start_a_worker_is_wedged_until_it_can() {
    let server = evaluating()
        .pool(PAGES)
        .pool("worker.kind = resident\nworker.script = {root}/worker.php")
        .script("worker.php", "if (!file_exists('{dir}/broken')) while (fpm_handle_request(fn () => print 'well')) {}")
        .start();
    let broken = server.write("broken", "");
    process::signal(server.wait_for_workers("www", 1)[0], Signal::SIGKILL);
    until("ping fails", || server.get("/ping").text().contains("no worker can be started"));
    assert_eq!([server.get("/ping").status, server.get("/").status], [503, 503]);
    std::fs::remove_file(broken).unwrap();
    until("ping succeeds", || server.get("/ping").status == 200);
    assert_eq!(server.get("/").ok(), "well");
}

#[test]
fn the_commands_show_the_path_that_the_client_asked_for_as_plain_text() {
    let server = evaluating().pool(PAGES).start();
    let request = server.code(&gate("busy")).param("REQUEST_URI", "/pay/\x1b[2J\u{202e}\u{9b}?token=secret");
    let _busy = server.begin(&request.param("QUERY_STRING", "token=secret"));
    server.wait_at("busy");
    for command in ["status", "trace"] {
        let text = server.run(&[command]).success().stdout;
        assert!(text.contains(r"GET /pay/\x1b[2J\xe2\x80\xae\xc2\x9b") && !text.contains("secret"), "{text}");
    }
    let table = server.run(&["status"]).success().stdout;
    assert!(table.lines().last().is_some_and(|row| row.contains(" MiB ") && !row.contains(" 0.0 MiB")), "{table}");
    let json = server.run(&["status", "--json"]).success().stdout;
    assert!(json.contains(r#""path": "/pay/\u001b[2J\u202e\u009b","#), "{json}");
    assert_eq!(server.get("/status?json&full").json()["processes"][0]["request uri"], "/run.php?token=secret");
}

#[test]
fn status_gives_the_reason_for_a_failed_reload_until_one_succeeds() {
    let mut server = evaluating().start();
    server.append_config("pm.max_children = many");
    assert_ne!(server.run(&["reload"]).code, Some(0));
    let text = server.run(&["status"]).success().stdout;
    assert!(text.contains("A reload has failed") && text.contains("pm.max_children"), "{text}");
    server.reconfigure("[www]\n{identity}\nlisten = {listen}\npm = static\npm.max_children = 1");
    server.run(&["reload"]).success();
    assert!(!server.run(&["status"]).success().stdout.contains("failed"));
}

#[test]
fn the_commands_show_pools_and_running_requests() {
    let server =
        evaluating().pool("[calm]\n{identity}\nlisten = {dir}/calm.sock\npm = ondemand\npm.max_children = 7").start();
    assert_eq!(server.run(&["ping"]).success().stdout, "pong\n");
    let _busy = occupy(&server, "busy");
    let (table, pid) = (server.run(&["status"]).success().stdout, server.wait_at("busy"));
    assert!(["www", "calm", "/run.php", &pid.to_string()].iter().all(|word| table.contains(word)), "{table}");
    assert!(!server.run(&["status", "calm"]).success().stdout.contains("www"));
    let worker = server.report("www")["workers"][0].take();
    assert!(worker["pid"] == pid && worker["request"]["query"] == "token=secret", "{worker}");
    for command in ["status", "ping", "trace"] {
        let outcome = server.run(&[command, "none"]);
        assert!(outcome.code != Some(0) && outcome.stderr.contains("no pool 'none'"), "{outcome:?}");
    }
    server.signal(Signal::SIGTERM);
    server.open("busy");
    server.wait();
    assert_ne!(server.run(&["ping"]).code, Some(0));
}
