//! Takes the place of the executable's `main`.

use std::ffi::{c_char, c_int, c_void};

use fpm::protocol::preload;
use fpm::sys::process;

type Main = extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) -> c_int;
type Opaque = *mut c_void;
type StartMain = unsafe extern "C" fn(Main, c_int, Opaque, Opaque, Opaque, Opaque, Opaque) -> c_int;

/// An executable's first instructions pass its `main` to the C library's function of this name.
///
/// # Safety
/// Only they may call it.
#[unsafe(no_mangle)]
unsafe extern "C" fn __libc_start_main(
    _stock_main: Main,
    count: c_int,
    arguments: Opaque,
    init: Opaque,
    fini: Opaque,
    loader_fini: Opaque,
    stack_end: Opaque,
) -> c_int {
    // SAFETY: that is the function's type, and the arguments are passed on as they came.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"__libc_start_main".as_ptr());
        match std::mem::transmute::<Opaque, Option<StartMain>>(next) {
            Some(start) => start(main, count, arguments, init, fini, loader_fini, stack_end),
            None => process::FAILED.into(),
        }
    }
}

extern "C" fn main(_count: c_int, _arguments: *mut *mut c_char, _environment: *mut *mut c_char) -> c_int {
    preload::withdraw();
    // SAFETY: this is the one call, on the main thread.
    fpm::manager::launched(|channel, launch| unsafe { crate::run(channel, launch) }).into()
}
