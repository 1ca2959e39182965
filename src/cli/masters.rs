//! Finds the running masters of this program through /proc, which works for those of any build.

use std::collections::HashSet;
use std::fmt;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::control;
use crate::config::Address;

const TITLE: &str = "fpm: master process (";

pub struct Master {
    pub pid: u32,
    pub user: u32,
    pub configuration: PathBuf,
}

/// Those in this root directory that were started from `program`'s path, even if the file has been replaced since.
pub fn running(program: &Path) -> Vec<Master> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Master::of(entry.file_name().to_str()?.parse().ok()?, program)).collect()
}

impl Master {
    fn of(pid: u32, program: &Path) -> Option<Self> {
        let process = PathBuf::from(format!("/proc/{pid}"));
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
        Some(Self { pid, user: process.metadata().ok()?.uid(), configuration })
    }

    /// Whoever runs a master chooses its configuration, so another user's is neither read nor waited for.
    pub fn is_trusted(&self) -> bool {
        control::trusts(self.user.into())
    }

    /// For when its configuration no longer says where its control socket is, or a flag has moved that.
    pub fn socket_with_usual_name(&self) -> Option<Address> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).ok()?.flatten();
        let open: HashSet<_> = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        let table = fs::read("/proc/net/unix").ok()?;
        String::from_utf8_lossy(&table).lines().find_map(|line| {
            let inode = line.split_whitespace().nth(6)?;
            let name = line.split_once(&format!(" {inode} "))?.1;
            let address = match name.strip_prefix('@') {
                Some(name) => name.starts_with("fpm/").then(|| Address::Abstract(name.into())),
                None => name.ends_with(".ctl").then(|| Address::Unix(name.into())),
            };
            address.filter(|_| open.contains(Path::new(&format!("socket:[{inode}]"))))
        })
    }
}

impl fmt::Display for Master {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", crate::config::printable(&self.configuration.to_string_lossy()), self.pid)
    }
}
