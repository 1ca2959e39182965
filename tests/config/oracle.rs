//! The same files given to us and to `php-fpm -tt`.

use testbed::process;

use super::*;

const BASE: &str =
    "[global]\nerror_log = {dir}/log\n[www]\nuser = www-data\nlisten = {dir}/s\npm = static\npm.max_children = 5\n";

/// Our lines and php-fpm's, without time stamps, excerpts and the last line, which is the caller's to write.
fn both(scratch: &Scratch, lines: &str) -> (Vec<String>, Vec<String>) {
    let path = scratch.write("f.conf", scratch.expand(&format!("{BASE}{lines}\n")));
    let mut php_fpm = process::command(testbed::oracle());
    let outcome = process::run(
        php_fpm.args(["-n", "-d", "memory_limit=77M", "-tt", "-p"]).arg(scratch.dir()).arg("-y").arg(&path),
    );
    let stamped =
        outcome.stderr.lines().filter_map(|line| Some(line.split_once("] ")?.1.trim_end_matches(": Success (0)")));
    let theirs =
        stamped.filter(|line| !line.ends_with("test is successful") && !line.ends_with("FPM initialization failed"));

    let options =
        Options { prefix: Some(scratch.dir().into()), testing: true, is_root: testbed::is_root(), ..options(path) };
    let mut loaded = config::load(&options, &mut Names::default());
    loaded.messages.iter_mut().for_each(|message| message.detail.clear());
    let mut ours: Vec<_> = report(&loaded).lines().map(String::from).collect();
    if loaded.config.is_some() {
        ours.extend(loaded.dump(&mut Names::default()).iter().map(|line| format!("NOTICE: {line}")));
    }
    assert_eq!(loaded.config.is_some(), outcome.code == Some(0), "{lines}\n{ours:#?}\n{}", outcome.stderr);
    (ours, theirs.map(String::from).collect())
}

/// Cases are separated by line breaks, and the lines of one by ` / `.
fn assert_same(cases: &str) {
    let scratch = Scratch::default();
    scratch.write("d/b.conf", "[b]\nuser = 33\nlisten = 9000\npm = ondemand\n");
    scratch.write("d/a.conf", "pm.max_requests = 9\n");
    scratch.write("d/.hidden.conf", "wrong\n");
    scratch.mkdir("d/folder.conf");
    for case in cases.lines().map(|case| case.trim().replace(" / ", "\n")) {
        let (ours, theirs) = both(&scratch, &case);
        let only = |these: &[String], those: &[String]| -> Vec<_> {
            these.iter().filter(|line| !those.contains(line)).cloned().collect()
        };
        assert!(
            ours == theirs,
            "{case}\nonly ours: {:#?}\nonly theirs: {:#?}",
            only(&ours, &theirs),
            only(&theirs, &ours)
        );
    }
}

#[test]
fn settings_are_listed_as_php_fpm_lists_them() {
    assert_same(
        r#"
        [global] / pid = run/x.pid / log_level = debug / log_level = NOTICE / syslog.ident = x / syslog.facility = LOCAL3
        [GLOBAL] / log_limit = 4096 / log_buffering = off / daemonize = no / process.max = 9 / process.priority = 5
        [global] / emergency_restart_interval = 1m / emergency_restart_threshold = 3 / process_control_timeout = 2h
        [global] / events.mechanism = SELECT / systemd_interval = 0 / rlimit_files = 512 / rlimit_core = 0
        pm = dynamic / pm.min_spare_servers = 1 / pm.max_spare_servers = 4 / pm.max_spawn_rate = 2
        pm = ondemand / pm.process_idle_timeout = 1d / pm.max_requests = -1 / listen.backlog = 65535
        listen = [::1]:9000 / listen.allowed_clients = ::1,127.0.0.1 / group = 33
        listen = $pool.sock / listen.owner = www-data / listen.group = 0 / listen.mode = 0600
        listen.acl_users = root,www-data / listen.acl_groups = root
        prefix = d / listen = s / access.log = a.log / slowlog = $pool.slow / request_slowlog_timeout = 1 / chdir = folder.conf
        chroot = $prefix/d / chdir = /folder.conf / php_value[error_log] = e.log / process.priority = -3
        pm.status_path = /s / ping.path = /p / ping.response = "a \"b\"" / pm.status_listen = 9001
        pm.status_listen = status.sock / ping.response = unused / access.format = %Z
        access.log = a.log / access.suppress_path[] = /a / access.suppress_path[] = /$pool
        request_terminate_timeout = 5m / request_terminate_timeout_track_finished = on / request_slowlog_trace_depth = 0
        rlimit_core = unlimited / rlimit_files = -1 / process.dumpable = true / security.limit_extensions =
        catch_workers_output = yes / decorate_workers_output = "no" / clear_env = none / apparmor_hat = x
        env[A] = 1 / env[A] = 2 / env[B] = $HOME / env[C] = '$pool' ${CARGO_PKG_NAME} / env[D] = PHP_INT_SIZE
        php_value[error_reporting] = 255 & ~E_NOTICE / php_flag[x] = on / php_admin_flag[y] = off / php_value[z] = Off
        php_admin_value[error_log] = syslog / php_value[error_log] = e.log / php_admin_value[m] = ${memory_limit}
        php_value[a] = E_NOTICE "-$pool-\"" '\' / pm.max_children = PHP_INT_SIZE | 1
        include = d/*.conf / pm.max_children = 7 / [WWW] / pm.max_children = 6
        include = nothing.conf / include = d/*.nothing / include ="#,
    );
}

#[test]
fn a_single_mistake_gets_php_fpms_words() {
    assert_same(
        r#"pm.max_chilren = 1
        # comment
        env = a
        foo[a] = x
        pm = x
        clear_env = 2
        pm.max_requests = 1k
        request_terminate_timeout = off
        request_terminate_timeout = 3w
        rlimit_core = -1
        env[] = a
        env[a] = ${NOT_SET_ANYWHERE}
        php_flag[a] = x
        access.suppress_path[a] = /a
        access.suppress_path[] = a
        [global] / env[a] = b
        [global] / pid = $pool
        [global] / log_level = x
        [global] / syslog.facility = x
        [global] / log_limit = 511
        [global] / process.max = -1
        [global] / process.priority = 21
        [global] / events.mechanism = kqueue
        include = nowhere/*.conf
        prefix = nowhere
        listen =
        process.priority = -20
        pm.max_children = 0
        [b] / user = 33 / listen = 9000 / pm.max_children = 1
        [b] / user = 33 / listen = {dir}/s / pm = static / pm.max_children = 1
        pm.status_listen = {dir}/s
        pm = dynamic / pm.max_spare_servers = 1
        pm = dynamic / pm.min_spare_servers = 1
        pm = dynamic / pm.min_spare_servers = 1 / pm.max_spare_servers = 6
        pm = dynamic / pm.min_spare_servers = 3 / pm.max_spare_servers = 2
        pm = dynamic / pm.min_spare_servers = 1 / pm.max_spare_servers = 2 / pm.start_servers = 3
        pm = dynamic / pm.min_spare_servers = 1 / pm.max_spare_servers = 2 / pm.max_spawn_rate = 0
        pm = ondemand / pm.process_idle_timeout = 0
        pm.status_path = status
        pm.status_path = /
        ping.path = /a?b
        ping.path = /p / ping.response =
        access.log = a.log / access.format = %Z
        request_slowlog_timeout = 1
        request_slowlog_trace_depth = 5
        slowlog = slow / request_slowlog_trace_depth = -1
        slowlog = slow / request_slowlog_timeout = 2 / request_terminate_timeout = 1
        chroot = nowhere
        chdir = nowhere
        chroot = d / chdir = /nowhere
        listen.owner = no-such-user
        listen.group = no-such-group"#,
    );
}

#[test]
fn a_mistake_in_the_user_gets_php_fpms_words() {
    testbed::needs_root!();
    assert_same(
        "user = no-such-user\ngroup = no-such-group\nuser = root\n[b] / listen = 1 / pm = static / pm.max_children = 1",
    );
}
