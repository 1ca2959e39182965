//! The error log, the access log and the slowlog.

pub mod access;
pub mod line;
