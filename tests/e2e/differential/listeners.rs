//! Listening sockets: addresses, permissions and who may connect.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use socket2::{Domain, SockAddr, Socket, Type};
use testbed::{Address, Connection, PATIENCE, Server, Signal, needs_root, process, skip, until};

use super::{Twins, each, php, run};

/// Whether a request from the loopback address `source` is served.
fn served_from(server: &Server, source: &str) -> String {
    let source: IpAddr = source.parse().unwrap();
    let target = SocketAddr::new(if source.is_ipv6() { source } else { [127, 0, 0, 1].into() }, server.port());
    let socket = Socket::new(Domain::for_address(target), Type::STREAM, None).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.bind(&SocketAddr::new(source, 0).into()).unwrap();
    socket.connect(&target.into()).unwrap();
    server.script("a.php", "echo 'served';");
    Connection::from(socket).try_request(&server.request("/a.php")).map_or("dropped".into(), |reply| reply.ok())
}

#[test]
fn socket_owner_and_mode() {
    needs_root!();
    let rows = [
        ("", "0:0 660"),
        ("listen.mode = 0606", "0:0 606"),
        ("listen.mode = 666", "0:0 666"),
        ("listen.owner = www-data", "33:33 660"),
        ("listen.owner = 33", "33:0 660"),
        ("listen.group = nogroup", "0:65534 660"),
        ("listen.owner = www-data\nlisten.group = 4242", "33:4242 660"),
    ];
    each(&rows, |(lines, expected)| {
        Twins::start(|base| base.pool(lines)).agree(expected, |server| {
            let socket = server.path("www.sock").metadata().unwrap();
            format!("{}:{} {:o}", socket.uid(), socket.gid(), socket.mode() & 0o777)
        });
    });
}

#[test]
fn socket_acls() {
    let lines = "listen.acl_users = www-data,nobody\nlisten.acl_groups = nogroup\nlisten.owner = nobody";
    Twins::start(|base| base.pool(lines))
        .agree("user:www-data:rw-\nuser:nobody:rw-\ngroup::rw-\ngroup:nogroup:rw-\n", |server| {
            process::run(process::command("getfacl").arg("-p").arg(server.path("www.sock"))).success().stdout
        });
}

#[test]
fn backlog() {
    // Linux lets one more wait.
    Twins::start(|base| base.pool("listen.backlog = 77")).agree("78 connect", |server| {
        server.wait_for_workers("www", 1);
        for paused in server.processes() {
            process::signal(paused.pid, Signal::SIGSTOP);
            until("it is paused", || process::Process::find(paused.pid).is_none_or(|it| it.state == 'T'));
        }
        let address = SockAddr::unix(server.path("www.sock")).unwrap();
        let connect = || {
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
            socket.set_nonblocking(true).unwrap();
            socket.connect(&address).ok()
        };
        format!("{} connect", std::iter::from_fn(connect).take(200).count())
    });
}

#[test]
fn allowed_clients() {
    let twins = Twins::start(|base| {
        base.tcp().pool("listen.allowed_clients = 127.0.0.2,127.0.0.3\ncatch_workers_output = yes")
    });
    each(&[("127.0.0.2", "served"), ("127.0.0.4", "dropped"), ("127.0.0.3", "served")], |(source, expected)| {
        twins.agree(expected, |server| served_from(server, source));
    });
    for server in [&twins.theirs, &twins.ours] {
        server.wait_for_log("Connection disallowed: IP address '127.0.0.4' has been dropped.");
    }
    Twins::start(|base| base.pool("listen.allowed_clients = 127.0.0.2")).agree("<unix>", php("echo 'unix';", &[]));
}

#[test]
fn allowed_clients_may_be_networks_and_have_blanks() {
    let twins = Twins::start(|base| base.tcp().pool("listen.allowed_clients = 127.0.0.2, 127.0.0.3,127.0.1.0/25"));
    for source in ["127.0.0.3", "127.0.1.127"] {
        twins.differ("`listen.allowed_clients`", ["served", "dropped"], |server| served_from(server, source));
    }
    twins.agree("dropped", |server| served_from(server, "127.0.1.128"));

    let twins = Twins::new(|base| base.tcp().pool("listen.allowed_clients = 127.0.0.1,nonsense"));
    twins.differ("`listen.allowed_clients`", ["Wrong IP address 'nonsense'", "exit 0"], |setup| {
        run(setup, &["-n", "-t"])
    });
}

#[test]
fn ipv6_and_bare_ports() {
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        skip!("needs IPv6 on loopback");
    }
    Twins::start(|base| base.pool("listen = [::1]:{port}")).agree("served", |server| served_from(server, "::1"));

    let twins = Twins::start(|base| base.pool("listen = {port}\nlisten.allowed_clients = ::1,127.0.0.2"));
    each(&[("::1", "served"), ("127.0.0.2", "served"), ("127.0.0.1", "dropped")], |(source, expected)| {
        twins.agree(expected, |server| served_from(server, source));
    });
}

#[test]
fn a_stale_socket_file_is_replaced_and_a_live_one_is_not() {
    let twins = Twins::start(|base| base.file("www.sock", ""));
    twins.agree("<1>", php("echo 1;", &[]));

    Twins::new(|base| base).both_say("Another FPM instance seems to already listen on {dir}/www.sock", |setup| {
        let _other = UnixListener::bind(setup.scratch().path("www.sock")).unwrap();
        run(setup, &["-n", "-F"])
    });
}

#[test]
fn a_taken_port_is_reported() {
    let message = "unable to bind listening socket for address '127.0.0.1:{port}': Address already in use (98)";
    Twins::new(|base| base.tcp()).both_say(message, |setup| {
        let _other = TcpListener::bind(setup.expand("{listen}")).unwrap();
        run(setup, &["-n", "-F"])
    });
}

#[test]
fn a_host_name_is_resolved() {
    Twins::start(|base| base.pool("listen = localhost:{port}").script("a.php", "echo 'served';")).both_say(
        "served",
        |server| {
            let addresses = std::net::ToSocketAddrs::to_socket_addrs(&("localhost", server.port())).unwrap();
            addresses
                .filter_map(|address| server.request("/a.php").send_to(&Address::Tcp(address)).ok())
                .map(|reply| reply.ok())
                .collect()
        },
    );
}
