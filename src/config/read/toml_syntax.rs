//! Syntax errors in a TOML file whose other tables are still wanted.
//!
//! After an error the parser guesses, and its guesses can move lines into another pool's table. So each table is parsed
//! by itself, and those with an error are blanked out.

use std::ops::Range;

use toml::de::{DeTable, Error};

use super::blame::names_in_header;
use super::toml::template;
use super::{DEFAULTS, Reader};
use crate::config::Subject;
use crate::config::report::{Place, lines};

/// The lines before the first header, and then each header with those below it.
fn tables(text: &str) -> Vec<Range<usize>> {
    let headers = lines(text).filter(|(_, line)| line.trim_start().starts_with('[')).map(|(start, _)| start);
    let starts: Vec<_> = std::iter::once(0).chain(headers).chain([text.len()]).collect();
    starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

fn pool_in_header(line: &str) -> Option<String> {
    let root = DeTable::parse(line).ok()?;
    let (key, pools) = root.get_ref().iter().next()?;
    let (name, _) = pools.get_ref().as_table()?.iter().next()?;
    key.get_ref().eq_ignore_ascii_case("pool").then(|| name.get_ref().to_string())
}

/// The pools that have dotted keys in the lines before the first header, or in the table `[pool]`.
fn pools_in_keys(table: &str) -> Vec<&str> {
    let mut keys = lines(table).map(|(_, line)| names_in_header(line.split('=').next().unwrap_or_default(), true));
    if !table.trim_start().starts_with('[') {
        return keys.filter_map(|key| key.strip_prefix(&["pool"])?.first().copied()).collect();
    }
    let is_of_all_pools = keys.next().is_some_and(|header| header == ["pool"]);
    keys.filter_map(|key| key.first().copied().filter(|_| is_of_all_pools)).collect()
}

impl Reader<'_> {
    /// Reports the tables that have an error, and gives the text without them. Offsets stay as they are.
    pub(super) fn without_broken_tables(&mut self, file: usize, text: &str) -> String {
        let (tables, mut rest) = (tables(text), text.to_owned());
        let path = self.report.path(Place::new(file, 0..0)).to_owned();
        let mut drop_table = |rest: &mut String, index: usize, error: &Error, offset: usize| {
            let table = Place::new(file, tables[index].clone());
            // What is never closed shows at the very end, where the next table begins.
            let last = table.start + text[tables[index].clone()].trim_end().len();
            let start = (offset + error.span().map_or(0, |span| span.start)).min(last);
            let place = Place::new(file, start..start + 1);
            self.blame_lost_lines(
                &path,
                &pools_in_keys(&text[tables[index].clone()]),
                &self.report.at_line(place, error.message()),
            );
            self.blame_table((index > 0).then_some(table), place, error);
            rest.replace_range(tables[index].clone(), &" ".repeat(tables[index].len()));
        };
        for (index, table) in tables.iter().enumerate() {
            if let Err(error) = DeTable::parse(&text[table.clone()]) {
                drop_table(&mut rest, index, &error, table.start);
            }
        }
        // What two tables both define.
        for error in DeTable::parse_recoverable(&rest.clone()).1 {
            let at = error.span().map_or(0, |span| span.start);
            drop_table(&mut rest, tables.partition_point(|table| table.start <= at) - 1, &error, 0);
        }
        rest
    }

    fn blame_table(&mut self, header: Option<Place>, place: Place, error: &Error) {
        let (path, why) = (self.report.path(place).to_owned(), format!("syntax error, {}", error.message()));
        let pool = header.and_then(|header| {
            let name = pool_in_header(self.report.line_at(header))?;
            self.evaluate(template(&name).ok()?, header).ok()
        });
        let (line, reason) = (self.report.line_at(place).to_owned(), self.report.at_line(place, &why));
        // It may be a header that lacks its first bracket.
        let names = if line.contains('=') { Vec::new() } else { names_in_header(&line, true) };
        self.blame_lost_lines(&path, &names, &reason);
        match (header, pool) {
            _ if self.report.subject().is_whole() => {}
            (_, Some(name)) if name.trim() != DEFAULTS => {
                self.report.blame(Subject { pool: Some(name.trim().into()), file: Some(path) });
            }
            (Some(header), _) => self.blame_header(header, &why),
            (None, _) => self.blame_outside_tables(place, &why),
        }
        self.document.lost_section = true;
        self.toml_syntax_error(place, error);
    }

    pub(super) fn blame_outside_tables(&mut self, place: Place, why: &str) {
        if place.is_in_main_file() {
            return self.report.blame(Subject::default());
        }
        let (path, reason) = (self.report.path(place).to_owned(), self.report.at_line(place, why));
        self.blame_file(&path, &reason);
    }

    pub(super) fn toml_syntax_error(&mut self, place: Place, error: &Error) {
        let has_odd_space = self.report.whole_line_at(place).contains('\u{a0}');
        let hint = if has_odd_space { "this line has a no-break space; use a plain one" } else { "" };
        self.report.line_error(place, format!("syntax error, {}", error.message()), hint);
    }
}
