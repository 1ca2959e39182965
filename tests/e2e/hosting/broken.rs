//! One customer's mistake, beside the others' pools.

use std::os::unix::fs::{lchown, symlink};

use testbed::{Server, ServerBuilder, needs_root, until};

use super::{ask, monitor, names_in};
use crate::site::{PRELOAD, Site, assert_fails, pool, site, tenant};

const SKIP: &str = "skip_broken_pools = yes";

fn customer(name: &str, lines: &str) -> String {
    pool(name, &format!("{}\n{lines}", tenant(name.as_bytes()[0].into())))
}

/// The pools a, b and c, each in a file of its own. `lines` are b's.
fn host(global: &str, lines: &str) -> ServerBuilder {
    let builder = site().global(&format!("monitor.listen = {{port}}\n{global}")).ini("include = {dir}/pool.d/*.conf");
    let builder = builder.script("release.php", "echo getenv('RELEASE');");
    let file = |name| (format!("pool.d/{name}.conf"), customer(name, if name == "b" { lines } else { "" }));
    ["a", "b", "c"].map(file).iter().fold(builder, |builder, (name, text)| builder.file(name, text))
}

fn write(server: &Server, name: &str, text: &str) {
    server.write(&format!("pool.d/{name}.conf"), server.expand(text));
}

/// What b's file may become, and what is then said of it.
fn mistakes() -> Vec<(String, &'static str)> {
    vec![
        (customer("b", "pm.max_chilren = 3"), "pm.max_chilren"),
        (customer("b", "chdir = /nowhere"), "/nowhere"),
        (customer("b", "listen = {dir}/a.sock"), "a.sock"),
        (customer("b", "listen = {dir}/c.sock"), "c.sock"),
        (customer("b", "access.log = {dir}/nowhere/log"), "nowhere/log"),
        (customer("b", "php.version = 5.6"), "5.6"),
        (customer("b", PRELOAD), "a broken preload"),
        (customer("b", "worker.kind = resident\nworker.script = {root}/pid.php"), "pid.php"),
        (customer("b", "").replace("[b]", "[b"), "syntax error"),
        (customer("b", "").replace("[b]", ""), "header"),
        ("\0".into(), "NUL"),
        ("garbage\n".repeat(5000), "b.conf"),
    ]
}

#[test]
fn a_reload_keeps_a_broken_pool_as_it_is_and_renews_the_others() {
    let server = host(SKIP, "").file("tmp/broken", "").start();
    let worker = server.worker_of("b");
    for (release, (text, reason)) in mistakes().into_iter().enumerate() {
        write(&server, "b", &text);
        for name in ["a", "c"] {
            write(&server, name, &customer(name, &format!("env[RELEASE] = r{release}")));
        }
        let answer = server.run(&["reload"]).success().stdout;
        assert!(answer.contains("pool b is broken and keeps its old settings") && answer.contains(reason), "{answer}");
        assert_eq!(
            ["a", "c"].map(|pool| ask(&server, pool, "/release.php").ok()),
            [0; 2].map(|_| format!("r{release}"))
        );
        assert_eq!(server.worker_of("b"), worker, "{answer}");
        let status = server.status();
        assert_eq!((names_in(&status["pools"]), names_in(&status["broken_pools"])), (vec!["a", "b", "c"], vec!["b"]));
    }
    write(&server, "b", &customer("b", ""));
    server.run(&["reload", "b"]).success();
    assert!(server.worker_of("b") != worker && names_in(&server.status()["broken_pools"]).is_empty());
    until("what failed has gone", || (server.managers().len(), server.templates().len()) == (3, 1));
}

#[test]
fn without_the_directive_a_reload_is_all_or_nothing_but_that_of_one_pool_works() {
    let server = host("", "").file("tmp/broken", "").start();
    // Without its header, a file continues the section of the one before, as in php-fpm.
    for (text, reason) in mistakes().into_iter().filter(|(_, reason)| *reason != "header") {
        write(&server, "b", &text);
        let before = ["a", "b", "c"].map(|pool| server.worker_of(pool));
        assert_eq!(server.run(&["reload"]).code, Some(1), "{reason}");
        assert_eq!(server.run(&["reload", "b"]).code, Some(1), "{reason}");
        assert_eq!(["a", "b", "c"].map(|pool| server.worker_of(pool)), before);
        for (pool, worker) in [("a", before[0]), ("c", before[2])] {
            server.run(&["reload", pool]).success();
            assert_ne!(server.worker_of(pool), worker, "{reason}");
        }
    }
    write(&server, "b", &customer("b", "typo = 1"));
    let answer = server.run(&["reload", "a"]).success().stdout;
    assert!(answer.starts_with("reloaded pool a\npool b is broken: ") && answer.contains("typo"), "{answer}");
}

#[test]
fn a_start_leaves_a_broken_pool_out_and_everything_names_it() {
    let server = host(SKIP, "typo = 1").start();
    const SENTENCE: &str = "pool b is broken and is left out";
    assert!(server.log().contains(SENTENCE) && server.run(&["status"]).success().stdout.contains(SENTENCE));
    assert!(server.run(&["-t"]).success().stderr.contains(SENTENCE));
    assert_fails(server.run(&["ping", "b"]), 1, SENTENCE);
    assert!(monitor(&server, "/metrics").ok().contains("fpm_pool_broken{pool=\"b\"} 1\n"));
    assert!(!monitor(&server, "/status.json").ok().contains("typo"));
    let readiness =
        ["", "?pool=a", "?pool=b", "?pool=z"].map(|query| monitor(&server, &format!("/readyz{query}")).status);
    assert_eq!(readiness, [200, 200, 503, 404]);
    server.run(&["upgrade"]).success();
    server.worker_of("c");
}

#[test]
fn a_start_leaves_out_a_deleted_user_and_a_planted_link() {
    needs_root!();
    let builder = host(SKIP, "user = no-such-user").file("pool.d/c.conf", &customer("c", "access.log = {dir}/tmp/log"));
    let link = builder.scratch().path("tmp/log");
    symlink(builder.scratch().path("target"), &link).unwrap();
    lchown(link, Some(65534), None).unwrap();
    let server = builder.start();
    let status = server.status();
    assert_eq!((names_in(&status["pools"]), names_in(&status["broken_pools"])), (vec!["a"], vec!["b", "c"]));
    assert!(!server.path("target").exists() && !server.path("c.sock").exists());
    server.worker_of("a");
}

#[test]
fn an_upgrade_that_would_lose_a_broken_pool_is_refused() {
    let server = host(SKIP, "").start();
    for lines in ["typo = 1", "access.log = {dir}/nowhere/log"] {
        write(&server, "b", &customer("b", lines));
        assert_eq!(server.run(&["upgrade"]).code, Some(1), "{lines}");
        server.worker_of("b");
    }
}

#[test]
fn what_breaks_every_pool_is_not_passed_over() {
    let builder = host(SKIP, "pm = ondemand").file("pool.d/d.conf", &customer("d", "worker.kind = cgi"));
    let builder = builder.file("php.ini", "").flags(&["-n", "-c", "{dir}/php.ini"]);
    let mut server = builder.start();
    server.write("php.ini", "allow_call_time_pass_reference = On");
    for words in [&["reload"][..], &["reload", "--changed"]] {
        assert_fails(server.run(words), 1, "every pool of PHP is broken");
    }
    server.worker_of("b");
    server.write("php.ini", "");
    for lines in ["[*]\ntypo = 1", "[*\nuser = nobody", "[global]\ntypo = 1"] {
        server.reconfigure(&format!("include = {{dir}}/pool.d/*.conf\n{lines}"));
        assert_eq!([&["reload"][..], &["reload", "a"]].map(|words| server.run(words).code), [Some(1); 2], "{lines}");
    }
}

#[test]
fn in_toml_a_syntax_error_is_the_mistake_of_its_table() {
    let pools = |line: &str| {
        let table = |name| format!("[pool.{name}]\nrlimit_files = {}\n", 900 + name as u32);
        let defaults = "[pool.'*']\n{identity}\nlisten = '{dir}/$pool.sock'\npm.mode = 'static'\npm.max_children = 1\n";
        format!("{defaults}{}{}{line}\n{}", table('a'), table('b'), table('c'))
    };
    let mut server = site().global("skip_broken_pools = true").toml(&pools("")).start();
    let before = ["a", "b", "c"].map(|pool| server.worker_of(pool));
    server.reconfigure(&pools("chdir = /tmp"));
    assert!(server.run(&["reload"]).success().stdout.contains("pool b is broken and keeps its old settings"));
    let after = ["a", "b", "c"].map(|pool| server.worker_of(pool));
    assert_eq!([0, 1, 2].map(|index| before[index] == after[index]), [false, true, false]);
}

#[test]
fn a_pool_does_not_take_on_the_lines_of_one_that_has_lost_its_header() {
    let server = host("", "").start();
    write(&server, "b", &customer("b", "").replace("[b]", "b]"));
    server.run(&["reload", "a"]).success();
    write(&server, "b", &customer("b", "").replace("[b]", ""));
    assert_fails(server.run(&["reload", "a"]), 1, "it would take on the lines of pool b");
    assert_ne!(server.worker_of("a"), server.worker_of("b"));
}

#[test]
fn an_upgrade_goes_on_without_a_pool_that_was_left_out_but_not_without_a_task_pool() {
    let task =
        "[t]\n{identity}\nworker.kind = task\nworker.script = {root}/task.php\npm = static\npm.max_children = 1\n";
    let builder = host(SKIP, "typo = 1").script("task.php", "while (fpm_handle_task(fn ($it) => $it));");
    let server = builder.file("pool.d/t.conf", task).start();
    write(&server, "t", &format!("{task}typo = 1"));
    assert_fails(server.run(&["upgrade"]), 1, "cannot keep the old settings of pool t");
    write(&server, "t", task);
    write(&server, "c", "");
    server.run(&["upgrade"]).success();
    assert_eq!(names_in(&server.status()["pools"]), ["a", "t"]);
}
