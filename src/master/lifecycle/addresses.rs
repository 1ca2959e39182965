//! Who gets which listener in a trial.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

use super::in_force::{InForce, Services};
use crate::config::{self, Address, Global, Level};
use crate::master::ctx::Ctx;
use crate::master::fleet::Pools;
use crate::master::host::listener::{Listener, Terms};
use crate::master::ids::Service;

/// In the order of `Port`.
pub type PoolListeners = [Option<Rc<Listener>>; 2];

#[derive(Default)]
pub struct Addresses {
    taken: HashSet<Address>,
    /// Those that a pool has and wants to keep, with its name. Another's mistake must not cost it them. One that
    /// is new, and that several want, may be nobody's.
    reserved: HashMap<Address, Option<String>>,
    /// What php-fpm logs of the listeners that were there before, by their pools' names.
    notes: Vec<(Option<String>, String)>,
}

impl Addresses {
    pub fn new(wanted: &[config::Pool], in_force: &Pools) -> Self {
        let contested = config::contested_addresses(wanted).into_iter();
        let reserved = contested.map(|(address, owner)| (address.clone(), owner.map(Into::into))).collect();
        let mut addresses = Self { reserved, ..Self::default() };
        for pool in wanted {
            let Some(old) = in_force.named(&pool.name).and_then(|id| in_force.get(id)) else { continue };
            let kept = pool.addresses().filter(|&address| old.config().addresses().any(|held| held == address));
            addresses.reserved.extend(kept.map(|address| (address.clone(), Some(pool.name.clone()))));
        }
        addresses
    }

    /// For a pool that stays as it is.
    pub fn reserve_for(&mut self, pool: &config::Pool) {
        self.reserved.extend(pool.addresses().map(|address| (address.clone(), Some(pool.name.clone()))));
    }

    pub fn listen_for(
        &mut self,
        pool: &config::Pool,
        in_force: &mut InForce,
        ctx: &mut Ctx,
    ) -> Result<PoolListeners, String> {
        let Some(listen) = &pool.listen else { return Ok([None, None]) };
        let mut obtain = |address| {
            let listener = self.listen(Some(&pool.name), address, &Terms::of(listen), in_force, ctx);
            listener.map_err(|reason| format!("{reason}\n[pool {}] cannot listen on '{address}'", pool.name))
        };
        Ok([Some(obtain(&listen.address)?), pool.status.status_listen.as_ref().map(obtain).transpose()?])
    }

    pub fn listen_for_services(
        &mut self,
        global: &Global,
        in_force: &mut InForce,
        ctx: &mut Ctx,
    ) -> Result<Services, String> {
        let mut services = Services::default();
        if let Some(address) = &global.control_socket {
            let noted = self.notes.len();
            match self.listen(None, address, &Terms::with_mode(0o600), in_force, ctx) {
                Ok(listener) => services[Service::Control as usize] = Some(listener),
                // php-fpm needs no such socket, so a configuration that works there must not fail for want of it.
                Err(reason) => {
                    ctx.logs.say(Level::Warning, format!("commands such as `fpm reload` will not work: {reason}"))
                }
            }
            self.notes.truncate(noted);
        }
        if let Some(address) = &global.monitor_listen {
            let listener = self.listen(None, address, &Terms::with_mode(0o660), in_force, ctx);
            services[Service::Monitor as usize] =
                Some(listener.map_err(|reason| format!("{reason} [monitor.listen]"))?);
        }
        Ok(services)
    }

    fn listen(
        &mut self,
        pool: Option<&String>,
        address: &Address,
        terms: &Terms,
        in_force: &mut InForce,
        ctx: &mut Ctx,
    ) -> Result<Rc<Listener>, String> {
        let is_anothers = self.reserved.get(address).is_some_and(|holder| holder.is_none() || holder.as_ref() != pool);
        if is_anothers || !self.taken.insert(address.clone()) {
            return Err(format!("the address '{address}' is used twice"));
        }
        let (listener, is_inherited) = in_force.listeners.obtain(address, terms, &mut *ctx.host)?;
        if is_inherited {
            let note = format!("using inherited socket fd={}, \"{address}\"", listener.as_fd().as_raw_fd());
            self.notes.push((pool.cloned(), note));
        }
        Ok(listener)
    }

    pub fn has_inherited(&self, pool: &str) -> bool {
        self.notes.iter().any(|(owner, _)| owner.as_deref() == Some(pool))
    }

    pub fn log_inherited(&self, is_news: impl Fn(&str) -> bool, ctx: &mut Ctx) {
        for (_, note) in self.notes.iter().filter(|(pool, _)| pool.as_deref().is_none_or(&is_news)) {
            ctx.logs.say(Level::Notice, note);
        }
    }
}
