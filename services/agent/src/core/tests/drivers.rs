//! Drivers that come and go.

use drayman_events::DriverHealth;

use super::*;
use crate::core::DriverState;

impl Story {
    /// A second later, the docker driver shows this version, or is unhealthy. Says whether the node registered.
    fn engine(&mut self, version: Option<&str>) -> bool {
        self.now.steady = self.now.steady + seconds(1);
        let health = DriverHealth { detected: true, healthy: version.is_some(), description: String::new() };
        let attributes = version.map(|version| ("driver.docker.version".to_owned(), version.to_owned()));
        self.core.fingerprinted(
            "docker",
            DriverState { health, attributes: attributes.into_iter().collect() },
            self.now,
        );
        matches!(self.answer(), Some(Command::RegisterNode { .. }))
    }

    fn docker_attributes(&self) -> Vec<&str> {
        let all = self.listed().profile.attributes.iter();
        all.filter(|(key, _)| key.starts_with("driver.docker")).map(|(_, value)| value.as_str()).collect()
    }
}

fn with_engine() -> Story {
    let mut story = Story::running(JobKind::Service, &["a"], |_| {});
    story.answer();
    assert!(story.engine(Some("27")));
    story
}

#[test]
fn a_driver_is_lost_at_once_and_returns_with_its_new_attributes_once_it_has_stayed() {
    let mut story = with_engine();
    assert_eq!((story.engine(Some("27")), story.docker_attributes()), (false, vec!["1", "27"]));
    assert_eq!((story.engine(None), story.docker_attributes()), (true, vec![]));
    assert_eq!([(); 4].map(|()| story.engine(Some("28"))), [false, false, true, false]);
    assert_eq!(story.docker_attributes(), ["1", "28"]);
}

#[test]
fn a_flapping_driver_stays_out_and_registers_the_node_seldom() {
    let mut story = with_engine();
    let registrations = (0..3600).filter(|second| story.engine((second % 20 < 10).then_some("27"))).count();
    assert!((2..40).contains(&registrations), "{registrations}");
    assert!(!story.listed().profile.has_driver("docker"));
}

#[test]
fn a_driver_that_goes_down_with_the_machine_does_not_cancel_the_shutdown() {
    let mut story = with_engine();
    story.core.on_terminate = OnSignal::StopTasks;
    story.signal();
    assert!(!story.engine(None) && story.core.node().profile.has_driver("docker"));
}
