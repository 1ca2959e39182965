//! What a pool looks like at one moment, and the pages that show it.

mod snapshot;

pub use snapshot::*;
