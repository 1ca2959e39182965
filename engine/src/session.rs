//! The state that PHP's callbacks share with the loop that called PHP.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::ffi::CString;
use std::fs::File;
use std::io::Write;

use fpm::config::Level;
use fpm::log::line::Splitter;
use fpm::worker::Worker;

use crate::engine::{Php, Running};
use crate::ffi::{self, Role, pointer};
use crate::hooks::opcache::{self, Sampler};
use crate::sapi::headers::Headers;
use crate::sapi::status::StatusFields;
use crate::sapi::tasks::Mailbox;
use crate::sapi::user_ini::UserIni;

/// php-fpm's default `log_limit`, which also bounds a message on FCGI_STDERR.
const MESSAGE_LIMIT: usize = 1024;

pub struct Session<'a> {
    pub php: Php,
    pub worker: &'a mut Worker,
    pub role: Role,
    /// Whether output belongs to a request. A resident script's other output goes to the log.
    pub in_request: bool,
    /// Whether the script has begun and may yet take a body that is cut short for whole.
    pub executing: bool,
    /// These two end with NUL, and are empty for none.
    pub script: Vec<u8>,
    pub uri: Vec<u8>,
    /// Text that has been lent to C.
    pub scratch: Vec<u8>,
    pub body_file: Option<File>,
    /// What has come of a post without a length, if that is more than PHP takes.
    pub least_length: Option<u64>,
    pub headers: Headers,
    pub stray_output: Splitter,
    pub user_ini: UserIni,
    pub status: StatusFields,
    pub mailbox: Mailbox,
    pub opcache: Sampler,
    has_logged: bool,
}

thread_local! {
    static CURRENT: Cell<*const RefCell<Session<'static>>> = const { Cell::new(std::ptr::null()) };
}

/// Makes `worker` reachable from PHP's callbacks while `body` runs.
pub fn lend<T>(php: Php, worker: &mut Worker, role: Role, body: impl FnOnce() -> T) -> T {
    let session = RefCell::new(Session {
        php,
        worker,
        role,
        in_request: false,
        executing: false,
        script: Vec::new(),
        uri: Vec::new(),
        scratch: Vec::new(),
        body_file: None,
        least_length: None,
        headers: Headers::default(),
        stray_output: Splitter::default(),
        user_ini: UserIni::default(),
        status: StatusFields::default(),
        mailbox: Mailbox::default(),
        opcache: Sampler::default(),
        has_logged: false,
    });
    CURRENT.set((&raw const session).cast());
    let result = body();
    CURRENT.set(std::ptr::null());
    result
}

/// `None` in a manager, which runs PHP only to start it and to preload. It panics if `access` gets PHP to call back.
pub fn try_with<T>(access: impl FnOnce(&mut Session) -> T) -> Option<T> {
    // SAFETY: `lend` clears the pointer before the session goes, and no borrow outlives this call.
    let session = unsafe { CURRENT.get().as_ref() }?;
    Some(access(&mut session.borrow_mut()))
}

pub fn with<T>(access: impl FnOnce(&mut Session) -> T) -> T {
    try_with(access).expect("only a worker serves requests")
}

/// Sends a message where php-fpm does: to the web server, and to the worker's own stderr.
pub fn report(level: &str, text: &[u8]) {
    let to_stderr = try_with(|session| {
        let is_warming_up = session.worker.is_warming_up();
        if is_warming_up {
            session.worker.note_for_warmup(&String::from_utf8_lossy(text));
        }
        let has_no_reader = !session.worker.exchange.is_replying() && (session.role != Role::Classic || is_warming_up);
        if has_no_reader && !session.worker.pool.output.catch {
            session.worker.log(Level::Warning, String::from_utf8_lossy(text).into_owned());
            return false;
        }
        if session.php.options().logging {
            session.send_error(text);
        }
        session.worker.pool.output.catch
    });
    let prefix = if to_stderr.is_some() { format!("{level}: ") } else { String::new() };
    if to_stderr != Some(false) {
        let limit = try_with(|session| session.worker.log_limit).flatten().unwrap_or(usize::MAX);
        let _ = std::io::stderr().write_all(&[prefix.as_bytes(), &cut(text, limit), b"\n"].concat());
    }
}

/// php-fpm cuts a message as it stands in its own log line: after `NOTICE: `, and with a newline.
fn cut(text: &[u8], limit: usize) -> Cow<'_, [u8]> {
    let room = limit.saturating_sub("NOTICE: \n".len());
    if text.len() <= room { text.into() } else { [&text[..room - 3], b"..."].concat().into() }
}

fn c_text(text: &[u8]) -> *const std::ffi::c_char {
    if text.is_empty() { std::ptr::null() } else { text.as_ptr().cast() }
}

impl Session<'_> {
    fn send_error(&mut self, text: &[u8]) {
        let (exchange, limit) = (&mut self.worker.exchange, self.worker.log_limit.unwrap_or(MESSAGE_LIMIT));
        if std::mem::replace(&mut self.has_logged, true) && self.php.behaviours().separates_messages {
            exchange.write_error(b"; ");
        }
        exchange.write_error(&cut(text, limit));
    }

    /// Waits for the worker's next request, and says whether there is one.
    pub fn next_request(&mut self) -> bool {
        self.in_request = self.worker.next_job().is_some();
        (self.executing, self.has_logged, self.body_file, self.least_length) = (false, false, None, None);
        self.in_request
    }

    pub fn set_script(&mut self, script: &[u8], uri: Option<&[u8]>) {
        for (stored, text) in
            [(&mut self.script, Some(script).filter(|script| !script.is_empty())), (&mut self.uri, uri)]
        {
            stored.clear();
            if let Some(text) = text {
                stored.extend_from_slice(text);
                stored.push(0);
            }
        }
    }

    pub fn script(&self) -> &[u8] {
        self.script.strip_suffix(&[0]).unwrap_or_default()
    }

    /// The request as PHP wants it. It points into the params, which must not change until it ends.
    pub fn describe(&self) -> ffi::Request {
        let params = &self.worker.exchange.params;
        let param = |name: &[u8]| pointer(params.get_c(name));
        ffi::Request {
            method: param(b"REQUEST_METHOD"),
            query: param(b"QUERY_STRING"),
            content_type: params.get_c(b"CONTENT_TYPE").unwrap_or_default().as_ptr(),
            script: c_text(&self.script),
            uri: c_text(&self.uri),
            authorization: param(b"HTTP_AUTHORIZATION"),
            cookies: param(b"HTTP_COOKIE"),
            content_length: self.content_length(),
            status: 200,
        }
    }

    /// PHP has read the form and the credentials. Says whether the script may run.
    pub fn started(&mut self, request: Running) -> bool {
        self.worker.exchange.describe(self.script(), &request.auth_user());
        self.executing = !self.worker.exchange.is_cut_short();
        self.executing
    }

    pub fn lend_c_string(&mut self, text: impl Into<Vec<u8>>) -> *const std::ffi::c_char {
        self.scratch = CString::new(text).unwrap_or_default().into_bytes_with_nul();
        self.scratch.as_ptr().cast()
    }
}

/// Notes what the script used, while PHP still knows.
pub fn take_stock(request: Running) {
    let outcome = request.outcome();
    with(|session| {
        let exchange = &mut session.worker.exchange;
        (exchange.memory, exchange.status) = (outcome.memory, outcome.status.try_into().ok());
        session.worker.exit_code = outcome.exit_status as u8;
        if outcome.has_used_signals {
            session.worker.suspect_subprocesses();
        }
    });
    // With `error_log` set, it has gone to that file alone.
    if let Some(error) = with(|session| session.worker.is_warming_up()).then(|| request.last_error()).flatten() {
        with(|session| session.worker.note_for_warmup(&error));
    }
    opcache::report(request);
}

/// For a script whose fatal error takes its worker with it. PHP itself may have told only the web server.
pub fn report_lack_of_memory(request: Running) {
    let is_of_memory = |error: &String| error.starts_with("Allowed memory size") || error.starts_with("Out of memory");
    if let Some(error) = request.last_error().filter(is_of_memory) {
        with(|session| session.worker.log(Level::Warning, format!("ran out of memory, and is replaced: {error}")));
    }
}
