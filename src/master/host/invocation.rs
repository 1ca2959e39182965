//! How the master was started, which is also how it reloads and upgrades.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::interface::{Loaded, Reading};
use super::launcher::Launcher;
use crate::config::{self, Global, LogTarget, Message, Occasion};
use crate::log::{Log, Logs};
use crate::protocol::handover;
use crate::sys::{self, Context, signal};

#[derive(Default)]
pub struct Invocation {
    pub options: config::Options,
    pub arguments: Vec<OsString>,
    /// What relative paths among them start from.
    pub directory: PathBuf,
    /// Where an upgrade finds the new binary.
    pub program: PathBuf,
    /// Whether the error log goes to stderr instead of `error_log`.
    pub log_to_stderr: bool,
    pub prints_table: bool,
}

impl Invocation {
    pub fn open_error_log(&self, logs: &mut Logs, global: &Global) -> Result<Log, String> {
        let log = logs.open_error_log(&global.error_log)?;
        if self.log_to_stderr { logs.open_stderr().context(|| "failed to log to stderr".into()) } else { Ok(log) }
    }

    /// It may block.
    pub fn load(&self, launcher: &mut Launcher, occasion: Occasion, with_ini_digests: bool) -> Loaded {
        let options = config::Options { occasion, ..self.options.clone() };
        let config::Loaded { config, messages, .. } = config::load(&options, &mut launcher.php_names());
        let Some(config) = config else { return Loaded::Mistakes(Message::errors_in(&messages)) };
        let php_pools = config.pools.iter().filter(|pool| with_ini_digests && pool.kind.runs_php());
        let binaries: HashSet<_> = php_pools.map(|pool| pool.php.binary.clone()).collect();
        let ini_digests = binaries.into_iter().filter_map(|it| Some((it.clone(), launcher.ini_digest(&it)?))).collect();
        let lost_error_log = match &config.global.error_log {
            LogTarget::File(path) => why_lost("error_log", path),
            LogTarget::Syslog { .. } => None,
        };
        let lost_logs = config.pools.iter().filter_map(|pool| Some((pool.name.clone(), lost_log(pool)?))).collect();
        Loaded::Config(Reading { config, messages, ini_digests, lost_error_log, lost_logs }.into())
    }

    /// It may block.
    pub fn test_new_program(&self, launcher: &mut Launcher) -> Loaded {
        signal::unblock_all();
        let mut command = Command::new(&self.program);
        command.arg0(&self.arguments[0]).args(&self.arguments[1..]).arg("-t").stdin(Stdio::null());
        let text = match command.output() {
            // Any program at all can exit with 0, and one that is not fpm must not become the master.
            Ok(output) if output.status.success() && self.speaks_handover() => {
                // What this build takes for a mistake may be a setting that only the new one knows.
                let config = config::load(&self.options, &mut launcher.php_names()).config;
                return Loaded::Upgradable(config.map(Box::new));
            }
            Ok(output) if output.status.success() => "is not a version of fpm that can take over".into(),
            Ok(output) => format!("failed its configuration test:\n{}", String::from_utf8_lossy(&output.stderr)),
            Err(error) => format!("cannot be run: {}", sys::describe(&error)),
        };
        Loaded::Mistakes(format!("{} {text}", self.program.display()))
    }

    fn speaks_handover(&self) -> bool {
        let output = Command::new(&self.program).arg(handover::FLAG).stdin(Stdio::null()).output();
        let offered = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
        offered.lines().any(|line| line == handover::version_line())
    }
}

fn lost_log(pool: &config::Pool) -> Option<String> {
    let access = pool.access_log.as_ref().map(|log| ("access.log", &log.path));
    let slow = pool.slowlog.as_ref().map(|log| ("slowlog", &log.path));
    let output = pool.output.log.as_ref().map(|path| ("output.log", path));
    [access, slow, output].into_iter().flatten().find_map(|(name, path)| why_lost(name, path))
}

/// The master has a log open that it had before, and so would not notice that its folder has gone.
fn why_lost(name: &str, path: &Path) -> Option<String> {
    path.parent()?.metadata().context(|| format!("failed to open {name} ({})", path.display())).err()
}
