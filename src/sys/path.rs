//! Creating files as root in directories that a tenant may be able to write.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{AtFlags, OFlag, open, openat, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{Gid, Uid, UnlinkatFlags, geteuid, unlinkat};

const MAX_LINKS: usize = 40;

#[cfg(target_os = "linux")]
const HANDLE_ONLY: OFlag = OFlag::O_PATH;
#[cfg(not(target_os = "linux"))]
const HANDLE_ONLY: OFlag = OFlag::O_RDONLY;

fn is_kind(status: &FileStat, kind: libc::mode_t) -> bool {
    status.st_mode & libc::S_IFMT == kind
}

fn refuse(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, reason)
}

/// A name in a directory that is held open, so that nobody can redirect it afterwards.
pub struct Location {
    directory: OwnedFd,
    name: OsString,
    /// The pid and number, if the path leads to a descriptor's entry in /proc, which is no real link.
    pub descriptor: Option<(u32, i32)>,
}

fn as_descriptor(route: &Path, name: &OsString) -> Option<(u32, i32)> {
    let pid = route.to_str()?.strip_prefix("/proc/")?.strip_suffix("/fd")?.parse().ok()?;
    Some((pid, name.to_str()?.parse().ok()?))
}

impl Location {
    /// Resolves `path`. A symbolic link that belongs to another user is followed only into that user's own
    /// directories. The last component is followed too if `follow_last`.
    pub fn find(path: &Path, follow_last: bool) -> io::Result<Self> {
        let flags = HANDLE_ONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        #[cfg(target_os = "linux")]
        if let Some(location) = (!follow_last).then(|| Self::without_links(path, flags)).flatten() {
            return Ok(location);
        }
        let mut directory = open(".", flags, Mode::empty()).or_else(|_| open("/", flags, Mode::empty()))?;
        let mut ahead: Vec<OsString> = path.iter().rev().map(Into::into).collect();
        let (mut links, mut link_owners) = (0, Vec::new());
        let mut route = PathBuf::new();
        while let Some(name) = ahead.pop() {
            let status = fstatat(&directory, name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW);
            let link =
                status.ok().filter(|status| is_kind(status, libc::S_IFLNK) && (follow_last || !ahead.is_empty()));
            let descriptor = as_descriptor(&route, &name).filter(|_| ahead.is_empty() && link_owners.is_empty());
            if let Some(link) = link.filter(|_| descriptor.is_none()) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(nix::Error::ELOOP.into());
                }
                ahead.extend(PathBuf::from(readlinkat(&directory, name.as_os_str())?).iter().rev().map(Into::into));
                link_owners.extend(Some(link.st_uid).filter(|&owner| owner != 0 && owner != geteuid().as_raw()));
            } else if ahead.is_empty() {
                let owner = fstat(&directory)?.st_uid;
                // Users own directories in /proc and in their cgroups too, where root's writes mean more than theirs.
                let is_storage = || fstatvfs(&directory).is_ok_and(|filesystem| filesystem.blocks() > 0);
                return match link_owners.iter().find(|&&link_owner| link_owner != owner || !is_storage()) {
                    Some(uid) => Err(refuse(format!("a symbolic link of uid {uid} leads out of that user's files"))),
                    None => Ok(Self { directory, name, descriptor }),
                };
            } else {
                directory = openat(&directory, name.as_os_str(), flags, Mode::empty())?;
                route.push(name);
            }
        }
        Err(nix::Error::ENOENT.into())
    }

    /// The usual case in one call, which counts with a thousand sockets.
    #[cfg(target_os = "linux")]
    fn without_links(path: &Path, flags: OFlag) -> Option<Self> {
        use nix::fcntl::{AT_FDCWD, OpenHow, ResolveFlag, openat2};
        let (parent, name) = (path.parent()?, path.file_name()?.to_owned());
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let descriptor = as_descriptor(parent, &name);
        Some(Self { directory: openat2(AT_FDCWD, parent, how).ok()?, name, descriptor })
    }

    /// Opens or creates the file for writing, without blocking on a FIFO.
    pub fn open(&self, flags: OFlag, mode: libc::mode_t) -> io::Result<File> {
        let always = OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let file = openat(&self.directory, self.name.as_os_str(), flags | always, Mode::from_bits_truncate(mode))?;
        let directory = fstat(&self.directory)?;
        let others_write = directory.st_uid != geteuid().as_raw() || directory.st_mode & 0o022 != 0;
        if others_write && fstat(&file)?.st_nlink > 1 {
            return Err(refuse("it is a hard link in a directory that other users can write".into()));
        }
        Ok(file.into())
    }

    /// The device and inode of what is there.
    pub fn identity(&self) -> Option<(u64, u64)> {
        let status = fstatat(&self.directory, self.name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW).ok()?;
        Some((status.st_dev as u64, status.st_ino))
    }

    pub fn make_directory(&self) -> io::Result<()> {
        Ok(nix::sys::stat::mkdirat(&self.directory, self.name.as_os_str(), Mode::from_bits_truncate(0o755))?)
    }

    /// Gives what is there another name in the same directory, in place of whatever has that.
    pub fn rename(&self, name: &std::ffi::OsStr) -> io::Result<()> {
        Ok(nix::fcntl::renameat(&self.directory, self.name.as_os_str(), &self.directory, name)?)
    }

    pub fn remove(&self) {
        let _ = unlinkat(&self.directory, self.name.as_os_str(), UnlinkatFlags::NoRemoveDir);
    }

    /// Sets who may connect to the socket that is there.
    #[cfg(target_os = "linux")]
    pub fn restrict_socket(&self, access: &SocketAccess) -> io::Result<()> {
        use std::os::fd::AsRawFd;
        use std::os::unix::fs::PermissionsExt;
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let handle = openat(&self.directory, self.name.as_os_str(), flags, Mode::empty())?;
        let status = fstat(handle.as_fd())?;
        if !is_kind(&status, libc::S_IFSOCK) || status.st_nlink > 1 {
            return Err(refuse("the socket was replaced".into()));
        }
        // A socket file cannot be opened, so the handle's name in /proc is the only one that cannot be swapped.
        let pinned = format!("/proc/self/fd/{}", handle.as_raw_fd());
        nix::unistd::chown(pinned.as_str(), access.owner.map(Uid::from_raw), access.group.map(Gid::from_raw))?;
        std::fs::set_permissions(&pinned, std::fs::Permissions::from_mode(access.mode))?;
        if !access.acl_users.is_empty() || !access.acl_groups.is_empty() {
            let (path, list) = (std::ffi::CString::new(pinned)?, access.encode_acl());
            let name = c"system.posix_acl_access";
            // SAFETY: two C strings and a live slice with its length.
            super::check(unsafe { libc::setxattr(path.as_ptr(), name.as_ptr(), list.as_ptr().cast(), list.len(), 0) })?;
        }
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    pub fn restrict_socket(&self, access: &SocketAccess) -> io::Result<()> {
        use nix::sys::stat::{FchmodatFlags, fchmodat};
        if !access.acl_users.is_empty() || !access.acl_groups.is_empty() {
            return Err(io::Error::other("socket ACLs need Linux"));
        }
        let (directory, name) = (self.directory.as_fd(), self.name.as_os_str());
        let (owner, group) = (access.owner.map(Uid::from_raw), access.group.map(Gid::from_raw));
        nix::unistd::fchownat(directory, name, owner, group, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        Ok(fchmodat(directory, name, Mode::from_bits_truncate(access.mode as _), FchmodatFlags::NoFollowSymlink)?)
    }
}

#[derive(Default)]
pub struct SocketAccess<'a> {
    pub owner: Option<u32>,
    pub group: Option<u32>,
    pub mode: u32,
    pub acl_users: &'a [u32],
    pub acl_groups: &'a [u32],
}

#[cfg(target_os = "linux")]
impl SocketAccess<'_> {
    /// The kernel's form of a POSIX ACL: a version, then (tag, permissions, id) entries in order of tag and id.
    fn encode_acl(&self) -> Vec<u8> {
        const READ_WRITE: u32 = 6;
        let [owner, user, owning_group, group, mask, other] = [1_u16, 2, 4, 8, 16, 32];
        let base = [(owner, self.mode >> 6), (owning_group, self.mode >> 3), (mask, 7), (other, self.mode)];
        let mut entries: std::collections::BTreeSet<_> =
            base.map(|(tag, bits)| (tag, u32::MAX, bits & READ_WRITE)).into();
        entries.extend(self.acl_users.iter().map(|&uid| (user, uid, READ_WRITE)));
        entries.extend(self.acl_groups.iter().map(|&gid| (group, gid, READ_WRITE)));
        let mut list = 2_u32.to_le_bytes().to_vec();
        for (tag, id, bits) in entries {
            list.extend(tag.to_le_bytes().into_iter().chain((bits as u16).to_le_bytes()).chain(id.to_le_bytes()));
        }
        list
    }
}

/// A handle on a file, and a name for it that lasts as long as the handle, if the system has such names.
pub fn pin(path: &Path) -> Option<(OwnedFd, PathBuf)> {
    use std::os::fd::AsRawFd;
    let handle = open(path, HANDLE_ONLY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
    let name = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
    name.exists().then_some((handle, name))
}

/// Opens a log. Containers name another process's descriptor as one.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    let location = Location::find(path, true)?;
    match location.descriptor {
        Some((pid, number)) => open_anew(pid, number),
        None => location.open(OFlag::O_WRONLY | OFlag::O_APPEND, 0o600),
    }
}

/// Opens a process's descriptor for appending, with flags of our own.
pub fn open_anew(process: impl std::fmt::Display, number: i32) -> io::Result<File> {
    let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    Ok(open(format!("/proc/{process}/fd/{number}").as_str(), flags, Mode::empty())?.into())
}
