//! The master that has taken over in an upgrade, as the pools of the old one see it.

use std::collections::BTreeSet;

use super::poller::Watched;
use crate::config::Address;
use crate::protocol::handover::ToSuccessor;

pub struct Successor {
    pub channel: Watched<ToSuccessor>,
    pub addresses: BTreeSet<String>,
}

impl Successor {
    pub fn serves(&self, address: &Address) -> bool {
        self.addresses.contains(&address.to_string())
    }
}
