//! What Nomad's `/v1/jobs/parse` adds to a job. It works on the JSON, since the job need not be one that can run.

use serde_json::{Value, json};

use crate::schema::{Kind, Support, Table, tables::JOB};

const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const DAY: u64 = 24 * 60 * MINUTE;
/// What is longer is not handed down, since every heir would get a copy. No job that can run has such a value.
const MAX_INHERITED_BYTES: usize = 1024;

/// Adds each key that the job leaves out, as null. Clients index them without asking.
pub fn with_every_key(mut job: Value) -> Value {
    add_nulls(&mut job, &JOB);
    job
}

fn add_nulls(block: &mut Value, table: &Table) {
    let Value::Object(members) = block else { return };
    for field in table.fields.iter().filter(|field| !field.api.is_empty()) {
        // Nomad's answers never hold a job's tokens, and only a job has all the fields that a server sets.
        let is_noted = matches!(field.support, Support::ServerSet) && table.noun != JOB.noun;
        if is_noted || field.hcl.ends_with("_token") {
            continue;
        }
        match (field.support, field.kind, members.entry(field.api).or_insert(Value::Null)) {
            (Support::Built, Kind::Block(inner), block) => add_nulls(block, inner),
            (Support::Built, Kind::Blocks(inner), Value::Array(all)) => {
                all.iter_mut().for_each(|it| add_nulls(it, inner))
            }
            (Support::Built, Kind::BlockMap(inner), Value::Object(all)) => {
                all.values_mut().for_each(|it| add_nulls(it, inner));
            }
            _ => {}
        }
    }
}

/// Gives `block`, which may be null, each of `defaults` that it lacks. An object among them does the same within.
fn fill(block: &mut Value, defaults: &Value) {
    match (block, defaults) {
        (unset @ Value::Null, _) => *unset = defaults.clone(),
        (Value::Object(members), Value::Object(defaults)) => {
            for (key, default) in defaults.iter().filter(|(_, default)| !default.is_null()) {
                fill(members.entry(key).or_insert(Value::Null), default);
            }
        }
        _ => {}
    }
}

/// The blocks that there are at `pointer`: one, or a list.
fn blocks<'a>(block: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    let found = match block.pointer_mut(pointer) {
        Some(Value::Array(all)) => all.as_mut_slice(),
        Some(one) => std::slice::from_mut(one),
        None => &mut [],
    };
    found.iter_mut().filter(|block| block.is_object())
}

fn fill_each(block: &mut Value, pointer: &str, defaults: &Value) {
    blocks(block, pointer).for_each(|inner| fill(inner, defaults));
}

/// The job with Nomad's defaults, and with what its groups and tasks inherit.
pub fn with_defaults(mut job: Value) -> Value {
    let defaults = json!({
        "Namespace": "default", "Region": "global", "Type": "service", "Priority": 50, "NodePool": "", "ParentID": "",
        "AllAtOnce": false, "Stop": false, "Stable": false, "Dispatched": false, "Status": "", "StatusDescription": "",
        "ConsulNamespace": "", "VaultNamespace": "", "NomadTokenID": "",
        "Version": 0, "CreateIndex": 0, "ModifyIndex": 0, "JobModifyIndex": 0,
    });
    fill(&mut job, &defaults);
    fill_each(&mut job, "/Periodic", &json!({"Enabled": true, "ProhibitOverlap": false, "TimeZone": "UTC"}));
    if job["Type"] == "service" || job["Type"] == "system" {
        fill(&mut job, &json!({"Update": {}}));
    }
    update(&mut job);
    weights(&mut job);
    let handed_down = ["Name", "Type", "Update", "Reschedule", "Migrate"].map(|key| (key, heritable(&job[key])));
    let handed_down = Value::from_iter(handed_down);
    blocks(&mut job, "/TaskGroups").for_each(|it| group(it, &handed_down));
    job
}

fn update(owner: &mut Value) {
    let defaults = json!({
        "MaxParallel": 1, "HealthCheck": "checks", "MinHealthyTime": 10 * SECOND, "HealthyDeadline": 5 * MINUTE,
        "ProgressDeadline": 10 * MINUTE, "Stagger": 30 * SECOND, "Canary": 0, "AutoPromote": false, "AutoRevert": false,
    });
    fill_each(owner, "/Update", &defaults);
}

fn weights(owner: &mut Value) {
    ["/Affinities", "/Spreads"].iter().for_each(|list| fill_each(owner, list, &json!({"Weight": 50})));
}

fn group(group: &mut Value, job: &Value) {
    fill(group, &json!({"Update": job["Update"], "ReschedulePolicy": job["Reschedule"], "Migrate": job["Migrate"]}));
    let by_kind = match job["Type"].as_str() {
        Some("service") => json!({
            "ReschedulePolicy": {
                "Attempts": 0, "Interval": 0, "Delay": 30 * SECOND, "DelayFunction": "exponential",
                "MaxDelay": 60 * MINUTE, "Unlimited": true,
            },
            "Migrate": {
                "MaxParallel": 1, "HealthCheck": "checks", "MinHealthyTime": 10 * SECOND, "HealthyDeadline": 5 * MINUTE,
            },
        }),
        Some("batch") => json!({"ReschedulePolicy": {
            "Attempts": 1, "Interval": DAY, "Delay": 5 * SECOND, "DelayFunction": "constant", "MaxDelay": 0,
            "Unlimited": false,
        }}),
        _ => json!({}),
    };
    fill(group, &by_kind);
    let (attempts, interval) =
        if job["Type"] == "batch" || job["Type"] == "sysbatch" { (3, DAY) } else { (2, 30 * MINUTE) };
    let defaults = json!({
        "Count": group["Scaling"]["Min"].as_i64().unwrap_or(1),
        "EphemeralDisk": {"SizeMB": 300, "Sticky": false, "Migrate": false},
        "RestartPolicy": {
            "Attempts": attempts, "Interval": interval, "Delay": 15 * SECOND, "Mode": "fail", "RenderTemplates": false,
        },
    });
    fill(group, &defaults);
    let scaling = json!({"Enabled": true, "Min": group["Count"]});
    fill_each(group, "/Scaling", &scaling);
    fill_each(group, "/Disconnect", &json!({"Replace": true, "Reconcile": "best_score"}));
    update(group);
    let name = format!("{}-{}", name_of(job), name_of(group));
    group_or_task(group, &name);
    let restart = json!({"RestartPolicy": heritable(&group["RestartPolicy"]), "ShutdownDelay": 0});
    for task in blocks(group, "/Tasks") {
        fill(task, &restart);
        let name = format!("{name}-{}", name_of(task));
        group_or_task(task, &name);
        self::task(task);
    }
}

fn name_of(block: &Value) -> &str {
    block["Name"].as_str().filter(|name| name.len() <= MAX_INHERITED_BYTES).unwrap_or_default()
}

fn heritable(value: &Value) -> Value {
    if value.to_string().len() <= MAX_INHERITED_BYTES { value.clone() } else { Value::Null }
}

fn group_or_task(owner: &mut Value, name: &str) {
    weights(owner);
    fill_each(owner, "/Consul", &json!({"Cluster": "default"}));
    let defaults = json!({
        "Name": name, "Provider": "consul", "Cluster": "default", "AddressMode": "auto", "OnUpdate": "require_healthy",
    });
    for service in blocks(owner, "/Services") {
        fill(service, &defaults);
        let handed_down = Value::from_iter(["OnUpdate", "CheckRestart"].map(|key| (key, heritable(&service[key]))));
        for check in blocks(service, "/Checks") {
            fill(check, &handed_down);
            fill_each(check, "/CheckRestart", &json!({"Grace": SECOND}));
        }
        fill_each(service, "/Connect/Gateway/Proxy", &json!({"ConnectTimeout": 5 * SECOND}));
        blocks(service, "/Connect/SidecarTask").for_each(task);
    }
}

fn task(task: &mut Value) {
    let defaults = json!({
        "KillTimeout": 5 * SECOND,
        "LogConfig": {"MaxFiles": 10, "MaxFileSizeMB": 10, "Disabled": false},
        "Resources": {"CPU": if task["Resources"]["Cores"].is_null() { 100 } else { 0 }, "Cores": 0, "MemoryMB": 300},
    });
    fill(task, &defaults);
    for artifact in blocks(task, "/Artifacts") {
        let source = artifact["GetterSource"].as_str().unwrap_or_default();
        let file = source.rsplit('/').next().filter(|_| artifact["GetterMode"] == "file").unwrap_or_default();
        let defaults = json!({"GetterMode": "any", "GetterInsecure": false, "RelativeDest": format!("local/{file}")});
        fill(artifact, &defaults);
    }
    let plugin = json!({"MountDir": "/csi", "StagePublishBaseDir": "/local/csi", "HealthTimeout": 30 * SECOND});
    fill_each(task, "/CSIPluginConfig", &plugin);
    fill_each(task, "/Templates", &json!({"LeftDelim": "{{", "RightDelim": "}}", "Envvars": false}));
    fill_each(task, "/Vault", &json!({"Cluster": "default", "ChangeSignal": "SIGHUP"}));
    fill_each(task, "/VolumeMounts", &json!({"PropagationMode": "private", "ReadOnly": false}));
}
