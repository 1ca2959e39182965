//! What clients send to the control socket and the monitor: a command fits on one line, and HTTP gets an answer.
#![no_main]

use fpm::master::Command;
use fpm::monitor::{self, MAX_HEAD, Parsed};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(command) = serde_json::from_slice::<Command>(bytes) {
        let line = serde_json::to_string(&command).unwrap();
        assert!(!line.contains('\n'));
        assert_eq!(format!("{:?}", serde_json::from_str::<Command>(&line).unwrap()), format!("{command:?}"));
    }
    match monitor::parse(bytes) {
        Parsed::Incomplete => assert!(bytes.len() < MAX_HEAD),
        Parsed::Ready(request) => assert!(request.respond(None).starts_with(b"HTTP/1.")),
    }
});
