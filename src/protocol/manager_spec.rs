//! What a manager is started with, and so which pools can share one.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::{Confinement, Kind, PhpBinary, PhpSetting, Pool};
use crate::sys::cgroup::Cgroup;

#[derive(Clone, Serialize, Deserialize)]
pub struct ManagerSpec {
    pub key: TenantKey,
    pub pools: Vec<String>,
    /// Patterns of files whose change renews the tenant.
    pub watch: Vec<String>,
    /// Whether a worker of one of its pools runs one script for life.
    pub has_residents: bool,
    /// Whether one of its pools passes the master's environment on.
    pub needs_environment: bool,
    /// That of its one pool, if that has limits.
    pub cgroup: Option<Cgroup>,
}

impl ManagerSpec {
    pub fn new(key: TenantKey) -> Self {
        Self { key, pools: Vec::new(), watch: Vec::new(), has_residents: false, needs_environment: false, cgroup: None }
    }

    /// Whether PHP starts for it just as php.ini has it, so that a spare manager will do.
    pub fn has_plain_start(&self) -> bool {
        let is_plain = |php: &PhpStart| !php.settings.iter().any(PhpSetting::is_read_at_start);
        !self.has_residents && self.key.php.as_ref().is_some_and(is_plain)
    }

    pub fn add_pool(&mut self, pool: &Pool) {
        self.pools.push(pool.name.clone());
        self.watch.extend_from_slice(&pool.watch);
        self.has_residents |= matches!(pool.kind, Kind::Resident { .. } | Kind::Task { .. });
        self.needs_environment |= !pool.clear_env;
    }
}

/// All that a manager fixes for its workers. Pools with equal keys are one tenant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TenantKey {
    pub confinement: Confinement,
    pub php: Option<PhpStart>,
    /// A pool with limits has a manager of its own, so that they bind its preload and its caches too.
    pub limited_pool: Option<String>,
    /// These may renew it, which must not touch the pools that they have no say in.
    pub control_users: Vec<u32>,
}

impl TenantKey {
    pub fn of(pool: &Pool) -> Self {
        let php = pool.kind.runs_php().then(|| {
            let all = &pool.php.settings;
            let pool_context = all.iter().any(|setting| setting.names_file_for_start()).then(|| PoolContext {
                chdir: pool.chdir.clone(),
                clear_env: pool.clear_env,
                env: pool.env.clone(),
                settings: all.clone(),
            });
            let mut settings: Vec<_> = all.iter().filter(|setting| setting.divides_tenants()).cloned().collect();
            settings.sort_by(|one, other| one.name.cmp(&other.name));
            PhpStart { binary: pool.php.binary.clone(), settings, pool_context }
        });
        Self {
            confinement: pool.confinement.clone(),
            php,
            limited_pool: pool.quota.is_set().then(|| pool.name.clone()),
            control_users: pool.control_users.clone(),
        }
    }

    /// `None` for pools that run no PHP.
    pub fn binary(&self) -> Option<&PhpBinary> {
        self.php.as_ref().map(|php| &php.binary)
    }

    pub fn pool_context(&self) -> Option<&PoolContext> {
        self.php.as_ref()?.pool_context.as_ref()
    }

    /// Tenants that agree on this succeed or fail alike in starting PHP, so trying one of them is enough.
    pub fn start_up(&self) -> Option<Self> {
        let php = self.php.clone()?;
        let confinement = php.pool_context.as_ref().map(|_| self.confinement.clone()).unwrap_or_default();
        Some(Self { confinement, php: Some(php), limited_pool: None, control_users: Vec::new() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PhpStart {
    pub binary: PhpBinary,
    pub settings: Vec<PhpSetting>,
    /// Present when those settings name files, which a tenant may be able to write. PHP then does the rest of its
    /// start inside the confinement and this context.
    pub pool_context: Option<PoolContext>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PoolContext {
    pub chdir: Option<PathBuf>,
    pub clear_env: bool,
    pub env: Vec<(String, String)>,
    pub settings: Vec<PhpSetting>,
}
