//! Applies a pool's PHP settings for good, and a request's for that request.

use std::ffi::CString;

use fpm::config::{PhpSetting, PhpValue};

use crate::engine::Php;
use crate::ffi::{Role, Visitor};
use crate::session;

struct Entry {
    name: Vec<u8>,
    value: Option<Vec<u8>>,
    is_plain: bool,
}

/// Reads php.ini syntax with PHP's own parser, which knows the constants.
fn parse(php: Php, source: &[u8]) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut collect = |name: &[u8], value: Option<&[u8]>, is_plain| {
        entries.push(Entry { name: name.into(), value: value.map(Into::into), is_plain });
    };
    php.parse_settings(source, Visitor(&mut collect));
    entries
}

fn evaluate(php: Php, expression: &str) -> Option<Vec<u8>> {
    parse(php, format!("value={expression}").as_bytes()).pop()?.value
}

pub fn constant(php: Php, name: &str) -> Option<String> {
    let value = php.has_constant(name).then(|| evaluate(php, name))??;
    Some(String::from_utf8_lossy(&value).into_owned())
}

fn value_of(php: Php, setting: &PhpSetting) -> Option<Vec<u8>> {
    match &setting.value {
        PhpValue::Text(text) => Some(text.clone().into_bytes()),
        PhpValue::Expression(source) => evaluate(php, source),
    }
}

/// Has the extensions that are about to start find these as if they stood in php.ini.
pub fn apply_at_start(php: Php, settings: &[PhpSetting]) {
    for setting in settings.iter().filter(|setting| setting.is_read_at_start()) {
        if let Some(value) = value_of(php, setting) {
            php.set_php_ini_value(&setting.name, &value);
        }
    }
}

pub fn apply_pool(php: Php, settings: &[PhpSetting]) {
    for setting in settings {
        let name = setting.name.as_bytes();
        let applied = value_of(php, setting).is_some_and(|value| match change_engine(php, name, &value) {
            Some(outcome) => outcome,
            None if setting.is_read_at_start() => php.set_for_good(name, None, setting.admin),
            None => php.set_for_good(name, Some(&value), setting.admin),
        });
        if !applied {
            let directive = if setting.admin { "php_admin_value" } else { "php_value" };
            eprintln!("ERROR: Unable to set {directive} '{}'", setting.name);
        }
    }
}

/// Carries out a setting that adds to the engine or takes from it, which cannot be undone. `None` for any other.
fn change_engine(php: Php, name: &[u8], value: &[u8]) -> Option<bool> {
    let text = CString::new(value).ok()?;
    match name {
        b"extension" => return Some(php.load_extension(&text)),
        b"disable_functions" => php.disable_functions(&text),
        b"disable_classes" => {
            let classes = value.split(|byte| b", ".contains(byte)).filter(|class| !class.is_empty());
            classes.for_each(|class| php.disable_class(class));
        }
        _ => return None,
    }
    Some(php.set_for_good(name, Some(value), true))
}

/// Applies the params `PHP_VALUE` and `PHP_ADMIN_VALUE`.
pub fn apply_request(php: Php) {
    for (param, admin) in [(&b"PHP_VALUE"[..], false), (b"PHP_ADMIN_VALUE", true)] {
        let Some(source) = session::with(|session| session.worker.exchange.params.get(param).map(<[u8]>::to_vec))
        else {
            continue;
        };
        for entry in parse(php, &source) {
            if let Err(problem) = apply_entry(php, &entry, admin) {
                session::report("ERROR", format!("Passing INI directive through FastCGI: {problem}").as_bytes());
            }
        }
    }
}

fn apply_entry(php: Php, Entry { name, value, is_plain }: &Entry, admin: bool) -> Result<(), String> {
    let shown = || String::from_utf8_lossy(name);
    if !is_plain {
        return Err("only classic entries are allowed".into());
    }
    let value = value.as_ref().ok_or_else(|| format!("empty value for key '{}'", shown()))?;
    let (locked, is_classic) = session::with(|session| {
        let mut settings = session.worker.pool.php.settings.iter();
        (settings.any(|setting| setting.admin && setting.name.as_bytes() == name), session.role == Role::Classic)
    });
    let applied = if locked && !admin {
        false
    } else if !PhpSetting::shapes_code(&shown()) || value.is_empty() {
        php.set_for_request(name, value, admin)
    } else if is_classic {
        // Only a new worker undoes this, and cached code would crash on a function that has gone.
        session::with(|session| session.worker.leave_after_job());
        php.set_for_request(b"opcache.enable", b"0", true);
        change_engine(php, name, value) == Some(true)
    } else {
        false
    };
    if applied { Ok(()) } else { Err(format!("unable to set '{}'", shown())) }
}
