//! All that passes between two builds at an upgrade. Unlike the rest of the protocol it has a version, and every later
//! build must read it: the tests hold its bytes.

use std::collections::BTreeSet;
use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::attachment::Attachment;
use super::channel::Channel;

pub const VERSION: u32 = 1;
/// Makes fpm print a line for each version that it can take over from.
pub const FLAG: &str = "--handover-versions";
/// Holds a [`Handover`] as JSON.
pub const VARIABLE: &str = "FPM_UPGRADE";

pub fn version_line() -> String {
    format!("fpm handover {VERSION}")
}

/// What the old master leaves open for the new one.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub version: u32,
    /// The old master, which is now a child.
    pub pid: i32,
    pub channel: RawFd,
    /// Each listener, and whether it is the master's to remove.
    pub listeners: Vec<(RawFd, bool)>,
    /// Whether an earlier upgrade has failed, so that a parent passes signals on to this process.
    pub is_relayed_to: bool,
    /// The channel to that parent, if it speaks to systemd for this process.
    pub stand_in: Option<RawFd>,
    /// See [`super::journal`]. The first builds neither write nor read this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub journals: Vec<(JournalOwner, RawFd)>,
}

/// A pool's name and its user's id.
pub type JournalOwner = (String, Option<u32>);

pub type ToSuccessor = Channel<PassedConnection, Verdict>;
pub type ToPredecessor = Channel<Verdict, PassedConnection>;
/// What the channel becomes after a failure. The old master sends on it what it would tell systemd.
pub type ToStandIn = Channel<String, ()>;
pub type FromRelayed = Channel<(), String>;

/// The new master's one message: what it has taken over, or why it failed.
pub type Verdict = Result<Takeover, String>;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Takeover {
    /// The old master serves the connections of other addresses to their end.
    pub addresses: BTreeSet<String>,
    /// The listeners that stay with the old master, because the configuration no longer has them.
    pub unwanted: Vec<RawFd>,
}

#[derive(Serialize, Deserialize)]
pub struct PassedConnection {
    /// That of its listener.
    pub address: String,
    pub has_spoken: bool,
    /// What has been read of a request that has not begun.
    pub bytes: ByteBuf,
    pub connection: Attachment,
}

#[cfg(test)]
mod tests {
    use std::io::IoSlice;
    use std::os::fd::AsFd;

    use serde::de::DeserializeOwned;

    use super::*;
    use crate::sys::memory::Parcel;
    use crate::sys::socket::{self, Blocking};

    /// Checks that `message` is sent as `bytes` with so many descriptors, and gives what that packet is read as.
    fn through_the_wire<T: Serialize + DeserializeOwned>(message: &T, bytes: &[u8], descriptors: usize) -> T {
        let ((channel, far), mut buffer) = (Channel::<T, T>::pair().unwrap(), [0; 256]);
        channel.send(message).unwrap();
        let packet = socket::receive_packet(&far, &mut buffer, Blocking::Never).unwrap();
        assert_eq!((&buffer[..packet.length], packet.fds.len()), (bytes, descriptors));
        let fds: Vec<_> = packet.fds.iter().map(AsFd::as_fd).collect();
        socket::send_parts(&far, &[IoSlice::new(bytes)], &fds, Blocking::Never).unwrap();
        channel.receive().unwrap()
    }

    fn passed(bytes: Vec<u8>) -> PassedConnection {
        let connection = Attachment::copy_of(std::io::stderr()).unwrap();
        PassedConnection { address: "9000".into(), has_spoken: true, bytes: bytes.into(), connection }
    }

    #[test]
    fn the_variable_and_the_version_line_of_version_1() {
        let text =
            r#"{"version":1,"pid":12,"channel":7,"listeners":[[5,true],[6,false]],"is_relayed_to":true,"stand_in":8}"#;
        let listeners = vec![(5, true), (6, false)];
        let handover = Handover {
            version: 1,
            pid: 12,
            channel: 7,
            listeners,
            is_relayed_to: true,
            stand_in: Some(8),
            journals: Vec::new(),
        };
        assert_eq!(serde_json::to_string(&handover).unwrap(), text);
        assert_eq!(serde_json::from_str::<Handover>(text).unwrap(), handover);
        assert_eq!([FLAG, VARIABLE, &version_line()], ["--handover-versions", "FPM_UPGRADE", "fpm handover 1"]);
    }

    #[test]
    fn the_verdicts_and_reports_of_version_1() {
        let taken: Verdict = Ok(Takeover { addresses: ["/a".into(), "9000".into()].into(), unwanted: vec![5, 200] });
        assert_eq!(through_the_wire(&taken, b"\0\0\x02\x02/a\x049000\x02\x0a\x90\x03", 0), taken);
        let failed: Verdict = Err("no".into());
        assert_eq!(through_the_wire(&failed, b"\0\x01\x02no", 0), failed);
        assert_eq!(through_the_wire(&"READY=1".to_owned(), b"\0\x07READY=1", 0), "READY=1");
    }

    #[test]
    fn a_passed_connection_of_version_1() {
        let read = through_the_wire(&passed(vec![1, 2]), b"\0\x049000\x01\x02\x01\x02", 1);
        assert_eq!((&*read.address, read.has_spoken, &read.bytes[..]), ("9000", true, &[1, 2][..]));
        assert!(read.connection.into_shared().is_some());
    }

    #[test]
    fn a_long_head_follows_its_connection_in_sealed_memory() {
        let ((channel, far), mut buffer) = (ToSuccessor::pair().unwrap(), [0; 8]);
        channel.send(&passed(vec![7; 1 << 16])).unwrap();
        let mut packet = socket::receive_packet(&far, &mut buffer, Blocking::Never).unwrap();
        assert_eq!((&buffer[..packet.length], packet.fds.len()), (&[1][..], 2));
        let content = Parcel::receive(packet.fds.pop().unwrap().into(), usize::MAX).unwrap().unpack().unwrap();
        assert_eq!(content, [&b"\x049000\x01\x80\x80\x04"[..], &[7; 1 << 16]].concat());
    }
}
