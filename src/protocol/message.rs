//! Everything that is said on a channel. Orders come from the master, and reports go to it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::config::{self, Confinement, Level, LogFormat, PhpBinary, PhpSetting};
use crate::log::line::Frame;
use crate::status::{ExitReason, OpcacheUse, PhpHeaders, PoolSnapshot};
use crate::sys::time::Moment;

/// The first message to a process that the master has started.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    /// What process titles begin with: `fpm` or `php-fpm`.
    pub title: String,
    /// The short name of the processes, as in `php-fpm8.2`.
    pub name: String,
    pub flags: PhpFlags,
    pub purpose: Purpose,
}

/// The command line's part in starting PHP.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PhpFlags {
    pub ini_path: Option<PathBuf>,
    pub no_ini: bool,
    pub defines: Vec<String>,
    pub extended_info: bool,
    /// What `PHP_BINARY` names.
    pub executable: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Manage(Box<ManagerSpec>),
    PrintVersion,
    PrintModules,
    PrintInfo,
    /// Answers each [`Lookup`] with an `Option<String>`.
    Lookups,
}

#[derive(Serialize, Deserialize)]
pub enum Lookup {
    Constant(String),
    IniEntry(String),
}

#[derive(Serialize, Deserialize)]
pub struct ManagerSpec {
    pub key: TenantKey,
    pub pools: Vec<String>,
    /// Patterns of files whose change renews the tenant.
    pub watch: Vec<String>,
    /// The descriptor number by which ready sets know their listener. It was left open to keep it free.
    pub listener_number: Option<i32>,
}

/// All that a manager fixes for its workers. Pools with equal keys are one tenant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TenantKey {
    pub confinement: Confinement,
    pub php: Option<PhpStart>,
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

/// Comes with the worker's channel, then its stdout and stderr if they are captured.
#[derive(Serialize, Deserialize)]
pub struct Spawn {
    pub serial: u32,
    pub captured: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ManagerReport {
    Ready(PhpFacts),
    Spawned { serial: u32, outcome: Result<i32, i32> },
    Exited { pid: i32, status: i32 },
    FilesChanged,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PhpFacts {
    pub version_id: u32,
    pub headers: PhpHeaders,
}

/// A worker's first message. It comes with the scoreboard, then the access journal if the pool has an access log, then
/// the listener, ready set and slot table if `direct`.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub serial: u32,
    pub pool: config::Pool,
    pub max_requests: Option<u64>,
    pub direct: bool,
    pub log_format: LogFormat,
    pub log_limit: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Look at the scoreboard and the slot table again.
    Resume,
    /// Comes with the connection. The master keeps its own copy until [`Report::Release`].
    Serve {
        bytes: ByteBuf,
        since: Moment,
    },
    Task {
        payload: Option<ByteBuf>,
        since: Moment,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The worker has booted. Answered by its memory gauge, if there is one, with `()`.
    Ready,
    Idle,
    /// Gives back a connection that the master has a copy of: the one in this slot, or the one it handed over.
    Release {
        slot: Option<u64>,
        disposition: Disposition,
    },
    /// Comes with a connection that the worker accepted. Answered by an [`Adoption`].
    Adopt {
        disposition: Disposition,
        has_spoken: bool,
    },
    /// Asks for a copy of the connection in a slot. Answered by `()`, with the copy unless it has ended.
    Fetch {
        slot: u64,
    },
    /// Asks that a slot's input wake nobody until it is released, because a large body is coming.
    Mute {
        slot: u64,
    },
    /// Answered by a [`Status`].
    Status,
    Log {
        level: Level,
        text: String,
    },
    /// Like `Log`, for what any client can cause, so that few get through.
    Complain {
        level: Level,
        text: String,
    },
    Trace {
        frames: Frames,
        complete: bool,
    },
    /// The request that was to expire has been answered, and the worker waits to be killed.
    Expired,
    /// Someone other than the master signalled the worker: with TERM or INT, or else with QUIT.
    AskedToLeave {
        at_once: bool,
    },
    Leaving(ExitReason),
    /// `epoch` counts up when a restart is scheduled, which makes it odd, and again when that has come.
    Opcache {
        figures: OpcacheUse,
        epoch: u64,
        /// Whether the worker runs cached code, which keeps the restart waiting.
        is_used: bool,
    },
    /// Answered by a `Result<u64, TaskError>`.
    Submit {
        pool: String,
        payload: Option<ByteBuf>,
    },
    /// Answered by a [`TaskResult`].
    Await {
        id: u64,
        timeout: Duration,
    },
    /// The request has ended, so nobody will wait for its tasks.
    ForgetTasks,
    TaskDone(TaskResult),
}

/// A stack, kept encoded until its size has been checked: decoded frames take many times their bytes.
#[derive(Serialize, Deserialize)]
pub struct Frames(ByteBuf);

impl Frames {
    const MAX_BYTES: usize = 64 * 1024;

    /// Leaves out the outermost frames if there are too many.
    pub fn new(frames: &[Frame]) -> Self {
        match postcard::to_stdvec(frames) {
            Ok(bytes) if bytes.len() <= Self::MAX_BYTES => Self(bytes.into()),
            _ => Self::new(&frames[..frames.len() * 3 / 4]),
        }
    }

    pub fn decode(&self) -> Vec<Frame> {
        (self.0.len() <= Self::MAX_BYTES).then(|| super::decode(&self.0).ok()).flatten().unwrap_or_default()
    }
}

/// What becomes of a connection that a worker is done with.
#[derive(Serialize, Deserialize)]
pub enum Disposition {
    /// It stays open. The bytes belong to its next request.
    Keep(ByteBuf),
    /// The peer may still be sending, and closing now could reset the connection under its reply.
    Linger,
    /// The same, for a peer that is known to be sending a body, and may not read the reply until it is done.
    Drain,
    Close,
}

#[derive(Serialize, Deserialize)]
pub enum Adoption {
    Taken { slot: Option<u64> },
    Refused,
}

pub type Status = Box<PoolSnapshot>;

pub type TaskResult = Result<Option<ByteBuf>, TaskError>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskError {
    pub kind: TaskErrorKind,
    pub message: String,
}

/// The numbers are the codes of `FpmTaskException`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum TaskErrorKind {
    Refused = 1,
    QueueFull,
    Timeout,
    Failed,
    Crashed,
}

impl TaskErrorKind {
    pub fn because(self, message: impl ToString) -> TaskError {
        TaskError { kind: self, message: message.to_string() }
    }
}
