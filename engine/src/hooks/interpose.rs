//! Stands in front of the C library's ways to exit at once and to set a timer.

use std::ffi::c_int;

use fpm::sys::{cpu_limit, crash};

/// PHP's `hard_timeout` calls this from a signal handler, and the client should still get its 502.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    crash::say_last_words();
    loop {
        // SAFETY: it is the system call that the C library's `_exit` makes.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

/// PHP's time limit is a whole number of seconds of CPU time. Any other use goes to the kernel as it is.
#[unsafe(no_mangle)]
extern "C" fn setitimer(which: c_int, new: Option<&libc::itimerval>, old: Option<&mut libc::itimerval>) -> c_int {
    if let (libc::ITIMER_PROF, Some(timer), None) = (which, new, &old)
        && (timer.it_interval.tv_sec, timer.it_interval.tv_usec, timer.it_value.tv_usec) == (0, 0, 0)
        && let Ok(seconds) = timer.it_value.tv_sec.try_into()
    {
        cpu_limit::set(seconds);
        return 0;
    }
    let (new, old) =
        (new.map_or(std::ptr::null(), std::ptr::from_ref), old.map_or(std::ptr::null_mut(), std::ptr::from_mut));
    // SAFETY: the arguments are passed on as they came.
    unsafe { libc::syscall(libc::SYS_setitimer, which, new, old) as c_int }
}
