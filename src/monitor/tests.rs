use std::io::{Seek, Write};
use std::process::Command;

use proptest::prelude::*;

use super::*;
use crate::log::line::tests::seeded;
use crate::status::{PoolSnapshot, samples};

struct Reply {
    status: u16,
    head: String,
    body: String,
}

fn exchange(bytes: &[u8], overview: &Overview) -> Reply {
    let Parsed::Ready(request) = parse(bytes) else { panic!("the request is incomplete") };
    let text = String::from_utf8(request.respond(request.needs_overview().then_some(overview))).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Reply { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
}

fn get(path: &str, overview: &Overview) -> Reply {
    exchange(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes(), overview)
}

fn healthy() -> Overview {
    samples::overview(vec![samples::pool()])
}

#[test]
fn head_has_the_headers_of_get_and_no_body() {
    for path in ["/", "/status.json", "/metrics?x=1", "/healthz", "/readyz"] {
        let whole = get(path, &healthy());
        assert_eq!(whole.status, 200);
        assert!(whole.head.contains(&format!("Content-Length: {}\r\n", whole.body.len())));
        assert!(whole.head.contains("Connection: close"));
        let head = exchange(format!("HEAD {path} HTTP/1.0\r\n\r\n").as_bytes(), &healthy());
        assert_eq!((head.head, head.body.as_str()), (whole.head, ""));
    }
}

#[test]
fn bad_requests_get_their_own_status() {
    let padded = |length: usize| format!("GET /healthz HTTP/1.1\r\nX: {}\r\n\r\n", "a".repeat(length - 30));
    for (request, status) in [
        ("GET /other HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\n\r\n", 405),
        ("\x16\x03\x01", 400),
        ("GET / HTTP/2.0\r\n\r\n", 400),
        (&padded(MAX_HEAD), 200),
        (&padded(MAX_HEAD + 1), 431),
        (&"\r\n".repeat(MAX_HEAD / 2), 431),
        (&format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(MAX_HEADERS + 1)), 431),
    ] {
        assert_eq!(exchange(request.as_bytes(), &healthy()).status, status, "{request:.40}");
    }
}

#[test]
fn a_request_is_incomplete_until_its_empty_line() {
    let request = b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n";
    assert!((0..request.len()).all(|length| matches!(parse(&request[..length]), Parsed::Incomplete)));
}

#[test]
fn readiness_fails_and_health_holds_while_a_pool_cannot_serve() {
    let wedged = PoolSnapshot { wedged: Some("no worker starts".into()), ..samples::pool() };
    for (overview, reason) in [
        (Overview { phase: Phase::Starting, ..healthy() }, "starting\n"),
        (Overview { phase: Phase::Stopping, ..healthy() }, "stopping\n"),
        (samples::overview(vec![wedged]), "not ready\npool www is wedged: no worker starts\n"),
    ] {
        let readiness = get("/readyz", &overview);
        assert_eq!((readiness.status, readiness.body.as_str()), (503, reason));
        assert_eq!(get("/healthz", &overview).status, 200);
    }
}

#[test]
fn the_report_leaves_out_query_strings_users_and_the_configuration() {
    let mut overview = healthy();
    overview.reloads.note_failure(None, "env.KEY = secret".into(), false, overview.started);
    let worker = &mut overview.pools[0].workers[0];
    (worker.uri, worker.query, worker.user) = ("/a.php?secret".into(), "secret".into(), "secret".into());
    let body = get("/status.json", &overview).body;
    assert!(body.contains(r#""uri":"/a.php""#) && !body.contains("secret"), "{body}");
}

#[test]
fn the_policy_admits_the_inlined_script_and_style() {
    let page = get("/", &healthy());
    for (opening, closing) in [("<style>", "</style>"), ("<script type=\"module\">", "</script>")] {
        let inlined = page.body.split_once(opening).unwrap().1.split_once(closing).unwrap().0;
        assert!(page.head.contains(&live::hash_source(inlined)));
    }
}

#[test]
fn metrics_carry_the_figures() {
    let plain = PoolSnapshot { name: "cgi".into(), opcache: None, ..samples::pool() };
    let body = get("/metrics", &samples::overview(vec![samples::pool(), plain])).body;
    for expected in [
        "fpm_ready 1",
        r#"fpm_reloads_total{outcome="failed"} 1"#,
        "fpm_log_lines_dropped_total 3",
        r#"fpm_pool_info{pool="www",kind="php",mode="static"} 1"#,
        r#"fpm_workers{pool="cgi",state="busy"} 1"#,
        r#"fpm_workers_memory_bytes{pool="www"} 6291456"#,
        r#"fpm_worker_exits_total{pool="www",reason="timeout"} 2"#,
        r#"fpm_replies_total{pool="www",class="5xx"} 2"#,
        r#"fpm_request_wait_seconds_bucket{pool="www",le="0.0001"} 1"#,
        r#"fpm_request_duration_seconds_bucket{pool="www",le="30"} 6"#,
        r#"fpm_request_duration_seconds_bucket{pool="www",le="+Inf"} 8"#,
        r#"fpm_request_duration_seconds_sum{pool="www"} 61.00005"#,
        r#"fpm_request_duration_seconds_count{pool="www"} 8"#,
        r#"fpm_opcache_memory_bytes{pool="www",state="wasted"} 30"#,
    ] {
        assert!(body.lines().any(|line| line == expected), "{expected} is missing");
    }
    assert!(!body.contains(r#"fpm_opcache_scripts{pool="cgi"}"#));
}

#[test]
fn promtool_accepts_the_metrics() {
    let odd = PoolSnapshot { name: "a\"b\\c\nd}".into(), accepted: u64::MAX, ..samples::pool() };
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(get("/metrics", &samples::overview(vec![samples::pool(), odd])).body.as_bytes()).unwrap();
    input.rewind().unwrap();
    let mut promtool = Command::new("promtool");
    let output = promtool.args(["check", "metrics"]).stdin(input).output().expect("promtool comes with Prometheus");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_corrupt_snapshot_adds_no_sample(pool in samples::corrupt_pool()) {
        let overview = samples::overview(vec![pool]);
        let lines = |overview| get("/metrics", overview).body.lines().count();
        let sound = healthy();
        prop_assert_eq!(lines(&overview), lines(&sound));
        prop_assert!(serde_json::from_str::<serde_json::Value>(&get("/status.json", &overview).body).is_ok());
    }

    #[test]
    fn any_input_is_answered_by_the_size_limit(start in "(GET |POST |/|metrics| HTTP/1.1|\r\n|A: b|\0|é){0,8}") {
        let status = exchange(format!("{start:a<MAX_HEAD$}").as_bytes(), &healthy()).status;
        prop_assert!([200, 400, 404, 405, 431].contains(&status));
    }
}
