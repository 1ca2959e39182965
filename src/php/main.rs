//! `fpm-php`: the manager and workers of PHP pools. It alone links libphp, and only the master starts it.
#![allow(unsafe_code)]

mod callbacks;
mod classic;
mod ffi;
mod headers;
#[cfg(target_os = "linux")]
mod interpose;
mod resident;
mod session;
mod settings;
mod startup;
mod status;
mod tasks;
mod trace;
mod user_ini;

use std::process::ExitCode;

use fpm::config::Kind;
use fpm::ipc::{self, Channel, Launch, Lookup, PhpStart, Purpose};
use fpm::manager::{self, Manager};
use fpm::worker::{Engine, Tracer, Worker};

use self::ffi::Role;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    if arguments.get(1).is_none_or(|flag| flag != ipc::MANAGER_FLAG) {
        eprintln!("This is the part of fpm that runs PHP {}. Start fpm instead.", env!("FPM_PHP_VERSION"));
        return ExitCode::from(64);
    }
    manager::launched(arguments.get(2).map(String::as_str), run).into()
}

fn run(channel: Channel, Launch { title, flags, purpose }: Launch) -> Result<(), String> {
    let Purpose::Manage(commission) = purpose else {
        startup::start(&flags, None, true)?;
        match purpose {
            Purpose::PrintVersion => startup::print_version(),
            Purpose::PrintModules => startup::print_modules(),
            Purpose::PrintInfo => startup::print_info()?,
            _ => answer_lookups(&channel),
        }
        return Ok(());
    };
    let charter = commission.charter.clone();
    let manager = Manager::new(channel, title, commission)?;
    startup::start(&flags, Some(&charter), false)?;
    manager.serve(startup::facts(), &mut Php(charter.php.ok_or("the pool does not run PHP")?));
    Ok(())
}

fn answer_lookups(channel: &Channel) {
    while let Ok((lookup, _)) = channel.receive() {
        let answer = match lookup {
            Lookup::Constant(name) => settings::constant(&name),
            Lookup::IniEntry(name) => ffi::shim_php_ini_value((&name).into()).lossy(),
        };
        let _ = channel.send(&answer, &[]);
    }
}

struct Php(PhpStart);

impl Engine for Php {
    fn run(&mut self, worker: &mut Worker) -> Result<(), String> {
        let (role, script) = match &worker.pool.kind {
            Kind::Resident { script } => (Role::Resident, Some(script.clone())),
            Kind::Task { script, .. } => (Role::Task, Some(script.clone())),
            _ => (Role::Classic, None),
        };
        ffi::shim_become_worker(role);
        if self.0.surroundings.is_none() {
            settings::apply_pool(&worker.pool.php.settings);
        }
        session::lend(worker, role, || script.map_or_else(classic::serve, |script| resident::serve(&script, role)))
    }

    fn tracer(&self) -> Option<Tracer> {
        Some(trace::read_stack)
    }

    fn shut_down(&mut self) {
        ffi::shim_shutdown();
    }
}
