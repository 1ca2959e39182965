//! The parts of fpm that its two binaries share. `docs/architecture.md` is the map.

pub mod config;
pub mod log;
pub mod status;
