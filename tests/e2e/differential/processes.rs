//! What reloads, stops and dying workers mean for a request.

use testbed::{Connection, Server, ServerBuilder, Signal, until, until_some};

use super::{Twins, each};

fn holding(base: ServerBuilder) -> ServerBuilder {
    base.script("hold.php", "touch('{dir}/tmp/began'); while (!file_exists('{dir}/go')) usleep(2000);")
}

fn running_request(server: &Server) -> Connection {
    let mut connection = server.connect();
    connection.send(&server.request("/hold.php"));
    until("the script runs", || server.path("tmp/began").exists());
    connection
}

fn outcome(mut connection: Connection) -> String {
    connection.try_reply().map_or("cut off".into(), |reply| format!("status {}", reply.status))
}

#[test]
fn a_running_request_survives_reload_and_stop() {
    let rows =
        [(Signal::SIGUSR2, "Reloading in progress"), (Signal::SIGQUIT, "Finishing"), (Signal::SIGTERM, "Terminating")];
    each(&rows, |(signal, notice)| {
        let twins = Twins::start(holding);
        twins.differ("Reload and stop", ["status 200", "cut off"], |server| {
            let connection = running_request(server);
            server.signal(signal);
            server.wait_for_log(notice);
            if twins.is_ours(server) {
                server.write("go", "");
            }
            outcome(connection)
        });
    });
}

#[test]
fn a_reload_with_a_mistake_keeps_the_old_configuration() {
    Twins::start(|base| base).differ("A reload with a mistake", ["status 404", "exited"], |server| {
        server.write("fpm.conf", server.read("fpm.conf") + "no_such = 1\n");
        server.signal(Signal::SIGUSR2);
        until("the mistake is reported", || (server.log() + &server.output()).contains("unknown entry 'no_such'"));
        until_some("it answers or exits", || match server.request("/missing.php").send_to(server.address()) {
            Ok(reply) => Some(format!("status {}", reply.status)),
            Err(_) => server.exit_status().map(|_| "exited".into()),
        })
    });
}

#[test]
fn a_worker_that_dies_or_times_out_leaves_an_answer() {
    let topic = "A worker that dies or times out";
    Twins::start(holding).differ(topic, ["status 502", "cut off"], |server| {
        let connection = running_request(server);
        testbed::process::signal(server.workers("www")[0], Signal::SIGABRT);
        outcome(connection)
    });
    Twins::start(|base| holding(base).pool("request_terminate_timeout = 1")).differ(
        topic,
        ["status 504", "cut off"],
        |server| outcome(running_request(server)),
    );
}
