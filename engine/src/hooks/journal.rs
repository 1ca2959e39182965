//! Writes down which files a worker puts into opcache.

use std::path::PathBuf;

use fpm::protocol::journal::Batch;
use fpm::worker::script::as_path;

use crate::ffi::{OpcacheState, Text};
use crate::session::{self, Session};

#[unsafe(no_mangle)]
extern "C" fn rs_note_compiled(file: Text, settings: u64) {
    session::try_with(|session| {
        session.worker.journal.as_mut().map(|journal| journal.note(as_path(file.or_empty()), settings))
    });
}

/// `cache` is `None` if opcache gives no figures.
pub fn write(session: &mut Session, cache: Option<&OpcacheState>) {
    let Some(mut journal) = session.worker.journal.take() else { return };
    match cache.filter(|cache| cache.is_used && !cache.restart_is_pending) {
        Some(cache) => journal.write(cache.restarts, || describe(session)),
        None => journal.forget_notes(),
    }
    session.worker.journal = Some(journal);
}

fn describe(session: &Session) -> Option<Batch> {
    let param = |name| Some(String::from_utf8_lossy(session.worker.exchange.params.get(name)?).into_owned());
    let script = PathBuf::from(as_path(session.script()));
    Some(Batch {
        // PHP may still remember where a link led before it was switched, and has then compiled the files there.
        real_script: session.php.real_path(session.script())?,
        script,
        document_root: param(b"DOCUMENT_ROOT"),
        server_name: param(b"SERVER_NAME"),
        ..Batch::default()
    })
}
