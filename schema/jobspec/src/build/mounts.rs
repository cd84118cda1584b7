//! A container's `volumes` and `mount` blocks. Whether the node allows them is for the node to say.

use drayman_events::job::{Mount, MountSource, Plugin};
use drayman_hcl::{did_you_mean, quote};

use super::{View, view::is_absolute};

/// The engine counts bytes in a signed number.
pub(super) const MAX_BYTES: u64 = i64::MAX.unsigned_abs();
const KINDS: [&str; 3] = ["volume", "bind", "tmpfs"];
const PROPAGATIONS: [&str; 6] = ["private", "rprivate", "shared", "rshared", "slave", "rslave"];
const VOLUME_OPTIONS: [&str; 8] = ["ro", "rw", "z", "Z", "nocopy", "cached", "delegated", "consistent"];

pub(super) fn check_volume(volume: &str) -> Result<(), String> {
    let (target, options) = match volume.split(':').collect::<Vec<_>>()[..] {
        // What a node fills in may bring its own colons.
        [whole] if whole.contains("${") => return Ok(()),
        [source, target] if !source.is_empty() => (target, None),
        [source, target, options] if !source.is_empty() => (target, Some(options)),
        _ => return Err("must be SOURCE:TARGET or SOURCE:TARGET:OPTIONS, such as \"local/site:/srv:ro\"".to_owned()),
    };
    if !is_absolute(target) || target == "/" {
        return Err("must have as its target an absolute path other than `/`".to_owned());
    }
    let known = || VOLUME_OPTIONS.into_iter().chain(PROPAGATIONS);
    let mut options = options.into_iter().flat_map(|options| options.split(','));
    match options.find(|option| !option.contains("${") && !known().any(|known| known == *option)) {
        Some(option) => Err(format!("has the invalid option {}; {}", quote(option), did_you_mean(option, known()))),
        None => Ok(()),
    }
}

pub(super) fn mount(view: View<'_, '_>) -> Option<Mount> {
    view.required_text("target");
    let target = view.absolute_path("target").unwrap_or_default();
    let kind = match view.text("type") {
        None if view.is_invalid("type") => return None,
        None => "volume",
        Some(_) => view.choice("type", &KINDS.map(|kind| (kind, kind)))?,
    };
    for other in KINDS.into_iter().filter(|other| *other != kind) {
        let key = format!("{other}_options");
        if !view.blocks(&key).is_empty() {
            view.error(&key, format_args!("does not belong to a mount of the type {kind:?}"));
        }
    }
    let options = view.block(&format!("{kind}_options"));
    let options = options.as_ref();
    let source = match kind {
        "bind" => MountSource::Bind {
            path: view.required_text("source").unwrap_or_default().to_owned(),
            propagation: options
                .and_then(|options| options.choice("propagation", &PROPAGATIONS.map(|name| (name, name))))
                .map(str::to_owned),
        },
        "tmpfs" => {
            if view.text("source").is_some() {
                view.error("source", "does not belong to a mount of the type \"tmpfs\"");
            }
            MountSource::Tmpfs {
                size: options.and_then(|options| options.number("size", 0..=MAX_BYTES)).filter(|size| *size > 0),
                mode: options.and_then(|options| options.number("mode", 0..=0o7777)).filter(|mode| *mode > 0),
            }
        }
        _ => MountSource::Volume {
            name: view.text("source").map(str::to_owned),
            no_copy: options.and_then(|options| options.flag("no_copy")).unwrap_or(false),
            labels: options.map(|options| options.option_map("labels", |_, _| Ok(()))).unwrap_or_default(),
            driver: options.and_then(|options| volume_driver(&options.block("driver_config")?)),
        },
    };
    Some(Mount { source, target, readonly: view.flag("readonly").unwrap_or(false) })
}

/// An empty block asks for nothing.
fn volume_driver(block: &View<'_, '_>) -> Option<Plugin> {
    let (name, options) = (block.text("name"), block.option_map("options", |_, _| Ok(())));
    (name.is_some() || !options.is_empty()).then(|| Plugin { name: name.unwrap_or("local").to_owned(), options })
}
