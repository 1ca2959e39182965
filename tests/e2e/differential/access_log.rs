//! Each placeholder of `access.format`, and suppression.

use testbed::process::Process;
use testbed::{Server, ServerBuilder, until_some};

use super::{Twins, each, request};

fn logging(base: ServerBuilder, format: &str) -> ServerBuilder {
    let code = "header('X-Out: out'); header('Content-Type: a/b'); http_response_code((int) ($_GET['code'] ?? 200)); echo 'x';";
    base.pool(&format!("access.log = {{dir}}/access.log\naccess.format = '{format}'")).script("a.php", code)
}

/// Makes a request and returns the line that it adds.
fn line_for(server: &Server, target: &str, changes: &[&str]) -> String {
    let before = server.read("access.log").len();
    let mut request = request(server, target, changes);
    if changes.contains(&"REQUEST_METHOD=POST") {
        request = request.post("text/plain", "body");
    }
    server.send(&request);
    until_some("the request is logged", || {
        Some(server.read("access.log").split_off(before)).filter(|line| line.ends_with('\n'))
    })
}

#[test]
fn placeholders_with_exact_values() {
    let format = "%%|%{A}e|%{NONE}e|%f|%l|%m|%n|%{X-Out}o|%{x-out}o|%{None}o|%q|%Q|%r|%R|%s|%u|%M|%{bytes}M|%{kilo}M|%{kilobytes}M|%{mega}M|%{megabytes}M";
    let rows: &[(&str, &[&str], &str)] = &[
        ("/a.php", &[], "%|-|-|{root}/a.php|0|GET|www|out|-|-|||/a.php|-|200||2097152|2097152|2048|2048|2|2\n"),
        (
            "/a.php?code=404",
            &["A=a b", "REQUEST_METHOD=POST"],
            "%|a b|-|{root}/a.php|4|POST|www|out|-|-|code=404|?|/a.php|-|404|",
        ),
        ("/a.php", &["HTTP_AUTHORIZATION=Basic dXNlcjp4"], "|200|user|"),
        ("/a.php/x", &["PATH_INFO=/a.php/x"], "|/a.php|-|200|"),
        ("/missing.php", &[], "%|-|-|-|0|GET|www|-|-|-|||/missing.php|-|404|"),
    ];
    let twins = Twins::start(|base| logging(base, format));
    each(rows, |(target, changes, expected)| twins.agree(expected, |server| line_for(server, target, changes)));

    Twins::start(|base| logging(base.tcp(), "%R"))
        .agree("127.0.0.1\n", |server| line_for(server, "/a.php", &["REMOTE_ADDR=192.0.2.1"]));
}

#[test]
fn placeholders_with_varying_values_have_the_same_shape() {
    let rows = [
        ("%C %{total}C %{user}C %{system}C", "9.99 9.99 9.99 9.99\n"),
        ("%d %{seconds}d %{mili}d %{miliseconds}d", "9.999 9.999 9.999 9.999\n"),
        ("%{micro}d %{microseconds}d", "9 9\n"),
        ("%t", ":9:9:9 +9\n"),
        ("%T", ":9:9:9 +9\n"),
        ("%{%Y-%m-%dT%H:%M:%S%z %a}t %{%s}T", "9-9-9T9:9:9+9 "),
    ];
    let rows = super::and_since(&rows, "8.0", &[("%{milli}d %{milliseconds}d", "9.999 9.999\n")]);
    // Digits before a decimal point count as one; those after it are kept.
    let shape = |line: String| {
        let mut in_fraction = false;
        line.chars().fold(String::new(), |mut shape, c| {
            match c {
                '0'..='9' if in_fraction || !shape.ends_with('9') => shape.push('9'),
                '0'..='9' => {}
                _ => {
                    in_fraction = c == '.';
                    shape.push(c);
                }
            }
            shape
        })
    };
    each(&rows, |(format, expected)| {
        Twins::start(|base| logging(base, format).env("TZ", "UTC"))
            .agree(expected, |server| shape(line_for(server, "/a.php", &[])));
    });
}

#[test]
fn a_ping_is_logged_but_starts_no_php() {
    let twins = Twins::start(|base| logging(base, "%m %r %s %M").pool("ping.path = /ping"));
    let expected = ["GET /ping 200 0\n", "GET /ping 200 2097152\n"];
    twins.differ("Status and ping requests", expected, |server| line_for(server, "/ping", &[]));
}

#[test]
fn times_are_local() {
    Twins::start(|base| logging(base, "%{%z}t %{%z}T").env("TZ", "XYZ-9").pool("env[TZ] = XYZ-9"))
        .agree("+0900 +0900\n", |server| line_for(server, "/a.php", &[]));
}

#[test]
fn pids_name_the_worker_and_its_parent() {
    let twins = Twins::start(|base| logging(base, "%p %P"));
    twins.differ("The process tree", ["worker manager\n", "worker master\n"], |server| {
        let line = line_for(server, "/a.php", &[]);
        let worker = Process::find(server.workers("www")[0]).unwrap();
        let parent = if worker.parent == server.pid() { "master" } else { "manager" };
        line.replace(&format!("{} {}", worker.pid, worker.parent), &format!("worker {parent}"))
    });
}

#[test]
fn only_plain_successful_requests_are_suppressed() {
    testbed::needs_php!("8.2");
    let twins = Twins::start(|base| {
        logging(base, "%m %r%Q%q %s").pool("access.suppress_path[] = /a.php\naccess.suppress_path[] = /missing.php")
    });
    twins.agree("<GET /a.php?x 200\n", |server| {
        server.get("/a.php");
        server.send(&request(server, "/a.php", &["REQUEST_METHOD=HEAD"]));
        line_for(server, "/a.php?x", &[]);
        format!("<{}", server.read("access.log"))
    });
    let rows: &[(&str, &[&str], &str)] = &[
        ("/a.php", &["REQUEST_METHOD=POST"], "POST /a.php 200\n"),
        ("/a.php", &["REQUEST_METHOD=DELETE"], "DELETE /a.php 200\n"),
        ("/missing.php", &[], "GET /missing.php 404\n"),
    ];
    each(rows, |(target, changes, expected)| twins.agree(expected, |server| line_for(server, target, changes)));
}

#[test]
fn request_text_cannot_forge_a_line() {
    Twins::start(|base| logging(base, "%{A}e")).differ(
        "Control characters in the access log",
        ["1 line", "2 line"],
        |server| format!("{} line", line_for(server, "/a.php", &["A=one\ntwo"]).lines().count()),
    );
}
