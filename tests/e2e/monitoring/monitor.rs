//! The HTTP monitor, with Prometheus as its client.

use std::io::{Read, Write};

use testbed::http::Client;
use testbed::{Address, Daemon, Server, ServerBuilder, Signal, free_port, process, until};

use super::{evaluating, occupy};
use crate::kinds::{Scripted, gate};

fn monitored() -> ServerBuilder {
    evaluating().wrapper(&["prlimit", "--data=268435456"]).global("monitor.listen = {port}")
}

fn metric(server: &Server, series: &str) -> f64 {
    let metrics = Client::new(server.port()).get("/metrics").ok();
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.map_or(f64::NAN, |value| value.parse().unwrap())
}

#[test]
fn metrics_count_what_happens_and_outlast_workers_and_reloads() {
    let mut server = monitored().start();
    for code in ["", "", "http_response_code(404);", "posix_kill(getmypid(), 9);"] {
        let _ = server.code(code).send_to(server.address());
    }
    server.reload();
    server.append_config("nonsense = 1");
    assert_ne!(server.run(&["reload"]).code, Some(0));
    server.eval("").ok();
    let _held = [occupy(&server, "busy"), server.begin(&server.code(""))];
    for (series, value) in [
        (r#"fpm_workers_max{pool="www"}"#, 1),
        (r#"fpm_workers{pool="www",state="busy"}"#, 1),
        (r#"fpm_workers{pool="www",state="idle"}"#, 0),
        (r#"fpm_queue_length{pool="www"}"#, 1),
        (r#"fpm_requests_total{pool="www"}"#, 6),
        (r#"fpm_replies_total{pool="www",class="2xx"}"#, 3),
        (r#"fpm_replies_total{pool="www",class="4xx"}"#, 1),
        (r#"fpm_replies_total{pool="www",class="5xx"}"#, 1),
        (r#"fpm_request_wait_seconds_count{pool="www"}"#, 5),
        (r#"fpm_request_duration_seconds_count{pool="www"}"#, 5),
        (r#"fpm_worker_exits_total{pool="www",reason="crash"}"#, 1),
        (r#"fpm_worker_exits_total{pool="www",reason="reload"}"#, 1),
        (r#"fpm_reloads_total{outcome="succeeded"}"#, 1),
        (r#"fpm_reloads_total{outcome="failed"}"#, 1),
        ("fpm_log_lines_dropped_total", 0),
    ] {
        until(&format!("{series} is {value}"), || metric(&server, series) == f64::from(value));
    }
    assert!(metric(&server, r#"fpm_workers_memory_bytes{pool="www"}"#) > 1e5);
    assert!(metric(&server, r#"fpm_opcache_memory_bytes{pool="www",state="used"}"#) > 1e5);
}

#[test]
fn promtool_accepts_the_metrics_and_prometheus_scrapes_them() {
    let scrape =
        "scrape_configs: [{job_name: fpm, scrape_interval: 1s, static_configs: [{targets: ['127.0.0.1:{port}']}]}]";
    let server = monitored().file("prometheus.yml", scrape).start();
    server.eval("").ok();
    let metrics = server.write("metrics", Client::new(server.port()).get("/metrics").ok());
    process::run(process::command("promtool").args(["check", "metrics"]).stdin(std::fs::File::open(metrics).unwrap()))
        .success();

    let (port, mut command) = (free_port(), process::command("prometheus"));
    command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(server.dir());
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"]);
    let prometheus = Daemon::spawn(&mut command, server.path("prometheus.log"));
    prometheus.wait_until("Prometheus has the request", || {
        let answer = Client::new(port).send("GET", "/api/v1/query?query=fpm_request_duration_seconds_count", &[], b"");
        let series =
            answer.ok().filter(|answer| answer.status == 200).map(|answer| answer.json()["data"]["result"][0].clone());
        series.is_some_and(|series| series["metric"]["pool"] == "www" && series["value"][1] == "1")
    });
}

#[test]
fn readiness_fails_during_the_start_and_the_drain() {
    let script = format!("{} while (fpm_handle_request(fn () => eval(getenv('CODE')))) {{}}", gate("boot"));
    let server =
        monitored().pool("worker.kind = resident\nworker.script = {root}/w.php").script("w.php", &script).spawn();
    let monitor = Client::new(server.port());
    let probes = || ["/healthz", "/readyz"].map(|path| monitor.get(path).status);
    server.wait_at("boot");
    assert_eq!(probes(), [200, 503]);
    server.open("boot");
    until("fpm is ready", || probes() == [200, 200]);
    let _busy = occupy(&server, "busy");
    server.signal(Signal::SIGQUIT);
    until("fpm is draining", || probes() == [200, 503]);
}

#[test]
fn the_monitor_caps_size_time_and_connections() {
    let server = monitored().start();
    let (address, monitor) = (Address::loopback(server.port()), Client::new(server.port()));
    assert_eq!(monitor.post("/metrics", "a/b", "x").status, 405);
    assert_eq!(monitor.send("GET", "/", &[("X-Long", &"x".repeat(9000))], b"").unwrap().status, 431);
    let listening = format!(" 0100007F:{:04X} 00000000:0000 0A ", server.port());
    assert!(process::proc_file(server.pid(), "net/tcp").contains(&listening), "a bare port means loopback");

    let before = process::open_files(server.pid()).len();
    let mut silent: Vec<_> = (0..200).map(|_| address.connect().unwrap()).collect();
    silent[199].write_all(b"GET / HT").unwrap();
    monitor.get("/healthz").ok();
    assert!(process::open_files(server.pid()).len() <= before + 64);
    assert!(silent.iter_mut().all(|socket| socket.read(&mut [0]).unwrap() == 0));
}
