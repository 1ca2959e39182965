//! Loads the configuration, and then tests it or starts the master with it.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::setup::Setup;
use super::{control, daemon};
use crate::config::{self, Address, Config, Flaw, Level, LogTarget, Pool, Subject};
use crate::log::Logs;
use crate::master::{self, Inheritance, Invocation, Launcher, PoolLogs, StartError};
use crate::protocol::TenantKey;
use crate::sys::cgroup::Delegation;
use crate::sys::path::Location;
use crate::sys::{Context, fd, signal};

/// `running` is the control socket of a master to stop first. Returns the exit code.
pub fn run(mut setup: Setup, inheritance: &mut Inheritance, running: Option<Address>) -> u8 {
    let mut logs = Logs::default();
    let configuration = match setup.configuration() {
        Ok(path) => path,
        Err(reason) => return StartError::Setup(reason).give_up(&mut logs),
    };
    let (options, Setup { args, arguments, mut launcher, .. }) = (setup.options_for(configuration), setup);
    let (config, messages, dump) = {
        let mut php = launcher.php_names();
        let loaded = config::load(&options, &mut php);
        let dump = if args.test > 1 && loaded.config.is_some() { loaded.dump(&mut php) } else { Vec::new() };
        (loaded.config, loaded.messages, dump)
    };
    let Some(config) = config else {
        logs.say_all(&messages);
        return StartError::Setup(String::new()).give_up(&mut logs);
    };
    let daemonizes = config.global.daemonize && args.test == 0;
    // By its name, an upgrade finds the binary that a link leads to by then.
    let named = arguments.first().map(PathBuf::from).filter(|path| path.components().count() > 1 && path.is_file());
    let invocation = Invocation {
        program: named.unwrap_or_else(|| launcher.own_path().into()),
        log_to_stderr: !config.global.daemonize && (args.force_stderr || io::stderr().is_terminal()),
        prints_table: io::stdout().is_terminal() && !inheritance.is_upgrade(),
        directory: std::env::current_dir().unwrap_or_default(),
        options,
        arguments,
    };
    if let LogTarget::File(log) = &config.global.error_log {
        make_own_folder(log);
    }
    match invocation.open_error_log(&mut logs, &config.global) {
        Ok(log) => logs.configure(&config.global, log),
        Err(reason) => {
            return StartError::Setup(format!("{reason}\nfailed to post process the configuration")).give_up(&mut logs);
        }
    }
    logs.say_all(&messages);

    // A restart stops nothing until it knows that the configuration is good.
    if (args.test > 0 || running.is_some())
        && let Err(error) = test(&config, args.test > 0, &mut launcher, &mut logs)
    {
        return error.give_up(&mut logs);
    }
    if args.test > 0 {
        logs.show_notices();
        dump.iter().for_each(|line| logs.say(Level::Notice, line));
        logs.say_with_blank_line(&format!(
            "configuration file {} test is successful",
            invocation.options.path.display()
        ));
        logs.finish();
        return 0;
    }
    logs.finish();
    let sockets = config.pools.iter().filter_map(|pool| match &pool.listen.as_ref()?.address {
        Address::Unix(path) => Some(path),
        _ => None,
    });
    config.global.pid.iter().chain(sockets).for_each(|file| make_own_folder(file));
    let prepare = || {
        running.filter(control::is_running).map(|socket| control::send(&socket, &master::Command::Stop)).transpose()?;
        signal::hold_outside_signals();
        fd::null().and_then(|null| fd::replace(io::stdin(), null)).context(|| "failed to init stdio".into())?;
        (daemonizes && !inheritance.is_upgrade())
            .then(daemon::detach)
            .transpose()
            .context(|| "failed to daemonize".into())
    };
    match prepare() {
        Ok(daemon) => {
            let on_ready = Box::new(|| daemon.into_iter().for_each(daemon::Daemon::announce_ready));
            master::run(invocation, config, (launcher, logs), inheritance, on_ready)
        }
        Err(reason) => StartError::Setup(reason).give_up(&mut logs),
    }
}

/// The shipped configuration has its files in `/var/log/fpm` and `/run/fpm`, which only an install or systemd makes.
fn make_own_folder(file: &Path) {
    if let Some(folder) = file.parent().filter(|folder| folder.ends_with("fpm")) {
        // Opening the file will say what is wrong.
        let _ = Location::find(folder, false).and_then(|location| location.make_directory());
    }
}

/// Opens the logs and tries each distinct PHP start-up once. It binds nothing.
fn test(config: &Config, is_for_reload: bool, launcher: &mut Launcher, logs: &mut Logs) -> Result<(), StartError> {
    signal::unblock_all();
    logs.finish();
    // A shell has no cgroup for limits, but the master that a reload would reach may have.
    let socket = config.global.control_socket.as_ref().filter(|_| is_for_reload);
    let master = socket.and_then(control::master_pid).map_or("self".into(), |pid| pid.to_string());
    let (mut proven, mut flaws) = (HashSet::new(), config.flaws.clone());
    for pool in &config.pools {
        let delegation = pool.quota.is_set().then(|| master::delegation_for(pool.quota, &master)).transpose();
        let delegation = delegation.map_err(|reason| StartError::Setup(format!("[pool {}] {reason}", pool.name)))?;
        match test_pool(pool, delegation, &mut proven, launcher, logs) {
            Err(error) if config.global.skip_broken_pools => {
                flaws.push(Flaw::new(Subject::pool(&pool.name), &error.to_string()));
            }
            outcome => outcome?,
        }
    }
    flaws.iter().for_each(|flaw| logs.say(Level::Warning, flaw.describe(false)));
    let is_any_left = flaws.len() - config.flaws.len() < config.pools.len();
    if is_any_left { Ok(()) } else { Err(StartError::Setup("every pool is broken".into())) }
}

fn test_pool(
    pool: &Pool,
    delegation: Option<Delegation>,
    proven: &mut HashSet<TenantKey>,
    launcher: &mut Launcher,
    logs: &mut Logs,
) -> Result<(), StartError> {
    PoolLogs::open(pool, logs).map_err(StartError::Setup)?;
    let (key, blame) = (TenantKey::of(pool), |reason| format!("[pool {}] {reason}", pool.name));
    let mut cgroup = None;
    // Its preload is tried only under its limits.
    if let Some(delegation) = delegation.filter(|_| key.pool_context().is_some()) {
        let Some(group) = master::existing_group(&pool.name, &delegation) else { return Ok(()) };
        cgroup = Some(group);
    }
    if let Some(start_up) = key.start_up().filter(|start_up| !proven.contains(start_up)) {
        launcher.try_start_up(pool, cgroup).map_err(blame).map_err(StartError::Php)?;
        proven.insert(start_up);
    }
    Ok(())
}
