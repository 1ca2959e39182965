//! The master's own life: starting, serving, and the steps of stopping.

use std::time::Duration;

use crate::master::ctx::LAST_CHANCE;
use crate::status;
use crate::sys::time::Moment;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Starting,
    Serving,
    Draining { since: Moment, until: Moment },
    Terminating { until: Moment },
    Killing { until: Moment },
    Ended { code: u8 },
}

#[derive(Clone, Copy)]
pub enum Event {
    Started,
    FailedToStart {
        code: u8,
    },
    /// QUIT or `fpm stop`, with the time that requests get.
    Finish(Duration),
    /// TERM, which ends a drain that is under way.
    Terminate(Duration),
    Interrupt,
    Tick {
        anything_left: bool,
    },
}

#[derive(Debug, PartialEq)]
pub enum Action {
    StopAccepting,
    Terminate,
    Kill,
}

impl Phase {
    pub fn is_stopping(self) -> bool {
        !matches!(self, Self::Starting | Self::Serving)
    }

    pub fn deadline(self) -> Option<Moment> {
        match self {
            Self::Starting | Self::Serving | Self::Ended { .. } => None,
            Self::Draining { until, .. } | Self::Terminating { until } | Self::Killing { until } => Some(until),
        }
    }

    pub fn for_status(self) -> status::Phase {
        match self {
            Self::Starting => status::Phase::Starting,
            Self::Serving => status::Phase::Serving,
            _ => status::Phase::Stopping,
        }
    }

    pub fn on(&mut self, event: Event, now: Moment) -> Option<Action> {
        use self::Phase::*;
        let terminating = (Terminating { until: now + LAST_CHANCE }, Some(Action::Terminate));
        let is_overdue = self.deadline().is_some_and(|until| now >= until);
        let (next, action) = match (*self, event) {
            (Starting, Event::Started) => (Serving, None),
            (Starting, Event::FailedToStart { code }) => (Ended { code }, None),
            (_, Event::Started | Event::FailedToStart { .. }) | (Ended { .. }, _) => return None,

            (Starting | Serving, Event::Finish(patience) | Event::Terminate(patience)) => {
                (Draining { since: now, until: now + patience }, Some(Action::StopAccepting))
            }
            (Starting | Serving, Event::Interrupt) | (Draining { .. }, Event::Terminate(_) | Event::Interrupt) => {
                terminating
            }
            // Asking again must not move a deadline.
            (_, Event::Finish(_) | Event::Terminate(_) | Event::Interrupt) => return None,

            (Starting | Serving, Event::Tick { .. }) => return None,
            (_, Event::Tick { anything_left: false }) => (Ended { code: 0 }, None),
            (_, Event::Tick { .. }) if !is_overdue => return None,
            (Draining { .. }, Event::Tick { .. }) => terminating,
            (Terminating { .. }, Event::Tick { .. }) => (Killing { until: now + LAST_CHANCE }, Some(Action::Kill)),
            (Killing { .. }, Event::Tick { .. }) => (Ended { code: 0 }, None),
        };
        *self = next;
        action
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;

    const BUSY: Event = Event::Tick { anything_left: true };
    const FINISH: Event = Event::Finish(Duration::from_secs(30));
    const TERM: Event = Event::Terminate(Duration::from_secs(30));

    /// The actions, and whether it has ended.
    fn run(events: &[(u64, Event)]) -> (Vec<(u64, Action)>, bool) {
        let mut phase = Phase::Serving;
        let mut on = |at, event| phase.on(event, Moment(0) + Duration::from_secs(at));
        let actions = events.iter().filter_map(|&(at, event)| Some((at, on(at, event)?))).collect();
        (actions, phase == Phase::Ended { code: 0 })
    }

    #[test]
    fn a_drain_ends_as_soon_as_nothing_is_left() {
        let events = [(0, BUSY), (1, TERM), (2, BUSY), (3, Event::Tick { anything_left: false })];
        assert_eq!(run(&events), (vec![(1, StopAccepting)], true));
    }

    #[test]
    fn the_timeout_brings_term_then_kill_and_asking_again_does_not_extend_it() {
        let events = [(0, FINISH), (20, FINISH), (29, BUSY), (30, BUSY), (31, BUSY), (32, BUSY)];
        assert_eq!(run(&events), (vec![(0, StopAccepting), (30, Terminate), (31, Kill)], true));
    }

    #[test]
    fn an_interrupt_or_a_second_term_stops_at_once() {
        assert_eq!(run(&[(0, Event::Interrupt)]), (vec![(0, Terminate)], false));
        assert_eq!(run(&[(0, TERM), (1, TERM)]), (vec![(0, StopAccepting), (1, Terminate)], false));
    }
}
