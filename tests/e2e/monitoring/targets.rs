//! Where logs go: stderr in its three forms, syslog, and readers that do not read.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::net::{UnixDatagram, UnixListener};

use testbed::http::Client;
use testbed::{PATIENCE, Server, ServerBuilder, Signal, process, until};

use super::{evaluating, lines_with};
use crate::kinds::Scripted;

const LINE: usize = 64 * 1024;

fn with_fifo(builder: ServerBuilder) -> (ServerBuilder, File) {
    let path = builder.scratch().path("fifo");
    process::run(process::command("mkfifo").arg(&path)).success();
    // Opening it for writing too means that this does not wait for a writer.
    (builder, File::options().read(true).write(true).open(path).unwrap())
}

fn wait_until_ready(server: &Server) {
    until("fpm is ready", || server.run(&["ping"]).code == Some(0));
}

/// Three logs that all lead to stderr, each under another name.
fn on_stderr() -> ServerBuilder {
    let builder = evaluating()
        .global("error_log = /proc/self/fd/2")
        .pool("pm.max_children = 4\naccess.log = /dev/stderr\naccess.format = \"%{HTTP_X}e\"")
        .pool("output.log = {dir}/link\ndecorate_workers_output = no");
    std::os::unix::fs::symlink("/dev/stderr", builder.scratch().path("link")).unwrap();
    builder
}

/// Has four workers write long lines at once, before and after a USR1 and a reload.
fn write_long_lines(server: &Server) {
    wait_until_ready(server);
    for _ in 0..2 {
        let code = |mark| {
            format!(
                "foreach (range(1, 4) as $_) file_put_contents('php://stderr', str_repeat('{mark}', {LINE}) . \"\\n\");"
            )
        };
        let request = |mark| server.code(&code(mark)).param("HTTP_X", "=".repeat(20_000));
        for mut connection in ['a', 'b', 'c', 'd'].map(|mark| server.begin(&request(mark))) {
            connection.reply().ok();
        }
        server.signal(Signal::SIGUSR1);
        server.run(&["reload"]).success();
    }
}

fn expect_whole_lines(reader: impl Read) {
    let (mut lines, mut counts) = (BufReader::new(reader).lines(), [0; 3]);
    while counts[0] < 32 || counts[1] < 8 || counts[2] == 0 {
        let line = lines.next().unwrap().unwrap();
        let is_even = line.bytes().all(|byte| byte == line.as_bytes()[0]);
        match line.len() {
            LINE if is_even => counts[0] += 1,
            20_000 if is_even => counts[1] += 1,
            ..300 if line.starts_with('[') => counts[2] += 1,
            length => panic!("a broken line of {length} bytes"),
        }
    }
}

#[test]
fn stderr_can_be_a_file() {
    let server = on_stderr().wrapper(&["sh", "-c", "exec \"$@\" 2>{dir}/stderr", "sh"]).spawn();
    write_long_lines(&server);
    server.run(&["stop"]).success();
    server.wait();
    expect_whole_lines(File::open(server.path("stderr")).unwrap());
}

#[test]
fn stderr_can_be_a_pipe() {
    let (builder, fifo) = with_fifo(on_stderr());
    let server = builder.wrapper(&["sh", "-c", "exec \"$@\" 2>{dir}/fifo", "sh"]).spawn();
    write_long_lines(&server);
    expect_whole_lines(fifo);
}

#[test]
fn stderr_can_be_a_socket() {
    let redirect = "open STDERR, '>&', IO::Socket::UNIX->new('{dir}/journal'); exec @ARGV";
    let builder = on_stderr().wrapper(&["perl", "-MIO::Socket::UNIX", "-e", redirect]);
    let journal = UnixListener::bind(builder.scratch().path("journal")).unwrap();
    let server = builder.spawn();
    write_long_lines(&server);
    let (stream, _) = journal.accept().unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    expect_whole_lines(stream);
}

#[test]
fn a_blocked_reader_stalls_nothing_and_its_losses_are_counted() {
    const WRITTEN: usize = 200;
    let (builder, fifo) = with_fifo(evaluating().global("monitor.listen = {port}"));
    let server = builder.pool("output.log = {dir}/fifo\ndecorate_workers_output = no").start();
    for _ in 0..WRITTEN {
        server.eval(&format!("file_put_contents('php://stderr', str_repeat('x', {LINE}) . \"\\n\");")).ok();
    }
    // Once the worker has gone, the master has read all that it wrote.
    let worker = server.wait_for_workers("www", 1)[0];
    process::signal(worker, Signal::SIGKILL);
    server.wait_for_log("on signal 9");
    let dropped = Client::new(server.port()).get("/status.json").json()["dropped_log_lines"].as_u64().unwrap() as usize;
    assert!((60..80).contains(&dropped), "{dropped}");
    assert!(BufReader::new(&fifo).lines().take(WRITTEN - dropped).all(|line| line.unwrap().len() == LINE));
    lines_with(&server, "error.log", &format!("dropped {dropped} log lines"), 1);
}

#[test]
fn syslog_gets_levels_and_may_come_late_and_restart() {
    let settings = "error_log = syslog\nsyslog.socket = {dir}/syslog\nsyslog.ident = test\nsyslog.facility = local3";
    let server = evaluating().global(settings).pool("catch_workers_output = yes").spawn();
    wait_until_ready(&server);
    let receive = |wanted: &str| {
        let _ = std::fs::remove_file(server.path("syslog"));
        let (socket, mut buffer) = (UnixDatagram::bind(server.path("syslog")).unwrap(), [0; 4096]);
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let next = || socket.recv(&mut buffer).map(|length| String::from_utf8_lossy(&buffer[..length]).into_owned());
        std::iter::repeat_with(next).map(Result::unwrap).find(|message| message.contains(wanted)).unwrap()
    };
    let ready = receive("ready");
    let ending = format!(" test[{}]: [NOTICE] ready to handle connections", server.pid());
    assert!(ready.starts_with("<157>") && ready.ends_with(&ending), "{ready}");
    server.eval("file_put_contents('php://stderr', 'hello');").ok();
    assert!(receive("hello").starts_with("<156>"));
}
