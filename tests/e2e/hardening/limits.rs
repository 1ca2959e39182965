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
    let server = capped().global("rlimit_files = 128").start();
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
    scene.server.write("report", postcard::to_stdvec(&Report::Log { level: Level::Warning, text }).unwrap());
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
fn a_log_that_nobody_reads_loses_lines_and_not_requests() {
    let builder = capped().pool("output.log = {dir}/pipe").script(
        "a.php",
        r#"for ($i = 0; $i < 400; $i++) file_put_contents('php://stderr', str_repeat('x', 60000) . "\n");"#,
    );
    let pipe = builder.scratch().path("pipe");
    process::run(process::command("mkfifo").arg(&pipe)).success();
    let _never_read = std::fs::File::options().read(true).write(true).open(pipe).unwrap();
    let server = builder.start();
    assert_eq!(server.get("/a.php").status, 200);
    let status: serde_json::Value = server.run(&["status", "--json"]).success().stdout.parse().unwrap();
    assert!(status["dropped_log_lines"].as_u64().unwrap() > 200);
}
