//! More requests than workers, and workers that have done enough.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use testbed::process::is_alive;
use testbed::{Nginx, until};

use crate::site::*;

#[test]
fn a_request_that_waits_too_long_gets_503_and_never_runs() {
    let server = site().pool("pm.max_children = 1\npm.max_queue_time = 1s").start();
    let (mut kept, held) = (server.kept(), server.hold());
    kept.send(&server.request("/once.php").post("text/plain", "kept").keep_alive());
    let through_nginx = Nginx::builder(&server).start().post("/once.php", "text/plain", vec![b'x'; 1 << 20]);
    for reply in [through_nginx, kept.reply()] {
        assert!(reply.status == 503 && reply.header("Retry-After").is_some(), "{reply:?}");
    }
    held.release(&server);
    server.worker_on(&mut kept);
    assert_eq!(server.read("tmp/ran"), "");
}

#[test]
fn a_worker_above_max_memory_retires_after_its_request() {
    let builder = site().pool("pm.max_children = 1\npm.max_memory = 48M");
    let code = "for ($i = 0; $i < 64 * 1024; $i++) $kept[] = str_repeat('x', 1000); echo getmypid();";
    let server = builder.script("big.php", code).start();
    let mut kept = server.kept();
    let first = server.worker_on(&mut kept);
    // PHP keeps a running average of its peak for later requests.
    until("the worker is replaced", || pid_in(&kept.request(&server.request("/big.php").keep_alive())) != first);
    wait_until_gone(first);
    assert!(server.status()["pools"][0]["exits"]["max_memory"].as_u64() >= Some(1));
}

#[test]
fn max_requests_recycles_workers_at_different_counts_on_one_connection() {
    let server = site().pool("pm.max_requests = 100\ndispatch.mode = round_robin").start();
    let (first, mut connection, mut counts) = (server.workers("www"), server.connect(), HashMap::new());
    while first.iter().any(|&worker| is_alive(worker)) {
        *counts.entry(server.worker_on(&mut connection)).or_insert(0) += 1;
    }
    let mut counts: Vec<_> = first.iter().map(|worker| counts[worker]).collect();
    counts.sort_unstable();
    assert_eq!(counts, [95, 100]);
}

#[test]
fn recycling_under_load_drops_nothing() {
    let server = site().pool("pm.max_requests = 3").start();
    under_load(&server, |more_traffic| (0..10).for_each(|_| more_traffic()));
}

#[test]
fn under_process_max_no_pool_starves_behind_idle_workers() {
    let ondemand = "pm = ondemand\npm.process_idle_timeout = 1h";
    let pools = pool("www", "pm.max_children = 2") + &pool("a", ondemand) + &pool("b", ondemand);
    let server = site().global("process.max = 2").ini(&pools).start();
    for name in ["a", "b", "www"].repeat(3) {
        server.worker_of(name);
    }
    let held = ["a", "b"].map(|name| server.hold_on(server.connect_to(name), ""));
    let mut queued = server.queue();
    server.wait_for_workers("www", 0);
    held.into_iter().for_each(|held| drop(held.release(&server)));
    pid_in(&queued.reply());
    server.wait_for_log("consider raising 'process.max'");
}

#[test]
fn an_unused_tenant_gives_up_its_manager_if_asked_to() {
    let ondemand = "pm = ondemand\npm.process_idle_timeout = 1s";
    let www = pool("www", &format!("{ondemand}\npm.cache_idle_timeout = 1s"));
    let server = site().ini(&(www + &pool("other", &format!("{ondemand}\n{}", tenant(1))))).start();
    let other = parent_of(server.hold_on(server.connect_to("other"), "").worker);
    let mut kept = server.kept();
    until("the manager is gone", || server.managers() == [other]);
    server.worker_on(&mut kept);
}

#[test]
fn a_full_pool_serves_new_and_kept_connections_in_order_of_arrival() {
    let code = "file_put_contents('{dir}/tmp/order', $_GET['n'], FILE_APPEND);";
    let server = site().pool("pm.max_children = 1").script("note.php", code).start();
    let (mut kept, held) = (vec![server.kept(), server.kept(), server.kept()], server.hold());
    let mut next = |number| if number % 2 == 0 { kept.pop().unwrap() } else { server.connect() };
    let queued: Vec<_> = (0..6).map(|number| server.queue_on(next(number), &format!("/note.php?n={number}"))).collect();
    held.release(&server);
    queued.into_iter().for_each(|mut connection| assert_eq!(connection.reply().status, 200));
    assert_eq!(server.read("tmp/order"), "012345");
}

#[test]
fn a_full_pool_shares_its_time_between_new_and_kept_connections() {
    let server = site().pool("pm.max_children = 1").script("work.php", "usleep(3000);").start();
    let (served, done) = ([AtomicUsize::new(0), AtomicUsize::new(0)], AtomicBool::new(false));
    let client = |keeps: bool| {
        let (mut connection, request) = (None, server.request("/work.php").keep_alive());
        while !done.load(SeqCst) {
            connection.take_if(|_| !keeps);
            connection.get_or_insert_with(|| server.connect()).request(&request).ok();
            served[usize::from(keeps)].fetch_add(1, SeqCst);
        }
    };
    std::thread::scope(|scope| {
        let _stop = SetOnDrop(&done);
        (0..16).for_each(|number| drop(scope.spawn(move || client(number % 2 == 0))));
        until("there are enough requests", || served[0].load(SeqCst) + served[1].load(SeqCst) > 400);
    });
    let [new, kept] = served.map(AtomicUsize::into_inner);
    assert!(new < 2 * kept && kept < 2 * new, "{new} requests on new connections, {kept} on kept ones");
}

#[test]
fn hundreds_of_kept_connections_work_with_1024_descriptors() {
    let server = site().wrapper(&["prlimit", "--nofile=1024"]).pool("rlimit_files = 1024");
    let server =
        server.script("files.php", "for ($i = 0; $i < 400; $i++) $all[] = fopen(__FILE__, 'r') or exit; echo $i;");
    let server = server.start();
    let mut connections: Vec<_> =
        (0..600).map(|_| server.connect()).map(|mut new| (server.worker_on(&mut new), new).1).collect();
    for _ in 0..2 {
        connections.iter_mut().for_each(|connection| connection.send(&server.request("/pid.php").keep_alive()));
        connections.iter_mut().for_each(|connection| _ = pid_in(&connection.reply()));
        assert_eq!(server.get("/files.php").ok(), "400");
        server.run(&["reload"]).success();
    }
    server.run(&["upgrade"]).success();
    connections.iter_mut().for_each(|connection| _ = server.worker_on(connection));
}
