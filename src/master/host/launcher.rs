//! Starts managers, and the short-lived PHP processes that answer questions for the command line.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use crate::config::{PhpBinary, PhpNames, Pool};
use crate::master::error::StartError;
use crate::protocol::{
    self, Launch, Lookup, ManagerOrder, ManagerReport, ManagerSpec, PhpFlags, Purpose, TenantKey, ToManager,
};
use crate::sys::process::{self, Program};
use crate::sys::{self, Context, fd, ready_set};

const PHP_PROGRAM: &str = "fpm-php";

pub struct Launcher {
    pub title: String,
    /// The name that fpm was started by.
    name: String,
    /// The soft and hard limits on descriptors for children, which are not the master's own.
    pub descriptor_limits: (u64, u64),
    /// Keeps one descriptor number free in the master and in every manager. See `ReadySet::arm_listener`.
    pub reserved_fd: OwnedFd,
    flags: PhpFlags,
    /// Held open from first use, so that a package upgrade cannot slip another build under this master.
    programs: HashMap<PathBuf, Program>,
}

impl Launcher {
    pub fn new(name: String, flags: PhpFlags) -> Result<Self, String> {
        let title = if name.starts_with("php-fpm") { "php-fpm" } else { "fpm" }.into();
        let reserved_fd = fd::null().context(|| "cannot open /dev/null".into())?;
        Ok(Self { title, name, descriptor_limits: fd::limits(), reserved_fd, flags, programs: HashMap::new() })
    }

    /// Sets the name that `pidof` goes by, which an exec from a descriptor takes from the file and not from its link.
    pub fn name_this_process(&self) {
        sys::title::set_name(&self.name);
    }

    pub fn own_path(&self) -> &Path {
        &self.flags.executable
    }

    fn path_of(&self, binary: Option<&PhpBinary>) -> PathBuf {
        let beside = |name: &str| self.own_path().with_file_name(name);
        match binary {
            None => self.own_path().into(),
            Some(PhpBinary::Default) => beside(PHP_PROGRAM),
            Some(PhpBinary::Path(path)) => path.clone(),
            Some(PhpBinary::Version(version)) => match beside(&format!("{PHP_PROGRAM}{version}")) {
                path if !path.exists() && option_env!("FPM_PHP_VERSION") == Some(version) => beside(PHP_PROGRAM),
                path => path,
            },
        }
    }

    /// Opens the program for a kind of PHP, or for pools without PHP, unless it is open already.
    pub fn hold(&mut self, binary: Option<&PhpBinary>) -> Result<PathBuf, String> {
        let path = self.path_of(binary);
        if !self.programs.contains_key(&path) {
            self.programs.insert(path.clone(), Program::open(path.clone())?);
        }
        Ok(path)
    }

    /// Lets go of a program that turned out not to work, so that the operator can replace it.
    pub fn release(&mut self, binary: Option<&PhpBinary>) {
        self.programs.remove(&self.path_of(binary));
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        self.programs.values().map(|program| program.file.as_raw_fd()).chain([self.reserved_fd.as_raw_fd()]).collect()
    }

    /// Starts a process and sends it its first message. `output` replaces its stdout and stderr.
    fn start(
        &mut self,
        binary: Option<&PhpBinary>,
        purpose: Purpose,
        output: Option<BorrowedFd>,
    ) -> Result<(i32, ToManager), String> {
        let path = self.hold(binary)?;
        let (program, is_manager) = (&self.programs[&path], matches!(purpose, Purpose::Manage(_)));
        let spawn = || {
            let (channel, theirs) = ToManager::pair()?;
            let launch =
                Launch { title: self.title.clone(), name: self.name.clone(), flags: self.flags.clone(), purpose };
            channel.send(&ManagerOrder::Launch(launch))?;
            let become_program = || {
                fd::replace(io::stdin(), &theirs)?;
                if let Some(output) = output {
                    fd::replace(io::stdout(), output)?;
                    fd::replace(io::stderr(), output)?;
                }
                if is_manager {
                    // Without a controlling terminal a tenant can neither type into root's nor be hit by its Ctrl-C.
                    nix::unistd::setsid()?;
                    fd::keep_across_exec(&self.reserved_fd)?;
                } else {
                    sys::signal::unblock_all();
                }
                let _ = fd::set_limits(self.descriptor_limits.0, self.descriptor_limits.1);
                ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"].iter().for_each(sys::environment::remove);
                // The last argument makes room for a process title.
                program.exec(&[&*self.title, protocol::MANAGER_FLAG, protocol::BUILD, &" ".repeat(128)], &[])
            };
            let kept: Vec<_> = [program.file.as_fd(), self.reserved_fd.as_fd(), theirs.as_fd()]
                .into_iter()
                .chain(output)
                .map(|fd| fd.as_raw_fd())
                .collect();
            let child = || {
                let Err(reason) = become_program().context(|| format!("cannot run {}", path.display()));
                process::fail(&reason)
            };
            #[allow(unsafe_code)]
            // SAFETY: `kept` lists all that `become_program` uses.
            let pid = unsafe { process::spawn_clean(&kept, child) }?;
            io::Result::Ok((pid, channel))
        };
        spawn().context(|| format!("cannot start {}", path.display()))
    }

    pub fn start_manager(
        &mut self,
        mut spec: ManagerSpec,
        output: Option<BorrowedFd>,
    ) -> Result<(i32, ToManager), String> {
        spec.listener_number = ready_set::AVAILABLE.then(|| self.reserved_fd.as_raw_fd());
        let binary = spec.key.binary().cloned();
        self.start(binary.as_ref(), Purpose::Manage(Box::new(spec)), output)
    }

    /// Starts a pool's PHP and ends it again. What PHP has to say goes to stderr.
    pub fn try_start_up(&mut self, pool: &Pool) -> Result<(), StartError> {
        let mut spec = ManagerSpec::new(TenantKey::of(pool));
        spec.add_pool(pool);
        self.hold(spec.key.binary()).map_err(|reason| StartError::Setup(format!("[pool {}] {reason}", pool.name)))?;
        let (pid, channel) = self.start_manager(spec, Some(io::stderr().as_fd())).map_err(StartError::Php)?;
        let report = channel.into_blocking().receive();
        let status = process::wait(pid).map(process::describe_exit).unwrap_or_default();
        match report {
            Ok(ManagerReport::Ready(_)) => Ok(()),
            _ => Err(StartError::Php(format!("[pool {}] PHP failed to start, and exited {status}", pool.name))),
        }
    }

    /// Has PHP print something about itself, and gives its exit code.
    pub fn print(&mut self, purpose: Purpose) -> Result<u8, String> {
        let (pid, _channel) = self.start(Some(&PhpBinary::Default), purpose, None)?;
        Ok(process::wait(pid).and_then(|status| status.code()).map_or(process::FAILED, |code| code as u8))
    }

    pub fn php_names(&mut self) -> Lookups<'_> {
        Lookups { launcher: self, php: None }
    }
}

/// PHP's constants and php.ini, for the configuration. PHP is started only if it is asked.
pub struct Lookups<'a> {
    launcher: &'a mut Launcher,
    php: Option<Option<(i32, ToManager)>>,
}

impl Lookups<'_> {
    fn ask(&mut self, lookup: Lookup) -> Option<String> {
        let start = || {
            // Whatever PHP says at its start, a manager will say again.
            let null = fd::null().ok()?;
            let (pid, channel) =
                self.launcher.start(Some(&PhpBinary::Default), Purpose::Lookups, Some(null.as_fd())).ok()?;
            Some((pid, channel.into_blocking()))
        };
        let (_, channel) = self.php.get_or_insert_with(start).as_ref()?;
        channel.send(&ManagerOrder::Look(lookup)).ok()?;
        if let Ok(ManagerReport::Found(value)) = channel.receive() { value } else { None }
    }
}

impl PhpNames for Lookups<'_> {
    fn constant(&mut self, name: &str) -> Option<String> {
        self.ask(Lookup::Constant(name.into()))
    }

    fn ini_entry(&mut self, name: &str) -> Option<String> {
        self.ask(Lookup::IniEntry(name.into()))
    }
}

impl Drop for Lookups<'_> {
    fn drop(&mut self) {
        if let Some((pid, channel)) = self.php.take().flatten() {
            drop(channel);
            process::wait(pid);
        }
    }
}
