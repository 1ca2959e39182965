//! The ways in which a worker runs PHP.

pub mod classic;
pub mod refill;
pub mod resident;
