//! Starts PHP, and gives up root at the right moment.

use std::ffi::{CString, c_char};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fpm::config::{PhpSetting, PhpValue};
use fpm::protocol::{ManagerSpec, PhpFacts, PhpFlags, PoolContext, TenantKey};
use fpm::rights;
use fpm::status::PhpHeaders;
use fpm::sys::process;
use fpm::worker::script::as_path;

use crate::engine::Php;
use crate::ffi::{self, Text, Visitor};
use crate::settings;

/// For PHP's hooks, while it starts.
static STARTING: Mutex<Option<TenantKey>> = Mutex::new(None);

/// Taken before a change of user or root can hide the files.
static INI_DIGEST: AtomicU64 = AtomicU64::new(0);

fn starting() -> std::sync::MutexGuard<'static, Option<TenantKey>> {
    STARTING.lock().expect("a panic aborts")
}

fn pool_context(key: &TenantKey) -> Option<&PoolContext> {
    key.php.as_ref()?.pool_context.as_ref()
}

fn leak(text: impl Into<Vec<u8>>) -> Result<*const c_char, String> {
    Ok(CString::new(text).map_err(|_| "a PHP setting contains a NUL byte")?.into_raw())
}

/// # Safety
/// It may be called once, on the main thread.
pub unsafe fn start(
    flags: &PhpFlags,
    executable: &Path,
    spec: Option<&ManagerSpec>,
    prints: bool,
) -> Result<Php, String> {
    let key = spec.map(|spec| &spec.key);
    *starting() = key.cloned();

    let pool_settings = key.and_then(|key| key.php.as_ref()).map_or(&[][..], |php| &php.settings);
    // Opcache would kill a resident worker in the middle of its work. The master retires it instead.
    let for_residents = spec.filter(|spec| spec.has_residents).map(|_| "opcache.force_restart_timeout=0\n".to_owned());
    let lines = for_residents.into_iter().chain(flags.defines.iter().map(|define| define_line(define)));
    let lines = lines.chain(pool_settings.iter().filter(|setting| setting.is_read_at_start()).map(setting_line));
    let start = ffi::Start {
        ini_path: flags.ini_path.as_ref().map_or(Ok(std::ptr::null()), |path| leak(path.as_os_str().as_bytes()))?,
        ini_entries: leak(lines.collect::<String>())?,
        executable: leak(executable.as_os_str().as_bytes())?,
        no_ini: flags.no_ini,
        extended_info: flags.extended_info,
        prints,
    };
    // SAFETY: the strings are leaked, so they last as long as PHP does.
    if !unsafe { ffi::shim_startup(&start) } {
        return Err("PHP failed to start".into());
    }
    if let Some(key) = key.filter(|key| pool_context(key).is_none()) {
        rights::confine(&key.confinement)?;
    }
    // SAFETY: it has just started.
    Ok(unsafe { Php::assume() })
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

fn setting_line(PhpSetting { name, value, .. }: &PhpSetting) -> String {
    match value {
        PhpValue::Expression(source) => format!("{name}={source}\n"),
        PhpValue::Text(text) => {
            format!("{name}=\"{}\"\n", text.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$"))
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn rs_extensions_loaded(php_ini: Text, scanned: Text) {
    INI_DIGEST.store(digest_of_files(php_ini.or_empty(), scanned.or_empty()), Relaxed);
    if let Some((key, own)) = starting().as_ref().and_then(|key| Some((key, pool_context(key)?))) {
        let confined = rights::confine(&key.confinement);
        if let Err(reason) = confined.and_then(|()| rights::settle(own.chdir.as_deref(), own.clear_env, &own.env)) {
            process::exit(process::fail(&reason));
        }
    }
}

/// `scanned` has a name on each line, and a comma between them.
fn digest_of_files(php_ini: &[u8], scanned: &[u8]) -> u64 {
    let names = scanned.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b",").unwrap_or(line));
    let mut digest = DefaultHasher::new();
    for path in [php_ini].into_iter().chain(names).map(as_path).filter(|path| path.is_file()) {
        (path, std::fs::read(path).ok()).hash(&mut digest);
    }
    digest.finish()
}

/// # Safety
/// PHP's modules must have started.
#[unsafe(no_mangle)]
unsafe extern "C" fn rs_extensions_started() {
    let key = starting().take();
    if let Some(own) = key.as_ref().and_then(pool_context) {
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
