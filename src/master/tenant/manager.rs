//! A tenant's manager process, and the forks that it has been told to make.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use crate::config::Level;
use crate::log::Logs;
use crate::log::line::Stream;
use crate::log::line::escape::Escape;
use crate::master::ctx::Ctx;
use crate::master::event::{Departed, Event, Expectation};
use crate::master::host::Target;
use crate::master::ids::{Owner, Source, TenantId, Token};
use crate::master::output::Output;
use crate::master::poller::Watched;
use crate::protocol::{ManagerOrder, ManagerReport, ManagerSpec, NoMessage, Spawn, ToManager, WorkerId};
use crate::sys::Context;
use crate::sys::child::Process;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;

const FORK_TIME: Duration = Duration::from_secs(5);
/// Bounds the descriptors in flight to one manager, and how long another pool's fork can have to wait.
const MAX_FORKING: usize = 16;
const MAX_LAST_WORDS: usize = 8;

pub struct Manager {
    pub process: Process,
    pub born: Moment,
    channel: Watched<ToManager>,
    output: Output,
    forking: VecDeque<(Owner, WorkerId)>,
    last_fork: Moment,
    last_words: VecDeque<String>,
}

impl Manager {
    pub fn start(tenant: TenantId, spec: ManagerSpec, ctx: &mut Ctx) -> Result<Self, String> {
        let (cannot, token) = (|| "cannot start a manager".to_owned(), |source| Token::Tenant(tenant, source));
        let output_token = token(Source::Output(Stream::Stderr));
        let (mut output, writer) = Output::new(&ctx.poller, output_token).context(cannot)?;
        output.report_to(output_token).context(cannot)?;
        let (process, channel) = ctx.host.start_manager(spec, writer.as_fd())?;
        // Closing the channel on an error ends the process.
        let channel = ctx.poller.add_for_input(channel, token(Source::Channel)).context(cannot)?;
        let (forking, last_words) = (VecDeque::new(), VecDeque::new());
        Ok(Self { process, born: ctx.now, channel, output, forking, last_fork: ctx.now, last_words })
    }

    pub fn receive(&self) -> Result<ManagerReport, NoMessage> {
        self.channel.receive()
    }

    pub fn takes_orders(&self) -> bool {
        self.forking.len() < MAX_FORKING
    }

    pub fn order_fork(&mut self, owner: Owner, spawn: Spawn, now: Moment) -> io::Result<()> {
        let worker = spawn.worker;
        self.channel.send(&ManagerOrder::Spawn(spawn))?;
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
        self.output.read(&mut ctx.scratch, &mut |line| log_line(line, label, &mut self.last_words, &mut ctx.logs));
    }

    /// Kills it, and gives the last lines that it printed.
    pub fn end(mut self, tenant: TenantId, label: &str, expectation: Expectation, ctx: &mut Ctx) -> Vec<String> {
        ctx.host.signal(self.process, Target::Process, Signal::SIGKILL);
        self.output.close(&mut ctx.scratch, &mut |line| log_line(line, label, &mut self.last_words, &mut ctx.logs));
        let (pid, born, left) = (self.process.pid, self.born, ctx.now);
        let name = format!("{label} manager {pid}");
        let was_killed = expectation == Expectation::Any;
        let departed = Departed { pid, name, tenant, owner: None, born, left, expectation, was_killed };
        ctx.events.push_back(Event::Departed(departed));
        self.last_words.into()
    }
}

fn log_line(line: &[u8], label: &str, last_words: &mut VecDeque<String>, logs: &mut Logs) {
    if line.trim_ascii().is_empty() {
        return;
    }
    let text = String::from_utf8_lossy(line).into_owned();
    logs.say(Level::Warning, format!("{label} {text}"));
    if last_words.len() == MAX_LAST_WORDS {
        last_words.pop_front();
    }
    last_words.push_back(Escape::Text.apply(&text));
}
