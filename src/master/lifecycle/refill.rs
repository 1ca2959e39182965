//! Which journal a new generation fills its opcache from.

use std::collections::HashSet;

use crate::config;
use crate::master::fleet::Pools;
use crate::master::host::inheritance::Journals;
use crate::protocol::handover::JournalOwner;
use crate::sys::socket::SharedFd;

/// Their names go into one variable of the environment, which has a limit.
const MOST_HANDED_OVER: usize = 64 * 1024;

/// A journal names its user's files, so it does not pass to another.
pub fn owner(pool: &config::Pool) -> JournalOwner {
    (pool.name.clone(), pool.user())
}

/// Those of the tenants that have workers. The others may sleep for good.
pub fn journals(pools: &Pools) -> Journals {
    let with_workers: HashSet<_> =
        pools.all().filter(|pool| pool.workers().len() > 0).map(|pool| pool.tenant()).collect();
    let in_use = pools.all().filter(|pool| pool.is_open() && with_workers.contains(&pool.tenant()));
    in_use.filter_map(|pool| Some((owner(pool.config()), pool.generation().written_journal()?))).collect()
}

pub fn journals_for_upgrade(pools: &Pools) -> Vec<(JournalOwner, SharedFd)> {
    let mut length = 0;
    let fits = |(owner, _): &(JournalOwner, _)| {
        length += serde_json::json!((owner, i32::MAX)).to_string().len();
        length <= MOST_HANDED_OVER
    };
    journals(pools).into_iter().take_while(fits).collect()
}
