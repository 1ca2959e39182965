//! What a reload tries to put in force, given what the files say now and what is in force.

use std::collections::{HashMap, HashSet};

use crate::config::{Config, Flaw, Pool, Subject};

/// The mistake that may have cost a pool in force some of its lines, or all. `new` is what is left of it.
fn flaw_of<'a>(old: &Pool, new: Option<&Pool>, flaws: &'a [Flaw]) -> Option<&'a Flaw> {
    let own = flaws.iter().find(|flaw| flaw.subject.is_pool(&old.name));
    own.or_else(|| flaws.iter().find(|flaw| flaw.subject.may_hide(old, new)))
}

/// The pools in force that a mistake touches stay as they are, and each has a flaw that says so.
pub fn keeping_broken_pools(old: &Config, mut new: Config) -> Config {
    let present: HashMap<_, _> = new.pools.iter().map(|pool| (pool.name.to_ascii_lowercase(), pool)).collect();
    let (mut kept, mut of_kept) = (Vec::new(), Vec::new());
    for (at, pool) in old.pools.iter().enumerate() {
        if let Some(flaw) = flaw_of(pool, present.get(&pool.name.to_ascii_lowercase()).copied(), &new.flaws) {
            of_kept.push(Flaw { subject: Subject::pool(&pool.name), reason: flaw.reason.clone() });
            kept.push((at, pool));
        }
    }
    let names: HashSet<_> = kept.iter().map(|(_, pool)| pool.name.to_ascii_lowercase()).collect();
    new.pools.retain(|pool| !names.contains(&pool.name.to_ascii_lowercase()));
    for (at, pool) in kept {
        new.pools.insert(at.min(new.pools.len()), pool.clone());
    }
    new.flaws.retain(|flaw| match &flaw.subject.pool {
        Some(name) => !names.contains(&name.to_ascii_lowercase()),
        None => of_kept.iter().all(|other| other.reason != flaw.reason),
    });
    new.flaws.extend(of_kept);
    new
}

pub enum Refusal {
    Unknown,
    Broken(Flaw),
}

/// The configuration in force, with one pool as the files have it now: changed, added or removed.
pub fn with_one_pool(old: &Config, new: &Config, name: &str) -> Result<Config, Refusal> {
    let mut merged = old.clone();
    let (at, replacement) =
        (old.pools.iter().position(|pool| pool.name == name), new.pools.iter().find(|pool| pool.name == name));
    let flaw = match at {
        Some(at) => flaw_of(&old.pools[at], replacement, &new.flaws),
        None => new.flaws.iter().find(|flaw| flaw.subject.is_pool(name)),
    };
    if let Some(flaw) = flaw.cloned().or_else(|| takeover(old, new, replacement?)) {
        return Err(Refusal::Broken(flaw));
    }
    match (at, replacement) {
        (Some(at), Some(pool)) => merged.pools[at] = pool.clone(),
        (None, Some(pool)) => merged.pools.push(pool.clone()),
        (Some(at), None) => drop(merged.pools.remove(at)),
        (None, None) if old.flaws.iter().any(|flaw| flaw.subject.is_pool(name)) => {}
        (None, None) => return Err(Refusal::Unknown),
    }
    let is_mended = |subject: &Subject| match &subject.pool {
        Some(_) => subject.is_pool(name),
        None => new.flaws.iter().all(|flaw| flaw.subject != *subject),
    };
    merged.flaws.retain(|flaw| !is_mended(&flaw.subject));
    Ok(merged)
}

/// A file that has lost its header goes on with the section before it, which would get the other's user and socket.
fn takeover(old: &Config, new: &Config, pool: &Pool) -> Option<Flaw> {
    let before = old.pools.iter().find(|it| it.name == pool.name)?;
    let file = pool.sources.0.iter().skip(1).find(|file| !before.sources.has_within(file))?;
    let has_gone = |other: &&Pool| new.pools.iter().all(|it| it.name != other.name);
    let other = old.pools.iter().filter(|other| other.sources.has_within(file)).find(has_gone)?;
    let reason =
        format!("it would take on the lines of pool {}, whose header is gone from {}", other.name, file.display());
    Some(Flaw::new(Subject::pool(&pool.name), &reason))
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
    fn a_pool_stays_as_it_is_if_its_second_file_cannot_be_read() {
        let scratch = testbed::Scratch::default();
        let old = read(&scratch, &["[a] 1", "[b] 1", ";z\n[a] 3"]);
        let new = read(&scratch, &["[a] 1", "[b] 2", ";z\0"]);
        assert!(matches!(with_one_pool(&old, &new, "a"), Err(Refusal::Broken(_))));
        assert_eq!(show(&keeping_broken_pools(&old, new)), "a3 b2 !a");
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
