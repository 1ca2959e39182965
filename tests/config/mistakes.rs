//! What an operator reads after a mistake.

use super::*;

#[test]
fn every_mistake_in_an_ini_file_is_reported_once_in_one_run() {
    let text = "[www]\nlisten = 9000\npm = dinamic\npm.max_chilren = 5\nenv[A] = a=b\n\
        log_level = debug\nchdir = /nowhere\n[b]\npm = static\npm.max_children = 1";
    let expected = "\
ERROR: [f.conf:3] unable to parse value for entry 'pm': invalid process manager (static, dynamic or ondemand)
 --> f.conf:3:6
3 | pm = dinamic
  |      ^^^^^^^ expected one of: static, dynamic, ondemand, auto
ERROR: [f.conf:4] unknown entry 'pm.max_chilren'
 --> f.conf:4:1
4 | pm.max_chilren = 5
  | ^^^^^^^^^^^^^^ did you mean 'pm.max_children'?
ERROR: [f.conf:5] syntax error, unexpected '='
 --> f.conf:5:11
5 | env[A] = a=b
  |           ^ put the value in double quotes
ERROR: [f.conf:6] unknown entry 'log_level'
 --> f.conf:6:1
6 | log_level = debug
  | ^^^^^^^^^ this belongs in [global]
ERROR: [pool www] the chdir path '/nowhere' does not exist or is not a directory
 --> f.conf:7:9
7 | chdir = /nowhere
  |         ^^^^^^^^
ALERT: [pool b] no listen address have been defined!
 --> f.conf:8:1
8 | [b]
  | ^^^
ERROR: failed to load configuration file 'f.conf'
";
    assert_eq!(report(&load_text("f.conf", text)), expected);
}

#[test]
fn every_mistake_in_a_toml_file_is_reported_once_in_one_run() {
    let text = "[globl]\n[pool.www]\nlisten.adress = 9000\npm.mode = static\npm.max_children = true\n\
        php_valeu.date.timezone = 'UTC'\nping.path = 'ping'";
    let expected = "\
ERROR: [f.toml:4] syntax error, string values must be quoted, expected literal string
 --> f.toml:4:11
4 | pm.mode = static
  |           ^^^^^^
ERROR: [f.toml:1] unknown entry 'globl'
 --> f.toml:1:2
1 | [globl]
  |  ^^^^^ did you mean 'global'?
ERROR: [f.toml:3] unknown entry 'listen.adress'
 --> f.toml:3:1
3 | listen.adress = 9000
  | ^^^^^^^^^^^^^ did you mean 'listen.address'?
ERROR: [f.toml:5] unable to parse value for entry 'pm.max_children': is not a valid number (greater or equal than zero)
 --> f.toml:5:19
5 | pm.max_children = true
  |                   ^^^^
ERROR: [f.toml:6] unknown entry 'php_valeu.date.timezone'
 --> f.toml:6:1
6 | php_valeu.date.timezone = 'UTC'
  | ^^^^^^^^^^^^^^^^^^^^^^^ did you mean 'php_value'?
ERROR: [pool www] the ping path 'ping' must start with a '/'
 --> f.toml:7:13
7 | ping.path = 'ping'
  |             ^^^^^^
ERROR: failed to load configuration file 'f.toml'
";
    assert_eq!(report(&load_text("f.toml", text)), expected);
}

#[test]
fn directives_must_fit_the_kind_of_worker_and_each_other() {
    let cases = [
        ("worker.script = /a.php", "'worker.script' does not apply to a pool with worker.kind = php"),
        ("worker.kind = cgi\nphp_flag[a] = on", "'php_flag' does not apply"),
        ("worker.kind = task\nworker.script = {dir}/f.conf", "'listen' does not apply"),
        ("worker.kind = resident", "a resident pool needs worker.script"),
        ("worker.kind = resident\nworker.script = /nowhere.php", "'/nowhere.php' does not exist"),
        ("worker.kind = fastcgi", "a fastcgi pool needs worker.command"),
        ("worker.kind = fastcgi\nworker.command = /bin/sh -c \"a b\"", "quote the whole value"),
        ("worker.watch = src/*.php", "it must start with a '/'"),
        ("task.pools = www", "'www', which is not a task pool"),
        ("dispatch.mode = affinity", "needs dispatch.key"),
        ("dispatch.key = HTTP_X", "needs dispatch.mode = affinity"),
        ("dispatch.mode = affinity\ndispatch.key = header:X", "wrong dispatch.key"),
        ("php.version = 8.0\nworker.kind = resident", "a resident pool needs PHP 8.1 or later"),
        ("warmup.urls = /up", "warmup.urls needs warmup.script"),
        ("warmup.script = /bin/sh", "warmup.script needs warmup.urls"),
        ("warmup.script = /none\nwarmup.urls = /up", "the warm-up script '/none' does not exist"),
        ("warmup.script = /bin/sh\nwarmup.urls = /up example.com/up", "has 'example.com/up', which is no URL"),
        ("php.version = ../x", "must have two parts"),
        ("php.version = 8.4\nphp.binary = /bin/sh", "not both"),
        ("pm.max_memory = 1.5G", "invalid size"),
        ("pm.drain_timeout = 99999999d", "invalid time value"),
        ("request_terminate_timeout = 1.5", "invalid time value"),
        ("listen.mode = 0999", "invalid mode"),
        ("listen = 127.0.0.1:70000", "invalid port value '70000'"),
        ("[global]\nmonitor.listen = /run/www.sock", "already used by monitor.listen"),
        (&format!("listen = /{}", "a".repeat(200)), "too long for a unix socket"),
    ];
    for (lines, expected) in cases {
        assert_refused(ini(lines), expected);
    }
}

#[test]
fn toml_of_the_wrong_shape_is_explained() {
    assert_refused(load_text("f.toml", "[www]\nlisten = 9000"), "a pool is written [pool.www]");
    assert_refused(load_text("f.toml", "pid = '/a'"), "settings belong under [global] or [pool.NAME]");
    assert_refused(load_text("f.toml", "[[pool]]\nname = 'www'"), "settings belong under");
    assert_refused(load_text("f.toml", ""), "No pool defined");
    assert_refused(toml("user = ['a']"), "expected one value");
    assert_refused(toml("env = 'a'"), "You must provide a key");
    assert_refused(toml("user = '${A'"), "never closed");
    assert_refused(toml("user = \"a\\u0000\""), "without NUL");
    assert_refused(load("/nowhere/f.toml".into()), "failed to open configuration file '/nowhere/f.toml': No such file");
}

#[test]
fn text_from_a_file_cannot_forge_a_log_line() {
    let loaded = toml("\"a\\nERROR: b\" = 1\nping.path = \"\u{1b}[2J\"");
    let mut lines = loaded.messages.iter().flat_map(|message| message.detail.iter().chain([&message.text]));
    assert!(loaded.messages.len() > 2 && !lines.any(|line| line.contains(char::is_control)));
}

#[test]
fn a_mistake_in_an_included_file_names_both_files() {
    let scratch = Scratch::default();
    scratch.write("pool.conf", "[www]\nusr = a");
    let text = report(&load(scratch.write("f.conf", scratch.expand("\n\ninclude = {dir}/pool.conf"))));
    assert!(text.starts_with(&scratch.expand("ERROR: [{dir}/pool.conf:2] unknown entry 'usr'")), "{text}");
    assert!(text.contains(&scratch.expand("Unable to include {dir}/pool.conf from {dir}/f.conf at line 3")), "{text}");
}

#[test]
fn a_hash_after_an_ini_value_is_kept_with_a_warning() {
    let loaded = ini("env[A] = b # note\nenv[B] = \"c # d\"");
    assert_eq!(
        report(&loaded).matches("WARNING: [f.conf:5] this '#' is part of the value").count(),
        loaded.messages.len()
    );
    assert_eq!((loaded.messages.len(), &*pool_of(loaded).env[1].1), (1, "b # note"));
}

#[test]
fn a_no_break_space_is_a_blank_in_ini_and_is_named_in_toml() {
    let pool = "[www]\nlisten = 9000\npm = static\npm.max_children = 1\n";
    let clean = load_text("f.conf", pool).config.unwrap();
    assert_eq!(load_text("f.conf", &pool.replace(' ', "\u{a0}")).config.unwrap().pools, clean.pools);
    let messages = load_text("f.toml", "[pool.www]\nlisten.address =\u{a0}9000\n").messages;
    assert!(messages[0].detail.concat().contains("no-break space"), "{:?}", messages[0].detail);
}
