//! A worker's second thread, which acts on signals while the script runs on, and its last words in a crash.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use nix::sys::signal::kill;
use nix::unistd::{Pid, getpid, getppid};

use super::Tracer;
use crate::config::Pool;
use crate::fastcgi::Failure;
use crate::protocol::scoreboard::{Reply, Scoreboard};
use crate::protocol::{EXIT_TIME, Frames, Report, WorkerLink};
use crate::status::Stage;
use crate::sys::fd::{self, PollFlags};
use crate::sys::published::Published;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;
use crate::sys::{crash, group, process, socket, worker_signal};

static SCOREBOARD: OnceLock<&Scoreboard> = OnceLock::new();

/// How long after its manager's death the master's own may show.
const MASTER_DEATH_LAG: Duration = Duration::from_millis(200);
/// How often a worker without a master looks at its own deadlines.
const ORPHAN_INTERVAL: Duration = Duration::from_millis(100);
const SEALED_PATIENCE: Duration = Duration::from_millis(500);

pub struct SignalThread {
    link: &'static WorkerLink,
    scoreboard: &'static Scoreboard,
    listener: Option<&'static OwnedFd>,
    tracer: Option<Tracer>,
    trace_depth: usize,
    terminate_timeout: Option<Duration>,
    terminates_finished: bool,
    parent: Pid,
    /// Since when it has had neither a master nor a request.
    adrift_since: Option<Moment>,
}

impl SignalThread {
    pub fn new(
        link: &'static WorkerLink,
        scoreboard: &'static Scoreboard,
        listener: Option<&'static OwnedFd>,
        tracer: Option<Tracer>,
        pool: &Pool,
    ) -> Self {
        Self {
            link,
            scoreboard,
            listener,
            tracer,
            trace_depth: pool.trace_depth,
            terminate_timeout: pool.terminate_timeout,
            terminates_finished: pool.terminate_finished,
            parent: getppid(),
            adrift_since: None,
        }
    }

    pub fn start(mut self) -> std::io::Result<()> {
        let scoreboard = *SCOREBOARD.get_or_init(|| self.scoreboard);
        #[allow(unsafe_code)]
        // SAFETY: it only uses atomics, and sends from the stack.
        unsafe {
            crash::set_last_words(answer_crash);
        }
        let thread = worker_signal::start_thread(move |signal| self.handle(signal))?;
        scoreboard.signal_thread.store(thread as u32, SeqCst);
        Ok(())
    }

    /// Gives the time after which it wants to be called again without a signal.
    fn handle(&mut self, signal: Signal) -> Option<Duration> {
        let is_orphaned = std::mem::replace(&mut self.parent, getppid()) != self.parent;
        let patience = if is_orphaned { MASTER_DEATH_LAG } else { Duration::ZERO };
        if fd::wait(self.link, PollFlags::empty(), Some(patience)) {
            self.stand_in_for_master(signal);
            return Some(ORPHAN_INTERVAL);
        }
        match signal {
            Signal::SIGTERM | Signal::SIGINT => self.tell(&Report::AskedToLeave { at_once: true }),
            Signal::SIGQUIT => self.tell(&Report::AskedToLeave { at_once: false }),
            // The others are meant for the master, and come here when they are sent to a whole service.
            _ => {}
        }
        if let Some(failure) = self.scoreboard.take_expiry() {
            self.scoreboard.failure.store(failure as u32, Relaxed);
            self.send_trace();
            answer(self.scoreboard, failure);
            self.tell(&Report::Expired);
        } else if self.scoreboard.take_trace_order() {
            self.send_trace();
        }
        None
    }

    fn tell(&self, report: &Report) {
        let _ = self.link.send(report);
    }

    fn send_trace(&self) {
        let (frames, complete) = self.tracer.map_or((Vec::new(), true), |tracer| tracer(self.trace_depth));
        self.tell(&Report::Trace { frames: Frames::new(&frames), complete });
    }

    /// Lets the running request finish within its limits, and frees the address for the next master at once.
    fn stand_in_for_master(&mut self, signal: Signal) {
        self.scoreboard.order_retirement();
        if let Some(listener) = self.listener {
            let _ = fd::replace(listener, self.link);
        }
        if self.scoreboard.availability.is_waiting() {
            let _ = kill(getpid(), worker_signal::WAKE);
        }
        if matches!(signal, Signal::SIGTERM | Signal::SIGINT) {
            self.end_now(Failure::BadGateway);
        }
        let now = Moment::now();
        let Some((request, started)) = self.scoreboard.running() else {
            if now - *self.adrift_since.get_or_insert(now) >= EXIT_TIME {
                self.end_now(Failure::BadGateway);
            }
            return;
        };
        let is_policed = self.terminates_finished || self.scoreboard.stage() == Stage::Running;
        let Some(excess) =
            self.terminate_timeout.filter(|_| is_policed).and_then(|limit| (now - started).checked_sub(limit))
        else {
            return;
        };
        // One that is sending its last bytes cannot be expired, and is stuck if that lasts.
        if self.scoreboard.request.expire(request) || excess >= SEALED_PATIENCE {
            self.end_now(Failure::Timeout);
        }
    }

    /// Does what the master would: answers the client, and ends the worker with its request's subprocesses.
    fn end_now(&self, failure: Failure) -> ! {
        answer(self.scoreboard, failure);
        group::signal_group_of(getpid().as_raw(), Signal::SIGKILL);
        process::exit(process::FAILED)
    }
}

/// Runs in a signal handler.
fn answer_crash() {
    if let Some(scoreboard) = SCOREBOARD.get() {
        answer(scoreboard, Failure::BadGateway);
    }
}

fn answer(scoreboard: &Scoreboard, failure: Failure) {
    if !scoreboard.start_reply() {
        return;
    }
    scoreboard.failure.store(failure as u32, Relaxed);
    let (bytes, length) = scoreboard.failure_reply(failure, scoreboard.is_reusable());
    Published::borrow(|connection| {
        if socket::send(connection, &bytes[..length]).is_ok_and(|sent| sent == length) {
            scoreboard.set_reply(Reply::Ended);
        }
        // A core dump would otherwise keep a connection that has no future open for seconds.
        if !scoreboard.is_reusable() {
            socket::shutdown(connection, Shutdown::Write);
        }
    });
}

/// For the main thread, once its request has expired: the master is about to end the whole process group.
pub fn wait_to_be_killed() -> ! {
    std::thread::sleep(Duration::from_secs(5));
    process::exit(process::FAILED)
}
