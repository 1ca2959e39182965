//! Starts PHP. A template does that halfway, and each of its managers does the rest and gives up root.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fpm::manager::{Manager, Newborn, Template};
use fpm::protocol::{Launch, PhpFacts, Purpose};
use fpm::rights;
use fpm::status::PhpHeaders;
use fpm::sys::{footprint, process};
use fpm::worker::script::as_path;

use crate::engine::Php;
use crate::ffi::{self, Text, Visitor};
use crate::settings;

/// Opcache would kill a resident worker in the middle of its work. The master retires it instead.
const RESTART_TIMEOUT: &str = "opcache.force_restart_timeout";

thread_local! {
    // For PHP's hooks, while it starts.
    static TEMPLATE: RefCell<Option<(Template, Vec<String>)>> = const { RefCell::new(None) };
    static SPARE: RefCell<Option<Newborn>> = const { RefCell::new(None) };
    static MANAGER: RefCell<Option<Manager>> = const { RefCell::new(None) };
}

/// Taken before a change of user or root can hide the files.
static INI_DIGEST: AtomicU64 = AtomicU64::new(0);

fn leak(text: impl Into<Vec<u8>>) -> Result<*const c_char, String> {
    Ok(CString::new(text).map_err(|_| "a PHP setting contains a NUL byte")?.into_raw())
}

/// # Safety
/// It may be called once, on the main thread.
pub unsafe fn start(Launch { flags, executable, purpose, .. }: &Launch) -> Result<Php, String> {
    let start = ffi::Start {
        ini_path: flags.ini_path.as_ref().map_or(Ok(std::ptr::null()), |path| leak(path.as_os_str().as_bytes()))?,
        ini_entries: leak(flags.defines.iter().map(|define| define_line(define)).collect::<String>())?,
        executable: leak(executable.as_os_str().as_bytes())?,
        no_ini: flags.no_ini,
        extended_info: flags.extended_info,
        prints: !matches!(purpose, Purpose::Template { .. }),
    };
    // SAFETY: the strings are leaked, so they last as long as PHP does.
    if !unsafe { ffi::shim_startup(&start) } {
        return Err("PHP failed to start".into());
    }
    // SAFETY: it has just started.
    Ok(unsafe { Php::assume() })
}

/// Returns in each manager, and never in the template.
///
/// # Safety
/// As for [`start`].
pub unsafe fn start_as_template(launch: &Launch, template: Template) -> Result<(Php, Manager), String> {
    TEMPLATE.set(Some((template, launch.flags.defines.clone())));
    // SAFETY: the caller vouches for it.
    let php = unsafe { start(launch) }?;
    let manager =
        MANAGER.take().or_else(|| SPARE.take().map(Newborn::meet_tenant)).ok_or("PHP has not started fpm's module")?;
    if manager.spec().key.pool_context().is_none() {
        manager.confine();
    }
    Ok((php, manager))
}

fn define_line(define: &str) -> String {
    match define.split_once('=') {
        None => format!("{define}=1\n"),
        Some((name, value))
            if value.starts_with(|first: char| !first.is_ascii_alphanumeric() && !"\"'".contains(first)) =>
        {
            format!("{name}=\"{value}\"\n")
        }
        Some(_) => format!("{define}\n"),
    }
}

/// # Safety
/// PHP must have read php.ini, and be starting its modules.
#[unsafe(no_mangle)]
unsafe extern "C" fn rs_extensions_loaded(php_ini: Text, scanned: Text) {
    INI_DIGEST.store(digest_of_files(php_ini.or_empty(), scanned.or_empty()), Relaxed);
    let Some((template, defines)) = TEMPLATE.take() else { return };
    // SAFETY: the caller vouches for it, and that is enough for reading and setting what php.ini could.
    let php = unsafe { Php::assume() };
    let newborn = template.serve(INI_DIGEST.load(Relaxed));
    if newborn.is_spare {
        return SPARE.set(Some(newborn));
    }
    let manager = newborn.meet_tenant();
    take_on_tenant(php, &manager, &defines);
    MANAGER.set(Some(manager));
}

fn take_on_tenant(php: Php, manager: &Manager, defines: &[String]) {
    let spec = manager.spec();
    if spec.has_residents && !defines.iter().any(|define| define.starts_with(RESTART_TIMEOUT)) {
        php.set_php_ini_value(RESTART_TIMEOUT, b"0");
    }
    settings::apply_at_start(php, spec.key.php.as_ref().map_or(&[], |start| &start.settings));
    if let Some(own) = spec.key.pool_context() {
        manager.confine();
        rights::settle(own.chdir.as_deref(), own.clear_env, &own.env).unwrap_or_else(|reason| process::die(reason));
    }
}

/// `scanned` has a name on each line, and a comma between them.
fn digest_of_files(php_ini: &[u8], scanned: &[u8]) -> u64 {
    let names = scanned.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b",").unwrap_or(line));
    let mut digest = DefaultHasher::new();
    for path in [php_ini].into_iter().chain(names).map(as_path).filter(|path| path.is_file()) {
        (path, std::fs::read(path).ok()).hash(&mut digest);
    }
    footprint::shared_objects().hash(&mut digest);
    digest.finish()
}

/// # Safety
/// PHP's modules must have started.
#[unsafe(no_mangle)]
unsafe extern "C" fn rs_extensions_started() {
    if let Some(own) = MANAGER.with_borrow(|manager| manager.as_ref()?.spec().key.pool_context().cloned()) {
        // SAFETY: the caller vouches for it.
        settings::apply_pool(unsafe { Php::assume() }, &own.settings);
    }
}

fn version(php: Php) -> String {
    settings::constant(php, "PHP_VERSION").unwrap_or_default()
}

pub fn facts(php: Php) -> PhpFacts {
    let setting = |name: &str| php.setting(name).unwrap_or_default();
    let exposed = ["1", "on", "yes", "true"].contains(&&*setting("expose_php").to_lowercase());
    let headers = PhpHeaders {
        powered_by: exposed.then(|| format!("PHP/{}", version(php))),
        charset: setting("default_charset"),
    };
    PhpFacts { version_id: php.version_id(), headers, ini_digest: INI_DIGEST.load(Relaxed) }
}

pub fn print_version(php: Php) {
    let zend = php.zend_version_text();
    let ours = env!("CARGO_PKG_VERSION");
    print(&format!("PHP {} (fpm-fcgi) (built: fpm {ours})\nCopyright (c) The PHP Group\n{zend}", version(php)));
}

pub fn print_modules(php: Php) {
    let mut lists = [("PHP", Vec::new()), ("Zend", Vec::new())];
    php.list_modules(Visitor(&mut |name, list, _| {
        lists[usize::from(list == Some(b"Zend"))].1.push(String::from_utf8_lossy(name).into_owned());
    }));
    for (kind, mut names) in lists {
        names.sort_by_key(|name| name.to_lowercase());
        print(&format!("[{kind} Modules]\n{}\n", names.iter().map(|name| format!("{name}\n")).collect::<String>()));
    }
}

/// A closed pipe, as after `| head`, is no error.
fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}
