use std::{net::IpAddr, path::Path};

use drayman_events::{
    AssignedPort, Span,
    job::{
        AddressMode, CheckRestart,
        CheckStatus::{self, Critical, Passing, Warning},
        JobKind, Port, PortChoice, Service,
    },
};
use drayman_state::{Node, fixtures};

use super::{
    plan::{Place, Plan, Question},
    scorecard::{Outcome, Scorecard},
};
use crate::core::{Assignment, Opening, tests::Story};

const LATER: Span = Span::from_secs(60);

fn plan_with(container: Option<IpAddr>, is_canary: bool, edit: impl FnOnce(&mut Service)) -> Plan {
    let mut service = Service { port: Some(PortChoice::Label("http".to_owned())), ..fixtures::service("web") };
    edit(&mut service);
    let story = Story::running(JobKind::Service, &["a"], |group| group.services = vec![service]);
    let (tenure, opening) = story.openings().pop_first().unwrap();
    let mut assignment = Assignment::clone(&opening.assignment);
    assignment.group.ports = vec![Port { label: "http".to_owned(), fixed: None, to: Some(80), ..Port::default() }];
    assignment.ports = vec![AssignedPort { label: "http".to_owned(), port: 20_001 }];
    let opening = Opening { assignment: assignment.into(), is_canary, ..opening };
    let declared = opening.assignment.group.declared_services().next().unwrap();
    Plan::new(tenure.alloc, &opening, &declared, container, Path::new("/data"))
}

fn plan(edit: impl FnOnce(&mut Service)) -> Plan {
    plan_with(None, false, edit)
}

/// The health after each outcome, and whether it restarts.
fn play(plan: &Plan, outcomes: &[CheckStatus]) -> Vec<(Option<CheckStatus>, bool)> {
    let mut card = Scorecard::new(plan, None);
    let mut step = |status| {
        let restarts = card.note(0, Outcome::new(status, "said"), LATER).restarts;
        (card.instance.health, restarts)
    };
    outcomes.iter().map(|status| step(*status)).collect()
}

#[test]
fn text_is_filled_in_and_a_canary_lists_its_own_tags() {
    let edit = |service: &mut Service| {
        service.name = "web-${node.datacenter}".to_owned();
        service.tags = vec!["port=${NOMAD_HOST_PORT_http}".to_owned(), "$1 ${1} ${PATH}".to_owned()];
        service.canary_tags = vec!["canary".to_owned()];
    };
    let usual = plan(edit).instance;
    assert_eq!((usual.name.as_str(), usual.address.as_str(), usual.port), ("web-dc1", "127.0.0.1", 20_001));
    assert_eq!(usual.tags, ["port=20001", "$1 ${1} ${PATH}"]);
    assert_eq!(plan_with(None, true, edit).instance.tags, ["canary"]);
}

#[test]
fn a_service_that_cannot_be_filled_in_is_critical_and_says_why() {
    let plan = plan(|service| service.address = Some("${meta.public}".to_owned()));
    let instance = Scorecard::new(&plan, None).instance;
    assert_eq!(instance.health, Some(Critical));
    assert_eq!(instance.problem.unwrap(), "its address: this node has no value for ${meta.public}");
}

#[test]
fn a_check_goes_where_its_address_mode_says() {
    let place = |mode, given: Option<&str>| {
        let plan = plan_with(Some([192, 0, 2, 7].into()), false, |service| {
            (service.address, service.checks[0].address_mode) = (given.map(str::to_owned), mode);
        });
        let Question::Tcp(Place { host, port }) = &plan.checks[0].1 else { panic!("{plan:?}") };
        format!("{host}:{port}")
    };
    assert_eq!(place(AddressMode::Auto, None), "127.0.0.1:20001");
    assert_eq!(place(AddressMode::Auto, Some("web.example")), "web.example:20001");
    assert_eq!(place(AddressMode::Host, Some("web.example")), "127.0.0.1:20001");
    assert_eq!(place(AddressMode::Driver, None), "192.0.2.7:80");
}

#[test]
fn a_status_changes_only_after_enough_outcomes_in_a_row() {
    let plan = plan(|it| (it.checks[0].success_before_passing, it.checks[0].failures_before_critical) = (2, 2));
    let played = play(&plan, &[Passing, Passing, Critical, Passing, Critical, Critical, Passing]);
    let (passing, critical) = (Some(Passing), Some(Critical));
    let health: Vec<_> = played.into_iter().map(|(health, _)| health).collect();
    assert_eq!(health, [None, passing, passing, passing, passing, critical, critical]);
}

#[test]
fn a_restart_takes_failures_in_a_row_after_the_grace() {
    let restarts = |grace, ignore_warnings, outcomes: &[CheckStatus]| {
        let plan = plan(|it| it.checks[0].restart = Some(CheckRestart { limit: 2, grace, ignore_warnings }));
        play(&plan, outcomes).iter().position(|(_, restarts)| *restarts)
    };
    assert_eq!(restarts(LATER, false, &[Critical, Passing, Critical, Warning]), Some(3));
    assert_eq!(restarts(LATER, true, &[Critical, Warning, Critical, Critical]), Some(3));
    assert_eq!(restarts(LATER + LATER, false, &[Critical; 5]), None);
}

#[test]
fn a_task_that_does_not_listen_yet_is_asked_again_soon_and_has_not_failed() {
    let plan = plan(|_| {});
    let (mut card, interval) = (Scorecard::new(&plan, None), plan.checks[0].0.interval);
    assert!(card.note(0, Outcome::critical("refused"), Span::ZERO).wait < interval);
    assert_eq!(card.instance.health, None);
    assert_eq!(card.note(0, Outcome::critical("refused"), interval).wait, interval);
    assert_eq!(card.instance.health, Some(Critical));
    assert!(!card.note(0, Outcome::critical("other words"), LATER).has_changed);
}

#[test]
fn an_instance_serves_on_while_a_changed_check_has_yet_to_run() {
    let (old, new) = (plan(|_| {}), plan(|it| it.checks[0].interval = LATER));
    let mut card = Scorecard::new(&old, None);
    card.note(0, Outcome::new(Passing, "fine"), LATER);
    assert_eq!(Scorecard::new(&old, Some(&card.instance)).instance, card.instance);
    let updated = Scorecard::new(&new, Some(&card.instance)).instance;
    assert_eq!((updated.health, updated.checks[0].status), (Some(Passing), None));
}

#[test]
fn a_service_and_its_checks_are_at_the_address_of_their_ports_network() {
    let service = Service { port: Some(PortChoice::Label("dns".to_owned())), ..fixtures::service("web") };
    let story = Story::running(JobKind::Service, &["a"], |group| group.services = vec![service]);
    let (tenure, opening) = story.openings().pop_first().unwrap();
    let (mut assignment, mut node) = (Assignment::clone(&opening.assignment), Node::clone(&opening.node));
    let host_network = Some("vpn".to_owned());
    assignment.group.ports = vec![Port { label: "dns".to_owned(), fixed: Some(53), host_network, ..Port::default() }];
    let mut profile = fixtures::profile("a");
    profile.host_networks.insert("vpn".to_owned(), [10, 8, 0, 1].into());
    node.profile = profile.into();
    let opening = Opening { assignment: assignment.into(), node: node.into(), ..opening };
    let declared = opening.assignment.group.declared_services().next().unwrap();
    let plan = Plan::new(tenure.alloc, &opening, &declared, None, Path::new("/data"));
    assert_eq!((plan.instance.address.as_str(), plan.instance.port), ("10.8.0.1", 53));
    assert_eq!(plan.checks[0].1, Question::Tcp(Place { host: "10.8.0.1".to_owned(), port: 53 }));
}
