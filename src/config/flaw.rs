//! Mistakes that concern one pool or one file, which the rest of a configuration can do without.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Address, Config, Pool, printable};

/// What a message is about. With neither part, it is the configuration as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub pool: Option<String>,
    /// A file or folder with lines that could not be read, which may be any pool's.
    pub file: Option<PathBuf>,
}

impl Subject {
    pub fn pool(name: &str) -> Self {
        Self { pool: Some(name.into()), file: None }
    }

    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { pool: None, file: Some(path.into()) }
    }

    pub fn is_whole(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_pool(&self, name: &str) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.eq_ignore_ascii_case(name))
    }

    /// Whether it explains why a configuration has lost this pool, or what the pool had from one file.
    pub fn may_hide(&self, old: &Pool, new: Option<&Pool>) -> bool {
        let has_lines_there = |pool: &Pool| self.file.as_ref().is_some_and(|file| pool.sources.has_within(file));
        self.is_pool(&old.name) || has_lines_there(old) && !new.is_some_and(has_lines_there)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flaw {
    pub subject: Subject,
    /// The first that was found, in one line.
    pub reason: String,
}

impl Flaw {
    pub fn new(subject: Subject, reason: &str) -> Self {
        let label = subject.pool.as_ref().map(|name| format!("[pool {name}] ")).unwrap_or_default();
        let lines: Vec<_> = reason.lines().map(|line| line.strip_prefix(&label).unwrap_or(line)).collect();
        Self { subject, reason: printable(&lines.join("; ")) }
    }

    /// The pool's name, or else the file's.
    pub fn name(&self) -> String {
        let Subject { pool, file } = &self.subject;
        pool.clone().unwrap_or_else(|| printable(&file.clone().unwrap_or_default().to_string_lossy()))
    }

    /// As in `pool www`.
    pub fn title(&self) -> String {
        format!("{} {}", if self.subject.pool.is_some() { "pool" } else { "a part of" }, self.name())
    }

    /// `is_serving` says whether the pool goes on as it was.
    pub fn describe(&self, is_serving: bool) -> String {
        let outcome = if is_serving { "keeps its old settings" } else { "is left out" };
        format!("{} is broken and {outcome}: {}", self.title(), self.reason)
    }
}

/// The files that have lines of a pool. That is no setting, so all are equal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sources(pub Vec<PathBuf>);

impl Sources {
    pub fn has_within(&self, path: &Path) -> bool {
        self.0.iter().any(|file| file.starts_with(path))
    }
}

impl PartialEq for Sources {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Leaves one flaw for each pool, and one for each file. `suspects` are as in `Document`.
pub(super) fn leave_out_broken_pools(config: &mut Config, found: Vec<Flaw>, suspects: &HashMap<String, String>) {
    let suspected = config
        .pools
        .iter()
        .filter_map(|pool| Some(Flaw::new(Subject::pool(&pool.name), suspects.get(&pool.name.to_ascii_lowercase())?)));
    // The lines that a pool has lost come first, since they explain what else it lacks.
    let mut at_name: HashMap<_, usize> = HashMap::new();
    for flaw in suspected.collect::<Vec<_>>().into_iter().chain(found) {
        let at = flaw
            .subject
            .pool
            .as_ref()
            .map(|name| *at_name.entry(name.to_ascii_lowercase()).or_insert(config.flaws.len()));
        match at.and_then(|at| config.flaws.get_mut(at)) {
            Some(Flaw { subject, .. }) => subject.file = subject.file.take().or(flaw.subject.file),
            None => config.flaws.push(flaw),
        }
    }
    config.pools.retain(|pool| !at_name.contains_key(&pool.name.to_ascii_lowercase()));
}

/// The addresses that several pools want, each with the pool that it is named after. No other may have it, since that
/// one would get its rival's requests.
pub fn contested_addresses(pools: &[Pool]) -> HashMap<&Address, Option<&str>> {
    let mut claims: HashMap<_, Vec<&str>> = HashMap::new();
    for pool in pools {
        pool.addresses().for_each(|address| claims.entry(address).or_default().push(&pool.name));
    }
    let is_named_after = |address: &Address, name: &str| match address {
        Address::Unix(path) => path.file_stem().is_some_and(|stem| stem == name),
        _ => false,
    };
    let contested = claims.into_iter().filter(|(_, names)| names.len() > 1);
    contested.map(|(address, names)| (address, names.into_iter().find(|name| is_named_after(address, name)))).collect()
}
