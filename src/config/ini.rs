//! The syntax of one line of a php-fpm configuration file, which is that of php.ini.

use std::ops::Range;

use super::expression::may_be_constant;
pub use super::expression::{Expression, Piece, Variable};

/// The most operators and parentheses in one value. It bounds the depth of every recursion over a value.
pub const MAX_OPERATORS: usize = 64;
/// The longest line or TOML string, which is also the most that Linux lets one variable of the environment hold.
pub const MAX_TEXT_BYTES: usize = 128 << 10;

/// A no-break space comes with lines that are copied from a web page.
const BLANKS: [char; 3] = [' ', '\t', '\u{a0}'];
const OPERATORS: [char; 7] = ['|', '&', '^', '~', '!', '(', ')'];

/// Spans are byte ranges within the line.
#[derive(Debug, Default, PartialEq)]
pub struct Line<'a> {
    pub section: Option<(Expression, Range<usize>)>,
    pub entry: Option<Entry<'a>>,
}

#[derive(Debug, PartialEq)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub name_span: Range<usize>,
    /// What stands in brackets after the name.
    pub key: Option<Expression>,
    /// `None` when the line has no `=`.
    pub value: Option<(Expression, Range<usize>)>,
}

#[derive(Debug, PartialEq)]
pub struct SyntaxError {
    pub at: usize,
    pub problem: String,
}

type Parsed<T> = Result<T, SyntaxError>;

/// Parses a line that has lost its line ending.
pub fn parse_line(text: &str) -> Parsed<Line<'_>> {
    check_length(text)?;
    let mut parser = Parser { text, at: 0, operators: 0 };
    let mut line = Line::default();
    parser.skip_blanks();
    let start = parser.at;
    if parser.take('[') {
        line.section = Some((parser.bracketed()?, start..parser.at));
    }
    if !parser.at_end() {
        line.entry = Some(parser.entry()?);
    }
    Ok(line)
}

/// Parses the right-hand side of an entry.
pub fn parse_value(text: &str) -> Parsed<Expression> {
    check_length(text)?;
    Parser { text, at: 0, operators: 0 }.value().map(|(value, _)| value)
}

pub(super) fn check_length(text: &str) -> Parsed<()> {
    let too_long = || SyntaxError { at: 0, problem: format!("this is longer than {} KiB", MAX_TEXT_BYTES >> 10) };
    if text.len() > MAX_TEXT_BYTES { Err(too_long()) } else { Ok(()) }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    operators: usize,
}

impl<'a> Parser<'a> {
    fn entry(&mut self) -> Parsed<Entry<'a>> {
        self.skip_blanks();
        let start = self.at;
        let name = self.take_until(|c| "=[;".contains(c)).trim_end_matches(BLANKS);
        if name.is_empty() {
            return self.unexpected();
        }
        let key = if self.take('[') { Some(self.bracketed()?) } else { None };
        self.skip_blanks();
        let value = match self.take('=') {
            true => Some(self.value()?),
            false if key.is_some() => return self.fail("expected '='"),
            false => None,
        };
        Ok(Entry { name, name_span: start..start + name.len(), key, value })
    }

    /// A section's name or an array's key. Unlike PHP, this expands no constants: `env[PHP_VERSION]` keeps its name.
    fn bracketed(&mut self) -> Parsed<Expression> {
        let mut pieces = Vec::new();
        self.skip_blanks();
        while !self.take(']') {
            if self.peek().is_none_or(|c| c == ';') {
                return self.fail("expected ']'");
            }
            if !self.quoted_or_variable(&mut pieces)? {
                let word = self.word(|c| "];\"'".contains(c));
                let before_quote_or_end = matches!(self.peek(), Some(']' | '"'));
                pieces.push(Piece::Text(if before_quote_or_end { word.trim_end_matches(BLANKS) } else { word }.into()));
            }
        }
        Ok(Expression::Joined(pieces))
    }

    fn value(&mut self) -> Parsed<(Expression, Range<usize>)> {
        self.skip_blanks();
        let start = self.at;
        let value = match keyword(self.take_until(|c| c == ';').trim_end_matches(BLANKS)) {
            Some(text) => Expression::text(text),
            None => {
                self.at = start;
                if self.at_end() { Expression::text("") } else { self.expression()? }
            }
        };
        if !self.at_end() {
            return self.unexpected();
        }
        Ok((value, start..start + self.text[start..self.at].trim_end_matches(BLANKS).len()))
    }

    /// The three binary operators have one precedence and bind to the left.
    fn expression(&mut self) -> Parsed<Expression> {
        let mut left = self.operand()?;
        while let Some(operator) = self.operator(&['|', '&', '^'])? {
            left = Expression::Binary(Box::new(left), operator, Box::new(self.operand()?));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Parsed<Expression> {
        match self.operator(&['~', '!', '('])? {
            Some('(') => {
                let inner = self.expression()?;
                if self.operator(&[')'])?.is_some() { Ok(inner) } else { self.fail("expected ')'") }
            }
            Some(operator) => Ok(Expression::Unary(operator, Box::new(self.operand()?))),
            None => self.joined(),
        }
    }

    fn operator(&mut self, wanted: &[char]) -> Parsed<Option<char>> {
        let Some(operator) = self.peek().filter(|c| wanted.contains(c)) else { return Ok(None) };
        self.operators += 1;
        if self.operators > MAX_OPERATORS {
            return self.fail(format!("more than {MAX_OPERATORS} operators and parentheses in one value"));
        }
        self.at += 1;
        self.skip_blanks();
        Ok(Some(operator))
    }

    fn joined(&mut self) -> Parsed<Expression> {
        let mut pieces = Vec::new();
        let start = self.at;
        loop {
            let blanks = self.skip_blanks();
            let Some(next) = self.peek() else { break };
            if !blanks.is_empty() && !";\"|&^".contains(next) {
                pieces.push(Piece::Text(blanks.into()));
            }
            if ";=".contains(next) || OPERATORS.contains(&next) {
                break;
            }
            if !self.quoted_or_variable(&mut pieces)? {
                let word = self.word(|c| " \t;=\"'".contains(c) || OPERATORS.contains(&c));
                if keyword(word).is_some() {
                    self.at -= word.len();
                    return self.fail(format!("'{word}' is a reserved word"));
                }
                pieces.push(if may_be_constant(word) {
                    Piece::Constant(word.into())
                } else {
                    Piece::Text(word.into())
                });
            }
        }
        if self.at == start { self.unexpected() } else { Ok(Expression::Joined(pieces)) }
    }

    /// Runs up to a variable or a character that `ends` it. As in PHP, `$` takes the next character with it.
    fn word(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        let start = self.at;
        while !self.rest().starts_with("${") && self.peek().is_some_and(|c| !ends(c)) {
            if self.advance() == Some('$') && self.advance() == Some('\\') {
                self.advance();
            }
        }
        &self.text[start..self.at]
    }

    /// Says whether a quoted string or a variable came next.
    fn quoted_or_variable(&mut self, pieces: &mut Vec<Piece>) -> Parsed<bool> {
        match self.peek() {
            Some('"') => self.double_quoted(pieces)?,
            Some('\'') => pieces.push(Piece::Text(self.enclosed("'", '\'')?.into())),
            _ if self.rest().starts_with("${") => pieces.push(self.variable()?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn double_quoted(&mut self, pieces: &mut Vec<Piece>) -> Parsed<()> {
        let start = self.at;
        self.at += 1;
        let mut text = String::new();
        loop {
            if self.rest().starts_with("${") {
                pieces.push(Piece::Text(std::mem::take(&mut text)));
                pieces.push(self.variable()?);
                continue;
            }
            match self.advance() {
                None => return Err(SyntaxError { at: start, problem: "this \" is never closed".into() }),
                Some('"') => break,
                // PHP lets a Windows path end a line: "C:\dir\"
                Some('\\') if self.rest() != "\"" && self.rest().starts_with(['"', '\\', '$']) => {
                    text.extend(self.advance());
                }
                Some(c) => text.push(c),
            }
        }
        pieces.push(Piece::Text(text));
        self.skip_blanks();
        Ok(())
    }

    fn variable(&mut self) -> Parsed<Piece> {
        let at = self.at;
        let variable = Variable::parse(self.enclosed("${", '}')?, true);
        variable.map(Piece::Variable).map_err(|problem| SyntaxError { at, problem: problem.into() })
    }

    fn enclosed(&mut self, opening: &str, closing: char) -> Parsed<&'a str> {
        let Some((inside, _)) = self.rest()[opening.len()..].split_once(closing) else {
            return self.fail(format!("this {opening} is never closed"));
        };
        self.at += opening.len() + inside.len() + 1;
        Ok(inside)
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    fn advance(&mut self) -> Option<char> {
        self.peek().inspect(|c| self.at += c.len_utf8())
    }

    fn take(&mut self, wanted: char) -> bool {
        self.peek() == Some(wanted) && self.advance().is_some()
    }

    fn take_until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(ends).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    fn skip_blanks(&mut self) -> &'a str {
        self.take_until(|c| !BLANKS.contains(&c))
    }

    fn at_end(&self) -> bool {
        self.rest().trim_start_matches(BLANKS).chars().next().is_none_or(|c| c == ';')
    }

    fn unexpected<T>(&self) -> Parsed<T> {
        match self.peek() {
            Some(c) if c != ';' => self.fail(format!("unexpected '{c}'")),
            _ => self.fail("unexpected end of line"),
        }
    }

    fn fail<T>(&self, problem: impl Into<String>) -> Parsed<T> {
        Err(SyntaxError { at: self.at, problem: problem.into() })
    }
}

fn keyword(word: &str) -> Option<&'static str> {
    let among = |words: &[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    if among(&["yes", "on", "true"]) { Some("1") } else { among(&["no", "off", "false", "none", "null"]).then_some("") }
}
