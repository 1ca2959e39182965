//! fpm skips work for a script that it has run before. Later requests must still see what php-fpm's do.

use std::os::unix::fs::symlink;

use testbed::{Server, ServerBuilder};

use super::{Twins, each, get, php};

const CACHED: &[&str] = &["-d", "opcache.file_update_protection=0"];
const UNCACHED: &[&str] = &["-d", "opcache.enable=0"];
const COMPILED: &[&str] =
    &["-d", "opcache.file_update_protection=0", "-d", "opcache.jit=tracing", "-d", "opcache.jit_buffer_size=8M"];

fn thrice(look: impl Fn(&Server) -> String) -> impl Fn(&Server) -> String {
    move |server| [(); 3].map(|()| look(server)).join("\n")
}

#[test]
fn nothing_is_left_over_and_nothing_is_missing() {
    let rows = [
        ("echo count(get_included_files()), (int) (include_once __FILE__), basename(getcwd());", "<11www>"),
        ("echo getmyinode() === fileinode(__FILE__) ? 'same' : 'other';", "<same>"),
        (
            "$file = fopen(__FILE__, 'r'); fseek($file, __COMPILER_HALT_OFFSET__); fpassthru($file); __halt_compiler();data",
            "<data>",
        ),
        ("chdir('lib'); include './a.php'; include 'a.php';", "<lib lib >"),
        ("register_shutdown_function(fn () => print(getcwd())); chdir('/usr'); exit;", "<{dir}>"),
        ("register_shutdown_function(fn () => print(getcwd())); undefined();", "<{dir}"),
        ("class A { function __destruct() { echo getcwd(); } } $a = new A;", "<{dir}>"),
        (
            "echo decoct(umask(0777)) === '777' ? 'kept' : 'reset', setlocale(LC_ALL, 0) === 'C.UTF-8'; setlocale(LC_ALL, 'C.UTF-8');",
            "<reset>",
        ),
        ("echo ini_get('open_basedir'), '|'; ini_set('open_basedir', __DIR__);", "<|>"),
        (
            "system('exit 3', $code); echo $code, pclose(popen('exit 4', 'r')), proc_close(proc_open(['/bin/sh', '-c', 'exit 5'], [], $pipes));",
            "<345>",
        ),
        (
            "echo `/bin/sh -c 'kill -TERM \\$\\$; echo survived'`, `/bin/sh -c 'kill -INT \\$\\$; echo survived'`, 'done';",
            "<done>",
        ),
        (
            "[$a, $b] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0); fclose($b); var_dump(@fwrite($a, 'x'));",
            "bool(false)",
        ),
        ("echo ob_get_level(); ob_start(fn ($text) => strtoupper($text)); echo 'left open';", "<1LEFT OPEN>"),
        ("ob_start(fn () => undefined()); echo 'x';", "Call to undefined function"),
        ("function f() { f(); } ini_set('memory_limit', '8M'); f();", "Allowed memory size"),
        (
            "echo json_encode([error_get_last(), headers_list(), http_response_code()]); http_response_code(410); @$a;",
            "<[null,[],200]>",
        ),
        ("echo opcache_invalidate(__FILE__, true) ? 'dropped' : 'off';", ">"),
        ("opcache_reset(); echo 'reset';", "<reset>"),
        ("for ($i = $sum = 0; $i < 100000; $i++) $sum += $i; echo $sum;", "<4999950000>"),
    ];
    let fiber =
        "$fiber = new Fiber(function () { echo Fiber::suspend('a'); }); echo $fiber->start(); $fiber->resume('b');";
    let rows = super::and_since(&rows, "8.1", &[(fiber, "<ab>")]);
    for flags in [CACHED, UNCACHED, COMPILED] {
        let twins = Twins::start(|base| {
            base.flags(flags).pool("php_flag[log_errors] = on").script("lib/a.php", "echo 'lib ';")
        });
        each(&rows, |(code, expected)| {
            let name = format!("/{}.php", rows.iter().position(|row| row.0 == code).unwrap());
            twins.agree(expected, |server| {
                server.script(&name[1..], code);
                thrice(|server| get(server, &name, &[]))(server)
            });
        });
    }
}

#[test]
fn the_time_limit_keeps_working() {
    let twins = Twins::start(|base| base.pool("php_value[max_execution_time] = 1\nphp_flag[log_errors] = on"));
    twins.agree("<1>", thrice(php("echo ini_get('max_execution_time'); set_time_limit(0);", &[])));
    for _ in 0..2 {
        twins.agree("Maximum execution time of 1 second exceeded", php("for (;;);", &[]));
    }
}

#[test]
fn scripts_behind_symlinks() {
    let releases = |base: ServerBuilder| {
        symlink("one", base.scratch().path("www/current")).unwrap();
        symlink("one/a.php", base.scratch().path("www/link.php")).unwrap();
        let code = "echo __FILE__, ' ', getcwd(), ' ', $_SERVER['SCRIPT_FILENAME'], ' ', get_included_files()[0];";
        base.script("one/a.php", code).script("two/a.php", code)
    };
    for flags in [CACHED, UNCACHED] {
        let twins = Twins::start(|base| releases(base).flags(flags));
        twins.agree(
            "<{root}/one/a.php {root}/one {root}/current/a.php",
            thrice(|server| get(server, "/current/a.php", &[])),
        );
        twins.agree("<{root}/one/a.php {root}", thrice(|server| get(server, "/link.php", &[])));
    }
}

#[test]
fn settings_that_act_before_the_script() {
    let rows: &[(&str, &str, &[&str], &str)] = &[
        ("auto_prepend_file = first.php\nauto_append_file = ./first.php", "echo 'main ';", &[], "<first main first >"),
        ("zlib.output_compression = 1", "echo 'x';", &["HTTP_ACCEPT_ENCODING=gzip"], "Content-Encoding: gzip\n"),
        (
            "session.auto_start = 1\nsession.save_path = {dir}/tmp",
            "echo session_id();",
            &["HTTP_COOKIE=PHPSESSID=abc"],
            "<abc>",
        ),
        ("max_input_vars = 1", "echo count($_GET);", &["QUERY_STRING=a=1&b=2&c=3"], "Input variables exceeded 1"),
        ("variables_order = EGPCS", "echo $_ENV['A'], $_SERVER['A'];", &["A=1"], "<11>"),
        ("output_buffering = 0", "echo 'x'; var_dump(headers_sent());", &[], "<xbool(true)"),
        ("memory_limit = 3M", "str_repeat('x', 4 << 20);", &[], "Allowed memory size of 3145728"),
        ("default_charset = latin1\nexpose_php = 1", "", &[], "charset=latin1"),
        ("error_log = {dir}/tmp/log", "error_log('x');", &[], "stderr: <>"),
        ("opcache.enable = 0", "var_dump(opcache_is_script_cached(__FILE__));", &[], "bool(false)"),
    ];
    each(rows, |(settings, code, changes, expected)| {
        let site = |base: ServerBuilder| base.flags(CACHED).script("first.php", "echo 'first ';").script("a.php", code);
        let lines: String = settings.lines().map(|line| format!("php_value[{}\n", line.replace(" =", "] ="))).collect();
        Twins::start(|base| site(base).pool(&lines)).agree(expected, thrice(|server| get(server, "/a.php", changes)));

        let param = format!("PHP_VALUE={settings}");
        Twins::start(site).agree(expected, thrice(|server| get(server, "/a.php", &[changes, &[&*param]].concat())));
    });
}
