//! Every request and task of a run, and the promises that hold for each.

use std::time::Duration;

use super::plan::ROGUE;
use crate::sys::time::Moment;

/// No request may see more than this many later ones to its pool begin before it, unless its own worker is at fault.
const MOST_OVERTAKES: usize = 200;

/// What its script does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Script {
    Runs(Duration),
    /// It computes, sharing the cores with others, and then waits. All the while it holds so many bytes.
    Works {
        cpu: Duration,
        wait: Duration,
        bytes: u64,
    },
    Crashes,
    Hangs,
    SubmitsTask,
    StatusPage,
}

#[derive(Debug)]
pub struct Entry {
    pub pool: String,
    pub script: Script,
    /// When its head was complete.
    pub sent: Option<Moment>,
    pub has_begun: bool,
    /// Something has happened to it that the master cannot make good.
    is_excused: bool,
    is_over: bool,
    overtakes: usize,
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    /// The numbers of those that are not over.
    open: Vec<usize>,
    /// While a worker is paused, the request whose event it took may be overtaken at will.
    pub has_had_pause: bool,
}

impl Ledger {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn add(&mut self, pool: &str, script: Script) -> usize {
        let is_excused = pool == ROGUE || matches!(script, Script::Crashes | Script::Hangs);
        let (sent, has_begun, is_over, overtakes) = Default::default();
        let entry = Entry { pool: pool.into(), script, sent, has_begun, is_excused, is_over, overtakes };
        self.entries.push(entry);
        self.entries.len() - 1
    }

    pub fn note_sent(&mut self, number: usize, now: Moment) {
        self.entries[number].sent = Some(now);
        self.open.push(number);
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Entry> {
        self.open.iter().map(|&number| &self.entries[number]).filter(|entry| !entry.has_begun && !entry.is_excused)
    }

    pub fn begin(&mut self, number: usize) -> Script {
        let entry = &mut self.entries[number];
        assert!(!entry.has_begun || entry.pool == ROGUE, "it runs twice: {entry:?}");
        assert!(!entry.is_over || entry.is_excused, "it runs after its answer: {entry:?}");
        entry.has_begun = true;
        let (pool, sent) = (entry.pool.clone(), entry.sent);
        for &other in &self.open {
            let earlier = &mut self.entries[other];
            if earlier.pool == pool && earlier.sent < sent && !earlier.has_begun && !earlier.is_excused {
                earlier.overtakes += 1;
                assert!(
                    earlier.overtakes <= MOST_OVERTAKES || self.has_had_pause,
                    "it is overtaken without end: {earlier:?}"
                );
            }
        }
        self.entries[number].script
    }

    pub fn script_of(&self, number: usize) -> Script {
        self.entries[number].script
    }

    pub fn is_excused(&self, number: usize) -> bool {
        self.entries[number].is_excused
    }

    pub fn excuse(&mut self, number: usize) {
        self.entries[number].is_excused = true;
    }

    pub fn excuse_all_of(&mut self, pool: Option<&str>) {
        for &number in &self.open {
            self.entries[number].is_excused |= pool.is_none_or(|pool| pool == self.entries[number].pool);
        }
    }

    /// `None` is a connection that ended without a reply.
    pub fn end(&mut self, number: usize, status: Option<u16>) {
        let entry = &mut self.entries[number];
        let is_right = match status {
            Some(200) => entry.has_begun || entry.script == Script::StatusPage,
            Some(503) => !entry.has_begun,
            _ => false,
        };
        assert!(is_right || entry.is_excused, "it ended with {status:?}: {entry:?}");
        entry.is_over = true;
        self.open.retain(|&other| other != number);
    }
}
