//! A worker's copies of its pool's kept connections.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;

use crate::protocol::slot_table::{SLOTS, Slot, SlotTable};
use crate::sys::fd;

/// `select`, and so PHP's `stream_select`, works only on numbers below this. Copies stay out of its way if they can.
const FIRST_HIGH: RawFd = libc::FD_SETSIZE as RawFd;
/// So many copies fit into the descriptor table from the start.
const FIRST_ROOM: usize = 1000;
/// How many entries a sweep looks at between two requests.
const SWEEP_STEP: usize = 64;

pub struct Copies {
    /// A slot has one entry here, which it may share with others.
    entries: Vec<Option<(Slot, OwnedFd)>>,
    capacity: usize,
    high: bool,
    endings_seen: u32,
    /// The entries below this are still to be swept.
    unswept: usize,
}

/// How many copies can live above `FIRST_HIGH`, if that is worth it.
fn high_room() -> Option<usize> {
    Some(fd::limits().1.saturating_sub(FIRST_HIGH as u64 + 2).min(SLOTS as u64) as usize)
        .filter(|&room| room >= FIRST_ROOM)
}

/// Growing the descriptor table takes milliseconds once a process has a second thread, so this comes before.
pub fn make_room(any_fd: impl AsFd) {
    if high_room().is_some() {
        copy_above(any_fd, FIRST_HIGH + FIRST_ROOM as RawFd);
    }
}

impl Copies {
    pub fn new() -> Self {
        let high = high_room().is_some();
        let capacity = high_room().unwrap_or_else(|| (fd::limits().0 as usize / 8).max(1));
        Self { entries: Vec::new(), capacity, high, endings_seen: 0, unswept: 0 }
    }

    /// Moves a new copy to where copies live.
    pub fn relocate(&self, copy: OwnedFd) -> OwnedFd {
        self.high.then(|| copy_above(&copy, FIRST_HIGH)).flatten().unwrap_or(copy)
    }

    pub fn take(&mut self, slot: Slot) -> Option<OwnedFd> {
        let (held, copy) = self.entries.get_mut(slot.index() % self.capacity)?.take()?;
        (held == slot).then_some(copy)
    }

    pub fn put(&mut self, slot: Slot, copy: OwnedFd) {
        let index = slot.index() % self.capacity;
        if self.entries.len() <= index {
            self.entries.resize_with(index + 1, || None);
        }
        self.entries[index] = Some((slot, copy));
    }

    /// Keeps a copy that it has not asked for, if its place is free.
    pub fn offer(&mut self, slot: Slot, copy: OwnedFd) {
        let is_free = self.entries.get(slot.index() % self.capacity).is_none_or(Option::is_none);
        if let Some(copy) = (self.high && is_free).then(|| copy_above(copy, FIRST_HIGH)).flatten() {
            self.put(slot, copy);
        }
    }

    /// Closes some more of the copies of connections that have ended.
    pub fn sweep(&mut self, table: &SlotTable) {
        if self.unswept == 0 {
            let endings = table.endings.load(Relaxed);
            self.unswept =
                if std::mem::replace(&mut self.endings_seen, endings) == endings { 0 } else { self.entries.len() };
        }
        let from = self.unswept.saturating_sub(SWEEP_STEP);
        for entry in &mut self.entries[from..std::mem::replace(&mut self.unswept, from)] {
            entry.take_if(|(slot, _)| !table.is_current(*slot));
        }
    }
}

/// The soft limit only restricts new numbers, so it is lifted for this one call and scripts keep the one they had.
fn copy_above(original: impl AsFd, floor: RawFd) -> Option<OwnedFd> {
    fd::copy_above(&original, floor).ok().or_else(|| {
        let (soft, hard) = fd::limits();
        fd::set_limits(hard, hard).ok()?;
        let copy = fd::copy_above(&original, floor);
        let _ = fd::set_limits(soft, hard);
        copy.ok()
    })
}
