//! What a directive is, and what holds its value. The directives themselves are in `schema`.

use super::forms::{Form, Shape, WorkerKind};
use super::report::Place;

#[derive(Debug)]
pub struct Directive {
    /// The name in INI files and in `-tt`.
    pub name: &'static str,
    pub form: &'static str,
    pub choices: &'static [&'static str],
    pub default: Option<&'static str>,
    /// Whether php-fpm has it too.
    pub inherited: bool,
    pub help: &'static str,
    pub(super) shape: Shape,
    /// The kinds of pool that it applies to; `None` is all.
    pub(super) kinds: Option<&'static [WorkerKind]>,
}

impl Directive {
    /// In TOML a key cannot be both a value and a table.
    pub fn toml_name(&self) -> &'static str {
        match self.name {
            "pm" => "pm.mode",
            "listen" => "listen.address",
            name => name,
        }
    }

    /// The values of `worker.kind` that allow it, unless all do.
    pub fn kinds(&self) -> Option<Vec<String>> {
        self.kinds.map(|kinds| kinds.iter().map(Form::show).collect())
    }

    pub fn takes_brackets(&self) -> bool {
        matches!(self.shape, Shape::Table(_))
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name) || self.toml_name().eq_ignore_ascii_case(name)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// Where it was last set.
    pub place: Option<Place>,
    /// A mistake in it has been reported, so checks that would only echo that one are left out.
    pub broken: bool,
}

pub struct Setting<T> {
    pub value: Option<T>,
    pub origin: Origin,
}

impl<T: Form> Setting<T> {
    pub fn new(default: Option<&str>) -> Self {
        let value = default.map(|text| T::parse(text).expect("the schema's defaults are valid"));
        Self { value, origin: Origin::default() }
    }

    /// The value, else zero or empty.
    pub fn get(&self) -> T {
        self.value.clone().unwrap_or_default()
    }

    pub fn is_set(&self) -> bool {
        self.origin.place.is_some()
    }
}

impl Setting<String> {
    /// As in php-fpm, empty text is as good as none.
    pub fn text(&self) -> Option<&str> {
        self.value.as_deref().filter(|text| !text.is_empty())
    }
}

pub enum Input {
    One(String),
    Array(Vec<String>),
}

/// A setting of any form.
pub trait Slot {
    fn assign(&mut self, input: Input) -> Result<(), &'static str>;
    fn show(&self) -> String;
    fn origin(&self) -> Origin;
    fn origin_mut(&mut self) -> &mut Origin;
}

impl<T: Form> Slot for Setting<T> {
    fn assign(&mut self, input: Input) -> Result<(), &'static str> {
        self.value = Some(match input {
            Input::One(text) => T::parse(&text)?,
            Input::Array(items) => T::from_array(items)?,
        });
        Ok(())
    }

    fn show(&self) -> String {
        self.value.as_ref().map_or_else(|| T::UNSET.into(), T::show)
    }

    fn origin(&self) -> Origin {
        self.origin
    }

    fn origin_mut(&mut self) -> &mut Origin {
        &mut self.origin
    }
}

/// Declares a section: its list of directives, and a struct with a typed setting for each, in the same order.
macro_rules! section {
    ($list:ident, $settings:ident {$(
        $(#[doc = $help:literal])+
        $source:ident $name:literal $(for $kinds:ident)? => $field:ident: $form:ty $(= $default:expr)?;
    )+}) => {
        pub static $list: &[Directive] = &[$(Directive {
            name: $name,
            form: <$form>::NAME,
            choices: <$form>::CHOICES,
            default: section!(@optional $($default)?),
            inherited: section!(@inherited $source),
            help: concat!($($help),+).trim_ascii(),
            shape: <$form>::SHAPE,
            kinds: section!(@optional $($kinds)?),
        }),+];

        pub struct $settings {
            $(pub $field: Setting<$form>),+
        }

        impl Default for $settings {
            fn default() -> Self {
                Self { $($field: Setting::new(section!(@optional $($default)?))),+ }
            }
        }

        impl $settings {
            pub fn slots(&self) -> impl Iterator<Item = (&'static Directive, &dyn Slot)> {
                $list.iter().zip([$(&self.$field as &dyn Slot),+])
            }

            pub fn slot_mut(&mut self, index: usize) -> &mut dyn Slot {
                const FIELDS: &[fn(&mut $settings) -> &mut dyn Slot] = &[$(|settings| &mut settings.$field),+];
                FIELDS[index](self)
            }
        }
    };
    (@optional) => { None };
    (@optional $value:expr) => { Some($value) };
    (@inherited old) => { true };
    (@inherited new) => { false };
}

pub(super) use section;
