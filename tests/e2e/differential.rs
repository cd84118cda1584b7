//! One tour, taken three times: through Nomad, through Drayman with the stock command line, and with Drayman's own.
//!
//! `DRAYMAN_TEST_TOUR_DUMP=FOLDER` keeps every answer.

mod compare;
mod guide;
mod openapi;
mod script;
mod templates;

use std::{collections::BTreeSet, fs, path::PathBuf, thread};

use drayman_harness::{Cluster, Peer, Sandbox, needs_root};

use self::{
    guide::{Client, Guide, Record},
    script::Script,
};
use crate::DRAYMAN;

pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn through_nomad(script: &Script, record: &mut Record) {
    let sandbox = Sandbox::new(DRAYMAN);
    let _peer = Peer::start(&sandbox, "agent-1");
    Guide::new(&sandbox, Peer::ADDRESS, Client::Stock, record).follow(script);
}

fn through_drayman(script: &Script, client: Client, record: &mut Record) {
    let mut cluster = Cluster::new(DRAYMAN, "acl { enabled = true }").with_agents(0);
    cluster.configure_agent("agent-1", "");
    cluster.start("agent-1");
    Guide::new(&cluster, cluster.http_address(), client, record).follow(script);
}

#[test]
fn drayman_answers_as_nomad_does_but_for_the_documented_differences() {
    if !needs_root() {
        return;
    }
    let script = Script::parse(&fs::read_to_string(repository("tests/e2e/differential/tour/tour.txt")).unwrap());
    let [mut nomad, mut stock, mut own] = ["Nomad", "Drayman with nomad", "Drayman with drayman"].map(Record::new);
    // A tour that breaks off is still compared as far as it went.
    let finished = thread::scope(|scope| {
        let tours = [
            scope.spawn(|| through_nomad(&script, &mut nomad)),
            scope.spawn(|| through_drayman(&script, Client::Stock, &mut stock)),
            scope.spawn(|| through_drayman(&script, Client::Own, &mut own)),
        ];
        tours.map(|tour| tour.join().is_ok())
    });

    let intended = compare::Intended::read(&fs::read_to_string(repository("docs/nomad.md")).unwrap());
    let mut problems = BTreeSet::new();
    for record in [&nomad, &stock, &own] {
        record.dump();
        problems.extend(record.problems.iter().map(|problem| format!("{}: {problem}", record.name)));
    }
    problems.extend(compare::differences(&script.leeway, &intended, &nomad, [&stock, &own]));
    problems.extend(openapi::violations(&stock.exchanges));
    assert!(problems.is_empty(), "\n{}", Vec::from_iter(problems).join("\n"));
    assert_eq!(finished, [true; 3]);
}
