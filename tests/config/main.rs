//! Configuration and the command line, through the library.

mod arguments;
mod broken_pools;
mod defaults;
mod dialect;
mod examples;
mod limits;
mod manuals;
mod migrate;
mod mistakes;
mod oracle;
mod settings;

use std::path::{Path, PathBuf};

use fpm::config::{self, Config, Loaded, NoPhp, Options, PhpBinary, PhpChoice, PhpNames, Pool};
use testbed::Scratch;

const INI_POOL: &str = "[www]\nlisten = /run/www.sock\npm = static\npm.max_children = 2\n";
const TOML_POOL: &str = "[pool.www]\nlisten = '/run/www.sock'\npm.mode = 'static'\npm.max_children = 2\n";

/// Stands in for PHP, and remembers what it was asked.
#[derive(Default)]
struct Names {
    asked: Vec<String>,
}

impl PhpNames for Names {
    fn constant(&mut self, name: &str) -> Option<String> {
        self.asked.push(name.into());
        let known = [("E_ALL", "32767"), ("E_NOTICE", "8"), ("E_DEPRECATED", "8192"), ("PHP_INT_SIZE", "8")];
        known.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
    }

    fn ini_entry(&mut self, name: &str) -> Option<String> {
        self.asked.push(name.into());
        (name == "memory_limit").then(|| "77M".into())
    }

    fn binary(&mut self, choice: &PhpChoice) -> Result<PhpBinary, String> {
        match *choice {
            PhpChoice::Version(version) => Ok(PhpBinary { version, ..PhpBinary::default() }),
            _ => NoPhp.binary(choice),
        }
    }
}

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn options(path: PathBuf) -> Options {
    Options { path, ..Options::default() }
}

fn load(path: PathBuf) -> Loaded {
    config::load(&options(path), &mut Names::default())
}

/// Loads `text` from a file called `name`, which messages then show without its folder.
fn load_text(name: &str, text: &str) -> Loaded {
    let scratch = Scratch::default();
    let mut loaded = load(scratch.write(name, scratch.expand(text)));
    for message in &mut loaded.messages {
        for line in message.detail.iter_mut().chain([&mut message.text]) {
            *line = line.replace(&scratch.expand("{dir}/"), "");
        }
    }
    loaded
}

fn ini(lines: &str) -> Loaded {
    load_text("f.conf", &format!("{INI_POOL}{lines}\n"))
}

fn toml(lines: &str) -> Loaded {
    load_text("f.toml", &format!("{TOML_POOL}{lines}\n"))
}

#[track_caller]
fn config_of(loaded: Loaded) -> Config {
    let text = report(&loaded);
    loaded.config.expect(&text)
}

#[track_caller]
fn pool_of(loaded: Loaded) -> Pool {
    config_of(loaded).pools.remove(0)
}

/// The lines that a log would get.
fn report(loaded: &Loaded) -> String {
    let lines = loaded.messages.iter().flat_map(|message| {
        let level = format!("{:?}", message.level).to_uppercase();
        [format!("{level}: {}", message.text)].into_iter().chain(message.detail.clone())
    });
    lines.map(|line| line + "\n").collect()
}

#[track_caller]
fn assert_refused(loaded: Loaded, expected: &str) {
    let text = report(&loaded);
    assert!(loaded.config.is_none() && text.contains(expected), "expected a refusal with {expected:?}, got:\n{text}");
}
