//! End-to-end tests: the real binaries, real PHP and real web servers. They form one program to keep linking short.

mod bodies;
mod commands;
mod containers;
mod daemon;
mod demo;
mod differential;
mod engine;
mod extensions;
mod faults;
mod generations;
mod hardening;
mod hosting;
mod installed_php;
mod kinds;
mod load;
mod monitoring;
mod overload;
mod php_versions;
mod protocol;
mod reload;
mod serving;
mod site;
mod sizing;
mod stop;
mod subprocesses;
mod systemd;
mod upgrade;
mod warmup;
mod web_servers;
mod wordpress;

use std::env;
use std::path::PathBuf;

use testbed::{Server, ServerBuilder};

/// The fpm under test: the one that cargo built, unless `FPM_TEST_BINARY` names another.
fn binary() -> PathBuf {
    env::var_os("FPM_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_fpm").into()).into()
}

fn fpm() -> ServerBuilder {
    Server::builder(binary())
}
