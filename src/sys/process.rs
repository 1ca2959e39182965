//! Making, watching and ending processes.

use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{ForkResult, Pid};

use super::{Context, fd, signal, thread};

/// Forks, and returns the child's pid in the parent. Panics in a process that has a second thread.
pub fn fork() -> io::Result<Option<i32>> {
    thread::assert_alone();
    // SAFETY: no thread of ours can hold a lock that the child needs. One that a PHP extension has started must bear a
    // fork, as it must under php-fpm.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child.as_raw()),
        ForkResult::Child => None,
    })
}

/// Runs `child` in a new process, which keeps none of the parent's handlers or descriptors but stdio and `kept`.
///
/// # Safety
/// As for [`start_afresh`].
pub unsafe fn spawn_clean(kept: &[RawFd], child: impl FnOnce() -> u8) -> io::Result<i32> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let forked = fork();
    if let Ok(None) = forked {
        // SAFETY: the caller vouches for `child`.
        unsafe { start_afresh(kept, child) };
    }
    mask.thread_set_mask()?;
    Ok(forked?.expect("the child has exited"))
}

/// Leaves the caller behind for good, with its descriptors and handlers, and runs `rest` in its place.
///
/// # Safety
/// Of the descriptors that are open now, `rest` must neither use nor drop any but stdio and `kept`.
pub unsafe fn start_afresh(kept: &[RawFd], rest: impl FnOnce() -> u8) -> ! {
    thread::assert_alone();
    signal::reset_all();
    // SAFETY: this never returns to the owners, and `rest` leaves them alone.
    unsafe { fd::close_others(&mut kept.to_vec()) };
    exit(rest())
}

/// The exit code of a child that failed to start, as php-fpm's.
pub const FAILED: u8 = 70;

/// The master logs what a manager says on stderr, and gives it as the reason for a failed start.
pub fn fail(reason: &str) -> u8 {
    eprintln!("{reason}");
    FAILED
}

/// The same, and exits. The master kills a child whose channel has closed, so the reason must be out before that.
pub fn die(reason: String) -> ! {
    exit(fail(&reason))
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
        let outcome = cfg_select! {
            target_vendor = "apple" => {
                nix::unistd::execve(&CString::new(self.path.as_os_str().as_bytes())?, &arguments, &env)
            }
            _ => nix::unistd::fexecve(&self.file, &arguments, &env),
        };
        outcome.map_err(io::Error::from)
    }
}

/// Whether running it grants capabilities.
#[cfg(target_os = "linux")]
pub fn has_capabilities(program: &File) -> bool {
    use std::os::fd::AsRawFd;
    // SAFETY: with a size of zero it writes nothing.
    unsafe { libc::fgetxattr(program.as_raw_fd(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0) > 0 }
}

#[cfg(not(target_os = "linux"))]
pub fn has_capabilities(_: &File) -> bool {
    false
}

fn c_strings(texts: impl Iterator<Item = Vec<u8>>) -> io::Result<Vec<CString>> {
    texts.map(|text| Ok(CString::new(text)?)).collect()
}

/// Collects one child that has ended, without waiting. nix's `waitpid` loses those that a real-time signal killed.
pub fn reap(or_stopped: bool) -> Option<(i32, ExitStatus)> {
    wait_for(-1, libc::WNOHANG | if or_stopped { libc::WUNTRACED } else { 0 })
}

/// The pid of a child that has ended, which is left to be collected.
pub fn peek_ended() -> Option<i32> {
    peek_children(libc::P_ALL, 0).ok().filter(|&pid| pid > 0)
}

pub(super) fn has_child_in_group(group: Pid) -> bool {
    peek_children(libc::P_PGID, group.as_raw()).is_ok()
}

/// Gives the pid of one that has ended, 0 if all are running, and an error if there are none.
fn peek_children(kind: libc::idtype_t, id: i32) -> io::Result<i32> {
    // SAFETY: zeroes are a valid `siginfo_t`, and the pointer is to a live one.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        super::check(libc::waitid(kind, id as _, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT))?;
        Ok(info.si_pid())
    }
}

pub fn wait(pid: i32) -> Option<ExitStatus> {
    wait_for(pid, 0).map(|(_, status)| status)
}

/// The time includes that of the children that it has waited for.
pub fn wait_with_cpu_time(pid: i32) -> Option<(ExitStatus, Duration)> {
    // SAFETY: zeroes are a valid `rusage`.
    let (mut status, mut usage): (_, libc::rusage) = (0, unsafe { std::mem::zeroed() });
    // SAFETY: the pointers are to live values.
    super::retry(|| unsafe { libc::wait4(pid, &mut status, 0, &mut usage) }).ok()?;
    let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Some((ExitStatus::from_raw(status), span(usage.ru_utime) + span(usage.ru_stime)))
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

/// The kernel's id of the calling thread, where a signal can be sent to one.
pub(super) fn thread_id() -> i32 {
    #[cfg(target_os = "linux")]
    return nix::unistd::gettid().as_raw();
    #[cfg(not(target_os = "linux"))]
    return 0;
}

pub(super) fn is_main_thread() -> bool {
    cfg!(not(target_os = "linux")) || thread_id() == nix::unistd::getpid().as_raw()
}

pub fn signal_when_orphaned(signal: impl Into<Option<Signal>>) {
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
