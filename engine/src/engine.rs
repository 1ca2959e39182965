//! Safe calls into PHP. Each is a method of a token that proves what the call needs, and that stays on its thread.

use std::ffi::{CStr, CString};
use std::io;
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fpm::worker::script::as_path;

use crate::ffi::{self, Behaviours, Loops, OpcacheState, Options, Outcome, Role, Table, Text, Visitor};

/// PHP has started on this thread, and has not been shut down.
#[derive(Clone, Copy)]
pub struct Php(PhantomData<*const ()>);

/// A PHP request is running, for as long as the lifetime lasts.
#[derive(Clone, Copy)]
pub struct Running<'a>(PhantomData<&'a *const ()>);

impl Php {
    /// # Safety
    /// It must be true: PHP has started its modules, or it is the caller.
    pub unsafe fn assume() -> Self {
        Self(PhantomData)
    }

    /// # Safety
    /// No token may be used afterwards.
    pub unsafe fn shut_down(self) {
        // SAFETY: PHP has started.
        unsafe { ffi::shim_shutdown() }
    }

    /// # Safety
    /// No request may be running, and the strings of `request` must stay as they are for as long as PHP serves it.
    pub unsafe fn run_request<T>(self, request: &ffi::Request, body: impl FnOnce(Running) -> T) -> Result<T, String> {
        // SAFETY: the caller vouches for the request, and the token cannot leave `body`.
        unsafe {
            if !ffi::shim_request_start(request) {
                return Err("PHP failed to start a request".into());
            }
            let result = body(Running::assume());
            ffi::shim_request_end();
            Ok(result)
        }
    }

    /// # Safety
    /// No request may be running.
    pub unsafe fn print_info(self) -> bool {
        // SAFETY: PHP has started.
        unsafe { ffi::shim_print_info() }
    }
}

// Each block rests on the token, and copies the text that it is given before the next call.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Php {
    pub fn options(self) -> Options {
        unsafe { ffi::shim_options }
    }

    pub fn behaviours(self) -> Behaviours {
        unsafe { ffi::shim_behaviours }
    }

    pub fn version_id(self) -> u32 {
        unsafe { ffi::shim_version_id() }
    }

    /// That of the last script.
    pub fn exit_status(self) -> i32 {
        unsafe { ffi::shim_exit_status() }
    }

    pub fn become_worker(self, role: Role) {
        unsafe { ffi::shim_become_worker(role) }
    }

    pub fn prepare_boot(self, loops: &Loops) {
        unsafe { (loops.prepare_boot)() }
    }

    pub fn zend_version_text(self) -> String {
        unsafe { ffi::shim_zend_version_text() }.lossy().unwrap_or_default()
    }

    /// Shows each module's name, with `PHP` or `Zend` as the value.
    pub fn list_modules(self, mut visitor: Visitor) {
        unsafe { ffi::shim_list_modules((&raw mut visitor).cast()) }
    }

    pub fn parse_settings(self, source: &[u8], mut visitor: Visitor) {
        // The scanner reads a little past the end.
        let padded = [source, b"\n", &[0; 32]].concat();
        unsafe { ffi::shim_parse_settings(padded.as_ptr().cast(), (&raw mut visitor).cast()) };
    }

    pub fn has_constant(self, name: &str) -> bool {
        unsafe { ffi::shim_has_constant(name.into()) }
    }

    pub fn php_ini_value(self, name: &str) -> Option<String> {
        unsafe { ffi::shim_php_ini_value(name.into()) }.lossy()
    }

    pub fn set_php_ini_value(self, name: &str, value: &[u8]) {
        unsafe { ffi::shim_set_php_ini_value(name.into(), value.into()) }
    }

    pub fn setting(self, name: &str) -> Option<String> {
        unsafe { ffi::shim_setting(name.into()) }.lossy()
    }

    /// Replaces a master value, whatever its access level, or with no value only locks it. False if it is unknown.
    pub fn set_for_good(self, name: &[u8], value: Option<&[u8]>, lock: bool) -> bool {
        unsafe { ffi::shim_set_for_good(name.into(), value.map_or(Text::NONE, Text::from), lock) }
    }

    /// False if the setting is unknown.
    pub fn set_for_request(self, name: &[u8], value: &[u8], lock: bool) -> bool {
        unsafe { ffi::shim_set_for_request(name.into(), value.into(), lock) }
    }

    pub fn load_extension(self, file: &CStr) -> bool {
        unsafe { ffi::shim_load_extension(file.as_ptr()) }
    }

    pub fn disable_functions(self, names: &CStr) {
        unsafe { ffi::shim_disable_functions(names.as_ptr()) }
    }

    pub fn disable_class(self, name: &[u8]) {
        unsafe { ffi::shim_disable_class(name.into()) }
    }

    pub fn new_user_settings(self) -> UserSettings {
        UserSettings(unsafe { ffi::shim_new_user_settings() })
    }

    /// PHP's realpath cache answers this without a system call.
    pub fn resolves(self, path: &[u8]) -> bool {
        unsafe { ffi::shim_real_path(path.into()) }.get().is_some()
    }

    pub fn real_path(self, path: &[u8]) -> Option<PathBuf> {
        unsafe { ffi::shim_real_path(path.into()) }.get().map(|path| as_path(path).into())
    }

    pub fn doc_root(self) -> Option<Vec<u8>> {
        unsafe { ffi::shim_doc_root() }.get().map(<[u8]>::to_vec)
    }

    /// `post_max_size`, if it is set and PHP reads posts.
    pub fn form_limit(self) -> Option<u64> {
        Some(unsafe { ffi::shim_form_limit() }).filter(|&limit| limit > 0)
    }
}

impl Running<'_> {
    /// # Safety
    /// It must be true, as it is in a call from a script.
    pub unsafe fn assume() -> Self {
        Self(PhantomData)
    }
}

// As above.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Running<'_> {
    pub fn reply(self, status: i32, body: &str) {
        unsafe { ffi::shim_reply(status, body.into()) }
    }

    /// Opens the request's script, shows `before` its path, runs it, and gives its exit status.
    pub fn run_script(self, before: impl FnOnce(PathBuf)) -> io::Result<i32> {
        if let error @ 1.. = unsafe { ffi::shim_open_script() } {
            return Err(io::Error::from_raw_os_error(error));
        }
        before(as_path(unsafe { ffi::shim_script_name() }.or_empty()).into());
        Ok(unsafe { ffi::shim_execute() })
    }

    /// Readies the one PHP request of a resident or task script.
    pub fn begin_boot(self, loops: &Loops) {
        unsafe { (loops.begin_boot)() }
    }

    /// Ends the reply in which a resident script has died, before its other shutdown functions and destructors run.
    pub fn end_last_request(self, loops: &Loops) {
        unsafe { (loops.end_last_request)() }
    }

    pub fn auth_user(self) -> Vec<u8> {
        unsafe { ffi::shim_auth_user() }.or_empty().to_vec()
    }

    pub fn outcome(self) -> Outcome {
        unsafe { ffi::shim_outcome() }
    }

    pub fn last_error(self) -> Option<String> {
        unsafe { ffi::shim_last_error() }.lossy()
    }

    /// Whether a file has been compiled, and not found in opcache, since the last call.
    pub fn take_has_compiled(self) -> bool {
        unsafe { ffi::shim_take_has_compiled() }
    }

    /// Puts a file into opcache, unless the settings that shape its code have another digest by now.
    pub fn compile(self, file: &Path, settings: u64) {
        if let Ok(path) = CString::new(file.as_os_str().as_bytes()) {
            unsafe { ffi::shim_compile(path.as_ptr(), settings) }
        }
    }

    pub fn reset_opcache(self) {
        unsafe { ffi::shim_reset_opcache() }
    }

    pub fn opcache_state(self) -> Option<OpcacheState> {
        let mut state = OpcacheState::default();
        unsafe { ffi::shim_opcache_state(&mut state) }.then_some(state)
    }
}

/// The entries of `.user.ini` files.
pub struct UserSettings(*mut Table);

impl UserSettings {
    pub fn read(&mut self, directory: &CStr, filename: &CStr) {
        // SAFETY: the table is live, and was made with a token.
        unsafe { ffi::shim_read_user_settings(self.0, directory.as_ptr(), filename.as_ptr()) }
    }

    pub fn as_ptr(&self) -> *mut Table {
        self.0
    }
}

impl Drop for UserSettings {
    fn drop(&mut self) {
        // SAFETY: it came from `shim_new_user_settings`, and PHP copies what it takes from it.
        unsafe { ffi::shim_free_user_settings(self.0) }
    }
}
