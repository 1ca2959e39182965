//! Each directive's default, accepted values and refusals, as `-t` and `-tt` show them.

use testbed::needs_root;

use super::{Twins, and_since, each, run, since};

const DYNAMIC: &str = "pm = dynamic\npm.max_children = 10\npm.min_spare_servers = 2\npm.max_spare_servers = 7";

#[test]
fn defaults() {
    for mode in ["pm = static", "pm = ondemand", DYNAMIC] {
        Twins::new(|base| base.pool(mode)).load_alike(&["-n"], "security.limit_extensions = .php .phar");
    }
    let config = "[www]\n{identity}\nlisten = a.sock\npm = static\npm.max_children = 1";
    let twins = Twins::new(|base| base.file("log/keep", "").verbatim("fpm.conf", config));
    twins.load_alike(&["-n", "-p", "{dir}"], "error_log = {dir}/log/php-fpm.log");
}

#[test]
fn global_values() {
    let rows = [
        ("syslog.ident = site", "syslog.ident = site"),
        ("syslog.facility = local3", "syslog.facility = 152"),
        ("syslog.facility = AUTHPRIV", "syslog.facility = 80"),
        ("log_level = notice", "log_level = NOTICE"),
        ("log_limit = 512", "log_limit = 512"),
        ("log_buffering = no", "log_buffering = no"),
        ("emergency_restart_threshold = 10\nemergency_restart_interval = 1m", "emergency_restart_interval = 60s"),
        ("process_control_timeout = 10s", "process_control_timeout = 10s"),
        ("process.max = 128", "process.max = 128"),
        ("process.priority = 5", "process.priority = 5"),
        ("daemonize = no", "daemonize = no"),
        ("rlimit_files = 512", "rlimit_files = 512"),
        ("rlimit_core = unlimited", "rlimit_core = -1"),
        ("events.mechanism = epoll", "events.mechanism = epoll"),
        ("events.mechanism = poll", "events.mechanism = poll"),
        ("systemd_interval = 1m", "systemd_interval = 60s"),
        ("systemd_interval = 0", "systemd_interval = 0s"),
    ];
    each(&rows, |(lines, expected)| Twins::new(|base| base.global(lines)).load_alike(&["-n"], expected));

    let levels = ["alert", "error", "warning", "warn", "debug"].map(|level| format!("log_level = {level}"));
    let facilities = "auth cron daemon ftp kern lpr mail news syslog user uucp local0 local7".split(' ');
    let facilities = facilities.map(|name| format!("syslog.facility = {name}"));
    let lines: Vec<_> = levels.into_iter().chain(facilities).chain(["events.mechanism = select".into()]).collect();
    Twins::new(|base| base.pool(&format!("[global]\n{}", lines.join("\n"))))
        .both_say("exit 0", |setup| run(setup, &["-n", "-t"]));
}

#[test]
fn global_refusals() {
    let rows = [
        (
            "error_log = {dir}/missing/log",
            "failed to open error_log ({dir}/missing/log): No such file or directory (2)",
        ),
        ("syslog.facility = nowhere", "unable to parse value for entry 'syslog.facility': invalid value"),
        ("log_level = loud", "invalid value for 'log_level'"),
        ("log_limit = 511", "log_limit must be greater than 512"),
        ("process.max = -1", "process_max can't be negative"),
        ("process.priority = 21", "process.priority must be included into [-19,20]"),
        ("process.priority = -20", "process.priority must be included into [-19,20]"),
        ("events.mechanism = kqueue", "event mechanism 'kqueue' is not available on this system"),
    ];
    each(&rows, |(lines, message)| Twins::new(|base| base.global(lines)).refuse_alike(message));
}

#[test]
fn pool_values() {
    let rows = [
        ("prefix = {dir}", "prefix = {dir}"),
        ("user = 33\ngroup = 33", "user = 33"),
        ("listen = 127.0.0.1:9", "listen = 127.0.0.1:9"),
        ("listen = [::1]:9", "listen = [::1]:9"),
        ("listen = 9", "listen = 9"),
        ("listen.backlog = 65535", "listen.backlog = 65535"),
        ("listen.owner = www-data\nlisten.group = 33\nlisten.mode = 0600", "listen.mode = 0600"),
        ("listen.acl_users = www-data,nobody\nlisten.acl_groups = nogroup", "listen.acl_users = www-data,nobody"),
        ("listen = 127.0.0.1:9\nlisten.allowed_clients = 127.0.0.1,::1", "listen.allowed_clients = 127.0.0.1,::1"),
        ("process.priority = 20\nprocess.dumpable = yes", "process.priority = 20\nprocess.dumpable = yes"),
        (DYNAMIC, "pm.start_servers = 4"),
        ("pm = ondemand\npm.process_idle_timeout = 1m", "pm.process_idle_timeout = 60"),
        ("pm.status_path = '/a-b_c.~/1'", "pm.status_path = /a-b_c.~/1"),
        ("ping.path = /ping", "ping.response = pong"),
        ("ping.path = /ping\nping.response = alive", "ping.response = alive"),
        ("access.log = {dir}/access.log", "access.format = %R - %u %t \"%m %r\" %s"),
        ("access.log = {dir}/access.log\naccess.format = \"%{mili}d %{A}e\"", "access.format = %{mili}d %{A}e"),
        (
            "slowlog = {dir}/slow\nrequest_slowlog_timeout = 2\nrequest_slowlog_trace_depth = 5",
            "request_slowlog_trace_depth = 5",
        ),
        ("request_terminate_timeout_track_finished = yes", "request_terminate_timeout_track_finished = yes"),
        ("rlimit_files = 1024\nrlimit_core = 4096", "rlimit_files = 1024\nrlimit_core = 4096"),
        ("chroot = {dir}\nchdir = /www", "chroot = {dir}\nchdir = /www"),
        ("catch_workers_output = yes\ndecorate_workers_output = no", "decorate_workers_output = no"),
        ("security.limit_extensions = .php .html", "security.limit_extensions = .php .html"),
    ];
    let later = [
        ("pm.max_spawn_rate = 0", "pm.max_spawn_rate = 0"),
        ("pm.status_path = /status\npm.status_listen = {dir}/status.sock", "pm.status_listen = {dir}/status.sock"),
        ("access.suppress_path[] = /a\naccess.suppress_path[] = /b", "access.suppress_path[] = /a"),
    ];
    each(&and_since(&rows, "8.2", &later), |(lines, expected)| {
        Twins::new(|base| base.pool(lines)).load_alike(&["-n"], expected)
    });
}

#[test]
fn pool_refusals() {
    let rows = [
        ("prefix = {dir}/missing", "[pool www] the prefix '{dir}/missing' does not exist or is not a directory"),
        ("[b]\n{identity}\npm = static\npm.max_children = 1", "ALERT: [pool b] no listen address have been defined!"),
        (
            "[b]\n{identity}\nlisten = {listen}\npm = static\npm.max_children = 1",
            "unable to set listen address as it's already used in another pool",
        ),
        (
            "[b]\n{identity}\nlisten = {dir}/b.sock\npm.max_children = 1",
            "ALERT: [pool b] the process manager is missing (static, dynamic or ondemand)",
        ),
        ("pm = sometimes", "invalid process manager (static, dynamic or ondemand)"),
        ("pm.max_children = 0", "ALERT: [pool www] pm.max_children must be a positive value"),
        ("process.priority = 21", "[pool www] process.priority must be included into [-19,20]"),
        (
            "pm = ondemand\npm.process_idle_timeout = 0",
            "ALERT: [pool www] pm.process_idle_timeout(0s) must be greater than 0s",
        ),
        ("pm.status_path = status", "[pool www] the status path 'status' must start with a '/'"),
        ("pm.status_path = /", "[pool www] the status path '/' is not long enough"),
        (
            "pm.status_path = /a%b",
            "the status path '/a%b' must contain only the following characters '[alphanum]/_-.~'",
        ),
        ("ping.path = ping", "[pool www] the ping path 'ping' must start with a '/'"),
        ("ping.path = /", "[pool www] the ping path '/' is not long enough"),
        (
            "ping.path = /a%b",
            since(
                "8.0",
                "the ping path '/a%b' must contain only the following characters '[alphanum]/_-.~'",
                "the ping path '/a%b' must contain",
            ),
        ),
        ("ping.path = /ping\nping.response =", "[pool www] the ping response page '' is not long enough"),
        ("access.log = {dir}/a\naccess.format = %z", "[pool www] wrong format for access.format '%z'"),
        ("access.log = {dir}/a\naccess.format = %{hours}d", "[pool www] wrong format for access.format '%{hours}d'"),
        ("access.log = {dir}/missing/a", "failed to open access log ({dir}/missing/a): No such file or directory (2)"),
        (
            "request_slowlog_timeout = 1",
            "[pool www] 'slowlog' must be specified for use with 'request_slowlog_timeout'",
        ),
        (
            "slowlog = {dir}/slow\nrequest_slowlog_timeout = 5\nrequest_terminate_timeout = 2",
            "'request_slowlog_timeout' (5) can't be greater than 'request_terminate_timeout' (2)",
        ),
        ("request_slowlog_trace_depth = 5", "'slowlog' must be specified for use with 'request_slowlog_trace_depth'"),
        (
            "slowlog = {dir}/slow\nrequest_slowlog_trace_depth = -1",
            "'request_slowlog_trace_depth' (-1) must be a positive value",
        ),
        ("chroot = {dir}/missing", "[pool www] the chroot path '{dir}/missing' does not exist or is not a directory"),
        ("chdir = {dir}/missing", "[pool www] the chdir path '{dir}/missing' does not exist or is not a directory"),
        (
            "chroot = {dir}\nchdir = /usr",
            "the chdir path '/usr' within the chroot path '{dir}' ('{dir}//usr') does not exist",
        ),
    ];
    let later = [
        ("access.suppress_path[a] = /a", "Keys provided to field 'access.suppress_path' are ignored"),
        ("access.suppress_path[] = a", "Values provided to field 'access.suppress_path' must begin with '/'"),
    ];
    each(&and_since(&rows, "8.2", &later), |(lines, message)| {
        Twins::new(|base| base.pool(lines)).refuse_alike(message)
    });
    Twins::new(|base| base.ini(""))
        .refuse_alike("No pool defined. at least one pool section must be specified in config file");
}

#[test]
fn dynamic_pool_refusals() {
    let rows = [
        ("pm.min_spare_servers = 0", "pm.min_spare_servers(0) must be a positive value"),
        ("pm.max_spare_servers = 0", "pm.max_spare_servers(0) must be a positive value"),
        (
            "pm.max_children = 6",
            "pm.min_spare_servers(2) and pm.max_spare_servers(7) cannot be greater than pm.max_children(6)",
        ),
        ("pm.max_spare_servers = 1", "pm.max_spare_servers(1) must not be less than pm.min_spare_servers(2)"),
        (
            "pm.start_servers = 8",
            "pm.start_servers(8) must not be less than pm.min_spare_servers(2) and not greater than pm.max_spare_servers(7)",
        ),
    ];
    let rows = and_since(&rows, "8.1", &[("pm.max_spawn_rate = 0", "pm.max_spawn_rate must be a positive value")]);
    each(&rows, |(lines, message)| {
        Twins::new(|base| base.pool(DYNAMIC).pool(lines)).refuse_alike(&format!("ALERT: [pool www] {message}"));
    });
}

#[test]
fn notices() {
    let rows = [
        (DYNAMIC, "NOTICE: [pool www] pm.start_servers is not set. It's been set to 4."),
        (
            "listen.acl_users = nobody\nlisten.owner = nobody",
            "WARNING: [pool www] ACL set, listen.owner = 'nobody' is ignored",
        ),
        (
            "listen.acl_users = nobody\nlisten.group = nogroup",
            "WARNING: [pool www] ACL set, listen.group = 'nogroup' is ignored",
        ),
    ];
    each(&rows, |(lines, notice)| {
        Twins::start(|base| base.pool(lines)).both_say(notice, |server| server.log() + &server.output())
    });
}

#[test]
fn unknown_users_and_groups_are_refused() {
    needs_root!();
    let rows = [
        ("user = no-such-user", "[pool www] cannot get uid for user 'no-such-user'"),
        ("group = no-such-group", "[pool www] cannot get gid for group 'no-such-group'"),
    ];
    each(&rows, |(lines, message)| {
        let twins = Twins::new(|base| base.pool(lines));
        if testbed::php_is_at_least("8.2") {
            twins.refuse_alike(message);
        } else {
            twins.differ("`-t` with an unknown user or group", [message, "exit 0"], |setup| run(setup, &["-n", "-t"]));
        }
    });
}
