//! FastCGI as peers may send it.

use testbed::fastcgi::*;
use testbed::{Server, until};

use crate::site::*;

fn post(server: &Server, body: &str) -> Request {
    server.request("/once.php").post("text/plain", body).keep_alive()
}

#[test]
fn records_may_be_split_anywhere_and_padded() {
    let server = site().tcp().start();
    let request = Request { id: 513, ..post(&server, "the body") };
    let in_pieces = |record: &Record| {
        let size = if record.kind == BEGIN_REQUEST { 8 } else { 3 };
        let pieces = record.content.chunks(size).chain(record.content.is_empty().then_some(&[][..]));
        pieces.map(|piece| Record { padding: 5, ..Record::new(record.kind, record.id, piece) }).collect::<Vec<_>>()
    };
    let bytes = encode(&request.records().iter().flat_map(in_pieces).collect::<Vec<_>>());
    let mut connection = server.connect();
    for size in [1, 7, bytes.len()] {
        bytes.chunks(size).for_each(|piece| connection.write(piece).unwrap());
        let records = connection.records().unwrap();
        assert!(records.iter().all(|record| record.id == 513));
        assert_eq!(reply_from(&records).unwrap().ok(), "the body");
    }
}

#[test]
fn pipelined_requests_are_answered_in_order_even_across_workers() {
    let server = site().pool("pm.max_requests = 7").start();
    let mut connection = server.connect();
    connection
        .write(&(0..50).flat_map(|number| post(&server, &number.to_string()).encode()).collect::<Vec<_>>())
        .unwrap();
    (0..50).for_each(|number| assert_eq!(connection.reply().ok(), number.to_string()));
}

#[test]
fn a_connection_stays_open_only_if_asked_and_stays_in_step_past_an_unread_body() {
    let server = site().start();
    let mut connection = server.connect();
    connection.request(&server.request("/pid.php").post("application/x-unread", vec![1; 1 << 20]).keep_alive()).ok();
    connection.request(&server.request("/pid.php")).ok();
    assert!(connection.is_closed());
}

#[test]
fn management_records_are_answered_even_by_a_full_pool() {
    let server = site().pool("pm.max_children = 1").start();
    for is_full in [false, true] {
        let held = is_full.then(|| server.hold());
        let mut connection = server.connect();
        connection.send_records(&[Record::new(GET_VALUES, 0, pair("FCGI_MPXS_CONNS", "")), Record::new(99, 0, "?")]);
        let mut next = || connection.record().unwrap().map(|record| (record.kind, record.content));
        assert_eq!(next(), Some((GET_VALUES_RESULT, pair("FCGI_MPXS_CONNS", "0"))));
        assert_eq!(next(), Some((UNKNOWN_TYPE, vec![99, 0, 0, 0, 0, 0, 0, 0])));
        held.map(|held| held.release(&server));
        server.worker_on(&mut connection);
    }
}

#[test]
fn a_second_request_at_once_and_an_unknown_role_are_refused() {
    let server = site().start();
    let (mut records, mut connection) = (post(&server, "first").records(), server.connect());
    records.splice(1..1, Request { id: 2, ..post(&server, "second") }.records());
    connection.send_records(&records);
    let refusal = connection.record().unwrap().unwrap();
    assert_eq!((refusal.kind, refusal.id, refusal.content[4]), (END_REQUEST, 2, 1));
    assert_eq!(connection.reply().ok(), "first");
    assert_eq!(connection.request(&Request { role: 9, ..post(&server, "third") }).protocol_status, 3);
    assert_eq!(server.read("tmp/ran"), "first\n");
}

#[test]
fn an_aborted_request_ends_and_the_connection_goes_on() {
    let server = site().start();
    let (request, mut connection) = (post(&server, "the body"), server.connect());
    for sent in [2, request.head().len()] {
        connection.send_records(&[&request.records()[..sent], &[Record::new(ABORT_REQUEST, 1, [])]].concat());
        assert_eq!(connection.records().unwrap().last().unwrap().kind, END_REQUEST);
        assert_eq!(connection.request(&post(&server, "next")).ok(), "next");
    }
}

#[test]
fn a_peer_that_hangs_up_costs_no_worker() {
    let server = site().script("flood.php", "for (;;) echo str_repeat('x', 65536);").start();
    let workers = server.workers("www");
    let (short, flood) = (post(&server, "the body").encode(), server.request("/flood.php").encode());
    for bytes in [&short[..0], &short[..5], &short[..60], &short[..short.len() - 12], &short, &flood] {
        [server.connect(), server.kept()].iter_mut().for_each(|connection| connection.write(bytes).unwrap());
    }
    [server.hold(), server.hold()].into_iter().for_each(|held| drop(held.release(&server)));
    assert_eq!(server.workers("www"), workers);
}

#[test]
fn params_are_bytes_up_to_a_mebibyte() {
    let server = site().script("a.php", "echo $_SERVER['BIG'];").start();
    let big = |length| (1..=255).cycle().take(length).collect::<Vec<u8>>();
    let request = |length| server.request("/a.php").param("BIG", big(length));
    assert!(server.send(&request(1_000_000)).body == big(1_000_000));
    assert!(request(1 << 20).send_to(server.address()).is_err());
    server.worker_of("www");
}

#[test]
fn malformed_input_ends_that_connection_alone_and_cannot_flood_the_log() {
    let server = site().start();
    let (mut kept, workers, begin) = (server.kept(), server.workers("www"), post(&server, "").head().remove(0));
    let malformed = [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        Record { version: 0, ..begin.clone() }.encode(),
        Record::new(BEGIN_REQUEST, 1, [0]).encode(),
        encode(&[begin, Record::new(PARAMS, 1, [9, 9, b'x']), Record::new(PARAMS, 1, []), Record::new(STDIN, 1, [])]),
    ];
    let lines = server.log().lines().count();
    for (number, bytes) in malformed.iter().cycle().take(200).enumerate() {
        let mut connection = if number < 4 { server.kept() } else { server.connect() };
        connection.write(bytes).unwrap();
        assert!(connection.is_closed(), "{bytes:?}");
    }
    server.worker_on(&mut kept);
    assert_eq!(server.workers("www"), workers);
    until("it is logged", || server.log().lines().count() > lines);
    assert!(server.log().lines().count() < lines + 100);
}

#[test]
fn large_bodies_stream_both_ways_in_constant_memory() {
    const MEGABYTES: usize = 96;
    let code = "$in = fopen('php://input', 'r'); while (!feof($in)) echo fread($in, 65536);";
    let builder = site().pool("pm.max_children = 1\nphp_admin_value[post_max_size] = 0");
    let server = builder.script("echo.php", code).start();
    let pids = [server.pid(), server.worker_of("www")];
    let before = pids.map(|pid| kilobytes(pid, "VmHWM"));
    let request = server.request("/echo.php").post("application/octet-stream", b"12345678".repeat(MEGABYTES << 17));
    assert!(server.send(&request).body == request.body);
    for (pid, before) in pids.into_iter().zip(before) {
        assert!(kilobytes(pid, "VmHWM") < before + 16 * 1024);
    }
}
