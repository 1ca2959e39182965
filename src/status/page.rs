//! The replies to `pm.status_path` and `ping.path`, whether a worker or the master gives them.

#[cfg(test)]
mod tests;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::PoolSnapshot;
use super::formats::{Body, Layout};
use crate::log::line::escape::Escape;

const UNCACHED: &str =
    "Expires: Thu, 01 Jan 1970 00:00:00 GMT\r\nCache-Control: no-cache, no-store, must-revalidate, max-age=0\r\n";

/// What php-fpm's pages pick up from PHP's settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PhpHeaders {
    /// The value of `X-Powered-By`, such as `PHP/8.2.37`, if `expose_php` is on.
    pub powered_by: Option<String>,
    /// `default_charset`, which may be empty.
    pub charset: String,
}

#[derive(Clone, Debug)]
pub struct Page {
    pub status: u16,
    /// CGI headers and body.
    pub bytes: Vec<u8>,
}

pub fn status_page(pool: &PoolSnapshot, query: &[u8], head_only: bool, php: &PhpHeaders, zone: &TimeZone) -> Page {
    let opening = php.signature() + UNCACHED;
    if head_only {
        return Page { status: 200, bytes: format!("{opening}{}\r\n", php.default_type()).into() };
    }
    let (layout, content_type) = if has_key(query, "html") {
        (Layout::Html, php.text_type("text/html"))
    } else if has_key(query, "xml") {
        (Layout::Xml, php.text_type("text/xml"))
    } else if has_key(query, "json") {
        (Layout::Json, content_type("application/json"))
    } else if has_key(query, "openmetrics") {
        (Layout::OpenMetrics, content_type("application/openmetrics-text; version=1.0.0; charset=utf-8"))
    } else {
        (Layout::Text, php.text_type("text/plain"))
    };
    let body = Body { pool, layout, full: has_key(query, "full"), zone };
    Page { status: 200, bytes: format!("{opening}{content_type}\r\n{body}").into() }
}

/// `wedged` is the reason why the pool cannot serve, if it cannot.
pub fn ping_page(response: &str, wedged: Option<&str>, head_only: bool, php: &PhpHeaders) -> Page {
    let (status, status_line, body) = match wedged {
        None => (200, "", response.to_owned()),
        Some(reason) => (503, "Status: 503 Service Unavailable\r\n", format!("wedged: {}", Escape::Text.apply(reason))),
    };
    let body = if head_only { "" } else { &body };
    let (signature, content_type) = (php.signature(), php.text_type("text/plain"));
    Page { status, bytes: format!("{status_line}{signature}{content_type}{UNCACHED}\r\n{body}").into() }
}

/// PHP spells the content type in three ways, depending on who set it.
impl PhpHeaders {
    fn signature(&self) -> String {
        let line = |value: &String| format!("X-Powered-By: {}\r\n", Escape::Text.apply(value));
        self.powered_by.as_ref().map(line).unwrap_or_default()
    }

    fn text_type(&self, media_type: &str) -> String {
        if self.charset.is_empty() {
            return content_type(media_type);
        }
        format!("Content-type: {media_type};charset={}\r\n", Escape::Text.apply(&self.charset))
    }

    fn default_type(&self) -> String {
        let parameter = if self.charset.is_empty() { "" } else { "; charset=" };
        format!("Content-type: text/html{parameter}{}\r\n", Escape::Text.apply(&self.charset))
    }
}

fn content_type(value: &str) -> String {
    format!("Content-Type: {value}\r\n")
}

/// Whether `$_GET` would have this key.
fn has_key(query: &[u8], wanted: &str) -> bool {
    form_urlencoded::parse(query).any(|(key, _)| {
        let rest = key.trim_start_matches(' ').strip_prefix(wanted);
        rest.is_some_and(|rest| rest.is_empty() || (rest.starts_with('[') && rest.contains(']')))
    })
}
