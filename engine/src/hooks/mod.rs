//! Where fpm looks into PHP or steps into its way. Most have a C half of the same name.

#[cfg(target_os = "linux")]
mod interpose;
mod journal;
pub mod opcache;
mod signals;
pub mod trace;
