//! Flags and exit codes.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use testbed::{Scratch, Server, ServerBuilder, Signal, needs_root, php_version, process, until};

use super::{Twins, assert_contains, each, php, run};
use crate::{binary, fpm};

fn exit_code(setup: &ServerBuilder, arguments: &[&str]) -> String {
    run(setup, arguments).rsplit("exit ").next().unwrap().into()
}

#[test]
fn exit_codes() {
    let twins = Twins::new(|base| base.file("empty.ini", ""));
    let rows: &[(&[&str], &str)] = &[
        (&["-h"], "0"),
        (&["-?"], "0"),
        (&["--help"], "0"),
        (&["--usage"], "0"),
        (&["--version"], "0"),
        (&["--modules"], "0"),
        (&["--info"], "0"),
        (&["--test"], "0"),
        (&["-t", "-t"], "0"),
        (&["-tFO"], "0"),
        (&["-t", "-e", "-R", "-D", "-F"], "0"),
        (&["-t", "--profile-info", "--allow-to-run-as-root", "--daemonize", "--force-stderr"], "0"),
        (&["-t", "--nodaemonize=1"], "0"),
        (&["-t", "--no-php-ini", "--php-ini", "{dir}/empty.ini", "--define", "precision=5"], "0"),
        (&["-t", "--fpm-config={config}", "--prefix", "{dir}", "--pid", "{dir}/other.pid"], "0"),
        (&["-t", "-y{config}", "-dprecision=5"], "0"),
        (&["-t", "-x"], "64"),
        (&["-t", "--no-such-flag"], "64"),
        (&["-t", "stray"], "64"),
        (&["-t", "-y", "{dir}/missing.conf"], "78"),
        (&["-t", "-p", "{dir}/missing"], "78"),
    ];
    each(rows, |(arguments, code)| twins.agree(code, |setup| exit_code(setup, arguments)));
}

#[test]
fn usage_goes_to_stdout() {
    let twins = Twins::new(|base| base);
    for flag in ["-h", "-x"] {
        twins.both_say("--allow-to-run-as-root", |setup| setup.run(&["-y", "{config}", flag]).stdout);
    }
}

#[test]
fn version_begins_with_the_line_that_tools_parse() {
    let first_line = |setup: &ServerBuilder| run(setup, &["-v"]).split(" (built").next().unwrap().into();
    let twins = Twins::new(|base| base);
    twins.agree(&format!("PHP {}.", php_version()), first_line);
    twins.differ("`-v`", ["(fpm-fcgi) (built: fpm ", "(fpm-fcgi) (built: "], |setup| run(setup, &["-v"]));
    twins.both_say("\nZend Engine v", |setup| run(setup, &["-v"]));
}

#[test]
fn modules_are_listed_alike() {
    let twins = Twins::new(|base| base);
    twins.agree("[Zend Modules]\nZend OPcache\n", |setup| run(setup, &["-m"]));
    twins.agree("[PHP Modules]\ncgi-fcgi\nCore\n", |setup| run(setup, &["-n", "-m"]));
    twins.agree("\nctype\n", |setup| run(setup, &["-n", "-d", "extension=ctype", "-m"]));
}

#[test]
fn info_shows_what_the_ini_flags_did() {
    let twins = Twins::new(|base| {
        base.file("a.ini", "precision = 3").file("b.ini", "precision = 4").file("folder/php.ini", "precision = 5")
    });
    let rows: &[(&[&str], &str, &str)] = &[
        (&[], "Server API", "FPM/FastCGI"),
        (&[], "php-fpm", "active"),
        (&[], "Loaded Configuration File", "/fpm/php.ini"),
        (&[], "Scan this dir for additional .ini files", "/fpm/conf.d"),
        (&["-n"], "Loaded Configuration File", "(none)"),
        (&["-n"], "Additional .ini files parsed", "(none)"),
        (&["-c", "{dir}/a.ini"], "precision", "3 => 3"),
        (&["-c", "{dir}/a.ini"], "Additional .ini files parsed", "/fpm/conf.d/"),
        (&["-c", "{dir}/a.ini", "-c", "{dir}/b.ini"], "precision", "4 => 4"),
        (&["-c", "{dir}/folder"], "precision", "5 => 5"),
        (&["-n", "-c", "{dir}/a.ini"], "precision", "3 => 3"),
        (&["-d", "precision=6", "-c", "{dir}/a.ini"], "precision", "6 => 6"),
        (&["-n", "-d", "precision"], "precision", "1 => 1"),
        (&["-n", "-d", "user_agent=/a;b=c"], "user_agent", "/a;b=c"),
        (&["-n", "-d", "user_agent=a;b"], "user_agent", "a => a"),
        (&["-n", "-d", "error_reporting=E_ERROR|E_PARSE"], "error_reporting", "5 => 5"),
    ];
    each(rows, |(flags, name, value)| {
        twins.agree(value, |setup| {
            let info = run(setup, &[flags, &["-i"]].concat());
            info.lines().find(|line| line.starts_with(&format!("{name} => "))).unwrap_or(&info).into()
        });
    });
}

#[test]
fn php_ini_is_found_through_the_environment() {
    let rows = [("PHPRC", "{dir}/rc", "3|{dir}/rc/php.ini|"), ("PHP_INI_SCAN_DIR", "{dir}/scan", "4|/etc/php/")];
    each(&rows, |(name, value, expected)| {
        let files = |base: ServerBuilder| base.file("rc/php.ini", "precision = 3").file("scan/a.ini", "precision = 4");
        let code = "echo ini_get('precision'), '|', php_ini_loaded_file(), '|', php_ini_scanned_files();";
        Twins::start(|base| files(base).env(name, value)).agree(expected, php(code, &[]));
    });
    let twins = Twins::start(|base| base.file("scan/a.ini", "precision = 4").env("PHP_INI_SCAN_DIR", ":{dir}/scan"));
    twins.agree("/fpm/conf.d/", php("echo php_ini_scanned_files();", &[]));

    let twins = Twins::start(|base| base.file("php.ini", "precision = 3").pool("clear_env = no"));
    twins.agree("<14false>", php("echo ini_get('precision'), json_encode(getenv('PHP_INI_SCAN_DIR'));", &[]));
}

#[test]
fn a_test_creates_the_logs_and_binds_nothing() {
    let pool = "access.log = {dir}/access.log\nslowlog = {dir}/slow.log\nrequest_slowlog_timeout = 1";
    let twins = Twins::new(|base| base.pool(pool));
    twins.both_say("NOTICE: configuration file {dir}/fpm.conf test is successful\n", |setup| run(setup, &["-t"]));
    twins.agree("[Some(384), Some(384), Some(384), None, None]", |setup| {
        let mode = |name| Some(setup.scratch().path(name).metadata().ok()?.mode() & 0o777);
        format!("{:?}", ["error.log", "access.log", "slow.log", "www.sock", "fpm.pid"].map(mode))
    });
}

#[test]
fn the_pid_directive_beats_the_flag() {
    let holds_pid = |server: &Server, name| server.read(name) == server.pid().to_string();
    let twins = Twins::start(|base| base.flags(&["-g", "{dir}/flag.pid"]));
    twins.agree("true false", |server| format!("{} {}", holds_pid(server, "fpm.pid"), holds_pid(server, "flag.pid")));

    let config = "error_log = {dir}/error.log\n[www]\n{identity}\nlisten = {listen}\npm = static\npm.max_children = 1";
    let twins = Twins::start(|base| base.verbatim("fpm.conf", config).flags(&["-g", "{dir}/flag.pid"]));
    twins.agree("true 644", |server| {
        format!("{} {:o}", holds_pid(server, "flag.pid"), server.path("flag.pid").metadata().unwrap().mode() & 0o777)
    });
}

#[test]
fn a_signalled_master_exits_with_zero_and_removes_its_files() {
    let rows =
        [(Signal::SIGTERM, "Terminating ..."), (Signal::SIGINT, "Terminating ..."), (Signal::SIGQUIT, "Finishing ...")];
    each(&rows, |(signal, notice)| {
        let twins = Twins::start(|base| base.script("a.php", ""));
        twins.agree("Some(0) [false, false]", |server| {
            server.get("/a.php").ok();
            server.signal(signal);
            format!("{:?} {:?}", server.wait().code(), ["fpm.pid", "www.sock"].map(|name| server.path(name).exists()))
        });
        for line in ["fpm is running, pid ", "ready to handle connections\n", notice, "exiting, bye-bye!\n"] {
            twins.both_say(&format!("] NOTICE: {line}"), Server::log);
        }
    });
}

#[test]
fn the_last_of_the_daemon_flags_counts() {
    let launcher = |server: &Server| format!("{:?}", server.wait().code());
    Twins::start(|base| base.daemonize()).agree("Some(0)", launcher);
    Twins::start(|base| base.global("daemonize = no").daemonize().flags(&["-F", "-D"])).agree("Some(0)", launcher);

    let stays = |server: &Server| {
        (server.exit_status().is_none() && server.read("fpm.pid") == server.pid().to_string()).to_string()
    };
    Twins::start(|base| base.flags(&["-D"])).agree("true", stays);
    Twins::start(|base| base.global("daemonize = no").daemonize()).agree("true", stays);
}

#[test]
fn a_failed_start_exits_with_78_in_the_foreground_and_70_from_a_launcher() {
    let twins = Twins::new(|base| base.pool("listen = {dir}/missing/www.sock"));
    let message = "unable to bind listening socket for address '{dir}/missing/www.sock': No such file or directory (2)";
    twins.both_say(message, |setup| run(setup, &["-F"]));
    twins.both_say("ERROR: FPM initialization failed\nexit 78", |setup| run(setup, &["-F"]));
    twins.agree("70", |setup| exit_code(setup, &["-D"]));
}

#[test]
fn forced_stderr_takes_the_place_of_the_error_log() {
    let twins = Twins::start(|base| base.flags(&["-O"]));
    twins.both_say("NOTICE: ready to handle connections\n", Server::output);
    twins.agree("<>", |server| format!("<{}>", server.log()));
}

#[test]
fn root_pools_need_the_flag() {
    needs_root!();
    let twins = Twins::new(|base| base.pool("user = root\ngroup = root"));
    twins.agree("0", |setup| exit_code(setup, &["-t"]));
    twins.both_say("[pool www] please specify user and group other than root", |setup| run(setup, &["-F"]));

    let nobody = "[www]\nlisten = {listen}\npm = static\npm.max_children = 1";
    Twins::new(|base| base.ini(nobody)).refuse_alike(super::since(
        "8.5",
        "ALERT: [pool www] ",
        "[pool www] user has not been defined",
    ));
    Twins::start(|base| base.ini(nobody).flags(&["-R"])).agree("<0>", php("echo posix_getuid();", &[]));
}

fn link_named_php_fpm() -> (Scratch, PathBuf) {
    let links = Scratch::default();
    let link = links.path("php-fpm");
    symlink(binary(), &link).unwrap();
    (links, link)
}

// Without -y a mistake would reach the system's own pools, so php-fpm is left out of the tests that omit it.

#[test]
fn without_the_flag_the_configuration_comes_from_php_ini_or_the_prefix() {
    let config = "error_log = {dir}/error.log\n[www]\n{identity}\nlisten = {listen}\npm = static\npm.max_children = 1";
    let (_links, link) = link_named_php_fpm();
    let setup = Server::builder(link).file("etc/php-fpm.conf", config).file("own.ini", "fpm.config = {config}");
    let rows: &[(&[&str], &str)] = &[
        (&["-t", "-p", "{dir}"], "{dir}/etc/php-fpm.conf"),
        (&["-t", "-p", "{dir}", "-d", "fpm.config={config}"], "{config}"),
        (&["-t", "-p", "{dir}", "-c", "{dir}/own.ini"], "{config}"),
    ];
    each(rows, |(arguments, file)| {
        let notice = setup.expand(&format!("configuration file {file} test is successful"));
        assert_contains("fpm", &setup.run(arguments).stderr, &notice);
    });
}

#[test]
fn linked_as_php_fpm_it_takes_that_name_for_titles() {
    let (_links, link) = link_named_php_fpm();
    let twins = Twins { ours: Server::builder(link).start(), theirs: Server::builder(testbed::oracle()).start() };
    twins.agree("php-fpm: master process ({dir}/fpm.conf), php-fpm: pool www", |server| {
        let title = |pid| process::Process::find(pid).unwrap().title();
        until("the master has its title", || title(server.pid()).contains("master"));
        format!("{}, {}", title(server.pid()), title(server.wait_for_workers("www", 2)[0]))
    });
}

#[test]
fn linked_as_php_fpm_it_reads_that_default_configuration() {
    needs_root!();
    let (_links, link) = link_named_php_fpm();
    let setup = fpm();
    let default = format!("/etc/php/{}/fpm/php-fpm.conf", php_version());
    setup.run(&["-t", "-y", "{config}"]).success();

    // A mount that only this command sees puts the test's configuration in the default's place.
    let script = setup.expand(&format!("mount --bind {{config}} {default} && {} -t", link.display()));
    let outcome = process::run(process::command("unshare").args(["--mount", "sh", "-c", &script])).success();
    assert_contains("fpm", &outcome.stderr, &format!("configuration file {default} test is successful"));
}

#[test]
fn a_test_gives_its_verdict_at_any_log_level() {
    Twins::new(|base| base.global("log_level = warning")).differ(
        "`-t` above `log_level = notice`",
        ["test is successful", "exit 0"],
        |setup| run(setup, &["-t"]),
    );
}

#[test]
fn the_notices_of_the_start_reach_stderr_too() {
    let look = |server: &testbed::Server| server.output().contains("ready to handle connections").to_string();
    Twins::start(|base| base).differ("The start's notices with `-F`", ["true", "false"], look);
}
