//! Fills a new opcache with the files that the old one held, and runs none of them.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fpm::protocol::journal::{self, Batch};
use fpm::sys::time::Moment;

use crate::engine::{Php, Running};
use crate::session::{self, Session};

/// The old files may be those of a release that has been replaced, so half of the cache is left for others.
struct Share {
    least_free_bytes: u64,
    most_scripts: u64,
}

impl Share {
    fn of(php: Php) -> Self {
        let number = |name| php.setting(name).and_then(|value| value.parse::<u64>().ok()).unwrap_or(0);
        let megabytes = number("opcache.memory_consumption").saturating_sub(number("opcache.interned_strings_buffer"));
        Self { least_free_bytes: (megabytes << 20) / 2, most_scripts: number("opcache.max_accelerated_files") / 2 }
    }

    fn has_room(&self, request: Running) -> bool {
        request.opcache_state().is_some_and(|state| {
            let [_, free_bytes, _, scripts, ..] = state.figures;
            state.is_used && free_bytes >= self.least_free_bytes && scripts < self.most_scripts
        })
    }
}

pub fn run(php: Php, old_journal: &File, until: Moment) -> Result<(), String> {
    php.set_for_good(b"session.auto_start", Some(b"0"), true);
    let (share, mut tried, mut goes_on) = (Share::of(php), HashSet::new(), true);
    for mut batch in journal::read(old_journal) {
        if let Ok(real_script) = batch.script.canonicalize() {
            batch.follow(real_script);
        }
        session::with(|session| describe(session, &batch));
        for (file, settings) in std::mem::take(&mut batch.files) {
            goes_on &= Moment::now() < until;
            // Opening a FIFO would wait.
            if goes_on && tried.insert(file.clone()) && file.is_file() {
                goes_on = compile(php, &file, settings, &share)?;
            }
        }
        session::with(|session| {
            let journal = session.worker.journal.as_mut();
            journal.map(|journal| journal.write(0, || Some(Batch { is_carried: true, ..batch })))
        });
        if !goes_on {
            break;
        }
    }
    // Asking for work tells the master that this is done.
    session::with(|session| session.next_request());
    Ok(())
}

fn describe(session: &mut Session, batch: &Batch) {
    let params = &mut session.worker.exchange.params;
    params.clear();
    for (name, value) in [("DOCUMENT_ROOT", &batch.document_root), ("SERVER_NAME", &batch.server_name)] {
        if let Some(value) = value {
            params.set(name.as_bytes(), value.as_bytes());
        }
    }
    session.set_script(batch.script.as_os_str().as_bytes(), None);
}

/// Each file has a request of its own, or it would meet the functions and classes of another. Says whether there was room.
fn compile(php: Php, file: &Path, settings: u64, share: &Share) -> Result<bool, String> {
    let attempt = |request: Running| {
        let has_room = share.has_room(request);
        if has_room {
            request.compile(file, settings);
        }
        has_room
    };
    let request = session::with(|session| session.describe());
    // SAFETY: the last request has ended. This one points into the session, which keeps it until the next batch.
    unsafe { php.run_request(&request, attempt) }
}
