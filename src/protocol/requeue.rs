//! Putting a kept connection back in line without the master.
//!
//! A client often sends its next request before the worker that answered it has let go, and the event for that is then
//! spent. Only the master can arm the connection again. So the worker arms its own channel, which is always writable,
//! with the slot's token. That entry holds one token at a time, and ends with the worker.

use std::os::fd::AsFd;

use super::slot_table::{Slot, SlotTable};
use crate::sys::ready_set::ReadySet;

#[derive(Default)]
pub struct Requeuer {
    last: Option<Slot>,
}

impl Requeuer {
    /// Lets go of a slot, and repeats its event. If this gives false, `holder` still has the slot.
    pub fn requeue(&mut self, slot: Slot, holder: u32, table: &SlotTable, set: &ReadySet, channel: impl AsFd) -> bool {
        if self.unclaimed(table).is_some() || !table.word(slot).requeue(slot.generation()) {
            return false;
        }
        self.last = Some(slot);
        set.announce(channel, slot.0).is_ok() || !table.claim(slot, holder, false)
    }

    /// The slot whose event would be lost if the worker ended now.
    pub fn unclaimed(&self, table: &SlotTable) -> Option<Slot> {
        self.last.filter(|&slot| table.word(slot).is_requeued(slot.generation()))
    }
}
