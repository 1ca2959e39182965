//! How the master, managers and workers talk: messages on channels, and state in shared memory.
//!
//! Both ends are always of one build, so none of this is a stable format.

mod channel;
mod message;
pub mod scoreboard;
pub mod slot_table;

pub use channel::{Channel, Payload, decode};
pub use message::*;

/// A digest of the source that this binary was built from.
pub const BUILD: &str = env!("FPM_BUILD");

/// The first argument of a process that the master starts. The second is [`BUILD`], and stdin is its channel.
pub const MANAGER_FLAG: &str = "--manager";
