//! The jobs that wait for a worker, oldest first.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::config::{self, Dispatch, DispatchKey};
use crate::fastcgi::Params;
use crate::master::ids::ConnectionId;
use crate::master::tasks::Task;
use crate::sys::time::Moment;

/// A queue holds so many requests beyond what `listen.backlog` would let wait.
const OWN_ROOM: usize = 4096;
/// What Linux makes of a backlog of -1, by default.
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
}

pub type Queue = VecDeque<Waiting>;

pub fn capacity(config: &config::Pool) -> usize {
    let backlog = config.listen.as_ref().and_then(|listen| listen.backlog.try_into().ok());
    OWN_ROOM + backlog.unwrap_or(USUAL_BACKLOG)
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
