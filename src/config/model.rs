//! A checked configuration: defaults filled in, paths absolute, users looked up.
//!
//! These types cross process boundaries in postcard's format, which has no skipped or untagged fields.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Flaw, PhpBinary, Sources};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub global: Global,
    pub pools: Vec<Pool>,
    /// What `skip_broken_pools` has passed over.
    pub flaws: Vec<Flaw>,
}

impl Config {
    /// Whether one pool's scripts could learn from the monitor what another user's are serving.
    pub fn has_several_users(&self) -> bool {
        self.pools.windows(2).any(|pair| pair[0].user() != pair[1].user())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Global {
    pub pid: Option<PathBuf>,
    pub error_log: LogTarget,
    pub log_level: Level,
    /// Set only when the operator wrote `log_limit`.
    pub log_limit: Option<usize>,
    pub log_format: LogFormat,
    /// This many crashes within this time renew a pool.
    pub emergency_restart: Option<(u32, Duration)>,
    pub process_control_timeout: Duration,
    pub process_max: Option<usize>,
    pub priority: Option<i32>,
    pub daemonize: bool,
    pub limits: Limits,
    pub mechanism: Mechanism,
    pub systemd_interval: Option<Duration>,
    /// `control.socket`, else the pid file's path with the extension `ctl`.
    pub control_socket: Option<Address>,
    pub monitor_listen: Option<Address>,
    pub cache_max_memory: CacheLimit,
    pub skip_broken_pools: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CacheLimit {
    QuarterOfMemory,
    Bytes(u64),
    Off,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LogTarget {
    File(PathBuf),
    /// The facility is a `LOG_*` value of syslog(3).
    Syslog {
        ident: String,
        facility: i32,
        socket: PathBuf,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    Debug,
    Notice,
    Warning,
    Error,
    Alert,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mechanism {
    Epoll,
    Kqueue,
    Poll,
}

/// `None` leaves a limit alone; `u64::MAX` is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Limits {
    pub files: Option<u64>,
    pub core: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    pub sources: Sources,
    /// `None` for task pools alone.
    pub listen: Option<Listen>,
    pub confinement: Confinement,
    /// Inside the chroot, if there is one.
    pub chdir: Option<PathBuf>,
    pub clear_env: bool,
    /// One entry a name, in the order in which they are set, with `USER` and `HOME` where php-fpm adds them.
    pub env: Vec<(String, String)>,
    pub pm: ProcessManager,
    pub quota: Quota,
    pub kind: Kind,
    pub watch: Vec<String>,
    pub warmup: Warmup,
    pub dispatch: Dispatch,
    /// The task pools that this pool may submit to.
    pub task_pools: Vec<String>,
    /// Their ids, in order.
    pub control_users: Vec<u32>,
    pub php: Php,
    /// Empty allows every script.
    pub limit_extensions: Vec<String>,
    pub status: StatusPages,
    pub access_log: Option<AccessLog>,
    pub slowlog: Option<Slowlog>,
    pub trace_depth: usize,
    pub terminate_timeout: Option<Duration>,
    pub terminate_finished: bool,
    /// How long a peer may make no progress while a body or reply is under way.
    pub stall_timeout: Option<Duration>,
    pub output: Output,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Address {
    Unix(PathBuf),
    Tcp(SocketAddr),
    /// A bare port: every address, IPv6 too where the machine has it.
    Port(u16),
    /// A unix socket that has a name, but no file and so no permissions.
    Abstract(String),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => path.display().fmt(f),
            Self::Tcp(address) => address.fmt(f),
            Self::Port(port) => port.fmt(f),
            Self::Abstract(name) => write!(f, "@{name}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listen {
    pub address: Address,
    pub backlog: i32,
    pub owner: Option<u32>,
    pub group: Option<u32>,
    pub mode: u32,
    pub acl_users: Vec<u32>,
    pub acl_groups: Vec<u32>,
    /// `None` admits everyone.
    pub allowed_clients: Option<Vec<Network>>,
}

impl Pool {
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.listen.iter().map(|listen| &listen.address).chain(&self.status.status_listen)
    }

    /// `None` for the master's own.
    pub fn user(&self) -> Option<u32> {
        self.confinement.identity.as_ref().map(|identity| identity.uid)
    }

    /// What to log if `listen.allowed_clients` turns this peer away. A unix socket's peer has no address.
    pub fn refusal(&self, peer: Option<IpAddr>) -> Option<String> {
        let refused = peer.filter(|&peer| self.listen.as_ref().is_some_and(|listen| !listen.admits(peer)));
        refused.map(|peer| format!("Connection disallowed: IP address '{peer}' has been dropped."))
    }
}

impl Listen {
    pub fn admits(&self, peer: IpAddr) -> bool {
        self.allowed_clients.as_ref().is_none_or(|networks| networks.iter().any(|network| network.contains(peer)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub address: IpAddr,
    pub prefix: u8,
}

impl Network {
    fn contains(&self, peer: IpAddr) -> bool {
        let shared_bits = match (self.address, peer.to_canonical()) {
            (IpAddr::V4(ours), IpAddr::V4(theirs)) => (ours.to_bits() ^ theirs.to_bits()).leading_zeros(),
            (IpAddr::V6(ours), IpAddr::V6(theirs)) => (ours.to_bits() ^ theirs.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared_bits >= self.prefix.into()
    }
}

/// The `limit.*` of a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub memory: Option<u64>,
    pub millicores: Option<u32>,
    pub processes: Option<u64>,
}

impl Quota {
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }

    /// What so many workers count as, with their threads and their manager.
    pub fn processes_for(workers: usize) -> u64 {
        2 * workers as u64 + 1
    }
}

/// What a manager gives up before it forks. Parts that need root are `None` when the master is not root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Confinement {
    pub identity: Option<Identity>,
    pub chroot: Option<PathBuf>,
    pub limits: Limits,
    pub priority: Option<i32>,
    pub dumpable: bool,
    pub apparmor_hat: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// What initgroups(3) would set, looked up ahead because a chroot hides the group database.
    pub groups: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessManager {
    pub mode: Mode,
    pub max_children: usize,
    pub max_requests: Option<u64>,
    pub max_memory: Option<u64>,
    pub max_queue_time: Option<Duration>,
    pub sheds: bool,
    pub drain_timeout: Duration,
    pub cache_idle_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Static,
    Dynamic {
        start: usize,
        min_spare: usize,
        max_spare: usize,
        max_spawn_rate: usize,
    },
    Ondemand {
        idle_timeout: Duration,
    },
    /// Without a cap of the operator's, `max_children` is only a last bound.
    Auto {
        idle_timeout: Duration,
        has_cap: bool,
    },
}

impl ProcessManager {
    /// `max_children`, if the operator has chosen it.
    pub fn chosen_size(&self) -> Option<usize> {
        (!matches!(self.mode, Mode::Auto { has_cap: false, .. })).then_some(self.max_children)
    }
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::Dynamic { .. } => "dynamic",
            Self::Ondemand { .. } => "ondemand",
            Self::Auto { .. } => "auto",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Php,
    Resident { script: PathBuf },
    Task { script: PathBuf, max_queue: usize },
    Fastcgi { command: Vec<String> },
    Cgi,
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Php => "php",
            Self::Resident { .. } => "resident",
            Self::Task { .. } => "task",
            Self::Fastcgi { .. } => "fastcgi",
            Self::Cgi => "cgi",
        }
    }

    pub fn runs_php(&self) -> bool {
        matches!(self, Self::Php | Self::Resident { .. } | Self::Task { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warmup {
    pub opcache: bool,
    pub urls: Vec<WarmupUrl>,
    /// The script that answers them.
    pub script: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WarmupUrl {
    pub is_https: bool,
    pub host: String,
    pub port: Option<u16>,
    /// The path and the query.
    pub target: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Dispatch {
    Idle,
    RoundRobin,
    Affinity(DispatchKey),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DispatchKey {
    Param(String),
    Cookie(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Php {
    pub binary: PhpBinary,
    /// In the order in which they are applied: a later entry for a name beats an earlier one.
    pub settings: Vec<PhpSetting>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PhpSetting {
    pub name: String,
    pub value: PhpValue,
    pub admin: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PhpValue {
    Text(String),
    /// One line of php.ini syntax that may name PHP constants, which only the pool's own PHP can evaluate.
    Expression(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatusPages {
    pub status_path: Option<String>,
    pub status_listen: Option<Address>,
    pub ping_path: Option<String>,
    pub ping_response: String,
    /// A pool with waiting requests that finishes none for this long is wedged.
    pub wedged_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessLog {
    pub path: PathBuf,
    pub format: String,
    pub suppress_paths: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slowlog {
    pub path: PathBuf,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub catch: bool,
    pub decorate: bool,
    pub log: Option<PathBuf>,
}
