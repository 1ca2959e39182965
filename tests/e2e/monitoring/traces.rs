//! The slowlog, `fpm trace`, and the stack of a request that timed out.

use std::path::PathBuf;

use testbed::{Server, ServerBuilder, until_some};

use super::{evaluating, lines_with, occupy};
use crate::kinds::{Scripted, gate};

const SLOWLOG: &str = "slowlog = {dir}/slow.log\nrequest_slowlog_timeout = 1s";
const JIT: &str = "php_admin_value[opcache.jit] = 1205\nphp_admin_value[opcache.jit_buffer_size] = 8M
php_admin_value[opcache.file_update_protection] = 0";

/// Waits for a lock that the test holds, below every sort of frame.
fn nested(binary: PathBuf) -> ServerBuilder {
    let script = "namespace App;
        class Job {
            function method() { include __DIR__ . '/included.php'; }
            static function make() { (new self)->method(); }
        }
        function steps() { yield array_map(function () { Job::make(); }, [1]); }
        foreach (steps() as $_) echo (int) (opcache_get_status(false)['jit']['on'] ?? 0);";
    let included = "\n$lock = fopen('{dir}/lock', 'r');\necho (int) flock($lock, LOCK_EX);";
    Server::builder(binary).pool(SLOWLOG).script("a.php", script).script("included.php", included).file("lock", "")
}

/// The entry without its time, pid, addresses and folder, and the reply.
fn slow_entry(builder: ServerBuilder, frames: usize) -> (Vec<String>, String) {
    let server = builder.start();
    let lock = std::fs::File::open(server.path("lock")).unwrap();
    lock.lock().unwrap();
    let mut connection = server.begin(&server.request("/a.php"));
    lines_with(&server, "slow.log", "[0x", frames);
    drop(lock);
    let reply = connection.reply().ok();
    let entry = server.read("slow.log").replace(&server.expand("{root}"), "");
    let general = |line: &str| match line.split_once("] ") {
        Some((address, call)) if address.starts_with("[0x") && address.len() == 19 => call.to_owned(),
        Some((_, rest)) => rest.trim_end_matches(char::is_numeric).to_owned(),
        None => line.to_owned(),
    };
    (entry.lines().map(general).collect(), reply)
}

#[test]
fn the_slowlog_matches_php_fpm() {
    for (settings, frames) in [("", 7), ("request_slowlog_trace_depth = 3", 3)] {
        let [ours, theirs] = std::thread::scope(|scope| {
            let binaries = [crate::binary(), testbed::oracle()];
            binaries
                .map(|binary| scope.spawn(move || slow_entry(nested(binary).pool(settings), frames)))
                .map(|run| run.join().unwrap())
        });
        assert_eq!(ours.0, theirs.0);
        assert_eq!(ours.1, "10", "the system call goes on undisturbed");
    }
}

#[test]
fn the_slowlog_is_the_same_under_the_jit() {
    let [plain, compiled] = ["", JIT].map(|settings| slow_entry(nested(crate::binary()).pool(settings), 7));
    assert_eq!(compiled, (plain.0, "11".into()));
}

#[test]
fn tracing_needs_no_capability() {
    testbed::needs_root!();
    let builder = nested(crate::binary()).wrapper(&["setpriv", "--bounding-set=-sys_ptrace"]);
    assert_eq!(slow_entry(builder, 7).0[3], "flock() /included.php:3");
}

#[test]
fn trace_prints_every_busy_worker() {
    let server = evaluating().pool("pm.max_children = 3").start();
    assert_eq!(server.run(&["trace"]).success().stdout, "no worker is busy\n");
    let mut busy = ["a", "b"].map(|name| occupy(&server, name));
    let trace = until_some("both are seen asleep", || {
        Some(server.run(&["trace", "www"]).success().stdout).filter(|trace| trace.matches("usleep()").count() == 2)
    });
    for (name, connection) in ["a", "b"].into_iter().zip(&mut busy) {
        assert!(trace.contains(&format!("child {}, script", server.wait_at(name))), "{trace}");
        server.open(name);
        connection.reply().ok();
    }
}

#[test]
fn trace_names_the_class_of_a_method() {
    let server = evaluating().script("included.php", &gate("busy")).start();
    let code = "namespace App;
        class Job { static function make() { include '{root}/included.php'; } }
        function run() { (new class { function method() { Job::make(); } })->method(); }
        run();";
    let _busy = server.begin(&server.code(code));
    server.wait_at("busy");
    let trace = until_some("it is seen asleep", || {
        Some(server.run(&["trace"]).success().stdout).filter(|trace| trace.contains("] usleep()"))
    });
    let calls: Vec<_> = trace.lines().skip(1).filter_map(|line| line.split(' ').nth(1)).take(5).collect();
    assert_eq!(
        calls,
        ["usleep()", "[INCLUDE_OR_EVAL]()", r"App\Job::make()", "class@anonymous::method()", r"App\run()"]
    );
}

#[test]
fn tracing_a_script_that_keeps_changing_its_stack_harms_nothing() {
    let server = evaluating().pool(&JIT.replace("1205", "tracing")).start();
    let code = "function dive($n) { return $n ? array_map('dive', [$n - 1]) : eval('return 1;'); }
        file_put_contents('{dir}/tmp/dive.in', getmypid());
        while (!file_exists('{dir}/dive.open')) dive(rand(0, 400));
        echo 'done';";
    let mut connection = server.begin(&server.code(code));
    server.wait_at("dive");
    let traces: String = (0..20).map(|_| server.run(&["trace"]).success().stdout).collect();
    server.open("dive");
    assert!(connection.reply().ok() == "done" && traces.contains("dive()"), "{traces}");
}

#[test]
fn a_request_that_times_out_logs_its_stack_before_it_is_killed() {
    let server = evaluating().pool("request_terminate_timeout = 1s").start();
    assert_eq!(server.eval("function stuck() { sleep(600); } stuck();").status, 504);
    server.wait_for_log("exited on signal");
    let log = server.log();
    let places = ["execution timed out", "sleep()", "stuck()", "exited on signal"].map(|text| log.find(text).unwrap());
    assert!(places.is_sorted(), "{log}");
}
