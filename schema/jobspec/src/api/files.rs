use std::collections::BTreeMap;

use drayman_events::job::{Artifact, OnChange, Template, TemplateSource, Volume, VolumeMount};
use serde_json::{Value, json};

use super::{map, texts};

pub(super) fn volumes(volumes: &BTreeMap<String, Volume>) -> Value {
    let volume = |(name, volume): (&String, &Volume)| {
        let object = json!({
            "Name": name, "Type": "host", "Source": volume.source, "ReadOnly": volume.read_only,
            "PerAlloc": volume.per_alloc, "Sticky": volume.sticky,
            "AccessMode": "", "AttachmentMode": "", "MountOptions": null,
        });
        (name.clone(), object)
    };
    if volumes.is_empty() { Value::Null } else { volumes.iter().map(volume).collect() }
}

pub(super) fn volume_mount(mount: &VolumeMount) -> Value {
    json!({
        "Volume": mount.volume,
        "Destination": mount.destination,
        "ReadOnly": mount.read_only,
        "PropagationMode": mount.propagation,
        "SELinuxLabel": mount.selinux_label.as_deref().unwrap_or_default(),
    })
}

pub(super) fn artifact(artifact: &Artifact) -> Value {
    json!({
        "GetterSource": artifact.source,
        "RelativeDest": artifact.destination,
        "GetterMode": artifact.mode,
        "GetterOptions": map(&artifact.options),
        "GetterHeaders": map(&artifact.headers),
        "GetterInsecure": artifact.insecure,
        "Chown": artifact.chown,
    })
}

pub(super) fn template(template: &Template) -> Value {
    let (text, path) = match &template.source {
        TemplateSource::Text(text) => (text.as_str(), ""),
        TemplateSource::File(path) => ("", path.as_str()),
    };
    let (mode, signal, script) = match &template.on_change {
        OnChange::Noop => ("noop", "", Value::Null),
        OnChange::Restart => ("restart", "", Value::Null),
        OnChange::Signal(signal) => ("signal", signal.name(), Value::Null),
        OnChange::Script { program, timeout, fail_on_error } => {
            let (command, args, timeout) = (&program.command, texts(&program.args), timeout.as_nanos());
            ("script", "", json!({"Command": command, "Args": args, "Timeout": timeout, "FailOnError": fail_on_error}))
        }
    };
    json!({
        "EmbeddedTmpl": text,
        "SourcePath": path,
        "DestPath": template.destination,
        "ChangeMode": mode,
        "ChangeSignal": signal,
        "ChangeScript": script,
        "Once": template.once,
        "Splay": template.splay.as_nanos(),
        "Wait": template.wait.map(|(min, max)| json!({"Min": min.as_nanos(), "Max": max.as_nanos()})),
        "Perms": format!("{:04o}", template.mode),
        "Uid": template.uid,
        "Gid": template.gid,
        "LeftDelim": template.delimiters.0,
        "RightDelim": template.delimiters.1,
        "Envvars": template.env,
        "ErrMissingKey": template.error_on_missing_key,
        "VaultGrace": 0,
    })
}
