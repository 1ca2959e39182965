//! The master: one loop, and no call that can block. It never loads PHP, and trusts no tenant.
//!
//! A turn of the loop routes each ready descriptor to the part that owns it, then lets every part settle, and waits
//! until the earliest deadline that they give. `docs/architecture.md` has the parts, and where new behaviour goes.

mod acceptor;
mod access_feed;
mod backoff;
mod budget;
mod control;
mod ctx;
mod error;
mod event;
mod fleet;
mod generation;
mod groups;
mod host;
mod ids;
mod lifecycle;
mod memory_shares;
mod oom;
mod output;
mod poller;
mod pool;
#[cfg(all(test, target_os = "linux"))]
mod sim;
mod successor;
mod tasks;
mod tenant;

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::time::Duration;

pub use self::control::command::{Answer, Command, Origin};
use self::control::queries;
use self::control::selection::{Caller, Selection};
use self::control::socket::{Control, Request};
use self::ctx::{Ctx, ECHO_TIME, RETRY, earliest};
pub use self::error::StartError;
use self::fleet::{Fleet, News};
pub use self::generation::PoolLogs;
use self::groups::Groups;
pub use self::groups::{delegation_for, existing_group};
use self::host::Bequest;
pub use self::host::inheritance::Inheritance;
pub use self::host::invocation::Invocation;
pub use self::host::launcher::Launcher;
use self::host::listeners::Listeners;
use self::host::system::System;
use self::host::systemd::Notifier;
use self::ids::{ClientId, Service, Token};
use self::lifecycle::in_force::{InForce, Services};
use self::lifecycle::phase::{self, Action, Phase};
use self::lifecycle::refill;
use self::lifecycle::reload::{Progress, Reload, Reloads};
use self::lifecycle::scope::Scope;
use self::lifecycle::upgrade::{Outcome, Succession, Upgrade};
use self::poller::Poller;
use self::pool::{Cause, Closing, Detail, Pool};
use crate::config::{Config, Level};
use crate::log::Logs;
use crate::monitor;
use crate::status::{Overview, ReloadHistory, table};
use crate::sys::signal::Signal;
use crate::sys::time::Moment;
use crate::sys::{self, Context};

/// Called once, when the pools are ready.
type OnReady = Box<dyn FnOnce()>;

struct Master {
    ctx: Ctx,
    phase: Phase,
    in_force: InForce,
    fleet: Fleet,
    reloads: Reloads,
    control: Control,
    monitor_key: monitor::Key,
    notifier: Notifier,
    upgrade: Upgrade,
    succession: Option<Succession>,
    /// This process was forked for an upgrade, so its parent passes signals on to it.
    is_relayed_to: bool,
    on_ready: Option<OnReady>,
    start_error: Option<StartError>,
    started: Moment,
    reload_history: ReloadHistory,
}

/// Runs the master until it has stopped, and gives its exit code.
pub fn run(
    invocation: Invocation,
    config: Config,
    (launcher, mut logs): (Launcher, Logs),
    inheritance: &mut Inheritance,
    on_ready: OnReady,
) -> u8 {
    let invocation = Rc::new(invocation);
    let set_up = || {
        let (poller, (system, bell)) =
            (Poller::new(config.global.mechanism)?, System::new(invocation.clone(), launcher)?);
        io::Result::Ok((poller.add_for_input(bell, Token::Signals)?, poller, system))
    };
    let (_bell, poller, system) = match set_up().context(|| "cannot set up the event loop".into()) {
        Ok(parts) => parts,
        Err(reason) => return StartError::Setup(reason).give_up(&mut logs),
    };
    logs.write_files_in_background();
    let ctx = Ctx::new(Box::new(system), poller, logs, Groups::inherited());
    let mut master = Master::new(ctx, invocation, config, inheritance, on_ready);
    loop {
        let deadline = master.settle();
        if let Phase::Ended { code } = master.phase {
            master.finish(inheritance);
            return code;
        }
        master.wait(deadline);
    }
}

impl Master {
    fn new(
        ctx: Ctx,
        invocation: Rc<Invocation>,
        config: Config,
        inheritance: &mut Inheritance,
        on_ready: OnReady,
    ) -> Self {
        let Inheritance { listeners, predecessor, is_relayed_to, notifier, journals } = std::mem::take(inheritance);
        let mut in_force = InForce::new(invocation, config.global.clone(), Listeners::new(listeners));
        in_force.predecessors_journals = predecessor.as_ref().map(|_| journals);
        Self {
            phase: Phase::Starting,
            in_force,
            fleet: Fleet::default(),
            reloads: Reloads::starting_with(config),
            control: Control::default(),
            monitor_key: monitor::Key::random(),
            notifier,
            upgrade: Upgrade::NotAsked,
            succession: predecessor.map(|predecessor| Succession::new(predecessor, &ctx)),
            is_relayed_to,
            on_ready: Some(on_ready),
            start_error: None,
            started: ctx.now,
            reload_history: ReloadHistory::default(),
            ctx,
        }
    }

    /// The first half of a turn.
    fn wait(&mut self, deadline: Option<Moment>) {
        let mut tokens = Vec::new();
        if let Err(error) = self.ctx.host.wait(&self.ctx.poller, deadline, &mut tokens) {
            self.ctx.complain(Level::Error, &format!("cannot wait for events: {}", sys::describe(&error)));
            std::thread::sleep(RETRY);
        }
        self.ctx.now = self.ctx.host.now();
        for token in tokens {
            self.route(token);
        }
    }

    fn route(&mut self, token: Token) {
        let ctx = &mut self.ctx;
        match token {
            Token::Pool(id, token) => {
                if let Some(pool) = self.fleet.pools.change(id) {
                    pool.on_ready(token, ctx);
                }
            }
            Token::Candidate(worker, source) => self.fleet.on_candidate(worker, source, ctx),
            Token::Tenant(id, source) => self.fleet.on_tenant(id, tenant::Input::Ready(source), ctx),
            Token::Template(id, source) => self.fleet.on_template(id, source, ctx),
            Token::AccessFeed(id) => ctx.access_feeds.on_ready(id, ctx.now, &mut ctx.logs, &mut ctx.scratch),
            Token::Signals => ctx.host.take_signals().into_iter().for_each(|signal| self.on_signal(signal)),
            Token::Service(service) => self.control.accept(service, ctx).into_iter().for_each(|id| self.on_client(id)),
            Token::Client(id) => self.on_client(id),
            Token::Loader => self.reloads.on_loader(),
            Token::Predecessor => {
                self.succession.take_if(|succession| !succession.on_ready(&mut self.fleet.pools, ctx));
            }
            Token::Successor => match self.upgrade.on_ready(&mut self.notifier, &self.in_force) {
                Some(Outcome::Replaced) => self.make_way(),
                Some(Outcome::Failed(reason)) => {
                    self.in_force.rewrite_pid_file(ctx);
                    self.fail_upgrade(reason);
                }
                None => {}
            },
        }
    }

    /// The second half of a turn. It gives the deadline for the next.
    fn settle(&mut self) -> Option<Moment> {
        self.fleet.keep_deadlines(&mut self.ctx);
        self.report_to_systemd();
        loop {
            for news in self.fleet.settle(&mut self.ctx) {
                match news {
                    News::Renew(name) => self.request_reload(Scope::Renew(name), None),
                    News::Traced(client, text) => self.control.add_trace(client, &text, &self.ctx),
                }
            }
            if !self.advance_reload() && !self.advance_stop() {
                break;
            }
        }
        // If the old master ends during the start, this one must still not take itself for a first.
        let succession = self.succession.as_ref().filter(|_| self.phase != Phase::Starting);
        let for_succession = succession.and_then(|succession| succession.settle(&mut self.ctx));
        let for_control = self.control.settle(&self.services(), &self.ctx);
        let ctx = &mut self.ctx;
        // A trial's groups and an old master's hold processes that the fleet does not know.
        if self.phase == Phase::Serving && !self.reloads.is_under_way() && self.succession.is_none() {
            self.fleet.pools.sweep_groups(ctx);
        }
        ctx.budget.open_logs = ctx.logs.open_count();
        earliest([
            self.fleet.deadline(),
            self.reloads.deadline(ctx.now),
            self.phase.deadline(),
            self.notifier.next_report(self.in_force.global()),
            for_control,
            for_succession,
            ctx.access_feeds.settle(ctx.now),
            ctx.groups.settle(&mut *ctx.host, ctx.now),
            ctx.logs.flush().map(|pause| ctx.now + pause),
        ])
    }

    fn on_signal(&mut self, signal: Signal) {
        let patience = self.in_force.global().process_control_timeout;
        if matches!(signal, Signal::SIGINT | Signal::SIGTERM) {
            self.ctx.last_stop_signal = Some(self.ctx.now);
        }
        match signal {
            Signal::SIGINT => self.stop(phase::Event::Interrupt),
            Signal::SIGTERM if self.is_term_an_echo() => {}
            Signal::SIGTERM => self.stop(phase::Event::Terminate(patience)),
            Signal::SIGQUIT => self.stop(phase::Event::Finish(patience)),
            Signal::SIGUSR1 => self.reopen_logs(),
            Signal::SIGUSR2 | Signal::SIGHUP => self.request_reload(Scope::All, None),
            _ => self.fleet.reap(&mut self.ctx),
        }
    }

    fn reopen_logs(&mut self) {
        self.ctx.logs.reopen();
        self.forward(Signal::SIGUSR1);
        self.ctx.logs.say(Level::Notice, "error log file re-opened");
        if self.in_force.config.pools.iter().any(|pool| pool.access_log.is_some()) {
            self.ctx.logs.say(Level::Notice, "access log file re-opened");
        }
    }

    /// To the master that this one has replaced, while that drains.
    fn forward(&mut self, signal: Signal) {
        if let Some(succession) = &self.succession {
            succession.forward(signal, &mut self.ctx);
        }
    }

    fn report_to_systemd(&mut self) {
        if self.notifier.next_report(self.in_force.global()).is_some_and(|moment| self.ctx.now >= moment) {
            let all: Vec<_> = self.fleet.pools.iter().map(|(id, _)| id).collect();
            let is_ready = self.phase == Phase::Serving && !self.reloads.is_under_way();
            let pools = self.overview(Selection { pools: all, ..Selection::default() }, Detail::Basic).pools;
            self.notifier.report(&pools, is_ready, self.ctx.now);
        }
    }

    // Commands.

    fn services(&self) -> Services {
        match (&self.upgrade, self.reloads.services_on_trial()) {
            // Clients wait in the backlog for whichever master comes out of the upgrade.
            (Upgrade::Starting(_) | Upgrade::Replaced(_), _) => Services::default(),
            // Probes should hear that the start is under way.
            (_, Some(services)) if self.phase == Phase::Starting && self.succession.is_none() => services.clone(),
            _ => self.in_force.services.clone(),
        }
    }

    fn on_client(&mut self, client: ClientId) {
        match self.control.on_ready(client, &mut self.ctx) {
            Some(Request::Page(request)) => {
                let response = self.page(request);
                self.control.respond(client, response, &self.ctx);
            }
            Some(Request::Command(command, caller)) => {
                let outcome = self.obey(client, command, caller);
                if let Some(answer) = outcome.unwrap_or_else(|reason| Some(Answer::failure(reason))) {
                    self.control.answer(client, &answer, &self.ctx);
                }
            }
            None => {}
        }
    }

    fn page(&mut self, mut request: monitor::Request) -> Vec<u8> {
        if !request.needs_overview() {
            return request.respond(None);
        }
        if self.in_force.config.has_several_users() {
            request.demand_token(&self.monitor_key);
        }
        let selection = self.select(request.pool(), Caller::Operator);
        if selection.is_err() && self.phase != Phase::Starting {
            request.note_no_such_pool();
        }
        request.respond(selection.ok().map(|selection| self.overview(selection, Detail::Full)).as_ref())
    }

    /// `None` means that the answer comes later.
    fn obey(&mut self, client: ClientId, command: Command, caller: Caller) -> Result<Option<Answer>, String> {
        match command {
            Command::Status { pool, json } => {
                let selection = self.select(pool.as_deref(), caller)?;
                let monitor_link = queries::monitor_link(&self.in_force.config, &self.monitor_key, &selection, caller);
                let mut overview = Overview { monitor_link, ..self.overview(selection, Detail::Full) };
                // Its reason can quote any pool's settings.
                overview.reloads.failure.take_if(|_| caller != Caller::Operator);
                return Ok(Some(queries::status(&overview, json)));
            }
            Command::Ping { pool } => {
                return Ok(Some(queries::ping(&self.overview(self.select(pool.as_deref(), caller)?, Detail::Basic))));
            }
            Command::Trace { pool } => {
                let is_for_all = pool.is_none() && caller == Caller::Operator;
                let (selected, mut count) = (self.select(pool.as_deref(), caller)?.pools, 0);
                let is_selected = |pool: &Pool| is_for_all || selected.contains(&pool.id());
                self.fleet.pools.change_where(is_selected, |pool| count += pool.trace(client, &mut self.ctx));
                if count == 0 {
                    return Ok(Some(queries::no_trace(self.succession.as_ref().map(Succession::old_master))));
                }
                self.control.await_traces(client, count, &self.ctx);
            }
            Command::Reload { pool, .. } if caller != Caller::Operator => {
                let name = self.select(pool.as_deref(), caller)?.only.ok_or("name the pool to reload")?;
                self.request_reload(Scope::Renew(name), Some(client));
            }
            _ if caller != Caller::Operator => return Err("control.users allows status, ping, trace and reload".into()),
            Command::Origin => return Ok(Some(queries::origin(&self.in_force.invocation))),
            Command::Reload { pool: Some(name), .. } => self.request_reload(Scope::Pool(name), Some(client)),
            Command::Reload { changed: true, .. } => self.request_reload(Scope::Changed, Some(client)),
            Command::Reload { .. } => self.request_reload(Scope::All, Some(client)),
            Command::Upgrade => self.request_reload(Scope::Upgrade, Some(client)),
            Command::Stop => self.stop(phase::Event::Finish(self.in_force.global().process_control_timeout)),
        }
        Ok(None)
    }

    fn select(&self, name: Option<&str>, caller: Caller) -> Result<Selection, String> {
        Selection::new(name, caller, &self.fleet.pools, &self.in_force.config)
    }

    fn overview(&mut self, selection: Selection, detail: Detail) -> Overview {
        let snapshot = |&id| Some(self.fleet.pools.change(id)?.snapshot(detail, &mut self.ctx));
        Overview {
            pools: selection.pools.iter().filter_map(snapshot).collect(),
            broken_pools: selection.broken,
            pid: std::process::id() as i32,
            started: self.started.wall_time(),
            phase: self.phase.for_status(),
            reloads: self.reload_history.concerning(selection.only.as_deref()),
            old_master: self.succession.as_ref().map(Succession::old_master),
            dropped_log_lines: self.ctx.logs.dropped_lines(),
            cache_memory: self.fleet.cache_memory(),
            cache_max_memory: self.ctx.budget.cache_memory,
            monitor_link: None,
        }
    }

    // Start, reload and upgrade.

    fn request_reload(&mut self, scope: Scope, client: Option<ClientId>) {
        if self.phase.is_stopping() {
            self.control.answer_all(client.as_slice(), &Answer::failure("fpm is stopping"), &self.ctx);
        } else {
            self.reloads.pending.add(scope, client);
        }
    }

    /// Says whether it took a step.
    fn advance_reload(&mut self) -> bool {
        let Some(progress) = self.reloads.advance(&mut self.in_force, &mut self.fleet, &mut self.ctx) else {
            return false;
        };
        match progress {
            Progress::Began => {
                self.notifier.reloading();
                // The trial may need their places.
                self.fleet.pools.change_where(|pool| pool.workers().any(|it| !it.is_current()), Pool::hurry_exits);
            }
            Progress::Committed => {
                self.leave_unused_listeners();
                let socket = self.in_force.services[Service::Control as usize].as_ref();
                self.control.admit_guests(&self.in_force.config, socket, &mut self.ctx);
            }
            Progress::Upgradable => self.begin_upgrade(),
            Progress::Completed(reload) => {
                self.complete_reload(&reload);
                // Reading a configuration takes several times the memory of its result.
                sys::memory::return_freed();
            }
            Progress::Failed(reload, error) => self.fail_reload(&reload, error),
        }
        true
    }

    fn leave_unused_listeners(&mut self) {
        for listener in self.in_force.listeners.take_unused() {
            if !listener.is_owned() {
                let text = format!("no pool listens on the socket '{}' that systemd passed", listener.address);
                self.ctx.logs.say(Level::Warning, text);
            } else if let Some(succession) = &mut self.succession {
                listener.set_owned(false);
                succession.leave_listener(listener.as_fd().as_raw_fd());
            }
        }
    }

    fn complete_reload(&mut self, Reload { scope, clients, changes }: &Reload) {
        self.fleet.pools.enforce_limits(&mut self.ctx);
        let logs = &mut self.ctx.logs;
        logs.say(Level::Notice, format!("fpm is running, pid {}", std::process::id()));
        logs.say(Level::Notice, "ready to handle connections");
        self.notifier.ready("Ready to handle connections");
        self.notifier.log_settings(self.in_force.global(), logs);
        if *scope == Scope::Start {
            return self.complete_start();
        }
        if *scope == Scope::Changed && changes.renewed.is_empty() {
            self.reload_history.note_no_change();
        } else {
            self.reload_history.note_success(scope.pool());
        }
        self.control.answer_all(clients, &Answer::success(changes.describe(scope)), &self.ctx);
    }

    fn complete_start(&mut self) {
        self.phase.on(phase::Event::Started, self.ctx.now);
        self.ctx.logs.finish();
        self.ctx.logs.stop_echo();
        if self.in_force.invocation.prints_table {
            let overview = self.overview(Selection::all(&self.fleet.pools, &self.in_force.config), Detail::Full);
            let _ = io::stdout().write_all(table::pools(&overview).as_bytes());
        }
        if let Some(succession) = &mut self.succession {
            succession.take_over(&self.fleet.pools);
        }
        if let Some(on_ready) = self.on_ready.take() {
            on_ready();
        }
    }

    fn fail_reload(&mut self, Reload { scope, clients, .. }: &Reload, error: StartError) {
        if *scope == Scope::Start {
            self.reloads.cancel_all(&self.in_force, &mut self.fleet, &mut self.ctx);
            self.phase.on(phase::Event::FailedToStart { code: error.give_up(&mut self.ctx.logs) }, self.ctx.now);
            self.start_error = Some(error);
            return;
        }
        self.ctx.groups.doubt_limits();
        self.fleet.pools.enforce_limits(&mut self.ctx);
        error.log(&mut self.ctx.logs);
        self.ctx.logs.say(Level::Error, "reload failed, and the previous configuration keeps serving");
        let was_in_trial = matches!(error, StartError::Php(_));
        self.reload_history.note_failure(scope.pool(), error.to_string(), was_in_trial, self.ctx.now.wall_time());
        self.notifier.ready("Reload failed, and the previous configuration keeps serving");
        self.control.answer_all(clients, &Answer::failure(error.to_string()), &self.ctx);
    }

    fn begin_upgrade(&mut self) {
        let (listeners, is_relayed_to) = (self.in_force.listeners.all(), self.is_relayed_to);
        let journals = refill::journals_for_upgrade(&self.fleet.pools);
        let bequest = Bequest { listeners, journals, notifier: &mut self.notifier, is_relayed_to };
        match self.upgrade.begin(bequest, &mut self.ctx) {
            Ok(()) => (self.is_relayed_to, self.notifier) = (true, Notifier::default()),
            Err(reason) => self.fail_upgrade(reason),
        }
    }

    fn fail_upgrade(&mut self, reason: String) {
        if let Some(reload) = self.reloads.cancel(&self.in_force, &mut self.fleet, &mut self.ctx) {
            self.fail_reload(&reload, StartError::Setup(reason));
        }
    }

    /// The new master is ready.
    fn make_way(&mut self) {
        self.ctx.host.show_replaced();
        self.in_force.services = Services::default();
        // Reloads that waited were asked for before the new master read the configuration.
        let clients = self.reloads.cancel_all(&self.in_force, &mut self.fleet, &mut self.ctx);
        self.control.answer_all(&clients, &Answer::success("upgraded\n"), &self.ctx);
        let patience =
            self.in_force.config.pools.iter().map(|pool| pool.pm.drain_timeout).fold(Duration::ZERO, Duration::max);
        self.take_stop_step(phase::Event::Finish(patience));
    }

    // Stop.

    /// A TERM that goes to every process also reaches a master that is draining after an upgrade, and reaches one that
    /// has a stand-in twice.
    fn is_term_an_echo(&self) -> bool {
        let has_just_begun = matches!(self.phase, Phase::Draining { since, .. } if self.ctx.now - since < ECHO_TIME);
        self.upgrade.is_replaced() || self.is_relayed_to && has_just_begun
    }

    fn stop(&mut self, event: phase::Event) {
        if !self.phase.is_stopping() {
            let text = if matches!(event, phase::Event::Finish(_)) { "Finishing ..." } else { "Terminating ..." };
            self.ctx.logs.say(Level::Notice, text);
            self.notifier.stopping();
        }
        // An old master that has not been told to make way must be told to stop.
        if self.phase == Phase::Starting {
            self.forward(Signal::SIGQUIT);
        }
        self.take_stop_step(event);
    }

    /// Says whether it took a step.
    fn advance_stop(&mut self) -> bool {
        if self.phase.deadline().is_none() {
            return false;
        }
        let has_clients = matches!(self.phase, Phase::Draining { .. }) && self.fleet.pools.all().any(Pool::has_clients);
        let anything_left = has_clients || self.fleet.has_workers_or_tasks() || self.succession.is_some();
        self.take_stop_step(phase::Event::Tick { anything_left }) || self.fleet.release_task_pools()
    }

    fn take_stop_step(&mut self, event: phase::Event) -> bool {
        let cause = match self.phase.on(event, self.ctx.now) {
            None => return false,
            Some(Action::Kill) => {
                self.fleet.pools.change_where(|_| true, |pool| pool.kill_all(&mut self.ctx));
                return true;
            }
            Some(Action::StopAccepting) => self.upgrade.cause_of_stop(),
            Some(Action::Terminate) => {
                self.forward(Signal::SIGINT);
                Cause::Terminate
            }
        };
        let ctx = &mut self.ctx;
        let clients = self.reloads.cancel_all(&self.in_force, &mut self.fleet, ctx);
        self.control.answer_all(&clients, &Answer::failure("fpm is stopping"), ctx);
        let closing =
            Closing { cause, since: ctx.now, until: ctx.now + self.in_force.global().process_control_timeout };
        self.fleet.is_stopping = true;
        self.fleet.pools.change_where(|_| true, |pool| pool.close(closing.clone(), ctx));
        true
    }

    /// Ends the managers, removes the files, and only then says that it has stopped.
    fn finish(self, inheritance: &mut Inheritance) {
        let Self { mut ctx, fleet, in_force, control, succession, start_error, .. } = self;
        fleet.finish(&mut ctx);
        ctx.access_feeds.close_all(&mut ctx.logs, &mut ctx.scratch);
        if start_error.is_none() && !self.upgrade.is_replaced() {
            ctx.logs.say(Level::Notice, "exiting, bye-bye!");
        }
        ctx.logs.finish();
        inheritance.predecessor =
            succession.zip(start_error).map(|(succession, error)| succession.hand_back(error.to_string()));
        inheritance.notifier = self.notifier;
        drop(in_force);
        control.finish(&ctx);
    }
}
