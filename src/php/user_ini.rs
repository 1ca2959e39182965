//! `.user.ini` files, cached by directory.

use std::ffi::{CString, c_char};
use std::time::Duration;

use fpm::sys::time::Moment;
use hashbrown::HashMap;

use crate::ffi::{self, Table, Text};
use crate::session;

/// Paths can name one directory in endless ways, so the cache needs a bound.
const MAX_DIRECTORIES: usize = 4096;

struct Cached {
    settings: *mut Table,
    root: Vec<u8>,
    expires: Moment,
}

impl Drop for Cached {
    fn drop(&mut self) {
        // SAFETY: it came from `shim_new_user_settings`, and PHP copies what it takes from it.
        unsafe { ffi::shim_free_user_settings(self.settings) };
    }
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

/// `directory` ends with a slash.
#[unsafe(no_mangle)]
extern "C" fn rs_user_settings(directory: Text, filename: *const c_char, ttl: i64) -> *mut Table {
    let directory = directory.or_empty();
    let looked_up = session::with(|session| {
        let (root, now) = (session.worker.exchange.params.get(b"DOCUMENT_ROOT"), session.worker.started());
        match (root, session.user_ini.0.get(directory)) {
            (None, _) => Ok(std::ptr::null_mut()),
            (Some(root), Some(cached)) if cached.root == root && now < cached.expires => Ok(cached.settings),
            (Some(root), _) => Err((root.to_vec(), now + Duration::from_secs(ttl.try_into().unwrap_or(0)))),
        }
    });
    looked_up.unwrap_or_else(|(root, expires)| {
        let settings = ffi::shim_new_user_settings();
        for path in directories(&root, directory).flat_map(CString::new) {
            // SAFETY: the table is live, and both are C strings.
            unsafe { ffi::shim_read_user_settings(settings, path.as_ptr(), filename) };
        }
        session::with(|session| {
            let cache = &mut session.user_ini.0;
            if cache.len() >= MAX_DIRECTORIES {
                cache.clear();
            }
            cache.insert(directory.into(), Cached { settings, root, expires });
        });
        settings
    })
}
