//! Descriptors as fields of a message. They take no bytes, and travel beside those in the order of their fields.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::sys::socket::SharedFd;

thread_local! {
    /// Those of the message that is being encoded or decoded.
    static IN_TRANSIT: RefCell<VecDeque<SharedFd>> = const { RefCell::new(VecDeque::new()) };
}

/// It arrives empty if the receiver has no free descriptor, or if the sender lies.
#[derive(Default)]
pub struct Attachment(Option<SharedFd>);

impl Attachment {
    pub fn copy_of(fd: impl AsFd) -> io::Result<Self> {
        fd.as_fd().try_clone_to_owned().map(Self::from)
    }

    pub fn into_shared(self) -> Option<SharedFd> {
        self.0
    }

    pub fn into_owned(self) -> io::Result<OwnedFd> {
        self.0.ok_or(nix::Error::EMFILE)?.into_owned()
    }
}

impl From<OwnedFd> for Attachment {
    fn from(fd: OwnedFd) -> Self {
        Self(Some(fd.into()))
    }
}

impl From<&SharedFd> for Attachment {
    fn from(fd: &SharedFd) -> Self {
        Self(Some(fd.clone()))
    }
}

impl Serialize for Attachment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        IN_TRANSIT.with_borrow_mut(|fds| fds.extend(self.0.clone()));
        serializer.serialize_unit()
    }
}

impl<'de> Deserialize<'de> for Attachment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <()>::deserialize(deserializer)?;
        Ok(Self(IN_TRANSIT.with_borrow_mut(VecDeque::pop_front)))
    }
}

/// Runs `encode`, and gives the descriptors that it met.
pub(super) fn collect<T>(encode: impl FnOnce() -> T) -> (T, Vec<SharedFd>) {
    IN_TRANSIT.take();
    (encode(), IN_TRANSIT.take().into())
}

/// Runs `decode` with these descriptors for its fields. Those that are left over are closed.
pub(super) fn supply<T>(fds: Vec<SharedFd>, decode: impl FnOnce() -> T) -> T {
    IN_TRANSIT.set(fds.into());
    let decoded = decode();
    IN_TRANSIT.take();
    decoded
}
