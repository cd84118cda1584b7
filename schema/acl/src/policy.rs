//! Reads a policy's text.

use drayman_hcl::{Diagnostics, Entry, Name, Node, Report, Source, Value, did_you_mean, quote, read_hcl1, read_json};

use crate::{
    Grants, Level, VariableCapability,
    capability::{DENY, Kind, Set},
    grants::Disposition,
    patterns::Patterns,
};

const RULES: &[&str] =
    &["namespace", "node", "node_pool", "host_volume", "agent", "operator", "plugin", "quota", "sentinel"];
const LEVELS: &[(&str, Level)] = &[("read", Level::Read), ("write", Level::Write)];
const PLUGIN_LEVELS: &[(&str, Level)] = &[("list", Level::List), ("read", Level::Read), ("write", Level::Write)];
/// No route asks for these.
const OPERATOR_CAPABILITIES: &[&str] =
    &["snapshot-save", "license-read", "keyring-rotate", "keyring-read", "keyring-delete"];
const SENTINEL_CAPABILITIES: &[&str] = &["sentinel-read", "sentinel-submit", "sentinel-delete"];
/// The recorder stores no more.
const MAX_POLICY_BYTES: usize = 64 * 1024;
const MAX_NAME_BYTES: usize = 128;

/// What one policy grants. `name` is for the messages, which report every problem at once.
pub fn parse(name: &str, text: &[u8]) -> Result<Grants, Diagnostics> {
    // Nomad's clients make a policy first and fill it later. Text that comes to no rule is more likely a mistake.
    if text.is_empty() {
        return Ok(Grants::default());
    }
    let source = Source::decode_within(MAX_POLICY_BYTES, name, text)?;
    let mut reader = Reader { report: Report::new(Some(&source)), grants: Grants::default() };
    let read = if source.is_json() { read_json } else { read_hcl1 };
    let read = read(&source, &mut reader.report).map(|root| reader.policy(&root));
    reader.report.finish_with(read.map(|()| reader.grants)).map(|(grants, _)| grants)
}

struct Reader<'a> {
    report: Report<'a>,
    grants: Grants,
}

/// The entries of a body, each with the known spelling of its key.
type Keyed<'a> = Vec<(&'static str, &'a Entry)>;

fn each<'a>(entries: &Keyed<'a>, key: &str) -> impl Iterator<Item = &'a Entry> {
    entries.iter().filter(move |(known, _)| *known == key).map(|(_, entry)| *entry)
}

impl Reader<'_> {
    fn policy(&mut self, root: &Node) {
        if root.entries().is_empty() {
            self.report.error(root.place, "the policy has no rules").help(r#"write one like node { policy = "read" }"#);
        }
        let rules = self.keyed(root, RULES);
        for (name, body) in self.named(&rules, "namespace", "-*") {
            let entries = self.keyed(body, &["policy", "capabilities", "variables"]);
            let set = self.set(&entries);
            self.grants.namespaces.add(&name.text, set);
            each(&entries, "variables").for_each(|entry| self.variables(&name.text, entry));
        }
        self.grants.pools = self.patterns(&rules, "node_pool", "-_*");
        self.grants.volumes = self.patterns(&rules, "host_volume", "-*");
        self.grants.node = self.disposition(&rules, "node", LEVELS, &[]);
        self.grants.agent = self.disposition(&rules, "agent", LEVELS, &[]);
        self.grants.operator = self.disposition(&rules, "operator", LEVELS, OPERATOR_CAPABILITIES);
        // Checked so that Nomad's policies apply unchanged. What they govern does not exist here.
        self.disposition(&rules, "plugin", PLUGIN_LEVELS, &[]);
        self.disposition(&rules, "quota", LEVELS, &[]);
        self.disposition(&rules, "sentinel", LEVELS, SENTINEL_CAPABILITIES);
    }

    fn patterns<K: Kind>(&mut self, rules: &Keyed<'_>, key: &str, signs: &str) -> Patterns<K> {
        let mut patterns = Patterns::default();
        for (name, body) in self.named(rules, key, signs) {
            let entries = self.keyed(body, &["policy", "capabilities"]);
            patterns.add(&name.text, self.set(&entries));
        }
        patterns
    }

    fn variables(&mut self, namespace: &str, entry: &Entry) {
        for body in self.unnamed(entry) {
            let entries = self.keyed(body, &["path"]);
            if body.entries().is_empty() {
                self.report.error(entry.key.place, "\"variables\" needs at least one \"path\" block");
            }
            for (path, body) in self.named(&entries, "path", "-_~/*") {
                if path.text.starts_with('/') {
                    self.report.error(path.place, "a variable's path does not start with \"/\"");
                }
                let entries = self.keyed(body, &["capabilities"]);
                let set = self.set::<VariableCapability>(&entries);
                self.grants.variables.entry(namespace.to_owned()).or_default().add(&path.text, set);
            }
        }
    }

    fn set<K: Kind>(&mut self, entries: &Keyed<'_>) -> Set<K> {
        let mut set = Set::default();
        if let Some(word) = self.policy_word(entries) {
            set.add(self.choose(&word, "policy", K::POLICIES).map_or(Set::DENIED, Set::of));
        }
        for word in self.capability_words(entries) {
            set.add(self.choose(&word, "capability", K::NAMES).map_or(Set::DENIED, |it| Set::of(&[it])));
        }
        set
    }

    fn disposition(&mut self, rules: &Keyed<'_>, key: &str, levels: &[(&str, Level)], more: &[&str]) -> Disposition {
        let Some(entry) = self.only(rules, key) else { return Disposition::Unsaid };
        let (mut found, capabilities) = (Disposition::Unsaid, Vec::from_iter(more.iter().map(|name| (*name, ()))));
        for body in self.unnamed(entry) {
            let entries = self.keyed(body, if more.is_empty() { &["policy"] } else { &["policy", "capabilities"] });
            if let Some(word) = self.policy_word(&entries) {
                found =
                    found.max(self.choose(&word, "policy", levels).map_or(Disposition::Denied, Disposition::Allowed));
            } else if more.is_empty() && entries.len() == body.entries().len() {
                self.report.error(entry.key.place, format!("{key:?} needs a \"policy\""));
            }
            for word in self.capability_words(&entries) {
                if self.choose(&word, "capability", &capabilities).is_none() {
                    found = Disposition::Denied;
                }
            }
        }
        found
    }

    /// `None` for a denial, and after an error.
    fn choose<T: Copy>(&mut self, word: &Name, what: &str, known: &[(&str, T)]) -> Option<T> {
        let found = known.iter().find(|(name, _)| *name == word.text).map(|(_, meaning)| *meaning);
        if found.is_none() && word.text != DENY {
            let help = did_you_mean(&word.text, known.iter().map(|(name, _)| *name).chain([DENY]));
            self.report.error(word.place, format!("{} is not a {what} here", quote(&word.text))).help(help);
        }
        found
    }

    fn policy_word(&mut self, entries: &Keyed<'_>) -> Option<Name> {
        let entry = self.only(entries, "policy")?;
        self.word(&entry.node, "a policy").filter(|word| !word.text.is_empty())
    }

    fn capability_words(&mut self, entries: &Keyed<'_>) -> Vec<Name> {
        let Some(Entry { node, .. }) = self.only(entries, "capabilities") else { return Vec::new() };
        if !matches!(node.value, Value::List(_)) {
            self.report.error(node.place, format!("\"capabilities\" must be a list, not {}", node.value.describe()));
        }
        node.items().iter().filter_map(|item| self.word(item, "a capability")).collect()
    }

    fn word(&mut self, node: &Node, what: &str) -> Option<Name> {
        let Value::String(text) = &node.value else {
            self.report.error(node.place, format!("{what} must be text, not {}", node.value.describe()));
            return None;
        };
        Some(Name { place: node.place, text: text.clone() })
    }

    /// As in HCL1, a key may be in any case. A null, which programs write for what is unset, is no entry.
    fn keyed<'a>(&mut self, body: &'a Node, known: &[&'static str]) -> Keyed<'a> {
        let keyed = |entry: &'a Entry| {
            let Name { place, text } = &entry.key;
            let key = known.iter().find(|key| key.eq_ignore_ascii_case(text));
            if key.is_none() {
                let help = did_you_mean(text, known.iter().copied());
                self.report.error(*place, format!("{} is not known here", quote(text))).help(help);
            }
            Some((*key?, entry))
        };
        body.entries().iter().filter(|entry| entry.node.value != Value::Null).filter_map(keyed).collect()
    }

    fn only<'a>(&mut self, entries: &Keyed<'a>, key: &str) -> Option<&'a Entry> {
        for again in each(entries, key).skip(1) {
            self.report.error(again.key.place, format!("{key:?} is given twice"));
        }
        each(entries, key).next()
    }

    /// JSON may wrap any body in a list.
    fn bodies<'a>(&mut self, entry: &'a Entry) -> Vec<&'a Node> {
        let Entry { key, node, .. } = entry;
        let given = if let Value::List(items) = &node.value { items } else { std::slice::from_ref(node) };
        let (bodies, others): (Vec<_>, _) = given.iter().partition(|it| matches!(it.value, Value::Object(_)));
        for Node { place, value } in others {
            self.report.error(*place, format!("{} must be a block, not {}", quote(&key.text), value.describe()));
        }
        bodies
    }

    fn unnamed<'a>(&mut self, entry: &'a Entry) -> Vec<&'a Node> {
        if let Some(label) = entry.labels.iter().flatten().next() {
            self.report.error(label.place, format!("{} takes no name", quote(&entry.key.text)));
        }
        self.bodies(entry)
    }

    /// The blocks `key "name" { ... }`. In JSON the name is a key of its own. It may hold `signs`, letters and digits.
    fn named<'a>(&mut self, entries: &Keyed<'a>, key: &str, signs: &str) -> Vec<(&'a Name, &'a Node)> {
        let mut found = Vec::new();
        for entry in each(entries, key) {
            match entry.labels.as_deref() {
                Some([name]) => found.push((name, &entry.node)),
                Some(_) => {
                    let help = format!(r#"write {key} "NAME" {{ ... }}"#);
                    self.report.error(entry.key.place, format!("{key:?} needs one name")).help(help);
                }
                None => {
                    for inner in self.bodies(entry).into_iter().flat_map(Node::entries) {
                        found.extend(self.unnamed(inner).into_iter().map(|body| (&inner.key, body)));
                    }
                }
            }
        }
        for (Name { place, text }, _) in &found {
            let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter));
            if !is_plain || !(1..=MAX_NAME_BYTES).contains(&text.len()) {
                let help = format!("write 1 to {MAX_NAME_BYTES} letters, digits and signs out of {signs:?}");
                self.report.error(*place, format!("{} is not a name for a {key}", quote(text))).help(help);
            }
        }
        found
    }
}
