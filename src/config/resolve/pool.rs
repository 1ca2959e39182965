//! A pool's section: the order of its checks, its status pages, logs and directories.

use std::path::{Path, PathBuf};

use super::{Checker, limits, positive, unless_zero, worker};
use crate::config::forms::{Table, WorkerKind, show_time};
use crate::config::paths::Prefix;
use crate::config::read::{PoolSection, Rows};
use crate::config::report::Place;
use crate::config::schema::PoolSettings;
use crate::config::setting::Setting;
use crate::config::{
    AccessLog, Address, Confinement, Level, Output, Pool, Slowlog, Sources, StatusPages, Subject, contested_addresses,
};

const TRACE_DEPTH: i32 = 20;

impl Checker<'_> {
    pub(super) fn pool(&mut self, section: &mut PoolSection) -> Pool {
        let PoolSection { name, place, settings, rows, files, .. } = section;
        self.pool = Some((name.clone(), *place));
        self.report.blame(Subject::pool(name));
        self.prefix = Prefix::global(self.options);
        if let Some(prefix) = self.directory("prefix", &mut settings.prefix) {
            self.prefix = Prefix(prefix.to_string_lossy().into_owned());
        }
        if settings.user.value.is_none() && self.options.is_root && !self.options.allow_root {
            self.alert(settings.user.origin, "user has not been defined");
        }
        let needs_listener = settings.kind.get() != WorkerKind::Task && !settings.kind.origin.broken;
        if needs_listener && settings.listen.text().is_none() {
            self.alert(settings.listen.origin, "no listen address have been defined!");
        }
        let address = self.address(&mut settings.listen);
        self.check_priority(&settings.priority);
        let pm = self.process_manager(settings);
        let status = self.status_pages(settings);
        let access_log = self.access_log(settings, rows);
        let slowlog = self.slowlog(settings);
        let (chroot, chdir) = self.directories(settings);
        let php = self.php(settings, rows, chroot.is_some());
        self.claim_addresses(name, settings, address.as_ref(), status.status_listen.as_ref());

        let over_tcp = address.iter().chain(&status.status_listen).any(|address| !matches!(address, Address::Unix(_)));
        let errors = self.report.errors;
        let listen = address.map(|address| self.listen(address, settings, over_tcp));
        let (identity, login) = self.identity(settings);
        self.report.account_errors += self.report.errors - errors;
        let confinement = Confinement {
            identity,
            chroot: self.if_root("chroot", chroot),
            limits: limits(&settings.rlimit_files, &settings.rlimit_core),
            priority: self.if_root("process.priority", settings.priority.value),
            dumpable: settings.dumpable.get(),
            apparmor_hat: settings.apparmor_hat.text().map(Into::into),
        };
        let output_log = self.prefix.apply(&mut settings.output_log);
        let kind = self.kind(settings, confinement.chroot.as_deref());
        Pool {
            name: name.clone(),
            sources: Sources(files.iter().map(|&file| self.report.path(Place::new(file, 0..0)).into()).collect()),
            listen,
            warmup: self.warmup(settings, &kind, confinement.chroot.as_deref()),
            kind,
            confinement,
            chdir,
            clear_env: settings.clear_env.get(),
            env: worker::environment(rows, login),
            quota: self.quota(settings, pm.max_children),
            pm,
            watch: self.watch(settings),
            dispatch: self.dispatch(settings),
            task_pools: self.permitted_task_pools(settings),
            control_users: self.control_users(settings),
            php,
            limit_extensions: worker::limit_extensions(settings),
            status,
            access_log,
            slowlog,
            trace_depth: positive(settings.trace_depth.get()).unwrap_or(1),
            terminate_timeout: unless_zero(settings.terminate_timeout.get().0),
            terminate_finished: settings.track_finished.get(),
            stall_timeout: unless_zero(settings.stall_timeout.get().0),
            output: Output {
                catch: settings.catch_output.get() || output_log.is_some(),
                decorate: settings.decorate_output.get(),
                log: output_log,
            },
        }
    }

    /// php-fpm serves `pm.status_listen` from a hidden pool, whose name its messages use.
    fn claim_addresses(
        &mut self,
        name: &str,
        settings: &PoolSettings,
        main: Option<&Address>,
        status: Option<&Address>,
    ) {
        let pool = self.pool.clone();
        for (suffix, address, setting) in [("", main, &settings.listen), ("_status", status, &settings.status_listen)] {
            if let Some(address) = address
                && (self.pool_addresses.insert(address.clone()) || !self.report.is_lenient())
            {
                self.pool = pool.as_ref().map(|(_, header)| (format!("{name}{suffix}"), *header));
                self.claim(address, format!("in another pool '{name}{suffix}'"), setting.origin);
            }
        }
        self.pool = pool;
    }

    pub(super) fn refuse_contested_addresses(&mut self, pools: &[Pool]) {
        let contested = contested_addresses(pools);
        for pool in pools {
            let is_lost = |address: &&Address| contested.get(address).is_some_and(|owner| *owner != Some(&pool.name));
            if let Some(address) = pool.addresses().find(is_lost) {
                self.report.blame(Subject::pool(&pool.name));
                self.report.error(format!("[pool {}] the address '{address}' is used twice", pool.name), None);
            }
        }
    }

    fn status_pages(&mut self, settings: &mut PoolSettings) -> StatusPages {
        let pages = StatusPages {
            status_path: self.page_path("status", &settings.status_path),
            // -tt shows this address as it was written.
            status_listen: self
                .address(&mut Setting { value: settings.status_listen.value.clone(), ..settings.status_listen }),
            ping_path: self.page_path("ping", &settings.ping_path),
            ping_response: settings.ping_response.get(),
            wedged_after: settings.wedged_after.get().0,
        };
        if pages.status_listen.is_some() && pages.status_path.is_none() {
            settings.status_path.value = Some("/".into());
        }
        if pages.ping_path.is_none() {
            settings.ping_response.value = None;
        } else if pages.ping_response.is_empty() {
            self.error(settings.ping_response.origin, "the ping response page '' is not long enough");
        }
        pages
    }

    fn page_path(&mut self, page: &str, setting: &Setting<String>) -> Option<String> {
        let path = setting.text()?;
        let problem = if !path.starts_with('/') {
            "must start with a '/'"
        } else if path.len() < 2 {
            "is not long enough"
        } else if !path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_-.~".contains(&byte)) {
            "must contain only the following characters '[alphanum]/_-.~'"
        } else {
            return Some(path.into());
        };
        self.error(setting.origin, format!("the {page} path '{path}' {problem}"));
        None
    }

    fn access_log(&mut self, settings: &mut PoolSettings, rows: &Rows) -> Option<AccessLog> {
        let Some(path) = self.prefix.apply(&mut settings.access_log) else {
            if !settings.access_format.is_set() {
                settings.access_format.value = None;
            }
            return None;
        };
        let format = settings.access_format.get();
        if let Err(why) = crate::log::access::Format::parse(&format) {
            self.report.add(Level::Warning, why, None, "");
            self.error(settings.access_format.origin, format!("wrong format for access.format '{format}'"));
        }
        let suppress_paths = rows.in_force(Table::SuppressPath).map(|row| row.text().to_owned()).collect();
        Some(AccessLog { path, format, suppress_paths })
    }

    fn slowlog(&mut self, settings: &mut PoolSettings) -> Option<Slowlog> {
        let path = self.prefix.apply(&mut settings.slowlog);
        let lacks_path = path.is_none() && !settings.slowlog.origin.broken;
        let timeout = unless_zero(settings.slowlog_timeout.get().0);
        if timeout.is_some() && lacks_path {
            let text = "'slowlog' must be specified for use with 'request_slowlog_timeout'";
            self.error(settings.slowlog_timeout.origin, text);
        }
        let limit = unless_zero(settings.terminate_timeout.get().0);
        if let Some((timeout, limit)) = timeout.zip(limit).filter(|(timeout, limit)| timeout > limit) {
            let [timeout, limit] = [timeout, limit].map(|time| match time.subsec_millis() {
                0 => time.as_secs().to_string(),
                _ => show_time(&time),
            });
            let text = format!(
                "'request_slowlog_timeout' ({timeout}) can't be greater than 'request_terminate_timeout' ({limit})"
            );
            self.error(settings.slowlog_timeout.origin, text);
        }
        let depth = &mut settings.trace_depth;
        match depth.get() {
            0 => depth.value = Some(TRACE_DEPTH),
            _ if depth.is_set() && lacks_path => {
                self.error(depth.origin, "'slowlog' must be specified for use with 'request_slowlog_trace_depth'");
            }
            frames @ ..0 => {
                self.error(depth.origin, format!("'request_slowlog_trace_depth' ({frames}) must be a positive value"));
            }
            _ => {}
        }
        Some(Slowlog { path: path?, timeout: timeout? })
    }

    /// The chroot, and the working directory inside it.
    fn directories(&mut self, settings: &mut PoolSettings) -> (Option<PathBuf>, Option<PathBuf>) {
        if let Some(rest) = settings.chroot.text().and_then(|path| path.strip_prefix("$prefix")) {
            settings.chroot.value =
                Some(if rest.is_empty() { self.prefix.0.clone() } else { format!("{}/{rest}", self.prefix.0) });
        }
        let Some(chroot) = self.directory("chroot path", &mut settings.chroot) else {
            return (None, self.directory("chdir path", &mut settings.chdir));
        };
        let chdir = self.prefix.apply(&mut settings.chdir);
        if let Some(chdir) = chdir.as_ref().filter(|_| chroot.is_dir()) {
            let (root, inside) = (chroot.display(), chdir.display());
            let outside = format!("{root}/{inside}");
            if !Path::new(&outside).is_dir() {
                let text = format!(
                    "the chdir path '{inside}' within the chroot path '{root}' ('{outside}') \
                     does not exist or is not a directory"
                );
                self.error(settings.chdir.origin, text);
            }
        }
        (Some(chroot), chdir)
    }

    fn directory(&mut self, what: &str, setting: &mut Setting<String>) -> Option<PathBuf> {
        let path = self.prefix.apply(setting)?;
        if !path.is_dir() {
            self.error(setting.origin, format!("the {what} '{}' does not exist or is not a directory", path.display()));
        }
        Some(path)
    }
}
