//! Replaces the master's binary and keeps its pid.
//!
//! The master forks. The child carries on with the old workers, and the parent becomes the new binary. When that is
//! ready, the child passes it every connection as it falls idle, drains and exits. If the new binary fails, the child
//! stays the master, and the parent only holds the pid for the sake of whoever supervises it.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::rc::Rc;

use super::in_force::InForce;
use super::merge;
use crate::config::{self, Config, Flaw, Level};
use crate::event::Interest;
use crate::master::ctx::{CROWDED_PAUSE, Ctx, MESSAGES_PER_TURN};
use crate::master::fleet::Pools;
use crate::master::host::predecessor::Predecessor;
use crate::master::host::systemd::Notifier;
use crate::master::host::{Bequest, Target};
use crate::master::ids::Token;
use crate::master::poller::Watched;
use crate::master::pool::Cause;
use crate::master::successor::Successor;
use crate::protocol::handover::{PassedConnection, Takeover, ToStandIn, ToSuccessor};
use crate::protocol::{Disposition, NoMessage};
use crate::sys::fd;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;

/// Why the pools in force cannot become these by an upgrade. The new master would know neither a broken pool's old
/// settings nor a socket's former user.
pub fn obstacle(old: &Config, new: Config) -> Option<String> {
    let new = merge::keeping_broken_pools(old, new);
    let is_serving = |flaw: &&Flaw| old.pools.iter().any(|pool| flaw.subject.is_pool(&pool.name));
    if let Some(flaw) = new.flaws.iter().find(is_serving) {
        return Some(format!("an upgrade cannot keep the old settings of {}: {}", flaw.title(), flaw.reason));
    }
    let users: HashMap<_, _> =
        old.pools.iter().filter_map(|pool| Some((&pool.listen.as_ref()?.address, pool.user()))).collect();
    let former_user = |pool: &config::Pool| users.get(&pool.listen.as_ref()?.address).copied();
    let pool = new.pools.iter().find(|pool| former_user(pool).is_some_and(|former| former != pool.user()))?;
    Some(format!("[pool {}] its socket passes to another user, so run `fpm reload` before the upgrade", pool.name))
}

/// The old master's side.
#[derive(Default)]
pub enum Upgrade {
    #[default]
    NotAsked,
    /// The new master's start has deadlines of its own. This one could enforce none, as that has the service's pid.
    Starting(Watched<ToSuccessor>),
    /// `None` once the new master has gone.
    Replaced(Option<Rc<Successor>>),
}

pub enum Outcome {
    Replaced,
    /// This process stays the master.
    Failed(String),
}

impl Upgrade {
    pub fn is_replaced(&self) -> bool {
        matches!(self, Self::Replaced(_))
    }

    /// Why pools close when this master stops.
    pub fn cause_of_stop(&self) -> Cause {
        match self {
            Self::NotAsked | Self::Starting(_) => Cause::Stop,
            Self::Replaced(successor) => Cause::Upgrade(successor.as_ref().map(Rc::downgrade).unwrap_or_default()),
        }
    }

    /// Returns in the child alone, whose parent speaks to systemd from now on.
    pub fn begin(&mut self, bequest: Bequest, ctx: &mut Ctx) -> Result<(), String> {
        ctx.logs.stop_threads()?;
        let channel = ctx.host.fork_for_upgrade(bequest)?;
        let channel = ctx.poller.add(channel, Token::Successor);
        let heard = ctx.poller.renew().and_then(|()| channel.wait_for(Some(Interest::Read)));
        if let Err(error) = heard {
            ctx.logs.say(Level::Error, format!("cannot wait for the new master: {error}"));
        }
        *self = Self::Starting(channel);
        Ok(())
    }

    /// The new master has spoken, or ended.
    pub fn on_ready(&mut self, notifier: &mut Notifier, in_force: &InForce) -> Option<Outcome> {
        let (next, outcome) = match std::mem::take(self) {
            Self::Starting(channel) => match channel.receive() {
                Err(NoMessage::NotYet) => (Self::Starting(channel), None),
                Ok(Ok(Takeover { addresses, unwanted })) => {
                    for listener in in_force.listeners.all() {
                        listener.set_owned(listener.is_owned() && unwanted.contains(&listener.as_fd().as_raw_fd()));
                    }
                    (Self::Replaced(Some(Rc::new(Successor { channel, addresses }))), Some(Outcome::Replaced))
                }
                failure => {
                    *notifier = Notifier::new(Some(ToStandIn::nonblocking(channel.into_inner().into())));
                    let reason = failure.ok().and_then(Result::err);
                    (
                        Self::NotAsked,
                        Some(Outcome::Failed(reason.unwrap_or("the new master ended before it was ready".into()))),
                    )
                }
            },
            Self::Replaced(successor) => {
                (Self::Replaced(successor.filter(|it| matches!(it.channel.receive(), Err(NoMessage::NotYet)))), None)
            }
            Self::NotAsked => (Self::NotAsked, None),
        };
        *self = next;
        outcome
    }
}

/// The new master's side, for as long as the old one lives.
pub struct Succession {
    predecessor: Watched<Predecessor>,
    /// The old master's listeners that this one has no use for.
    unwanted: Vec<RawFd>,
}

impl Succession {
    pub fn new(predecessor: Predecessor, ctx: &Ctx) -> Self {
        Self { predecessor: ctx.poller.add(predecessor, Token::Predecessor), unwanted: Vec::new() }
    }

    pub fn old_master(&self) -> i32 {
        self.predecessor.process.pid
    }

    pub fn leave_listener(&mut self, number: RawFd) {
        self.unwanted.push(number);
    }

    /// Tells the old master that this one is ready.
    pub fn take_over(&mut self, pools: &Pools) {
        let takeover =
            Takeover { addresses: pools.addresses().cloned().collect(), unwanted: std::mem::take(&mut self.unwanted) };
        let _ = self.predecessor.channel.send(&Ok(takeover));
    }

    /// Connections stay in the channel while there is no descriptor for them. Gives the time to look again then.
    pub fn settle(&self, ctx: &mut Ctx) -> Option<Moment> {
        let has_room = ctx.budget.room_for_urgent() > 0;
        if !has_room && fd::is_readable(&self.predecessor) {
            ctx.report_crowding();
        }
        let is_heard = self.predecessor.wait_for(has_room.then_some(Interest::Read)).is_ok() && has_room;
        (!is_heard).then_some(ctx.now + CROWDED_PAUSE)
    }

    pub fn forward(&self, signal: Signal, ctx: &mut Ctx) {
        ctx.host.signal(self.predecessor.process, Target::Process, signal);
    }

    /// Takes the connections that the old master passes on, and says whether that is still there.
    pub fn on_ready(&self, pools: &mut Pools, ctx: &mut Ctx) -> bool {
        for _ in 0..MESSAGES_PER_TURN.min(ctx.budget.room_for_urgent()) {
            let PassedConnection { address, has_spoken, bytes, connection } = match self.predecessor.channel.receive() {
                Ok(passed) => passed,
                Err(NoMessage::NotYet) => break,
                Err(NoMessage::Closed | NoMessage::Bad(_)) => return false,
            };
            if let Some(((id, port), fd)) = pools.at_address(&address).zip(connection.into_shared())
                && let Some(pool) = pools.change(id)
            {
                pool.receive(fd, port, has_spoken, Disposition::Keep(bytes), ctx);
            }
        }
        true
    }

    /// This master has failed to start, so the old one must serve on.
    pub fn hand_back(self, failure: String) -> Predecessor {
        Predecessor { failure, ..self.predecessor.into_inner() }
    }
}
