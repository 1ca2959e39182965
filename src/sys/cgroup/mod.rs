//! The kernel's control groups.

mod delegation;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

pub use self::delegation::Delegation;
use super::memory::Room;

const MOUNT: &str = "/sys/fs/cgroup";

/// One of version 2, by its folder.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    pub fn children(&self) -> Vec<Self> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| Self(it.path())).collect()
    }

    pub fn exists(&self) -> bool {
        self.0.is_dir()
    }

    /// It may be there already.
    pub fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.0)
    }

    fn read(&self, file: &str) -> io::Result<String> {
        fs::read_to_string(self.0.join(file))
    }

    pub fn write(&self, file: &str, value: &str) -> io::Result<()> {
        fs::File::options().write(true).open(self.0.join(file))?.write_all(value.as_bytes())
    }

    /// Of a file that holds just that.
    pub fn number(&self, file: &str) -> Option<u64> {
        self.read(file).ok()?.trim().parse().ok()
    }

    /// Of a file that has a name and a number on each line.
    pub fn figures<const N: usize>(&self, file: &str, names: [&str; N]) -> [Option<u64>; N] {
        let text = self.read(file).unwrap_or_default();
        names.map(|name| super::memory::figure(&text, name))
    }

    /// `None` without a limit. Cached files count as available, since the kernel drops them before it kills.
    pub fn memory_room(&self) -> Option<Room> {
        const BY_VERSION: [[&str; 4]; 2] = [
            ["memory.max", "memory.current", "active_file", "inactive_file"],
            ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"],
        ];
        BY_VERSION.into_iter().find_map(|[limit, usage, active, inactive]| {
            // Version 1 writes "none" as a huge number.
            let total = self.number(limit).filter(|&bytes| bytes < 1 << 60)?;
            let cached: u64 = self.figures("memory.stat", [active, inactive]).into_iter().flatten().sum();
            Some(Room { available: total.saturating_sub(self.number(usage)?.saturating_sub(cached)), total })
        })
    }

    /// Moves a process in. 0 is the caller. The kernel may first wait for every processor to pass a quiet point.
    pub fn admit(&self, pid: i32) -> io::Result<()> {
        self.write("cgroup.procs", &pid.to_string())
    }

    /// It fails until the processes have ended.
    pub fn kill_and_remove(&self) -> io::Result<()> {
        // Linux has had this file since 5.14.
        if self.write("cgroup.kill", "1").is_err() {
            for pid in self.read("cgroup.procs")?.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid > 0) {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
        fs::remove_dir(&self.0)
    }
}

impl fmt::Display for Cgroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

/// A process's groups, each with the controllers of its hierarchy. Version 2 lists none.
fn memberships(process: &str) -> Vec<(String, PathBuf)> {
    let text = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
    let lines = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    lines.map(|(controllers, path)| (controllers.into(), Path::new(MOUNT).join(controllers).join(path))).collect()
}

/// This process's group and those above it, as far as they have a limit on memory. They may be of version 1.
pub fn with_memory_limits() -> Vec<Cgroup> {
    let groups = memberships("self");
    let all = groups.iter().flat_map(|(_, group)| group.ancestors().take_while(|group| group.starts_with(MOUNT)));
    all.map(|group| Cgroup(group.into())).filter(|group| group.memory_room().is_some()).collect()
}
