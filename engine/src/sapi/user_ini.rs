//! `.user.ini` files, cached by directory.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use fpm::sys::time::Moment;
use fpm::worker::script::as_path;
use hashbrown::HashMap;

use crate::engine::UserSettings;
use crate::ffi::{Table, Text};
use crate::session;

/// Paths can name one directory in endless ways, so the cache needs a bound.
const MAX_DIRECTORIES: usize = 4096;

struct Cached {
    settings: UserSettings,
    root: Vec<u8>,
    expires: Moment,
}

#[derive(Default)]
pub struct UserIni(HashMap<Vec<u8>, Cached>);

/// From the document root down to `directory`, or that alone if it is outside the root.
fn directories<'a>(root: &[u8], directory: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let root = root.strip_suffix(b"/").unwrap_or(root);
    let inside = directory.strip_prefix(root).is_some_and(|rest| rest.starts_with(b"/"));
    let first = if inside { root.len() } else { directory.len().saturating_sub(1) };
    memchr::memchr_iter(b'/', directory).filter(move |&end| end >= first).map(|end| &directory[..end])
}

fn absolute(directory: &[u8]) -> Vec<u8> {
    if directory.starts_with(b"/") {
        return directory.into();
    }
    let resolved = std::fs::canonicalize(Path::new(".").join(as_path(directory)));
    resolved.map(|path| path.join("").into_os_string().into_vec()).unwrap_or_default()
}

/// `directory` ends with a slash, or is empty.
#[unsafe(no_mangle)]
extern "C" fn rs_user_settings(directory: Text, filename: Text, ttl: i64) -> *mut Table {
    let directory = directory.or_empty();
    let looked_up = session::with(|session| {
        let (root, now) = (session.worker.exchange.params.get(b"DOCUMENT_ROOT"), session.worker.started());
        match (root, session.user_ini.0.get(directory)) {
            (None, _) => Ok(std::ptr::null_mut()),
            (Some(root), Some(cached)) if cached.root == root && now < cached.expires => Ok(cached.settings.as_ptr()),
            (Some(root), _) => Err((root.to_vec(), now + Duration::from_secs(ttl.try_into().unwrap_or(0)))),
        }
    });
    looked_up.unwrap_or_else(|(root, expires)| {
        let mut settings = session::with(|session| session.php).new_user_settings();
        let filename = CString::new(filename.or_empty()).unwrap_or_default();
        directories(&root, &absolute(directory))
            .flat_map(CString::new)
            .for_each(|path| settings.read(&path, &filename));
        let table = settings.as_ptr();
        session::with(|session| {
            let cache = &mut session.user_ini.0;
            if cache.len() >= MAX_DIRECTORIES {
                cache.clear();
            }
            cache.insert(directory.into(), Cached { settings, root, expires });
        });
        table
    })
}
