//! What follows from the flags and the program's name: the default PHP, the configuration, and the master to address.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::args::Args;
use super::control;
use super::masters::{self, Master};
use crate::config::{self, Address, Occasion, Options, PhpBinary, PhpChoice};
use crate::master::Launcher;
use crate::php::Search;
use crate::protocol::PhpFlags;

pub struct Setup {
    pub args: Args,
    pub arguments: Vec<OsString>,
    pub launcher: Launcher,
    pub search: Search,
    pub default_php: Option<PhpBinary>,
    name: String,
}

impl Setup {
    pub fn new(args: Args, arguments: Vec<OsString>) -> Result<Self, String> {
        let name = arguments.first().map(Path::new).and_then(Path::file_name).unwrap_or_default().display().to_string();
        let mut search = Search::new(config::implied_version(&name, args.fpm_config.as_deref()));
        let default_php = search.find(&PhpChoice::Default).ok();
        let (ini_path, no_ini, defines) = (args.php_ini.clone(), args.no_php_ini, args.defines.clone());
        let flags = PhpFlags { ini_path, no_ini, defines, extended_info: args.profile_info };
        let launcher = Launcher::new(name.clone(), flags, search.clone())?;
        Ok(Self { args, arguments, launcher, search, default_php, name })
    }

    pub fn options_for(&self, path: PathBuf) -> Options {
        let args = &self.args;
        Options {
            fallback_control: control::fallback_address(&path),
            path,
            prefix: args.prefix.clone(),
            php_prefix: self.default_php.as_ref().and_then(PhpBinary::prefix).map(Into::into),
            pid: args.pid.clone(),
            daemonize: args.daemonize().or(args.command.is_some().then_some(true)),
            allow_root: args.allow_root,
            testing: args.test > 0,
            is_root: nix::unistd::geteuid().is_root(),
            occasion: Occasion::Start,
        }
    }

    pub fn configuration(&mut self) -> Result<PathBuf, String> {
        let default = || config::default_path(&self.name, self.args.prefix.as_deref(), &mut self.launcher.php_names());
        self.args.fpm_config.clone().map_or_else(default, Ok)
    }

    fn socket_in(&mut self, configuration: PathBuf) -> Result<Address, String> {
        config::control_socket(&self.options_for(configuration), &mut self.launcher.php_names())
    }

    /// This program's running masters, each with its control socket if that answers.
    pub fn masters(&mut self) -> Vec<(Master, Option<Address>)> {
        let mut found: Vec<(Master, Option<Address>)> = Vec::new();
        for master in masters::running(self.launcher.own_path()) {
            let configured = self.socket_in(master.configuration.clone()).ok().filter(control::is_running);
            // A flag may have moved it, or the file may have been changed or removed since.
            let by_default = || match master.pid_file() {
                Some(path) => Some(Address::Unix(path.with_extension("ctl"))),
                None => control::fallback_address(&master.configuration),
            };
            let socket = configured.or_else(|| by_default().filter(control::is_running));
            // A process that reads the configuration for a master looks like it.
            if socket.is_none() || found.iter().all(|(_, other)| *other != socket) {
                found.push((master, socket));
            }
        }
        found
    }

    /// The control socket that the flags name. Without any, it is that of the default configuration if that is in
    /// use. Otherwise it is that of the first master that runs, whose configuration then counts as named.
    pub fn socket(&mut self) -> Result<Address, String> {
        if let Some(path) = &self.args.control {
            let name = path.to_str().and_then(|path| path.strip_prefix('@'));
            return Ok(name.map_or_else(|| Address::Unix(path.clone()), |name| Address::Abstract(name.into())));
        }
        let configuration = self.configuration();
        let configured = configuration.clone().and_then(|path| self.socket_in(path));
        if self.args.fpm_config.is_some() || self.args.prefix.is_some() || self.args.pid.is_some() {
            return configured;
        }
        let mut others = self.masters();
        let (name, socket) = match (configured, others.iter().find(|(_, socket)| socket.is_some())) {
            (Ok(socket), _) if control::is_running(&socket) => (configuration?.display().to_string(), socket),
            (_, Some((master, Some(socket)))) => {
                self.args.fpm_config = Some(master.configuration.clone());
                (master.to_string(), socket.clone())
            }
            (unused, _) if others.is_empty() => return unused,
            _ => return Err(format!("cannot find the control socket of the master of {}", others[0].0)),
        };
        others.retain(|(_, other)| other.as_ref() != Some(&socket));
        let names: Vec<_> = others.iter().map(|(master, _)| master.to_string()).collect();
        if !names.is_empty() {
            eprintln!("fpm: this goes to the master of {name}. Use -y or --all to reach {}.", names.join(", "));
        } else if self.args.fpm_config.is_some() {
            eprintln!("fpm: this goes to the master of {name}.");
        }
        Ok(socket)
    }
}
