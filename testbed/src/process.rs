//! Running programs, looking at process trees through /proc, and leaving none behind.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Scratch, until, until_some};

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    /// The letter that `ps` shows.
    pub state: char,
    pub nice: i32,
    /// In clock ticks since boot. It tells this process from a later one with the same pid.
    pub started: u64,
}

impl Process {
    pub fn find(pid: u32) -> Option<Self> {
        let stat = proc_file(pid, "stat");
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (state, parent) = (fields[0].parse().ok()?, fields[1].parse().ok()?);
        Some(Self { pid, parent, state, nice: fields[16].parse().ok()?, started: fields[19].parse().ok()? })
    }

    pub fn is_alive(&self) -> bool {
        Self::find(self.pid).is_some_and(|now| now.started == self.started && !matches!(now.state, 'Z' | 'X'))
    }

    /// What `ps` shows as the command.
    pub fn title(&self) -> String {
        proc_file(self.pid, "cmdline").replace('\0', " ").trim_end().into()
    }
}

/// The text of `/proc/PID/NAME`, which is empty once the process is gone.
pub fn proc_file(pid: u32, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into()
}

/// A field of `/proc/PID/status`, such as `Uid` or `VmRSS`.
pub fn status_field(pid: u32, name: &str) -> Option<String> {
    proc_file(pid, "status").lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}

/// What the process's descriptors refer to.
pub fn open_files(pid: u32) -> Vec<PathBuf> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| fs::read_link(entry.path()).ok()).collect()
}

pub fn is_alive(pid: u32) -> bool {
    Process::find(pid).is_some_and(|process| process.is_alive())
}

/// `root` and its living descendants, parents first.
pub fn tree(root: u32) -> Vec<Process> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let mut others: Vec<_> = pids.filter_map(Process::find).filter(|process| process.state != 'Z').collect();
    let mut family: Vec<_> = others.extract_if(.., |process| process.pid == root).collect();
    let mut visited = 0;
    while let Some(parent) = family.get(visited).map(|process| process.pid) {
        family.extend(others.extract_if(.., |process| process.parent == parent));
        visited += 1;
    }
    family
}

#[track_caller]
pub fn signal(pid: u32, signal: Signal) {
    assert!(send(pid, signal), "no process {pid} to send {signal} to");
}

fn send(pid: u32, signal: Signal) -> bool {
    pid > 1 && kill(Pid::from_raw(pid as i32), signal).is_ok()
}

/// Stops the whole tree before killing it, because a supervisor would replace its children meanwhile.
pub fn kill_tree(root: u32) {
    let mut stopped: Vec<Process> = Vec::new();
    loop {
        let mut found = tree(root);
        found.retain(|process| stopped.iter().all(|known| known.pid != process.pid));
        if found.is_empty() {
            break;
        }
        found.iter().for_each(|process| _ = send(process.pid, Signal::SIGSTOP));
        stopped.append(&mut found);
    }
    stopped.retain(|process| send(process.pid, Signal::SIGKILL));
    until("the killed processes are gone", || !stopped.iter().any(Process::is_alive));
}

/// A command that also finds programs in the sbin folders, and does not talk to the service manager of the test run.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin");
    command.env_remove("NOTIFY_SOCKET").stdin(Stdio::null());
    command
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// `None` after death by a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }
}

/// Runs a command to its end. Its output goes to files, which a daemon that it leaves may keep open.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    let scratch = Scratch::default();
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| append_to(&scratch.path(name)));
    let daemon = Daemon::adopt(command.stdout(stdout).stderr(stderr), scratch.path("stderr"));
    Outcome { code: daemon.wait().code(), stdout: scratch.read("stdout"), stderr: scratch.read("stderr") }
}

fn append_to(path: &Path) -> File {
    File::options().create(true).append(true).open(path).unwrap()
}

/// A running program. Dropping it kills its whole tree, and prints its output if the test is failing.
pub struct Daemon {
    child: Mutex<Child>,
    /// Members of the tree that may have lost their parent since.
    seen: Mutex<Vec<Process>>,
    output: PathBuf,
}

impl Daemon {
    /// Starts the command with stdout and stderr appended to the file `output`.
    #[track_caller]
    pub fn spawn(command: &mut Command, output: PathBuf) -> Self {
        Self::adopt(command.stdout(append_to(&output)).stderr(append_to(&output)), output)
    }

    /// Starts the command with the stdout and stderr that it has; `output` is the file to show on failure.
    #[track_caller]
    pub fn adopt(command: &mut Command, output: PathBuf) -> Self {
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { seen: Mutex::new(Process::find(child.id()).into_iter().collect()), child: Mutex::new(child), output }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// Has the present tree of `root` killed on drop, even if it is no longer below this program by then.
    pub fn remember(&self, root: u32) {
        let mut seen = self.seen.lock().unwrap();
        seen.extend(tree(root));
        seen.sort_by_key(|process| (process.started, process.pid));
        seen.dedup_by_key(|process| (process.started, process.pid));
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        until_some("the program exits", || self.exit_status())
    }

    /// Waits for `ready`, and fails at once if the program fails first.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut ready: impl FnMut() -> bool) {
        until(what, || {
            let failure = self.exit_status().filter(|status| !status.success());
            assert!(failure.is_none(), "the program ended before {what}: {failure:?}");
            ready()
        });
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        for process in self.seen.get_mut().unwrap().iter().filter(|process| process.is_alive()) {
            kill_tree(process.pid);
        }
        self.exit_status();
        show_on_failure(&self.output);
    }
}

/// Prints the end of a log if the test is failing.
pub fn show_on_failure(log: &Path) {
    if thread::panicking()
        && let Ok(text) = fs::read(log)
        && !text.is_empty()
    {
        eprintln!("--- {}\n{}", log.display(), String::from_utf8_lossy(&text[text.len().saturating_sub(8000)..]));
    }
}
