//! Every order in which the master and workers can act on the words that they compete for.

use loom::sync::Arc;
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::SeqCst;
use loom::{model, thread};

use self::claim::{Availability, AvailabilityWord, Hold, MASTER, RequestWord, SlotWord};

/// The real code, on loom's atomics.
#[path = "../src/protocol/claim.rs"]
mod claim;

mod sys {
    pub mod memory {
        pub use loom::sync::atomic::{AtomicU32, AtomicU64};
    }
}

#[macro_export]
macro_rules! shareable {
    ($item:item) => {
        #[derive(Default)]
        $item
    };
}

const GENERATION: u32 = 7;

/// Runs two functions on one value at once.
fn race<T: Send + Sync + 'static, A: Send + 'static, B>(
    value: &Arc<T>,
    one: fn(&T) -> A,
    other: fn(&T) -> B,
) -> (A, B) {
    let copy = value.clone();
    let first = thread::spawn(move || one(&copy));
    let second = other(value);
    (first.join().unwrap(), second)
}

fn waiting_worker() -> Arc<AvailabilityWord> {
    let word = AvailabilityWord::default();
    word.set(Availability::OnReadySet);
    Arc::new(word)
}

fn running_request() -> Arc<RequestWord> {
    let word = RequestWord::default();
    word.begin(1);
    Arc::new(word)
}

fn slot_held_by(holder: Option<u32>) -> SlotWord {
    let word = SlotWord::default();
    word.assign(GENERATION, holder);
    word
}

#[test]
fn a_worker_gets_an_order_or_an_event_and_never_both() {
    model(|| {
        let word = waiting_worker();
        let (claimed, took_event) =
            race(&word, AvailabilityWord::claim, |word| word.stop_waiting(Availability::OnReadySet));
        assert!(claimed.is_some() != took_event && !word.is_waiting());
    });
}

#[test]
fn an_order_is_picked_up_or_revoked_and_never_both() {
    model(|| {
        let word = waiting_worker();
        word.claim().unwrap();
        let (revoked, picked_up) = race(&word, AvailabilityWord::revoke, AvailabilityWord::pick_up);
        assert!(revoked != picked_up && word.get() == Availability::Busy);
    });
}

#[test]
fn a_request_that_ends_its_reply_cannot_take_its_expiry_to_the_next() {
    model(|| {
        let word = running_request();
        let go_on = |word: &RequestWord| {
            let is_sealed = word.seal();
            if is_sealed {
                word.end();
                word.begin(2);
            }
            is_sealed
        };
        let (expired, went_on) = race(&word, |word| word.expire(1), go_on);
        assert!(expired != went_on && word.has_expired() == expired);
        assert!(expired || word.number() == Some(2));
    });
}

#[test]
fn an_expiry_after_an_early_reply_is_not_forgotten() {
    model(|| {
        let word = running_request();
        let finish_early = |word: &RequestWord| {
            word.seal();
            word.unseal();
            word.end();
        };
        let (expired, ()) = race(&word, |word| word.expire(1), finish_early);
        assert_eq!(word.has_expired(), expired);
    });
}

#[test]
fn a_free_slot_goes_to_one_of_those_who_claim_it() {
    model(|| {
        let word = Arc::new(slot_held_by(None));
        let (worker, master) =
            race(&word, |it| it.claim(GENERATION, 1, false), |it| it.claim(GENERATION, MASTER, false));
        assert!(worker != master);
        assert_eq!(word.hold_of(1), worker.then_some(Hold::Claimed));
    });
}

#[test]
fn input_that_comes_as_a_slot_is_let_go_is_read_by_exactly_one() {
    model(|| {
        let shared = Arc::new((slot_held_by(Some(1)), AtomicBool::new(false)));
        let arrive = |(word, has_input): &(SlotWord, AtomicBool)| {
            has_input.store(true, SeqCst);
            word.claim(GENERATION, 2, true)
        };
        let let_go = |(word, has_input): &(SlotWord, AtomicBool)| {
            word.start_reading();
            let keeps = !word.release(GENERATION);
            assert!(!keeps || has_input.load(SeqCst) && word.has_hung_up());
            keeps
        };
        let (second_has_it, first_keeps_it) = race(&shared, arrive, let_go);
        assert!(second_has_it != first_keeps_it);
        assert_eq!(shared.0.hold_of(1), first_keeps_it.then_some(Hold::Reading));
    });
}

#[test]
fn a_slot_is_requeued_or_its_hang_up_is_left_to_its_holder() {
    model(|| {
        let word = Arc::new(slot_held_by(Some(1)));
        let (second_has_it, is_requeued) = race(&word, |it| it.claim(GENERATION, 2, true), |it| it.requeue(GENERATION));
        assert!(second_has_it == is_requeued && word.has_hung_up() != is_requeued && !word.is_requeued(GENERATION));
        assert_eq!(word.hold_of(if is_requeued { 2 } else { 1 }), Some(Hold::Claimed));
    });
}

#[test]
fn a_requeued_slot_is_known_as_such_until_it_is_claimed() {
    model(|| {
        let word = slot_held_by(Some(1));
        word.start_reading();
        assert!(word.requeue(GENERATION) && word.is_requeued(GENERATION) && !word.is_requeued(GENERATION + 1));
        assert!(word.claim(GENERATION, 2, false) && word.release(GENERATION) && !word.is_requeued(GENERATION));
    });
}

#[test]
fn an_old_event_gets_no_hold_on_the_slots_next_connection() {
    model(|| {
        let word = Arc::new(slot_held_by(Some(MASTER)));
        let reuse = |word: &SlotWord| {
            word.assign(0, None);
            word.assign(GENERATION + 1, None);
        };
        let (claimed, ()) = race(&word, |word| word.claim(GENERATION, 1, false), reuse);
        assert!(!claimed && word.generation() == GENERATION + 1);
        assert!(word.claim(GENERATION + 1, 2, false) && word.release(GENERATION + 1));
    });
}
