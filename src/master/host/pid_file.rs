//! The pid file. Its lock tells a running master from a stale file.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::sys::Context;
use crate::sys::path::Location;

pub struct PidFile {
    pub path: PathBuf,
    file: File,
    /// After a fork, the file is still the parent's.
    writer: u32,
}

impl PidFile {
    pub fn create(path: &Path) -> Result<Self, String> {
        let unable = || format!("Unable to create the PID file ({}).", path.display());
        let mut file =
            Location::find(path, true).and_then(|location| location.open(OFlag::O_RDWR, 0o644)).context(unable)?;
        // A record lock belongs to the process, so no child keeps it alive and an upgrade can take it again.
        let whole = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        if let Err(nix::Error::EAGAIN | nix::Error::EACCES) = fcntl(&file, FcntlArg::F_SETLK(&whole)) {
            let mut holder = whole;
            // Anyone who can read the file can hold a read lock, and that must not keep the service down.
            if fcntl(&file, FcntlArg::F_GETLK(&mut holder)).is_err() || holder.l_type == whole.l_type {
                return Err(format!(
                    "Another FPM instance (pid {}) is running with the PID file {}",
                    holder.l_pid,
                    path.display()
                ));
            }
        }
        let pid = std::process::id().to_string();
        let mut write = || {
            file.write_all(pid.as_bytes())?;
            file.set_len(pid.len() as u64)?;
            file.set_permissions(std::fs::Permissions::from_mode(0o644))?;
            io::Result::Ok(())
        };
        write().context(unable)?;
        Ok(Self { path: path.into(), file, writer: std::process::id() })
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let ours = self
            .file
            .metadata()
            .ok()
            .filter(|_| self.writer == std::process::id())
            .map(|file| (file.dev(), file.ino()));
        if let Some(location) =
            Location::find(&self.path, true).ok().filter(|location| ours.is_some() && location.identity() == ours)
        {
            location.remove();
        }
    }
}
