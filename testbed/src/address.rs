//! Where a server under test listens.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fmt, io};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::PATIENCE;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp((Ipv4Addr::LOCALHOST, port).into())
    }

    /// Connects a blocking socket whose reads and writes give up after [`PATIENCE`].
    pub fn connect(&self) -> io::Result<Socket> {
        let address = match self {
            Self::Unix(path) => SockAddr::unix(path)?,
            Self::Tcp(address) => SockAddr::from(*address),
        };
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        if !address.is_unix() {
            socket.set_tcp_nodelay(true)?;
        }
        socket.connect(&address)?;
        Ok(socket)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => path.display().fmt(f),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

/// An unused loopback port, below the range from which the kernel numbers outgoing connections.
pub fn free_port() -> u16 {
    const FIRST: u32 = 12_000;
    const COUNT: u32 = 20_000;
    static TAKEN: AtomicU32 = AtomicU32::new(0);

    // Each process starts at a place of its own, so that two test runs rarely meet.
    let next = || FIRST + (std::process::id() % COUNT * 997 + TAKEN.fetch_add(1, Ordering::Relaxed)) % COUNT;
    let is_free = |&port: &u16| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).is_ok()
    };
    (0..COUNT).map(|_| next() as u16).find(is_free).expect("no free port")
}
