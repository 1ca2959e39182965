//! The listing of `-tt`, line for line as php-fpm gives it.

use super::forms::{Shape, Table};
use super::read::{Document, Rows};
use super::report::printable;
use super::setting::{Directive, Slot};
use super::{PhpNames, PhpValue, ini};

pub fn lines(document: &Document, php: &mut dyn PhpNames) -> Vec<String> {
    let mut lines = section("global", document.global.slots(), &Rows::default(), php);
    for pool in &document.pools {
        lines.extend(section(&pool.name, pool.settings.slots(), &pool.rows, php));
    }
    lines
}

fn section<'a>(
    name: &str,
    slots: impl Iterator<Item = (&'static Directive, &'a dyn Slot)>,
    rows: &Rows,
    php: &mut dyn PhpNames,
) -> Vec<String> {
    let mut lines = vec![format!("[{name}]")];
    for (directive, slot) in slots {
        let name = directive.name;
        match directive.shape {
            Shape::Table(Table::Php { flag: true, .. }) => {}
            Shape::Table(list) => lines
                .extend(rows.listed(list).map(|row| format!("\t{name}[{}] = {}", row.key, evaluate(&row.value, php)))),
            // php-fpm leaves it out.
            _ if name == "apparmor_hat" => {}
            _ if directive.inherited || slot.origin().place.is_some() => {
                lines.push(format!("\t{name} = {}", slot.show()));
            }
            _ => {}
        }
    }
    lines.push(" ".into());
    lines.iter().map(|line| printable(line)).collect()
}

fn evaluate(value: &PhpValue, php: &mut dyn PhpNames) -> String {
    match value {
        PhpValue::Text(text) => text.clone(),
        PhpValue::Expression(line) => ini::parse_value(line)
            .map_or_else(|_| line.clone(), |expression| expression.evaluate(&mut |name| php.constant(name))),
    }
}
