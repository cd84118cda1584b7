//! A driver's options as a task's `Config`. A block is a list of one object, as the stock CLI sends it.

use drayman_events::job::{Docker, Driver, Mount, MountSource, Plugin};
use serde_json::{Value, json};

pub(super) fn config(driver: &Driver) -> Value {
    match driver {
        Driver::RawExec(options) => only_set(json!(options)),
        Driver::Exec(options) => {
            let mut config = json!(options);
            for (field, option) in [("host_pids", "pid_mode"), ("host_ipc", "ipc_mode")] {
                config[option] = (config[field].take() == true).then_some("host").into();
            }
            only_set(config)
        }
        Driver::Docker(options) => docker(options),
    }
}

fn docker(options: &Docker) -> Value {
    // The fields have the options' names, so only those of another shape are spelt out.
    let mut config = json!(options);
    for key in ["labels", "ulimit", "sysctl", "storage_opt"] {
        config[key] = block(config[key].take());
    }
    config["auth"] = options.auth.as_ref().map(|auth| json!([only_set(json!(auth))])).into();
    config["image_pull_timeout"] = options.image_pull_timeout.map(|timeout| timeout.to_string()).into();
    config["logging"] = plugin(options.logging.as_ref(), "type", "config");
    config["healthchecks"] = block(only_set(json!({"disable": config["no_healthchecks"].take()})));
    config["mounts"] = Value::Null;
    config["mount"] = options.mounts.iter().map(mount).collect();
    only_set(config)
}

fn mount(mount: &Mount) -> Value {
    let (kind, source, options) = match &mount.source {
        MountSource::Bind { path, propagation } => ("bind", Some(path), json!({"propagation": propagation})),
        MountSource::Volume { name, no_copy, labels, driver } => {
            let (labels, driver) = (block(json!(labels)), plugin(driver.as_ref(), "name", "options"));
            ("volume", name.as_ref(), json!({"no_copy": no_copy, "labels": labels, "driver_config": driver}))
        }
        MountSource::Tmpfs { size, mode } => ("tmpfs", None, json!({"size": size, "mode": mode})),
    };
    let mut object = json!({"type": kind, "source": source, "target": mount.target, "readonly": mount.readonly});
    object[format!("{kind}_options")] = block(only_set(options));
    only_set(object)
}

fn plugin(plugin: Option<&Plugin>, name: &str, options: &str) -> Value {
    plugin.map(|plugin| block(only_set(json!({name: plugin.name, options: block(json!(plugin.options))})))).into()
}

fn block(object: Value) -> Value {
    if object.is_null() || object == json!({}) { Value::Null } else { json!([object]) }
}

fn only_set(mut object: Value) -> Value {
    if let Value::Object(members) = &mut object {
        members.retain(|_, value| ![Value::Null, json!(false), json!([])].contains(value));
    }
    object
}
