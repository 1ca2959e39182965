//! Nothing of one request to a resident worker reaches the next.

use testbed::http::{FORM, MULTIPART, multipart};
use testbed::{Reply, Request, Server};

use super::{Scripted, resident, resident_script};

const STATE: &str = "echo json_encode([getmypid(), $_GET, $_POST, $_COOKIE, $_FILES, $_REQUEST, $_SESSION ?? null, $_ENV,
    array_keys($_SERVER), getenv('HTTP_X_SECRET'), array_keys(getenv()), getallheaders(), file_get_contents('php://input'),
    filter_input_array(INPUT_GET), filter_input_array(INPUT_POST), filter_input_array(INPUT_COOKIE),
    filter_input(INPUT_SERVER, 'HTTP_X_SECRET'), headers_list(), http_response_code(), ob_list_handlers(), session_id(),
    session_status(), ini_get('max_execution_time'), ini_get('precision'), ini_set('precision', ini_get('precision')),
    error_get_last(), connection_status()]);";

fn secretive(server: &Server, code: &str) -> Request {
    let request = server.code(code).param("QUERY_STRING", "q=secret").param("HTTP_COOKIE", "c=secret");
    request.param("HTTP_X_SECRET", "secret").param("HTTP_AUTHORIZATION", "Basic YW5uOnNlY3JldA==")
}

fn cookie_of(reply: &Reply) -> &str {
    reply.header("Set-Cookie").unwrap_or_else(|| panic!("{reply:?}")).split(';').next().unwrap()
}

#[test]
fn the_next_request_finds_what_the_first_found() {
    let server = resident("").pool("php_value[variables_order] = EGPCS").start();
    let upload = multipart(&[("p", "secret")], "file", "secret.txt", b"secret");
    let clean = server.eval(STATE);
    assert!(clean.json()[7].get("CODE").is_none(), "a param is in $_ENV: {clean:?}");
    for request in [
        secretive(&server, STATE).post(FORM, "p=secret"),
        secretive(&server, STATE).post(MULTIPART, upload),
        secretive(&server, "").post("text/plain", vec![b's'; 300_000]),
        secretive(&server, STATE).param("HTTP_AUTHORIZATION", "Digest username=\"ann\""),
        secretive(&server, "echo 1;").param("REQUEST_METHOD", "HEAD"),
        server.code("$_GET['a'] = $_POST['a'] = $_COOKIE['a'] = $_FILES['a'] = $_SERVER['a'] = $_REQUEST['a'] = 1;"),
        server.code("unset($_GET, $_SERVER, $_REQUEST); $_SESSION = ['secret'];"),
        server.code(
            "header('HTTP/1.1 418 Tea'); header('X-Secret: 1'); setcookie('a', 'b'); header_remove('X-Powered-By');",
        ),
        server.code("header('Content-Type: image/png'); http_response_code(404);"),
        server.code("ob_start('strtoupper'); ob_start(fn ($text) => \"[$text]\", 0, 0); echo 'secret';"),
        server.code("while (ob_get_level()) ob_end_flush(); ob_implicit_flush();"),
        server.code("session_start(); $_SESSION['a'] = 'secret';"),
        server.code("session_id('chosen');"),
        server.code("session_start(); session_write_close();"),
        server.code("session_start(); session_destroy();"),
        server.code("set_time_limit(77); @trigger_error('secret');"),
        server.code("header_register_callback(fn () => header('X-Secret: 1'));"),
        server.code("echo 1; fastcgi_finish_request(); @header('X-Secret: 1'); echo 'secret';"),
        server.code("throw new Exception('secret');"),
        server.code("").param("PHP_VALUE", "precision=3\nmax_execution_time=5\noutput_handler=strtoupper"),
        server.code("").param("PHP_ADMIN_VALUE", "precision=4"),
    ] {
        server.send(&request);
        assert_eq!(server.eval(STATE), clean, "after {}", String::from_utf8_lossy(&request.params.last().unwrap().1));
    }
}

#[test]
fn each_request_has_its_own_input() {
    let server = resident("").start();
    let code =
        "echo implode(' ', [$_GET['q'], $_POST['p'], $_COOKIE['c'], $_REQUEST['p'], filter_input(INPUT_POST, 'p'),
        $_SERVER['PHP_AUTH_USER'], getenv('HTTP_X_SECRET'), file_get_contents('php://input'), ini_get('precision')]);";
    for round in 1..4 {
        let request = secretive(&server, code).post(FORM, format!("p={round}"));
        let reply = server.send(&request.param("PHP_VALUE", format!("precision={round}")));
        assert_eq!(reply.ok(), format!("secret {round} secret {round} {round} ann secret p={round} {round}"));
    }
}

#[test]
fn what_the_script_sets_for_itself_stays() {
    let server = resident("set_time_limit(9); $count = 0; $_ENV['BOOT'] = 'b';").start();
    server.eval("$GLOBALS['count']++; putenv('KEPT=k'); ini_set('precision', 5); set_time_limit(0);").ok();
    let code =
        "echo $GLOBALS['count'], getenv('KEPT'), $_ENV['BOOT'], ini_get('precision'), ini_get('max_execution_time');";
    assert_eq!(server.eval(code).ok(), "1kb59");
}

#[test]
fn lazy_superglobals_work_when_first_used_late() {
    for opcache in ["on", "off"] {
        let server = resident("")
            .pool(&format!("php_admin_flag[opcache.enable] = {opcache}"))
            .pool("php_admin_value[opcache.file_update_protection] = 0\npm.max_requests = 5")
            .script("late.php", "echo $_SERVER['QUERY_STRING'], ' ', $_REQUEST['n'];")
            .start();
        // The second worker finds the file compiled.
        for round in 0..10 {
            let (code, expected) = match round % 5 {
                0 | 1 => ("", String::new()),
                _ => ("include '{root}/late.php';", format!("n={round} {round}")),
            };
            assert_eq!(server.send(&server.code(code).param("QUERY_STRING", format!("n={round}"))).ok(), expected);
        }
    }
}

#[test]
fn uploads_are_deleted_unless_they_were_moved() {
    let server = resident("").start();
    let upload = |code| server.send(&server.code(code).post(MULTIPART, multipart(&[], "f", "a.txt", b"content"))).ok();
    let left = upload("echo $_FILES['f']['tmp_name'];");
    assert_eq!(server.eval(&format!("var_export(file_exists('{left}') || is_uploaded_file('{left}'));")).ok(), "false");
    assert_eq!(upload("echo move_uploaded_file($_FILES['f']['tmp_name'], '{dir}/tmp/moved');"), "1");
    assert_eq!(server.read("tmp/moved"), "content");
}

#[test]
fn a_kept_input_handle_reads_nothing_more() {
    let server = resident("").start();
    let keep = "global $file, $object; $file = fopen('php://input', 'r'); $object = new SplFileObject('php://input');
        echo fread($file, 1), $object->fread(1), getmypid();";
    let reuse =
        "global $file, $object; @rewind($file); echo fread($file, 9), $object->fread(9); $file = $object = null;
        echo file_get_contents('php://input'), getmypid();";
    let first = server.send(&server.code(keep).post("text/plain", "first")).ok();
    let second = server.send(&server.code(reuse).post("text/plain", "second")).ok();
    assert_eq!(second, first.replace("ff", "second"));
}

#[test]
fn code_between_requests_adds_nothing_to_a_reply() {
    let server = resident_script(
        "do {
            echo \"stray\\n\"; @header('X-Stray: 1'); ob_start(); echo \"buffered\\n\";
        } while (fpm_handle_request(fn () => print 'reply') && header_register_callback(fn () => header('X-Stray: 2')));",
    )
    .start();
    for _ in 0..3 {
        let reply = server.get("/");
        assert_eq!((reply.ok().as_str(), reply.header("X-Stray")), ("reply", None));
    }
    server.wait_for_log(": stray");
    server.wait_for_log(": buffered");
}

#[test]
fn compression_is_decided_for_each_request() {
    testbed::needs_extension!(crate::binary(), "zlib");
    let is_zipped = |server: &Server, code: &str, accepted: &str| {
        let reply = server.send(&server.code(&format!("{code} echo 'text';")).param("HTTP_ACCEPT_ENCODING", accepted));
        let zipped = reply.header("Content-Encoding") == Some("gzip");
        assert!(if zipped { reply.body.starts_with(b"\x1f\x8b") } else { reply.body == b"text" }, "{reply:?}");
        zipped
    };
    let server = resident("").pool("php_flag[zlib.output_compression] = on").start();
    assert!(is_zipped(&server, "", "gzip"));
    assert!(!is_zipped(&server, "", "identity"));
    assert!(!is_zipped(&server, "header('Content-Length: 4');", "gzip"));
    assert!(is_zipped(&server, "", "gzip"));

    let server = resident("").start();
    for code in ["ob_start('ob_gzhandler');", "ini_set('zlib.output_compression', 1);"] {
        assert!(is_zipped(&server, code, "gzip"));
        assert!(!is_zipped(&server, code, "identity"));
        assert!(!is_zipped(&server, "", "gzip"));
    }
}

#[test]
fn sessions_stay_apart_with_every_kind_of_handler() {
    const CLASS: &str = "class Memory implements SessionHandlerInterface {
        static $rows = [];
        function open($path, $name): bool { return true; }
        function close(): bool { return true; }
        function read($id): string { return self::$rows[$id] ?? ''; }
        function write($id, $data): bool { self::$rows[$id] = $data; return true; }
        function destroy($id): bool { return true; }
        function gc($age): int { return 0; }
    }";
    const SET: &str = "session_set_save_handler(new Memory);";
    const WRAP: &str = "session_set_save_handler(new SessionHandler);";
    let once = format!("if (!Memory::$rows) {SET} session_start();");
    for (auto_start, boot, start, in_memory) in [
        ("off", "", "session_start();", false),
        ("off", SET, "session_start();", true),
        ("off", "", &format!("{SET} session_start();"), true),
        ("off", "", &once, true),
        ("off", WRAP, "session_start();", false),
        ("off", "", &format!("{WRAP} session_start();"), false),
        ("on", "", "", false),
        ("on", SET, "", true),
    ] {
        let setting = format!("php_flag[session.auto_start] = {auto_start}");
        let server = resident(&format!("{CLASS} {boot}")).pool(&setting).start();
        let count = server.code(&format!("{start} echo $_SESSION['n'] = ($_SESSION['n'] ?? 0) + 1;"));
        let (first, other) = (server.send(&count), server.send(&count));
        assert_ne!(cookie_of(&first), cookie_of(&other));
        let again = count.param("HTTP_COOKIE", cookie_of(&first));
        let replies = [first, other, server.send(&again), server.send(&again)];
        assert_eq!(replies.map(|reply| reply.ok() + &reply.stderr), ["1", "1", "2", "3"], "{boot} {start}");
        let files = std::fs::read_dir(server.path("tmp")).unwrap().count();
        assert_eq!(files, if in_memory { 0 } else { 2 }, "{auto_start} {boot} {start}");
    }
}

#[test]
fn links_are_rewritten_with_the_requests_own_values() {
    let settings = "php_flag[session.use_only_cookies] = off\nphp_flag[session.use_trans_sid] = on";
    let server = resident("").pool(settings).pool("php_value[url_rewriter.tags] = \"a=href\"").start();
    let link = |code: &str| server.eval(&format!("{code} echo '<a href=\"/\">';")).ok();
    for id in ["one", "two"] {
        assert_eq!(link(&format!("session_id('{id}'); session_start();")), format!("<a href=\"/?PHPSESSID={id}\">"));
        assert_eq!(link(&format!("output_add_rewrite_var('{id}', 1);")), format!("<a href=\"/?{id}=1\">"));
        assert_eq!(link("echo SID;"), "<a href=\"/\">");
    }
}

#[test]
fn a_save_handler_that_throws_spoils_only_its_own_request() {
    let server = resident(
        "class Moody extends SessionHandler {
            function read($id): string { return $id === 'read' ? throw new Exception : parent::read($id); }
            function write($id, $data): bool { return $id === 'write' ? throw new Exception : parent::write($id, $data); }
        }
        session_set_save_handler(new Moody);",
    )
    .start();
    let count = |id: &str| {
        let code = "session_start(); $_SESSION['n'] = ($_SESSION['n'] ?? 0) + 1; header(\"X-Count: $_SESSION[n]\");";
        server.send(&server.code(code).param("HTTP_COOKIE", format!("PHPSESSID={id}")))
    };
    for (id, expected) in [("read", "1"), ("write", "2")] {
        assert_eq!(count(id).status, 500, "{id}");
        let reply = count("well");
        assert_eq!((reply.status, reply.header("X-Count"), &*reply.stderr), (200, Some(expected), ""), "after {id}");
    }
}

#[test]
fn memory_stays_flat() {
    let server = resident_script(
        "while (fpm_handle_request(function () {
            isset($_COOKIE['PHPSESSID']) && session_start() && $_SESSION['n'] = $_SERVER['REQUEST_TIME_FLOAT'];
            filter_input(INPUT_GET, 'a'); file_get_contents('php://input'); header('HTTP/1.1 200 Fine');
            echo isset($_REQUEST['fail']) ? throw new Exception : memory_get_usage();
        })) {}",
    )
    .pool("php_admin_flag[log_errors] = off")
    .start();
    let get = server.request("/?a=1").keep_alive();
    let mix = [
        get.clone().post(FORM, "b=2"),
        get.clone().post(MULTIPART, multipart(&[("b", "2")], "f", "a.txt", b"content")),
        get.clone().param("HTTP_COOKIE", "PHPSESSID=abc").param("HTTP_AUTHORIZATION", "Basic YTpi"),
        get.clone().param("PHP_VALUE", "precision=5").param("QUERY_STRING", "fail"),
    ];
    let mut connection = server.connect();
    let mut after = |rounds: usize| {
        mix.iter().cycle().take(rounds * mix.len()).for_each(|request| drop(connection.request(request)));
        connection.request(&get).ok().parse::<i64>().unwrap()
    };
    let (warm, later) = (after(50), after(500));
    assert!(later - warm < 2000, "{warm} bytes became {later}");
}
