//! Descriptors: waiting on one, moving them about, and their limit.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
pub use nix::poll::PollFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::time::{Moment, millis};
use super::{check, retry};

static HAS_KEPT_ANY: AtomicBool = AtomicBool::new(false);

/// Waits for one of `wanted`, a hang-up or an error, and says whether one came in time.
pub fn wait(fd: impl AsFd, wanted: PollFlags, timeout: Option<Duration>) -> bool {
    let mut entry = [libc::pollfd { fd: fd.as_fd().as_raw_fd(), events: wanted.bits(), revents: 0 }];
    let deadline = timeout.map(|span| Moment::now() + span);
    loop {
        match poll(&mut entry, deadline.map(|deadline| deadline - Moment::now())) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return !matches!(result, Ok(0)),
        }
    }
}

pub fn is_readable(fd: impl AsFd) -> bool {
    wait(fd, PollFlags::POLLIN, Some(Duration::ZERO))
}

/// Whether a pipe holds bytes. Either end can ask.
pub fn has_unread(pipe: impl AsFd) -> bool {
    let mut count: libc::c_int = 0;
    // SAFETY: FIONREAD writes one int.
    unsafe { libc::ioctl(pipe.as_fd().as_raw_fd(), libc::FIONREAD, &mut count) };
    count > 0
}

pub fn poll(entries: &mut [libc::pollfd], timeout: Option<Duration>) -> io::Result<usize> {
    // SAFETY: the pointer and length describe one live slice.
    check(unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, millis(timeout)) }).map(|count| count as usize)
}

/// Takes ownership of a descriptor that was left open for this program at exec.
pub fn inherit(number: RawFd) -> io::Result<OwnedFd> {
    assert!(!HAS_KEPT_ANY.load(SeqCst), "a descriptor that has an owner could be taken for an inherited one");
    // SAFETY: these calls only read and set a flag. What has an owner is close-on-exec, so this has none until now.
    unsafe {
        if number <= libc::STDERR_FILENO || check(libc::fcntl(number, libc::F_GETFD))? & libc::FD_CLOEXEC != 0 {
            return Err(nix::Error::EBADF.into());
        }
        check(libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(number))
    }
}

/// A copy of whatever has this number, as opening `/dev/fd/N` gives on BSD.
pub fn copy_of(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the original stays as it is, and the kernel has just made the copy.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3))?)) }
}

/// After this, [`inherit`] panics.
pub fn keep_across_exec(fd: impl AsFd) -> io::Result<()> {
    HAS_KEPT_ANY.store(true, SeqCst);
    fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Ok(())
}

pub fn set_nonblocking(fd: impl AsFd) -> io::Result<()> {
    let flags = OFlag::from_bits_retain(fcntl(&fd, FcntlArg::F_GETFL)?);
    fcntl(&fd, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    Ok(())
}

/// Makes the number of `target` refer to what `source` refers to.
pub fn replace(target: impl AsFd, source: impl AsFd) -> io::Result<()> {
    let (from, to) = (source.as_fd().as_raw_fd(), target.as_fd().as_raw_fd());
    // SAFETY: both are open, and `target` stays open.
    retry(|| unsafe { libc::dup2(from, to) })?;
    if to > libc::STDERR_FILENO {
        fcntl(target, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok(())
}

/// A copy whose number is at least `floor`.
pub fn copy_above(fd: impl AsFd, floor: RawFd) -> io::Result<OwnedFd> {
    let number = fcntl(fd, FcntlArg::F_DUPFD_CLOEXEC(floor))?;
    // SAFETY: the kernel has just made it.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

pub fn null() -> io::Result<OwnedFd> {
    Ok(File::options().read(true).write(true).open("/dev/null")?.into())
}

/// The soft and hard limits on open descriptors.
pub fn limits() -> (u64, u64) {
    getrlimit(Resource::RLIMIT_NOFILE).expect("the resource exists")
}

pub fn set_limits(soft: u64, hard: u64) -> io::Result<()> {
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?)
}

/// Closes everything above stderr but `kept`.
///
/// # Safety
/// The owners of the others must never use or drop them again.
pub(super) unsafe fn close_others(kept: &mut [RawFd]) {
    kept.sort_unstable();
    let mut first = libc::STDERR_FILENO + 1;
    for &number in kept.iter().chain(&[RawFd::MAX]) {
        if number > first {
            // SAFETY: none of these is kept.
            unsafe { close_range(first, number - 1) };
        }
        first = first.max(number.saturating_add(1));
    }
}

/// # Safety
/// As for [`close_others`].
unsafe fn close_range(first: RawFd, last: RawFd) {
    #[cfg(target_os = "linux")]
    // SAFETY: the caller vouches for the range.
    if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0 {
        return;
    }
    for number in first..=last.min(limits().0.try_into().unwrap_or(1 << 20)) {
        // SAFETY: the caller vouches for the range.
        unsafe { libc::close(number) };
    }
}

/// Changes an epoll set's entry for a descriptor that its table knows by number alone. That number is also the data.
#[cfg(target_os = "linux")]
pub fn change_epoll(epoll: impl AsFd, operation: i32, number: RawFd, events: i32) -> io::Result<()> {
    let mut event = libc::epoll_event { events: events as u32, u64: number as u64 };
    // SAFETY: the pointer is to a live value, and the descriptor stays as it is.
    check(unsafe { libc::epoll_ctl(epoll.as_fd().as_raw_fd(), operation, number, &mut event) }).map(drop)
}
