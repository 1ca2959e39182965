//! Tasks: work that one pool's scripts give to another pool. They live in memory, and each runs at most once.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use slotmap::{Key, KeyData, SlotMap};

use super::budget::{Budget, Lease};
use super::ids::{Owner, TaskId};
use crate::event::TimerQueue;
use crate::protocol::TaskErrorKind::{Failed, QueueFull, Refused, Timeout};
use crate::protocol::{Order, Packed, Payload, TaskError, TaskResult, WorkerId};
use crate::sys::time::Moment;

/// What one request may leave uncollected in the master's memory, with each result counted as at least `TASK_COST`.
const MAX_UNCOLLECTED: usize = 32 << 20;
const TASK_COST: usize = 256;

/// A payload or result in the master's keeping.
pub struct Held {
    pub payload: Payload,
    _descriptor: Option<[Lease; 2]>,
}

impl Held {
    fn new(packed: Packed, budget: &Budget) -> Result<Self, TaskError> {
        let is_parcel = matches!(packed, Packed::Parcel(_));
        if is_parcel && !budget.has_room_for_parcel() {
            return Err(QueueFull.because("too many large payloads and results are waiting"));
        }
        let payload = Payload::unpack(packed).map_err(|error| Failed.because(error))?;
        Ok(Self { payload, _descriptor: is_parcel.then(|| [budget.descriptors.lease(), budget.parcels.lease()]) })
    }
}

/// What goes into a task pool's queue.
pub struct Task {
    pub id: TaskId,
    pub input: Held,
}

/// An order that a waiting worker is to get.
pub struct Answer {
    pub owner: Owner,
    pub worker: WorkerId,
    pub order: Order,
}

#[derive(Default)]
pub struct Tasks {
    records: SlotMap<TaskId, Record>,
    submitters: HashMap<WorkerId, Submitter>,
    waits: TimerQueue<WorkerId>,
}

struct Record {
    submitter: Option<WorkerId>,
    outcome: Option<Result<Held, TaskError>>,
}

/// The tasks of a worker's current request.
#[derive(Default)]
struct Submitter {
    tasks: HashSet<TaskId>,
    uncollected: usize,
    awaited: Option<(Owner, TaskId)>,
}

fn cost_of(outcome: &Result<Held, TaskError>) -> usize {
    match outcome {
        Ok(Held { payload: Payload::Bytes(bytes), .. }) => TASK_COST + bytes.len(),
        Ok(_) => TASK_COST,
        Err(error) => TASK_COST + error.message.len(),
    }
}

/// The number by which a script knows a task.
pub fn number_of(task: TaskId) -> u64 {
    task.data().as_ffi()
}

impl Tasks {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.waits.nearest()
    }

    pub fn submit(&mut self, worker: WorkerId, payload: Packed, budget: &Budget) -> Result<Task, TaskError> {
        let submitter = self.submitters.entry(worker).or_default();
        if submitter.uncollected > MAX_UNCOLLECTED {
            return Err(QueueFull.because("this request has too many results that it has not waited for"));
        }
        let input = Held::new(payload, budget)?;
        let id = self.records.insert(Record { submitter: Some(worker), outcome: None });
        submitter.tasks.insert(id);
        Ok(Task { id, input })
    }

    /// Gives the answer if that need not wait.
    pub fn wait_for(
        &mut self,
        owner: Owner,
        worker: WorkerId,
        number: u64,
        timeout: Duration,
        now: Moment,
    ) -> Option<Answer> {
        let task = KeyData::from_ffi(number).into();
        let Some(submitter) = self.submitters.get_mut(&worker).filter(|submitter| submitter.tasks.contains(&task))
        else {
            let error = Refused.because("this request has no such task, or has taken its result already");
            return Some(Answer { owner, worker, order: Order::TaskOutcome(Err(error)) });
        };
        submitter.awaited = Some((owner, task));
        self.waits.set(worker, now + timeout);
        self.records.get(task)?.outcome.as_ref()?;
        self.end_wait(worker)
    }

    /// Gives the answer for the worker that waits for the task, if one does.
    pub fn conclude(&mut self, task: TaskId, result: TaskResult, budget: &Budget) -> Option<Answer> {
        let record = self.records.get_mut(task)?;
        let Some(worker) = record.submitter else {
            self.records.remove(task);
            return None;
        };
        let outcome = record.outcome.insert(result.and_then(|packed| Held::new(packed, budget)));
        let submitter = self.submitters.get_mut(&worker)?;
        submitter.uncollected += cost_of(outcome);
        let is_awaited = submitter.awaited.is_some_and(|(_, awaited)| awaited == task);
        if is_awaited { self.end_wait(worker) } else { None }
    }

    /// The answer to a wait whose time is up.
    pub fn take_overdue(&mut self, now: Moment) -> Option<Answer> {
        let worker = self.waits.take_due(now)?;
        self.end_wait(worker)
    }

    fn end_wait(&mut self, worker: WorkerId) -> Option<Answer> {
        self.waits.cancel(worker);
        let submitter = self.submitters.get_mut(&worker)?;
        let (owner, task) = submitter.awaited.take()?;
        let result = match self.records.get_mut(task)?.outcome.take() {
            None => Err(Timeout.because("timed out waiting for the task, which goes on")),
            Some(outcome) => {
                self.records.remove(task);
                submitter.tasks.remove(&task);
                submitter.uncollected -= cost_of(&outcome);
                outcome.and_then(|held| held.payload.pack().map_err(|error| Failed.because(error)))
            }
        };
        Some(Answer { owner, worker, order: Order::TaskOutcome(result) })
    }

    /// Tasks that have not run yet still will.
    pub fn forget(&mut self, worker: WorkerId) {
        self.waits.cancel(worker);
        for task in self.submitters.remove(&worker).unwrap_or_default().tasks {
            match self.records.get_mut(task) {
                Some(record) if record.outcome.is_none() => record.submitter = None,
                _ => drop(self.records.remove(task)),
            }
        }
    }
}
