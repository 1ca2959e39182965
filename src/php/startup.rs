//! Starts PHP with php-fpm's php.ini, and gives up root at the right moment.

use std::ffi::{CString, OsStr, OsString, c_char};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use fpm::config::{PhpSetting, PhpValue};
use fpm::protocol::{ManagerSpec, PhpFacts, PhpFlags, PoolContext, TenantKey};
use fpm::rights;
use fpm::status::PhpHeaders;
use fpm::sys::{environment, process};

use crate::engine::Php;
use crate::ffi::{self, Visitor};
use crate::settings;

const SCAN_DIR: &str = "PHP_INI_SCAN_DIR";

/// What PHP's hooks need while it starts.
struct Starting {
    scan_dir_before: Option<OsString>,
    key: Option<TenantKey>,
}

static STARTING: Mutex<Starting> = Mutex::new(Starting { scan_dir_before: None, key: None });

fn starting() -> std::sync::MutexGuard<'static, Starting> {
    STARTING.lock().expect("a panic aborts")
}

fn pool_context(key: &TenantKey) -> Option<&PoolContext> {
    key.php.as_ref()?.pool_context.as_ref()
}

/// Debian builds each SAPI with a settings directory of its own. This gives the one of `sapi`.
fn debian_directory(sapi: &str) -> Option<PathBuf> {
    let ours = Path::new(OsStr::from_bytes(ffi::shim_ini_directory().get()?));
    ours.ends_with("cli").then(|| ours.with_file_name(sapi))
}

fn leak(text: impl Into<Vec<u8>>) -> Result<*const c_char, String> {
    Ok(CString::new(text).map_err(|_| "a PHP setting contains a NUL byte")?.into_raw())
}

/// # Safety
/// It may be called once, on the main thread.
pub unsafe fn start(flags: &PhpFlags, spec: Option<&ManagerSpec>, prints: bool) -> Result<Php, String> {
    let key = spec.map(|spec| &spec.key);
    let php_fpm_directory = debian_directory("fpm").filter(|_| !flags.no_ini);
    let scan_dir_before = std::env::var_os(SCAN_DIR);
    if let Some(directory) =
        php_fpm_directory.as_ref().map(|directory| directory.join("conf.d")).filter(|path| path.is_dir())
    {
        environment::set(SCAN_DIR, scan_path(scan_dir_before.as_deref(), &directory));
    }
    *starting() = Starting { scan_dir_before, key: key.cloned() };

    let php_fpm_search =
        || search_path(&php_fpm_directory.filter(|directory| directory.join("php.ini").exists())?, flags);
    let ini_path = flags.ini_path.clone().map(OsString::from).or_else(php_fpm_search);
    let pool_settings = key.and_then(|key| key.php.as_ref()).map_or(&[][..], |php| &php.settings);
    // Opcache would kill a resident worker in the middle of its work. The master retires it instead.
    let for_residents = spec.filter(|spec| spec.has_residents).map(|_| "opcache.force_restart_timeout=0\n".to_owned());
    let lines = for_residents.into_iter().chain(flags.defines.iter().map(|define| define_line(define)));
    let lines = lines.chain(pool_settings.iter().filter(|setting| setting.is_read_at_start()).map(setting_line));
    let start = ffi::Start {
        ini_path: ini_path.map_or(Ok(std::ptr::null()), |path| leak(path.into_vec()))?,
        ini_entries: leak(lines.collect::<String>())?,
        executable: leak(flags.executable.as_os_str().as_bytes())?,
        debian_directory: debian_directory("fpm")
            .map_or(Ok(std::ptr::null()), |path| leak(path.into_os_string().into_vec()))?,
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

/// An empty element of the operator's `PHP_INI_SCAN_DIR` stands for the built-in directory.
fn scan_path(given: Option<&OsStr>, built_in: &Path) -> OsString {
    let Some(given) = given else { return built_in.into() };
    let elements =
        std::env::split_paths(given).map(|path| if path.as_os_str().is_empty() { built_in.into() } else { path });
    if given.is_empty() { OsString::new() } else { std::env::join_paths(elements).unwrap_or_default() }
}

/// Naming a path turns PHP's own search off, so this repeats it with php-fpm's directory at the end.
fn search_path(built_in: &Path, flags: &PhpFlags) -> Option<OsString> {
    let phprc = std::env::var_os("PHPRC").filter(|path| !path.is_empty()).map(PathBuf::from);
    if let Some(file) = phprc.as_ref().filter(|path| path.is_file()) {
        return Some(file.into());
    }
    std::env::join_paths([phprc.as_deref(), flags.executable.parent(), Some(built_in)].into_iter().flatten()).ok()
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
extern "C" fn rs_extensions_loaded() {
    let Starting { scan_dir_before, key } = &*starting();
    match scan_dir_before {
        Some(value) => environment::set(SCAN_DIR, value),
        None => environment::remove(SCAN_DIR),
    }
    if let Some((key, own)) = key.as_ref().and_then(|key| Some((key, pool_context(key)?))) {
        let confined = rights::confine(&key.confinement);
        if let Err(reason) = confined.and_then(|()| rights::settle(own.chdir.as_deref(), own.clear_env, &own.env)) {
            process::exit(process::fail(&reason));
        }
    }
}

/// # Safety
/// PHP's modules must have started.
#[unsafe(no_mangle)]
unsafe extern "C" fn rs_extensions_started() {
    let key = starting().key.take();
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
    PhpFacts { version_id: ffi::shim_version_id(), headers }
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
