//! One worker of a generation on trial. It has no listener, queue or connection.

use std::rc::Rc;

use super::child::Child;
use super::life::Life;
use super::stats::{Detail, Stats};
use super::worker::{Heard, LAST_REPORTS, Worker};
use super::workers::Workers;
use crate::config::Level;
use crate::master::ctx::Ctx;
use crate::master::generation::Generation;
use crate::master::ids::{Owner, Source};
use crate::master::tenant::Tenant;
use crate::protocol::{Adoption, Duty, Order};
use crate::status::ExitReason;
use crate::sys;
use crate::sys::child::Process;
use crate::sys::time::Moment;

pub struct Candidate {
    pub generation: Rc<Generation>,
    state: State,
}

enum State {
    Waiting,
    Forked(Box<Worker>),
    /// It has done its part, or the trial can do without it.
    Dismissed,
    Failed(String),
}

impl Candidate {
    pub fn new(generation: Rc<Generation>) -> Self {
        Self { generation, state: State::Waiting }
    }

    fn worker(&self) -> Option<&Worker> {
        if let State::Forked(worker) = &self.state { Some(worker) } else { None }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Waiting)
    }

    pub fn child(&self) -> Option<&Child> {
        self.worker().map(|worker| &worker.child)
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Dismissed) || self.worker().is_some_and(|worker| worker.life() == Life::Booted)
    }

    pub fn failure(&self) -> Option<&str> {
        if let State::Failed(reason) = &self.state { Some(reason) } else { None }
    }

    /// The worker that has booted, for the pool that takes the generation on.
    pub fn into_worker(self) -> Option<Worker> {
        if let State::Forked(worker) = self.state { Some(*worker) } else { None }
    }

    /// The tenant must take orders.
    pub fn start(&mut self, duty: Duty, tenant: &mut Tenant, ctx: &mut Ctx) {
        match Child::fork(Owner::Trial, &self.generation, 0, duty, tenant, ctx) {
            Ok(child) => self.state = State::Forked(Worker::new(child, 0, ctx).into()),
            Err(error) => self.fail(format!("cannot start a worker: {}", sys::describe(&error))),
        }
    }

    /// For one that has not started.
    pub fn fail(&mut self, reason: String) {
        self.state = State::Failed(reason);
    }

    /// Gives the next deadline.
    pub fn settle(&mut self, ctx: &mut Ctx) -> Option<Moment> {
        if let State::Forked(worker) = &mut self.state
            && worker.keep_deadlines(false, ctx).is_given_up
        {
            self.bury(ctx);
        }
        self.worker()?.deadline(ctx.now)
    }

    pub fn on_forked(&mut self, outcome: Result<Process, String>, ctx: &mut Ctx) {
        let State::Forked(worker) = &mut self.state else { return };
        if worker.on_forked(outcome, ctx) {
            self.generation.say(Level::Debug, &format!("child {} started", worker.child.pid()), ctx);
        } else {
            self.bury(ctx);
        }
    }

    pub fn on_ready(&mut self, source: Source, ctx: &mut Ctx) {
        let State::Forked(worker) = &mut self.state else { return };
        if let Source::Output(stream) = source {
            return worker.child.read_output(stream, ctx);
        }
        let answer = match worker.hear(Some(self.generation.config.pm.drain_timeout), ctx) {
            Heard::Gone => return self.bury(ctx),
            Heard::Nothing | Heard::Handled | Heard::Booted | Heard::Release { .. } | Heard::Mute(_) => return,
            Heard::Adopt { .. } => Order::Adopted(Adoption::Refused),
            Heard::Fetch(_) => Order::Copies(Vec::new()),
            Heard::Status => {
                let unused =
                    Stats::new(ctx.now).snapshot(&self.generation, &Workers::default(), Detail::Basic, ctx.now);
                Order::Status(unused.into())
            }
        };
        worker.answer(&answer, ctx);
    }

    pub fn answer(&mut self, answer: &Order, ctx: &mut Ctx) {
        if let State::Forked(worker) = &mut self.state {
            worker.answer(answer, ctx);
        }
    }

    pub fn dismiss(&mut self, ctx: &mut Ctx) {
        if let State::Forked(worker) = &mut self.state {
            worker.kill(ExitReason::Reload, ctx);
            self.bury(ctx);
        }
        self.state = State::Dismissed;
    }

    pub fn bury(&mut self, ctx: &mut Ctx) {
        let State::Forked(worker) = &mut self.state else { return };
        worker.make_sure_of_end(ctx);
        for _ in 0..LAST_REPORTS {
            if matches!(worker.hear(None, ctx), Heard::Nothing | Heard::Gone) {
                break;
            }
        }
        worker.look_for_memory_kill(ctx);
        let failed = State::Failed(worker.why_it_failed());
        if let State::Forked(worker) = std::mem::replace(&mut self.state, failed) {
            worker.depart(ctx);
        }
    }
}
