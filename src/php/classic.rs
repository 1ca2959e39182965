//! The `php` kind: each request runs its own script in a fresh PHP request.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fpm::worker::script::{self, Found, Rules};
use hashbrown::HashMap;

use crate::ffi::{self, c_bytes};
use crate::session::{self, Session};
use crate::settings;

/// Bounds the memory of [`Server::opened`].
const MAX_KNOWN_SCRIPTS: usize = 4096;

/// A file's device, inode and time of last change. Whether it can be opened depends on nothing else.
type FileState = (u64, u64, i64, i64);

struct Server {
    /// The worker's own directory, which shutdown functions and the next request start in.
    home: Option<File>,
    /// Scripts that have been opened before. Opcache has those, so they need not be opened for every request.
    opened: HashMap<Vec<u8>, FileState>,
}

pub fn serve() -> Result<(), String> {
    let mut server = Server { home: File::open(".").ok(), opened: HashMap::new() };
    while let Some(()) = session::with(|session| session.worker.next_job().map(|_| session.begin())) {
        server.serve_request()?;
    }
    Ok(())
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Finds the request's script, and gives its state if it is a regular file.
fn locate(session: &mut Session) -> Option<FileState> {
    let options = ffi::options();
    let rules = Rules {
        fix_pathinfo: options.fix_pathinfo,
        discard_path: options.discard_path,
        doc_root: c_bytes(ffi::shim_doc_root()),
        decode_path: !options.script_path_encoded,
        decode_path_info: ffi::shim_version_id() >= 80300,
    };
    let mut state = None;
    let script = script::locate(&mut session.worker.exchange.params, &rules, |path| {
        let file = as_path(path).metadata().ok();
        state = file
            .as_ref()
            .filter(|file| file.is_file())
            .map(|file| (file.dev(), file.ino(), file.ctime(), file.ctime_nsec()));
        if state.is_some() { Found::File } else { file.map_or(Found::Nothing, |_| Found::Other) }
    });
    session.worker.exchange.describe_uri(script.uri.as_deref().unwrap_or_default());
    session.set_script(&script.path, script.uri.as_deref());
    state
}

fn refuse(status: i32, body: &str, complaint: &str) {
    session::complain("WARNING", complaint);
    ffi::shim_reply(status, body.into());
}

impl Server {
    fn serve_request(&mut self) -> Result<(), String> {
        let state = session::with(locate);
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
            self.run_script(c_bytes(request.script).unwrap_or_default(), state);
        }
        session::with(|session| session.worker.mark_finishing());
        session::take_stock();
        ffi::shim_request_end();
        Ok(())
    }

    fn run_script(&mut self, path: &[u8], state: Option<FileState>) {
        let known = state.is_some() && self.opened.get(path) == state.as_ref();
        let error = ffi::shim_open_script(known && !ffi::shim_restricts_opening());
        if error != 0 {
            let reason = fpm::sys::strerror(error);
            let complaint = format!("Unable to open primary script: {} ({reason})", as_path(path).display());
            let (status, body) =
                if error == libc::EACCES { (403, "Access denied.\n") } else { (404, "No input file specified.\n") };
            return refuse(status, body, &complaint);
        }
        if let Some(state) = state.filter(|_| !known) {
            if self.opened.len() >= MAX_KNOWN_SCRIPTS {
                self.opened.clear();
            }
            self.opened.insert(path.into(), state);
        }
        let opened = as_path(c_bytes(ffi::shim_script_name()).unwrap_or_default());
        let _ = opened.parent().map(std::env::set_current_dir);
        ffi::shim_execute();
        let _ = self.home.as_ref().map(nix::unistd::fchdir);
    }
}
