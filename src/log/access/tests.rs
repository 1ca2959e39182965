use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::log::line::tests::{moment, seeded};

fn entry() -> Entry<'static> {
    Entry {
        pool: "www",
        pid: 71,
        parent_pid: 70,
        peer: Some("::ffff:127.0.0.1".parse().unwrap()),
        started: moment(),
        now: moment() + Duration::from_secs(2),
        duration: Duration::from_micros(1_600_655),
        waited: Duration::from_micros(2_500),
        cpu_user: Duration::from_millis(400),
        cpu_system: Duration::from_millis(80),
        memory: 2 << 20,
        status: 200,
        content_length: 0,
        method: b"GET",
        uri: b"/a.php",
        query: b"x=1",
        script: b"/srv/a.php",
        user: b"",
        param: &|name| (name == b"HTTP_HOST").then_some(b"example.org"),
        header: &|name| (name == b"X-Empty").then_some(b""),
    }
}

fn line(format: &str, entry: &Entry, style: LogFormat) -> String {
    let mut out = b"earlier".to_vec();
    let zone = TimeZone::posix("CET-1").unwrap();
    Format::parse(format).unwrap().write(entry, &zone, style, &mut out);
    String::from_utf8(out.strip_prefix(b"earlier").unwrap().to_vec()).unwrap()
}

#[test]
fn placeholders_read_as_in_php_fpm() {
    for (format, expected) in [
        ("%R - %u %t \"%m %r\" %s", "127.0.0.1 -  02/Jan/2027:09:10:21 +0100 \"GET /a.php\" 200"),
        ("%C %{user}C %{SYSTEM}C%%", "29.99 24.99 5.00%"),
        ("%d %{}d %{mili}d %{milliseconds}d %{micro}d", "1.601 1.601 1600.655 1600.655 1600655"),
        ("%{milli}w %{microseconds}w", "2.500 2500"),
        ("%M %{kilo}M %{megabytes}M", "2097152 2048 2"),
        ("%{HTTP_HOST}e %{OTHER}e [%{X-Empty}o] %{Other}o", "example.org - [] -"),
        ("%f %l %n %p %P %r%Q%q", "/srv/a.php 0 www 71 70 /a.php?x=1"),
        ("%{%c|%x|%X|%Z|%s|%e|%r|%+}T", "Sat Jan  2 09:10:23 2027|01/02/27|09:10:23|CET|1798877423| 2|09:10:23 AM|%+"),
        ("{a} %{a}{HTTP_HOST}e 5%", "{a} example.org 5"),
    ] {
        assert_eq!(line(format, &entry(), LogFormat::Text), expected);
    }
}

#[test]
fn unknown_values_are_dashes_or_nothing() {
    let bare = Entry { peer: None, method: b"", script: b"", query: b"", duration: Duration::ZERO, ..entry() };
    assert_eq!(line("%R %m %f [%Q%q] %C", &bare, LogFormat::Text), "- - - [] 0.00");
}

#[test]
fn bad_formats_are_explained() {
    for (format, expected) in [
        ("%z", "Invalid token in the access.format (%z)"),
        ("%{a}C", "only 'total', 'user' or 'system' are allowed as a modifier for %C ('a')"),
        ("%{}e", "the name of the environment variable must be set between embraces for %e"),
        ("%o", "the name of the header must be set between embraces for %o"),
        ("%{a}m", "embrace is not allowed for modifier %m"),
        ("%{a}%", "embrace is not allowed for modifier %%"),
        ("%{abc", "missing closing embrace in the access.format"),
        ("%{a}", "missing closing embrace in the access.format"),
        (&"%s".repeat(300), "the access.format does not fit in a line of 32768 bytes"),
    ] {
        assert_eq!(Format::parse(format).unwrap_err(), expected);
    }
}

#[test]
fn json_has_one_typed_key_for_each_placeholder() {
    let text = line("%R %t %{%H\"}t \"%m %r%Q%q\" %s %s %{milli}d %{NO\"}e", &entry(), LogFormat::Json);
    let expected = json!({
        "peer": "127.0.0.1", "time": "2027-01-02T09:10:21.000250+01:00", "time_2": "09\"", "method": "GET",
        "uri": "/a.php", "query": "x=1", "status": 200, "duration_ms": 1600.655, "param_NO\"": null,
    });
    assert_eq!(text, expected.to_string());
    assert_eq!(line("no placeholder", &entry(), LogFormat::Json), "{}");
}

#[test]
fn request_text_cannot_forge_a_line_or_steer_a_terminal() {
    let hostile = Entry { uri: b"/\r\n\x1b[2J\xc2\x9b\xff\t\xc3\xa9", ..entry() };
    assert_eq!(line("%r", &hostile, LogFormat::Text), r"/\x0d\x0a\x1b[2J\xc2\x9b\xff\x09é");
}

#[test]
fn a_huge_value_leaves_room_for_the_rest() {
    let huge = Entry { query: &[b'q'; 100_000], ..entry() };
    let text = line("%q %f %s", &huge, LogFormat::Text);
    assert!(text.ends_with("qqq /srv/a.php 200"));
    assert!((MAX_LINE - 512..=MAX_LINE).contains(&text.len()));
}

#[test]
fn costly_values_are_asked_for_only_when_shown() {
    let needs = |format| Format::parse(format).map(|format| format.needs_peer()).unwrap();
    assert_eq!([needs("%s"), needs("%{user}C"), needs("%R")], [false, false, true]);
}

#[test]
fn only_plain_successful_reads_are_suppressed() {
    let paths = ["/a.php".to_owned()];
    let plain = || Entry { query: b"", ..entry() };
    assert!(suppressed(&paths, &plain()));
    assert!(suppressed(&paths, &Entry { method: b"HEAD", status: 204, ..plain() }));
    for kept in [
        entry(),
        Entry { uri: b"/a.php/b", ..plain() },
        Entry { method: b"POST", ..plain() },
        Entry { status: 503, ..plain() },
        Entry { content_length: 1, ..plain() },
    ] {
        assert!(!suppressed(&paths, &kept));
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_request_gives_one_bounded_line(piece in vec(any::<u8>(), 0..40), times in 1..2000_usize, number: u64) {
        let text = piece.repeat(times);
        let base = entry();
        let entry = Entry {
            uri: &text,
            query: &text,
            user: &text,
            memory: number,
            duration: Duration::from_nanos(number % 3),
            waited: Duration::from_secs(number),
            cpu_user: Duration::MAX,
            param: &|_| Some(&text),
            header: &|_| None,
            ..base
        };
        let format = "%r %C %q %{micro}w %{A}e %{milli}w %u %M %t %s";
        for style in [LogFormat::Text, LogFormat::Json] {
            let line = line(format, &entry, style);
            prop_assert!(line.len() <= MAX_LINE && !line.contains(char::is_control));
            if style == LogFormat::Json {
                prop_assert_eq!(&serde_json::from_str::<serde_json::Value>(&line).unwrap()["status"], 200);
            }
        }
    }

    #[test]
    fn any_accepted_format_gives_valid_json(format in r#"(%?(\{[a%"\\é:.EY9]{0,4}\}?)?[%CdeMoQstTzé"]){0,6}"#) {
        if Format::parse(&format).is_ok() {
            let text = line(&format, &entry(), LogFormat::Json);
            prop_assert!(serde_json::from_str::<serde_json::Value>(&text).unwrap().is_object());
        }
    }
}
