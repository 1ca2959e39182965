//! Each stated limit, and a large configuration below them.

use fpm::config::{MAX_ERRORS, MAX_FILE_BYTES, MAX_FILES, MAX_POOLS, MAX_TOTAL_BYTES};

use super::*;

#[test]
fn a_file_that_is_too_large_is_refused() {
    assert_refused(load("/dev/zero".into()), "larger than 8 MiB");
    assert_refused(toml(&"#".repeat(config::MAX_TOML_FILE_BYTES)), "larger than 2 MiB");
}

#[test]
fn includes_are_bounded_in_depth_size_and_number() {
    assert_refused(ini("include = {dir}/*.conf\ninclude = {dir}/*.conf"), "more than 5 files recursively");
    let scratch = Scratch::default();
    let including = |text: String, times: usize| {
        let line = format!("include = {}\n", scratch.write("part.conf", text).display());
        load(scratch.write("f.conf", line.repeat(times)))
    };
    assert_refused(
        including((";".repeat(1023) + "\n").repeat(MAX_FILE_BYTES / 1024), MAX_TOTAL_BYTES / MAX_FILE_BYTES),
        "larger than 64 MiB in all",
    );
    assert_refused(including(String::new(), MAX_FILES), "more than 50000 files");
}

#[test]
fn expansion_counts_towards_the_size() {
    let line = format!("env[A] = '{}'\n", "$pool".repeat(1000));
    let text = format!("[{}]\n{}", "p".repeat(255), line.repeat(MAX_TOTAL_BYTES / 255_000 + 1));
    assert_refused(load_text("f.conf", &text), "larger than 64 MiB in all");
}

#[test]
fn a_line_or_string_is_bounded() {
    let line = format!("user = '{}'", "x".repeat(config::ini::MAX_TEXT_BYTES + 1));
    assert_refused(ini(&line), "longer than 128 KiB");
    assert_refused(toml(&line), "longer than 128 KiB");
}

#[test]
fn nesting_is_bounded() {
    for deep in ["(", "~", "1|"].map(|token| token.repeat(50_000)) {
        assert_refused(ini(&format!("env[A] = {deep}1")), "more than 64 operators");
    }
    for deep in ["[", "{a="].map(|token| token.repeat(10_000)) {
        assert_refused(toml(&format!("env.A = {deep}")), "syntax error");
    }
}

#[test]
fn a_file_of_nonsense_gives_a_bounded_report() {
    let loaded = ini(&"nonsense\n".repeat(100_000));
    assert_eq!(loaded.messages.len(), MAX_ERRORS + 2);
    assert_refused(loaded, "stopped after 1000 errors");
    assert_eq!(
        ini(&"user = a # b\n".repeat(5000)).messages.iter().filter(|message| message.text.contains('#')).count(),
        MAX_ERRORS
    );
    assert!(report(&ini(&format!("{} = 1", "x".repeat(100_000)))).len() < 10_000);
}

#[test]
fn a_thousand_pools_load_and_too_many_do_not() {
    let pools = |count: usize| -> String { (0..count).map(|n| INI_POOL.replace("www", &format!("p{n}"))).collect() };
    assert_eq!(config_of(load_text("f.conf", &pools(1000))).pools.len(), 1000);
    assert_refused(load_text("f.conf", &pools(MAX_POOLS + 1)), "more than 20000 pools");
}
