//! What loaded files come to.

use std::time::Duration;

use fpm::config::*;

use super::{load, *};

fn php_settings(loaded: Loaded) -> Vec<(String, PhpValue)> {
    pool_of(loaded).php.settings.into_iter().map(|setting| (setting.name, setting.value)).collect()
}

fn as_root(lines: &str, allow_root: bool) -> Loaded {
    let scratch = Scratch::default();
    let path = scratch.write("f.conf", format!("{INI_POOL}{lines}"));
    config::load(&Options { is_root: true, allow_root, ..options(path) }, &mut NoPhp)
}

#[test]
fn our_own_directives_work_in_both_formats() {
    let from_ini =
        ini("worker.kind = fastcgi\nworker.command = \"/bin/sh -c 'exec $pool'\"\nworker.watch = /a/*.pl, /b\n\
        dispatch.mode = affinity\ndispatch.key = cookie:room\npm.max_memory = 2G\npm.max_queue_time = 1500ms\n\
        request_stall_timeout = off\noutput.log = /out\nlisten.mode = 0600\n\
        [global]\nmonitor.listen = 9253\nlog.format = json\npid = /run/a.pid");
    let from_toml = toml(
        "worker = { kind = 'fastcgi', command = ['/bin/sh', '-c', 'exec $pool'], watch = ['/a/*.pl', '/b'] }\n\
        dispatch.mode = 'affinity'\ndispatch.key = 'cookie:room'\npm.max_memory = '2g'\npm.max_queue_time = '1500ms'\n\
        request_stall_timeout = false\noutput.log = '/out'\n'listen.mode' = 0o600\n\
        [global]\nmonitor.listen = 9253\nlog.format = 'json'\npid = '/run/a.pid'",
    );
    let Config { global, pools, flaws } = config_of(from_ini);
    assert_eq!(global.monitor_listen, Some(Address::Tcp(([127, 0, 0, 1], 9253).into())));
    assert_eq!(
        (global.log_format, global.control_socket.clone()),
        (LogFormat::Json, Some(Address::Unix("/run/a.ctl".into())))
    );
    assert_eq!((global.process_control_timeout, global.log_limit), (Duration::from_secs(30), None));
    let pool = &pools[0];
    assert_eq!(pool.kind, Kind::Fastcgi { command: ["/bin/sh", "-c", "exec www"].map(String::from).into() });
    assert_eq!(pool.dispatch, Dispatch::Affinity(DispatchKey::Cookie("room".into())));
    assert_eq!((pool.pm.max_memory, pool.pm.max_queue_time), (Some(2 << 30), Some(Duration::from_millis(1500))));
    assert_eq!((pool.stall_timeout, pool.output.catch, pool.listen.as_ref().unwrap().mode), (None, true, 0o600));
    assert_eq!((pool.watch.len(), pool.limit_extensions.len()), (2, 0));
    assert_eq!(config_of(from_toml), Config { global, pools, flaws });
}

#[test]
fn our_own_directives_are_listed_only_when_set() {
    let lines = ini("pm.drain_timeout = 2m").dump(&mut NoPhp);
    assert!(lines.contains(&"\tpm.drain_timeout = 120s".into()));
    assert!(!lines.iter().any(|line| line.contains("worker.kind")));
}

#[test]
fn a_task_pool_has_no_listener() {
    let config = config_of(ini(
        "task.pools = JOBS\n[jobs]\nworker.kind = task\nworker.script = {dir}/f.conf\npm = static\npm.max_children = 1",
    ));
    assert_eq!(config.pools[0].task_pools, ["jobs"]);
    assert!(matches!(&config.pools[1], Pool { listen: None, kind: Kind::Task { max_queue: 1024, .. }, .. }));
}

#[test]
fn php_is_asked_only_when_its_answer_matters() {
    let asked = |lines: &str| {
        let mut names = Names::default();
        config::load(&options(Scratch::default().write("f.conf", format!("{INI_POOL}{lines}"))), &mut names);
        names.asked
    };
    assert_eq!(asked("env[DB_HOST] = PROD\nenv[B] = \"A_B\"\nphp_value[error_reporting] = E_ALL & ~E_NOTICE"), [""; 0]);
    assert_eq!(asked("env[A] = A_B\nenv[B] = ${PATH}\nenv[C] = ${PATH}"), ["A_B", "PATH"]);
}

#[test]
fn constants_in_php_settings_stay_unevaluated() {
    let expected = [("error_reporting".to_owned(), PhpValue::Expression("E_ALL & ~E_DEPRECATED".into()))];
    assert_eq!(php_settings(ini("php_value[error_reporting] = E_ALL&~E_DEPRECATED")), expected);
    for value in
        ["'E_ALL & ~E_DEPRECATED'", "{ expression = '(E_ALL) & ~E_DEPRECATED' }", "'${LEVEL:-E_ALL & ~E_DEPRECATED}'"]
    {
        assert_eq!(php_settings(toml(&format!("php_value.error_reporting = {value}"))), expected);
    }
    for (value, text) in
        [("{ text = 'A_B' }", "A_B"), ("'ABC&DEF'", "ABC&DEF"), ("'UTC'", "UTC"), ("true", "1"), ("0x10", "16")]
    {
        assert_eq!(
            php_settings(toml(&format!("php_value.a.b = {value}"))),
            [("a.b".into(), PhpValue::Text(text.into()))]
        );
    }
}

#[test]
fn an_error_level_never_becomes_zero_in_silence() {
    assert_refused(toml("php_value.error_reporting = 'E_ALL and not E_NOTICE'"), "is not an error level");
    assert_refused(toml("php_value.error_reporting = 'E_AL & ~E_NOTICE'"), "did you mean 'E_ALL'?");
    let quoted = ini("php_value[error_reporting] = \"E_ALL\"");
    assert!(
        quoted.config.is_some() && report(&quoted).starts_with("WARNING: [f.conf:5] 'E_ALL' is not an error level")
    );
}

#[test]
fn php_settings_come_in_the_order_that_makes_the_right_one_win() {
    let lines = "php_admin_value[a] = admin\nphp_value[a] = first\nphp_value[a] = second\n\
        php_admin_value[extension] = x.so\nphp_admin_value[extension] = y.so";
    let values: Vec<_> = php_settings(ini(lines)).into_iter().map(|(_, value)| value).collect();
    assert_eq!(values, ["y.so", "x.so", "first", "admin"].map(|text| PhpValue::Text(text.into())));
}

#[test]
fn toml_strings_take_variables() {
    let pool = pool_of(toml(
        "pm.max_requests = '${NOT_SET:-12}'\nenv.A = '<${CARGO_PKG_NAME}> $${B} $pool'\n\
        env.COPY = '$CARGO_PKG_NAME'\nenv.HASH = '${NOT_SET:-$2y$10}'\nenv.EMPTY = ''\nenv.USER = 'u'\nenv.HOME = '/h'",
    ));
    assert_eq!(pool.pm.max_requests, Some(12));
    let env: Vec<_> = pool.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(env, ["HOME=/h", "USER=u", "EMPTY=", "HASH=$2y$10", "COPY=fpm", "A=<fpm> ${B} www"]);
    assert!(
        report(&toml("env.A = '${NOT_SET}'")).starts_with("WARNING: the environment variable 'NOT_SET' is not set")
    );
}

#[test]
fn toml_includes_start_from_their_file_and_override_it() {
    let scratch = Scratch::default();
    scratch.write("a[1]/more/1.toml", "[pool.WWW]\npm.max_children = 3\nphp_value.a = 'late'");
    scratch.write("a[1]/more/2.conf", "[www]\npm.max_requests = 4");
    let main = scratch.write("a[1]/f.toml", format!("include = 'more/*'\n{TOML_POOL}php_value.a = 'early'"));
    let pool = pool_of(load(main));
    assert_eq!((&*pool.name, pool.pm.max_children, pool.pm.max_requests), ("www", 3, Some(4)));
    assert_eq!(
        pool.php.settings,
        [PhpSetting { name: "a".into(), value: PhpValue::Text("late".into()), admin: false }]
    );
}

#[test]
fn allowed_clients_take_networks_and_fail_safe() {
    let admits = |list: &str, peer: &str| {
        pool_of(ini(&format!("listen = 9000\nlisten.allowed_clients = {list}")))
            .listen
            .unwrap()
            .admits(peer.parse().unwrap())
    };
    assert!(
        admits("::1 , 10.0.0.0/8", "::ffff:10.1.2.3")
            && admits("::ffff:10.0.0.1", "10.0.0.1")
            && admits("x, ::1", "::1")
    );
    for list in ["10.0.0.0/16", "10.1.2.3/33", "10.1.2.3/", "any", "", "${NOT_SET}"] {
        assert!(!admits(list, "10.1.2.3"), "{list}");
    }
    assert!(report(&ini("listen = 9000\nlisten.allowed_clients = any")).contains("Wrong IP address 'any'"));
}

#[test]
fn a_root_master_looks_users_up_and_refuses_root() {
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    let (uid, gid) = (nobody.uid.as_raw(), nobody.gid.as_raw());
    let named = pool_of(as_root("user = nobody\nlisten.owner = nobody", false));
    assert_eq!(named.confinement.identity, Some(Identity { uid, gid, groups: vec![gid] }));
    assert_eq!(named.env, [("USER".into(), "nobody".into()), ("HOME".into(), nobody.dir.display().to_string())]);
    assert!(matches!(named.listen, Some(Listen { owner, group, .. }) if (owner, group) == (Some(uid), Some(gid))));
    let numbered = pool_of(as_root(&format!("user = {uid}"), false));
    assert_eq!((numbered.confinement.identity, numbered.env.len()), (named.confinement.identity, 0));

    for lines in ["user = root", "user = nobody\ngroup = 0", "user = 1234567", "user ="] {
        assert_refused(as_root(lines, false), "please specify user and group other than root");
    }
    assert_refused(as_root("user = 4294967295\ngroup = 5", false), "cannot get uid");
    assert_eq!(pool_of(as_root("", true)).confinement.identity, None);
}

#[test]
fn without_root_what_needs_it_is_left_out() {
    let loaded = ini("user = no-such-user\nchroot = /\nprocess.priority = 1");
    assert_eq!(report(&loaded).matches("directive is ignored when FPM is not running as root").count(), 3);
    assert_eq!(pool_of(loaded).confinement, Confinement::default());
}

#[test]
fn a_worker_script_is_looked_for_inside_the_chroot() {
    let jail = Scratch::default();
    jail.write("app.php", "");
    let resident = |script: &str| {
        as_root(&jail.expand(&format!("chroot = {{dir}}\nworker.kind = resident\nworker.script = {script}")), true)
    };
    assert_eq!(pool_of(resident("/app.php")).kind, Kind::Resident { script: "/app.php".into() });
    assert_refused(resident("{dir}/app.php"), "within the chroot path");
}

#[test]
fn flags_fill_in_and_override() {
    let scratch = Scratch::default();
    let global = |text: &str| {
        let path = scratch.write("f.conf", format!("{text}\n{INI_POOL}"));
        config_of(config::load(
            &Options { pid: Some("/flag.pid".into()), daemonize: Some(false), ..options(path) },
            &mut NoPhp,
        ))
        .global
    };
    assert_eq!((global("").pid, global("daemonize = yes").daemonize), (Some("/flag.pid".into()), false));
    assert_eq!(global("pid = /file.pid").pid, Some("/file.pid".into()));
}

#[test]
fn the_control_socket_is_found_despite_mistakes_in_pools() {
    let find = |name: &str, text: &str| control_socket(&options(Scratch::default().write(name, text)), &mut NoPhp);
    assert_eq!(find("f.conf", "pid = /run/a.pid\n[www\nx = ("), Ok(Address::Unix("/run/a.ctl".into())));
    assert_eq!(
        find("f.toml", "[global]\ncontrol.socket = '/c'\n[pool.www]\nuser = www-data"),
        Ok(Address::Unix("/c".into()))
    );
    assert!(find("f.conf", "pid = /a.pid\ncontrol.sockt = /c").unwrap_err().contains("unknown entry 'control.sockt'"));
    assert!(find("f.conf", INI_POOL).unwrap_err().contains("neither control.socket nor pid"));
}

#[test]
fn limits_are_read_alike_in_both_formats_and_slips_are_refused() {
    let expected = fpm::config::Quota { memory: Some(256 << 20), millicores: Some(1500), processes: Some(40) };
    assert_eq!(pool_of(ini("limit.memory = 256M\nlimit.cpu = 1.5\nlimit.processes = 40")).quota, expected);
    assert_eq!(pool_of(toml("limit = { memory = '256m', cpu = 1.5, processes = 40 }")).quota, expected);
    assert!(!pool_of(ini("limit.memory = off\nlimit.cpu = 0\nlimit.processes = off")).quota.is_set());
    for (line, reason) in [
        ("limit.memory = 256", "at least 4M"),
        ("limit.cpu = 50%", "invalid number of cores"),
        ("limit.cpu = 0,5", "invalid number of cores"),
        ("limit.cpu = nan", "invalid number of cores"),
        ("limit.processes = 2", "at least 3"),
        ("limit.processes = -1", "invalid count"),
    ] {
        assert_refused(ini(line), reason);
    }
    assert!(crate::report(&ini("limit.processes = 4")).contains("below the 5 that pm.max_children workers take"));
}

#[test]
fn an_auto_pool_needs_no_number_unless_it_has_keys_and_sheds_unless_told_not_to() {
    let pm = |lines: &str| pool_of(ini(&format!("pm = auto\npm.max_children = 0\n{lines}"))).pm;
    assert_eq!(["", "limit.processes = 64", "pm.max_children = 7"].map(|lines| pm(lines).max_children), [1024, 15, 7]);
    assert_eq!(["", "pm.overload = queue"].map(|lines| pm(lines).sheds), [true, false]);
    assert_eq!([ini(""), toml("pm.overload = 'shed'")].map(|loaded| pool_of(loaded).pm.sheds), [false, true]);
    let keyed = "pm = auto\npm.max_children = 0\ndispatch.mode = affinity\ndispatch.key = KEY";
    assert_refused(ini(keyed), "affinity needs pm.max_children");
    assert_refused(ini("pm = auto\npm.max_children = -1"), "must be a positive value");
}
