//! The blocks that put files and volumes into a task's directory.

use super::{Idle, Kind::*, Table, field, foreign::NO_CSI, interpolated, shorthand, table};

pub(super) static DISK: Table = table(
    "ephemeral_disk",
    &[field("size", "SizeMB", Integer), field("sticky", "Sticky", Flag), field("migrate", "Migrate", Flag)],
);

const ONLY_CSI: &str = "a host volume is a directory, which any number of tasks may use";

pub(super) static VOLUME: Table = table(
    "volume",
    &[
        field("", "Name", Text),
        field("type", "Type", Text),
        field("source", "Source", Text),
        field("read_only", "ReadOnly", Flag),
        field("per_alloc", "PerAlloc", Flag),
        field("access_mode", "AccessMode", Text).inert(ONLY_CSI),
        field("attachment_mode", "AttachmentMode", Text).inert(ONLY_CSI),
        field("sticky", "Sticky", Flag),
        field("mount_options", "MountOptions", Block(&MOUNT_OPTIONS)).lacking_unless(Idle::EMPTY, NO_CSI),
    ],
)
.labelled("Name");

static MOUNT_OPTIONS: Table =
    table("mount_options", &[field("fs_type", "FSType", Text), field("mount_flags", "MountFlags", TextList)]);

pub(super) static VOLUME_MOUNT: Table = interpolated(
    "volume_mount",
    &[
        field("volume", "Volume", Text),
        field("destination", "Destination", Text),
        field("read_only", "ReadOnly", Flag),
        field("propagation_mode", "PropagationMode", Text),
        field("selinux_label", "SELinuxLabel", Text),
    ],
);

pub(super) static ARTIFACT: Table = interpolated(
    "artifact",
    &[
        field("source", "GetterSource", Text),
        field("destination", "RelativeDest", Text),
        field("mode", "GetterMode", Text),
        field("options", "GetterOptions", TextMap),
        field("headers", "GetterHeaders", TextMap),
        field("insecure", "GetterInsecure", Flag),
        field("chown", "Chown", Flag),
    ],
);

pub(super) static TEMPLATE: Table = interpolated(
    "template",
    &[
        field("data", "EmbeddedTmpl", Text),
        field("source", "SourcePath", Text),
        field("destination", "DestPath", Text),
        field("change_mode", "ChangeMode", Text),
        field("change_signal", "ChangeSignal", Text),
        field("change_script", "ChangeScript", Block(&CHANGE_SCRIPT)),
        field("once", "Once", Flag),
        field("splay", "Splay", Duration),
        field("wait", "Wait", Block(&WAIT)),
        field("perms", "Perms", Text),
        field("uid", "Uid", Integer),
        field("gid", "Gid", Integer),
        field("left_delimiter", "LeftDelim", Text),
        field("right_delimiter", "RightDelim", Text),
        field("env", "Envvars", Flag),
        field("error_on_missing_key", "ErrMissingKey", Flag),
        field("vault_grace", "VaultGrace", Duration).obsolete(),
    ],
)
.expanded(shorthand::template);

static CHANGE_SCRIPT: Table = interpolated(
    "change_script",
    &[
        field("command", "Command", Text),
        field("args", "Args", TextList),
        field("timeout", "Timeout", Duration),
        field("fail_on_error", "FailOnError", Flag),
    ],
)
.expanded(shorthand::change_script);

static WAIT: Table = table("wait", &[field("min", "Min", Duration), field("max", "Max", Duration)]);

pub(super) static PAYLOAD: Table = table("dispatch_payload", &[field("file", "File", Text)]);
