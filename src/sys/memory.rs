//! Memory shared between processes, and reading memory that may not be there.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
pub use std::sync::atomic::{AtomicU32, AtomicU64};

#[cfg(target_os = "linux")]
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::cgroup::Cgroup;
use super::socket::SharedFd;

/// A type that stays valid whatever another process writes over it.
///
/// # Safety
/// It must consist of atomic integers alone, and `shareable!` checks that.
pub unsafe trait Shareable: Sync {}

// SAFETY: an atomic integer.
unsafe impl Shareable for AtomicU32 {}
// SAFETY: an atomic integer.
unsafe impl Shareable for AtomicU64 {}
// SAFETY: an array adds nothing to its elements.
unsafe impl<T: Shareable, const N: usize> Shareable for [T; N] {}

/// Declares a struct that may live in shared memory, and refuses any field that may not.
#[macro_export]
macro_rules! shareable {
    ($(#[$doc:meta])* $vis:vis struct $name:ident $(<const $size:ident: usize>)? {
        $($(#[$field_doc:meta])* $field_vis:vis $field:ident: $kind:ty,)*
    }) => {
        $(#[$doc])*
        #[repr(C)]
        $vis struct $name $(<const $size: usize>)? { $($(#[$field_doc])* $field_vis $field: $kind,)* }

        #[allow(unsafe_code)]
        // SAFETY: the bounds hold only if every field is shareable.
        unsafe impl $(<const $size: usize>)? $crate::sys::memory::Shareable for $name $(<$size>)?
        where $($kind: $crate::sys::memory::Shareable,)* {}
    };
}

pub struct Shared<T: Shareable>(NonNull<T>);

impl<T: Shareable> Shared<T> {
    /// A zeroed value, and the descriptor by which another process maps it. Its size is sealed: a holder that
    /// could shrink it would crash the others with SIGBUS.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let file = anonymous_file("fpm")?;
        file.set_len(size_of::<T>() as u64)?;
        #[cfg(target_os = "linux")]
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL))?;
        Ok((Self::map(&file)?, file.into()))
    }

    pub fn map(fd: impl AsFd) -> io::Result<Self> {
        let size = NonZeroUsize::new(size_of::<T>()).expect("shared types have fields");
        // SAFETY: a new mapping, at an address that the kernel picks.
        let address =
            unsafe { mmap(None, size, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_SHARED, fd, 0) }?;
        Ok(Self(address.cast()))
    }

    pub fn leak(self) -> &'static T {
        // SAFETY: the mapping is never undone.
        unsafe { std::mem::ManuallyDrop::new(self).0.as_ref() }
    }
}

impl<T: Shareable> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping lives as long as `self`, and any bytes are a valid `T`.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Shareable> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: no borrow outlives `self`.
        let _ = unsafe { munmap(self.0.cast(), size_of::<T>()) };
    }
}

#[cfg(target_os = "linux")]
pub fn anonymous_file(name: &str) -> io::Result<File> {
    use nix::sys::memfd::{MFdFlags, memfd_create};
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?.into())
}

#[cfg(not(target_os = "linux"))]
pub fn anonymous_file(name: &str) -> io::Result<File> {
    let (fd, path) = nix::unistd::mkstemp(&*format!("/tmp/{name}.XXXXXX"))?;
    std::fs::remove_file(path)?;
    Ok(super::fd::copy_above(fd, 0)?.into())
}

/// Bytes in memory that travel as a descriptor and can no longer change.
pub struct Parcel {
    file: File,
    length: usize,
}

impl Parcel {
    pub fn pack(bytes: &[u8]) -> io::Result<Self> {
        Self::named("fpm", bytes)
    }

    /// The name shows in the maps of a process.
    pub fn named(name: &str, bytes: &[u8]) -> io::Result<Self> {
        let mut file = anonymous_file(name)?;
        file.write_all(bytes)?;
        #[cfg(target_os = "linux")]
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_WRITE))?;
        Ok(Self { file, length: bytes.len() })
    }

    /// Accepts only sealed memory: reading any other file could block.
    pub fn receive(fd: SharedFd, limit: usize) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if !fcntl(&fd, FcntlArg::F_GET_SEALS).is_ok_and(|seals| seals & libc::F_SEAL_GROW != 0) {
            return Err(io::Error::other("a descriptor is not sealed memory"));
        }
        let file = File::from(fd.into_owned()?);
        match usize::try_from(file.metadata()?.len()) {
            Ok(length) if length <= limit => Ok(Self { file, length }),
            _ => Err(io::Error::other(format!("a message is larger than {limit} bytes"))),
        }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Fills `buffer`, which must have the parcel's length.
    pub fn unpack_into(&self, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, 0)
    }

    pub fn unpack(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length];
        self.unpack_into(&mut bytes)?;
        Ok(bytes)
    }
}

impl AsFd for Parcel {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Copies from this process's own memory, failing instead of crashing when it is not mapped.
#[cfg(target_os = "linux")]
pub fn peek(address: usize, buffer: &mut [u8]) -> bool {
    use nix::sys::uio::{RemoteIoVec, process_vm_readv};
    let length = buffer.len();
    let source = [RemoteIoVec { base: address, len: length }];
    process_vm_readv(nix::unistd::getpid(), &mut [io::IoSliceMut::new(buffer)], &source) == Ok(length)
}

#[cfg(not(target_os = "linux"))]
pub fn peek(_address: usize, _buffer: &mut [u8]) -> bool {
    false
}

/// Reads a process's private memory: what is resident and backed by no file or shared cache.
pub struct Gauge(pub File);

impl Gauge {
    pub fn open(pid: i32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/statm")).map(Self)
    }

    pub fn read(&self) -> Option<u64> {
        let mut text = [0; 128];
        let length = self.0.read_at(&mut text, 0).ok()?;
        let mut pages = str::from_utf8(&text[..length]).ok()?.split(' ').skip(1).map(str::parse::<u64>);
        let (resident, shared) = (pages.next()?.ok()?, pages.next()?.ok()?);
        Some(resident.saturating_sub(shared) * page_size() as u64)
    }
}

/// glibc otherwise keeps what has been freed in the midst of its heap.
pub fn return_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that nobody has.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub(super) fn page_size() -> usize {
    nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).ok().flatten().expect("every system has pages") as usize
}

/// The number after `name`, in one of the kernel's files that have a name and a number on each line.
pub(super) fn figure(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| words.next().filter(|word| *word == name).and(words.next()))?.parse().ok()
}

/// The count includes those killed for the limit of a cgroup.
pub fn oom_kills() -> Option<u64> {
    figure(&std::fs::read_to_string("/proc/vmstat").ok()?, "oom_kill")
}

/// The memory of a machine or a cgroup, in bytes.
#[derive(Clone, Copy)]
pub struct Room {
    pub available: u64,
    pub total: u64,
}

impl Room {
    /// The tightest of the machine's and these groups'.
    pub fn within(groups: &[Cgroup]) -> Option<Self> {
        let text = std::fs::read_to_string("/proc/meminfo").ok()?;
        let machine =
            Self { available: figure(&text, "MemAvailable:")? << 10, total: figure(&text, "MemTotal:")? << 10 };
        let tighter = |one: Self, other: Self| Self {
            available: one.available.min(other.available),
            total: one.total.min(other.total),
        };
        Some(groups.iter().filter_map(Cgroup::memory_room).fold(machine, tighter))
    }

    /// What those may hold in all who have so much now. A tenth of the whole stays free, up to 1 GiB.
    pub fn beside(self, held: u64) -> u64 {
        held.saturating_add(self.available).saturating_sub((self.total / 10).min(1 << 30))
    }
}
