//! Opens files and follows includes, within limits.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::Reader;
use super::blame::Top;
use crate::config::expression::Expression;
use crate::config::report::{Leniency, Place, lines};
use crate::config::{Level, Subject};

pub const MAX_FILE_BYTES: usize = 8 << 20;
/// Lower, because the TOML parser can need 200 bytes of memory for each byte of a file.
pub const MAX_TOML_FILE_BYTES: usize = 2 << 20;
/// Over all files, together with what their variables expand to.
pub const MAX_TOTAL_BYTES: usize = 64 << 20;
pub const MAX_FILES: usize = 50_000;
/// The main file counts as one.
pub const MAX_INCLUDE_DEPTH: usize = 5;

const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Default)]
pub struct Usage {
    bytes: usize,
    files: usize,
    depth: usize,
    exhausted: bool,
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

impl Reader<'_> {
    /// Says whether it could be opened.
    pub(super) fn read_file(&mut self, path: &Path, included_at: Option<Place>) -> bool {
        self.usage.files += 1;
        if self.usage.files > MAX_FILES {
            self.give_up(format!("the configuration has more than {MAX_FILES} files"), included_at);
            return false;
        }
        if self.usage.depth == MAX_INCLUDE_DEPTH {
            let text = format!("failed to include more than {MAX_INCLUDE_DEPTH} files recursively");
            self.give_up(text, included_at);
            return false;
        }
        let text = match read_text(path) {
            Ok(text) => text,
            Err(error) => {
                self.document.incomplete = true;
                let why = match error.raw_os_error() {
                    Some(code) => format!("{} ({code})", nix::errno::Errno::from_raw(code).desc()),
                    None => error.to_string(),
                };
                let text = format!("failed to open configuration file '{}': {why}", path.display());
                if included_at.is_some() {
                    self.blame_file(path, &text);
                }
                self.report.error(text, included_at);
                return false;
            }
        };
        if !self.spend(text.len(), included_at) {
            return false;
        }
        let file = self.report.add_source(path.into(), text.clone());
        self.usage.depth += 1;
        if is_toml(path) {
            self.read_toml(file, &text);
        } else {
            self.read_ini(file, &text);
        }
        self.usage.depth -= 1;
        true
    }

    /// A relative pattern starts from the including file in TOML, and from the prefix in INI.
    pub(super) fn include(&mut self, pattern: Expression, place: Place) {
        let pattern = match self.evaluate(pattern, place) {
            Ok(pattern) if pattern.is_empty() => return,
            Ok(pattern) => pattern,
            Err(why) => return self.fail_include(None, self.report.at_line(place, why), place),
        };
        let from = self.report.path(place).to_owned();
        let base = if is_toml(&from) { from.parent().unwrap_or(&from) } else { Path::new(&self.prefix.0) }.to_owned();
        let origin = format!("from {} at line {}", from.display(), self.report.line_number(place));
        let whole = base.join(&pattern);
        let Some(paths) = matching_files(&base, &pattern) else {
            self.document.incomplete = true;
            let text = format!("Unable to globalize '{}' (ret=2) {origin}.", whole.display());
            return self.fail_include(whole.parent(), text, place);
        };
        if paths.is_empty() {
            let text = format!("Nothing matches the include pattern '{}' {origin}.", whole.display());
            self.report.add(Level::Warning, text, None, "");
        }
        let brings_pools = self.report.is_lenient() && hold_sections(&paths);
        let was_in_set = self.is_in_set;
        // Lines that are missing from a fragment, or from what a customer includes, are missing from the open section.
        let is_part_of_section = !brings_pools || was_in_set;
        let top = match self.report.leniency() {
            _ if !brings_pools || !pattern.contains(WILDCARDS) => None,
            Leniency::SkipBrokenPools => Some(Top::NeedsHeader),
            Leniency::ForOnePool | Leniency::None => Some(Top::MayContinue),
        };
        self.is_in_set |= top.is_some();
        for path in paths {
            if self.must_stop() {
                break;
            }
            let errors = self.report.fatal_errors();
            let is_lost = !self.read_included(&path, top, place) && is_part_of_section && !self.must_stop();
            if is_lost || self.report.fatal_errors() > errors {
                self.report.error(format!("Unable to include {} {origin}", path.display()), None);
            }
        }
        self.is_in_set = was_in_set;
    }

    /// `top` is set for one of several files that each have sections of their own. Says whether it could be opened.
    fn read_included(&mut self, path: &Path, top: Option<Top>, place: Place) -> bool {
        let (outer_scope, outer_top, is_set_apart) = (self.scope, self.top, top == Some(Top::NeedsHeader));
        (self.scope, self.top) = (outer_scope.filter(|_| !is_set_apart), top.unwrap_or(outer_top));
        let was_read = self.read_file(path, Some(place));
        self.enter(if is_set_apart { outer_scope } else { self.scope });
        if self.scope.is_none() {
            self.top = outer_top;
        }
        was_read
    }

    /// Outside a customer's file, the files that were meant could hold any pool.
    fn fail_include(&mut self, folder: Option<&Path>, text: String, place: Place) {
        let before = self.report.subject().clone();
        let file = Some(folder.unwrap_or(self.report.path(place)).to_owned());
        self.report.blame(if self.is_in_set { Subject { file, ..before.clone() } } else { Subject::default() });
        self.report.error(text, Some(place));
        self.report.blame(before);
    }

    /// Counts text against the limit, and says whether it fits.
    pub(super) fn spend(&mut self, bytes: usize, place: Option<Place>) -> bool {
        self.usage.bytes += bytes;
        if self.usage.bytes > MAX_TOTAL_BYTES {
            self.give_up(format!("the configuration is larger than {} MiB in all", MAX_TOTAL_BYTES >> 20), place);
        }
        !self.usage.exhausted
    }

    pub(super) fn give_up(&mut self, why: String, place: Option<Place>) {
        if !self.usage.exhausted {
            self.report.is_muted = false;
            self.report.blame(Subject::default());
            self.report.error(why, place);
        }
        self.usage.exhausted = true;
        self.document.incomplete = true;
    }

    pub(super) fn must_stop(&self) -> bool {
        self.usage.exhausted || self.report.is_full()
    }
}

/// Bytes that are not UTF-8 become U+FFFD, which is harmless in a comment and refused in a value.
fn read_text(path: &Path) -> io::Result<Rc<str>> {
    let limit = if is_toml(path) { MAX_TOML_FILE_BYTES } else { MAX_FILE_BYTES };
    let mut bytes = Vec::with_capacity(4096);
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    if bytes.contains(&0) {
        return Err(io::Error::other("it holds NUL bytes; save it as UTF-8 text"));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// Whether these are pools' files, and not lines for the section that includes them. A pool's file that has lost its
/// header still names a user or an address.
fn hold_sections(paths: &[PathBuf]) -> bool {
    let is_telling = |(_, line): (usize, &str)| {
        let name = line.split('=').next().unwrap_or_default().trim();
        name.starts_with('[') || name.eq_ignore_ascii_case("listen") || name.eq_ignore_ascii_case("user")
    };
    let mut bytes = 0;
    let mut texts = paths.iter().filter_map(|path| read_text(path).ok()).take_while(|text| {
        bytes += text.len();
        bytes <= MAX_TOTAL_BYTES
    });
    paths.iter().any(|path| is_toml(path)) || texts.any(|text| lines(&text).any(is_telling))
}

/// In sorted order. `None` if the pattern is malformed or its directory cannot be listed.
fn matching_files(base: &Path, pattern: &str) -> Option<Vec<PathBuf>> {
    if let Some(wildcard) = pattern.find(WILDCARDS) {
        let directory = pattern[..wildcard].rfind('/').map_or("", |slash| &pattern[..=slash]);
        Path::new(".").join(base).join(directory).read_dir().ok()?;
    }
    // glob(3) reads `**` as `*`, where the crate would descend without end.
    let mut pattern: Vec<char> = pattern.chars().collect();
    pattern.dedup_by(|a, b| *a == '*' && *b == '*');
    let pattern = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(String::from_iter(pattern));
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut paths: Vec<_> =
        glob::glob_with(&pattern.to_string_lossy(), options).ok()?.collect::<Result<_, _>>().ok()?;
    // Opening a FIFO would block. A dangling link stays, to be reported.
    paths.retain(|path| path.metadata().map_or(true, |metadata| metadata.is_file()));
    Some(paths)
}
