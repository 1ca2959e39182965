//! A pool's limits.

use super::Checker;
use crate::config::schema::PoolSettings;
use crate::config::{Level, Quota};

/// PHP cannot start in less, so such a value has probably lost its unit.
const LEAST_MEMORY: u64 = 4 << 20;

impl Checker<'_> {
    pub(super) fn quota(&mut self, settings: &PoolSettings, max_children: usize) -> Quota {
        let quota = Quota {
            memory: Some(settings.limit_memory.get().0).filter(|&bytes| bytes > 0),
            millicores: Some(settings.limit_cpu.get().0).filter(|&millicores| millicores > 0),
            processes: Some(settings.limit_processes.get().0.into()).filter(|&count| count > 0),
        };
        if quota.memory.is_some_and(|bytes| bytes < LEAST_MEMORY) {
            let text = "limit.memory must be at least 4M";
            self.say(Level::Error, settings.limit_memory.origin, text, "a bare number is in bytes");
        }
        let (origin, needed) = (settings.limit_processes.origin, Quota::processes_for(max_children));
        match quota.processes {
            Some(limit) if limit < Quota::processes_for(1) => {
                self.error(origin, "limit.processes must be at least 3: one for the manager, and two for a worker");
            }
            Some(limit) if limit < needed => {
                let text = format!("limit.processes ({limit}) is below the {needed} that pm.max_children workers take");
                self.say(Level::Warning, origin, &text, "each takes two, and their manager one");
            }
            _ => {}
        }
        quota
    }
}
