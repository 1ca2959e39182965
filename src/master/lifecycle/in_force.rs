//! The configuration in force, and what it holds outside the pools.

use std::rc::Rc;

use crate::config::{Config, Global, Level};
use crate::master::ctx::Ctx;
use crate::master::host::inheritance::Journals;
use crate::master::host::invocation::Invocation;
use crate::master::host::listener::Listener;
use crate::master::host::listeners::Listeners;
use crate::master::host::pid_file::PidFile;

/// The listeners of the control socket and the monitor, in the order of `Service`.
pub type Services = [Option<Rc<Listener>>; 2];

pub struct InForce {
    pub invocation: Rc<Invocation>,
    /// It has no pools until the start has been committed.
    pub config: Rc<Config>,
    pub listeners: Listeners,
    pub services: Services,
    pub pid_file: Option<PidFile>,
    /// Present during the start, if that is an upgrade.
    pub predecessors_journals: Option<Journals>,
}

impl InForce {
    pub fn new(invocation: Rc<Invocation>, global: Global, listeners: Listeners) -> Self {
        let config = Rc::new(Config { global, pools: Vec::new(), flaws: Vec::new() });
        Self {
            invocation,
            config,
            listeners,
            services: Services::default(),
            pid_file: None,
            predecessors_journals: None,
        }
    }

    pub fn global(&self) -> &Global {
        &self.config.global
    }

    /// After a failed upgrade, the master has another pid.
    pub fn rewrite_pid_file(&mut self, ctx: &mut Ctx) {
        self.pid_file = None;
        match self.global().pid.as_deref().map(PidFile::create).transpose() {
            Ok(pid_file) => self.pid_file = pid_file,
            Err(reason) => ctx.logs.say(Level::Error, reason),
        }
    }
}
