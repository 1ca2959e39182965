//! A value as it was written, before variables and PHP constants are looked up.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Joined(Vec<Piece>),
    /// `~` or `!`.
    Unary(char, Box<Expression>),
    /// `|`, `&` or `^`.
    Binary(Box<Expression>, char, Box<Expression>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// A bare word that stands for itself unless PHP has a constant of that name.
    Constant(String),
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub fallback: Option<String>,
    /// Whether a php.ini entry of this name comes before the environment.
    pub from_php_ini: bool,
}

impl Variable {
    /// Reads what stands between `${` and `}`.
    pub(super) fn parse(inside: &str, from_php_ini: bool) -> Result<Self, &'static str> {
        if inside.contains("${") {
            return Err("variables cannot be nested");
        }
        let (name, fallback) = inside.split_once(":-").map_or((inside, None), |(name, rest)| (name, Some(rest)));
        let unquote = |text: &str| text.strip_prefix('"').and_then(|t| t.strip_suffix('"')).unwrap_or(text).to_owned();
        match name.trim() {
            "" => Err("a variable needs a name"),
            name if name.contains(|c| "=;&|^$~(){!\"[\t\0".contains(c)) => Err("this cannot be a variable's name"),
            name => Ok(Self { name: name.to_owned(), fallback: fallback.map(unquote), from_php_ini }),
        }
    }
}

/// Whether PHP could have a constant of this name. Asking PHP takes a process, so `UTC` and `PROD` are ruled out here.
pub(super) fn may_be_constant(word: &str) -> bool {
    const WITHOUT_UNDERSCORE: &str =
        "INF NAN CODESET CRNCYSTR ERA GROUPING NOEXPR NOSTR RADIXCHAR THOUSEP YESEXPR YESSTR SOMAXCONN";
    word.starts_with(|c: char| c.is_ascii_uppercase() || c == '_')
        && word.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_')
        && (word.contains('_') || word.starts_with("SIG") || WITHOUT_UNDERSCORE.split(' ').any(|name| name == word))
}

impl Expression {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Joined(vec![Piece::Text(text.into())])
    }

    pub fn pieces(&self) -> Vec<&Piece> {
        match self {
            Self::Joined(pieces) => pieces.iter().collect(),
            Self::Unary(_, operand) => operand.pieces(),
            Self::Binary(left, _, right) => [left.pieces(), right.pieces()].concat(),
        }
    }

    pub(super) fn constants(&self) -> impl Iterator<Item = &str> {
        self.pieces().into_iter().filter_map(|piece| match piece {
            Piece::Constant(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The value, if it depends on neither the environment nor PHP.
    pub(super) fn literal(&self) -> Option<String> {
        self.pieces().iter().all(|piece| matches!(piece, Piece::Text(_))).then(|| self.evaluate(&mut |_| None))
    }

    /// Replaces by text each piece for which `replacement` has some.
    pub fn replace(&mut self, replacement: &mut dyn FnMut(&Piece) -> Option<String>) {
        match self {
            Self::Joined(pieces) => {
                for piece in pieces {
                    if let Some(text) = replacement(piece) {
                        *piece = Piece::Text(text);
                    }
                }
            }
            Self::Unary(_, operand) => operand.replace(replacement),
            Self::Binary(left, _, right) => {
                left.replace(replacement);
                right.replace(replacement);
            }
        }
    }

    /// Computes the value as PHP would. A variable that has not been replaced counts as unset.
    pub fn evaluate(&self, constant: &mut dyn FnMut(&str) -> Option<String>) -> String {
        match self {
            Self::Joined(pieces) => pieces
                .iter()
                .map(|piece| match piece {
                    Piece::Text(text) => text.clone(),
                    Piece::Constant(name) => constant(name).unwrap_or_else(|| name.clone()),
                    Piece::Variable(variable) => variable.fallback.clone().unwrap_or_default(),
                })
                .collect(),
            Self::Unary(operator, operand) => {
                let number = leading_number(&operand.evaluate(constant));
                if *operator == '~' { !number } else { i32::from(number == 0) }.to_string()
            }
            Self::Binary(left, operator, right) => {
                let left = leading_number(&left.evaluate(constant));
                let right = leading_number(&right.evaluate(constant));
                match operator {
                    '|' => left | right,
                    '&' => left & right,
                    _ => left ^ right,
                }
                .to_string()
            }
        }
    }

    fn write_operand(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if matches!(self, Self::Binary(..)) { write!(f, "({self})") } else { write!(f, "{self}") }
    }
}

/// C's `atoi`, which is how PHP reads an operand.
fn leading_number(text: &str) -> i32 {
    let text = text.trim_ascii_start();
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text).bytes().take_while(u8::is_ascii_digit);
    digits.fold(0i64, |sum, digit| sum.saturating_mul(10).saturating_add(sign * i64::from(digit - b'0'))) as i32
}

/// Writes php.ini syntax, in which all text is quoted.
impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Joined(pieces) if pieces.is_empty() => f.write_str("\"\""),
            Self::Joined(pieces) => pieces.iter().try_for_each(|piece| match piece {
                Piece::Text(text) if pieces.len() == 1 && text.parse::<u32>().is_ok() => f.write_str(text),
                Piece::Text(text) => {
                    write!(f, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$"))
                }
                Piece::Constant(name) => f.write_str(name),
                Piece::Variable(variable) => variable.fmt(f),
            }),
            Self::Unary(operator, operand) => {
                write!(f, "{operator}")?;
                operand.write_operand(f)
            }
            Self::Binary(left, operator, right) => {
                write!(f, "{left} {operator} ")?;
                right.write_operand(f)
            }
        }
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fallback {
            Some(fallback) => write!(f, "${{{}:-{fallback}}}", self.name),
            None => write!(f, "${{{}}}", self.name),
        }
    }
}
