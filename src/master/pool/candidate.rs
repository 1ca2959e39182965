//! A generation on trial, which must show that a worker can start with it. It has no listener, queue or connection.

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
use crate::protocol::{Adoption, Attachment, Order, WorkerId};
use crate::status::ExitReason;
use crate::sys;
use crate::sys::child::Process;
use crate::sys::time::Moment;

pub struct Candidate {
    pub generation: Rc<Generation>,
    state: State,
}

enum State {
    AwaitingManager,
    Forked(Box<Worker>),
    Failed(String),
}

impl Candidate {
    pub fn new(generation: Rc<Generation>) -> Self {
        Self { generation, state: State::AwaitingManager }
    }

    fn worker(&self) -> Option<&Worker> {
        if let State::Forked(worker) = &self.state { Some(worker) } else { None }
    }

    pub fn worker_id(&self) -> Option<WorkerId> {
        self.worker().map(|worker| worker.child.id)
    }

    pub fn child(&self) -> Option<&Child> {
        self.worker().map(|worker| &worker.child)
    }

    pub fn is_proven(&self) -> bool {
        self.worker().is_some_and(|worker| worker.life() == Life::Booted)
    }

    pub fn failure(&self) -> Option<String> {
        let State::Failed(reason) = &self.state else { return None };
        Some(format!("[pool {}] {reason}", self.generation.config.name))
    }

    /// The worker that has booted, for the pool that takes the generation on.
    pub fn into_worker(self) -> Option<Worker> {
        if let State::Forked(worker) = self.state { Some(*worker) } else { None }
    }

    /// Forks its worker once that can be done, and gives the next deadline.
    pub fn settle(&mut self, tenant: &mut Tenant, ctx: &mut Ctx) -> Option<Moment> {
        match &mut self.state {
            State::AwaitingManager if tenant.takes_orders() => {
                self.state = match Child::fork(Owner::Trial, &self.generation, 0, tenant, ctx) {
                    Ok(child) => State::Forked(Worker::new(child, 0, ctx).into()),
                    Err(error) => State::Failed(format!("cannot start a worker: {}", sys::describe(&error))),
                };
            }
            State::Forked(worker) => {
                if worker.keep_deadlines(false, ctx).is_given_up {
                    self.bury(ctx);
                }
            }
            State::AwaitingManager | State::Failed(_) => {}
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
            Heard::Fetch(_) => Order::Copy(Attachment::default()),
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

    pub fn dismiss(mut self, ctx: &mut Ctx) {
        if let State::Forked(worker) = &mut self.state {
            worker.kill(ExitReason::Reload, ctx);
            self.bury(ctx);
        }
    }

    pub fn bury(&mut self, ctx: &mut Ctx) {
        let State::Forked(worker) = &mut self.state else { return };
        worker.make_sure_of_end(ctx);
        for _ in 0..LAST_REPORTS {
            if matches!(worker.hear(None, ctx), Heard::Nothing | Heard::Gone) {
                break;
            }
        }
        let failed = State::Failed(worker.why_it_failed());
        if let State::Forked(worker) = std::mem::replace(&mut self.state, failed) {
            worker.depart(ctx);
        }
    }
}
