//! Finding the PHP executable that an engine runs in, and refusing those that it cannot.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::json;
use testbed::{Scratch, Server, ServerBuilder, needs_root, oracle, php_version, process};

use crate::site::*;
use crate::{binary, fpm};

/// Puts a program in the scratch folder as a package manager does, under a new inode.
fn install(files: &Scratch, name: &str, bytes: &[u8]) -> PathBuf {
    // A file that this process wrote could still be open in another test's fork, and could then not be run.
    let (source, target) = (files.write("source", bytes), files.path(name));
    process::run(process::command("install").arg("-D").args([&source, &target])).success();
    target
}

fn php_fpm() -> Vec<u8> {
    fs::read(oracle()).unwrap()
}

/// php-fpm with `new` written over each `old`, and over what follows if it is longer.
fn altered_php_fpm(old: &str, new: &str) -> Vec<u8> {
    let mut bytes = php_fpm();
    let places: Vec<_> = memchr::memmem::find_iter(&bytes, old).collect();
    assert!(!places.is_empty(), "{old}");
    places.into_iter().for_each(|at| bytes[at..at + new.len()].copy_from_slice(new.as_bytes()));
    bytes
}

fn executable_of(pid: u32) -> PathBuf {
    fs::read_link(format!("/proc/{pid}/exe")).unwrap()
}

/// Runs a shell script in which mounts are its own, and `$0` is fpm.
fn with_own_mounts(setup: &ServerBuilder, script: &str) -> testbed::Outcome {
    process::run(process::command("unshare").args(["--mount", "sh", "-ec", &setup.expand(script)]).arg(binary()))
}

#[test]
fn scripts_get_the_named_programs_extensions_and_settings() {
    let version = php_version();
    let facts = "echo json_encode([PHP_SAPI, PHP_BINARY, php_ini_loaded_file(), PHP_CONFIG_FILE_SCAN_DIR,
        extension_loaded('pcntl'), opcache_get_status()['opcache_enabled']]);";
    for (program, folder) in [("sbin/php-fpm", "fpm"), ("bin/php-cgi", "cgi"), ("bin/php", "cli")] {
        let (path, settings) = (format!("/usr/{program}{version}"), format!("/etc/php/{version}/{folder}"));
        let server = site().pool(&format!("php.binary = {path}")).script("facts.php", facts).start();
        let modules = process::run(process::command(&path).arg("-m")).success().stdout;
        let (ini, scanned) = (format!("{settings}/php.ini"), format!("{settings}/conf.d"));
        let expected = json!(["fpm-fcgi", path, ini, scanned, modules.contains("pcntl"), true]);
        assert_eq!(server.get("/facts.php").json(), expected);
        assert_eq!(executable_of(server.worker_of("www")), Path::new(&path));
    }
}

#[test]
fn the_default_is_php_fpm_and_nothing_maps_libphp() {
    let server = site().pool(&pool("pinned", &format!("php.version = {}", php_version()))).start();
    assert_eq!(executable_of(server.worker_of("www")), oracle());
    assert_eq!(parent_of(server.worker_of("www")), parent_of(server.worker_of("pinned")));
    for process in server.processes() {
        let maps = process::proc_file(process.pid, "maps");
        assert!(maps.contains("libc") && !maps.contains("libphp"), "{maps}");
    }
    let default = format!("{}  {} (default)", php_version(), oracle().display());
    assert!(server.run(&["engines"]).success().stdout.lines().any(|line| line == default));
}

#[test]
fn the_engine_stays_out_of_subprocesses_and_the_operators_preload_does_not() {
    let look =
        "echo json_encode([getenv('LD_PRELOAD'), shell_exec('echo $LD_PRELOAD; grep -c engine /proc/self/maps')]);";
    for preload in [None, Some("libm.so.6:libdl.so.2")] {
        let builder = site().pool("clear_env = no").script("look.php", look);
        let server = preload.into_iter().fold(builder, |builder, list| builder.env("LD_PRELOAD", list)).start();
        let (seen, passed_on) = (preload.map_or(json!(false), |list| json!(list)), preload.unwrap_or(""));
        assert_eq!(server.get("/look.php").json(), json!([seen, format!("{passed_on}\n0\n")]));
        let files = process::open_files(server.worker_of("www"));
        assert!(!files.iter().any(|file| file.to_string_lossy().contains("engine")), "{files:?}");
    }
}

#[test]
fn a_program_that_cannot_take_an_engine_fails_the_test_and_the_start_and_is_never_run() {
    let release = format!("X-Powered-By: PHP/{}", php_version());
    let cases = [
        (b"#!/bin/sh\ntouch ran".to_vec(), 0o755, "name the real executable"),
        (fs::read(binary()).unwrap(), 0o755, "name the real executable"),
        (php_fpm()[..100_000].to_vec(), 0o755, "name the real executable"),
        (altered_php_fpm(",NTS\0", ",TS\0"), 0o755, "is a thread-safe (ZTS) build; install the ordinary build"),
        (altered_php_fpm(",NTS\0", ",NTS,debug\0"), 0o755, "is a debug build; install the ordinary build"),
        (altered_php_fpm(&release, "X-Powered-By: PHP/9.9"), 0o755, "name its php-config in PHP_CONFIG"),
        (altered_php_fpm(&release, "X-Powered-By: PHP/7.3"), 0o755, "the oldest that it can run is 7.4"),
        (altered_php_fpm("/ld-linux", "/ld-musl-"), 0o755, "another processor or C library"),
        (php_fpm(), 0o4755, "is setuid or setgid"),
        (php_fpm(), 0o644, "is not executable"),
    ];
    for (bytes, mode, reason) in cases {
        let setup = fpm().pool("php.binary = {dir}/php");
        install(setup.scratch(), "php", &bytes);
        setup.scratch().chmod("php", mode);
        for flag in ["-t", "-F"] {
            assert_fails(setup.run(&[flag, "-y", "{config}"]), 78, reason);
        }
        assert!(!setup.scratch().path("ran").exists());
    }
    for (line, reason) in
        [("php.binary = {dir}/none", "No such file"), ("php.version = 8.99", "no engine for PHP 8.99")]
    {
        assert_fails(fpm().pool(line).run(&["-t", "-y", "{config}"]), 78, reason);
    }
}

#[test]
fn file_capabilities_are_refused() {
    needs_root!();
    let setup = fpm().pool("php.binary = {dir}/php");
    let path = install(setup.scratch(), "php", &php_fpm());
    process::run(process::command("setcap").arg("cap_net_bind_service=p").arg(path)).success();
    assert_fails(setup.run(&["-t", "-y", "{config}"]), 78, "has file capabilities");
}

#[test]
fn a_missing_php_fpm_is_named_once_and_pools_of_other_programs_do_without() {
    needs_root!();
    let hide = r#"for file in /usr/sbin/php-fpm*; do mount --bind /dev/null "$file"; done; "$0" -t -y {config}"#;
    let setup = fpm().pool(&pool("second", ""));
    setup.run(&["-t", "-y", "{config}"]).success();
    let outcome = with_own_mounts(&setup, hide);
    assert_eq!(outcome.stderr.matches("found no php-fpm for PHP").count(), 1, "{outcome:?}");
    assert_fails(outcome, 78, "install it, or name a php-fpm, php-cgi or php with php.binary");

    for line in ["worker.kind = cgi", &format!("php.binary = /usr/bin/php{}", php_version())] {
        let setup = fpm().pool(line);
        setup.run(&["-t", "-y", "{config}"]).success();
        with_own_mounts(&setup, hide).success();
    }
}

#[test]
fn where_fpm_has_taken_php_fpms_name_it_runs_the_diverted_file() {
    let name = format!("bin/php-fpm{}", php_version());
    let builder = site().env("PATH", "{dir}/bin");
    let original = install(builder.scratch(), &format!("{name}.distrib"), &php_fpm());
    symlink(binary(), builder.scratch().path(&name)).unwrap();
    let server = builder.start();
    assert_eq!(executable_of(server.worker_of("www")), original);

    fs::remove_file(original).unwrap();
    server.run(&["reload"]).success();
    assert_eq!(executable_of(server.worker_of("www")).parent(), Some(Path::new("/usr/sbin")));
}

#[test]
fn a_diversion_under_any_name_is_followed() {
    needs_root!();
    let setup = fpm().file("diversions", &format!("{}\n{{dir}}/elsewhere\n:\n", oracle().display()));
    let original = install(setup.scratch(), "elsewhere", &php_fpm());
    let divert = format!(
        r#"mount --bind {{dir}}/diversions /var/lib/dpkg/diversions; mount --bind "$0" {}"#,
        oracle().display()
    );
    let engines = with_own_mounts(&setup, &format!(r#"{divert}; "$0" engines"#)).success().stdout;
    assert!(engines.contains(&format!("{}  {}", php_version(), original.display())), "{engines}");
}

#[test]
fn a_new_php_on_disk_is_used_only_after_a_reload() {
    let sleeper = pool("asleep", &format!("pm = ondemand\nphp.binary = {{dir}}/php\n{}", tenant(1)));
    let builder = site().pool("php.binary = {dir}/php").pool(&sleeper);
    let path = install(builder.scratch(), "php", &php_fpm());
    let server = builder.start();

    install(&server, "php", b"half an update");
    assert_fails(server.run(&["reload"]), 1, "is not a php-fpm");
    assert_eq!(executable_of(server.worker_of("asleep")).to_str(), Some(&*format!("{} (deleted)", path.display())));

    install(&server, "php", &php_fpm());
    server.run(&["reload", "--changed"]).success();
    assert_eq!(["www", "asleep"].map(|pool| executable_of(server.worker_of(pool))), [path.clone(), path]);
    let is_old = |file: &PathBuf| file.ends_with("php (deleted)");
    testbed::until("the old file is let go", || !process::open_files(server.pid()).iter().any(is_old));
}

#[test]
fn a_new_fpm_on_disk_is_used_only_after_an_upgrade() {
    let package = Scratch::default();
    let program = install(&package, "fpm", &fs::read(binary()).unwrap());
    let mut server = with_site(Server::builder(&program)).start();
    let mut kept = server.kept();

    install(&package, "fpm", b"half an update");
    server.append_config(&pool("programs", "worker.kind = cgi"));
    server.reload();
    server.wait_for_workers("programs", 1);
    server.worker_on(&mut kept);

    install(&package, "fpm", &fs::read(binary()).unwrap());
    server.run(&["upgrade"]).success();
    assert_eq!(executable_of(server.pid()), program);
    server.worker_on(&mut kept);
}

#[test]
fn without_a_file_of_its_own_fpm_reads_php_fpms() {
    needs_root!();
    let (setup, theirs) = (fpm(), format!("/etc/php/{}/fpm/php-fpm.conf", php_version()));
    setup.run(&["-t", "-y", "{config}"]).success();
    let script =
        format!(r#"[ ! -d /etc/fpm ] || mount -t tmpfs none /etc/fpm; mount --bind {{config}} {theirs}; "$0" -t"#);
    let outcome = with_own_mounts(&setup, &script).success();
    assert!(outcome.stderr.contains(&format!("configuration file {theirs} test is successful")), "{outcome:?}");
}

#[test]
fn a_php_that_is_overwritten_in_place_with_another_version_is_not_started() {
    let builder = site().pool("pm = ondemand\nphp.binary = {dir}/php");
    let path = install(builder.scratch(), "php", &php_fpm());
    let server = builder.start();
    testbed::until("the tenant sleeps", || server.processes().len() == 2);
    process::signal(server.templates()[0], testbed::Signal::SIGKILL);
    server.wait_for_log("a template has ended");
    let other = altered_php_fpm(&format!("X-Powered-By: PHP/{}", php_version()), "X-Powered-By: PHP/9.9");
    process::run(process::command("cp").args([&server.write("other", other), &path])).success();
    assert_eq!(server.get("/pid.php").status, 503);
    server.wait_for_log("has been overwritten with another kind of program");

    process::run(process::command("cp").args([&oracle(), &path])).success();
    testbed::until("the same version is as good", || server.get("/pid.php").status == 200);
}

#[test]
fn without_a_configuration_the_reason_why_php_cannot_name_one_is_given() {
    needs_root!();
    let without_own_file = "[ ! -d /etc/fpm ] || mount -t tmpfs none /etc/fpm";
    let hide = r#"for file in /usr/sbin/php-fpm*; do mount --bind /dev/null "$file"; done"#;
    for (command, reason) in
        [(&*format!(r#"{hide}; "$0" -t"#), "found no php-fpm"), (r#""$0" -t -d asp_tags=1"#, "'asp_tags'")]
    {
        assert_fails(with_own_mounts(&fpm(), &format!("{without_own_file}; {command}")), 78, reason);
    }
}

#[test]
fn a_command_runs_no_preload_script() {
    let flags = ["-d", "opcache.preload={dir}/preload.php", "-d", "opcache.preload_user=www-data"];
    let server = site().pool("env[A] = PHP_VERSION").file("preload.php", "<?php touch('{dir}/tmp/ran');").start();
    server.run(&[&flags[..], &["ping"]].concat()).success();
    assert!(!server.path("tmp/ran").exists());
    server.run(&[&flags[..], &["-t"]].concat()).success();
    assert!(server.path("tmp/ran").exists());
}

#[test]
fn an_engine_that_the_loader_leaves_out_is_named_as_the_cause() {
    needs_root!();
    for flag in ["-t", "-F"] {
        let setup = fpm();
        setup.run(&["-t", "-y", "{config}"]).success();
        let outcome = with_own_mounts(&setup, &format!(r#"setpriv --ruid 33 "$0" {flag} -y {{config}}"#));
        assert_fails(outcome, 70, "the loader has left fpm's engine out");
    }
}
