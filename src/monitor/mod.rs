//! The HTTP of `monitor.listen`: metrics, probes and the live page. The master owns the sockets.

mod key;
mod live;
mod metrics;
#[cfg(test)]
mod tests;

use std::fmt::Write;

pub use self::key::Key;
use crate::log::line::escape::{Escape, tame_json};
use crate::status::report::{Audience, Report};
use crate::status::{Overview, Phase};

/// [`parse`] gives a request once it has this many bytes, whatever they are.
pub const MAX_HEAD: usize = 8 * 1024;

const MAX_HEADERS: usize = 100;

#[derive(Debug)]
pub enum Parsed {
    Incomplete,
    Ready(Request),
}

#[derive(Debug)]
pub struct Request {
    route: Route,
    head_only: bool,
    pool: Option<String>,
    token: String,
    is_from_stranger: bool,
}

#[derive(Clone, Copy, Debug)]
enum Route {
    LivePage,
    Report,
    Metrics,
    Health,
    Readiness,
    Missing,
    NoSuchPool,
    WrongMethod,
    Malformed,
    TooLarge,
}

/// Reads all that a connection has sent so far. Bad input becomes a request whose answer is an error.
pub fn parse(bytes: &[u8]) -> Parsed {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let route = match head.parse(&bytes[..bytes.len().min(MAX_HEAD)]) {
        Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD => return Parsed::Incomplete,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => Route::TooLarge,
        Err(_) => Route::Malformed,
        Ok(_) if !matches!(head.method, Some("GET" | "HEAD")) => Route::WrongMethod,
        Ok(_) => match head.path.and_then(|target| target.split('?').next()) {
            Some("/") => Route::LivePage,
            Some("/status.json") => Route::Report,
            Some("/metrics") => Route::Metrics,
            Some("/healthz") => Route::Health,
            Some("/readyz") => Route::Readiness,
            _ => Route::Missing,
        },
    };
    let query = head.path.and_then(|target| target.split_once('?')).map_or("", |(_, query)| query);
    let value = |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, it)| it.into());
    let (pool, token) = (value("pool"), value("token").unwrap_or_default());
    Parsed::Ready(Request { route, head_only: head.method == Some("HEAD"), pool, token, is_from_stranger: false })
}

impl Request {
    pub fn needs_overview(&self) -> bool {
        matches!(self.route, Route::Report | Route::Metrics | Route::Readiness)
    }

    /// The one that it asks about, if not all.
    pub fn pool(&self) -> Option<&str> {
        self.pool.as_deref()
    }

    pub fn note_no_such_pool(&mut self) {
        self.route = Route::NoSuchPool;
    }

    /// It is shown no paths or scripts unless it has brought a token of this key.
    pub fn demand_token(&mut self, key: &Key) {
        self.is_from_stranger = !key.opens(self.pool(), &self.token);
    }

    /// A whole response, after which the connection is to be closed.
    pub fn respond(&self, overview: Option<&Overview>) -> Vec<u8> {
        let audience = if self.is_from_stranger { Audience::Stranger } else { Audience::Monitor };
        let response = match (self.route, overview) {
            (Route::LivePage, _) => Response {
                policy: &live::PAGE.policy,
                ..Response::ok("text/html; charset=utf-8", live::PAGE.html.clone())
            },
            (Route::Report, Some(overview)) => match serde_json::to_string(&Report::new(overview, audience)) {
                Ok(report) => Response::ok("application/json", tame_json(report)),
                Err(error) => Response::plain("500 Internal Server Error", &error.to_string()),
            },
            (Route::Metrics, Some(overview)) => Response::ok(metrics::CONTENT_TYPE, metrics::render(overview)),
            (Route::Health, _) => Response::plain(OK, "ok"),
            (Route::Readiness, Some(overview)) if overview.is_ready() => Response::plain(OK, "ready"),
            (Route::Readiness, Some(overview)) => Response::plain(UNAVAILABLE, &why_unready(overview)),
            (Route::Report | Route::Metrics | Route::Readiness, None) => Response::plain(UNAVAILABLE, "no figures yet"),
            (Route::Missing, _) => Response::plain("404 Not Found", "try /, /metrics, /healthz or /readyz"),
            (Route::NoSuchPool, _) => Response::plain("404 Not Found", "there is no such pool"),
            (Route::WrongMethod, _) => Response::plain("405 Method Not Allowed", "the monitor is read-only"),
            (Route::Malformed, _) => Response::plain("400 Bad Request", "this port speaks plain HTTP/1"),
            (Route::TooLarge, _) => Response::plain(
                "431 Request Header Fields Too Large",
                &format!("a request may have {MAX_HEAD} bytes and {MAX_HEADERS} headers"),
            ),
        };
        response.encode(self.head_only)
    }
}

const OK: &str = "200 OK";
const UNAVAILABLE: &str = "503 Service Unavailable";

struct Response {
    status: &'static str,
    content_type: &'static str,
    policy: &'static str,
    body: String,
}

impl Response {
    fn ok(content_type: &'static str, body: String) -> Self {
        Self { status: OK, content_type, policy: "default-src 'none'; frame-ancestors 'none'", body }
    }

    fn plain(status: &'static str, text: &str) -> Self {
        Self { status, ..Self::ok("text/plain; charset=utf-8", format!("{text}\n")) }
    }

    fn encode(self, head_only: bool) -> Vec<u8> {
        let Self { status, content_type, policy, mut body } = self;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
             Cache-Control: no-store\r\nContent-Security-Policy: {policy}\r\nX-Content-Type-Options: nosniff\r\n\
             Connection: close\r\n\r\n",
            body.len()
        );
        if head_only {
            return head.into();
        }
        // The body can be megabytes, and moving it within its buffer is cheaper than filling a second one.
        body.insert_str(0, &head);
        body.into()
    }
}

fn why_unready(overview: &Overview) -> String {
    let mut text = if overview.phase == Phase::Serving { "not ready" } else { overview.phase.name() }.to_owned();
    for pool in &overview.pools {
        if let Some(reason) = &pool.wedged {
            let _ = write!(text, "\npool {} is wedged: {}", Escape::Text.apply(&pool.name), Escape::Text.apply(reason));
        }
    }
    for pool in overview.broken_pools.iter().filter(|_| overview.pools.is_empty()) {
        let _ = write!(text, "\n{} is broken and is left out", Escape::Text.apply(&pool.flaw.title()));
    }
    text
}
