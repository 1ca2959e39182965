//! The process that tenants' managers are forked from. It holds one PHP as a start or reload found it on disk.

use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use super::transcript::Transcript;
use crate::config::{Level, PhpBinary};
use crate::log::line::Stream;
use crate::master::budget::{Lease, Tally};
use crate::master::ctx::{Ctx, MESSAGES_PER_TURN};
use crate::master::host::Target;
use crate::master::ids::{Source, TemplateId, Token};
use crate::master::poller::Watched;
use crate::protocol::{ManagerOrder, ManagerReport, NewManager, NoMessage, ToManager, preload};
use crate::sys::child::Process;
use crate::sys::process::Program;
use crate::sys::signal::Signal;
use crate::sys::{Context, fd};

/// Far fewer than its channel holds.
const MAX_FORKING: usize = 16;

pub struct Template {
    pub id: TemplateId,
    /// `None` for the pools that run no PHP.
    pub binary: Option<PhpBinary>,
    /// Its tenants.
    pub users: Tally,
    /// False once a reload of all pools has replaced it.
    pub is_current: bool,
    /// Kept open, so that one that has to be started again is of the same PHP.
    _program: Option<Rc<Program>>,
    running: Option<Running>,
    forking: Tally,
    /// Why the last process ended before it had loaded PHP.
    failure: Option<String>,
}

struct Running {
    process: Process,
    channel: Watched<ToManager>,
    transcript: Transcript,
    /// That of the tenant that it was started for.
    label: String,
    /// Known once it has loaded PHP.
    ini_digest: Option<u64>,
}

impl Template {
    pub fn new(id: TemplateId, binary: Option<PhpBinary>, program: Option<Rc<Program>>) -> Self {
        let (users, running, forking, failure) = Default::default();
        Self { id, binary, users, is_current: true, _program: program, running, forking, failure }
    }

    pub fn process(&self) -> Option<Process> {
        self.running.as_ref().map(|running| running.process)
    }

    /// See `PhpFacts::ini_digest`.
    pub fn ini_digest(&self) -> Option<u64> {
        self.running.as_ref()?.ini_digest
    }

    pub fn takes_orders(&self) -> bool {
        self.forking.count() < MAX_FORKING
    }

    /// It starts first if need be. The lease is to be held until the manager has been heard from.
    pub fn order_fork(&mut self, manager: NewManager, label: &str, ctx: &mut Ctx) -> Result<Lease, String> {
        let running = match self.running.take() {
            Some(running) => running,
            None => self.start(label, ctx)?,
        };
        let sent = self.running.insert(running).channel.send(&ManagerOrder::Fork(manager));
        if let Err(reason) = sent.context(|| "cannot start a manager".into()) {
            return Err(self.failure(ctx).unwrap_or(reason));
        }
        Ok(self.forking.lease())
    }

    fn start(&mut self, label: &str, ctx: &mut Ctx) -> Result<Running, String> {
        let (cannot, token) = (|| "cannot start a template".to_owned(), |source| Token::Template(self.id, source));
        let (transcript, writer) = Transcript::new(token(Source::Output(Stream::Stderr)), ctx).context(cannot)?;
        let (process, channel) = ctx.host.start_template(self.binary.as_ref(), writer.as_fd())?;
        // Closing the channel on an error ends the process.
        let channel = ctx.poller.add_for_input(channel, token(Source::Channel)).context(cannot)?;
        self.failure = None;
        Ok(Running { process, channel, transcript, label: label.into(), ini_digest: None })
    }

    /// Gives the managers that have exited.
    pub fn on_ready(&mut self, source: Source, ctx: &mut Ctx) -> Vec<(i32, ExitStatus)> {
        let mut exits = Vec::new();
        let Some(running) = &mut self.running else { return exits };
        if let Source::Output(_) = source {
            running.transcript.read(&running.label, ctx);
            return exits;
        }
        for _ in 0..MESSAGES_PER_TURN {
            match running.channel.receive() {
                Ok(ManagerReport::Loaded { ini_digest }) => running.ini_digest = Some(ini_digest),
                Ok(ManagerReport::Exited { pid, status, .. }) => exits.push((pid, ExitStatus::from_raw(status))),
                Err(NoMessage::NotYet) => break,
                _ => {
                    self.lose(ctx);
                    break;
                }
            }
        }
        exits
    }

    /// Why it could not load PHP, for a tenant whose manager never came.
    pub fn failure(&mut self, ctx: &mut Ctx) -> Option<String> {
        let has_hung_up = |running: &Running| fd::wait(&running.channel, fd::PollFlags::empty(), Some(Duration::ZERO));
        if self.running.as_ref().is_some_and(has_hung_up) {
            self.lose(ctx);
        }
        self.failure.clone()
    }

    /// Its managers go on, and the next that is wanted starts another.
    pub fn lose(&mut self, ctx: &mut Ctx) {
        let had_loaded = self.ini_digest().is_some();
        let last_words = self.end(ctx);
        if had_loaded {
            ctx.complain(
                Level::Warning,
                "a template has ended, so the next manager starts from what is on disk by then",
            );
        } else if last_words.iter().any(|line| preload::is_stock_banner(line)) {
            self.failure = Some(preload::LEFT_OUT.into());
        } else if !last_words.is_empty() {
            self.failure = Some(format!("PHP failed to start: {}", last_words.join("; ")));
        }
    }

    /// Kills it, and gives the last lines that it printed.
    pub fn end(&mut self, ctx: &mut Ctx) -> Vec<String> {
        let Some(Running { process, transcript, label, .. }) = self.running.take() else { return Vec::new() };
        ctx.host.signal(process, Target::Process, Signal::SIGKILL);
        transcript.close(&label, ctx)
    }
}
