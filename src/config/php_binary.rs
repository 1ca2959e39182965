//! Which PHP a pool runs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What the configuration says.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PhpChoice {
    Default,
    Version(PhpVersion),
    Path(PathBuf),
}

/// The executable that it meant when it was read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PhpBinary {
    pub path: PathBuf,
    pub version: PhpVersion,
    /// Tells the file from any that has its path before or after.
    pub stamp: [u64; 4],
}

impl PhpBinary {
    /// Where it is installed: `/usr/local` for `/usr/local/sbin/php-fpm`.
    pub fn prefix(&self) -> Option<&Path> {
        self.path.parent()?.parent()
    }
}

/// Major and minor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PhpVersion(pub u8, pub u8);

impl PhpVersion {
    pub const OLDEST: Self = Self(7, 4);
    /// For resident and task pools.
    pub const OLDEST_WITH_LOOPS: Self = Self(8, 1);

    /// That of a release such as `8.2.37` or `7.4.3-4ubuntu2.29`.
    pub fn of_release(release: &str) -> Option<Self> {
        let (second_dot, _) = release.match_indices('.').nth(1)?;
        release[..second_dot].parse().ok()
    }
}

impl FromStr for PhpVersion {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (major, minor) = text.split_once('.').ok_or(())?;
        Ok(Self(major.parse().map_err(drop)?, minor.parse().map_err(drop)?))
    }
}

impl fmt::Display for PhpVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
