//! Other FastCGI programs.

use std::collections::HashSet;

use testbed::process::{self, Process};
use testbed::{Nginx, Server, ServerBuilder, Signal, until};

use super::{Scripted, noise};
use crate::fpm;

const PERL: &str = r#"use FCGI;
    my $request = FCGI::Request();
    while ($request->Accept >= 0) {
        kill 'KILL', $$ if $ENV{QUERY_STRING} eq 'crash';
        print STDERR 'note';
        print "Status: 413 Too Large\r\n\r\n" and next if $ENV{QUERY_STRING} eq 'refuse';
        print "Status: 201 Created\r\nX-Pid: $$\r\n\r\n";
        print 'x' x 9999 for 1 .. ($ENV{QUERY_STRING} eq 'long' ? 999 : 0);
        print $piece while read STDIN, $piece, 8192;
    }"#;

const C: &str = r#"#include <fcgi_stdio.h>
    #include <unistd.h>
    int main(void) {
        char piece[8192];
        while (FCGI_Accept() >= 0) {
            fprintf(stderr, "note");
            printf("Status: 201 Created\r\nX-Pid: %d\r\n\r\n", getpid());
            for (size_t count; (count = fread(piece, 1, sizeof piece, stdin));) fwrite(piece, 1, count, stdout);
        }
    }"#;

fn running(command: &str) -> ServerBuilder {
    fpm().pool(&format!("pm.max_children = 1\nworker.kind = fastcgi\nworker.command = \"{command}\""))
}

fn perl() -> ServerBuilder {
    running("/usr/bin/perl {dir}/app.pl").file("app.pl", PERL)
}

fn libfcgi() -> ServerBuilder {
    let builder = running("{dir}/app").file("app.c", C);
    let mut compiler = process::command("cc");
    process::run(compiler.args(["app.c", "-o", "app", "-lfcgi"]).current_dir(builder.scratch().dir())).success();
    builder
}

fn php_cgi() -> ServerBuilder {
    let code = "header('X-Pid: ' . getmypid(), true, 201); error_log('note'); fpassthru(fopen('php://input', 'r'));";
    running("/usr/bin/php-cgi -n -d post_max_size=0").script("a.php", code)
}

fn program(server: &Server) -> u32 {
    server.get("/a.php").header("X-Pid").unwrap().parse().unwrap()
}

#[test]
fn perl_c_and_php_cgi_echo_small_and_large_bodies() {
    for builder in [perl(), libfcgi(), php_cgi()] {
        let server = builder.start();
        let before = program(&server);
        let reply =
            server.send(&server.request("/a.php").param("HTTP_X_LONG", "x".repeat(30_000)).post("a/b", "hello"));
        assert!(reply.status == 201 && reply.body == b"hello" && reply.stderr.contains("note"), "{reply:?}");
        let (nginx, body) = (Nginx::builder(&server).keep_alive(2).start(), noise(5 << 20));
        assert!((0..2).all(|_| nginx.post("/a.php", "a/b", &body).body == body));
        assert_eq!(program(&server), before);
    }
}

#[test]
fn no_request_is_lost_when_the_program_exits_by_itself() {
    let server = php_cgi().pool("pm.max_children = 2\nenv[PHP_FCGI_MAX_REQUESTS] = 5").start();
    let ask = |number: usize| {
        let body = vec![number as u8; number * 20_000];
        let reply = server.send(&server.request("/a.php").post("a/b", &*body));
        assert!(reply.status == 201 && reply.body == body, "{reply:?}");
        reply.header("X-Pid").unwrap().to_owned()
    };
    let pids: HashSet<_> = std::thread::scope(|scope| {
        let clients = [(); 3].map(|()| scope.spawn(|| (0..20).map(ask).collect::<Vec<_>>()));
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    assert!(pids.len() >= 12, "{pids:?}");
}

#[test]
fn a_program_may_answer_without_reading_the_body() {
    let server = perl().start();
    let (before, nginx) = (program(&server), Nginx::builder(&server).keep_alive(2).start());
    assert_eq!(nginx.post("/a.php?refuse", "a/b", vec![0; 5 << 20]).status, 413);
    assert_eq!(program(&server), before);
}

#[test]
fn a_crash_gives_502_and_a_new_program() {
    let server = perl().start();
    let before = program(&server);
    assert_eq!(server.get("/a.php?crash").status, 502);
    assert_ne!(program(&server), before);
}

#[test]
fn a_client_that_leaves_does_not_restart_the_program() {
    let server = perl().start();
    let before = program(&server);
    server.begin(&server.request("/a.php?long")).record().unwrap();
    assert_eq!(program(&server), before);
}

#[test]
fn a_program_that_works_on_for_a_client_that_has_left_is_held_to_the_timeout() {
    let program = r#"use FCGI; my $request = FCGI::Request(); $SIG{PIPE} = 'IGNORE';
        while ($request->Accept >= 0) { print "\r\n", 'x' x 9999999; sleep 99 }"#;
    let server = perl().file("app.pl", program).pool("request_terminate_timeout = 2").start();
    server.begin(&server.request("/a.php")).record().unwrap();
    server.wait_for_log("execution timed out");
}

#[test]
fn a_program_that_cannot_start_fails_the_start() {
    for (command, reason) in [("/bin/false", "exited with code 1"), ("no-such-program", "cannot run no-such-program")] {
        let server = running(command).spawn();
        assert!(!server.wait().success() && server.log().contains(reason), "{}", server.log());
    }
}

#[test]
fn no_program_outlives_its_worker_or_the_master() {
    // With children of its own, php-cgi leaves its worker's process group.
    for builder in [perl(), libfcgi(), php_cgi(), php_cgi().pool("env[PHP_FCGI_CHILDREN] = 2")] {
        let server = builder.start();
        let first = Process::find(program(&server)).unwrap();
        process::signal(server.wait_for_workers("www", 1)[0], Signal::SIGKILL);
        until("the program has gone with its worker", || !first.is_alive());
        program(&server);
        let family = server.processes();
        server.signal(Signal::SIGKILL);
        until("nothing is left", || !family.iter().any(Process::is_alive));
    }
}
