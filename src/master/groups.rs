//! The pools' cgroups. Once one pool has a limit, each has a group, and all of those weigh the same.
//!
//! A pool with limits has a manager of its own, which enters the group by itself and passes it on to the workers. The
//! workers of other pools are moved after their fork, by a child of the master, since a move can take milliseconds.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::host::Host;
use super::oom::OomKills;
use crate::config::{self, Quota};
use crate::status::GroupUse;
use crate::sys::Context;
use crate::sys::cgroup::{Cgroup, Delegation};
use crate::sys::child::Process;
use crate::sys::memory::Room;
use crate::sys::time::Moment;

/// How long moves are collected, so that a burst of forks needs few children.
const MOVE_INTERVAL: Duration = Duration::from_millis(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const CPU_PERIOD_MICROS: u64 = 100_000;
const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// With a digest, it still fits a file's name.
const LONGEST_NAME: usize = 200;

#[derive(Default)]
pub struct Groups {
    /// `None` until a pool has had a limit.
    parent: Option<Cgroup>,
    /// By their pools' names.
    groups: HashMap<String, Group>,
    moves: Vec<(Process, Cgroup)>,
    next_move: Moment,
    /// While there may be a group that no pool needs.
    next_sweep: Option<Moment>,
}

struct Group {
    cgroup: Cgroup,
    /// `None` while it is not known.
    applied: Option<Quota>,
    oom_kills: OomKills,
}

/// The cgroup of a process, by its pid or `self`, if it can carry these limits. The error has the remedy.
pub fn delegation_for(quota: Quota, process: &str) -> Result<Delegation, String> {
    let needed = [("cpu", true), ("memory", quota.memory.is_some()), ("pids", quota.processes.is_some())];
    let checked = Delegation::of(process).and_then(|delegation| {
        let lacking = needed.into_iter().find(|&(controller, is_needed)| is_needed && !delegation.offers(controller));
        lacking.map_or(Ok(delegation), |(controller, _)| Err(format!("its group lacks the controller '{controller}'")))
    });
    checked.map_err(|reason| {
        format!(
            "for its limits fpm needs a cgroup of its own, but {reason}. Add Delegate=yes to [Service] in its systemd \
             unit and restart that, or give its container a writable cgroup v2"
        )
    })
}

/// The group that a running master has made for this pool, if it has.
pub fn existing_group(pool: &str, delegation: &Delegation) -> Option<Cgroup> {
    Some(delegation.pools().child(&folder_of(pool))).filter(Cgroup::exists)
}

fn folder_of(pool: &str) -> String {
    let name = utf8_percent_encode(pool, ESCAPED_IN_NAMES).to_string();
    if name.len() <= LONGEST_NAME {
        return format!("pool-{name}");
    }
    let digest: String = Sha256::digest(pool)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("pool-{name:.LONGEST_NAME$}-{digest}")
}

impl Group {
    fn apply(&mut self, quota: Quota) -> Result<(), String> {
        if self.applied.take() != Some(quota) {
            let cpu_micros = quota.millicores.map(|millicores| u64::from(millicores) * CPU_PERIOD_MICROS / 1000);
            let values = [
                ("memory.max", quota.memory, String::new()),
                ("cpu.max", cpu_micros, format!(" {CPU_PERIOD_MICROS}")),
                ("pids.max", quota.processes, String::new()),
            ];
            for (file, limit, rest) in values {
                let written = self.cgroup.write(file, &(limit.map_or("max".into(), |limit| limit.to_string()) + &rest));
                // The file is missing if its controller is, and then there is no limit to lift.
                if limit.is_some() {
                    written.context(|| format!("cannot set {file} of {}", self.cgroup))?;
                }
            }
            // Swap would only turn the limit into a crawl. A kernel without it has no such file.
            let _ = self.cgroup.write("memory.swap.max", if quota.memory.is_some() { "0" } else { "max" });
        }
        self.applied = Some(quota);
        Ok(())
    }

    fn oom_count(cgroup: &Cgroup) -> u64 {
        let [count] = cgroup.figures("memory.events", ["oom_kill"]);
        count.unwrap_or(0)
    }
}

impl Groups {
    /// After an upgrade, it goes on with the groups of the master before.
    pub fn inherited() -> Self {
        let divided = Delegation::of("self").ok().filter(Delegation::is_divided);
        Self { parent: divided.and_then(|delegation| delegation.divide().ok()), ..Self::default() }
    }

    fn obtain(&mut self, pool: &str, now: Moment) -> Result<Option<&mut Group>, String> {
        let Some(parent) = &self.parent else { return Ok(None) };
        if !self.groups.contains_key(pool) {
            let (cgroup, mut oom_kills) = (parent.child(&folder_of(pool)), OomKills::default());
            cgroup.create().context(|| format!("cannot make the cgroup {cgroup}"))?;
            oom_kills.write_off_old(now, || Group::oom_count(&cgroup));
            self.groups.insert(pool.into(), Group { cgroup, applied: None, oom_kills });
        }
        Ok(self.groups.get_mut(pool))
    }

    /// Sets the limits of a pool on trial, and gives the group that its manager must enter if it has any. Until
    /// [`Groups::enforce`], the processes of the outgoing generation, with so many workers, come on top.
    pub fn prepare(&mut self, pool: &config::Pool, old_workers: usize, now: Moment) -> Result<Option<Cgroup>, String> {
        if !pool.quota.is_set() {
            return Ok(None);
        }
        let delegation = delegation_for(pool.quota, "self")?;
        if self.parent.is_none() {
            self.parent = Some(delegation.divide().context(|| "cannot divide its cgroup".into())?);
        }
        let Some(group) = self.obtain(&pool.name, now)? else { return Ok(None) };
        // One more fills the opcache.
        let room = Quota::processes_for(old_workers.max(pool.pm.chosen_size().unwrap_or(1)) + 1);
        // A pool that forks without end would only take that too.
        let running = group.cgroup.number("pids.current").unwrap_or(0);
        let extra = if pool.quota.processes.is_some_and(|limit| running >= limit.max(room)) { 0 } else { room };
        group.apply(Quota { processes: pool.quota.processes.map(|limit| limit + extra), ..pool.quota })?;
        Ok(Some(group.cgroup.clone()))
    }

    pub fn is_at_process_limit(&self, pool: &str) -> bool {
        let Some(Group { cgroup, applied: Some(Quota { processes: Some(limit), .. }), .. }) = self.groups.get(pool)
        else {
            return false;
        };
        cgroup.number("pids.current").is_some_and(|running| running + Quota::processes_for(1) > *limit)
    }

    /// For when another master may have changed the limits.
    pub fn doubt_limits(&mut self) {
        self.groups.values_mut().for_each(|group| group.applied = None);
    }

    /// Gives a pool in force its group, with just its limits. `workers` are those that did not start in it.
    pub fn enforce(&mut self, pool: &config::Pool, workers: Vec<Process>, now: Moment) -> Result<(), String> {
        self.next_sweep = self.parent.is_some().then_some(now);
        let Some(group) = self.obtain(&pool.name, now)? else { return Ok(()) };
        let (applied, cgroup) = (group.apply(pool.quota), group.cgroup.clone());
        self.moves.extend(workers.into_iter().map(|worker| (worker, cgroup.clone())));
        applied
    }

    /// Says whether the worker is, or will be, in its pool's group.
    pub fn place(&mut self, pool: &config::Pool, worker: Process) -> bool {
        let Some(group) = self.groups.get(&pool.name) else { return false };
        if !pool.quota.is_set() {
            self.moves.push((worker, group.cgroup.clone()));
        }
        true
    }

    pub fn are_in_use(&self) -> bool {
        self.parent.is_some()
    }

    /// Gives the next deadline.
    pub fn settle(&mut self, host: &mut dyn Host, now: Moment) -> Option<Moment> {
        if !self.moves.is_empty() && now >= self.next_move {
            self.next_move = now + MOVE_INTERVAL;
            if host.move_to_cgroups(&self.moves).is_ok() {
                self.moves.clear();
            }
        }
        (!self.moves.is_empty()).then_some(self.next_move)
    }

    /// Once a second.
    pub fn maintain(&mut self, now: Moment) {
        for Group { cgroup, oom_kills, applied } in self.groups.values_mut() {
            if applied.is_some_and(|quota| quota.memory.is_some()) {
                oom_kills.write_off_old(now, || Group::oom_count(cgroup));
            }
        }
    }

    /// Says whether the kernel has lately killed one of this pool's processes for `limit.memory`, and gives that limit.
    pub fn claim_oom_kill(&mut self, pool: &str) -> Option<u64> {
        let Group { cgroup, applied, oom_kills } = self.groups.get_mut(pool)?;
        applied.as_ref()?.memory.filter(|_| oom_kills.claim_one(Group::oom_count(cgroup)))
    }

    /// What is left of the pool's `limit.memory`.
    pub fn memory_room(&self, pool: &str) -> Option<Room> {
        let Group { cgroup, applied, .. } = self.groups.get(pool)?;
        applied.as_ref()?.memory.and_then(|_| cgroup.memory_room())
    }

    pub fn is_sweep_due(&self, now: Moment) -> bool {
        self.next_sweep.is_some_and(|due| now >= due)
    }

    /// Removes the groups of pools that are gone, with whatever those have left running. Those of `draining` must wait.
    pub fn sweep(&mut self, in_force: HashSet<&str>, draining: HashSet<&str>, now: Moment) {
        let Some(parent) = &self.parent else { return };
        self.groups.retain(|pool, _| in_force.contains(&**pool) || draining.contains(&**pool));
        let kept: HashSet<_> = self.groups.keys().map(|pool| parent.child(&folder_of(pool))).collect();
        let mut is_clean = draining.is_subset(&in_force);
        for stray in parent.children().into_iter().filter(|group| !kept.contains(group)) {
            is_clean &= stray.kill_and_remove().is_ok();
        }
        self.next_sweep = (!is_clean).then_some(now + SWEEP_INTERVAL);
    }

    pub fn usage(&self, pool: &str) -> Option<GroupUse> {
        let Group { cgroup, applied, .. } = self.groups.get(pool)?;
        let [cpu_micros, throttled_micros] = cgroup.figures("cpu.stat", ["usage_usec", "throttled_usec"]);
        Some(GroupUse {
            cpu_micros: cpu_micros.unwrap_or(0),
            throttled_micros: throttled_micros.unwrap_or(0),
            memory_bytes: cgroup.number("memory.current").unwrap_or(0),
            memory_limit_bytes: applied.and_then(|quota| quota.memory),
            memory_kills: Group::oom_count(cgroup),
            processes: cgroup.number("pids.current").unwrap_or(0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pool_has_a_folder_of_its_own() {
        assert_eq!(["shop.example", "../a b"].map(folder_of), ["pool-shop.example", "pool-..%2Fa%20b"]);
        let [one, other] = ["1", "2"].map(|end| folder_of(&("é".repeat(127) + end)));
        assert!(one != other && one.len() <= 255);
    }
}
