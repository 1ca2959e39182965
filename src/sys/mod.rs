//! System calls behind safe functions. With the engine, the home of `unsafe`.
#![allow(unsafe_code)]

pub mod cgroup;
pub mod child;
pub mod confine;
#[cfg(target_os = "linux")]
pub mod cpu_limit;
pub mod crash;
pub mod disk;
pub mod environment;
pub mod fd;
pub mod footprint;
pub mod group;
pub mod memory;
pub mod path;
pub mod process;
pub mod published;
#[cfg(target_os = "linux")]
pub mod ready_set;
#[cfg(not(target_os = "linux"))]
#[path = "ready_set_absent.rs"]
pub mod ready_set;
pub mod signal;
pub mod socket;
pub mod thread;
pub mod time;
pub mod title;
pub mod worker_signal;

use std::io;

/// Turns C's -1 into the error in `errno`.
fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Repeats a call that a signal interrupted.
fn retry<T: PartialEq + From<i8>>(mut call: impl FnMut() -> T) -> io::Result<T> {
    loop {
        match check(call()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

pub fn would_block(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

/// The C library's words for an errno, which nix's differ from.
pub fn strerror(code: i32) -> String {
    io::Error::from_raw_os_error(code).to_string().replace(&format!(" (os error {code})"), "")
}

/// An error as php-fpm words it: `Permission denied (13)`.
pub fn describe(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(code) => format!("{} ({code})", strerror(code)),
        None => error.to_string(),
    }
}

/// Adds what was being attempted to an error.
pub trait Context<T> {
    fn context(self, attempt: impl FnOnce() -> String) -> Result<T, String>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, attempt: impl FnOnce() -> String) -> Result<T, String> {
        self.map_err(|error| format!("{}: {}", attempt(), describe(&error.into())))
    }
}
