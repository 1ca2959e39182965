//! Which requests are for the status and ping pages. Workers and the master both answer them from here.

use jiff::tz::TimeZone;

use super::{Page, PhpHeaders, PoolSnapshot, ping_page, status_page};
use crate::config::StatusPages;
use crate::fastcgi::Params;

#[derive(Clone, Copy)]
pub enum Route {
    Status,
    Ping,
    /// Anything else that comes to `pm.status_listen`, which runs no scripts.
    Nothing,
}

impl Route {
    pub fn of(params: &Params, pages: &StatusPages, on_status_listener: bool) -> Option<Self> {
        let status_path = pages.status_path.as_deref().or(on_status_listener.then_some("/"));
        let is = |path: Option<&str>| {
            // php-fpm looks at the path only when the request has a method and names a script.
            path.is_some_and(|path| params.get(b"SCRIPT_NAME") == Some(path.as_bytes()))
                && params.get(b"REQUEST_METHOD").is_some()
                && params.get(b"SCRIPT_FILENAME").or(params.get(b"PATH_TRANSLATED")).is_some()
        };
        match (is(pages.ping_path.as_deref()), is(status_path)) {
            (true, _) => Some(Self::Ping),
            (_, true) => Some(Self::Status),
            _ => on_status_listener.then_some(Self::Nothing),
        }
    }

    pub fn render(
        self,
        params: &Params,
        pages: &StatusPages,
        pool: &PoolSnapshot,
        php: &PhpHeaders,
        zone: &TimeZone,
    ) -> Page {
        let head_only = params.get(b"REQUEST_METHOD") == Some(b"HEAD");
        match self {
            Self::Status => status_page(pool, params.get(b"QUERY_STRING").unwrap_or_default(), head_only, php, zone),
            Self::Ping => ping_page(&pages.ping_response, pool.wedged.as_deref(), head_only, php),
            Self::Nothing => Page {
                status: 404,
                bytes: b"Status: 404 Not Found\r\nContent-Type: text/plain\r\n\r\nFile not found.\n".into(),
            },
        }
    }
}
