//! Addresses, and who may connect to them.

use std::collections::hash_map::Entry;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;

use super::Checker;
use crate::config::schema::PoolSettings;
use crate::config::setting::{Origin, Setting};
use crate::config::{Address, Level, Listen, Network};

const SOCKET_MODE: u32 = 0o660;

impl Checker<'_> {
    pub(super) fn address(&mut self, setting: &mut Setting<String>) -> Option<Address> {
        let text = setting.text()?;
        let is_tcp = !text.starts_with('/') && (text.contains(':') || text.bytes().all(|byte| byte.is_ascii_digit()));
        if is_tcp {
            // php-fpm names no pool in these.
            return tcp_address(text).map_err(|why| self.report.error(why, setting.origin.place)).ok();
        }
        let path = self.prefix.apply(setting)?;
        self.check_socket_path(&path, setting.origin);
        Some(Address::Unix(path))
    }

    pub(super) fn check_socket_path(&mut self, path: &Path, origin: Origin) {
        if std::os::unix::net::SocketAddr::from_pathname(path).is_err() {
            self.error(origin, format!("the path '{}' is too long for a unix socket", path.display()));
        }
    }

    /// `holder` completes "it's already used ...".
    pub(super) fn claim(&mut self, address: &Address, holder: String, origin: Origin) {
        match self.listeners.entry(address.clone()) {
            Entry::Vacant(free) => drop(free.insert(holder)),
            Entry::Occupied(taken) => {
                let text = format!("unable to set listen address as it's already used {}", taken.get());
                self.error(origin, text);
            }
        }
    }

    pub(super) fn listen(&mut self, address: Address, settings: &PoolSettings, over_tcp: bool) -> Listen {
        let (acl_users, acl_groups) = (settings.acl_users.get().items, settings.acl_groups.get().items);
        let (mut owner, mut group) = (settings.listen_owner.text(), settings.listen_group.text());
        if !acl_users.is_empty() || !acl_groups.is_empty() {
            for (name, value, setting) in
                [("owner", owner.take(), &settings.listen_owner), ("group", group.take(), &settings.listen_group)]
            {
                if let Some(value) = value {
                    let text = format!("ACL set, listen.{name} = '{value}' is ignored");
                    self.say(Level::Warning, setting.origin, &text, "");
                }
            }
        }
        let owner = owner.and_then(|name| self.user(name, settings.listen_owner.origin));
        let group = group.and_then(|name| self.group(name, settings.listen_group.origin));
        Listen {
            address,
            backlog: settings.backlog.get(),
            owner: owner.as_ref().map(|account| account.uid),
            group: group.or_else(|| Some(owner?.named()?.gid.as_raw())),
            mode: settings.listen_mode.get().0.map_or(SOCKET_MODE, |(mode, _)| mode),
            acl_users: acl_users
                .iter()
                .filter_map(|name| Some(self.user(name, settings.acl_users.origin)?.uid))
                .collect(),
            acl_groups: acl_groups.iter().filter_map(|name| self.group(name, settings.acl_groups.origin)).collect(),
            allowed_clients: self.allowed_clients(settings, over_tcp),
        }
    }

    /// php-fpm starts despite a wrong entry, so it is left out, which can only admit fewer clients.
    fn allowed_clients(&mut self, settings: &PoolSettings, over_tcp: bool) -> Option<Vec<Network>> {
        let entries = &settings.allowed_clients.value.as_ref()?.items;
        let networks: Vec<_> = entries.iter().filter_map(|entry| network(entry)).collect();
        let wrong = entries.iter().filter(|entry| network(entry).is_none()).take(10);
        let complaints = wrong
            .map(|entry| format!("Wrong IP address '{entry}' in listen.allowed_clients"))
            .chain(networks.is_empty().then(|| "There are no allowed addresses".into()));
        for text in complaints.filter(|_| over_tcp) {
            self.say(Level::Warning, settings.allowed_clients.origin, &text, "");
        }
        Some(networks)
    }
}

fn tcp_address(text: &str) -> Result<Address, String> {
    let (host, port) = text.rsplit_once(':').map_or((None, text), |(host, port)| (Some(host), port));
    let port = port.parse().ok().filter(|&port| port != 0).ok_or_else(|| format!("invalid port value '{port}'"))?;
    let Some(host) = host else { return Ok(Address::Port(port)) };
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let found = (host, port).to_socket_addrs().map_err(|error| format!("cannot resolve '{host}': {error}"))?;
    // A name such as localhost has an IPv6 address even where IPv6 is turned off.
    found.min_by_key(|address| address.is_ipv6()).map(Address::Tcp).ok_or_else(|| format!("'{host}' has no address"))
}

fn network(text: &str) -> Option<Network> {
    let (address, prefix) = text.split_once('/').map_or((text, None), |(address, prefix)| (address, Some(prefix)));
    let address: IpAddr = address.parse().ok()?;
    let bits = if address.is_ipv4() { 32 } else { 128 };
    let prefix: u8 = prefix.map_or(Some(bits), |prefix| prefix.parse().ok()).filter(|&prefix| prefix <= bits)?;
    // Peers are compared in their IPv4 form where they have one.
    Some(match (address.to_canonical(), prefix.checked_sub(96)) {
        (mapped @ IpAddr::V4(_), Some(prefix)) => Network { address: mapped, prefix },
        _ => Network { address, prefix },
    })
}
