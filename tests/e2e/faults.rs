//! One round of the fault run, with every kind of fault, on each nats-server. `ops/faults` is the long run.

use std::path::PathBuf;

use drayman_faults::{Kind, Options};
use drayman_harness::{nats_servers, needs_root};

use crate::DRAYMAN;

fn one_round(nats_server: PathBuf, seed: u64) {
    if !needs_root() {
        return;
    }
    let options = Options { drayman: DRAYMAN.into(), nats_server, seed, faults: 0 };
    let summary = drayman_faults::run(&options, |_| {}).unwrap_or_else(|error| panic!("{error:#}"));
    assert!(Kind::all().iter().all(|kind| summary.faults.contains_key(kind)), "{summary:?}");
    assert!(summary.most_at_once > 1, "{summary}");
}

#[test]
fn every_kind_of_fault_loses_and_doubles_nothing_on_the_newest_nats() {
    let [newest, _] = nats_servers();
    one_round(newest, 1);
}

#[test]
fn every_kind_of_fault_loses_and_doubles_nothing_on_nats_2_10() {
    let [_, old] = nats_servers();
    one_round(old, 2);
}
