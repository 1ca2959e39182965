//! Rewrites a php-fpm configuration as TOML, with variables and expressions left as they are.

use std::collections::HashMap;

use super::expression::{Expression, Piece};
use super::forms::{Form, Shape, Table};
use super::paths::Prefix;
use super::read::{self, Assignment, DEFAULTS, Purpose, Scope, Written, adds_up, constant_expression};
use super::report::Report;
use super::{Layout, Message, NoPhp, Options, PhpVersion, toml_text};

/// Gives the result with its warnings. It checks only what the text alone shows, so it works away from the machine and
/// the environment that the file is meant for. `php` becomes the version of the pools that choose none.
pub fn transcribe(options: &Options, php: Option<PhpVersion>) -> Result<(Layout, Vec<Message>), Vec<Message>> {
    let (path, mut report) = (&options.path, Report::default());
    if read::is_toml(path) {
        report.error(format!("{} is TOML already", path.display()), None);
        return Err(report.messages);
    }
    let document = read::read(path, Prefix::global(options), Purpose::Transcribe, &mut NoPhp, &mut report);
    if report.errors > 0 {
        return Err(report.messages);
    }
    let mut global = Section::default();
    let mut pools: Vec<Section> = document.pools.iter().map(|_| Section::default()).collect();
    for (scope, assignment) in document.transcript {
        match scope {
            Scope::Global => global.add(scope, assignment),
            Scope::Pool(number) => pools[number].add(scope, assignment),
        }
    }
    // A pool's own line would override what the defaults say of its version or its kind.
    let has_defaults = document.pools.iter().any(|pool| pool.name == DEFAULTS);
    for (pool, section) in document.pools.iter().zip(&mut pools) {
        let settings = &pool.settings;
        let has_choice = settings.php_version.origin.place.or(settings.php_binary.origin.place).is_some();
        let needs_one = if has_defaults { pool.name == DEFAULTS } else { settings.kind.get().runs_php() };
        if let Some(version) = php.filter(|_| needs_one && !has_choice) {
            section.lines.push(("php.version".into(), vec![toml_text(&version.to_string())], Shape::Text));
        }
    }
    let pools = document
        .pools
        .into_iter()
        .zip(pools)
        .map(|(pool, section)| (pool.name, section.render(&format!("pool.{}", key(&pool.written_name)))));
    Ok((Layout { global: global.render("global"), pools: pools.collect() }, report.messages))
}

#[derive(Default)]
struct Section {
    /// Names and their values, in the order of their first appearance.
    lines: Vec<(String, Vec<String>, Shape)>,
    positions: HashMap<(Option<Table>, String), usize>,
}

impl Section {
    fn add(&mut self, scope: Scope, assignment: Assignment) {
        let directive = &scope.directives()[assignment.index];
        let Written::Value(value) = &assignment.value else { return };
        let value = render_value(value, directive.shape);
        let (table, label) = match (directive.shape, &assignment.key) {
            (Shape::Table(table), Some(row)) if table != Table::SuppressPath => (Some(table), key(row)),
            (Shape::Table(table), _) => (Some(table), String::new()),
            _ => (None, directive.toml_name().to_owned()),
        };
        let position = *self.positions.entry((table.map(Table::list), label.clone())).or_insert(self.lines.len());
        let Some((_, values, _)) = self.lines.get_mut(position) else {
            let name = match table {
                None => label,
                Some(Table::SuppressPath) => directive.name.into(),
                Some(_) => format!("{}.{label}", directive.name),
            };
            return self.lines.push((name, vec![value], directive.shape));
        };
        match table {
            None => *values = vec![value],
            Some(table) if adds_up(table, &label) => values.push(value),
            // The first row for a name wins.
            Some(_) => {}
        }
    }

    fn render(self, header: &str) -> String {
        let lines = self.lines.into_iter().map(|(name, mut values, shape)| {
            let is_paths = shape == Shape::Table(Table::SuppressPath);
            if !is_paths {
                // php-fpm loads the last extension first.
                values.reverse();
            }
            let values_text = values.join(", ");
            if is_paths || values.len() > 1 {
                format!("{name} = [{values_text}]\n")
            } else {
                format!("{name} = {values_text}\n")
            }
        });
        format!("[{header}]\n{}", String::from_iter(lines))
    }
}

fn render_value(value: &Expression, shape: Shape) -> String {
    if let Some(text) = value.literal() {
        let is_flag = matches!(shape, Shape::Flag | Shape::Table(Table::Php { flag: true, .. }));
        match <bool as Form>::parse(&text) {
            Ok(on) if is_flag => return on.to_string(),
            _ if shape == Shape::Number && text.parse::<i32>().is_ok_and(|number| number.to_string() == text) => {
                return text;
            }
            _ => {}
        }
        let string = toml_text(&text);
        let is_ambiguous = matches!(shape, Shape::Table(Table::Php { .. })) && constant_expression(&text).is_some();
        return if is_ambiguous { format!("{{ text = {string} }}") } else { string };
    }
    if let Some(text) = template(value) {
        return quote(&text);
    }
    let line = value.to_string();
    let reads_as_expression = matches!(shape, Shape::Table(Table::Php { flag: false, .. }))
        && constant_expression(&line).is_some_and(|expression| expression.to_string() == line);
    if reads_as_expression { quote(&line) } else { format!("{{ expression = {} }}", quote(&line)) }
}

/// The value as the content of a TOML string, if it is only text and variables of the environment.
fn template(value: &Expression) -> Option<String> {
    let Expression::Joined(pieces) = value else { return None };
    let mut done = String::new();
    let mut text = String::new();
    for piece in pieces {
        match piece {
            Piece::Text(more) => text.push_str(more),
            // A name with small letters may be a php.ini entry, which only an expression can reach.
            Piece::Variable(variable) if !variable.name.contains(char::is_lowercase) && !text.ends_with('$') => {
                done += &format!("{}{variable}", std::mem::take(&mut text).replace("${", "$${"));
            }
            _ => return None,
        }
    }
    Some(done + &text.replace("${", "$${"))
}

fn key(name: &Expression) -> String {
    let name = template(name).unwrap_or_else(|| name.pieces().into_iter().map(piece_text).collect());
    let is_bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare { name } else { quote(&name) }
}

fn piece_text(piece: &Piece) -> String {
    match piece {
        Piece::Text(text) | Piece::Constant(text) => text.clone(),
        Piece::Variable(variable) => variable.to_string(),
    }
}

fn quote(text: &str) -> String {
    toml::Value::from(text).to_string()
}
