//! Starts templates, and the short-lived PHP processes that answer questions for the command line.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::{Rc, Weak};

use super::lookups::Lookups;
use crate::config::{PhpBinary, PhpChoice, PhpVersion, Pool};
use crate::php::{self, ENGINES, Search};
use crate::protocol::{
    self, Attachment, Launch, Lookup, ManagerOrder, ManagerReport, ManagerSpec, NewManager, PhpFlags, Purpose,
    TenantKey, ToManager, preload,
};
use crate::sys::cgroup::Cgroup;
use crate::sys::memory::Parcel;
use crate::sys::process::{self, Program};
use crate::sys::{self, Context, fd, ready_set};

pub struct Launcher {
    pub title: String,
    /// The name that fpm was started by.
    name: String,
    /// The soft and hard limits on descriptors for children, which are not the master's own.
    pub descriptor_limits: (u64, u64),
    /// Keeps one descriptor number free in the master and in every manager. See `ReadySet::arm_listener`.
    pub reserved_fd: OwnedFd,
    flags: PhpFlags,
    pub(super) search: Search,
    /// Held open, so that a package upgrade cannot slip another build under this master.
    own_program: Rc<Program>,
    php_programs: HashMap<PhpBinary, Weak<Program>>,
    /// The runtime, under `None`, and the shims that have been used. All managers share these copies.
    objects: HashMap<Option<PhpVersion>, Rc<Parcel>>,
}

impl Launcher {
    pub fn new(name: String, flags: PhpFlags, search: Search) -> Result<Self, String> {
        let own_path = std::env::current_exe().context(|| "cannot find its own program through /proc".into())?;
        Ok(Self {
            title: if name.starts_with("php-fpm") { "php-fpm" } else { "fpm" }.into(),
            name,
            descriptor_limits: fd::limits(),
            reserved_fd: fd::null().context(|| "cannot open /dev/null".into())?,
            flags,
            search,
            own_program: Program::open(own_path)?.into(),
            php_programs: HashMap::new(),
            objects: HashMap::new(),
        })
    }

    /// Sets the name that `pidof` goes by, which an exec from a descriptor takes from the file and not from its link.
    pub fn name_this_process(&self) {
        sys::title::set_name(&self.name);
    }

    pub fn own_path(&self) -> &Path {
        &self.own_program.path
    }

    /// Opens a PHP, unless someone holds it still.
    pub fn hold(&mut self, binary: &PhpBinary) -> Result<Rc<Program>, String> {
        if let Some(program) = self.php_programs.get(binary).and_then(Weak::upgrade) {
            return php::check(&program, binary).map(|()| program);
        }
        let program = Rc::new(php::open(binary)?);
        self.php_programs.retain(|_, program| program.strong_count() > 0);
        self.php_programs.insert(binary.clone(), Rc::downgrade(&program));
        Ok(program)
    }

    fn engine(&mut self, version: PhpVersion) -> Result<[Rc<Parcel>; 2], String> {
        let mut object = |key, bytes| match self.objects.entry(key) {
            Entry::Occupied(entry) => Ok(entry.get().clone()),
            Entry::Vacant(entry) => {
                let parcel = Parcel::named("engine", bytes).context(|| "cannot put the engine into memory".into())?;
                Ok::<_, String>(entry.insert(parcel.into()).clone())
            }
        };
        Ok([object(None, ENGINES.runtime)?, object(Some(version), ENGINES.shim(version)?)?])
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        let programs = self.php_programs.values().filter_map(Weak::upgrade).chain([self.own_program.clone()]);
        let objects = self.objects.values().map(|object| object.as_fd().as_raw_fd());
        programs.map(|program| program.file.as_raw_fd()).chain(objects).chain([self.reserved_fd.as_raw_fd()]).collect()
    }

    /// Starts a process and sends it its first message. `output` replaces its stdout and stderr.
    pub(super) fn start(
        &mut self,
        binary: Option<&PhpBinary>,
        purpose: Purpose,
        output: Option<BorrowedFd>,
    ) -> Result<(i32, ToManager), String> {
        let (program, engine) = match binary {
            Some(binary) => (self.hold(binary)?, Some(self.engine(binary.version)?)),
            None => (self.own_program.clone(), None),
        };
        let (path, is_template) = (&program.path, matches!(purpose, Purpose::Template { .. }));
        let spawn = || {
            let (channel, theirs) = ToManager::pair()?;
            let (title, name, flags) = (self.title.clone(), self.name.clone(), self.flags.clone());
            channel.send(&ManagerOrder::Launch(Launch { title, name, flags, executable: path.clone(), purpose }))?;
            let become_program = || {
                fd::replace(io::stdin(), &theirs)?;
                self.prepare_child(is_template, output)?;
                let arguments = match &engine {
                    Some(objects) => {
                        preload::arrange(objects.each_ref().map(|object| object.as_fd()))?;
                        &preload::HARMLESS_ARGUMENTS[..]
                    }
                    None => &[protocol::MANAGER_FLAG],
                };
                // The last argument makes room for a process title.
                program.exec(&[&[&*self.title], arguments, &[&" ".repeat(128)]].concat(), &[])
            };
            let own_ends = [theirs.as_fd()].into_iter().chain(output).map(|fd| fd.as_raw_fd());
            let kept: Vec<_> = self.descriptors().into_iter().chain(own_ends).collect();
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

    fn prepare_child(&self, is_template: bool, output: Option<BorrowedFd>) -> io::Result<()> {
        if let Some(output) = output {
            fd::replace(io::stdout(), output)?;
            fd::replace(io::stderr(), output)?;
        }
        if is_template {
            // Without a controlling terminal a tenant can neither type into root's nor be hit by its Ctrl-C.
            nix::unistd::setsid()?;
            fd::keep_across_exec(&self.reserved_fd)?;
        } else {
            sys::signal::unblock_all();
        }
        let _ = fd::set_limits(self.descriptor_limits.0, self.descriptor_limits.1);
        ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"].iter().for_each(sys::environment::remove);
        Ok(())
    }

    pub fn start_template(
        &mut self,
        binary: Option<&PhpBinary>,
        output: BorrowedFd,
    ) -> Result<(i32, ToManager), String> {
        let listener_number = ready_set::AVAILABLE.then(|| self.reserved_fd.as_raw_fd());
        self.start(binary, Purpose::Template { listener_number }, Some(output))
    }

    /// Starts a pool's PHP and ends it again. What PHP has to say goes to stderr.
    pub fn try_start_up(&mut self, pool: &Pool, cgroup: Option<Cgroup>) -> Result<(), String> {
        let mut spec = ManagerSpec { cgroup, ..ManagerSpec::new(TenantKey::of(pool)) };
        spec.add_pool(pool);
        let (pid, template) = self.start_template(spec.key.binary(), io::stderr().as_fd())?;
        let template = template.into_blocking();
        let outcome = try_manager(&template, spec);
        // A manager that was born has lost its channel by now, so it exits in any case.
        let mut reports = std::iter::from_fn(|| outcome.and_then(|_| template.receive().ok()));
        let of_manager = reports.find_map(|report| match report {
            ManagerReport::Exited { status, .. } => Some(ExitStatus::from_raw(status)),
            _ => None,
        });
        drop(template);
        match of_manager.or(process::wait(pid)) {
            _ if outcome == Some(true) => Ok(()),
            Some(status) if status.success() => Err(preload::LEFT_OUT.into()),
            status => Err(format!(
                "PHP failed to start, and exited {}",
                status.map(process::describe_exit).unwrap_or_default()
            )),
        }
    }

    /// Has PHP print something about itself, and gives its exit code.
    pub fn print(&mut self, purpose: Purpose) -> Result<u8, String> {
        let binary = self.search.find(&PhpChoice::Default)?;
        let (pid, _channel) = self.start(Some(&binary), purpose, None)?;
        Ok(process::wait(pid).and_then(|status| status.code()).map_or(process::FAILED, |code| code as u8))
    }

    pub fn ini_digest(&mut self, binary: &PhpBinary) -> Option<u64> {
        Lookups::new(self, Some(binary.clone())).ask(Lookup::IniDigest)?.parse().ok()
    }

    pub fn php_names(&mut self) -> Lookups<'_> {
        Lookups::new(self, None)
    }
}

/// Says whether a manager for `spec` becomes ready. `None` if the template forks none.
fn try_manager(template: &ToManager, spec: ManagerSpec) -> Option<bool> {
    let ((channel, theirs), output) = (ToManager::pair().ok()?, Attachment::copy_of(io::stderr()).ok()?);
    template.send(&ManagerOrder::Fork(NewManager { channel: theirs.into(), output, is_spare: false })).ok()?;
    let channel = channel.into_blocking();
    channel.receive().ok()?;
    let _ = channel.send(&ManagerOrder::Manage(spec.into()));
    Some(matches!(channel.receive(), Ok(ManagerReport::Ready(_))))
}
