//! What the log says of a worker that goes because of its memory.

use testbed::{Server, Signal, process};

use super::{evaluating, lines_with};
use crate::kinds::Scripted;

#[test]
fn a_worker_past_max_memory_is_logged_with_its_size() {
    let server = evaluating().pool("pm.max_memory = 64K").start();
    let pid = server.eval("echo getmypid();").ok();
    let line = lines_with(&server, "error.log", "more than pm.max_memory (0.1 MiB), and is replaced", 1).remove(0);
    assert!(line.contains(&format!("[pool www] child {pid}: uses ")), "{line}");
}

#[test]
fn a_resident_worker_that_dies_of_memory_limit_is_logged_as_that() {
    let server = evaluating()
        .pool("worker.kind = resident\nworker.script = {root}/worker.php\nphp_value[memory_limit] = 8M")
        .script("worker.php", "while (fpm_handle_request(fn () => eval(getenv('CODE')))) {}")
        .start();
    server.eval("trigger_error('another cause', E_USER_ERROR);");
    let pid = server.eval("echo getmypid();").ok();
    server.eval("for ($a = []; ; $a[] = str_repeat('x', 9999));");
    let line = lines_with(&server, "error.log", "ran out of memory", 1).remove(0);
    assert!(line.contains(&format!("child {pid}: ran out of memory, and is replaced: Allowed memory size")), "{line}");
}

/// Kills the worker, and gives its pid once the master has logged that.
fn kill_worker(server: &Server) -> u32 {
    let pid = server.eval("echo getmypid();").ok().parse().unwrap();
    process::signal(pid, Signal::SIGKILL);
    server.wait_for_log(&format!("child {pid} exited on signal 9"));
    pid
}

#[test]
fn a_kill_is_put_down_to_memory_only_if_the_kernel_has_counted_one() {
    testbed::needs_root!();
    let with_own_counters = r#"mount --bind {dir}/vmstat /proc/vmstat && exec "$@""#;
    let wrapper = ["unshare", "--mount", "sh", "-c", with_own_counters, "sh"];
    let server = evaluating().file("vmstat", "pgfault 9\noom_kill 4\n").wrapper(&wrapper).start();
    kill_worker(&server);
    std::fs::write(server.path("vmstat"), "pgfault 9\noom_kill 5\n").unwrap();
    let victim = kill_worker(&server);
    kill_worker(&server);
    server.eval("").ok();
    let lines = lines_with(&server, "error.log", "was killed as the kernel ran out of memory", 1);
    assert!(lines.len() == 1 && lines[0].contains(&format!("child {victim} ")), "{lines:?}");
}
