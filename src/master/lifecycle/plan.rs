//! What a trial means to do with each pool, and the doing of it at the commit.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use super::addresses::PoolListeners;
use super::scope::Changes;
use crate::config::{self, Level};
use crate::master::ctx::Ctx;
use crate::master::fleet::{Fleet, Pools};
use crate::master::generation::Generation;
use crate::master::host::listener::{Listener, Terms};
use crate::master::host::listeners::Listeners;
use crate::master::ids::{PoolId, Port};
use crate::master::pool::{Cause, Closing, Pool};

pub struct Plan {
    pub pool: config::Pool,
    pub change: Change,
    pub listeners: PoolListeners,
}

pub enum Change {
    Keep(PoolId),
    Renew(PoolId, Rc<Generation>),
    Add(Rc<Generation>),
}

impl Plan {
    pub fn keeping(pool: &Pool) -> Self {
        let listeners = [Port::Requests, Port::Status].map(|port| pool.listener(port).cloned());
        Self { pool: pool.config().clone(), change: Change::Keep(pool.id()), listeners }
    }

    pub fn generation(&self) -> Option<&Rc<Generation>> {
        match &self.change {
            Change::Keep(_) => None,
            Change::Renew(_, generation) | Change::Add(generation) => Some(generation),
        }
    }

    /// The pool in force that becomes this one.
    pub fn predecessor(&self) -> Option<PoolId> {
        match self.change {
            Change::Keep(id) | Change::Renew(id, _) => Some(id),
            Change::Add(_) => None,
        }
    }
}

/// The pool in force with this listener, or for a task pool that with its name.
pub fn predecessor_of(pool: &config::Pool, listener: Option<&Rc<Listener>>, pools: &Pools) -> Option<PoolId> {
    let id = match listener {
        Some(listener) => pools.at_address(&listener.address.to_string())?.0,
        None => pools.named(&pool.name)?,
    };
    (pools.get(id)?.listener(Port::Requests).map(Rc::as_ptr) == listener.map(Rc::as_ptr)).then_some(id)
}

/// Gives the pools that have a new generation. Those without a plan have `patience` to serve what they hold.
pub fn carry_out(
    plans: Vec<Plan>,
    patience: Duration,
    changes: &mut Changes,
    in_use: &mut Listeners,
    fleet: &mut Fleet,
    ctx: &mut Ctx,
) -> Vec<PoolId> {
    let mut proofs = fleet.candidates.take_workers();
    let mut by_name: HashMap<_, _> =
        fleet.pools.all().map(|pool| (pool.config().name.clone(), pool.namesakes())).collect();
    let (mut listed, mut rolling) = (Vec::new(), Vec::new());
    for Plan { pool: config::Pool { name, .. }, change, listeners } in plans {
        let (id, generation) = match change {
            Change::Keep(id) => (id, None),
            Change::Renew(id, generation) => {
                changes.renewed.push(name.clone());
                (id, Some(generation))
            }
            Change::Add(generation) => {
                changes.added.push(name.clone());
                let namesakes = by_name.remove(&name).unwrap_or_default();
                (fleet.pools.insert(|id| Pool::new(id, generation.clone(), namesakes, ctx)), Some(generation))
            }
        };
        let Some(pool) = fleet.pools.change(id) else { continue };
        listed.push(id);
        pool.listen(Port::Requests, listeners[Port::Requests as usize].as_ref(), ctx);
        pool.listen(Port::Status, listeners[Port::Status as usize].as_ref(), ctx);
        let Some(generation) = generation else { continue };
        if let Some(listen) = &generation.config.listen {
            set_terms(pool, &Terms::of(listen), &generation, in_use, ctx);
        }
        pool.switch(generation, proofs.remove(&name), ctx);
        rolling.push(id);
    }
    let kept: HashSet<_> = listed.iter().copied().collect();
    let closing = Closing { cause: Cause::Removed, since: ctx.now, until: ctx.now + patience };
    let is_gone = |pool: &Pool| pool.is_open() && !kept.contains(&pool.id());
    fleet.pools.change_where(is_gone, |pool| {
        changes.removed.push(pool.config().name.clone());
        pool.close(closing.clone(), ctx);
    });
    fleet.pools.list(listed);
    rolling
}

/// Says who may connect to a pool's sockets from now on, and who may accept.
fn set_terms(pool: &mut Pool, terms: &Terms, generation: &Generation, in_use: &mut Listeners, ctx: &mut Ctx) {
    if pool.listener(Port::Requests).is_some_and(|listener| listener.pass_to(generation.config.user())) {
        match pool.replace_listener(terms, ctx) {
            Ok(listener) => {
                listener.pass_to(generation.config.user());
                in_use.register(&listener);
            }
            Err(reason) => {
                generation.say(Level::Error, &format!("its former user may still accept on its socket: {reason}"), ctx);
            }
        }
    }
    for listener in [Port::Requests, Port::Status].into_iter().filter_map(|port| pool.listener(port)) {
        listener.apply(terms).unwrap_or_else(|reason| ctx.logs.say(Level::Error, reason));
    }
}
