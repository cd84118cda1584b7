use std::time::Duration;

use drayman_events::{Index, JobKey, Timestamp};
use drayman_story::{Annals, Clearance, Fit, Kind, MemoryAnnals, Order, Selection};
use fastrand::Rng;

use super::Bench;

pub fn reading(block: &str) -> Clearance {
    let rules = format!("{block} {{ policy = \"read\" }}");
    Clearance::of(drayman_acl::parse("rules", rules.as_bytes()).unwrap().into())
}

/// Asks both the same random questions, which may be about what has expired.
pub fn assert_agreement(bench: &Bench, indexed: &dyn Annals, plain: &MemoryAnnals, random: &mut Rng) {
    let bounds = plain.bounds().unwrap();
    assert_eq!(indexed.bounds(), Ok(bounds));
    let all: Vec<_> = bench.events().collect();
    let mut slider = random.u64(bounds.base.index.0..=bounds.head.index.0);
    for _ in 0..12 {
        let (sample, other) = (all[random.usize(..all.len())], all[random.usize(..all.len())]);
        let about = sample.event.about();
        let mut sometimes = || random.u8(..3) == 0;
        let selection = Selection {
            indexes: if sometimes() { other.index..=sample.index } else { Selection::default().indexes },
            node: about.node.filter(|_| sometimes()),
            alloc: about.alloc.filter(|_| sometimes()),
            namespace: about.job.filter(|_| sometimes()).map(|job| job.0.clone()),
            job: about.job.filter(|_| sometimes()).map(|job| job.1.clone()),
            types: [sample, other].iter().filter(|_| sometimes()).map(|logged| logged.event.name()).collect(),
            audit_only: sometimes() && sometimes(),
            clearance: match (sometimes(), sometimes()) {
                (false, _) => Clearance::FULL,
                (true, false) => reading("node"),
                (true, true) => reading("namespace \"*\""),
            },
        };
        let limit = [0, 1, 7, usize::MAX, usize::MAX][random.usize(..5)];
        for order in [Order::OldestFirst, Order::NewestFirst] {
            let expected = plain.select(&selection, order, limit);
            assert_eq!(indexed.select(&selection, order, limit), expected, "{selection:?} {order:?} {limit}");
        }
        assert_eq!(indexed.event(sample.index), plain.event(sample.index));
        let time = Timestamp::from_unix_nanos(sample.time.unix_nanos() + random.i64(-1..=1));
        assert_eq!(indexed.index_at(time), plain.index_at(time), "{time}");

        let name = about.node.and_then(|node| plain.node_name(node));
        assert_eq!(about.node.and_then(|node| indexed.node_name(node)), name);
        let ids = [about.node.map(|id| id.to_string()), about.alloc.map(|id| id.to_string())];
        let names: Vec<_> = ids.into_iter().chain([name, about.job.map(|job| job.1.to_string())]).flatten().collect();
        if let Some(whole) = random.choice(&names) {
            let typed = &whole[..whole.len().min([0, 1, 2, 5, 9, 99, 99][random.usize(..7)])];
            for (kind, fit) in Kind::ALL.into_iter().flat_map(|kind| [(kind, Fit::Whole), (kind, Fit::Start)]) {
                let expected = plain.find(kind, typed, fit, limit);
                assert_eq!(indexed.find(kind, typed, fit, limit), expected, "{kind:?} {typed:?} {fit:?} {limit}");
            }
        }

        let reach = [1, 1, 30, 2000][random.usize(..4)];
        slider = slider.saturating_add_signed(random.i64(-reach..=reach));
        slider = slider.clamp(bounds.base.index.0.saturating_sub(1), bounds.head.index.0 + 1);
        let state = |annals: &dyn Annals| annals.state_at(Index(slider)).map(|it| it.entities().collect::<Vec<_>>());
        assert!(state(indexed) == state(plain), "the states at {slider} differ");

        let Some(job) = about.job.map(|(namespace, id)| JobKey::new(namespace, id)) else { continue };
        let at = Index(sample.index.0 + random.u64(..100));
        let work = |annals: &dyn Annals| {
            annals.job_at(&job, at).map(|state| {
                let versions: Vec<_> = state.versions_of(&job).cloned().collect();
                let evals: Vec<_> = state.evals_of(&job).cloned().collect();
                let allocs: Vec<_> = state.allocs_of(&job).cloned().collect();
                (state.index(), state.cluster().time, versions, evals, allocs)
            })
        };
        assert_eq!(work(indexed), work(plain), "{job:?} at {at}");
    }
}

#[test]
fn the_index_answers_as_a_scan_does_through_restarts_expiry_and_clock_steps() {
    for seed in 0..8 {
        println!("seed {seed}");
        let (mut bench, mut random) = (Bench::new(seed), Rng::with_seed(seed));
        bench.grow(20);
        for _ in 0..16 {
            let head = bench.indexer.annals().head().index.0;
            match random.u8(..12) {
                0 | 1 => bench.expire(Index(random.u64(bench.base.index().0..=head))),
                2 => bench.expire(Index(head)),
                3 | 4 => _ = bench.restart(),
                5 => {
                    bench.indexer.clear().unwrap();
                    bench.catch_up();
                }
                6 => assert!(!bench.indexer.rest(Duration::ZERO)),
                _ => {
                    let step = random.i64(-30_000_000_000..10_000_000_000);
                    bench.traffic.now = Timestamp::from_unix_nanos(bench.traffic.now.unix_nanos() + step);
                    bench.grow(random.usize(..400));
                }
            }
            assert_agreement(&bench, &bench.indexer.annals(), &bench.reference(), &mut random);
        }
    }
}

#[test]
fn a_reader_is_not_disturbed_by_expiry_or_by_the_loss_of_the_folder() {
    let mut bench = Bench::new(1);
    bench.grow(600);
    let (annals, reference) = (bench.indexer.annals(), bench.reference());
    bench.expire(annals.head().index);
    bench.indexer.clear().unwrap();
    assert_agreement(&bench, &annals, &reference, &mut Rng::with_seed(1));
}
