//! The master: one thread, one loop, and no call that can block. It never loads PHP, and trusts no tenant.
//!
//! Handlers change state and mark pools as dirty. After each turn, [`Master::settle`] brings every dirty pool in line:
//! it hands out requests, starts and retires workers, and decides what to watch.

mod accept;
mod clients;
mod commands;
mod connections;
mod direct;
mod dispatch;
mod exits;
mod generation;
pub mod inheritance;
mod interrupter;
pub mod launcher;
mod listener;
mod maintenance;
mod output;
mod pid_file;
mod policy;
mod pool;
mod reload;
mod reports;
mod scale;
mod signals;
mod snapshot;
mod stop;
mod systemd;
mod tasks;
mod tenants;
mod timeouts;
mod upgrade;
mod watch;
mod workers;

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use slotmap::{SlotMap, new_key_type};

use self::clients::{Client, Service};
pub use self::commands::{Answer, Command};
use self::connections::Connection;
use self::exits::Departed;
pub use self::generation::open_pool_logs;
use self::inheritance::Inheritance;
use self::interrupter::Interrupter;
use self::launcher::Launcher;
use self::listener::{Listener, Listeners};
use self::output::Output;
use self::pid_file::PidFile;
use self::policy::reloads::Pending;
use self::policy::shutdown::Shutdown;
use self::pool::Pool;
use self::reload::Reload;
use self::signals::Signals;
use self::systemd::Notifier;
use self::tasks::Task;
use self::tenants::Tenant;
use self::upgrade::Succession;
pub use self::upgrade::{HANDOVER_FLAG, handover_line};
use self::workers::Worker;
use crate::config::{self, Config, Level};
use crate::event::{FdQueue, Interest, TimerQueue};
use crate::log::{Logs, Throttle};
use crate::sys::time::Moment;
use crate::sys::{self, Context, fd, process};

new_key_type! {
    struct PoolId;
    struct TenantId;
    struct WorkerId;
    struct ConnectionId;
    struct OutputId;
    struct ClientId;
    struct TaskId;
}

/// The most messages taken from one channel in a turn, so that a flood cannot shut the others out.
const MESSAGES_PER_TURN: usize = 32;
/// The pause before something that failed for want of resources is tried again.
const RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum Token {
    Signals,
    Listener(PoolId),
    StatusListener(PoolId),
    ReadySet(PoolId),
    Connection(ConnectionId),
    Worker(WorkerId),
    Manager(TenantId),
    Output(OutputId),
    Service(Service),
    Client(ClientId),
    Loader,
    Predecessor,
    Successor,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Timer {
    Heartbeat,
    Maintenance,
    Notify,
    /// Only wakes the loop, which flushes the logs after every turn.
    Flush,
    Reload,
    Stop,
    Services,
    Settle(PoolId),
    Glance(PoolId),
    Connection(ConnectionId),
    Worker(WorkerId),
    Expiry(WorkerId),
    Terminated(WorkerId),
    Await(WorkerId),
    Manager(TenantId),
    Output(OutputId),
    Client(ClientId),
}

/// How the master was started, which is also how it reloads and upgrades.
pub struct Invocation {
    pub options: config::Options,
    pub arguments: Vec<OsString>,
    /// Where an upgrade finds the new binary.
    pub program: PathBuf,
    /// Whether the error log goes to stderr instead of `error_log`.
    pub log_to_stderr: bool,
    pub prints_table: bool,
}

/// Why a start failed. It has been logged.
#[derive(Clone, Copy)]
pub enum StartFailure {
    Setup = 78,
    Php = 70,
}

/// Called once, when the pools are ready.
type OnReady = Box<dyn FnOnce()>;

pub struct Master {
    invocation: Invocation,
    config: Rc<Config>,
    launcher: Launcher,
    logs: Logs,
    complaints: Throttle<5>,
    notifier: Notifier,
    fds: FdQueue<Token>,
    timers: TimerQueue<Timer>,
    interrupter: Interrupter,
    now: Moment,
    started: Moment,
    /// Room to read into, shared by every handler.
    scratch: Vec<u8>,
    signals: Signals,
    descriptor_limit: usize,
    next_eviction: Moment,

    pools: SlotMap<PoolId, Pool>,
    pools_by_name: HashMap<String, PoolId>,
    /// With whether the address is the pool's `pm.status_listen`.
    pools_by_address: HashMap<String, (PoolId, bool)>,
    dirty: Vec<PoolId>,
    /// Pools with waiting requests that `process.max` keeps from forking, longest first.
    starved: VecDeque<PoolId>,
    tenants: SlotMap<TenantId, Tenant>,
    workers: SlotMap<WorkerId, Worker>,
    last_serial: u32,
    departed: HashMap<i32, Departed>,
    connections: SlotMap<ConnectionId, Connection>,
    outputs: SlotMap<OutputId, Output>,
    tasks: SlotMap<TaskId, Task>,
    /// Has one more owner for each payload or result that takes up a descriptor.
    parcels: Rc<()>,
    clients: SlotMap<ClientId, Client>,

    listeners: Listeners,
    services: [Option<Rc<Listener>>; 2],
    pid_file: Option<PidFile>,
    reload: Option<Reload>,
    trial_failure: Option<(String, StartFailure)>,
    pending_reloads: Pending<ClientId>,
    reloads_succeeded: u64,
    reloads_failed: u64,
    succession: Succession,
    shutdown: Shutdown,
    last_stop_signal: Option<Moment>,
    /// Connections of closing pools need another look.
    connections_need_review: bool,
    /// Present until the start is complete.
    on_ready: Option<OnReady>,
    outcome: Option<Result<(), StartFailure>>,
}

/// Runs the master until it has stopped.
pub fn run(
    invocation: Invocation,
    config: Config,
    (mut launcher, mut logs): (Launcher, Logs),
    inheritance: &mut Inheritance,
    on_ready: OnReady,
) -> Result<(), StartFailure> {
    let plumbing = FdQueue::new(config.global.mechanism).and_then(|fds| Ok((fds, Signals::catch()?)));
    let (fds, signals) = match plumbing.context(|| "cannot set up the event loop".into()) {
        Ok(plumbing) => plumbing,
        Err(reason) => return Err(give_up(&mut logs, &reason, StartFailure::Setup)),
    };
    process::adopt_orphans();
    launcher.inherited_limit = Some(fd::limits().0);
    sys::title::set(&format!("{}: master process ({})", launcher.title, invocation.options.path.display()));
    launcher.name_this_process();
    let now = Moment::now();
    let mut master = Master {
        invocation,
        config: Rc::new(Config { global: config.global.clone(), pools: Vec::new() }),
        launcher,
        logs,
        complaints: Throttle::default(),
        notifier: std::mem::take(&mut inheritance.notifier),
        fds,
        timers: TimerQueue::default(),
        now,
        started: now,
        interrupter: Interrupter::default(),
        next_eviction: now,
        scratch: vec![0; 64 * 1024],
        signals,
        descriptor_limit: 0,
        pools: SlotMap::default(),
        pools_by_name: HashMap::new(),
        pools_by_address: HashMap::new(),
        dirty: Vec::new(),
        starved: VecDeque::new(),
        tenants: SlotMap::default(),
        workers: SlotMap::default(),
        last_serial: 0,
        departed: HashMap::new(),
        connections: SlotMap::default(),
        outputs: SlotMap::default(),
        tasks: SlotMap::default(),
        parcels: Rc::new(()),
        clients: SlotMap::default(),
        listeners: Listeners::new(std::mem::take(&mut inheritance.listeners)),
        services: [None, None],
        pid_file: None,
        reload: None,
        trial_failure: None,
        pending_reloads: Pending::default(),
        reloads_succeeded: 0,
        reloads_failed: 0,
        succession: Succession::new(inheritance),
        shutdown: Shutdown::NotAsked,
        last_stop_signal: None,
        connections_need_review: false,
        on_ready: Some(on_ready),
        outcome: None,
    };
    master.start(config);
    let outcome = master.turn_until_done();
    master.finish(outcome, inheritance);
    outcome
}

/// Logs why the start failed, as php-fpm does.
pub fn give_up(logs: &mut Logs, reason: &str, failure: StartFailure) -> StartFailure {
    reason.lines().for_each(|line| logs.say(Level::Error, line));
    logs.say(Level::Error, "FPM initialization failed");
    logs.finish();
    failure
}

impl Master {
    fn turn_until_done(&mut self) -> Result<(), StartFailure> {
        let _ = self.fds.watch(&self.signals.bell, Token::Signals, Interest::Read);
        self.timers.set(Timer::Maintenance, self.now);
        let mut tokens = Vec::new();
        loop {
            while let Some(timer) = self.timers.take_due(self.now) {
                self.on_timer(timer);
            }
            while !self.dirty.is_empty() || self.advance_reload() {
                std::mem::take(&mut self.dirty).into_iter().for_each(|pool| self.settle(pool));
            }
            if let Some(pause) = self.logs.flush() {
                self.timers.set_by(Timer::Flush, self.now + pause);
            }
            if let Some(outcome) = self.outcome {
                return outcome;
            }
            let timeout = self.timers.nearest().map(|deadline| deadline - Moment::now());
            self.interrupter.before_wait(self.now, timeout);
            if let Err(error) = self.fds.wait(timeout, &mut tokens) {
                self.complain(Level::Error, &format!("cannot wait for events: {}", sys::describe(&error)));
                std::thread::sleep(RETRY);
            }
            self.now = Moment::now();
            self.interrupter.after_wait(self.now, !tokens.is_empty());
            tokens.drain(..).for_each(|token| self.on_ready_fd(token));
        }
    }

    fn on_ready_fd(&mut self, token: Token) {
        match token {
            Token::Signals => self.on_signals(),
            Token::Listener(pool) => drop(self.accept(pool, false)),
            Token::StatusListener(pool) => drop(self.accept(pool, true)),
            Token::ReadySet(pool) => self.on_ready_set(pool),
            Token::Connection(connection) => self.on_connection(connection),
            Token::Worker(worker) => self.on_worker(worker),
            Token::Manager(tenant) => self.on_manager(tenant),
            Token::Output(output) => self.on_output(output),
            Token::Service(service) => self.accept_clients(service),
            Token::Client(client) => self.on_client(client),
            Token::Loader => self.on_loader(),
            Token::Predecessor => self.on_predecessor(),
            Token::Successor => self.on_successor(),
        }
    }

    fn on_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Heartbeat => self.heartbeat(),
            Timer::Maintenance => self.maintain(),
            Timer::Notify => self.notify(),
            Timer::Flush => {}
            Timer::Reload => self.fail_reload("reading the configuration took too long", StartFailure::Setup),
            Timer::Stop => self.advance_stop(),
            Timer::Services => self.watch_services(),
            Timer::Settle(pool) => self.touch(pool),
            Timer::Glance(pool) => self.glance(pool),
            Timer::Connection(connection) => self.on_connection_deadline(connection),
            Timer::Worker(worker) => self.on_worker_deadline(worker),
            Timer::Expiry(worker) => self.enforce_expiry(worker),
            Timer::Terminated(worker) => self.end_terminated(worker),
            Timer::Await(worker) => self.end_wait(worker),
            Timer::Manager(tenant) => self.lose_manager(tenant, "did not answer in time"),
            Timer::Output(output) => self.watch_output(output),
            Timer::Client(client) => self.on_client_deadline(client),
        }
    }

    /// Marks a pool as needing [`Master::settle`].
    fn touch(&mut self, id: PoolId) {
        if self.pools.get_mut(id).is_some_and(|pool| !std::mem::replace(&mut pool.dirty, true)) {
            self.dirty.push(id);
        }
    }

    fn settle(&mut self, id: PoolId) {
        let Some(pool) = self.pools.get_mut(id) else { return };
        pool.dirty = false;
        self.start_trial_worker(id);
        if self.pools.get(id).is_some_and(|pool| !pool.is_pending()) {
            self.dispatch(id);
            self.make_way_for_opcache(id);
            self.scale(id);
            self.update_watches(id);
        }
    }

    fn complain(&mut self, level: Level, text: &str) {
        self.complaints.pass(self.now, text).inspect(|text| self.logs.say(level, text));
    }
}

/// Watches a descriptor for input, or stops watching it. A failure leaves it to the next maintenance round.
fn set_watched(fds: &mut FdQueue<Token>, fd: impl AsFd, token: Token, watched: bool) {
    if watched {
        let _ = fds.watch(fd, token, Interest::Read);
    } else {
        fds.forget(fd);
    }
}
