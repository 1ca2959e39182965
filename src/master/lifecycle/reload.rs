//! Start and reload, as one transaction: read, try, commit, roll.

use std::io::{PipeReader, Read};
use std::time::Duration;

use super::in_force::{InForce, Services};
use super::merge::{self, Refusal};
use super::scope::{Changes, Pending, Scope};
use super::trial::{Findings, Trial};
use super::upgrade;
use crate::config::{Config, Flaw, Level, Message, Occasion};
use crate::master::ctx::Ctx;
use crate::master::error::StartError;
use crate::master::fleet::Fleet;
use crate::master::host::{Loaded, Loading, Reading, Target};
use crate::master::ids::{ClientId, PoolId, Token};
use crate::master::poller::Watched;
use crate::sys::child::Process;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;
use crate::sys::{Context, fd, would_block};

const LOAD_TIME: Duration = Duration::from_secs(180);
/// How long a reload waits for the new generation's first workers, once no old one takes requests.
const FILL_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Reloads {
    pub pending: Pending<ClientId>,
    current: Option<(Reload, Step)>,
}

/// What has been asked for, and who waits to hear how it went.
pub struct Reload {
    pub scope: Scope,
    pub clients: Vec<ClientId>,
    /// Complete from the commit on.
    pub changes: Changes,
}

impl Reload {
    fn new(scope: Scope, clients: Vec<ClientId>) -> Self {
        Self { scope, clients, changes: Changes::default() }
    }
}

enum Step {
    Loading {
        loader: Loader,
        until: Moment,
    },
    Loaded(Loaded),
    /// Its managers and candidates have deadlines of their own.
    Trying(Box<Trial>),
    /// These pools have not finished changing to their new generation.
    Rolling {
        pools: Vec<PoolId>,
        fill_until: Moment,
    },
    /// It is for the new master to say how an upgrade went.
    HandingOver,
}

struct Loader {
    process: Process,
    pipe: Watched<PipeReader>,
    bytes: Vec<u8>,
}

/// A step that the rest of the master must know of.
pub enum Progress {
    Began,
    Committed,
    /// The new binary has passed its test. This waits for [`Reloads::cancel`].
    Upgradable,
    Completed(Reload),
    Failed(Reload, StartError),
}

impl Reloads {
    pub fn starting_with(config: Config) -> Self {
        let step = Step::Loaded(config.into());
        Self { pending: Pending::default(), current: Some((Reload::new(Scope::Start, Vec::new()), step)) }
    }

    pub fn is_under_way(&self) -> bool {
        self.current.is_some()
    }

    pub fn services_on_trial(&self) -> Option<&Services> {
        if let Some((_, Step::Trying(trial))) = &self.current { Some(&trial.services) } else { None }
    }

    pub fn deadline(&self, now: Moment) -> Option<Moment> {
        match self.current.as_ref()?.1 {
            Step::Loading { until, .. } => Some(until),
            Step::Rolling { fill_until, .. } => Some(fill_until).filter(|&until| now < until),
            Step::Loaded(_) | Step::Trying(_) | Step::HandingOver => None,
        }
    }

    pub fn on_loader(&mut self) {
        let Some((_, step @ Step::Loading { .. })) = &mut self.current else { return };
        if let Step::Loading { loader, .. } = step
            && !(&*loader.pipe).read_to_end(&mut loader.bytes).is_err_and(|error| would_block(&error))
        {
            let broken = |_| Loaded::Mistakes("the process that read the configuration failed".into());
            *step = Step::Loaded(crate::protocol::decode(&loader.bytes).unwrap_or_else(broken));
        }
    }

    /// Takes the steps that are due, up to the next one that others must know of.
    pub fn advance(&mut self, in_force: &mut InForce, fleet: &mut Fleet, ctx: &mut Ctx) -> Option<Progress> {
        let Some((mut reload, step)) = self.current.take() else {
            let (scope, clients) = self.pending.take()?;
            let step = begin(&scope, in_force, ctx);
            self.current = Some((Reload::new(scope, clients), step));
            return Some(Progress::Began);
        };
        let (next, progress) = match step {
            Step::Loading { loader, until } if ctx.now >= until => {
                ctx.host.signal(loader.process, Target::Process, Signal::SIGKILL);
                return Some(Progress::Failed(
                    reload,
                    StartError::Setup("reading the configuration took too long".into()),
                ));
            }
            Step::Loaded(Loaded::Mistakes(text)) => return Some(Progress::Failed(reload, StartError::Setup(text))),
            Step::Loaded(Loaded::Upgradable(config)) => {
                match config.and_then(|new| upgrade::obstacle(&in_force.config, *new)) {
                    None => (Step::HandingOver, Some(Progress::Upgradable)),
                    Some(reason) => return Some(Progress::Failed(reload, StartError::Setup(reason))),
                }
            }
            Step::Loaded(Loaded::Config(reading)) => {
                return match prepare(*reading, &mut reload, in_force, fleet, ctx) {
                    Ok(trial) => {
                        self.current = Some((reload, Step::Trying(trial)));
                        self.advance(in_force, fleet, ctx)
                    }
                    Err(reason) => Some(Progress::Failed(reload, StartError::Setup(reason))),
                };
            }
            // A tenant's own code decides how long its trial takes, so an operator does not wait for it.
            Step::Trying(trial) if !reload.scope.is_operators() && self.pending.has_operators() => {
                trial.abandon(in_force, fleet, ctx);
                self.pending.add(reload.scope, reload.clients);
                return self.advance(in_force, fleet, ctx);
            }
            Step::Trying(mut trial) => match trial.advance(fleet, ctx) {
                Ok(false) => (Step::Trying(trial), None),
                Ok(true) => {
                    let (pools, changes) = trial.commit(in_force, fleet, ctx);
                    let of_others = std::mem::replace(&mut reload.changes, changes).remarks;
                    reload.changes.remarks.extend(of_others);
                    (Step::Rolling { pools, fill_until: ctx.now + FILL_TIME }, Some(Progress::Committed))
                }
                Err(reason) => {
                    trial.abandon(in_force, fleet, ctx);
                    return Some(Progress::Failed(reload, StartError::Php(reason)));
                }
            },
            Step::Rolling { mut pools, fill_until } => {
                // A busy pool may never be without a worker that is starting.
                let has_rolled =
                    |id: &mut PoolId| fleet.pools.get(*id).is_none_or(|it| it.has_rolled(ctx.now < fill_until));
                while pools.pop_if(has_rolled).is_some() {}
                if pools.is_empty() {
                    return Some(Progress::Completed(reload));
                }
                (Step::Rolling { pools, fill_until }, None)
            }
            step @ (Step::Loading { .. } | Step::HandingOver) => (step, None),
        };
        self.current = Some((reload, next));
        progress
    }

    /// Ends the reload in progress, with no effect if it has not been committed.
    pub fn cancel(&mut self, in_force: &InForce, fleet: &mut Fleet, ctx: &mut Ctx) -> Option<Reload> {
        let (reload, step) = self.current.take()?;
        match step {
            Step::Loading { loader, .. } => ctx.host.signal(loader.process, Target::Process, Signal::SIGKILL),
            Step::Trying(trial) => trial.abandon(in_force, fleet, ctx),
            Step::Loaded(_) | Step::Rolling { .. } | Step::HandingOver => {}
        }
        Some(reload)
    }

    /// Gives all the clients that were waiting.
    pub fn cancel_all(&mut self, in_force: &InForce, fleet: &mut Fleet, ctx: &mut Ctx) -> Vec<ClientId> {
        let of_current = self.cancel(in_force, fleet, ctx).map(|reload| reload.clients);
        of_current.into_iter().chain(std::iter::from_fn(|| Some(self.pending.take()?.1))).flatten().collect()
    }
}

fn begin(scope: &Scope, in_force: &InForce, ctx: &mut Ctx) -> Step {
    let (path, program) = (in_force.invocation.options.path.display(), in_force.invocation.program.display());
    let occasion = if scope.pool().is_some() { Occasion::ReloadOfOnePool } else { Occasion::Reload };
    let reading =
        Some(Loading::Config { occasion, with_ini_digests: matches!(scope, Scope::Changed | Scope::Pool(_)) });
    let (what, loading) = match scope {
        Scope::Start | Scope::All => (format!("every pool, from {path}"), reading),
        Scope::Changed => (format!("changed pools, from {path}"), reading),
        Scope::Pool(name) => (format!("pool {name}"), reading),
        Scope::Renew(name) => (format!("pool {name}"), None),
        Scope::Upgrade => (format!("upgrading to {program}"), Some(Loading::NewProgram)),
    };
    ctx.logs.say(Level::Notice, "Reloading in progress ...");
    ctx.logs.say(Level::Notice, format!("reloading: {what}"));
    let Some(loading) = loading else {
        return Step::Loaded(Config::clone(&in_force.config).into());
    };
    let started = ctx.host.start_loader(loading).and_then(|(process, pipe)| {
        fd::set_nonblocking(&pipe)?;
        Ok(Loader { process, pipe: ctx.poller.add_for_input(pipe, Token::Loader)?, bytes: Vec::new() })
    });
    match started.context(|| "cannot start a process to read the configuration".into()) {
        Ok(loader) => Step::Loading { loader, until: ctx.now + LOAD_TIME },
        Err(reason) => Step::Loaded(Loaded::Mistakes(reason)),
    }
}

/// In full, where the flaw comes from messages.
fn explain(flaw: &Flaw, messages: &[Message]) -> String {
    let first = messages.iter().find(|it| Flaw::new(it.subject.clone(), &it.text).reason == flaw.reason);
    let is_related =
        |it: &&Message| it.subject == flaw.subject || first.is_some_and(|first| first.subject == it.subject);
    first.map_or_else(|| flaw.reason.clone(), |_| Message::errors_in(messages.iter().filter(is_related)))
}

fn prepare(
    Reading { config, mut messages, ini_digests, lost_error_log, lost_logs }: Reading,
    Reload { scope, changes, .. }: &mut Reload,
    in_force: &mut InForce,
    fleet: &mut Fleet,
    ctx: &mut Ctx,
) -> Result<Box<Trial>, String> {
    if !matches!(scope, Scope::Start | Scope::Renew(_)) {
        ctx.logs.reopen();
    }
    let config = match scope {
        Scope::Pool(name) => {
            let of_others = config.flaws.iter().filter(|flaw| !flaw.subject.is_pool(name));
            changes.remarks.extend(of_others.map(|flaw| format!("{} is broken: {}", flaw.title(), flaw.reason)));
            merge::with_one_pool(&in_force.config, &config, name).map_err(|refusal| match refusal {
                Refusal::Unknown => [&[format!("there is no pool '{name}'")], &changes.remarks[..]].concat().join("\n"),
                Refusal::Broken(flaw) => explain(&flaw, &messages),
            })?
        }
        Scope::Renew(_) => config,
        _ => merge::keeping_broken_pools(&in_force.config, config),
    };
    if let Some(reason) = lost_error_log.filter(|_| scope.pool().is_none()) {
        return Err(reason);
    }
    let findings = Findings { ini_digests, lost_logs };
    let mut trial = Box::new(Trial::new(&config, scope.clone(), &findings, in_force, fleet));
    let prepared = trial.prepare(&config, &findings, in_force, fleet, ctx);
    let renewed = trial.renewed_pools();
    messages.retain(|Message { subject, level, .. }| match (&*scope, &subject.pool) {
        (Scope::Pool(name), _) => subject.is_pool(name),
        (Scope::Changed, Some(pool)) => *level >= Level::Error || renewed.contains(&**pool),
        _ => true,
    });
    ctx.logs.say_all(&messages);
    match prepared {
        Ok(()) => Ok(trial),
        Err(reason) => {
            trial.abandon(in_force, fleet, ctx);
            Err(reason)
        }
    }
}
