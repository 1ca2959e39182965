//! Start, reload, upgrade and stop.

mod addresses;
pub mod in_force;
mod launches;
mod merge;
pub mod phase;
mod plan;
pub mod refill;
pub mod reload;
pub mod scope;
mod tenants;
mod trial;
pub mod upgrade;
