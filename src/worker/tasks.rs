//! A worker's side of tasks: submitting them, waiting for them, and reporting one as done.

use std::time::Duration;

use super::Worker;
use crate::protocol::{Order, Payload, Report, TaskError, TaskErrorKind};

fn master_gone() -> TaskError {
    TaskErrorKind::Refused.because("the master process has gone")
}

impl Worker {
    pub fn submit_task(&mut self, pool: &str, payload: &[u8]) -> Result<u64, TaskError> {
        let packed = Payload::new(payload).and_then(|payload| payload.pack());
        let payload =
            packed.map_err(|error| TaskErrorKind::Refused.because(format!("cannot send the payload: {error}")))?;
        self.has_tasks = true;
        let Some(Order::Submitted(outcome)) = self.ask(&Report::Submit { pool: pool.into(), payload }) else {
            return Err(master_gone());
        };
        outcome
    }

    pub fn await_task(&mut self, id: u64, timeout: Duration) -> Result<Payload, TaskError> {
        let Some(Order::TaskOutcome(result)) = self.ask(&Report::Await { id, timeout }) else {
            return Err(master_gone());
        };
        Payload::unpack(result?)
            .map_err(|error| TaskErrorKind::Failed.because(format!("cannot receive the result: {error}")))
    }

    /// `outcome` is the result, or why there is none.
    pub fn complete_task(&mut self, outcome: Result<&[u8], String>) {
        let pack = |bytes| Payload::new(bytes)?.pack();
        let result = outcome.and_then(|bytes| pack(bytes).map_err(|error| format!("cannot send the result: {error}")));
        self.exchange.status = Some(if result.is_ok() { 200 } else { 500 });
        self.mark_finishing();
        self.tell(&Report::TaskDone(result.map_err(|reason| TaskErrorKind::Failed.because(reason))));
    }
}
