use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

/// 2027-01-02 08:10:21.000250 UTC.
pub fn moment() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(1_798_877_421, 250_000)
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn collect(write: impl FnOnce(&mut dyn FnMut(&[u8]))) -> Vec<String> {
    let mut lines = Vec::new();
    write(&mut |line| lines.push(String::from_utf8(line.to_vec()).unwrap()));
    lines
}

const TEXT: Style =
    Style { format: LogFormat::Text, limit: None, syslog: false, microseconds: false, zone: TimeZone::UTC };
const JSON: Style =
    Style { format: LogFormat::Json, limit: None, syslog: false, microseconds: false, zone: TimeZone::UTC };

fn message(style: &Style, text: &str) -> String {
    let [line] = collect(|emit| style.message(moment(), Level::Notice, text, emit)).try_into().unwrap();
    line
}

fn output(style: &Style, decorate: bool, text: &str) -> Vec<String> {
    let origin = Origin { pool: "www", pid: 25459, stream: Stream::Stderr, decorate };
    collect(|emit| style.worker_output(moment(), &origin, text.as_bytes(), emit))
}

fn lengths(lines: &[String]) -> Vec<usize> {
    lines.iter().map(String::len).collect()
}

#[test]
fn messages_take_the_style_of_their_target() {
    let berlin = TimeZone::posix("CET-1").unwrap();
    assert_eq!(message(&TEXT, "ready"), "[02-Jan-2027 08:10:21] NOTICE: ready");
    assert_eq!(message(&Style { zone: berlin, ..TEXT }, "ready"), "[02-Jan-2027 09:10:21] NOTICE: ready");
    assert_eq!(message(&Style { microseconds: true, ..TEXT }, "ready"), "[02-Jan-2027 08:10:21.000250] NOTICE: ready");
    assert_eq!(message(&Style { syslog: true, ..TEXT }, "ready"), "[NOTICE] ready");
    assert_eq!(
        message(&JSON, "\"a\"\n"),
        r#"{"time":"2027-01-02T08:10:21.000250+00:00","level":"notice","message":"\"a\"\n"}"#
    );
}

#[test]
fn a_message_cannot_forge_a_line() {
    assert_eq!(message(&TEXT, "\ta\n[x\x1b"), "[02-Jan-2027 08:10:21] NOTICE: \ta\\x0a[x\\x1b");
}

#[test]
fn a_long_message_is_cut() {
    let limited = Style { limit: Some(512), ..TEXT };
    assert!(message(&limited, &"a".repeat(480)).ends_with("aaa"));
    let cut = message(&limited, &"a".repeat(481));
    assert_eq!((cut.len(), &cut[507..]), (511, "a..."));
    assert!(message(&TEXT, &"a".repeat(WHOLE_LINE)).ends_with("aaa"));
    assert!(message(&TEXT, &"a".repeat(WHOLE_LINE + 1)).ends_with("a..."));
}

#[test]
fn output_is_decorated_and_wrapped_as_php_fpm_does() {
    let line = r#"[02-Jan-2027 08:10:21] WARNING: [pool www] child 25459 said into stderr: "oops""#;
    assert_eq!(output(&TEXT, true, "oops"), [line]);
    assert_eq!(output(&TEXT, false, "\x1b[1moops"), ["\x1b[1moops"]);
    let limited = Style { limit: Some(512), ..TEXT };
    assert_eq!(lengths(&output(&limited, true, &"a".repeat(1000))), [511, 511, 203]);
    assert_eq!(lengths(&output(&limited, false, &"a".repeat(1000))), [511, 489]);
}

#[test]
fn without_a_limit_64_kib_of_output_stay_whole() {
    for (style, decorate) in [(TEXT, true), (TEXT, false), (JSON, true)] {
        assert_eq!(output(&style, decorate, &"\"".repeat(WHOLE_LINE)).len(), 1);
        assert_eq!(output(&style, decorate, &"a".repeat(WHOLE_LINE + 1)).len(), 2);
    }
}

#[test]
fn undecorated_output_passes_into_a_json_log_only_if_it_is_an_object() {
    assert_eq!(output(&JSON, false, r#"{"a": 1}"#), [r#"{"a": 1}"#]);
    let expected = json!({
        "time": "2027-01-02T08:10:21.000250+00:00", "level": "warning",
        "pool": "www", "pid": 25459, "stream": "stderr", "message": "{oops",
    });
    assert_eq!(output(&JSON, false, "{oops"), [expected.to_string()]);
}

#[test]
fn a_slow_entry_reads_as_in_php_fpm() {
    let frames = [
        Frame {
            address: 0x7f72_1b61_3140,
            class: Some("Job".into()),
            function: "sleep".into(),
            file: "/srv/inc.php".into(),
            line: 2,
        },
        Frame { address: 1, class: None, function: "a\nb".into(), file: String::new(), line: 0 },
    ];
    let entry = |style: &Style| {
        String::from_utf8(slow_entry(style, moment(), "www", 7, "/srv/\n.php", &frames, false)).unwrap()
    };
    assert_eq!(
        entry(&TEXT),
        "\n[02-Jan-2027 08:10:21]  [pool www] pid 7\nscript_filename = /srv/\\x0a.php\n\
         [0x00007f721b613140] sleep() /srv/inc.php:2\n[0x0000000000000001] a\\x0ab() unknown:0\n+++ dump failed\n"
    );
    let json = entry(&JSON);
    assert_eq!(json.lines().count(), 1);
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["frames"][0]["function"], "sleep");
}

#[test]
fn marks_of_direction_are_escaped_and_letters_of_any_direction_are_not() {
    let text = "א\u{202e}\u{2066}\u{9b}";
    assert_eq!(Escape::Text.apply(text), r"א\xe2\x80\xae\xe2\x81\xa6\xc2\x9b");
    assert_eq!(Escape::Json.apply(text), r"א\u202e\u2066\u009b");
    assert_eq!(escape::tame_json(format!("[\n{}]", Value::from(text))), "[\n\"א\\u202e\\u2066\\u009b\"]");
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn wrapped_json_keeps_the_limit_and_all_the_text(text in r"(?s)[\x00-\xff😀]{1,600}", limit in 0..600_usize) {
        let mut joined = String::new();
        for line in output(&Style { limit: Some(limit), ..JSON }, true, &text) {
            prop_assert!(line.len() < limit.max(160) && !line.contains(char::is_control));
            joined += serde_json::from_str::<Value>(&line).unwrap()["message"].as_str().unwrap();
        }
        prop_assert_eq!(joined, text);
    }
}
