use drayman_events::{
    Actor, Command, Index, MetaChange,
    job::{Docker, Driver, JobKind, RegistryAuth},
};
use drayman_state::{
    Scope, State,
    fixtures::{MemoryLog, job, profile},
};
use drayman_story::{Annals, MemoryAnnals};
use serde_json::Value;

use super::{
    filter::Filter,
    frames::{Frame, page},
    live::Window,
};

fn annals(log: &MemoryLog) -> MemoryAnnals {
    log.events().cloned().collect()
}

fn all_frames(log: &MemoryLog) -> Vec<Frame> {
    let (annals, mut state, mut frames) = (annals(log), State::new(Scope::Everything), Vec::new());
    while state.index() < log.state.index() {
        frames.extend(page(&annals, &mut state, &Filter::everything()).unwrap());
    }
    frames
}

fn event(frame: &Frame) -> Value {
    serde_json::from_slice::<Value>(&frame.line).unwrap()["Events"][0].take()
}

#[test]
fn a_job_is_shown_without_its_registry_password() {
    let (mut log, mut job) = (MemoryLog::default(), job("web", JobKind::Service, 1));
    let auth = Some(RegistryAuth { username: "me".into(), password: "open sesame".into(), server_address: None });
    job.groups[0].tasks[0].driver = Driver::Docker(Docker { image: "nginx".into(), auth, ..Docker::default() }.into());
    log.register(job.clone());
    log.stop(&job, true);
    let jobs: Vec<_> = all_frames(&log).iter().map(event).filter(|event| event["Topic"] == "Job").collect();
    assert_eq!(jobs.iter().map(|event| &event["Payload"]["Deleted"]).collect::<Vec<_>>(), [false, true]);
    for text in jobs.iter().map(Value::to_string) {
        assert!(text.contains("<redacted>") && !text.contains("sesame"), "{text}");
    }
}

#[test]
fn a_purged_node_is_shown_as_it_last_was() {
    let mut log = MemoryLog::default();
    let node = log.add_node(profile("web-1"));
    log.must(Actor::anonymous(), Command::PurgeNode { node });
    let last = event(all_frames(&log).last().unwrap());
    assert_eq!([&last["Type"], &last["Payload"]["Node"]["Name"]], ["NodeDeregistration", "web-1"]);
}

#[test]
fn the_window_forgets_its_oldest_frames_and_says_so() {
    let mut log = MemoryLog::default();
    let node = log.add_node(profile("web-1"));
    log.must(Actor::anonymous(), Command::SetEligibility { node, eligible: false });
    let mut frames = all_frames(&log);
    frames.iter_mut().for_each(|frame| frame.line.resize(6 << 20, b' '));
    let indexes: Vec<_> = frames.iter().map(|frame| frame.index).collect();
    let mut window = Window::starting_after(Index::ZERO);
    window.extend(frames, log.state.index());
    let reached = |after| window.read(after, &Filter::everything()).map(|(_, reached)| reached);
    assert_eq!([Index::ZERO, indexes[0], indexes[1]].map(reached), [None, Some(indexes[1]), Some(indexes[2])]);
}

#[test]
fn a_replaced_log_is_not_taken_for_the_old_one() {
    let history = |changes: usize, later: u64| {
        let mut log = MemoryLog::default();
        let node = log.add_node(profile("web-1"));
        log.now = log.now + drayman_events::Span::from_secs(later);
        for value in 0..changes {
            let changes = [("a".to_owned(), MetaChange::Set(value.to_string()))].into();
            log.must(Actor::anonymous(), Command::ApplyMeta { node, changes });
        }
        annals(&log)
    };
    let old = history(2, 0);
    let state = old.state_at(old.bounds().unwrap().head.index).unwrap();
    let step = |new: MemoryAnnals| page(&new, &mut State::clone(&state), &Filter::everything()).map(|it| it.len());
    assert_eq!(step(history(3, 0)), Ok(1));
    for new in [history(1, 0), history(3, 60)] {
        assert!(step(new).unwrap_err().message.contains("replaced"));
    }
}
