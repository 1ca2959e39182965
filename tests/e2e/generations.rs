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
fn a_worker_that_must_be_tried_waits_for_a_place() {
    for (global, lines) in [("", ""), ("process.max = 2", "pm.max_children = 9")] {
        let server = site().global(global).pool(RESIDENT).pool(lines).script("worker.php", WORKER).start();
        let mut held = fill(&server);
        std::thread::scope(|scope| {
            let reload = scope.spawn(|| server.run(&["reload"]));
            until("the third manager runs", || server.managers().len() == 3);
            server.run(&["ping"]).success();
            assert_eq!((count(&server), reload.is_finished()), (4, false));
            held.remove(0).release(&server);
            reload.join().unwrap().success();
        });
        server.worker_of("www");
        held.into_iter().for_each(|held| drop(held.release(&server)));
    }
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
