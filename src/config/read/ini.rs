//! Reads a php-fpm configuration file, a line at a time.

use super::blame::Top;
use super::{Assignment, COMMENT_HINT, Reader, Scope, Written};
use crate::config::forms::Shape;
use crate::config::ini::{Entry, Line, SyntaxError, parse_line};
use crate::config::report::{Place, lines};
use crate::config::{Level, Subject};

impl Reader<'_> {
    pub(super) fn read_ini(&mut self, file: usize, text: &str) {
        for (start, line) in lines(text) {
            if self.must_stop() {
                break;
            }
            let place = Place::new(file, start..start + line.len());
            let parsed = parse_line(line);
            if self.report.is_lenient() && !line.trim_start().starts_with('[') {
                match &parsed {
                    Ok(Line { entry: None, .. }) => {}
                    Ok(Line { entry: Some(entry), .. }) => self.judge_line(Some(entry), line, place),
                    Err(_) => self.judge_line(None, line, place),
                }
            }
            match parsed {
                Ok(parsed) => {
                    if let Some((name, span)) = parsed.section {
                        self.open_section(name, place.part(span));
                    }
                    if let Some(entry) = parsed.entry {
                        self.ini_entry(entry, line, place);
                    }
                }
                Err(error) => self.syntax_error(error, line, place),
            }
            if self.scope.is_some() && self.top == Top::Past {
                self.enter(self.scope);
            }
        }
    }

    /// Decides whose line it is, where a mistake can be passed over. `entry` is `None` after a syntax error.
    fn judge_line(&mut self, entry: Option<&Entry>, line: &str, place: Place) {
        let name = entry.filter(|entry| entry.value.is_some()).map(|entry| entry.name);
        let is_include = name.is_some_and(|name| name.eq_ignore_ascii_case("include"));
        let is_known = name.zip(self.scope).is_some_and(|(name, scope)| scope.find(name).is_some());
        let (path, owner) = (self.report.path(place).to_owned(), self.report.subject().clone());
        let no_header = "this file must begin with a section's header";
        match self.top {
            Top::NeedsHeader if is_include => self.report.blame(Subject::file(path)),
            Top::MayContinue if is_include || is_known => self.enter(self.scope),
            Top::Past if line.trim_start().starts_with('#') => {}
            _ if line.contains(']') && !line.contains(['[', '=']) => {
                self.skip_lines();
                self.blame_header(place, "syntax error, this header lacks its '['");
            }
            Top::NeedsHeader | Top::MayContinue => {
                self.skip_lines();
                self.blame_file(&path, &self.report.at_line(place, no_header));
                self.report.line_error(place, no_header, "");
            }
            // It may be a header without its brackets, so that the lines below are another pool's.
            Top::Past if !line.contains('=') && owner.pool.is_some() => {
                self.blame_header(place, "syntax error, this header lacks its brackets");
                if self.is_in_set || !self.report.subject().is_whole() {
                    self.report.blame(Subject { file: Some(path), ..owner });
                }
            }
            Top::Past => {}
        }
    }

    fn syntax_error(&mut self, SyntaxError { at, problem }: SyntaxError, line: &str, place: Place) {
        let text = format!("syntax error, {problem}");
        let place = place.part(at..at + 1);
        let hint = match line.trim_start().chars().next() {
            Some('[') => return self.skip_section(place, &text),
            Some('#') => COMMENT_HINT,
            _ if line[..at].contains('=') && !line.contains('"') => "put the value in double quotes",
            _ => "",
        };
        self.report.line_error(place, text, hint);
        if let (Some(scope), Some((name, _))) = (self.scope, line.split_once('=')) {
            self.mark_broken(scope, name.trim());
        }
    }

    fn ini_entry(&mut self, Entry { name, name_span, key, value }: Entry, line: &str, line_place: Place) {
        let name_place = line_place.part(name_span);
        let Some((value, span)) = value else {
            let hint = if name.starts_with('#') { COMMENT_HINT } else { "expected 'name = value'" };
            self.report.line_error(name_place, "value is NULL for a ZEND_INI_PARSER_ENTRY", hint);
            if let (Some(scope), Some(first_word)) = (self.scope, name.split([' ', '\t', ':']).next()) {
                self.mark_broken(scope, first_word);
            }
            return;
        };
        let place = line_place.part(span.clone());
        if key.is_none() && name.eq_ignore_ascii_case("include") {
            return self.include(value, place);
        }
        let Some(scope) = self.scope else { return };
        if key.is_some() && scope == Scope::Global {
            let hint = "this belongs in a pool's section";
            return self.report.line_error(name_place, "Array are not allowed in the global section", hint);
        }
        let unknown = || format!("unknown {} '{name}'", if key.is_some() { "directive" } else { "entry" });
        let Some(index) = scope.find(name) else {
            let hint = self.guess_meaning(scope, name, name_place);
            return self.report.line_error(name_place, unknown(), &hint);
        };
        let directive = &scope.directives()[index];
        if directive.takes_brackets() != key.is_some() {
            self.mark_broken(scope, name);
            let hint = if key.is_some() { "it takes no brackets" } else { "it needs brackets after its name" };
            return self.report.line_error(name_place, unknown(), hint);
        }
        let written = &line[span];
        if (written.contains(" #") || written.contains("\t#")) && !written.contains(['"', '\'']) {
            self.report.about_line(Level::Warning, place, "this '#' is part of the value", COMMENT_HINT);
        }
        if directive.shape == Shape::Command && is_partly_quoted(written) {
            let hint = "quote the whole value: \"program 'an argument'\"";
            return self.bad_value(scope, index, place, "INI syntax would remove these quotes", hint);
        }
        self.assign(scope, Assignment { index, key, value: Written::Value(value), place });
    }
}

fn is_partly_quoted(value: &str) -> bool {
    let is_one_string = |quote: char| {
        let inside = value.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote));
        inside.is_some_and(|inside| !inside.replace("\\\"", "").contains(quote))
    };
    value.contains(['"', '\'']) && !is_one_string('"') && !is_one_string('\'')
}
