mod compaction;

use std::{collections::BTreeSet, ops::RangeInclusive, sync::LazyLock};

use drayman_events::Event;

use crate::{
    run::{Failure, Outcome, run, run_all},
    scenario::shortages::FIRST_SEED,
};

const SEEDS: RangeInclusive<u64> = 1..=15;
/// In these, jobs preempt, spread and are rebalanced.
const CONTEST_SEEDS: [u64; 3] = [76, 77, 81];
/// In these, machines run short.
const SCARCE_SEEDS: [u64; 5] = [1000, 1003, 1005, 1010, 1017];

/// In these, jobs are launched and dispatched.
const LAUNCH_SEEDS: RangeInclusive<u64> = 50..=52;

/// Each of these has failed before.
const PAST_FAILURES: &[u64] = &[23, 32, 38, 39, 95, 271, 295, 644, 730, 886, 1291];

static RESULTS: LazyLock<Vec<Result<Outcome, Failure>>> = LazyLock::new(|| {
    let mut results = Vec::new();
    run_all(
        SEEDS.chain(SCARCE_SEEDS).chain(CONTEST_SEEDS).chain(LAUNCH_SEEDS).chain(PAST_FAILURES.iter().copied()),
        |result| results.push(result),
    );
    results
});

#[test]
fn the_fixed_seeds_keep_every_promise() {
    let failures: Vec<_> = RESULTS.iter().filter_map(|result| Some(result.as_ref().err()?.to_string())).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_fixed_seeds_reach_every_event_and_the_hard_cases() {
    let reached: BTreeSet<_> =
        RESULTS.iter().flatten().flat_map(|outcome| outcome.reached.keys()).map(String::as_str).collect();
    let situations = [
        "AllocEvicted Hard PID",
        "AllocEvicted Hard disk",
        "AllocEvicted Hard inode",
        "AllocEvicted Hard memory",
        "AllocEvicted Soft memory",
        "AllocStopRequested CanaryDropped",
        "AllocStopRequested Drain",
        "AllocStopRequested Replaced",
        "Briefed of pressure",
        "Clean-up failed",
        "Evicted without the bus",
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
        "Refused Conflict",
        "Refused Deposed",
        "Restored",
        "Takeover gc",
        "Takeover heartbeater",
        "Takeover recorder",
        "Takeover relay",
        "Takeover scheduler",
    ];
    // A run never changes its discovery settings or who has access, and its log is never restored.
    let unreached = "ServiceRegistered ServiceDeregistered ServiceCheckChanged ServiceDeleted AllocExecRequested \
        DiscoveryStopped LogRestored PolicyApplied PolicyDeleted TokenCreated TokenUpdated TokenDeleted \
        VariableWritten VariableDeleted NodeEnrolled NodeCredentialRevoked NamespaceApplied NamespaceDeleted \
        NamespaceLimited NodePoolApplied NodePoolDeleted TaskTemplated";
    let events = Event::NAMES.iter().filter(|name| !unreached.split(' ').any(|it| it == **name));
    let missed: Vec<_> = events.chain(&situations).filter(|wanted| !reached.contains(*wanted)).collect();
    assert!(missed.is_empty(), "no seed reaches {missed:?}");
}

#[test]
fn a_seed_always_gives_the_same_log_and_another_seed_does_not() {
    let outcome = |seed| run(seed, false).unwrap_or_else(|failure| panic!("{failure}"));
    let first = outcome(FIRST_SEED);
    assert_eq!(first, outcome(FIRST_SEED));
    assert_ne!(first.position.hash, outcome(2).position.hash);
}
