//! How an engine gets into PHP's executable, and no further.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::sys::{environment, fd};

const VARIABLE: &str = "LD_PRELOAD";
const FOLDER: &str = "/proc/self/fd/";

/// The engine ignores them. If the loader should leave it out, the stock program reads no settings and ends at once.
pub const HARMLESS_ARGUMENTS: [&str; 2] = ["-n", "-v"];

pub const LEFT_OUT: &str = "the loader has left fpm's engine out of PHP, as it does without /proc, after a change of SELinux \
                            domain or AppArmor profile, and where the real and the effective user differ";

/// Whether this is what the stock program prints first for [`HARMLESS_ARGUMENTS`].
pub fn is_stock_banner(line: &str) -> bool {
    line.starts_with("PHP ") && line.contains(") (built: ")
}

/// Has the next exec load these objects, before any that the operator preloads.
pub fn arrange(objects: [BorrowedFd; 2]) -> io::Result<()> {
    objects.iter().try_for_each(fd::keep_across_exec)?;
    let ours = objects.map(|object| format!("{FOLDER}{}", object.as_raw_fd()));
    let list: Vec<_> = ours.into_iter().chain(std::env::var(VARIABLE)).collect();
    environment::set(VARIABLE, list.join(":"));
    Ok(())
}

/// Closes the objects' descriptors and gives the variable its old value, so that no script or subprocess meets them.
pub fn withdraw() {
    let list = environment::take(VARIABLE).unwrap_or_default();
    let mut entries = list.splitn(3, ':');
    for number in entries.by_ref().take(2).filter_map(|entry| entry.strip_prefix(FOLDER)?.parse().ok()) {
        drop(fd::inherit(number));
    }
    if let Some(operators) = entries.next() {
        environment::set(VARIABLE, operators);
    }
}
