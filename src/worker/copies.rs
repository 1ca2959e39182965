//! A worker's copies of its pool's kept connections.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;

use crate::ipc::board::{Board, SLOTS, Slot};
use crate::sys::fd;

/// `select`, and so PHP's `stream_select`, works only on numbers below this. Copies stay out of its way if they can.
const FIRST_HIGH: RawFd = libc::FD_SETSIZE as RawFd;
/// So many copies fit into the descriptor table from the start.
const FIRST_ROOM: usize = 1000;
/// How many places a sweep looks at between two requests.
const SWEEP_STEP: usize = 64;

pub struct Copies {
    /// A slot has one place here, which it may share with others.
    places: Vec<Option<(Slot, OwnedFd)>>,
    capacity: usize,
    high: bool,
    endings_seen: u32,
    /// The places below this are still to be swept.
    unswept: usize,
}

impl Copies {
    pub fn new(any_fd: impl AsFd) -> Self {
        let (soft, hard) = fd::limits();
        let high_room = hard.saturating_sub(FIRST_HIGH as u64 + 2).min(SLOTS as u64) as usize;
        let high = high_room >= FIRST_ROOM;
        if high {
            // Growing the descriptor table takes milliseconds once a process has a second thread.
            copy_above(any_fd, FIRST_HIGH + FIRST_ROOM as RawFd);
        }
        let capacity = if high { high_room } else { (soft as usize / 8).max(1) };
        Self { places: Vec::new(), capacity, high, endings_seen: 0, unswept: 0 }
    }

    /// Moves a new copy to where copies live.
    pub fn place(&self, copy: OwnedFd) -> OwnedFd {
        self.high.then(|| copy_above(&copy, FIRST_HIGH)).flatten().unwrap_or(copy)
    }

    pub fn take(&mut self, slot: Slot) -> Option<OwnedFd> {
        let (held, copy) = self.places.get_mut(slot.index() % self.capacity)?.take()?;
        (held == slot).then_some(copy)
    }

    pub fn put(&mut self, slot: Slot, copy: OwnedFd) {
        let place = slot.index() % self.capacity;
        if self.places.len() <= place {
            self.places.resize_with(place + 1, || None);
        }
        self.places[place] = Some((slot, copy));
    }

    /// Closes some more of the copies of connections that have ended.
    pub fn sweep(&mut self, board: &Board) {
        if self.unswept == 0 {
            let endings = board.endings.load(Relaxed);
            self.unswept =
                if std::mem::replace(&mut self.endings_seen, endings) == endings { 0 } else { self.places.len() };
        }
        let from = self.unswept.saturating_sub(SWEEP_STEP);
        for place in &mut self.places[from..std::mem::replace(&mut self.unswept, from)] {
            place.take_if(|(slot, _)| !board.is_current(*slot));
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
