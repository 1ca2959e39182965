//! The directives that hold many values: `env`, `php_value` and its relatives, and `access.suppress_path`.

use std::collections::HashMap;

use super::{Assignment, Reader, Scope, Written};
use crate::config::expression::{Expression, Piece};
use crate::config::forms::{Form, Table};
use crate::config::report::{Place, suggestion};
use crate::config::setting::Directive;
use crate::config::{Level, PhpValue, ini};

const ERROR_LEVELS: &str = "E_ALL E_ERROR E_WARNING E_PARSE E_NOTICE E_CORE_ERROR E_CORE_WARNING E_COMPILE_ERROR \
    E_COMPILE_WARNING E_USER_ERROR E_USER_WARNING E_USER_NOTICE E_STRICT E_RECOVERABLE_ERROR E_DEPRECATED \
    E_USER_DEPRECATED";

pub struct Row {
    pub table: Table,
    pub key: String,
    pub value: PhpValue,
    /// An `env` value of the form `$NAME`, unless the `$` came out of a variable.
    pub copies_variable: bool,
}

impl Row {
    pub fn text(&self) -> &str {
        let (PhpValue::Text(text) | PhpValue::Expression(text)) = &self.value;
        text
    }
}

#[derive(Default)]
pub struct Rows {
    /// In file order.
    pub all: Vec<Row>,
    /// The row that counts for each name.
    winners: HashMap<(Table, String), usize>,
    /// So many are the pool's own, which no default overrides.
    own: usize,
}

impl Table {
    /// Flags and values are one list.
    pub fn list(self) -> Self {
        match self {
            Self::Php { admin, .. } => Self::Php { admin, flag: false },
            other => other,
        }
    }
}

/// Whether every row for this name takes effect, rather than one.
pub fn adds_up(table: Table, key: &str) -> bool {
    match table {
        Table::SuppressPath => true,
        Table::Env => false,
        Table::Php { .. } => matches!(key, "extension" | "disable_functions" | "disable_classes"),
    }
}

impl Rows {
    /// Every row of a list, last first, as php-fpm shows them.
    pub fn listed(&self, list: Table) -> impl Iterator<Item = &Row> {
        self.all.iter().rev().filter(move |row| row.table.list() == list)
    }

    /// The same, less the rows that another overrides.
    pub fn in_force(&self, list: Table) -> impl Iterator<Item = &Row> {
        self.listed(list).filter(move |row| {
            self.winners.get(&(list, row.key.clone())).is_none_or(|&winner| std::ptr::eq(*row, &self.all[winner]))
        })
    }

    /// Further rows come from `[*]`.
    pub(super) fn end_own(&mut self) {
        self.own = self.all.len();
    }

    /// In INI the first row for a name wins, as in php-fpm. In TOML a later file `overrides` it.
    fn push(&mut self, row: Row, overrides: bool) {
        if !adds_up(row.table, &row.key) {
            let winner = *self.winners.entry((row.table.list(), row.key.clone())).or_insert(self.all.len());
            if overrides && (self.own..self.all.len()).contains(&winner) {
                self.all[winner] = row;
                return;
            }
        }
        self.all.push(row);
    }
}

/// Reads text as an expression if it is nothing but names of constants, numbers and bit operators.
pub fn constant_expression(text: &str) -> Option<Expression> {
    if !text.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || "_-|&^~!() \t".contains(c)) {
        return None;
    }
    let expression = ini::parse_value(text).ok()?;
    let is_number = |text: &str| text.trim().is_empty() || text.parse::<i64>().is_ok();
    let plain = expression.pieces().iter().all(|piece| !matches!(piece, Piece::Text(text) if !is_number(text)));
    let names_constant = expression.constants().next().is_some();
    (plain && names_constant).then_some(expression)
}

impl Reader<'_> {
    pub(super) fn add_row(&mut self, pool: usize, directive: &Directive, table: Table, assignment: Assignment) {
        let Assignment { key, value, place, .. } = assignment;
        let name = directive.name;
        let key = match key.map(|key| self.evaluate(key, place)).transpose() {
            Ok(key) => key.unwrap_or_default(),
            Err(why) => return self.report.line_error(place, why, ""),
        };
        match (table, key.is_empty()) {
            (Table::SuppressPath, false) => {
                return self.report.line_error(place, format!("Keys provided to field '{name}' are ignored"), "");
            }
            (Table::Env | Table::Php { .. }, true) => {
                return self.report.line_error(place, format!("You must provide a key for field '{name}'"), "");
            }
            _ => {}
        }
        let values = match value {
            // Lists are applied last row first, and extensions have to load in the order of their array.
            Written::Array(items) if adds_up(table, &key) && table != Table::SuppressPath => {
                items.into_iter().rev().map(Written::Value).collect()
            }
            Written::Array(items) if adds_up(table, &key) => items.into_iter().map(Written::Value).collect(),
            value => vec![value],
        };
        let in_toml = self.in_toml(place);
        for value in values {
            match self.row(pool, table, &key, value, place) {
                Err(why) => self.report.line_error(place, format!("error while parsing '{name}[{key}]' : {why}"), ""),
                Ok(row) => match (table, &row.value) {
                    (Table::Env, PhpValue::Text(text)) if text.is_empty() && !in_toml => {
                        self.report.line_error(
                            place,
                            "empty value",
                            "no, off, false, none and unset variables are empty too",
                        );
                    }
                    (Table::SuppressPath, PhpValue::Text(path)) if !path.starts_with('/') => {
                        self.report.line_error(
                            place,
                            format!("Values provided to field '{name}' must begin with '/'"),
                            "",
                        );
                    }
                    _ => {
                        self.check_error_level(&row, place);
                        self.document.pools[pool].rows.push(row, in_toml);
                    }
                },
            }
        }
    }

    fn row(&mut self, pool: usize, table: Table, key: &str, value: Written, place: Place) -> Result<Row, &'static str> {
        let (value, is_string) = match value {
            Written::Value(value) => (value, false),
            Written::String(value) => (value, true),
            Written::Array(_) => return Err("expected one value, not an array"),
        };
        if key.contains(|c: char| c == '=' || c.is_control()) {
            return Err("a name cannot hold '=' or control characters");
        }
        let first = value.pieces().into_iter().find(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        let names_variable = |text: &str| text.starts_with('$') && !text.starts_with("$pool");
        let copies_variable = table == Table::Env && matches!(first, Some(Piece::Text(text)) if names_variable(text));
        let value = match table {
            Table::Php { flag: false, .. } => self.php_value(pool, value, is_string, place)?,
            Table::Php { flag: true, .. } => {
                PhpValue::Text(u8::from(<bool as Form>::parse(&self.evaluate(value, place)?)?).to_string())
            }
            Table::Env | Table::SuppressPath => PhpValue::Text(self.setting_text(Scope::Pool(pool), value, place)?),
        };
        Ok(Row { table, key: key.to_owned(), value, copies_variable })
    }

    /// Constants stay unevaluated, because their values depend on the pool's PHP.
    fn php_value(
        &mut self,
        pool: usize,
        mut value: Expression,
        is_string: bool,
        place: Place,
    ) -> Result<PhpValue, &'static str> {
        self.replace_variables(&mut value, place)?;
        if let Some(text) = value.literal() {
            return Ok(match is_string.then(|| constant_expression(&text)).flatten() {
                Some(expression) => PhpValue::Expression(expression.to_string()),
                None => PhpValue::Text(self.replace_pool(pool, &text, place)),
            });
        }
        value.replace(&mut |piece| match piece {
            Piece::Text(text) => Some(self.replace_pool(pool, text, place)),
            _ => None,
        });
        let line = value.to_string();
        if line.contains(['\n', '\r']) { Err("an expression must be one line") } else { Ok(PhpValue::Expression(line)) }
    }

    /// PHP takes any text that it cannot read here as 0, which hides every error.
    fn check_error_level(&mut self, row: &Row, place: Place) {
        if row.key != "error_reporting" || !matches!(row.table, Table::Php { .. }) {
            return;
        }
        let wrong = match &row.value {
            PhpValue::Text(text) => Some(text.clone()).filter(|text| <i32 as Form>::parse(text).is_err()),
            PhpValue::Expression(line) => ini::parse_value(line).ok().and_then(|expression| {
                let unknown =
                    |name: &&str| name.starts_with("E_") && !ERROR_LEVELS.split(' ').any(|level| level == *name);
                expression.constants().find(unknown).map(str::to_owned)
            }),
        };
        let Some(wrong) = wrong.filter(|wrong| wrong.parse::<i64>().is_err()) else { return };
        let hint = match (&row.value, constant_expression(&wrong)) {
            (PhpValue::Text(_), Some(_)) => "constants count only where they are written bare".into(),
            _ => suggestion(&wrong, ERROR_LEVELS.split(' ')),
        };
        // php-fpm starts with such a line, so an INI file must still load.
        let level = if self.in_toml(place) { Level::Error } else { Level::Warning };
        let text = format!("'{wrong}' is not an error level, and PHP would take it as 0");
        self.report.about_line(level, place, text, &hint);
    }
}
