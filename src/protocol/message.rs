//! Everything that is said on a channel. Orders come from the master, and reports go to it.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::attachment::Attachment;
use super::channel::{Channel, decode};
use super::claim::MASTER;
use super::manager_spec::ManagerSpec;
use super::payload::Packed;
use super::slot_table::Slot;
use crate::config::{self, Level, LogFormat};
use crate::log::line::Frame;
use crate::status::{ExitReason, OpcacheUse, PhpHeaders, PoolSnapshot};
use crate::sys::time::Moment;

/// How long a worker may take to exit after its last job.
pub const EXIT_TIME: Duration = Duration::from_secs(10);

pub type ToManager = Channel<ManagerOrder, ManagerReport>;
/// A manager's end.
pub type ManagerLink = Channel<ManagerReport, ManagerOrder>;
pub type ToWorker = Channel<Order, Report>;
/// A worker's end.
pub type WorkerLink = Channel<Report, Order>;

#[derive(Serialize, Deserialize)]
pub enum ManagerOrder {
    /// The first message to a process that the master has started.
    Launch(Launch),
    /// To a template.
    Fork(NewManager),
    /// Answers [`ManagerReport::Born`].
    Manage(Box<ManagerSpec>),
    Spawn(Spawn),
    /// Answered by [`ManagerReport::Found`].
    Look(Lookup),
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    /// What process titles begin with: `fpm` or `php-fpm`.
    pub title: String,
    /// The short name of the processes, as in `php-fpm8.2`.
    pub name: String,
    pub flags: PhpFlags,
    /// The path of the program, for `PHP_BINARY`.
    pub executable: PathBuf,
    pub purpose: Purpose,
}

/// The command line's part in starting PHP.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PhpFlags {
    pub ini_path: Option<PathBuf>,
    pub no_ini: bool,
    pub defines: Vec<String>,
    pub extended_info: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Template {
        /// The descriptor number by which ready sets know their listener. It was left open to keep it free.
        listener_number: Option<i32>,
    },
    PrintVersion,
    PrintModules,
    PrintInfo,
    Lookups,
}

#[derive(Serialize, Deserialize)]
pub enum Lookup {
    Constant(String),
    IniEntry(String),
    IniDigest,
}

#[derive(Serialize, Deserialize)]
pub struct NewManager {
    pub channel: Attachment,
    /// Its stdout and stderr.
    pub output: Attachment,
    /// Whether it starts PHP as php.ini has it before it hears of its tenant.
    pub is_spare: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Spawn {
    pub worker: WorkerId,
    pub channel: Attachment,
    /// Its stdout and stderr, if they are captured.
    pub output: Option<[Attachment; 2]>,
}

/// A number that no other worker of this master has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub u64);

impl WorkerId {
    /// What stands for the worker in a slot that it holds.
    pub fn holder(self) -> u32 {
        (self.0 % u64::from(MASTER - 1)) as u32 + 1
    }
}

#[derive(Serialize, Deserialize)]
pub enum ManagerReport {
    Ready(PhpFacts),
    Spawned {
        worker: WorkerId,
        outcome: Result<i32, i32>,
    },
    /// Of a manager's worker, or of a template's manager.
    Exited {
        pid: i32,
        status: i32,
        cpu: Duration,
    },
    FilesChanged,
    Found(Option<String>),
    /// A template's first report.
    Loaded {
        ini_digest: u64,
    },
    /// A manager's first report, before it knows its tenant.
    Born {
        pid: i32,
    },
    /// What a manager and its caches hold.
    Weighed {
        bytes: u64,
    },
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PhpFacts {
    pub version_id: u32,
    pub headers: PhpHeaders,
    /// Of the names and contents of php.ini and the files in `conf.d`, and of which extensions and libraries were loaded.
    pub ini_digest: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub worker: WorkerId,
    pub pool: config::Pool,
    pub max_requests: Option<u64>,
    pub log_format: LogFormat,
    pub log_limit: Option<usize>,
    pub scoreboard: Attachment,
    /// Takes its lines, if the pool has an access log.
    pub access_log: Option<Attachment>,
    /// Takes the files that it compiles, unless `warmup.opcache` is off.
    pub journal: Option<Attachment>,
    /// Whether its opcache was filled from an earlier one's journal.
    pub is_refilled: bool,
    pub duty: Duty,
}

#[derive(Serialize, Deserialize)]
pub enum Duty {
    Serve,
    /// Run `warmup.urls` first.
    WarmUpAndServe,
    /// The same, but serve only if they are answered well, which no worker of its generation has shown yet.
    ProveAndServe,
    /// Compile what this journal lists, for as long as there is time, and then say [`Report::Ready`].
    Refill {
        journal: Attachment,
        until: Moment,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Admission {
    /// Reads the worker's memory, if the pool limits that.
    pub gauge: Option<Attachment>,
    pub direct: Option<DirectPath>,
}

/// What a worker needs to take requests without the master.
#[derive(Serialize, Deserialize)]
pub struct DirectPath {
    pub listener: Attachment,
    pub ready_set: Attachment,
    pub slot_table: Attachment,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// A worker's first message.
    Assign(Box<Assignment>),
    /// Follows [`Report::Ready`], once the worker's generation is in force.
    Admit(Admission),
    /// Look at the scoreboard and the slot table again.
    Resume,
    /// The master keeps its own copy of the connection until [`Report::Release`].
    Serve {
        connection: Attachment,
        bytes: ByteBuf,
        since: Moment,
    },
    Task {
        payload: Packed,
        since: Moment,
    },
    // The rest answer the reports that name them.
    Adopted(Adoption),
    /// The connection that was asked for, and then others that the worker is likely to meet soon.
    Copies(Vec<(Slot, Attachment)>),
    Status(Box<PoolSnapshot>),
    Submitted(Result<u64, TaskError>),
    TaskOutcome(TaskResult),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The worker has booted.
    Ready,
    Idle,
    /// Gives back a connection that the master has a copy of: the one in this slot, or the one it handed over.
    Release {
        slot: Option<Slot>,
        disposition: Disposition,
    },
    /// Offers a connection that the worker accepted. Answered by [`Order::Adopted`].
    Adopt {
        connection: Attachment,
        disposition: Disposition,
        has_spoken: bool,
    },
    /// Asks for the connection in a slot. Answered by [`Order::Copies`], which is empty if that has ended.
    Fetch(Slot),
    /// Asks that a slot's input wake nobody until it is released, because a large body is coming.
    Mute(Slot),
    /// Answered by [`Order::Status`].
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
    /// It will take no other job, but its script has yet to ask for one.
    Retiring(ExitReason),
    Leaving(ExitReason),
    /// `epoch` counts up when a restart is scheduled, which makes it odd, and again when that has come.
    Opcache {
        figures: OpcacheUse,
        epoch: u64,
        /// Whether the worker runs cached code, which keeps the restart waiting.
        is_used: bool,
    },
    /// Answered by [`Order::Submitted`].
    Submit {
        pool: String,
        payload: Packed,
    },
    /// Answered by [`Order::TaskOutcome`].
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
        match postcard::to_vec(frames) {
            Ok(bytes) if bytes.len() <= Self::MAX_BYTES => Self(bytes.into()),
            _ => Self::new(&frames[..frames.len() * 3 / 4]),
        }
    }

    pub fn decode(&self) -> Vec<Frame> {
        (self.0.len() <= Self::MAX_BYTES).then(|| decode(&self.0).ok()).flatten().unwrap_or_default()
    }
}

/// What becomes of a connection that a worker is done with.
#[derive(Serialize, Deserialize)]
pub enum Disposition {
    /// It stays open. The bytes belong to its next request.
    Keep(ByteBuf),
    /// It has input, or its end, that the worker has not looked at.
    Unread,
    /// The peer may still be sending, and closing now could reset the connection under its reply.
    Linger,
    /// The same, for a peer that is known to be sending a body, and may not read the reply until it is done.
    Drain,
    Close,
}

#[derive(Serialize, Deserialize)]
pub enum Adoption {
    Taken(Option<Slot>),
    Refused,
}

pub type TaskResult = Result<Packed, TaskError>;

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
