//! What a master can be started with: sockets from systemd, from php-fpm, or from the master that it replaces.

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

use super::listener::Inherited;
use super::systemd::Notifier;
use super::upgrade::Predecessor;
use crate::ipc::Channel;
use crate::sys::{Context, fd, process};

pub const UPGRADE_VARIABLE: &str = "FPM_UPGRADE";

/// The one thing that masters of different builds say to each other, together with the messages in `upgrade`.
/// A later version must still read this one.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    pub version: u32,
    pub pid: i32,
    pub channel: RawFd,
    /// Each listener, and whether it is the master's to remove.
    pub listeners: Vec<(RawFd, bool)>,
    /// Whether an earlier upgrade has failed, so that a parent passes signals on to this process.
    pub is_relayed_to: bool,
    /// The channel to that parent, if it speaks to systemd for this process.
    pub stand_in: Option<RawFd>,
}

pub const HANDOVER_VERSION: u32 = 1;

#[derive(Default)]
pub struct Inheritance {
    pub(super) listeners: Vec<Inherited>,
    pub(super) predecessor: Option<Predecessor>,
    pub(super) is_relayed_to: bool,
    pub(super) notifier: Notifier,
}

fn take_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().inspect(|_| process::remove_variable(name))
}

impl Inheritance {
    /// Must come before anything is opened, and before a fork.
    pub fn take() -> Result<Self, String> {
        let mut listeners: Vec<_> =
            sd_notify::listen_fds().context(|| "cannot take systemd's sockets".into())?.map(|fd| (fd, false)).collect();
        ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"].iter().for_each(process::remove_variable);
        // php-fpm passes these to itself when it reloads, so it can reload into fpm.
        let names =
            (0..).map(|number| if number == 0 { "FPM_SOCKETS".into() } else { format!("FPM_SOCKETS_{number}") });
        for list in names.map_while(|name| take_variable(&name)) {
            listeners.extend(list.split(',').filter_map(|entry| Some((entry.rsplit_once('=')?.1.parse().ok()?, true))));
        }
        let (mut predecessor, mut is_relayed_to, mut stand_in) = (None, false, None);
        if let Some(text) = take_variable(UPGRADE_VARIABLE) {
            let handover: Handover =
                serde_json::from_str(&text).map_err(|error| format!("cannot read {UPGRADE_VARIABLE}: {error}"))?;
            let channel = fd::inherit(handover.channel).context(|| "cannot reach the previous master".into())?;
            predecessor = Some(Predecessor::new(handover.pid, Channel::nonblocking(channel)));
            listeners.extend(handover.listeners);
            is_relayed_to = handover.is_relayed_to;
            stand_in = handover.stand_in.and_then(|number| fd::inherit(number).ok()).map(Channel::nonblocking);
        }
        listeners.sort_unstable();
        listeners.dedup_by_key(|(number, _)| *number);
        let inherit =
            |(number, owned): (RawFd, bool)| Some(Inherited { socket: fd::inherit(number).ok()?.into(), owned });
        Ok(Self {
            listeners: listeners.into_iter().filter(|(number, _)| *number > 2).filter_map(inherit).collect(),
            predecessor,
            is_relayed_to,
            notifier: Notifier::new(stand_in),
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
