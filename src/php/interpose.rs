//! Stands in front of the C library's ways to start a subprocess, to exit at once and to set a timer.
//!
//! A worker keeps signals blocked so that none cuts a script's sleep short, and a subprocess would inherit that:
//! `proc_terminate()` would then do nothing. After `fork` a handler unblocks them; these calls run no such handler.

use std::ffi::{c_char, c_int, c_void};

use fpm::sys::{cpu_limit, signal};

macro_rules! interpose {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            type Real = unsafe extern "C" fn($($kind),*) -> $result;
            let name = concat!(stringify!($name), "\0").as_ptr().cast();
            // SAFETY: the next definition of the name is the C library's, which has this signature.
            let call = || unsafe { std::mem::transmute::<Any, Real>(libc::dlsym(libc::RTLD_NEXT, name))($($argument),*) };
            signal::with_none_blocked(call)
        }
    )*};
}

type Any = *mut c_void;

interpose! {
    fn popen(command: *const c_char, mode: *const c_char) -> Any;
    fn system(command: *const c_char) -> c_int;
    fn posix_spawn(pid: Any, path: Any, actions: Any, attributes: Any, argv: Any, env: Any) -> c_int;
    fn posix_spawnp(pid: Any, file: Any, actions: Any, attributes: Any, argv: Any, env: Any) -> c_int;
}

/// PHP's `hard_timeout` calls this from a signal handler, and the client should still get its 502.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    signal::say_last_words();
    loop {
        // SAFETY: it is the system call that the C library's `_exit` makes.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

/// PHP's time limit is a whole number of seconds of CPU time. Any other use goes to the kernel as it is.
#[unsafe(no_mangle)]
extern "C" fn setitimer(which: c_int, new: Option<&libc::itimerval>, old: *mut libc::itimerval) -> c_int {
    let is_limit = |timer: &&libc::itimerval| {
        let is_whole = (timer.it_interval.tv_sec, timer.it_interval.tv_usec, timer.it_value.tv_usec) == (0, 0, 0);
        which == libc::ITIMER_PROF && old.is_null() && is_whole
    };
    match new.filter(is_limit).and_then(|timer| timer.it_value.tv_sec.try_into().ok()) {
        Some(seconds) => {
            cpu_limit::set(seconds);
            0
        }
        // SAFETY: the arguments are passed on as they came.
        None => unsafe {
            libc::syscall(libc::SYS_setitimer, which, new.map_or(std::ptr::null(), std::ptr::from_ref), old) as c_int
        },
    }
}
