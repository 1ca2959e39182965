//! Typed messages, with their descriptors, over a packet socket.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attachment;
use crate::sys::memory::Parcel;
use crate::sys::socket::{self, Blocking, SharedFd};

/// Longer messages travel in a parcel.
const MAX_INLINE: usize = 48 * 1024;
/// The most that the master takes: room for a request head at its limit.
const MAX_MESSAGE: usize = 2 << 20;

// A packet's first byte. These and `MAX_INLINE` are part of the handover.
const INLINE: u8 = 0;
const IN_LAST_FD: u8 = 1;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 1 + MAX_INLINE]);
}

/// One end, which sends `Out` and receives `In`.
pub struct Channel<Out, In> {
    socket: OwnedFd,
    blocking: Blocking,
    messages: PhantomData<fn(Out) -> In>,
}

#[derive(Debug, thiserror::Error)]
pub enum NoMessage {
    #[error("no message has come yet")]
    NotYet,
    #[error("the other end has gone")]
    Closed,
    #[error("{0}")]
    Bad(#[from] io::Error),
}

impl From<NoMessage> for io::Error {
    fn from(cause: NoMessage) -> Self {
        if let NoMessage::Bad(error) = cause { error } else { Self::other(cause) }
    }
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    /// An end that never blocks, and the descriptor of the other.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (socket, other) = socket::packet_pair()?;
        Ok((Self::nonblocking(socket), other))
    }

    pub fn nonblocking(socket: OwnedFd) -> Self {
        Self { socket, blocking: Blocking::Never, messages: PhantomData }
    }

    pub fn blocking(socket: OwnedFd) -> Self {
        Self { socket, blocking: Blocking::Wait, messages: PhantomData }
    }

    pub fn into_blocking(self) -> Self {
        Self::blocking(self.socket)
    }

    pub fn send(&self, message: &Out) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(256);
        bytes.push(INLINE);
        let (encoded, attached) = attachment::collect(|| postcard::to_extend(message, &mut bytes));
        encoded.map_err(io::Error::other)?;
        let mut fds: Vec<_> = attached.iter().map(AsFd::as_fd).collect();
        if bytes.len() <= 1 + MAX_INLINE {
            return self.send_packet(&bytes, &fds);
        }
        let parcel = Parcel::pack(&bytes[1..])?;
        fds.push(parcel.as_fd());
        self.send_packet(&[IN_LAST_FD], &fds)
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

    pub fn receive(&self) -> Result<In, NoMessage> {
        BUFFER.with_borrow_mut(|buffer| {
            let packet = match socket::receive_packet(&self.socket, buffer, self.blocking) {
                // The peer left a message unread. That is reported once, ahead of what the peer did send.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {
                    socket::receive_packet(&self.socket, buffer, self.blocking)
                }
                result => result,
            };
            let packet = match packet {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(NoMessage::NotYet),
                result => result?,
            };
            let mut fds: Vec<_> = packet.fds.into_iter().map(SharedFd::from).collect();
            match &buffer[..packet.length] {
                [] => Err(NoMessage::Closed),
                [INLINE, bytes @ ..] => Ok(attachment::supply(fds, || decode(bytes))?),
                _ => {
                    let limit = if self.blocking == Blocking::Never { MAX_MESSAGE } else { usize::MAX };
                    let parcel = fds.pop().ok_or(io::Error::from(nix::Error::EMFILE))?;
                    let bytes = Parcel::receive(parcel, limit)?.unpack()?;
                    Ok(attachment::supply(fds, || decode(&bytes))?)
                }
            }
        })
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl<Out, In> From<Channel<Out, In>> for OwnedFd {
    fn from(channel: Channel<Out, In>) -> Self {
        channel.socket
    }
}

#[cfg(test)]
mod tests {
    use serde_bytes::ByteBuf;

    use super::*;
    use crate::protocol::Attachment;

    fn pair<T: Serialize + DeserializeOwned>() -> (Channel<T, T>, Channel<T, T>) {
        let (master, other) = Channel::pair().unwrap();
        (master, Channel::blocking(other))
    }

    #[test]
    fn short_and_long_messages_arrive_with_their_descriptors() {
        let (master, worker) = pair();
        for length in [0, MAX_INLINE - 3, MAX_INLINE, 1 << 20] {
            let sent = ByteBuf::from(vec![7; length]);
            worker.send(&(sent.clone(), Attachment::copy_of(&worker).unwrap())).unwrap();
            let (received, attachment) = master.receive().unwrap();
            assert!(received == sent && attachment.into_shared().is_some(), "{length} bytes");
        }
    }

    #[test]
    fn a_descriptor_that_is_missing_leaves_its_field_empty() {
        let (master, worker) = pair();
        worker.send(&(Attachment::copy_of(&worker).unwrap(), Attachment::default())).unwrap();
        let (first, second) = master.receive().unwrap();
        assert!(first.into_owned().is_ok() && second.into_owned().is_err());
    }

    #[test]
    fn a_message_past_the_limit_is_refused() {
        let (master, worker) = pair();
        worker.send(&ByteBuf::from(vec![0; MAX_MESSAGE + 1])).unwrap();
        assert!(master.receive().unwrap_err().to_string().contains("larger than"));
    }

    #[test]
    fn last_words_arrive_even_if_the_peer_left_a_message_unread() {
        let (master, worker) = pair();
        master.send(&1_u8).unwrap();
        worker.send(&2).unwrap();
        drop(worker);
        assert_eq!(master.receive().unwrap(), 2);
    }
}
