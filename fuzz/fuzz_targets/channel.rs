//! Any packet that a tenant sends to the master is an error, or a message that survives being sent on.
#![no_main]

use std::os::fd::AsFd;

use fpm::protocol::{Channel, ManagerReport, Report, decode};
use fpm::sys::memory::Parcel;
use fpm::sys::socket::{Blocking, send_parts};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn deliver<T: Serialize + DeserializeOwned>(packet: &[u8], parcel: Option<&Parcel>) {
    let (master, tenant) = Channel::<(), T>::pair().unwrap();
    let fds = parcel.map(Parcel::as_fd);
    send_parts(tenant, &[std::io::IoSlice::new(packet)], fds.as_slice(), Blocking::Never).unwrap();
    let Ok(message) = master.receive() else { return };
    let bytes = postcard::to_vec(&message).unwrap();
    assert_eq!(postcard::to_vec(&decode::<T>(&bytes).unwrap()).unwrap(), bytes);
}

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    let parcel = packet.strip_prefix(&[1]).map(|bytes| Parcel::pack(bytes).unwrap());
    deliver::<Report>(packet, parcel.as_ref());
    deliver::<ManagerReport>(packet, parcel.as_ref());
    if let Ok(Report::Trace { frames, .. }) = decode(packet) {
        assert!(frames.decode().iter().all(|frame| !frame.to_string().contains('\n')));
    }
});
