//! Stands in front of the C library's ways to start a subprocess or to exit at once.
//!
//! A worker keeps signals blocked so that none cuts a script's sleep short, and a subprocess would inherit that:
//! `proc_terminate()` would then do nothing. After `fork` a handler unblocks them; these calls run no such handler.

use std::ffi::{c_char, c_int, c_void};

use fpm::sys::signal;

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
