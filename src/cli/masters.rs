//! Finds the running masters of this program through /proc, which works for those of any build.

use std::fmt;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::control;

const TITLE: &str = "fpm: master process (";

pub struct Master {
    pub pid: u32,
    pub configuration: PathBuf,
}

/// Those in this root directory that were started from `program`'s path, even if the file has been replaced since.
///
/// Another user's are left out: whoever runs a master chooses what its configuration says, and how long it takes to answer.
pub fn running(program: &Path) -> Vec<Master> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Master::of(entry.file_name().to_str()?.parse().ok()?, program)).collect()
}

impl Master {
    fn of(pid: u32, program: &Path) -> Option<Self> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        if !control::trusts(process.metadata().ok()?.uid().into()) {
            return None;
        }
        let executable = fs::read_link(process.join("exe")).ok()?;
        if Path::new(executable.to_str()?.trim_end_matches(" (deleted)")) != program {
            return None;
        }
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        if identity(&process.join("root")) != identity(Path::new("/")) {
            return None;
        }
        let title = fs::read_to_string(process.join("cmdline")).ok()?;
        let named = title.split('\0').next()?.trim_start_matches("php-").strip_prefix(TITLE)?;
        let configuration = fs::read_link(process.join("cwd")).ok()?.join(named.strip_suffix(')').unwrap_or(named));
        Some(Self { pid, configuration })
    }

    /// The one file that it holds a lock on.
    pub fn pid_file(&self) -> Option<PathBuf> {
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        let is_locked =
            |entry: &fs::DirEntry| fs::read_to_string(entry.path()).is_ok_and(|facts| facts.contains("\nlock:"));
        let locked = fs::read_dir(process.join("fdinfo")).ok()?.flatten().find(is_locked)?;
        fs::read_link(process.join("fd").join(locked.file_name())).ok()
    }
}

impl fmt::Display for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", crate::config::printable(&self.configuration.to_string_lossy()), self.pid)
    }
}
