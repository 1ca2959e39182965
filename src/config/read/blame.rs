//! Whose mistake it is when lines cannot be read as part of a section.
//!
//! Such lines may have held a pool's confinement, so no pool that they could belong to may run without them.

use std::path::Path;

use super::{DEFAULTS, Reader, Scope};
use crate::config::Subject;
use crate::config::report::Place;

/// No real header or file's name has more parts.
const MAX_NAMES: usize = 16;

/// What a wrong header may have been meant to name.
pub fn names_in_header(line: &str, is_toml: bool) -> Vec<&str> {
    let is_mark = |c: char| "[]{}();#".contains(c) || is_toml && ".= ".contains(c);
    let quoted_or_not = line.split(['"', '\'']).enumerate();
    let parts = quoted_or_not.flat_map(|(at, part)| part.split(move |c| at % 2 == 0 && is_mark(c)));
    parts.map(str::trim).filter(|name| !name.is_empty()).take(MAX_NAMES).collect()
}

/// As `my-shop.com` is in `90-my-shop.com-limits.conf`, or is the folder. Only `global` and its number name all pools.
fn names_in_path(path: &Path) -> Vec<&str> {
    let [stem, folder] = [path.file_stem(), path.parent().and_then(Path::file_name)].map(|it| it?.to_str());
    let stem = stem.unwrap_or_default();
    let cuts = stem.match_indices(['-', '_']).map(|(at, _)| at).take(MAX_NAMES);
    let (starts, ends) = (std::iter::once(0).chain(cuts.clone().map(|at| at + 1)), cuts.chain([stem.len()]));
    let runs = starts.flat_map(|start| ends.clone().filter_map(move |end| stem.get(start..end)));
    let is_global = names_all(stem.trim_matches(|c: char| !c.is_alphabetic()));
    runs.chain(folder).filter(|name| is_global || !names_all(name)).collect()
}

fn names_all(name: &str) -> bool {
    name == DEFAULTS || name.eq_ignore_ascii_case("global")
}

impl Reader<'_> {
    /// What follows is that section's, and so are its mistakes.
    pub(super) fn enter(&mut self, scope: Option<Scope>) {
        (self.scope, self.top) = (scope, Top::Past);
        match scope {
            Some(Scope::Pool(number)) if self.document.pools[number].name != DEFAULTS => {
                self.report.blame(Subject::pool(&self.document.pools[number].name));
            }
            Some(_) => self.report.blame(Subject::default()),
            None => {}
        }
    }

    /// The lines up to the next header are not read, because this one is wrong.
    pub(super) fn skip_section(&mut self, place: Place, why: &str) {
        self.skip_lines();
        self.blame_header(place, why);
        self.report.line_error(place, why, "");
    }

    pub(super) fn skip_lines(&mut self) {
        self.enter(None);
        self.document.lost_section = true;
    }

    pub(super) fn blame_header(&mut self, place: Place, why: &str) {
        let (path, line) = (self.report.path(place).to_owned(), self.report.line_at(place).to_owned());
        let reason = self.report.at_line(place, why);
        self.blame_lost_lines(&path, &names_in_header(&line, self.in_toml(place)), &reason);
    }

    /// For lines of which only their file is known.
    pub(super) fn blame_file(&mut self, path: &Path, reason: &str) {
        self.blame_lost_lines(path, &names_in_path(path), reason);
    }

    pub(super) fn blame_lost_lines(&mut self, file: &Path, names: &[&str], reason: &str) {
        let concerns_all = names.iter().copied().any(names_all);
        self.report.blame(if concerns_all { Subject::default() } else { Subject::file(file) });
        for name in names {
            self.document.suspects.entry(name.to_ascii_lowercase()).or_insert_with(|| reason.into());
        }
    }
}

/// What may come before the first header of an INI file.
#[derive(Clone, Copy, PartialEq)]
pub enum Top {
    /// Whatever comes is part of the section that is open, as in php-fpm.
    Past,
    /// It goes on with the section of the file before, unless it begins with a mistake.
    MayContinue,
    /// Nothing. The file may be a customer's, whose lines must not land in the section of the one before.
    NeedsHeader,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_header_names_only_whole_pools() {
        assert_eq!(names_in_header("[www.shop-2.example ; new", false), ["www.shop-2.example", "new"]);
        assert_eq!(names_in_header("globalshop]", false), ["globalshop"]);
        assert_eq!(names_in_header("[pool.'a.example'.env", true), ["pool", "a.example", "env"]);
    }
}
