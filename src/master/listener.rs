//! Listening sockets: binding them, taking over inherited ones, and accepting without ever blocking.

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use socket2::{Domain, SockAddr, Socket, Type};

use super::RETRY;
use crate::config::{Address, Listen};
use crate::sys::path::{Location, SocketAccess};
use crate::sys::time::Moment;
use crate::sys::{Context, fd, socket, would_block};

/// The most connections accepted in one turn of the loop.
const BATCH: usize = 64;
/// How long a start waits for addresses that are taken. The workers of a killed master need a moment to let go.
const VACATE_TIME: Duration = Duration::from_secs(2);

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
    pub owned: Cell<bool>,
    /// The socket file that is ours to remove.
    file: Cell<Option<(u64, u64)>>,
}

impl Listener {
    fn bind(address: &Address, terms: &Terms) -> Result<Self, String> {
        let unable = || format!("unable to bind listening socket for address '{address}'");
        let socket = match *address {
            Address::Unix(ref path) if is_answered(path) => {
                return Err(format!("Another FPM instance seems to already listen on {address}"));
            }
            Address::Unix(ref path) => bind_unix(path),
            Address::Tcp(address) => bind_tcp(address),
            Address::Port(port) => bind_tcp((Ipv6Addr::UNSPECIFIED, port).into())
                .or_else(|_| bind_tcp((Ipv4Addr::UNSPECIFIED, port).into())),
        };
        let listener = Self::new(address, socket.context(unable)?, true).context(unable)?;
        listener.apply(terms)?;
        Ok(listener)
    }

    fn new(address: &Address, socket: Socket, owned: bool) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // Accepted connections inherit it, which saves each of them the call. It fails on unix sockets.
        let _ = socket.set_tcp_nodelay(true);
        let listener = Self { address: address.clone(), socket, owned: owned.into(), file: None.into() };
        listener.file.set(listener.location().and_then(|location| location.identity()));
        Ok(listener)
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
    fn is_reachable(&self) -> bool {
        !self.owned.get()
            || self.location().and_then(|location| location.identity()) == self.file.get()
                && !socket::is_shut_down(self)
    }

    /// Accepts up to `limit` waiting connections, and gives the error that stopped it early.
    pub fn accept(&self, limit: usize) -> (Vec<(OwnedFd, Option<IpAddr>)>, Option<io::Error>) {
        let mut accepted = Vec::new();
        let mut accept_batch = || {
            while accepted.len() < limit.min(BATCH) {
                match socket::accept(&self.socket) {
                    Ok(connection) => accepted.push(connection),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => return Some(error).filter(|error| !would_block(error)),
                }
            }
            None
        };
        let mut error = accept_batch();
        if accepted.is_empty() && socket::is_shut_down(self) {
            error = Some(io::Error::other("a worker has shut the socket down; a reload makes a new one"));
        }
        // Any worker can make the socket blocking for everyone.
        if error.is_some() {
            let _ = fd::set_nonblocking(self);
        }
        (accepted, error)
    }

    /// Makes a unix socket unreachable, while the connections in its backlog can still be accepted.
    pub fn remove_file(&self) {
        if let Some(location) =
            self.location().filter(|location| self.owned.get() && location.identity() == self.file.take())
        {
            location.remove();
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

fn is_taken(address: &Address) -> bool {
    let in_use = |address| bind_tcp(address).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
    match *address {
        Address::Unix(ref path) => is_answered(path),
        Address::Tcp(address) => in_use(address),
        Address::Port(port) => in_use((Ipv4Addr::UNSPECIFIED, port).into()),
    }
}

fn bind_unix(path: &Path) -> io::Result<Socket> {
    let (socket, address) = (Socket::new(Domain::UNIX, Type::STREAM, None)?, SockAddr::unix(path)?);
    Location::find(path, false)?.remove();
    // Nobody can connect until the socket has its owner and mode.
    let mask = umask(Mode::all());
    let bound = socket.bind(&address);
    umask(mask);
    bound.map(|()| socket)
}

fn bind_tcp(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// A listening socket that this process was started with.
pub struct Inherited {
    pub socket: Socket,
    pub owned: bool,
}

impl Inherited {
    fn address(&self) -> Option<Address> {
        let local = self.socket.local_addr().ok()?;
        local.as_socket().map(Address::Tcp).or_else(|| Some(Address::Unix(local.as_pathname()?.into())))
    }
}

/// The same location, however it is spelt: `/var/run` is `/run`, and `0.0.0.0` as good as `::`.
fn normal_form(address: &Address) -> Address {
    match address {
        Address::Unix(path) => Address::Unix(path.canonicalize().unwrap_or_else(|_| path.clone())),
        Address::Tcp(address) if address.ip().is_unspecified() => Address::Port(address.port()),
        other => other.clone(),
    }
}

/// Every listener in use, so that a new configuration takes over those of the old one.
pub struct Listeners {
    in_use: HashMap<Address, Weak<Listener>>,
    inherited: Vec<(Address, Inherited)>,
    /// Inherited listeners that become ours if the start succeeds. If it fails, their last owner may still use them.
    on_loan: Vec<Weak<Listener>>,
    /// Only before anything is served may the master wait.
    patient_until: Moment,
}

impl Listeners {
    pub fn new(inherited: Vec<Inherited>) -> Self {
        let inherited =
            inherited.into_iter().filter_map(|socket| Some((normal_form(&socket.address()?), socket))).collect();
        Self { in_use: HashMap::new(), inherited, on_loan: Vec::new(), patient_until: Moment::now() + VACATE_TIME }
    }

    /// The listener for an address, and whether it existed before.
    pub fn obtain(&mut self, address: &Address, terms: &Terms) -> Result<(Rc<Listener>, bool), String> {
        if let Some(listener) =
            self.in_use.get(address).and_then(Weak::upgrade).filter(|listener| listener.is_reachable())
        {
            return Ok((listener, true));
        }
        let wanted = (!self.inherited.is_empty()).then(|| normal_form(address));
        let inherited = self.inherited.iter().rposition(|(location, _)| Some(location) == wanted.as_ref());
        let listener = match inherited.map(|at| self.inherited.remove(at).1) {
            Some(Inherited { socket, owned }) => {
                let listener = Rc::new(
                    Listener::new(address, socket, false)
                        .context(|| format!("cannot use the inherited socket '{address}'"))?,
                );
                self.on_loan.extend(owned.then(|| Rc::downgrade(&listener)));
                listener
            }
            None => {
                while Moment::now() < self.patient_until && is_taken(address) {
                    std::thread::sleep(RETRY);
                }
                Rc::new(Listener::bind(address, terms).map_err(|reason| self.explain(address, reason))?)
            }
        };
        self.in_use.insert(address.clone(), Rc::downgrade(&listener));
        Ok((listener, inherited.is_some()))
    }

    /// Says so if what is in the way of an address is this master's own listener.
    fn explain(&self, address: &Address, reason: String) -> String {
        let endpoint = |address: &Address| match address {
            Address::Tcp(address) => Address::Port(address.port()),
            other => normal_form(other),
        };
        match self.all().iter().find(|ours| ours.address != *address && endpoint(&ours.address) == endpoint(address)) {
            Some(ours) => format!(
                "{reason}; fpm has '{}' open, and a change to an overlapping address needs a restart",
                ours.address
            ),
            None => reason,
        }
    }

    pub fn take_ownership(&mut self) {
        self.patient_until = Moment::default();
        self.on_loan.drain(..).filter_map(|listener| listener.upgrade()).for_each(|listener| listener.owned.set(true));
    }

    pub fn all(&self) -> Vec<Rc<Listener>> {
        self.in_use.values().filter_map(Weak::upgrade).collect()
    }

    /// Gives the inherited sockets that no pool wants. Dropping one closes it.
    pub fn take_unused(&mut self) -> Vec<Listener> {
        self.in_use.retain(|_, listener| listener.strong_count() > 0);
        let unused = self.inherited.drain(..);
        unused
            .filter_map(|(address, Inherited { socket, owned })| Listener::new(&address, socket, owned).ok())
            .collect()
    }
}
