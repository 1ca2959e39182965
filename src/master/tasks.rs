//! Tasks: work that one pool's scripts give to another pool. They live in memory, and each runs at most once.

use std::collections::HashSet;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use serde_bytes::ByteBuf;
use slotmap::{Key, KeyData};

use super::pool::Job;
use super::{Master, TaskId, Timer, WorkerId};
use crate::config::Kind;
use crate::protocol::TaskErrorKind::{Failed, QueueFull, Refused, Timeout};
use crate::protocol::{Payload, TaskError, TaskResult};

/// What one request may leave uncollected in the master's memory, with each result counted as at least `TASK_COST`.
const MAX_UNCOLLECTED: usize = 32 << 20;
const TASK_COST: usize = 256;
const MAX_MESSAGE: usize = 4096;

/// A payload or result, counted in [`Master::parcels`] if it takes up a descriptor.
struct Held(Payload, #[expect(dead_code, reason = "only its count matters")] Option<Rc<()>>);

pub struct Task {
    /// The payload, and then the outcome.
    content: Result<Held, TaskError>,
    is_done: bool,
    submitter: Option<WorkerId>,
}

impl Task {
    pub fn payload(&self) -> (Option<ByteBuf>, Vec<BorrowedFd<'_>>) {
        self.content.as_ref().map(|held| held.0.split()).unwrap_or_default()
    }

    fn cost(&self) -> usize {
        match &self.content {
            Ok(Held(Payload::Bytes(bytes), _)) => TASK_COST + bytes.len(),
            Ok(_) => TASK_COST,
            Err(error) => TASK_COST + error.message.len(),
        }
    }
}

/// The tasks of a worker's current request.
#[derive(Default)]
pub struct Submitted {
    tasks: HashSet<TaskId>,
    uncollected: usize,
    awaited: Option<TaskId>,
}

impl Master {
    fn hold(&self, bytes: Option<ByteBuf>, fds: &mut Vec<OwnedFd>) -> Result<Held, TaskError> {
        if bytes.is_none() && Rc::strong_count(&self.parcels) > self.connection_capacity() / 4 {
            return Err(QueueFull.because("too many large payloads and results are waiting"));
        }
        let counted = bytes.is_none().then(|| self.parcels.clone());
        Payload::join(bytes, fds).map(|payload| Held(payload, counted)).map_err(|error| Failed.because(error))
    }

    pub(super) fn submit_task(&mut self, id: WorkerId, pool: &str, payload: Option<ByteBuf>, fds: &mut Vec<OwnedFd>) {
        let outcome = self.queue_task(id, pool, payload, fds);
        self.answer(id, &outcome.map(|task| task.data().as_ffi()), &[]);
    }

    fn queue_task(
        &mut self,
        id: WorkerId,
        name: &str,
        payload: Option<ByteBuf>,
        fds: &mut Vec<OwnedFd>,
    ) -> Result<TaskId, TaskError> {
        let worker = &self.workers[id];
        let config = &worker.recipe.config;
        if !config.task_pools.iter().any(|allowed| allowed == name) {
            return Err(Refused.because(format!("pool '{}' does not name this pool in task.pools", config.name)));
        }
        let target = self.pools_by_name.get(name).and_then(|&pool| Some((pool, self.pools.get(pool)?)));
        let Some((pool, &Kind::Task { max_queue, .. }, waiting)) =
            target.map(|(id, pool)| (id, &pool.config().kind, pool.queue.len()))
        else {
            return Err(Refused.because(format!("there is no task pool '{name}' in service")));
        };
        if waiting >= max_queue {
            return Err(QueueFull.because(format!("the queue of pool '{name}' is full (task.max_queue = {max_queue})")));
        }
        if worker.submitted.uncollected > MAX_UNCOLLECTED {
            return Err(QueueFull.because("this request has too many results that it has not waited for"));
        }
        let task =
            self.tasks.insert(Task { content: Ok(self.hold(payload, fds)?), is_done: false, submitter: Some(id) });
        self.workers[id].submitted.tasks.insert(task);
        self.enqueue(pool, Job::Task(task), None);
        Ok(task)
    }

    pub(super) fn await_task(&mut self, id: WorkerId, task: u64, timeout: Duration) {
        let (task, submitted) = (KeyData::from_ffi(task).into(), &mut self.workers[id].submitted);
        if !submitted.tasks.contains(&task) {
            let error = Refused.because("this request has no such task, or has taken its result already");
            return self.answer(id, &TaskResult::Err(error), &[]);
        }
        submitted.awaited = Some(task);
        if self.tasks[task].is_done { self.end_wait(id) } else { self.timers.set(Timer::Await(id), self.now + timeout) }
    }

    /// Answers a worker's wait, with the task's outcome if there is one by now.
    pub(super) fn end_wait(&mut self, id: WorkerId) {
        self.timers.cancel(Timer::Await(id));
        let submitted = &mut self.workers[id].submitted;
        let Some(awaited) = submitted.awaited.take() else { return };
        let Some(task) = self.tasks[awaited].is_done.then(|| self.tasks.remove(awaited)).flatten() else {
            return self.answer(
                id,
                &TaskResult::Err(Timeout.because("timed out waiting for the task, which goes on")),
                &[],
            );
        };
        submitted.tasks.remove(&awaited);
        submitted.uncollected -= task.cost();
        let (bytes, fds) = task.payload();
        self.answer(id, &task.content.as_ref().map(|_| bytes), &fds);
    }

    pub(super) fn on_task_done(&mut self, id: WorkerId, result: TaskResult, fds: &mut Vec<OwnedFd>) {
        let worker = &mut self.workers[id];
        let Some(Job::Task(task)) =
            worker.job.take_if(|handed| matches!(handed.job, Job::Task(_))).map(|handed| handed.job)
        else {
            return;
        };
        let pool = worker.pool;
        let shorten = |error: TaskError| {
            Failed.because(format!(
                "the task failed: {}",
                &error.message[..error.message.floor_char_boundary(MAX_MESSAGE)]
            ))
        };
        let outcome = result.map_err(shorten).and_then(|bytes| self.hold(bytes, fds));
        self.conclude_task(task, outcome);
        self.touch(pool);
    }

    pub(super) fn fail_task(&mut self, id: TaskId, error: TaskError) {
        self.conclude_task(id, Err(error));
    }

    fn conclude_task(&mut self, id: TaskId, outcome: Result<Held, TaskError>) {
        let task = &mut self.tasks[id];
        (task.content, task.is_done) = (outcome, true);
        let Some(submitter) = task.submitter else { return drop(self.tasks.remove(id)) };
        let submitted = &mut self.workers[submitter].submitted;
        submitted.uncollected += task.cost();
        if submitted.awaited == Some(id) {
            self.end_wait(submitter);
        }
    }

    /// Tasks that have not run yet still will.
    pub(super) fn forget_tasks(&mut self, id: WorkerId) {
        for task in std::mem::take(&mut self.workers[id].submitted).tasks {
            self.tasks[task].submitter = None;
            if self.tasks[task].is_done {
                self.tasks.remove(task);
            }
        }
    }
}
