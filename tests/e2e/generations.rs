//! Old and new workers together stay within twice their limits, and no request is cut for it.

use testbed::{Server, until};

use crate::site::*;

const RESIDENT: &str = "worker.kind = resident\nworker.script = {root}/worker.php";
const WORKER: &str = "while (fpm_handle_request(fn () => require $_SERVER['SCRIPT_FILENAME']));";

fn count(server: &Server) -> usize {
    server.processes().iter().filter(|process| process.title().contains(": pool ")).count()
}

/// Two generations of two workers, all busy.
fn fill(server: &Server) -> Vec<Held> {
    let mut held = vec![server.hold(), server.hold()];
    server.run(&["reload"]).success();
    held.extend([server.hold(), server.hold()]);
    held
}

#[test]
fn new_workers_wait_for_old_ones() {
    for builder in [site(), site().pool("pm = ondemand"), site().pool("pm.max_children = 9").global("process.max = 2")]
    {
        let server = builder.start();
        let mut held = fill(&server);
        for _ in 0..2 {
            server.run(&["reload"]).success();
            assert_eq!(count(&server), 4);
        }
        let mut queued = server.queue();
        let first = held.remove(0);
        let gone = first.worker;
        first.release(&server);
        let new = pid_in(&queued.reply());
        assert!(new != gone && held.iter().all(|held| held.worker != new));
        until("the old one has gone", || count(&server) == 4);
        held.into_iter().for_each(|held| drop(held.release(&server)));
    }
}

#[test]
fn beside_busy_workers_one_is_still_tried_and_then_goes() {
    for (global, lines) in [("", ""), ("process.max = 2", "pm.max_children = 9")] {
        let server = site().global(global).pool(RESIDENT).pool(lines).script("worker.php", WORKER).start();
        let mut held = fill(&server);
        server.script("worker.php", "exit;");
        assert_fails(server.run(&["reload"]), 1, "before it called fpm_handle_request()");
        server.script("worker.php", WORKER);
        server.run(&["reload"]).success();
        until("only the busy ones are left", || count(&server) == 4);
        let first = held.remove(0);
        let old = first.worker;
        first.release(&server);
        assert_ne!(server.worker_of("www"), old);
        held.into_iter().for_each(|held| drop(held.release(&server)));
    }
}

#[test]
fn a_refused_reload_leaves_a_pool_its_last_worker() {
    let server = site().pool(RESIDENT).pool("pm.max_children = 1").script("worker.php", WORKER).start();
    let held = server.hold();
    server.run(&["reload"]).success();
    let serving = server.worker_of("www");
    server.script("worker.php", "if (");
    assert_fails(server.run(&["reload"]), 1, "worker.php");
    assert_eq!(server.worker_of("www"), serving);
    held.release(&server);
}

#[test]
fn a_pool_that_is_removed_and_added_again_counts_its_old_workers() {
    let mut server = site().pool("pm.max_children = 1").start();
    let mut held = Vec::new();
    for _ in 0..2 {
        held.push(server.hold());
        for name in ["other", "www"] {
            server.reconfigure(&pool(name, ""));
            server.run(&["reload"]).success();
        }
    }
    server.wait_for_workers("www", 2);
    let mut queued = server.queue();
    held.into_iter().for_each(|held| drop(held.release(&server)));
    pid_in(&queued.reply());
}

#[test]
fn an_idle_worker_makes_way_for_one_that_must_be_tried() {
    let server = site().pool(RESIDENT).script("worker.php", WORKER).start();
    let held = [server.hold(), server.hold()];
    for _ in 0..3 {
        server.run(&["reload"]).success();
        server.wait_for_workers("www", 4);
        server.worker_of("www");
    }
    held.into_iter().for_each(|held| drop(held.release(&server)));
}

#[test]
fn a_lower_limit_does_not_shut_the_new_generation_out() {
    let mut server = site().pool("pm.max_children = 4").start();
    let held = [(); 4].map(|()| server.hold());
    server.append_config("pm.max_children = 1");
    server.reload();
    server.worker_of("www");
    held.into_iter().for_each(|held| drop(held.release(&server)));
}
