//! Turns what was written into text: variables, `$pool` and constants.

use super::{Reader, Scope};
use crate::config::Level;
use crate::config::expression::{Expression, Piece, Variable};
use crate::config::report::Place;

impl Reader<'_> {
    pub(super) fn evaluate(&mut self, mut value: Expression, place: Place) -> Result<String, &'static str> {
        self.replace_variables(&mut value, place)?;
        Ok(value.evaluate(&mut |name| self.php.constant(name)))
    }

    pub(super) fn setting_text(
        &mut self,
        scope: Scope,
        value: Expression,
        place: Place,
    ) -> Result<String, &'static str> {
        let text = self.evaluate(value, place)?;
        match scope {
            _ if !text.contains("$pool") => Ok(text),
            Scope::Global => Err("Can't use '$pool' when the pool is not defined"),
            Scope::Pool(pool) => Ok(self.replace_pool(pool, &text, place)),
        }
    }

    pub(super) fn replace_pool(&mut self, pool: usize, text: &str, place: Place) -> String {
        let growth = text.matches("$pool").count() * self.document.pools[pool].name.len();
        if self.spend(growth, Some(place)) {
            text.replace("$pool", &self.document.pools[pool].name)
        } else {
            text.into()
        }
    }

    pub(super) fn replace_variables(&mut self, value: &mut Expression, place: Place) -> Result<(), &'static str> {
        let mut outcome = Ok(());
        value.replace(&mut |piece| {
            let replacement = match piece {
                Piece::Variable(variable) => Some(self.look_up(variable, place)),
                _ => None,
            };
            let text = if let Piece::Text(text) = piece { Some(text) } else { replacement.as_ref() };
            if text.is_some_and(|text| text.contains(['\0', char::REPLACEMENT_CHARACTER])) {
                outcome = Err("the text must be UTF-8, without NUL");
            }
            replacement
        });
        outcome
    }

    fn look_up(&mut self, variable: &Variable, place: Place) -> String {
        let Variable { name, fallback, from_php_ini } = variable;
        if self.must_stop() {
            return String::new();
        }
        let ini_entry = from_php_ini
            .then(|| self.ini_entries.entry(name.clone()).or_insert_with(|| self.php.ini_entry(name)).clone())
            .flatten();
        let found = ini_entry.or_else(|| Some(std::env::var_os(name)?.to_string_lossy().into_owned()));
        let Some(text) = found.or_else(|| fallback.clone()) else {
            if !from_php_ini {
                let text = format!("the environment variable '{name}' is not set, so it is taken as empty");
                self.report.add(Level::Warning, text, Some(place), &format!("write ${{{name}:-}} if that is intended"));
            }
            return String::new();
        };
        self.spend(text.len(), Some(place));
        text
    }
}
