//! What every part of the master is lent while it acts.

use std::collections::VecDeque;
use std::time::Duration;

use super::access_feed::AccessFeeds;
use super::budget::Budget;
use super::event::Event;
use super::groups::Groups;
use super::host::Host;
use super::poller::Poller;
use crate::config::Level;
use crate::log::{Logs, Throttle};
use crate::protocol::WorkerId;
use crate::sys::time::Moment;

/// The most messages taken from one channel in a turn, so that a flood cannot shut the others out.
pub const MESSAGES_PER_TURN: usize = 32;
/// The pause before something that failed for want of resources is tried again.
pub const RETRY: Duration = Duration::from_millis(50);
/// How soon descriptors may have come free.
pub const CROWDED_PAUSE: Duration = Duration::from_millis(10);
/// The time between TERM and KILL, and between KILL and giving up on a process that even that does not end.
pub const LAST_CHANCE: Duration = Duration::from_secs(1);
/// How far apart the copies of one signal may come, when it goes to every process or is passed on.
pub const ECHO_TIME: Duration = Duration::from_secs(1);

pub struct Ctx {
    /// When this turn of the loop began.
    pub now: Moment,
    pub host: Box<dyn Host>,
    pub poller: Poller,
    pub budget: Budget,
    pub groups: Groups,
    pub logs: Logs,
    pub access_feeds: AccessFeeds,
    pub events: VecDeque<Event>,
    /// Room to read into.
    pub scratch: Vec<u8>,
    /// When the master last got TERM or INT.
    pub last_stop_signal: Option<Moment>,
    last_worker: u64,
    complaints: Throttle<5>,
}

impl Ctx {
    pub fn new(host: Box<dyn Host>, poller: Poller, logs: Logs, groups: Groups) -> Self {
        Self {
            now: host.now(),
            budget: Budget::new(poller.descriptors.clone(), host.cores()),
            host,
            poller,
            groups,
            logs,
            access_feeds: AccessFeeds::default(),
            events: VecDeque::new(),
            scratch: vec![0; 64 * 1024],
            last_stop_signal: None,
            last_worker: 0,
            complaints: Throttle::default(),
        }
    }

    pub fn new_worker_id(&mut self) -> WorkerId {
        self.last_worker += 1;
        WorkerId(self.last_worker)
    }

    /// There is no descriptor for a connection.
    pub fn report_crowding(&mut self) {
        let text = "there are too many connections for the descriptor limit, consider raising rlimit_files";
        self.complain(Level::Warning, text);
        self.events.push_back(Event::ShortOfDescriptors);
    }

    /// Logs something that can happen without end.
    pub fn complain(&mut self, level: Level, text: &str) {
        if let Some(text) = self.complaints.pass(self.now, text) {
            self.logs.say(level, text);
        }
    }
}

pub fn earliest(deadlines: impl IntoIterator<Item = Option<Moment>>) -> Option<Moment> {
    deadlines.into_iter().flatten().min()
}
