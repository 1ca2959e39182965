//! The jobs that wait for a worker, oldest first.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::config::{self, Dispatch, DispatchKey};
use crate::fastcgi::Params;
use crate::master::ids::ConnectionId;
use crate::master::tasks::Task;
use crate::sys::time::Moment;

/// How many connections Linux lets wait in a backlog, by default.
pub const USUAL_BACKLOG: usize = 4096;

pub enum Job {
    Request(ConnectionId),
    Task(Task),
}

pub struct Waiting {
    pub job: Job,
    pub since: Moment,
    /// Under `affinity`, the position of the one worker that may take it.
    pub position: Option<usize>,
    /// It is for a status page or a ping, which never waits in the queue.
    pub is_page: bool,
    /// Shedding has passed it over, since its client has left it to run.
    pub is_spared: bool,
    /// How often it has been taken back from a worker that did not pick it up.
    pub revocations: u32,
}

impl Waiting {
    pub fn new(job: Job, since: Moment) -> Self {
        Self { job, since, position: None, is_page: false, is_spared: false, revocations: 0 }
    }
}

pub type Queue = VecDeque<Waiting>;

pub fn longest_wait(queue: &Queue, now: Moment) -> Duration {
    queue.front().map_or(Duration::ZERO, |oldest| now - oldest.since)
}

/// A key belongs to a position, not to a process. A new worker takes that of one that has gone, so no key moves.
pub fn position_for(params: &Params, config: &config::Pool) -> Option<usize> {
    let Dispatch::Affinity(key) = &config.dispatch else { return None };
    let mut hasher = DefaultHasher::new();
    value_of(key, params).filter(|value| !value.is_empty())?.hash(&mut hasher);
    Some((hasher.finish() % config.pm.max_children as u64) as usize)
}

fn value_of<'a>(key: &DispatchKey, params: &'a Params) -> Option<&'a [u8]> {
    match key {
        DispatchKey::Param(name) => params.get(name.as_bytes()),
        DispatchKey::Cookie(name) => {
            let mut cookies = params.get(b"HTTP_COOKIE")?.split(|&byte| byte == b';');
            cookies.find_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        }
    }
}
