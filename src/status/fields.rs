//! php-fpm's status fields, in its order. The pages and `fpm_get_status()` are all drawn from these lists.

use std::borrow::Cow;
use std::time::SystemTime;

use super::{PoolSnapshot, Stage, WorkerSnapshot};
use crate::log::line::clock::timestamp;

/// A value as PHP gets it.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Integer(i64),
    Float(f64),
    Text(String),
}

pub(super) enum Datum<'a> {
    Count(i64),
    Percent(f64),
    Time(SystemTime),
    Text(Cow<'a, str>),
}

/// Keys are spelled as in XML. The other pages put blanks for the hyphens.
pub(super) type Fields<'a> = Vec<(&'static str, Datum<'a>)>;

type Values = Vec<(&'static str, Value)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reader {
    Page,
    Function,
}

/// What `fpm_get_status()` returns: the pool's fields, and a list for each process.
pub fn fields(pool: &PoolSnapshot) -> (Values, Vec<Values>) {
    let values = |fields: Fields| fields.into_iter().map(|(key, datum)| (key, datum.into())).collect();
    let processes = pool.workers.iter().map(|worker| values(process_fields(worker, pool.taken, Reader::Function)));
    (values(pool_fields(pool)), processes.collect())
}

pub(super) fn pool_fields(pool: &PoolSnapshot) -> Fields<'_> {
    let mut fields = vec![
        ("pool", text(&pool.name)),
        ("process-manager", text(pool.classic_mode())),
        ("start-time", Datum::Time(pool.started)),
        ("start-since", seconds_between(pool.started, pool.taken)),
        ("accepted-conn", count(pool.accepted)),
        ("listen-queue", count(pool.queue)),
        ("max-listen-queue", count(pool.max_queue)),
        ("listen-queue-len", count(pool.queue_capacity)),
        ("idle-processes", count(pool.idle())),
        ("active-processes", count(pool.active())),
        ("total-processes", count(pool.workers.len())),
        ("max-active-processes", count(pool.max_active)),
        ("max-children-reached", count(pool.max_children_reached)),
        ("slow-requests", count(pool.slow_requests)),
    ];
    fields.extend(pool.memory_peak.map(|peak| ("memory-peak", count(peak))));
    fields
}

type ProcessField = fn(&WorkerSnapshot, SystemTime) -> Datum<'_>;

/// Each key with its only reader, if it has but one.
const PROCESS_FIELDS: [(&str, Option<Reader>, ProcessField); 16] = [
    ("pid", None, |worker, _| count(worker.pid)),
    ("state", None, |worker, _| text(state(worker.stage))),
    ("start-time", None, |worker, _| Datum::Time(worker.started)),
    ("start-since", None, |worker, now| seconds_between(worker.started, now)),
    ("requests", None, |worker, _| count(worker.requests)),
    ("request-duration", None, |worker, _| count(worker.duration.as_micros())),
    ("request-method", None, |worker, _| text(or_dash(&worker.method))),
    ("request-uri", Some(Reader::Page), |worker, _| Datum::Text(worker.target().into())),
    ("content-length", Some(Reader::Page), |worker, _| count(worker.content_length)),
    ("request-uri", Some(Reader::Function), |worker, _| text(&worker.uri)),
    ("query-string", Some(Reader::Function), |worker, _| text(&worker.query)),
    ("request-length", Some(Reader::Function), |worker, _| count(worker.content_length)),
    ("user", None, |worker, _| text(or_dash(&worker.user))),
    ("script", None, |worker, _| text(or_dash(&worker.script))),
    ("last-request-cpu", None, |worker, _| percent(worker.if_idle(worker.last_cpu_percent))),
    ("last-request-memory", None, |worker, _| count(worker.if_idle(worker.last_memory))),
];

pub(super) fn process_columns(reader: Reader) -> impl Iterator<Item = (&'static str, ProcessField)> {
    let read = PROCESS_FIELDS.iter().filter(move |(_, only, _)| only.is_none_or(|only| only == reader));
    read.map(|&(key, _, field)| (key, field))
}

pub(super) fn process_fields(worker: &WorkerSnapshot, now: SystemTime, reader: Reader) -> Fields<'_> {
    process_columns(reader).map(|(key, field)| (key, field(worker, now))).collect()
}

fn state(stage: Stage) -> &'static str {
    match stage {
        Stage::Idle => "Idle",
        Stage::Running => "Running",
        Stage::Finishing => "Finishing",
    }
}

impl WorkerSnapshot {
    /// The URI with its query string.
    fn target(&self) -> String {
        format!("{}{}{}", or_dash(&self.uri), if self.query.is_empty() { "" } else { "?" }, self.query)
    }

    fn if_idle<T: Default>(&self, figure: T) -> T {
        if self.stage == Stage::Idle { figure } else { T::default() }
    }
}

impl From<Datum<'_>> for Value {
    fn from(datum: Datum) -> Self {
        match datum {
            Datum::Count(number) => Self::Integer(number),
            Datum::Percent(number) => Self::Float(number),
            Datum::Time(time) => Self::Integer(timestamp(time).as_second()),
            Datum::Text(text) => Self::Text(text.into_owned()),
        }
    }
}

pub(super) fn or_dash(text: &str) -> &str {
    if text.is_empty() { "-" } else { text }
}

fn text(text: &str) -> Datum<'_> {
    Datum::Text(text.into())
}

fn count(number: impl TryInto<i64>) -> Datum<'static> {
    Datum::Count(number.try_into().unwrap_or(i64::MAX))
}

fn percent(number: f64) -> Datum<'static> {
    Datum::Percent(if number.is_finite() && number > 0.0 { number } else { 0.0 })
}

fn seconds_between(earlier: SystemTime, later: SystemTime) -> Datum<'static> {
    Datum::Count((timestamp(later).as_second() - timestamp(earlier).as_second()).max(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::samples;

    #[test]
    fn the_php_function_has_its_own_keys_for_a_request() {
        let (pool, processes) = fields(&PoolSnapshot { memory_peak: Some(u64::MAX), ..samples::pool() });
        assert_eq!(pool[2], ("start-time", Value::Integer(1_798_877_421)));
        assert_eq!(pool.last(), Some(&("memory-peak", Value::Integer(i64::MAX))));
        let text = |text: &str| Value::Text(text.to_owned());
        let request = [
            ("request-method", text("POST")),
            ("request-uri", text("/a.php")),
            ("query-string", text("x=<\"é&'")),
            ("request-length", Value::Integer(12)),
            ("user", text("ann")),
            ("script", text("/srv/a.php")),
            ("last-request-cpu", Value::Float(0.0)),
            ("last-request-memory", Value::Integer(0)),
        ];
        assert_eq!(processes[0][6..], request);
        assert_eq!(processes[1][6..8], [("request-method", text("-")), ("request-uri", text(""))]);
    }
}
