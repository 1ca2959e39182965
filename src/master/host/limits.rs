//! Says in advance when the system's limits cannot hold all the workers that a configuration allows.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use crate::config::{Config, Pool};
use crate::protocol::TenantKey;
use crate::sys::confine;

/// What the kernel counts against, which is threads.
pub struct ProcessLimits {
    /// `RLIMIT_NPROC`, which binds every user but root.
    per_user: u64,
    /// The lowest `pids.max` of the master's cgroup and those above it.
    in_all: u64,
    own_user: u32,
}

impl ProcessLimits {
    pub fn read() -> Self {
        let per_user = confine::thread_limit();
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own_group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
        let limit_of = |group: &Path| {
            let text = std::fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join("pids.max")).ok()?;
            text.trim().parse().ok()
        };
        let in_all = Path::new(own_group).ancestors().filter_map(limit_of).min().unwrap_or(u64::MAX);
        Self { per_user, in_all, own_user: nix::unistd::geteuid().as_raw() }
    }

    pub fn warnings(&self, config: &Config) -> Vec<String> {
        let mut by_user = BTreeMap::<_, Vec<_>>::new();
        for pool in &config.pools {
            let user = pool.confinement.identity.as_ref().map_or(self.own_user, |identity| identity.uid);
            by_user.entry(user).or_default().push(pool);
        }
        let shortfall = |pools: &[&Pool], limit: u64, remedy: &str| {
            let managers = pools.iter().map(|pool| TenantKey::of(pool)).collect::<HashSet<_>>().len();
            let (room, wanted) = (limit.saturating_sub(managers as u64) / 2, most_workers(pools, config));
            (room < wanted as u64).then(|| {
                format!(
                    "each worker has two threads, so the limit of {limit} processes leaves room for about {room} of \
                     {wanted} workers; raise {remedy}"
                )
            })
        };
        let of_users = by_user.iter().filter(|(user, _)| **user != 0).filter_map(|(user, pools)| {
            shortfall(pools, self.per_user, &format!("it for uid {user} (`ulimit -u`, or LimitNPROC in the unit)"))
        });
        let all: Vec<_> = config.pools.iter().collect();
        of_users.chain(shortfall(&all, self.in_all, "the cgroup's pids.max (TasksMax in the unit)")).collect()
    }
}

pub fn most_workers(pools: &[&Pool], config: &Config) -> usize {
    let sum = pools.iter().map(|pool| pool.pm.chosen_size().unwrap_or(1)).fold(0, usize::saturating_add);
    sum.min(config.global.process_max.unwrap_or(usize::MAX))
}
