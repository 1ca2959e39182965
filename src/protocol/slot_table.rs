//! A pool's shared memory: who holds each of its kept connections.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use serde::{Deserialize, Serialize};

use super::claim::SlotWord;
use crate::shareable;

pub const SLOTS: usize = 16 * 1024;

/// A slot's index below its generation, so that an event or a copy of an ended connection matches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot(pub u64);

impl Slot {
    pub fn new(index: usize, generation: u32) -> Self {
        Self(u64::from(generation) << 32 | index as u64)
    }

    pub fn index(self) -> usize {
        self.0 as usize % SLOTS
    }

    pub fn generation(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

shareable! {
    pub struct SlotTable {
        open: AtomicU32,
        /// Counts ended slots, so that workers know when to close their copies.
        pub endings: AtomicU32,
        /// Counts the workers' accepts, which shows the master that they attend to the listener.
        pub accepts: AtomicU64,
        slots: [SlotWord; SLOTS],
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

    pub fn word(&self, slot: Slot) -> &SlotWord {
        &self.slots[slot.index()]
    }

    pub fn claim(&self, slot: Slot, holder: u32, hung_up: bool) -> bool {
        self.word(slot).claim(slot.generation(), holder, hung_up)
    }

    pub fn release(&self, slot: Slot) -> bool {
        self.word(slot).release(slot.generation())
    }

    pub fn is_current(&self, slot: Slot) -> bool {
        self.word(slot).generation() == slot.generation()
    }
}
