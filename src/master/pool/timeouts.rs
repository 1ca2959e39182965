//! The deadlines of a worker's request: the slowlog, `request_terminate_timeout`, and a TERM from outside.

use std::time::Duration;

use crate::config;
use crate::fastcgi::Failure;
use crate::master::ctx::{ECHO_TIME, LAST_CHANCE, earliest};
use crate::protocol::scoreboard::Scoreboard;
use crate::status::{ExitReason, Stage};
use crate::sys::time::Moment;

/// A worker says itself when its request began, and must not keep the master awake with that.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// For a worker to give its stack and answer its client.
pub const EXPIRY_TIME: Duration = LAST_CHANCE.checked_div(2).unwrap();

#[derive(Default)]
pub struct Timeouts {
    /// The last request that was found slow.
    slow_request: u64,
    expiry: Option<Expiry>,
    /// When someone other than the master sent the worker TERM.
    terminated: Option<Moment>,
}

#[derive(Clone, Copy)]
struct Expiry {
    request: u64,
    failure: Failure,
    until: Moment,
}

pub enum Alarm {
    Slow {
        age: Duration,
    },
    TimedOut {
        request: u64,
        age: Duration,
    },
    /// The worker has not carried out an order of expiry.
    Unanswered,
    /// A TERM has turned out to be no part of a stop.
    Terminated,
}

impl Timeouts {
    /// The running request's number and start, and when it will be slow and too late.
    fn limits(&self, scoreboard: &Scoreboard, config: &config::Pool) -> Option<(u64, Moment, [Option<Moment>; 2])> {
        let slow_after = config.slowlog.as_ref().map(|slowlog| slowlog.timeout);
        slow_after.or(config.terminate_timeout).filter(|_| self.expiry.is_none())?;
        let ((request, started), is_running) = (scoreboard.running()?, scoreboard.stage() == Stage::Running);
        let slow_after = slow_after.filter(|_| is_running && self.slow_request != request);
        let end_after = config.terminate_timeout.filter(|_| is_running || config.terminate_finished);
        Some((request, started, [slow_after, end_after].map(|limit| limit.map(|limit| started + limit))))
    }

    /// It covers a request that begins unseen from now on.
    pub fn deadline(&self, scoreboard: &Scoreboard, config: &config::Pool, now: Moment) -> Option<Moment> {
        let limits = [config.slowlog.as_ref().map(|slowlog| slowlog.timeout), config.terminate_timeout];
        let of_next = earliest(limits.map(|limit| limit.map(|limit| now + limit)));
        let of_running = self.limits(scoreboard, config).and_then(|(_, _, deadlines)| earliest(deadlines));
        earliest([
            earliest([of_next, of_running]).map(|deadline| deadline.max(now + SHORTEST_PAUSE)),
            self.expiry.map(|expiry| expiry.until),
            self.terminated.map(|moment| moment + ECHO_TIME),
        ])
    }

    /// The next thing that is overdue. An [`Alarm::TimedOut`] comes again until [`Timeouts::expire`] is called.
    pub fn check(&mut self, scoreboard: &Scoreboard, config: &config::Pool, now: Moment) -> Option<Alarm> {
        if self.terminated.take_if(|moment| now >= *moment + ECHO_TIME).is_some() {
            return Some(Alarm::Terminated);
        }
        if let Some(Expiry { request, .. }) = self.expiry.filter(|expiry| now >= expiry.until) {
            // Once the request is marked as expired it cannot end, so the kill cannot hit the next one.
            let word = &scoreboard.request;
            if word.expire(request) || word.has_expired() || word.number() == Some(request) {
                return Some(Alarm::Unanswered);
            }
            self.expiry = None;
        }
        let (request, started, [slow_at, end_at]) = self.limits(scoreboard, config)?;
        let age = now - started;
        if slow_at.is_some_and(|deadline| now >= deadline) {
            self.slow_request = request;
            return Some(Alarm::Slow { age });
        }
        end_at.is_some_and(|deadline| now >= deadline).then_some(Alarm::TimedOut { request, age })
    }

    pub fn expire(&mut self, request: u64, failure: Failure, now: Moment) {
        let until = self.expiry.map_or(now + EXPIRY_TIME, |expiry| expiry.until);
        self.expiry = Some(Expiry { request, failure, until });
    }

    pub fn is_expiring(&self) -> bool {
        self.expiry.is_some()
    }

    pub fn expiry_reason(&self) -> ExitReason {
        match self.expiry.map(|expiry| expiry.failure) {
            Some(Failure::Unavailable) => ExitReason::Stop,
            Some(Failure::BadGateway) => ExitReason::Ended,
            Some(Failure::Timeout) | None => ExitReason::Timeout,
        }
    }

    pub fn note_termination(&mut self, now: Moment) {
        self.terminated.get_or_insert(now);
    }
}
