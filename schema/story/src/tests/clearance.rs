use drayman_events::{Cleaned, Cleanup, Event, Logged};

use super::*;
use crate::{Clearance, Fit, Kind, Screened, Unexplained, naming};

fn clearance(rules: &str) -> Clearance {
    Clearance::of(drayman_acl::parse("rules", rules.as_bytes()).unwrap().into())
}

const JOBS: &str = "namespace \"default\" { policy = \"read\" }";
const NODES: &str = "node { policy = \"read\" }";

#[test]
fn a_cause_on_a_hidden_node_is_said_to_be_hidden_and_not_to_have_expired() {
    let mut world = World::new();
    let alloc = world.start(0, None);
    world.drain(Actor::Operator("eve".into()), "a secret upgrade");
    world.evict(alloc);
    let whole = &world.annals();
    let told = ask(&Screened { whole, clearance: clearance(JOBS) }, Subject::Alloc(alloc));
    assert_says(&told.headline, "was evicted");
    assert!(kinds(&told).iter().all(|kind| !kind.starts_with("Node")), "{told:?}");
    assert_eq!(told.notes, ["A step of this story is hidden, because your token may not see it."]);
    assert!(kinds(&ask(whole, Subject::Alloc(alloc))).contains(&"NodeReclaimed"));
}

#[test]
fn hidden_work_is_unknown_even_when_only_the_base_holds_it() {
    let mut world = World::new();
    let alloc = world.start(0, None);
    for whole in &[world.annals(), world.expired()] {
        let [reader, stranger] = [JOBS, NODES].map(|rules| Screened { whole, clearance: clearance(rules) });
        let find = |annals: &Screened| annals.find(Kind::Alloc, &alloc.short(), Fit::Start, 9).unwrap();
        assert_eq!((find(&reader), find(&stranger)), (vec![Subject::Alloc(alloc)], Vec::new()));
        for subject in [Subject::Alloc(alloc), Subject::Job(world.job.key())] {
            let told = why(&stranger, &subject, world.log.state.index());
            assert!(matches!(told, Err(Unexplained::NoTrace { .. })), "{told:?}");
        }
        // A hidden job with just that name must not keep the nodes that begin with it from being found.
        assert_eq!(naming::candidates(&stranger, "web", None).unwrap().len(), 2);
    }
}

#[test]
fn a_clean_up_does_not_name_what_it_removed() {
    let mut world = World::new();
    let alloc = world.start(0, None);
    world.evict(alloc);
    let mut logged: Logged = world.log.events().find(|it| it.event.name() == "NodeReclaimed").unwrap().clone();
    let Event::NodeReclaimed(event) = &mut logged.event else { unreachable!() };
    let (removed, error) = (vec!["vault:1".to_owned()], Some("vault:2 is in use".to_owned()));
    event.cleanups.push(Cleaned { cleanup: Cleanup::UnusedImages, count: 1, removed, error });
    let shown = |clearance: Clearance| clearance.screen(logged.clone()).map(|it| format!("{it:?}").contains("vault"));
    assert_eq!([Clearance::FULL, clearance(NODES), clearance(JOBS)].map(shown), [Some(true), Some(false), None]);
}
