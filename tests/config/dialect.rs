//! The INI syntax, against PHP's own parser.

use fpm::config::ini::{Expression, Piece, parse_line, parse_value};
use fpm::config::{NoPhp, PhpNames};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use testbed::{Scratch, process};

use super::*;

const TOKENS: &[&str] = &[
    "a",
    "b.c/d",
    "7",
    "-3",
    "010",
    "1.50",
    "3000000000",
    "é",
    "#",
    "{x}",
    "[y]",
    "a\\b",
    "$x",
    "E_NOTICE",
    "PHP_INT_SIZE",
    "NO_SUCH",
    "yes",
    "Off",
    "null",
    " ",
    " ",
    "\t",
    "|",
    "&",
    "^",
    "~",
    "!",
    "(",
    ")",
    "=",
    ";",
    "'r $x \"'",
    "\"q;\"",
    "\"\"",
    "\" \\\" \\\\ \\n \\${x} \"",
    "${WORD}",
    "${UNSET}",
    "\"<${ WORD }>\"",
];

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) }
}

fn ours(value: &str) -> Option<String> {
    let mut value = parse_value(value).ok()?;
    value.replace(&mut |piece| {
        matches!(piece, Piece::Variable(variable) if variable.name == "WORD").then(|| "w".into())
    });
    Some(value.evaluate(&mut |name| Names::default().constant(name)))
}

fn phps(values: &[String]) -> Vec<Option<String>> {
    let script = r#"echo json_encode(array_map(fn ($value) => @parse_ini_string("a = $value\n")['a'] ?? null,
        json_decode(file_get_contents($argv[1]))));"#;
    let scratch = Scratch::default();
    let input = scratch.write("values.json", serde_json::to_string(values).unwrap());
    let mut php = process::command(format!("php{}", testbed::php_version()));
    serde_json::from_str(&process::run(php.args(["-n", "-r", script]).arg(input).env("WORD", "w")).success().stdout)
        .unwrap()
}

fn generated_values() -> Vec<String> {
    let mut runner = TestRunner::new(seeded());
    let tokens = prop::collection::vec(prop::sample::select(TOKENS), 0..6);
    (0..20_000).map(|_| tokens.new_tree(&mut runner).unwrap().current().concat()).collect()
}

#[test]
fn values_mean_what_they_mean_to_php() {
    let mut values = generated_values();
    values.extend(["a \"b\" c", "1|2&4", "\"C:\\dir\\\"", "( abc )", "~(E_NOTICE|1) & 255 ; c"].map(String::from));
    let differences: Vec<_> =
        values.iter().zip(phps(&values)).filter(|(value, theirs)| ours(value) != *theirs).collect();
    assert!(
        differences.is_empty(),
        "{} differ, such as {:?}",
        differences.len(),
        &differences[..differences.len().min(20)]
    );
}

#[test]
fn an_expression_that_we_write_means_the_same_to_php() {
    let written: Vec<_> =
        generated_values().iter().filter_map(|value| Some((parse_value(value).ok()?, ours(value)))).collect();
    assert!(written.len() > 5000, "too few of the generated values are valid");
    let lines: Vec<_> = written.iter().map(|(expression, _)| expression.to_string()).collect();
    for ((line, theirs), (_, expected)) in lines.iter().zip(phps(&lines)).zip(&written) {
        assert_eq!(theirs, *expected, "{line}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_survives_quoting(text in "[a\"'$\\\\{}; é]{0,12}") {
        let line = Expression::text(&*text).to_string();
        prop_assert_eq!(parse_value(&line).unwrap().evaluate(&mut |name| NoPhp.constant(name)), text);
    }

    #[test]
    fn any_line_is_parsed_or_refused_at_a_character(line in "[a=\\[\\]\"'$\\\\{}:;()|~ é-]{0,16}") {
        match parse_line(&line) {
            Ok(parsed) => prop_assert!(parsed.entry.is_none_or(|entry| line[entry.name_span] == *entry.name)),
            Err(error) => prop_assert!(line.is_char_boundary(error.at)),
        }
    }
}

#[test]
fn how_a_file_was_saved_or_typed_does_not_matter() {
    let clean = config_of(ini("env[A] = b\nclear_env = no"));
    let untidy = "; caf\u{e9}\n  [ www ] \n\tLISTEN=/run/www.sock \nPM = Static\t\npm.Max_Children = \"2\"\nENV[ A ] = b\nclear_env='NO'";
    let latin1: Vec<u8> = untidy.chars().map(|c| c as u8).collect();
    let untidy_toml = "[POOL.www]\nListen = '/run/www.sock'\nPM = {Mode = 'STATIC', max_children = ' 2'}\nEnv.A = 'b'\nclear_env = 'No'";
    let files = [
        ("f.conf", latin1),
        ("f.conf", format!("\u{feff}{}", untidy.replace('\n', "\r\n")).into()),
        ("f.conf", untidy.replace('\n', "\r").into()),
        ("F.TOML", [b"\xef\xbb\xbf# caf\xe9\r\n", untidy_toml.replace('\n', "\r\n").as_bytes()].concat()),
    ];
    for (name, bytes) in files {
        assert_eq!(config_of(load(Scratch::default().write(name, bytes))), clean);
    }
}

#[test]
fn text_that_is_not_utf8_is_refused_in_a_value() {
    let scratch = Scratch::default();
    assert_refused(load(scratch.write("f.conf", [INI_POOL.as_bytes(), b"env[A] = caf\xe9"].concat())), "must be UTF-8");
    assert_refused(load(scratch.write("g.conf", b"\xff\xfe[\0w\0]\0")), "save it as UTF-8");
}
