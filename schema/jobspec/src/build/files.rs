//! `artifact`, `template`, `volume` and their kin.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{
    Span,
    download::Download,
    job::{
        Artifact, ArtifactMode, DiskHandover, Group, JobKind, OnChange, Propagation, Template, TemplateSource, Volume,
        VolumeMount,
    },
};
use drayman_hcl::quote;
use drayman_template::{Compiled, Problem};

use super::View;
use crate::schema::NO_CSI;

const ARTIFACT_MODES: &[(&str, ArtifactMode)] =
    &[("any", ArtifactMode::Any), ("file", ArtifactMode::File), ("dir", ArtifactMode::Dir)];
const PROPAGATIONS: &[(&str, Propagation)] = &[
    ("private", Propagation::Private),
    ("host-to-task", Propagation::HostToTask),
    ("bidirectional", Propagation::Bidirectional),
];
const FIVE_SECONDS: Span = Span::from_secs(5);

pub(super) fn handover(group: &View<'_, '_>) -> DiskHandover {
    match group.block("EphemeralDisk") {
        Some(disk) if disk.is_on("Migrate") => DiskHandover::Migrate,
        Some(disk) if disk.is_on("Sticky") => DiskHandover::Sticky,
        _ => DiskHandover::Nothing,
    }
}

pub(super) fn volumes(group: &View<'_, '_>) -> BTreeMap<String, Volume> {
    let volume = |block: &View<'_, '_>| {
        if block.text("Type") == Some("csi") {
            block.refuse("Type", NO_CSI);
        } else {
            block.choice("Type", &[("host", ())]);
        }
        let source = block.required_text("Source").unwrap_or_default().to_owned();
        (
            block.name().to_owned(),
            Volume {
                source,
                read_only: block.is_on("ReadOnly"),
                per_alloc: block.is_on("PerAlloc"),
                sticky: block.is_on("Sticky"),
            },
        )
    };
    group.distinct_blocks("Volumes").iter().map(volume).collect()
}

/// A volume for each replica needs replicas with numbers, and one of each number at a time.
pub(super) fn check_per_alloc(view: &View<'_, '_>, group: &Group, kind: JobKind) {
    for block in view.blocks("Volumes").iter().filter(|block| block.is_on("PerAlloc")) {
        if kind.runs_on_every_node() {
            block.error("PerAlloc", format_args!("has no meaning in a {} job", kind.name()));
        } else if group.update.is_some_and(|update| update.canary > 0) {
            block.error("PerAlloc", "cannot be combined with `canary`: a canary would share its replica's volume");
        }
    }
}

/// What only a container's mount can have.
pub(super) fn refuse_container_options(mount: &View<'_, '_>) {
    if mount.text("PropagationMode") == Some("bidirectional") {
        mount.refuse("PropagationMode", "an exec task cannot mount anything for its node; use the driver \"docker\"");
    }
    if matches!(mount.text("SELinuxLabel"), Some("z" | "Z")) {
        mount.warn("SELinuxLabel", "has no effect: an exec task has its agent's SELinux context");
    }
}

pub(super) fn volume_mounts(task: &View<'_, '_>, volumes: &BTreeMap<String, Volume>) -> Vec<VolumeMount> {
    let mount = |block: &View<'_, '_>| {
        let volume = block.required_text("Volume")?;
        if !volumes.contains_key(volume) {
            block.reject("Volume", volume, volumes.keys().map(String::as_str));
        }
        Some(VolumeMount {
            volume: volume.to_owned(),
            destination: block.required_text("Destination")?.to_owned(),
            read_only: block.is_on("ReadOnly"),
            propagation: block.choice("PropagationMode", PROPAGATIONS).unwrap_or(Propagation::Private),
            selinux_label: block.choice("SELinuxLabel", &[("z", "z"), ("Z", "Z")]).map(str::to_owned),
        })
    };
    task.blocks("VolumeMounts").iter().filter_map(mount).collect()
}

pub(super) fn payload_file(task: &View<'_, '_>) -> Option<String> {
    task.block("DispatchPayload")?.inner_path("File")
}

pub(super) fn artifacts(task: &View<'_, '_>) -> Vec<Artifact> {
    task.blocks("Artifacts").iter().filter_map(artifact).collect()
}

fn artifact(block: &View<'_, '_>) -> Option<Artifact> {
    let source = block.required_text("GetterSource")?;
    let mode = block.choice("GetterMode", ARTIFACT_MODES).unwrap_or(ArtifactMode::Any);
    let default_destination = || {
        let path = source.split(['?', '#']).next().unwrap_or_default();
        let file = path.rsplit('/').next().filter(|_| mode == ArtifactMode::File);
        format!("local/{}", file.unwrap_or_default())
    };
    let artifact = Artifact {
        source: source.to_owned(),
        destination: block.inner_path("RelativeDest").unwrap_or_else(default_destination),
        mode,
        options: block.map("GetterOptions"),
        headers: block.map("GetterHeaders"),
        insecure: block.is_on("GetterInsecure"),
        chown: block.is_on("Chown"),
    };
    // At the block, since a diagnostic quotes its line, and the source's may hold credentials.
    match Download::check(&artifact) {
        Ok(passed_on) => passed_on.into_iter().for_each(|name| {
            let text = format!("the option {} only goes to the server, in the query", quote(name));
            block.warn_at(
                block.node.place,
                text,
                Some("those of HTTP are `archive`, `checksum` and `filename`".into()),
            );
        }),
        Err(problem) => block.error_at(block.node.place, problem, None),
    }
    if mode == ArtifactMode::File && artifact.destination.ends_with('/') {
        block.error("RelativeDest", "must name a file, since the `mode` is \"file\"");
    }
    Some(artifact)
}

pub(super) fn templates(task: &View<'_, '_>) -> Vec<Template> {
    let mut destinations = BTreeSet::new();
    let distinct = |block: &View<'_, '_>| {
        let template = template(block)?;
        check_text(block, &template);
        if !destinations.insert(template.destination.clone()) {
            block.error("DestPath", format_args!("{} is that of another template", quote(&template.destination)));
        }
        Some(template)
    };
    task.blocks("Templates").iter().filter_map(distinct).collect()
}

fn check_text(block: &View<'_, '_>, Template { source, delimiters, .. }: &Template) {
    let TemplateSource::Text(text) = source else { return };
    let place = block.place("EmbeddedTmpl");
    let worded = |Problem { line, message, help }| {
        let line = if line > 0 { format!("line {line} of ") } else { String::new() };
        (format!("{line}{}: {message}", block.title("EmbeddedTmpl")), help)
    };
    match Compiled::new(text, (&delimiters.0, &delimiters.1)) {
        Ok(it) => it.warnings.into_iter().map(worded).for_each(|(text, help)| block.warn_at(place, text, help)),
        Err(problems) => problems.into_iter().map(worded).for_each(|(text, help)| block.error_at(place, text, help)),
    }
}

fn template(block: &View<'_, '_>) -> Option<Template> {
    let source = match (block.owned_text("EmbeddedTmpl"), block.inner_path("SourcePath")) {
        (Some(text), None) => Some(TemplateSource::Text(text)),
        (None, Some(path)) => Some(TemplateSource::File(path)),
        (text, _) => {
            let problem = if text.is_some() { "cannot be combined with `source`" } else { "or `source` is missing" };
            block.error("EmbeddedTmpl", problem);
            None
        }
    };
    // -1 leaves the owner as it is.
    let id = |key| block.integer(key).filter(|id| *id != -1).and_then(|_| block.number(key, 0..=u32::MAX - 1));
    let delimiter = |key, usual| block.text(key).unwrap_or(usual).to_owned();
    Some(Template {
        on_change: on_change(block).unwrap_or(OnChange::Restart),
        once: block.is_on("Once"),
        splay: block.span("Splay").unwrap_or(FIVE_SECONDS),
        wait: block.block("Wait").and_then(|block| wait(&block)),
        mode: mode(block).unwrap_or(0o644),
        uid: id("Uid"),
        gid: id("Gid"),
        delimiters: (delimiter("LeftDelim", "{{"), delimiter("RightDelim", "}}")),
        env: block.is_on("Envvars"),
        error_on_missing_key: block.is_on("ErrMissingKey"),
        destination: block.required_text("DestPath").and_then(|_| block.inner_path("DestPath"))?,
        source: source?,
    })
}

fn on_change(template: &View<'_, '_>) -> Option<OnChange> {
    match template.text("ChangeMode")? {
        "noop" => Some(OnChange::Noop),
        "restart" => Some(OnChange::Restart),
        "signal" => {
            if template.is_on("Envvars") {
                template
                    .error("ChangeMode", "cannot be \"signal\" with `env`: only a restart changes a task's variables");
            }
            template.required_text("ChangeSignal").and_then(|_| template.signal("ChangeSignal")).map(OnChange::Signal)
        }
        "script" => {
            let Some(script) = template.block("ChangeScript") else {
                template.error("ChangeScript", "is missing");
                return None;
            };
            let timeout = script.positive_span("Timeout").unwrap_or(FIVE_SECONDS);
            Some(OnChange::Script { program: script.program(), timeout, fail_on_error: script.is_on("FailOnError") })
        }
        other => {
            template.reject("ChangeMode", other, ["noop", "restart", "signal", "script"]);
            None
        }
    }
}

fn wait(block: &View<'_, '_>) -> Option<(Span, Span)> {
    let min = block.span("Min").unwrap_or_default();
    let max = block.positive_span("Max").unwrap_or(min.times(4));
    if max < min {
        block.error("Max", format_args!("of {max} is shorter than the `min` of {min}"));
    }
    (max > Span::ZERO).then_some((min, max))
}

fn mode(template: &View<'_, '_>) -> Option<u32> {
    let text = template.text("Perms")?;
    let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o7777);
    if mode.is_none() {
        template.error("Perms", format_args!("must be in octal, such as \"0644\", not {}", quote(text)));
    }
    mode
}
