//! The `[global]` section.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use super::{Checker, limits, positive, unless_zero};
use crate::config::forms::SizeOrOff;
use crate::config::paths::Prefix;
use crate::config::schema::GlobalSettings;
use crate::config::setting::Setting;
use crate::config::{Address, CacheLimit, Global, Level, LogTarget, Mechanism, Options};

const CONTROL_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_LOG_LIMIT: i32 = 512;

#[cfg(target_os = "linux")]
const NATIVE_MECHANISM: (&str, Mechanism) = ("epoll", Mechanism::Epoll);
#[cfg(not(target_os = "linux"))]
const NATIVE_MECHANISM: (&str, Mechanism) = ("kqueue", Mechanism::Kqueue);

pub fn pid_and_control_socket(settings: &mut GlobalSettings, options: &Options) -> (Option<PathBuf>, Option<Address>) {
    let prefix = Prefix::state(options);
    if settings.pid.text().is_none() {
        settings.pid.value = options.pid.as_ref().map(|path| path.to_string_lossy().into_owned());
    }
    let pid = prefix.apply(&mut settings.pid);
    let path = prefix.apply(&mut settings.control_socket).or_else(|| Some(pid.as_ref()?.with_extension("ctl")));
    (pid, path.map(Address::Unix).or_else(|| options.fallback_control.clone()))
}

impl Checker<'_> {
    pub(super) fn global(&mut self, settings: &mut GlobalSettings) -> Global {
        let (pid, control_socket) = pid_and_control_socket(settings, self.options);
        if let Some(address @ Address::Unix(path)) = &control_socket {
            let origin = if settings.control_socket.is_set() { &settings.control_socket } else { &settings.pid }.origin;
            if Some(path) == pid.as_ref() {
                self.error(origin, "the control socket and the pid file have the same path");
            } else if settings.control_socket.is_set() {
                self.check_socket_path(path, origin);
            }
            self.claim(address, "as the control socket".into(), origin);
        }
        if settings.process_max.get() < 0 {
            self.error(settings.process_max.origin, "process_max can't be negative");
        }
        self.check_priority(&settings.priority);
        if settings.log_limit.get() < MIN_LOG_LIMIT {
            self.error(settings.log_limit.origin, format!("log_limit must be greater than {MIN_LOG_LIMIT}"));
        }
        settings.daemonize.value = self.options.daemonize.or(settings.daemonize.value);
        let crashes = positive(settings.emergency_restart_threshold.get()).map(|count| count as u32);
        Global {
            pid,
            error_log: self.error_log(settings),
            log_level: settings.log_level.get().unwrap_or(Level::Notice),
            log_limit: positive(settings.log_limit.get()).filter(|_| settings.log_limit.is_set()),
            log_format: settings.log_format.get().into(),
            emergency_restart: crashes.zip(unless_zero(settings.emergency_restart_interval.get().0)),
            process_control_timeout: unless_zero(settings.process_control_timeout.get().0).unwrap_or(CONTROL_TIMEOUT),
            process_max: positive(settings.process_max.get()),
            priority: self.if_root("process.priority", settings.priority.value),
            daemonize: settings.daemonize.get(),
            limits: limits(&settings.rlimit_files, &settings.rlimit_core),
            mechanism: self.mechanism(&mut settings.mechanism),
            systemd_interval: unless_zero(settings.systemd_interval.get().0),
            control_socket,
            monitor_listen: self.monitor_address(&mut settings.monitor_listen),
            skip_broken_pools: settings.skip_broken_pools.get(),
            cache_max_memory: match settings.cache_max_memory.value {
                None => CacheLimit::QuarterOfMemory,
                Some(SizeOrOff(0)) => CacheLimit::Off,
                Some(SizeOrOff(bytes)) => CacheLimit::Bytes(bytes),
            },
        }
    }

    fn error_log(&mut self, settings: &mut GlobalSettings) -> LogTarget {
        if settings.error_log.get().eq_ignore_ascii_case("syslog") {
            return LogTarget::Syslog {
                ident: settings.syslog_ident.get(),
                facility: settings.syslog_facility.get().0,
                socket: self.prefix.join(&settings.syslog_socket.get()).into(),
            };
        }
        if settings.error_log.text().is_none() {
            self.error(settings.error_log.origin, "error_log must name a file, or syslog");
        }
        LogTarget::File(self.prefix.apply(&mut settings.error_log).unwrap_or_default())
    }

    fn mechanism(&mut self, setting: &mut Setting<String>) -> Mechanism {
        let (native_name, native) = NATIVE_MECHANISM;
        let written = setting.text().unwrap_or(native_name).to_owned();
        match setting.value.insert(written.to_ascii_lowercase()).as_str() {
            "poll" | "select" => return Mechanism::Poll,
            name if name == native_name => {}
            _ => {
                let text = format!("event mechanism '{written}' is not available on this system");
                self.say(Level::Error, setting.origin, &text, &format!("use {native_name} or poll"));
            }
        }
        native
    }

    fn monitor_address(&mut self, setting: &mut Setting<String>) -> Option<Address> {
        let address = match self.address(setting)? {
            Address::Port(port) => Address::Tcp((Ipv4Addr::LOCALHOST, port).into()),
            address => address,
        };
        self.claim(&address, "by monitor.listen".into(), setting.origin);
        Some(address)
    }
}
