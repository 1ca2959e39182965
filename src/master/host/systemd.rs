//! Tells systemd how the service is doing.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use sd_notify::NotifyState;
use socket2::{SockAddr, SockRef};

use crate::config::{Global, Level};
use crate::log::Logs;
use crate::protocol::handover::ToStandIn;
use crate::status::PoolSnapshot;
use crate::sys::time::Moment;

/// Sends the datagrams itself: the crate's `notify` can block, and knows no abstract addresses.
#[derive(Default)]
pub struct Notifier {
    target: Option<Target>,
    watchdog: Option<Duration>,
    /// When it last reported, and the count of requests then.
    last_report: (Moment, u64),
}

enum Target {
    Systemd(UnixDatagram, SockAddr),
    /// After a failed upgrade, the master's parent speaks for it. systemd listens to its main process alone, and would
    /// not wait for the drain of a main process that is not its own child.
    StandIn(ToStandIn),
}

impl Notifier {
    pub fn new(stand_in: Option<ToStandIn>) -> Self {
        let connect = || {
            let mut name = std::env::var_os("NOTIFY_SOCKET")?.as_bytes().to_vec();
            if let [first @ b'@', ..] = &mut name[..] {
                *first = 0;
            }
            let socket = UnixDatagram::unbound().ok()?;
            socket.set_nonblocking(true).ok()?;
            let address = SockAddr::unix(std::ffi::OsStr::from_bytes(&name)).ok()?;
            Some(stand_in.map_or(Target::Systemd(socket, address), Target::StandIn))
        };
        let micros =
            std::env::var("WATCHDOG_USEC").ok().and_then(|micros| micros.parse().ok()).filter(|&micros| micros > 0);
        Self { target: connect(), watchdog: micros.map(Duration::from_micros), last_report: (Moment::now(), 0) }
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

    fn send(&self, states: &[NotifyState]) {
        self.send_text(&states.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    }

    pub fn send_text(&self, text: &str) {
        match &self.target {
            Some(Target::Systemd(socket, address)) => drop(SockRef::from(socket).send_to(text.as_bytes(), address)),
            Some(Target::StandIn(channel)) => drop(channel.send(&text.into())),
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

    pub fn stopping(&self) {
        self.send(&[NotifyState::Stopping]);
    }

    fn interval(&self, global: &Global) -> Option<Duration> {
        [self.watchdog.map(|limit| limit / 2), global.systemd_interval].into_iter().flatten().min()
    }

    pub fn log_settings(&self, global: &Global, logs: &mut Logs) {
        if let Some(limit) = self.watchdog {
            logs.say(Level::Notice, format!("systemd watchdog configured to {}sec", limit.as_secs()));
        }
        let text = match self.interval(global) {
            Some(interval) => format!("systemd monitor interval set to {}ms", interval.as_millis()),
            None => "systemd monitor disabled".into(),
        };
        logs.say(Level::Notice, text);
    }

    pub fn next_report(&self, global: &Global) -> Option<Moment> {
        self.target.as_ref().and(self.interval(global)).map(|interval| self.last_report.0 + interval)
    }

    /// Feeds the watchdog, and sets the line that `systemctl status` shows.
    pub fn report(&mut self, pools: &[PoolSnapshot], is_ready: bool, now: Moment) {
        let (mut active, mut idle, mut requests, mut slow) = (0, 0, 0_u64, 0);
        for pool in pools {
            (active, idle, slow) = (active + pool.active(), idle + pool.idle(), slow + pool.slow_requests);
            requests = requests.saturating_add(pool.accepted);
        }
        let (since, before) = std::mem::replace(&mut self.last_report, (now, requests));
        let rate = requests.saturating_sub(before) as f64 / (now - since).as_secs_f64();
        let status = format!(
            "Processes active: {active}, idle: {idle}, Requests: {requests}, slow: {slow}, Traffic: {rate:.2}req/sec"
        );
        let (ready, watchdog) = (is_ready.then_some(NotifyState::Ready), self.watchdog.map(|_| NotifyState::Watchdog));
        self.send(&[ready, watchdog, Some(NotifyState::Status(&status))].into_iter().flatten().collect::<Vec<_>>());
    }
}
