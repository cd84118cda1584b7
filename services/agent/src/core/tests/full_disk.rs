//! What may be done while the store cannot be written.

use super::*;

#[test]
fn an_order_to_end_a_run_does_not_overtake_its_start() {
    let story = Story::running(JobKind::Service, &["a"], |_| {});
    let assignment = story.core.assignment(story.alloc).unwrap().clone();
    let [old, new] = [1, 2].map(|number| RunId { alloc: story.alloc, task: "a".into(), number });
    let held = vec![Action::Start(new.clone(), assignment.into()), Action::Halt(new, Halt::Kill)];
    let mut effects = Effects { actions: held.clone(), ..Effects::default() };
    effects.actions.push(Action::Halt(old.clone(), Halt::Kill));
    assert_eq!(effects.take_urgent_actions(), [Action::Halt(old, Halt::Kill)]);
    assert_eq!(effects.actions, held);
}
