//! The status page in each format, ping and `fpm_get_status()`.

use testbed::{Server, ServerBuilder, needs_php, until};

use super::{Twins, each, get, php, request, show};

fn pages(base: ServerBuilder) -> ServerBuilder {
    base.pool("pm.status_path = /status\nping.path = /ping").script("a.php", "")
}

/// Turns each number into `#`: the layout is compared here, and the numbers elsewhere.
fn layout(text: &str) -> String {
    let mut masked: Vec<_> = text.chars().map(|c| if c.is_ascii_digit() { '#' } else { c }).collect();
    masked.dedup_by(|a, b| *a == '#' && *b == '#');
    masked.into_iter().collect()
}

/// Asks from a second listener, once the pool's only worker is idle after one request of a known shape.
fn page(server: &Server, query: &str, changes: &[&str]) -> String {
    let ask = |query, changes| {
        request(server, &format!("/status?{query}"), changes).send_to(&server.socket("status.sock")).unwrap()
    };
    until("the worker is idle", || ask("json&full", &[]).json()["processes"][0]["state"] == "Idle");
    // Releases of php-fpm disagree on whether JSON has a backslash before a slash.
    show(&ask(query, changes)).replace("\\/", "/").replace(&server.expand("{dir}"), "{dir}")
}

fn after_one_request() -> Twins<Server> {
    let twins = Twins::start(|base| pages(base).pool("pm.status_listen = {dir}/status.sock"));
    twins.agree("<>", |server| {
        let request = request(server, "/a.php?x=<a>&y=\"b/c\"", &["HTTP_AUTHORIZATION=Basic dXNlcjp4"]);
        show(&server.send(&request.post("text/plain", "body")))
    });
    twins
}

#[test]
fn each_format_has_the_same_layout() {
    needs_php!("8.1");
    let rows = [
        ("", "\naccepted conn:        #\n"),
        ("full", "\nrequest URI:          /a.php?x="),
        ("json", "Content-Type: application/json\n<{\"pool\":\"www\",\"process manager\":\"static\",\"start time\":#,"),
        ("json&full", ", \"processes\":[{\"pid\":#,\"state\":\"Idle\""),
        ("xml", "<process-manager>static</process-manager>\n"),
        ("full&xml", "<request-uri>/a.php?x=&lt;a&gt;&amp;y="),
        ("html", "<title>PHP-FPM Status Page</title>"),
        ("html&full", "<td>POST</td>"),
        ("openmetrics", "phpfpm_accepted_connections #\n"),
        ("openmetrics&full", "# EOF\n"),
        ("json&xml&html", "<html"),
        ("json&xml", "<?xml"),
        ("json=0", "{\"pool\""),
        ("jsonp&fully", "<pool:  "),
    ];
    let twins = after_one_request();
    each(&rows, |(query, expected)| twins.agree(expected, |server| layout(&page(server, query, &[]))));
    twins.agree("max-age=0\nContent-type: text/html; charset=UTF-8\n<>", |server| {
        page(server, "json", &["REQUEST_METHOD=HEAD"])
    });
}

#[test]
fn the_numbers_agree() {
    needs_php!("8.0");
    let twins = after_one_request();
    twins.agree(r#""requests":1,"request method":"POST","request uri":"/a.php?x=<a>&y=\"b/c\"","content length":4,"user":"user""#, |server| {
        page(server, "", &[]);
        let mut status = server.request("/status?json&full").send_to(&server.socket("status.sock")).unwrap().json();
        let mut process = status["processes"][0].take();
        assert_eq!(process["pid"], server.workers("www")[0]);
        // The first request may have waited for the worker to start, which only fpm counts.
        for varying in ["max listen queue", "listen queue len", "start time", "start since", "pid", "request duration", "last request cpu", "memory peak"] {
            for fields in [&mut status, &mut process] {
                fields.as_object_mut().unwrap().shift_remove(varying);
            }
        }
        format!("{status}\n{process}")
    });
}

#[test]
fn the_pools_own_listener_serves_the_page_too() {
    let twins = Twins::start(pages);
    twins.agree("[1, 3]", |server| {
        let accepted = || server.get("/status?json").json()["accepted conn"].as_u64().unwrap();
        format!("{:?}", [accepted(), server.get("/ping").ok().len() as u64 - 4 + accepted()])
    });
    twins.agree("process manager:      static\n", |server| layout(&get(server, "/status", &["SCRIPT_FILENAME="])));
    each(
        &[("json", "\"slow requests\":#"), ("xml", "<slow-requests>#"), ("html", "<th>slow requests")],
        |(query, expected)| {
            twins.agree(expected, |server| layout(&get(server, &format!("/status?{query}"), &[])));
        },
    );
    each(&["/status/", "/Status", "/statusx"], |target| twins.agree("Status: 404", |server| get(server, target, &[])));
}

#[test]
fn ping() {
    let rows: &[(&[&str], &str)] = &[
        (&[], "Content-type: text/plain;charset=UTF-8\nExpires: Thu, 01 Jan 1970 00:00:00 GMT\n"),
        (&["SCRIPT_FILENAME=", "QUERY_STRING=json"], "<pong>"),
        (&["SCRIPT_FILENAME={root}/a.php"], "<pong>"),
        (&["REQUEST_METHOD=HEAD"], "max-age=0\n<>"),
        (&["-SCRIPT_FILENAME"], "Status: 404"),
        (&["SCRIPT_NAME=/other"], "Status: 404"),
    ];
    let twins = Twins::start(pages);
    each(rows, |(changes, expected)| twins.agree(expected, |server| get(server, "/ping", changes)));
    Twins::start(|base| pages(base).pool("ping.response = alive")).agree("<alive>", |server| get(server, "/ping", &[]));
    Twins::start(|base| base).agree("Status: 404", |server| get(server, "/ping", &[]));
}

#[test]
fn the_status_listener_runs_no_script() {
    needs_php!("8.0");
    after_one_request().differ("`pm.status_listen`", ["status 404", "status 200"], |server| {
        format!("status {}", server.request("/a.php").send_to(&server.socket("status.sock")).unwrap().status)
    });
}

#[test]
fn the_listen_queue_is_counted_on_unix_sockets() {
    needs_php!("8.0");
    let hold = "touch('{dir}/tmp/began'); while (!file_exists('{dir}/go')) usleep(2000);";
    let twins = Twins::start(|base| pages(base).pool("pm.status_listen = {dir}/status.sock").script("hold.php", hold));
    twins.differ("`listen queue`", ["2 waiting", "0 waiting"], |server| {
        let mut connections = [(); 3].map(|()| server.connect());
        connections.iter_mut().for_each(|connection| connection.send(&server.request("/hold.php")));
        until("the first request runs", || server.path("tmp/began").exists());
        let queue = || {
            server.request("/status?json").send_to(&server.socket("status.sock")).unwrap().json()["listen queue"].take()
        };
        until("the others are counted", || !twins.is_ours(server) || queue() == 2);
        format!("{} waiting", queue())
    });
}

#[test]
fn the_length_of_the_listen_queue_is_what_the_pool_can_hold() {
    let length = |server: &Server| match server.get("/status?json").json()["listen queue len"].as_u64().unwrap() {
        // The rest of the 1,024 descriptors are the master's own, or kept for workers.
        700..1024 => "most of the descriptors".into(),
        length => format!("<{length}>"),
    };
    let limited = |base| pages(base).wrapper(&["prlimit", "--nofile=1024"]).pool("listen.backlog = 77");
    Twins::start(limited).differ("`listen queue len`", ["most of the descriptors", "<0>"], length);
    Twins::start(|base| limited(base.tcp())).differ("`listen queue len`", ["most of the descriptors", "<77>"], length);
}

#[test]
fn fpm_get_status_has_the_same_keys_and_values() {
    let code = "$status = fpm_get_status();
        array_walk_recursive($status, function (&$value, $key) {
            if (preg_match('/^start-|^pid$|duration|peak|max-listen|queue-len/', $key)) $value = gettype($value);
        });
        var_export($status);";
    let look = php(code, &["QUERY_STRING=a=1", "HTTP_AUTHORIZATION=Basic dXNlcjp4"]);
    Twins::start(|base| base).agree("'state' => 'Running'", look);
}
