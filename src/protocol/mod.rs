//! How the master, managers and workers talk: messages on channels, and state in shared memory.
//!
//! Both ends are of one build, so none of this is a stable format but [`handover`].

mod attachment;
mod channel;
pub mod claim;
pub mod handover;
pub mod journal;
mod manager_spec;
mod message;
mod payload;
pub mod preload;
pub mod requeue;
pub mod scoreboard;
pub mod slot_table;

pub use attachment::Attachment;
pub use channel::{Channel, NoMessage, decode};
pub use manager_spec::{ManagerSpec, PhpStart, PoolContext, TenantKey};
pub use message::*;
pub use payload::{Packed, Payload};

/// Makes `fpm` the template of pools that run no PHP. As for an engine, stdin is its channel.
pub const MANAGER_FLAG: &str = "--manager";
