//! Flags and commands.

pub mod args;
pub mod init;
pub mod migrate;
