//! Mistakes that concern one pool or one file, which the rest of a configuration can do without.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Pool, printable};

/// What a message is about. With neither part, it is the configuration as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub pool: Option<String>,
    /// A file that may hold pools which could not be read.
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

    /// Whether it explains why a configuration no longer has this pool.
    pub fn may_hide(&self, pool: &Pool) -> bool {
        self.is_pool(&pool.name) || self.file.as_ref() == Some(&pool.source.0)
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
        format!("{} {}", if self.subject.pool.is_some() { "pool" } else { "the file" }, self.name())
    }

    /// `is_serving` says whether the pool goes on as it was.
    pub fn describe(&self, is_serving: bool) -> String {
        let outcome = if is_serving { "keeps its old settings" } else { "is left out" };
        format!("{} is broken and {outcome}: {}", self.title(), self.reason)
    }
}

/// The file in which a pool's section begins. That is no setting, so all are equal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source(pub PathBuf);

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
