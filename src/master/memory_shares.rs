//! How the `auto` pools divide the memory that is left: equally, as far as each wants it.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use crate::sys::memory::Room;

#[derive(Clone, Copy, Default)]
struct Bytes {
    held: u64,
    wanted: u64,
}

#[derive(Default)]
pub struct MemoryShares(Vec<Weak<Cell<Bytes>>>);

/// One pool's part. It ends when this is dropped.
pub struct Claim(Rc<Cell<Bytes>>);

impl Claim {
    pub fn set(&self, held: u64, wanted: u64) {
        self.0.set(Bytes { held, wanted });
    }
}

impl MemoryShares {
    pub fn join(&mut self) -> Claim {
        let claim = Claim(Rc::default());
        self.0.retain(|other| other.strong_count() > 0);
        self.0.push(Rc::downgrade(&claim.0));
        claim
    }

    /// What a pool's workers may hold together, when they hold so much now.
    pub fn share(&self, claim: &Claim, held: u64, room: Room) -> u64 {
        let others = self.0.iter().filter_map(Weak::upgrade).filter(|other| !Rc::ptr_eq(other, &claim.0));
        let mut others: Vec<_> = others.map(|other| other.get()).collect();
        others.sort_unstable_by_key(|other| other.wanted);
        let mut left = room.beside(others.iter().map(|other| other.held).fold(held, u64::saturating_add));
        for (served, other) in others.iter().enumerate() {
            left -= other.wanted.min(left / (others.len() - served + 1) as u64);
        }
        // Those that have more than their share must first give it up.
        left.min(room.beside(held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_gets_what_the_others_leave_and_no_less_than_each_of_them() {
        let mut shares = MemoryShares::default();
        let [own, modest, greedy] = [(); 3].map(|()| shares.join());
        let room = |available| Room { available, total: 1000 };
        modest.set(100, 100);
        greedy.set(200, u64::MAX);
        assert_eq!(shares.share(&own, 0, room(700)), 400);
        greedy.set(750, u64::MAX);
        assert_eq!(shares.share(&own, 0, room(150)), 50);
        own.set(0, u64::MAX);
        assert_eq!(shares.share(&greedy, 750, room(150)), 400);
        drop((own, modest));
        assert_eq!(shares.share(&greedy, 400, room(600)), 900);
    }
}
