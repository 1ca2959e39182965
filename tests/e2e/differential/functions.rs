//! The SAPI's functions, flushing and client aborts.

use testbed::fastcgi::STDOUT;
use testbed::{Server, until, until_some};

use super::{Twins, each, get, php, since};

const WAIT: &str = "while (!file_exists('{dir}/go')) { usleep(2000); }";

fn note(server: &Server) -> String {
    until_some("the script leaves its note", || Some(server.read("tmp/note")).filter(|note| !note.is_empty()))
}

#[test]
fn the_sapi_presents_itself_as_php_fpm() {
    let rows = [
        ("echo PHP_SAPI, ' ', php_sapi_name();", "<fpm-fcgi fpm-fcgi>"),
        (
            "var_dump(function_exists('dl'), function_exists('apache_response_headers'), defined('STDIN'));",
            "false)\nbool(false)\nbool(false",
        ),
        ("$names = get_loaded_extensions(); sort($names); echo implode(' ', $names);", " cgi-fcgi "),
        (
            "ob_start(); phpinfo(INFO_GENERAL); var_dump(strpos(ob_get_clean(), '<td class=\"v\">FPM/FastCGI') > 0);",
            "true",
        ),
        (
            "foreach (['fastcgi_finish_request', 'getallheaders', 'apache_request_headers', 'fpm_get_status'] as $name) echo new ReflectionFunction($name);",
            since("8.0", "array|false", "function fpm_get_status"),
        ),
        ("getallheaders(1);", "expects exactly 0 "),
        (
            "var_dump(opcache_get_status()['opcache_enabled'], !extension_loaded('apcu') || apcu_enabled());",
            "true)\nbool(true",
        ),
        (
            "ob_start(); (new ReflectionExtension('cgi-fcgi'))->info(); echo strip_tags(ob_get_clean());",
            since("8.0", "cgi.nphOffOff", "cgi.nph00"),
        ),
        (
            "echo getmyuid() === fileowner(__FILE__) ? 'same' : 'other', getlastmod() === filemtime(__FILE__) ? 'same' : 'other';",
            "<samesame>",
        ),
        ("echo json_encode([count(get_included_files()), fread(fopen('php://stdin', 'r'), 1), umask()]);", "\"\","),
        ("echo `grep -E '^SigBlk' /proc/self/status`;", "0000000000000000\n"),
    ];
    let twins = Twins::start(|base| base.pool("php_flag[log_errors] = on\nenv[PATH] = /usr/bin:/bin"));
    each(&rows, |(code, expected)| twins.agree(expected, php(code, &[])));
}

#[test]
fn a_shebang_line_is_skipped() {
    Twins::start(|base| base.file("www/a.php", "#!/usr/bin/php\n<?php echo __LINE__;"))
        .agree("2>", |server| get(server, "/a.php", &[]));
}

#[test]
fn finishing_a_request_answers_while_the_script_goes_on() {
    let code = format!(
        "ob_start(); header('A: 1'); echo 'buffered'; $results = [fastcgi_finish_request(), fastcgi_finish_request()]; {WAIT}
        file_put_contents('{{dir}}/tmp/note', json_encode([$results, ob_get_level(), headers_sent(), getenv('X'), $_SERVER['X']]));"
    );
    let twins = Twins::start(|base| base.script("a.php", &code));
    twins.agree("A: 1\nContent-type: text/html; charset=UTF-8\n<buffered>", |server| get(server, "/a.php", &["X=1"]));
    twins.agree(r#"[[true,false],0,true,"1","1"]"#, |server| {
        server.write("go", "");
        note(server)
    });
}

#[test]
fn flush_sends_what_has_been_written() {
    let code = format!("echo 'first'; ob_end_flush(); flush(); {WAIT} echo 'second';");
    Twins::start(|base| base.script("a.php", &code)).agree("\r\n\r\nfirst", |server| {
        let mut connection = server.connect();
        connection.send(&server.request("/a.php"));
        let mut early = Vec::new();
        while !early.ends_with(b"first") {
            early.extend(connection.record().unwrap().filter(|record| record.kind == STDOUT).unwrap().content);
        }
        String::from_utf8(early).unwrap()
    });
}

#[test]
fn flush_treats_pending_headers_as_this_php_version_does() {
    Twins::start(|base| base).agree(
        since("8.4", "bool(true)", "bool(false)"),
        php("flush(); $sent = headers_sent(); var_dump($sent);", &[]),
    );
}

#[test]
fn a_client_abort_ends_the_script_unless_it_is_ignored() {
    each(&[("false", "stopped 1"), ("true", "finished 1")], |(ignore, expected)| {
        let code = format!(
            "ignore_user_abort({ignore}); $state = 'stopped';
            register_shutdown_function(function () use (&$state) {{ file_put_contents('{{dir}}/tmp/note', \"$state \" . connection_status()); }});
            touch('{{dir}}/tmp/began'); {WAIT}
            for ($i = 0; $i < 100; $i++) {{ echo str_repeat('x', 10000); flush(); }}
            $state = 'finished';"
        );
        let twins = Twins::start(|base| base.script("a.php", &code));
        twins.agree(expected, |server| {
            let mut connection = server.connect();
            connection.send(&server.request("/a.php"));
            until("the script runs", || server.path("tmp/began").exists());
            connection.socket().shutdown(std::net::Shutdown::Both).unwrap();
            server.write("go", "");
            note(server)
        });
        twins.agree("<0>", php("echo connection_status();", &[]));
    });
}
