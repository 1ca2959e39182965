//! What the master does with a worker's reports. Each is checked, and one that makes no sense ends the worker.

use std::os::fd::{AsFd, OwnedFd};

use serde::Serialize;

use super::policy::opcache::CacheAtBoot;
use super::pool::Job;
use super::workers::{EXIT_TIME, Life};
use super::{Master, Timer, WorkerId};
use crate::config::{Kind, Level};
use crate::protocol::slot_table::Slot;
use crate::protocol::{Adoption, Disposition, Report};
use crate::status::ExitReason;
use crate::sys::{socket, would_block};

/// The longest text that a worker can put into the log in one report.
const MAX_TEXT: usize = 64 * 1024;

impl Master {
    /// One report a turn: most come alone, and a flood then cannot shut other channels out.
    pub(super) fn on_worker(&mut self, id: WorkerId) {
        if self.workers.contains_key(id) && !self.hear(id, 1) {
            self.bury(id);
        }
    }

    /// Acts on up to `limit` reports. False if the channel is at its end.
    pub(super) fn hear(&mut self, id: WorkerId, limit: usize) -> bool {
        for _ in 0..limit {
            match self.workers[id].channel.receive() {
                Ok((report, mut fds)) => {
                    self.on_report(id, report, &mut fds);
                    fds.into_iter().for_each(socket::close_untrusted);
                }
                Err(error) if would_block(&error) => break,
                Err(error) => {
                    let worker = &self.workers[id];
                    if error.kind() != std::io::ErrorKind::UnexpectedEof {
                        self.complain_of(
                            worker.pool,
                            Level::Error,
                            &format!("child {} sent a bad message: {error}", worker.pid),
                        );
                    }
                    return false;
                }
            }
        }
        true
    }

    /// A worker waits for each answer before it asks again, so its channel cannot be full.
    pub(super) fn answer(&mut self, id: WorkerId, answer: &impl Serialize, fds: &[std::os::fd::BorrowedFd]) {
        if self.workers[id].channel.send(answer, fds).is_err() {
            self.kill(id, ExitReason::Crash);
        }
    }

    fn on_report(&mut self, id: WorkerId, report: Report, fds: &mut Vec<OwnedFd>) {
        let worker = &mut self.workers[id];
        let pool = worker.pool;
        match report {
            Report::Ready => self.on_booted(id),
            Report::Idle => self.touch(pool),
            Report::Release { slot, disposition } => {
                let connection = match slot {
                    Some(slot) => self.seize(pool, Slot(slot)),
                    None => match worker
                        .job
                        .take_if(|handed| matches!(handed.job, Job::Request(_)))
                        .map(|handed| handed.job)
                    {
                        Some(Job::Request(connection)) => Some(connection),
                        _ => None,
                    },
                };
                if let Some(connection) = connection {
                    self.take_back(connection, disposition);
                }
                self.touch(pool);
            }
            Report::Adopt { disposition, has_spoken } => self.adopt(id, fds, disposition, has_spoken),
            Report::Fetch { slot } => {
                let connection = self.pools[pool].direct.as_ref().and_then(|direct| direct.connection_in(Slot(slot)));
                let copy = connection.map(|connection| self.connections[connection].fd.as_fd());
                if worker.channel.send(&(), copy.as_slice()).is_err() {
                    self.answer(id, &(), &[]);
                }
            }
            Report::Mute { slot } => self.mute(pool, Slot(slot)),
            Report::Status => {
                self.count_waiting(pool);
                self.note_load(pool);
                self.answer(id, &self.snapshot(pool, false), &[]);
            }
            Report::Log { level, mut text } => {
                text.truncate(text.floor_char_boundary(MAX_TEXT));
                let line = format!("[pool {}] child {}: {text}", worker.recipe.config.name, worker.pid);
                self.pools[pool]
                    .chatter
                    .pass(self.now, &line)
                    .inspect(|line| self.logs.say(level.min(Level::Error), line));
                if level >= Level::Error {
                    worker.last_error = Some(text);
                }
            }
            Report::Complain { level, text } => self.complain_of(pool, level.min(Level::Error), &text),
            Report::Trace { frames, complete } => self.on_trace(id, &frames.decode(), complete),
            Report::Expired => {
                worker.reason = Some(worker.tracing.expiry_reason());
                self.kill(id, ExitReason::Timeout);
            }
            Report::AskedToLeave { at_once } => {
                if at_once {
                    self.on_terminated(id);
                }
                // During a stop the signal has come to every process, and the drain is under way already.
                if !self.is_stopping() {
                    self.retire(id, ExitReason::Ended);
                }
            }
            Report::Leaving(reason) => {
                worker.has_taken_leave = true;
                if worker.life == Life::Serving {
                    let is_own = matches!(reason, ExitReason::MaxRequests | ExitReason::MaxMemory);
                    (worker.life, worker.reason) =
                        (Life::Retiring, Some(if is_own { reason } else { ExitReason::Ended }));
                }
                self.timers.set_by(Timer::Worker(id), self.now + EXIT_TIME);
                self.touch(pool);
            }
            Report::Opcache { figures, epoch, is_used } => {
                if worker.recipe.config.kind != Kind::Php {
                    worker.cache_at_boot.get_or_insert(CacheAtBoot { epoch, is_used });
                }
                let (tenant, is_outdated) = (worker.recipe.tenant, worker.outdated);
                if !is_outdated {
                    self.on_opcache_report(tenant, figures, epoch);
                }
            }
            Report::Submit { pool, payload } => self.submit_task(id, &pool, payload, fds),
            Report::Await { id: task, timeout } => self.await_task(id, task, timeout),
            Report::ForgetTasks => self.forget_tasks(id),
            Report::TaskDone(result) => self.on_task_done(id, result, fds),
        }
    }

    /// Takes over a connection that a worker accepted.
    fn adopt(&mut self, id: WorkerId, fds: &mut Vec<OwnedFd>, disposition: Disposition, has_spoken: bool) {
        let pool = self.workers[id].pool;
        let has_request = matches!(&disposition, Disposition::Keep(bytes) if !bytes.is_empty());
        let is_admitted = self.workers[id].has_booted && !self.workers[id].is_trial;
        let has_room = is_admitted && (!has_request || self.queue_room(pool) > 0) && self.make_room_for(pool) > 0;
        let adoption = match fds.pop_if(|fd| has_room && socket::is_stream(fd)) {
            Some(fd) => {
                let connection = self.add_connection(pool, fd, has_spoken);
                self.take_back(connection, disposition);
                Adoption::Taken { slot: self.connections.get(connection).and_then(|held| held.slot).map(|slot| slot.0) }
            }
            None => Adoption::Refused,
        };
        self.answer(id, &adoption, &[]);
    }
}
