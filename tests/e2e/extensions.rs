//! Extensions that start threads and subprocesses, handle signals, or watch every call.

use testbed::{Server, ServerBuilder, Signal, process, until};

use crate::site::*;

const NONE_BLOCKED: &str = "SigBlk:\t0000000000000000\n";

/// One worker, with `probe.c` loaded.
fn with_probe() -> ServerBuilder {
    let builder = site().pool("pm.max_children = 1").file("probe.c", include_str!("probe.c"));
    let compile = r#"cc -Wall -Werror -D_GNU_SOURCE -shared -fPIC $("$0" --includes | sed 's/-I/-isystem /g') probe.c -o probe.so"#;
    process::run(
        process::command("sh").args(["-c", compile, &testbed::php_config()]).current_dir(builder.scratch().dir()),
    )
    .success();
    // Debian's php.ini for 7.4 disables the pcntl functions.
    builder
        .flags(&["-d", "extension={dir}/probe.so", "-d", "disable_functions="])
        .script("eval.php", "eval(getenv('CODE'));")
}

fn eval(server: &Server, code: &str) -> testbed::Reply {
    server.send(&server.request("/eval.php").param("CODE", server.expand(code)))
}

#[test]
fn the_time_limit_and_the_slowlog_survive_threads_and_blocked_signals() {
    let server = with_probe().pool("slowlog = {dir}/slow.log\nrequest_slowlog_timeout = 1").start();
    for (round, before) in ["", "pcntl_sigprocmask();", "probe_block_all();"].into_iter().enumerate() {
        eval(&server, before).ok();
        let reply = eval(&server, "set_time_limit(1); for (;;);");
        assert!(reply.stderr.contains("Maximum execution time of 1 second"), "after {before:?}: {reply:?}");

        let mut connection = server.connect();
        let slow = format!(
            "function slow{round}() {{ while (!file_exists('{{dir}}/{round}')) usleep(2000); }} slow{round}();"
        );
        connection.send(&server.request("/eval.php").param("CODE", server.expand(&slow)));
        until("the slowlog has the stack", || server.read("slow.log").contains(&format!("slow{round}()")));
        server.write(&round.to_string(), "");
        connection.reply().ok();
    }
}

#[test]
fn subprocesses_of_an_extension_and_of_a_preload_have_no_signal_blocked() {
    let preload =
        "<?php file_put_contents('{dir}/tmp/masks', probe_child_mask() . `exec /bin/grep SigBlk /proc/self/status`);";
    let server = with_probe().file("preload.php", preload).pool(PRELOAD).start();
    assert_eq!(server.read("tmp/masks"), NONE_BLOCKED.repeat(2));
    assert_eq!(eval(&server, "echo probe_child_mask();").ok(), NONE_BLOCKED);
}

#[test]
fn what_a_request_does_to_signals_ends_with_it() {
    let server = with_probe().start();
    eval(&server, "pcntl_sigprocmask(); pcntl_signal();").ok();
    assert_eq!(eval(&server, "echo probe_child_mask();").ok(), NONE_BLOCKED);
    let held = server.hold();
    server.processes().iter().for_each(|process| signal_if_there(process.pid, Signal::SIGTERM));
    server.wait_for_log("Terminating");
    held.release(&server);
}

#[test]
fn an_extensions_crash_handler_stays() {
    let server = with_probe().pool("catch_workers_output = yes").start();
    process::signal(server.hold().worker, Signal::SIGBUS);
    server.wait_for_log("the extension saw the crash");
    let mut held = server.hold();
    process::signal(held.worker, Signal::SIGSEGV);
    assert_eq!(held.connection.reply().status, 502);
}

#[test]
fn a_profiler_sees_no_call_of_ours() {
    let server = with_probe().start();
    eval(&server, "").ok();
    until("the master has opcache's figures", || server.status()["pools"][0]["opcache"].is_object());
    assert_eq!(eval(&server, "echo probe_status_calls(); opcache_get_status(); echo probe_status_calls();").ok(), "01");
}

#[test]
fn a_forked_child_neither_ends_the_reply_nor_takes_requests() {
    let resident = "worker.kind = resident\nworker.script = {root}/worker.php";
    for kind in [""].into_iter().chain(testbed::php_is_at_least("8.1").then_some(resident)) {
        let builder = with_probe().script("worker.php", "while (fpm_handle_request(fn () => eval(getenv('CODE'))));");
        let server = builder.pool(kind).pool("request_terminate_timeout = 1").start();
        let fork = "if (!pcntl_fork()) { fastcgi_finish_request(); exit(3); } $status = probe_child_status();";
        let worker = pid_in(&eval(&server, "echo getmypid();"));
        assert_eq!(eval(&server, &format!("{fork} echo $status;")).ok(), "3", "{kind}");
        assert!((0..10).all(|_| pid_in(&eval(&server, "echo getmypid();")) == worker));
        assert_eq!(eval(&server, &format!("{fork} sleep(100);")).status, 504);
    }
}
