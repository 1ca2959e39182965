//! The `resident` and `task` kinds: one script boots once and then asks for its work.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fpm::sys::{self, process};

use crate::ffi::{self, Role};
use crate::session::{self, Session};
use crate::settings;

unsafe extern "C" {
    safe fn shim_prepare_boot();
}

pub fn serve(script: &Path, role: Role) -> Result<(), String> {
    ffi::shim_set_for_good("ignore_user_abort".into(), "1".into(), false);
    shim_prepare_boot();
    let request = session::with(|session| {
        describe_boot(session, script, role);
        session.describe(200)
    });
    // SAFETY: the request points into the session, which stays as it is until the script asks for a request.
    if !unsafe { ffi::shim_request_start(&request) } {
        return Err("PHP failed to start a request".into());
    }
    let failure = match ffi::shim_open_script() {
        0 => {
            if session::with(|session| session.worker.pool.chdir.is_none()) {
                let _ = script.parent().map(std::env::set_current_dir);
            }
            let status = ffi::shim_execute();
            let call = if role == Role::Task { "fpm_handle_task" } else { "fpm_handle_request" };
            let cause = ffi::shim_last_error().lossy().filter(|_| status == 255).map(|error| format!(": {error}"));
            format!("ended with status {status} before it called {call}(){}", cause.unwrap_or_default())
        }
        error => format!("cannot be opened: {}", sys::describe(&std::io::Error::from_raw_os_error(error))),
    };
    ffi::shim_request_end();
    session::with(|session| {
        session.flush_stray_output();
        if session.worker.has_booted() { Ok(()) } else { Err(format!("{} {failure}", script.display())) }
    })
}

/// The script boots as a GET request for itself, with the variables that Symfony Runtime and Laravel Octane look for.
fn describe_boot(session: &mut Session, script: &Path, role: Role) {
    let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
    let uri = [b"/", script.file_name().unwrap_or_default().as_bytes()].concat();
    let public = script.parent().unwrap_or(script);
    let mut params = vec![
        ("REQUEST_METHOD", b"GET".to_vec()),
        ("SCRIPT_FILENAME", bytes(script)),
        ("SCRIPT_NAME", uri.clone()),
        ("REQUEST_URI", uri.clone()),
        ("DOCUMENT_ROOT", bytes(public)),
    ];
    if role == Role::Resident {
        process::set_variable("FRANKENPHP_WORKER", "1");
        if script.ends_with("frankenphp-worker.php") {
            process::set_variable("LARAVEL_OCTANE", "1");
        }
        params.extend([
            ("APP_PUBLIC_PATH", bytes(public)),
            ("APP_BASE_PATH", bytes(public.parent().filter(|_| public.ends_with("public")).unwrap_or(public))),
            // pm.max_requests does this job.
            ("MAX_REQUESTS", i32::MAX.to_string().into_bytes()),
        ]);
    }
    for (name, value) in params.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()) {
        session.worker.exchange.params.set(name.as_bytes(), &value);
    }
    session.set_script(&bytes(script), Some(&uri));
}

#[unsafe(no_mangle)]
extern "C" fn rs_next_request(request: *mut ffi::Request) -> bool {
    session::with(|session| {
        session.flush_stray_output();
        session.worker.next_job()?;
        session.begin();
        session.uri.clear();
        session
            .uri
            .extend(session.worker.exchange.params.get_c(b"SCRIPT_NAME").unwrap_or_default().to_bytes_with_nul());
        // SAFETY: C passes room for one.
        unsafe { request.write(session.describe(200)) };
        Some(())
    })
    .is_some()
}

#[unsafe(no_mangle)]
extern "C" fn rs_apply_request_settings() {
    settings::apply_request();
}

#[unsafe(no_mangle)]
extern "C" fn rs_request_started() -> bool {
    session::with(|session| session.started())
}

#[unsafe(no_mangle)]
extern "C" fn rs_request_done() {
    session::take_stock();
    session::with(|session| {
        (session.in_request, session.executing) = (false, false);
        session.worker.finish_early();
    });
}
