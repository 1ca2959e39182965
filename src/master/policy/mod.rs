//! The master's decisions, as pure code: facts and a time go in, and what to do comes out.

pub mod backoff;
pub mod opcache;
pub mod pace;
pub mod reloads;
pub mod scaling;
pub mod shutdown;
