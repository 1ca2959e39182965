//! The shipped examples behind nginx, and worker scripts of the shape that frameworks ship.

use std::path::Path;

use testbed::http::FORM;
use testbed::{Nginx, Server, is_root, process};

use super::resident_script;
use crate::fpm;

/// Runs a copy of the example with its own `fpm.toml`, changed only in its address and user.
fn example(name: &str) -> (Server, Nginx) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name);
    let config = std::fs::read_to_string(source.join("fpm.toml")).unwrap().replace("127.0.0.1:9000", "{listen}");
    let pools = config[config.find("[pool.").unwrap()..].lines().filter(|line| is_root() || !line.contains("www-data"));
    let cache = "worker.kind = \"resident\"\nenv.APP_CACHE_DIR = \"{dir}/tmp/cache\"";
    let pools = pools.collect::<Vec<_>>().join("\n").replace("worker.kind = \"resident\"", cache);
    let builder = fpm().toml(&pools).flags(&["-p", "{dir}/app"]);
    process::run(process::command("cp").arg("-r").arg(source).arg(builder.scratch().path("app"))).success();
    let server = builder.start();
    let front =
        "location / { include /etc/nginx/fastcgi_params; fastcgi_pass app; fastcgi_param SCRIPT_NAME /index.php;
        fastcgi_param SCRIPT_FILENAME $document_root/index.php; }";
    let nginx = Nginx::builder_for(server.path("app/public"), server.address()).keep_alive(4).directives(front).start();
    (server, nginx)
}

fn greets(name: &str) {
    let (server, nginx) = example(name);
    let workers = server.wait_for_workers(name, 4);
    for round in 0..10 {
        assert!(nginx.get(&format!("/hello/guest{round}")).ok().contains(&format!("Hello, guest{round}!")));
        assert!(nginx.get("/").ok().contains("Hello, world!"));
        assert_eq!(nginx.get("/missing").status, 404);
    }
    assert_eq!(server.workers(name), workers);
}

#[test]
fn the_laravel_example_serves() {
    greets("laravel");
}

#[test]
fn the_symfony_example_serves() {
    greets("symfony");
}

#[test]
fn the_chat_example_keeps_each_room_in_one_worker() {
    let (_server, nginx) = example("chat");
    let rooms = ["a", "b", "c", "d", "e", "f"];
    for (text, room) in ["one", "two"].into_iter().flat_map(|text| rooms.map(|room| (text, room))) {
        let headers = [("X-Room", room), ("Content-Type", FORM)];
        nginx.send("POST", "/", &headers, format!("text={room}{text}").as_bytes()).unwrap().ok();
    }
    for room in rooms {
        let messages = nginx.send("GET", "/", &[("X-Room", room)], b"").unwrap().json()["messages"].take();
        assert_eq!(messages, serde_json::json!([format!("{room}one"), format!("{room}two")]));
    }
    assert_eq!(nginx.get("/").status, 400);
}

#[test]
fn the_tasks_example_counts_primes() {
    let (_server, nginx) = example("tasks");
    assert_eq!(nginx.get("/").ok(), "There are 33860 primes up to 400000.\n");
}

#[test]
fn a_script_shaped_like_symfony_runtime_runs() {
    let server = resident_script(
        "if (empty($_SERVER['FRANKENPHP_WORKER'])) exit(1);
        require 'Symfony/Component/HttpFoundation/autoload.php';
        use Symfony\\Component\\HttpFoundation\\{Request, Response};
        ignore_user_abort(true);
        $boot = array_filter($_SERVER, fn ($name) => !str_starts_with($name, 'HTTP_'), ARRAY_FILTER_USE_KEY);
        $boot['APP_RUNTIME_MODE'] = 'web=1&worker=1';
        $served = 0;
        do {
            $more = frankenphp_handle_request(function () use ($boot, &$served, &$request) {
                $_SERVER += $boot;
                $request = Request::createFromGlobals();
                $facts = [++$served, $request->getRequestUri(), $request->getContent(), $_SERVER['APP_RUNTIME_MODE']];
                (new Response(implode(' ', $facts), 201))->send();
            });
            $more && file_put_contents('{dir}/tmp/terminated', $request->query->get('n'), FILE_APPEND);
            gc_collect_cycles();
        } while ($more && $served < $_SERVER['FRANKENPHP_LOOP_MAX']);",
    )
    .pool("env[FRANKENPHP_LOOP_MAX] = 3")
    .start();
    for round in 0..7 {
        let reply = server.send(&server.request(&format!("/index.php?n={round}")).post("text/plain", "body"));
        let expected = format!("{} /index.php?n={round} body web=1&worker=1", round % 3 + 1);
        assert_eq!((reply.status, reply.text()), (201, expected));
    }
    assert!(server.read("tmp/terminated").starts_with("012345"));
}

#[test]
fn a_script_shaped_like_octane_runs() {
    let script = "<?php
        if (empty($_SERVER['FRANKENPHP_WORKER']) || !function_exists('frankenphp_handle_request')) exit(1);
        $facts = implode(' ', [$_SERVER['APP_BASE_PATH'] ?? exit(11), $_SERVER['APP_PUBLIC_PATH'], $_SERVER['LARAVEL_OCTANE']]);
        [$limit, $count] = [$_ENV['MAX_REQUESTS'] ?? $_SERVER['MAX_REQUESTS'], 0];
        set_time_limit((int) $_SERVER['REQUEST_MAX_EXECUTION_TIME']);
        try {
            while ($count++ < $limit && frankenphp_handle_request(function () use ($facts) {
                $_GET && header('Status: 500 Internal Server Error');
                echo $facts, ' ', ini_get('max_execution_time');
            })) {}
        } finally {
            touch('{dir}/tmp/terminated');
        }";
    let server = fpm()
        .pool("worker.kind = resident\nworker.script = {dir}/public/frankenphp-worker.php")
        .pool("env[REQUEST_MAX_EXECUTION_TIME] = 17")
        .file("public/frankenphp-worker.php", script)
        .start();
    assert_eq!(server.get("/?fail").status, 500);
    assert_eq!(server.get("/").ok(), server.expand("{dir} {dir}/public 1 17"));
    server.run(&["stop"]).success();
    assert!(server.path("tmp/terminated").exists());
}
