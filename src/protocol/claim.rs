//! The words of shared memory for which processes compete. `tests/loom.rs` tries every order of their steps.

use std::sync::atomic::Ordering::SeqCst;

use crate::shareable;
use crate::sys::memory::{AtomicU32, AtomicU64};

/// Who decides what a worker does next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Availability {
    /// The master has sent an order, or will.
    Claimed,
    Busy,
    OnReadySet,
    OnChannel,
    /// The master has taken its order back, because the worker did not pick it up.
    Revoked,
}

shareable! {
    /// Leaving a waiting state takes a compare-and-swap, so that a worker never has a request from the master and
    /// another from the ready set. So does leaving `Claimed`, so that an order is carried out or revoked, never both.
    pub struct AvailabilityWord {
        word: AtomicU32,
    }
}

impl AvailabilityWord {
    pub fn get(&self) -> Availability {
        match self.word.load(SeqCst) {
            0 => Availability::Claimed,
            2 => Availability::OnReadySet,
            3 => Availability::OnChannel,
            4 => Availability::Revoked,
            _ => Availability::Busy,
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.get(), Availability::OnReadySet | Availability::OnChannel)
    }

    pub fn set(&self, availability: Availability) {
        self.word.store(availability as u32, SeqCst);
    }

    fn change(&self, from: Availability, to: Availability) -> bool {
        self.word.compare_exchange(from as u32, to as u32, SeqCst, SeqCst).is_ok()
    }

    /// For the master: takes a waiting worker for an order, and says where it was waiting.
    pub fn claim(&self) -> Option<Availability> {
        let waiting = self.get();
        let is_waiting = matches!(waiting, Availability::OnReadySet | Availability::OnChannel);
        (is_waiting && self.change(waiting, Availability::Claimed)).then_some(waiting)
    }

    /// For the master. False if the worker has picked the order up.
    pub fn revoke(&self) -> bool {
        self.change(Availability::Claimed, Availability::Revoked)
    }

    /// For the worker. False if the master has claimed it, and an order is to be read.
    pub fn stop_waiting(&self, waiting: Availability) -> bool {
        self.change(waiting, Availability::Busy)
    }

    /// For the worker, once it has read an order. False if that has been revoked.
    pub fn pick_up(&self) -> bool {
        self.word.swap(Availability::Busy as u32, SeqCst) != Availability::Revoked as u32
    }
}

const EXPIRED: u64 = u64::MAX;
const SEALED: u64 = 1 << 62;

shareable! {
    /// The number of the running request, or 0 for none. A request either ends its reply or expires, never both.
    pub struct RequestWord {
        word: AtomicU64,
    }
}

impl RequestWord {
    pub fn number(&self) -> Option<u64> {
        Some(self.word.load(SeqCst) & !SEALED).filter(|&number| number != 0)
    }

    pub fn has_expired(&self) -> bool {
        self.word.load(SeqCst) == EXPIRED
    }

    pub fn begin(&self, number: u64) {
        self.word.store(number, SeqCst);
    }

    /// False if that request has ended, or is sending the last of its reply.
    pub fn expire(&self, number: u64) -> bool {
        self.word.compare_exchange(number, EXPIRED, SeqCst, SeqCst).is_ok()
    }

    fn change(&self, change: impl Fn(u64) -> u64) -> bool {
        self.word.try_update(SeqCst, SeqCst, |word| (word != EXPIRED).then(|| change(word))).is_ok()
    }

    /// Must come before the last bytes of a reply, since the client then sends its next request. False if it is too late.
    pub fn seal(&self) -> bool {
        self.change(|word| word | SEALED)
    }

    /// For a request that goes on after its reply.
    pub fn unseal(&self) {
        self.change(|word| word & !SEALED);
    }

    pub fn end(&self) {
        self.change(|_| 0);
    }
}

// A slot's word: the generation in the high half, then three flags, then the holder, which is 0 for nobody.
const GENERATION: u64 = !(u32::MAX as u64);
const READING: u64 = 1 << 31;
const MORE_INPUT: u64 = 1 << 30;
const HUNG_UP: u64 = 1 << 29;
const HOLDER: u64 = HUNG_UP - 1;

/// The holder that is no worker.
pub const MASTER: u32 = HOLDER as u32;

#[derive(Debug, PartialEq)]
pub enum Hold {
    /// No byte has been taken from the connection.
    Claimed,
    Reading,
}

shareable! {
    /// Who holds a kept connection.
    ///
    /// It is in the ready set edge-triggered, so more input can wake a second worker while the first still holds it.
    /// That one leaves a mark instead, and the holder looks for more input before it lets go.
    pub struct SlotWord {
        word: AtomicU64,
    }
}

impl SlotWord {
    /// Changes a word of the right generation and gives its old value. The tries are bounded for the master's sake.
    fn update(&self, generation: u32, change: impl Fn(u64) -> u64) -> Option<u64> {
        for _ in 0..16 {
            let old = self.word.load(SeqCst);
            if old >> 32 != u64::from(generation) {
                break;
            }
            if self.word.compare_exchange(old, change(old), SeqCst, SeqCst).is_ok() {
                return Some(old);
            }
        }
        None
    }

    /// Takes a slot for which an event came, or marks it if another holds it.
    pub fn claim(&self, generation: u32, holder: u32, hung_up: bool) -> bool {
        let mark = if hung_up { MORE_INPUT | HUNG_UP } else { MORE_INPUT };
        let change = |word| if word & HOLDER == 0 { word & GENERATION | u64::from(holder) } else { word | mark };
        self.update(generation, change).is_some_and(|old| old & HOLDER == 0)
    }

    pub fn start_reading(&self) {
        self.word.fetch_or(READING, SeqCst);
    }

    /// Lets go. If input came meanwhile, this clears the mark, keeps the slot and gives false.
    pub fn release(&self, generation: u32) -> bool {
        let change = |word| if word & MORE_INPUT == 0 { word & GENERATION } else { word & !MORE_INPUT };
        self.update(generation, change).is_none_or(|old| old & MORE_INPUT == 0)
    }

    /// Lets go though input may have come, and leaves the mark for the next holder. False if the peer has closed.
    pub fn requeue(&self, generation: u32) -> bool {
        let change = |word| if word & HUNG_UP == 0 { word & GENERATION | MORE_INPUT } else { word };
        self.update(generation, change).is_some_and(|old| old & HUNG_UP == 0)
    }

    /// Whether nobody has claimed it since then.
    pub fn is_requeued(&self, generation: u32) -> bool {
        self.word.load(SeqCst) == u64::from(generation) << 32 | MORE_INPUT
    }

    /// Whether the event behind a mark said that the peer has closed, which no later event will repeat.
    pub fn has_hung_up(&self) -> bool {
        self.word.load(SeqCst) & HUNG_UP != 0
    }

    pub fn generation(&self) -> u32 {
        (self.word.load(SeqCst) >> 32) as u32
    }

    pub fn hold_of(&self, holder: u32) -> Option<Hold> {
        let word = self.word.load(SeqCst);
        (word & HOLDER == u64::from(holder)).then_some(if word & READING == 0 { Hold::Claimed } else { Hold::Reading })
    }

    /// For the master: sets it outright, held by `holder` or by nobody. Generation 0 is no connection's.
    pub fn assign(&self, generation: u32, holder: Option<u32>) {
        // A store would do, but loom does not order one against a compare-and-swap.
        self.word.swap(u64::from(generation) << 32 | u64::from(holder.unwrap_or(0)), SeqCst);
    }
}
