//! A tenant's manager process, and the forks that it has been told to make.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use super::template::Ordered;
use super::transcript::Transcript;
use crate::log::line::Stream;
use crate::master::budget::Lease;
use crate::master::ctx::Ctx;
use crate::master::event::{Departed, Event, Expectation};
use crate::master::host::Target;
use crate::master::ids::{Owner, Source, TenantId, Token};
use crate::master::poller::Watched;
use crate::protocol::{ManagerOrder, ManagerReport, ManagerSpec, NoMessage, Spawn, ToManager, WorkerId};
use crate::sys::child::Process;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;

const FORK_TIME: Duration = Duration::from_secs(5);
/// Bounds the descriptors in flight to one manager, and how long another pool's fork can have to wait.
const MAX_FORKING: usize = 16;

pub struct Manager {
    pub born: Moment,
    /// What it and its caches hold, in bytes, as it last said.
    pub weight: u64,
    body: Body,
    channel: Watched<ToManager>,
    transcript: Transcript,
    forking: VecDeque<(Owner, WorkerId)>,
    last_fork: Moment,
}

enum Body {
    /// Its template has yet to fork it.
    Ordered(#[expect(dead_code, reason = "holding it is what counts")] Lease),
    Forked(Process),
}

impl Manager {
    pub fn new(
        tenant: TenantId,
        Ordered { mut channel, mut transcript, lease }: Ordered,
        ctx: &Ctx,
    ) -> io::Result<Self> {
        transcript.report_to(Token::Tenant(tenant, Source::Output(Stream::Stderr)))?;
        channel.redirect(Token::Tenant(tenant, Source::Channel))?;
        let body = Body::Ordered(lease);
        Ok(Self { born: ctx.now, weight: 0, body, channel, transcript, forking: VecDeque::new(), last_fork: ctx.now })
    }

    pub fn process(&self) -> Option<Process> {
        if let Body::Forked(process) = self.body { Some(process) } else { None }
    }

    /// Only now is it told its tenant, so one that cannot be signalled yet ends by itself when its channel does.
    pub fn on_born(&mut self, process: Process, spec: &ManagerSpec) -> io::Result<()> {
        self.body = Body::Forked(process);
        self.channel.send(&ManagerOrder::Manage(spec.clone().into()))
    }

    pub fn receive(&self) -> Result<ManagerReport, NoMessage> {
        self.channel.receive()
    }

    pub fn takes_orders(&self) -> bool {
        self.forking.len() < MAX_FORKING
    }

    pub fn order_fork(&mut self, owner: Owner, spawn: Spawn, now: Moment) -> io::Result<()> {
        let worker = spawn.worker;
        // To a manager that has just died, the order is as good as sent. Its pools must not count that as a failed start.
        if let Err(error) = self.channel.send(&ManagerOrder::Spawn(spawn))
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            return Err(error);
        }
        if self.forking.is_empty() {
            self.last_fork = now;
        }
        self.forking.push_back((owner, worker));
        Ok(())
    }

    /// Who ordered this worker, if it is the one that was to be forked next.
    pub fn end_fork(&mut self, worker: WorkerId, now: Moment) -> Option<Owner> {
        self.last_fork = now;
        self.forking.pop_front_if(|(_, next)| *next == worker).map(|(owner, _)| owner)
    }

    pub fn fork_deadline(&self) -> Option<Moment> {
        (!self.forking.is_empty()).then(|| self.last_fork + FORK_TIME)
    }

    pub fn read_output(&mut self, label: &str, ctx: &mut Ctx) {
        self.transcript.read(label, ctx);
    }

    /// Kills it, and gives the last lines that it printed.
    pub fn end(
        self,
        tenant: TenantId,
        label: &str,
        expectation: Expectation,
        is_explained: bool,
        ctx: &mut Ctx,
    ) -> Vec<String> {
        if let Some(process @ Process { pid, .. }) = self.process() {
            ctx.host.signal(process, Target::Process, Signal::SIGKILL);
            ctx.events.push_back(Event::Departed(Departed {
                pid,
                name: format!("{label} manager {pid}"),
                tenant,
                owner: None,
                born: self.born,
                left: ctx.now,
                expectation,
                was_killed: expectation == Expectation::Any,
                is_explained,
                cpu_counted: Duration::ZERO,
            }));
        }
        self.transcript.close(label, ctx)
    }
}
