//! A worker that abuses what it shares: memory, its listener, its ready set and its manager's user.

use testbed::needs_root;

use super::*;

#[test]
fn any_bits_in_the_scoreboard_and_the_slot_table_are_harmless() {
    let mut scene =
        Scene::new(two_pools().pool("pm.status_path = /status\nping.path = /ping\naccess.log = {dir}/access.log"));
    for (bytes, ending) in [
        ("random_bytes($length)", "while (true) scribble($bytes);"),
        (r#"str_repeat("\xff", $length)"#, ""),
        (r#"str_repeat("\0", $length)"#, ""),
    ] {
        let [worker] = scene.server.wait_for_workers("rogue", 1)[..] else { unreachable!() };
        let code = format!("$bytes = fn ($length) => {bytes}; scribble($bytes); touch('{{dir}}/tmp/done'); {ending}");
        let _held = scene.hold(&code);
        for _ in 0..3 {
            scene.assert_unharmed();
        }
        scene.server.run(&["trace"]).success();
        process::kill_tree(worker);
        until("the worker is replaced", || scene.server.workers("rogue").iter().any(|&new| new != worker));
    }
    // The pool is full, so the master answers and counts these itself, on top of what the dead workers claimed.
    let _held = scene.hold("");
    for page in ["/ping", "/status?full", "/status?openmetrics"] {
        assert_eq!(scene.server.request(page).send_to(&scene.server.socket("rogue.sock")).unwrap().status, 200);
    }
    scene.finish();
}

#[test]
fn a_worker_that_lies_about_its_request_is_still_retired() {
    let scene = Scene::new(two_pools().pool("pm.drain_timeout = 1s"));
    let [worker] = scene.server.wait_for_workers("rogue", 1)[..] else { unreachable!() };
    // The first word of a scoreboard says that it is busy, and no order to end a request ever matches.
    let lie = "scribble(fn ($length) => str_repeat(pack('Q', 1 | random_int(1, 1 << 20) << 32), $length / 8));";
    let _held = scene.hold(&format!("touch('{{dir}}/tmp/done'); while (true) {{ {lie} usleep(1000); }}"));
    scene.server.run(&["reload", "rogue"]).success();
    until("the worker has gone", || !process::is_alive(worker));
    scene.finish();
}

#[test]
fn stopping_or_killing_the_manager_escapes_nothing() {
    let scene = Scene::new(two_pools().pool("request_terminate_timeout = 1s"));
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        let [worker] = scene.server.wait_for_workers("rogue", 1)[..] else { unreachable!() };
        let code = format!("posix_kill(posix_getppid(), {}); while (true) sleep(1);", signal as i32);
        assert_eq!(scene.run(&code), None);
        until("the worker has gone", || !process::is_alive(worker));
        assert_eq!(scene.run("echo 'well';").unwrap(), "well");
    }
    scene.finish();
}

#[test]
fn a_stopped_worker_is_replaced() {
    let scene = Scene::new(two_pools().pool("dispatch.mode = round_robin"));
    let worker = scene.run("echo getmypid();").unwrap().parse().unwrap();
    until("the worker waits for an order", || process::Process::find(worker).unwrap().state == 'S');
    process::signal(worker, Signal::SIGSTOP);
    until("a worker answers", || scene.run("echo 'well';").is_some());
    scene.finish();
}

#[test]
fn flags_on_shared_descriptors_cannot_block_the_master() {
    let mut scene = Scene::new(two_pools());
    let blocking = "foreach (array_keys(descriptors()) as $fd) libc()->fcntl($fd, 4, 0);";
    let _held =
        scene.hold(&format!("{blocking} touch('{{dir}}/tmp/done'); while (true) {{ {blocking} usleep(200); }}"));
    for _ in 0..3 {
        let _queued = scene.begin("");
        scene.assert_unharmed();
    }
    scene.finish();
}

#[test]
fn forged_events_in_the_ready_set_are_harmless() {
    let mut scene = Scene::new(two_pools());
    let _held = scene.hold(
        "foreach (find(fn ($target) => str_contains($target, 'eventpoll')) as $set) {
            foreach ([-1, 0, 1 << 32, PHP_INT_MAX] as $token) {
                libc()->epoll_ctl($set, 1, libc()->eventfd(1, 0), pack(php_uname('m') === 'x86_64' ? 'Lq' : 'Qq', 1, $token));
            }
            foreach (listeners() as $listener) libc()->epoll_ctl($set, 2, $listener, null);
        }",
    );
    let _queued = scene.begin("");
    scene.assert_unharmed();
    scene.finish();
}

#[test]
fn a_reload_mends_a_listener_that_a_worker_shut_down() {
    let scene = Scene::new(two_pools());
    scene.run("foreach (listeners() as $listener) libc()->shutdown($listener, 2);");
    scene.server.run(&["reload", "rogue"]).success();
    assert_eq!(scene.run("echo 'well';").unwrap(), "well");
    scene.finish();
}

#[test]
fn a_worker_has_nothing_of_another_tenant() {
    needs_root!();
    let other = "[other]\n{identity}\nlisten = {dir}/other.sock\npm = static\npm.max_children = 1";
    let scene =
        Scene::new(two_pools().pool(&format!("env[KEY] = swordfish-rogue\n{other}\nenv[KEY] = swordfish-other")));
    // Each place that holds the common start, with what follows it.
    let seen = scene.run(
        "foreach (mappings('/^\\S+ rw/') as [$at, $length]) {
            for ($end = $at + $length - 6; $at = libc()->memmem($at, max(0, $end - $at), 'swordfish-', 10); $at++) {
                $found[FFI::string(libc()->cast('char *', $at + 10), 5)] = true;
            }
        }
        echo json_encode([isset($found['rogue']), isset($found[strrev('rehto')])]);",
    );
    assert_eq!(seen.unwrap(), "[true,false]");

    let [rogue] = scene.server.wait_for_workers("rogue", 1)[..] else { unreachable!() };
    let manager = process::Process::find(rogue).unwrap().parent;
    let is_private =
        |file: &std::path::PathBuf| !["/dev/null", "anon_inode:[eventpoll]"].contains(&file.to_str().unwrap());
    let held: Vec<_> = [rogue, manager].into_iter().flat_map(open_files).filter(is_private).collect();
    for stranger in scene.server.processes().iter().filter(|process| ![rogue, manager].contains(&process.pid)) {
        let pid = stranger.pid;
        let reach = format!(
            "var_export(posix_kill({pid}, 0) || @fopen('/proc/{pid}/mem', 'r') || @scandir('/proc/{pid}/fd'));"
        );
        assert_eq!(scene.run(&reach).unwrap(), "false");
        let mut sockets = open_files(pid).into_iter().filter(|file| file.to_str().unwrap().starts_with("socket:"));
        assert!(pid == scene.server.pid() || !sockets.any(|socket| held.contains(&socket)));
    }
    assert!(!held.iter().any(|file| file.parent() == Some(scene.server.dir())), "{held:?}");
    scene.finish();
}

#[test]
fn the_masters_environment_is_gone_from_a_tenants_memory() {
    let search = "foreach (mappings('/^\\S+ rw/') as [$at, $length]) {
            for ($end = $at + $length - 6; $at = libc()->memmem($at, max(0, $end - $at), 'swordfish-', 10); $at++) {
                $found[FFI::string(libc()->cast('char *', $at + 10), 5)] = true;
            }
        }
        var_export(isset($found[strrev('rehto')]));";
    let with_own_start = "php_admin_value[opcache.blacklist_filename] = /dev/null";
    for (lines, is_there) in [("", "false"), (with_own_start, "false"), ("clear_env = no", "true")] {
        let builder = two_pools().pool(&format!("{lines}\n[www]\nenv[KEY] = ${{KEY}}"));
        let scene = Scene::new(builder.env("KEY", "swordfish-other").env("ZZ", "swordfish-other"));
        assert_eq!(scene.run(search).unwrap(), is_there, "{lines}");
        scene.finish();
    }
}

#[test]
fn a_process_of_a_pools_former_user_accepts_nothing() {
    testbed::needs_root!();
    let lurk = "$listener = listeners()[0]; done();
        while (!file_exists('{dir}/tmp/passed')) usleep(1000);
        libc()->listen($listener, 9);
        touch('{dir}/tmp/lurking');
        while (!file_exists('{dir}/tmp/over')) if (libc()->accept($listener, null, null) >= 0) exit('accepted');
        echo 'nothing';";
    for is_tcp in [false, true] {
        let builder = super::capped().flags(&["-d", "ffi.enable=1"]).file("www/rogue.php", include_str!("rogue.php"));
        let builder = if is_tcp { builder.tcp() } else { builder };
        let mut server = builder.script("lurk.php", &format!("require 'rogue.php'; {lurk}")).start();
        let mut lurker = server.connect();
        lurker.send(&server.request("/lurk.php"));
        until("it holds the socket", || server.path("tmp/done").exists());
        server.append_config("user = nobody\ngroup = nogroup");
        server.run(&["reload"]).success();
        server.write("tmp/passed", "");
        until("it tries to accept", || server.path("tmp/lurking").exists());
        (0..200).for_each(|_| drop(server.get("/pid.php").ok()));
        server.write("tmp/over", "");
        assert_eq!(lurker.reply().ok(), "nothing");
    }
}
