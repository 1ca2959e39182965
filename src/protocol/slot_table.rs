//! A pool's page of shared memory: who holds each of its kept connections.
//!
//! A kept connection is in the ready set edge-triggered, so more input can wake a second worker while the first
//! still holds it. That one leaves a mark instead, and the holder looks for more input before it lets go.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::shareable;

pub const SLOTS: usize = 16 * 1024;

/// The holder that is no worker.
pub const MASTER: u32 = HOLDER as u32;

// A slot's word: the generation in the high half, then three flags, then the holder, which is 0 for nobody.
const READING: u64 = 1 << 31;
const MORE_INPUT: u64 = 1 << 30;
const HUNG_UP: u64 = 1 << 29;
const HOLDER: u64 = HUNG_UP - 1;
const GENERATION: u64 = !(u32::MAX as u64);

/// A slot's index below its generation, so that an event or a copy of an ended connection matches nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot(pub u64);

impl Slot {
    pub fn new(index: usize, generation: u32) -> Self {
        Self(u64::from(generation) << 32 | index as u64)
    }

    pub fn index(self) -> usize {
        self.0 as usize % SLOTS
    }
}

#[derive(Debug, PartialEq)]
pub enum Hold {
    /// No byte has been taken from the connection.
    Claimed,
    Reading,
}

shareable! {
    pub struct SlotTable {
        open: AtomicU32,
        /// Counts ended slots, so that workers know when to close their copies.
        pub endings: AtomicU32,
        slots: [AtomicU64; SLOTS],
    }
}

impl SlotTable {
    /// Whether idle workers may wait on the ready set. They may not while the master has older requests for them.
    pub fn is_open(&self) -> bool {
        self.open.load(SeqCst) != 0
    }

    pub fn set_open(&self, open: bool) {
        self.open.store(open.into(), SeqCst);
    }

    /// Changes a slot of the right generation and gives its old word. The tries are bounded for the master's sake.
    fn update(&self, slot: Slot, change: impl Fn(u64) -> u64) -> Option<u64> {
        let word = &self.slots[slot.index()];
        for _ in 0..16 {
            let old = Some(word.load(SeqCst)).filter(|old| old & GENERATION == slot.0 & GENERATION)?;
            if word.compare_exchange(old, change(old), SeqCst, SeqCst).is_ok() {
                return Some(old);
            }
        }
        None
    }

    /// Takes a slot for which an event came, or marks it if another holds it.
    pub fn claim(&self, slot: Slot, holder: u32, hung_up: bool) -> bool {
        let mark = if hung_up { MORE_INPUT | HUNG_UP } else { MORE_INPUT };
        let change = |word| if word & HOLDER == 0 { word | u64::from(holder) } else { word | mark };
        self.update(slot, change).is_some_and(|old| old & HOLDER == 0)
    }

    pub fn start_reading(&self, slot: Slot) {
        self.slots[slot.index()].fetch_or(READING, SeqCst);
    }

    /// Lets go of a slot. If input came meanwhile, this clears the mark, keeps the slot and gives false.
    pub fn release(&self, slot: Slot) -> bool {
        let change = |word| if word & MORE_INPUT == 0 { word & GENERATION } else { word & !MORE_INPUT };
        self.update(slot, change).is_none_or(|old| old & MORE_INPUT == 0)
    }

    /// Whether the event behind a mark said that the peer has closed, which no later event will repeat.
    pub fn has_hung_up(&self, slot: Slot) -> bool {
        self.slots[slot.index()].load(SeqCst) & HUNG_UP != 0
    }

    pub fn is_current(&self, slot: Slot) -> bool {
        self.slots[slot.index()].load(Relaxed) & GENERATION == slot.0 & GENERATION
    }

    pub fn hold_of(&self, slot: Slot, holder: u32) -> Option<Hold> {
        let word = self.slots[slot.index()].load(SeqCst);
        (word & HOLDER == u64::from(holder)).then_some(if word & READING == 0 { Hold::Claimed } else { Hold::Reading })
    }

    /// For the master: sets a slot outright, held by `holder` or by nobody.
    pub fn assign(&self, slot: Slot, holder: Option<u32>) {
        self.slots[slot.index()].store(slot.0 & GENERATION | u64::from(holder.unwrap_or(0)), SeqCst);
    }

    pub fn end(&self, slot: Slot) {
        self.slots[slot.index()].store(0, SeqCst);
        self.endings.fetch_add(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::memory::Shared;

    #[test]
    fn input_for_a_held_slot_goes_to_its_holder() {
        let ((table, _), slot) = (Shared::<SlotTable>::create().unwrap(), Slot::new(5, 1));
        table.assign(slot, None);
        assert!(table.claim(slot, 1, false) && !table.claim(slot, 2, true));
        assert_eq!(table.hold_of(slot, 1), Some(Hold::Claimed));
        table.start_reading(slot);
        assert!(!table.release(slot) && table.has_hung_up(slot));
        assert_eq!(table.hold_of(slot, 1), Some(Hold::Reading));
        assert!(table.release(slot) && table.claim(slot, 2, false));
    }

    #[test]
    fn an_event_for_an_ended_connection_claims_nothing() {
        let (table, _) = Shared::<SlotTable>::create().unwrap();
        let (old, new) = (Slot::new(5, 1), Slot::new(5, 2));
        table.end(old);
        table.assign(new, None);
        assert!(!table.claim(old, 1, false) && !table.is_current(old));
        assert!(table.claim(new, 1, false) && table.release(new));
    }
}
