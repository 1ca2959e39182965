//! Generates the completions, and the parts of the manuals that list flags, commands and directives.
//!
//! A file that has drifted fails its test. `FPM_WRITE_MANUALS=1 cargo test --test config manuals` rewrites it.

use std::fs;

use clap::{Arg, CommandFactory};
use clap_complete::Shell;
use fpm::cli::args::Args;
use fpm::config::{Directive, GLOBAL_DIRECTIVES, POOL_DIRECTIVES};
use testbed::process;

use super::project;

fn keep_current(file: &str, expected: &str) {
    if std::env::var_os("FPM_WRITE_MANUALS").is_some() {
        fs::write(project(file), expected).unwrap();
    }
    let is_current = fs::read_to_string(project(file)).is_ok_and(|text| text == expected);
    assert!(is_current, "{file} is out of date; run FPM_WRITE_MANUALS=1 cargo test --test config manuals");
}

/// Replaces what stands between the file's `generated:` and `end of generated` comments, in order.
fn keep_parts_current(file: &str, parts: [String; 2]) {
    let mut parts = parts.into_iter();
    let mut generating = false;
    let mut expected = String::new();
    for line in fs::read_to_string(project(file)).unwrap().split_inclusive('\n') {
        generating &= !line.contains("end of generated");
        if !generating {
            expected += line;
        }
        if line.contains(" generated: ") {
            generating = true;
            expected += &parts.next().unwrap();
        }
    }
    assert_eq!(parts.next(), None, "{file} has lost a marker");
    keep_current(file, &expected);
}

/// A tagged paragraph. What stands in backticks becomes bold.
fn roff_item(tag: &str, text: &str) -> String {
    let roff = |text: &str| -> String {
        let text = text.replace('\\', "\\e").replace('-', "\\-");
        text.split('`')
            .enumerate()
            .map(|(index, part)| if index % 2 == 1 { format!("\\fB{part}\\fR") } else { part.into() })
            .collect()
    };
    let mut lines = vec![String::new()];
    for word in roff(text).split_whitespace() {
        let line = lines.last_mut().unwrap();
        if !line.is_empty() && (line.ends_with('.') || line.len() + word.len() > 76) {
            lines.push(word.into());
        } else {
            *line = format!("{line} {word}").trim_start().into();
        }
    }
    let guard =
        |line: &String| if line.starts_with(['.', '\'']) { format!("\\&{line}\n") } else { format!("{line}\n") };
    format!(".TP\n{}\n{}", roff(tag), lines.iter().map(guard).collect::<String>())
}

fn spelling(arg: &Arg) -> String {
    let value = arg.get_value_names().filter(|_| arg.get_action().takes_values()).map(|names| names[0].to_string());
    let flags = [arg.get_short().map(|short| format!("`-{short}`")), arg.get_long().map(|long| format!("`--{long}`"))];
    let flags = flags.into_iter().flatten().collect::<Vec<_>>().join(", ");
    format!("{flags} {}", value.unwrap_or_default()).trim().into()
}

fn command_item(command: &clap::Command) -> String {
    let mut tag = format!("`{}`", command.get_name());
    let mut text = format!("{}.", command.get_about().unwrap());
    for arg in command.get_arguments() {
        tag += &if arg.is_required_set() { format!(" {}", spelling(arg)) } else { format!(" [{}]", spelling(arg)) };
        text += &format!(" {}: {}.", spelling(arg), arg.get_help().unwrap());
    }
    roff_item(&tag, &text)
}

fn name(directive: &Directive) -> String {
    match directive.toml_name() {
        name if name != directive.name => format!("`{name}` (INI: `{}`)", directive.name),
        name if directive.form.starts_with("table") => format!("`{name}.NAME`"),
        name => format!("`{name}`"),
    }
}

fn form(directive: &Directive) -> String {
    let choices: Vec<_> = directive.choices.iter().map(|choice| format!("`{choice}`")).collect();
    if choices.is_empty() { directive.form.into() } else { choices.join(", ") }
}

fn meaning(directive: &Directive) -> String {
    let kinds = directive.kinds().map(|kinds| format!(" Kinds: {}.", kinds.join(", "))).unwrap_or_default();
    format!("{}{kinds}{}", directive.help, if directive.inherited { "" } else { " Not in php-fpm." })
}

#[test]
fn the_page_of_the_program_lists_every_command_and_flag() {
    let program = Args::command();
    let flags =
        program.get_arguments().map(|flag| roff_item(&spelling(flag), &format!("{}.", flag.get_help().unwrap())));
    keep_parts_current("man/fpm.8", [program.get_subcommands().map(command_item).collect(), flags.collect()]);
}

#[test]
fn the_page_of_the_file_lists_every_directive() {
    let item = |directive: &Directive| {
        let default = directive.default.map(|default| format!("; default `{default}`")).unwrap_or_default();
        roff_item(&format!("{} ({}{default})", name(directive), form(directive)), &meaning(directive))
    };
    keep_parts_current(
        "man/fpm.toml.5",
        [GLOBAL_DIRECTIVES, POOL_DIRECTIVES].map(|list| list.iter().map(item).collect()),
    );
}

#[test]
fn the_reference_lists_every_directive() {
    let row = |directive: &Directive| {
        let default = directive.default.map(|default| format!("`{default}`")).unwrap_or_default();
        format!("| {} | {} | {default} | {} |\n", name(directive), form(directive), meaning(directive))
    };
    let table = |list: &[Directive]| {
        format!(
            "\n| Directive | Value | Default | Meaning |\n|---|---|---|---|\n{}\n",
            list.iter().map(row).collect::<String>()
        )
    };
    keep_parts_current("docs/configuration.md", [GLOBAL_DIRECTIVES, POOL_DIRECTIVES].map(table));
}

#[test]
fn the_completions_know_every_command_and_flag() {
    for (shell, file) in [(Shell::Bash, "fpm.bash"), (Shell::Fish, "fpm.fish"), (Shell::Zsh, "_fpm")] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Args::command(), "fpm", &mut script);
        keep_current(&format!("completions/{file}"), &String::from_utf8(script).unwrap());
    }
}

#[test]
fn mandoc_finds_no_fault() {
    if process::command("mandoc").arg("-V").output().is_err() {
        testbed::skip!("needs mandoc");
    }
    let pages = ["man/fpm.8", "man/fpm.toml.5"].map(project);
    assert_eq!(process::run(process::command("mandoc").arg("-Tlint").args(pages)).success().stdout, "");
}
