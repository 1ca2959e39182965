//! The machine around the master: processes, sockets, files, signals and systemd.

pub mod inheritance;
mod interface;
mod interrupter;
pub mod invocation;
pub mod launcher;
pub mod limits;
pub mod listener;
pub mod listeners;
mod lookups;
pub mod pid_file;
pub mod predecessor;
mod signals;
pub mod system;
pub mod systemd;

pub use interface::{Bequest, Host, Loaded, Loading, Reading, Target};
