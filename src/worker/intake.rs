//! How a worker comes by its next job, and what it does with the last connection.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::copies::Copies;
use super::exchange::{Arrival, Connection, Origin};
use super::{Job, Worker};
use crate::config::Level;
use crate::fastcgi::BodyLength;
use crate::log::Throttle;
use crate::protocol::claim::Availability;
use crate::protocol::requeue::Requeuer;
use crate::protocol::slot_table::{Slot, SlotTable};
use crate::protocol::{Adoption, Attachment, DirectPath, Disposition, Order, Payload, Report};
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
/// The pause after an accept that failed because the system is short of something.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// After this many requests in a row, a connection goes to the back of the line.
const LONGEST_STREAK: u32 = 16;
const LARGE_BODY: u64 = 256 * 1024;

/// A worker's part in the direct path.
pub struct Direct {
    listener: &'static OwnedFd,
    set: ReadySet,
    table: Shared<SlotTable>,
    copies: Copies,
    requeuer: Requeuer,
    refusals: Throttle<5>,
}

impl Direct {
    pub fn new(reserved_fd: &'static OwnedFd, path: DirectPath) -> io::Result<Self> {
        sys::fd::replace(reserved_fd, path.listener.into_owned()?)?;
        Ok(Self {
            listener: reserved_fd,
            set: path.ready_set.into_owned()?.into(),
            table: Shared::map(path.slot_table.into_owned()?)?,
            copies: Copies::new(),
            requeuer: Requeuer::default(),
            refusals: Throttle::default(),
        })
    }

    fn next_event(&self, before_sleep: &mut Option<fn()>) -> Option<Ready> {
        if let Some(call) = *before_sleep {
            if let Some(ready) = self.set.take_one() {
                return Some(ready);
            }
            *before_sleep = None;
            call();
        }
        self.set.wait()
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
        // The master counts a worker as waiting from the moment that it admits it.
        let mut claimed = self.leaving.is_none() && self.scoreboard.availability.get() != Availability::Busy;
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
        let waiting = if open.is_some() { Availability::OnReadySet } else { Availability::OnChannel };
        if let Some(direct) = open {
            direct.copies.sweep(&direct.table);
        }
        // The master sets a flag and then looks at the availability. Doing the reverse here means that one of the two
        // sees what the other did.
        let availability = &self.scoreboard.availability;
        availability.set(waiting);
        let is_wanted = self.direct.is_some() || self.scoreboard.wanted.load(SeqCst) != 0;
        if let Some(report) = unsent.or((waiting == Availability::OnChannel && is_wanted).then_some(Report::Idle)) {
            self.tell(&report);
        }
        let ready = match &self.direct {
            _ if self.scoreboard.must_retire() => None,
            Some(direct) if waiting == Availability::OnReadySet => worker_signal::wakeable(|| {
                let is_undisturbed = availability.get() == waiting && !self.scoreboard.must_retire();
                if is_undisturbed && direct.table.is_open() { direct.next_event(&mut self.before_sleep) } else { None }
            }),
            _ => {
                if let Some(call) = self.before_sleep.take() {
                    call();
                }
                return Woken::ByMaster;
            }
        };
        match (availability.stop_waiting(waiting), ready) {
            (true, Some(ready)) => Woken::BySet(ready),
            (true, None) => Woken::ForNothing,
            (false, Some(ready)) => {
                self.pass_on(ready);
                Woken::ByMaster
            }
            (false, None) => Woken::ByMaster,
        }
    }

    /// Gives up an event that came together with an order, so that it does not wait behind that order's request.
    fn pass_on(&self, ready: Ready) {
        match ready {
            Ready::Listener => self.arm_listener(),
            Ready::Connection { token, hung_up } => {
                if self.claim_slot(Slot(token), hung_up) {
                    self.give_back(Slot(token));
                }
            }
        }
    }

    fn give_back(&self, slot: Slot) {
        self.tell(&Report::Release { slot: Some(slot), disposition: Disposition::Unread });
    }

    /// Until it is picked up, the master takes the job as not begun, and may give it to another.
    fn pick_up(&self) -> bool {
        let still_stands = self.scoreboard.availability.pick_up();
        if !still_stands {
            self.tell(&Report::Idle);
        }
        still_stands
    }

    fn take_order(&mut self) -> io::Result<Option<(Job, Option<Moment>)>> {
        match self.link.receive()? {
            Order::Serve { connection, bytes, since } => {
                let fd = connection.into_owned()?;
                if !self.pick_up() {
                    return Ok(None);
                }
                self.exchange.attach(Connection::new(fd, Origin::Handed, false), &bytes);
                Ok(self.read_head(None).then_some((Job::Request, Some(since))))
            }
            Order::Task { payload, since } => {
                let payload = Payload::unpack(payload)?;
                Ok(self.pick_up().then_some((Job::Task(payload), Some(since))))
            }
            _ => {
                self.pick_up();
                Ok(None)
            }
        }
    }

    /// Whether the event led to a request.
    fn take_ready(&mut self, ready: Ready) -> bool {
        let connection = match ready {
            Ready::Listener => {
                let accepted = self.accept();
                self.arm_listener();
                accepted
            }
            Ready::Connection { token, hung_up } => self.claim(Slot(token), hung_up),
        };
        connection.is_some_and(|connection| self.take_connection(connection))
    }

    fn take_connection(&mut self, connection: Connection) -> bool {
        let deadline = connection.origin.private_until();
        self.exchange.attach(connection, &[]);
        self.read_head(deadline)
    }

    fn arm_listener(&self) {
        if let Some(direct) = &self.direct {
            let _ = direct.set.arm_listener(direct.listener);
        }
    }

    fn accept(&mut self) -> Option<Connection> {
        let direct = self.direct.as_ref()?;
        let (fd, peer) = match socket::accept(direct.listener) {
            Ok(accepted) => accepted,
            Err(error) => {
                self.on_accept_error(&error);
                return None;
            }
        };
        direct.table.accepts.fetch_add(1, Relaxed);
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

    fn on_accept_error(&mut self, error: &io::Error) {
        match error.raw_os_error() {
            Some(libc::EMFILE) => {
                let text = "has no free descriptor for a connection, and makes way for a new worker";
                self.log(Level::Warning, text.into());
                self.leaving = Some(ExitReason::Ended);
            }
            // The connection stays in the backlog, so trying again at once would spin.
            Some(libc::ENFILE | libc::ENOBUFS | libc::ENOMEM) => {
                let text = format!("cannot accept a connection: {}", sys::describe(error));
                self.tell(&Report::Complain { level: Level::Error, text });
                std::thread::sleep(ACCEPT_PAUSE);
            }
            _ => {}
        }
    }

    /// The scoreboard names the slot first, so that the master knows where to look if this worker dies.
    fn claim_slot(&self, slot: Slot, hung_up: bool) -> bool {
        self.scoreboard.slot.store(slot.0, Relaxed);
        self.direct.as_ref().is_some_and(|direct| direct.table.claim(slot, self.id.holder(), hung_up))
    }

    fn claim(&mut self, slot: Slot, hung_up: bool) -> Option<Connection> {
        if !self.claim_slot(slot, hung_up) {
            return None;
        }
        // One whose peer has closed is not worth fetching: the master has to end it anyway.
        let copy = self.direct.as_mut()?.copies.take(slot);
        let Some(fd) = copy.or_else(|| if hung_up { None } else { self.fetch(slot) }) else {
            self.give_back(slot);
            return None;
        };
        self.direct.as_ref()?.table.word(slot).start_reading();
        Some(Connection::new(fd, Origin::Kept(slot), hung_up))
    }

    fn fetch(&mut self, slot: Slot) -> Option<OwnedFd> {
        let Order::Copies(fetched) = self.ask(&Report::Fetch(slot))? else { return None };
        let copies = &mut self.direct.as_mut()?.copies;
        let mut fetched = fetched.into_iter().map_while(|(slot, copy)| Some((slot, copy.into_owned().ok()?)));
        let wanted = copies.relocate(fetched.next()?.1);
        fetched.for_each(|(slot, copy)| copies.offer(slot, copy));
        Some(wanted)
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
            self.tell(&Report::Mute(slot));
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
            connection.hung_up |= direct.table.word(slot).has_hung_up();
            return false;
        }
        self.exchange.detach().map(|connection| direct.copies.put(slot, connection.fd.withdraw())).is_some()
    }

    /// The same for one whose next request may have come, and is still unread.
    fn requeue_slot(&mut self) -> bool {
        let is_quiet = self.exchange.is_kept() && !self.exchange.head_is_late() && !self.exchange.has_input();
        let (Some(direct), Some(connection)) = (&mut self.direct, &self.exchange.connection) else { return false };
        let (Origin::Kept(slot), true, false) = (connection.origin, is_quiet, connection.hung_up) else { return false };
        let Direct { requeuer, table, set, copies, .. } = direct;
        if !table.is_open() || !requeuer.requeue(slot, self.id.holder(), table, set, self.link) {
            return false;
        }
        self.exchange.detach().map(|connection| copies.put(slot, connection.fd.withdraw())).is_some()
    }

    /// For a worker that takes no other job.
    pub(super) fn give_up_all_connections(&mut self) {
        self.give_up_connection();
        let unclaimed = self.direct.as_ref().and_then(|direct| direct.requeuer.unclaimed(&direct.table));
        if let Some(slot) = unclaimed.filter(|&slot| self.claim_slot(slot, false)) {
            self.give_back(slot);
        }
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
        if self.requeue_slot() {
            return None;
        }
        let (connection, disposition) = (self.exchange.connection.as_ref()?, self.exchange.disposition());
        let is_kept = matches!(disposition, Disposition::Keep(_));
        if matches!((connection.origin, &disposition), (Origin::Accepted { .. }, Disposition::Close)) {
            return self.exchange.detach().and(None);
        } else if !is_kept {
            socket::shutdown(&connection.fd, Shutdown::Write);
        }
        let (slot, report) = match connection.origin {
            Origin::Kept(slot) | Origin::Muted(slot) => {
                (Some(slot), Some(Report::Release { slot: Some(slot), disposition }))
            }
            Origin::Handed => (None, Some(Report::Release { slot: None, disposition })),
            Origin::Accepted { .. } => {
                let (has_spoken, connection) = (self.exchange.has_spoken, Attachment::copy_of(&connection.fd));
                match self.ask(&Report::Adopt { connection: connection.unwrap_or_default(), disposition, has_spoken }) {
                    Some(Order::Adopted(Adoption::Taken(slot))) => (slot, None),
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
