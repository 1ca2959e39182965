//! `php.version` and `php.binary`.

use super::Checker;
use crate::config::forms::{Form, WorkerKind};
use crate::config::schema::PoolSettings;
use crate::config::setting::Origin;
use crate::config::{PhpBinary, PhpChoice, PhpVersion};

impl Checker<'_> {
    /// `None` after a mistake, and for a pool that runs no PHP.
    pub(super) fn php_binary(&mut self, settings: &mut PoolSettings) -> Option<PhpBinary> {
        let (choice, origin) = self.php_choice(settings)?;
        let kind = settings.kind.get();
        if !kind.runs_php() {
            return None;
        }
        // A failure is told once, unless each pool is judged by itself.
        let is_news = self.report.is_lenient() || !self.binaries.contains_key(&choice);
        let found = self.binaries.entry(choice).or_insert_with_key(|choice| self.php.binary(choice)).clone();
        if let Some(reason) = found.as_ref().err().filter(|_| is_news) {
            self.error(origin, reason);
        }
        let binary = found.ok()?;
        if kind != WorkerKind::Php && binary.version < PhpVersion::OLDEST_WITH_LOOPS {
            let (kind, oldest, path) = (kind.show(), PhpVersion::OLDEST_WITH_LOOPS, binary.path.display());
            let text = format!("a {kind} pool needs PHP {oldest} or later, and {path} is {}", binary.version);
            self.error(settings.kind.origin, text + "; choose a later one with php.version");
        }
        Some(binary)
    }

    fn php_choice(&mut self, settings: &mut PoolSettings) -> Option<(PhpChoice, Origin)> {
        let (by_version, by_path) = (settings.php_version.origin, settings.php_binary.origin);
        match (settings.php_version.text(), self.prefix.apply(&mut settings.php_binary)) {
            (None, None) => return Some((PhpChoice::Default, Origin::default())),
            (None, Some(path)) => return Some((PhpChoice::Path(path), by_path)),
            (Some(text), None) => match text.parse() {
                Ok(version) => return Some((PhpChoice::Version(version), by_version)),
                Err(()) => self.error(by_version, format!("php.version '{text}' must have two parts, such as 8.4")),
            },
            (Some(_), Some(_)) => self.error(by_path, "set php.version or php.binary, not both"),
        }
        None
    }
}
