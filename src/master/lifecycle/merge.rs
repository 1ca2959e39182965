//! What a reload tries to put in force, given what the files say now and what is in force.

use std::collections::HashSet;

use crate::config::{Config, Flaw, Subject};

/// The pools in force that a mistake has kept out of `new` stay as they are, and each has a flaw that says so.
pub fn keeping_broken_pools(old: &Config, mut new: Config) -> Config {
    let present: HashSet<_> = new.pools.iter().map(|pool| pool.name.to_ascii_lowercase()).collect();
    let (mut of_kept, mut explained) = (Vec::new(), HashSet::new());
    for (at, pool) in old.pools.iter().enumerate().filter(|(_, it)| !present.contains(&it.name.to_ascii_lowercase())) {
        let own = new.flaws.iter().find(|flaw| flaw.subject.is_pool(&pool.name));
        if let Some(flaw) = own.or_else(|| new.flaws.iter().find(|flaw| flaw.subject.may_hide(pool))) {
            explained.extend(Some(flaw.subject.clone()).filter(|subject| own.is_some() || subject.pool.is_none()));
            of_kept.push(Flaw { subject: Subject::pool(&pool.name), reason: flaw.reason.clone() });
            new.pools.insert(at.min(new.pools.len()), pool.clone());
        }
    }
    new.flaws.retain(|flaw| !explained.contains(&flaw.subject));
    new.flaws.extend(of_kept);
    new
}

pub enum Refusal {
    Unknown,
    Broken(Subject),
}

/// The configuration in force, with one pool as the files have it now: changed, added or removed.
pub fn with_one_pool(old: &Config, new: &Config, name: &str) -> Result<Config, Refusal> {
    let mut merged = old.clone();
    let (at, replacement) =
        (old.pools.iter().position(|pool| pool.name == name), new.pools.iter().find(|pool| pool.name == name));
    let hides = |subject: &&Subject| subject.is_pool(name) || at.is_some_and(|at| subject.may_hide(&old.pools[at]));
    let had_flaw = old.flaws.iter().any(|flaw| flaw.subject.is_pool(name));
    match (at, replacement, new.flaws.iter().map(|flaw| &flaw.subject).find(hides)) {
        (Some(at), Some(pool), _) => merged.pools[at] = pool.clone(),
        (None, Some(pool), _) => merged.pools.push(pool.clone()),
        (_, None, Some(subject)) => return Err(Refusal::Broken(subject.clone())),
        (Some(at), None, None) => drop(merged.pools.remove(at)),
        (None, None, None) if had_flaw => {}
        (None, None, None) => return Err(Refusal::Unknown),
    }
    let is_mended = |subject: &Subject| match &subject.pool {
        Some(_) => subject.is_pool(name),
        None => new.flaws.iter().all(|flaw| flaw.subject != *subject),
    };
    merged.flaws.retain(|flaw| !is_mended(&flaw.subject));
    Ok(merged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{self, NoPhp, Occasion};

    /// Each pool is in a file of its own, and its last word stands for its `pm.max_children`.
    fn read(scratch: &testbed::Scratch, files: &[&str]) -> Config {
        let _ = std::fs::remove_dir_all(scratch.path("d"));
        for text in files {
            let name = text.chars().find(char::is_ascii_lowercase).unwrap();
            scratch.write(&format!("d/{name}.conf"), text.replace(' ', "\npm.max_children = "));
        }
        let main = "[global]\nskip_broken_pools = yes\n[*]\nlisten = /$pool\npm = static\ninclude = {dir}/d/*.conf";
        let path = scratch.write("f.conf", scratch.expand(main));
        let options = config::Options { path, occasion: Occasion::Reload, ..Default::default() };
        config::load(&options, &mut NoPhp).config.unwrap()
    }

    fn show(config: &Config) -> String {
        let pools = config.pools.iter().map(|pool| format!("{}{}", pool.name, pool.pm.max_children));
        let flaws = config.flaws.iter().map(|flaw| format!("!{}", flaw.name().rsplit('/').next().unwrap()));
        pools.chain(flaws).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_pool_is_removed_only_if_no_mistake_can_have_hidden_it() {
        let scratch = testbed::Scratch::default();
        let old = read(&scratch, &["[a] 1", "[b] 1", "[c] 1", "[d] 1"]);
        let new = read(&scratch, &["[a] 2", "[b] x", "[c 2", "[e] x", "[f 2"]);
        assert_eq!(show(&keeping_broken_pools(&old, new)), "a2 b1 c1 !e !f.conf !b !c");
    }

    #[test]
    fn reloading_one_pool_changes_adds_or_removes_that_one_alone() {
        let scratch = testbed::Scratch::default();
        let old = read(&scratch, &["[a] 1", "[b] 1", "[c] 1", "[d] 1", "[e] x", "[g] x"]);
        let new = read(&scratch, &["[a] 2", "[b] x", "[c 2", "[e] 2"]);
        let reload = |name| match with_one_pool(&old, &new, name) {
            Ok(config) => show(&config),
            Err(Refusal::Broken(_)) => "broken".into(),
            Err(Refusal::Unknown) => "unknown".into(),
        };
        assert_eq!(reload("a"), "a2 b1 c1 d1 !e !g");
        assert_eq!(["b", "c", "f"].map(reload), ["broken", "broken", "unknown"]);
        assert_eq!(reload("d"), "a1 b1 c1 !e !g");
        assert_eq!(reload("e"), "a1 b1 c1 d1 e2 !g");
        assert_eq!(reload("g"), "a1 b1 c1 d1 !e");
    }
}
