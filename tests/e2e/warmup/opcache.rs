//! Filling a new opcache with the old one's files.

use std::fs;
use std::os::unix::fs::symlink;

use testbed::{Server, ServerBuilder, needs_root, until};

use crate::site::*;

/// It is kept out of the cache, so that looking changes nothing.
const LIST: &str = "$files = array_keys(opcache_get_status()['scripts']); sort($files);
    echo str_replace('{dir}/', '', implode(' ', $files));";

fn cached_site() -> ServerBuilder {
    let flags = ["-d", "opcache.file_update_protection=0", "-d", "opcache.blacklist_filename={dir}/blacklist"];
    let builder = site().flags(&flags).file("blacklist", "{root}/list.php\n{root}/hold.php\n").script("list.php", LIST);
    builder.script("load.php", "foreach (explode(',', $_GET['files']) as $name) include \"{root}/$name.php\";")
}

fn cached(server: &Server) -> String {
    server.get("/list.php").ok()
}

#[test]
fn the_old_caches_files_are_compiled_as_they_are_now_and_none_is_run() {
    let code = "file_put_contents('{dir}/tmp/runs', '.', FILE_APPEND); function same_name() {} echo 'old';";
    let names = ["a", "b", "broken", "gone", "pipe"];
    let server = names.iter().fold(cached_site(), |site, name| site.script(&format!("{name}.php"), code)).start();
    names.iter().for_each(|name| assert_eq!(server.get(&format!("/load.php?files={name}")).ok(), "old"));
    server.script("b.php", "echo 'new';");
    server.script("broken.php", "if (");
    ["gone", "pipe"].iter().for_each(|name| fs::remove_file(server.path(&format!("www/{name}.php"))).unwrap());
    nix::unistd::mkfifo(&server.path("www/pipe.php"), nix::sys::stat::Mode::S_IRWXO).unwrap();

    for command in ["reload", "reload", "upgrade", "reload"] {
        server.run(&[command]).success();
        assert_eq!(cached(&server), "www/a.php www/b.php www/load.php", "after {command}");
    }
    assert_eq!((server.read("tmp/runs").len(), server.get("/b.php").ok()), (names.len(), "new".into()));
    assert!(!server.log().contains("WARNING"), "{}", server.log());
}

#[test]
fn a_switched_release_link_is_followed() {
    let release = |site: ServerBuilder, number| {
        let site = site.script(&format!("{number}/public/index.php"), "require __DIR__ . '/../app.php';");
        site.script(&format!("{number}/app.php"), &format!("echo {number};"))
    };
    let server = [1, 2].into_iter().fold(cached_site(), release).start();
    symlink("1", server.path("www/current")).unwrap();
    assert_eq!(server.get("/current/public/index.php").ok(), "1");
    fs::remove_file(server.path("www/current")).unwrap();
    symlink("2", server.path("www/current")).unwrap();
    server.reload();
    assert_eq!(cached(&server), "www/2/app.php www/2/public/index.php");
    assert_eq!(server.get("/current/public/index.php").ok(), "2");
}

#[test]
fn a_file_is_never_cached_with_other_settings_than_its_requests_have() {
    let short = "<? echo 'code';";
    let wrapper = "class Upper extends php_user_filter {
            function filter($in, $out, &$consumed, $closing): int {
                while ($part = stream_bucket_make_writeable($in)) {
                    $part->data = str_replace('raw', 'filtered', $part->data);
                    stream_bucket_append($out, $part);
                }
                return PSFS_PASS_ON;
            }
        }
        stream_filter_register('upper', 'Upper');
        include 'php://filter/read=upper/resource={root}/raw.php';";
    let builder =
        cached_site().pool("php_flag[short_open_tag] = off").pool(&pool("short", "php_flag[short_open_tag] = on"));
    let builder = builder.file("www/by-ini/.user.ini", "short_open_tag = 1").script("filter.php", wrapper);
    let names = ["by-ini/a.php", "by-param.php", "by-pool.php"];
    let server = names
        .iter()
        .fold(builder, |it, name| it.file(&format!("www/{name}"), short))
        .script("raw.php", "echo 'raw';")
        .start();
    let replies = || {
        let by_param = server.request("/by-param.php").param("PHP_VALUE", "short_open_tag=1");
        let by_pool = server.request("/by-pool.php").send_to(&server.socket("short.sock")).unwrap();
        [server.get("/by-ini/a.php"), server.send(&by_param), by_pool, server.get("/filter.php")]
            .map(|reply| reply.ok())
    };
    assert_eq!(replies(), ["code", "code", "code", "filtered"]);
    server.reload();
    assert_eq!(cached(&server), "www/by-ini/a.php www/by-pool.php www/filter.php");
    assert_eq!(replies(), ["code", "code", "code", "filtered"]);
}

#[test]
fn nothing_is_carried_past_a_reset_or_when_it_is_turned_off() {
    let mut server = cached_site().script("a.php", "").script("reset.php", "opcache_reset();").start();
    server.get("/pid.php").ok();
    server.get("/reset.php").ok();
    until("the cache is in use again", || server.get("/a.php").status == 200 && cached(&server) == "www/a.php");
    server.reload();
    assert_eq!(cached(&server), "www/a.php");
    server.append_config("warmup.opcache = no");
    server.reload();
    assert_eq!(cached(&server), "");
}

#[test]
fn a_journal_does_not_pass_to_another_user() {
    needs_root!();
    let mut server = cached_site().start();
    server.get("/pid.php").ok();
    server.append_config("user = nobody");
    server.reload();
    assert_eq!(cached(&server), "");
}

#[test]
fn carried_files_leave_room_and_make_way_when_the_cache_is_full() {
    let server = cached_site().pool("php_admin_value[opcache.max_accelerated_files] = 200").start();
    let load = |release: &str| {
        let names: Vec<_> = (0..180).map(|number| format!("{release}{number}")).collect();
        server.get(&format!("/load.php?files={}", names.join(","))).ok();
        cached(&server).matches(release).count()
    };
    (0..180).for_each(|number| ["old", "new"].iter().for_each(|it| server.script(&format!("{it}{number}.php"), "")));
    assert_eq!(load("old"), 180);
    server.reload();
    assert_eq!(cached(&server).split(' ').count(), 100);
    until("the new release is cached whole", || load("new") == 180);
}

/// A lease makes whoever opens the file wait, as a stalled disk would.
fn stall(server: &Server, name: &str) -> testbed::Daemon {
    let code = "$libc = FFI::cdef('int open(const char *, int); int fcntl(int, int, int);');
        pcntl_signal(SIGIO, SIG_IGN);
        [$set_lease, $for_writing] = [1024, 1];
        echo $libc->fcntl($libc->open($argv[1], 2), $set_lease, $for_writing) === 0 ? 'held' : 'failed';
        sleep(600);";
    let mut php = testbed::process::command(format!("php{}", testbed::php_version()));
    let holder = testbed::Daemon::spawn(php.args(["-r", code]).arg(server.path(name)), server.path("lease.log"));
    until("the lease is held", || server.read("lease.log") == "held");
    holder
}

#[test]
fn a_refill_that_hangs_or_dies_fails_no_reload_and_holds_up_no_stop() {
    let refill_of = |server: &Server| {
        testbed::until_some("the cache is being filled", || {
            server.processes().into_iter().find(|it| it.title().contains("filling"))
        })
    };
    for outcome in ["killed", "given up", "stopped"] {
        let server = cached_site().script("a.php", "").start();
        server.get("/a.php").ok();
        let _holder = stall(&server, "www/a.php");
        std::thread::scope(|scope| {
            let reload = scope.spawn(|| server.run(&["reload"]));
            let refill = refill_of(&server);
            server.worker_of("www");
            match outcome {
                "killed" => testbed::process::signal(refill.pid, testbed::Signal::SIGKILL),
                "stopped" => drop(server.run(&["stop"]).success()),
                _ => {}
            }
            let expected = if outcome == "stopped" { "fpm: fpm is stopping\n" } else { "reloaded\n" };
            let reload = reload.join().unwrap();
            assert_eq!(reload.stdout + &reload.stderr, expected);
            until("the refill has gone", || !refill.is_alive());
        });
    }
}
