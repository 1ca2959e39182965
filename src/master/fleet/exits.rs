//! Logs how processes ended. The status comes by another way than the end of the channel, and often later.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use crate::config::Level;
use crate::master::ctx::Ctx;
use crate::master::event::{Departed, Expectation};
use crate::master::ids::TenantId;
use crate::master::oom::OomKills;
use crate::master::pool::Child;
use crate::sys::process;

/// How long an exit status is waited for.
const STATUS_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Exits {
    departed: HashMap<i32, Departed>,
    oom_kills: OomKills,
}

/// An exit status, from the kernel or from a manager, which may tell only of its own workers.
#[derive(Clone, Copy)]
pub struct Exit {
    pub pid: i32,
    pub status: ExitStatus,
    /// Zero where it is not known.
    pub cpu: Duration,
    pub witness: Option<TenantId>,
}

impl Exit {
    pub fn is_of(&self, child: &Child) -> bool {
        child.process.is_some_and(|process| process.pid == self.pid)
            && self.may_concern(child.generation.runtime.tenant)
    }

    fn may_concern(&self, tenant: TenantId) -> bool {
        self.witness.is_none_or(|witness| witness == tenant)
    }

    pub fn is_crash(&self) -> bool {
        matches!(self.status.signal(), Some(libc::SIGSEGV | libc::SIGBUS))
    }
}

impl Exits {
    pub fn expect(&mut self, departed: Departed) {
        if departed.pid != 0 {
            self.departed.insert(departed.pid, departed);
        }
    }

    pub fn expects(&self, pid: i32) -> bool {
        self.departed.contains_key(&pid)
    }

    pub fn forget_old(&mut self, ctx: &Ctx) {
        self.departed.retain(|_, departed| ctx.now - departed.left < STATUS_TIME);
        self.oom_kills.write_off_old(ctx.now, || ctx.host.oom_kills());
    }

    pub fn managers(&self) -> impl Iterator<Item = i32> {
        self.departed.values().filter(|departed| departed.owner.is_none()).map(|departed| departed.pid)
    }

    /// Logs the exit, and says whose it was.
    pub fn conclude(&mut self, exit: Exit, is_stopping: bool, ctx: &mut Ctx) -> Option<Departed> {
        let how = process::describe_exit(exit.status);
        if !self.departed.get(&exit.pid).is_some_and(|departed| exit.may_concern(departed.tenant)) {
            ctx.logs.say(Level::Debug, format!("unknown child ({}) exited {how}", exit.pid));
            return None;
        }
        let departed = self.departed.remove(&exit.pid)?;
        let Departed { ref name, born, left, expectation, was_killed, is_explained, .. } = departed;
        let level = match expectation {
            _ if is_stopping => Level::Debug,
            Expectation::Any => Level::Debug,
            Expectation::Exit if exit.status.signal().is_none() => Level::Debug,
            Expectation::None if exit.status.success() => Level::Notice,
            Expectation::None | Expectation::Exit => Level::Warning,
        };
        ctx.logs.say(level, format!("{name} exited {how} after {:.6} seconds from start", (left - born).as_secs_f64()));
        let is_unexpected_kill = exit.status.signal() == Some(libc::SIGKILL) && !was_killed;
        if is_unexpected_kill && self.oom_kills.claim_one(ctx.host.oom_kills()) && !is_explained {
            ctx.logs.say(Level::Warning, format!("{name} was killed as the kernel ran out of memory"));
        }
        Some(departed)
    }
}
