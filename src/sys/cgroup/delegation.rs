//! The cgroup that fpm has been given to divide up.
//!
//! A group that hands out resources may hold no process itself. So the master moves to `fpm.master`, beside `pools`.

use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::{Cgroup, memberships};

const MASTER: &str = "fpm.master";
const POOLS: &str = "pools";
/// Where systemd runs a delegated unit's `ExecReload` and its kin.
const SYSTEMD_COMMANDS: &str = ".control";
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// A process can be forked while the others are being moved.
const MOVING_ROUNDS: usize = 8;

pub struct Delegation {
    root: Cgroup,
    is_divided: bool,
}

impl Delegation {
    /// That of a process, by its pid or `self`. The error completes "but".
    pub fn of(process: &str) -> Result<Self, String> {
        let own = memberships(process).into_iter().find(|(controllers, _)| controllers.is_empty());
        let own = own.map(|(_, path)| path).filter(|path| path.join("cgroup.controllers").exists());
        Self::at(own.ok_or("this system does not run on cgroup v2")?, Path::new("/run/systemd/system").exists())
    }

    fn at(mut path: PathBuf, has_systemd: bool) -> Result<Self, String> {
        let is_divided = path.ends_with(MASTER);
        if is_divided || path.ends_with(SYSTEMD_COMMANDS) {
            path.pop();
        }
        if !path.join("cgroup.type").exists() {
            return Err("it runs in the machine's root group".into());
        } else if has_systemd && !is_marked_as_delegated(&path) {
            return Err(format!("systemd has not delegated {}", path.display()));
        } else if access(&path.join("cgroup.subtree_control"), AccessFlags::W_OK).is_err() {
            return Err(format!("it cannot write to {}, as under ProtectControlGroups=yes", path.display()));
        }
        Ok(Self { root: Cgroup(path), is_divided })
    }

    /// Whether this or an earlier master has divided it.
    pub fn is_divided(&self) -> bool {
        self.is_divided
    }

    pub fn offers(&self, controller: &str) -> bool {
        self.root.read("cgroup.controllers").is_ok_and(|names| names.split_whitespace().any(|name| name == controller))
    }

    /// The group that holds those of the pools, once it is divided.
    pub fn pools(&self) -> Cgroup {
        self.root.child(POOLS)
    }

    /// Gives [`Delegation::pools`].
    pub fn divide(&self) -> io::Result<Cgroup> {
        let offered = CONTROLLERS.into_iter().filter(|controller| self.offers(controller));
        let enabling: String = offered.map(|controller| format!("+{controller} ")).collect();
        let master = self.root.child(MASTER);
        master.create()?;
        let mut outcome = Ok(());
        for _ in 0..MOVING_ROUNDS {
            for pid in self.root.read("cgroup.procs")?.lines().filter_map(|line| line.parse().ok()) {
                // It may have ended.
                let _ = master.admit(pid);
            }
            outcome = self.root.write("cgroup.subtree_control", &enabling);
            if outcome.is_ok() {
                break;
            }
        }
        let pools = self.pools();
        outcome.and_then(|()| pools.create()).and_then(|()| pools.write("cgroup.subtree_control", &enabling))?;
        Ok(pools)
    }
}

#[cfg(target_os = "linux")]
fn is_marked_as_delegated(path: &Path) -> bool {
    use std::os::fd::AsRawFd;
    let Ok(folder) = std::fs::File::open(path) else { return false };
    [c"trusted.delegate", c"user.delegate"].into_iter().any(|name| {
        // SAFETY: with a size of zero it writes nothing.
        unsafe { libc::fgetxattr(folder.as_raw_fd(), name.as_ptr(), std::ptr::null_mut(), 0) > 0 }
    })
}

#[cfg(not(target_os = "linux"))]
fn is_marked_as_delegated(_: &Path) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_group_of_its_own_counts_and_is_found_again_from_within() {
        let scratch = testbed::Scratch::default();
        for file in ["unit/cgroup.type", "unit/cgroup.subtree_control"] {
            scratch.write(file, "");
        }
        let find =
            |path, has_systemd| Delegation::at(scratch.path(path), has_systemd).map(|it| (it.root.0, it.is_divided));
        assert_eq!(find("unit", false), Ok((scratch.path("unit"), false)));
        assert_eq!(find("unit/.control", false), Ok((scratch.path("unit"), false)));
        assert_eq!(find("unit/fpm.master", false), Ok((scratch.path("unit"), true)));
        assert!(find("unit", true).unwrap_err().contains("has not delegated"));
        assert!(find(".", false).unwrap_err().contains("root group"));
    }
}
