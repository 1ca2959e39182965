//! A task's input or result. The master passes a large one on without reading it.

use std::io;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::attachment::Attachment;
use crate::sys::memory::Parcel;

pub enum Payload {
    Bytes(Vec<u8>),
    Parcel(Parcel),
}

/// A payload as it stands in a message, not yet checked.
#[derive(Serialize, Deserialize)]
pub enum Packed {
    Bytes(ByteBuf),
    Parcel(Attachment),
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

    pub fn pack(&self) -> io::Result<Packed> {
        match self {
            Self::Bytes(bytes) => Ok(Packed::Bytes(ByteBuf::from(&bytes[..]))),
            Self::Parcel(parcel) => Attachment::copy_of(parcel).map(Packed::Parcel),
        }
    }

    pub fn unpack(packed: Packed) -> io::Result<Self> {
        match packed {
            Packed::Bytes(bytes) if bytes.len() <= Self::MAX_BYTES => Ok(Self::Bytes(bytes.into_vec())),
            Packed::Bytes(_) => Err(io::Error::other("a large payload must come in shared memory")),
            Packed::Parcel(parcel) => {
                Parcel::receive(parcel.into_shared().ok_or(nix::Error::EMFILE)?, Self::LIMIT).map(Self::Parcel)
            }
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
