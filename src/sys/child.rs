//! Signalling children and grandchildren, without the risk that a pid has passed to another process.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::group;

/// A process as it was once seen. It holds no descriptor, since a master may have thousands.
#[derive(Clone, Copy)]
pub struct Process {
    pub pid: i32,
    /// `None` where it cannot be told from a later one with its pid.
    identity: Option<imp::Identity>,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Whether it is on a core, or waits for one.
    pub is_runnable: bool,
    pub private_bytes: u64,
}

/// How many threads of the whole machine are on a core or wait for one, beyond one for each core.
pub fn runnable_beyond_cores() -> Option<i64> {
    let text = std::fs::read_to_string("/proc/loadavg").ok()?;
    let runnable: i64 = text.split([' ', '/']).nth(3)?.parse().ok()?;
    // SAFETY: it only gives a number.
    static CORES: LazyLock<i64> = LazyLock::new(|| unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as i64);
    Some(runnable - *CORES)
}

impl Process {
    /// For a child of this process, and only until that has been collected.
    pub fn own_child(pid: i32) -> Self {
        Self { pid, identity: None }
    }

    /// For a child that must stay safe to signal after it has been collected.
    pub fn hold(pid: i32) -> io::Result<Self> {
        Ok(Self { pid, identity: imp::identify(pid, None)? })
    }

    /// Fails unless `pid` really is a child of `parent`.
    pub fn child_of(parent: i32, pid: i32) -> io::Result<Self> {
        Ok(Self { pid, identity: imp::identify(pid, Some(parent))? })
    }

    /// Calls `act` if the pid is still this process's, with a function that signals it.
    fn if_alive(&self, act: impl FnOnce(&dyn Fn(Signal))) {
        match self.identity {
            Some(identity) => imp::if_same(self.pid, identity, act),
            None => act(&|signal| _ = kill(Pid::from_raw(self.pid), signal)),
        }
    }

    pub fn if_there(&self, act: impl FnOnce(i32)) {
        self.if_alive(|_| act(self.pid));
    }

    /// That of its main thread, and of the children that it has waited for.
    pub fn cpu_time(&self) -> Option<Duration> {
        imp::cpu_time(self.identity?)
    }

    /// The same for each child that it has now, added up.
    pub fn cpu_time_of_children(&self) -> Duration {
        self.identity.map_or(Duration::ZERO, imp::cpu_time_of_children)
    }

    /// Together with a few of its descendants. One that cannot be looked at passes for blocked.
    pub fn usage(&self) -> Usage {
        self.identity.and_then(imp::usage).unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        self.if_alive(|send| send(signal));
    }

    /// Signals one thread. The kernel refuses an id that belongs to another process.
    pub fn signal_thread(&self, thread: i32, signal: Signal) {
        #[cfg(target_os = "linux")]
        // SAFETY: a plain system call.
        self.if_alive(|_| _ = unsafe { libc::syscall(libc::SYS_tgkill, self.pid, thread, signal as i32) });
        // Other kernels prefer the thread that waits for the signal.
        #[cfg(not(target_os = "linux"))]
        let _ = (thread, self.signal(signal));
    }

    /// Signals a worker and its request's subprocesses.
    pub fn signal_group(&self, signal: Signal) {
        self.if_alive(|send| {
            group::signal_group_of(self.pid, signal);
            send(signal);
        });
    }
}

#[cfg(target_os = "linux")]
mod imp {
    use std::fs::File;
    use std::io::{self, Read};
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
    use std::time::Duration;

    use nix::sys::signal::Signal;

    use super::Usage;
    use crate::sys::memory::Gauge;

    /// The unit of /proc, whatever the kernel's own.
    const TICK_MILLIS: u64 = 10;
    /// A tenant can have as many as it likes.
    const MOST_CHILDREN: usize = 4;

    #[derive(Clone, Copy)]
    pub struct Identity {
        /// The pid as /proc numbers it, which differs if that belongs to an outer namespace.
        seen_as: i32,
        /// In clock ticks. Pids do not come round within one.
        started: u64,
    }

    pub fn identify(pid: i32, parent: Option<i32>) -> io::Result<Option<Identity>> {
        let pidfd = open(pid)?;
        let seen_as = last_number(&format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()), "Pid:")?;
        let Stat { parent: parent_seen_as, started, .. } = Stat::of_main_thread(seen_as)?;
        let actual_parent = || last_number(&format!("/proc/{parent_seen_as}/status"), "NSpid:");
        let is_related = parent.is_none() || Some(actual_parent()?) == parent;
        // Still being there shows that the pid did not change hands while /proc was read.
        if is_related && send(&pidfd, 0) { Ok(Some(Identity { seen_as, started })) } else { Err(gone()) }
    }

    /// The descriptor is opened before the check, so that it stands for the process that passes it.
    pub fn if_same(pid: i32, identity: Identity, act: impl FnOnce(&dyn Fn(Signal))) {
        if let Ok(pidfd) = open(pid)
            && Stat::of_main_thread(identity.seen_as).is_ok_and(|stat| stat.started == identity.started)
        {
            act(&|signal| _ = send(&pidfd, signal as i32));
        }
    }

    fn gone() -> io::Error {
        nix::Error::ESRCH.into()
    }

    fn open(pid: i32) -> io::Result<OwnedFd> {
        // SAFETY: a plain system call, whose result is a new descriptor.
        unsafe { Ok(OwnedFd::from_raw_fd(crate::sys::check(libc::syscall(libc::SYS_pidfd_open, pid, 0))? as RawFd)) }
    }

    fn send(pidfd: &OwnedFd, number: i32) -> bool {
        // SAFETY: a plain system call, with no siginfo.
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), number, 0, 0) == 0 }
    }

    pub fn cpu_time(Identity { seen_as, started }: Identity) -> Option<Duration> {
        Stat::of_main_thread(seen_as).ok().filter(|stat| stat.started == started).map(|stat| stat.cpu)
    }

    pub fn cpu_time_of_children(Identity { seen_as, .. }: Identity) -> Duration {
        let stats = children_of(seen_as).into_iter().map(|pid| Stat::read(&format!("/proc/{pid}/stat")));
        stats.flatten().map(|stat| stat.cpu).sum()
    }

    fn children_of(seen_as: i32) -> Vec<i32> {
        let mut text = [0; 64];
        let read = File::open(format!("/proc/{seen_as}/task/{seen_as}/children")).and_then(|mut it| it.read(&mut text));
        let pids = text[..read.unwrap_or(0)].split(|&byte| byte == b' ').take(MOST_CHILDREN);
        pids.filter_map(|pid| str::from_utf8(pid).ok()?.parse().ok()).collect()
    }

    pub fn usage(Identity { seen_as, started }: Identity) -> Option<Usage> {
        let is_runnable = Stat::of_main_thread(seen_as).ok().filter(|stat| stat.started == started)?.is_runnable;
        let (mut usage, mut family) = (Usage { is_runnable, private_bytes: 0 }, vec![seen_as]);
        for index in 0..=MOST_CHILDREN {
            let Some(&pid) = family.get(index) else { break };
            usage.is_runnable |= index > 0 && Stat::of_main_thread(pid).is_ok_and(|stat| stat.is_runnable);
            usage.private_bytes += Gauge::open(pid).ok().and_then(|gauge| gauge.read()).unwrap_or(0);
            family.extend(children_of(pid));
        }
        Some(usage)
    }

    struct Stat {
        is_runnable: bool,
        parent: i32,
        started: u64,
        cpu: Duration,
    }

    impl Stat {
        /// That file does not add up the times of all threads, of which a tenant can have very many.
        fn of_main_thread(seen_as: i32) -> io::Result<Self> {
            Self::read(&format!("/proc/{seen_as}/task/{seen_as}/stat"))
        }

        fn read(path: &str) -> io::Result<Self> {
            let text = std::fs::read(path)?;
            // The name before it may hold anything.
            let after_name = text.rsplit(|&byte| byte == b')').next().and_then(|fields| str::from_utf8(fields).ok());
            let fields: Vec<_> = after_name.unwrap_or_default().split_whitespace().take(20).collect();
            let number = |index: usize| fields.get(index).and_then(|field| field.parse::<u64>().ok()).ok_or_else(gone);
            let ticks: u64 = (11..15).map(number).sum::<io::Result<_>>()?;
            Ok(Self {
                is_runnable: fields.first() == Some(&"R"),
                parent: number(1)? as i32,
                started: number(19)?,
                cpu: Duration::from_millis(ticks * TICK_MILLIS),
            })
        }
    }

    /// The last number on the line of a /proc file that starts with `name`.
    fn last_number(path: &str, name: &str) -> io::Result<i32> {
        let text = std::fs::read(path)?;
        let line = text.split(|&byte| byte == b'\n').find(|line| line.starts_with(name.as_bytes()));
        line.and_then(|line| str::from_utf8(line).ok()?.split_whitespace().last()?.parse().ok()).ok_or_else(gone)
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use std::io;

    use nix::sys::signal::Signal;
    use nix::unistd::{Pid, getsid};

    #[derive(Clone, Copy)]
    pub enum Identity {}

    /// The session stands in for the parent: a manager leads one, and only its descendants are in it.
    pub fn identify(pid: i32, parent: Option<i32>) -> io::Result<Option<Identity>> {
        let Some(parent) = parent else { return Ok(None) };
        let is_related = pid > 1 && pid != parent && getsid(Some(Pid::from_raw(pid)))?.as_raw() == parent;
        if is_related { Ok(None) } else { Err(nix::Error::ESRCH.into()) }
    }

    pub fn if_same(_: i32, identity: Identity, _: impl FnOnce(&dyn Fn(Signal))) {
        match identity {}
    }

    pub fn cpu_time(identity: Identity) -> Option<std::time::Duration> {
        match identity {}
    }

    pub fn usage(identity: Identity) -> Option<super::Usage> {
        match identity {}
    }

    pub fn cpu_time_of_children(identity: Identity) -> std::time::Duration {
        match identity {}
    }
}
