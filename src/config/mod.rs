//! Reading and checking configuration, in TOML or php-fpm's INI dialect.
//!
//! `read` turns files into the typed settings that `schema` declares; `resolve` checks them and builds the `model`.

mod dump;
mod expression;
mod flaw;
mod forms;
pub mod ini;
mod layout;
mod model;
mod paths;
mod php_binary;
mod php_settings;
mod read;
mod report;
mod resolve;
mod schema;
mod setting;
mod transcribe;

use std::path::PathBuf;

pub use flaw::{Flaw, Sources, Subject, contested_addresses};
pub use layout::{Layout, toml_text};
pub use model::*;
use paths::Prefix;
pub use paths::{default_path, implied_version};
pub use php_binary::{PhpBinary, PhpChoice, PhpVersion};
use read::{Document, Purpose};
pub use read::{MAX_FILE_BYTES, MAX_FILES, MAX_INCLUDE_DEPTH, MAX_POOLS, MAX_TOML_FILE_BYTES, MAX_TOTAL_BYTES};
use report::{Leniency, Report};
pub use report::{MAX_ERRORS, Message, printable};
pub use schema::{GLOBAL as GLOBAL_DIRECTIVES, POOL as POOL_DIRECTIVES};
pub use setting::Directive;
pub use transcribe::transcribe;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub path: PathBuf,
    pub prefix: Option<PathBuf>,
    /// Where the default PHP is installed, which is the prefix unless the flag gives one.
    pub php_prefix: Option<PathBuf>,
    pub pid: Option<PathBuf>,
    /// The control socket of a configuration that names neither one nor a pid file.
    pub fallback_control: Option<Address>,
    pub daemonize: Option<bool>,
    pub allow_root: bool,
    /// For `-t`, which `user = root` passes, as it does in php-fpm.
    pub testing: bool,
    pub is_root: bool,
    pub occasion: Occasion,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Occasion {
    #[default]
    Start,
    Reload,
    /// Mistakes in the other pools are passed over, as with `skip_broken_pools`.
    ReloadOfOnePool,
}

/// What a configuration can ask of PHP. An answer may cost a process, so it is asked for only where it could matter.
pub trait PhpNames {
    fn constant(&mut self, name: &str) -> Option<String>;
    /// An entry of php.ini or `-d`.
    fn ini_entry(&mut self, name: &str) -> Option<String>;
    /// Why a question has gone unanswered, if one has.
    fn failure(&self) -> Option<String> {
        None
    }
    /// The error has the remedy.
    fn binary(&mut self, choice: &PhpChoice) -> Result<PhpBinary, String>;
}

/// Knows no names, and passes any choice of PHP without looking.
pub struct NoPhp;

impl PhpNames for NoPhp {
    fn constant(&mut self, _: &str) -> Option<String> {
        None
    }

    fn ini_entry(&mut self, _: &str) -> Option<String> {
        None
    }

    fn binary(&mut self, _: &PhpChoice) -> Result<PhpBinary, String> {
        Ok(PhpBinary { version: PhpVersion::OLDEST_WITH_LOOPS, ..PhpBinary::default() })
    }
}

pub struct Loaded {
    /// `None` after an error that cannot be passed over.
    pub config: Option<Config>,
    pub messages: Vec<Message>,
    document: Document,
}

impl Loaded {
    /// The lines of `-tt`.
    pub fn dump(&self, php: &mut dyn PhpNames) -> Vec<String> {
        dump::lines(&self.document, php)
    }
}

/// Reads and checks a configuration. It opens no log and binds nothing.
pub fn load(options: &Options, php: &mut dyn PhpNames) -> Loaded {
    let mut read = |leniency| {
        let mut report = Report::new(leniency);
        (read::read(&options.path, Prefix::global(options), Purpose::Run, php, &mut report), report)
    };
    let is_for_one_pool = options.occasion == Occasion::ReloadOfOnePool;
    let (mut document, mut report) = read(if is_for_one_pool { Leniency::ForOnePool } else { Leniency::None });
    // It counts for the lines before it too.
    if document.global.skip_broken_pools.get() {
        (document, report) = read(Leniency::SkipBrokenPools);
    }
    let was_read = report.fatal_errors() == 0;
    let mut config =
        (was_read || !document.incomplete).then(|| resolve::resolve(&mut document, options, php, &mut report));
    report.blame(Subject::default());
    if !was_read {
        report.messages.retain(|message| message.level > Level::Notice);
        report.close(format!("failed to load configuration file '{}'", options.path.display()));
    } else if report.fatal_errors() > 0 && report.errors > report.account_errors {
        report.close("failed to post process the configuration".into());
    }
    if let Some(reason) = php.failure().filter(|_| report.errors == 0) {
        report.add(
            Level::Warning,
            format!("the names of PHP's constants and settings stay as they are written: {reason}"),
            None,
            "",
        );
    }
    config.take_if(|_| report.fatal_errors() > 0);
    if let Some(config) = &mut config {
        flaw::leave_out_broken_pools(config, report.flaws(), &document.suspects);
    }
    Loaded { config, messages: report.messages, document }
}

/// Finds the control socket, whatever mistakes the rest of the configuration has.
pub fn control_socket(options: &Options, php: &mut dyn PhpNames) -> Result<Address, String> {
    let mut report = Report::default();
    let mut document = read::read(&options.path, Prefix::global(options), Purpose::Run, php, &mut report);
    let global = &mut document.global;
    let in_doubt = global.control_socket.origin.broken || global.pid.origin.broken;
    let first_error = report.messages.into_iter().find(|message| message.level >= Level::Error);
    match (resolve::pid_and_control_socket(global, options).1, first_error) {
        (Some(Address::Abstract(_)), Some(error)) if document.incomplete => Err(error.text),
        (Some(socket), _) if !in_doubt || global.control_socket.text().is_some() => Ok(socket),
        (_, Some(error)) if in_doubt || document.incomplete => Err(error.text),
        _ => Err(format!(
            "{} sets neither control.socket nor pid, so there is no control socket",
            options.path.display()
        )),
    }
}
