//! The Markdown table.

use std::collections::HashMap;
use std::{env, fs, thread};

use nix::sys::utsname::uname;

use crate::Options;
use crate::rows::Row;
use crate::side::Program;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Figure {
    Rate,
    Cpu,
    ClientShare,
    P99,
    Worst,
    TaskTrip,
    Logged,
    Memory,
    RestingMemory,
    MasterMemory,
    WakeUps,
    Check,
    Start,
    FirstAnswer,
    Reload,
    Stop,
    Scrape,
    Workers,
    Growth,
    Shrinking,
    InTime,
}

/// What one round measured of one side.
pub type Sample = HashMap<Figure, f64>;

impl Figure {
    fn label(self) -> &'static str {
        match self {
            Self::Rate => "requests/s",
            Self::Cpu => "CPU µs a request",
            Self::ClientShare => "% of a core",
            Self::P99 => "p99, ms",
            Self::Worst => "worst latency, ms",
            Self::TaskTrip => "round trip, µs",
            Self::Logged => "MB/s logged",
            Self::Memory => "PSS, MiB",
            Self::RestingMemory => "PSS once the workers have gone, MiB",
            Self::MasterMemory => "master's RSS, MiB",
            Self::WakeUps => "master's wake-ups/s",
            Self::Check => "`-t`, ms",
            Self::Start => "start, ms",
            Self::FirstAnswer => "first answer, ms",
            Self::Reload => "reload, ms",
            Self::Stop => "stop, ms",
            Self::Scrape => "scrape, ms",
            Self::Workers => "workers",
            Self::Growth => "to 90 workers, ms",
            Self::Shrinking => "back to 8, ms",
            Self::InTime => "% of the capacity answered in time",
        }
    }

    /// Above 1 when ours is the better.
    fn ratio(self, ours: f64, theirs: f64) -> f64 {
        if matches!(self, Self::Rate | Self::Logged | Self::InTime) { ours / theirs } else { theirs / ours }
    }
}

pub fn print_head(options: &Options) {
    let fact = |file, name| {
        let text = fs::read_to_string(file).unwrap_or_default();
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
    };
    let processor = fact("/proc/cpuinfo", "model name").unwrap_or(env::consts::ARCH.into());
    let cores = thread::available_parallelism().unwrap();
    let (system, php) = (uname().unwrap(), testbed::php_version());
    let (kernel, rounds, seconds) = (system.release().display(), options.rounds, options.seconds.as_secs_f64());
    println!(
        "{processor}, {cores} cores for client and servers together, Linux {kernel}, PHP {php}.\n\
         Medians of alternating runs, under load {rounds} of {seconds} s each; 8 static workers on a unix socket unless \
         stated.\n\
         A ratio above 1 favours fpm; the lowest and highest of the rounds follow it. CPU and client are given as \
         fpm / peer:\n\
         CPU is that of the server's whole process tree, without nginx or a database, and client is its share of one \
         core.\n\n\
         | Row | Work | Measure | fpm | Peer | Ratio | Goal | CPU µs a request | Client % |\n\
         |---|---|---|--:|---|---|---|---|---|"
    );
}

pub fn print_absent(row: &Row, why: &str) {
    println!("| `{}` | {} | {why} | | | | | | |", row.name, row.work);
}

/// `samples` has the rounds of each side, ours first.
pub fn print_row(row: &Row, samples: &[Vec<Sample>]) {
    let values =
        |side: &[Sample], figure| -> Vec<f64> { side.iter().filter_map(|s| s.get(&figure).copied()).collect() };
    let ours = &samples[0];
    let peers = row.peers.iter().zip(&samples[1..]).map(Some).chain(row.peers.is_empty().then_some(None));
    let mut title = format!("`{}` | {}", row.name, row.work);
    for peer in peers {
        for (position, &(figure, own_goal)) in row.figures.iter().enumerate() {
            let (mut shown, mut against, mut ratio) = (spread(values(ours, figure), ""), String::new(), String::new());
            let mut goal = own_goal;
            if let Some(((side, peer_goal), theirs)) = peer {
                let pairs = values(ours, figure).into_iter().zip(values(theirs, figure));
                let ratios = pairs.map(|(ours, theirs)| figure.ratio(ours, theirs)).filter(|ratio| ratio.is_finite());
                ratio = spread(ratios.collect(), "x");
                shown = median(values(ours, figure));
                against = format!("{} {}", side.label(), median(values(theirs, figure)));
                goal = if own_goal.is_empty() && position == 0 { peer_goal } else { own_goal };
            }
            let [cpu, client] = [Figure::Cpu, Figure::ClientShare].map(|cost| {
                if position > 0 || !ours[0].contains_key(&cost) {
                    return String::new();
                }
                let theirs = peer.map(|((side, _), theirs)| match (side.program, cost) {
                    // It does not wait for its children, so their time is booked to nobody.
                    (Program::Fcgiwrap, Figure::Cpu) => " / unknown".into(),
                    _ => format!(" / {}", median(values(theirs, cost))),
                });
                median(values(ours, cost)) + &theirs.unwrap_or_default()
            });
            println!("| {title} | {} | {shown} | {against} | {ratio} | {goal} | {cpu} | {client} |", figure.label());
            title = "|".into();
        }
    }
}

fn median(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    number((values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0)
}

fn spread(values: Vec<f64>, unit: &str) -> String {
    let [Some(lowest), Some(highest)] = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick)) else {
        return String::new();
    };
    format!("{}{unit} ({}–{})", median(values), number(lowest), number(highest))
}

fn number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}
