//! How a worker comes by its next job, and what it does with the last connection.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde_bytes::ByteBuf;

use super::copies::Copies;
use super::exchange::{Arrival, Connection, Origin};
use super::{Job, Worker};
use crate::config::Level;
use crate::fastcgi::BodyLength;
use crate::log::Throttle;
use crate::protocol::scoreboard::Availability;
use crate::protocol::slot_table::{Slot, SlotTable};
use crate::protocol::{Adoption, Disposition, Order, Payload, Report};
use crate::status::ExitReason;
use crate::sys::memory::Shared;
use crate::sys::ready_set::{Ready, ReadySet};
use crate::sys::time::Moment;
use crate::sys::{self, socket, worker_signal};

/// How long a new connection may hold the worker that accepted it without a request. Most that ask to be kept
/// close within this time, and sharing those would cost more than their request.
const PRIVATE_TIME: Duration = Duration::from_millis(2);
/// How long a worker waits for the rest of a head that the master has no room for.
const REFUSED_TIME: Duration = Duration::from_millis(250);

/// After this many requests in a row, a connection goes to the back of the line.
const LONGEST_STREAK: u32 = 16;
const LARGE_BODY: u64 = 256 * 1024;

/// A worker's part in the direct path.
pub struct Direct {
    listener: &'static OwnedFd,
    set: ReadySet,
    table: Shared<SlotTable>,
    copies: Copies,
    refusals: Throttle<5>,
}

impl Direct {
    pub fn new(place: OwnedFd, listener: OwnedFd, set: OwnedFd, table: OwnedFd) -> io::Result<Self> {
        sys::fd::replace(&place, listener)?;
        let copies = Copies::new(&place);
        Ok(Self {
            listener: Box::leak(Box::new(place)),
            set: set.into(),
            table: Shared::map(table)?,
            copies,
            refusals: Throttle::default(),
        })
    }

    pub fn listener(&self) -> &'static OwnedFd {
        self.listener
    }
}

enum Woken {
    ByMaster,
    BySet(Ready),
    ForNothing,
}

impl Worker {
    /// The next job, with the moment from which it has waited in the master's queue.
    pub(super) fn take_job(&mut self) -> Option<(Job, Option<Moment>)> {
        // A worker starts out claimed: the master admits it once its generation is in force.
        let mut claimed = self.scoreboard.availability() != Availability::Busy;
        let mut unsent = None;
        loop {
            if !std::mem::take(&mut claimed) {
                if self.scoreboard.must_retire() {
                    self.leaving.get_or_insert(ExitReason::Ended);
                }
                if self.leaving.is_some() {
                    return None;
                }
                if self.exchange.connection.is_some() && self.read_on(&mut unsent) {
                    return Some((Job::Request, None));
                }
                match self.wait(unsent.take()) {
                    Woken::ByMaster => {}
                    Woken::BySet(ready) if self.take_ready(ready) => return Some((Job::Request, None)),
                    Woken::BySet(_) | Woken::ForNothing => continue,
                }
            }
            match self.take_order() {
                Ok(None) => {}
                Ok(job) => return job,
                Err(_) => {
                    self.leaving = Some(ExitReason::Ended);
                    return None;
                }
            }
        }
    }

    /// `unsent` is a report that can do the work of [`Report::Idle`] too.
    fn wait(&mut self, unsent: Option<Report>) -> Woken {
        let open = self.direct.as_mut().filter(|direct| direct.table.is_open() && !self.scoreboard.is_on_standby());
        let place = if open.is_some() { Availability::OnReadySet } else { Availability::OnChannel };
        if let Some(direct) = open {
            direct.copies.sweep(&direct.table);
        }
        // The master sets a flag and then looks at the availability. Doing the reverse here means that one of the two
        // sees what the other did.
        self.scoreboard.set_availability(place);
        let is_news =
            place == Availability::OnChannel && (self.direct.is_some() || self.scoreboard.wanted.load(SeqCst) != 0);
        if let Some(report) = unsent.or(is_news.then_some(Report::Idle)) {
            self.tell(&report);
        }
        let ready = match &self.direct {
            _ if self.scoreboard.must_retire() => None,
            Some(direct) if place == Availability::OnReadySet => worker_signal::wakeable(|| {
                let is_undisturbed = self.scoreboard.availability() == place && !self.scoreboard.must_retire();
                if is_undisturbed && direct.table.is_open() { direct.set.wait() } else { None }
            }),
            _ => return Woken::ByMaster,
        };
        match (self.scoreboard.change_availability(place, Availability::Busy), ready) {
            (true, Some(ready)) => Woken::BySet(ready),
            (true, None) => Woken::ForNothing,
            (false, ready) => {
                ready.inspect(|&ready| self.pass_on(ready));
                Woken::ByMaster
            }
        }
    }

    /// Gives up an event that came together with an order, so that it does not wait behind that order's request.
    fn pass_on(&self, ready: Ready) {
        let Some(direct) = &self.direct else { return };
        match ready {
            Ready::Listener => drop(direct.set.arm_listener(direct.listener)),
            Ready::Connection { token, hung_up } if direct.table.claim(Slot(token), self.serial, hung_up) => {
                self.tell(&Report::Release { slot: Some(token), disposition: Disposition::Keep(ByteBuf::new()) });
            }
            Ready::Connection { .. } => {}
        }
    }

    /// Until the availability is `Busy` the master takes the job as not begun, and gives it to another if this one exits.
    fn take_order(&mut self) -> io::Result<Option<(Job, Option<Moment>)>> {
        let (order, mut fds) = self.link.receive()?;
        match order {
            Order::Resume => {
                self.scoreboard.set_availability(Availability::Busy);
                Ok(None)
            }
            Order::Serve { bytes, since } => {
                let fd = fds.pop().ok_or(nix::Error::EMFILE)?;
                self.scoreboard.set_availability(Availability::Busy);
                self.exchange.attach(Connection::new(fd, Origin::Handed, false), &bytes);
                Ok(self.read_head(None).then_some((Job::Request, Some(since))))
            }
            Order::Task { payload, since } => {
                let payload = Payload::join(payload, &mut fds)?;
                self.scoreboard.set_availability(Availability::Busy);
                Ok(Some((Job::Task(payload), Some(since))))
            }
        }
    }

    /// Whether the event led to a request.
    fn take_ready(&mut self, ready: Ready) -> bool {
        let connection = match ready {
            Ready::Listener => self.accept(),
            Ready::Connection { token, hung_up } => self.claim(Slot(token), hung_up),
        };
        let Some(connection) = connection else { return false };
        let deadline = connection.origin.private_until();
        self.exchange.attach(connection, &[]);
        self.read_head(deadline)
    }

    fn accept(&mut self) -> Option<Connection> {
        let direct = self.direct.as_ref()?;
        let accepted = socket::accept(direct.listener);
        let _ = direct.set.arm_listener(direct.listener);
        let (fd, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                self.log(
                    Level::Warning,
                    "has no free descriptor for a connection, and makes way for a new worker".into(),
                );
                self.leaving = Some(ExitReason::Ended);
                return None;
            }
            Err(_) => return None,
        };
        if let Some(complaint) = self.pool.refusal(peer) {
            if !self.pool.output.catch {
                self.tell(&Report::Complain { level: Level::Error, text: complaint });
            } else if let Some(text) = self.direct.as_mut()?.refusals.pass(Moment::now(), &complaint) {
                // That is where php-fpm has it, and log filters look for it.
                let _ = io::stderr().write_all(format!("ERROR: {text}\n").as_bytes());
            }
            return None;
        }
        Some(Connection::new(fd, Origin::Accepted { private_until: Moment::now() + PRIVATE_TIME }, false))
    }

    fn claim(&mut self, slot: Slot, hung_up: bool) -> Option<Connection> {
        let direct = self.direct.as_mut()?;
        if !direct.table.claim(slot, self.serial, hung_up) {
            return None;
        }
        let copy = direct.copies.take(slot).or_else(|| {
            let fetched = self.ask::<()>(&Report::Fetch { slot: slot.0 }, &[])?.1.pop()?;
            Some(self.direct.as_ref()?.copies.relocate(fetched))
        });
        let Some(fd) = copy else {
            self.tell(&Report::Release { slot: Some(slot.0), disposition: Disposition::Keep(ByteBuf::new()) });
            return None;
        };
        self.direct.as_ref()?.table.start_reading(slot);
        Some(Connection::new(fd, Origin::Kept(slot), hung_up))
    }

    /// Whether a whole head came by the deadline. If not, the connection waits for [`Worker::read_on`] to part with it.
    fn read_head(&mut self, deadline: Option<Moment>) -> bool {
        match self.exchange.read_head(deadline) {
            Arrival::Request => {
                self.mute_if_large();
                return true;
            }
            Arrival::Malformed(error) => {
                self.tell(&Report::Complain { level: Level::Warning, text: error.complaint() })
            }
            Arrival::NotYet | Arrival::Closed => {}
        }
        false
    }

    /// Each piece of a body would wake another idle worker for nothing.
    fn mute_if_large(&mut self) {
        let is_large =
            matches!(self.exchange.coming_body(), Some(BodyLength::Exactly(LARGE_BODY..) | BodyLength::Unknown));
        if let Some(connection) = self.exchange.connection.as_mut().filter(|_| is_large)
            && let Origin::Kept(slot) = connection.origin
        {
            connection.origin = Origin::Muted(slot);
            self.tell(&Report::Mute { slot: slot.0 });
        }
    }

    /// Serves the connection's next request if this worker is the one to do so, and otherwise parts with it.
    fn read_on(&mut self, unsent: &mut Option<Report>) -> bool {
        while !self.release_slot() && self.exchange.is_kept() && !self.exchange.head_is_late() {
            let open = self.direct.as_ref().is_some_and(|direct| direct.table.is_open());
            let Some(connection) = self.exchange.connection.as_mut().filter(|_| open) else { break };
            connection.streak += 1;
            let deadline = match connection.origin {
                Origin::Kept(_) if connection.streak <= LONGEST_STREAK => None,
                Origin::Accepted { private_until } if Moment::now() < private_until => Some(private_until),
                _ => break,
            };
            if self.read_head(deadline) {
                return true;
            }
        }
        *unsent = self.part();
        self.exchange.connection.is_some() && self.serve_refused()
    }

    /// The master has no room for this connection. A request that is on its way is served, and then it is closed.
    fn serve_refused(&mut self) -> bool {
        let has_request = self.read_head(Some(Moment::now() + PRIVATE_TIME))
            || self.exchange.is_kept()
                && self.exchange.has_input()
                && self.read_head(Some(Moment::now() + REFUSED_TIME));
        if has_request {
            self.exchange.close_after_reply();
        } else {
            self.exchange.detach();
        }
        has_request
    }

    /// Puts a quiet kept connection back among those that any worker may take, which needs no system call.
    fn release_slot(&mut self) -> bool {
        let quiet = self.exchange.is_kept() && !self.exchange.has_input();
        let (Some(direct), Some(connection)) = (&mut self.direct, &mut self.exchange.connection) else { return false };
        let (Origin::Kept(slot), true, false) = (connection.origin, quiet, connection.maybe_more) else { return false };
        connection.maybe_more = !direct.table.release(slot);
        if connection.maybe_more {
            connection.hung_up |= direct.table.has_hung_up(slot);
            return false;
        }
        self.exchange.detach().map(|connection| direct.copies.put(slot, connection.fd.withdraw())).is_some()
    }

    pub(super) fn give_up_connection(&mut self) {
        self.release_slot();
        if let Some(report) = self.part() {
            self.tell(&report);
        }
    }

    /// Parts with the connection, and gives the report that the master must then get. A kept one that only this
    /// worker knows stays with it if the master refuses it.
    fn part(&mut self) -> Option<Report> {
        let (connection, disposition) = (self.exchange.connection.as_ref()?, self.exchange.disposition());
        let is_kept = matches!(disposition, Disposition::Keep(_));
        if matches!((connection.origin, &disposition), (Origin::Accepted { .. }, Disposition::Close)) {
            return self.exchange.detach().and(None);
        } else if !is_kept {
            socket::shutdown(&connection.fd, Shutdown::Write);
        }
        let (slot, report) = match connection.origin {
            Origin::Kept(slot) | Origin::Muted(slot) => {
                (Some(slot), Some(Report::Release { slot: Some(slot.0), disposition }))
            }
            Origin::Handed => (None, Some(Report::Release { slot: None, disposition })),
            Origin::Accepted { .. } => {
                match self
                    .ask(&Report::Adopt { disposition, has_spoken: self.exchange.has_spoken }, &[connection.fd.as_fd()])
                {
                    Some((Adoption::Taken { slot }, _)) => (slot.map(Slot), None),
                    _ if is_kept => return None,
                    _ => (None, None),
                }
            }
        };
        let fd = self.exchange.detach()?.fd.withdraw();
        if let (Some(slot), Some(direct), true) = (slot, &mut self.direct, is_kept) {
            direct.copies.put(slot, if report.is_some() { fd } else { direct.copies.relocate(fd) });
        }
        report
    }
}
