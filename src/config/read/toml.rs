//! Reads a TOML file. Its tables are flattened into dotted names, so every way of nesting them means the same.

use std::collections::HashSet;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Assignment, Reader, Scope, Written};
use crate::config::expression::{Expression, Piece, Variable};
use crate::config::forms::{Shape, Table};
use crate::config::report::{MAX_ERRORS, Place, suggestion};
use crate::config::{Subject, ini};

const MAX_NAME_BYTES: usize = 1024;

/// A value under its full dotted name.
struct Leaf<'a> {
    name: String,
    name_span: Range<usize>,
    value: &'a Spanned<DeValue<'a>>,
}

struct File<'a> {
    number: usize,
    /// Lines with a syntax error, whose values are the parser's guesses.
    bad_lines: HashSet<usize>,
    includes: Vec<&'a Spanned<DeValue<'a>>>,
}

impl Reader<'_> {
    pub(super) fn read_toml(&mut self, number: usize, text: &str) {
        let (outer_scope, outer_subject) = (self.scope, self.report.subject().clone());
        let needs_mending = self.report.is_lenient() && DeTable::parse(text).is_err();
        let mended = needs_mending.then(|| self.without_broken_tables(number, text));
        let (root, mut errors) = DeTable::parse_recoverable(mended.as_deref().unwrap_or(text));
        let mut file = File { number, bad_lines: HashSet::new(), includes: Vec::new() };
        errors.truncate(MAX_ERRORS);
        errors.sort_by_key(|error| error.span().map(|span| span.start));
        self.report.blame(Subject::default());
        for error in errors {
            let place = Place::new(number, error.span().unwrap_or(0..0));
            if file.bad_lines.insert(self.report.line_number(place)) {
                self.toml_syntax_error(place, &error);
            }
        }

        for (key, value) in root.get_ref() {
            let place = Place::new(number, key.span());
            match (key.get_ref().to_ascii_lowercase().as_str(), value.get_ref()) {
                ("include", _) => file.includes.push(value),
                ("global", DeValue::Table(table)) => {
                    self.enter(Some(Scope::Global));
                    self.toml_section(&mut file, Scope::Global, table);
                }
                ("pool", DeValue::Table(pools)) => self.toml_pools(&mut file, pools),
                _ if self.is_on_bad_line(&file, place) => {}
                (name, value) => {
                    let hint = match suggestion(name, ["global", "pool", "include"]) {
                        hint if !hint.is_empty() && name != "pool" && name != "global" => hint,
                        _ if value.is_table() && name != "pool" => format!("a pool is written [pool.{name}]"),
                        _ => "settings belong under [global] or [pool.NAME]".into(),
                    };
                    let why = format!("unknown entry '{}'", key.get_ref());
                    match value.as_table() {
                        Some(table) => self.blame_unknown_table(name, table, place, &why),
                        None => self.blame_outside_tables(place, &why),
                    }
                    self.report.line_error(place, why, &hint);
                }
            }
        }
        // Included files come last wherever the key stands, so that they override this one.
        for value in file.includes {
            let patterns = value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| array);
            for pattern in patterns {
                let place = Place::new(number, pattern.span());
                self.report.blame(if self.is_in_set {
                    Subject::file(self.report.path(place))
                } else {
                    Subject::default()
                });
                match pattern.get_ref().as_str().ok_or("expected a string".into()).and_then(template) {
                    _ if self.must_stop() => {}
                    Ok(pattern) => {
                        self.scope = Some(Scope::Global);
                        self.include(pattern, place);
                    }
                    Err(why) => {
                        self.report.line_error(place, format!("unable to parse value for entry 'include': {why}"), "")
                    }
                }
            }
        }
        self.scope = outer_scope;
        self.report.blame(outer_subject);
    }

    /// As in `[shop.env]` or `[pools.shop]`.
    fn blame_unknown_table(&mut self, name: &str, table: &DeTable, place: Place, why: &str) {
        let inner = table.iter().filter(|(_, value)| value.get_ref().is_table()).map(|(key, _)| &**key.get_ref());
        let (path, reason) = (self.report.path(place).to_owned(), self.report.at_line(place, why));
        self.blame_lost_lines(&path, &inner.chain([name]).collect::<Vec<_>>(), &reason);
        self.document.lost_section = true;
    }

    fn toml_pools<'a>(&mut self, file: &mut File<'a>, pools: &'a DeTable<'a>) {
        for (name, section) in pools {
            let place = Place::new(file.number, name.span());
            match (template(name.get_ref()), section.get_ref()) {
                _ if self.must_stop() => {}
                (Ok(name), DeValue::Table(table)) => {
                    self.open_section(name, place);
                    if let Some(scope) = self.scope {
                        self.toml_section(file, scope, table);
                    }
                }
                (Ok(_), _) => self.skip_section(place, "a pool's settings belong under [pool.NAME]"),
                (Err(why), _) => self.skip_section(place, &why),
            }
        }
    }

    fn toml_section<'a>(&mut self, file: &mut File<'a>, scope: Scope, table: &'a DeTable<'a>) {
        let mut leaves = Vec::new();
        flatten(table, "", None, &mut leaves);
        leaves.sort_by_key(|leaf| leaf.name_span.start);
        for Leaf { name, name_span, value } in leaves {
            let name_place = Place::new(file.number, name_span);
            if self.must_stop() {
                break;
            } else if self.is_on_bad_line(file, name_place) {
                self.mark_broken(scope, &name);
            } else if scope == Scope::Global && name.eq_ignore_ascii_case("include") {
                file.includes.push(value);
            } else {
                self.toml_entry(scope, &name, name_place, value);
            }
        }
    }

    fn toml_entry(&mut self, scope: Scope, name: &str, name_place: Place, value: &Spanned<DeValue>) {
        let (head, tail) = name.split_once('.').unwrap_or((name, ""));
        let row = scope.find(head).filter(|&index| scope.directives()[index].takes_brackets());
        let Some(index) = row.or_else(|| scope.find(name)).filter(|_| name.len() < MAX_NAME_BYTES) else {
            let mut hint = self.guess_meaning(scope, name, name_place);
            if hint.is_empty() {
                hint = self.guess_meaning(scope, head, name_place);
            }
            return self.report.line_error(name_place, format!("unknown entry '{name}'"), &hint);
        };
        let place = Place::new(name_place.file, value.span());
        let key = row.map(|_| template(tail)).transpose();
        match key.and_then(|key| Ok((key, written(value.get_ref(), scope.directives()[index].shape)?))) {
            Ok((key, value)) => self.assign(scope, Assignment { index, key, value, place }),
            Err(why) => self.bad_value(scope, index, place, &why, ""),
        }
    }

    fn is_on_bad_line(&self, file: &File, place: Place) -> bool {
        !file.bad_lines.is_empty() && file.bad_lines.contains(&self.report.line_number(place))
    }
}

/// The parser bounds how deep tables nest.
fn flatten<'a>(table: &'a DeTable<'a>, prefix: &str, parent: Option<Range<usize>>, leaves: &mut Vec<Leaf<'a>>) {
    for (key, value) in table {
        let name = format!("{prefix}{}", key.get_ref());
        let follows_parent = parent.as_ref().filter(|parent| parent.end + 1 == key.span().start);
        let name_span = follows_parent.map_or(key.span().start, |parent| parent.start)..key.span().end;
        // A variable may be called `text`.
        let is_value = tagged(value.get_ref()).is_some() && !name.eq_ignore_ascii_case("env");
        match value.get_ref() {
            DeValue::Table(inner) if name.len() < MAX_NAME_BYTES && !is_value => {
                flatten(inner, &format!("{name}."), Some(name_span), leaves);
            }
            _ => leaves.push(Leaf { name, name_span, value }),
        }
    }
}

/// Reads `{ expression = "..." }` and `{ text = "..." }`.
fn tagged<'a>(value: &'a DeValue) -> Option<(&'a str, &'a str)> {
    let (tag, inner) = value.as_table().filter(|table| table.len() == 1)?.iter().next()?;
    Some((&**tag.get_ref(), inner.get_ref().as_str()?)).filter(|(tag, _)| matches!(*tag, "expression" | "text"))
}

fn written(value: &DeValue, shape: Shape) -> Result<Written, String> {
    Ok(match value {
        DeValue::String(text) => Written::String(template(text)?),
        DeValue::Array(items) => {
            Written::Array(items.iter().map(|item| scalar(item.get_ref(), shape)).collect::<Result<_, _>>()?)
        }
        _ => Written::Value(scalar(value, shape)?),
    })
}

fn scalar(value: &DeValue, shape: Shape) -> Result<Expression, String> {
    let is_php_value = matches!(shape, Shape::Table(Table::Php { .. }));
    Ok(match (value, tagged(value)) {
        (_, Some(("expression", line))) => ini::parse_value(line).map_err(|error| error.problem)?,
        (_, Some((_, text))) => template(text)?,
        (DeValue::String(text), _) => template(text)?,
        (DeValue::Boolean(on), _) if is_php_value => Expression::text(if *on { "1" } else { "" }),
        (DeValue::Boolean(on), _) => Expression::text(on.to_string()),
        // 660 and 0o660 are the same mode.
        (DeValue::Integer(number), _) if shape == Shape::Octal && matches!(number.radix(), 8 | 10) => {
            Expression::text(format!("0{}", number.as_str()))
        }
        (DeValue::Integer(number), _) if shape != Shape::Octal => Expression::text(
            i64::from_str_radix(number.as_str(), number.radix()).map_err(|error| error.to_string())?.to_string(),
        ),
        (DeValue::Float(number), _) => Expression::text(number.as_str()),
        _ => return Err(format!("this {} has no meaning here", value.type_str())),
    })
}

/// Finds the `${NAME}` in a string. `$${` stands for a plain `${`.
pub(super) fn template(text: &str) -> Result<Expression, String> {
    ini::check_length(text).map_err(|error| error.problem)?;
    let mut pieces = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if before.ends_with('$') {
            pieces.push(Piece::Text(format!("{before}{{")));
            rest = after;
        } else {
            let (inside, after) = after.split_once('}').ok_or("a ${ is never closed; write $${ for a plain one")?;
            pieces.extend([Piece::Text(before.into()), Piece::Variable(Variable::parse(inside, false)?)]);
            rest = after;
        }
    }
    pieces.push(Piece::Text(rest.into()));
    Ok(Expression::Joined(pieces))
}
