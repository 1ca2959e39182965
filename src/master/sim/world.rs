//! One run: it takes the master, its processes and its clients through a plan, and checks them on the way.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use super::client::Client;
use super::ledger::{Ledger, Script};
use super::machine::{Call, MEMORY, Machine, PretendHost, Step};
use super::manager::Manager;
use super::plan::{Ending, Flaw, Harm, MOST_CHILDREN, Mishap, Plan, ROGUE};
use super::successor::Successor;
use super::template::Template;
use super::worker::{Scene, Worker};
use crate::config::{Config, Dispatch, Level, LogTarget};
use crate::log::Logs;
use crate::master::ctx::{Ctx, earliest};
use crate::master::host::{Loaded, Loading};
use crate::master::ids::Token;
use crate::master::lifecycle::phase::Phase;
use crate::master::lifecycle::scope::Scope;
use crate::master::poller::{Poller, Watched};
use crate::master::pool::Pool;
use crate::master::{Inheritance, Master};
use crate::sys::signal::Signal;
use crate::sys::time::Moment;
use crate::sys::worker_signal::{ATTENTION, WAKE};

/// No stage of a run may take longer, whatever is paused, or more steps.
const LONGEST_STAGE: Duration = Duration::from_secs(60);
const MOST_STEPS: usize = 20_000;
/// No request may wait longer beside an idle worker.
const LONGEST_NEEDLESS_WAIT: Duration = Duration::from_millis(700);
const MOMENT_TO_HEAR: Duration = Duration::from_millis(2);
/// Longer than any pause, and than any wait for a connection to close.
const AFTERMATH: Duration = Duration::from_secs(12);

#[derive(Debug)]
pub struct Figures {
    pub requests: usize,
    /// The master's turns while the clients were at work.
    pub wakes: usize,
}

pub struct World {
    master: Master,
    deadline: Option<Moment>,
    wakes: usize,
    machine: Rc<RefCell<Machine>>,
    reserved_fd: Rc<OwnedFd>,
    _bell: Watched<UnixStream>,
    plan: Plan,
    ledger: Ledger,
    clients: Vec<Client>,
    templates: Vec<Template>,
    managers: Vec<Manager>,
    workers: Vec<Worker>,
    successor: Option<Successor>,
    /// What the next reload reads, and what is wrong with the one under way.
    files: (Config, Option<Flaw>),
    flaw: Option<Flaw>,
    upgrade_succeeds: bool,
    trap: Option<Harm>,
}

impl World {
    pub fn new(mut plan: Plan, shows_log: bool) -> Self {
        if shows_log {
            (plan.config.global.error_log, plan.config.global.log_level) =
                (LogTarget::File("/dev/stderr".into()), Level::Debug);
            eprintln!("{:?}\n{:?}", plan.mishaps, (plan.ending, plan.ends_early, plan.descriptor_limit));
        }
        let (host, poller) =
            (PretendHost::new(plan.descriptor_limit), Poller::new(plan.config.global.mechanism).unwrap());
        let (machine, reserved_fd) = (host.machine.clone(), host.reserved_fd.clone());
        let bell = poller.add_for_input(host.bell.try_clone().unwrap(), Token::Signals).unwrap();
        let mut logs = Logs::default();
        logs.stop_echo();
        let ctx = Ctx::new(Box::new(host), poller, logs, Default::default());
        let mut master =
            Master::new(ctx, Rc::default(), plan.config.clone(), &mut Inheritance::default(), Box::new(|| {}));
        let (deadline, files) = (master.settle(), (plan.config.clone(), None));
        let (wakes, ledger, clients, managers, workers, successor, flaw, upgrade_succeeds, trap) = Default::default();
        Self {
            master,
            deadline,
            wakes,
            machine,
            reserved_fd,
            _bell: bell,
            plan,
            ledger,
            clients,
            templates: Vec::new(),
            managers,
            workers,
            successor,
            files,
            flaw,
            upgrade_succeeds,
            trap,
        }
    }

    pub fn run(mut self) -> Figures {
        self.start();
        let wakes_before = self.wakes;
        for (delay, mishap) in std::mem::take(&mut self.plan.mishaps) {
            self.pass(delay);
            self.suffer(mishap);
        }
        if !self.plan.ends_early {
            self.run_until("every request is answered", None, Self::are_clients_done);
        }
        let figures = Figures { requests: self.ledger.len(), wakes: self.wakes - wakes_before };
        if !self.plan.ends_early {
            self.clients.drain(..).for_each(|mut client| client.hang_up());
            self.pass(AFTERMATH);
            self.check_nothing_is_left_over();
        }
        self.end();
        figures
    }

    pub fn start(&mut self) {
        self.run_until("the start ends", None, |world| world.master.phase == Phase::Serving);
        let now = self.now();
        self.clients =
            self.plan.clients.iter().map(|habits| Client::new(habits.clone(), now, &mut self.plan.rng)).collect();
    }

    /// Without any, its clients stop asking.
    pub fn ask_for(&mut self, pool: &str, scripts: &[Script]) {
        for client in self.clients.iter_mut().filter(|client| client.habits.pool == pool) {
            client.habits.scripts = scripts.into();
            client.habits.requests = if scripts.is_empty() { 0 } else { u32::MAX };
        }
    }

    pub fn workers_of(&self, pool: &str) -> Vec<i32> {
        self.workers.iter().filter(|worker| worker.pool.name == pool).map(|worker| worker.pid).collect()
    }

    pub fn requests(&self) -> usize {
        self.ledger.len()
    }

    fn now(&self) -> Moment {
        self.machine.borrow().now
    }

    fn are_clients_done(&self) -> bool {
        self.clients.iter().all(|client| client.is_done() || client.habits.pool == ROGUE)
    }

    fn has_master(&self) -> bool {
        !matches!(self.master.phase, Phase::Ended { .. })
    }

    pub fn pass(&mut self, time: Duration) {
        let until = self.now() + time;
        self.run_until("time passes", Some(until), |world| world.now() >= until);
    }

    fn run_until(&mut self, what: &str, stop_at: Option<Moment>, is_so: impl Fn(&Self) -> bool) {
        let limit = self.now() + LONGEST_STAGE;
        for _ in 0..MOST_STEPS {
            if is_so(self) {
                return;
            }
            assert!(
                self.now() < limit,
                "waited for ever until {what}: {:?}",
                self.ledger.waiting().collect::<Vec<_>>()
            );
            let steps = [self.step_master(), self.step_managers(), self.step_workers(), self.step_clients()];
            let next = match combine(steps) {
                Step::Waits(wake) => earliest([wake, stop_at, Some(limit)]).unwrap(),
                _ => self.now() + Duration::from_micros(self.plan.rng.u64(10..80)),
            };
            self.check_nobody_waits_needlessly(next);
            self.machine.borrow_mut().now = next;
        }
        panic!("something spins until {what}");
    }

    /// The master gets a turn only if its wait would have ended.
    fn step_master(&mut self) -> Step {
        let mut step = Step::Waits(self.deadline.filter(|_| self.has_master()));
        if self.has_master() && self.plan.rng.u32(..8) == 0 {
            return Step::Acted;
        } else if self.has_master() {
            let (open_before, now) = (self.open_pools(), self.now());
            self.machine.borrow_mut().usage = self.workers.iter().map(|it| (it.pid, it.usage(now))).collect();
            self.master.wait(self.deadline);
            if self.machine.borrow().had_events || self.deadline.is_some_and(|deadline| self.now() >= deadline) {
                (self.deadline, step) = (self.master.settle(), Step::Acted);
                self.wakes += 1;
                self.check_turn(&open_before);
            }
        }
        self.carry_out_calls();
        step
    }

    fn open_pools(&self) -> Vec<String> {
        self.master.fleet.pools.all().filter(|pool| pool.is_open()).map(|pool| pool.config().name.clone()).collect()
    }

    fn carry_out_calls(&mut self) {
        let (now, calls) = (self.now(), std::mem::take(&mut self.machine.borrow_mut().calls));
        // A flaw is in the files, so it lasts only as long as the trial of those.
        let flaw = self.flaw.filter(|_| self.master.reloads.services_on_trial().is_some());
        for call in calls {
            match call {
                Call::StartTemplate(pid, link) => {
                    self.templates.push(Template::new(pid, link, now + Duration::from_millis(self.plan.rng.u64(..10))));
                }
                Call::StartManager(pid, link) => {
                    let mut manager = Manager::new(pid, link, now, &mut self.plan.rng);
                    (manager.fails, manager.workers_fail) =
                        (flaw == Some(Flaw::ManagersFail), flaw == Some(Flaw::WorkersFail));
                    self.managers.push(manager);
                }
                Call::StartLoader(pid, loading, mut pipe) => {
                    let mut config = self.files.0.clone();
                    (config.global, self.flaw) = (self.plan.config.global.clone(), self.files.1.take());
                    let loaded = match (loading, self.flaw) {
                        (Loading::NewProgram, _) => Loaded::Upgradable(Some(config.into())),
                        (Loading::Config { .. }, Some(Flaw::Mistake)) => Loaded::Mistakes("a mistake".into()),
                        (Loading::Config { .. }, _) => config.into(),
                    };
                    let _ = pipe.write_all(&postcard::to_vec(&loaded).unwrap());
                    self.machine.borrow_mut().exit(pid, 0);
                }
                Call::Upgrade(channel, listeners) => {
                    let ready_at = now + Duration::from_millis(self.plan.rng.u64(..20));
                    self.successor = Some(Successor::new(channel, &listeners, !self.upgrade_succeeds, ready_at));
                }
                Call::Signal(pid, Signal::SIGKILL) => self.end_process(pid, libc::SIGKILL),
                Call::Signal(pid, signal) => {
                    for worker in self.workers.iter_mut().filter(|worker| worker.pid == pid) {
                        worker.is_woken |= signal == WAKE;
                        worker.has_attention |= signal == ATTENTION;
                    }
                }
            }
        }
    }

    fn end_process(&mut self, pid: i32, status: i32) {
        let templates = self.templates.extract_if(.., |template| template.pid == pid).count();
        let managers = self.managers.extract_if(.., |manager| manager.pid == pid).count();
        let workers = self.workers.extract_if(.., |worker| worker.pid == pid).map(|worker| {
            let is_with_cause = worker.running().is_none_or(|number| self.ledger.is_excused(number));
            assert!(is_with_cause || worker.pool.listen.is_none(), "worker {pid} was killed amid a request");
            worker.die();
        });
        if templates + managers + workers.count() > 0 {
            self.machine.borrow_mut().exit(pid, status);
        }
    }

    fn step_managers(&mut self) -> Step {
        let step = |manager: &mut Manager| {
            (manager.pid, manager.step(&mut self.workers, &mut self.machine.borrow_mut(), &mut self.plan.rng))
        };
        let mut steps: Vec<_> = self.managers.iter_mut().map(step).collect();
        steps.extend(self.templates.iter_mut().map(|it| (it.pid, it.step(&mut self.machine.borrow_mut()))));
        let of_successor = self.successor.as_mut().map(|it| it.step(self.machine.borrow().now, &mut self.ledger));
        self.successor.take_if(|_| matches!(of_successor, Some(Step::Ended(_))));
        combine([self.conclude(steps), of_successor.unwrap_or(Step::Waits(None))])
    }

    fn step_workers(&mut self) -> Step {
        self.plan.rng.shuffle(&mut self.workers);
        let (now, reserved_fd) = (self.now(), self.reserved_fd.as_fd());
        let runnable = self.workers.iter().filter(|worker| worker.usage(now).is_runnable).count();
        let mut scene = Scene { now, reserved_fd, runnable, ledger: &mut self.ledger, rng: &mut self.plan.rng };
        let steps: Vec<_> = self.workers.iter_mut().map(|worker| (worker.pid, worker.step(&mut scene))).collect();
        if let Some(at) = self.workers.iter().position(Worker::has_taken_event)
            && let Some(harm) = self.trap.take()
        {
            self.harm_worker(at, harm);
        }
        self.conclude(steps)
    }

    fn conclude(&mut self, steps: Vec<(i32, Step)>) -> Step {
        for &(pid, step) in &steps {
            if let Step::Ended(status) = step {
                self.end_process(pid, status);
            }
        }
        combine(steps.into_iter().map(|(_, step)| step))
    }

    fn step_clients(&mut self) -> Step {
        let (pools, machine) = (&self.master.fleet.pools, self.machine.borrow());
        let is_promised = |name: &str| {
            let pool = pools.named(name).and_then(|id| pools.get(id));
            pool.is_some_and(|pool| pool.is_open() || self.master.upgrade.is_replaced())
        };
        combine(
            self.clients
                .iter_mut()
                .map(|client| client.step(is_promised, &machine, &mut self.ledger, &mut self.plan.rng)),
        )
    }

    fn harm_worker(&mut self, at: usize, harm: Harm) {
        let (now, worker) = (self.now(), &mut self.workers[at]);
        worker.running().into_iter().for_each(|number| self.ledger.excuse(number));
        match harm {
            Harm::Kill => self.end_process(self.workers[at].pid, libc::SIGKILL),
            Harm::Pause(time) => (worker.paused_until, self.ledger.has_had_pause) = (now + time, true),
        }
    }

    fn suffer(&mut self, mishap: Mishap) {
        let (now, rng) = (self.now(), &mut self.plan.rng);
        match mishap {
            Mishap::Worker(harm) => {
                rng.choice(0..self.workers.len()).into_iter().for_each(|at| self.harm_worker(at, harm))
            }
            Mishap::WokenWorker(harm) => self.trap = Some(harm),
            Mishap::Manager(harm) => match (rng.choice(&mut self.managers), harm) {
                (Some(manager), Harm::Pause(time)) => manager.paused_until = now + time,
                (Some(&mut Manager { pid, .. }), Harm::Kill) => self.end_process(pid, libc::SIGKILL),
                (None, _) => {}
            },
            Mishap::Template(harm) => match (rng.choice(&mut self.templates), harm) {
                (Some(template), Harm::Pause(time)) => template.paused_until = now + time,
                (Some(&mut Template { pid, .. }), Harm::Kill) => self.end_process(pid, libc::SIGKILL),
                (None, _) => {}
            },
            Mishap::Lie => {
                self.workers.iter().filter(|worker| worker.pool.name == ROGUE).for_each(|worker| worker.lie(rng));
                self.managers.iter().filter(|manager| manager.is_rogue).take(rng.usize(..2)).for_each(|it| it.lie(rng));
            }
            Mishap::Reload { config, flaw } => {
                self.files = (*config, flaw);
                let scope = rng.choice([Scope::All, Scope::All, Scope::Changed, Scope::Pool("b".into())]);
                self.request(scope.unwrap());
            }
            Mishap::FailedUpgrade => self.request(Scope::Upgrade),
        }
    }

    /// As a command would. A signal that means nothing brings the turn.
    fn request(&mut self, scope: Scope) {
        self.master.request_reload(scope, None);
        self.machine.borrow_mut().signal_master(Signal::SIGCHLD);
    }

    fn end(mut self) {
        match self.plan.ending {
            Ending::Finish => self.machine.borrow_mut().signal_master(Signal::SIGQUIT),
            Ending::Interrupt => self.machine.borrow_mut().signal_master(Signal::SIGINT),
            Ending::Upgrade => {
                self.upgrade_succeeds = true;
                self.request(Scope::Upgrade);
            }
        }
        self.run_until("the master ends", None, |world| !world.has_master());
        let tallies = [&self.master.ctx.budget.descriptors, &self.master.ctx.budget.workers].map(Clone::clone);
        let Self { master, machine, _bell: bell, mut templates, mut managers, workers, .. } = self;
        master.finish(&mut Inheritance::default());
        drop(bell);
        for call in &machine.borrow().calls {
            let Call::Signal(pid, Signal::SIGKILL) = *call else { continue };
            templates.retain(|template| template.pid != pid);
            managers.retain(|manager| manager.pid != pid);
        }
        assert_eq!(tallies.map(|tally| tally.count()), [0, 0], "descriptors or workers are still counted");
        assert!(templates.is_empty(), "a template outlives the master");
        assert!(!managers.iter().any(Manager::needs_killing), "a manager outlives the master");
        assert!(workers.iter().all(Worker::is_unadmitted), "a worker outlives the master");
    }

    fn check_turn(&mut self, open_before: &[String]) {
        let (budget, global) = (&self.master.ctx.budget, self.master.in_force.global());
        assert!(budget.descriptors.count() + 16 <= budget.descriptor_limit, "the reserve of descriptors is used up");
        // Each pool that boots a script may bring the worker that proved it.
        let most = global.process_max.map(|limit| limit + self.master.fleet.pools.listed().len());
        assert!(most.is_none_or(|most| budget.workers.count() <= most), "process.max is passed");
        let (all, on_trial) =
            (budget.old_and_new_workers.count(), usize::from(self.master.reloads.services_on_trial().is_some()));
        assert!(global.process_max.is_none_or(|limit| all <= 2 * limit + on_trial), "twice process.max is passed");
        for pool in self.master.fleet.pools.all() {
            let most = 2 * pool.config().pm.max_children.max(MOST_CHILDREN);
            assert!(pool.workers().len() <= most, "twice pm.max_children is passed");
        }
        let held: u64 = self.machine.borrow().usage.values().map(|usage| usage.private_bytes).sum();
        assert!(held <= MEMORY, "the machine is out of memory");
        if matches!(self.master.phase, Phase::Terminating { .. } | Phase::Killing { .. }) {
            self.ledger.excuse_all_of(None);
        }
        // A pool that closes gives its requests only so long, and a paused worker can use that up.
        let (open, has_had_pause) = (self.open_pools(), self.ledger.has_had_pause);
        for name in open_before.iter().filter(|name| !open.contains(name) && has_had_pause) {
            self.ledger.excuse_all_of(Some(name));
        }
    }

    fn check_nobody_waits_needlessly(&self, until: Moment) {
        for entry in self.ledger.waiting().filter(|entry| until - entry.sent.unwrap() > LONGEST_NEEDLESS_WAIT) {
            let pools = &self.master.fleet.pools;
            let Some(pool) = pools.named(&entry.pool).and_then(|id| pools.get(id)) else { continue };
            let serving: Vec<_> =
                pool.workers().filter(|worker| worker.is_serving()).map(|it| it.child.pid()).collect();
            let own = || self.workers.iter().filter(|worker| worker.pool.name == entry.pool);
            let idle_since = own().filter(|worker| serving.contains(&worker.pid)).filter_map(Worker::idle_since).min();
            // One that held a request through its pause has given it back, and the master has yet to hear that.
            let has_just_resumed = |it: &Worker| (it.paused_until..it.paused_until + MOMENT_TO_HEAR).contains(&until);
            let has_reason = own().any(|worker| worker.holds_back() || has_just_resumed(worker))
                || matches!(pool.config().dispatch, Dispatch::Affinity(_));
            let is_needless = idle_since.is_some_and(|since| until - since > LONGEST_NEEDLESS_WAIT) && !has_reason;
            assert!(!is_needless, "it waits beside an idle worker: {entry:?}");
        }
    }

    /// For when all has been quiet for long.
    fn check_nothing_is_left_over(&self) {
        let (fleet, budget) = (&self.master.fleet, &self.master.ctx.budget);
        for pool in fleet.pools.all().filter(|pool| pool.config().name != ROGUE) {
            let active = pool.workers().filter(|worker| worker.is_active()).count();
            let held = (pool.is_open(), pool.connection_count(), pool.queue_length(), active);
            assert_eq!(held, (true, 0, 0, 0), "pool {} holds on to something", pool.config().name);
        }
        assert!(!self.master.reloads.is_under_way() && fleet.candidates.are_done(), "a reload has not ended");
        assert_eq!(budget.connections.count(), fleet.pools.all().map(Pool::connection_count).sum::<usize>());
        assert_eq!(budget.parcels.count(), 0, "a payload is still held");
        let of_workers = fleet.pools.all().flat_map(Pool::workers).map(|worker| worker.child.generation.runtime.tenant);
        let used: HashSet<_> = fleet.pools.all().map(Pool::tenant).chain(of_workers).collect();
        assert_eq!(fleet.tenants.len(), used.len(), "a tenant outlives its pools");
        let managed =
            |manager: &Manager| fleet.tenants.values().any(|tenant| tenant.manager_pid() == Some(manager.pid));
        assert!(self.managers.iter().filter(|it| it.needs_killing()).all(managed), "a manager outlives its tenant");
        let used: HashSet<_> = fleet.tenants.values().map(|tenant| tenant.template).collect();
        assert!(self.templates.len() <= used.len(), "a template outlives its tenants");
    }
}

/// Whether any has acted, and if not, when the first will.
fn combine(steps: impl IntoIterator<Item = Step>) -> Step {
    steps.into_iter().fold(Step::Waits(None), |sum, step| match (sum, step) {
        (Step::Waits(one), Step::Waits(other)) => Step::Waits(earliest([one, other])),
        _ => Step::Acted,
    })
}
