//! What becomes of the work of a worker that has gone: what it had begun is answered, and the rest waits for another.

use std::sync::atomic::Ordering::Relaxed;

use serde_bytes::ByteBuf;

use super::connection::Input;
use super::connections::Connections;
use super::dispatch::Dispatcher;
use super::rules::Rules;
use super::worker::Worker;
use crate::fastcgi::{Failure, Params};
use crate::log::access::Outcome;
use crate::master::ctx::Ctx;
use crate::master::event::Event;
use crate::master::ids::ConnectionId;
use crate::protocol::claim::Hold;
use crate::protocol::scoreboard::{COUNTED, Reply, Scoreboard};
use crate::protocol::slot_table::Slot;
use crate::protocol::{Disposition, TaskErrorKind};
use crate::status::ExitReason;
use crate::sys::socket::{self, SharedFd};

pub fn rescue(worker: &mut Worker, mut dispatcher: Dispatcher) {
    if let Some(untouched) = worker.orders.revoke(&worker.child) {
        dispatcher.put_back(untouched);
    }
    let Dispatcher { connections, stats, rules, ctx, .. } = dispatcher;
    let has_timed_out = worker.exit_reason() == ExitReason::Timeout;
    if let Some(task) = worker.orders.end_task() {
        let error = match has_timed_out {
            true => TaskErrorKind::Timeout.because("the task ran too long and was ended"),
            false => TaskErrorKind::Crashed.because("the task's worker ended before the task did"),
        };
        ctx.events.push_back(Event::TaskEnded(task, Err(error)));
    }
    let held = [worker.orders.end_request(), seize_slot(worker, connections, rules, ctx)];
    let scoreboard = &worker.child.scoreboard;
    let failure = match scoreboard.failure.load(Relaxed) {
        503 => Failure::Unavailable,
        _ if has_timed_out => Failure::Timeout,
        _ => Failure::BadGateway,
    };
    let status = scoreboard.outcome.load(Relaxed);
    if let Some((_, started)) = scoreboard.running().filter(|_| status != COUNTED) {
        let outcome = Outcome {
            status: if status == 0 { failure as u16 } else { status as u16 },
            pid: worker.child.pid(),
            peer: held.iter().find_map(|&id| socket::peer_address(&connections.get(id?)?.fd)),
            duration: ctx.now - started,
            ..Outcome::default()
        };
        stats.record(&params_in(scoreboard), outcome, &worker.child.generation, ctx);
    }
    for id in held.into_iter().flatten() {
        let Some(connection) = connections.get(id) else { continue };
        let disposition = conclude(&connection.fd, scoreboard, failure);
        connections.on(id, Input::Received(disposition), rules, ctx);
    }
}

/// Takes back the kept connection that the worker held, and gives it if the worker had read from it.
fn seize_slot(worker: &Worker, connections: &mut Connections, rules: &Rules, ctx: &mut Ctx) -> Option<ConnectionId> {
    let slot = Slot(worker.child.scoreboard.slot.load(Relaxed));
    let hold = connections.direct.as_ref()?.table.word(slot).hold_of(worker.child.id.holder())?;
    let id = connections.seize(slot)?;
    if hold == Hold::Claimed {
        connections.read(id, rules, ctx);
    }
    (hold == Hold::Reading).then_some(id)
}

/// Sends the reply that the worker could not. The connection is kept if it is still in step.
fn conclude(connection: &SharedFd, scoreboard: &Scoreboard, failure: Failure) -> Disposition {
    let is_reusable = scoreboard.is_reusable();
    let (bytes, length) = scoreboard.failure_reply(failure, is_reusable);
    let is_answered = match scoreboard.reply() {
        Reply::Unsent => socket::send(connection, &bytes[..length]).ok() == Some(length),
        Reply::Ended => true,
        Reply::NoRequest | Reply::Started => false,
    };
    match (is_answered, is_reusable) {
        (true, true) => Disposition::Keep(ByteBuf::new()),
        (true, false) => Disposition::Linger,
        (false, _) => Disposition::Close,
    }
}

/// As much of the request as the scoreboard tells.
fn params_in(scoreboard: &Scoreboard) -> Params {
    let mut params = Params::default();
    params.set(b"REQUEST_METHOD", &scoreboard.method.get());
    params.set(b"SCRIPT_NAME", &scoreboard.uri.get());
    params.set(b"QUERY_STRING", &scoreboard.query.get());
    params.set(b"SCRIPT_FILENAME", &scoreboard.script.get());
    params.set(b"CONTENT_LENGTH", scoreboard.content_length.load(Relaxed).to_string().as_bytes());
    params.set(b"REQUEST_URI", &scoreboard.request_line());
    params
}
