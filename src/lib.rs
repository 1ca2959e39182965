//! All of fpm but the engine, which uses it too. `docs/architecture.md` is the map.

#[cfg(feature = "master")]
pub mod cli;
pub mod config;
pub mod event;
pub mod fastcgi;
pub mod log;
pub mod manager;
#[cfg(feature = "master")]
pub mod master;
#[cfg(feature = "master")]
pub mod monitor;
#[cfg(feature = "master")]
pub mod php;
pub mod protocol;
pub mod rights;
pub mod status;
pub mod sys;
pub mod worker;
