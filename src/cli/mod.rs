//! The command line: what `fpm` does with its flags and commands.

pub mod args;
mod control;
mod daemon;
mod engines;
pub mod init;
pub mod migrate;
mod serve;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::args::{Args, Command};
use crate::config::{self, Address, Options, PhpChoice};
use crate::master::{self, Inheritance, Launcher};
use crate::php::Search;
use crate::protocol::{self, PhpFlags, Purpose, handover};
use crate::sys::signal;

/// The exit code of a command that failed.
const FAILED: u8 = 1;

/// Returns the exit code.
pub fn main() -> u8 {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    match arguments.get(1).and_then(|first| first.to_str()) {
        Some(protocol::MANAGER_FLAG) => return crate::manager::main(),
        Some(handover::FLAG) => return control::print(&(handover::version_line() + "\n")),
        _ => {}
    }
    signal::hold_for_master();
    let outcome = Inheritance::take().and_then(|mut inheritance| {
        let code = Args::from_process().map_or_else(Ok, |args| run(args, arguments, &mut inheritance));
        if code != Ok(0) {
            inheritance.stand_in_if_upgrade();
        }
        code
    });
    outcome.unwrap_or_else(|reason| {
        eprintln!("fpm: {}", reason.trim_end());
        FAILED
    })
}

fn run(args: Args, arguments: Vec<OsString>, inheritance: &mut Inheritance) -> Result<u8, String> {
    let name = arguments.first().map(Path::new).and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let mut search = Search::new(config::implied_version(&name, args.fpm_config.as_deref()));
    let default_php = search.find(&PhpChoice::Default).ok();
    let (ini_path, no_ini, defines) = (args.php_ini.clone(), args.no_php_ini, args.defines.clone());
    let flags = PhpFlags { ini_path, no_ini, defines, extended_info: args.profile_info };
    let mut launcher = Launcher::new(name.to_string(), flags, search.clone())?;

    let printing =
        [(args.version, Purpose::PrintVersion), (args.modules, Purpose::PrintModules), (args.info, Purpose::PrintInfo)];
    if let Some((_, purpose)) = printing.into_iter().find(|(asked, _)| *asked) {
        return launcher.print(purpose);
    }
    let options_for = |path: PathBuf| Options {
        fallback_control: control::fallback_address(&path),
        path,
        prefix: args.prefix.clone(),
        php_prefix: default_php.as_ref().and_then(|php| php.prefix()).map(Into::into),
        pid: args.pid.clone(),
        daemonize: args.daemonize().or(args.command.is_some().then_some(true)),
        allow_root: args.allow_root,
        testing: args.test > 0,
        is_root: nix::unistd::geteuid().is_root(),
    };
    let options = |launcher: &mut Launcher| {
        let default = || config::default_path(&name, args.prefix.as_deref(), &mut launcher.php_names());
        options_for(args.fpm_config.clone().unwrap_or_else(default))
    };
    let socket = |launcher: &mut Launcher| {
        let configured = || config::control_socket(&options(launcher), &mut launcher.php_names());
        args.control.clone().map(Address::Unix).map_or_else(configured, Ok)
    };
    let command = match args.command.clone() {
        Some(Command::Migrate { file, directory }) => {
            let default_version = default_php.as_ref().map(|php| php.version);
            let pinned = config::implied_version("", Some(&file)).filter(|&version| Some(version) != default_version);
            return migrate::run(&options_for(file), pinned, &directory).map(|()| 0);
        }
        Some(Command::Engines) => return Ok(control::print(&engines::describe(&mut search))),
        Some(Command::Init { directory }) => return init::run(&directory).map(|()| 0),
        Some(Command::Stop) => master::Command::Stop,
        Some(Command::Reload { pool, changed }) => master::Command::Reload { pool, changed },
        Some(Command::Upgrade) => master::Command::Upgrade,
        Some(Command::Status { pool, json }) => master::Command::Status { pool, json },
        Some(Command::Ping { pool }) => master::Command::Ping { pool },
        Some(Command::Trace { pool }) => master::Command::Trace { pool },
        Some(Command::Start | Command::Restart) | None => {
            // An upgrade repeats the arguments of the start, and must not stop anything.
            let stops_first = args.command == Some(Command::Restart) && !inheritance.is_upgrade() && args.test == 0;
            let running = stops_first.then(|| socket(&mut launcher)).transpose()?;
            let options = options(&mut launcher);
            return Ok(serve::run(&args, arguments.clone(), options, launcher, inheritance, running));
        }
    };
    control::send(&socket(&mut launcher)?, &command).map(|text| control::print(&text))
}
