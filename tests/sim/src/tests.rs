mod compaction;

use std::{collections::BTreeSet, ops::RangeInclusive, sync::LazyLock};

use drayman_events::Event;

use crate::run::{Failure, Outcome, run, run_all};

const SEEDS: RangeInclusive<u64> = 1..=40;
/// These reach events and situations that few seeds do.
const RARE_CASES: [u64; 9] = [43, 45, 51, 52, 62, 71, 77, 131, 167];

/// Each of these has failed before, as have some of `SEEDS`.
const PAST_FAILURES: &[u64] = &[
    69, 95, 156, 207, 209, 223, 238, 271, 295, 310, 342, 424, 426, 458, 482, 550, 644, 730, 754, 886, 1040, 1291, 1644,
    1688, 2063, 2088, 2530, 2552, 2793, 2912, 3090, 3264, 3421, 3793, 3860, 3950, 3998, 4034, 4433, 4452, 4558, 5088,
    5446, 5650, 5714, 5733, 7008, 8379, 8518, 8617, 11027, 11183, 13052, 13740, 16836, 19703, 20674, 21246, 23618,
    25092, 25225, 25372, 27863, 28378, 28875, 28910, 30564, 30606, 31796, 32229, 32329, 32730, 33431, 38547, 39736,
    40582, 41971, 42285, 42306, 47018, 53149, 59035, 66123, 68328, 72115, 78635, 83813, 85767, 86544, 89448, 95955,
    97845, 98745,
];

static RESULTS: LazyLock<Vec<Result<Outcome, Failure>>> = LazyLock::new(|| {
    let mut results = Vec::new();
    run_all(SEEDS.chain(RARE_CASES).chain(PAST_FAILURES.iter().copied()), |result| results.push(result));
    results
});

#[test]
fn the_fixed_seeds_keep_every_promise() {
    let failures: Vec<_> = RESULTS.iter().filter_map(|result| Some(result.as_ref().err()?.to_string())).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_fixed_seeds_reach_every_event_and_the_hard_cases() {
    let reached: BTreeSet<&str> =
        RESULTS.iter().flatten().flat_map(|outcome| outcome.reached.keys()).map(AsRef::as_ref).collect();
    let situations = [
        "AllocEvicted Hard PID",
        "AllocEvicted Hard disk",
        "AllocEvicted Hard inode",
        "AllocEvicted Hard memory",
        "AllocEvicted Soft memory",
        "AllocPlaced by a recount",
        "AllocStopRequested CanaryDropped",
        "AllocStopRequested Drain",
        "AllocStopRequested Replaced",
        "Briefed of pressure",
        "Clean-up failed",
        "Clock stepped",
        "Commit failed",
        "Compaction cut short",
        "Evicted without the bus",
        "Fetch abandoned",
        "Loaded a checkpoint",
        "Loaded a snapshot",
        "NodeDrainStarted Discovery",
        "NodeDrainStarted Operator",
        "NodeDrainStarted Removal",
        "NodeDrainStarted Shutdown",
        "NodeLeft Shutdown",
        "NodeLeft Unlisted",
        "NodeMetaUnset static",
        "NodeReclaimed Enough",
        "NodeReclaimed OutOfReach",
        "NodeReclaimed TooLittle",
        "NodeReclaimed Unmeasured",
        "Parted Left",
        "Parted Unreported",
        "Read a segment",
        "Refused Conflict",
        "Refused Deposed",
        "Stopped after its leader",
        "Stopped after the main tasks",
        "Stopped for a check",
        "Stopped for a template",
        "Takeover gc",
        "Takeover heartbeater",
        "Takeover recorder",
        "Takeover relay",
        "Takeover scheduler",
    ];
    let missed: Vec<_> = Event::NAMES.iter().chain(&situations).filter(|wanted| !reached.contains(*wanted)).collect();
    assert!(missed.is_empty(), "no seed reaches {missed:?}");
}

#[test]
fn a_seed_always_gives_the_same_log_and_another_seed_does_not() {
    let outcome = |seed| run(seed, false).unwrap_or_else(|failure| panic!("{failure}"));
    let first = outcome(1);
    assert_eq!(first, outcome(1));
    assert_ne!(first.position.hash, outcome(2).position.hash);
}
