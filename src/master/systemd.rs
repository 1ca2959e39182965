//! Tells systemd how the service is doing.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use sd_notify::NotifyState;
use socket2::{SockAddr, SockRef};

use super::{Master, Timer};
use crate::config::Level;
use crate::protocol::Channel;
use crate::sys::time::Moment;

/// Sends the datagrams itself: the crate's `notify` can block, and knows no abstract addresses.
#[derive(Default)]
pub struct Notifier {
    target: Option<Target>,
    watchdog: Option<Duration>,
    last_report: Option<(Moment, u64)>,
}

enum Target {
    Systemd(UnixDatagram, SockAddr),
    /// After a failed upgrade, the master's parent speaks for it. systemd listens to its main process alone, and would
    /// not wait for the drain of a main process that is not its own child.
    StandIn(Channel),
}

impl Notifier {
    pub fn new(stand_in: Option<Channel>) -> Self {
        let connect = || {
            let mut name = std::env::var_os("NOTIFY_SOCKET")?.as_bytes().to_vec();
            name.first_mut().filter(|first| **first == b'@').into_iter().for_each(|first| *first = 0);
            let socket = UnixDatagram::unbound().ok()?;
            socket.set_nonblocking(true).ok()?;
            let address = SockAddr::unix(std::ffi::OsStr::from_bytes(&name)).ok()?;
            Some(stand_in.map_or(Target::Systemd(socket, address), Target::StandIn))
        };
        let micros =
            std::env::var("WATCHDOG_USEC").ok().and_then(|micros| micros.parse().ok()).filter(|&micros| micros > 0);
        Self { target: connect(), watchdog: micros.map(Duration::from_micros), last_report: None }
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.target.as_ref().map(|target| match target {
            Target::Systemd(socket, _) => socket.as_fd(),
            Target::StandIn(channel) => channel.as_fd(),
        })
    }

    pub fn has_stand_in(&self) -> bool {
        matches!(self.target, Some(Target::StandIn(_)))
    }

    pub fn send(&self, states: &[NotifyState]) {
        self.send_text(&states.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    }

    pub fn send_text(&self, text: &str) {
        match &self.target {
            Some(Target::Systemd(socket, address)) => drop(SockRef::from(socket).send_to(text.as_bytes(), address)),
            Some(Target::StandIn(channel)) => drop(channel.send(&text, &[])),
            None => {}
        }
    }

    pub fn reloading(&self) {
        self.send(&[NotifyState::Reloading, NotifyState::MonotonicUsec((Moment::now().0 / 1000).into())]);
    }

    pub fn ready(&self, status: &str) {
        let states = [NotifyState::Ready, NotifyState::Status(status), NotifyState::MainPid(std::process::id())];
        self.send(if self.has_stand_in() { &states[..2] } else { &states });
    }
}

impl Master {
    fn notify_interval(&self) -> Option<Duration> {
        let half_watchdog = self.notifier.watchdog.map(|limit| limit / 2);
        [half_watchdog, self.config.global.systemd_interval].into_iter().flatten().min()
    }

    pub(super) fn start_notifying(&mut self) {
        if let Some(limit) = self.notifier.watchdog {
            self.logs.say(Level::Notice, format!("systemd watchdog configured to {}sec", limit.as_secs()));
        }
        match self.notify_interval() {
            Some(interval) => {
                self.logs.say(Level::Notice, format!("systemd monitor interval set to {}ms", interval.as_millis()))
            }
            None => self.logs.say(Level::Notice, "systemd monitor disabled"),
        }
        self.schedule_notify();
    }

    pub(super) fn schedule_notify(&mut self) {
        if let Some(interval) = self.notify_interval().filter(|_| self.notifier.target.is_some()) {
            self.timers.set_by(Timer::Notify, self.now + interval);
        }
    }

    pub(super) fn notify(&mut self) {
        let (mut active, mut idle, mut requests, mut slow) = (0, 0, 0_u64, 0);
        for pool in self.pools.keys().map(|id| self.snapshot(id, false)) {
            (active, idle, slow) = (active + pool.active(), idle + pool.idle(), slow + pool.slow_requests);
            requests = requests.saturating_add(pool.accepted);
        }
        let (since, before) = self.notifier.last_report.replace((self.now, requests)).unwrap_or((self.started, 0));
        let rate = requests.saturating_sub(before) as f64 / (self.now - since).as_secs_f64();
        let status = format!(
            "Processes active: {active}, idle: {idle}, Requests: {requests}, slow: {slow}, Traffic: {rate:.2}req/sec"
        );
        let ready = (self.reload.is_none() && !self.is_stopping()).then_some(NotifyState::Ready);
        let watchdog = self.notifier.watchdog.map(|_| NotifyState::Watchdog);
        self.notifier
            .send(&[ready, watchdog, Some(NotifyState::Status(&status))].into_iter().flatten().collect::<Vec<_>>());
        self.schedule_notify();
    }
}
