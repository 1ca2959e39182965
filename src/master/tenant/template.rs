//! The process that tenants' managers are forked from. It holds one PHP as a start or reload found it on disk.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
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
    spare: Option<Ordered>,
}

/// The ways to a manager that has not been heard from. Without them it ends.
pub struct Ordered {
    pub channel: Watched<ToManager>,
    pub transcript: Transcript,
    /// Its place among the template's orders.
    pub lease: Lease,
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

    /// Has a manager forked. The template starts first if need be.
    pub fn order_fork(&mut self, label: &str, ctx: &mut Ctx) -> Result<Ordered, String> {
        if self.running.is_none() {
            self.running = Some(self.start(label, ctx)?);
        }
        let ordered = self.send_order(false, ctx).context(|| "cannot start a manager".into());
        ordered.map_err(|reason| self.failure(ctx).unwrap_or(reason))
    }

    fn send_order(&self, is_spare: bool, ctx: &Ctx) -> io::Result<Ordered> {
        let running = self.running.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        // Neither is waited for under this token.
        let token = Token::Template(self.id, Source::Channel);
        let ((channel, theirs), (transcript, writer)) = (ToManager::pair()?, Transcript::new(token, ctx)?);
        let manager = NewManager { channel: theirs.into(), output: OwnedFd::from(writer).into(), is_spare };
        running.channel.send(&ManagerOrder::Fork(manager))?;
        Ok(Ordered { channel: ctx.poller.add(channel, token), transcript, lease: self.forking.lease() })
    }

    /// A spare has started PHP before any tenant wakes, which is most of the wait for a first answer.
    pub fn keep_spare(&mut self, is_wanted: bool, ctx: &Ctx) {
        let can_fork = self.takes_orders() && self.ini_digest().is_some() && ctx.budget.has_room_for_comforts();
        let lacks_one = self.running.as_ref().is_some_and(|running| running.spare.is_none());
        let fresh = (is_wanted && lacks_one && can_fork).then(|| self.send_order(true, ctx).ok()).flatten();
        if let Some(running) = &mut self.running {
            running.spare = running.spare.take().or(fresh).filter(|_| is_wanted);
        }
    }

    pub fn take_spare(&mut self) -> Option<Ordered> {
        self.running.as_mut()?.spare.take()
    }

    fn start(&mut self, label: &str, ctx: &mut Ctx) -> Result<Running, String> {
        let (cannot, token) = (|| "cannot start a template".to_owned(), |source| Token::Template(self.id, source));
        let (mut transcript, writer) = Transcript::new(token(Source::Output(Stream::Stderr)), ctx).context(cannot)?;
        transcript.report_to(token(Source::Output(Stream::Stderr))).context(cannot)?;
        let (process, channel) = ctx.host.start_template(self.binary.as_ref(), writer.as_fd())?;
        // Closing the channel on an error ends the process.
        let channel = ctx.poller.add_for_input(channel, token(Source::Channel)).context(cannot)?;
        self.failure = None;
        Ok(Running { process, channel, transcript, label: label.into(), ini_digest: None, spare: None })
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
