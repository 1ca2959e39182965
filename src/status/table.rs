//! Tables for a terminal. Every line ends in a newline.

use std::cmp::Reverse;
use std::fmt::Write;
use std::time::Duration;

use self::Align::{Left, Right};
use super::fields::or_dash;
use super::{Overview, PoolSnapshot, Stage};
use crate::log::line::escape::Escape;

#[derive(Clone, Copy)]
enum Align {
    Left,
    Right,
}

/// A longer cell pushes its own row out, and does not widen all the others.
const WIDEST_COLUMN: usize = 60;

pub fn pools(overview: &Overview) -> String {
    let columns = [
        ("POOL", Left),
        ("KIND", Left),
        ("MODE", Left),
        ("BUSY", Right),
        ("IDLE", Right),
        ("MAX", Right),
        ("QUEUE", Right),
        ("REQUESTS", Right),
        ("MEMORY", Right),
        ("CPU", Right),
        ("LISTEN", Left),
        ("STATE", Left),
    ];
    let rows = overview.pools.iter().map(|pool| {
        [
            pool.name.clone(),
            pool.kind.clone(),
            pool.mode.clone(),
            pool.active().to_string(),
            pool.idle().to_string(),
            pool.max_children.to_string(),
            pool.queue.to_string(),
            pool.accepted.to_string(),
            size(pool.private_memory()),
            seconds(pool.cpu_time),
            pool.listen.clone().unwrap_or_default(),
            state(pool),
        ]
    });
    render(columns, rows)
}

/// The pools that have a cgroup.
pub fn groups(overview: &Overview) -> String {
    let columns = [
        ("POOL", Left),
        ("MEMORY", Right),
        ("LIMIT", Right),
        ("KILLS", Right),
        ("THROTTLED", Right),
        ("PROCESSES", Right),
    ];
    let rows = overview.pools.iter().filter_map(|pool| {
        pool.group.map(|group| {
            [
                pool.name.clone(),
                size(group.memory_bytes),
                group.memory_limit_bytes.map(size).unwrap_or_default(),
                group.memory_kills.to_string(),
                seconds(Duration::from_micros(group.throttled_micros)),
                group.processes.to_string(),
            ]
        })
    });
    render(columns, rows)
}

/// The requests that are running, oldest first. Empty if there are none.
pub fn requests(overview: &Overview) -> String {
    let workers = overview.pools.iter().flat_map(|pool| pool.workers.iter().map(move |worker| (pool, worker)));
    let mut busy: Vec<_> = workers.filter(|(_, worker)| worker.stage != Stage::Idle).collect();
    if busy.is_empty() {
        return String::new();
    }
    busy.sort_by_key(|(_, worker)| Reverse(worker.duration));
    let columns = [
        ("POOL", Left),
        ("PID", Right),
        ("STATE", Left),
        ("TIME", Right),
        ("MEMORY", Right),
        ("SCRIPT", Left),
        ("REQUEST", Left),
    ];
    let rows = busy.iter().map(|(pool, worker)| {
        [
            pool.name.clone(),
            worker.pid.to_string(),
            format!("{}{}", worker.stage.name(), if worker.draining { ", draining" } else { "" }),
            elapsed(worker.duration),
            size(worker.private_memory),
            worker.shown_script.clone(),
            format!("{} {}", or_dash(&worker.method), or_dash(&worker.shown_path)),
        ]
    });
    render(columns, rows)
}

fn state(pool: &PoolSnapshot) -> String {
    match (&pool.wedged, pool.held_by) {
        (Some(reason), _) => format!("wedged: {reason}"),
        (None, Some(constraint)) => format!("queueing, held by {}", constraint.name()),
        _ if pool.queue > 0 => "queueing".to_owned(),
        _ if pool.is_full() && pool.mode != "auto" => "full".to_owned(),
        _ => "ok".to_owned(),
    }
}

pub fn size(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

fn elapsed(time: Duration) -> String {
    if time.as_secs() == 0 { format!("{} ms", time.as_millis()) } else { seconds(time) }
}

fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}

fn render<const N: usize>(columns: [(&str, Align); N], rows: impl Iterator<Item = [String; N]>) -> String {
    let printable = rows.map(|row| row.map(|cell| or_dash(&Escape::Text.apply(&cell)).to_owned()));
    let rows: Vec<_> = [columns.map(|(title, _)| title.to_owned())].into_iter().chain(printable).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count().min(WIDEST_COLUMN)).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let mut out = String::new();
    for row in &rows {
        for ((cell, (_, align)), width) in row.iter().zip(columns).zip(widths) {
            let _ = match align {
                Left => write!(out, "{cell:<width$}  "),
                Right => write!(out, "{cell:>width$}  "),
            };
        }
        out.truncate(out.trim_end_matches(' ').len());
        out.push('\n');
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::samples;

    #[test]
    fn pools_line_up_and_say_what_is_wrong() {
        let wedged = Some("no worker starts".to_owned());
        let jobs = PoolSnapshot { name: "mail-jobs".into(), listen: None, wedged, workers: vec![], ..samples::pool() };
        let queueing = PoolSnapshot { name: "api".into(), queue: 120, ..samples::pool() };
        let expected = "\
POOL       KIND  MODE    BUSY  IDLE  MAX  QUEUE  REQUESTS   MEMORY    CPU  LISTEN         STATE
www        php   static     1     1    2      0         9  6.0 MiB  2.5 s  /run/www.sock  ok
mail-jobs  php   static     0     0    2      0         9  0.0 MiB  2.5 s  -              wedged: no worker starts
api        php   static     1     1    2    120         9  6.0 MiB  2.5 s  /run/www.sock  queueing
";
        assert_eq!(pools(&samples::overview(vec![samples::pool(), jobs, queueing])), expected);
    }

    #[test]
    fn a_group_shows_its_use_beside_its_limit() {
        let limited = PoolSnapshot { group: Some(samples::group()), ..samples::pool() };
        let expected = "\
POOL    MEMORY     LIMIT  KILLS  THROTTLED  PROCESSES
www   20.0 MiB  64.0 MiB      2      1.5 s          5
";
        assert_eq!(groups(&samples::overview(vec![limited, samples::pool()])), expected);
    }

    #[test]
    fn running_requests_come_oldest_first_without_control_characters() {
        let mut young = samples::pool();
        young.workers[0].duration = Duration::from_millis(20);
        young.workers[0].shown_path = "/a\n\x1b[2J\u{202e}".into();
        let expected = "\
POOL  PID  STATE     TIME   MEMORY  SCRIPT      REQUEST
www    71  running  1.5 s  3.0 MiB  /srv/a.php  POST /cart
www    71  running  20 ms  3.0 MiB  /srv/a.php  POST /a\\x0a\\x1b[2J\\xe2\\x80\\xae
";
        assert_eq!(requests(&samples::overview(vec![young, samples::pool()])), expected);
        assert_eq!(requests(&samples::overview(vec![])), "");
    }
}
