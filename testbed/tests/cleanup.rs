//! Every other test relies on the testbed leaving no process and no file behind.

use testbed::process::{self, Process};
use testbed::{Nginx, Server, Signal, oracle};

#[test]
fn dropping_servers_ends_their_processes_and_removes_their_folder() {
    for builder in [Server::builder(oracle()), Server::builder(oracle()).tcp().daemonize()] {
        let server = builder.script("a.php", "echo $_GET['x'];").start();
        let nginx = Nginx::builder(&server).keep_alive(1).start();
        assert_eq!(server.get("/a.php?x=1").ok(), "1");
        assert_eq!(nginx.get("/a.php?x=2").ok(), "2");
        server.wait_for_workers("www", 2);

        let (folder, processes) = (server.dir().to_owned(), [server.processes(), process::tree(nginx.pid())].concat());
        assert_eq!(processes.len(), 5);
        drop((nginx, server));
        assert!(!processes.iter().any(Process::is_alive) && !folder.exists());
    }
}

#[test]
fn workers_that_outlive_their_master_are_ended_too() {
    let server = Server::builder(oracle()).start();
    let workers = server.wait_for_workers("www", 2);
    server.signal(Signal::SIGKILL);
    server.wait();
    drop(server);
    assert!(!workers.into_iter().any(process::is_alive));
}
