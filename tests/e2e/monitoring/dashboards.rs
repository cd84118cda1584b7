//! What can be checked of the dashboards without Grafana.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use super::ops;

fn all() -> Vec<Value> {
    let files = fs::read_dir(ops("grafana/dashboards")).unwrap();
    files.map(|file| serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap()).collect()
}

fn items<'a>(of: &'a Value, name: &str) -> &'a [Value] {
    of[name].as_array().map_or(&[], Vec::as_slice)
}

/// Every query of every panel and variable, filled in as Grafana would for the last ten minutes and all nodes.
pub fn queries() -> Vec<String> {
    let mut queries = Vec::new();
    for board in all() {
        let variables = items(&board["templating"], "list");
        for variable in variables {
            let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
            let (series, label) = arguments.trim_end_matches(')').split_once(", ").unwrap();
            queries.push(format!("{series}{{{label}!=\"\"}}"));
        }
        for target in items(&board, "panels").iter().flat_map(|panel| items(panel, "targets")) {
            let spans = ["$__rate_interval", "$__interval", "$__range"].iter();
            let query = spans.fold(target["expr"].as_str().unwrap().to_owned(), |it, span| it.replace(span, "10m"));
            let query = variables.iter().fold(query, |query, variable| {
                let [name, all] = ["name", "allValue"].map(|field| variable[field].as_str().unwrap());
                query.replace(&format!("${name}"), all)
            });
            assert!(!query.contains('$'), "{query} has an unknown variable");
            queries.push(query);
        }
    }
    queries
}

#[test]
fn dashboards_are_well_formed_and_name_the_provisioned_data_source() {
    let provisioned = fs::read_to_string(ops("grafana/provisioning/datasources/prometheus.yml")).unwrap();
    assert!(provisioned.contains("    uid: prometheus\n"));
    let (source, boards) = (json!({"type": "prometheus", "uid": "prometheus"}), all());
    let uids: BTreeSet<_> = boards.iter().map(|board| board["uid"].as_str().unwrap()).collect();
    assert!(uids.len() == boards.len() && uids.iter().all(|uid| (8..=40).contains(&uid.len())), "{uids:?}");

    for board in &boards {
        assert!(board["title"].is_string() && board["schemaVersion"].is_u64() && board["id"].is_null());
        assert!(items(&board["templating"], "list").iter().all(|variable| variable["datasource"] == source));
        let (mut ids, mut cells) = (BTreeSet::new(), BTreeSet::new());
        for panel in items(board, "panels") {
            let name = format!("{} of {}", panel["title"].as_str().unwrap(), board["uid"]);
            assert!(ids.insert(panel["id"].as_u64().unwrap()), "{name} has another's ID");
            let [x, y, width, height] = ["x", "y", "w", "h"].map(|side| panel["gridPos"][side].as_u64().unwrap());
            assert!(width > 0 && height > 0 && x + width <= 24, "{name} is off the grid");
            let mut covered = (x..x + width).flat_map(|x| (y..y + height).map(move |y| (x, y)));
            assert!(covered.all(|cell| cells.insert(cell)), "{name} overlaps another");
            if panel["type"] == "row" {
                assert!(items(panel, "panels").is_empty(), "{name} hides panels from these tests");
                continue;
            }
            assert!(panel["type"] == "stat" || panel["type"] == "timeseries", "{name} is of an unknown type");
            let (unit, targets) = (&panel["fieldConfig"]["defaults"]["unit"], items(panel, "targets"));
            assert!(panel["description"].is_string() && unit.is_string(), "{name} lacks a description or a unit");
            assert!(targets.iter().chain([panel]).all(|it| it["datasource"] == source), "{name} has another source");
            let names: BTreeSet<_> = targets.iter().map(|target| target["refId"].as_str().unwrap()).collect();
            assert!(!names.is_empty() && names.len() == targets.len(), "{name} needs queries with distinct names");
        }
    }
}
