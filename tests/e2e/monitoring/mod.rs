//! What operators see: status, the monitor, logs and stack traces.

mod browser;
mod logs;
mod memory;
mod monitor;
mod page_facts;
mod page_layout;
mod site;
mod status;
mod targets;
mod traces;

use testbed::{Connection, Server, ServerBuilder, until_some};

use crate::fpm;
use crate::kinds::{Scripted, gate};

/// One worker that runs the PHP in each request's param `CODE`.
fn evaluating() -> ServerBuilder {
    fpm().pool("pm.max_children = 1").script("run.php", "eval(getenv('CODE'));")
}

/// Keeps a worker busy until the gate `name` opens.
fn occupy(server: &Server, name: &str) -> Connection {
    let connection = server.begin(&server.code(&gate(name)).param("QUERY_STRING", "token=secret"));
    server.wait_at(name);
    connection
}

/// The whole lines of a file that contain `text`, once there are at least `count`.
#[track_caller]
fn lines_with(server: &Server, file: &str, text: &str, count: usize) -> Vec<String> {
    until_some(&format!("{file} has {count} lines with {text:?}"), || {
        let content = server.read(file);
        let lines = content.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        Some(lines.filter(|line| line.contains(text)).map(Into::into).collect::<Vec<_>>())
            .filter(|lines| lines.len() >= count)
    })
}
