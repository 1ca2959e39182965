//! Entries of the slowlog.

use std::fmt;
use std::io::Write;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::escape::tame_json;
use super::{Escape, Style, clock};
use crate::config::LogFormat;

/// One call on a PHP stack. The file and line are where it was called from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub address: u64,
    pub class: Option<String>,
    pub function: String,
    pub file: String,
    pub line: u32,
}

impl Frame {
    fn line_with(&self, name: &str) -> String {
        let file = if self.file.is_empty() { "unknown" } else { &self.file };
        format!("[{:#018x}] {}() {}:{}", self.address, Escape::Text.apply(name), Escape::Text.apply(file), self.line)
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.class {
            Some(class) => f.write_str(&self.line_with(&format!("{class}::{}", self.function))),
            None => f.write_str(&self.line_with(&self.function)),
        }
    }
}

/// A whole entry with its last newline. `frames` go innermost first; `complete` is false if the walk failed midway.
pub fn slow_entry(
    style: &Style,
    now: SystemTime,
    pool: &str,
    pid: i32,
    script: &str,
    frames: &[Frame],
    complete: bool,
) -> Vec<u8> {
    let mut out = Vec::new();
    match style.format {
        LogFormat::Text => {
            out.push(b'\n');
            clock::append_stamp(&mut out, now, &style.zone, style.microseconds);
            let (pool, script) = (Escape::Text.apply(pool), Escape::Text.apply(script));
            let _ = writeln!(out, " [pool {pool}] pid {pid}\nscript_filename = {script}");
            for frame in frames {
                // Tools read these lines as php-fpm writes them, which is without the class.
                let _ = writeln!(out, "{}", frame.line_with(&frame.function));
            }
            if !complete {
                out.extend_from_slice(b"+++ dump failed\n");
            }
        }
        LogFormat::Json => {
            let mut time = Vec::new();
            clock::append_json_time(&mut time, now, &style.zone);
            let entry = serde_json::json!({
                "time": String::from_utf8_lossy(&time),
                "pool": pool,
                "pid": pid,
                "script": script,
                "frames": frames,
                "complete": complete,
            });
            let _ = writeln!(out, "{}", tame_json(entry.to_string()));
        }
    }
    out
}
