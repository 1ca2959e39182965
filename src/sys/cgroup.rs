//! The kernel's control groups.

use std::fs;
use std::path::{Path, PathBuf};

const MOUNT: &str = "/sys/fs/cgroup";

/// This process's groups, each with the controllers of its hierarchy. Version 2 lists none.
fn memberships(process: &str) -> Vec<(String, PathBuf)> {
    let text = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    lines.map(|(controllers, path)| (controllers.into(), Path::new(MOUNT).join(controllers).join(path))).collect()
}

/// The lowest of the limits on this process's group and those above it, in bytes.
pub fn memory_limit() -> Option<u64> {
    let groups = memberships("self");
    let files = groups.iter().flat_map(|(controllers, group)| {
        let name = if controllers.is_empty() { "memory.max" } else { "memory.limit_in_bytes" };
        group.ancestors().take_while(|group| group.starts_with(MOUNT)).map(move |group| group.join(name))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}
