use drayman_events::{
    job::UpdatePolicy,
    preview::{Rehearsal, Updates},
};

use super::{preemptions::ranked, *};

impl Story {
    fn rehearse(&self, job: &Job) -> Rehearsal {
        crate::rehearse(&self.seen.0, job.clone().into(), self.log.now).unwrap()
    }

    /// Those of the group `main`, and how many would fit nowhere.
    fn updates(&self, job: &Job) -> (Updates, u32) {
        let Rehearsal { groups, shortfalls, .. } = self.rehearse(job);
        (groups["main"], shortfalls.iter().map(|shortfall| shortfall.missing).sum())
    }
}

#[test]
fn each_kind_of_change_is_counted_as_the_scheduler_would_make_it() {
    let (mut story, none) = (Story::with_nodes(&["a"]), Updates::default());
    story.settle();
    assert_eq!(story.updates(&service("web", 3)), (Updates { place: 3, ..none }, 0));
    story.run(&service("web", 3));
    let too_large = ranked("web", JobKind::Service, 50, 3, 5);
    for (job, expected) in [
        (service("web", 3), (Updates { ignore: 3, ..none }, 0)),
        (service("web", 2), (Updates { in_place: 2, stop: 1, ..none }, 0)),
        (service("web", 6), (Updates { in_place: 3, place: 3, ..none }, 2)),
        (changed(&service("web", 3)), (Updates { destructive: 3, ..none }, 0)),
        (too_large, (Updates { destructive: 3, ..none }, 3)),
    ] {
        assert_eq!(story.updates(&job), expected);
    }
    let other_kind = crate::rehearse(&story.seen.0, job("web", JobKind::Batch, 1).into(), story.log.now);
    assert!(other_kind.unwrap_err().reason.contains("service"));
}

#[test]
fn room_that_the_change_itself_frees_is_no_shortfall() {
    let (mut story, mut web) = (Story::with_nodes(&["a"]), service("web", 4));
    story.run(&web);
    web.groups[0].name = "renamed".into();
    let Rehearsal { groups, shortfalls, .. } = story.rehearse(&web);
    assert_eq!((groups["main"].stop, groups["renamed"].place, shortfalls), (4, 4, Vec::new()));
}

#[test]
fn the_victims_are_those_that_a_submission_then_has() {
    let (mut story, high) = (Story::with_nodes(&["a"]), ranked("high", JobKind::Service, 80, 1, 2));
    story.let_services_preempt();
    story.run(&service("low", 4));
    assert_eq!(story.updates(&high), (Updates { place: 1, preemptions: 2, ..Updates::default() }, 0));
    let foretold = story.rehearse(&high).preempted;
    story.run(&high);
    assert!(foretold.iter().all(|id| story.log.state.allocs().get(*id).unwrap().preempted_by.is_some()));
}

#[test]
fn a_rollout_counts_its_first_batch_or_its_canaries() {
    let (mut story, mut web, none) = (Story::with_nodes(&["a"]), service("web", 3), Updates::default());
    story.run(&web);
    web.groups[0].update = Some(UpdatePolicy { max_parallel: 2, ..UpdatePolicy::default() });
    assert_eq!(story.updates(&changed(&web)), (Updates { destructive: 2, ignore: 1, ..none }, 0));
    web.groups[0].update = Some(UpdatePolicy { canary: 2, ..UpdatePolicy::default() });
    assert_eq!(story.updates(&changed(&web)), (Updates { canary: 2, ignore: 3, ..none }, 1));
}
