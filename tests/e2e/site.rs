//! A site whose requests a test can hold open, and traffic that checks every reply.

use std::collections::HashSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use testbed::process::{self, Process};
use testbed::{Address, Connection, Nginx, Reply, Request, Scratch, Server, ServerBuilder, until, until_some};

use crate::fpm;

/// Leaves its pid in `tmp/GATE.pid`, waits for `tmp/GATE.open`, and leaves `tmp/GATE.done`.
pub const HOLD: &str = r#"
    $gate = dirname(__DIR__) . "/tmp/$_GET[gate]";
    if (isset($_GET['finish'])) fastcgi_finish_request();
    if (isset($_GET['flush'])) { echo 'begun'; while (@ob_end_flush()); flush(); }
    file_put_contents("$gate.pid", getmypid());
    while (!file_exists("$gate.open")) usleep(5000);
    touch("$gate.done");
    echo 'released';"#;
const ONCE: &str = r#"
    $body = file_get_contents('php://input');
    file_put_contents('{dir}/tmp/ran', "$body\n", FILE_APPEND);
    echo $body;"#;
/// With these lines in a pool, its PHP waits to start while `tmp/slow` exists, and fails to if `tmp/broken` does.
pub const PRELOAD: &str = "php_admin_value[opcache.preload] = {dir}/preload.php";
const PRELOAD_SCRIPT: &str = r#"<?php
    if (file_exists('{dir}/tmp/broken')) throw new Exception('a broken preload');
    while (file_exists('{dir}/tmp/slow')) { touch('{dir}/tmp/starting'); usleep(5000); }"#;

pub fn with_site(builder: ServerBuilder) -> ServerBuilder {
    let builder = builder.script("pid.php", "echo getmypid();").script("hold.php", HOLD).script("once.php", ONCE);
    builder.file("preload.php", PRELOAD_SCRIPT)
}

pub fn site() -> ServerBuilder {
    with_site(fpm())
}

/// An INI pool of one static worker on `{dir}/NAME.sock`, unless `lines` say otherwise.
pub fn pool(name: &str, lines: &str) -> String {
    format!("[{name}]\n{{identity}}\nlisten = {{dir}}/{name}.sock\npm = static\npm.max_children = 1\n{lines}\n")
}

/// Lines that keep a pool from sharing a manager with pools of another `number`.
pub fn tenant(number: u32) -> String {
    format!("rlimit_files = {}", 1024 - number)
}

pub fn gate_request(root: &Path, options: &str) -> (String, Request) {
    static GATES: AtomicUsize = AtomicUsize::new(0);
    let gate = GATES.fetch_add(1, SeqCst);
    (format!("tmp/{gate}"), Request::get(root, &format!("/hold.php?gate={gate}&{options}")).keep_alive())
}

/// A request that is running, and stays so until it is released.
pub struct Held {
    pub connection: Connection,
    pub worker: u32,
    gate: String,
}

impl Held {
    #[track_caller]
    pub fn new(files: &Scratch, mut connection: Connection, (gate, request): (String, Request)) -> Self {
        connection.send(&request);
        let worker = until_some("the script runs", || files.read(&format!("{gate}.pid")).parse().ok());
        Self { connection, worker, gate }
    }

    /// Lets the script go on, and waits for it to reach its end.
    #[track_caller]
    pub fn open_gate(&self, files: &Scratch) {
        files.write(&format!("{}.open", self.gate), "");
        until("the script ends", || files.path(&format!("{}.done", self.gate)).exists());
    }

    /// Checks that the request ends well, and gives its connection.
    #[track_caller]
    pub fn release(mut self, files: &Scratch) -> Connection {
        files.write(&format!("{}.open", self.gate), "");
        assert_eq!(self.connection.reply().ok(), "released");
        self.connection
    }
}

pub trait Site {
    /// `options` is `finish` to call `fastcgi_finish_request()` first, or `flush` to send some output first.
    fn hold_on(&self, connection: Connection, options: &str) -> Held;
    fn hold(&self) -> Held;
    fn connect_to(&self, pool: &str) -> Connection;
    /// The pid of the worker that answers a request on this connection, which is kept.
    fn worker_on(&self, connection: &mut Connection) -> u32;
    fn worker_of(&self, pool: &str) -> u32;
    /// A connection that has been used, and that every worker may take.
    fn kept(&self) -> Connection;
    /// Sends a request to a first pool that is full, and waits for it to be in the queue.
    fn queue_on(&self, connection: Connection, target: &str) -> Connection;
    fn queue(&self) -> Connection;
    fn status(&self) -> Value;
    fn managers(&self) -> Vec<u32>;
    fn templates(&self) -> Vec<u32>;
}

impl Site for Server {
    fn hold_on(&self, connection: Connection, options: &str) -> Held {
        Held::new(self, connection, gate_request(&self.root(), options))
    }

    fn hold(&self) -> Held {
        self.hold_on(self.connect(), "")
    }

    fn connect_to(&self, pool: &str) -> Connection {
        Connection::open(&self.socket(&format!("{pool}.sock"))).unwrap()
    }

    #[track_caller]
    fn worker_on(&self, connection: &mut Connection) -> u32 {
        pid_in(&connection.request(&self.request("/pid.php").keep_alive()))
    }

    #[track_caller]
    fn worker_of(&self, pool: &str) -> u32 {
        self.worker_on(&mut self.connect_to(pool))
    }

    fn kept(&self) -> Connection {
        let mut connection = self.connect();
        self.worker_on(&mut connection);
        // The worker that accepted it keeps it to itself for two milliseconds.
        thread::sleep(Duration::from_millis(10));
        connection
    }

    fn queue_on(&self, mut connection: Connection, target: &str) -> Connection {
        let length = || self.status()["pools"][0]["queue"].as_u64();
        let before = length();
        connection.send(&self.request(target).keep_alive());
        until("the request is queued", || length() > before);
        connection
    }

    fn queue(&self) -> Connection {
        self.queue_on(self.connect(), "/pid.php")
    }

    fn status(&self) -> Value {
        serde_json::from_str(&self.run(&["status", "--json"]).success().stdout).unwrap()
    }

    fn managers(&self) -> Vec<u32> {
        titled(self, ": manager of ")
    }

    fn templates(&self) -> Vec<u32> {
        titled(self, ": template from ")
    }
}

fn titled(server: &Server, words: &str) -> Vec<u32> {
    server.processes().iter().filter(|process| process.title().contains(words)).map(|process| process.pid).collect()
}

#[track_caller]
pub fn pid_in(reply: &Reply) -> u32 {
    reply.ok().parse().unwrap()
}

#[track_caller]
pub fn wait_until_gone(pid: u32) {
    until(&format!("process {pid} is gone"), || !process::is_alive(pid));
}

#[track_caller]
pub fn wait_until_refused(address: &Address) {
    until("connections are refused", || address.connect().is_err());
}

pub fn parent_of(pid: u32) -> u32 {
    Process::find(pid).unwrap().parent
}

/// A field of `/proc/PID/status` that is in kilobytes.
pub fn kilobytes(pid: u32, field: &str) -> u64 {
    process::status_field(pid, field).unwrap().trim_end_matches(" kB").parse().unwrap()
}

/// Fails if the server's processes use a third of a core for a second.
#[track_caller]
pub fn assert_not_spinning(server: &Server) {
    let processes = server.processes();
    let ticks_of = |process: &Process| {
        let stat = process::proc_file(process.pid, "stat");
        let times = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(4);
        times.map(|ticks| ticks.parse::<i64>().unwrap()).sum::<i64>()
    };
    let before: i64 = processes.iter().map(ticks_of).sum();
    thread::sleep(Duration::from_secs(1));
    let used = processes.iter().map(ticks_of).sum::<i64>() - before;
    assert!(used < 33, "{used} hundredths of a second of CPU in one second");
}

#[track_caller]
pub fn assert_fails(outcome: testbed::Outcome, code: i32, reason: &str) {
    assert!(outcome.code == Some(code) && outcome.stderr.contains(reason), "no {code} with {reason:?}: {outcome:#?}");
}

/// Runs `action` amid POSTs through nginx, with and without keep-alive, and checks that each ran exactly once.
/// `action` gets a function that waits for more of them to be answered.
pub fn under_load(server: &Server, action: impl FnOnce(&dyn Fn())) {
    let fronts = [0, 4].map(|kept| Nginx::builder(server).keep_alive(kept).start());
    let (sent, done) = (AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let post = |nginx: &Nginx| {
            while !done.load(SeqCst) {
                let body = sent.fetch_add(1, SeqCst).to_string();
                assert_eq!(nginx.post("/once.php", "text/plain", &body).ok(), body);
                thread::sleep(Duration::from_millis(1));
            }
        };
        let clients: Vec<_> = fronts.iter().cycle().take(6).map(|nginx| scope.spawn(move || post(nginx))).collect();
        let more_traffic = || {
            let goal = sent.load(SeqCst) + 30;
            until("there is more traffic", || {
                assert!(!clients.iter().any(|client| client.is_finished()), "a request failed");
                sent.load(SeqCst) >= goal
            });
        };
        let _stop = SetOnDrop(&done);
        more_traffic();
        action(&more_traffic);
        more_traffic();
    });
    let ran = server.read("tmp/ran");
    let sent = sent.into_inner();
    assert_eq!((ran.lines().count(), ran.lines().collect::<HashSet<_>>().len()), (sent, sent));
}

/// Ends the threads that watch the flag, even if the test fails.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// For a process that may have ended by now.
pub fn signal_if_there(pid: u32, signal: testbed::Signal) {
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal);
}
