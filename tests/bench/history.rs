//! How long `why` and the time slider take on a long history, through a real gateway, and what its index costs.

use std::{
    fs,
    time::{Duration, Instant},
};

use drayman_harness::Cluster;
use drayman_story::Subject;

use crate::{
    measure,
    recorded::{Recorded, verdict, wait_long},
};

const TARGET: Duration = Duration::from_secs(1);
const MOVES: u64 = 20;

fn await_index(cluster: &mut Cluster, head: u64) -> Duration {
    let begun = Instant::now();
    cluster.start("gateway");
    wait_long("the index", || {
        cluster.health("gateway") == "active" && cluster.metric("gateway", "drayman_history_index") >= head as f64
    });
    begun.elapsed()
}

fn report(cluster: &Cluster, what: &str, paths: impl Iterator<Item = String>) {
    let api = cluster.api();
    let time = |path: String| {
        let begun = Instant::now();
        let answer = api.send("GET", &path, "");
        assert!(answer.status == 200 && !answer.body.is_empty(), "{path}: {answer:?}");
        begun.elapsed()
    };
    let samples: Vec<_> = paths.map(time).collect();
    let is_met = samples.iter().all(|sample| *sample < TARGET);
    println!("{what:<28} {}; under {TARGET:?}: {}", measure::summary(samples), verdict(is_met));
}

pub fn why_and_slider() {
    let Recorded { mut cluster, head, subjects, .. } = Recorded::new();
    let head = head.index.0;
    let memory = |cluster: &Cluster| measure::pss_mib(cluster.process("gateway").pid());

    let built = await_index(&mut cluster, head);
    let files = fs::read_dir(cluster.path("gateway/gateway.history")).unwrap();
    let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    println!(
        "indexed in {built:.1?}, {:.0} events a second, beside the projection's own replay; {} MiB on disk, \
         {} bytes an event; gateway PSS {:.0} MiB",
        head as f64 / built.as_secs_f64(),
        bytes >> 20,
        bytes / head,
        memory(&cluster)
    );
    cluster.kill("gateway");
    let resumed = await_index(&mut cluster, head);
    println!("ready {resumed:.1?} after SIGKILL; gateway PSS {:.0} MiB", memory(&cluster));

    let why = |subject: &Subject| match subject {
        Subject::Alloc(id) => ("an allocation", format!("/v1/drayman/why?subject={id}")),
        Subject::Node(id) => ("a node", format!("/v1/drayman/why?subject={id}")),
        Subject::Job(job) => ("a job", format!("/v1/drayman/why?subject={}&namespace={}", job.id, job.namespace)),
    };
    for kind in ["an allocation", "a job", "a node"] {
        let paths = subjects.iter().map(why).filter(|(of, _)| *of == kind).map(|(_, path)| path);
        report(&cluster, &format!("why, of {kind}"), paths);
    }
    let nodes = subjects.iter().filter_map(|subject| if let Subject::Node(id) = subject { Some(id) } else { None });
    report(&cluster, "the log of a node", nodes.map(|id| format!("/v1/drayman/log?node={id}&told=true&limit=1000")));

    let page = |index: u64| format!("/ui/?at={index}");
    // Multiples of the golden ratio are spread evenly, and far from the one before.
    let far = (1..=MOVES).map(|number| 1 + ((number as f64 * 0.618_034).fract() * (head - 1) as f64) as u64);
    report(&cluster, "slider, far", far.map(page));
    let (middle, little) = (head / 2, head / 20_000);
    report(&cluster, "slider, to the middle", [page(middle)].into_iter());
    report(&cluster, "slider, one event on", (1..=MOVES).map(|number| page(middle + number)));
    report(&cluster, "slider, a little back", (1..=MOVES).map(|number| page(middle - number * little)));
    println!("gateway PSS {:.0} MiB", memory(&cluster));
}
