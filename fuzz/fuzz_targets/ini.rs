//! Spans and errors point into the line, and a value written back for PHP means what it meant.
#![no_main]

use fpm::config::ini::{MAX_OPERATORS, parse_line, parse_value};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let line = match parse_line(text) {
        Ok(line) => line,
        Err(error) => return assert!(text.is_char_boundary(error.at)),
    };
    assert!(line.section.is_none_or(|(_, span)| text[span].starts_with('[')));
    let Some(entry) = line.entry else { return };
    assert_eq!(&text[entry.name_span], entry.name);
    let Some((value, span)) = entry.value else { return };
    assert!(text.get(span).is_some());

    let written = value.to_string();
    let mut constant = |name: &str| Some(name.len().to_string());
    match parse_value(&written) {
        Ok(again) => assert_eq!(again.evaluate(&mut constant), value.evaluate(&mut constant), "{written}"),
        Err(error) => assert!(error.problem.contains(&MAX_OPERATORS.to_string()), "{written}: {error:?}"),
    }
});
