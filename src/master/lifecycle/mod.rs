//! Start, reload, upgrade and stop.

pub mod in_force;
pub mod phase;
pub mod refill;
pub mod reload;
pub mod scope;
mod trial;
pub mod upgrade;
