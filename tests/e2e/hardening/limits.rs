//! The limits on what clients and scripts send, each under a cap on memory.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use fpm::config::Level;
use fpm::fastcgi::MAX_PARAMS;
use testbed::fastcgi::{PARAMS, Record, encode};
use testbed::{PATIENCE, until_some};

use super::*;

/// Sends a head that has about so many bytes of params and no end. The server may close the connection midway.
fn unfinished_head(server: &Server, bytes: usize) -> Connection {
    let mut connection = server.connect();
    let _ = connection.write(&server.request("/pid.php").head()[0].encode());
    let record = encode(&[Record::new(PARAMS, 1, vec![0; 32 << 10])]);
    let _ = (0..bytes / (32 << 10)).try_for_each(|_| connection.write(&record));
    connection
}

fn ends(connection: &mut Connection) -> bool {
    match connection.records() {
        Ok(records) => records.is_empty(),
        Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
    }
}

#[test]
fn params_may_fill_their_limit_and_no_more() {
    let server = capped().script("a.php", "echo strlen($_SERVER['A']);").start();
    let length = MAX_PARAMS - 4096;
    assert_eq!(server.send(&server.request("/a.php").param("A", vec![b'a'; length])).ok(), length.to_string());
    assert!(ends(&mut unfinished_head(&server, 1 << 30)));
    server.wait_for_log("the params exceed 1048576 bytes");
}

#[test]
fn large_heads_share_one_budget() {
    let server = capped().start();
    let _heads: Vec<_> = (0..300).map(|_| unfinished_head(&server, MAX_PARAMS)).collect();
    server.wait_for_log("too many request heads");
    assert_eq!(server.get("/pid.php").status, 200);
}

#[test]
fn silent_slow_and_stalled_clients_are_dropped() {
    let server = capped()
        .pool("request_stall_timeout = 1s")
        .script("endless.php", "while (true) echo str_repeat('x', 65536);")
        .script("upload.php", "echo strlen(file_get_contents('php://input'));")
        .start();
    let (mut silent, mut slow) = (server.connect(), unfinished_head(&server, 0));
    let (mut not_reading, mut not_sending) = (server.connect(), server.connect());
    not_reading.send(&server.request("/endless.php"));
    not_sending.send_records(&server.request("/upload.php").post("text/plain", "never sent").head());
    // Those two hold both workers until they are dropped.
    assert_eq!(server.get("/pid.php").status, 200);
    assert!(not_sending.records().is_ok());
    assert!(ends(&mut silent) && ends(&mut slow));
    server.wait_for_log("request head did not come in time");
}

#[test]
fn more_connections_than_descriptors_lock_nobody_out() {
    let server = capped().wrapper(&["prlimit", "--nofile=128"]).start();
    let _heads: Vec<_> = (0..400).map(|_| unfinished_head(&server, 0)).collect();
    server.run(&["status"]).success();
    assert_eq!(server.get("/pid.php").status, 200);
    server.wait_for_log("consider raising rlimit_files");
}

#[test]
fn control_clients_are_bounded_in_size_number_and_time() {
    let server = capped().start();
    let connect = || {
        let stream = UnixStream::connect(server.path("fpm.ctl")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    };
    let (mut long, mut answer) = (connect(), String::new());
    long.write_all(&[b'['; 64 << 10]).unwrap();
    long.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("does not understand"), "{answer}");

    let before = open_files(server.pid()).len();
    let silent: Vec<_> = (0..200).map(|_| connect()).collect();
    server.run(&["ping"]).success();
    assert!(open_files(server.pid()).len() <= before + 64);
    assert!(silent.iter().all(|mut stream| stream.read(&mut [0]).unwrap() == 0));
}

#[test]
fn log_lines_are_bounded() {
    let scene = Scene::new(two_pools().pool("catch_workers_output = yes"));
    let text = "r".repeat(1 << 20);
    scene.server.write("report", postcard::to_vec(&Report::Log { level: Level::Warning, text }).unwrap());
    scene.run(
        r#"file_put_contents('php://stderr', str_repeat('o', 1 << 20) . "end\n");
        $report = file_get_contents('{dir}/report');
        report("\1", [parcel($report, strlen($report))]);"#,
    );
    ["rrrr", "end\""].into_iter().for_each(|text| scene.server.wait_for_log(text));
    let log = scene.server.log();
    assert!(log.lines().all(|line| line.len() <= 65 << 10));
    assert!(log.matches("rrrr").count() <= (64 << 10) / 4 && log.matches('o').count() >= 1 << 20);
    scene.finish();

    let server = capped().pool("access.log = {dir}/access.log\naccess.format = \"%{A}e %s\"").start();
    server.send(&server.request("/pid.php").param("A", vec![1; 500_000]));
    let line =
        until_some("the request is logged", || Some(server.read("access.log")).filter(|log| log.ends_with('\n')));
    assert!(line.len() <= (32 << 10) + 1 && line.ends_with(" 200\n"));
}

#[test]
fn complaints_and_chatter_are_rationed() {
    let scene = Scene::new(two_pools());
    let chatter = packet(&Report::Log { level: Level::Warning, text: "chatter".into() });
    let complaint = packet(&Report::Complain { level: Level::Warning, text: "complaint".into() });
    let status = packet(&Report::Status);
    scene.run(&format!(
        "for ($i = 0; $i < 10000; $i++) report($i < 100 ? {complaint} : {chatter}); report({status}); answer();"
    ));
    // It is 5 and 2000 for each ten seconds that this took.
    let count = |text| scene.server.log().matches(text).count();
    until("the first are logged", || count("complaint") >= 5 && count("chatter") >= 2000);
    assert!(count("complaint") < 100 && count("chatter") < 9900);
}

fn status(server: &Server) -> serde_json::Value {
    server.run(&["status", "--json"]).success().stdout.parse().unwrap()
}

#[test]
fn logs_that_nobody_reads_lose_lines_and_not_requests() {
    let code =
        r#"for ($i = 0; $i < $_GET['lines']; $i++) file_put_contents('php://stderr', str_repeat('x', 60000) . "\n");"#;
    // One log past its own limit, and then ten that are each below it.
    for (pools, lines) in [(1, 200), (10, 130)] {
        let mut builder = capped().script("a.php", code);
        let mut never_read = Vec::new();
        for name in (0..pools).map(|number| format!("p{number}")) {
            let pipe = builder.scratch().path(&name);
            process::run(process::command("mkfifo").arg(&pipe)).success();
            never_read.push(std::fs::File::options().read(true).write(true).open(pipe).unwrap());
            builder = builder.pool(&format!("{}\noutput.log = {{dir}}/{name}", rogue_pool(&name)));
        }
        let server = builder.start();
        for socket in (0..pools).map(|number| server.socket(&format!("p{number}.sock"))) {
            assert_eq!(server.request(&format!("/a.php?lines={lines}")).send_to(&socket).unwrap().status, 200);
        }
        assert!(status(&server)["dropped_log_lines"].as_u64().unwrap() > 50);
    }
}

/// A server whose workers never finish, and so many requests for it with a param of this length.
fn crowd(backlog: usize, requests: usize, length: usize) -> Option<(Server, Vec<Connection>)> {
    let hard = Some(fpm::sys::fd::limits().1).filter(|&hard| hard >= 16384)?;
    fpm::sys::fd::set_limits(hard, hard).unwrap();
    let builder = capped().wrapper(&["prlimit", "--data=402653184"]).pool(&format!("listen.backlog = {backlog}"));
    let server = builder.script("endless.php", "sleep(600);").start();
    let request = server.request("/endless.php").param("A", vec![b'a'; length]).encode();
    let mut connections: Vec<_> = Vec::new();
    for _ in 0..requests {
        let mut connection = server.connect();
        let _ = connection.write(&request);
        connections.push(connection);
    }
    Some((server, connections))
}

#[test]
fn a_long_queue_sheds_the_requests_whose_clients_have_left() {
    let Some((server, mut waiting)) = crowd(512, 4700, 0) else { testbed::skip!("needs 16384 descriptors") };
    let queue = || status(&server)["pools"][0]["queue"].as_u64().unwrap();
    until("all wait", || queue() > 4690);
    waiting.drain(..1000);
    until("it is no longer than a backlog", || queue() == 4096);
}

#[test]
fn small_heads_share_a_budget_too() {
    let Some((server, _waiting)) = crowd(6000, 5500, 28_000) else { testbed::skip!("needs 16384 descriptors") };
    server.wait_for_log("too many request heads");
    assert!(status(&server)["pools"][0]["queue"].as_u64().unwrap() > 4000);
}

#[test]
fn a_request_cannot_pile_up_results() {
    let server = capped()
        .pool("task.pools = jobs\n[jobs]\n{identity}\nworker.kind = task\nworker.script = {root}/jobs.php")
        .pool("pm = static\npm.max_children = 1\ntask.max_queue = 100000")
        .script("jobs.php", "while (fpm_handle_task(fn () => str_repeat('r', 32000)));")
        .script(
            "a.php",
            "try {
                for ($i = 0; $i < 20000; $i++) $i % 50 ? fpm_task('jobs', '') : fpm_task_wait(fpm_task('jobs', ''), 60);
            } catch (FpmTaskException $refusal) {
                echo $refusal->getMessage();
            }",
        )
        .start();
    assert!(server.get("/a.php").text().contains("too many results"));
}

#[test]
fn a_client_that_keeps_sending_after_its_reply_is_cut_off() {
    let server = capped().start();
    let mut connection = server.connect();
    connection.send_records(&server.request("/missing.php").post("text/plain", "never ends").head());
    let more = encode(&[Record::new(testbed::fastcgi::STDIN, 1, "x")]);
    until("the connection is closed", || connection.write(&more).is_err());
}

#[test]
#[ignore = "takes three minutes"]
fn a_reload_that_hangs_is_given_up() {
    let hangs = [
        ("worker.kind = resident\nworker.script = {root}/hang.php", "did not boot within 60 seconds"),
        ("php_admin_value[opcache.preload] = {root}/hang.php", "the manager did not answer in time"),
        ("", "reading the configuration took too long"),
    ];
    let servers = hangs.map(|(lines, _)| {
        let mut server = capped().script("hang.php", "sleep(600);").start();
        server.append_config(lines);
        if lines.is_empty() {
            std::fs::remove_file(server.config()).unwrap();
            process::run(process::command("mkfifo").arg(server.config())).success();
        }
        server.signal(Signal::SIGUSR2);
        server
    });
    for (server, (_, reason)) in servers.iter().zip(hangs) {
        // Each deadline is a minute after the one before.
        std::thread::sleep(PATIENCE / 2);
        server.wait_for_log(reason);
        assert_eq!(server.get("/pid.php").status, 200);
    }
}

#[test]
fn a_manager_that_does_not_fork_in_time_is_replaced() {
    testbed::needs_root!();
    let server = capped().pool("pm.max_children = 1\npm.max_requests = 1").start();
    let manager = server.processes().into_iter().find(|process| process.title().contains("manager of")).unwrap();
    // Unlike a stop by signal, a debugger's is hidden from the master, and SIGCONT does not end it.
    let pid = nix::unistd::Pid::from_raw(manager.pid as i32);
    nix::sys::ptrace::seize(pid, nix::sys::ptrace::Options::empty()).unwrap();
    nix::sys::ptrace::interrupt(pid).unwrap();
    nix::sys::wait::waitpid(pid, None).unwrap();
    assert_ne!(server.get("/pid.php").ok(), server.get("/pid.php").ok());
    server.wait_for_log("the manager did not answer in time");
}
