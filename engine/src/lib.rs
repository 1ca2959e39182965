//! The engine: the template, managers and workers of PHP pools. The master preloads it, with the shim of `../shim` for that
//! version, into the installed PHP's executable.

// `cargo test --lib` overrides the manifest, and a test program would have no PHP to link to.
#![cfg(not(test))]

mod engine;
mod entry;
mod ffi;
mod hooks;
mod modes;
mod sapi;
mod session;
mod settings;
mod startup;

use fpm::config::{Kind, Pool};
use fpm::manager::Template;
use fpm::protocol::{Launch, Lookup, ManagerLink, ManagerOrder, ManagerReport, Purpose};
use fpm::worker::{Engine, Tracer, Worker};

use self::engine::Php;
use self::ffi::Role;
use self::modes::{classic, refill, resident};

/// # Safety
/// As for [`startup::start`].
unsafe fn run(channel: ManagerLink, launch: Launch) -> Result<(), String> {
    let template = match launch.purpose {
        Purpose::Template { listener_number } => Template::new(channel, &launch, listener_number)?,
        // SAFETY: the caller vouches for it.
        _ => return unsafe { answer(&channel, launch) },
    };
    // SAFETY: the caller vouches for it.
    let (php, manager) = unsafe { startup::start_as_template(&launch, template) }?;
    let has_pool_settings = manager.spec().key.pool_context().is_some();
    manager.serve(startup::facts(php), &mut PhpEngine { php: Some(php), has_pool_settings });
    Ok(())
}

/// Starts PHP only for what it can tell about itself.
///
/// # Safety
/// As for [`startup::start`].
unsafe fn answer(channel: &ManagerLink, mut launch: Launch) -> Result<(), String> {
    if matches!(launch.purpose, Purpose::Lookups) {
        // A command must neither run the application's preload script nor fail with it.
        launch.flags.defines.push("opcache.enable=0".into());
    }
    // SAFETY: the caller vouches for it.
    let php = unsafe { startup::start(&launch) }?;
    match launch.purpose {
        Purpose::PrintVersion => startup::print_version(php),
        Purpose::PrintModules => startup::print_modules(php),
        // SAFETY: no request has been started.
        Purpose::PrintInfo => unsafe { php.print_info() }.then_some(()).ok_or("PHP failed to start a request")?,
        Purpose::Lookups | Purpose::Template { .. } => answer_lookups(php, channel),
    }
    Ok(())
}

fn answer_lookups(php: Php, channel: &ManagerLink) {
    while let Ok(ManagerOrder::Look(lookup)) = channel.receive() {
        let answer = match lookup {
            Lookup::Constant(name) => settings::constant(php, &name),
            Lookup::IniEntry(name) => php.php_ini_value(&name),
            Lookup::IniDigest => Some(startup::facts(php).ini_digest.to_string()),
        };
        let _ = channel.send(&ManagerReport::Found(answer));
    }
}

struct PhpEngine {
    /// `None` once it has been shut down.
    php: Option<Php>,
    /// Whether the manager has applied them already.
    has_pool_settings: bool,
}

impl Engine for PhpEngine {
    fn run(&mut self, worker: &mut Worker) -> Result<(), String> {
        let php = self.php.ok_or("PHP has been shut down")?;
        let (role, script) = match &worker.pool.kind {
            Kind::Resident { script } => (Role::Resident, Some(script.clone())),
            Kind::Task { script, .. } => (Role::Task, Some(script.clone())),
            _ => (Role::Classic, None),
        };
        php.become_worker(role);
        if !self.has_pool_settings {
            settings::apply_pool(php, &worker.pool.php.settings);
        }
        let refill = worker.refill.take();
        session::lend(php, worker, role, || match (refill, script) {
            (Some((journal, until)), _) => refill::run(php, &journal, until),
            (None, Some(script)) => resident::serve(php, &script, role),
            (None, None) => classic::serve(php),
        })
    }

    fn variables(&self, pool: &Pool) -> Vec<(&'static str, &'static str)> {
        if let Kind::Resident { script } = &pool.kind { resident::variables(script) } else { Vec::new() }
    }

    fn tracer(&self) -> Option<Tracer> {
        Some(hooks::trace::read_stack)
    }

    fn shut_down(&mut self) {
        if let Some(php) = self.php.take() {
            // SAFETY: the other tokens went when `run` returned.
            unsafe { php.shut_down() };
        }
    }
}
