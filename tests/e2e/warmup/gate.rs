//! `warmup.urls`: a generation that does not answer them takes no request.

use std::fs;

use testbed::{Server, ServerBuilder, http, until};

use crate::site::*;

/// As Octane's, it boots in its first request, and says what went wrong only after the reply.
const LAZY_WORKER: &str = "while (fpm_handle_request(function () use (&$release) {
        file_put_contents('{dir}/tmp/seen', getmypid() . ' ' . $_SERVER['REQUEST_URI'] . \"\\n\", FILE_APPEND);
        try {
            echo $release ??= require '{root}/app.php';
        } catch (Throwable $error) {
            http_response_code(500);
            fastcgi_finish_request();
            error_log('cannot boot: ' . $error->getMessage(), 4);
        }
    }));";
const RESIDENT: &str = "worker.kind = resident\nworker.script = {root}/worker.php";
const ORDINARY: &str = "warmup.script = {root}/index.php";

fn application(lines: &str) -> ServerBuilder {
    let builder = site().flags(&["-d", "opcache.revalidate_freq=600", "-d", "opcache.file_update_protection=0"]);
    let builder = builder.script("worker.php", LAZY_WORKER).script("index.php", "echo require '{root}/app.php';");
    builder.script("app.php", "return 'one';").pool(lines).pool("warmup.urls = /up /second")
}

#[test]
fn a_broken_release_is_refused_with_the_reason_and_the_old_one_serves_on() {
    for kind in [RESIDENT, ORDINARY] {
        let server = application(kind).start();
        server.script("app.php", "return 'two'");
        for command in ["reload", "upgrade"] {
            let refusal = server.run(&[command]);
            assert!(refusal.stderr.contains("syntax error"), "{refusal:?}");
            assert_fails(refusal, 1, "the warm-up request for /up was answered with 500");
            assert_eq!(server.get("/index.php").ok(), "one");
            server.run(&["ping"]).success();
        }
        server.script("app.php", "return 'three';");
        server.run(&["reload"]).success();
        assert_eq!(server.get("/index.php").ok(), "three");
    }
}

#[test]
fn every_way_of_failing_is_noticed() {
    let with_log = "php_admin_value[error_log] = {dir}/tmp/php.log";
    for (lines, code, reason) in [
        (
            ORDINARY,
            "http_response_code($_SERVER['REQUEST_URI'] === '/second' ? 503 : 404);",
            "/second was answered with 503",
        ),
        (&format!("{ORDINARY}\nphp_flag[display_errors] = on"), "missing();", "200 and a fatal error"),
        (&format!("{ORDINARY}\n{with_log}"), "missing();", "undefined function missing()"),
        (&format!("{RESIDENT}\n{with_log}"), "trigger_error('the end', E_USER_ERROR);", "the end"),
        (ORDINARY, "header('Status: 503 Down');", "answered with 503"),
        (ORDINARY, "echo str_repeat('a', 9999); register_shutdown_function(fn () => missing());", "and a fatal error"),
        (ORDINARY, "error_log(\"a\\e[2J\\nb\"); http_response_code(500);", r"a\x1b[2J b"),
        (RESIDENT, "exit;", "and the script ended"),
        (ORDINARY, "posix_kill(getmypid(), 9);", "a worker ended as it started"),
    ] {
        let server = application(lines).start();
        server.script("app.php", code);
        assert_fails(server.run(&["reload"]), 1, reason);
        assert_eq!(server.get("/index.php").ok(), "one");
    }
}

#[test]
fn a_script_that_fpm_refuses_to_run_fails_and_a_reload_of_nothing_does_not_hide_that() {
    let server = application(ORDINARY).start();
    server.chmod("www/index.php", 0);
    assert_fails(server.run(&["reload"]), 1, "Unable to open primary script");
    assert_eq!(server.run(&["reload", "--changed"]).success().stdout, "nothing has changed\n");
    assert!(server.run(&["status"]).stdout.contains("Unable to open primary script"));
}

#[test]
fn a_warm_up_that_ends_a_later_workers_script_costs_the_pool_no_page() {
    let worker = "while (fpm_handle_request(function () {
        if ($_SERVER['REQUEST_URI'] === '/up' && file_exists('{dir}/tmp/down')) exit;
        echo 'page';
    }));";
    let server =
        application(RESIDENT).script("worker.php", worker).pool("pm.max_children = 1\npm.max_requests = 1").start();
    server.write("tmp/down", "");
    (0..6).for_each(|_| assert_eq!(server.get("/").ok(), "page"));
}

#[test]
fn under_process_max_a_pool_gets_a_worker_for_its_warm_up() {
    let gated = pool("gated", &format!("pm = ondemand\n{ORDINARY}\nwarmup.urls = /up"));
    let server = site().global("process.max = 2").script("index.php", "").pool(&gated).start();
    until("it is ready", || server.run(&["ping"]).code == Some(0));
}

#[test]
fn each_resident_worker_runs_them_first_and_they_count_as_no_request() {
    let server = application(RESIDENT).pool("pm.max_requests = 1\naccess.log = {dir}/access.log").start();
    (0..4).for_each(|_| assert_eq!(server.get("/real").ok(), "one"));
    let seen = server.read("tmp/seen");
    let of = |pid| seen.lines().filter_map(|line| line.strip_prefix(pid)?.strip_prefix(' ')).collect::<Vec<_>>();
    let served: Vec<_> = seen.lines().filter_map(|line| line.strip_suffix(" /real")).map(of).collect();
    assert_eq!(served, [["/up", "/second", "/real"]; 4]);
    until("they are logged", || server.read("access.log").lines().count() == 4);
}

#[test]
fn once_a_generation_has_passed_a_failure_costs_no_worker() {
    let server = application(RESIDENT).script("app.php", "return file_exists('{dir}/tmp/down') ? missing() : 'one';");
    let server = server.pool("pm.max_children = 1\npm.max_requests = 1").start();
    server.write("tmp/down", "");
    assert_eq!(server.get("/").ok(), "one");
    server.wait_for_log("the warm-up request for /second was answered with 500");
    fs::remove_file(server.path("tmp/down")).unwrap();
    assert_eq!(server.get("/").ok(), "one");
}

#[test]
fn at_a_start_a_failure_is_logged_and_tried_again_while_readiness_fails() {
    for lines in [RESIDENT, ORDINARY, &format!("{ORDINARY}\npm = ondemand")] {
        let builder = application(lines).global("monitor.listen = {port}").script("app.php", "return 'one'");
        let server = builder.pool(&pool("other", "")).start();
        let readiness = |server: &Server| http::Client::new(server.port()).get("/readyz").status;
        until("it has been tried twice", || server.log().matches("/up was answered with 500").count() >= 2);
        assert_eq!((readiness(&server), server.get("/index.php").status), (503, 503));
        server.worker_of("other");
        server.script("app.php", "return 'mended';");
        until("it is ready", || readiness(&server) == 200);
        assert_eq!(server.get("/index.php").ok(), "mended");
    }
}

#[test]
fn a_whole_url_gives_the_host_and_the_scheme() {
    let show = "file_put_contents('{dir}/tmp/seen', json_encode([$_SERVER['HTTP_HOST'], $_SERVER['SERVER_PORT'],
        $_SERVER['HTTPS'], $_SERVER['REQUEST_URI'], $_SERVER['SCRIPT_NAME'], $_GET], JSON_UNESCAPED_SLASHES));
        echo str_repeat('a page that nobody reads', 1 << 20);";
    let builder = site().script("index.php", show).pool(ORDINARY);
    let server = builder.pool("warmup.urls = \"HTTPS://Example.com:8443/a?b=c#d\"").start();
    assert_eq!(server.read("tmp/seen"), r#"["example.com:8443","8443","on","/a?b=c","/index.php",{"b":"c"}]"#);
}

#[test]
fn without_any_setting_what_a_resident_script_logs_after_its_reply_reaches_the_log() {
    let server = site().pool(RESIDENT).script("worker.php", LAZY_WORKER).script("app.php", "if (").start();
    assert_eq!(server.get("/").status, 500);
    server.wait_for_log("cannot boot: ");
}
