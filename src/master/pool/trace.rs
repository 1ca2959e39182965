//! Who waits for a worker's next stack trace.

use std::time::SystemTime;

use super::child::Child;
use crate::log::line::escape::Escape;
use crate::log::line::{Frame, slow_entry};
use crate::master::ctx::Ctx;
use crate::master::event::Event;
use crate::master::ids::ClientId;

/// A worker that never answers must not collect clients that have long gone.
const MAX_CLIENTS: usize = 64;

#[derive(Default)]
pub struct Tracing {
    for_slowlog: bool,
    clients: Vec<ClientId>,
}

impl Tracing {
    /// For a client, or else for the slowlog.
    pub fn order(&mut self, client: Option<ClientId>, child: &Child, ctx: &mut Ctx) {
        self.for_slowlog |= client.is_none();
        self.clients.extend(client);
        self.clients.drain(..self.clients.len().saturating_sub(MAX_CLIENTS));
        child.scoreboard.order_trace();
        child.call_attention(ctx);
    }

    pub fn deliver(&mut self, frames: &[Frame], is_complete: bool, child: &Child, ctx: &mut Ctx) {
        let Self { for_slowlog, clients } = std::mem::take(self);
        if let Some(log) = child.generation.logs.slow.as_ref().filter(|_| for_slowlog) {
            let (pool, script) = (&child.generation.config.name, child.scoreboard.script.lossy());
            let entry = slow_entry(&ctx.logs.style, SystemTime::now(), pool, child.pid(), &script, frames, is_complete);
            // As in php-fpm, which opens it for each entry.
            ctx.logs.reopen_one(log);
            ctx.logs.write(log, &entry);
        }
        for client in clients {
            let age = child.scoreboard.running().map_or(0.0, |(_, started)| (ctx.now - started).as_secs_f64());
            let mut text = format!("{} for {age:.3} sec\n", Escape::Text.apply(&heading(child)));
            text.extend(frames.iter().map(|frame| format!("{frame}\n")));
            if !is_complete {
                text += "+++ dump failed\n";
            }
            ctx.events.push_back(Event::Traced(client, text));
        }
    }
}

/// As in php-fpm's warnings, but with the path that the client asked for.
fn heading(child: &Child) -> String {
    let (pool, scoreboard) = (&child.generation.config.name, &child.scoreboard);
    let (script, method, path) = (scoreboard.script.shown(), scoreboard.method.shown(), scoreboard.shown_path());
    format!("[pool {pool}] child {}, script '{script}' (request: \"{method} {path}\")", child.pid())
}
