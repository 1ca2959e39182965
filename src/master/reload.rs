//! Start and reload, as one transaction: read, try, commit, roll.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::generation::Trial;
use super::policy::reloads::{self, Scope};
use super::workers::Life;
use super::{Answer, ClientId, Invocation, Master, PoolId, StartFailure, Timer, Token, give_up};
use crate::config::{self, Config, Global, Level, Message};
use crate::event::Interest;
use crate::log::{Log, Logs};
use crate::status::table;
use crate::sys::process::{self, Process};
use crate::sys::signal::Signal;
use crate::sys::time::Moment;
use crate::sys::{Context, fd, would_block};

const LOAD_TIME: Duration = Duration::from_secs(180);
/// How long a reload waits for the new generation's first workers, once no old one takes requests.
const FILL_TIME: Duration = Duration::from_secs(3);

pub struct Reload {
    scope: Scope,
    clients: Vec<ClientId>,
    step: Step,
}

enum Step {
    /// A child reads the files, since that and looking up users can block.
    Loading {
        child: Process,
        pipe: PipeReader,
        bytes: Vec<u8>,
    },
    Trying(Box<Trial>),
    /// These pools have not finished changing to the generation that was committed then.
    Rolling(Vec<PoolId>, Moment),
    /// Between two steps, or waiting for a new master to say how its start went.
    Elsewhere,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Loaded {
    Config(Box<Config>, Vec<Message>),
    Mistakes(Vec<Message>),
    /// The new binary passes its configuration test.
    Upgradable,
}

impl Reload {
    pub fn global(&self) -> Option<&Global> {
        if let Step::Trying(trial) = &self.step { Some(&trial.config.global) } else { None }
    }
}

impl Invocation {
    pub fn open_error_log(&self, logs: &mut Logs, global: &Global) -> Result<Log, String> {
        let log = logs.open_error_log(&global.error_log)?;
        if self.log_to_stderr { logs.open_stderr().context(|| "failed to log to stderr".into()) } else { Ok(log) }
    }
}

impl Master {
    pub(super) fn start(&mut self, config: Config) {
        self.reload = Some(Reload { scope: Scope::All, clients: Vec::new(), step: Step::Elsewhere });
        // During an upgrade, systemd's watchdog is running already.
        self.schedule_notify();
        self.try_config(Rc::new(config));
    }

    pub(super) fn request_reload(&mut self, scope: Scope, client: Option<ClientId>) {
        if self.is_stopping() {
            client.inspect(|&client| self.respond(client, &Answer::failure("fpm is stopping")));
        } else {
            self.pending_reloads.add(scope, client);
        }
    }

    /// Takes the next step that is due, and says whether there was one.
    pub(super) fn advance_reload(&mut self) -> bool {
        if let Some((reason, failure)) = self.trial_failure.take() {
            self.fail_reload(&reason, failure);
            return true;
        }
        let Some(mut reload) = self.reload.take() else {
            let next = (self.outcome.is_none() && !self.is_stopping()).then(|| self.pending_reloads.take()).flatten();
            return next.map(|(scope, clients)| self.begin_reload(scope, clients)).is_some();
        };
        let mut advanced = false;
        reload.step = match reload.step {
            Step::Trying(mut trial) => {
                advanced = self.advance_trial(&mut trial) && self.trial_failure.is_none();
                if advanced { Step::Rolling(self.commit(*trial), self.now) } else { Step::Trying(trial) }
            }
            Step::Rolling(mut pools, committed) => {
                while pools.pop_if(|pool| self.has_rolled(*pool, committed)).is_some() {}
                if pools.is_empty() {
                    self.complete_reload(&reload.scope, &reload.clients);
                    return true;
                }
                Step::Rolling(pools, committed)
            }
            step => step,
        };
        self.reload = Some(reload);
        advanced || self.trial_failure.is_some()
    }

    /// Whether only workers of the new generation take requests, or it is clear that waiting will not bring that.
    fn has_rolled(&self, id: PoolId, committed: Moment) -> bool {
        let Some(pool) =
            self.pools.get(id).filter(|pool| pool.backoff.persistent_failure().is_none() && !pool.is_closing())
        else {
            return true;
        };
        let workers = || self.workers_of(id).map(|(_, worker)| worker);
        // A busy pool may never be without a worker that is starting.
        let is_filling =
            (pool.owed > 0 || workers().any(|worker| worker.is_starting())) && self.now - committed < FILL_TIME;
        !is_filling && !workers().any(|worker| worker.outdated && worker.life == Life::Serving)
    }

    fn begin_reload(&mut self, scope: Scope, clients: Vec<ClientId>) {
        let what = match &scope {
            Scope::All => format!("every pool, from {}", self.invocation.options.path.display()),
            Scope::Changed => format!("changed pools, from {}", self.invocation.options.path.display()),
            Scope::Pool(name) | Scope::Renew(name) => format!("pool {name}"),
            Scope::Upgrade => format!("upgrading to {}", self.invocation.program.display()),
        };
        self.logs.say(Level::Notice, "Reloading in progress ...");
        self.logs.say(Level::Notice, format!("reloading: {what}"));
        self.notifier.reloading();
        self.reload = Some(Reload { scope: scope.clone(), clients, step: Step::Elsewhere });
        if matches!(scope, Scope::Renew(_)) {
            return self.try_config(self.config.clone());
        }
        match self
            .start_loader(scope == Scope::Upgrade)
            .context(|| "cannot start a process to read the configuration".into())
        {
            Ok(step) => self.set_step(step),
            Err(reason) => self.fail_reload(&reason, StartFailure::Setup),
        }
    }

    fn set_step(&mut self, step: Step) {
        self.reload.as_mut().map(|reload| reload.step = step).expect("steps belong to a reload");
    }

    fn start_loader(&mut self, for_upgrade: bool) -> io::Result<Step> {
        let (pipe, mut writer) = io::pipe()?;
        fd::set_nonblocking(&pipe)?;
        let kept: Vec<_> = self.launcher.descriptors().into_iter().chain([writer.as_raw_fd()]).collect();
        let (launcher, invocation) = (&mut self.launcher, &self.invocation);
        let load = || {
            let loaded = if for_upgrade {
                invocation.test_new_program()
            } else {
                match config::load(&invocation.options, &mut launcher.php_names()) {
                    config::Loaded { config: Some(config), messages, .. } => Loaded::Config(config.into(), messages),
                    config::Loaded { messages, .. } => Loaded::Mistakes(messages),
                }
            };
            postcard::to_stdvec(&loaded).map_or(1, |bytes| writer.write_all(&bytes).is_err().into())
        };
        #[allow(unsafe_code)]
        // SAFETY: `kept` lists the pipe and all that the launcher holds.
        let pid = unsafe { process::spawn_clean(&kept, load) }?;
        let child = Process::hold(pid)?;
        self.fds.watch(&pipe, Token::Loader, Interest::Read)?;
        self.timers.set(Timer::Reload, self.now + LOAD_TIME);
        Ok(Step::Loading { child, pipe, bytes: Vec::new() })
    }

    pub(super) fn on_loader(&mut self) {
        let Some(Reload { step: Step::Loading { pipe, bytes, .. }, scope, .. }) = &mut self.reload else { return };
        if pipe.read_to_end(bytes).is_err_and(|error| would_block(&error)) {
            return;
        }
        self.fds.forget(&*pipe);
        self.timers.cancel(Timer::Reload);
        let (scope, loaded) = (scope.clone(), crate::protocol::decode(bytes));
        self.set_step(Step::Elsewhere);
        match loaded {
            Ok(Loaded::Config(config, messages)) => {
                self.logs.say_all(&messages);
                self.logs.reopen();
                let Scope::Pool(name) = scope else { return self.try_config(config.into()) };
                match reloads::with_one_pool(&self.config.pools, config.pools, |pool| pool.name == name) {
                    Some(pools) => self.try_config(Rc::new(Config { global: self.config.global.clone(), pools })),
                    None => self.fail_reload(&format!("there is no pool '{name}'"), StartFailure::Setup),
                }
            }
            Ok(Loaded::Mistakes(messages)) => {
                let mistakes = messages.iter().filter(|message| message.level >= Level::Error);
                let lines: Vec<_> = mistakes
                    .flat_map(|message| std::iter::once(&message.text).chain(&message.detail))
                    .cloned()
                    .collect();
                self.fail_reload(&lines.join("\n"), StartFailure::Setup);
            }
            Ok(Loaded::Upgradable) => {
                self.upgrade().unwrap_or_else(|reason| self.fail_reload(&reason, StartFailure::Setup))
            }
            Err(_) => self.fail_reload("the process that read the configuration failed", StartFailure::Setup),
        }
    }

    fn try_config(&mut self, config: Rc<Config>) {
        let Some(scope) = self.reload.as_ref().map(|reload| reload.scope.clone()) else { return };
        let mut trial = Box::new(Trial::new(config));
        if let Err(reason) = self.prepare(&mut trial, &scope) {
            self.note_trial_failure(reason, StartFailure::Setup);
        } else if self.on_ready.is_some() && !self.succession.has_predecessor() {
            // Probes should hear that the start is under way.
            self.replace_services(trial.services.clone());
        }
        self.set_step(Step::Trying(trial));
    }

    /// The trial is abandoned when the current handler is done.
    pub(super) fn note_trial_failure(&mut self, reason: String, failure: StartFailure) {
        self.trial_failure.get_or_insert((reason, failure));
    }

    /// Ends the reload in progress without any effect, and gives those who wait for it.
    fn cancel_reload(&mut self) -> Vec<ClientId> {
        self.timers.cancel(Timer::Reload);
        let Some(Reload { clients, step, .. }) = self.reload.take() else { return Vec::new() };
        match step {
            Step::Loading { child, pipe, .. } => {
                child.signal(Signal::SIGKILL);
                self.fds.forget(pipe);
            }
            Step::Trying(trial) => self.abandon(*trial),
            Step::Rolling(..) | Step::Elsewhere => {}
        }
        self.trial_failure = None;
        clients
    }

    pub(super) fn end_all_reloads(&mut self, answer: &Answer) {
        let mut clients = self.cancel_reload();
        clients.extend(std::iter::from_fn(|| self.pending_reloads.take()).flat_map(|(_, clients)| clients));
        clients.into_iter().for_each(|client| self.respond(client, answer));
    }

    pub(super) fn fail_reload(&mut self, reason: &str, failure: StartFailure) {
        let clients = self.cancel_reload();
        if self.on_ready.is_some() {
            self.succession.failure = Some(reason.into());
            self.outcome = Some(Err(give_up(&mut self.logs, reason, failure)));
            return;
        }
        reason.lines().for_each(|line| self.logs.say(Level::Error, line));
        self.logs.say(Level::Error, "reload failed, and the previous configuration keeps serving");
        self.reloads_failed += 1;
        self.notifier.ready("Reload failed, and the previous configuration keeps serving");
        clients.into_iter().for_each(|client| self.respond(client, &Answer::failure(reason)));
    }

    fn complete_reload(&mut self, scope: &Scope, clients: &[ClientId]) {
        self.logs.say(Level::Notice, format!("fpm is running, pid {}", std::process::id()));
        self.logs.say(Level::Notice, "ready to handle connections");
        self.notifier.ready("Ready to handle connections");
        self.start_notifying();
        self.heartbeat();
        let Some(on_ready) = self.on_ready.take() else {
            self.reloads_succeeded += 1;
            let text =
                if let Scope::Pool(name) = scope { format!("reloaded pool {name}\n") } else { "reloaded\n".into() };
            return clients.iter().for_each(|&client| self.respond(client, &Answer::success(&text)));
        };
        self.logs.finish();
        self.logs.stop_echo();
        if self.invocation.prints_table {
            let _ = io::stdout().write_all(table::pools(&self.overview(None, true)).as_bytes());
        }
        self.greet_predecessor();
        on_ready();
    }
}
