//! Restarts of an opcache that resident and task workers share with an ordinary pool.

use serde_json::{Value, json};
use testbed::{Server, ServerBuilder, until};

use super::{Scripted, gate, resident};

const STATE: &str = "$status = opcache_get_status(false); $counts = $status['opcache_statistics'];
    echo json_encode([$status['opcache_enabled'], $counts['manual_restarts'] + $counts['oom_restarts']]);";

fn sharing(boot: &str) -> ServerBuilder {
    let others = "[plain]\n{identity}\nlisten = {dir}/plain.sock\npm = static\npm.max_children = 1\ntask.pools = tasks
        [tasks]\n{identity}\npm = static\npm.max_children = 1\nworker.kind = task\nworker.script = {root}/tasks.php";
    resident(boot)
        .flags(&["-d", "opcache.file_update_protection=0", "-d", "opcache.memory_consumption=16"])
        .pool(&format!("pm.max_children = 2\n{others}"))
        .script("run.php", "eval(getenv('CODE'));")
        .script(
            "tasks.php",
            "while (fpm_handle_task(function ($code) { ob_start(); eval($code); return ob_get_clean(); }));",
        )
}

fn plain(server: &Server, code: &str) -> testbed::Reply {
    server.code(code).send_to(&server.socket("plain.sock")).unwrap()
}

/// Waits until the ordinary, the resident and the task pool all run cached code after so many restarts.
fn wait_until_cached(server: &Server, restarts: u64) {
    let as_task = format!("echo fpm_task_wait(fpm_task('tasks', <<<'END'\n{STATE}\nEND), 30);");
    let states = || [plain(server, STATE), server.eval(STATE), plain(server, &as_task)].map(|reply| reply.json());
    until("every pool is cached", || states().iter().all(|state: &Value| *state == json!([true, restarts])));
}

#[test]
fn a_reset_from_any_pool_takes_effect() {
    let server = sharing("").start();
    plain(&server, "opcache_reset();").ok();
    wait_until_cached(&server, 1);
    assert_eq!(server.eval("echo opcache_reset();").ok(), "1");
    wait_until_cached(&server, 2);
    plain(&server, "fpm_task_wait(fpm_task('tasks', 'opcache_reset();'), 30);").ok();
    wait_until_cached(&server, 3);
}

#[test]
fn apcu_outlasts_a_reset() {
    testbed::needs_extension!(crate::binary(), "apcu");
    let server = sharing("").start();
    plain(&server, "apcu_store('kept', 'value'); opcache_reset();").ok();
    wait_until_cached(&server, 1);
    assert_eq!(server.eval("echo apcu_fetch('kept');").ok(), "value");
}

#[test]
fn a_running_request_is_waited_for_while_its_pool_serves_on() {
    let server = sharing("").start();
    let mut running = server.begin(&server.code(&format!("{} echo 'whole';", gate("busy"))));
    server.wait_at("busy");
    plain(&server, "opcache_reset();").ok();
    until("a worker has booted without the cache", || server.eval(STATE).json() == json!([false, 0]));
    server.open("busy");
    assert_eq!(running.reply().ok(), "whole");
    wait_until_cached(&server, 1);
    until("no uncached worker is left", || (0..20).all(|_| server.eval(STATE).json() == json!([true, 1])));
}

#[test]
fn a_full_cache_restarts() {
    let server = sharing("").start();
    let waste = "$file = '{dir}/tmp/big.php'; file_put_contents($file, '<?php return ' . var_export(range(0, 60000), true) . ';');
        touch($file, 1e9); while (!opcache_get_status(false)['restart_pending']) { include $file; opcache_invalidate($file, true); }";
    plain(&server, waste).ok();
    wait_until_cached(&server, 1);
}

#[test]
fn a_script_that_resets_in_every_boot_or_request_still_serves() {
    let server = sharing("opcache_reset();").start();
    wait_until_cached(&server, 0);
    (0..10).for_each(|_| assert_eq!(server.eval("opcache_reset(); echo 'served';").ok(), "served"));
}

#[test]
fn worker_mode_shows_only_in_the_resident_pool_of_a_shared_script() {
    let code = "echo function_exists('frankenphp_request_headers') ? gettype(frankenphp_request_headers()) : 'none';";
    let server = sharing("").script("front.php", code).start();
    for _ in 0..2 {
        assert_eq!(server.eval("include '{root}/front.php';").ok(), "array");
        assert_eq!(plain(&server, "include '{root}/front.php';").ok(), "none");
    }
}

#[test]
fn a_restart_comes_though_no_worker_has_another_reason_to_boot() {
    let pool = "pm = ondemand\npm.max_children = 3\npm.process_idle_timeout = 1h";
    let server = resident("").flags(&["-d", "opcache.file_update_protection=0"]).pool(pool).start();
    let mut running = server.begin(&server.code(&gate("busy")));
    server.wait_at("busy");
    server.eval("opcache_reset();").ok();
    until("a worker has booted without the cache", || server.eval(STATE).json() == json!([false, 0]));
    server.open("busy");
    running.reply().ok();
    until("the cache is back", || server.eval(STATE).json() == json!([true, 1]));
}

#[test]
fn opcache_kills_no_worker_where_some_are_resident() {
    let setting = "echo ini_get('opcache.force_restart_timeout');";
    assert_eq!(plain(&sharing("").start(), setting).ok(), "0");
    assert_eq!(crate::fpm().script("a.php", setting).start().get("/a.php").ok(), "180");
}
