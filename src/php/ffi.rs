//! The C shim's functions and types, as `shim/shim.h` declares them.

use std::ffi::{CStr, c_char, c_int, c_void};

/// Bytes that belong to the other side, and last as long as its call or request.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Text {
    pub bytes: *const u8,
    pub length: usize,
}

impl Text {
    pub const NONE: Self = Self { bytes: std::ptr::null(), length: 0 };

    pub fn get(&self) -> Option<&[u8]> {
        // SAFETY: both sides make a `Text` only from bytes that outlive its use.
        (!self.bytes.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.bytes, self.length) })
    }

    pub fn or_empty(&self) -> &[u8] {
        self.get().unwrap_or_default()
    }

    pub fn lossy(&self) -> Option<String> {
        self.get().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

impl<T: AsRef<[u8]> + ?Sized> From<&T> for Text {
    fn from(bytes: &T) -> Self {
        Self { bytes: bytes.as_ref().as_ptr(), length: bytes.as_ref().len() }
    }
}

pub fn pointer(text: Option<&CStr>) -> *const c_char {
    text.map_or(std::ptr::null(), CStr::as_ptr)
}

/// Reads a C string that PHP owns and does not change before the caller is done with it.
pub fn c_bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the shim gives only null or a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

#[repr(C)]
pub struct Start {
    pub ini_path: *const c_char,
    pub ini_entries: *const c_char,
    pub executable: *const c_char,
    pub no_ini: bool,
    pub extended_info: bool,
    pub prints: bool,
    pub without_pcntl: bool,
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

pub fn options() -> Options {
    // SAFETY: only the main thread reads or writes them.
    unsafe { shim_options }
}

#[repr(C)]
pub struct Outcome {
    pub user: Text,
    pub memory: u64,
    pub status: c_int,
}

#[repr(C)]
pub struct Field {
    pub name: Text,
    pub text: Text,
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
    pub function: Text,
    pub file: Text,
    pub line: u32,
}

/// PHP's `HashTable`.
#[repr(C)]
pub struct Table(c_void);

/// What `rs_setting` is given as its context: a name, its value, and whether it is a plain entry.
pub type Visitor<'a> = &'a mut dyn FnMut(&[u8], Option<&[u8]>, bool);

// Those marked safe need only what their callers in this binary always have: a started PHP, on the main thread.
unsafe extern "C" {
    static mut shim_options: Options;

    pub fn shim_startup(start: &Start) -> bool;
    pub safe fn shim_become_worker(role: Role);
    pub safe fn shim_shutdown();
    pub safe fn shim_version_id() -> u32;
    pub safe fn shim_ini_directory() -> *const c_char;
    pub safe fn shim_zend_version_text() -> *const c_char;
    pub fn shim_list_modules(visitor: *mut c_void);
    pub safe fn shim_print_info() -> bool;

    pub fn shim_parse_settings(source: *const c_char, visitor: *mut c_void) -> bool;
    pub safe fn shim_has_constant(name: Text) -> bool;
    pub safe fn shim_php_ini_value(name: Text) -> Text;
    pub safe fn shim_setting(name: Text) -> Text;
    pub safe fn shim_set_for_good(name: Text, value: Text, lock: bool) -> bool;
    pub safe fn shim_set_for_request(name: Text, value: Text, lock: bool) -> bool;
    pub fn shim_load_extension(file: *const c_char) -> bool;
    pub fn shim_disable_functions(names: *const c_char);
    pub safe fn shim_disable_class(name: Text);
    pub safe fn shim_new_user_settings() -> *mut Table;
    pub fn shim_free_user_settings(table: *mut Table);
    pub fn shim_read_user_settings(table: *mut Table, directory: *const c_char, filename: *const c_char);

    pub fn shim_request_start(request: &Request) -> bool;
    pub safe fn shim_reply(status: c_int, body: Text);
    pub safe fn shim_resolves(path: Text) -> bool;
    pub safe fn shim_doc_root() -> *const c_char;
    pub safe fn shim_open_script() -> c_int;
    pub safe fn shim_script_name() -> *const c_char;
    pub safe fn shim_execute() -> c_int;
    pub safe fn shim_outcome() -> Outcome;
    pub safe fn shim_last_error() -> Text;
    pub safe fn shim_request_end();
    pub safe fn shim_opcache_use(figures: &mut [u64; 6]) -> bool;

    pub safe fn shim_innermost_frame() -> usize;
    pub safe fn shim_read_frame(address: usize, frame: &mut Frame) -> bool;
}
