use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use crate::sys::time::Moment;

/// Deadlines by name. A timer has one deadline at a time, and fires once.
pub struct TimerQueue<Timer> {
    in_order: BTreeSet<(Moment, Timer)>,
    deadlines: HashMap<Timer, Moment>,
}

impl<Timer> Default for TimerQueue<Timer> {
    fn default() -> Self {
        Self { in_order: BTreeSet::new(), deadlines: HashMap::new() }
    }
}

impl<Timer: Copy + Ord + Hash> TimerQueue<Timer> {
    /// `None` cancels it.
    pub fn set(&mut self, timer: Timer, deadline: impl Into<Option<Moment>>) {
        let deadline = deadline.into();
        if self.deadlines.get(&timer) == deadline.as_ref() {
            return;
        }
        self.cancel(timer);
        if let Some(deadline) = deadline {
            self.deadlines.insert(timer, deadline);
            self.in_order.insert((deadline, timer));
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(deadline) = self.deadlines.remove(&timer) {
            self.in_order.remove(&(deadline, timer));
        }
    }

    pub fn nearest(&self) -> Option<Moment> {
        self.in_order.first().map(|&(deadline, _)| deadline)
    }

    pub fn take_due(&mut self, now: Moment) -> Option<Timer> {
        let &(_, timer) = self.in_order.first().filter(|&&(deadline, _)| deadline <= now)?;
        self.cancel(timer);
        Some(timer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_once_in_order_of_deadline() {
        let mut timers = TimerQueue::default();
        for (timer, deadline) in [('a', 30), ('b', 10), ('c', 20)] {
            timers.set(timer, Moment(deadline));
        }
        assert_eq!(timers.nearest(), Some(Moment(10)));
        assert_eq!(std::iter::from_fn(|| timers.take_due(Moment(20))).collect::<String>(), "bc");
        assert_eq!(timers.nearest(), Some(Moment(30)));
    }

    #[test]
    fn a_timer_can_be_moved_and_cancelled() {
        let mut timers = TimerQueue::default();
        timers.set('a', Moment(10));
        timers.set('a', Moment(30));
        assert_eq!(timers.nearest(), Some(Moment(30)));
        timers.set('a', None);
        assert_eq!(timers.take_due(Moment(u64::MAX)), None);
    }
}
