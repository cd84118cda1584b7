//! Walks one file, and applies each key as `keys` says.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::PressureSignal;
use drayman_hcl::{Entry, Name, Node, Place, Report, Value, did_you_mean, nearest, quote, shortened};

use crate::{
    draft::{Draft, Origin},
    keys::{HOST_NETWORK, HOST_VOLUME, Key, Section, SetSignal, TOP},
    values,
};

/// Of a host volume or network. The name is part of every message about its block's keys.
const MAX_NAME_BYTES: usize = 255;

pub(crate) fn file(file: usize, content: &Node, draft: &mut Draft, report: &mut Report<'_>) {
    Walk { file, draft, report, seen: BTreeSet::new() }.section(&TOP, "", content);
}

struct Walk<'a, 'source> {
    file: usize,
    draft: &'a mut Draft,
    report: &'a mut Report<'source>,
    /// The paths of the keys met so far in this file.
    seen: BTreeSet<String>,
}

/// `plugin "raw_exec" { ... }` is short for `plugin { raw_exec { ... } }`.
fn unlabelled(entry: &Entry) -> Node {
    let nest = |node: Node, label: &Name| Node {
        place: label.place,
        value: Value::Object(vec![Entry { key: label.clone(), labels: None, node }]),
    };
    // No section is deeper than this, so further labels could only add to an error.
    entry.labels.iter().flatten().take(4).collect::<Vec<_>>().into_iter().rfold(entry.node.clone(), nest)
}

impl Walk<'_, '_> {
    fn mismatch(&mut self, path: &str, node: &Node, wanted: &str) {
        let found = match &node.value {
            Value::Invalid => return,
            Value::List(_) if wanted.starts_with("a list") => String::new(),
            other => format!(", not {}", other.describe()),
        };
        self.report.error(node.place, format!("`{path}` must be {wanted}{found}"));
    }

    /// The members of a block. JSON may write a block as a list of objects.
    fn members<'n>(&mut self, path: &str, node: &'n Node) -> Vec<&'n Entry> {
        match &node.value {
            Value::Object(entries) => entries.iter().filter(|entry| entry.node.value != Value::Null).collect(),
            Value::List(items) => items.iter().flat_map(|item| self.members(path, item)).collect(),
            _ => {
                self.mismatch(if path.is_empty() { "the configuration" } else { path }, node, "a block");
                Vec::new()
            }
        }
    }

    fn section(&mut self, section: &Section, outer: &str, node: &Node) {
        for entry in self.members(outer, node) {
            let name = entry.key.text.as_str();
            let path = if outer.is_empty() { shortened(name) } else { format!("{outer}.{}", shortened(name)) };
            match section.keys.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
                Some((_, key)) => self.key(*key, &path, entry),
                None => self.other(section, outer, path, &entry.key),
            }
        }
    }

    fn key(&mut self, key: Key, path: &str, entry: &Entry) {
        let (node, place) = (&unlabelled(entry), entry.key.place);
        self.draft.given.insert(path.to_lowercase(), Origin { file: self.file, place: node.place });
        let outcome = match key {
            Key::Section(section) => return self.section(section, path, node),
            Key::Meta => return self.meta(path, node),
            Key::HostVolumes => {
                return self.named(&HOST_VOLUME, path, node, |it| (&mut it.config.client.host_volumes, &mut it.volume));
            }
            Key::HostNetworks => {
                return self
                    .named(&HOST_NETWORK, path, node, |it| (&mut it.config.client.host_networks, &mut it.network));
            }
            Key::Signals(set) => return self.signals(set, path, node),
            Key::Set(set) => set(self.draft, &node.value),
            Key::Drivers(list) => values::comma_list(&node.value).map(|names| *list(self.draft) = names),
            Key::Role => values::flag(&node.value).map(|enabled| {
                if !enabled {
                    self.report.warning(place, format!("`{path}` has no meaning here: the command chooses what runs"));
                }
            }),
            Key::Protection(help) => values::flag(&node.value).map(|enabled| {
                if enabled {
                    self.report.error(place, format!("`{path}` would protect nothing here")).help(help);
                }
            }),
            Key::Restriction(help) => {
                if values::flag(&node.value) != Ok(false) && node.value.to_text().is_none_or(|text| !text.is_empty()) {
                    let problem = format!("`{path}` is not supported in this version, and ignoring it would be unsafe");
                    self.report.error(place, problem).help(help);
                }
                Ok(())
            }
        };
        self.note(outcome, path, place, node);
    }

    fn note(&mut self, outcome: values::Read<()>, path: &str, place: Place, node: &Node) {
        if let Err(wanted) = outcome {
            self.mismatch(path, node, &wanted);
        }
        if !self.seen.insert(path.to_owned()) {
            self.report.warning(place, format!("`{path}` is set twice in this file; the last value counts"));
        }
    }

    fn signals(&mut self, set: SetSignal, outer: &str, node: &Node) {
        for Entry { key, node, .. } in self.members(outer, node) {
            let Some(signal) = PressureSignal::ALL.into_iter().find(|signal| signal.name() == key.text) else {
                self.draft.has_unknown_keys_in.insert(outer.to_lowercase());
                let help = did_you_mean(&key.text, PressureSignal::ALL.map(PressureSignal::name));
                self.report.error(key.place, format!("unknown signal {} in `{outer}`", quote(&key.text))).help(help);
                continue;
            };
            let path = format!("{outer}.{signal}");
            self.draft.given.insert(path.to_lowercase(), Origin { file: self.file, place: key.place });
            let outcome = set(self.draft, signal, &node.value);
            self.note(outcome, &path, key.place, node);
        }
    }

    fn meta(&mut self, path: &str, node: &Node) {
        for Entry { key, node, .. } in self.members(path, node) {
            match node.value.to_text().filter(|text| !text.contains('\0')) {
                _ if key.text.is_empty() || key.text.contains(char::is_control) => {
                    self.report.error(key.place, format!("{} is not a valid key in `{path}`", quote(&key.text)));
                }
                Some(text) => drop(self.draft.config.client.meta.insert(key.text.clone(), text)),
                None => self.mismatch(&format!("{path}.{}", shortened(&key.text)), node, "text"),
            }
        }
    }

    /// `places` gives all such blocks by name, and the one that the section's keys set.
    fn named<T: Default>(
        &mut self,
        section: &Section,
        outer: &str,
        node: &Node,
        places: fn(&mut Draft) -> (&mut BTreeMap<String, T>, &mut T),
    ) {
        for entry in self.members(outer, node) {
            let (name, path) = (&entry.key.text, format!("{outer}.{}", entry.key.text));
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
                let help = format!("write 1 to {MAX_NAME_BYTES} bytes, without control characters");
                self.report
                    .error(entry.key.place, format!("{} is not a valid name in `{outer}`", quote(name)))
                    .help(help);
                continue;
            }
            self.draft.given.insert(path.to_lowercase(), Origin { file: self.file, place: entry.key.place });
            let (all, one) = places(self.draft);
            *one = all.remove(name).unwrap_or_default();
            self.section(section, &path, &unlabelled(entry));
            let (all, one) = places(self.draft);
            all.insert(name.clone(), std::mem::take(one));
        }
    }

    /// A key that sets nothing.
    fn other(&mut self, section: &Section, outer: &str, path: String, key: &Name) {
        let listed = |names: &str| names.split_whitespace().any(|name| name.eq_ignore_ascii_case(&key.text));
        let ours = || section.keys.iter().map(|(name, _)| *name);
        let all = ours().chain(section.planned.split_whitespace()).chain(section.foreign.split_whitespace());
        let meant = nearest(&key.text, all);
        let help = meant.map_or_else(|| did_you_mean(&key.text, ours()), |meant| did_you_mean(meant, [meant]));
        let (planned, foreign) = (listed(section.planned), listed(section.foreign));
        if !(planned || foreign || section.open) {
            self.draft.has_unknown_keys_in.insert(outer.to_lowercase());
            let within = if outer.is_empty() { String::new() } else { format!(" in `{outer}`") };
            self.report.error(key.place, format!("unknown key {}{within}", quote(&key.text))).help(help);
        } else if self.seen.insert(path.clone()) {
            let effect = if planned { "has no effect in this version" } else { "has no meaning here and is ignored" };
            let warning = self.report.warning(key.place, format!("`{path}` {effect}"));
            warning.help = (meant.is_some() && !planned && !foreign).then_some(help);
        }
    }
}
