//! Sockets. `O_NONBLOCK` is shared with every holder of a descriptor, so nothing here relies on it.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::Uid;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use super::retry;

/// The most descriptors that one message carries.
pub const MAX_FDS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Blocking {
    Wait,
    Never,
}

impl Blocking {
    fn flag(self) -> i32 {
        if self == Self::Never { libc::MSG_DONTWAIT } else { 0 }
    }
}

pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<usize> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the pointer and length describe one live slice.
    retry(|| unsafe { libc::recv(fd, buffer.as_mut_ptr().cast(), buffer.len(), libc::MSG_DONTWAIT) })
        .map(|count| count as usize)
}

/// Safe to call in a signal handler.
pub fn send(socket: impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the pointer and length describe one live slice.
    retry(|| unsafe { libc::send(fd, bytes.as_ptr().cast(), bytes.len(), libc::MSG_DONTWAIT) })
        .map(|count| count as usize)
}

pub fn send_parts(socket: impl AsFd, parts: &[IoSlice], fds: &[BorrowedFd], blocking: Blocking) -> io::Result<usize> {
    if let ([bytes], [], Blocking::Never) = (parts, fds, blocking) {
        return send(socket, bytes);
    }
    let numbers: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&numbers)];
    let flags = MsgFlags::from_bits_retain(blocking.flag());
    loop {
        match sendmsg::<()>(socket.as_fd().as_raw_fd(), parts, &rights[..fds.len().min(1)], flags, None) {
            Err(nix::Error::EINTR) => {}
            result => return Ok(result?),
        }
    }
}

pub struct Packet {
    pub length: usize,
    /// Fewer than were sent when this process has no room for them.
    pub fds: Vec<OwnedFd>,
}

/// Receives one message. nix's `recvmsg` leaks the descriptors that did arrive when others were cut off.
pub fn receive_packet(socket: impl AsFd, buffer: &mut [u8], blocking: Blocking) -> io::Result<Packet> {
    #[cfg(not(target_vendor = "apple"))]
    const CLOEXEC: i32 = libc::MSG_CMSG_CLOEXEC;
    #[cfg(target_vendor = "apple")]
    const CLOEXEC: i32 = 0;

    let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let mut control = [0_u64; 2 + MAX_FDS / 2];
    let mut fds = Vec::new();
    // SAFETY: the header points at live buffers of the stated sizes, and the CMSG macros walk only what the kernel
    // wrote there. The descriptors that it lists are new, so nothing else owns them.
    let length = unsafe {
        let mut header: libc::msghdr = std::mem::zeroed();
        header.msg_iov = &mut part;
        header.msg_iovlen = 1;
        header.msg_control = control.as_mut_ptr().cast();
        header.msg_controllen = size_of_val(&control) as _;
        let length = retry(|| libc::recvmsg(socket.as_fd().as_raw_fd(), &mut header, blocking.flag() | CLOEXEC))?;
        let mut entry = libc::CMSG_FIRSTHDR(&header);
        while let Some(message) = entry.as_ref() {
            if (message.cmsg_level, message.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                let bytes = (message.cmsg_len as u32).saturating_sub(libc::CMSG_LEN(0)) as usize;
                let numbers = libc::CMSG_DATA(entry).cast::<RawFd>();
                fds.extend((0..bytes / size_of::<RawFd>()).map(|at| OwnedFd::from_raw_fd(*numbers.add(at))));
            }
            entry = libc::CMSG_NXTHDR(&header, entry);
        }
        length as usize
    };
    #[cfg(target_vendor = "apple")]
    for fd in &fds {
        SockRef::from(fd).set_cloexec(true)?;
    }
    Ok(Packet { length, fds })
}

/// Two connected sockets that keep message boundaries.
pub fn packet_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let kind = if cfg!(target_vendor = "apple") { Type::DGRAM } else { Type::from(libc::SOCK_SEQPACKET) };
    let (one, other) = Socket::pair(Domain::UNIX, kind, None)?;
    Ok((one.into(), other.into()))
}

/// The peer's address is `None` on a unix socket.
pub fn accept(listener: impl AsFd) -> io::Result<(OwnedFd, Option<IpAddr>)> {
    let (socket, address) = SockRef::from(&listener).accept()?;
    Ok((socket.into(), address.as_socket().map(|address| address.ip().to_canonical())))
}

pub fn peer_address(socket: impl AsFd) -> Option<IpAddr> {
    Some(SockRef::from(&socket).peer_addr().ok()?.as_socket()?.ip().to_canonical())
}

pub fn abstract_address(name: &str) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0{name}"))
}

/// Who connected to a unix socket, or who listens at its other end.
#[cfg(target_os = "linux")]
pub fn peer_user(socket: impl AsFd) -> Option<Uid> {
    let credentials = nix::sys::socket::getsockopt(&socket, nix::sys::socket::sockopt::PeerCredentials).ok()?;
    Some(credentials.uid().into())
}

#[cfg(not(target_os = "linux"))]
pub fn peer_user(socket: impl AsFd) -> Option<Uid> {
    nix::unistd::getpeereid(socket).ok().map(|(user, _)| user)
}

/// The process at the other end of a unix socket, unless that is in another pid namespace.
#[cfg(target_os = "linux")]
pub fn peer_process(socket: impl AsFd) -> Option<i32> {
    let credentials = nix::sys::socket::getsockopt(&socket, nix::sys::socket::sockopt::PeerCredentials).ok()?;
    Some(credentials.pid()).filter(|&pid| pid > 0)
}

#[cfg(not(target_os = "linux"))]
pub fn peer_process(_: impl AsFd) -> Option<i32> {
    None
}

/// Whether the process that connected is in this one's container, as far as can be seen.
#[cfg(target_os = "linux")]
pub fn shares_root_directory(socket: impl AsFd) -> bool {
    use nix::sys::stat::stat;
    let Some(pid) = peer_process(socket) else { return false };
    let identity = |path: &str| stat(path).map(|root| (root.st_dev, root.st_ino));
    let theirs = identity(&format!("/proc/{pid}/root"));
    theirs == identity("/") || theirs == Err(nix::Error::EACCES)
}

#[cfg(not(target_os = "linux"))]
pub fn shares_root_directory(_: impl AsFd) -> bool {
    false
}

pub fn shutdown(socket: impl AsFd, how: std::net::Shutdown) {
    // It fails only when the peer has gone already.
    let _ = SockRef::from(&socket).shutdown(how);
}

/// A descriptor with several owners, which a tenant may have held. So `SO_LINGER` is turned off before the close,
/// which it could make block.
#[derive(Clone)]
pub struct SharedFd(Option<Arc<OwnedFd>>);

impl SharedFd {
    pub fn into_owned(mut self) -> io::Result<OwnedFd> {
        let shared = self.0.take().expect("only this and the drop take it");
        Arc::try_unwrap(shared).or_else(|shared| shared.try_clone())
    }
}

impl From<OwnedFd> for SharedFd {
    fn from(fd: OwnedFd) -> Self {
        Self(Some(Arc::new(fd)))
    }
}

impl AsFd for SharedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("it is there until the end").as_fd()
    }
}

impl Drop for SharedFd {
    fn drop(&mut self) {
        if let Some(last) = self.0.take().and_then(Arc::into_inner) {
            let _ = SockRef::from(&last).set_linger(None);
        }
    }
}

pub fn is_stream(fd: impl AsFd) -> bool {
    SockRef::from(&fd).r#type().is_ok_and(|kind| kind == Type::STREAM)
}

/// Whether input, or its end, is there to read. Unlike poll(2) this is not misled by a socket's error queue.
pub fn has_input(socket: impl AsFd) -> bool {
    let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
    nix::sys::socket::recv(socket.as_fd().as_raw_fd(), &mut [0], flags) != Err(nix::Error::EAGAIN)
}

/// The event of poll(2) for a socket that will bring no more input.
#[cfg(target_os = "linux")]
const CLOSED: i16 = libc::POLLRDHUP;
#[cfg(not(target_os = "linux"))]
const CLOSED: i16 = libc::POLLHUP;

/// Whether a connection's peer has closed it, or some holder has called shutdown(2) on a listener.
pub fn is_shut_down(socket: impl AsFd) -> bool {
    super::fd::wait(socket, super::fd::PollFlags::from_bits_retain(CLOSED), Some(Duration::ZERO))
}
