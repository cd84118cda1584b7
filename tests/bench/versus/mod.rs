//! Drayman and Nomad in turn, on the same work through the same API.

mod placing;
mod running;
mod stand;

use std::{collections::BTreeMap, time::Duration};

use self::stand::{Side, Sweeper};
use crate::measure;

type Scenario = fn(Side, &mut Figures);

const SCENARIOS: [(&str, Scenario); 6] = [
    ("one", running::one_by_one),
    ("many", running::many),
    ("drain", running::drain),
    ("place", placing::one_job),
    ("jobs", placing::many_jobs),
    ("packing", placing::packing),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Figure {
    Start,
    Start40,
    Start200,
    Start40ToBare,
    Start200ToBare,
    Supervision,
    IdleAgent,
    IdleControlPlane,
    Place,
    PlaceSpread,
    PlaceJobs,
    Drain,
    ColdStart,
    NodesUsed,
    Crowded,
}

impl Figure {
    fn title(self) -> &'static str {
        match self {
            Self::Start => "submit to process started, ms",
            Self::Start40 => "40 tasks, submit to all started, ms",
            Self::Start200 => "200 tasks, submit to all started, ms",
            Self::Start40ToBare => "40 tasks, times a bare loop",
            Self::Start200ToBare => "200 tasks, times a bare loop",
            Self::Supervision => "supervision for each task, MiB PSS",
            Self::IdleAgent => "idle agent, MiB PSS",
            Self::IdleControlPlane => "idle control plane, MiB PSS",
            Self::Place => "1,000 placements (simulated nodes), ms",
            Self::PlaceSpread => "the same, spread over 20 racks, ms",
            Self::PlaceJobs => "200 jobs of 10 (simulated nodes), ms",
            Self::Drain => "drain of 50, to all started elsewhere, ms",
            Self::ColdStart => "cold start to first task, ms",
            Self::NodesUsed => "mixed jobs (simulated nodes), nodes used",
            Self::Crowded => "their replicas that share a node",
        }
    }
}

/// Drayman's samples, and Nomad's.
#[derive(Default)]
struct Figures(BTreeMap<Figure, [Vec<f64>; 2]>);

impl Figures {
    fn add(&mut self, figure: Figure, side: Side, value: f64) {
        self.0.entry(figure).or_default()[side as usize].push(value);
    }

    fn time(&mut self, figure: Figure, side: Side, took: Duration) {
        self.add(figure, side, took.as_secs_f64() * 1000.0);
    }

    fn print(self) {
        println!("{:<44}{:>28}{:>34}{:>10}", "median (least to most)", "Drayman", "Nomad", "ratio");
        for (figure, sides) in self.0 {
            let [ours, theirs] = sides.map(measure::Spread::of);
            let ratio = ours.zip(theirs).filter(|(ours, _)| ours.median > 0.0);
            let ratio = ratio.map(|(ours, theirs)| format!("{:.1}", theirs.median / ours.median)).unwrap_or_default();
            let [ours, theirs] = [ours, theirs].map(|spread| spread.map(|it| it.to_string()).unwrap_or_default());
            println!("{:<44}{ours:>28}{theirs:>34}{ratio:>10}", figure.title());
        }
        println!("placing is given up after {:?}", placing::PATIENCE);
    }
}

/// `BENCH_ROUNDS` repeats it, `BENCH_ONLY` names scenarios, and `BENCH_ALONE` leaves Nomad out.
pub fn side_by_side() {
    let names = SCENARIOS.map(|(name, _)| name);
    let only = std::env::var("BENCH_ONLY").unwrap_or_else(|_| names.join(","));
    only.split(',').for_each(|one| assert!(names.contains(&one), "there is no scenario {one:?}; there are {names:?}"));
    let chosen = |name: &str| only.split(',').any(|one| one == name);
    let sides =
        if std::env::var_os("BENCH_ALONE").is_some() { &[Side::Drayman][..] } else { &[Side::Drayman, Side::Nomad] };
    let (mut figures, _sweeper) = (Figures::default(), Sweeper);
    for _ in 0..measure::setting("BENCH_ROUNDS", 3) {
        for (_, scenario) in SCENARIOS.iter().filter(|(name, _)| chosen(name)) {
            sides.iter().for_each(|side| scenario(*side, &mut figures));
        }
    }
    figures.print();
}
