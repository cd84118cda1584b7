use drayman_events::{Actor, Command, Event, Job, job::JobKind};
use drayman_state::fixtures::{MemoryLog, job, profile};
use drayman_story::{Annals, MemoryAnnals, Order, Selection};

use super::{SMALL, agreement::reading};
use crate::Indexer;

#[test]
fn the_postings_leave_out_nothing_that_a_reader_may_see() {
    let mut log = MemoryLog::default();
    for round in 0..120 {
        let namespace = ["busy", "busy", "busy", "busy", "other", "quiet"][round % 6];
        let (description, meta) = (round.to_string(), [].into());
        log.must(Actor::anonymous(), Command::ApplyNamespace { namespace: namespace.into(), description, meta });
        log.register(Job { namespace: namespace.into(), ..job(&format!("job-{round}"), JobKind::Service, 1) });
        log.add_node(profile(&format!("node-{round}")));
    }
    let folder = tempfile::tempdir().unwrap();
    let mut indexer = Indexer::open_with(folder.path().join("index"), SMALL).unwrap();
    log.events().for_each(|logged| indexer.append([logged], ()).unwrap());
    let (indexed, plain): (_, MemoryAnnals) = (indexer.annals(), log.events().cloned().collect());
    for block in ["namespace \"quiet\"", "namespace \"*\"", "node", "operator"] {
        let selection = Selection { clearance: reading(block), ..Selection::default() };
        for (order, limit) in [(Order::OldestFirst, usize::MAX), (Order::NewestFirst, 7)] {
            let seen = indexed.select(&selection, order, limit).unwrap();
            assert_eq!(seen, plain.select(&selection, order, limit).unwrap(), "{block}");
            let has_jobs = seen.iter().any(|logged| matches!(logged.event, Event::JobRegistered(_)));
            assert_eq!(has_jobs, block.starts_with("namespace"), "{block}");
        }
    }
}
