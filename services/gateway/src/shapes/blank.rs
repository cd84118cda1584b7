//! Members that Nomad always writes and Drayman has no use for. Clients in languages without zero values need the keys.

use serde_json::{Value, json};

use super::merged;

/// The answer to a write.
pub fn reply(object: Value) -> Value {
    merged(json!({"KnownLeader": false, "LastContact": 0, "NextToken": ""}), object)
}

pub fn resources(object: Value) -> Value {
    let blanks = json!({
        "CPU": 0, "Cores": 0, "MemoryMB": 0, "MemoryMaxMB": 0, "DiskMB": 0, "IOPS": 0, "SecretsMB": 0,
        "Devices": null, "NUMA": null, "Networks": null,
    });
    merged(blanks, object)
}

pub fn placement_metrics(object: Value) -> Value {
    let blanks = json!({
        "NodesFiltered": 0, "NodesExhausted": 0, "CoalescedFailures": 0, "AllocationTime": 0,
        "ConstraintFiltered": null, "DimensionExhausted": null, "ClassFiltered": null, "ClassExhausted": null,
        "QuotaExhausted": null, "ResourcesExhausted": null, "ScoreMetaData": null, "Scores": null,
    });
    merged(blanks, object)
}

pub fn transition(object: Value) -> Value {
    let blanks = json!({
        "Migrate": null, "MigrateDisablePlacement": null, "Reschedule": null, "ForceReschedule": null,
        "NoShutdownDelay": null,
    });
    merged(blanks, object)
}

pub fn task_event(object: Value) -> Value {
    let blanks = json!({
        "Message": "", "Details": {}, "ExitCode": 0, "Signal": 0, "FailsTask": false, "DiskLimit": 0, "KillTimeout": 0,
        "StartDelay": 0, "DownloadError": "", "DriverError": "", "DriverMessage": "", "FailedSibling": "",
        "GenericSource": "", "KillError": "", "KillReason": "", "RestartReason": "", "SetupError": "", "TaskSignal": "",
        "TaskSignalReason": "", "ValidationError": "", "VaultError": "",
    });
    merged(blanks, object)
}

pub fn node(object: Value) -> Value {
    let blanks = json!({
        "CSIControllerPlugins": {}, "CSINodePlugins": {}, "Links": {}, "HostNetworks": null, "GCVolumesOnNodeGC": false,
        "NodeMaxAllocs": 0, "LastAllocUpdateIndex": 0, "LastMissedHeartbeatIndex": 0, "SecretID": "",
    });
    merged(blanks, object)
}
