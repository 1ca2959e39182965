//! Reads what workers and managers write, line by line, into the logs.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use super::{Master, OutputId, TenantId, Timer, Token, WorkerId, set_watched};
use crate::config::Level;
use crate::log::Log;
use crate::log::line::{Origin, Splitter, Stream};
use crate::sys::time::Moment;
use crate::sys::{fd, socket, would_block};

/// Access log lines that come closer together than this are left to gather, so that each does not wake the master.
const GATHER_TIME: Duration = Duration::from_millis(1);
const LINES_PER_TURN: usize = 512;
/// Enough to empty the largest pipe that an ordinary user can make.
const LAST_READS: usize = 17;

pub enum Source {
    Worker(WorkerId, Stream),
    Manager(TenantId),
    /// Finished access log lines, one a packet, from all workers of one recipe.
    Journal(Log),
}

pub struct Output {
    file: File,
    source: Source,
    lines: Splitter,
    last_read: Moment,
}

#[derive(PartialEq)]
enum Flow {
    More,
    Drained,
    Ended,
}

impl Master {
    pub(super) fn add_output(&mut self, reader: OwnedFd, source: Source) -> io::Result<OutputId> {
        // No other process has this end, so the flag will stay.
        fd::set_nonblocking(&reader)?;
        Ok(self.outputs.insert(Output {
            file: reader.into(),
            source,
            lines: Splitter::default(),
            last_read: Moment::default(),
        }))
    }

    pub(super) fn watch_output(&mut self, id: OutputId) {
        if let Some(output) = self.outputs.get(id) {
            set_watched(&mut self.fds, &output.file, Token::Output(id), true);
        }
    }

    pub(super) fn on_output(&mut self, id: OutputId) {
        if !self.outputs.contains_key(id) {
            return;
        }
        let flow = self.read_output(id);
        let output = &mut self.outputs[id];
        let is_frequent = self.now - std::mem::replace(&mut output.last_read, self.now) < 3 * GATHER_TIME;
        if flow == Flow::Ended {
            self.close_output(id);
        } else if flow == Flow::Drained && is_frequent && matches!(output.source, Source::Journal(_)) {
            self.fds.forget(&output.file);
            self.timers.set(Timer::Output(id), self.now + GATHER_TIME);
        }
    }

    fn read_output(&mut self, id: OutputId) -> Flow {
        let output = &mut self.outputs[id];
        if let Source::Journal(log) = &output.source {
            for _ in 0..LINES_PER_TURN {
                match socket::receive(&output.file, &mut self.scratch) {
                    Ok(count @ 1..) => self.logs.write(log, &self.scratch[..count]),
                    // An empty packet reads like the end.
                    Ok(0) if !fd::wait(&output.file, fd::PollFlags::empty(), Some(Duration::ZERO)) => {}
                    Err(error) if would_block(&error) => return Flow::Drained,
                    _ => return Flow::Ended,
                }
            }
            return Flow::More;
        }
        self.mark_line_open(id, true);
        let flow = match self.outputs[id].file.read(&mut self.scratch) {
            Ok(count @ 1..) => {
                self.log_lines(id, Some(count));
                Flow::More
            }
            Err(error) if would_block(&error) => Flow::Drained,
            _ => Flow::Ended,
        };
        self.mark_line_open(id, !self.outputs[id].lines.is_empty());
        flow
    }

    /// A worker ends its line after a request only if the pipe holds something or this is set.
    fn mark_line_open(&self, id: OutputId, open: bool) {
        if let Source::Worker(worker, Stream::Stderr) = self.outputs[id].source {
            self.workers[worker].scoreboard.line_open.store(open.into(), SeqCst);
        }
    }

    /// Logs the lines in so many bytes of the scratch buffer, or with `None` the unfinished one.
    fn log_lines(&mut self, id: OutputId, count: Option<usize>) {
        let Output { source, lines, .. } = &mut self.outputs[id];
        let now = SystemTime::now();
        let mut emit = |line: &[u8]| match *source {
            Source::Worker(worker, stream) => {
                let worker = &self.workers[worker];
                let config = &worker.recipe.config;
                let origin = Origin { pool: &config.name, pid: worker.pid, stream, decorate: config.output.decorate };
                self.logs.capture(worker.recipe.logs.output.as_ref(), now, &origin, line);
            }
            Source::Manager(tenant) if !line.trim_ascii().is_empty() => {
                let (tenant, text) = (&mut self.tenants[tenant], String::from_utf8_lossy(line).into_owned());
                self.logs.say(Level::Warning, format!("{} {text}", tenant.label()));
                tenant.remember(text);
            }
            Source::Manager(_) | Source::Journal(_) => {}
        };
        match count {
            Some(count) => lines.push(&self.scratch[..count], &mut emit),
            None => lines.flush(&mut emit),
        }
    }

    /// Logs what is left, and closes it.
    pub(super) fn close_output(&mut self, id: OutputId) {
        if !self.outputs.contains_key(id) {
            return;
        }
        let _ = (0..LAST_READS).all(|_| self.read_output(id) == Flow::More);
        self.log_lines(id, None);
        self.timers.cancel(Timer::Output(id));
        self.outputs.remove(id).inspect(|output| self.fds.forget(&output.file));
    }
}
