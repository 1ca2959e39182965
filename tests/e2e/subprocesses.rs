//! Signals to single workers, and what becomes of the processes that requests start.

use testbed::process::{self, is_alive};
use testbed::{Server, ServerBuilder, Signal, until, until_some};

use crate::site::*;

/// Each leaves a `sleep` behind, as an orphan or as the worker's own child, and prints its pid.
const JOBS: [&str; 2] = [
    "echo exec('nohup sleep 100 >/dev/null 2>&1 & echo $!');",
    "echo proc_get_status($GLOBALS['jobs'][] = proc_open(['/bin/sleep', '100'], [], $pipes))['pid'];",
];
const STUCK: &str = "exec('echo $$ > {dir}/tmp/child; exec sleep 100');";

fn evaluating() -> ServerBuilder {
    let resident = "while (fpm_handle_request(fn () => eval(getenv('CODE'))));";
    site().pool("pm.max_children = 1").script("eval.php", "eval(getenv('CODE'));").script("worker.php", resident)
}

fn code(server: &Server, code: &str) -> testbed::Request {
    server.request("/eval.php").param("CODE", server.expand(code))
}

/// Checks that when `end` ends a stuck request with `status`, only that request's subprocess goes.
fn assert_spares_jobs(server: &Server, jobs: &[u32], stuck: &testbed::Request, end: impl FnOnce(), status: u16) {
    let mut connection = server.connect();
    connection.send(stuck);
    let child = until_some("the subprocess runs", || server.read("tmp/child").trim().parse().ok());
    end();
    assert_eq!(connection.reply().status, status);
    wait_until_gone(child);
    let survivors = jobs.iter().filter(|&&job| is_alive(job)).count();
    jobs.iter().for_each(|&job| signal_if_there(job, Signal::SIGKILL));
    assert_eq!(survivors, jobs.len());
}

#[test]
fn jobs_of_finished_requests_outlive_a_timeout_and_an_immediate_stop() {
    for kind in ["", "worker.kind = resident\nworker.script = {root}/worker.php"] {
        for (limit, stop, status) in [("request_terminate_timeout = 1", None, 504), ("", Some(Signal::SIGINT), 503)] {
            let server = evaluating().pool(kind).pool(limit).start();
            let jobs = JOBS.map(|job| pid_in(&server.send(&code(&server, job))));
            let end = || stop.into_iter().for_each(|signal| server.signal(signal));
            assert_spares_jobs(&server, &jobs, &code(&server, STUCK), end, status);
        }
    }
}

#[test]
fn so_do_those_of_a_cgi_program() {
    let server = site()
        .pool("pm.max_children = 1\nworker.kind = cgi\nrequest_terminate_timeout = 1\nsecurity.limit_extensions = .sh")
        .executable("www/job.sh", "#!/bin/sh\nnohup sleep 100 >/dev/null 2>&1 &\nprintf 'A: b\\n\\n%s' $!")
        .executable("www/stuck.sh", "#!/bin/sh\necho $$ > {dir}/tmp/child; exec sleep 100")
        .start();
    let job = pid_in(&server.get("/job.sh"));
    assert_spares_jobs(&server, &[job], &server.request("/stuck.sh"), || (), 504);
}

#[test]
fn a_script_can_start_a_session_and_its_worker_can_still_be_ended() {
    let server = evaluating().pool("request_terminate_timeout = 1").start();
    assert_eq!(server.send(&code(&server, "echo posix_setsid() === getmypid();")).ok(), "1");
    let job = pid_in(&server.send(&code(&server, JOBS[0])));
    let worker = server.worker_of("www");
    assert_eq!(server.send(&code(&server, "sleep(100);")).status, 504);
    wait_until_gone(worker);
    assert!(is_alive(job));
    process::signal(job, Signal::SIGKILL);
}

#[test]
fn term_to_one_stuck_worker_ends_it_with_a_502() {
    for stuck in ["sleep(100);", "for (;;);", "fread(popen('exec sleep 100', 'r'), 1);"] {
        let server = evaluating().pool("php_value[max_execution_time] = 0").start();
        let mut connection = server.connect();
        connection.send(&code(&server, &format!("file_put_contents('{{dir}}/tmp/pid', getmypid()); {stuck}")));
        let worker = until_some("the script runs", || server.read("tmp/pid").parse().ok());
        process::signal(worker, Signal::SIGTERM);
        assert_eq!(connection.reply().status, 502);
        wait_until_gone(worker);
        assert_ne!(server.worker_of("www"), worker);
    }
}

#[test]
fn term_ends_a_stuck_worker_whose_master_has_gone() {
    let server = evaluating().start();
    let mut held = server.hold();
    server.signal(Signal::SIGKILL);
    server.wait();
    process::signal(held.worker, Signal::SIGTERM);
    assert_eq!(held.connection.reply().status, 502);
    wait_until_gone(held.worker);
}

#[test]
fn signals_to_every_process_cut_no_wait_short() {
    let waits = [
        "echo sleep(2) === 0;",
        "$began = hrtime(true); usleep(2000000); echo hrtime(true) - $began >= 2e9;",
        "echo time_nanosleep(2, 0) === true;",
        "$pair = stream_socket_pair(1, 1, 0); $read = [$pair[0]]; echo stream_select($read, $no, $no, 2) === 0;",
        "$mute = stream_socket_server('tcp://127.0.0.1:0'); $port = explode(':', stream_socket_get_name($mute, false))[1];
            $began = hrtime(true); if (function_exists('ftp_connect')) @ftp_connect('127.0.0.1', $port, 2); else sleep(2);
            echo hrtime(true) - $began >= 2e9;",
        "$pair = stream_socket_pair(1, 1, 0); stream_set_timeout($pair[0], 2); fread($pair[0], 1);
            echo stream_get_meta_data($pair[0])['timed_out'];",
    ];
    let server = evaluating().pool(&format!("pm.max_children = {}", waits.len())).start();
    let connections = waits.map(|wait| {
        let mut connection = server.connect();
        connection.send(&code(&server, &format!("file_put_contents('{{dir}}/tmp/begun', 'x', FILE_APPEND); {wait}")));
        connection
    });
    until("all scripts wait", || server.read("tmp/begun").len() == waits.len());
    for signal in [Signal::SIGUSR1, Signal::SIGTERM] {
        server.processes().iter().rev().for_each(|process| signal_if_there(process.pid, signal));
    }
    assert_eq!(connections.map(|mut connection| connection.reply().ok()), ["1"; 6]);
    assert!(server.wait().success());
}

#[test]
fn a_pools_time_limit_does_not_run_against_its_manager() {
    let pool = "php_admin_value[max_execution_time] = 1\nphp_admin_value[opcache.error_log] = {dir}/tmp/opcache.log";
    let server = site().pool(pool).pool("pm.max_children = 1\npm.max_requests = 1").start();
    let manager = server.managers()[0];
    let ticks = || {
        let stat = process::proc_file(manager, "stat");
        stat.rsplit(") ")
            .next()
            .unwrap()
            .split(' ')
            .skip(11)
            .take(2)
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    while ticks() < 130 {
        server.worker_of("www");
    }
    assert_eq!(server.managers(), [manager]);
}

#[test]
fn processes_bear_the_name_that_fpm_was_started_by() {
    let (folder, name) = (testbed::Scratch::default(), format!("php-fpm{}", testbed::php_version()));
    std::os::unix::fs::symlink(crate::binary(), folder.path(&name)).unwrap();
    let server = with_site(Server::builder(folder.path(&name))).start();
    for _ in 0..2 {
        let worker = server.worker_of("www");
        let names = [server.pid(), parent_of(worker), worker].map(|pid| process::proc_file(pid, "comm"));
        assert_eq!(names, [format!("{name}\n").as_str(); 3]);
        server.run(&["upgrade"]).success();
        wait_until_gone(worker);
    }
}
