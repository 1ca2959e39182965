//! Typed messages, with descriptors, over a packet socket.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use crate::sys::memory::Parcel;
use crate::sys::socket::{self, Blocking};

/// Longer messages travel in a parcel.
const MAX_INLINE: usize = 48 * 1024;
/// The most that the master takes: room for a request head at its limit.
const MAX_MESSAGE: usize = 2 << 20;

const INLINE: u8 = 0;
const IN_LAST_FD: u8 = 1;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 1 + MAX_INLINE]);
}

pub struct Channel {
    socket: OwnedFd,
    blocking: Blocking,
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

impl Channel {
    /// The master's end, which never blocks, and the descriptor of the other.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (socket, other) = socket::packet_pair()?;
        Ok((Self::nonblocking(socket), other))
    }

    pub fn nonblocking(socket: OwnedFd) -> Self {
        Self { socket, blocking: Blocking::Never }
    }

    pub fn blocking(socket: OwnedFd) -> Self {
        Self { socket, blocking: Blocking::Wait }
    }

    pub fn into_blocking(self) -> Self {
        Self::blocking(self.socket)
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(256);
        bytes.push(INLINE);
        let bytes = postcard::to_extend(message, bytes).map_err(io::Error::other)?;
        if bytes.len() <= 1 + MAX_INLINE {
            return self.send_packet(&bytes, fds);
        }
        let parcel = Parcel::pack(&bytes[1..])?;
        self.send_packet(&[IN_LAST_FD], &[fds, &[parcel.as_fd()]].concat())
    }

    fn send_packet(&self, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<()> {
        loop {
            match socket::send_parts(&self.socket, &[IoSlice::new(bytes)], fds, self.blocking) {
                // The user has too many descriptors in flight, and nothing announces when that ends.
                Err(error) if error.raw_os_error() == Some(libc::ETOOMANYREFS) && self.blocking == Blocking::Wait => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                result => return result.map(drop),
            }
        }
    }

    /// The next message and its descriptors. A closed channel gives `UnexpectedEof`.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        BUFFER.with_borrow_mut(|buffer| {
            let mut packet = match socket::receive_packet(&self.socket, buffer, self.blocking) {
                // The peer left a message unread. That is reported once, ahead of what the peer did send.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {
                    socket::receive_packet(&self.socket, buffer, self.blocking)?
                }
                result => result?,
            };
            let message = match &buffer[..packet.length] {
                [] => Err(io::ErrorKind::UnexpectedEof.into()),
                [INLINE, bytes @ ..] => decode(bytes),
                _ => take_parcel(
                    &mut packet.fds,
                    if self.blocking == Blocking::Never { MAX_MESSAGE } else { usize::MAX },
                )
                .and_then(|parcel| decode(&parcel.unpack()?)),
            };
            match message {
                Ok(message) => Ok((message, packet.fds)),
                Err(error) => {
                    packet.fds.into_iter().for_each(socket::close_untrusted);
                    Err(error)
                }
            }
        })
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn take_parcel(fds: &mut Vec<OwnedFd>, limit: usize) -> io::Result<Parcel> {
    Parcel::receive(fds.pop().ok_or(nix::Error::EMFILE)?, limit)
}

/// A task's input or result. The master passes a large one on without reading it.
pub enum Payload {
    Bytes(Vec<u8>),
    Parcel(Parcel),
}

impl Payload {
    pub const LIMIT: usize = 64 << 20;
    const MAX_BYTES: usize = 32 * 1024;

    pub fn new(bytes: &[u8]) -> io::Result<Self> {
        match bytes.len() {
            0..=Self::MAX_BYTES => Ok(Self::Bytes(bytes.to_vec())),
            length if length <= Self::LIMIT => Parcel::pack(bytes).map(Self::Parcel),
            length => Err(io::Error::other(format!("{length} bytes exceed the limit of 64 MiB"))),
        }
    }

    /// The part that goes in a message, and the descriptors that go with it.
    pub fn split(&self) -> (Option<ByteBuf>, Vec<BorrowedFd<'_>>) {
        match self {
            Self::Bytes(bytes) => (Some(ByteBuf::from(&bytes[..])), Vec::new()),
            Self::Parcel(parcel) => (None, vec![parcel.as_fd()]),
        }
    }

    pub fn join(bytes: Option<ByteBuf>, fds: &mut Vec<OwnedFd>) -> io::Result<Self> {
        match bytes {
            Some(bytes) if bytes.len() <= Self::MAX_BYTES => Ok(Self::Bytes(bytes.into_vec())),
            Some(_) => Err(io::Error::other("a large payload must come in shared memory")),
            None => take_parcel(fds, Self::LIMIT).map(Self::Parcel),
        }
    }

    pub fn length(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Parcel(parcel) => parcel.length(),
        }
    }

    /// Fills `buffer`, which must have the payload's length.
    pub fn copy_to(&self, buffer: &mut [u8]) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => buffer.copy_from_slice(bytes),
            Self::Parcel(parcel) => parcel.unpack_into(buffer)?,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Channel, Channel) {
        let (master, other) = Channel::pair().unwrap();
        (master, Channel::blocking(other))
    }

    #[test]
    fn short_and_long_messages_arrive_with_their_descriptors() {
        let (master, worker) = pair();
        for length in [0, MAX_INLINE - 3, MAX_INLINE, 1 << 20] {
            let sent = ByteBuf::from(vec![7; length]);
            worker.send(&sent, &[worker.as_fd()]).unwrap();
            let (received, fds) = master.receive::<ByteBuf>().unwrap();
            assert!(received == sent && fds.len() == 1, "{length} bytes");
        }
    }

    #[test]
    fn a_message_past_the_limit_is_refused() {
        let (master, worker) = pair();
        worker.send(&ByteBuf::from(vec![0; MAX_MESSAGE + 1]), &[]).unwrap();
        assert!(master.receive::<ByteBuf>().unwrap_err().to_string().contains("larger than"));
    }

    #[test]
    fn last_words_arrive_even_if_the_peer_left_a_message_unread() {
        let (master, worker) = pair();
        master.send(&1_u8, &[]).unwrap();
        worker.send(&2_u8, &[]).unwrap();
        drop(worker);
        assert_eq!(master.receive::<u8>().unwrap().0, 2);
    }
}
