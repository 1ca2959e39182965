//! The answers to the commands that change nothing.

use super::command::{Answer, Origin};
use super::selection::{Caller, Selection};
use crate::config::Config;
use crate::log::line::escape::{Escape, tame_json};
use crate::master::Invocation;
use crate::monitor::Key;
use crate::status::{self, Overview, Phase, table};

pub fn status(overview: &Overview, as_json: bool) -> Answer {
    if as_json {
        return Answer::success(tame_json(format!("{:#}\n", status::json(overview))));
    }
    let mut text = table::pools(overview);
    if overview.pools.iter().any(|pool| pool.group.is_some()) {
        text += &format!("\n{}", table::groups(overview));
    }
    if overview.pools.iter().any(|pool| pool.active() > 0) {
        text += &format!("\n{}", table::requests(overview));
    }
    if let Some(link) = &overview.monitor_link {
        text += &format!("\nThe live page, with the paths of requests: {link}\n");
    }
    if !overview.broken_pools.is_empty() {
        text += "\n";
        text.extend(overview.broken_pools.iter().map(|pool| format!("{}\n", pool.flaw.describe(pool.is_serving))));
    }
    if let Some(pid) = overview.old_master {
        text += &format!("\nThe old master (pid {pid}) is still finishing its requests, which are not listed here.\n");
    }
    if let Some(failure) = &overview.reloads.failure {
        text += "\nA reload has failed, and the previous configuration keeps serving:\n";
        text.extend(failure.reason.lines().map(|line| format!("  {}\n", Escape::TextKeepingTabs.apply(line))));
    }
    Answer::success(text)
}

/// `None` where the monitor asks for no token. One of `control.users` gets none that opens all pools.
pub fn monitor_link(config: &Config, key: &Key, selection: &Selection, caller: Caller) -> Option<String> {
    let address = config.global.monitor_listen.as_ref().filter(|_| config.has_several_users())?;
    (caller == Caller::Operator || selection.only.is_some()).then(|| key.link(address, selection.only.as_deref()))
}

/// The answer to `fpm trace` when there is nothing to trace.
pub fn no_trace(old_master: Option<i32>) -> Answer {
    Answer::success(match old_master {
        Some(pid) => format!("no worker of this master is busy, and the old one (pid {pid}) still finishes requests\n"),
        None => "no worker is busy\n".into(),
    })
}

pub fn ping(overview: &Overview) -> Answer {
    let complaint =
        |pool: &status::PoolSnapshot| Some(format!("pool {} is wedged: {}", pool.name, pool.wedged.as_ref()?));
    let wedged: Vec<_> = overview.pools.iter().filter_map(complaint).collect();
    match overview.phase {
        Phase::Starting => Answer::failure("fpm is starting"),
        Phase::Stopping => Answer::failure("fpm is stopping"),
        Phase::Serving if overview.pools.is_empty() => Answer::failure(
            overview.broken_pools.first().map_or("there is no pool".into(), |it| it.flaw.describe(false)),
        ),
        Phase::Serving if wedged.is_empty() => Answer::success("pong\n"),
        Phase::Serving => Answer::failure(wedged.join("\n")),
    }
}

pub fn origin(Invocation { options, directory, arguments, .. }: &Invocation) -> Answer {
    let arguments = arguments.iter().map(|argument| argument.display().to_string()).collect();
    let origin = Origin { configuration: directory.join(&options.path), directory: directory.clone(), arguments };
    serde_json::to_string(&origin).map_or_else(|error| Answer::failure(error.to_string()), Answer::success)
}
