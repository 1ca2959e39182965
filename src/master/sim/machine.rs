//! The pretend host. It only notes what the master asks for, and the world acts on that after the turn.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::{Address, Global, PhpBinary};
use crate::master::host::listener::{Listener, Terms};
use crate::master::host::{Bequest, Host, Loading, Target};
use crate::master::ids::Token;
use crate::master::poller::Poller;
use crate::protocol::handover::{ToPredecessor, ToSuccessor};
use crate::protocol::{ManagerLink, ToManager};
use crate::sys::cgroup::Cgroup;
use crate::sys::child::{Process, Usage};
use crate::sys::memory::Room;
use crate::sys::process::Program;
use crate::sys::signal::Signal;
use crate::sys::time::Moment;

pub const MASTER_PID: i32 = 1;
pub const CORES: usize = 2;
pub const MEMORY: u64 = 1 << 30;

pub enum Call {
    StartTemplate(i32, ManagerLink),
    /// This one comes from a template.
    StartManager(i32, ManagerLink),
    StartLoader(i32, Loading, PipeWriter),
    Upgrade(ToPredecessor, Vec<Rc<Listener>>),
    Signal(i32, Signal),
}

pub struct Machine {
    pub now: Moment,
    pub calls: Vec<Call>,
    /// Whether the master's last wait found a descriptor ready.
    pub had_events: bool,
    /// Where each address really is.
    pub sockets: HashMap<Address, SockAddr>,
    /// Of each worker, by its pid.
    pub usage: HashMap<i32, Usage>,
    /// The living, and those that wait to be collected.
    parents: BTreeMap<i32, i32>,
    zombies: VecDeque<(i32, ExitStatus)>,
    last_pid: i32,
    signals: Vec<Signal>,
    bell: UnixStream,
}

impl Machine {
    pub fn fork(&mut self, parent: i32) -> i32 {
        self.last_pid += 1;
        self.parents.insert(self.last_pid, parent);
        self.last_pid
    }

    pub fn exit(&mut self, pid: i32, status: i32) {
        self.zombies.push_back((pid, ExitStatus::from_raw(status)));
        self.parents.values_mut().filter(|parent| **parent == pid).for_each(|parent| *parent = MASTER_PID);
        if self.zombies.iter().any(|(zombie, _)| self.parents[zombie] == MASTER_PID) {
            self.signal_master(Signal::SIGCHLD);
        }
    }

    pub fn collect(&mut self, parent: i32) -> Option<(i32, ExitStatus)> {
        let at = self.zombies.iter().position(|(zombie, _)| self.parents[zombie] == parent)?;
        self.zombies.remove(at).inspect(|(pid, _)| _ = self.parents.remove(pid))
    }

    pub fn signal_master(&mut self, signal: Signal) {
        self.signals.push(signal);
        let _ = self.bell.write(&[0]);
    }
}

pub struct PretendHost {
    pub machine: Rc<RefCell<Machine>>,
    /// Workers share it with the master, as they share its number in earnest.
    pub reserved_fd: Rc<OwnedFd>,
    pub bell: UnixStream,
    descriptor_limit: usize,
}

impl PretendHost {
    pub fn new(descriptor_limit: usize) -> Self {
        let (bell, ringer) = UnixStream::pair().unwrap();
        let (calls, had_events, sockets, usage, parents, zombies, signals) = Default::default();
        let now = Moment(0) + Duration::from_secs(1000);
        let machine = Machine {
            now,
            calls,
            had_events,
            sockets,
            usage,
            parents,
            zombies,
            last_pid: MASTER_PID,
            signals,
            bell: ringer,
        };
        Self {
            machine: Rc::new(machine.into()),
            reserved_fd: crate::sys::fd::null().unwrap().into(),
            bell,
            descriptor_limit,
        }
    }

    fn start(&mut self, call: impl FnOnce(i32) -> Call) -> Process {
        let mut machine = self.machine.borrow_mut();
        let pid = machine.fork(MASTER_PID);
        machine.calls.push(call(pid));
        Process::own_child(pid)
    }
}

impl Host for PretendHost {
    fn now(&self) -> Moment {
        self.machine.borrow().now
    }

    fn wait(&mut self, poller: &Poller, _: Option<Moment>, tokens: &mut Vec<Token>) -> io::Result<()> {
        poller.wait(Some(Duration::ZERO), tokens)?;
        self.machine.borrow_mut().had_events = !tokens.is_empty();
        Ok(())
    }

    fn take_signals(&mut self) -> Vec<Signal> {
        let _ = self.bell.read(&mut [0; 256]);
        std::mem::take(&mut self.machine.borrow_mut().signals)
    }

    fn cores(&self) -> usize {
        CORES
    }

    fn is_busy_beside(&self, _: usize) -> bool {
        false
    }

    fn memory_room(&self) -> Option<Room> {
        let held: u64 = self.machine.borrow().usage.values().map(|usage| usage.private_bytes).sum();
        Some(Room { available: MEMORY.saturating_sub(held), total: MEMORY })
    }

    fn oom_kills(&self) -> u64 {
        0
    }

    fn set_limits(&mut self, _: &Global) -> Result<usize, String> {
        Ok(self.descriptor_limit)
    }

    /// An empty name has the kernel pick an abstract one.
    fn bind(&mut self, address: &Address, terms: &Terms) -> Result<Listener, String> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
        socket.bind(&SockAddr::unix("").unwrap()).unwrap();
        socket.listen(terms.backlog).unwrap();
        self.machine.borrow_mut().sockets.insert(address.clone(), socket.local_addr().unwrap());
        Ok(Listener::new(address, socket, true).unwrap())
    }

    fn reserved_fd(&self) -> BorrowedFd<'_> {
        self.reserved_fd.as_fd()
    }

    fn hold_php(&mut self, _: &PhpBinary) -> Result<Rc<Program>, String> {
        Program::open("/dev/null".into()).map(Rc::new)
    }

    fn start_template(&mut self, _: Option<&PhpBinary>, _: BorrowedFd) -> Result<(Process, ToManager), String> {
        let (channel, link) = ToManager::pair().unwrap();
        Ok((self.start(|pid| Call::StartTemplate(pid, ManagerLink::nonblocking(link))), channel))
    }

    fn start_loader(&mut self, loading: Loading) -> io::Result<(Process, PipeReader)> {
        let (reader, writer) = io::pipe()?;
        Ok((self.start(|pid| Call::StartLoader(pid, loading, writer)), reader))
    }

    fn move_to_cgroups(&mut self, _: &[(Process, Cgroup)]) -> io::Result<()> {
        unreachable!("no plan has limits")
    }

    fn fork_for_upgrade(&mut self, bequest: Bequest) -> Result<ToSuccessor, String> {
        let (channel, other) = ToSuccessor::pair().unwrap();
        self.machine.borrow_mut().calls.push(Call::Upgrade(ToPredecessor::nonblocking(other), bequest.listeners));
        Ok(channel)
    }

    fn show_replaced(&self) {}

    fn child_of(&self, parent: Process, pid: i32) -> io::Result<Process> {
        let is_child = self.machine.borrow().parents.get(&pid) == Some(&parent.pid);
        if is_child { Ok(Process::own_child(pid)) } else { Err(nix::Error::ESRCH.into()) }
    }

    fn inspect(&self, process: Process) -> Usage {
        self.machine.borrow().usage.get(&process.pid).copied().unwrap_or_default()
    }

    fn signal(&mut self, process: Process, _: Target, signal: Signal) {
        self.machine.borrow_mut().calls.push(Call::Signal(process.pid, signal));
    }

    fn reap(&mut self) -> Option<(i32, ExitStatus)> {
        self.machine.borrow_mut().collect(MASTER_PID)
    }

    fn wait_for_exit(&mut self, _: i32) {}
}

/// What became of a pretend process or client in one step.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Acted,
    /// It waits for another, or until then.
    Waits(Option<Moment>),
    /// With its status, as `waitpid` gives it.
    Ended(i32),
}
