//! Weighs a manager with its caches, for `cache.max_memory`. Only it can see how much of those has been filled.

use std::time::Duration;

use crate::sys::footprint::Footprint;
use crate::sys::time::Moment;

/// After a worker has come or gone. A weighing takes about a millisecond, so no request should have to wait for it.
const SOON: Duration = Duration::from_secs(1);
/// While workers may be filling the caches.
const INTERVAL: Duration = Duration::from_secs(20);

pub struct Scale {
    footprint: Option<Footprint>,
    workers: usize,
    due: Option<Moment>,
}

impl Scale {
    /// It must be made before a chroot or a change of user hides /proc.
    pub fn new() -> Self {
        Self { footprint: Footprint::open().ok(), workers: 0, due: Some(Moment::now() + SOON) }
    }

    pub fn note_fork(&mut self) {
        self.note_workers(self.workers + 1);
    }

    pub fn note_exit(&mut self) {
        self.note_workers(self.workers.saturating_sub(1));
    }

    fn note_workers(&mut self, workers: usize) {
        let soon = Moment::now() + SOON;
        (self.workers, self.due) = (workers, Some(self.due.map_or(soon, |due| due.min(soon))));
    }

    pub fn time_to_next_weighing(&self) -> Option<Duration> {
        self.due.map(|due| due - Moment::now())
    }

    /// In bytes.
    pub fn weigh_if_due(&mut self) -> Option<u64> {
        let now = Moment::now();
        self.due.take_if(|due| now >= *due)?;
        self.due = (self.workers > 0).then(|| now + INTERVAL);
        self.footprint.as_ref()?.read().ok()
    }
}
