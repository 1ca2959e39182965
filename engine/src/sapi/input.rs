//! What PHP reads of a request: its params and its body.

use std::ffi::{OsStr, c_char};
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use fpm::fastcgi::BodyLength;
use fpm::sys;

use crate::engine::Php;
use crate::ffi::{RawText, Room, Text, pointer};
use crate::session::{self, Session, try_with};

/// Room for a `CONTENT_LENGTH` param.
const LENGTH_PARAM: usize = 64;

/// PHP checks `post_max_size` against the length that it is told, so a post that came without one is measured first.
pub fn measure_post(php: Php) {
    let needs_length = session::with(|session| {
        let exchange = &session.worker.exchange;
        exchange.coming_body() == Some(BodyLength::Unknown) && exchange.params.get(b"REQUEST_METHOD") == Some(b"POST")
    });
    if let Some(limit) = php.form_limit().filter(|_| needs_length) {
        measure(php, limit);
        session::with(|session| session.worker.exchange.params.reserve(LENGTH_PARAM));
    }
}

fn measure(php: Php, limit: u64) {
    let setting = |name| php.setting(name).map(PathBuf::from).filter(|directory| directory.is_dir());
    let directory = setting("upload_tmp_dir").or_else(|| setting("sys_temp_dir")).unwrap_or_else(std::env::temp_dir);
    match session::with(|session| session.worker.exchange.measure_body(limit, &directory)) {
        Ok(length) => session::with(|session| session.note_length(length, length > limit)),
        Err(error) => {
            let text = format!("Unable to keep the request body in {}: {}", directory.display(), sys::describe(&error));
            session::report("ERROR", text.as_bytes());
        }
    }
}

/// `.user.ini` may have raised the limit since the post was measured. Gives the length that PHP is to go by.
#[unsafe(no_mangle)]
extern "C" fn rs_measure_further() -> i64 {
    let (php, is_over_limit) = session::with(|session| (session.php, session.least_length.is_some()));
    if is_over_limit {
        measure(php, php.form_limit().unwrap_or(u64::MAX));
    }
    session::with(|session| session.content_length())
}

impl Session<'_> {
    /// A script that reads the body itself would take a length that is too low for the truth. PHP refuses such a form
    /// though, and applications tell that from its length.
    fn note_length(&mut self, length: u64, is_over_limit: bool) {
        let exchange = &mut self.worker.exchange;
        let kind = exchange.params.get(b"CONTENT_TYPE").unwrap_or_default().to_ascii_lowercase();
        let is_form =
            kind.starts_with(b"multipart/form-data") || kind.starts_with(b"application/x-www-form-urlencoded");
        if is_form || !is_over_limit {
            exchange.set_length(length);
        }
        self.least_length = is_over_limit.then_some(length);
    }

    pub fn content_length(&self) -> i64 {
        self.least_length.unwrap_or_else(|| self.worker.exchange.params.content_length()) as i64
    }

    /// nginx can pass the body as a file that it has written.
    fn read_body(&mut self, buffer: &mut [u8]) -> Result<usize, String> {
        let exchange = &mut self.worker.exchange;
        let Some(path) = exchange.params.get(b"REQUEST_BODY_FILE").filter(|path| !path.is_empty()) else {
            return Ok(exchange.read_body(buffer));
        };
        let path = OsStr::from_bytes(path);
        let mut read = || {
            let file = match &mut self.body_file {
                Some(file) => file,
                none => none.insert(File::open(path)?),
            };
            io::copy(&mut file.take(buffer.len() as u64), &mut &mut *buffer)
        };
        let failure = |error| format!("REQUEST_BODY_FILE: cannot read '{}': {}", path.display(), sys::describe(&error));
        read().map(|count| count as usize).map_err(failure)
    }
}

/// Sets `cut_short` once, and only under a running script. Before that, the script is not started at all.
#[unsafe(no_mangle)]
extern "C" fn rs_read_body(room: Room, cut_short: &mut bool) -> usize {
    let read = try_with(|session| {
        let read = if session.in_request { session.read_body(room.bytes()) } else { Ok(0) };
        if read.is_err() {
            session.worker.exchange.give_up_body(true);
        }
        *cut_short = session.worker.exchange.is_cut_short() && std::mem::take(&mut session.executing);
        read
    });
    read.unwrap_or(Ok(0)).unwrap_or_else(|failure| {
        session::report("ERROR", failure.as_bytes());
        0
    })
}

#[unsafe(no_mangle)]
extern "C" fn rs_param(name: Text) -> *const c_char {
    try_with(|session| pointer(session.worker.exchange.params.get_c(name.or_empty()))).unwrap_or(std::ptr::null())
}

#[unsafe(no_mangle)]
extern "C" fn rs_param_count() -> usize {
    try_with(|session| session.worker.exchange.params.count()).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn rs_param_at(index: usize, name: &mut MaybeUninit<RawText>, value: &mut MaybeUninit<RawText>) -> bool {
    session::with(|session| {
        let Some(param) = session.worker.exchange.params.at(index) else { return false };
        name.write(RawText::lend(param.0));
        value.write(RawText::lend(param.1));
        true
    })
}

#[unsafe(no_mangle)]
extern "C" fn rs_php_self() -> RawText {
    let join = |session: &mut Session| {
        let path_info = session.worker.exchange.params.get(b"PATH_INFO").filter(|_| session.php.options().fix_pathinfo);
        let uri = session.uri.strip_suffix(&[0]).unwrap_or_default();
        session.scratch.clear();
        [uri, path_info.unwrap_or_default(), &[0]].iter().for_each(|part| session.scratch.extend_from_slice(part));
        RawText::lend(&session.scratch[..session.scratch.len() - 1])
    };
    try_with(join).unwrap_or(RawText::lend(c"".to_bytes()))
}

#[unsafe(no_mangle)]
extern "C" fn rs_host() -> *const c_char {
    let lowercase = |session: &mut Session| {
        let host = session.worker.exchange.params.get(b"SERVER_NAME")?.to_ascii_lowercase();
        Some(session.lend_c_string(host))
    };
    try_with(lowercase).flatten().unwrap_or(std::ptr::null())
}
