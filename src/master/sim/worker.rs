//! A pretend worker. It follows the real one's protocol, in steps between which it can be paused or killed.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;

use super::client::{LOST_WITH_WORKER, reply};
use super::ledger::{Ledger, Script};
use super::machine::{CORES, Step};
use super::plan::TASKS;
use crate::config;
use crate::fastcgi::{Decoder, Head, Params};
use crate::protocol::claim::Availability;
use crate::protocol::requeue::Requeuer;
use crate::protocol::scoreboard::{Reply, Scoreboard};
use crate::protocol::slot_table::{Slot, SlotTable};
use crate::protocol::{
    Adoption, Attachment, Disposition, NoMessage, Order, Packed, Payload, Report, WorkerId, WorkerLink,
};
use crate::status::ExitReason;
use crate::sys::child::Usage;
use crate::sys::memory::Shared;
use crate::sys::ready_set::{Ready, ReadySet};
use crate::sys::time::{CpuTime, Moment};
use crate::sys::{fd, socket, would_block};

const NEVER: Moment = Moment(u64::MAX);

pub struct Worker {
    pub pid: i32,
    pub pool: config::Pool,
    pub paused_until: Moment,
    /// The master's two signals, until it has acted on them.
    pub is_woken: bool,
    pub has_attention: bool,
    id: WorkerId,
    link: WorkerLink,
    scoreboard: Shared<Scoreboard>,
    direct: Option<Direct>,
    requests_left: Option<u64>,
    state: State,
    connection: Option<Connection>,
    /// The request or task that it runs.
    number: Option<usize>,
    computes_until: Moment,
    script_bytes: u64,
}

struct Direct {
    listener: OwnedFd,
    set: ReadySet,
    table: Shared<SlotTable>,
    copies: HashMap<u64, OwnedFd>,
    requeuer: Requeuer,
}

struct Connection {
    fd: OwnedFd,
    origin: Origin,
    decoder: Decoder,
    keeps: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Accepted,
    Kept(Slot),
    Handed,
}

#[derive(Clone, Copy)]
enum State {
    Booting {
        until: Moment,
        fails: bool,
        has_asked: bool,
    },
    /// It has asked the master something.
    Asking(Question),
    Between,
    OnReadySet {
        since: Moment,
    },
    /// It has taken an event, and is still marked as waiting.
    Woken(Ready),
    OnChannel {
        since: Moment,
    },
    Running {
        until: Moment,
    },
    Expired,
}

#[derive(Clone, Copy)]
enum Question {
    Status {
        fails: bool,
    },
    Admission,
    Copy(Slot),
    Adoption,
    /// One that the running script asks.
    OfScript,
}

/// What a step may use.
pub struct Scene<'a> {
    pub now: Moment,
    pub reserved_fd: BorrowedFd<'a>,
    /// How many workers want a core.
    pub runnable: usize,
    pub ledger: &'a mut Ledger,
    pub rng: &'a mut Rng,
}

pub enum Arrival {
    Request { number: usize, keeps: bool },
    NotYet,
    Closed,
}

pub fn read_head(fd: &OwnedFd, decoder: &mut Decoder) -> Arrival {
    loop {
        if let Ok(Head::Complete(begin)) = decoder.head() {
            let mut params = Params::default();
            decoder.params(&mut params).unwrap();
            let number = str::from_utf8(params.get(b"NUMBER").unwrap()).unwrap().parse().unwrap();
            return Arrival::Request { number, keeps: begin.keep };
        }
        match socket::receive(fd, decoder.room(256)) {
            Ok(count @ 1..) => decoder.filled(count),
            Err(error) if would_block(&error) => return Arrival::NotYet,
            _ => return Arrival::Closed,
        }
    }
}

impl Worker {
    pub fn new(pid: i32, link: WorkerLink, fails: bool, now: Moment, rng: &mut Rng) -> Self {
        let Ok(Order::Assign(assignment)) = link.receive() else { panic!("the first order is no assignment") };
        if let Some(journal) = assignment.journal {
            // The next generation then has a cache to fill.
            nix::unistd::write(journal.into_owned().unwrap(), b"\n").unwrap();
        }
        Self {
            pid,
            pool: assignment.pool,
            paused_until: now,
            is_woken: false,
            has_attention: false,
            id: assignment.worker,
            link,
            scoreboard: Shared::map(assignment.scoreboard.into_owned().unwrap()).unwrap(),
            direct: None,
            requests_left: assignment.max_requests,
            state: State::Booting {
                until: now + Duration::from_millis(rng.u64(..8)),
                fails,
                has_asked: rng.u32(..4) > 0,
            },
            connection: None,
            number: None,
            computes_until: now,
            script_bytes: 0,
        }
    }

    pub fn idle_since(&self) -> Option<Moment> {
        let (State::OnReadySet { since } | State::OnChannel { since }) = self.state else { return None };
        Some(since.max(self.paused_until))
    }

    /// Such a one ends by itself when it finds its channel closed.
    pub fn is_unadmitted(&self) -> bool {
        matches!(self.state, State::Booting { .. } | State::Asking(Question::Status { .. } | Question::Admission))
    }

    pub fn has_taken_event(&self) -> bool {
        matches!(self.state, State::Woken(_))
    }

    /// Whether some request that has not begun is in its hands alone.
    pub fn holds_back(&self) -> bool {
        matches!(
            self.state,
            State::Woken(Ready::Connection { .. }) | State::Asking(Question::Copy(_) | Question::Adoption)
        )
    }

    pub fn running(&self) -> Option<usize> {
        self.number
    }

    pub fn usage(&self, now: Moment) -> Usage {
        let is_runnable = now < self.computes_until && now >= self.paused_until;
        Usage { is_runnable, private_bytes: (4 << 20) + self.number.map_or(0, |_| self.script_bytes) }
    }

    pub fn die(self) {
        if let Some(connection) = self.connection.filter(|connection| connection.origin == Origin::Accepted) {
            let _ = socket::send(connection.fd, &reply(LOST_WITH_WORKER, None));
        }
    }

    fn tell(&self, report: &Report) {
        let _ = self.link.send(report);
    }

    fn ask(&self, report: &Report, question: Question) -> State {
        self.tell(report);
        State::Asking(question)
    }

    pub fn step(&mut self, scene: &mut Scene) -> Step {
        let now = scene.now;
        if now < self.paused_until {
            return Step::Waits(Some(self.paused_until));
        } else if std::mem::take(&mut self.has_attention) {
            self.attend();
        }
        self.state = match self.state {
            State::Booting { until, .. } | State::Running { until } if now < until => return Step::Waits(Some(until)),
            State::Booting { fails, has_asked: false, .. } => self.ask(&Report::Status, Question::Status { fails }),
            State::Booting { fails: true, .. } => return Step::Ended(70 << 8),
            State::Booting { .. } => self.ask(&Report::Ready, Question::Admission),
            State::Between if self.scoreboard.must_retire() || self.requests_left == Some(0) => {
                self.take_leave();
                return Step::Ended(0);
            }
            State::Between => self.wait(now),
            State::OnReadySet { .. } if std::mem::take(&mut self.is_woken) => self.stop_waiting(None, scene),
            State::OnReadySet { .. } => match self.direct.as_ref().and_then(|direct| direct.set.take_one()) {
                Some(ready) => State::Woken(ready),
                None => return Step::Waits(None),
            },
            State::Woken(ready) => self.stop_waiting(Some(ready), scene),
            State::Asking(_) | State::OnChannel { .. } => match self.link.receive() {
                Ok(order) => self.obey(order, scene),
                Err(NoMessage::NotYet) => return Step::Waits(None),
                Err(_) => return Step::Ended(0),
            },
            State::Running { .. } if scene.ledger.script_of(self.number.unwrap()) == Script::Crashes => {
                return Step::Ended(libc::SIGSEGV);
            }
            State::Running { .. } => self.finish(scene),
            State::Expired => return Step::Waits(None),
        };
        Step::Acted
    }

    fn take_leave(&self) {
        if let Some(Direct { requeuer, table, .. }) = &self.direct
            && let Some(slot) = requeuer.unclaimed(table).filter(|&slot| table.claim(slot, self.id.holder(), false))
        {
            self.tell(&Report::Release { slot: Some(slot), disposition: Disposition::Unread });
        }
        self.tell(&Report::Leaving(ExitReason::MaxRequests));
    }

    /// The signal thread's part.
    fn attend(&mut self) {
        let Some(failure) = self.scoreboard.take_expiry() else { return };
        if let Some(connection) = self.connection.take().filter(|_| self.scoreboard.start_reply()) {
            let _ = socket::send(&connection.fd, &reply(failure as u16, self.number));
            self.scoreboard.set_reply(Reply::Ended);
        }
        self.tell(&Report::Expired);
        self.state = State::Expired;
    }

    fn wait(&mut self, since: Moment) -> State {
        if self.direct.as_ref().is_some_and(|direct| direct.table.is_open()) && !self.scoreboard.is_on_standby() {
            self.scoreboard.availability.set(Availability::OnReadySet);
            self.is_woken = false;
            return State::OnReadySet { since };
        }
        self.scoreboard.availability.set(Availability::OnChannel);
        if self.direct.is_some() || self.scoreboard.wanted.load(SeqCst) != 0 {
            self.tell(&Report::Idle);
        }
        State::OnChannel { since }
    }

    fn stop_waiting(&mut self, ready: Option<Ready>, scene: &mut Scene) -> State {
        let is_own_master = self.scoreboard.availability.stop_waiting(Availability::OnReadySet);
        let otherwise = if is_own_master { State::Between } else { State::OnChannel { since: scene.now } };
        let direct = self.direct.as_mut().unwrap();
        match ready {
            None => otherwise,
            Some(Ready::Listener) => {
                let accepted = is_own_master.then(|| socket::accept(&direct.listener).ok()).flatten();
                fd::replace(scene.reserved_fd, &direct.listener).unwrap();
                direct.set.arm_listener(scene.reserved_fd).unwrap();
                fd::replace(scene.reserved_fd, std::io::stdin()).unwrap();
                let Some((fd, _)) = accepted else { return otherwise };
                direct.table.accepts.fetch_add(1, SeqCst);
                self.attach(fd, Origin::Accepted, &[], scene)
            }
            Some(Ready::Connection { token, hung_up }) => {
                let slot = Slot(token);
                self.scoreboard.slot.store(token, SeqCst);
                if !direct.table.claim(slot, self.id.holder(), hung_up) {
                    return otherwise;
                }
                match direct.copies.remove(&token).filter(|_| is_own_master) {
                    Some(fd) => self.attach(fd, Origin::Kept(slot), &[], scene),
                    None if is_own_master && !hung_up => self.ask(&Report::Fetch(slot), Question::Copy(slot)),
                    None => {
                        self.tell(&Report::Release { slot: Some(slot), disposition: Disposition::Unread });
                        otherwise
                    }
                }
            }
        }
    }

    fn obey(&mut self, order: Order, scene: &mut Scene) -> State {
        let State::Asking(question) = self.state else { return self.take_job(order, scene) };
        match (question, order) {
            (Question::Status { fails }, _) => {
                State::Booting { until: scene.now + Duration::from_millis(10), fails, has_asked: true }
            }
            (Question::Admission, Order::Admit(admission)) => {
                self.direct = admission.direct.map(|path| Direct {
                    listener: path.listener.into_owned().unwrap(),
                    set: path.ready_set.into_owned().unwrap().into(),
                    table: Shared::map(path.slot_table.into_owned().unwrap()).unwrap(),
                    copies: HashMap::new(),
                    requeuer: Requeuer::default(),
                });
                State::OnChannel { since: scene.now }
            }
            (Question::Copy(slot), Order::Copies(copies)) => match copies.into_iter().next() {
                Some((_, copy)) => self.attach(copy.into_owned().unwrap(), Origin::Kept(slot), &[], scene),
                None => State::Between,
            },
            (Question::Adoption, Order::Adopted(Adoption::Taken(_))) => {
                self.connection = None;
                State::Between
            }
            (Question::Adoption, Order::Adopted(Adoption::Refused)) => {
                let Connection { fd, decoder, .. } = self.connection.as_mut().unwrap();
                if let Arrival::Request { number, .. } = read_head(fd, decoder) {
                    return self.begin(number, scene);
                }
                self.connection = None;
                State::Between
            }
            (Question::OfScript, Order::Submitted(Ok(id))) => {
                self.ask(&Report::Await { id, timeout: Duration::from_millis(300) }, Question::OfScript)
            }
            (Question::OfScript, _) => {
                self.tell(&Report::ForgetTasks);
                State::Running { until: scene.now }
            }
            _ => {
                assert_eq!(self.pool.name, super::plan::ROGUE, "an answer does not fit its question");
                State::Expired
            }
        }
    }

    fn take_job(&mut self, order: Order, scene: &mut Scene) -> State {
        if !self.scoreboard.availability.pick_up() {
            self.tell(&Report::Idle);
            return State::Between;
        }
        match order {
            Order::Serve { connection, bytes, .. } => {
                self.attach(connection.into_owned().unwrap(), Origin::Handed, &bytes, scene)
            }
            Order::Task { payload, .. } => {
                let payload = Payload::unpack(payload).unwrap();
                let mut bytes = vec![0; payload.length()];
                payload.copy_to(&mut bytes).unwrap();
                self.begin(usize::from_le_bytes(*bytes.first_chunk().unwrap()), scene)
            }
            _ => State::Between,
        }
    }

    fn attach(&mut self, fd: OwnedFd, origin: Origin, bytes: &[u8], scene: &mut Scene) -> State {
        if let (Origin::Kept(slot), Some(direct)) = (origin, &self.direct) {
            direct.table.word(slot).start_reading();
        }
        let mut decoder = Decoder::default();
        decoder.feed(bytes);
        let arrival = read_head(&fd, &mut decoder);
        self.connection = Some(Connection { fd, origin, decoder, keeps: matches!(arrival, Arrival::NotYet) });
        let Arrival::Request { number, keeps } = arrival else { return self.part() };
        self.connection.as_mut().unwrap().keeps = keeps;
        self.scoreboard.reusable.store((keeps && origin != Origin::Accepted).into(), SeqCst);
        self.begin(number, scene)
    }

    fn begin(&mut self, number: usize, scene: &mut Scene) -> State {
        self.number = Some(number);
        self.scoreboard.request_id.store(1, SeqCst);
        self.scoreboard.set_reply(Reply::Unsent);
        self.scoreboard.begin(scene.now);
        match scene.ledger.begin(number) {
            Script::Runs(duration) => {
                self.scoreboard.add_sample(CpuTime { user: duration, ..CpuTime::default() }, duration);
                self.computes_until = scene.now + duration;
                State::Running { until: self.computes_until }
            }
            Script::Works { cpu, wait, bytes } => {
                let computing = cpu.mul_f64(((scene.runnable + 1) as f64 / CORES as f64).max(1.0));
                (self.computes_until, self.script_bytes) = (scene.now + computing, bytes);
                self.scoreboard.add_sample(CpuTime { user: cpu, waits: 1, ..CpuTime::default() }, computing + wait);
                State::Running { until: self.computes_until + wait }
            }
            Script::Crashes => State::Running { until: scene.now },
            Script::Hangs => State::Running { until: NEVER },
            Script::StatusPage => self.ask(&Report::Status, Question::OfScript),
            Script::SubmitsTask => {
                let script = scene.rng.choice([
                    Script::Runs(Duration::from_millis(5)),
                    Script::Runs(Duration::ZERO),
                    Script::Crashes,
                ]);
                let mut bytes = scene.ledger.add(TASKS, script.unwrap()).to_le_bytes().to_vec();
                bytes.resize(if scene.rng.bool() { 8 } else { 40_000 }, 0);
                let payload = Payload::new(&bytes).unwrap().pack().unwrap();
                self.ask(&Report::Submit { pool: TASKS.into(), payload }, Question::OfScript)
            }
        }
    }

    fn finish(&mut self, scene: &mut Scene) -> State {
        if !self.scoreboard.request.seal() {
            return State::Expired;
        }
        let number = self.number.take();
        self.requests_left = self.requests_left.map(|left| left.saturating_sub(1));
        self.scoreboard.count(200, Duration::ZERO, Duration::ZERO);
        self.scoreboard.set_reply(Reply::Ended);
        self.scoreboard.end(scene.now);
        let Some(connection) = &mut self.connection else {
            self.tell(&Report::TaskDone(Ok(Packed::Bytes(Default::default()))));
            return State::Between;
        };
        let _ = socket::send(&connection.fd, &reply(200, number));
        connection.decoder.end_request();
        self.part()
    }

    fn part(&mut self) -> State {
        let connection = self.connection.take().unwrap();
        let kept = connection.keeps.then(|| connection.decoder.replay());
        let has_read_nothing = kept.as_ref().is_some_and(Vec::is_empty);
        let is_quiet = has_read_nothing && !socket::has_input(&connection.fd);
        let disposition = kept.map_or(Disposition::Close, |bytes| Disposition::Keep(bytes.into()));
        match (connection.origin, &mut self.direct) {
            (Origin::Accepted, _) if !connection.keeps => {}
            (Origin::Accepted, _) => {
                let copy = Attachment::copy_of(connection.fd.as_fd()).unwrap();
                self.connection = Some(connection);
                return self
                    .ask(&Report::Adopt { connection: copy, disposition, has_spoken: true }, Question::Adoption);
            }
            (Origin::Kept(slot), Some(Direct { table, set, copies, requeuer, .. })) if has_read_nothing => {
                if is_quiet && table.release(slot) || requeuer.requeue(slot, self.id.holder(), table, set, &self.link) {
                    copies.insert(slot.0, connection.fd);
                } else {
                    self.tell(&Report::Release { slot: Some(slot), disposition });
                }
            }
            (Origin::Kept(slot), _) => self.tell(&Report::Release { slot: Some(slot), disposition }),
            (Origin::Handed, _) => self.tell(&Report::Release { slot: None, disposition }),
        }
        State::Between
    }

    /// Says something false, or writes over the memory that it shares.
    pub fn lie(&self, rng: &mut Rng) {
        let (slot, garbage) =
            (Slot::new(rng.usize(..3), rng.u32(..4)), rng.choice([0, 1, u64::MAX / 2, u64::MAX]).unwrap());
        let any_socket = || Attachment::from(OwnedFd::from(std::os::unix::net::UnixStream::pair().unwrap().0));
        let lies = [
            Report::Ready,
            Report::Expired,
            Report::Status,
            Report::Mute(slot),
            Report::Fetch(slot),
            Report::Release { slot: rng.bool().then_some(slot), disposition: Disposition::Unread },
            Report::Adopt {
                connection: any_socket(),
                disposition: Disposition::Keep(vec![1, 1].into()),
                has_spoken: true,
            },
            Report::Await { id: garbage, timeout: Duration::MAX },
            Report::Submit { pool: "a".into(), payload: Packed::Parcel(any_socket()) },
            Report::TaskDone(Ok(Packed::Parcel(Attachment::default()))),
            Report::AskedToLeave { at_once: true },
            Report::Leaving(ExitReason::Reload),
        ];
        self.tell(&rng.choice(lies).unwrap());
        let scoreboard = &self.scoreboard;
        let counters = [&scoreboard.requests, &scoreboard.started, &scoreboard.ended, &scoreboard.slot];
        match (rng.u32(..6), &self.direct) {
            (0, _) => rng.choice(counters).unwrap().store(garbage, SeqCst),
            (1, _) => scoreboard.request.begin(garbage),
            (2, _) => {
                scoreboard.availability.set(rng.choice([Availability::Claimed, Availability::OnChannel]).unwrap())
            }
            (3, _) => scoreboard.add_sample(CpuTime::default(), Duration::from_nanos(garbage)),
            (4, Some(direct)) => direct.table.word(slot).assign(slot.generation(), Some(garbage as u32)),
            _ => {}
        }
    }
}
