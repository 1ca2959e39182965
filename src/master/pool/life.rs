//! The life of a worker, from the order to fork it to its end.

use std::time::Duration;

use crate::master::ctx::LAST_CHANCE;
use crate::protocol::EXIT_TIME;
use crate::sys::time::Moment;

pub const BOOT_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    /// Its pid is not known yet. The deadline for that is its manager's.
    Forking,
    /// The same, and it is to be killed as soon as it can be.
    Unwanted,
    Booting {
        until: Moment,
    },
    /// It waits for its generation to come into force.
    Booted,
    Serving,
    /// It finishes its request, and takes no other.
    Draining {
        until: Moment,
    },
    Exiting {
        until: Moment,
    },
    Killed {
        until: Moment,
    },
}

#[derive(Clone, Copy)]
pub enum Event {
    Forked,
    Booted,
    Admitted,
    /// It is to take no more work, and has so long for what it has.
    Drain(Duration),
    /// It is on its way out, and has so long to be gone.
    Leave(Duration),
    Kill,
    Tick(Activity),
}

#[derive(Clone, Copy)]
pub enum Activity {
    Idle,
    Busy,
    /// With a request that a stop has granted more time.
    BusyDuringStop,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Kill,
    KillForSlowBoot,
    KillForSlowExit,
    ExpireRequest,
    /// Even the kill has not ended it.
    GiveUp,
}

impl Life {
    pub fn deadline(self) -> Option<Moment> {
        match self {
            Self::Forking | Self::Unwanted | Self::Booted | Self::Serving => None,
            Self::Booting { until } | Self::Draining { until } | Self::Exiting { until } | Self::Killed { until } => {
                Some(until)
            }
        }
    }

    pub fn is_starting(self) -> bool {
        matches!(self, Self::Forking | Self::Booting { .. } | Self::Booted)
    }

    /// Whether it may be running a request.
    pub fn is_at_work(self) -> bool {
        matches!(self, Self::Serving | Self::Draining { .. } | Self::Exiting { .. })
    }

    pub fn on(&mut self, event: Event, now: Moment) -> Option<Action> {
        use self::Life::*;
        let (killed, is_overdue) =
            (Killed { until: now + LAST_CHANCE }, self.deadline().is_some_and(|until| now >= until));
        let (next, action) = match (*self, event) {
            (Forking, Event::Forked) => (Booting { until: now + BOOT_TIME }, None),
            (Unwanted, Event::Forked) => (killed, Some(Action::Kill)),
            (Booting { .. }, Event::Booted) => (Booted, None),
            (Booted, Event::Admitted) => (Serving, None),
            (_, Event::Forked | Event::Booted | Event::Admitted) => return None,

            (Forking | Unwanted, Event::Drain(_) | Event::Leave(_) | Event::Kill) => (Unwanted, None),
            (Killed { .. }, Event::Drain(_) | Event::Leave(_) | Event::Kill) => return None,
            (Booting { .. } | Booted, Event::Drain(_)) | (_, Event::Kill) => (killed, Some(Action::Kill)),
            (Serving, Event::Drain(patience)) => (Draining { until: now + patience }, None),
            // Asking again must not move a deadline back.
            (Draining { until }, Event::Drain(patience)) => (Draining { until: until.min(now + patience) }, None),
            (Exiting { .. }, Event::Drain(_)) => return None,
            (Exiting { until }, Event::Leave(patience)) => (Exiting { until: until.min(now + patience) }, None),
            (_, Event::Leave(patience)) => (Exiting { until: now + patience }, None),

            (Booting { .. }, Event::Tick(_)) if is_overdue => (killed, Some(Action::KillForSlowBoot)),
            (Draining { .. }, Event::Tick(Activity::BusyDuringStop)) if is_overdue => {
                (Draining { until: now + EXIT_TIME }, None)
            }
            (Draining { .. }, Event::Tick(Activity::Busy)) if is_overdue => {
                (Exiting { until: now + EXIT_TIME }, Some(Action::ExpireRequest))
            }
            (Draining { .. } | Exiting { .. }, Event::Tick(_)) if is_overdue => (killed, Some(Action::KillForSlowExit)),
            (Killed { .. }, Event::Tick(_)) if is_overdue => (*self, Some(Action::GiveUp)),
            (_, Event::Tick(_)) => return None,
        };
        *self = next;
        action
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const BUSY: Event = Event::Tick(Activity::Busy);

    fn run(mut life: Life, events: &[(u64, Event)]) -> Vec<(u64, Action)> {
        let mut on = |at, event| life.on(event, Moment(0) + Duration::from_secs(at));
        events.iter().filter_map(|&(at, event)| Some((at, on(at, event)?))).collect()
    }

    #[test]
    fn a_worker_that_is_unwanted_before_its_fork_is_killed_after_it() {
        assert_eq!(run(Life::Forking, &[(0, Event::Drain(MINUTE)), (1, Event::Forked)]), [(1, Kill)]);
    }

    #[test]
    fn an_endless_request_is_expired_then_killed_then_given_up() {
        let events =
            [(0, Event::Drain(MINUTE)), (30, Event::Drain(MINUTE)), (59, BUSY), (60, BUSY), (70, BUSY), (71, BUSY)];
        assert_eq!(run(Life::Serving, &events), [(60, ExpireRequest), (70, KillForSlowExit), (71, GiveUp)]);
    }

    #[test]
    fn a_stop_sets_its_own_time_for_requests() {
        let events = [(0, Event::Drain(MINUTE)), (60, Event::Tick(Activity::BusyDuringStop)), (69, BUSY)];
        assert_eq!(run(Life::Serving, &events), []);
    }

    #[test]
    fn saying_again_that_it_leaves_buys_no_time() {
        let events = [(0, Event::Leave(EXIT_TIME)), (9, Event::Leave(EXIT_TIME)), (10, BUSY)];
        assert_eq!(run(Life::Serving, &events), [(10, KillForSlowExit)]);
    }
}
