//! Modes, reload, timeouts, status and the access log work alike for every kind that takes requests.

use testbed::{ServerBuilder, Signal, process, until};

use super::{Scripted, gate, resident_script};
use crate::fpm;

pub const MODES: [&str; 3] = [
    "pm = static\npm.max_children = 2",
    "pm = dynamic\npm.max_children = 2\npm.start_servers = 1\npm.min_spare_servers = 1\npm.max_spare_servers = 1",
    "pm = ondemand\npm.max_children = 2",
];

/// Each answers `/app` with `$VERSION`, after waiting at the gate that the query string names.
const PERL: &str = "if (my $gate = $ENV{QUERY_STRING}) {
        open my $mark, '>', \"{dir}/tmp/$gate.in\"; syswrite $mark, $$;
        select undef, undef, undef, 0.002 until -e \"{dir}/$gate.open\";
    }
    print \"Content-Type: text/plain\\r\\n\\r\\n$version\";";

fn resident() -> ServerBuilder {
    let wait = gate("$gate").replace('\'', "\"");
    resident_script(&format!(
        "while (fpm_handle_request(function () {{ if ($gate = getenv('QUERY_STRING')) {{ {wait} }} echo getenv('VERSION'); }})) {{}}"
    ))
}

fn fastcgi() -> ServerBuilder {
    let program = format!(
        "use FCGI; my ($version, $r) = ($ENV{{VERSION}}, FCGI::Request()); while ($r->Accept >= 0) {{ {PERL} }}"
    );
    fpm().pool("worker.kind = fastcgi\nworker.command = \"/usr/bin/perl {dir}/app.pl\"").file("app.pl", &program)
}

fn cgi() -> ServerBuilder {
    fpm()
        .pool("worker.kind = cgi")
        .executable("www/app", &format!("#!/usr/bin/perl\nmy $version = $ENV{{VERSION}}; {PERL}"))
}

fn lives_through_everything(kind: fn() -> ServerBuilder) {
    for mode in MODES {
        let settings = "pm.status_path = /status\nping.path = /ping\naccess.log = {dir}/access.log";
        let mut server = kind().pool(mode).pool(settings).start();
        assert_eq!(server.get("/ping").ok(), "pong");
        let held =
            ["a", "b"].map(|name| (server.begin(&server.request(&format!("/app?{name}"))), server.wait_at(name)));
        let status = server.get("/status?json&full").json();
        assert_eq!(status["active processes"], 2, "{mode}");
        assert!(status["processes"].as_array().unwrap().iter().any(|worker| worker["request uri"] == "/app?a"));

        server.append_config("env[VERSION] = new");
        server.reload();
        assert_eq!(server.get("/app").ok(), "new");
        for (name, (mut connection, pid)) in ["a", "b"].into_iter().zip(held) {
            server.open(name);
            assert_eq!(connection.reply().ok(), "");
            until("the old program has gone", || !process::is_alive(pid));
        }
        until("the requests are logged", || server.read("access.log").matches("\"GET /app\" 200").count() == 3);

        let mut last = server.begin(&server.request("/app?last"));
        server.wait_at("last");
        let family = server.processes();
        server.signal(Signal::SIGQUIT);
        until("fpm is stopping", || server.run(&["ping"]).code != Some(0));
        server.open("last");
        assert_eq!(last.reply().ok(), "new");
        assert!(server.wait().success());
        until("nothing is left", || !family.iter().any(|process| process.is_alive()));
    }

    let server = kind().pool("env[VERSION] = well\nrequest_terminate_timeout = 2s").start();
    assert_eq!(server.get("/app?stuck").status, 504);
    let stuck = server.wait_at("stuck");
    until("the stuck program has gone", || !process::is_alive(stuck));
    assert_eq!(server.get("/app").ok(), "well");
}

#[test]
fn a_resident_pool_lives_through_everything() {
    lives_through_everything(resident);
}

#[test]
fn a_fastcgi_pool_lives_through_everything() {
    lives_through_everything(fastcgi);
}

#[test]
fn a_cgi_pool_lives_through_everything() {
    lives_through_everything(cgi);
}
