//! Finds the listener for an address: one in use, one that was inherited, or a new one.

use std::collections::HashMap;
use std::rc::{Rc, Weak};

use socket2::Socket;

use super::interface::Host;
use super::listener::{Listener, STAGING_MARK, Terms};
use crate::config::Address;
use crate::sys::Context;

/// A listening socket that this process was started with.
pub struct Inherited {
    pub socket: Socket,
    pub owned: bool,
}

impl Inherited {
    fn address(&self) -> Option<Address> {
        let local = self.socket.local_addr().ok()?;
        if let Some(name) = local.as_abstract_namespace() {
            return Some(Address::Abstract(String::from_utf8_lossy(name).into()));
        }
        let Some(path) = local.as_pathname() else { return local.as_socket().map(Address::Tcp) };
        let renamed = path.to_str().and_then(|path| Some(path.rsplit_once(STAGING_MARK)?.0)).filter(|_| !path.exists());
        Some(Address::Unix(renamed.map_or(path.into(), Into::into)))
    }
}

/// The same address, however it is spelt: `/var/run` is `/run`, and `0.0.0.0` as good as `::`.
fn normal_form(address: &Address) -> Address {
    match address {
        Address::Unix(path) => Address::Unix(path.canonicalize().unwrap_or_else(|_| path.clone())),
        Address::Tcp(address) if address.ip().is_unspecified() => Address::Port(address.port()),
        other => other.clone(),
    }
}

/// Every listener in use, so that a new configuration takes over those of the old one.
pub struct Listeners {
    in_use: HashMap<Address, Weak<Listener>>,
    inherited: Vec<(Address, Inherited)>,
    /// Inherited listeners that become ours if the start succeeds. If it fails, their last owner may still use them.
    on_loan: Vec<Weak<Listener>>,
}

impl Listeners {
    pub fn new(inherited: Vec<Inherited>) -> Self {
        let inherited =
            inherited.into_iter().filter_map(|socket| Some((normal_form(&socket.address()?), socket))).collect();
        Self { in_use: HashMap::new(), inherited, on_loan: Vec::new() }
    }

    /// The listener for an address, and whether it existed before.
    pub fn obtain(
        &mut self,
        address: &Address,
        terms: &Terms,
        host: &mut dyn Host,
    ) -> Result<(Rc<Listener>, bool), String> {
        if let Some(listener) =
            self.in_use.get(address).and_then(Weak::upgrade).filter(|listener| listener.is_reachable())
        {
            return Ok((listener, true));
        }
        let wanted = (!self.inherited.is_empty()).then(|| normal_form(address));
        let inherited = self.inherited.iter().rposition(|(offered, _)| Some(offered) == wanted.as_ref());
        let listener = match inherited.map(|at| self.inherited.remove(at).1) {
            Some(Inherited { socket, owned }) => {
                let listener = Rc::new(
                    Listener::new(address, socket, false)
                        .context(|| format!("cannot use the inherited socket '{address}'"))?,
                );
                self.on_loan.extend(owned.then(|| Rc::downgrade(&listener)));
                listener
            }
            None => Rc::new(host.bind(address, terms).map_err(|reason| self.explain(address, reason))?),
        };
        self.in_use.insert(address.clone(), Rc::downgrade(&listener));
        Ok((listener, inherited.is_some()))
    }

    /// For one that has replaced the listener at its address.
    pub fn register(&mut self, listener: &Rc<Listener>) {
        self.in_use.insert(listener.address.clone(), Rc::downgrade(listener));
    }

    /// Says so if what is in the way of an address is this master's own listener.
    fn explain(&self, address: &Address, reason: String) -> String {
        let endpoint = |address: &Address| match address {
            Address::Tcp(address) => Address::Port(address.port()),
            other => normal_form(other),
        };
        match self.all().iter().find(|ours| ours.address != *address && endpoint(&ours.address) == endpoint(address)) {
            Some(ours) => format!(
                "{reason}; fpm has '{}' open, and a change to an overlapping address needs a restart",
                ours.address
            ),
            None => reason,
        }
    }

    pub fn take_ownership(&mut self) {
        for listener in self.on_loan.drain(..).filter_map(|listener| listener.upgrade()) {
            listener.set_owned(true);
        }
    }

    pub fn all(&self) -> Vec<Rc<Listener>> {
        self.in_use.values().filter_map(Weak::upgrade).collect()
    }

    /// Gives the inherited sockets that no pool wants. Dropping one closes it.
    pub fn take_unused(&mut self) -> Vec<Listener> {
        self.in_use.retain(|_, listener| listener.strong_count() > 0);
        let unused = self.inherited.drain(..);
        unused
            .filter_map(|(address, Inherited { socket, owned })| Listener::new(&address, socket, owned).ok())
            .collect()
    }
}
