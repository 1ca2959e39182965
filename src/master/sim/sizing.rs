//! `pm = auto` under steady loads, and between them.

use std::collections::HashSet;
use std::time::Duration;

use super::ledger::Script;
use super::plan::Plan;
use super::world::World;

const CLIENTS: usize = 40;

fn script(cpu: u64, wait: u64, megabytes: u64) -> Script {
    Script::Works { cpu: Duration::from_millis(cpu), wait: Duration::from_millis(wait), bytes: megabytes << 20 }
}

fn pass(world: &mut World, millis: u64) {
    (0..millis / 100).for_each(|_| world.pass(Duration::from_millis(100)));
}

/// What a pool does in the two seconds after it has had two to settle.
#[derive(Debug)]
struct Steady {
    workers: usize,
    /// How many have been started or retired, and of those, how many the other way round too.
    changes: usize,
    swings: usize,
    rate: usize,
}

fn settle(world: &mut World, pool: &str, scripts: &[Script]) -> Steady {
    world.ask_for(pool, scripts);
    pass(world, 2000);
    let (before, requests) = (HashSet::<_>::from_iter(world.workers_of(pool)), world.requests());
    pass(world, 2000);
    let after = HashSet::from_iter(world.workers_of(pool));
    Steady {
        workers: after.len(),
        changes: after.symmetric_difference(&before).count(),
        swings: after.difference(&before).count().min(before.difference(&after).count()),
        rate: (world.requests() - requests) / 2,
    }
}

#[test]
fn an_auto_pool_settles_on_what_each_load_needs_and_shrinks_without_one() {
    let (computes, waits) = (script(20, 0, 1), script(0, 160, 1));
    // With the most workers that it may take, and the best rate of any fixed size.
    let loads = [
        (&[computes][..], 4, 100),
        (&[waits], CLIENTS, 250),
        (&[script(13, 3, 1), script(27, 7, 1)], 8, 100),
        (&[computes, waits], 36, 200),
    ];
    for seed in 0..4 {
        let mut world = World::new(Plan::auto(seed, &["a"], CLIENTS), false);
        world.start();
        for (scripts, most, best) in loads.into_iter().chain([loads[0]]) {
            let steady = settle(&mut world, "a", scripts);
            let is_calm = steady.swings == 0 && steady.changes <= 3 + steady.workers / 4;
            assert!(
                steady.workers <= most && steady.rate >= best * 9 / 10 && is_calm,
                "{seed} {scripts:?}: {steady:?}"
            );
        }
        assert_eq!(settle(&mut world, "a", &[]).workers, 2);
    }
}

/// The world itself fails if the workers hold more than the machine has.
#[test]
fn auto_pools_divide_the_memory_whichever_came_first() {
    let (mut world, hungry) = (World::new(Plan::auto(0, &["a", "b"], CLIENTS), false), [script(1, 160, 60)]);
    world.start();
    world.ask_for("a", &hungry);
    world.ask_for("b", &[script(20, 0, 60)]);
    let alone = settle(&mut world, "a", &hungry);
    assert!((10..=12).contains(&alone.workers) && alone.changes == 0, "{alone:?}");
    let second = settle(&mut world, "b", &hungry);
    let first = world.workers_of("a").len();
    assert!((7..=8).contains(&first) && (6..=8).contains(&second.workers) && second.changes == 0, "{first} {second:?}");
}
