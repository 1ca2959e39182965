//! A running fpm, or anything else that takes php-fpm's flags.

mod builder;

use std::ops::Deref;
use std::path::PathBuf;
use std::process::ExitStatus;

pub use builder::ServerBuilder;

use crate::process::{self, Daemon, Outcome, Process};
use crate::{Address, Connection, Reply, Request, Scratch, Signal, until, until_some};

const READY: &str = "ready to handle connections";

/// Dereferences to its [`Scratch`] folder.
pub struct Server {
    // Declared first, so that the processes go before their folder.
    daemon: Daemon,
    earlier_runs: Vec<Daemon>,
    setup: ServerBuilder,
}

impl Server {
    pub fn builder(binary: impl Into<PathBuf>) -> ServerBuilder {
        ServerBuilder::new(binary.into())
    }

    fn spawn(setup: ServerBuilder) -> Self {
        let daemon = Daemon::spawn(&mut setup.start_command(), setup.scratch.path("output.log"));
        Self { daemon, earlier_runs: Vec::new(), setup }
    }

    fn times_ready(&self) -> usize {
        self.log().matches(READY).count().max(self.output().matches(READY).count())
    }

    #[track_caller]
    fn wait_until_ready(&self, times_before: usize) {
        self.daemon.wait_until("the server is ready", || self.times_ready() > times_before);
        self.daemon.remember(self.pid());
    }

    /// Starts the server anew in the same folder. What is left of the last run stays until the drop.
    #[track_caller]
    pub fn start_again(&mut self) {
        let times_before = self.times_ready();
        let next = Daemon::spawn(&mut self.setup.start_command(), self.path("output.log"));
        self.earlier_runs.push(std::mem::replace(&mut self.daemon, next));
        self.wait_until_ready(times_before);
    }

    /// The master: the process that was started or, once that has daemonized, the one in the pid file.
    pub fn pid(&self) -> u32 {
        let launcher_left = self.daemon.exit_status().is_some();
        let recorded = self.read("fpm.pid").trim().parse().ok();
        recorded.filter(|&pid| launcher_left && self.is_master(pid)).unwrap_or(self.daemon.pid())
    }

    /// A pid file may be stale or come from another pid namespace, but a master's title names its configuration.
    fn is_master(&self, pid: u32) -> bool {
        Process::find(pid).is_some_and(|process| process.title().contains(self.dir().to_str().unwrap()))
    }

    /// The master and everything below it.
    pub fn processes(&self) -> Vec<Process> {
        process::tree(self.pid())
    }

    /// The pids of a pool's workers, found by their titles.
    pub fn workers(&self, pool: &str) -> Vec<u32> {
        let ending = format!(": pool {pool}");
        self.processes().iter().filter(|process| process.title().ends_with(&ending)).map(|worker| worker.pid).collect()
    }

    #[track_caller]
    pub fn wait_for_workers(&self, pool: &str, count: usize) -> Vec<u32> {
        let what = format!("pool {pool} has {count} workers");
        until_some(&what, || Some(self.workers(pool)).filter(|workers| workers.len() == count))
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.daemon.remember(self.pid());
        process::signal(self.pid(), signal);
    }

    /// Waits for the process that was started to exit.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        self.daemon.wait()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.daemon.exit_status()
    }

    /// Sends USR2 and waits for the server to be ready once more.
    #[track_caller]
    pub fn reload(&self) {
        let times_before = self.times_ready();
        self.signal(Signal::SIGUSR2);
        self.wait_until_ready(times_before);
    }

    /// Replaces the pools in the configuration file (all of it, if it was verbatim) without telling the server.
    pub fn reconfigure(&mut self, pools: &str) {
        self.setup.pools = format!("{pools}\n");
        self.setup.write_config();
    }

    /// Appends lines to the configuration file without telling the server.
    pub fn append_config(&mut self, lines: &str) {
        self.reconfigure(&format!("{}{lines}", self.setup.pools));
    }

    /// Runs a command such as `["reload", "www"]` against this server: `-y CONFIG` is appended.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.daemon.remember(self.pid());
        process::run(&mut self.setup.command(&[], arguments.iter().copied().chain(["-y", "{config}"])))
    }

    /// The error log.
    pub fn log(&self) -> String {
        self.read("error.log")
    }

    /// What the server wrote to stdout and stderr.
    pub fn output(&self) -> String {
        self.read("output.log")
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        until(&format!("the log has {text:?}"), || self.log().contains(text));
    }

    /// Writes `<?php CODE` to a file below the document root.
    pub fn script(&self, name: &str, code: &str) {
        self.write(&format!("www/{name}"), self.expand(&format!("<?php {code}")));
    }

    /// Replaces the placeholders that [`ServerBuilder`] lists.
    pub fn expand(&self, text: &str) -> String {
        self.setup.expand(text)
    }

    pub fn root(&self) -> PathBuf {
        self.path("www")
    }

    pub fn config(&self) -> PathBuf {
        self.path(&self.setup.config_name)
    }

    /// What `{listen}` stands for.
    pub fn address(&self) -> &Address {
        &self.setup.address
    }

    /// What `{port}` stands for.
    pub fn port(&self) -> u16 {
        self.setup.port
    }

    /// A unix socket in the scratch folder, for a further pool.
    pub fn socket(&self, name: &str) -> Address {
        Address::Unix(self.path(name))
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        Connection::open(self.address()).unwrap()
    }

    /// A GET of `target` below the document root, not yet sent.
    pub fn request(&self, target: &str) -> Request {
        Request::get(&self.root(), target)
    }

    #[track_caller]
    pub fn send(&self, request: &Request) -> Reply {
        self.connect().request(request)
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Reply {
        self.send(&self.request(target))
    }
}

impl Deref for Server {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.setup.scratch
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let master = self.pid();
        if self.is_master(master) {
            self.daemon.remember(master);
        }
        process::show_on_failure(&self.path("error.log"));
    }
}
