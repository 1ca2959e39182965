//! The Rust half of what PHP and its scripts ask of their SAPI.

pub mod headers;
pub mod input;
mod output;
pub mod status;
pub mod tasks;
pub mod user_ini;
