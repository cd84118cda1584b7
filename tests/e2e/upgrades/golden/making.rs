//! Makes the set of this build's release, for `ops/make-golden`.

use std::{
    collections::BTreeSet,
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use drayman_events::Event;
use drayman_harness::{Cluster, Signal, nats_servers, surface::released};
use serde_json::Value;

use super::{CONFIG, LISTS, OWN_SET, Said, agent, answer, output, start_gateway, verify};
use crate::upgrades::{repository, story::Story};

/// Holds what tells the real machine from others, a line for each. It is set only inside the disguise.
const TELLTALES: &str = "TELLTALES_OF_THE_MACHINE";
/// Runs its arguments on a machine that has no name, address, cgroup or processor of this one's.
const DISGUISE: &str = r#"set -e
    mount -t tmpfs tmpfs /mnt
    cover() { echo "$2" > /mnt/cover; mount --bind /mnt/cover "$1"; rm /mnt/cover; }
    cover /proc/cpuinfo 'model name : Example'
    cover /proc/sys/kernel/random/boot_id 00000000-0000-4000-8000-000000000000
    cover /etc/os-release ID=example
    mount -t tmpfs tmpfs /sys
    hostname example
    ip link set lo up
    TMPDIR=/mnt exec "$@""#;

/// Each list, the field that names its rows, and what is asked of each row.
const ASKED: &[(&str, &str, &[&str])] = &[
    ("jobs?meta=true", "ID", &["job/ID", "job/ID/versions", "job/ID/summary", "job/ID/scale", "job/ID/deployments"]),
    ("allocations?resources=true", "ID", &["allocation/ID", "allocation/ID/services"]),
    ("nodes?resources=true", "ID", &["node/ID", "client/metadata?node_id=ID"]),
    ("vars?", "Path", &["var/ID"]),
    ("acl/policies?", "Name", &["acl/policy/ID"]),
    ("acl/tokens?", "AccessorID", &["acl/token/ID"]),
    ("scaling/policies?", "ID", &["scaling/policy/ID"]),
];
const ALSO_ASKED: &[&str] = &[
    "evaluations?namespace=*",
    "deployments?namespace=*",
    "services?namespace=*",
    "nodes?removed=true",
    "namespaces",
    "node/pools",
    "job/lasting/submission?version=0",
    "job/edge/rebalance",
    "operator/scheduler/configuration",
    "drayman/membership",
    "drayman/enrolments?revoked=true",
    "drayman/log",
    "drayman/audit",
];
const RUN: &[&str] = &[
    "log verify --json cluster.export",
    "log verify --json unexpired.export",
    "log --json --file unexpired.export",
    "replay --json --file unexpired.export",
    "audit --json --file cluster.export",
];
const PACKED: &[&str] = &["said.json", "cluster.export", "unexpired.export", "variables.key", "nats", agent::AGENT];

fn run_in_disguise() {
    let fact = |file, prefix| {
        let text = fs::read_to_string(file).unwrap();
        text.lines()
            .find_map(|line| line.strip_prefix(prefix))
            .unwrap_or_default()
            .trim_matches([' ', '\t', ':'])
            .to_owned()
    };
    let telltales = [
        format!("\"{}\"", fact("/proc/sys/kernel/hostname", "")),
        fact("/proc/sys/kernel/random/boot_id", ""),
        fact("/proc/cpuinfo", "model name"),
        repository("").canonicalize().unwrap().display().to_string(),
        nats_servers()[0].display().to_string(),
        env::var("HOME").map(|home| home + "/").unwrap_or_default(),
    ];
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--uts", "--mount", "--net", "sh", "-c", DISGUISE, "sh"]);
    command.arg(env::current_exe().unwrap()).args(["--ignored", "make_the_golden_set"]);
    assert!(command.env(TELLTALES, telltales.join("\n")).status().unwrap().success());
}

fn paths(cluster: &Cluster, first: u64) -> Vec<String> {
    let mut paths: Vec<_> = ALSO_ASKED.iter().map(|path| format!("/v1/{path}")).collect();
    paths.push(format!("/v1/drayman/replay?to={first}"));
    let within = |path: &str, namespace: &str| {
        format!("/v1/{path}{}namespace={namespace}", if path.contains('?') { '&' } else { '?' })
    };
    for (list, key, of_row) in ASKED {
        let list = within(list, "*");
        for row in answer(cluster, &list)[0].as_array().unwrap() {
            let (id, namespace) = (row[key].as_str().unwrap(), row["Namespace"].as_str().unwrap_or("default"));
            paths.extend(of_row.iter().map(|path| within(&path.replace("ID", id), namespace)));
        }
        paths.push(list);
    }
    paths
}

/// In the base of the export.
fn kinds_of_entity(cluster: &Cluster) -> BTreeSet<String> {
    let (_, base) =
        drayman_archive::export::ExportReader::open(fs::File::open(cluster.path("cluster.export")).unwrap()).unwrap();
    let kind = |entity: Value| entity.get("registered").unwrap_or(&entity).as_object().unwrap().keys().next().cloned();
    base.entities().filter_map(|entity| kind(serde_json::json!(entity))).collect()
}

fn assert_rich(cluster: &Cluster, said: &Said) {
    let events = said.answers["/v1/drayman/log"].iter().chain(&said.outputs["log --json --file unexpired.export"]);
    let seen: BTreeSet<_> = events.filter_map(|event| event["type"].as_str()).collect();
    let unseen: Vec<_> = Event::NAMES.iter().filter(|name| !seen.contains(*name)).collect();
    assert!(unseen.is_empty(), "tests/e2e/upgrades/story/golden.txt must bring about {unseen:?}");

    let kinds = kinds_of_entity(cluster);
    let exported = drayman_harness::surface::Surface::recorded("answers.txt");
    let exported = exported.facts().filter(|(place, _)| ["export $", "export $.registered"].contains(place));
    let exported = exported.filter_map(|(_, item)| item.strip_suffix(":object"));
    let lacking: Vec<_> = exported.filter(|kind| *kind != "registered" && !kinds.contains(*kind)).collect();
    assert!(lacking.is_empty(), "the base snapshot has no {lacking:?}");

    let count = |field: &str| said.verified[field].as_u64().unwrap();
    assert!(count("snapshots") == 2 && count("segments") > 0 && count("kept_audit_events") > 0, "{}", said.verified);
}

fn files_in(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files_in(entry.unwrap().path())).chain([path]).collect(),
        Err(_) => vec![path],
    }
}

fn pack(cluster: &Cluster, telltales: &str, set: &Path) {
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    let files: BTreeSet<_> = PACKED.iter().flat_map(|name| files_in(cluster.path(name))).collect();
    // The agent's reserve only holds room.
    for file in files.iter().filter(|file| !file.to_string_lossy().contains("/agent/reserve.")) {
        archive.append_path_with_name(file, file.strip_prefix(cluster.path("")).unwrap()).unwrap();
    }
    LISTS.iter().for_each(|list| archive.append_path_with_name(released(list), list).unwrap());
    let whole = archive.into_inner().unwrap();
    let text = String::from_utf8_lossy(&whole);
    assert_eq!(telltales.lines().find(|telltale| telltale.len() > 2 && text.contains(telltale)), None);
    let packed = zstd::encode_all(&whole[..], 19).unwrap();
    fs::File::create_new(set).unwrap().write_all(&packed).unwrap();
}

#[test]
#[ignore = "ops/make-golden runs it"]
fn make_the_golden_set() {
    let set = released(OWN_SET);
    assert!(!set.exists(), "{} exists, and a set is never made again; raise the version first", set.display());
    let Ok(telltales) = env::var(TELLTALES) else { return run_in_disguise() };

    // Any later nats-server can open the oldest one's files.
    let [_, oldest] = nats_servers();
    let mut story = Story::new(Cluster::new(crate::DRAYMAN, "").with_nats_server(oldest));
    story.tell("surface.txt");
    story.tell("golden.txt");

    let mut cluster = story.cluster;
    cluster.write("cluster.hcl", CONFIG);
    start_gateway(&mut cluster);
    output(&cluster, "log export cluster.export");
    let verified = verify(&cluster);
    let paths = paths(&cluster, verified["base_index"].as_u64().unwrap());
    let answers = paths.into_iter().map(|path| (path.clone(), answer(&cluster, &path))).collect();
    let outputs = RUN.iter().map(|line| ((*line).to_owned(), output(&cluster, line))).collect();
    let agent = agent::Said::read(&cluster, &answer(&cluster, "/v1/drayman/log"));
    let said = Said { answers, outputs, verified, agent };
    assert_rich(&cluster, &said);

    cluster.write("said.json", serde_json::to_vec(&said).unwrap());
    cluster.kill("gateway");
    cluster.end_with("nats", Signal::INT);
    pack(&cluster, &telltales, &set);
}
