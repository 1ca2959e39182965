//! Where relative paths lead, and where the configuration is when no flag says.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The prefix that php-fpm would have been built with, had it been built with our PHP.
const BUILD_PREFIX: &str = match option_env!("FPM_PHP_PREFIX") {
    Some(prefix) => prefix,
    None => "/usr",
};

/// The configuration file of a program called `program_name` that was given no `--fpm-config`.
pub fn default_path(program_name: &OsStr, prefix: Option<&Path>) -> PathBuf {
    let name = Path::new(program_name).file_name().unwrap_or_default().to_string_lossy();
    let Some(suffix) = name.strip_prefix("php-fpm") else {
        return prefix.unwrap_or(Path::new("/")).join("etc/fpm/fpm.toml");
    };
    if let Some(prefix) = prefix {
        return prefix.join("etc/php-fpm.conf");
    }
    let named = Some(suffix.trim_start_matches('-')).filter(|version| is_php_version(version));
    let built = option_env!("FPM_PHP_VERSION").filter(|_| BUILD_PREFIX == "/usr");
    match named.or(built) {
        Some(version) => format!("/etc/php/{version}/fpm/php-fpm.conf").into(),
        None => "/usr/local/etc/php-fpm.conf".into(),
    }
}

pub(super) fn is_php_version(text: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once('.').is_some_and(|(major, minor)| is_number(major) && is_number(minor))
}

/// A directory that relative paths start from.
#[derive(Clone)]
pub(super) struct Prefix(pub String);

impl Prefix {
    pub fn global(flag: Option<&Path>) -> Self {
        Self::flag_or(flag, BUILD_PREFIX.into())
    }

    /// For the pid file, the error log and the master's sockets.
    pub fn state(flag: Option<&Path>) -> Self {
        Self::flag_or(flag, if BUILD_PREFIX == "/usr" { "/var".into() } else { format!("{BUILD_PREFIX}/var") })
    }

    fn flag_or(flag: Option<&Path>, default: String) -> Self {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
        Self(flag.map_or(default, |path| absolute(path).to_string_lossy().into_owned()))
    }

    pub fn join(&self, path: &str) -> String {
        if path.starts_with('/') { path.into() } else { format!("{}/{path}", self.0) }
    }

    /// Makes a setting absolute in place, which is how `-tt` shows it.
    pub fn apply(&self, setting: &mut super::setting::Setting<String>) -> Option<PathBuf> {
        let path = self.join(setting.text()?);
        setting.value = Some(path.clone());
        Some(path.into())
    }
}
