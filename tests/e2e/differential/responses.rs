//! Status lines, headers and the error stream.

use testbed::{Server, ServerBuilder};

use super::{Twins, each, php};

#[test]
fn status_and_headers() {
    let rows = [
        ("", "head:\nContent-type: text/html; charset=UTF-8\n<>"),
        ("header('HTTP/1.1 418 Tea');", "head:\nStatus: 418 Tea\n"),
        ("header('HTTP/1.1 404');", "head:\nStatus: 404"),
        ("header('HTTP/1.1 200 Fine');", "head:\nContent-type"),
        ("header('A: 1'); header('Status: 201 X'); echo http_response_code();", "A: 1\nStatus: 201 X\n"),
        ("header('Status: 201 X'); http_response_code(404);", "head:\nStatus: 201 X\nContent-type"),
        ("header('Status: 201 X'); header('HTTP/1.1 418 Tea');", "head:\nStatus: 418 Tea\nContent-type"),
        ("header('status: 201 X'); header('Status: 202 Y', false);", "head:\nstatus: 201 X\nContent-type"),
        ("header('A: 1'); http_response_code(404);", "head:\nStatus: 404 Not Found\nA: 1\n"),
        ("http_response_code(599);", "head:\nStatus: 599\n"),
        ("http_response_code(451);", "Status: 451 Unavailable For Legal Reasons\n"),
        ("header('Location: /x');", "Status: 302 Found\nLocation: /x\n"),
        ("header('WWW-Authenticate: Basic');", "Status: 401 Unauthorized\n"),
        ("header('Content-Type: a/b'); http_response_code(304); echo 'body';", "Status: 304 Not Modified\n<body>"),
        ("http_response_code(204);", "Status: 204 No Content\n"),
        ("header('Content-Type: text/plain');", "Content-type: text/plain;charset=UTF-8\n"),
        ("ini_set('default_mimetype', '');", "head:\n<>"),
        (
            "setcookie('a', '1'); setcookie('b', '2'); header('X: 1'); header_remove('X');",
            "a=1\nSet-Cookie: b=2\nContent",
        ),
        ("header('X: ' . str_repeat('y', 70000));", "yyy\nContent-type"),
        ("header_register_callback(fn () => header('Late: 1')); echo 'x';", "Late: 1\n"),
        ("ini_set('cgi.nph', 1);", "head:\nStatus: 200 OK\n"),
        ("ini_set('cgi.rfc2616_headers', 1); header('HTTP/1.1 418 Tea');", "head:\nHTTP/1.1 418 Tea: \n"),
        ("ini_set('cgi.rfc2616_headers', 1); http_response_code(404);", "head:\nStatus: 404 Not Found\n"),
        ("echo 'a'; exit(7);", "<a>\nstderr: <>\nend: (0, 0)"),
    ];
    let twins = Twins::start(|base| base);
    each(&rows, |(code, expected)| twins.agree(expected, php(code, &[])));
    twins.agree(
        "A: 1\nContent-type: text/html; charset=UTF-8\n<>",
        php("header('A: 1'); echo 'body';", &["REQUEST_METHOD=HEAD"]),
    );
    twins.agree("Status: 302", php("header('Location: /x');", &["REQUEST_METHOD=POST"]));
}

#[test]
fn errors() {
    let rows = [
        ("error_log('one');", "stderr: <PHP message: one>"),
        (
            "error_log('one'); echo 'x'; error_log('two');",
            super::since("8.2", "one; PHP message: two>", "onePHP message: two>"),
        ),
        ("error_log(\"one\\ntwo\", 4);", "stderr: <PHP message: one\ntwo>"),
        ("trigger_error('odd', E_USER_WARNING);", "stderr: <PHP message: PHP Warning:  odd in {root}/"),
        ("throw new Exception('why');", "Status: 500 Internal Server Error\n"),
        ("this is not PHP", "PHP Parse error:"),
        ("ini_set('memory_limit', '4M'); str_repeat('x', 1 << 30);", "Allowed memory size of 4194304 bytes exhausted"),
        ("set_time_limit(1); for (;;);", "Maximum execution time of 1 second exceeded"),
        ("ini_set('display_errors', 1); trigger_error('odd', E_USER_WARNING);", "<b>Warning</b>"),
        ("ini_set('error_log', '{dir}/tmp/log'); error_log('one');", "stderr: <>"),
        ("ini_set('error_log', '{dir}/missing/log'); error_log('one');", "stderr: <PHP message: one>"),
        ("register_shutdown_function(fn () => print('after')); undefined();", "<after>"),
        ("echo 'still here';", "<still here>\nstderr: <>"),
    ];
    let twins = Twins::start(|base| base.pool("php_flag[log_errors] = on"));
    each(&rows, |(code, expected)| twins.agree(expected, php(code, &[])));
}

#[test]
fn long_messages_are_cut_at_the_log_limit() {
    let code = "error_log(str_repeat('x', 3000));";
    Twins::start(|base| base.global("log_limit = 600")).agree("xxx...>", php(code, &[]));
    Twins::start(|base| base).agree("xxx...>", php(code, &[]));
}

#[test]
fn a_long_line_of_output_is_wrapped_only_at_an_explicit_log_limit() {
    let lines = |server: &Server| {
        server.get("/a.php");
        server.wait_for_log("end\"");
        format!("{} lines", server.log().matches("said into stderr").count())
    };
    let code = "file_put_contents('php://stderr', str_repeat('x', 3000) . \"end\\n\");";
    let chatty = |base: ServerBuilder| base.pool("catch_workers_output = yes").script("a.php", code);
    Twins::start(|base| chatty(base).global("log_limit = 1024")).agree("4 lines", lines);
    Twins::start(chatty).differ("Long log lines", ["1 lines", "4 lines"], lines);
}

#[test]
fn fastcgi_settings() {
    let twins =
        Twins::start(|base| base.flags(&["-d", "fastcgi.logging=0", "-d", "fastcgi.error_header=\"HTTP/1.1 550 E\""]));
    twins.agree("stderr: <>", php("error_log('one');", &[]));
    twins.agree("Status: 550 E\n", php("undefined();", &[]));
    twins.agree("Status: 550 E\n", php("exit(255);", &[]));
    twins.agree("head:\nContent-type", php("exit(1);", &[]));
}

#[test]
fn messages_reach_the_captured_output_too() {
    let twins = Twins::start(|base| base.pool("catch_workers_output = yes"));
    twins.agree("one", php("error_log('one'); file_put_contents('php://stdout', \"two\\n\"); fwrite(fopen('php://stderr', 'w'), 'three');", &[]));
    for server in [&twins.theirs, &twins.ours] {
        let prefix = format!("WARNING: [pool www] child {} said into", server.wait_for_workers("www", 1)[0]);
        for rest in ["stderr: \"NOTICE: PHP message: one\"\n", "stdout: \"two\"\n", "stderr: \"three\"\n"] {
            server.wait_for_log(&format!("{prefix} {rest}"));
        }
    }
}
