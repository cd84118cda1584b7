//! Reads what a service's checkpoint holds. The file's bytes would not do, as freed pages keep old ones.

use std::fs;

use drayman_harness::{Cluster, Signal, wait_for, wait_until};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde_json::Value;

const ENTITIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entities");

/// The entities as JSON text, once the checkpoint has reached `index`.
pub fn entities(cluster: &Cluster, service: &str, index: u64) -> Vec<String> {
    wait_for(&format!("the checkpoint of the {service} to reach {index}"), || {
        let entities = read_copy(cluster, service)?;
        let index_of = |entity: &String| serde_json::from_str::<Value>(entity).unwrap()["cluster"]["index"].as_u64();
        (entities.iter().find_map(index_of)? >= index).then_some(entities)
    })
}

/// The service holds the file's lock, and is paused so that the copy is not torn.
fn read_copy(cluster: &Cluster, service: &str) -> Option<Vec<String>> {
    let mut files = fs::read_dir(cluster.path(service)).unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|path| path.extension().is_some_and(|extension| extension == "redb"))?;
    let (process, copy) = (cluster.process(service), cluster.path("copy.redb"));
    process.signal(Signal::STOP);
    wait_until("every thread to pause", || {
        let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten();
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok()).all(|it| it.contains(") T "))
    });
    fs::copy(file, &copy).unwrap();
    process.signal(Signal::CONT);

    let database = Database::open(copy).unwrap();
    let table = database.begin_read().unwrap().open_table(ENTITIES).ok()?;
    Some(table.iter().unwrap().map(|row| String::from_utf8(row.unwrap().1.value().to_vec()).unwrap()).collect())
}
