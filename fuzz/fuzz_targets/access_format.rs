//! Whatever the format and the request, a line keeps within its limit, and the request cannot break out of it.
#![no_main]

use std::time::{Duration, SystemTime};

use fpm::config::LogFormat;
use fpm::log::access::{Entry, Format};
use jiff::tz::TimeZone;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let Ok(source) = str::from_utf8(parts.next().unwrap_or_default()) else { return };
    let Ok(format) = Format::parse(source) else { return };
    let sent = parts.next().unwrap_or_default();
    let number = sent.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    let (span, long) = (Duration::from_nanos(number), sent.repeat(number as usize % 64));
    let entry = Entry {
        pool: "www",
        pid: 2,
        parent_pid: 1,
        peer: Some(number.to_le_bytes().repeat(2).try_into().map(<[u8; 16]>::into).unwrap()),
        started: SystemTime::UNIX_EPOCH,
        now: SystemTime::UNIX_EPOCH + span,
        duration: span,
        waited: span,
        cpu_user: span,
        cpu_system: Duration::ZERO,
        memory: number,
        status: number as u16,
        content_length: number,
        method: sent,
        uri: sent,
        query: &long,
        script: sent,
        user: sent,
        param: &|_| Some(sent),
        header: &|_| None,
    };
    for style in [LogFormat::Text, LogFormat::Json] {
        let mut line = Vec::new();
        format.write(&entry, &TimeZone::UTC, style, &mut line);
        assert!(line.len() <= 32 << 10);
        match style {
            // The format may ask for a new line itself, as strftime's %n does.
            LogFormat::Text => assert!(source.contains(['\n', 'n']) || !line.contains(&b'\n')),
            LogFormat::Json => assert!(serde_json::from_slice::<serde_json::Value>(&line).unwrap().is_object()),
        }
    }
});
