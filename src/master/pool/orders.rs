//! Orders to a waiting worker, and the job that it holds for the master.

use std::io;
use std::time::Duration;

use super::child::Child;
use super::queue::{Job, Waiting};
use crate::master::ctx::{Ctx, earliest};
use crate::master::host::Target;
use crate::master::ids::{ConnectionId, TaskId};
use crate::protocol::Order;
use crate::protocol::claim::Availability;
use crate::sys::time::Moment;
use crate::sys::worker_signal;

/// A job that has not been picked up for this long is taken back. The time doubles with each try, since all
/// workers are that slow on a machine that is overloaded.
const REVOKE_TIME: Duration = Duration::from_millis(100);
/// A worker that has not picked up an order by then is not going to.
const PICKUP_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Orders {
    /// The master keeps it, so that it can go to another worker if this one never takes it.
    job: Option<Waiting>,
    last: Option<Sent>,
}

#[derive(Clone, Copy)]
struct Sent {
    moment: Moment,
    carries_job: bool,
}

pub enum Undelivered {
    /// It has just taken a request from the ready set.
    NotWaiting,
    Failed(io::Error),
}

impl Orders {
    pub fn has_job(&self) -> bool {
        self.job.is_some()
    }

    /// Claims the worker and sends the order. If that fails, the worker is left waiting for the next.
    pub fn send(&mut self, order: &Order, child: &Child, ctx: &mut Ctx) -> Result<(), Undelivered> {
        let availability = &child.scoreboard.availability;
        // The signal goes first, so that it cannot come while the order's script runs.
        if availability.claim().ok_or(Undelivered::NotWaiting)? == Availability::OnReadySet {
            child.signal(Target::Process, worker_signal::WAKE, ctx);
        }
        if let Err(error) = child.channel.send(order) {
            availability.set(Availability::OnChannel);
            return Err(Undelivered::Failed(error));
        }
        self.last = Some(Sent { moment: ctx.now, carries_job: !matches!(order, Order::Resume) });
        Ok(())
    }

    pub fn entrust(&mut self, job: Waiting) {
        self.job = Some(job);
    }

    /// The last order, unless the worker has picked it up.
    fn unread(&self, child: &Child) -> Option<Sent> {
        self.last
            .filter(|_| matches!(child.scoreboard.availability.get(), Availability::Claimed | Availability::Revoked))
    }

    pub fn is_ignored(&self, child: &Child, now: Moment) -> bool {
        self.unread(child).is_some_and(|sent| now - sent.moment >= PICKUP_TIME)
    }

    /// When to take back a job that it has not picked up.
    pub fn revocation_time(&self, child: &Child) -> Option<Moment> {
        let (job, sent) = (self.job.as_ref()?, self.unread(child).filter(|sent| sent.carries_job)?);
        Some(sent.moment + REVOKE_TIME * (1 << job.revocations.min(6)))
    }

    pub fn deadline(&self, child: &Child, now: Moment) -> Option<Moment> {
        let for_pickup = self.unread(child).map(|sent| sent.moment + PICKUP_TIME);
        earliest([self.revocation_time(child), for_pickup].map(|time| time.filter(|&time| time > now)))
    }

    /// Takes the job back if the worker has not picked it up, which it then never will.
    pub fn revoke(&mut self, child: &Child) -> Option<Waiting> {
        let is_unread = self.last.is_some_and(|sent| sent.carries_job);
        self.job.take_if(|_| is_unread && child.scoreboard.availability.revoke())
    }

    pub fn end_request(&mut self) -> Option<ConnectionId> {
        let Job::Request(connection) = self.job.as_ref()?.job else { return None };
        self.job = None;
        Some(connection)
    }

    pub fn end_task(&mut self) -> Option<TaskId> {
        let Job::Task(task) = &self.job.as_ref()?.job else { return None };
        let id = task.id;
        self.job = None;
        Some(id)
    }
}
