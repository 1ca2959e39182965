//! Loads the shipped configuration, and each block marked `toml` or `ini` in the README and the docs.
//!
//! A block may be a fragment: without both `[global]` and a pool it may leave out what is required, and without any
//! header it may belong to either section. Paths and users need not exist here. A block that is not fpm's
//! configuration has a second word after its language, as in `ini php.ini` or `ini systemd`.

use std::fs;

use fpm::config::{Address, Level};

use super::*;

const ABOUT_THIS_MACHINE: [&str; 4] = ["does not exist", "cannot get uid", "cannot get gid", "Unable to globalize"];
const ABOUT_OMISSIONS: [&str; 7] = [
    "No pool defined",
    "no listen address",
    "the process manager is missing",
    "pm.max_children must be",
    "_spare_servers(0) must be",
    "which is not a task pool",
    "'slowlog' must be specified",
];

fn mistakes(language: &str, block: &str) -> Vec<String> {
    let headers: Vec<_> = block.lines().map(str::trim).filter(|line| line.starts_with('[')).collect();
    let is_whole = headers.len() > 1 && headers.iter().any(|header| header.starts_with("[global]"));
    // A number stands in for each variable that has no fallback.
    let block = block.split("${").enumerate().map(|(index, part)| match part.split_once('}') {
        _ if index == 0 => part.to_owned(),
        Some((inside, rest)) if !inside.contains(":-") => format!("${{{inside}:-9}}{rest}"),
        _ => format!("${{{part}"),
    });
    let block: String = block.collect();
    let under = |header: &str| -> Vec<_> {
        let mut messages = load_text(&format!("example.{language}"), &format!("{header}{block}")).messages;
        messages.pop_if(|closing| closing.text.starts_with("failed to"));
        let excuses = || ABOUT_THIS_MACHINE.iter().chain(ABOUT_OMISSIONS.iter().filter(|_| !is_whole));
        messages
            .retain(|message| message.level >= Level::Error && !excuses().any(|excuse| message.text.contains(excuse)));
        messages.into_iter().map(|message| message.text).collect()
    };
    let pool_header = if language == "toml" { "[pool.www]\n" } else { "[www]\n" };
    let candidates = if headers.is_empty() { vec!["[global]\n", pool_header] } else { vec![""] };
    candidates.into_iter().map(under).min_by_key(Vec::len).unwrap()
}

#[test]
fn every_configuration_in_the_docs_loads() {
    let pages = fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path()).chain([project("README.md")]);
    let mut checked = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md") && page.exists()) {
        for fenced in fs::read_to_string(&page).unwrap().split("```").skip(1).step_by(2) {
            if let Some((language @ ("toml" | "ini"), block)) = fenced.split_once('\n') {
                assert_eq!(mistakes(language, block), [""; 0], "in {}:\n{block}", page.display());
                checked += 1;
            }
        }
    }
    assert!(checked > 0);
}

#[test]
fn a_wrong_example_is_noticed() {
    assert_eq!(mistakes("toml", "pm.max_chilren = 1").len(), 1);
    assert_eq!(mistakes("ini", "[global]\n[www]\npm = static\npm.max_children = 1").len(), 1);
}

#[test]
fn the_shipped_configuration_stays_clear_of_php_fpm() {
    let Config { global, pools, .. } = config_of(load(project("etc/fpm.toml")));
    assert_eq!(global.control_socket, Some(config::Address::Unix("/run/fpm/fpm.ctl".into())));
    assert_eq!(pools[0].listen.as_ref().unwrap().address, Address::Unix("/run/fpm/www.sock".into()));
}

#[test]
fn the_settings_that_the_shipped_files_suggest_are_valid() {
    for file in ["etc/fpm.toml", "pool.d/www.toml"] {
        let text = fs::read_to_string(project(file)).unwrap();
        let lines =
            text.lines().map(|line| line.strip_prefix("# ").filter(|line| line.contains(" = ")).unwrap_or(line));
        assert_eq!(mistakes("toml", &lines.collect::<Vec<_>>().join("\n")), [""; 0], "{file}");
    }
}
