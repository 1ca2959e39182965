//! What processes cost, from their CPU clocks and /proc.

use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::{Pid, SysconfVar, sysconf};
use testbed::process::{self, proc_file};

/// The CPU time of these processes and all below them. It is exact for the living; the kernel gives that of reaped
/// children only in ticks.
pub fn tree_cpu(roots: &[u32]) -> Duration {
    let tick = Duration::from_secs(1) / sysconf(SysconfVar::CLK_TCK).unwrap().unwrap() as u32;
    let reaped = |pid| {
        let stat = proc_file(pid, "stat");
        let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        tick * fields.skip(13).take(2).filter_map(|ticks| ticks.parse::<u32>().ok()).sum::<u32>()
    };
    family(roots).map(|pid| cpu(pid) + reaped(pid)).sum()
}

pub fn cpu(pid: u32) -> Duration {
    ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).and_then(ClockId::now).map(Duration::from).unwrap_or_default()
}

/// In MiB, with each shared page divided among its users.
pub fn tree_pss(roots: &[u32]) -> f64 {
    family(roots).map(|pid| field(pid, "smaps_rollup", "Pss:")).sum::<f64>() / 1024.0
}

/// In MiB.
pub fn rss(pid: u32) -> f64 {
    field(pid, "smaps_rollup", "Rss:") / 1024.0
}

/// In MiB. Unlike the RSS, it leaves out the program's pages, which the kernel drops and reads again as it likes.
pub fn anonymous(pid: u32) -> f64 {
    field(pid, "smaps_rollup", "Anonymous:") / 1024.0
}

pub fn wake_ups(pid: u32) -> f64 {
    field(pid, "status", "voluntary_ctxt_switches:")
}

fn family(roots: &[u32]) -> impl Iterator<Item = u32> {
    roots.iter().flat_map(|&root| process::tree(root)).map(|process| process.pid)
}

fn field(pid: u32, file: &str, name: &str) -> f64 {
    let text = proc_file(pid, file);
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap_or(0.0)
}
