//! What a pool or a tenant cannot deal with alone. The fleet takes these in order, before the turn ends.

use std::time::Duration;

use super::ids::{ClientId, Owner, PoolId, TaskId, TenantId};
use crate::protocol::{Packed, TaskResult, WorkerId};
use crate::sys::time::Moment;

pub enum Event {
    Submit {
        owner: Owner,
        worker: WorkerId,
        pool: String,
        payload: Packed,
    },
    Await {
        owner: Owner,
        worker: WorkerId,
        task: u64,
        timeout: Duration,
    },
    /// Nobody will wait for the tasks that this worker has submitted.
    ForgetTasks(WorkerId),
    TaskEnded(TaskId, TaskResult),
    Departed(Departed),
    /// A worker's stack, for `fpm trace`.
    Traced(ClientId, String),
    OpcacheChanged(TenantId),
    ShortOfDescriptors,
    /// `process.max` keeps this pool from starting a worker that requests wait for.
    Starved(PoolId),
}

/// A worker or manager that has gone. Its exit status may yet come.
pub struct Departed {
    pub pid: i32,
    /// As in `[pool www] child 12`.
    pub name: String,
    pub tenant: TenantId,
    /// `None` for a manager.
    pub owner: Option<Owner>,
    pub born: Moment,
    pub left: Moment,
    pub expectation: Expectation,
    /// Whether the master killed it.
    pub was_killed: bool,
    /// Whether the log has put its end down to its pool's limit.
    pub is_explained: bool,
    /// As much of its CPU time as its pool has counted.
    pub cpu_counted: Duration,
}

/// Which ends are no news.
#[derive(Clone, Copy, PartialEq)]
pub enum Expectation {
    None,
    /// It was told to go.
    Exit,
    /// The master had no more use for it, and killed it.
    Any,
}
