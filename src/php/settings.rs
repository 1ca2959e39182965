//! Applies a pool's PHP settings for good, and a request's for that request.

use std::ffi::{CString, c_void};

use fpm::config::{PhpSetting, PhpValue};

use crate::ffi::{self, Text, Visitor};
use crate::session;

#[unsafe(no_mangle)]
extern "C" fn rs_setting(context: *mut c_void, name: Text, value: Text, is_plain: bool) {
    // SAFETY: the context is always the address of a live `Visitor`.
    let visitor = unsafe { &mut *context.cast::<Visitor>() };
    visitor(name.or_empty(), value.get(), is_plain);
}

struct Entry {
    name: Vec<u8>,
    value: Option<Vec<u8>>,
    is_plain: bool,
}

/// Reads php.ini syntax with PHP's own parser, which knows the constants.
fn parse(source: &[u8]) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut visitor: Visitor =
        &mut |name, value, is_plain| entries.push(Entry { name: name.into(), value: value.map(Into::into), is_plain });
    // The scanner reads a little past the end.
    let padded = [source, b"\n", &[0; 32]].concat();
    // SAFETY: the source ends with NUL, and `rs_setting` takes the context as what it is here.
    unsafe { ffi::shim_parse_settings(padded.as_ptr().cast(), (&raw mut visitor).cast()) };
    entries
}

fn evaluate(expression: &str) -> Option<Vec<u8>> {
    parse(format!("value={expression}").as_bytes()).pop()?.value
}

pub fn constant(name: &str) -> Option<String> {
    let value = ffi::shim_has_constant(name.into()).then(|| evaluate(name))??;
    Some(String::from_utf8_lossy(&value).into_owned())
}

pub fn apply_pool(settings: &[PhpSetting]) {
    for setting in settings {
        let value = match &setting.value {
            PhpValue::Text(text) => Some(text.clone().into_bytes()),
            PhpValue::Expression(source) => evaluate(source),
        };
        let name = setting.name.as_bytes();
        let applied = value.is_some_and(|value| match change_engine(name, &value) {
            Some(outcome) => outcome,
            None if setting.is_read_at_start() => ffi::shim_set_for_good(name.into(), Text::NONE, setting.admin),
            None => ffi::shim_set_for_good(name.into(), (&value).into(), setting.admin),
        });
        if !applied {
            let directive = if setting.admin { "php_admin_value" } else { "php_value" };
            eprintln!("ERROR: Unable to set {directive} '{}'", setting.name);
        }
    }
}

/// Carries out a setting that adds to the engine or takes from it, which cannot be undone. `None` for any other.
fn change_engine(name: &[u8], value: &[u8]) -> Option<bool> {
    let text = CString::new(value).ok()?;
    match name {
        // SAFETY: it is a C string.
        b"extension" => return Some(unsafe { ffi::shim_load_extension(text.as_ptr()) }),
        // SAFETY: it is a C string.
        b"disable_functions" => unsafe { ffi::shim_disable_functions(text.as_ptr()) },
        b"disable_classes" => {
            let classes = value.split(|byte| b", ".contains(byte)).filter(|class| !class.is_empty());
            classes.for_each(|class| ffi::shim_disable_class(class.into()));
        }
        _ => return None,
    }
    ffi::shim_set_for_good(name.into(), value.into(), true);
    Some(true)
}

/// Applies the params `PHP_VALUE` and `PHP_ADMIN_VALUE`.
pub fn apply_request() {
    for (param, admin) in [(&b"PHP_VALUE"[..], false), (b"PHP_ADMIN_VALUE", true)] {
        let Some(source) = session::with(|session| session.worker.exchange.params.get(param).map(<[u8]>::to_vec))
        else {
            continue;
        };
        for entry in parse(&source) {
            if let Err(problem) = apply_entry(&entry, admin) {
                session::report("ERROR", format!("Passing INI directive through FastCGI: {problem}").as_bytes());
            }
        }
    }
}

fn apply_entry(Entry { name, value, is_plain }: &Entry, admin: bool) -> Result<(), String> {
    let shown = || String::from_utf8_lossy(name);
    if !is_plain {
        return Err("only classic entries are allowed".into());
    }
    let value = value.as_ref().ok_or_else(|| format!("empty value for key '{}'", shown()))?;
    let (locked, is_classic) = session::with(|session| {
        let mut settings = session.worker.pool.php.settings.iter();
        (settings.any(|setting| setting.admin && setting.name.as_bytes() == name), session.role == ffi::Role::Classic)
    });
    let applied = if locked && !admin {
        false
    } else if !PhpSetting::shapes_code(&shown()) || value.is_empty() {
        ffi::shim_set_for_request(name.into(), value.into(), admin)
    } else if is_classic {
        // Only a new worker undoes this, and cached code would crash on a function that has gone.
        session::with(|session| session.worker.leave_after_job());
        ffi::shim_set_for_request("opcache.enable".into(), "0".into(), true);
        change_engine(name, value) == Some(true)
    } else {
        false
    };
    if applied { Ok(()) } else { Err(format!("unable to set '{}'", shown())) }
}
