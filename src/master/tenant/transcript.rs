//! What a template or a manager prints. It is logged, and its last lines explain a failure.

use std::collections::VecDeque;
use std::io::{self, PipeWriter};

use crate::config::Level;
use crate::log::Logs;
use crate::log::line::escape::Escape;
use crate::master::ctx::Ctx;
use crate::master::ids::Token;
use crate::master::output::Output;

const MAX_LAST_WORDS: usize = 8;

pub struct Transcript {
    output: Output,
    last_words: VecDeque<String>,
}

impl Transcript {
    /// It is not read until [`Transcript::report_to`].
    pub fn new(token: Token, ctx: &Ctx) -> io::Result<(Self, PipeWriter)> {
        let (output, writer) = Output::new(&ctx.poller, token)?;
        Ok((Self { output, last_words: VecDeque::new() }, writer))
    }

    pub fn report_to(&mut self, token: Token) -> io::Result<()> {
        self.output.report_to(token)
    }

    pub fn read(&mut self, label: &str, ctx: &mut Ctx) {
        self.output.read(&mut ctx.scratch, &mut |line| log_line(line, label, &mut self.last_words, &mut ctx.logs));
    }

    /// Gives the last lines.
    pub fn close(mut self, label: &str, ctx: &mut Ctx) -> Vec<String> {
        self.output.close(&mut ctx.scratch, &mut |line| log_line(line, label, &mut self.last_words, &mut ctx.logs));
        self.last_words.into()
    }
}

fn log_line(line: &[u8], label: &str, last_words: &mut VecDeque<String>, logs: &mut Logs) {
    if line.trim_ascii().is_empty() {
        return;
    }
    let text = String::from_utf8_lossy(line).into_owned();
    logs.say(Level::Warning, format!("{label} {text}"));
    if last_words.len() == MAX_LAST_WORDS {
        last_words.pop_front();
    }
    last_words.push_back(Escape::Text.apply(&text));
}
