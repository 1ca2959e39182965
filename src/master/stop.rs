//! Closing pools, one that a reload removed or all of them, without losing what they hold.

use std::rc::Rc;
use std::time::Duration;

use super::connections::State;
use super::inheritance::Inheritance;
use super::policy::shutdown::{Action, ECHO_TIME, Event, Shutdown};
use super::pool::Standing;
use super::workers::Life;
use super::{Answer, ConnectionId, Master, PoolId, StartFailure, Timer};
use crate::config::Level;
use crate::fastcgi::Failure;
use crate::status::ExitReason;
use crate::sys::process;
use crate::sys::signal::Signal;

const TICK: Duration = Duration::from_millis(20);

impl Master {
    pub(super) fn is_stopping(&self) -> bool {
        self.shutdown != Shutdown::NotAsked
    }

    pub(super) fn is_terminating(&self) -> bool {
        matches!(self.shutdown, Shutdown::Terminating { .. } | Shutdown::Killing { .. })
    }

    pub(super) fn stop(&mut self, event: Event) {
        // A TERM that goes to every process also reaches a master that is draining after an upgrade, and reaches
        // one that has a stand-in twice.
        let timeout = self.config.global.process_control_timeout;
        let has_just_begun =
            matches!(self.shutdown, Shutdown::Draining { until } if self.now + timeout < until + ECHO_TIME);
        let is_echo = self.succession.is_replaced() || self.succession.is_relayed_to && has_just_begun;
        if matches!(event, Event::Terminate) && is_echo {
            return;
        }
        if !self.is_stopping() {
            self.logs
                .say(Level::Notice, if matches!(event, Event::Finish) { "Finishing ..." } else { "Terminating ..." });
            self.notifier.send(&[sd_notify::NotifyState::Stopping]);
            if self.on_ready.is_some() {
                self.stop_predecessor();
            }
        }
        self.take_stop_step(event, timeout);
    }

    pub(super) fn take_stop_step(&mut self, event: Event, timeout: Duration) {
        match self.shutdown.on(event, self.now, timeout) {
            Some(Action::StopAccepting) => self.close_all_pools(),
            Some(Action::Terminate) => {
                self.close_all_pools();
                self.terminate_all();
            }
            Some(Action::Kill) => {
                self.workers.keys().collect::<Vec<_>>().into_iter().for_each(|id| self.kill(id, ExitReason::Stop))
            }
            Some(Action::Exit) => self.outcome = Some(Ok(())),
            None => {}
        }
    }

    fn close_all_pools(&mut self) {
        self.end_all_reloads(&Answer::failure("fpm is stopping"));
        self.pools.keys().collect::<Vec<_>>().into_iter().for_each(|id| self.close_pool(id));
        self.timers.set(Timer::Stop, self.now);
    }

    fn terminate_all(&mut self) {
        self.succession.forward(Signal::SIGINT);
        self.pools
            .keys()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.turn_all_away(id, "was still waiting when fpm stopped"));
        for id in self.workers.keys().collect::<Vec<_>>() {
            // The answer comes first. A script whose subprocess had been ended under it would reply with half a result.
            match self.workers[id].scoreboard.running() {
                Some((request, _)) => self.expire(id, request, Failure::Unavailable),
                None => self.retire(id, ExitReason::Stop),
            }
        }
    }

    /// Stops listening. What the kernel has accepted for the pool already is still served.
    pub(super) fn close_pool(&mut self, id: PoolId) {
        let pool = &mut self.pools[id];
        if pool.is_closing() {
            return;
        }
        pool.standing = Standing::Closing { until: self.now + self.config.global.process_control_timeout };
        self.update_watches(id);
        for for_status in [false, true] {
            let pool = &self.pools[id];
            let Some(listener) = pool.listener_for(for_status) else { continue };
            self.fds.forget(listener);
            // Otherwise it lives on, and its backlog is for whoever serves it next.
            if Rc::strong_count(listener) == 1 && listener.owned.get() {
                listener.remove_file();
                let _ = (0..1024).all(|_| self.accept(id, for_status) > 0);
            }
        }
        (self.pools[id].listener, self.pools[id].status_listener) = (None, None);
        self.connections_need_review = true;
        self.timers.set(Timer::Stop, self.now);
    }

    /// Gives the idle connections of closing pools their deadline, or passes them to the next master.
    fn review_connections(&mut self) {
        let is_affected = |id: &ConnectionId| self.pools[self.connections[*id].pool].is_closing();
        for id in self.connections.keys().filter(is_affected).collect::<Vec<_>>() {
            if self.connections[id].state == State::Reading {
                self.read_connection(id);
            }
        }
    }

    pub(super) fn advance_stop(&mut self) {
        if std::mem::take(&mut self.connections_need_review) {
            self.review_connections();
        }
        let closing: Vec<_> = self.pools.iter().filter(|(_, pool)| pool.is_closing()).map(|(id, _)| id).collect();
        // Tasks can come for as long as any other worker runs.
        let gives_tasks = |id: PoolId| !self.pools[id].config().task_pools.is_empty() && !self.is_drained(id);
        let awaits_tasks = self.is_stopping() && closing.iter().any(|&id| gives_tasks(id));
        let count = self.pools.len();
        for &id in &closing {
            for (slot, _) in self.pools[id].direct.as_ref().map(|direct| direct.occupied()).unwrap_or_default() {
                self.try_seize(id, slot, false).inspect(|&connection| self.read_connection(connection));
            }
            self.pass_queue_to_successor(id);
            let pool = &self.pools[id];
            let expects_more = match &pool.config().listen {
                Some(listen) => pool.connections > 0 && !self.succession.has_passed_on(&listen.address),
                None => awaits_tasks,
            };
            let is_quiet = pool.queue.is_empty() && !expects_more;
            // From here on pm.drain_timeout bounds an endless request of a pool that a reload removed.
            let is_overdue =
                !self.is_stopping() && matches!(pool.standing, Standing::Closing { until } if self.now >= until);
            if is_quiet && pool.workers.is_empty() && !self.is_stopping() {
                self.remove_pool(id);
            } else if is_quiet || is_overdue {
                pool.workers.clone().into_iter().for_each(|worker| self.retire(worker, ExitReason::Stop));
                self.turn_all_away(id, "was still waiting when its pool was removed");
            }
        }
        if self.pools.len() < count {
            self.review_tenants();
        }
        let is_held_up = !self.workers.is_empty() || !self.tasks.is_empty() || self.succession.has_predecessor();
        let anything_left = is_held_up || !self.connections.is_empty() && !self.is_terminating();
        self.take_stop_step(Event::Tick { anything_left }, Duration::ZERO);
        if self.is_stopping() || self.pools.values().any(|pool| pool.is_closing()) {
            self.timers.set(Timer::Stop, self.now + TICK);
        }
    }

    fn is_drained(&self, id: PoolId) -> bool {
        let pool = &self.pools[id];
        let is_done = |worker: &super::Worker| {
            worker.life == Life::Serving && !worker.is_active() && pool.config().listen.is_none()
        };
        pool.connections == 0 && pool.queue.is_empty() && self.workers_of(id).all(|(_, worker)| is_done(worker))
    }

    pub(super) fn remove_pool(&mut self, id: PoolId) {
        let Some(pool) = self.pools.remove(id) else { return };
        pool.direct.iter().for_each(|direct| self.fds.forget(direct.descriptors()[0]));
        self.starved.retain(|&other| other != id);
        self.timers.cancel(Timer::Settle(id));
    }

    /// Ends the managers, removes the files, and only then says that it has stopped.
    pub(super) fn finish(mut self, outcome: Result<(), StartFailure>, inheritance: &mut Inheritance) {
        inheritance.predecessor = self.succession.hand_back(outcome.is_err());
        inheritance.notifier = std::mem::take(&mut self.notifier);
        for id in self.tenants.keys().collect::<Vec<_>>() {
            self.dismiss_manager(id, true);
        }
        self.outputs.keys().collect::<Vec<_>>().into_iter().for_each(|id| self.close_output(id));
        self.departed
            .iter()
            .filter(|(_, departed)| departed.pool.is_none())
            .for_each(|(&pid, _)| _ = process::wait(pid));
        if outcome.is_ok() && !self.succession.is_replaced() {
            self.logs.say(Level::Notice, "exiting, bye-bye!");
        }
        self.logs.finish();
        self.pools.clear();
        (self.services, self.pid_file) = Default::default();
        self.answer_stop_clients();
    }
}
