//! Where relative paths lead, and where the configuration is when no flag says.

use std::path::{Path, PathBuf};

use super::{Options, PhpNames, PhpVersion};

const OWN_FILE: &str = "etc/fpm/fpm.toml";

/// The configuration file of a program called `name` that was given no `--fpm-config`.
pub fn default_path(name: &str, prefix: Option<&Path>, php: &mut dyn PhpNames) -> Result<PathBuf, String> {
    if let Some(path) = php.ini_entry("fpm.config").filter(|path| !path.is_empty()) {
        return Ok(path.into());
    }
    let is_missing = |path: &Path| path.try_exists().is_ok_and(|exists| !exists);
    let (own, is_php_fpm) = (prefix.unwrap_or(Path::new("/")).join(OWN_FILE), name.starts_with("php-fpm"));
    if !is_php_fpm && !is_missing(&own) {
        return Ok(own);
    }
    let theirs = prefix.map(|prefix| prefix.join("etc/php-fpm.conf")).or_else(|| php_fpms_file(php));
    let theirs = theirs.ok_or_else(|| {
        format!(
            "no -y is given, and PHP cannot say where php-fpm's configuration is: {}",
            php.failure().unwrap_or_default()
        )
    })?;
    Ok(if is_php_fpm || !is_missing(&theirs) { theirs } else { own })
}

/// Debian keeps it beside php-fpm's php.ini, in a folder for each version.
fn php_fpms_file(php: &mut dyn PhpNames) -> Option<PathBuf> {
    let debians = php.constant("PHP_CONFIG_FILE_PATH").filter(|folder| folder.ends_with("/fpm"));
    Some(Path::new(&debians.or_else(|| php.constant("PHP_SYSCONFDIR"))?).join("php-fpm.conf"))
}

/// The version of the php-fpm that fpm stands in for, if its name is `php-fpm8.4` or its file is in `/etc/php/8.4/fpm`.
pub fn implied_version(name: &str, file: Option<&Path>) -> Option<PhpVersion> {
    let by_name = || {
        let digits = name.strip_prefix("php-fpm")?.trim_start_matches('-');
        digits
            .parse()
            .ok()
            .or_else(|| digits.split_at_checked(1).and_then(|(major, minor)| format!("{major}.{minor}").parse().ok()))
    };
    let by_folder = |path: PathBuf| path.to_str()?.strip_prefix("/etc/php/")?.split_once("/fpm/")?.0.parse().ok();
    let by_file = || [std::path::absolute(file?), file?.canonicalize()].into_iter().flatten().find_map(by_folder);
    by_name().or_else(by_file)
}

/// A directory that relative paths start from.
#[derive(Clone)]
pub(super) struct Prefix(pub String);

impl Prefix {
    pub fn global(options: &Options) -> Self {
        let path = options.prefix.as_deref().or(options.php_prefix.as_deref()).unwrap_or(Path::new("/usr"));
        Self(std::path::absolute(path).unwrap_or_else(|_| path.into()).to_string_lossy().into_owned())
    }

    /// For the pid file, the error log and the master's sockets.
    pub fn state(options: &Options) -> Self {
        match Self::global(options) {
            prefix if options.prefix.is_some() => prefix,
            Self(path) if path == "/usr" => Self("/var".into()),
            prefix => Self(prefix.join("var")),
        }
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
