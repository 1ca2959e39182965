//! A worker: the one request loop behind every kind of pool.
//!
//! The loop is pulled, not pushed: whatever runs the requests calls [`Worker::next_job`], because a resident script
//! has to stay on the stack between them.

pub mod cgi;
mod copies;
mod exchange;
pub mod fastcgi;
mod intake;
mod record;
mod relay;
pub mod script;
mod signal_thread;
mod tasks;
mod warmup;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use jiff::tz::TimeZone;

pub use self::exchange::{Exchange, Unread};
use self::intake::Direct;
use self::record::Recorder;
use self::signal_thread::SignalThread;
use self::warmup::Warmup;
use crate::config::{Kind, Level, Pool};
use crate::log::line::{FLUSH_MARK, Frame};
use crate::protocol::scoreboard::Scoreboard;
use crate::protocol::{Admission, Assignment, Attachment, Duty, Order, Payload, Report, WorkerId, WorkerLink, journal};
use crate::status::{ExitReason, PhpHeaders, PoolSnapshot, Route, table};
use crate::sys::group::RequestGroup;
use crate::sys::memory::{Gauge, Shared};
use crate::sys::time::Moment;
use crate::sys::{self, Context, worker_signal};

/// No subprocess can be started in less time, so lighter requests are spared the system calls that look for one.
const SHORTEST_SPAWN: Duration = Duration::from_micros(40);
/// Time enough to send a reply and read the next request.
const BACK_TO_BACK: Duration = Duration::from_micros(50);

/// Reads the running script's stack from another thread: up to so many frames, and whether it could read them all.
pub type Tracer = fn(usize) -> (Vec<Frame>, bool);

/// What runs a pool's requests.
pub trait Engine {
    /// Serves until [`Worker::next_job`] gives nothing more. An error says why the worker could not go on.
    fn run(&mut self, worker: &mut Worker) -> Result<(), String>;

    /// What it adds to the environment of a pool's workers.
    fn variables(&self, _: &Pool) -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }

    fn tracer(&self) -> Option<Tracer> {
        None
    }

    /// Called after the last reply, before the worker exits.
    fn shut_down(&mut self) {}
}

/// What a worker takes over from its manager.
pub struct Inheritance {
    pub title: String,
    pub zone: TimeZone,
    pub headers: PhpHeaders,
    /// Holds the number by which ready sets know their listener.
    pub reserved_fd: Option<OwnedFd>,
    /// Whether the manager has set the environment and the directory already.
    pub settled: bool,
}

pub enum Job {
    /// It is in [`Worker::exchange`].
    Request,
    Task(Payload),
}

pub struct Worker {
    pub pool: Pool,
    pub exchange: Exchange,
    pub log_limit: Option<usize>,
    /// What a script's forked copy of the worker exits with.
    pub exit_code: u8,
    /// Called once, when the worker next finds no job waiting.
    pub before_sleep: Option<fn()>,
    pub journal: Option<journal::Writer>,
    /// Whether its opcache was filled from an earlier one's journal.
    pub is_refilled: bool,
    /// That journal and the time to stop, if filling the cache is all that this process is for.
    pub refill: Option<(File, Moment)>,
    warmup: Warmup,
    id: WorkerId,
    link: &'static WorkerLink,
    scoreboard: &'static Scoreboard,
    /// See [`Inheritance::reserved_fd`].
    reserved_fd: Option<&'static OwnedFd>,
    direct: Option<Direct>,
    recorder: Recorder,
    headers: PhpHeaders,
    gauge: Option<Gauge>,
    group: RequestGroup,
    requests_left: Option<u64>,
    booted: bool,
    in_job: bool,
    is_job_counted: bool,
    has_tasks: bool,
    leaving: Option<ExitReason>,
    has_taken_leave: bool,
}

/// The life of a worker, from the fork on. Returns its exit code.
pub fn main(channel: OwnedFd, inheritance: Inheritance, engine: &mut dyn Engine) -> u8 {
    let link: &'static WorkerLink = Box::leak(Box::new(WorkerLink::blocking(channel)));
    let outcome = Worker::new(link, inheritance, engine).and_then(|mut worker| {
        let outcome = engine.run(&mut worker);
        if outcome.is_ok() {
            worker.take_leave();
            worker.linger();
        } else {
            worker.fail();
        }
        if outcome.is_ok() && worker.pool.kind == Kind::Php && worker.scoreboard.requests.load(SeqCst) == 0 {
            // It has nothing to flush, and PHP's shutdown would copy most of the pages that it shares.
            sys::process::exit(0);
        }
        outcome
    });
    let Err(text) = outcome else {
        engine.shut_down();
        return 0;
    };
    let _ = link.send(&Report::Log { level: Level::Error, text });
    sys::process::FAILED
}

impl Worker {
    fn new(link: &'static WorkerLink, inheritance: Inheritance, engine: &dyn Engine) -> Result<Self, String> {
        let Order::Assign(assignment) = link.receive().context(|| "cannot read the assignment".into())? else {
            return Err("the first order is no assignment".into());
        };
        let Assignment {
            worker: id,
            pool,
            max_requests,
            log_format,
            log_limit,
            scoreboard,
            access_log,
            journal,
            is_refilled,
            duty,
        } = *assignment;
        let (warmup, refill) = match duty {
            Duty::Refill { journal, until } => (
                Warmup::default(),
                Some((journal.into_owned().context(|| "cannot read the journal".into())?.into(), until)),
            ),
            Duty::Serve => (Warmup::default(), None),
            Duty::WarmUpAndServe => (Warmup::new(&pool.warmup.urls, false), None),
            Duty::ProveAndServe => (Warmup::new(&pool.warmup.urls, true), None),
        };
        let role = if refill.is_some() { "filling the opcache of" } else { "pool" };
        sys::title::set(&format!("{}: {role} {}", inheritance.title, pool.name));
        if !inheritance.settled {
            crate::rights::settle(pool.chdir.as_deref(), pool.clear_env, &pool.env)?;
        }
        engine.variables(&pool).into_iter().for_each(|(name, value)| sys::environment::set(name, value));

        let reserved_fd = inheritance.reserved_fd.map(|fd| &*Box::leak(Box::new(fd)));
        if let Some(fd) = reserved_fd.filter(|_| pool.listen.is_some()) {
            copies::make_room(fd);
        }
        let equip = || {
            let scoreboard = Shared::<Scoreboard>::map(scoreboard.into_owned()?)?.leak();
            SignalThread::new(link, scoreboard, reserved_fd, engine.tracer(), &pool).start()?;
            io::Result::Ok((scoreboard, access_log.map(Attachment::into_owned).transpose()?))
        };
        let (scoreboard, access_log) = equip().context(|| "cannot set up the worker".into())?;
        Ok(Self {
            exchange: Exchange::new(scoreboard, pool.stall_timeout),
            recorder: Recorder::new(&pool, access_log, inheritance.zone, log_format)?,
            headers: inheritance.headers,
            gauge: None,
            group: RequestGroup::enter(),
            requests_left: max_requests,
            booted: false,
            in_job: false,
            is_job_counted: false,
            has_tasks: false,
            leaving: None,
            has_taken_leave: false,
            pool,
            log_limit,
            exit_code: 0,
            before_sleep: None,
            journal: journal.and_then(|journal| journal.into_owned().ok()).map(journal::Writer::new),
            is_refilled,
            refill,
            warmup,
            id,
            link,
            scoreboard,
            reserved_fd,
            direct: None,
        })
    }

    /// Ends the last job and waits for another. `None` means that the worker should exit.
    pub fn next_job(&mut self) -> Option<Job> {
        self.end_job();
        if !self.booted && self.next_warmup_request() {
            return Some(Job::Request);
        }
        if !std::mem::replace(&mut self.booted, true) {
            self.leave_subprocesses();
            if let Err(error) = self.await_admission() {
                self.log(Level::Error, format!("cannot take up its work: {}", sys::describe(&error)));
                self.has_taken_leave = true;
                self.leaving = Some(ExitReason::Ended);
            }
        }
        loop {
            let Some((job, since)) = self.take_job() else {
                self.take_leave();
                return None;
            };
            self.begin_job(&job, since);
            let route = matches!(job, Job::Request).then(|| Route::of(&self.exchange.params, &self.pool.status, false));
            match route.flatten() {
                Some(route) => self.serve_status(route),
                None => return Some(job),
            }
            self.end_job();
        }
    }

    fn await_admission(&mut self) -> io::Result<()> {
        let Some(Order::Admit(Admission { gauge, direct })) = self.ask(&Report::Ready) else {
            return Err(io::ErrorKind::ConnectionAborted.into());
        };
        self.gauge = gauge.and_then(|gauge| Some(Gauge(gauge.into_owned().ok()?.into())));
        self.direct = self.reserved_fd.zip(direct).map(|(fd, path)| Direct::new(fd, path)).transpose()?;
        Ok(())
    }

    fn begin_job(&mut self, job: &Job, since: Option<Moment>) {
        (self.in_job, self.is_job_counted) = (true, false);
        if let Job::Task(payload) = job {
            self.exchange.describe_task(payload.length());
        }
        self.recorder.begin(self.scoreboard, &self.exchange, since);
    }

    /// Lets what the work so far has started outlive this worker. A FastCGI program belongs to it, and stays.
    fn leave_subprocesses(&mut self) {
        if !matches!(self.pool.kind, Kind::Fastcgi { .. }) {
            self.group.leave_if_used();
        }
    }

    fn end_job(&mut self) {
        if worker_signal::is_forked_child() {
            // The request and the connection are its parent's.
            sys::process::exit(self.exit_code);
        }
        if !std::mem::take(&mut self.in_job) {
            return;
        }
        self.seal_request();
        // The last write can give the core to the client, and that is no part of the request's time.
        let now = Moment::now();
        self.recorder.end(self.scoreboard, &self.exchange, now);
        self.exchange.end_reply();
        self.scoreboard.end(now);
        self.recorder.send_access_line();
        if now - self.started() >= SHORTEST_SPAWN {
            self.leave_subprocesses();
        }
        if self.pool.output.catch {
            self.end_captured_line();
        }
        if std::mem::take(&mut self.has_tasks) {
            self.tell(&Report::ForgetTasks);
        }
        self.count_job();
    }

    /// Decides whether this job is the worker's last.
    fn count_job(&mut self) {
        if std::mem::replace(&mut self.is_job_counted, true) {
            return;
        }
        self.requests_left = self.requests_left.map(|left| left.saturating_sub(1));
        if self.requests_left == Some(0) {
            self.leaving = Some(ExitReason::MaxRequests);
        } else if let Some(limit) = self.pool.pm.max_memory
            && let Some(used) = self.gauge.as_ref().and_then(Gauge::read).filter(|&used| used > limit)
        {
            let (used, limit) = (table::size(used), table::size(limit));
            self.log(Level::Notice, format!("uses {used}, more than pm.max_memory ({limit}), and is replaced"));
            self.leaving = Some(ExitReason::MaxMemory);
        }
    }

    /// From here on no timeout can end the worker under the connection's next request.
    fn seal_request(&self) {
        if !self.scoreboard.request.seal() {
            signal_thread::wait_to_be_killed();
        }
    }

    /// Keeps an unfinished line on stderr from joining the next request's first.
    fn end_captured_line(&self) {
        if sys::fd::has_unread(io::stderr()) || self.scoreboard.line_open.load(SeqCst) != 0 {
            let _ = io::stderr().write_all(FLUSH_MARK);
        }
    }

    /// Completes the reply and frees the connection, while the job goes on. False if that was done before.
    pub fn finish_early(&mut self) -> bool {
        if worker_signal::is_forked_child() || self.is_warming_up() {
            return self.is_warming_up();
        }
        let open = self.exchange.is_open();
        self.seal_request();
        self.scoreboard.mark_finishing();
        self.exchange.end_reply();
        self.scoreboard.outcome.store(self.exchange.status.unwrap_or(200).into(), SeqCst);
        self.give_up_connection();
        self.scoreboard.request.unseal();
        open
    }

    /// The main script has returned. What follows escapes the slowlog, as in php-fpm.
    pub fn mark_finishing(&self) {
        if !worker_signal::is_forked_child() && !self.is_warming_up() {
            self.scoreboard.mark_finishing();
        }
    }

    /// For a script that goes on between its jobs, and may never ask for another. If this was its last, the master
    /// starts the time that a retiring worker has.
    pub fn finish_between_jobs(&mut self) {
        if self.is_warming_up() {
            return;
        }
        self.finish_early();
        self.count_job();
        if let Some(reason) = self.leaving {
            self.tell(&Report::Retiring(reason));
        }
    }

    /// Whether it will take no other job.
    pub fn is_leaving(&self) -> bool {
        self.leaving.is_some() || self.scoreboard.must_retire()
    }

    /// The job may have started subprocesses that the worker cannot tell of.
    pub fn suspect_subprocesses(&mut self) {
        self.group.suspect_use();
    }

    pub fn leave_after_job(&mut self) {
        self.leaving = Some(ExitReason::Ended);
    }

    /// Ends the last job and says that no other will follow. The master then allows only a short time for the exit.
    pub fn take_leave(&mut self) {
        self.end_job();
        self.abort_warmup();
        self.give_up_all_connections();
        if self.booted {
            // What still runs is not the last user's.
            self.exchange.params.clear();
        }
        if self.booted && !std::mem::replace(&mut self.has_taken_leave, true) {
            let reason = *self.leaving.get_or_insert(ExitReason::Ended);
            self.tell(&Report::Leaving(reason));
        }
    }

    /// Waits for its turn to exit, of which an order usually tells.
    fn linger(&self) {
        while self.scoreboard.lingers.load(SeqCst) != 0 {
            if wait_readable(self.link, Some(Duration::from_secs(1))) && self.link.receive().is_err() {
                break;
            }
        }
    }

    fn fail(&mut self) {
        self.exchange.fail();
        self.end_job();
        self.give_up_connection();
    }

    fn serve_status(&mut self, route: Route) {
        let Some(status) = self.status() else { return self.exchange.fail() };
        let page = route.render(&self.exchange.params, &self.pool.status, &status, &self.headers, self.recorder.zone());
        self.exchange.relay_output(&page.bytes);
    }

    pub fn status(&self) -> Option<Box<PoolSnapshot>> {
        if let Order::Status(status) = self.ask(&Report::Status)? { Some(status) } else { None }
    }

    pub fn has_booted(&self) -> bool {
        self.booted
    }

    /// Whether the current job has closely followed the last.
    pub fn is_back_to_back(&self) -> bool {
        self.booted && self.started() - Moment(self.scoreboard.ended.load(SeqCst)) < BACK_TO_BACK
    }

    /// When the current job began.
    pub fn started(&self) -> Moment {
        self.recorder.started()
    }

    pub fn log(&self, level: Level, text: String) {
        self.tell(&Report::Log { level, text });
    }

    /// A failure means that the master has gone, which the next wait for an order finds out.
    pub fn tell(&self, report: &Report) {
        if !worker_signal::is_forked_child() {
            let _ = self.link.send(report);
        }
    }

    fn ask(&self, report: &Report) -> Option<Order> {
        // The answer could go to either of a parent and its forked child.
        if worker_signal::is_forked_child() {
            return None;
        }
        self.link.send(report).ok()?;
        self.link.receive().ok()
    }
}

fn wait_readable(fd: impl AsFd, timeout: Option<Duration>) -> bool {
    sys::fd::wait(fd, sys::fd::PollFlags::POLLIN, timeout)
}
