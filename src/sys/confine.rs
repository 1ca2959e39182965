//! The steps by which a process gives up its rights.

use std::fs::File;
use std::io::{self, Read, Write};

use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Gid, Uid, setgid, setuid};

use super::check;

pub fn set_core_limit(bytes: u64) -> io::Result<()> {
    let limit = if bytes == u64::MAX { libc::RLIM_INFINITY } else { bytes };
    Ok(setrlimit(Resource::RLIMIT_CORE, limit, limit)?)
}

/// How many threads a user may have. Other systems count processes instead.
pub fn thread_limit() -> u64 {
    #[cfg(target_os = "linux")]
    return nix::sys::resource::getrlimit(Resource::RLIMIT_NPROC).map_or(u64::MAX, |(soft, _)| soft);
    #[cfg(not(target_os = "linux"))]
    return u64::MAX;
}

pub fn set_priority(niceness: i32) -> io::Result<()> {
    // SAFETY: a plain system call.
    check(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) }).map(drop)
}

pub fn set_identity(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    setgid(Gid::from_raw(gid))?;
    // SAFETY: the pointer and length describe one live slice.
    check(unsafe { libc::setgroups(groups.len() as _, groups.as_ptr()) })?;
    Ok(setuid(Uid::from_raw(uid))?)
}

pub fn allow_core_dumps() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(true)?;
    Ok(())
}

/// A change of AppArmor profile, opened ahead because a chroot hides /proc.
pub struct Hat {
    attribute: File,
    profile: String,
}

impl Hat {
    pub fn prepare(hat: &str) -> io::Result<Self> {
        let mut attribute = File::options().read(true).write(true).open("/proc/self/attr/apparmor/current")?;
        let mut current = String::new();
        attribute.read_to_string(&mut current)?;
        let name = current.trim_end().rsplit_once(" (").map_or(current.trim_end(), |(name, _mode)| name);
        std::io::Seek::rewind(&mut attribute)?;
        Ok(Self { profile: format!("{name}//{hat}"), attribute })
    }

    pub fn put_on(mut self) -> io::Result<()> {
        self.attribute.write_all(format!("changeprofile {}", self.profile).as_bytes())
    }
}
