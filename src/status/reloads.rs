//! How reloads have gone.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReloadHistory {
    pub succeeded: u64,
    pub failed: u64,
    /// The last failure, until a reload of as much has succeeded.
    pub failure: Option<FailedReload>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedReload {
    pub time: SystemTime,
    /// It can quote the configuration.
    pub reason: String,
    /// The pool, if only reloads of that one have failed.
    pool: Option<String>,
    /// Whether the files were good, and starting PHP or a worker failed.
    was_in_trial: bool,
}

/// `pool` is `None` for a reload of all.
impl ReloadHistory {
    /// Without a failure that is another pool's alone.
    pub fn concerning(&self, pool: Option<&str>) -> Self {
        let concerns = |it: &FailedReload| pool.is_none() || it.pool.is_none() || it.pool.as_deref() == pool;
        Self { failure: self.failure.clone().filter(concerns), ..*self }
    }

    pub fn note_success(&mut self, pool: Option<&str>) {
        self.succeeded += 1;
        self.failure.take_if(|failure| pool.is_none() || pool == failure.pool.as_deref());
    }

    /// A reload has found the files good, and nothing to start.
    pub fn note_no_change(&mut self) {
        self.succeeded += 1;
        self.failure.take_if(|failure| !failure.was_in_trial);
    }

    pub fn note_failure(&mut self, pool: Option<&str>, reason: String, was_in_trial: bool, time: SystemTime) {
        self.failed += 1;
        let is_alone = self.failure.as_ref().is_none_or(|earlier| earlier.pool.as_deref() == pool);
        self.failure =
            Some(FailedReload { time, reason, was_in_trial, pool: pool.filter(|_| is_alone).map(Into::into) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_stands_until_a_reload_of_as_much_succeeds() {
        let rows: [(&[Option<&str>], _, _); 6] = [
            (&[None], None, false),
            (&[None], Some("a"), true),
            (&[Some("a")], None, false),
            (&[Some("a")], Some("a"), false),
            (&[Some("a")], Some("b"), true),
            (&[Some("a"), Some("b")], Some("b"), true),
        ];
        for (failures, success, stands) in rows {
            let mut history = ReloadHistory::default();
            for &pool in failures {
                history.note_failure(pool, String::new(), false, SystemTime::UNIX_EPOCH);
            }
            history.note_success(success);
            assert_eq!(history.failure.is_some(), stands, "{failures:?}, then {success:?}");
        }
    }
}
