//! Changes to this process's environment. Each panics once a second thread could be reading it.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use super::thread;

/// The values that the process was started with are gone from its memory too, if it has set its title.
pub fn clear() {
    super::title::erase_first_environment();
    std::env::vars_os().for_each(|(name, _)| remove(name));
}

/// Names and values that no environment can hold are passed over.
pub fn set(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
    thread::assert_alone();
    if let (Ok(name), Ok(value)) = (CString::new(name.as_ref().as_bytes()), CString::new(value.as_ref().as_bytes())) {
        // SAFETY: both are C strings, and no other thread of ours reads the environment.
        unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 1) };
    }
}

pub fn remove(name: impl AsRef<OsStr>) {
    thread::assert_alone();
    if let Ok(name) = CString::new(name.as_ref().as_bytes()) {
        // SAFETY: it is a C string, and no other thread of ours reads the environment.
        unsafe { libc::unsetenv(name.as_ptr()) };
    }
}

pub fn take(name: &str) -> Option<String> {
    let value = std::env::var(name).ok();
    remove(name);
    value
}
