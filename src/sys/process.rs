//! Making, watching and ending processes.

use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
#[cfg(target_os = "linux")]
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, killpg};
use nix::unistd::{ForkResult, Pid};

use super::{Context, fd, signal};

/// Forks, and returns the child's pid in the parent. The caller must have one thread.
pub fn fork() -> io::Result<Option<i32>> {
    // SAFETY: masters and managers have one thread, so the child inherits no held lock.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child.as_raw()),
        ForkResult::Child => None,
    })
}

/// Runs `child` in a new process, which starts with every signal blocked and never returns to the caller's loop.
pub fn spawn(child: impl FnOnce() -> u8) -> io::Result<i32> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let forked = fork();
    if let Ok(None) = forked {
        exit(child());
    }
    mask.thread_set_mask()?;
    Ok(forked?.expect("the child has exited"))
}

/// Like [`spawn`], for a child that keeps none of the parent's descriptors or handlers but stdio and `kept`.
pub fn spawn_clean(kept: &[RawFd], child: impl FnOnce() -> u8) -> io::Result<i32> {
    spawn(|| start_afresh(kept, child))
}

/// Leaves the caller behind for good, with its descriptors and handlers, and runs `rest` in its place.
pub fn start_afresh(kept: &[RawFd], rest: impl FnOnce() -> u8) -> ! {
    signal::reset_all();
    fd::close_others(&mut kept.to_vec());
    exit(rest())
}

/// The exit code of a child that failed to start, as php-fpm's.
pub const FAILED: u8 = 70;

/// The master logs what a manager says on stderr, and gives it as the reason for a failed start.
pub fn fail(reason: &str) -> u8 {
    eprintln!("{reason}");
    FAILED
}

/// Ends the process without running destructors or exit handlers.
pub fn exit(code: u8) -> ! {
    // SAFETY: always allowed.
    unsafe { libc::_exit(code.into()) }
}

/// An executable held open, so that replacing its file does not change what runs.
pub struct Program {
    pub path: PathBuf,
    pub file: File,
}

impl Program {
    pub fn open(path: PathBuf) -> Result<Self, String> {
        let file = File::open(&path).context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path, file })
    }

    pub fn exec(&self, arguments: &[impl AsRef<OsStr>], extra_env: &[String]) -> io::Result<Infallible> {
        let arguments = c_strings(arguments.iter().map(|argument| argument.as_ref().as_bytes().to_vec()))?;
        let inherited = std::env::vars_os().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        let env = c_strings(inherited.chain(extra_env.iter().map(|entry| entry.as_bytes().to_vec())))?;
        #[cfg(not(target_vendor = "apple"))]
        return Ok(nix::unistd::fexecve(&self.file, &arguments, &env)?);
        #[cfg(target_vendor = "apple")]
        return Ok(nix::unistd::execve(&CString::new(self.path.as_os_str().as_bytes())?, &arguments, &env)?);
    }
}

fn c_strings(texts: impl Iterator<Item = Vec<u8>>) -> io::Result<Vec<CString>> {
    texts.map(|text| Ok(CString::new(text)?)).collect()
}

/// Collects one child that has ended, without waiting. nix's `waitpid` loses those that a real-time signal killed.
pub fn reap(or_stopped: bool) -> Option<(i32, ExitStatus)> {
    wait_for(-1, libc::WNOHANG | if or_stopped { libc::WUNTRACED } else { 0 })
}

pub fn wait(pid: i32) -> Option<ExitStatus> {
    wait_for(pid, 0).map(|(_, status)| status)
}

fn wait_for(pid: i32, flags: i32) -> Option<(i32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer.
    let pid = super::retry(|| unsafe { libc::waitpid(pid, &mut status, flags) }).ok().filter(|&pid| pid > 0)?;
    Some((pid, ExitStatus::from_raw(status)))
}

/// `with code 1` or `on signal 11 (SIGSEGV - core dumped)`, as php-fpm words an exit.
pub fn describe_exit(status: ExitStatus) -> String {
    let Some(number) = status.signal() else { return format!("with code {}", status.code().unwrap_or(-1)) };
    let name = Signal::try_from(number).map_or("unknown", Signal::as_str);
    format!("on signal {number} ({name}{})", if status.core_dumped() { " - core dumped" } else { "" })
}

/// Makes orphaned descendants this process's children.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

pub fn signal_when_orphaned(signal: Signal) {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_pdeathsig(signal);
    #[cfg(not(target_os = "linux"))]
    let _ = signal;
}

/// Makes a subprocess get SIGTERM when the thread that starts it ends.
pub fn end_with_parent(command: &mut std::process::Command) {
    let arrange = || {
        signal_when_orphaned(Signal::SIGTERM);
        Ok(())
    };
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, arrange) };
}

/// A process that can be signalled without the risk that its pid has passed to another.
pub struct Process {
    pub pid: i32,
    pidfd: Option<OwnedFd>,
}

impl Process {
    /// For a child of this process that has not been reaped.
    pub fn own_child(pid: i32) -> Self {
        Self { pid, pidfd: None }
    }

    /// For a child that must stay safe to signal after it has been reaped.
    #[cfg(target_os = "linux")]
    pub fn hold(pid: i32) -> io::Result<Self> {
        // SAFETY: a plain system call, whose result is a new descriptor.
        let pidfd =
            unsafe { OwnedFd::from_raw_fd(super::check(libc::syscall(libc::SYS_pidfd_open, pid, 0))? as RawFd) };
        Ok(Self { pid, pidfd: Some(pidfd) })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn hold(pid: i32) -> io::Result<Self> {
        Ok(Self::own_child(pid))
    }

    /// Holds on to `pid` if it really is a child of `parent`.
    #[cfg(target_os = "linux")]
    pub fn child_of(parent: i32, pid: i32) -> io::Result<Self> {
        let process = Self::hold(pid)?;
        // The pidfd's entry gives the pid as /proc numbers it, which differs if that belongs to an outer namespace.
        let seen_as =
            field(&format!("/proc/self/fdinfo/{}", process.pidfd.as_ref().map_or(-1, AsRawFd::as_raw_fd)), "Pid:")?;
        let parent_seen_as = field(&format!("/proc/{seen_as}/status"), "PPid:")?;
        let actual_parent = field(&format!("/proc/{parent_seen_as}/status"), "NSpid:")?;
        // Still being there shows that the pid did not change hands while /proc was read.
        if actual_parent == parent && process.signal(None) { Ok(process) } else { Err(nix::Error::ESRCH.into()) }
    }

    /// Without pidfds the session stands in for the parent: a manager leads one, and only its descendants are in it.
    #[cfg(not(target_os = "linux"))]
    pub fn child_of(parent: i32, pid: i32) -> io::Result<Self> {
        let related = pid > 1 && pid != parent && nix::unistd::getsid(Some(Pid::from_raw(pid)))?.as_raw() == parent;
        if related { Ok(Self { pid, pidfd: None }) } else { Err(nix::Error::ESRCH.into()) }
    }

    pub fn signal(&self, signal: impl Into<Option<Signal>>) -> bool {
        let signal = signal.into();
        match &self.pidfd {
            #[cfg(target_os = "linux")]
            Some(pidfd) => {
                let number = signal.map_or(0, |signal| signal as i32);
                // SAFETY: a plain system call, with no siginfo.
                unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), number, 0, 0) == 0 }
            }
            _ => kill(Pid::from_raw(self.pid), signal).is_ok(),
        }
    }

    /// Signals the process and the group that it leads. The group's number is safe to use while the process exists.
    pub fn signal_group(&self, signal: Signal) {
        if self.signal(None) {
            let _ = killpg(Pid::from_raw(self.pid), signal);
            self.signal(signal);
        }
    }
}

/// The last number on the line of a /proc file that starts with `name`.
#[cfg(target_os = "linux")]
fn field(path: &str, name: &str) -> io::Result<i32> {
    let text = std::fs::read(path)?;
    let line = text.split(|&byte| byte == b'\n').find(|line| line.starts_with(name.as_bytes()));
    let number = line.and_then(|line| str::from_utf8(line).ok()?.split_whitespace().last()?.parse().ok());
    number.ok_or_else(|| nix::Error::ESRCH.into())
}

/// Replaces or extends the environment. The caller must have one thread.
pub fn set_environment(clear: bool, entries: &[(String, String)]) {
    if clear {
        std::env::vars_os().for_each(|(name, _)| remove_variable(name));
    }
    for (name, value) in entries {
        set_variable(name, value);
    }
}

/// The caller must have one thread. Names and values that no environment can hold are passed over.
pub fn set_variable(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
    if let (Ok(name), Ok(value)) = (CString::new(name.as_ref().as_bytes()), CString::new(value.as_ref().as_bytes())) {
        // SAFETY: both are C strings, and no other thread reads the environment.
        unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 1) };
    }
}

/// The caller must have one thread.
pub fn remove_variable(name: impl AsRef<OsStr>) {
    if let Ok(name) = CString::new(name.as_ref().as_bytes()) {
        // SAFETY: it is a C string, and no other thread reads the environment.
        unsafe { libc::unsetenv(name.as_ptr()) };
    }
}
