//! A seeded simulation. The master is the real one, with real sockets, epoll sets and shared memory. Its clock, its
//! processes and its clients are pretend, and take their steps in an order that the seed decides.
//!
//! `FPM_SEED=N cargo test --lib sim` replays one seed with the master's log.

mod client;
mod ledger;
mod machine;
mod manager;
mod plan;
mod sizing;
mod successor;
mod template;
mod worker;
mod world;

use std::panic::catch_unwind;

use self::plan::Plan;
use self::world::World;

const SEEDS: u64 = 1000;
/// For each thread.
const MOST_FAILURES: usize = 8;

#[test]
fn no_seed_breaks_a_promise() {
    let chosen = std::env::var("FPM_SEED").ok().map(|seed| seed.parse().unwrap());
    let seeds: Vec<u64> = chosen.map_or((0..SEEDS).collect(), |seed| vec![seed]);
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let fails = |&seed: &u64| catch_unwind(|| World::new(Plan::random(seed), chosen.is_some()).run()).is_err();
    let failed: Vec<u64> = std::thread::scope(|scope| {
        let run = |share: &[u64]| share.iter().copied().filter(fails).take(MOST_FAILURES).collect::<Vec<_>>();
        let shares: Vec<_> =
            seeds.chunks(seeds.len().div_ceil(threads)).map(|share| scope.spawn(move || run(share))).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "set FPM_SEED to one of {failed:?} to replay it");
}

#[test]
fn quiet_pools_wake_the_master_about_once_a_request() {
    let figures = World::new(Plan::quiet(50), false).run();
    assert!(figures.requests >= 500 && figures.wakes < figures.requests * 3 / 2, "{figures:?}");
}
