//! One run: sends garbage to the recorder, a batch at a time, until no more goes.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use drayman_bus::{Interrupted, Seat};
use drayman_events::{Command, Garbage};
use drayman_state::State;
use tracing::{debug, info};

use crate::sweep::awaiting_verdict;

/// Others' commands wait for one batch at most.
const BATCH_ITEMS: usize = 256;
/// The recorder checks a version against all of its job's work, so fewer of these go together.
const BATCH_VERSIONS: usize = 16;
/// A few suffice for what was there at the start, and a busy cluster may never stop making more.
const MOST_PASSES: usize = 8;
/// If the scheduler is away, what waits for it is left to the next run.
const VERDICT_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) async fn collect(seat: &mut Seat, find: impl Fn(&State) -> Vec<Garbage>) -> Result<(), Interrupted> {
    let started = Instant::now();
    let mut collected = BTreeMap::new();
    let mut patience = VERDICT_PATIENCE;
    for _ in 0..MOST_PASSES {
        let state = seat.state();
        let mut awaited: Vec<_> =
            state.allocs().in_any_order().map(|alloc| alloc.id).filter(|id| awaiting_verdict(state, *id)).collect();
        let judged = |state: &State| {
            awaited.retain(|id| awaiting_verdict(state, *id));
            awaited.is_empty()
        };
        if !follow_until(seat, patience, judged).await? {
            patience = Duration::ZERO;
        }
        let found = find(seat.state());
        if !send(seat, &found, &mut collected).await? {
            break;
        }
    }
    metrics::histogram!("drayman_gc_run_seconds").record(started.elapsed());
    metrics::counter!("drayman_gc_runs_total").increment(1);
    if !collected.is_empty() {
        info!(?collected, "collected garbage");
    }
    Ok(())
}

/// Counts what went by its kind, and says whether anything did.
async fn send(
    seat: &mut Seat,
    found: &[Garbage],
    collected: &mut BTreeMap<&'static str, u64>,
) -> Result<bool, Interrupted> {
    let mut any = false;
    for batch in batches(found) {
        let answers = seat.submit(batch.iter().cloned().map(Command::Collect).collect(), |_, _| {}).await?;
        for (item, answer) in batch.iter().zip(answers) {
            let kind = kind(item);
            if let Some(refused) = answer.refused {
                debug!(?item, "not collected: {refused}");
                metrics::counter!("drayman_gc_refused_total", "kind" => kind).increment(1);
            } else {
                metrics::counter!("drayman_gc_collected_total", "kind" => kind).increment(1);
                *collected.entry(kind).or_default() += 1;
                any = true;
            }
        }
    }
    Ok(any)
}

pub(crate) fn batches(found: &[Garbage]) -> impl Iterator<Item = &[Garbage]> {
    found.chunks(BATCH_ITEMS).flat_map(|batch| {
        let mut versions = 0;
        batch.split_inclusive(move |item| {
            let is_version = matches!(item, Garbage::JobVersion(_));
            versions += usize::from(is_version);
            is_version && versions % BATCH_VERSIONS == 0
        })
    })
}

fn kind(item: &Garbage) -> &'static str {
    match item {
        Garbage::Alloc(..) => "alloc",
        Garbage::Eval(_) => "eval",
        Garbage::Deployment(_) => "deployment",
        Garbage::JobVersion(_) => "job_version",
        Garbage::Job(..) => "job",
        Garbage::Node(..) => "node",
        Garbage::Token(_) => "token",
    }
}

/// False if `patience` ran out first.
pub(crate) async fn follow_until(
    seat: &mut Seat,
    patience: Duration,
    mut holds: impl FnMut(&State) -> bool,
) -> Result<bool, Interrupted> {
    let follow = async {
        while !holds(seat.state()) {
            seat.follow(|_, _| {}).await?;
        }
        Ok(true)
    };
    tokio::time::timeout(patience, follow).await.unwrap_or(Ok(false))
}
