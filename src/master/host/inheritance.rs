//! What a master can be started with: sockets from systemd, from php-fpm, or from the master that it replaces.

use std::collections::HashMap;
use std::os::fd::RawFd;

use super::listeners::Inherited;
use super::predecessor::Predecessor;
use super::systemd::Notifier;
use crate::protocol::Channel;
use crate::protocol::handover::{self, Handover, JournalOwner};
use crate::sys::socket::SharedFd;
use crate::sys::{Context, environment, fd};

pub type Journals = HashMap<JournalOwner, SharedFd>;

#[derive(Default)]
pub struct Inheritance {
    pub listeners: Vec<Inherited>,
    pub predecessor: Option<Predecessor>,
    pub is_relayed_to: bool,
    pub notifier: Notifier,
    pub journals: Journals,
}

/// The sockets that systemd passes follow stderr.
fn activated_sockets() -> impl Iterator<Item = RawFd> {
    let [pid, count, _names] = ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"].map(environment::take);
    let count = count.filter(|_| pid == Some(std::process::id().to_string()));
    (3..).take(count.and_then(|count| count.parse::<u16>().ok()).unwrap_or(0).into())
}

impl Inheritance {
    /// Must come before anything is opened, and before a fork.
    pub fn take() -> Result<Self, String> {
        let mut listeners: Vec<_> = activated_sockets().map(|number| (number, false)).collect();
        // php-fpm passes these to itself when it reloads, so it can reload into fpm.
        let names =
            (0..).map(|number| if number == 0 { "FPM_SOCKETS".into() } else { format!("FPM_SOCKETS_{number}") });
        for list in names.map_while(|name| environment::take(&name)) {
            listeners.extend(list.split(',').filter_map(|entry| Some((entry.rsplit_once('=')?.1.parse().ok()?, true))));
        }
        let (mut predecessor, mut is_relayed_to, mut stand_in) = (None, false, None);
        let mut journals = Journals::new();
        if let Some(text) = environment::take(handover::VARIABLE) {
            let handover: Handover =
                serde_json::from_str(&text).map_err(|error| format!("cannot read {}: {error}", handover::VARIABLE))?;
            let channel = fd::inherit(handover.channel).context(|| "cannot reach the previous master".into())?;
            predecessor = Some(Predecessor::new(handover.pid, Channel::nonblocking(channel)));
            listeners.extend(handover.listeners);
            let inherit = |(owner, number)| Some((owner, fd::inherit(number).ok()?.into()));
            journals.extend(handover.journals.into_iter().filter_map(inherit));
            is_relayed_to = handover.is_relayed_to;
            stand_in = handover.stand_in.and_then(|number| fd::inherit(number).ok()).map(Channel::nonblocking);
        }
        listeners.sort_unstable();
        listeners.dedup_by_key(|(number, _)| *number);
        let inherit =
            |(number, owned): (RawFd, bool)| Some(Inherited { socket: fd::inherit(number).ok()?.into(), owned });
        Ok(Self {
            listeners: listeners.into_iter().filter_map(inherit).collect(),
            predecessor,
            is_relayed_to,
            notifier: Notifier::new(stand_in),
            journals,
        })
    }

    pub fn is_upgrade(&self) -> bool {
        self.predecessor.is_some()
    }

    /// After a failed start. If that was an upgrade, the previous master serves on, and this never returns.
    pub fn stand_in_if_upgrade(self) {
        if let Some(predecessor) = self.predecessor {
            predecessor.stand_in(self.notifier);
        }
    }
}
