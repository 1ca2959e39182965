//! Measures fpm beside php-fpm and other peers, and soaks it. All load goes to servers that this program starts.

mod app;
mod ceiling;
mod client;
mod meter;
mod reply;
mod report;
mod rows;
mod side;
mod soak;
mod trials;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fs, io, iter, panic, thread};

use clap::{Args, Parser};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use signal_hook::consts::{SIGINT, SIGTERM};

use report::Sample;
use rows::Row;
use side::{Program, Side};

#[derive(Parser)]
#[command(about, args_override_self = true)]
enum Command {
    /// Measure in short alternating runs, and print a Markdown table.
    Run(Options),
    /// Name the rows.
    List,
    /// Send POSTs through nginx across reloads, upgrades and kills, and account for each.
    Soak(soak::Options),
    #[command(hide = true)]
    Ceiling { socket: PathBuf, workers: usize, connections: usize },
}

#[derive(Args)]
pub struct Options {
    /// Rows by name, or by the part before a dash, such as `upload`. The default is all of them.
    rows: Vec<String>,
    /// The build to measure.
    #[arg(long, default_value = "target/release/fpm", value_parser = existing)]
    fpm: PathBuf,
    /// Another build of fpm, to stand in place of each row's peers.
    #[arg(long, value_parser = existing)]
    against: Option<PathBuf>,
    /// Runs of each side of a row.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Length of one run.
    #[arg(long, default_value = "0.5", value_parser = seconds)]
    seconds: Duration,
    /// Multiplies each row's pools, or its body, or else its workers and clients, on every side alike. A peer may do
    /// better with fewer workers.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    scale: u8,
}

fn existing(path: &str) -> io::Result<PathBuf> {
    fs::canonicalize(path)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=60.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.01 to 60")
}

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(options) => supervised(|| run(&options)),
        Command::Soak(options) => supervised(|| soak::run(&options)),
        Command::Ceiling { socket, workers, connections } => ceiling::serve(&socket, workers, connections),
        Command::List => {
            rows::all().iter().for_each(|row| println!("{:20}{}", row.name, row.work));
            ExitCode::SUCCESS
        }
    }
}

/// Servers and their folders go when they are dropped, so a failure or Ctrl-C has to unwind.
fn supervised(work: impl FnOnce() -> bool) -> ExitCode {
    if cfg!(panic = "abort") {
        eprintln!("this build would leave servers running after a failure; build with --profile harness");
        return ExitCode::FAILURE;
    }
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone()).unwrap();
    }
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 20), most).unwrap();
    if work() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(options: &Options) -> bool {
    let rows = match rows::select(&options.rows) {
        Ok(rows) => rows,
        Err(name) => {
            eprintln!("no row is called {name}; `bench list` names them");
            return false;
        }
    };
    report::print_head(options);
    let mut all_ran = true;
    for mut row in rows.into_iter().take_while(|_| !interrupted()) {
        if options.against.is_some() {
            row.peers = vec![(Side { program: Program::OtherBuild, ..row.ours.clone() }, "")];
        }
        row.enlarge(options.scale.into());
        if let Some(reason) = row.sides().find_map(Side::obstacle) {
            report::print_absent(&row, &format!("skipped: {reason}"));
        } else if panic::catch_unwind(|| measure(&row, options)).is_err() {
            report::print_absent(&row, "failed");
            all_ran = false;
        }
    }
    all_ran && !interrupted()
}

fn measure(row: &Row, options: &Options) {
    let rounds = row.rounds.unwrap_or(options.rounds.into());
    let samples = if row.is_simultaneous { at_once(row, rounds, options) } else { in_turns(row, rounds, options) };
    report::print_row(row, &samples);
}

fn in_turns(row: &Row, rounds: usize, options: &Options) -> Vec<Vec<Sample>> {
    let mut sides: Vec<_> = row.sides().map(|side| ((row.trial)(side, options), Vec::new())).collect();
    let count = sides.len();
    for round in 0..rounds {
        // Taking turns at going first keeps a drift of the machine from favouring one side.
        for turn in 0..count {
            assert!(!interrupted(), "interrupted");
            let (run, samples) = &mut sides[(round + turn) % count];
            samples.push(run());
        }
    }
    sides.into_iter().map(|(_, samples)| samples).collect()
}

/// On one core, since the cores of a shared host are not equally fast.
fn at_once(row: &Row, rounds: usize, options: &Options) -> Vec<Vec<Sample>> {
    trials::forget_arrivals();
    let mut core = CpuSet::new();
    core.set(sched_getcpu().unwrap()).unwrap();
    let all_rounds = |side| {
        sched_setaffinity(Pid::from_raw(0), &core).unwrap();
        iter::repeat_with((row.trial)(side, options)).take(rounds).collect()
    };
    thread::scope(|scope| {
        let sides: Vec<_> = row.sides().map(|side| scope.spawn(move || all_rounds(side))).collect();
        sides.into_iter().map(|side| side.join().unwrap()).collect()
    })
}
