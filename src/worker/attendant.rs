//! A worker's second thread, which acts on signals so that none disturbs the script, and its crash handler.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use nix::unistd::{getpid, getppid};

use super::Tracer;
use crate::fastcgi::Failure;
use crate::ipc::seat::{Reply, Seat};
use crate::ipc::{Channel, Frames, Report};
use crate::sys::fd::{self, PollFlags};
use crate::sys::signal::Signal;
use crate::sys::{process, signal, socket};

/// The current connection. It is open whenever the seat's reply is unsent.
pub static CONNECTION: AtomicI32 = AtomicI32::new(-1);
static SEAT: OnceLock<&Seat> = OnceLock::new();

/// How long after its manager's death the master's own may show.
const MASTER_DEATH_LAG: Duration = Duration::from_millis(200);

pub fn start(
    link: &'static Channel,
    seat: &'static Seat,
    listener: Option<&'static OwnedFd>,
    tracer: Option<Tracer>,
    depth: usize,
) -> std::io::Result<()> {
    let _ = SEAT.set(seat);
    let mut parent = getppid();
    process::signal_when_orphaned(signal::ATTENTION);
    #[cfg(target_os = "linux")]
    crate::sys::cpu_limit::start_ticks(signal::ATTENTION);
    let send_trace = move || {
        let (frames, complete) = tracer.map_or((Vec::new(), true), |tracer| tracer(depth));
        let _ = link.send(&Report::Trace { frames: Frames::new(&frames), complete }, &[]);
    };
    signal::spawn_deaf_thread(move || {
        loop {
            let is_orphaned = std::mem::replace(&mut parent, getppid()) != parent;
            let patience = if is_orphaned { MASTER_DEATH_LAG } else { Duration::ZERO };
            if fd::wait(link, PollFlags::empty(), Some(patience)) {
                outlive_master(link, seat, listener);
            }
            // The others are meant for the master, and come here when they are sent to a whole service.
            if let Ok(Signal::SIGTERM | Signal::SIGQUIT | Signal::SIGINT) = signal::attended().wait() {
                let _ = link.send(&Report::AskedToLeave, &[]);
            }
            #[cfg(target_os = "linux")]
            crate::sys::cpu_limit::tick();
            if let Some(failure) = seat.take_expiry() {
                seat.failure.store(failure as u32, Relaxed);
                send_trace();
                answer(seat, failure);
                let _ = link.send(&Report::Expired, &[]);
            } else if seat.take_trace_order() {
                send_trace();
            }
        }
    })
}

/// Lets the running request finish, and frees the address for the next master at once.
fn outlive_master(link: &Channel, seat: &Seat, listener: Option<&OwnedFd>) {
    seat.order_retirement();
    if let Some(listener) = listener {
        let _ = fd::replace(listener, link);
    }
    let _ = nix::sys::signal::kill(getpid(), signal::WAKE);
}

/// Runs in a signal handler.
pub fn answer_crash() {
    if let Some(seat) = SEAT.get() {
        answer(seat, Failure::BadGateway);
    }
}

fn answer(seat: &Seat, failure: Failure) {
    if !seat.start_reply() {
        return;
    }
    seat.failure.store(failure as u32, Relaxed);
    let (bytes, length) = seat.failure_reply(failure, seat.is_reusable());
    fd::with_number(CONNECTION.load(SeqCst), |connection| {
        if socket::send(connection, &bytes[..length]).is_ok_and(|sent| sent == length) {
            seat.set_reply(Reply::Ended);
        }
        // A core dump would otherwise keep a connection that has no future open for seconds.
        if !seat.is_reusable() {
            socket::shutdown(connection, Shutdown::Write);
        }
    });
}

/// For the main thread, once its request has expired: the master is about to end the whole process group.
pub fn wait_to_be_killed() -> ! {
    std::thread::sleep(Duration::from_secs(5));
    process::exit(process::FAILED)
}
