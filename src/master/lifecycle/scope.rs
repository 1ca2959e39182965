//! Which reloads merge, which pools a reload renews, and what it then says.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;

#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Start,
    All,
    Changed,
    Pool(String),
    /// Starts this pool's tenant anew without reading the configuration.
    Renew(String),
    Upgrade,
}

impl Scope {
    pub fn is_operators(&self) -> bool {
        !matches!(self, Self::Renew(_))
    }

    /// The one pool that it is about, if it is not about all.
    pub fn pool(&self) -> Option<&str> {
        if let Self::Pool(name) | Self::Renew(name) = self { Some(name) } else { None }
    }
}

/// Reloads that wait for the one in progress. It may have read the files before they were asked for, so they
/// cannot join it.
pub struct Pending<Client>(VecDeque<(Scope, Vec<Client>)>);

impl<Client> Default for Pending<Client> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<Client> Pending<Client> {
    pub fn add(&mut self, scope: Scope, client: impl IntoIterator<Item = Client>) {
        let covers = |other: &Scope| *other == scope || *other == Scope::All && scope == Scope::Changed;
        match self.0.iter_mut().find(|(other, _)| covers(other)) {
            Some((_, clients)) => clients.extend(client),
            None => self.0.push_back((scope, client.into_iter().collect())),
        }
    }

    pub fn has_operators(&self) -> bool {
        self.0.iter().any(|(scope, _)| scope.is_operators())
    }

    /// An operator's reload goes before those that tenants cause.
    pub fn take(&mut self) -> Option<(Scope, Vec<Client>)> {
        self.0.remove(self.0.iter().position(|(scope, _)| scope.is_operators()).unwrap_or(0))
    }
}

/// The tenants that a reload starts anew. The others keep their workers and caches.
pub fn renewed<'a, Pool: PartialEq + 'a, Tenant: Eq + Hash>(
    scope: &Scope,
    old: &HashMap<&str, &Pool>,
    new: impl Iterator<Item = (&'a str, &'a Pool, &'a Tenant)>,
) -> HashSet<&'a Tenant> {
    let is_renewed = |name: &str, pool: &Pool| match scope {
        Scope::Start | Scope::All | Scope::Upgrade => true,
        Scope::Changed => old.get(name) != Some(&pool),
        Scope::Pool(named) | Scope::Renew(named) => name == named,
    };
    new.filter(|(name, pool, _)| is_renewed(name, pool)).map(|(_, _, tenant)| tenant).collect()
}

/// What a reload has done, by the pools' names.
#[derive(Default)]
pub struct Changes {
    pub renewed: Vec<String>,
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub has_new_globals: bool,
    /// On broken pools.
    pub remarks: Vec<String>,
}

impl Changes {
    pub fn describe(&self, scope: &Scope) -> String {
        let lines = |verb: &str, names: &[String]| -> String {
            names.iter().map(|name| format!("{verb} pool {name}\n")).collect()
        };
        let renewed = match scope {
            Scope::Changed if self.has_new_globals => {
                "reloaded the global settings\n".to_owned() + &lines("reloaded", &self.renewed)
            }
            Scope::Changed | Scope::Pool(_) | Scope::Renew(_) => lines("reloaded", &self.renewed),
            _ if self.renewed.is_empty() => String::new(),
            _ => "reloaded\n".into(),
        };
        let text = renewed + &lines("added", &self.added) + &lines("removed", &self.removed);
        let remarks: String = self.remarks.iter().map(|remark| format!("{remark}\n")).collect();
        if text.is_empty() { format!("nothing has changed\n{remarks}") } else { text + &remarks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_reloads_merge_and_operators_go_first() {
        let mut pending = Pending::default();
        let renew = Scope::Renew("a".into());
        for (client, scope) in
            [renew.clone(), Scope::All, Scope::Changed, Scope::All, renew.clone()].into_iter().enumerate()
        {
            pending.add(scope, Some(client));
        }
        let taken: Vec<_> = std::iter::from_fn(|| pending.take()).collect();
        assert_eq!(taken, [(Scope::All, vec![1, 2, 3]), (renew, vec![0, 4])]);
    }

    #[test]
    fn a_reload_renews_only_the_tenants_in_its_scope() {
        let old = HashMap::from([("a", &1), ("b", &1), ("c", &1)]);
        let new = [("a", &1, &'x'), ("b", &2, &'y'), ("c", &1, &'y'), ("d", &1, &'z')];
        let tenants = |scope| renewed(&scope, &old, new.into_iter());
        assert_eq!(tenants(Scope::All).len(), 3);
        assert_eq!(tenants(Scope::Changed), HashSet::from([&'y', &'z']));
        assert_eq!(tenants(Scope::Pool("a".into())), HashSet::from([&'x']));
    }
}
