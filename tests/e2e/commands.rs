//! Commands reach the master that is meant, and say what they have done.

use std::fs;
use std::path::PathBuf;

use testbed::{Outcome, Scratch, Server, needs_root, process};

use crate::binary;
use crate::site::*;

/// A copy of fpm, whose masters are one test's alone.
struct Installed {
    program: PathBuf,
    _folder: Scratch,
}

impl Installed {
    fn new() -> Self {
        let folder = Scratch::default();
        let installed = Self { program: folder.path("fpm"), _folder: folder };
        installed.update();
        installed
    }

    fn update(&self) {
        process::run(process::command("install").args([&binary(), &self.program])).success();
    }

    fn site(&self) -> testbed::ServerBuilder {
        with_site(Server::builder(&self.program))
    }

    /// With no `-y`. Its default configuration does not exist, so it cannot reach a master of this system.
    fn run(&self, arguments: &[&str]) -> Outcome {
        process::run(process::command(&self.program).args(["-d", "fpm.config=/nonexistent"]).args(arguments))
    }
}

fn name(server: &Server) -> String {
    format!("{} (pid {})", server.config().display(), server.pid())
}

fn reloads(server: &Server) -> u64 {
    server.status()["reloads"]["succeeded"].as_u64().unwrap()
}

#[test]
fn a_reload_or_upgrade_with_another_file_is_refused() {
    let server = site().start();
    let (old, new) = (server.config(), server.path("new/fpm.toml"));
    let fpm = |command: &str, file: &PathBuf| process::run(process::command(binary()).arg(command).arg("-y").arg(file));
    process::run(process::command(binary()).arg("migrate").args([&old, &server.path("new")])).success();
    for command in ["reload", "upgrade"] {
        assert_fails(fpm(command, &new), 1, &format!("reads {}, and not {}", old.display(), new.display()));
    }
    assert_eq!(reloads(&server), 0);
    std::os::unix::fs::symlink(&old, server.path("link.conf")).unwrap();
    fpm("reload", &server.path("link.conf")).success();
}

#[test]
fn a_bare_command_finds_the_only_master_and_among_several_names_them() {
    let fpm = Installed::new();
    assert_eq!(fpm.run(&["ping"]).code, Some(1));
    let first = fpm.site().start();
    let outcome = fpm.run(&["reload"]).success();
    assert_eq!((&*outcome.stdout, reloads(&first)), ("reloaded\n", 1));
    assert_eq!(outcome.stderr, format!("fpm: this goes to the master of {}.\n", name(&first)));

    let second = fpm.site().global("control.socket = {dir}/elsewhere").start();
    let said = fpm.run(&["reload"]).success().stderr;
    let (taken, other) = if reloads(&first) == 2 { (&first, &second) } else { (&second, &first) };
    assert_eq!(
        said,
        format!("fpm: this goes to the master of {}. Use -y or --all to reach {}.\n", name(taken), name(other))
    );
    assert_eq!(reloads(&first) + reloads(&second), 2);
}

#[test]
fn with_all_a_command_reaches_every_master_of_the_program_and_no_other() {
    let (fpm, stranger) = (Installed::new(), site().start());
    fpm.run(&["upgrade", "--all"]).success();
    let rename = format!(r#"exec -a php-fpm{} "$@""#, testbed::php_version());
    let as_php_fpm = fpm.site().wrapper(&["bash", "-c", &rename, "bash"]);
    let mut servers = [as_php_fpm.start(), fpm.site().global("control.socket = {dir}/elsewhere").start()];
    fpm.update();
    assert_eq!(fpm.run(&["upgrade", "--all"]).success().stdout.matches("upgraded").count(), 2);
    for server in &servers {
        assert_eq!(fs::read_link(format!("/proc/{}/exe", server.pid())).unwrap(), fpm.program);
    }
    assert!(process::Process::find(servers[0].pid()).unwrap().title().starts_with("php-fpm: master process"));

    servers[0].append_config("a mistake");
    servers[0].append_config("pm.max_chidren = 1");
    assert_fails(fpm.run(&["reload", "--all"]), 1, &servers[0].config().display().to_string());
    assert_eq!([&servers[1], &stranger].map(reloads), [1, 0]);
    fpm.run(&["stop", "--all"]).success();
    assert!(servers.iter().all(|server| server.wait().success()));
    stranger.worker_of("www");
}

#[test]
fn a_master_is_found_though_its_configuration_has_gone_and_another_users_is_left_alone() {
    let fpm = Installed::new();
    let server = fpm.site().start();
    fs::remove_file(server.config()).unwrap();
    fpm.run(&["ping"]).success();

    needs_root!();
    let as_nobody = fpm.site().wrapper(&["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]);
    as_nobody.scratch().chmod(".", 0o777);
    let _foreign = as_nobody.start();
    assert_eq!(fpm.run(&["ping", "--all"]).success().stdout, format!("{}:\npong\n", name(&server)));
}

#[test]
fn a_restart_keeps_the_masters_flags_unless_it_has_its_own() {
    let show = "echo ini_get('precision'), ' ', ini_get('user_agent'), ' ', (int) php_ini_scanned_files();";
    let builder = site().daemonize().file("php.ini", "precision = 7").script("show.php", show);
    let server = builder.flags(&["-n", "-c", "php.ini", "-d", "user_agent=first"]).start();
    server.run(&["restart"]).success();
    assert_eq!(server.get("/show.php").ok(), "7 first 0");
    server.run(&["restart", "-d", "user_agent=second"]).success();
    server.run(&["upgrade"]).success();
    assert_eq!(server.get("/show.php").ok(), "7 second 0");
}

#[test]
fn a_reload_of_what_has_changed_heeds_php_ini_and_says_what_it_did() {
    let builder = site().flags(&["-c", "{dir}/php.ini"]).file("php.ini", "").env("PHP_INI_SCAN_DIR", "{dir}/conf.d");
    let asleep = pool("asleep", &format!("pm = ondemand\n{}", tenant(1)));
    let mut server = builder.pool(&asleep).pool(&pool("programs", "worker.kind = cgi")).start();
    let reload = |server: &Server| server.run(&["reload", "--changed"]).success().stdout;
    let workers = server.workers("www");
    assert_eq!((reload(&server), server.workers("www")), ("nothing has changed\n".into(), workers));
    for file in ["php.ini", "conf.d/added.ini"] {
        server.write(file, "precision = 7");
        assert_eq!(reload(&server), "reloaded pool www\nreloaded pool asleep\n");
        assert_eq!(reload(&server), "nothing has changed\n");
    }
    server.append_config(&format!("{}[global]\nlog_limit = 4096", pool("new", &tenant(2))));
    assert_eq!(reload(&server), "reloaded the global settings\nadded pool new\n");
}

#[test]
fn a_reload_names_the_pools_that_it_removes() {
    let mut server = site().pool(&(pool("a", "") + &pool("b", ""))).start();
    server.reconfigure(&pool("www", ""));
    assert_eq!(server.run(&["reload", "a"]).success().stdout, "removed pool a\n");
    assert_eq!(server.run(&["reload"]).success().stdout, "reloaded\nremoved pool b\n");
}

#[test]
fn a_reload_of_one_pool_logs_nothing_of_the_others() {
    let chatty =
        |number| pool(&format!("other{number}"), "pm = dynamic\npm.min_spare_servers = 1\npm.max_spare_servers = 1");
    let server = site().pool(&tenant(1)).pool(&(0..3).map(chatty).collect::<String>()).start();
    let before = server.log();
    assert!(before.contains("[pool other2]"), "{before}");
    server.run(&["reload", "www"]).success();
    testbed::until("it is logged", || server.log().matches("ready to handle").count() == 2);
    let logged = &server.log()[before.len()..];
    assert!(logged.contains("www.sock") && !logged.contains("other"), "{logged}");
}

#[test]
fn a_reload_refuses_a_log_whose_folder_has_gone_as_the_test_does() {
    for lines in ["slowlog = {dir}/logs/a\nrequest_slowlog_timeout = 1", "access.log = {dir}/logs/a"] {
        let builder = site().pool(lines).pool(&pool("other", &tenant(1)));
        builder.scratch().mkdir("logs");
        let server = builder.start();
        fs::remove_dir_all(server.path("logs")).unwrap();
        assert_fails(server.run(&["-t"]), 78, "logs/a");
        assert_fails(server.run(&["reload"]), 1, "logs/a");
        server.run(&["reload", "other"]).success();
    }
}

#[test]
fn a_folder_called_fpm_is_made_for_a_socket() {
    let server = site().pool("listen = {dir}/fpm/www.sock").start();
    server.request("/pid.php").send_to(&server.socket("fpm/www.sock")).unwrap().ok();
}

#[test]
fn the_shipped_configuration_needs_no_folder_to_be_made_first() {
    needs_root!();
    let script = r#"mount -t tmpfs none /var/log; mount -t tmpfs none /run
        "$0" -t -y "$1"; "$0" start -y "$1"; "$0" stop -y "$1""#;
    let shipped = concat!(env!("CARGO_MANIFEST_DIR"), "/etc/fpm.toml");
    let namespaces = ["--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", script];
    process::run(process::command("unshare").args(namespaces).arg(binary()).arg(shipped)).success();
}
