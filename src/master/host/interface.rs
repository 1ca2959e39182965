//! All that the master does to other processes or asks of the clock. The simulation puts its own in this place.

use std::collections::HashMap;
use std::io::{self, PipeReader};
use std::os::fd::BorrowedFd;
use std::process::ExitStatus;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::listener::{Listener, Terms};
use super::systemd::Notifier;
use crate::config::{Address, Config, Global, Message, Occasion, PhpBinary};
use crate::master::ids::Token;
use crate::master::poller::Poller;
use crate::protocol::ToManager;
use crate::protocol::handover::{JournalOwner, ToSuccessor};
use crate::sys::cgroup::Cgroup;
use crate::sys::child::{Process, Usage};
use crate::sys::memory::Room;
use crate::sys::process::Program;
use crate::sys::signal::Signal;
use crate::sys::socket::SharedFd;
use crate::sys::time::Moment;

pub trait Host {
    fn now(&self) -> Moment;
    fn wait(&mut self, poller: &Poller, deadline: Option<Moment>, tokens: &mut Vec<Token>) -> io::Result<()>;
    /// Those that have come since the last call.
    fn take_signals(&mut self) -> Vec<Signal>;

    fn cores(&self) -> usize;
    /// Whether the machine's cores would all be busy without the master and so many other threads.
    fn is_busy_beside(&self, threads: usize) -> bool;
    /// The machine's, or the cgroup's if that is less.
    fn memory_room(&self) -> Option<Room>;
    /// How many processes the kernel has killed for memory since it booted.
    fn oom_kills(&self) -> u64;
    /// Applies the global limits and priority, and gives how many descriptors the master may have.
    fn set_limits(&mut self, global: &Global) -> Result<usize, String>;
    fn bind(&mut self, address: &Address, terms: &Terms) -> Result<Listener, String>;
    /// See [`Listener::arm_in`].
    fn reserved_fd(&self) -> BorrowedFd<'_>;

    /// For as long as the result is kept, templates start from this very file, whatever has its path by then.
    fn hold_php(&mut self, binary: &PhpBinary) -> Result<Rc<Program>, String>;
    /// `binary` is `None` for the pools that run no PHP.
    fn start_template(
        &mut self,
        binary: Option<&PhpBinary>,
        output: BorrowedFd,
    ) -> Result<(Process, ToManager), String>;
    /// Starts a process that writes a [`Loaded`] to the pipe. Reading files and looking up users can block.
    fn start_loader(&mut self, loading: Loading) -> io::Result<(Process, PipeReader)>;
    /// Starts a process that does it.
    fn move_to_cgroups(&mut self, moves: &[(Process, Cgroup)]) -> io::Result<()>;
    /// Forks. The parent becomes the new binary, and this returns in the child.
    fn fork_for_upgrade(&mut self, bequest: Bequest) -> Result<ToSuccessor, String>;
    /// Has `ps` show that a new master has taken over.
    fn show_replaced(&self);

    /// Fails unless `pid` really is a child of `parent`.
    fn child_of(&self, parent: Process, pid: i32) -> io::Result<Process>;
    fn inspect(&self, process: Process) -> Usage;
    fn signal(&mut self, process: Process, target: Target, signal: Signal);
    /// A child that has ended or stopped, if there is one.
    fn reap(&mut self) -> Option<(i32, ExitStatus)>;
    fn wait_for_exit(&mut self, pid: i32);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Process,
    Thread(i32),
    /// A worker, and its request's subprocesses.
    Group,
}

#[derive(Clone, Copy)]
pub enum Loading {
    Config {
        occasion: Occasion,
        with_ini_digests: bool,
    },
    /// Has the binary for an upgrade test the configuration.
    NewProgram,
}

#[derive(Serialize, Deserialize)]
pub enum Loaded {
    Config(Box<Reading>),
    /// With the pools that the new master will find, as far as this build can read them.
    Upgradable(Option<Box<Config>>),
    Mistakes(String),
}

/// A configuration that can be used, and what was found out beside it.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    pub config: Config,
    pub messages: Vec<Message>,
    /// Of each PHP that could be started. See `PhpFacts::ini_digest`.
    pub ini_digests: HashMap<PhpBinary, u64>,
    /// Why the error log cannot be opened again, and why one of a pool's cannot, by its name.
    pub lost_error_log: Option<String>,
    pub lost_logs: HashMap<String, String>,
}

impl From<Config> for Loaded {
    fn from(config: Config) -> Self {
        let (messages, ini_digests, lost_error_log, lost_logs) = Default::default();
        Self::Config(Box::new(Reading { config, messages, ini_digests, lost_error_log, lost_logs }))
    }
}

/// What a master leaves to the one that replaces it.
pub struct Bequest<'a> {
    pub listeners: Vec<Rc<Listener>>,
    pub journals: Vec<(JournalOwner, SharedFd)>,
    pub notifier: &'a mut Notifier,
    pub is_relayed_to: bool,
}
