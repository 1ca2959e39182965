//! A worker's process and the ways to it: its channel, its scoreboard, its output and signals.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, SystemTime};

use super::scaling;
use crate::config::Kind;
use crate::log::Logs;
use crate::log::line::{Origin, Stream};
use crate::master::budget::Lease;
use crate::master::ctx::Ctx;
use crate::master::generation::Generation;
use crate::master::host::Target;
use crate::master::ids::{Owner, Source};
use crate::master::output::Output;
use crate::master::poller::Watched;
use crate::master::tenant::Tenant;
use crate::protocol::scoreboard::Scoreboard;
use crate::protocol::{Assignment, Duty, Order, Spawn, ToWorker, WorkerId};
use crate::sys::child::{Process, Usage};
use crate::sys::memory::Shared;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;
use crate::sys::worker_signal;

/// One hungry request must not keep a pool small for long.
const PEAK_TIME: Duration = Duration::from_secs(5);
const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

pub struct Child {
    pub id: WorkerId,
    pub generation: Rc<Generation>,
    pub born: Moment,
    pub scoreboard: Shared<Scoreboard>,
    pub channel: Watched<ToWorker>,
    pub owner: Owner,
    /// `None` until its manager has reported the fork.
    pub process: Option<Process>,
    /// Whether it is in its pool's cgroup, or on its way there.
    pub is_in_group: bool,
    /// Such a one does not count as a worker.
    pub is_refill: bool,
    /// One for each of `STREAMS`, if they are captured.
    outputs: Vec<Output>,
    cpu_time: Cell<Duration>,
    /// The least private memory that it has been seen with, and the most of late, with the time of that.
    least_memory: Cell<Option<u64>>,
    peak_memory: Cell<(u64, Moment)>,
    _lease: Option<Lease>,
}

impl Child {
    /// How many of the master's descriptors one takes.
    pub fn descriptors(config: &crate::config::Pool) -> usize {
        if config.output.catch { 1 + STREAMS.len() } else { 1 }
    }

    pub fn fork(
        owner: Owner,
        generation: &Rc<Generation>,
        position: usize,
        duty: Duty,
        tenant: &mut Tenant,
        ctx: &mut Ctx,
    ) -> io::Result<Self> {
        let (id, config) = (ctx.new_worker_id(), &generation.config);
        let ((channel, their_channel), (scoreboard, scoreboard_fd)) = (ToWorker::pair()?, Shared::create()?);
        let is_refill = matches!(duty, Duty::Refill { .. });
        let _lease = (!is_refill).then(|| ctx.budget.old_and_new_workers.lease());
        channel.send(&Order::Assign(Box::new(Assignment {
            worker: id,
            pool: config.clone(),
            max_requests: scaling::request_limit(&config.pm, position),
            log_format: generation.log_format,
            log_limit: generation.log_limit,
            scoreboard: scoreboard_fd.into(),
            access_log: generation.access_feed(ctx)?,
            journal: generation.journal(ctx),
            is_refilled: generation.runtime.is_refilled.get(),
            duty,
        })))?;
        let (mut outputs, mut writers) = (Vec::new(), Vec::new());
        for stream in STREAMS.into_iter().filter(|_| config.output.catch) {
            let (output, writer) = Output::new(&ctx.poller, owner.token(id, Source::Output(stream)))?;
            outputs.push(output);
            writers.push(std::os::fd::OwnedFd::from(writer).into());
        }
        let spawn = Spawn { worker: id, channel: their_channel.into(), output: writers.try_into().ok() };
        tenant.order_fork(owner, spawn, ctx.now)?;
        let (generation, channel) = (generation.clone(), ctx.poller.add(channel, owner.token(id, Source::Channel)));
        Ok(Self {
            id,
            generation,
            born: ctx.now,
            scoreboard,
            channel,
            owner,
            process: None,
            is_in_group: false,
            outputs,
            is_refill,
            cpu_time: Cell::default(),
            least_memory: Cell::default(),
            peak_memory: Cell::default(),
            _lease,
        })
    }

    pub fn pid(&self) -> i32 {
        self.process.map_or(0, |process| process.pid)
    }

    /// As it was last read. It includes subprocesses, and never goes back.
    pub fn cpu_time(&self) -> Duration {
        self.cpu_time.get()
    }

    pub fn read_cpu_time(&self) {
        let Some((process, own)) = self.process.and_then(|process| Some((process, process.cpu_time()?))) else {
            return;
        };
        let has_program = matches!(self.generation.config.kind, Kind::Fastcgi { .. });
        let of_program = if has_program { process.cpu_time_of_children() } else { Duration::ZERO };
        self.cpu_time.update(|earlier| earlier.max(own + of_program));
    }

    pub fn inspect(&self, ctx: &Ctx) -> Usage {
        let usage = self.process.map(|process| ctx.host.inspect(process)).unwrap_or_default();
        self.least_memory.update(|least| Some(least.unwrap_or(u64::MAX).min(usage.private_bytes)));
        // A script's own peak may have fallen between two inspections.
        let (of_script, ended) = (&self.scoreboard.last_memory, Moment(self.scoreboard.ended.load(Relaxed)));
        for (bytes, when) in [(of_script.load(Relaxed), ended.min(ctx.now)), (usage.private_bytes, ctx.now)] {
            if bytes >= self.recent_peak(ctx.now) {
                self.peak_memory.set((bytes, when));
            }
        }
        usage
    }

    pub fn least_memory(&self) -> u64 {
        self.least_memory.get().unwrap_or(0)
    }

    /// 0 if it has not been inspected of late.
    pub fn recent_peak(&self, now: Moment) -> u64 {
        let (bytes, when) = self.peak_memory.get();
        if now - when < PEAK_TIME { bytes } else { 0 }
    }

    /// Nothing is read before the pid is known, since log lines name it.
    pub fn report_to(&mut self, owner: Owner) -> io::Result<()> {
        self.owner = owner;
        for (output, stream) in self.outputs.iter_mut().zip(STREAMS) {
            output.report_to(owner.token(self.id, Source::Output(stream)))?;
        }
        self.channel.redirect(owner.token(self.id, Source::Channel))
    }

    pub fn signal(&self, target: Target, signal: Signal, ctx: &mut Ctx) {
        if let Some(process) = self.process {
            ctx.host.signal(process, target, signal);
        }
    }

    /// Has the signal thread look at the orders in the scoreboard.
    pub fn call_attention(&self, ctx: &mut Ctx) {
        let thread = self.scoreboard.signal_thread.load(Relaxed) as i32;
        self.signal(Target::Thread(thread), worker_signal::ATTENTION, ctx);
    }

    /// As php-fpm describes a request in its warnings.
    pub fn describe_request(&self) -> String {
        let (name, pid) = (&self.generation.config.name, self.pid());
        let (script, method) = (self.scoreboard.script.lossy(), self.scoreboard.method.lossy());
        let line = String::from_utf8_lossy(&self.scoreboard.request_line()).into_owned();
        format!("[pool {name}] child {pid}, script '{script}' (request: \"{method} {line}\")")
    }

    pub fn read_output(&mut self, stream: Stream, ctx: &mut Ctx) {
        let pid = self.pid();
        let Some(output) = self.outputs.get_mut(usize::from(stream == Stream::Stderr)) else { return };
        // A worker ends its line after a request only if the pipe holds something or this is set.
        let mark_line = |is_open: bool| {
            if stream == Stream::Stderr {
                self.scoreboard.line_open.store(is_open.into(), SeqCst);
            }
        };
        mark_line(true);
        output.read(&mut ctx.scratch, &mut capture(&self.generation, pid, stream, &mut ctx.logs));
        mark_line(output.has_open_line());
    }

    pub fn close_outputs(&mut self, ctx: &mut Ctx) {
        let pid = self.pid();
        for (output, stream) in self.outputs.iter_mut().zip(STREAMS) {
            output.close(&mut ctx.scratch, &mut capture(&self.generation, pid, stream, &mut ctx.logs));
        }
    }
}

fn capture(generation: &Generation, pid: i32, stream: Stream, logs: &mut Logs) -> impl FnMut(&[u8]) {
    let (config, now) = (&generation.config, SystemTime::now());
    let origin = Origin { pool: &config.name, pid, stream, decorate: config.output.decorate };
    move |line| logs.capture(generation.logs.output.as_ref(), now, &origin, line)
}
