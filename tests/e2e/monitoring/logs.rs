//! What gets into the logs.

use serde_json::Value;
use testbed::{Server, Signal, until};

use super::{evaluating, lines_with, occupy};
use crate::kinds::Scripted;

const CATCH: &str = "catch_workers_output = yes";

fn say(server: &Server, text: &str) {
    server.eval(&format!("file_put_contents('php://stderr', {text});")).ok();
}

#[test]
fn output_goes_to_the_pools_own_log() {
    let server = evaluating().pool("output.log = {dir}/www.log").start();
    say(&server, "\"mine\\n\"");
    assert!(lines_with(&server, "www.log", "mine", 1)[0].ends_with("said into stderr: \"mine\""));
    assert!(!server.log().contains("mine"));
}

#[test]
fn an_unfinished_line_ends_with_its_request() {
    for buffering in ["yes", "no"] {
        let server = evaluating().global(&format!("log_buffering = {buffering}")).pool(CATCH).start();
        for round in 1..=20 {
            server.eval("file_put_contents('php://stderr', 'un'); usleep(rand(0, 900)); file_put_contents('php://stderr', 'finished');");
            assert!(
                lines_with(&server, "error.log", "said into", round)
                    .iter()
                    .all(|line| line.ends_with(": \"unfinished\""))
            );
        }
    }
}

#[test]
fn log_limit_wraps_as_in_php_fpm() {
    for decorate in ["yes", "no"] {
        let [ours, theirs] = [crate::binary(), testbed::oracle()].map(|binary| {
            let builder = Server::builder(binary).global("log_limit = 600").script("run.php", "eval(getenv('CODE'));");
            let server = builder.pool(&format!("{CATCH}\ndecorate_workers_output = {decorate}")).start();
            say(&server, "str_repeat('@', 2000) . \"\\nend\\n\"");
            lines_with(&server, "error.log", "end", 1);
            let lines = lines_with(&server, "error.log", "@", 1);
            assert_eq!(lines.concat().matches('@').count(), 2000);
            // The last line's length depends on the digits of the pid.
            lines[..lines.len() - 1].iter().map(String::len).collect::<Vec<_>>()
        });
        assert_eq!(ours, theirs);
    }
}

#[test]
fn the_access_log_has_the_replies_that_fpm_gave_itself() {
    let server = evaluating()
        .pool("access.log = {dir}/access.log\naccess.format = \"%m %r%Q%q %s %{milli}w\"")
        .pool("pm.max_queue_time = 1s\nrequest_terminate_timeout = 3s")
        .start();
    let mut stuck = occupy(&server, "stuck");
    assert_eq!([server.get("/run.php?shed").status, stuck.reply().status], [503, 504]);
    let crash = server.code("posix_kill(getmypid(), 11);").param("QUERY_STRING", "crash");
    until("a worker takes the request", || server.send(&crash).status == 502);
    let line = |status: &str| lines_with(&server, "access.log", status, 1).swap_remove(0);
    assert!(line(" 503 ").strip_prefix("GET /run.php?shed 503 ").unwrap().parse::<f64>().unwrap() >= 1000.0);
    assert!(line(" 504 ").starts_with("GET /run.php?token=secret 504 "));
    assert!(line(" 502 ").starts_with("GET /run.php?crash 502 "));
    assert_eq!(lines_with(&server, "access.log", " 504 ", 1).len(), 1);
}

/// Makes a slow request whose every text tries to start a line, and gives each log's lines.
fn logs_of_a_forger(format: &str) -> [Vec<String>; 3] {
    const FORGERY: &str = "x\"\r\nFORGED \x1b[2J";
    let server = evaluating()
        .global(&format!("log.format = {format}"))
        .pool("access.log = {dir}/access.log\naccess.format = \"%m %r %q %u %{HTTP_X}e %f %s\"")
        .pool("slowlog = {dir}/slow.log\nrequest_slowlog_timeout = 1s")
        .pool(CATCH)
        .script(&format!("{FORGERY}.php"), "error_log(strtok(getenv('HTTP_X'), \"\\e\")); eval(getenv('CODE'));")
        .start();
    let request =
        server.request(&format!("/{FORGERY}.php?{FORGERY}")).param("HTTP_AUTHORIZATION", "Basic eApGT1JHRUQ6eA==");
    let request = request.param("HTTP_X", FORGERY).param("CODE", server.expand(&crate::kinds::gate("slow")));
    let mut connection = server.begin(&request);
    lines_with(&server, "slow.log", "FORGED", 1);
    for command in ["status", "trace"] {
        let output = server.run(&[command]).success().stdout;
        assert!(output.contains("FORGED") && !output.contains("\nFORGED") && !output.contains('\x1b'), "{output:?}");
    }
    server.open("slow");
    connection.reply().ok();
    ["error.log", "access.log", "slow.log"]
        .map(|file| (lines_with(&server, file, "FORGED", 1), lines_with(&server, file, "", 1)).1)
}

#[test]
fn request_text_cannot_forge_a_line() {
    for line in logs_of_a_forger("text").concat() {
        assert!(!line.starts_with("FORGED") && !line.contains('\x1b'), "{line:?}");
    }
}

#[test]
fn json_logs_have_one_object_a_line() {
    let parse =
        |lines: Vec<String>| lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let [errors, access, slow] = logs_of_a_forger("json").map(parse);
    assert!(errors.iter().all(|line| line["time"].is_string() && line["message"].is_string()));
    assert!(errors.iter().any(|line| line["pool"] == "www" && line["stream"] == "stderr"));
    assert!(access[0]["status"] == 200 && access[0]["user"] == "x\nFORGED", "{access:?}");
    assert!(slow[0]["pool"] == "www" && slow[0]["complete"].is_boolean(), "{slow:?}");
}

#[test]
fn usr1_reopens_every_log_and_keeps_the_workers() {
    let files = ["error.log", "access.log", "www.log"];
    let server = evaluating().pool("access.log = {dir}/access.log\noutput.log = {dir}/www.log").start();
    let pid = server.eval("echo getmypid();").ok();
    for file in files {
        std::fs::rename(server.path(file), server.path(&format!("{file}.1"))).unwrap();
    }
    // `systemctl kill` sends it to every process.
    server.processes().iter().for_each(|process| testbed::process::signal(process.pid, Signal::SIGUSR1));
    until("the logs are open again", || files.iter().all(|file| server.path(file).exists()));
    say(&server, "getmypid()");
    lines_with(&server, "www.log", &format!("\"{pid}\""), 1);
    lines_with(&server, "access.log", "/run.php", 1);
    server.wait_for_log("re-opened");
}

#[test]
fn log_level_leaves_out_what_is_less_severe() {
    let server = evaluating().global("log_level = warning").pool(CATCH).spawn();
    until("fpm is ready", || server.run(&["ping"]).code == Some(0));
    say(&server, "'a warning'");
    server.wait_for_log("a warning");
    assert!(!server.log().contains("NOTICE"));
}
