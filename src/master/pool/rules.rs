//! What the parts of a pool go by: its generation in force, and whether it is closing.

use std::rc::{Rc, Weak};

use crate::config::{self, Address};
use crate::master::generation::Generation;
use crate::master::ids::Port;
use crate::master::successor::Successor;
use crate::sys::time::Moment;

pub struct Rules {
    pub generation: Rc<Generation>,
    pub closing: Option<Closing>,
}

/// A closing pool accepts nothing new, and serves what it has.
#[derive(Clone)]
pub struct Closing {
    pub cause: Cause,
    pub since: Moment,
    /// Kept connections are served until then at the latest.
    pub until: Moment,
}

#[derive(Clone)]
pub enum Cause {
    Removed,
    Stop,
    Upgrade(Weak<Successor>),
    /// A stop that waits for nothing.
    Terminate,
}

impl Rules {
    pub fn config(&self) -> &config::Pool {
        &self.generation.config
    }

    pub fn cause(&self) -> Option<&Cause> {
        self.closing.as_ref().map(|closing| &closing.cause)
    }

    /// Whether the stop's own deadlines decide when workers go.
    pub fn is_stopping(&self) -> bool {
        matches!(self.cause(), Some(Cause::Stop | Cause::Terminate))
    }

    pub fn is_terminating(&self) -> bool {
        matches!(self.cause(), Some(Cause::Terminate))
    }

    /// Whether kept connections should end with their next reply. After an upgrade they go to the new master instead.
    pub fn ends_connections(&self) -> bool {
        !matches!(self.cause(), None | Some(Cause::Upgrade(_)))
    }

    /// The master that now serves one of the pool's addresses, and that address.
    pub fn successor_for(&self, port: Port) -> Option<(Rc<Successor>, &Address)> {
        let Some(Cause::Upgrade(successor)) = self.cause() else { return None };
        let address = match port {
            Port::Requests => &self.config().listen.as_ref()?.address,
            Port::Status => self.config().status.status_listen.as_ref()?,
        };
        Some((successor.upgrade().filter(|successor| successor.serves(address))?, address))
    }
}
