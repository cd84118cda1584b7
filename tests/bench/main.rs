//! Benchmarks on real clusters with the durable defaults. `ops/bench NAME` runs one of them.

mod checkpoint;
mod churn;
mod evictor;
mod expiry;
mod failover;
mod fleet;
mod flood;
mod history;
mod latency;
mod measure;
mod meta;
mod overload;
mod recorded;
mod recorder;
mod replay;
mod tasks;
mod versus;

const DRAYMAN: &str = env!("CARGO_BIN_EXE_drayman");

const BENCHMARKS: &[(&str, fn())] = &[
    ("start", latency::in_each_setting),
    ("recorder", recorder::beside_raw_jetstream),
    ("many", tasks::many_tasks_then_idle),
    ("meta", meta::set_and_unset),
    ("evictor", evictor::idle),
    ("expiry", expiry::back_to_the_start),
    ("replay", replay::stream_and_archive),
    ("history", history::why_and_slider),
    ("failover", failover::lose_each_host),
    ("overload", overload::ten_times_the_rate),
    ("churn", churn::stays_level),
    ("nomad", versus::side_by_side),
    ("fleet", fleet::at_two_sizes),
];
/// These take so long that they run only by name.
const BY_NAME: &[&str] = &["churn", "nomad", "fleet"];

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|name| BENCHMARKS.iter().all(|(known, _)| known != name)) {
        let names: Vec<_> = BENCHMARKS.iter().map(|(name, _)| name).collect();
        panic!("there is no benchmark {unknown:?}; there are {names:?}");
    }
    let is_chosen =
        |name| if chosen.is_empty() { !BY_NAME.contains(&name) } else { chosen.iter().any(|one| one == name) };
    for (name, run) in BENCHMARKS.iter().filter(|(name, _)| is_chosen(*name)) {
        println!("== {name}");
        run();
    }
}
