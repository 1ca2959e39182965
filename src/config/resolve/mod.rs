//! Checks settings against each other and the machine, and builds the model from them.
//!
//! Checks run in php-fpm's order, so the first message is the one that php-fpm would stop at. After a mistake they go
//! on with a stand-in value; the caller throws the result away. Settings are completed in place, for `-tt`.

mod accounts;
mod global;
mod listen;
mod php_binary;
mod pm;
mod pool;
mod quota;
mod warmup;
mod worker;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

pub use global::pid_and_control_socket;

use super::forms::CoreLimit;
use super::paths::Prefix;
use super::read::Document;
use super::report::{Place, Report};
use super::setting::{Origin, Setting};
use super::{Address, Config, Level, Limits, Occasion, Options, PhpBinary, PhpChoice, PhpNames, Subject};

pub fn resolve(document: &mut Document, options: &Options, php: &mut dyn PhpNames, report: &mut Report) -> Config {
    report.blame(Subject::default());
    if let Some(prefix) = options.prefix.as_ref().filter(|prefix| !prefix.is_dir()) {
        report.error(format!("the global prefix '{}' does not exist or is not a directory", prefix.display()), None);
    }
    let mut checker = Checker {
        options,
        php,
        binaries: HashMap::new(),
        report,
        pool: None,
        prefix: Prefix::state(options),
        accounts: accounts::Accounts::default(),
        listeners: HashMap::new(),
        pool_addresses: HashSet::new(),
        task_pools: worker::task_pools(&document.pools),
    };
    let global = checker.global(&mut document.global);
    if document.pools.is_empty() && !document.lost_section && !document.incomplete {
        checker
            .report
            .error("No pool defined. at least one pool section must be specified in config file".into(), None);
    }
    let pools: Vec<_> = document.pools.iter_mut().map(|pool| checker.pool(pool)).collect();
    // Later, only the master knows which of two pools has had an address before, and so may keep it.
    if options.occasion == Occasion::Start && checker.report.is_lenient() {
        checker.refuse_contested_addresses(&pools);
    }
    Config { global, pools, flaws: Vec::new() }
}

struct Checker<'a> {
    options: &'a Options,
    php: &'a mut dyn PhpNames,
    binaries: HashMap<PhpChoice, Result<PhpBinary, String>>,
    report: &'a mut Report,
    /// The name and header of the pool being checked.
    pool: Option<(String, Place)>,
    prefix: Prefix,
    accounts: accounts::Accounts,
    /// Who has each address.
    listeners: HashMap<Address, String>,
    pool_addresses: HashSet<Address>,
    /// Their names as first spelt, by lower-case name.
    task_pools: HashMap<String, String>,
}

impl Checker<'_> {
    fn error(&mut self, about: Origin, text: impl AsRef<str>) {
        self.say(Level::Error, about, text.as_ref(), "");
    }

    fn alert(&mut self, about: Origin, text: impl AsRef<str>) {
        self.say(Level::Alert, about, text.as_ref(), "");
    }

    fn notice(&mut self, text: &str) {
        self.say(Level::Notice, Origin::default(), text, "");
    }

    /// Points at the setting, or at the pool's header if it was never set.
    fn say(&mut self, level: Level, about: Origin, text: &str, hint: &str) {
        if about.broken {
            return;
        }
        let (text, place) = match &self.pool {
            Some((name, header)) => (format!("[pool {name}] {text}"), about.place.or(Some(*header))),
            None => (text.to_owned(), about.place),
        };
        self.report.add(level, text, place.filter(|_| level > Level::Notice), hint);
    }

    /// Passes on a value that only root can apply.
    fn if_root<T>(&mut self, name: &str, value: Option<T>) -> Option<T> {
        // Whoever tests a configuration need not be the one who runs it.
        if value.is_some() && !self.options.is_root && !self.options.testing {
            self.notice(&format!("'{name}' directive is ignored when FPM is not running as root"));
        }
        value.filter(|_| self.options.is_root)
    }

    fn check_priority(&mut self, priority: &Setting<i32>) {
        if !(-19..=20).contains(&priority.get()) {
            self.error(priority.origin, "process.priority must be included into [-19,20]");
        }
    }
}

fn limits(files: &Setting<i32>, core: &Setting<CoreLimit>) -> Limits {
    let limit = |value: i32| (value != 0).then(|| u64::try_from(value).unwrap_or(u64::MAX));
    Limits { files: limit(files.get()), core: limit(core.get().0) }
}

fn positive(number: i32) -> Option<usize> {
    usize::try_from(number).ok().filter(|&number| number > 0)
}

fn unless_zero(time: Duration) -> Option<Duration> {
    (!time.is_zero()).then_some(time)
}
