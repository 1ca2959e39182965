//! The ways in which a resident worker's request, or its boot, can end.

use testbed::fastcgi::STDOUT;
use testbed::http::{FORM, MULTIPART, multipart};
use testbed::{Server, until};

use super::{Scripted, gate, resident, resident_script};
use crate::fpm;

fn pid(server: &Server) -> String {
    server.eval("echo getmypid();").ok()
}

#[test]
fn an_exception_gives_500_and_keeps_the_worker() {
    for display in ["on", "off"] {
        let server = resident("class Loud { function __destruct() { echo 'destructed'; } }")
            .pool(&format!("php_flag[display_errors] = {display}\nphp_flag[log_errors] = on"))
            .start();
        let before = pid(&server);
        for code in ["throw new Exception('oops');", "oops();", "oops oops", "(new Fiber(fn () => oops()))->start();"] {
            let reply = server.eval(code);
            assert_eq!((reply.status, reply.text().contains("oops")), (500, display == "on"), "{reply:?}");
            assert!(reply.stderr.contains("oops") || display == "on", "{reply:?}");
        }
        server.eval("ob_start(fn () => throw new Exception); echo 1;");
        assert_eq!(server.eval("new Loud;").ok(), "destructed");
        assert_eq!(pid(&server), before);
    }
}

#[test]
fn exit_and_fatal_errors_end_the_reply_and_boot_again() {
    let server = resident("").pool("php_flag[log_errors] = on\nphp_flag[display_errors] = off").start();
    let mut connection = server.connect();
    for (code, status, text) in [
        ("http_response_code(201); ob_start(); echo 'bye'; exit(3);", 201, "bye"),
        ("register_shutdown_function(fn () => print 'last'); exit;", 200, "last"),
        ("(new Fiber(fn () => exit('in a fiber')))->start();", 200, "in a fiber"),
        ("trigger_error('fatal', E_USER_ERROR);", 500, "fatal"),
        ("ini_set('memory_limit', '8M'); for ($a = []; ; $a[] = str_repeat('x', 9999));", 500, "Allowed memory size"),
        ("set_time_limit(1); for (;;);", 500, "Maximum execution time"),
    ] {
        let before = pid(&server);
        let reply = connection.request(&server.code(code).post(FORM, "a=1").keep_alive());
        assert!(reply.status == status && (reply.text() + &reply.stderr).contains(text), "{code}: {reply:?}");
        assert_ne!(pid(&server), before);
    }
}

#[test]
fn a_time_limit_from_the_boot_starts_anew_for_each_request() {
    let server = resident(
        "set_time_limit(1);
        function cpu() { $use = getrusage(); return $use['ru_utime.tv_sec'] + $use['ru_stime.tv_sec']
            + ($use['ru_utime.tv_usec'] + $use['ru_stime.tv_usec']) / 1e6; }",
    )
    .start();
    for _ in 0..2 {
        server.eval("for ($end = cpu() + 0.6; cpu() < $end;);").ok();
    }
    server.eval("set_time_limit(0);").ok();
    assert_eq!(server.eval("for (;;);").status, 500);
}

#[test]
fn the_reply_is_complete_before_later_work() {
    let (inside, after) = (gate("inside"), gate("after"));
    let server = resident_script(&format!(
        "while (fpm_handle_request(fn () => eval(getenv('CODE')))) {{ if ($_GET) {{ {after} }} }}"
    ))
    .start();
    let code = format!(
        "echo 'a'; $r = [frankenphp_finish_request(), fastcgi_finish_request()]; echo 'b'; {inside} $GLOBALS['r'] = $r;"
    );
    assert_eq!(server.eval(&code).ok(), "a");
    server.wait_at("inside");
    assert_eq!(server.report("www")["workers"][0]["state"], "finishing");
    server.open("inside");
    let request = server.code("echo json_encode($GLOBALS['r']);").param("QUERY_STRING", "linger");
    assert_eq!(server.send(&request).ok(), "[true,false]");
    server.wait_at("after");
}

#[test]
fn fibers_work_across_requests_and_around_the_loop() {
    let server = resident_script(
        "$counter = new Fiber(function () { for ($n = 1; ; $n++) { echo $n, $_GET['a']; Fiber::suspend(); } });
        (new Fiber(function () use ($counter) {
            while (fpm_handle_request(fn () => $counter->isStarted() ? $counter->resume() : $counter->start())) {}
        }))->start();",
    )
    .start();
    assert_eq!(["/?a=x", "/?a=y"].map(|target| server.get(target).ok()), ["1x", "2y"]);
}

#[test]
fn a_client_that_leaves_costs_no_worker() {
    let server = resident("").start();
    let before = pid(&server);
    let code =
        "while (!connection_aborted()) { echo str_repeat('x', 9999); flush(); } $GLOBALS['noticed'] = 'noticed';";
    let mut connection = server.begin(&server.code(code));
    assert_eq!(connection.record().unwrap().unwrap().kind, STDOUT);
    drop(connection);
    assert_eq!(
        server.eval("echo $GLOBALS['noticed'], connection_status(), getmypid();").ok(),
        format!("noticed0{before}")
    );
}

#[test]
fn half_a_body_is_never_taken_for_the_whole() {
    let server = resident("").start();
    let code = "file_get_contents('php://input'); touch('{dir}/tmp/ran');";
    for (method, status) in [("POST", 400), ("PUT", 500)] {
        let request =
            server.code(code).post(FORM, "a=1").param("CONTENT_LENGTH", "100").param("REQUEST_METHOD", method);
        assert_eq!(server.send(&request).status, status);
        assert_eq!(server.eval("echo count($_POST);").ok(), "0");
    }
    assert!(!server.path("tmp/ran").exists());
}

#[test]
fn the_loop_function_throws_where_it_cannot_work() {
    let code = "try { fpm_handle_request('time'); } catch (RuntimeException $error) { echo $error->getMessage(); }";
    assert!(fpm().script("a.php", code).start().get("/a.php").ok().contains("worker.kind = resident"));
    assert!(resident("").start().eval(code).ok().contains("its own callback"));
}

#[test]
fn a_script_that_cannot_boot_fails_the_start() {
    for (script, reason) in [("throw new Exception('no database');", "no database"), ("", "before it called")] {
        let server = resident_script(script).spawn();
        assert!(!server.wait().success());
        assert!(server.log().contains(reason), "{}", server.log());
    }
}

#[test]
fn a_script_that_cannot_boot_fails_the_reload_and_the_old_one_serves_on() {
    for mode in super::lifecycle::MODES {
        let server = resident("").pool(mode).pool("pm.max_children = 1\npm.process_idle_timeout = 1h").start();
        let before = pid(&server);
        server.script("worker.php", "not PHP");
        let reload = server.run(&["reload"]);
        assert!(reload.code != Some(0) && reload.stderr.contains("syntax error"), "{reload:?}");
        assert_eq!(pid(&server), before);
    }
}

#[test]
fn a_worker_takes_no_request_until_it_has_booted() {
    let server = resident("").start();
    let before = pid(&server);
    server.script("worker.php", &format!("{} while (fpm_handle_request(fn () => print 'new')) {{}}", gate("boot")));
    server.signal(testbed::Signal::SIGUSR2);
    server.wait_at("boot");
    assert!((0..20).all(|_| pid(&server) == before));
    server.open("boot");
    until("the new script serves", || pid(&server) == "new");
}

#[test]
fn a_request_that_ends_the_script_gets_nothing_that_others_left() {
    let script = "class Left { function __destruct() { @setcookie('user', 'alice'); echo 'left by alice'; } }
        register_shutdown_function(fn () => print 'left by the boot');
        function main() { $kept = []; while (fpm_handle_request(function () use (&$kept) { eval(getenv('CODE')); })); }
        main();";
    let alice = "$kept[] = new Left; $GLOBALS['global'] = new Left; $_SESSION = $_GET = [new Left];
        $cycle = new ArrayObject([new Left]); $cycle[] = $cycle;
        register_shutdown_function(function () { @setcookie('user', 'alice'); echo 'left by alice', @$_COOKIE['bob'],
            getenv('HTTP_COOKIE'), json_encode(getallheaders()), filter_input(INPUT_COOKIE, 'bob'), \"\\n\";
            file_put_contents('{dir}/tmp/ran', 'x', FILE_APPEND); });";
    let own = "ob_start(); echo 'bob'; register_shutdown_function(function () { header('X-Own: 1'); echo ' ends';
        register_shutdown_function(fn () => print '.'); });";
    let server = resident_script(script).start();
    let endings = [
        ("exit;", 200),
        ("(new Fiber(fn () => exit))->start();", 200),
        ("trigger_error('fatal', E_USER_ERROR);", 500),
        ("set_time_limit(1); for (;;);", 500),
        ("register_shutdown_function(fn () => register_shutdown_function(fn () => exit)); exit;", 200),
        ("register_shutdown_function('gc_collect_cycles'); exit;", 200),
        ("register_shutdown_function(fn () => register_shutdown_function(fn () => oops())); exit;", 500),
    ];
    for (round, (ending, status)) in endings.into_iter().enumerate() {
        server.eval(alice).ok();
        let reply = server.send(&server.code(&format!("{own} {ending}")).param("HTTP_COOKIE", "bob=secret"));
        let seen = (reply.status, reply.text(), reply.header("X-Own"), reply.header("Set-Cookie"));
        assert_eq!(seen, (status, "bob ends.".into(), Some("1"), None), "{ending}");
        until("the earlier shutdown function has run", || server.read("tmp/ran").len() == round + 1);
    }
    server.wait_for_log("left by alice");
    assert!(!server.log().contains("secret"));
}

#[test]
fn warnings_about_the_input_meet_no_error_handler() {
    let limits = "php_admin_value[post_max_size] = 1K\nphp_admin_value[max_input_vars] = 2\nphp_admin_value[max_file_uploads] = 0";
    let server =
        resident("set_error_handler(fn ($level, $text) => throw new ErrorException($text));").pool(limits).start();
    let request =
        server.code("echo error_get_last()['message']; try { trigger_error('own'); } catch (Exception) { echo '!'; }");
    for (request, warning) in [
        (request.clone().post(FORM, vec![b'a'; 2000]), "exceeds the limit of 1024 bytes"),
        (request.clone().post(FORM, "a&b&c&d"), "Input variables exceeded 2"),
        (request.clone().param("QUERY_STRING", "a&b&c&d"), "Input variables exceeded 2"),
        (request.clone().post("multipart/form-data", "a"), "Missing boundary"),
        (request.clone().post(MULTIPART, multipart(&[], "f", "f", b"f")), "allowable file uploads"),
    ] {
        let reply = server.send(&request);
        assert!(reply.ok().contains(warning) && reply.text().ends_with('!'), "{reply:?}");
        assert!(reply.stderr.contains(warning) && reply.stderr.contains("in Unknown on line 0"), "{reply:?}");
    }
}

#[test]
fn without_a_time_limit_the_limit_for_input_ends_nothing() {
    let burn = crate::engine::burn(1.2);
    let server =
        resident(&burn).pool("php_admin_value[max_execution_time] = 0\nphp_admin_value[max_input_time] = 1").start();
    let before = pid(&server);
    server.eval(&burn).ok();
    assert_eq!(pid(&server), before);
}

#[test]
fn a_worker_that_hangs_as_it_ends_is_replaced() {
    const LOOP: &str = "while (fpm_handle_request(fn () => eval(getenv('CODE'))));";
    const STUCK: &str = "new class { function __destruct() { sleep(1000); } }";
    let destructor = format!("$stuck = {STUCK}; {LOOP}");
    let hangs = [
        (format!("{LOOP} sleep(1000);"), "pm.max_requests = 1", ""),
        (destructor.clone(), "pm.max_memory = 1M", ""),
        (destructor, "", "exit;"),
        (format!("function main() {{ $stuck = {STUCK}; {LOOP} }} main();"), "", "exit;"),
        (LOOP.into(), "pm.max_requests = 1", &*format!("$_GET[] = {STUCK};")),
        (
            "fpm_handle_request(fn () => print getmypid()); sleep(1000);".into(),
            "pm.max_requests = 1\npm.drain_timeout = 1",
            "",
        ),
    ];
    let servers = hangs.map(|(script, limit, ending)| {
        let server = resident_script(&script).pool(limit).start();
        let first = server.eval(&format!("echo getmypid(); {ending}")).ok();
        (server, first)
    });
    servers.iter().for_each(|(server, first)| assert_ne!(pid(server), *first));
}

#[test]
fn the_garbage_of_one_request_is_not_destructed_in_another() {
    let server = resident("class Left { public $me; function __destruct() { @setcookie('user', 'alice'); } }").start();
    server.eval("$left = new Left; $left->me = $left;").ok();
    let reply = server.eval("for ($i = 0; $i < 20000; $i++) { $cycle = new stdClass; $cycle->me = $cycle; }");
    assert_eq!((reply.status, reply.header("Set-Cookie")), (200, None));
}

#[test]
fn an_exit_in_a_header_callback_still_runs_the_requests_shutdown_functions() {
    let server = resident("").start();
    let code = "register_shutdown_function(fn () => print 'last'); header_register_callback(fn () => exit);";
    assert_eq!(server.eval(code).ok(), "last");
}
