//! Users and groups. Each is looked up once, since a thousand pools often share a few.

use std::collections::{BTreeSet, HashMap};

use nix::unistd::{Gid, Group, Uid, User};

use super::Checker;
use crate::config::schema::PoolSettings;
use crate::config::setting::Origin;
use crate::config::{Identity, Level};

#[derive(Default)]
pub struct Accounts {
    /// By name or number, as written.
    users: HashMap<String, Option<User>>,
    groups: HashMap<String, Option<u32>>,
    memberships: HashMap<(String, u32), nix::Result<Vec<u32>>>,
}

pub struct Account {
    pub uid: u32,
    /// A number need not be in the user database.
    entry: Option<User>,
    by_name: bool,
}

impl Account {
    /// php-fpm takes `USER`, `HOME` and a socket's group only from a user that was given by name.
    pub fn named(self) -> Option<User> {
        self.entry.filter(|_| self.by_name)
    }
}

/// The highest number is left out: to the kernel it means "do not change".
fn as_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

impl Accounts {
    fn user(&mut self, name: &str) -> Option<Account> {
        let id = as_id(name);
        let look_up = || id.map_or_else(|| User::from_name(name), |id| User::from_uid(id.into())).ok().flatten();
        let entry = self.users.entry(name.into()).or_insert_with(look_up).clone();
        Some(Account { uid: id.or(entry.as_ref().map(|user| user.uid.as_raw()))?, entry, by_name: id.is_none() })
    }

    fn group(&mut self, name: &str) -> Option<u32> {
        let look_up = || Some(Group::from_name(name).ok()??.gid.as_raw());
        as_id(name).or_else(|| *self.groups.entry(name.into()).or_insert_with(look_up))
    }

    fn memberships(&mut self, user: &str, gid: u32) -> nix::Result<Vec<u32>> {
        let look_up = || Ok(group_list(user, gid.into())?.into_iter().map(Gid::as_raw).collect());
        self.memberships.entry((user.into(), gid)).or_insert_with(look_up).clone()
    }
}

#[cfg(not(target_vendor = "apple"))]
fn group_list(user: &str, gid: Gid) -> nix::Result<Vec<Gid>> {
    nix::unistd::getgrouplist(&std::ffi::CString::new(user).map_err(|_| nix::Error::EINVAL)?, gid)
}

/// On macOS the directory service decides membership, not a list in the process.
#[cfg(target_vendor = "apple")]
fn group_list(_: &str, gid: Gid) -> nix::Result<Vec<Gid>> {
    Ok(vec![gid])
}

impl Checker<'_> {
    pub(super) fn user(&mut self, name: &str, origin: Origin) -> Option<Account> {
        let account = self.accounts.user(name);
        if account.is_none() {
            self.say(Level::Error, origin, &format!("cannot get uid for user '{name}'"), "no such user");
        }
        account
    }

    pub(super) fn group(&mut self, name: &str, origin: Origin) -> Option<u32> {
        let gid = self.accounts.group(name);
        if gid.is_none() {
            self.say(Level::Error, origin, &format!("cannot get gid for group '{name}'"), "no such group");
        }
        gid
    }

    pub(super) fn control_users(&mut self, settings: &PoolSettings) -> Vec<u32> {
        let names = settings.control_users.get().items;
        let accounts = names.iter().filter_map(|name| self.user(name, settings.control_users.origin));
        accounts.map(|account| account.uid).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Who the workers become, and the entry that their `USER` and `HOME` come from.
    pub(super) fn identity(&mut self, settings: &PoolSettings) -> (Option<Identity>, Option<User>) {
        let user = self.if_root("user", settings.user.text());
        let group = self.if_root("group", settings.group.text());
        if !self.options.is_root {
            return (None, self.accounts.user(&Uid::current().to_string()).and_then(|account| account.entry));
        }
        let account = user.and_then(|name| self.user(name, settings.user.origin));
        let given_gid = group.and_then(|name| self.group(name, settings.group.origin));
        if account.is_some() != user.is_some() || given_gid.is_some() != group.is_some() {
            return (None, None);
        }
        let entry = account.as_ref().and_then(|account| account.entry.as_ref());
        let uid = account.as_ref().map_or(0, |account| account.uid);
        let gid = given_gid.or(entry.map(|entry| entry.gid.as_raw())).unwrap_or(0);
        if (uid == 0 || gid == 0) && settings.user.value.is_some() && !self.options.allow_root && !self.options.testing
        {
            let origin = if uid != 0 && group.is_some() { settings.group.origin } else { settings.user.origin };
            let hint = if entry.is_none() && group.is_none() { "set 'group' too" } else { "or start with -R" };
            self.say(Level::Error, origin, "please specify user and group other than root", hint);
        }
        let groups = entry.map_or(Ok(vec![gid]), |entry| self.accounts.memberships(&entry.name, gid));
        let groups = groups.unwrap_or_else(|error| {
            self.error(settings.user.origin, format!("cannot list the user's groups: {}", error.desc()));
            Vec::new()
        });
        (user.or(group).map(|_| Identity { uid, gid, groups }), account.and_then(Account::named))
    }
}
