//! What a pool looks like at one moment, and the pages that show it.

pub(crate) mod excerpt;
mod fields;
mod formats;
mod page;
mod reloads;
pub(crate) mod report;
mod route;
#[cfg(test)]
pub(crate) mod samples;
mod snapshot;
pub mod table;

pub use fields::{Value, fields};
pub use page::{Page, PhpHeaders, ping_page, status_page};
pub use reloads::{FailedReload, ReloadHistory};
pub use report::json;
pub use route::Route;
pub use snapshot::*;
