//! The files that were read, and what there is to say about places in them.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Group, Renderer, Snippet};
use serde::{Deserialize, Serialize};

use super::{Flaw, Level, Subject};

/// Checking stops at this many errors, which only a file of the wrong kind reaches. As many warnings are kept.
pub const MAX_ERRORS: usize = 1000;
/// So many are kept of a pool or a file that is passed over.
const MAX_ERRORS_OF_ONE: usize = 10;
/// How much of a line is quoted on either side of a mistake's start, in bytes.
const EXCERPT: usize = 120;
/// A message is cut at this many characters.
const MAX_TEXT: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub level: Level,
    /// One log line, without its time stamp and level.
    pub text: String,
    /// Lines that show the place and what to do about it.
    pub detail: Vec<String>,
    pub subject: Subject,
}

impl Message {
    /// All their lines, as one text.
    pub fn errors_in<'a>(messages: impl IntoIterator<Item = &'a Self>) -> String {
        let errors = messages.into_iter().filter(|message| message.level >= Level::Error);
        let lines = errors.flat_map(|message| std::iter::once(&message.text).chain(&message.detail));
        lines.map(String::as_str).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

impl Place {
    pub fn new(file: usize, span: Range<usize>) -> Self {
        Self { file, start: span.start, end: span.end }
    }

    pub fn is_in_main_file(self) -> bool {
        self.file == 0
    }

    /// The place of a span that counts from this place's start.
    pub fn part(self, span: Range<usize>) -> Self {
        Self::new(self.file, self.start + span.start..self.start + span.end)
    }
}

struct Source {
    path: PathBuf,
    text: std::rc::Rc<str>,
    line_starts: OnceCell<Vec<usize>>,
}

/// Whether a pool or a file with errors can be passed over.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Leniency {
    #[default]
    None,
    /// Files mean what they do in php-fpm.
    ForOnePool,
    SkipBrokenPools,
}

#[derive(Default)]
pub struct Report {
    sources: Vec<Source>,
    pub messages: Vec<Message>,
    /// While lines are read again whose messages have been given.
    pub is_muted: bool,
    subject: Subject,
    leniency: Leniency,
    errors_by_subject: HashMap<Subject, usize>,
    warnings: usize,
    pub errors: usize,
    /// How many of them are about users and groups, which php-fpm reports without a closing line.
    pub account_errors: usize,
}

impl Report {
    pub fn new(leniency: Leniency) -> Self {
        Self { leniency, ..Self::default() }
    }

    pub fn leniency(&self) -> Leniency {
        self.leniency
    }

    pub fn is_lenient(&self) -> bool {
        self.leniency != Leniency::None
    }

    /// Says what further messages are about.
    pub fn blame(&mut self, subject: Subject) {
        self.subject = subject;
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    pub fn add_source(&mut self, path: PathBuf, text: std::rc::Rc<str>) -> usize {
        self.sources.push(Source { path, text, line_starts: OnceCell::new() });
        self.sources.len() - 1
    }

    pub fn path(&self, place: Place) -> &std::path::Path {
        &self.sources[place.file].path
    }

    pub fn line_number(&self, place: Place) -> usize {
        self.line_starts(place).partition_point(|&start| start <= place.start)
    }

    /// Without the blanks around it.
    pub fn line_at(&self, place: Place) -> &str {
        self.whole_line_at(place).trim()
    }

    pub fn whole_line_at(&self, place: Place) -> &str {
        let (starts, number, text) = (self.line_starts(place), self.line_number(place), &self.sources[place.file].text);
        &text[starts[number - 1]..starts.get(number).copied().unwrap_or(text.len())]
    }

    pub fn is_full(&self) -> bool {
        self.fatal_errors() >= MAX_ERRORS
    }

    /// Whether another error about the present subject would be dropped.
    pub fn has_heard_enough(&self) -> bool {
        self.is_lenient() && !self.subject.is_whole() && self.errors_about(&self.subject) >= MAX_ERRORS_OF_ONE
    }

    fn errors_about(&self, subject: &Subject) -> usize {
        self.errors_by_subject.get(subject).copied().unwrap_or(0)
    }

    /// Those that cannot be passed over.
    pub fn fatal_errors(&self) -> usize {
        if self.is_lenient() { self.errors_about(&Subject::default()) } else { self.errors }
    }

    /// The first error about each subject.
    pub fn flaws(&self) -> Vec<Flaw> {
        let mut seen = HashSet::new();
        let errors = self.messages.iter().filter(|message| message.level >= Level::Error);
        let first = errors.filter(|message| seen.insert(&message.subject));
        first.map(|message| Flaw::new(message.subject.clone(), &message.text)).collect()
    }

    /// A mistake in one line, in php-fpm's `[FILE:LINE]` form.
    pub fn line_error(&mut self, place: Place, text: impl std::fmt::Display, hint: &str) {
        self.about_line(Level::Error, place, text, hint);
    }

    pub fn about_line(&mut self, level: Level, place: Place, text: impl std::fmt::Display, hint: &str) {
        self.add(level, self.at_line(place, text), Some(place), hint);
    }

    pub fn at_line(&self, place: Place, text: impl std::fmt::Display) -> String {
        format!("[{}:{}] {text}", self.path(place).display(), self.line_number(place))
    }

    pub fn error(&mut self, text: String, place: Option<Place>) {
        self.add(Level::Error, text, place, "");
    }

    pub fn add(&mut self, level: Level, text: String, place: Option<Place>, hint: &str) {
        if self.is_full() || self.is_muted || self.has_heard_enough() {
            return;
        }
        self.warnings += usize::from(level == Level::Warning);
        if level == Level::Warning && self.warnings > MAX_ERRORS {
            return;
        }
        if level >= Level::Error {
            self.errors += 1;
            *self.errors_by_subject.entry(self.subject.clone()).or_default() += 1;
        }
        let detail = place.map(|place| self.excerpt(place, hint)).unwrap_or_default();
        let text = match text.char_indices().nth(MAX_TEXT) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text,
        };
        self.messages.push(Message { level, text: printable(&text), detail, subject: self.subject.clone() });
    }

    /// Ends a failed load with its closing line.
    pub fn close(&mut self, text: String) {
        let stopped = self.is_full().then(|| format!("stopped after {MAX_ERRORS} errors"));
        let lines = stopped.into_iter().chain([printable(&text)]);
        let message = |text| Message { level: Level::Error, text, detail: Vec::new(), subject: Subject::default() };
        self.messages.extend(lines.map(message));
    }

    fn line_starts(&self, place: Place) -> &[usize] {
        let source = &self.sources[place.file];
        source.line_starts.get_or_init(|| lines(&source.text).map(|(start, _)| start).collect())
    }

    fn excerpt(&self, place: Place, hint: &str) -> Vec<String> {
        let Source { path, text, .. } = &self.sources[place.file];
        let number = self.line_number(place);
        let starts = self.line_starts(place);
        let boundary = |at: usize| (0..=at.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
        let from = boundary(starts[number - 1].max(place.start.saturating_sub(EXCERPT)));
        let to = boundary(starts.get(number).map_or(text.len(), |&next| next).min(place.start + EXCERPT));
        let line = text[from..to].trim_end_matches(['\r', '\n']);
        let within = |at: usize| boundary(at).saturating_sub(from).min(line.len());

        let hint = printable(hint);
        let mark = AnnotationKind::Primary.span(within(place.start)..within(place.end));
        let snippet = Snippet::source(line).line_start(number).path(printable(&path.to_string_lossy()));
        let group = Group::with_level(annotate_snippets::Level::ERROR)
            .element(snippet.annotation(mark.label((!hint.is_empty()).then_some(&*hint))));
        Renderer::plain().render(&[group]).lines().filter(|line| line.trim() != "|").map(printable).collect()
    }
}

/// Each line with its offset, whether it ends in LF, CRLF or CR.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut next = 0;
    text.split('\n').flat_map(move |line| {
        let mut start = next;
        next += line.len() + 1;
        line.strip_suffix('\r').unwrap_or(line).split('\r').map(move |part| {
            start += part.len() + 1;
            (start - part.len() - 1, part)
        })
    })
}

/// Keeps text from a file to one line of a log.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}")
}

/// The name that `written` was most likely meant to be.
pub fn closest<'a>(written: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written: String = written.chars().take(64).map(|c| c.to_ascii_lowercase()).collect();
    let distance = |name: &str| match name.rsplit_once('.') {
        Some((_, last)) if last == written => 1,
        _ => strsim::osa_distance(&written, &name.to_ascii_lowercase()),
    };
    let (distance, name) =
        names.into_iter().map(|name| (distance(name), name)).min_by_key(|(distance, _)| *distance)?;
    (distance <= written.len().div_ceil(3)).then_some(name)
}

/// Empty when no name is close.
pub fn suggestion<'a>(written: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    closest(written, names).map(|name| format!("did you mean '{name}'?")).unwrap_or_default()
}
