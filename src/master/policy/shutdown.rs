//! The steps of stopping.

use std::time::Duration;

use crate::sys::time::Moment;

/// The time between TERM and KILL, and between KILL and giving up on a process that even that does not end.
pub const LAST_CHANCE: Duration = Duration::from_secs(1);
/// How far apart the copies of one signal may come, when it goes to every process or is passed on.
pub const ECHO_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shutdown {
    NotAsked,
    Draining { until: Moment },
    Terminating { until: Moment },
    Killing { until: Moment },
}

#[derive(Clone, Copy)]
pub enum Event {
    /// QUIT or `fpm stop`.
    Finish,
    /// TERM, which ends a drain that is under way.
    Terminate,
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
    Exit,
}

impl Shutdown {
    pub fn on(&mut self, event: Event, now: Moment, timeout: Duration) -> Option<Action> {
        let terminating = (Self::Terminating { until: now + LAST_CHANCE }, Action::Terminate);
        let (next, action) = match (*self, event) {
            (Self::NotAsked, Event::Finish | Event::Terminate) => {
                (Self::Draining { until: now + timeout }, Action::StopAccepting)
            }
            (Self::NotAsked, Event::Interrupt) | (Self::Draining { .. }, Event::Terminate | Event::Interrupt) => {
                terminating
            }
            (Self::NotAsked, Event::Tick { .. }) => return None,
            (state, Event::Tick { anything_left: false }) => (state, Action::Exit),
            (Self::Draining { until }, Event::Tick { .. }) if now >= until => terminating,
            (Self::Terminating { until }, Event::Tick { .. }) if now >= until => {
                (Self::Killing { until: now + LAST_CHANCE }, Action::Kill)
            }
            (Self::Killing { until }, Event::Tick { .. }) if now >= until => (*self, Action::Exit),
            // Asking again must not move a deadline.
            _ => return None,
        };
        *self = next;
        Some(action)
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;

    const BUSY: Event = Event::Tick { anything_left: true };

    fn run(events: &[(u64, Event)]) -> Vec<(u64, Action)> {
        let mut state = Shutdown::NotAsked;
        let mut on = |at, event| state.on(event, Moment(0) + Duration::from_secs(at), Duration::from_secs(30));
        events.iter().filter_map(|&(at, event)| Some((at, on(at, event)?))).collect()
    }

    #[test]
    fn a_drain_ends_as_soon_as_nothing_is_left() {
        let actions = run(&[(0, BUSY), (1, Event::Terminate), (2, BUSY), (3, Event::Tick { anything_left: false })]);
        assert_eq!(actions, [(1, StopAccepting), (3, Exit)]);
    }

    #[test]
    fn the_timeout_brings_term_then_kill_and_asking_again_does_not_extend_it() {
        let actions = run(&[(0, Event::Finish), (20, Event::Finish), (29, BUSY), (30, BUSY), (31, BUSY), (32, BUSY)]);
        assert_eq!(actions, [(0, StopAccepting), (30, Terminate), (31, Kill), (32, Exit)]);
    }

    #[test]
    fn an_interrupt_or_a_second_term_stops_at_once() {
        assert_eq!(run(&[(0, Event::Interrupt)]), [(0, Terminate)]);
        assert_eq!(run(&[(0, Event::Terminate), (1, Event::Terminate)]), [(0, StopAccepting), (1, Terminate)]);
    }
}
