//! The C shim's functions and types, as `shim.h` declares them. [`crate::engine`] makes the functions safe.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;

/// An address and a length, with no promise of what is there. The null address stands for no text.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawText {
    pub bytes: *const u8,
    pub length: usize,
}

impl RawText {
    pub const NONE: Self = Self { bytes: std::ptr::null(), length: 0 };

    /// For C to read after the call has returned, which it must do before the bytes change.
    pub fn lend(bytes: &[u8]) -> Self {
        Self { bytes: bytes.as_ptr(), length: bytes.len() }
    }
}

/// Borrowed bytes, or none.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text<'a>(RawText, PhantomData<&'a [u8]>);

impl<'a> Text<'a> {
    pub const NONE: Self = Self(RawText::NONE, PhantomData);

    pub fn get(self) -> Option<&'a [u8]> {
        // SAFETY: a `Text` is made only of bytes that last for its lifetime.
        (!self.0.bytes.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.0.bytes, self.0.length) })
    }

    pub fn or_empty(self) -> &'a [u8] {
        self.get().unwrap_or_default()
    }

    pub fn lossy(self) -> Option<String> {
        self.get().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Text<'a> {
    fn from(bytes: &'a T) -> Self {
        Self(RawText::lend(bytes.as_ref()), PhantomData)
    }
}

/// Room that C lends for Rust to fill.
#[repr(C)]
pub struct Room<'a> {
    bytes: *mut u8,
    length: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Room<'a> {
    pub fn bytes(self) -> &'a mut [u8] {
        // SAFETY: only C makes a `Room`, of a buffer that nothing else uses during the call.
        unsafe { std::slice::from_raw_parts_mut(self.bytes, self.length) }
    }
}

pub fn pointer(text: Option<&CStr>) -> *const c_char {
    text.map_or(std::ptr::null(), CStr::as_ptr)
}

#[repr(C)]
pub struct Start {
    pub ini_path: *const c_char,
    pub ini_entries: *const c_char,
    pub executable: *const c_char,
    pub no_ini: bool,
    pub extended_info: bool,
    pub prints: bool,
}

#[repr(C)]
pub struct Request {
    pub method: *const c_char,
    pub query: *const c_char,
    pub content_type: *const c_char,
    pub script: *const c_char,
    pub uri: *const c_char,
    pub authorization: *const c_char,
    pub cookies: *const c_char,
    pub content_length: i64,
    pub status: c_int,
}

/// The first fields of `struct options`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Options {
    pub rfc2616_headers: bool,
    pub nph: bool,
    pub fix_pathinfo: bool,
    pub discard_path: bool,
    pub logging: bool,
    pub script_path_encoded: bool,
}

/// What php-fpm does in the running release. See `versions.h`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Behaviours {
    pub matches_decoded_path_info: bool,
    pub decodes_path_info: bool,
    pub separates_messages: bool,
}

/// The steps around a resident or task script. The first needs a started PHP, and the others a running request.
#[repr(C)]
pub struct Loops {
    pub prepare_boot: unsafe extern "C" fn(),
    pub begin_boot: unsafe extern "C" fn(),
    pub end_last_request: unsafe extern "C" fn(),
}

#[repr(C)]
pub struct Outcome {
    pub memory: u64,
    pub status: c_int,
    pub exit_status: c_int,
    pub has_used_signals: bool,
}

#[repr(C)]
#[derive(Default)]
pub struct OpcacheState {
    pub figures: [u64; 6],
    pub restarts: u64,
    pub restart_is_pending: bool,
    /// Whether this request takes its code from the cache.
    pub is_used: bool,
    pub is_full: bool,
}

#[repr(C)]
pub struct Field {
    pub name: RawText,
    pub text: RawText,
    pub integer: i64,
    pub real: f64,
    pub kind: FieldKind,
}

#[repr(C)]
pub enum FieldKind {
    Integer,
    Real,
    Text,
    Processes,
    Process,
}

#[repr(C)]
pub enum Written {
    Yes,
    PeerGone,
}

impl From<bool> for Written {
    fn from(written: bool) -> Self {
        if written { Self::Yes } else { Self::PeerGone }
    }
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Classic,
    Resident,
    Task,
}

#[repr(C)]
pub struct Frame {
    pub caller: usize,
    pub class: RawText,
    pub function: RawText,
    pub file: RawText,
    pub line: u32,
}

/// PHP's `HashTable`.
#[repr(C)]
pub struct Table(c_void);

/// Is shown a name, its value, and whether it is a plain entry.
type Visit<'a> = dyn FnMut(&[u8], Option<&[u8]>, bool) + 'a;

/// C passes its address on to `rs_visit`.
pub struct Visitor<'a>(pub &'a mut Visit<'a>);

#[unsafe(no_mangle)]
extern "C" fn rs_visit(visitor: &mut Visitor, name: Text, value: Text, is_plain: bool) {
    visitor.0(name.or_empty(), value.get(), is_plain);
}

// These may be called at any time, from any thread.
unsafe extern "C" {
    /// `None` in a PHP that cannot run such scripts.
    pub safe static shim_loops: Option<&'static Loops>;

    pub safe fn shim_keep_usage_lock(keeps: bool);
    pub safe fn shim_drop_usage_lock();
    pub safe fn shim_innermost_frame() -> usize;
    pub safe fn shim_read_frame(address: usize, frame: &mut Frame) -> bool;
}

// These need the main thread and, but for the first, a started PHP. Text that they give lasts until the next call.
unsafe extern "C" {
    pub static mut shim_options: Options;
    pub static mut shim_behaviours: Behaviours;

    pub fn shim_startup(start: &Start) -> bool;
    pub fn shim_become_worker(role: Role);
    pub fn shim_shutdown();
    pub fn shim_version_id() -> u32;
    pub fn shim_zend_version_text<'a>() -> Text<'a>;
    pub fn shim_list_modules(visitor: *mut c_void);
    pub fn shim_print_info() -> bool;

    pub fn shim_parse_settings(source: *const c_char, visitor: *mut c_void) -> bool;
    pub fn shim_has_constant(name: Text) -> bool;
    pub fn shim_php_ini_value<'a>(name: Text) -> Text<'a>;
    pub fn shim_set_php_ini_value(name: Text, value: Text);
    pub fn shim_setting<'a>(name: Text) -> Text<'a>;
    pub fn shim_set_for_good(name: Text, value: Text, lock: bool) -> bool;
    pub fn shim_set_for_request(name: Text, value: Text, lock: bool) -> bool;
    pub fn shim_load_extension(file: *const c_char) -> bool;
    pub fn shim_disable_functions(names: *const c_char);
    pub fn shim_disable_class(name: Text);
    pub fn shim_new_user_settings() -> *mut Table;
    pub fn shim_free_user_settings(table: *mut Table);
    pub fn shim_read_user_settings(table: *mut Table, directory: *const c_char, filename: *const c_char);

    pub fn shim_real_path<'a>(path: Text) -> Text<'a>;
    pub fn shim_doc_root<'a>() -> Text<'a>;
    pub fn shim_form_limit() -> u64;
    pub fn shim_exit_status() -> c_int;
    pub fn shim_request_start(request: &Request) -> bool;
}

// These need a running request as well.
unsafe extern "C" {
    pub fn shim_reply(status: c_int, body: Text);
    pub fn shim_open_script() -> c_int;
    /// Needs an open script.
    pub fn shim_script_name<'a>() -> Text<'a>;
    /// Needs an open script, and closes it.
    pub fn shim_execute() -> c_int;
    pub fn shim_auth_user<'a>() -> Text<'a>;
    pub fn shim_outcome() -> Outcome;
    pub fn shim_last_error<'a>() -> Text<'a>;
    pub fn shim_take_has_compiled() -> bool;
    pub fn shim_opcache_state(state: &mut OpcacheState) -> bool;
    pub fn shim_reset_opcache();
    pub fn shim_compile(path: *const c_char, settings: u64);
    pub fn shim_request_end();
}
