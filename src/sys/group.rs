//! The process group that holds the subprocesses of a worker's current request, and no others.
//!
//! The worker is a member but not the leader, because a leader cannot call `setsid()`, and cannot leave.

use std::io;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid, getpgrp, getsid, setpgid};

use super::process;

const SELF: Pid = Pid::from_raw(0);

pub struct RequestGroup {
    id: Option<Pid>,
    /// The page faults of all children that had been collected when the group was made. Each child adds some.
    child_faults: i64,
    is_suspect: bool,
}

impl RequestGroup {
    /// Moves this process to a new group. Failing that, it goes to its session's own, which is never signalled.
    pub fn enter() -> Self {
        let id = join_new_group().ok();
        if id.is_none() {
            let _ = getsid(None).and_then(|session| setpgid(SELF, session));
        }
        Self { id, child_faults: child_faults(), is_suspect: false }
    }

    /// Children that the kernel collects, because SIGCHLD is ignored, leave no trace.
    pub fn suspect_use(&mut self) {
        self.is_suspect = true;
    }

    /// Leaves behind whatever has been started in the group, so that nothing that befalls this process harms it.
    pub fn leave_if_used(&mut self) {
        let is_used = |id| getpgrp() != id || process::has_child_in_group(id);
        if self.is_suspect || self.child_faults != child_faults() || self.id.is_some_and(is_used) {
            *self = Self::enter();
        }
    }
}

/// Signals the group of a worker, which must be alive or not yet collected.
pub fn signal_group_of(worker: i32, signal: Signal) {
    let worker = Some(Pid::from_raw(worker));
    if let (Ok(group), Ok(session)) = (getpgid(worker), getsid(worker))
        && group != session
        && group.as_raw() > 1
    {
        let _ = killpg(group, signal);
    }
}

fn child_faults() -> i64 {
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or(0, |usage| usage.minor_page_faults())
}

/// Only a new process can found a group, and the group outlives its founder.
fn join_new_group() -> io::Result<Pid> {
    let founder = Pid::from_raw(spawn_founder()?);
    let _ = setpgid(founder, founder);
    let joined = setpgid(SELF, founder);
    #[cfg(target_os = "linux")]
    let _ = nix::sys::wait::waitpid(founder, Some(nix::sys::wait::WaitPidFlag::__WCLONE));
    #[cfg(not(target_os = "linux"))]
    process::wait(founder.as_raw());
    Ok(joined.map(|()| founder)?)
}

/// Shares the memory, which makes it cheap whatever the worker's size, and runs no extension's fork handlers.
#[cfg(target_os = "linux")]
fn spawn_founder() -> io::Result<i32> {
    use nix::sys::signal::{SigSet, SigmaskHow};

    extern "C" fn found_group(_: *mut std::ffi::c_void) -> i32 {
        setpgid(SELF, SELF).is_err().into()
    }

    let mut stack = [0_u128; 1024];
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // Without SIGCHLD, so that it waits to be collected whatever a script has done to that signal.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK;
    // SAFETY: this thread waits while the child makes one system call on its own stack, with no signal to handle.
    let founder = unsafe { libc::clone(found_group, stack.as_mut_ptr_range().end.cast(), flags, std::ptr::null_mut()) };
    let founder = super::check(founder);
    mask.thread_set_mask()?;
    founder
}

#[cfg(not(target_os = "linux"))]
fn spawn_founder() -> io::Result<i32> {
    // SAFETY: the child makes two system calls.
    match unsafe { nix::unistd::fork() }? {
        nix::unistd::ForkResult::Parent { child } => Ok(child.as_raw()),
        nix::unistd::ForkResult::Child => process::exit(setpgid(SELF, SELF).is_err().into()),
    }
}
