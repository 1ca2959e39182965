//! The PHP that is installed: finding its executable, and the engines that fpm carries to run inside it.

mod binary;
mod engines;
mod search;

pub use binary::{check, open};
pub use engines::ENGINES;
pub use search::Search;
