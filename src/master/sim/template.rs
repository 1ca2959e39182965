//! A pretend template.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use super::machine::{Call, Machine, Step};
use crate::protocol::{ManagerLink, ManagerOrder, ManagerReport, NoMessage};
use crate::sys::time::Moment;

pub struct Template {
    pub pid: i32,
    pub paused_until: Moment,
    link: ManagerLink,
    has_loaded: bool,
}

impl Template {
    pub fn new(pid: i32, link: ManagerLink, loaded_at: Moment) -> Self {
        Self { pid, paused_until: loaded_at, link, has_loaded: false }
    }

    pub fn step(&mut self, machine: &mut Machine) -> Step {
        if machine.now < self.paused_until {
            return Step::Waits(Some(self.paused_until));
        } else if !std::mem::replace(&mut self.has_loaded, true) {
            let _ = self.link.send(&ManagerReport::Loaded { ini_digest: 0 });
        } else if let Some((pid, status)) = machine.collect(self.pid) {
            let _ = self.link.send(&ManagerReport::Exited { pid, status: status.into_raw(), cpu: Duration::ZERO });
        } else {
            let link = match self.link.receive() {
                Ok(ManagerOrder::Fork(manager)) => ManagerLink::nonblocking(manager.channel.into_owned().unwrap()),
                Err(NoMessage::NotYet) => return Step::Waits(None),
                _ => return Step::Ended(0),
            };
            let pid = machine.fork(self.pid);
            let _ = link.send(&ManagerReport::Born { pid });
            machine.calls.push(Call::StartManager(pid, link));
        }
        Step::Acted
    }
}
