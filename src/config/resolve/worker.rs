//! What a pool's workers run, and with which environment and PHP settings.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use nix::unistd::User;

use super::{Checker, positive};
use crate::config::forms::{BlankList, DispatchMode, Form, Table, WorkerKind};
use crate::config::read::{PoolSection, Row, Rows, adds_up};
use crate::config::report::suggestion;
use crate::config::schema::PoolSettings;
use crate::config::setting::Origin;
use crate::config::{Dispatch, DispatchKey, Kind, Level, Php, PhpSetting, PhpValue};

/// The php.ini settings whose relative values php-fpm joins to the prefix.
const PATH_SETTINGS: &str = "error_log extension_dir sendmail_path session.cookie_path soap.wsdl_cache_dir \
    xdebug.output_dir xdebug.profiler_output_dir xdebug.trace_output_dir uploadprogress.file.filename_template \
    mime_magic.magicfile session_pgsql.sem_file_name xmms.path axis2.client_home blenc.key_file coin_acceptor.device";

/// A pool whose kind could not be read counts too, so that one mistake gives one message.
pub fn task_pools(pools: &[PoolSection]) -> HashMap<String, String> {
    let tasks =
        pools.iter().filter(|pool| pool.settings.kind.get() == WorkerKind::Task || pool.settings.kind.origin.broken);
    tasks.map(|pool| (pool.name.to_ascii_lowercase(), pool.name.clone())).collect()
}

pub fn environment(rows: &Rows, login: Option<User>) -> Vec<(String, String)> {
    let copy = |name: &str| std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
    let mut variables: Vec<_> = rows
        .in_force(Table::Env)
        .map(|row| (row.key.clone(), if row.copies_variable { copy(&row.text()[1..]) } else { row.text().into() }))
        .collect();
    for (name, value) in
        login.into_iter().flat_map(|user| [("USER", user.name), ("HOME", user.dir.display().to_string())])
    {
        if variables.iter().all(|(set, _)| set != name) {
            variables.push((name.into(), value));
        }
    }
    variables
}

pub fn limit_extensions(settings: &mut PoolSettings) -> Vec<String> {
    if matches!(settings.kind.get(), WorkerKind::Cgi | WorkerKind::Fastcgi) && !settings.limit_extensions.is_set() {
        settings.limit_extensions.value = Some(BlankList::default());
    }
    settings.limit_extensions.get().items
}

impl Checker<'_> {
    pub(super) fn kind(&mut self, settings: &mut PoolSettings, chroot: Option<&Path>) -> Kind {
        self.check_directives_fit_kind(settings);
        match settings.kind.get() {
            WorkerKind::Php => Kind::Php,
            WorkerKind::Cgi => Kind::Cgi,
            WorkerKind::Resident => Kind::Resident { script: self.script(settings, chroot) },
            WorkerKind::Task => {
                let max_queue = positive(settings.max_queue.get());
                if max_queue.is_none() {
                    self.error(settings.max_queue.origin, "task.max_queue must be a positive value");
                }
                Kind::Task { script: self.script(settings, chroot), max_queue: max_queue.unwrap_or(1) }
            }
            WorkerKind::Fastcgi => {
                let (mut command, origin) = (settings.command.get().0, settings.command.origin);
                match command.first_mut().filter(|program| !program.is_empty()) {
                    None => self.error(origin, "a fastcgi pool needs worker.command"),
                    Some(program) if program.contains('/') => {
                        *program = self.prefix.join(program);
                        self.check_file("program", Path::new(program), chroot, origin);
                    }
                    Some(_) => {}
                }
                Kind::Fastcgi { command }
            }
        }
    }

    fn check_directives_fit_kind(&mut self, settings: &PoolSettings) {
        let kind = settings.kind.get();
        for (directive, slot) in settings.slots().filter(|_| !settings.kind.origin.broken) {
            if slot.origin().place.is_some() && directive.kinds.is_some_and(|kinds| !kinds.contains(&kind)) {
                let text = format!("'{}' does not apply to a pool with worker.kind = {}", directive.name, kind.show());
                let hint = format!("it applies to: {}", directive.kinds().unwrap_or_default().join(", "));
                self.say(Level::Error, slot.origin(), &text, &hint);
            }
        }
    }

    fn script(&mut self, settings: &mut PoolSettings, chroot: Option<&Path>) -> PathBuf {
        let script = self.prefix.apply(&mut settings.script);
        match &script {
            Some(script) => self.check_file("worker script", script, chroot, settings.script.origin),
            None => {
                self.error(settings.script.origin, format!("a {} pool needs worker.script", settings.kind.get().show()))
            }
        }
        script.unwrap_or_default()
    }

    pub(super) fn check_file(&mut self, what: &str, path: &Path, chroot: Option<&Path>, origin: Origin) {
        let found = match chroot {
            None => path.is_file(),
            // From out here, a link inside the chroot may lead to the wrong place, so it has to be believed.
            Some(root) => {
                let outside = root.join(path.strip_prefix("/").unwrap_or(path));
                outside.is_file() || outside.ancestors().take_while(|part| *part != root).any(Path::is_symlink)
            }
        };
        if !found {
            let within = chroot.map(|root| format!(" within the chroot path '{}'", root.display())).unwrap_or_default();
            self.error(origin, format!("the {what} '{}'{within} does not exist or is not a file", path.display()));
        }
    }

    pub(super) fn watch(&mut self, settings: &PoolSettings) -> Vec<String> {
        let patterns = settings.watch.get().items;
        for pattern in &patterns {
            let problem = match glob::Pattern::new(pattern) {
                Ok(_) if pattern.starts_with('/') => continue,
                Ok(_) => "it must start with a '/'",
                Err(error) => error.msg,
            };
            self.error(settings.watch.origin, format!("wrong pattern '{pattern}' in worker.watch: {problem}"));
        }
        patterns
    }

    pub(super) fn dispatch(&mut self, settings: &PoolSettings) -> Dispatch {
        let (mode, key) = (&settings.dispatch_mode, &settings.dispatch_key);
        match (mode.get(), key.text()) {
            (DispatchMode::Idle, None) => return Dispatch::Idle,
            (DispatchMode::RoundRobin, None) => return Dispatch::RoundRobin,
            (DispatchMode::Affinity, Some(text)) => match dispatch_key(text) {
                Some(key) => return Dispatch::Affinity(key),
                None => {
                    let hint = "write a FastCGI parameter such as HTTP_X_ROOM, or cookie:NAME";
                    self.say(Level::Error, key.origin, &format!("wrong dispatch.key '{text}'"), hint);
                }
            },
            _ if mode.origin.broken || key.origin.broken => {}
            (DispatchMode::Affinity, None) => self.error(mode.origin, "dispatch.mode = affinity needs dispatch.key"),
            (_, Some(_)) => self.error(key.origin, "dispatch.key needs dispatch.mode = affinity"),
        }
        Dispatch::Idle
    }

    pub(super) fn permitted_task_pools(&mut self, settings: &PoolSettings) -> Vec<String> {
        let mut permitted = Vec::new();
        for name in settings.task_pools.get().items {
            match self.task_pools.get(&name.to_ascii_lowercase()) {
                Some(spelling) => permitted.push(spelling.clone()),
                None if self.report.is_full() => break,
                None => {
                    let hint = suggestion(&name, self.task_pools.values().map(String::as_str));
                    let text = format!("task.pools names '{name}', which is not a task pool");
                    self.say(Level::Error, settings.task_pools.origin, &text, &hint);
                }
            }
        }
        permitted
    }

    pub(super) fn php(&mut self, settings: &mut PoolSettings, rows: &mut Rows, has_chroot: bool) -> Php {
        for row in rows.all.iter_mut().filter(|_| !has_chroot) {
            if let (Table::Php { admin, .. }, PhpValue::Text(text)) = (row.table, &mut row.value) {
                let is_syslog = admin && row.key == "error_log" && text.eq_ignore_ascii_case("syslog");
                if !text.is_empty() && !is_syslog && PATH_SETTINGS.split(' ').any(|name| name == row.key) {
                    *text = self.prefix.join(text);
                }
            }
        }
        let mut rows: Vec<_> = [false, true]
            .into_iter()
            .flat_map(|admin| rows.in_force(Table::Php { admin, flag: false }).map(move |row| (row, admin)))
            .collect();
        // An extension has to be loaded before its settings are set or its functions disabled.
        rows.sort_by_key(|(row, _)| (row.key != "extension", adds_up(row.table, &row.key).then_some(&row.key)));
        let setting =
            |(row, admin): (&Row, bool)| PhpSetting { name: row.key.clone(), value: row.value.clone(), admin };
        Php { binary: self.php_binary(settings).unwrap_or_default(), settings: rows.into_iter().map(setting).collect() }
    }
}

fn dispatch_key(text: &str) -> Option<DispatchKey> {
    match text.split_once(':') {
        None => {
            let is_param = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            is_param.then(|| DispatchKey::Param(text.into()))
        }
        Some((source, name)) => {
            let name = name.trim();
            let is_name =
                !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic() && !b";=,".contains(&byte));
            (source.eq_ignore_ascii_case("cookie") && is_name).then(|| DispatchKey::Cookie(name.into()))
        }
    }
}
