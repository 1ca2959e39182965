//! FastCGI on the wire.

use testbed::fastcgi::{self, *};
use testbed::http::FORM;
use testbed::{Server, until};

use super::{Twins, each, get, php, show};

fn echo_servers() -> Twins<Server> {
    let code = "echo $_SERVER['FCGI_ROLE'], '|', $_SERVER['X'] ?? '', '|', file_get_contents('php://input');";
    Twins::start(|base| base.script("echo.php", code).script("exit.php", "exit(3);"))
}

/// Sends the records on a new connection and shows the reply, or `closed`.
fn exchange(server: &Server, records: &[Record]) -> String {
    let mut connection = server.connect();
    connection.send_records(records);
    connection.try_reply().map_or_else(|error| format!("closed: {:?}", error.kind()), |reply| show(&reply))
}

#[test]
fn requests_in_unusual_shapes() {
    type Change = fn(&mut Vec<Record>);
    let rows: &[(&str, Change, &str)] = &[
        ("plain", |_| {}, "<RESPONDER||body>"),
        (
            "padding",
            |records| records.iter_mut().filter(|r| !r.content.is_empty()).for_each(|r| r.padding = 255),
            "||body>",
        ),
        ("a later version", |records| records.iter_mut().for_each(|record| record.version = 2), "||body>"),
        ("version 0", |records| records[0].version = 0, "closed: UnexpectedEof"),
        ("authorizer", |records| records[0].content[1] = 2, "<AUTHORIZER||body>"),
        ("filter", |records| records[0].content[1] = 3, "<FILTER||body>"),
        ("no closing STDIN record", |records| drop(records.pop()), "||body>"),
        ("more body than announced", |records| records[3].content.extend(b" and more"), "||body>"),
        ("a repeated param", |records| records[1].content.extend([pair("X", "1"), pair("X", "2")].concat()), "|2|"),
        ("a NUL in a value", |records| records[1].content.extend(pair("X", "a\0b")), "|a|"),
        ("params in two records", |records| records.insert(2, Record::new(PARAMS, 1, pair("X", "1"))), "|1|"),
        ("a long length for a short value", |records| records[1].content.extend(b"\x01\x80\0\0\x01X1"), "|1|"),
        ("a pair longer than the params", |records| records[1].content.extend(b"\x01\x7fX"), "closed: UnexpectedEof"),
    ];
    let twins = echo_servers();
    each(rows, |(_, change, expected)| {
        twins.agree(expected, |server| {
            let mut records = server.request("/echo.php").post("text/plain", "body").records();
            change(&mut records);
            exchange(server, &records)
        });
    });
}

#[test]
fn a_request_may_arrive_byte_by_byte() {
    echo_servers().agree("||body>", |server| {
        let mut connection = server.connect();
        let request = server.request("/echo.php").post(FORM, "body").keep_alive();
        request.encode().chunks(1).for_each(|byte| connection.write(byte).unwrap());
        show(&connection.reply())
    });
}

#[test]
fn the_body_is_as_long_as_content_length_says_if_that_is_given() {
    let twins = echo_servers();
    twins.differ("A body without a length", ["<RESPONDER||body>", "<RESPONDER||>"], |server| {
        show(&server.send(&server.request("/echo.php").post("text/plain", "body").without("CONTENT_LENGTH")))
    });
    let body = "0123456789".repeat(100_000);
    twins.agree(&body, |server| show(&server.send(&server.request("/echo.php").post("text/plain", &*body))));
}

#[test]
fn the_body_may_come_from_a_file() {
    echo_servers().agree("||from a file>", |server| {
        server.write("body", "from a file");
        let changes =
            ["REQUEST_METHOD=POST", "CONTENT_TYPE=text/plain", "CONTENT_LENGTH=11", "REQUEST_BODY_FILE={dir}/body"];
        get(server, "/echo.php", &changes)
    });
}

#[test]
fn replies_carry_the_id_and_end_with_status_zero() {
    echo_servers().agree("[(1, 6, 513), (1, 3, 513)] [0, 0, 0, 0, 0, 0, 0, 0] closed: true", |server| {
        let mut connection = server.connect();
        connection.send(&Request { id: 513, ..server.request("/exit.php") });
        let records = connection.records().unwrap();
        let filled = records.iter().filter(|record| !record.content.is_empty());
        let shapes: Vec<_> = filled.map(|record| (record.version, record.kind, record.id)).collect();
        format!("{shapes:?} {:?} closed: {}", stream(&records, END_REQUEST), connection.is_closed())
    });
}

#[test]
fn long_output_arrives_whole() {
    let twins = echo_servers();
    twins.agree("yyy>", php("echo str_repeat('x', 200000), str_repeat('y', 65528);", &[]));
    twins.agree("19999,>", php("for ($i = 0; $i < 20000; $i++) echo $i, ',';", &[]));
}

#[test]
fn a_kept_connection_survives_unread_bodies() {
    echo_servers().agree("RESPONDER||last", |server| {
        let mut connection = server.connect();
        let mut send = |script, body: &str| {
            let request = server.request(script).post("text/plain", body).param("REQUEST_METHOD", "PUT");
            show(&connection.request(&request.keep_alive()))
        };
        [
            send("/exit.php", &"x".repeat(300_000)),
            send("/missing.php", "x"),
            send("/echo.php", ""),
            send("/echo.php", "last"),
        ]
        .concat()
    });
}

#[test]
fn get_values_denies_multiplexing() {
    let twins = echo_servers();
    let ask = |server: &Server, names: &[&str]| {
        let mut connection = server.connect();
        let pairs: Vec<_> = names.iter().flat_map(|name| pair(name, "")).collect();
        connection.send_records(&[Record::new(GET_VALUES, 0, pairs)]);
        let answer = connection.record().unwrap().unwrap();
        // Older versions of php-fpm close the connection now.
        if !twins.is_ours(server) && !testbed::php_is_at_least("8.2") {
            connection = server.connect();
        }
        let then = connection.request(&server.request("/echo.php")).ok();
        format!("{} {} {} then {then}", answer.kind, answer.id, answer.content.escape_ascii())
    };
    twins.agree(r"10 0 \x0f\x01FCGI_MPXS_CONNS0 then RESPONDER", |server| ask(server, &["FCGI_MPXS_CONNS", "OTHER"]));
    twins.agree("10 0  then", |server| ask(server, &["FCGI_MAX_CONNS", "FCGI_MAX_REQS"]));
}

#[test]
fn what_is_not_supported_is_refused_as_the_specification_says() {
    let twins = echo_servers();
    twins.differ("Unknown role or record type", ["end: (0, 3)", "closed"], |server| {
        exchange(server, &Request { role: 9, ..server.request("/echo.php") }.records())
    });
    twins.differ("Unknown role or record type", ["Some((11, 77))", "None"], |server| {
        let mut connection = server.connect();
        connection.send_records(&[Record::new(77, 0, [])]);
        format!("{:?}", connection.record().unwrap().map(|record| (record.kind, record.content[0])))
    });
}

#[test]
fn a_pair_may_straddle_records() {
    echo_servers().differ("A param split over two records", ["<RESPONDER||>", "closed"], |server| {
        let mut records = server.request("/echo.php").records();
        let rest = records[1].content.split_off(10);
        records.insert(2, Record::new(PARAMS, 1, rest));
        exchange(server, &records)
    });
}

#[test]
fn params_are_capped() {
    let twins = echo_servers();
    let with_params = |server: &Server, count| {
        let request =
            (0..count).fold(server.request("/echo.php"), |request, n| request.param(&format!("P{n}"), [b'x'; 60_000]));
        request
            .send_to(server.address())
            .map_or("refused".into(), |reply| if reply.status == 200 { reply.text() } else { "refused".into() })
    };
    twins.agree("RESPONDER", |server| with_params(server, 17));
    twins.differ("Size of the params", ["refused", "RESPONDER"], |server| with_params(server, 18));
}

#[test]
fn an_abort_record_lets_a_running_script_finish() {
    let code = "touch('{dir}/tmp/began'); while (!file_exists('{dir}/go')) usleep(2000); echo 'finished';";
    Twins::start(|base| base.script("a.php", code)).agree("<finished>", |server| {
        let mut connection = server.connect();
        connection.send(&server.request("/a.php"));
        until("the script runs", || server.path("tmp/began").exists());
        connection.write(&fastcgi::encode(&[Record::new(ABORT_REQUEST, 1, [])])).unwrap();
        server.write("go", "");
        show(&connection.reply())
    });
}

#[test]
fn a_kept_connection_outlives_its_worker() {
    let twins = Twins::start(|base| base.pool("pm.max_requests = 1").script("a.php", ""));
    twins.differ("Kept-alive connections", ["[true, true]", "[true, false]"], |server| {
        let mut connection = server.connect();
        format!("{:?}", [(); 2].map(|()| connection.try_request(&server.request("/a.php").keep_alive()).is_ok()))
    });
}

#[test]
fn an_independent_client_is_served() {
    echo_servers().agree("\r\n\r\nRESPONDER|1|body", |server| {
        let mut command = testbed::process::command("cgi-fcgi");
        command
            .args(["-bind", "-connect", &server.address().to_string()])
            .env("SCRIPT_FILENAME", server.path("www/echo.php"));
        command.envs([("REQUEST_METHOD", "POST"), ("CONTENT_TYPE", "text/plain"), ("CONTENT_LENGTH", "4"), ("X", "1")]);
        testbed::process::run(command.stdin(std::fs::File::open(server.write("body", "body")).unwrap()))
            .success()
            .stdout
    });
}

#[test]
fn odd_lengths_and_params() {
    let twins = echo_servers();
    each(
        &[("2", "||bo>"), ("04", "||body>"), (" 4", "||body>"), ("4x", "||body>"), ("x", "||>")],
        |(length, expected)| {
            twins.agree(expected, |server| {
                show(
                    &server
                        .send(&server.request("/echo.php").post("text/plain", "body").param("CONTENT_LENGTH", length)),
                )
            });
        },
    );
    twins.agree("||body>", |server| {
        show(&server.send(&server.request("/echo.php").post(FORM, "body").param("REQUEST_METHOD", "GET")))
    });
    twins.agree("<fffe long>", |server| {
        server.script("a.php", "echo bin2hex($_SERVER['X']), ' ', $_SERVER[str_repeat('N', 300)];");
        show(&server.send(
            &server.request("/a.php").param("X", b"\xff\xfe").param(&"N".repeat(300), "long").param("", "nameless"),
        ))
    });
}
