//! Wall-clock times as text.

use std::cell::RefCell;
use std::io::Write;
use std::time::SystemTime;

use jiff::Timestamp;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::TimeZone;

/// The time format of the access log and the status page.
pub const COMMON_LOG_TIME: &str = "%d/%b/%Y:%H:%M:%S %z";

/// A time that no calendar holds can only come from a broken worker, and reads as the epoch.
pub fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time.max(SystemTime::UNIX_EPOCH)).unwrap_or(Timestamp::UNIX_EPOCH)
}

/// Formats as strftime(3) does in the C locale, which copies what it does not know.
pub fn strftime(out: &mut Vec<u8>, format: &str, time: SystemTime, zone: &TimeZone) {
    let config = Config::new().custom(PosixCustom::new()).lenient(true);
    let local = timestamp(time).to_zoned_datetime(zone.clone());
    // A lenient format fails only when its writer does, and a vector does not.
    let _ = BrokenDownTime::from(&local).format_with_config(&config, format, out);
}

/// RFC 3339, with microseconds.
pub fn append_json_time(out: &mut Vec<u8>, time: SystemTime, zone: &TimeZone) {
    strftime(out, "%Y-%m-%dT%H:%M:%S%.6f%:z", time, zone);
}

/// `[02-Jan-2027 06:55:14] `
pub fn append_stamp(out: &mut Vec<u8>, time: SystemTime, zone: &TimeZone, microseconds: bool) {
    thread_local! {
        static LAST: RefCell<(Option<i64>, Vec<u8>)> = const { RefCell::new((None, Vec::new())) };
    }
    let moment = timestamp(time);
    let local_second = Some(moment.as_second() + i64::from(zone.to_offset(moment).seconds()));
    LAST.with_borrow_mut(|(second, text)| {
        if *second != local_second {
            *second = local_second;
            text.clear();
            strftime(text, "[%d-%b-%Y %H:%M:%S", time, zone);
        }
        out.extend_from_slice(text);
    });
    if microseconds {
        let _ = write!(out, ".{:06}", moment.subsec_microsecond());
    }
    out.extend_from_slice(b"] ");
}
