//! The `php` kind: each request runs its own script in a fresh PHP request.

use std::fs::File;

use fpm::worker::script::{self, Rules, as_path};

use crate::ffi::{self, c_bytes};
use crate::session::{self, Session};
use crate::settings;

pub fn serve() -> Result<(), String> {
    let home = File::open(".").ok();
    while let Some(()) = session::with(|session| session.worker.next_job().map(|_| session.begin())) {
        serve_request(home.as_ref())?;
    }
    Ok(())
}

fn locate(session: &mut Session) {
    let options = ffi::options();
    let rules = Rules {
        fix_pathinfo: options.fix_pathinfo,
        discard_path: options.discard_path,
        doc_root: c_bytes(ffi::shim_doc_root()),
        decode_path: !options.script_path_encoded,
        decode_path_info: ffi::shim_version_id() >= 80300,
    };
    // PHP's realpath cache answers this without a system call, as it does for php-fpm.
    let exists = |path: &[u8]| ffi::shim_resolves(path.into());
    let script = script::locate(&mut session.worker.exchange.params, &rules, exists);
    session.worker.exchange.describe_uri(script.uri.as_deref().unwrap_or_default());
    session.set_script(&script.path, script.uri.as_deref());
}

fn refuse(status: i32, body: &str, complaint: &str) {
    session::report("WARNING", complaint.as_bytes());
    ffi::shim_reply(status, body.into());
}

/// `home` is the worker's own directory, which shutdown functions and the next request start in.
fn serve_request(home: Option<&File>) -> Result<(), String> {
    session::with(locate);
    settings::apply_request();
    let request = session::with(|session| session.describe(200));
    // SAFETY: the request points into the session, which stays as it is until `shim_request_end`.
    if !unsafe { ffi::shim_request_start(&request) } {
        return Err("PHP failed to start a request".into());
    }
    let (whole, extension_check) = session::with(|session| {
        (session.started(), script::check_extension(&session.worker.pool.limit_extensions, session.script()))
    });
    if !whole {
        refuse(400, "The request body is incomplete.\n", "The request body ended before its Content-Length");
    } else if request.method.is_null() {
        // php-fpm answers a request without a method with an empty page.
    } else if request.script.is_null() {
        refuse(404, "File not found.\n", "Primary script unknown");
    } else if let Err(complaint) = extension_check {
        refuse(403, "Access denied.\n", &complaint);
    } else {
        run_script(c_bytes(request.script).unwrap_or_default(), home);
    }
    session::with(|session| session.worker.mark_finishing());
    session::take_stock();
    ffi::shim_request_end();
    Ok(())
}

fn run_script(path: &[u8], home: Option<&File>) {
    let error = ffi::shim_open_script();
    if error != 0 {
        let reason = fpm::sys::strerror(error);
        let complaint = format!("Unable to open primary script: {} ({reason})", as_path(path).display());
        let (status, body) =
            if error == libc::EACCES { (403, "Access denied.\n") } else { (404, "No input file specified.\n") };
        return refuse(status, body, &complaint);
    }
    let opened = as_path(c_bytes(ffi::shim_script_name()).unwrap_or_default());
    let _ = opened.parent().map(std::env::set_current_dir);
    ffi::shim_execute();
    let _ = home.map(nix::unistd::fchdir);
}
