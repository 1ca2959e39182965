//! Which worker gets a request.

use std::collections::HashSet;

use testbed::{Request, Server, Signal, process, until};

use super::{Scripted, gate, resident};

const PID: &str = "echo getmypid();";
const AFFINITY: &str = "pm.max_children = 4\ndispatch.mode = affinity\ndispatch.key = HTTP_X_ROOM";

fn in_room(server: &Server, room: usize, code: &str) -> Request {
    server.code(code).param("HTTP_X_ROOM", room.to_string()).keep_alive()
}

/// Asks over one kept connection, which must not tie a request to the last one's worker.
fn owners(server: &Server) -> Vec<String> {
    let mut connection = server.connect();
    (0..40).map(|room| connection.request(&in_room(server, room, PID)).ok()).collect()
}

fn distinct(pids: &[String]) -> usize {
    pids.iter().collect::<HashSet<_>>().len()
}

fn wait_until_idle(server: &Server, count: usize) {
    until("all workers are idle", || server.report("www")["idle"] == count);
}

/// Lets each request find every worker idle.
fn turns(server: &Server, workers: usize, count: usize) -> Vec<String> {
    (0..count).map(|_| (wait_until_idle(server, workers), server.eval(PID).ok()).1).collect()
}

#[test]
fn idle_keeps_one_worker_hot() {
    let server = resident("").pool("pm.max_children = 4").start();
    // A worker counts as idle a moment before it waits, so now and then another one steps in.
    until("one worker serves eight requests in a row", || distinct(&turns(&server, 4, 8)) == 1);
}

#[test]
fn round_robin_takes_turns_through_a_death_and_a_reload() {
    let server = resident("").pool("pm.max_children = 3\ndispatch.mode = round_robin").start();
    let rotate = || {
        let pids = turns(&server, 3, 6);
        assert!(distinct(&pids) == 3 && pids[..3] == pids[3..], "{pids:?}");
        pids
    };
    let victim = rotate()[0].parse().unwrap();
    process::signal(victim, Signal::SIGKILL);
    server.wait_for_log("on signal 9");
    let old = rotate();
    server.reload();
    until("the old workers have gone", || !old.iter().any(|pid| process::is_alive(pid.parse().unwrap())));
    rotate();

    let _held = server.begin(&server.code(&gate("busy")));
    server.wait_at("busy");
    assert_eq!(distinct(&turns(&server, 2, 6)), 2, "a busy worker is passed over");
}

#[test]
fn only_the_keys_of_a_worker_that_goes_move() {
    for mode in super::lifecycle::MODES {
        let server = resident("").pool(mode).pool(AFFINITY).pool("pm.max_spare_servers = 4").start();
        let before = owners(&server);
        assert_eq!((distinct(&before), &owners(&server)), (4, &before), "{mode}");
        process::signal(before[0].parse().unwrap(), Signal::SIGKILL);
        server.wait_for_log("on signal 9");
        let after = owners(&server);
        assert!(before.iter().zip(&after).all(|(old, new)| (old == new) != (*old == before[0])), "{mode}");

        server.reload();
        let renewed = owners(&server);
        assert!(renewed.iter().all(|pid| !after.contains(pid)), "{mode}");
        assert_eq!((distinct(&renewed), &owners(&server)), (4, &renewed), "{mode}");
    }
}

#[test]
fn a_key_waits_for_its_worker_and_holds_up_no_other_request() {
    let server = resident("").pool(AFFINITY).start();
    let owners = owners(&server);
    let mut first = server.begin(&in_room(&server, 0, &gate("busy")));
    server.wait_at("busy");
    let mut second = server.begin(&in_room(&server, 0, PID));
    until("the second request waits", || server.report("www")["queue"] == 1);
    let other = owners.iter().position(|pid| *pid != owners[0]).unwrap();
    assert_eq!(server.send(&in_room(&server, other, PID)).ok(), owners[other]);
    assert_ne!(server.eval(PID).ok(), owners[0]);
    server.open("busy");
    first.reply().ok();
    assert_eq!(second.reply().ok(), owners[0]);
}

#[test]
fn a_cookie_can_be_the_key() {
    let server = resident("").pool(AFFINITY).pool("dispatch.key = cookie:id").start();
    let owner = |cookies: String| server.send(&server.code(PID).param("HTTP_COOKIE", cookies)).ok();
    let plain: Vec<_> = (0..20).map(|id| owner(format!("id={id}"))).collect();
    let crowded: Vec<_> = (0..20).map(|id| owner(format!("ids=1; sid=2; id={id}; z=3"))).collect();
    assert!(distinct(&plain) > 1 && plain == crowded, "{plain:?} {crowded:?}");
}
