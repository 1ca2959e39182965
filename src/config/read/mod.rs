//! Reads files of either format into sections of typed settings.

mod blame;
mod defaults;
mod files;
mod ini;
mod rows;
mod toml;
mod toml_syntax;
mod values;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use blame::Top;
pub use defaults::DEFAULTS;
pub use files::{MAX_FILE_BYTES, MAX_FILES, MAX_INCLUDE_DEPTH, MAX_TOML_FILE_BYTES, MAX_TOTAL_BYTES, is_toml};
pub use rows::{Row, Rows, adds_up, constant_expression};

use super::PhpNames;
use super::expression::Expression;
use super::paths::Prefix;
use super::report::{Place, Report, closest};
use super::schema::{GLOBAL, GlobalSettings, POOL, PoolSettings};
use super::setting::{Directive, Input, Slot};

const COMMENT_HINT: &str = "a comment starts with ';'";
const MAX_POOL_NAME_BYTES: usize = 255;
pub const MAX_POOLS: usize = 20_000;

#[derive(Default)]
pub struct Document {
    pub global: GlobalSettings,
    pub pools: Vec<PoolSection>,
    /// The assignments as they were written, kept only for `Purpose::Transcribe`.
    pub transcript: Vec<(Scope, Assignment)>,
    /// Some file could not be read, so nothing can be said about what is missing.
    pub incomplete: bool,
    /// A section's header was wrong, and it may have been a pool's.
    pub lost_section: bool,
    /// The lower-case names of the pools that lines which were not read may belong to, each with the mistake.
    pub suspects: HashMap<String, String>,
}

pub struct PoolSection {
    pub name: String,
    pub written_name: Expression,
    pub place: Place,
    pub settings: PoolSettings,
    pub rows: Rows,
    /// Those that have lines of it, as in [`Place`].
    pub files: BTreeSet<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Global,
    Pool(usize),
}

impl Scope {
    pub fn directives(self) -> &'static [Directive] {
        if self == Self::Global { GLOBAL } else { POOL }
    }

    fn find(self, name: &str) -> Option<usize> {
        self.directives().iter().position(|directive| directive.is_called(name))
    }
}

#[derive(Clone)]
pub struct Assignment {
    /// Into the scope's directives.
    pub index: usize,
    pub key: Option<Expression>,
    pub value: Written,
    pub place: Place,
}

impl Assignment {
    /// Roughly the bytes that it takes to hold.
    fn length(&self) -> usize {
        let key = self.key.as_ref().map_or(0, |key| key.to_string().len());
        size_of::<Row>() + key + self.place.end - self.place.start
    }
}

#[derive(Clone)]
pub enum Written {
    Value(Expression),
    /// A TOML string, which in a PHP setting is an expression if it can be nothing else.
    String(Expression),
    Array(Vec<Expression>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    /// Values that depend on the environment or on PHP are recorded, but not checked.
    Transcribe,
}

pub(super) fn read(
    path: &Path,
    prefix: Prefix,
    purpose: Purpose,
    php: &mut dyn PhpNames,
    report: &mut Report,
) -> Document {
    let mut reader = Reader {
        document: Document::default(),
        report,
        php,
        purpose,
        prefix,
        scope: Some(Scope::Global),
        top: Top::Past,
        is_in_set: false,
        pool_numbers: HashMap::new(),
        ini_entries: HashMap::new(),
        defaults: Vec::new(),
        usage: files::Usage::default(),
    };
    reader.read_file(path, None);
    reader.apply_defaults();
    reader.document
}

struct Reader<'a> {
    document: Document,
    report: &'a mut Report,
    php: &'a mut dyn PhpNames,
    purpose: Purpose,
    prefix: Prefix,
    /// `None` after a section header that was wrong.
    scope: Option<Scope>,
    top: Top,
    /// Whether a wildcard has included the file.
    is_in_set: bool,
    /// By lower-case name.
    pool_numbers: HashMap<String, usize>,
    ini_entries: HashMap<String, Option<String>>,
    /// The lines of `[*]`.
    defaults: Vec<Assignment>,
    usage: files::Usage,
}

impl Reader<'_> {
    /// Opens a section, or reopens one whose name differs only in case.
    fn open_section(&mut self, written_name: Expression, place: Place) {
        let name = match self.evaluate(written_name.clone(), place) {
            Ok(name) if name.is_empty() && self.purpose == Purpose::Transcribe => written_name.to_string(),
            Ok(name) => name.trim().to_owned(),
            Err(why) => return self.skip_section(place, why),
        };
        if name.is_empty() || name.len() > MAX_POOL_NAME_BYTES || name.contains(char::is_control) {
            let why = format!("a pool's name must be 1 to {MAX_POOL_NAME_BYTES} bytes of printable text");
            return self.skip_section(place, &why);
        }
        if name.eq_ignore_ascii_case("global") {
            return self.enter(Some(Scope::Global));
        }
        let pools = &mut self.document.pools;
        let number = *self.pool_numbers.entry(name.to_ascii_lowercase()).or_insert(pools.len());
        if number == MAX_POOLS {
            return self.give_up(format!("the configuration has more than {MAX_POOLS} pools"), Some(place));
        }
        if number == pools.len() {
            let (settings, rows, files) = Default::default();
            pools.push(PoolSection { name, written_name, place, settings, rows, files });
        }
        pools[number].files.insert(place.file);
        self.enter(Some(Scope::Pool(number)));
    }

    fn assign(&mut self, scope: Scope, assignment: Assignment) {
        let Assignment { index, place, .. } = assignment;
        self.slot(scope, index).origin_mut().place = Some(place);
        if let Scope::Pool(number) = scope {
            self.document.pools[number].files.insert(place.file);
        }
        if self.purpose == Purpose::Transcribe {
            self.document.transcript.push((scope, assignment.clone()));
            if matches!(&assignment.value, Written::Value(value) if value.literal().is_none()) {
                return;
            }
        }
        if matches!(scope, Scope::Pool(number) if self.document.pools[number].name == DEFAULTS) {
            self.defaults.push(assignment.clone());
        }
        let directive = &scope.directives()[index];
        if let (Scope::Pool(pool), super::forms::Shape::Table(table)) = (scope, directive.shape) {
            return self.add_row(pool, directive, table, assignment);
        }
        let input = match assignment.value {
            Written::Value(value) | Written::String(value) => self.setting_text(scope, value, place).map(Input::One),
            Written::Array(items) => {
                let items = items.into_iter().map(|item| self.setting_text(scope, item, place));
                items.collect::<Result<_, _>>().map(Input::Array)
            }
        };
        if let Err(why) = input.and_then(|input| self.slot(scope, index).assign(input)) {
            self.bad_value(scope, index, place, why, "");
        }
    }

    fn bad_value(&mut self, scope: Scope, index: usize, place: Place, why: &str, hint: &str) {
        let directive = &scope.directives()[index];
        let choices = format!("expected one of: {}", directive.choices.join(", "));
        let hint = if directive.choices.is_empty() { hint } else { &choices };
        let name = self.spelling(directive, place);
        self.report.line_error(place, format!("unable to parse value for entry '{name}': {why}"), hint);
        self.slot(scope, index).origin_mut().broken = true;
    }

    /// Says what a name that `scope` does not have was probably meant to be.
    fn guess_meaning(&mut self, scope: Scope, name: &str, place: Place) -> String {
        if name.starts_with('#') {
            return COMMENT_HINT.into();
        } else if self.report.has_heard_enough() {
            return String::new();
        }
        match scope {
            Scope::Global if Scope::Pool(0).find(name).is_some() => return "this belongs in a pool's section".into(),
            Scope::Pool(_) if Scope::Global.find(name).is_some() => return "this belongs in [global]".into(),
            _ => {}
        }
        let names = scope.directives().iter().map(|directive| self.spelling(directive, place));
        let Some(meant) = closest(name, names.chain(["include"])) else { return String::new() };
        self.mark_broken(scope, meant);
        format!("did you mean '{meant}'?")
    }

    fn mark_broken(&mut self, scope: Scope, name: &str) {
        if let Some(index) = scope.find(name) {
            self.slot(scope, index).origin_mut().broken = true;
        }
    }

    fn spelling(&self, directive: &Directive, place: Place) -> &'static str {
        if self.in_toml(place) { directive.toml_name() } else { directive.name }
    }

    fn in_toml(&self, place: Place) -> bool {
        is_toml(self.report.path(place))
    }

    fn slot(&mut self, scope: Scope, index: usize) -> &mut dyn Slot {
        match scope {
            Scope::Global => self.document.global.slot_mut(index),
            Scope::Pool(number) => self.document.pools[number].settings.slot_mut(index),
        }
    }
}
