//! The live page, put together from its sources.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

const STYLE: &str = include_str!("live/page.css");
/// The parts share one scope.
const SCRIPT: &str = concat!(
    include_str!("live/text.js"),
    include_str!("live/dom.js"),
    include_str!("live/history.js"),
    include_str!("live/page.js"),
);

pub struct LivePage {
    pub html: String,
    /// A content security policy that lets only this script and style run, and fetch only from the monitor.
    pub policy: String,
}

pub static PAGE: LazyLock<LivePage> = LazyLock::new(|| LivePage {
    html: include_str!("live/page.html").replace("/* page.css */", STYLE).replace("/* page.js */", SCRIPT),
    policy: format!(
        "default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
        hash_source(SCRIPT),
        hash_source(STYLE)
    ),
});

pub fn hash_source(text: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(text)))
}
