//! Finds the executable that a pool means.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::ENGINES;
use super::binary::{Unfit, inspect};
use crate::config::{PhpBinary, PhpChoice, PhpVersion};

/// A service's or a user's PATH often lacks these.
const USUAL_FOLDERS: [&str; 4] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"];
/// Three lines for each file that `dpkg-divert` has moved: its name, its place, and the package.
const DIVERSIONS: &str = "/var/lib/dpkg/diversions";

#[derive(Clone)]
pub struct Search {
    folders: Vec<PathBuf>,
    /// Once known it stays, so that installing another PHP does not move a running master's pools to it.
    default_version: Option<PhpVersion>,
}

impl Search {
    pub fn new(default_version: Option<PhpVersion>) -> Self {
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).filter(|folder| folder.is_absolute());
        Self { folders: on_path.chain(USUAL_FOLDERS.map(PathBuf::from)).collect(), default_version }
    }

    pub fn find(&mut self, choice: &PhpChoice) -> Result<PhpBinary, String> {
        match (choice, self.default_version) {
            (PhpChoice::Path(path), _) => inspect_or_diverted(path).map_err(|unfit| unfit.reason),
            (&PhpChoice::Version(version), _) | (PhpChoice::Default, Some(version)) => {
                ENGINES.shim(version)?;
                self.php_fpm(&[version]).map_err(|unfit| match unfit {
                    Some(unfit) if unfit.version == Some(version) => unfit.reason,
                    _ => not_installed(&version.to_string()),
                })
            }
            (PhpChoice::Default, None) => {
                let found = self.php_fpm(&ENGINES.versions().collect::<Vec<_>>());
                self.default_version = found.as_ref().ok().map(|binary| binary.version);
                found.map_err(|unfit| unfit.map_or_else(|| not_installed(&ENGINES.list()), |unfit| unfit.reason))
            }
        }
    }

    /// The first that has one of these versions. The error is about the first other PHP on the way.
    fn php_fpm(&self, versions: &[PhpVersion]) -> Result<PhpBinary, Option<Unfit>> {
        let names_of =
            |&PhpVersion(major, minor)| [format!("php-fpm{major}.{minor}"), format!("php-fpm{major}{minor}")];
        let names: Vec<_> = versions.iter().flat_map(names_of).chain(["php-fpm".into()]).collect();
        let paths = self.folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        let mut first_unfit = None;
        for path in paths.filter(|path| path.exists()) {
            match inspect_or_diverted(&path) {
                Ok(binary) if versions.contains(&binary.version) => return Ok(binary),
                // Passing over it would run other code than the operator's, with other settings.
                Err(unfit) if unfit.version.is_some_and(|version| versions.contains(&version)) => {
                    return Err(Some(unfit));
                }
                Err(unfit) if unfit.version.is_some() => first_unfit = first_unfit.or(Some(unfit)),
                Ok(_) | Err(_) => {}
            }
        }
        Err(first_unfit)
    }
}

fn not_installed(versions: &str) -> String {
    format!(
        "found no php-fpm for PHP {versions} on PATH or in {}; install it, or name a php-fpm, php-cgi or php with php.binary",
        USUAL_FOLDERS.join(", ")
    )
}

/// Where fpm has taken php-fpm's name, this looks at what it has pushed aside.
fn inspect_or_diverted(path: &Path) -> Result<PhpBinary, Unfit> {
    match (inspect(path), diverted(path)) {
        (Err(Unfit { version: None, .. }), Some(original)) => inspect(&original),
        (outcome, _) => outcome,
    }
}

fn diverted(path: &Path) -> Option<PathBuf> {
    let list = fs::read_to_string(DIVERSIONS).unwrap_or_default();
    let lines: Vec<_> = list.lines().map(Path::new).collect();
    // `/sbin` and `/usr/sbin` are one folder, but the last part is the link to fpm.
    let real = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let (entries, _) = lines.as_chunks();
    let entry = entries.iter().find(|[name, _, _]| name.file_name() == path.file_name() && real(name) == real(path));
    let original = entry.map_or_else(|| path.with_added_extension("distrib"), |[_, place, _]| place.into());
    original.exists().then_some(original)
}
