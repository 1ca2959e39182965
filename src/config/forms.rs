//! The forms that a directive's value can take: how each is read, and how `-tt` shows it.

use std::time::Duration;

use super::{Level, LogFormat};

/// What the readers have to know about a form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Text,
    Number,
    Flag,
    Octal,
    Command,
    Table(Table),
}

/// The directives that take brackets in INI files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    SuppressPath,
    Env,
    Php { admin: bool, flag: bool },
}

pub trait Form: Clone + Default {
    /// What the reference calls it.
    const NAME: &str;
    const SHAPE: Shape = Shape::Text;
    const CHOICES: &[&str] = &[];
    /// What `-tt` shows when there is no value.
    const UNSET: &str = "undefined";

    fn parse(text: &str) -> Result<Self, &'static str>;
    fn show(&self) -> String;

    fn from_array(_items: Vec<String>) -> Result<Self, &'static str> {
        Err("expected one value, not an array")
    }
}

impl Form for String {
    const NAME: &str = "text";

    fn parse(text: &str) -> Result<Self, &'static str> {
        Ok(text.to_owned())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

impl Form for bool {
    const NAME: &str = "boolean";
    const SHAPE: Shape = Shape::Flag;

    fn parse(text: &str) -> Result<Self, &'static str> {
        match text.trim().to_ascii_lowercase().as_str() {
            "1" | "yes" | "on" | "true" => Ok(true),
            "" | "0" | "no" | "off" | "false" | "none" => Ok(false),
            _ => Err("invalid boolean value"),
        }
    }

    fn show(&self) -> String {
        if *self { "yes" } else { "no" }.into()
    }
}

impl Form for i32 {
    const NAME: &str = "integer";
    const SHAPE: Shape = Shape::Number;

    fn parse(text: &str) -> Result<Self, &'static str> {
        match text.trim() {
            "" => Ok(0),
            text => text.parse().map_err(|_| "is not a valid number (greater or equal than zero)"),
        }
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

/// Declares a form that wraps another type.
macro_rules! form {
    ($(#[$doc:meta])* $form:ident($inner:ty), $name:literal, $shape:ident, $parse:expr, $show:expr) => {
        $(#[$doc])*
        #[derive(Clone, Default)]
        pub struct $form(pub $inner);

        impl Form for $form {
            const NAME: &str = $name;
            const SHAPE: Shape = Shape::$shape;

            fn parse(text: &str) -> Result<Self, &'static str> {
                $parse(text.trim()).map(Self)
            }

            fn show(&self) -> String {
                $show(&self.0)
            }
        }
    };
}

form!(Time(Duration), "time", Number, parse_time, show_time);
form! {
    /// The one time that php-fpm shows without its unit.
    IdleTime(Duration), "time", Number, parse_time,
    |time: &Duration| if time.subsec_millis() == 0 { time.as_secs().to_string() } else { show_time(time) }
}
form!(TimeOrOff(Duration), "time or off", Number, |text| unless_off(text, parse_time), show_time);
form!(SizeOrOff(u64), "size or off", Number, |text| unless_off(text, parse_size), u64::to_string);
form! {
    /// In thousandths.
    CoresOrOff(u32), "cores or off", Number, |text| unless_off(text, parse_cores),
    |millicores: &u32| (f64::from(*millicores) / 1000.0).to_string()
}
form!(CountOrOff(u32), "integer or off", Number, |text| unless_off(text, parse_count), u32::to_string);
form! {
    /// -1 is unlimited.
    CoreLimit(i32), "integer or unlimited", Number, parse_core_limit, i32::to_string
}
form! {
    /// Permission bits, and the digits that they were written with.
    Permissions(Option<(u32, String)>), "octal mode", Octal, parse_permissions,
    |mode: &Option<(u32, String)>| mode.clone().unwrap_or_default().1
}
form!(Facility(i32), "facility", Text, parse_facility, i32::to_string);

fn unless_off<T: Default>(text: &str, parse: fn(&str) -> Result<T, &'static str>) -> Result<T, &'static str> {
    if <bool as Form>::parse(text) == Ok(false) { Ok(T::default()) } else { parse(text) }
}

fn number_and_unit(text: &str) -> Option<(u64, String)> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((digits.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    const INVALID: &str = "invalid time value";
    const UNKNOWN_SUFFIX: &str = "unknown suffix used in time value";
    let ends_badly = text.ends_with(|c: char| !c.is_ascii_digit() && !"smhd".contains(c));
    let (number, unit) = number_and_unit(text).ok_or(if ends_badly { UNKNOWN_SUFFIX } else { INVALID })?;
    let milliseconds = match unit.as_str() {
        "ms" => 1,
        "" | "s" => 1000,
        "m" => 60_000,
        "h" => 3_600_000,
        "d" => 86_400_000,
        unit => return Err(if unit.starts_with(char::is_alphabetic) { UNKNOWN_SUFFIX } else { INVALID }),
    };
    // The cap is php-fpm's, and keeps every deadline within the clock's range.
    let time = Duration::from_millis(number.saturating_mul(milliseconds));
    if time.as_secs() <= i32::MAX as u64 { Ok(time) } else { Err(INVALID) }
}

pub fn show_time(time: &Duration) -> String {
    if time.subsec_millis() == 0 { format!("{}s", time.as_secs()) } else { format!("{}ms", time.as_millis()) }
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = number_and_unit(text).and_then(|(number, unit)| {
        let power = ["", "k", "m", "g"].iter().position(|known| *known == unit)?;
        number.checked_mul(1 << (10 * power))
    });
    bytes.ok_or("invalid size (a whole number, with K, M or G if it is not in bytes)")
}

/// The least is the kernel's.
fn parse_cores(text: &str) -> Result<u32, &'static str> {
    let cores = text.parse().ok().filter(|cores| (0.01..=100_000.0).contains(cores));
    cores.map(|cores: f64| (cores * 1000.0).round() as u32).ok_or("invalid number of cores (0.01 or more, such as 1.5)")
}

fn parse_count(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|&count| count <= 1_000_000).ok_or("invalid count (a whole number up to 1000000)")
}

fn parse_core_limit(text: &str) -> Result<i32, &'static str> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(-1);
    }
    Some(Form::parse(text)?).filter(|limit| *limit >= 0).ok_or("must be greater than zero or 'unlimited'")
}

fn parse_permissions(text: &str) -> Result<Option<(u32, String)>, &'static str> {
    match u32::from_str_radix(text, 8) {
        _ if text.is_empty() => Ok(None),
        Ok(mode) if mode <= 0o7777 => Ok(Some((mode, text.to_owned()))),
        _ => Err("invalid mode (octal digits, such as 0660)"),
    }
}

fn parse_facility(text: &str) -> Result<i32, &'static str> {
    let known = "auth authpriv cron daemon ftp kern lpr mail news syslog user uucp \
                 local0 local1 local2 local3 local4 local5 local6 local7";
    let name = known.split(' ').find(|name| name.eq_ignore_ascii_case(text));
    name.and_then(|name| name.parse::<syslog::Facility>().ok()).map(|facility| facility as i32).ok_or("invalid value")
}

/// Items that are split at commas, at blanks or at both, or given as a TOML array.
#[derive(Clone, Default)]
pub struct List<const COMMAS: bool, const BLANKS: bool> {
    written: String,
    pub items: Vec<String>,
}

pub type CommaList = List<true, false>;
pub type BlankList = List<false, true>;
pub type AnyList = List<true, true>;

impl<const COMMAS: bool, const BLANKS: bool> Form for List<COMMAS, BLANKS> {
    const NAME: &str = "list";

    fn parse(text: &str) -> Result<Self, &'static str> {
        let items = text.split(|c: char| COMMAS && c == ',' || BLANKS && c.is_whitespace()).map(str::trim);
        Ok(Self { written: text.to_owned(), items: items.filter(|item| !item.is_empty()).map(Into::into).collect() })
    }

    fn from_array(items: Vec<String>) -> Result<Self, &'static str> {
        Ok(Self { written: items.join(if BLANKS { " " } else { "," }), items })
    }

    fn show(&self) -> String {
        self.written.clone()
    }
}

#[derive(Clone, Default)]
pub struct CommandLine(pub Vec<String>);

impl Form for CommandLine {
    const NAME: &str = "command";
    const SHAPE: Shape = Shape::Command;

    fn parse(text: &str) -> Result<Self, &'static str> {
        shlex::split(text).map(Self).ok_or("a quote is never closed")
    }

    fn from_array(items: Vec<String>) -> Result<Self, &'static str> {
        Ok(Self(items))
    }

    fn show(&self) -> String {
        shlex::try_join(self.0.iter().map(String::as_str)).unwrap_or_default()
    }
}

impl Form for Option<Level> {
    const NAME: &str = "choice";
    const CHOICES: &[&str] = &["alert", "error", "warning", "notice", "debug"];
    const UNSET: &str = "unknown value";

    fn parse(text: &str) -> Result<Self, &'static str> {
        Ok(Some(match text.trim().to_ascii_lowercase().as_str() {
            "alert" => Level::Alert,
            "error" => Level::Error,
            "warning" | "warn" => Level::Warning,
            "notice" => Level::Notice,
            "debug" => Level::Debug,
            _ => return Err("invalid value for 'log_level'"),
        }))
    }

    fn show(&self) -> String {
        self.map(|level| format!("{level:?}").to_uppercase()).unwrap_or_default()
    }
}

/// Declares a form that is one of a few words.
macro_rules! choice {
    ($form:ident, $error:literal, $first:ident = $first_word:literal $(, $variant:ident = $word:literal)+) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $form {
            #[default]
            $first,
            $($variant),+
        }

        impl Form for $form {
            const NAME: &str = "choice";
            const CHOICES: &[&str] = &[$first_word, $($word),+];

            fn parse(text: &str) -> Result<Self, &'static str> {
                let index = Self::CHOICES.iter().position(|word| word.eq_ignore_ascii_case(text.trim()));
                Ok([Self::$first, $(Self::$variant),+][index.ok_or($error)?])
            }

            fn show(&self) -> String {
                Self::CHOICES[*self as usize].into()
            }
        }
    };
}

choice! {
    PmMode, "invalid process manager (static, dynamic or ondemand)",
    Static = "static", Dynamic = "dynamic", Ondemand = "ondemand", Auto = "auto"
}
choice!(OverloadMode, "invalid overload mode (queue or shed)", Queue = "queue", Shed = "shed");
choice! {
    WorkerKind, "invalid worker kind (php, resident, task, fastcgi or cgi)",
    Php = "php", Resident = "resident", Task = "task", Fastcgi = "fastcgi", Cgi = "cgi"
}

impl WorkerKind {
    pub fn runs_php(self) -> bool {
        !matches!(self, Self::Fastcgi | Self::Cgi)
    }
}

choice! {
    DispatchMode, "invalid dispatch mode (idle, round_robin or affinity)",
    Idle = "idle", RoundRobin = "round_robin", Affinity = "affinity"
}
choice!(LogStyle, "invalid log format (text or json)", Text = "text", Json = "json");

impl From<LogStyle> for LogFormat {
    fn from(style: LogStyle) -> Self {
        match style {
            LogStyle::Text => Self::Text,
            LogStyle::Json => Self::Json,
        }
    }
}

/// Declares the stand-in for a table in the schema. The rows themselves are kept in one list, in file order.
macro_rules! table {
    ($form:ident, $name:literal, $table:expr) => {
        #[derive(Clone, Default)]
        pub struct $form;

        impl Form for $form {
            const NAME: &str = $name;
            const SHAPE: Shape = Shape::Table($table);

            fn parse(_: &str) -> Result<Self, &'static str> {
                Err("expected a table of names and values")
            }

            fn show(&self) -> String {
                String::new()
            }
        }
    };
}

table!(SuppressedPaths, "array", Table::SuppressPath);
table!(Environment, "table of text", Table::Env);
table!(PhpValues, "table of text", Table::Php { admin: false, flag: false });
table!(PhpFlags, "table of booleans", Table::Php { admin: false, flag: true });
table!(PhpAdminValues, "table of text", Table::Php { admin: true, flag: false });
table!(PhpAdminFlags, "table of booleans", Table::Php { admin: true, flag: true });
