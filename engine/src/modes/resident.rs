//! The `resident` and `task` kinds: one script boots once and then asks for its work.

use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fpm::sys;

use crate::engine::{Php, Running};
use crate::ffi::{self, Loops, Role};
use crate::hooks::opcache;
use crate::sapi::input;
use crate::session::{self, Session};
use crate::settings;

/// What Symfony Runtime and Laravel Octane look for in the environment of a resident script.
pub fn variables(script: &Path) -> Vec<(&'static str, &'static str)> {
    let octane = script.ends_with("frankenphp-worker.php").then_some(("LARAVEL_OCTANE", "1"));
    [("FRANKENPHP_WORKER", "1")].into_iter().chain(octane).collect()
}

pub fn serve(php: Php, script: &Path, role: Role) -> Result<(), String> {
    let loops = ffi::shim_loops.ok_or("this PHP is too old for resident and task scripts")?;
    php.set_for_good(b"ignore_user_abort", Some(b"1"), false);
    php.prepare_boot(loops);
    let boot = session::with(|session| {
        describe_boot(session, script, role);
        session.describe()
    });
    // SAFETY: it is the first request. It points into the session, which keeps it until the script asks for another.
    let ending = unsafe { php.run_request(&boot, |request| run(request, loops, script, role)) }?;
    session::with(|session| {
        session.flush_stray_output();
        if session.worker.has_booted() { Ok(()) } else { Err(format!("{} {ending}", script.display())) }
    })
}

/// Runs the script for as long as it lasts, and says how it ended, in case that was too early.
fn run(request: Running, loops: &Loops, script: &Path, role: Role) -> String {
    request.begin_boot(loops);
    opcache::report(request);
    let has_own_directory = session::with(|session| session.worker.pool.chdir.is_some());
    let enter = |_| _ = script.parent().filter(|_| !has_own_directory).map(std::env::set_current_dir);
    let status = match request.run_script(enter) {
        Ok(status) => status,
        Err(error) => return format!("cannot be opened: {}", sys::describe(&error)),
    };
    if status == 255 {
        session::report_lack_of_memory(request);
    }
    let cause = request.last_error().filter(|_| status == 255).map(|error| format!(": {error}"));
    session::with(|session| session.worker.exit_code = status as u8);
    request.end_last_request(loops);
    session::with(|session| session.worker.take_leave());
    let call = if role == Role::Task { "fpm_handle_task" } else { "fpm_handle_request" };
    format!("ended with status {status} before it called {call}(){}", cause.unwrap_or_default())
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
extern "C" fn rs_next_request() -> bool {
    session::with(|session| {
        session.flush_stray_output();
        session.next_request()
    })
}

#[unsafe(no_mangle)]
extern "C" fn rs_prepare_request(request: &mut MaybeUninit<ffi::Request>) {
    let php = session::with(|session| session.php);
    settings::apply_request(php);
    input::measure_post(php);
    session::with(|session| {
        let name = session.worker.exchange.params.get_c(b"SCRIPT_NAME").unwrap_or_default();
        session.uri.clear();
        session.uri.extend(name.to_bytes_with_nul());
        request.write(session.describe());
    });
}

/// # Safety
/// A PHP request must be running.
#[unsafe(no_mangle)]
unsafe extern "C" fn rs_request_started() -> bool {
    // SAFETY: the caller vouches for it.
    session::with(|session| session.started(unsafe { Running::assume() }))
}

/// # Safety
/// A PHP request must be running.
#[unsafe(no_mangle)]
unsafe extern "C" fn rs_request_done(is_last: bool) {
    // SAFETY: the caller vouches for it.
    session::take_stock(unsafe { Running::assume() });
    session::with(|session| {
        (session.in_request, session.executing) = (false, false);
        if is_last { session.worker.take_leave() } else { session.worker.finish_between_jobs() }
    });
}

/// The script asks for another request. If it will get none, the time for its exit runs from now.
#[unsafe(no_mangle)]
extern "C" fn rs_leave_if_due() {
    session::with(|session| {
        if session.worker.has_booted() && session.worker.is_leaving() {
            session.worker.take_leave();
        }
    });
}
