//! Listening sockets: binding them, and accepting without ever blocking.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::{Address, Listen};
use crate::sys::path::{Location, SocketAccess};
use crate::sys::ready_set::ReadySet;
use crate::sys::{Context, fd, signal, socket, would_block};

/// A socket that is to replace another is bound at its path with this and random digits. The kernel goes on reporting
/// that name.
pub const STAGING_MARK: &str = "~";

/// Who may connect, and how many may wait.
pub struct Terms<'a> {
    pub backlog: i32,
    pub access: SocketAccess<'a>,
}

impl<'a> Terms<'a> {
    pub fn of(listen: &'a Listen) -> Self {
        let Listen { owner, group, mode, ref acl_users, ref acl_groups, backlog, .. } = *listen;
        Self { backlog, access: SocketAccess { owner, group, mode, acl_users, acl_groups } }
    }

    pub fn with_mode(mode: u32) -> Self {
        Self { backlog: 128, access: SocketAccess { mode, ..SocketAccess::default() } }
    }
}

pub struct Listener {
    pub address: Address,
    socket: Socket,
    /// False for a socket that belongs to systemd or to the next master, which must outlive this one's use of it.
    owned: Cell<bool>,
    /// The socket file that is ours to remove.
    file: Cell<Option<(u64, u64)>>,
    is_file_removed: Cell<bool>,
    /// Whose workers have had it, once any have.
    user: Cell<Option<Option<u32>>>,
}

impl Listener {
    pub fn bind(address: &Address, terms: &Terms) -> Result<Self, String> {
        let unable = || format!("unable to bind listening socket for address '{address}'");
        let socket = match *address {
            Address::Unix(ref path) if is_answered(path) => {
                return Err(format!("Another FPM instance seems to already listen on {address}"));
            }
            Address::Unix(ref path) => bind_unix(path),
            Address::Abstract(ref name) => bind_abstract(name),
            Address::Tcp(address) => bind_tcp(address),
            Address::Port(port) => bind_tcp((Ipv6Addr::UNSPECIFIED, port).into())
                .or_else(|_| bind_tcp((Ipv4Addr::UNSPECIFIED, port).into())),
        };
        let listener = Self::new(address, socket.context(unable)?, true).context(unable)?;
        listener.apply(terms)?;
        Ok(listener)
    }

    pub fn new(address: &Address, socket: Socket, owned: bool) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // Accepted connections inherit it, which saves each of them the call. It fails on unix sockets.
        let _ = socket.set_tcp_nodelay(true);
        let listener = Self {
            address: address.clone(),
            socket,
            owned: owned.into(),
            file: None.into(),
            is_file_removed: false.into(),
            user: None.into(),
        };
        listener.file.set(listener.location().and_then(|location| location.identity()));
        Ok(listener)
    }

    /// Notes whose workers are to have it, if it is new, and says whether another user's have had it.
    pub fn pass_to(&self, user: Option<u32>) -> bool {
        let first = self.user.get().unwrap_or(user);
        self.user.set(Some(first));
        first != user
    }

    /// Puts a new socket at its address, so that copies of this one are worth nothing. `empty_backlog` is called at the
    /// last moment at which connections can wait here.
    pub fn replace(&self, terms: &Terms, empty_backlog: impl FnOnce()) -> Result<Self, String> {
        if !self.is_owned() {
            return Err("the socket is systemd's, so restart its socket unit".into());
        }
        if let Address::Unix(path) = &self.address {
            return Self::bind_over(path, terms).inspect(|_| empty_backlog());
        }
        empty_backlog();
        socket::shutdown(&self.socket, Shutdown::Both);
        Self::bind(&self.address, terms).inspect_err(|_| _ = self.socket.listen(terms.backlog))
    }

    /// At no moment is there no socket at the path.
    fn bind_over(path: &Path, terms: &Terms) -> Result<Self, String> {
        let digits = getrandom::u32().map_err(|error| error.to_string())?;
        let staged = Self::bind(&Address::Unix(format!("{}{STAGING_MARK}{digits:x}", path.display()).into()), terms)?;
        let take_place = || {
            let socket = staged.socket.try_clone()?;
            staged.location().ok_or(io::ErrorKind::NotFound)?.rename(path.file_name().unwrap_or_default())?;
            staged.set_owned(false);
            Self::new(&Address::Unix(path.into()), socket, true)
        };
        take_place().context(|| format!("cannot replace the socket '{}'", path.display()))
    }

    pub fn is_owned(&self) -> bool {
        self.owned.get()
    }

    pub fn set_owned(&self, owned: bool) {
        self.owned.set(owned);
    }

    pub fn has_waiting(&self) -> bool {
        fd::is_readable(self)
    }

    /// Arms it under the number that workers have for it, which is that of `reserved`.
    pub fn arm_in(&self, set: &ReadySet, reserved: BorrowedFd) -> io::Result<()> {
        let armed = fd::replace(reserved, self).and_then(|()| set.arm_listener(reserved));
        armed.and(fd::replace(reserved, io::stdin()))
    }

    fn location(&self) -> Option<Location> {
        let Address::Unix(path) = &self.address else { return None };
        Location::find(path, false).ok()
    }

    pub fn apply(&self, terms: &Terms) -> Result<(), String> {
        if !self.owned.get() {
            return Ok(());
        }
        let restricted = self.location().map_or(Ok(()), |location| location.restrict_socket(&terms.access));
        restricted.context(|| format!("failed to chown() the socket '{}'", self.address))?;
        self.socket.listen(terms.backlog).context(|| format!("failed to listen to address '{}'", self.address))
    }

    /// False if the socket file has been removed or replaced, so that nobody can reach this socket any more.
    pub fn is_reachable(&self) -> bool {
        !self.owned.get()
            || self.location().and_then(|location| location.identity()) == self.file.get()
                && !self.is_file_removed.get()
                && !socket::is_shut_down(self)
    }

    /// Accepts up to `limit` waiting connections, and gives the error that stopped it early.
    pub fn accept(&self, limit: usize) -> (Vec<(OwnedFd, Option<IpAddr>)>, Option<io::Error>) {
        let mut accepted = Vec::new();
        let accept_batch = || {
            while accepted.len() < limit {
                match socket::accept(&self.socket) {
                    Ok(connection) => accepted.push(connection),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => return Some(error).filter(|error| !would_block(error)),
                }
            }
            None
        };
        // Any worker can make the socket blocking for everyone.
        let mut error = signal::interruptible(accept_batch);
        if accepted.is_empty() && socket::is_shut_down(self) {
            error = Some(io::Error::other("a worker has shut the socket down; a reload makes a new one"));
        }
        if error.is_some() {
            let _ = fd::set_nonblocking(self);
        }
        (accepted, error)
    }

    /// Makes a unix socket unreachable, while the connections in its backlog can still be accepted.
    pub fn remove_file(&self) {
        if self.owned.get()
            && let Some(file) = self.file.take()
            && let Some(location) = self.location().filter(|location| location.identity() == Some(file))
        {
            location.remove();
            self.is_file_removed.set(true);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.remove_file();
        // Workers hold copies, so closing ours would leave new connections waiting for nobody.
        if self.owned.get() {
            socket::shutdown(&self.socket, Shutdown::Both);
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn is_answered(path: &Path) -> bool {
    let connect = || {
        let probe = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        probe.set_nonblocking(true)?;
        probe.connect(&SockAddr::unix(path)?)
    };
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    is_socket && connect().err().is_none_or(|error| would_block(&error))
}

pub fn is_taken(address: &Address) -> bool {
    let in_use = |bound: io::Result<Socket>| bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
    match *address {
        Address::Unix(ref path) => is_answered(path),
        Address::Abstract(ref name) => in_use(bind_abstract(name)),
        Address::Tcp(address) => in_use(bind_tcp(address)),
        Address::Port(port) => in_use(bind_tcp((Ipv4Addr::UNSPECIFIED, port).into())),
    }
}

fn bind_unix(path: &Path) -> io::Result<Socket> {
    let (socket, address) = (Socket::new(Domain::UNIX, Type::STREAM, None)?, SockAddr::unix(path)?);
    Location::find(path, false)?.remove();
    // It listens only once it has its owner and mode, so nobody can connect before.
    socket.bind(&address)?;
    Ok(socket)
}

fn bind_abstract(name: &str) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&socket::abstract_address(name)?)?;
    Ok(socket)
}

fn bind_tcp(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
