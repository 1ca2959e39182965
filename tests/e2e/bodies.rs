//! Request bodies whose stream and length disagree, and bodies that nobody reads.

use std::net::Shutdown;

use testbed::fastcgi::{Record, STDIN, STDOUT};
use testbed::http::{FORM, MULTIPART, multipart};
use testbed::{Nginx, Request, Server, ServerBuilder};

use crate::site::*;

const SHOW: &str = "echo json_encode([strlen($_POST['a'] ?? ''), $_FILES['f']['size'] ?? null,
    strlen(file_get_contents('php://input')), (int) ($_SERVER['CONTENT_LENGTH'] ?? 0)]);";

/// An ordinary and, if this PHP can run one, a resident pool, each with one worker that runs `code`.
fn both_kinds(code: &str) -> impl Iterator<Item = ServerBuilder> {
    let resident =
        testbed::php_is_at_least("8.1").then_some("worker.kind = resident\nworker.script = {root}/worker.php");
    [""].into_iter().chain(resident).map(move |kind| {
        let worker = format!("while (fpm_handle_request(function () {{ {code} }}));");
        site().pool("pm.max_children = 1").pool(kind).script("a.php", code).script("worker.php", &worker)
    })
}

/// The ways in which web servers say that they do not know the length.
fn without_length(request: Request) -> [Request; 4] {
    [
        request.clone().without("CONTENT_LENGTH"),
        request.clone().param("CONTENT_LENGTH", ""),
        request.clone().param("CONTENT_LENGTH", "-1"),
        request.param("CONTENT_LENGTH", "0").param("HTTP_TRANSFER_ENCODING", "chunked"),
    ]
}

#[test]
fn an_empty_stream_is_no_body_whatever_the_length_says() {
    for builder in both_kinds(SHOW) {
        let server = builder.start();
        let mut connection = server.connect();
        for (method, kind) in [("POST", FORM), ("POST", MULTIPART), ("PUT", FORM), ("GET", FORM)] {
            let request = server.request("/a.php").post(kind, "").param("CONTENT_LENGTH", "99").keep_alive();
            assert_eq!(connection.request(&request.param("REQUEST_METHOD", method)).ok(), "[0,null,0,99]");
        }
    }
}

#[test]
fn a_body_without_a_length_is_read_to_its_end() {
    let text = "x".repeat(1_500_000);
    let (form, upload) = (format!("a={text}"), multipart(&[("a", "b")], "f", "f", text.as_bytes()));
    for builder in both_kinds(SHOW) {
        let server = builder.start();
        let (mut connection, get) = (server.connect(), server.request("/a.php").keep_alive());
        for (request, expected) in [
            (get.clone().post(FORM, &*form), "[1500000,null,1500002,1500002]".to_owned()),
            (get.clone().post(MULTIPART, &*upload), format!("[1,1500000,0,{}]", upload.len())),
            (get.clone().post(FORM, &*form).param("REQUEST_METHOD", "PUT"), "[0,null,1500002,".to_owned()),
        ] {
            for request in without_length(request) {
                let reply = connection.request(&request).ok();
                assert!(reply.starts_with(&expected), "{reply} is not {expected}");
            }
        }
    }
}

#[test]
fn post_max_size_holds_without_a_length() {
    let text = "x".repeat(500_000);
    for builder in
        both_kinds("echo count($_POST) + count($_FILES), $_SERVER['CONTENT_LENGTH'] > 102400 ? ' over' : '';")
    {
        let server = builder.pool("php_admin_value[post_max_size] = 100K").start();
        for (kind, body) in
            [(FORM, format!("a={text}").into()), (MULTIPART, multipart(&[("a", "b")], "f", "f", text.as_bytes()))]
        {
            for request in without_length(server.request("/a.php").post(kind, body)) {
                let reply = server.send(&request);
                assert!(reply.ok() == "0 over" && reply.stderr.contains("exceeds the limit of 102400"), "{reply:?}");
            }
        }
    }
}

#[test]
fn a_post_past_the_pools_limit_gets_no_false_length() {
    let code = "echo json_encode([strlen($_POST['a'] ?? file_get_contents('php://input')), $_SERVER['CONTENT_LENGTH'] ?? '']);";
    let builder = site().pool("php_value[post_max_size] = 100K").script("a.php", code);
    let server = builder.file("www/.user.ini", "post_max_size = 600K").start();
    let send = |kind, body: &[u8]| {
        let request = server.request("/a.php").post(kind, body).param("CONTENT_LENGTH", "");
        server.send(&request).json()
    };
    let form = |length| multipart(&[("a", &"x".repeat(length))], "f", "f", b"f");
    assert_eq!(send(MULTIPART, &form(500_000)), serde_json::json!([500_000, form(500_000).len().to_string()]));
    assert_eq!(send("application/octet-stream", &[b'x'; 2_000_000]), serde_json::json!([2_000_000, ""]));
    let refused = server.send(&server.request("/a.php").post(MULTIPART, form(2_000_000)).param("CONTENT_LENGTH", ""));
    assert!(refused.stderr.contains("exceeds the limit of 614400"), "{refused:?}");
}

#[test]
fn a_body_without_a_length_that_breaks_off_is_an_error() {
    for builder in both_kinds(SHOW) {
        let server = builder.start();
        for (method, status) in [("POST", 400), ("PUT", 500)] {
            let request = server.request("/a.php").post(FORM, "").without("CONTENT_LENGTH");
            let mut connection = server.connect();
            connection.send_records(&request.param("REQUEST_METHOD", method).head());
            connection.send_records(&[Record::new(STDIN, 1, "a=half")]);
            connection.socket().shutdown(Shutdown::Write).unwrap();
            assert_eq!(connection.reply().status, status);
        }
    }
}

#[test]
fn a_program_is_told_the_length_of_a_body_that_came_without_one() {
    let program = "#!/bin/sh\nprintf 'A: b\\n\\n%s ' \"$CONTENT_LENGTH\"; wc -c";
    let kinds =
        [("worker.kind = cgi", "/a.sh"), ("worker.kind = fastcgi\nworker.command = /usr/bin/php-cgi", "/a.php")];
    for (kind, target) in kinds {
        let builder = site().pool(kind).pool("security.limit_extensions = .sh .php").executable("www/a.sh", program);
        let script = "echo $_SERVER['CONTENT_LENGTH'], ' ', strlen(file_get_contents('php://input')), \"\\n\";";
        let server = builder.script("a.php", script).start();
        let request = server.request(target).param("REDIRECT_STATUS", "200").post("text/plain", vec![b'x'; 2_000_000]);
        without_length(request).iter().for_each(|request| assert_eq!(server.send(request).ok(), "2000000 2000000\n"));
    }
}

#[test]
fn a_reply_ends_and_frees_its_worker_while_the_body_is_still_to_come() {
    for ending in ["fastcgi_finish_request();", "", "exit;"] {
        for builder in both_kinds(&format!("echo str_repeat('x', 20000); {ending}")) {
            let server = builder.start();
            for keep_alive in [false, true] {
                let request = server.request("/a.php").post("text/plain", vec![0; 300_000]);
                let request = Request { keep_alive, ..request.param("REQUEST_METHOD", "PUT") };
                let (mut connection, records) = (server.connect(), request.records());
                let (early, late) = records.split_at(request.head().len() + 1);
                connection.send_records(early);
                assert_eq!(connection.reply().ok().len(), 20_000);
                server.get("/a.php").ok();
                connection.send_records(late);
                if keep_alive {
                    assert_eq!(connection.request(&server.request("/a.php")).ok().len(), 20_000);
                }
            }
        }
    }
}

#[test]
fn nginx_subrequests_come_with_a_length_and_no_body() {
    let server = site()
        .script("auth.php", SHOW)
        .script("app.php", "echo $_POST['a'];")
        .script("error.php", "echo 'sorry';")
        .start();
    let (port, php) = (testbed::free_port(), "include /etc/nginx/fastcgi.conf; fastcgi_pass unix:{listen};");
    let nginx = Nginx::with_http_block(
        port,
        1,
        &server.expand(&format!(
            "server {{ listen 127.0.0.1:{port}; root {{root}};
            location = /app.php {{ auth_request /auth.php; mirror /once.php; mirror_request_body off; {php} }}
            location = /closed {{ error_page 403 = /error.php; return 403; }}
            location ~ \\.php$ {{ fastcgi_pass_request_body off; {php} }} }}"
        )),
    );
    assert_eq!(nginx.post("/app.php", FORM, "a=1").ok(), "1");
    assert_eq!(nginx.post("/closed", FORM, "a=1").ok(), "sorry");
    testbed::until("the mirror has run", || server.read("tmp/ran") == "\n");
}

#[test]
fn unflushed_output_goes_out_every_8_kib() {
    let code = "while (@ob_end_flush()); for ($i = 0; $i < 200; $i++) echo str_repeat('x', 1000);
        while (!file_exists('{dir}/go')) usleep(2000);";
    let server: Server = site().script("a.php", code).start();
    let (mut connection, mut received) = (server.connect(), 0);
    connection.send(&server.request("/a.php"));
    while received < 200_000 - 8192 {
        received += connection.record().unwrap().filter(|record| record.kind == STDOUT).unwrap().content.len();
    }
    server.write("go", "");
    assert!(testbed::fastcgi::stream(&connection.records().unwrap(), STDOUT).len() < 8192);
}
