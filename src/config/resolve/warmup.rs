//! The `warmup` directives.

use std::path::Path;

use super::Checker;
use crate::config::schema::PoolSettings;
use crate::config::{Kind, Level, Warmup, WarmupUrl};

impl Checker<'_> {
    pub(super) fn warmup(&mut self, settings: &mut PoolSettings, kind: &Kind, chroot: Option<&Path>) -> Warmup {
        let (texts, origin) = (settings.warmup_urls.get().items, settings.warmup_urls.origin);
        let mut urls = Vec::new();
        for text in &texts {
            match parse_url(text) {
                Some(url) => urls.push(url),
                None => {
                    let hint = "write a path such as /up, or a whole URL such as https://example.com/up";
                    self.say(Level::Error, origin, &format!("warmup.urls has '{text}', which is no URL"), hint);
                }
            }
        }
        let (named, by_name) = (self.prefix.apply(&mut settings.warmup_script), settings.warmup_script.origin);
        match (kind, &named) {
            (Kind::Php, None) if !texts.is_empty() && !by_name.broken => {
                self.error(origin, "warmup.urls needs warmup.script, the front controller that answers them");
            }
            (Kind::Php, Some(_)) if texts.is_empty() && !origin.broken => {
                self.error(by_name, "warmup.script needs warmup.urls, the URLs that it is to answer");
            }
            (Kind::Php, Some(script)) => self.check_file("warm-up script", script, chroot, by_name),
            _ => {}
        }
        let script = if let Kind::Resident { script } = kind { script.clone() } else { named.unwrap_or_default() };
        Warmup { opcache: kind.runs_php() && settings.warmup_opcache.get(), urls, script }
    }
}

fn parse_url(text: &str) -> Option<WarmupUrl> {
    let text = text.split('#').next().filter(|text| !text.contains(|c: char| c.is_whitespace() || c.is_control()))?;
    if text.starts_with('/') {
        return Some(WarmupUrl { is_https: false, host: "localhost".into(), port: None, target: text.into() });
    }
    let (scheme, rest) = text.split_once("://")?;
    let is_https = match &*scheme.to_ascii_lowercase() {
        "https" => true,
        "http" => false,
        _ => return None,
    };
    let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (authority, None),
    };
    let target = format!("/{}", target.strip_prefix('/').unwrap_or(target));
    (!host.is_empty() && !host.contains('@')).then(|| WarmupUrl {
        is_https,
        host: host.to_ascii_lowercase(),
        port,
        target,
    })
}
