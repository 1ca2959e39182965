//! The parts of fpm that its two binaries share. `docs/architecture.md` is the map.

pub mod cli;
pub mod config;
pub mod event;
pub mod fastcgi;
pub mod log;
pub mod manager;
pub mod master;
pub mod monitor;

pub mod protocol;
pub mod rights;
pub mod status;
pub mod sys;
pub mod worker;
