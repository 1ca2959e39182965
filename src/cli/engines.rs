//! `fpm engines`: the PHP versions that this program can run, and what it finds for each.

use crate::config::PhpChoice;
use crate::php::{ENGINES, Search};

/// A line for each, which begins with the version. The packaging reads that much.
pub fn describe(search: &mut Search) -> String {
    let default = search.find(&PhpChoice::Default).ok();
    let line = |version| match search.find(&PhpChoice::Version(version)) {
        Ok(binary) if Some(&binary) == default.as_ref() => format!("{version}  {} (default)\n", binary.path.display()),
        Ok(binary) => format!("{version}  {}\n", binary.path.display()),
        Err(reason) => format!("{version}  {reason}\n"),
    };
    ENGINES.versions().map(line).collect()
}
