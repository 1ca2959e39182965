//! Links where root opens a pool's files, and files that must never be opened as root.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::Path;

use testbed::{Scratch, needs_root};

use super::*;

const NOBODY: u32 = 65534;

/// `home` belongs to the rogue pool's user, and `private/file` to root alone.
fn with_home(builder: ServerBuilder) -> ServerBuilder {
    let builder = builder.file("private/file", "untouched");
    let scratch = builder.scratch();
    scratch.chmod("private/file", 0o600);
    scratch.chmod("private", 0o700);
    scratch.mkdir("home");
    lchown(scratch.path("home"), Some(NOBODY), None).unwrap();
    builder
}

fn plant_link(scratch: &Scratch, name: &str, target: impl AsRef<Path>) {
    let _ = fs::remove_file(scratch.path(name));
    symlink(scratch.dir().join(target), scratch.path(name)).unwrap();
    lchown(scratch.path(name), Some(NOBODY), None).unwrap();
}

#[track_caller]
fn assert_untouched(scratch: &Scratch) {
    let file = scratch.path("private/file").metadata().unwrap();
    assert_eq!((&*scratch.read("private/file"), file.uid(), file.mode() & 0o777), ("untouched", 0, 0o600));
    assert_eq!(scratch.path("private").read_dir().unwrap().count(), 1);
}

fn naming(directive: &str, path: &str) -> ServerBuilder {
    let line = format!("{directive} = {{dir}}/home/{path}");
    with_home(match directive {
        "pid" | "error_log" => capped().global(&line),
        _ => capped().pool(&format!("request_slowlog_timeout = 1s\nslowlog = {{dir}}/slow.log\n{line}")),
    })
}

#[track_caller]
fn assert_start_is_refused(builder: ServerBuilder, reason: &str) {
    let server = builder.spawn();
    assert!(!server.wait().success());
    assert!(server.output().contains(reason), "{}", server.output());
    assert_untouched(&server);
}

const FILES: [&str; 5] = ["pid", "error_log", "access.log", "slowlog", "output.log"];

#[test]
fn a_tenants_link_does_not_lead_root_to_other_files() {
    needs_root!();
    for directive in FILES {
        let builder = naming(directive, "link");
        plant_link(builder.scratch(), "home/link", "private/file");
        assert_start_is_refused(builder, "leads out of that user's files");

        let builder = naming(directive, "link");
        fs::hard_link(builder.scratch().path("private/file"), builder.scratch().path("home/link")).unwrap();
        assert_start_is_refused(builder, "it is a hard link");
    }
    for directive in FILES.into_iter().chain(["listen"]) {
        let builder = naming(directive, "link/file");
        plant_link(builder.scratch(), "home/link", "private");
        assert_start_is_refused(builder, "leads out of that user's files");
    }
}

#[test]
fn a_link_in_the_place_of_a_socket_is_replaced() {
    needs_root!();
    let builder = naming("listen", "link").pool("listen.owner = nobody\nlisten.mode = 0666");
    plant_link(builder.scratch(), "home/link", "private/file");
    let server = builder.start();
    assert_eq!(server.request("/pid.php").send_to(&server.socket("home/link")).unwrap().status, 200);
    assert_untouched(&server);
}

#[test]
fn links_planted_later_are_refused_at_rotation_and_reload() {
    needs_root!();
    let scene = Scene::new(with_home(two_pools().pool("access.log = {dir}/home/log")));
    let server = &scene.server;
    // A process's directory in /proc belongs to its user, but what root writes there counts as root's.
    let mut command = process::command("setpriv");
    command.args(["--reuid=nobody", "--regid=nogroup", "--clear-groups", "sleep", "600"]);
    let own = process::Daemon::spawn(&mut command, server.path("sleep.log"));
    until("it runs as the tenant", || process::proc_file(own.pid(), "comm") == "sleep\n");

    for (count, target) in (1..).zip(["private/file".into(), format!("/proc/{}/oom_score_adj", own.pid())]) {
        plant_link(server, "home/log", &target);
        server.signal(Signal::SIGUSR1);
        until(&format!("{target} is refused"), || server.log().matches("unable to re-open").count() == count);
    }
    plant_link(server, "home/log", "private/file");
    server.run(&["reload", "rogue"]);
    assert_eq!(scene.run("echo 'well';").unwrap(), "well");
    assert_untouched(server);
    scene.finish();
}

#[test]
fn a_loop_of_links_is_refused() {
    needs_root!();
    let builder = naming("access.log", "link");
    plant_link(builder.scratch(), "home/link", "home/link");
    assert_start_is_refused(builder, "Too many levels of symbolic links");
}

#[test]
fn a_pools_own_start_up_files_are_used_only_as_its_user() {
    needs_root!();
    let settings = [
        ("opcache.preload", "{root}/preload.php"),
        ("opcache.preload_user", "root"),
        ("opcache.file_cache", "{dir}/home"),
        ("opcache.file_update_protection", "0"),
        ("opcache.error_log", "{dir}/home/link"),
        ("opcache.log_verbosity_level", "4"),
        ("extension", "{dir}/home/extension.so"),
    ];
    let lines = settings.map(|(name, value)| format!("php_admin_value[{name}] = {value}")).join("\n");
    let builder = with_home(two_pools().pool(&lines))
        .script("preload.php", "touch('{dir}/home/preloaded');")
        .file("extension.c", "int creat(const char *, int);\n__attribute__((constructor)) void f(void) { creat(\"{dir}/home/loaded\", 0600); }");
    let scratch = builder.scratch();
    plant_link(scratch, "home/link", "private/file");
    let compile = ["-shared", "-fPIC", "extension.c", "-o", "home/extension.so"];
    process::run(process::command("cc").args(compile).current_dir(scratch.dir())).success();

    let scene = Scene::new(builder);
    assert!(scene.run("").is_some());
    let made: Vec<_> = scene.server.path("home").read_dir().unwrap().map(Result::unwrap).collect();
    let by_tenant = made.iter().filter(|file| file.metadata().unwrap().uid() == NOBODY).count();
    // The link, the two marks and the cache; the extension itself is root's.
    assert_eq!((made.len(), by_tenant), (5, 4), "{made:?}");
    assert_untouched(&scene.server);
    scene.finish();
}
