//! The life of a worker, from the order to fork it to its retirement.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::direct::Direct;
use super::output::Source;
use super::policy::opcache::CacheAtBoot;
use super::policy::scaling;
use super::policy::shutdown::LAST_CHANCE;
use super::pool::{Recipe, Waiting};
use super::tasks::Submitted;
use super::timeouts::Tracing;
use super::{Master, OutputId, PoolId, Timer, Token, WorkerId};
use crate::config::Level;
use crate::event::Interest;
use crate::fastcgi::Failure;
use crate::log::line::Stream;
use crate::protocol::scoreboard::{Availability, Scoreboard};
use crate::protocol::slot_table::MASTER;
use crate::protocol::{Assignment, Channel, Order, Spawn};
use crate::status::ExitReason;
use crate::sys::memory::{Gauge, Shared};
use crate::sys::process::Process;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;
use crate::sys::{self, socket, worker_signal};

const BOOT_TIME: Duration = Duration::from_secs(60);
/// For a worker that has said that it is exiting.
pub const EXIT_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Life {
    /// Its manager has not reported its pid yet.
    Forking,
    Booting,
    /// It has booted for a generation that is not in force yet.
    OnTrial,
    Serving,
    /// It takes no more work.
    Retiring,
    Killed,
}

pub struct Worker {
    pub serial: u32,
    pub pool: PoolId,
    pub recipe: Rc<Recipe>,
    /// Its number within its generation, which a replacement takes over.
    pub place: usize,
    pub life: Life,
    /// Its generation or its manager has been replaced.
    pub outdated: bool,
    /// It belongs to a generation that is still being tried.
    pub is_trial: bool,
    pub has_booted: bool,
    /// It has said that it is exiting, so it holds no event of the ready set.
    pub has_taken_leave: bool,
    pub direct: bool,
    pub pid: i32,
    pub process: Option<Process>,
    pub channel: Channel,
    pub scoreboard: Shared<Scoreboard>,
    pub outputs: Vec<OutputId>,
    pub born: Moment,
    /// What the master handed it, until it gives that back.
    pub job: Option<Waiting>,
    pub handed_at: Moment,
    pub reason: Option<ExitReason>,
    pub last_error: Option<String>,
    pub tracing: Tracing,
    pub submitted: Submitted,
    pub cache_at_boot: Option<CacheAtBoot>,
    /// Whether the last claim found it on the ready set, where only a signal wakes it.
    needs_waking: bool,
    /// It has outlasted `pm.drain_timeout`.
    pub is_overdue: bool,
}

impl Worker {
    pub fn is_free(&self) -> bool {
        self.life == Life::Serving && self.job.is_none() && self.scoreboard.is_waiting()
    }

    pub fn is_active(&self) -> bool {
        self.job.is_some() || self.scoreboard.running().is_some()
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.life, Life::Forking | Life::Booting | Life::OnTrial)
    }

    /// Whether it counts against `pm.max_children` and `process.max`.
    pub fn counts(&self) -> bool {
        !self.outdated && !self.is_trial
    }

    pub fn requests(&self) -> u64 {
        self.scoreboard.requests.load(Relaxed)
    }

    pub fn idle_since(&self) -> Moment {
        Moment(self.scoreboard.ended.load(Relaxed)).max(self.born)
    }

    /// Has the signal thread look at the orders in the scoreboard.
    pub fn call_attention(&self) {
        if let Some(process) = &self.process {
            process.signal_thread(self.scoreboard.signal_thread.load(Relaxed) as i32, worker_signal::ATTENTION);
        }
    }

    /// Sends an order to a worker that has been claimed. If that fails, it is left waiting for the next.
    pub fn order(&self, order: &Order, fds: &[BorrowedFd]) -> io::Result<()> {
        // The signal goes first, so that it cannot come while the order's script runs.
        if let Some(process) = self.process.as_ref().filter(|_| self.needs_waking) {
            process.signal(worker_signal::WAKE);
        }
        let sent = self.channel.send(order, fds);
        if sent.is_err() {
            self.scoreboard.set_availability(Availability::OnChannel);
        }
        sent
    }
}

impl Master {
    /// Orders a fork, and says whether that could be done now. If not, the pool will be settled again.
    pub(super) fn spawn(&mut self, pool: PoolId, recipe: &Rc<Recipe>, place: usize) -> bool {
        if !self.manager_takes_orders(recipe.tenant, pool) {
            return false;
        }
        let ordered = self.order_fork(pool, recipe, place);
        if let Err(error) = &ordered {
            let is_trial = self.pools[pool].trial.as_ref().is_some_and(|trial| Rc::ptr_eq(trial, recipe));
            self.fail_start(pool, is_trial, format!("cannot start a worker: {}", sys::describe(error)));
        }
        ordered.is_ok()
    }

    fn order_fork(&mut self, pool_id: PoolId, recipe: &Rc<Recipe>, place: usize) -> io::Result<()> {
        let config = &recipe.config;
        let direct = self.goes_direct(config) && self.pools[pool_id].listener.is_some();
        if direct && self.pools[pool_id].direct.is_none() {
            self.pools[pool_id].direct = Some(Direct::new()?);
        }
        if let Some((log, _)) = recipe.logs.access.as_ref().filter(|_| recipe.journal.get().is_none()) {
            let (ours, theirs) = socket::packet_pair()?;
            let _ = socket2::SockRef::from(&theirs).set_send_buffer_size(1 << 20);
            let output = self.add_output(ours, Source::Journal(log.clone()))?;
            self.watch_output(output);
            let _ = recipe.journal.set(theirs);
        }
        let ((channel, their_channel), (scoreboard, scoreboard_fd)) =
            (Channel::pair()?, Shared::<Scoreboard>::create()?);
        let pipes = if config.output.catch { vec![io::pipe()?, io::pipe()?] } else { Vec::new() };
        self.last_serial = self.last_serial % (MASTER - 1) + 1;
        let (serial, pool, global) = (self.last_serial, &self.pools[pool_id], &self.config.global);

        let mut equipment = vec![scoreboard_fd.as_fd()];
        equipment.extend(recipe.journal.get().map(OwnedFd::as_fd));
        if let (true, Some(listener), Some(shared)) = (direct, &pool.listener, &pool.direct) {
            equipment.extend([listener.as_fd()].into_iter().chain(shared.descriptors()));
        }
        let global = self.reload.as_ref().and_then(|reload| reload.global()).unwrap_or(global);
        let (max_requests, log_format, log_limit) =
            (scaling::request_limit(&config.pm, place), global.log_format, global.log_limit);
        channel.send(
            &Assignment { serial, pool: config.clone(), max_requests, direct, log_format, log_limit },
            &equipment,
        )?;
        let ends: Vec<_> =
            [their_channel.as_fd()].into_iter().chain(pipes.iter().map(|(_, end)| end.as_fd())).collect();
        self.tenants[recipe.tenant].order(&Spawn { serial, captured: config.output.catch }, &ends)?;

        let id = self.workers.insert(Worker {
            serial,
            pool: pool_id,
            recipe: recipe.clone(),
            place,
            life: Life::Forking,
            outdated: false,
            is_trial: pool.trial.as_ref().is_some_and(|trial| Rc::ptr_eq(trial, recipe)),
            has_booted: false,
            has_taken_leave: false,
            direct,
            pid: 0,
            process: None,
            channel,
            scoreboard,
            outputs: Vec::new(),
            born: self.now,
            job: None,
            handed_at: self.now,
            reason: None,
            last_error: None,
            tracing: Tracing::default(),
            submitted: Submitted::default(),
            cache_at_boot: None,
            needs_waking: false,
            is_overdue: false,
        });
        self.pools[pool_id].workers.push(id);
        self.expect_fork(recipe.tenant, id);
        for ((pipe, _), stream) in pipes.into_iter().zip([Stream::Stdout, Stream::Stderr]) {
            let output = self.add_output(pipe.into(), Source::Worker(id, stream));
            self.workers[id].outputs.extend(output);
        }
        Ok(())
    }

    /// The manager says that it has forked this worker as `pid`.
    pub(super) fn on_forked(&mut self, id: WorkerId, manager: i32, pid: i32) {
        let worker = &mut self.workers[id];
        let checked = Process::child_of(manager, pid);
        match checked
            .and_then(|process| self.fds.watch(&worker.channel, Token::Worker(id), Interest::Read).map(|()| process))
        {
            Ok(process) => (worker.pid, worker.process) = (pid, Some(process)),
            Err(error) => {
                worker.last_error = Some(format!("cannot check child {pid} through /proc: {}", sys::describe(&error)));
                return self.bury(id);
            }
        }
        if worker.life == Life::Forking {
            worker.life = Life::Booting;
            self.timers.set(Timer::Worker(id), self.now + BOOT_TIME);
        } else {
            return self.kill(id, ExitReason::Stop);
        }
        let pool = &mut self.pools[worker.pool];
        let level = if pool.replacements > 0 { Level::Notice } else { Level::Debug };
        pool.replacements = pool.replacements.saturating_sub(1);
        self.logs.say(level, format!("[pool {}] child {pid} started", worker.recipe.config.name));
        worker.outputs.clone().into_iter().for_each(|output| self.watch_output(output));
    }

    pub(super) fn on_booted(&mut self, id: WorkerId) {
        let worker = &mut self.workers[id];
        let gauge = worker.recipe.config.pm.max_memory.and_then(|_| Gauge::open(worker.pid).ok());
        let _ = worker.channel.send(&(), gauge.as_ref().map(|gauge| gauge.0.as_fd()).as_slice());
        worker.has_booted = true;
        if worker.life == Life::Booting {
            worker.life = Life::OnTrial;
            self.timers.cancel(Timer::Worker(id));
            if !worker.is_trial {
                self.put_to_work(id);
            }
        }
    }

    pub(super) fn put_to_work(&mut self, id: WorkerId) {
        let worker = &mut self.workers[id];
        (worker.life, worker.is_trial) = (Life::Serving, false);
        worker.scoreboard.ended.store(self.now.0, Relaxed);
        worker.scoreboard.set_availability(Availability::OnChannel);
        let pool = worker.pool;
        self.retire_one_outdated(pool);
        self.touch(pool);
    }

    /// Takes a waiting worker for an order.
    pub(super) fn claim(&mut self, id: WorkerId) -> bool {
        let worker = &mut self.workers[id];
        let place = worker.scoreboard.availability();
        worker.needs_waking = place == Availability::OnReadySet;
        matches!(place, Availability::OnReadySet | Availability::OnChannel)
            && worker.scoreboard.change_availability(place, Availability::Claimed)
    }

    /// Makes a waiting worker look at its scoreboard and slot table again, and says whether it was waiting.
    pub(super) fn nudge(&mut self, id: WorkerId) -> bool {
        self.claim(id) && self.workers[id].order(&Order::Resume, &[]).is_ok()
    }

    /// Lets a worker finish what it has, and gives it nothing more.
    pub(super) fn retire(&mut self, id: WorkerId, reason: ExitReason) {
        let worker = &mut self.workers[id];
        match worker.life {
            Life::Forking | Life::Booting | Life::OnTrial => return self.kill(id, reason),
            Life::Serving => (worker.life, worker.reason) = (Life::Retiring, Some(reason)),
            Life::Retiring | Life::Killed => return,
        }
        worker.scoreboard.order_retirement();
        let (pool, drain_timeout) = (worker.pool, self.pools[worker.pool].config().pm.drain_timeout);
        // Only the claim shows that it is idle: until then it can still take a request from the ready set.
        let patience = if self.nudge(id) { EXIT_TIME } else { drain_timeout };
        self.timers.set(Timer::Worker(id), self.now + patience);
        self.touch(pool);
    }

    /// Ends a worker and its subprocesses.
    pub(super) fn kill(&mut self, id: WorkerId, reason: ExitReason) {
        let worker = &mut self.workers[id];
        worker.life = Life::Killed;
        worker.reason.get_or_insert(reason);
        // One that is still being forked is killed when its pid is known.
        if let Some(process) = &worker.process {
            process.signal_group(Signal::SIGKILL);
            self.timers.set(Timer::Worker(id), self.now + LAST_CHANCE);
        }
    }

    pub(super) fn on_worker_deadline(&mut self, id: WorkerId) {
        let stop_sets_the_time = self.is_stopping() && !self.succession.is_replaced();
        let Some(worker) = self.workers.get_mut(id) else { return };
        let (name, pid) = (&worker.recipe.config.name, worker.pid);
        match (worker.life, worker.scoreboard.running()) {
            (Life::Killed, _) => self.bury(id),
            (Life::Retiring, Some(_)) if stop_sets_the_time => self.timers.set(Timer::Worker(id), self.now + EXIT_TIME),
            (Life::Retiring, Some((request, _))) if !std::mem::replace(&mut worker.is_overdue, true) => {
                self.logs.say(
                    Level::Warning,
                    format!("[pool {name}] child {pid} is still busy after pm.drain_timeout, terminating"),
                );
                self.expire(id, request, Failure::Timeout);
                self.timers.set(Timer::Worker(id), self.now + EXIT_TIME);
            }
            (Life::Booting, _) => {
                worker.last_error = Some(format!("child {pid} did not boot within {} seconds", BOOT_TIME.as_secs()));
                self.kill(id, ExitReason::Crash);
            }
            _ => self.kill(id, ExitReason::Timeout),
        }
    }
}
