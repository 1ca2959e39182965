//! A worker that abuses its channel to the master.

use std::time::Duration;

use fpm::config::Level;
use fpm::protocol::slot_table::Slot;
use fpm::protocol::{Frames, Packed, TaskErrorKind};
use fpm::status::ExitReason;

use super::*;

#[test]
fn a_message_that_makes_no_sense_ends_only_its_sender() {
    let scene = Scene::new(two_pools());
    for (code, complaint) in [
        (r#"report("\0\xff\xff\xff\xff\xff\xff");"#, "sent a bad message"),
        (r#"report("\1", [unix_pair()[0]]);"#, "not sealed memory"),
        (r#"report("\1", [parcel('', 1 << 40)]);"#, "a message is larger than"),
    ] {
        assert_eq!(scene.run(&format!("{code} sleep(600);")), None);
        scene.server.wait_for_log(complaint);
    }
    assert_eq!(scene.run("echo 'well';").unwrap(), "well");
    scene.finish();
}

#[test]
fn a_flood_of_reports_out_of_turn_changes_nothing_for_others() {
    let mut scene = Scene::new(two_pools());
    let reports = [
        Report::Ready,
        Report::Idle,
        Report::Release { slot: Some(Slot(1 << 32)), disposition: Disposition::Close },
        Report::Release { slot: Some(Slot(u64::MAX)), disposition: Disposition::Linger },
        Report::Adopt { connection: Default::default(), disposition: Disposition::Close, has_spoken: false },
        Report::Fetch(Slot(1 << 32)),
        Report::Status,
        Report::Log { level: Level::Alert, text: "one\nforged".into() },
        Report::Complain { level: Level::Alert, text: "one\nforged".into() },
        Report::Trace { frames: Frames::new(&[]), complete: false },
        Report::Submit { pool: "www".into(), payload: Packed::Parcel(Default::default()) },
        Report::Await { id: u64::MAX, timeout: Duration::MAX },
        Report::ForgetTasks,
        Report::TaskDone(Err(TaskErrorKind::Failed.because(""))),
        Report::TaskDone(Ok(Packed::Parcel(Default::default()))),
    ];
    let packets = reports.iter().map(packet).collect::<Vec<_>>().join(", ");
    let _flooding = scene.begin(&format!(
        "for ($round = 0; $round < 100000; $round++) {{
            foreach ([{packets}] as $packet) report($packet);
            while (libc()->recv(channel(), buffer(''), 1, DONTWAIT) > 0);
            if ($round === 300) touch('{{dir}}/tmp/flooding');
        }}"
    ));
    until("the flood is under way", || scene.server.path("tmp/flooding").exists());
    scene.assert_unharmed();
    let log = scene.server.log();
    assert!(log.contains("forged") && !log.contains("\nforged") && !log.contains("ALERT"));
    scene.finish();
}

#[test]
fn a_worker_that_says_it_is_leaving_does_leave() {
    let scene = Scene::new(two_pools());
    assert_eq!(scene.run(&format!("report({}); sleep(600);", packet(&Report::Leaving(ExitReason::Ended)))), None);
    scene.finish();
}

#[test]
fn a_flood_of_descriptors_leaves_none_in_the_master() {
    let mut scene = Scene::new(two_pools());
    scene.assert_unharmed();
    let before = scene.master_descriptors();
    let (idle, status) = (packet(&Report::Idle), packet(&Report::Status));
    let flood = format!("for ($i = 0; $i < 600; $i++) report({idle}, array_fill(0, 1 + $i % 253, 0));");
    assert!(scene.run(&format!("{flood} report({status}); answer();")).is_some());
    until("the master has closed them", || scene.master_descriptors() <= before);
    scene.finish();
}

#[test]
fn repeats_of_the_longest_message_harm_nobody() {
    let scene = Scene::new(two_pools());
    // The report with no frames, stretched to as many empty ones as a message can hold.
    let empty = postcard::to_vec(&Report::Trace { frames: Frames::new(&[]), complete: false }).unwrap();
    let frames = postcard::to_vec(&vec![(0_u8, "", "", 0_u8); 500_000]).unwrap();
    scene.server.write("trace", postcard::to_vec(&(empty[0], frames, false)).unwrap());
    scene.run(
        r#"$trace = file_get_contents('{dir}/trace');
        $parcel = parcel($trace, strlen($trace));
        for ($i = 0; $i < 400; $i++) report("\1", [$parcel]);
        vanish();"#,
    );
    assert_eq!(scene.run("echo 'well';").unwrap(), "well");
    scene.finish();
}

#[test]
fn a_socket_that_lingers_cannot_block_the_master() {
    let idle = packet(&Report::Idle);
    // The last reference must be the one in flight, so the master is kept busy until the worker has closed its own.
    let busy = format!("for ($i = 0; $i < 200; $i++) report({});", packet(&Report::Ready));
    for code in [
        format!("{busy} report({idle}, [$slow]);"),
        format!("{busy} report({idle}, [...array_fill(0, 50, 0), $slow]);"),
        format!("[$fd, $far] = unix_pair(); transmit($far, 'x', [$slow]); libc()->close($slow); {}", adopt()),
    ] {
        let scene = Scene::new(two_pools());
        // If the master is first after all, it is the worker's own close that lingers.
        let _held = scene.hold(&format!("$slow = lingering_socket(); {code} done(); libc()->close($slow);"));
        scene.finish();
    }
}

#[test]
fn a_flood_of_connections_costs_other_pools_none_of_theirs() {
    let scene = Scene::new(two_pools().wrapper(&["prlimit", "--nofile=192"]));
    let one = format!("[$fd] = unix_pair(); {}", adopt());
    let _held = scene.hold(&format!("for ($i = 0; $i < 150; $i++) {{ {one} if ($i === 60) usleep(300000); }}"));
    scene.server.wait_for_log("too many connections");
    scene.finish();
}

#[test]
fn a_connection_that_is_always_ready_cannot_hang_the_master() {
    let mut scene = Scene::new(two_pools().pool("dispatch.mode = round_robin"));
    // A time stamp on the error queue makes the socket poll as ready with nothing to read.
    let _held = scene.hold(&format!(
        "[$fd] = tcp_pair();
        libc()->setsockopt($fd, SOL_SOCKET_, SO_TIMESTAMPING_, pack('l', 2 | 16), 4);
        libc()->send($fd, 'x', 1, 0);
        {}",
        adopt()
    ));
    scene.assert_unharmed();
    scene.finish();
}

#[test]
fn a_pool_on_trial_leaves_nothing_behind() {
    let mut scene = Scene::new(two_pools());
    scene.assert_unharmed();
    let before = scene.master_descriptors();
    scene
        .server
        .script("boot.php", &format!("require 'rogue.php'; foreach (unix_pair() as $fd) {{ {} }} vanish();", adopt()));
    let pool = rogue_pool("new");
    scene.server.append_config(&format!("{pool}\nworker.kind = resident\nworker.script = {{root}}/boot.php"));
    let reload = scene.server.run(&["reload"]);
    assert!(reload.stderr.contains("[pool new]"), "{reload:?}");
    until("the master has closed the connection", || scene.master_descriptors() <= before);
    scene.finish();
}
