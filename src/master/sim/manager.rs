//! A pretend manager.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use fastrand::Rng;

use super::machine::{Machine, Step};
use super::plan::ROGUE;
use super::worker::Worker;
use crate::protocol::{ManagerLink, ManagerOrder, ManagerReport, NoMessage, PhpFacts, WorkerId, WorkerLink};
use crate::sys::time::Moment;

pub struct Manager {
    pub pid: i32,
    pub is_rogue: bool,
    pub paused_until: Moment,
    /// It ends in place of becoming ready.
    pub fails: bool,
    pub workers_fail: bool,
    link: ManagerLink,
    knows_tenant: bool,
    ready_at: Option<Moment>,
}

impl Manager {
    pub fn new(pid: i32, link: ManagerLink, now: Moment, rng: &mut Rng) -> Self {
        let (is_rogue, paused_until, fails, workers_fail) = Default::default();
        let ready_at = Some(now + Duration::from_millis(rng.u64(..10)));
        Self { pid, is_rogue, paused_until, fails, workers_fail, link, knows_tenant: false, ready_at }
    }

    pub fn step(&mut self, workers: &mut Vec<Worker>, machine: &mut Machine, rng: &mut Rng) -> Step {
        if !self.knows_tenant {
            let spec = match self.link.receive() {
                Ok(ManagerOrder::Manage(spec)) => spec,
                Err(NoMessage::NotYet) => return Step::Waits(None),
                _ => return Step::Ended(70 << 8),
            };
            (self.knows_tenant, self.is_rogue) = (true, spec.pools.iter().any(|name| name == ROGUE));
        }
        let until = self.ready_at.unwrap_or_default().max(self.paused_until);
        let report = if machine.now < until {
            return Step::Waits(Some(until));
        } else if self.fails {
            return Step::Ended(70 << 8);
        } else if self.ready_at.take().is_some() {
            ManagerReport::Ready(PhpFacts::default())
        } else if let Some((pid, status)) = machine.collect(self.pid) {
            // Enough that a few tenants pass the budget for caches.
            let _ = self.link.send(&ManagerReport::Weighed { bytes: 100 << 20 });
            ManagerReport::Exited { pid, status: status.into_raw(), cpu: Duration::ZERO }
        } else {
            let spawn = match self.link.receive() {
                Ok(ManagerOrder::Spawn(spawn)) => spawn,
                Err(NoMessage::NotYet) => return Step::Waits(None),
                _ => return Step::Ended(0),
            };
            let (pid, link) = (machine.fork(self.pid), WorkerLink::nonblocking(spawn.channel.into_owned().unwrap()));
            workers.push(Worker::new(pid, link, self.workers_fail, machine.now, rng));
            ManagerReport::Spawned { worker: spawn.worker, outcome: Ok(pid) }
        };
        let _ = self.link.send(&report);
        Step::Acted
    }

    /// One that has not heard of its tenant ends with its channel.
    pub fn needs_killing(&self) -> bool {
        self.knows_tenant
    }

    pub fn lie(&self, rng: &mut Rng) {
        let (worker, pid) = (WorkerId(rng.u64(..12)), rng.i32(-1..16));
        let lies = [
            ManagerReport::Ready(PhpFacts::default()),
            ManagerReport::Spawned { worker, outcome: Ok(pid) },
            ManagerReport::Spawned { worker, outcome: Err(libc::EAGAIN) },
            ManagerReport::Exited { pid, status: rng.i32(..), cpu: Duration::MAX },
            ManagerReport::Exited { pid, status: libc::SIGSEGV, cpu: Duration::ZERO },
            ManagerReport::Born { pid },
            ManagerReport::Weighed { bytes: u64::MAX },
            ManagerReport::FilesChanged,
        ];
        let _ = self.link.send(&rng.choice(lies).unwrap());
    }
}
