//! The requests for `warmup.urls`. A worker makes them up before it takes any other, and their replies go nowhere.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Worker;
use super::record::status_in;
use crate::config::{Level, WarmupUrl};
use crate::fastcgi::Params;
use crate::sys::process;

/// PHP's exit status after a fatal error, which with `display_errors` comes with a 200.
const FATAL_ERROR: u8 = 255;
const MOST_MESSAGES: usize = 20;

#[derive(Default)]
pub(super) struct Warmup {
    /// The next is last.
    ahead: Vec<WarmupUrl>,
    running: Option<WarmupUrl>,
    logged: Vec<String>,
    /// fpm has answered in the script's place, with a status that no test of the status would notice.
    is_refused: bool,
    /// Once a generation has passed, a failure is likelier a database's than the code's, and the worker serves anyway.
    must_pass: bool,
}

impl Warmup {
    pub fn new(urls: &[WarmupUrl], must_pass: bool) -> Self {
        Self { ahead: urls.iter().rev().cloned().collect(), must_pass, ..Self::default() }
    }
}

impl Worker {
    pub fn is_warming_up(&self) -> bool {
        self.warmup.running.is_some()
    }

    /// Keeps a message of PHP's to explain a failure with, unless it repeats a part of another.
    pub fn note_for_warmup(&mut self, message: &str) {
        let logged = &mut self.warmup.logged;
        if logged.len() < MOST_MESSAGES && !logged.iter().any(|earlier| earlier.contains(message)) {
            logged.push(message.into());
        }
    }

    pub fn note_refusal(&mut self) {
        self.warmup.is_refused = self.is_warming_up();
    }

    /// Judges the last such request, and sets up the next if there is one.
    pub(super) fn next_warmup_request(&mut self) -> bool {
        let status = status_in(self.exchange.headers()).or(self.exchange.status).unwrap_or(200);
        if status >= 500 || std::mem::take(&mut self.warmup.is_refused) {
            self.fail_warmup(&format!("was answered with {status}"), self.warmup.must_pass);
        } else if self.exit_code == FATAL_ERROR {
            self.fail_warmup(&format!("was answered with {status} and a fatal error"), self.warmup.must_pass);
        }
        self.warmup.logged.clear();
        self.warmup.running = self.warmup.ahead.pop();
        let Some(url) = &self.warmup.running else { return false };
        self.exchange.clear_request();
        describe(url, &self.pool.warmup.script, &mut self.exchange.params);
        true
    }

    /// A resident script is ending. It can serve no request if that has happened in its warm-up.
    pub(super) fn abort_warmup(&mut self) {
        self.fail_warmup(
            &format!("was answered with {}, and the script ended", self.exchange.status.unwrap_or(500)),
            true,
        );
    }

    fn fail_warmup(&mut self, how: &str, is_the_end: bool) {
        let Some(url) = self.warmup.running.take() else { return };
        let logged: String =
            self.warmup.logged.iter().map(|message| format!("; {}", message.replace('\n', " "))).collect();
        let level = if is_the_end { Level::Error } else { Level::Warning };
        self.log(level, format!("the warm-up request for {} {how}{logged}", url.target));
        if is_the_end {
            process::exit(process::FAILED);
        }
    }
}

/// What nginx would send for a front controller.
fn describe(url: &WarmupUrl, script: &Path, params: &mut Params) {
    let (scheme, usual_port) = if url.is_https { ("https", 443) } else { ("http", 80) };
    let authority = url.port.map_or(url.host.clone(), |port| format!("{}:{port}", url.host));
    let name = Path::new("/").join(script.file_name().unwrap_or_default());
    let paths =
        [("SCRIPT_FILENAME", script), ("SCRIPT_NAME", &name), ("DOCUMENT_ROOT", script.parent().unwrap_or(script))];
    for (name, path) in paths {
        params.set(name.as_bytes(), path.as_os_str().as_bytes());
    }
    let texts = [
        ("GATEWAY_INTERFACE", "CGI/1.1"),
        ("SERVER_PROTOCOL", "HTTP/1.1"),
        ("REQUEST_METHOD", "GET"),
        ("REQUEST_SCHEME", scheme),
        ("REQUEST_URI", &url.target),
        ("QUERY_STRING", url.target.split_once('?').map_or("", |(_, query)| query)),
        ("SERVER_NAME", &url.host),
        ("SERVER_PORT", &url.port.unwrap_or(usual_port).to_string()),
        ("SERVER_ADDR", "127.0.0.1"),
        ("REMOTE_ADDR", "127.0.0.1"),
        ("HTTP_HOST", &authority),
        ("HTTP_ACCEPT", "*/*"),
        ("HTTP_USER_AGENT", "fpm-warmup"),
    ];
    for (name, value) in texts.into_iter().chain(url.is_https.then_some(("HTTPS", "on"))) {
        params.set(name.as_bytes(), value.as_bytes());
    }
}
