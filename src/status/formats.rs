//! The five layouts of the status page. Monitoring tools parse them, so they follow php-fpm to the byte.

use std::fmt::{self, Write};

use jiff::tz::TimeZone;

use super::PoolSnapshot;
use super::fields::{Datum, Fields, Reader, pool_fields, process_columns, process_fields};
use crate::log::line::clock::{COMMON_LOG_TIME, strftime, timestamp};
use crate::log::line::escape::Escape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Text,
    Html,
    Xml,
    Json,
    OpenMetrics,
}

pub(super) struct Body<'a> {
    pub pool: &'a PoolSnapshot,
    pub layout: Layout,
    pub full: bool,
    pub zone: &'a TimeZone,
}

const HTML_OPENING: &str = r#"<!DOCTYPE html PUBLIC "-//W3C//DTD XHTML 1.0 Strict//EN" "http://www.w3.org/TR/xhtml1/DTD/xhtml1-strict.dtd">
<html xmlns="http://www.w3.org/1999/xhtml" xml:lang="en" lang="en">
<head><title>PHP-FPM Status Page</title></head>
<body>
<table>
"#;

impl fmt::Display for Body<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.layout {
            Layout::Text => self.text(f),
            Layout::Html => self.html(f),
            Layout::Xml => self.xml(f),
            Layout::Json => self.json(f),
            Layout::OpenMetrics => self.open_metrics(f),
        }
    }
}

impl Body<'_> {
    fn text(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, fields) in [pool_fields(self.pool)].into_iter().chain(self.processes()).enumerate() {
            if index > 0 {
                writeln!(f, "\n{}", "*".repeat(24))?;
            }
            for (key, datum) in fields {
                writeln!(f, "{:22}{}", label(key).replace(" uri", " URI") + ":", self.show(&datum))?;
            }
        }
        Ok(())
    }

    fn html(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HTML_OPENING)?;
        for (key, datum) in pool_fields(self.pool) {
            writeln!(f, "<tr><th>{}</th><td>{}</td></tr>", label(key), self.show(&datum))?;
        }
        f.write_str("</table>\n")?;
        if self.full {
            f.write_str("<table border=\"1\">\n")?;
            row(f, "tr", process_columns(Reader::Page).map(|(key, _)| ("th", label(key))))?;
            for fields in self.processes() {
                row(f, "tr", fields.iter().map(|(_, datum)| ("td", self.show(datum))))?;
            }
            f.write_str("</table>")?;
        }
        f.write_str("</body></html>")
    }

    fn xml(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<?xml version=\"1.0\" ?>\n<status>\n")?;
        for (key, datum) in pool_fields(self.pool) {
            writeln!(f, "<{key}>{}</{key}>", self.show(&datum))?;
        }
        if self.full {
            f.write_str("<processes>\n")?;
            for fields in self.processes() {
                row(f, "process", fields.iter().map(|(key, datum)| (*key, self.show(datum))))?;
            }
            f.write_str("</processes>\n")?;
        }
        f.write_str("</status>")
    }

    fn json(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = |fields: Fields| {
            let members = fields.iter().map(|(key, datum)| format!("\"{}\":{}", label(key), self.show(datum)));
            members.collect::<Vec<_>>().join(",")
        };
        write!(f, "{{{}", members(pool_fields(self.pool)))?;
        if self.full {
            let objects: Vec<_> = self.processes().map(|fields| format!("{{{}}}", members(fields))).collect();
            write!(f, ", \"processes\":[{}]", objects.join(","))?;
        }
        f.write_char('}')
    }

    fn open_metrics(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pool, mode) = (Escape::Text.apply(&self.pool.name), Escape::Text.apply(self.pool.classic_mode()));
        let help = format!("Could pool {pool} using a {mode} PM on PHP-FPM be reached?").replace('\\', r"\\");
        writeln!(f, "# HELP phpfpm_up {help}\n# TYPE phpfpm_up gauge\nphpfpm_up 1")?;
        for (key, datum) in pool_fields(self.pool) {
            let Some((name, kind, help)) = metric(key) else { continue };
            let mut comments = [format!("# HELP phpfpm_{name} {help}"), format!("# TYPE phpfpm_{name} {kind}")];
            // php-fpm has this one pair the other way round.
            if key == "listen-queue-len" {
                comments.reverse();
            }
            writeln!(f, "{}\nphpfpm_{name} {}", comments.join("\n"), self.show(&datum))?;
        }
        f.write_str("# EOF\n")
    }

    fn processes(&self) -> impl Iterator<Item = Fields<'_>> {
        let workers = self.pool.workers.iter().filter(|_| self.full);
        workers.map(|worker| process_fields(worker, self.pool.taken, Reader::Page))
    }

    fn show(&self, datum: &Datum) -> String {
        match (datum, self.layout) {
            (Datum::Count(number), _) => number.to_string(),
            (Datum::Percent(number), _) => format!("{number:.2}"),
            (Datum::Time(time), Layout::Text | Layout::Html) => {
                let mut text = Vec::new();
                strftime(&mut text, COMMON_LOG_TIME, *time, self.zone);
                String::from_utf8_lossy(&text).into_owned()
            }
            (Datum::Time(time), _) => timestamp(*time).as_second().to_string(),
            (Datum::Text(text), Layout::Json) => php_json_string(text),
            (Datum::Text(text), Layout::Html | Layout::Xml) => markup_text(text),
            (Datum::Text(text), Layout::Text | Layout::OpenMetrics) => Escape::Text.apply(text),
        }
    }
}

fn row(f: &mut fmt::Formatter<'_>, tag: &str, mut cells: impl Iterator<Item = (&'static str, String)>) -> fmt::Result {
    write!(f, "<{tag}>")?;
    cells.try_for_each(|(tag, content)| write!(f, "<{tag}>{content}</{tag}>"))?;
    writeln!(f, "</{tag}>")
}

fn label(key: &str) -> String {
    key.replace('-', " ")
}

/// Like `json_encode()`, this escapes slashes and everything beyond ASCII.
fn php_json_string(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    for unit in serde_json::Value::from(text).to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(b'/') => out.push_str(r"\/"),
            Ok(ascii @ ..0x80) => out.push(ascii.into()),
            _ => _ = write!(out, r"\u{unit:04x}"),
        }
    }
    out
}

/// XML cannot hold control characters or the last two code points of the basic plane, even as entities.
fn markup_text(text: &str) -> String {
    let text = Escape::Text.apply(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// The name, type and help text that php-fpm gives a field in OpenMetrics.
fn metric(key: &str) -> Option<(&'static str, &'static str, &'static str)> {
    Some(match key {
        "start-since" => ("start_since", "counter", "The number of seconds since FPM has started."),
        "accepted-conn" => ("accepted_connections", "counter", "The number of requests accepted by the pool."),
        "listen-queue" => ("listen_queue", "gauge", "The number of requests in the queue of pending connections."),
        "max-listen-queue" => (
            "max_listen_queue",
            "counter",
            "The maximum number of requests in the queue of pending connections since FPM has started.",
        ),
        "listen-queue-len" => ("listen_queue_length", "gauge", "The size of the socket queue of pending connections."),
        "idle-processes" => ("idle_processes", "gauge", "The number of idle processes."),
        "active-processes" => ("active_processes", "gauge", "The number of active processes."),
        "total-processes" => ("total_processes", "gauge", "The number of idle + active processes."),
        "max-active-processes" => {
            ("max_active_processes", "counter", "The maximum number of active processes since FPM has started.")
        }
        "max-children-reached" => (
            "max_children_reached",
            "counter",
            "The number of times, the process limit has been reached, when pm tries to start more children \
             (works only for pm 'dynamic' and 'ondemand').",
        ),
        "slow-requests" => {
            ("slow_requests", "counter", "The number of requests that exceeded your 'request_slowlog_timeout' value.")
        }
        "memory-peak" => ("memory_peak", "gauge", "The memory usage peak since FPM has started."),
        _ => return None,
    })
}
