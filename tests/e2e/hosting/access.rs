//! What a customer may see and do: on the monitor, on the control socket, and with a socket that was once its own.

use std::os::unix::fs::MetadataExt;

use testbed::process;
use testbed::{Outcome, Server, ServerBuilder, needs_root, until};

use super::{ask, monitor, names_in};
use crate::site::{PRELOAD, Site, assert_fails, pool, site, under_load};

fn two_users(lines: &str) -> ServerBuilder {
    let pools = pool("a", &format!("user = nobody\ngroup = nogroup\n{lines}")) + &pool("b", "");
    site().global("monitor.listen = {port}").ini(&pools)
}

fn run_as(server: &Server, user: &str, words: &[&str]) -> Outcome {
    // The folder of the build may be closed to other users.
    let program = server.path("fpm");
    if !program.exists() {
        process::run(process::command("cp").args([&crate::binary(), &program])).success();
    }
    let mut command = process::command("setpriv");
    command.args(["--reuid", user, "--regid=nogroup", "--clear-groups"]).arg(program).current_dir(server.dir());
    process::run(command.args(words).arg("-y").arg(server.config()))
}

/// The query of the link that `fpm status` prints.
fn query_in(status: &Outcome) -> &str {
    status.stdout.split_once("http://").and_then(|(_, link)| link.lines().next()?.split_once("/?")).unwrap().1
}

#[test]
fn the_monitor_answers_for_one_pool() {
    let pools = pool("a b", "pm.wedged_after = 1s\nlisten = {listen}") + &pool("other", "");
    let server = site().global("monitor.listen = {port}").ini(&pools).start();
    let _busy = (server.hold(), server.queue());
    until("it is wedged", || monitor(&server, "/readyz?pool=a+b").status == 503);
    assert_eq!(["/readyz", "/readyz?pool=other"].map(|target| monitor(&server, target).status), [503, 200]);
    assert_eq!(names_in(&monitor(&server, "/status.json?pool=a%20b").json()["pools"]), ["a b"]);
    let metrics = monitor(&server, "/metrics?pool=other").ok();
    assert!(metrics.contains("pool=\"other\"") && !metrics.contains("a b"), "{metrics}");
    assert_eq!(monitor(&server, "/metrics?pool=none").status, 404);
    // With one user there is nothing to hide.
    assert!(monitor(&server, "/status.json").ok().contains("hold.php"));
    assert!(!server.run(&["status"]).success().stdout.contains("token"));
}

#[test]
fn with_several_users_paths_need_a_token_and_a_pools_own_opens_no_other() {
    needs_root!();
    let server = two_users("control.users = list").start();
    let _busy = ["a", "b"].map(|pool| server.hold_on(server.connect_to(pool), ""));
    let shows_paths = |query: &str| monitor(&server, &format!("/status.json?{query}")).ok().contains("hold.php");
    assert_eq!(["", "token=", "token=guess", "pool=a"].map(shows_paths), [false; 4]);
    assert_eq!(["/metrics", "/readyz", "/"].map(|target| monitor(&server, target).status), [200; 3]);
    assert!(shows_paths(query_in(&server.run(&["status"]).success())));

    let status = run_as(&server, "list", &["status"]).success();
    let own = query_in(&status);
    let others = [own.replace("pool=a", "pool=b"), own.replace("pool=a", "")];
    assert!(shows_paths(own) && !others.iter().any(|query| shows_paths(query)), "{own}");
}

#[test]
fn control_users_see_and_renew_their_pool_alone_and_make_it_read_nothing() {
    needs_root!();
    let sibling = pool("c", "user = nobody\ngroup = nogroup");
    let builder = two_users(&format!("control.users = list, irc\nenv[RELEASE] = old\n{sibling}"));
    let mut server = builder.script("release.php", "echo getenv('RELEASE');").start();
    let before = ["a", "b", "c"].map(|pool| server.worker_of(pool));
    let held = server.hold_on(server.connect_to("b"), "");
    server.reconfigure(&(pool("a", "env[RELEASE] = new") + &pool("b", "secret = 1")));
    assert_fails(server.run(&["reload"]), 1, "secret");

    let guest = |words: &[&str]| run_as(&server, "list", words);
    let status = guest(&["status", "--json"]).success().stdout;
    assert!(!status.contains("secret") && !status.contains("hold.php"), "{status}");
    assert_eq!(names_in(&serde_json::from_str::<serde_json::Value>(&status).unwrap()["pools"]), ["a"]);
    assert_eq!(guest(&["trace"]).success().stdout, "no worker is busy\n");
    for command in ["status", "trace", "reload", "ping"] {
        assert_fails(guest(&[command, "b"]), 1, "no say in pool 'b'");
    }
    for command in ["stop", "upgrade"] {
        assert_fails(guest(&[command]), 1, "control.users allows");
    }
    assert_fails(run_as(&server, "nobody", &["status"]), 1, "control.users");

    held.release(&server);
    assert_eq!(guest(&["reload", "a"]).success().stdout, "reloaded pool a\n");
    let after = ["a", "b", "c"].map(|pool| server.worker_of(pool));
    assert!(after[0] != before[0] && after[1..] == before[1..]);
    assert_eq!(ask(&server, "a", "/release.php").ok(), "old");

    server.reconfigure(&pool("a", ""));
    server.run(&["reload"]).success();
    assert_eq!(server.path("fpm.ctl").metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_pool_passes_to_another_user_without_losing_a_request_and_survives_an_upgrade_then() {
    needs_root!();
    let mut server = site().pool("listen.mode = 0666").file("tmp/ran", "").start();
    server.chmod("tmp/ran", 0o666);
    server.append_config("user = nobody\ngroup = nogroup");
    assert_fails(server.run(&["upgrade"]), 1, "run `fpm reload` before the upgrade");
    under_load(&server, |more_traffic| {
        for command in ["reload", "upgrade"] {
            server.run(&[command]).success();
            more_traffic();
        }
    });
    assert!(!server.path("www.sock~").exists());
}

#[test]
fn an_operators_reload_does_not_wait_for_a_customers() {
    needs_root!();
    let server = two_users(&format!("control.users = list\n{PRELOAD}")).start();
    server.chmod("tmp", 0o777);
    server.write("tmp/slow", "");
    std::thread::scope(|scope| {
        let renewal = scope.spawn(|| run_as(&server, "list", &["reload"]));
        until("the new PHP is starting", || server.path("tmp/starting").exists());
        assert_eq!(server.run(&["reload", "b"]).success().stdout, "reloaded pool b\n");
        std::fs::remove_file(server.path("tmp/slow")).unwrap();
        assert_eq!(renewal.join().unwrap().success().stdout, "reloaded pool a\n");
    });
}
