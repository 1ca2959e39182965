//! Keeps a script's signals and the worker's apart.

use std::mem::MaybeUninit;

use fpm::sys::{signal, worker_signal};

/// Gives the mask that the caller must set after its wait.
#[unsafe(no_mangle)]
extern "C" fn rs_shield_from_signals(script_has_handlers: bool, mask: &mut MaybeUninit<libc::sigset_t>) {
    mask.write(*signal::shield_from_outside(script_has_handlers).as_ref());
}

#[unsafe(no_mangle)]
extern "C" fn rs_reset_signals() {
    worker_signal::reset();
}
