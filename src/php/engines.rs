//! The shared objects that `build/` makes of `engine/`. An engine is the runtime together with one shim.

use crate::config::PhpVersion;

pub static ENGINES: Engines = include!(concat!(env!("OUT_DIR"), "/engines.rs"));

pub struct Engines {
    pub runtime: &'static [u8],
    /// In order of preference.
    shims: &'static [(PhpVersion, &'static [u8])],
}

impl Engines {
    pub fn versions(&self) -> impl Iterator<Item = PhpVersion> {
        self.shims.iter().map(|&(version, _)| version)
    }

    pub fn shim(&self, version: PhpVersion) -> Result<&'static [u8], String> {
        if let Some((_, shim)) = self.shims.iter().find(|(known, _)| *known == version) {
            return Ok(shim);
        }
        let remedy = if version < PhpVersion::OLDEST {
            format!("the oldest that it can run is {}", PhpVersion::OLDEST)
        } else {
            format!(
                "install that version's headers (php{version}-dev), or name its php-config in PHP_CONFIG, and build fpm again"
            )
        };
        Err(format!("this fpm has no engine for PHP {version}, only for {}; {remedy}", self.list()))
    }

    pub fn list(&self) -> String {
        let mut versions: Vec<_> = self.versions().collect();
        versions.sort();
        let names: Vec<_> = versions.iter().map(PhpVersion::to_string).collect();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }
}
