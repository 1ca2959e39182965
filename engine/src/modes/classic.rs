//! The `php` kind: each request runs its own script in a fresh PHP request.

use std::fs::File;

use fpm::sys;
use fpm::worker::script::{self, Rules};

use crate::engine::{Php, Running};
use crate::sapi::input;
use crate::session::{self, Session};
use crate::{ffi, settings};

pub fn serve(php: Php) -> Result<(), String> {
    let home = File::open(".").ok();
    while session::with(|session| session.next_request()) {
        session::with(locate);
        session::with(keep_usage_lock_if_busy);
        settings::apply_request(php);
        input::measure_post(php);
        let request = session::with(|session| session.describe());
        // SAFETY: the last request has ended. This one points into the session, which keeps it until the next.
        unsafe { php.run_request(&request, |running| respond(running, home.as_ref())) }?;
        // A shutdown function or a destructor can have changed it.
        session::with(|session| session.worker.exit_code = php.exit_status() as u8);
    }
    Ok(())
}

/// See `shim/usage_lock.c`.
fn keep_usage_lock_if_busy(session: &mut Session) {
    let is_busy = session.worker.is_back_to_back();
    ffi::shim_keep_usage_lock(is_busy);
    if is_busy {
        session.worker.before_sleep = Some(|| ffi::shim_drop_usage_lock());
    }
}

fn locate(session: &mut Session) {
    let php = session.php;
    let (options, behaviours, doc_root) = (php.options(), php.behaviours(), php.doc_root());
    let rules = Rules {
        fix_pathinfo: options.fix_pathinfo,
        discard_path: options.discard_path,
        doc_root: doc_root.as_deref(),
        decode_path: !options.script_path_encoded,
        match_decoded_path_info: behaviours.matches_decoded_path_info,
        decode_path_info: behaviours.decodes_path_info,
    };
    let script = script::locate(&mut session.worker.exchange.params, &rules, |path| php.resolves(path));
    session.worker.exchange.describe_uri(script.uri.as_deref().unwrap_or_default());
    session.set_script(&script.path, script.uri.as_deref());
}

/// A reply that is given in the script's place.
struct Refusal {
    status: i32,
    body: &'static str,
    complaint: String,
}

/// `home` is the worker's own directory, which shutdown functions and the next request start in.
fn respond(request: Running, home: Option<&File>) {
    let outcome = match session::with(|session| admit(session, request)) {
        Ok(true) => run_script(request, home),
        other => other.map(drop),
    };
    if let Err(Refusal { status, body, complaint }) = outcome {
        session::report("WARNING", complaint.as_bytes());
        session::with(|session| session.worker.note_refusal());
        request.reply(status, body);
    }
    session::with(|session| session.worker.mark_finishing());
    session::take_stock(request);
}

/// Whether the script is to run. php-fpm answers a request without a method with an empty page.
fn admit(session: &mut Session, request: Running) -> Result<bool, Refusal> {
    if !session.started(request) {
        let complaint = "The request body is incomplete".into();
        return Err(Refusal { status: 400, body: "The request body is incomplete.\n", complaint });
    }
    if session.worker.exchange.params.get(b"REQUEST_METHOD").is_none() {
        return Ok(false);
    }
    if session.script().is_empty() {
        return Err(Refusal { status: 404, body: "File not found.\n", complaint: "Primary script unknown".into() });
    }
    script::check_extension(&session.worker.pool.limit_extensions, session.script()).map_err(|complaint| Refusal {
        status: 403,
        body: "Access denied.\n",
        complaint,
    })?;
    Ok(true)
}

fn run_script(request: Running, home: Option<&File>) -> Result<(), Refusal> {
    let Err(error) = request.run_script(|path| _ = path.parent().map(std::env::set_current_dir)) else {
        let _ = home.map(nix::unistd::fchdir);
        return Ok(());
    };
    let path = session::with(|session| String::from_utf8_lossy(session.script()).into_owned());
    let complaint =
        format!("Unable to open primary script: {path} ({})", sys::strerror(error.raw_os_error().unwrap_or(0)));
    Err(match error.raw_os_error() {
        Some(libc::EACCES) => Refusal { status: 403, body: "Access denied.\n", complaint },
        _ => Refusal { status: 404, body: "No input file specified.\n", complaint },
    })
}
