//! Task pools.

use testbed::{Server, ServerBuilder, Signal, until};

use super::{Scripted, gate};
use crate::fpm;

const CALLER: &str = "
    function task($code) { return fpm_task('jobs', $code); }
    try { eval(getenv('CODE')); } catch (FpmTaskException $error) {
        echo array_search($error->getCode(), (new ReflectionClass($error))->getConstants()), ': ', $error->getMessage();
    }";

/// The pool `jobs` runs a payload that starts with `;` as PHP, and gives any other back.
fn with_tasks(settings: &str) -> ServerBuilder {
    // The limits on payloads and queues must hold within a cap on memory.
    fpm()
        .wrapper(&["prlimit", "--data=805306368"])
        .pool("task.pools = jobs\nphp_value[memory_limit] = 512M")
        .pool(
            "[jobs]\n{identity}\nworker.kind = task\nworker.script = {root}/jobs.php\npm = static\npm.max_children = 1",
        )
        .pool(settings)
        .script("run.php", CALLER)
        .script("jobs.php", "while (fpm_handle_task(fn ($p) => str_starts_with($p, ';') ? eval($p) : $p)) {}")
}

/// PHP that submits `code` as a task.
fn task(code: &str) -> String {
    format!("task(<<<'CODE'\n;{code}\nCODE)")
}

#[track_caller]
fn outcome(server: &Server, code: &str) -> String {
    server.eval(&format!("echo fpm_task_wait({}, INF);", task(code))).ok()
}

#[test]
fn payloads_and_results_arrive_whole_up_to_the_limit() {
    let server = with_tasks("php_value[memory_limit] = 512M").start();
    let code = "foreach ([0, 1, 32767, 32768, 32769, 1 << 20, 64 << 20] as $size) {
        $payload = substr(str_repeat(\"\\0\\xff\" . random_bytes(1019), intdiv($size, 1021) + 1), 0, $size);
        echo (int) (fpm_task_wait(task($payload), 60) === $payload);
    }
    task($payload . 'x');";
    let reply = server.eval(code).ok();
    assert!(reply.starts_with("1111111REFUSED: ") && reply.contains("64 MiB"), "{reply}");
}

#[test]
fn tasks_run_side_by_side() {
    let server = with_tasks("pm.max_children = 3").start();
    let names = ["a", "b", "c"];
    let tasks = names.map(|name| task(&format!("{} return '{name}';", gate(name)))).join(", ");
    let mut caller =
        server.begin(&server.code(&format!("foreach (array_reverse([{tasks}]) as $id) echo fpm_task_wait($id, 60);")));
    names.iter().for_each(|name| _ = server.wait_at(name));
    assert_eq!(server.report("jobs")["busy"], 3);
    names.iter().for_each(|name| server.open(name));
    assert_eq!(caller.reply().ok(), "cba");
}

#[test]
fn each_failure_throws_its_own_code() {
    let server = with_tasks("php_value[memory_limit] = 256M\nphp_flag[log_errors] = on").start();
    let pid = outcome(&server, "return (string) getmypid();");
    assert_eq!(outcome(&server, "throw new LogicException('oops');"), "FAILED: the task failed: LogicException: oops");
    server.wait_for_log("Uncaught LogicException: oops");
    assert!(outcome(&server, "return 5;").contains("must return a string, not int"));
    assert!(outcome(&server, "return str_repeat('x', (64 << 20) + 1);").starts_with("FAILED"));
    assert_eq!(outcome(&server, "return (string) getmypid();"), pid);
    for code in ["exit;", "trigger_error('fatal', E_USER_ERROR);", "posix_kill(getmypid(), 9);"] {
        let outcome = outcome(&server, &format!("file_put_contents('{{dir}}/tmp/runs', '.', FILE_APPEND); {code}"));
        assert!(outcome.starts_with("CRASHED: "), "{outcome}");
    }
    assert_eq!(outcome(&server, "return 'well';"), "well");
    assert_eq!(server.read("tmp/runs"), "...", "no task runs twice");
}

#[test]
fn what_a_task_says_goes_to_its_pools_own_log() {
    let server = with_tasks("output.log = {dir}/jobs.log").start();
    assert_eq!(outcome(&server, "echo 'printed'; error_log('logged');"), "");
    until("both are in the log", || ["printed", "logged"].iter().all(|text| server.read("jobs.log").contains(text)));
}

#[test]
fn a_wait_can_time_out_and_be_tried_again() {
    let server = with_tasks("").start();
    let code = format!(
        "$id = {};
        foreach ([0, 0.05] as $seconds) try {{ fpm_task_wait($id, $seconds); }} catch (FpmTaskException $error) {{
            echo (int) ($error->getCode() === FpmTaskException::TIMEOUT);
        }}
        {} echo fpm_task_wait($id, 60); fpm_task_wait($id, 60);",
        task(&format!("{} return 'late';", gate("task"))),
        gate("caller")
    );
    let mut caller = server.begin(&server.code(&code));
    server.wait_at("caller");
    ["caller", "task"].iter().for_each(|name| server.open(name));
    let reply = caller.reply().ok();
    assert!(reply.starts_with("11lateREFUSED"), "{reply}");
}

#[test]
fn a_task_that_runs_too_long_is_ended_and_logged() {
    let server = with_tasks("request_terminate_timeout = 1s\naccess.log = {dir}/access.log").start();
    assert_eq!(outcome(&server, "sleep(600);"), "TIMEOUT: the task ran too long and was ended");
    server.wait_for_log("sleep()");
    until("the task is in the access log", || server.read("access.log").contains("\"TASK \" 504"));
}

#[test]
fn a_full_queue_refuses_and_tasks_that_nobody_waits_for_outlast_reload_and_stop() {
    let server = with_tasks("task.max_queue = 3").start();
    let note = task("file_put_contents('{dir}/tmp/runs', '.', FILE_APPEND);");
    server.eval(&format!("{};", task(&gate("first")))).ok();
    server.wait_at("first");
    let reply = server.eval(&format!("for (;; print '+') {note};")).ok();
    assert!(reply.starts_with("+++QUEUE_FULL: ") && reply.contains("task.max_queue"), "{reply}");
    assert_eq!(server.report("jobs")["queue"], 3);
    server.reload();
    until("the new generation has run the queue", || server.read("tmp/runs") == "...");

    server.eval(&format!("{};", task(&gate("second")))).ok();
    server.wait_at("second");
    assert_eq!(server.eval(&format!("{note}; {note};")).ok(), "");
    let mut late =
        server.begin(&server.code(&format!("{} echo fpm_task_wait(task('late'), 60); {note};", gate("late"))));
    server.wait_at("late");
    server.signal(Signal::SIGQUIT);
    until("fpm is stopping", || server.run(&["ping"]).code != Some(0));
    ["first", "second", "late"].iter().for_each(|name| server.open(name));
    assert_eq!(late.reply().ok(), "late");
    assert!(server.wait().success());
    assert_eq!(server.read("tmp/runs"), "......");
}

#[test]
fn a_stop_starts_an_ondemand_pool_for_a_last_task() {
    let server = with_tasks("pm = ondemand").start();
    let mut late = server.begin(&server.code(&format!("{} {};", gate("late"), task("touch('{dir}/tmp/ran');"))));
    server.wait_at("late");
    server.signal(Signal::SIGQUIT);
    until("fpm is stopping", || server.run(&["ping"]).code != Some(0));
    server.open("late");
    assert_eq!(late.reply().ok(), "");
    assert!(server.wait().success() && server.path("tmp/ran").exists());
}

#[test]
fn a_reload_that_removes_the_pool_finishes_its_queue() {
    let mut server = with_tasks("").start();
    let code = format!("{}; echo fpm_task_wait(task('queued'), 60);", task(&gate("first")));
    let mut caller = server.begin(&server.code(&code));
    until("a task waits", || server.report("jobs")["queue"] == 1);
    server.wait_at("first");
    server.reconfigure("[www]\n{identity}\nlisten = {listen}\npm = static\npm.max_children = 1");
    server.reload();
    server.open("first");
    assert_eq!(caller.reply().ok(), "queued");
}

#[test]
fn a_task_runs_even_if_its_submitter_is_killed() {
    let server = with_tasks("").start();
    let code = format!("{}; {}; posix_kill(getmypid(), 9);", task(&gate("first")), task("touch('{dir}/tmp/ran');"));
    let _connection = server.begin(&server.code(&code));
    server.wait_for_log("on signal 9");
    server.open("first");
    until("the task has run", || server.path("tmp/ran").exists());
}

#[test]
fn nobody_else_can_submit_or_read_a_result() {
    let server = with_tasks("[other]\n{identity}\nlisten = {dir}/other.sock\npm = static\npm.max_children = 1").start();
    let other = |code: &str| server.code(code).send_to(&server.socket("other.sock")).unwrap().ok();
    assert!(other("task('x');").starts_with("REFUSED: pool 'other' does not name"));
    assert!(server.eval("fpm_task('other', 'x');").ok().starts_with("REFUSED"));

    let code = format!(
        "file_put_contents('{{dir}}/tmp/id', $id = task('secret')); {} echo fpm_task_wait($id, 60);",
        gate("owner")
    );
    let mut owner = server.begin(&server.code(&code));
    server.wait_at("owner");
    let steal = format!("echo fpm_task_wait({}, 1);", server.read("tmp/id"));
    assert!(other(&steal).starts_with("REFUSED"));
    assert!(server.eval(&steal).ok().starts_with("REFUSED"));
    server.open("owner");
    assert_eq!(owner.reply().ok(), "secret");
}

#[test]
fn every_mode_runs_tasks_and_replaces_workers() {
    for mode in super::lifecycle::MODES {
        let server = with_tasks(&format!("{mode}\npm.max_requests = 3")).start();
        let code = "foreach (array_map('task', range('a', 'z')) as $id) echo fpm_task_wait($id, 60);";
        assert_eq!(server.eval(code).ok(), "abcdefghijklmnopqrstuvwxyz");
    }
}

#[test]
fn resident_and_task_workers_can_submit_too() {
    let server = super::resident("")
        .pool("task.pools = jobs\n[jobs]\n{identity}\nworker.kind = task\nworker.script = {root}/jobs.php")
        .pool("pm = static\npm.max_children = 2\ntask.pools = jobs")
        .script(
            "jobs.php",
            "while (fpm_handle_task(fn ($p) => $p ? fpm_task_wait(fpm_task('jobs', ''), 60) : 'inner')) {}",
        )
        .start();
    for _ in 0..3 {
        assert_eq!(server.eval("echo fpm_task_wait(fpm_task('jobs', 'outer'), 60);").ok(), "inner");
    }
}
