//! The command line: what `fpm` does with its flags and commands.

pub mod args;
mod control;
mod daemon;
mod engines;
pub mod init;
mod masters;
pub mod migrate;
mod restart;
mod serve;
mod setup;

use std::ffi::OsString;

use self::args::{Args, Command};
use self::setup::Setup;
use crate::config::{self, Address};
use crate::master::{self, Inheritance};
use crate::protocol::{self, Purpose, handover};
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
        let code = Args::from_process().map_or_else(Ok, |args| run(Setup::new(args, arguments)?, &mut inheritance));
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

fn run(mut setup: Setup, inheritance: &mut Inheritance) -> Result<u8, String> {
    let args = setup.args.clone();
    let printing =
        [(args.version, Purpose::PrintVersion), (args.modules, Purpose::PrintModules), (args.info, Purpose::PrintInfo)];
    if let Some((_, purpose)) = printing.into_iter().find(|(asked, _)| *asked) {
        return setup.launcher.print(purpose);
    }
    let command = match args.command {
        Some(Command::Stop) => master::Command::Stop,
        Some(Command::Reload { pool, changed }) => master::Command::Reload { pool, changed },
        Some(Command::Upgrade) => master::Command::Upgrade,
        Some(Command::Status { pool, json }) => master::Command::Status { pool, json },
        Some(Command::Ping { pool }) => master::Command::Ping { pool },
        Some(Command::Trace { pool }) => master::Command::Trace { pool },
        _ if args.all => return Err("--all goes with stop, reload, upgrade, status, ping and trace".into()),
        Some(Command::Migrate { file, directory }) => {
            let default_version = setup.default_php.as_ref().map(|php| php.version);
            let pinned = config::implied_version("", Some(&file)).filter(|&version| Some(version) != default_version);
            return migrate::run(&setup.options_for(file), pinned, &directory).map(|()| 0);
        }
        Some(Command::Engines) => return Ok(control::print(&engines::describe(&mut setup.search))),
        Some(Command::Init { directory }) => return init::run(&directory).map(|()| 0),
        // An upgrade repeats the arguments of the start, and must not stop anything.
        Some(Command::Restart) if !inheritance.is_upgrade() && args.test == 0 => return restart(setup, inheritance),
        Some(Command::Start | Command::Restart) | None => return Ok(serve::run(setup, inheritance, None)),
    };
    if args.all {
        return Ok(send_to_all(&mut setup, &command));
    }
    let socket = setup.socket()?;
    if let (master::Command::Reload { .. } | master::Command::Upgrade, Some(file)) = (&command, &args.fpm_config) {
        control::check_configuration(&socket, file)?;
    }
    control::send(&socket, &command).map(|text| control::print(&text))
}

fn restart(mut setup: Setup, inheritance: &mut Inheritance) -> Result<u8, String> {
    let socket = setup.socket()?;
    // A master of the first release cannot say how it was started, but the restart must keep to its file.
    let by_file = |configuration| master::Origin {
        configuration,
        directory: ".".into(),
        arguments: vec![setup.arguments[0].display().to_string()],
    };
    if let Some(master) = control::origin(&socket).or_else(|| setup.args.fpm_config.clone().map(by_file)) {
        let arguments = restart::arguments(&setup.arguments, &master, setup.launcher.own_path());
        setup = Setup::new(Args::from_words(&arguments).map_err(|error| error.to_string())?, arguments)?;
    }
    Ok(serve::run(setup, inheritance, Some(socket)))
}

/// It goes on after a failure. Where no master runs, there is nothing to fail.
fn send_to_all(setup: &mut Setup, command: &master::Command) -> u8 {
    let mut code = 0;
    for (master, socket) in setup.masters() {
        match socket
            .ok_or("cannot find its control socket".into())
            .and_then(|socket: Address| control::send(&socket, command))
        {
            Ok(text) => _ = control::print(&format!("{master}:\n{text}")),
            Err(reason) => {
                eprintln!("fpm: {master}: {}", reason.trim_end());
                code = FAILED;
            }
        }
    }
    code
}
