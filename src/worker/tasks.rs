//! A worker's side of tasks: submitting them, waiting for them, and reporting one as done.

use std::time::Duration;

use super::Worker;
use crate::protocol::{Payload, Report, TaskError, TaskErrorKind, TaskResult};

fn master_gone() -> TaskError {
    TaskErrorKind::Refused.because("the master process has gone")
}

impl Worker {
    pub fn submit_task(&mut self, pool: &str, payload: &[u8]) -> Result<u64, TaskError> {
        let payload = Payload::new(payload)
            .map_err(|error| TaskErrorKind::Refused.because(format!("cannot send the payload: {error}")))?;
        let (payload, fds) = payload.split();
        self.has_tasks = true;
        self.ask(&Report::Submit { pool: pool.into(), payload }, &fds).ok_or_else(master_gone)?.0
    }

    pub fn await_task(&mut self, id: u64, timeout: Duration) -> Result<Payload, TaskError> {
        let (result, mut fds) = self.ask::<TaskResult>(&Report::Await { id, timeout }, &[]).ok_or_else(master_gone)?;
        Payload::join(result?, &mut fds)
            .map_err(|error| TaskErrorKind::Failed.because(format!("cannot receive the result: {error}")))
    }

    /// `outcome` is the result, or why there is none.
    pub fn complete_task(&mut self, outcome: Result<&[u8], String>) {
        let result =
            outcome.and_then(|bytes| Payload::new(bytes).map_err(|error| format!("cannot send the result: {error}")));
        self.exchange.status = Some(if result.is_ok() { 200 } else { 500 });
        self.mark_finishing();
        let (result, fds) = match &result {
            Ok(payload) => {
                let (bytes, fds) = payload.split();
                (Ok(bytes), fds)
            }
            Err(reason) => (Err(TaskErrorKind::Failed.because(reason)), Vec::new()),
        };
        let _ = self.link.send(&Report::TaskDone(result), &fds);
    }
}
