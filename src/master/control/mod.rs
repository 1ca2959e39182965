//! The control socket and the monitor.

pub mod command;
pub mod queries;
pub mod selection;
pub mod socket;
