//! Nomad's difference between two jobs. It compares their API objects, so it covers every field that those have.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::Job;
use drayman_state::JobVersion;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Change {
    None,
    Added,
    Deleted,
    Edited,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Field {
    #[serde(rename = "Type")]
    pub change: Change,
    pub name: String,
    old: String,
    new: String,
    pub annotations: Option<[&'static str; 1]>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Object {
    #[serde(rename = "Type")]
    pub change: Change,
    pub name: String,
    #[serde(serialize_with = "or_null")]
    pub fields: Vec<Field>,
    #[serde(serialize_with = "or_null")]
    objects: Vec<Object>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct TaskDiff {
    #[serde(flatten)]
    pub own: Object,
    pub annotations: Option<[&'static str; 1]>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct GroupDiff {
    #[serde(flatten)]
    pub own: Object,
    #[serde(serialize_with = "or_null")]
    pub tasks: Vec<TaskDiff>,
    pub updates: Option<BTreeMap<&'static str, u32>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct JobDiff {
    #[serde(rename = "Type")]
    change: Change,
    #[serde(rename = "ID")]
    id: String,
    #[serde(serialize_with = "or_null")]
    fields: Vec<Field>,
    #[serde(serialize_with = "or_null")]
    objects: Vec<Object>,
    #[serde(serialize_with = "or_null")]
    pub task_groups: Vec<GroupDiff>,
}

fn or_null<S: Serializer>(items: &[impl Serialize], out: S) -> Result<S::Ok, S::Error> {
    Some(items).filter(|items| !items.is_empty()).serialize(out)
}

/// How a member that is no single value is shown.
#[derive(Clone, Copy)]
enum Form {
    /// As fields of its owner, such as `Meta[key]`.
    Inline,
    /// As an object whose fields are the paths to all that it holds, such as `labels[0][key]`.
    Flat,
    /// As an object with a field for each text, in any order.
    Set,
    Block,
    /// As an object for each. Two are the same one if they agree in this member, or without one, in everything.
    Blocks(Option<&'static str>),
}

/// The key, the name shown and the form, in the order shown. Any other member is a block, or is inline if it is a list.
const MEMBERS: &[(&str, &str, Form)] = &[
    ("Meta", "", Form::Inline),
    ("CanaryMeta", "", Form::Inline),
    ("Env", "", Form::Inline),
    ("GetterOptions", "", Form::Inline),
    ("GetterHeaders", "", Form::Inline),
    ("Datacenters", "Datacenters", Form::Set),
    ("Constraints", "Constraint", Form::Blocks(None)),
    ("Affinities", "Affinity", Form::Blocks(None)),
    ("Spreads", "Spread", Form::Blocks(Some("Attribute"))),
    ("SpreadTarget", "Target", Form::Blocks(Some("Value"))),
    ("Config", "Config", Form::Flat),
    ("Resources", "Resources", Form::Block),
    ("RestartPolicy", "RestartPolicy", Form::Block),
    ("Migrate", "Migrate", Form::Block),
    ("ReschedulePolicy", "ReschedulePolicy", Form::Block),
    ("EphemeralDisk", "EphemeralDisk", Form::Block),
    ("Update", "Update", Form::Block),
    ("LogConfig", "LogConfig", Form::Block),
    ("Networks", "Network", Form::Blocks(None)),
    ("ReservedPorts", "Static Port", Form::Blocks(Some("Label"))),
    ("DynamicPorts", "Dynamic Port", Form::Blocks(Some("Label"))),
    ("Artifacts", "Artifact", Form::Blocks(Some("RelativeDest"))),
    ("Services", "Service", Form::Blocks(Some("Name"))),
    ("Tags", "Tags", Form::Set),
    ("CanaryTags", "CanaryTags", Form::Set),
    ("Checks", "Check", Form::Blocks(Some("Name"))),
    ("Header", "Header", Form::Flat),
    ("Templates", "Template", Form::Blocks(Some("DestPath"))),
    ("Volumes", "Volume", Form::Blocks(Some("Name"))),
    ("VolumeMounts", "VolumeMount", Form::Blocks(Some("Volume"))),
    ("Actions", "Action", Form::Blocks(Some("Name"))),
    ("Links", "Link", Form::Blocks(Some("Label"))),
    ("Specs", "Specs", Form::Set),
    ("MetaRequired", "MetaRequired", Form::Set),
    ("MetaOptional", "MetaOptional", Form::Set),
    ("Policy", "Policy", Form::Flat),
];

/// Values by their names. An empty one is as good as none.
type Texts = BTreeMap<String, String>;

fn flatten(name: String, value: &Value, texts: &mut Texts) {
    let below =
        |step: &dyn std::fmt::Display| if name.is_empty() { step.to_string() } else { format!("{name}[{step}]") };
    match value {
        Value::Null => {}
        Value::Object(members) => members.iter().for_each(|(key, member)| flatten(below(key), member, texts)),
        Value::Array(items) => items.iter().enumerate().for_each(|(at, item)| flatten(below(&at), item, texts)),
        Value::String(text) => _ = texts.insert(name, text.clone()),
        other => _ = texts.insert(name, other.to_string()),
    }
}

fn field(name: &str, old: Option<&String>, new: Option<&String>) -> Field {
    let change = match (old, new) {
        _ if old == new => Change::None,
        // An argument or a variable that is set to nothing is still set.
        (None, Some(text)) | (Some(text), None) if text.is_empty() && !name.ends_with(']') => Change::None,
        (None, _) => Change::Added,
        (_, None) => Change::Deleted,
        (Some(old), _) if old.is_empty() => Change::Added,
        (_, Some(new)) if new.is_empty() => Change::Deleted,
        _ => Change::Edited,
    };
    let [old, new] = [old, new].map(|text| text.cloned().unwrap_or_default());
    Field { change, name: name.to_owned(), old, new, annotations: None }
}

fn fields([old, new]: [&Value; 2]) -> Vec<Field> {
    let [old, new] = [old, new].map(|value| {
        let mut texts = Texts::new();
        flatten(String::new(), value, &mut texts);
        texts
    });
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    names.into_iter().map(|name| field(name, old.get(name), new.get(name))).collect()
}

impl Object {
    fn new(name: &str, [old, new]: [&Value; 2], fields: Vec<Field>, objects: Vec<Self>) -> Self {
        let change = match (old.is_null(), new.is_null()) {
            (true, false) => Change::Added,
            (false, true) => Change::Deleted,
            _ if objects.is_empty() && fields.iter().all(|field| field.change == Change::None) => Change::None,
            _ => Change::Edited,
        };
        Self { change, name: name.to_owned(), fields, objects }
    }

    fn edited_if(&mut self, mut parts: impl Iterator<Item = Change>) {
        if self.change == Change::None && parts.any(|part| part != Change::None) {
            self.change = Change::Edited;
        }
    }
}

fn items(list: &Value) -> Vec<&Value> {
    match list {
        Value::Array(items) => items.iter().collect(),
        Value::Object(members) => members.values().collect(),
        _ => Vec::new(),
    }
}

fn set(name: &str, both: [&Value; 2]) -> Object {
    let texts = |list| items(list).into_iter().filter_map(Value::as_str).map(str::to_owned).collect::<BTreeSet<_>>();
    let [old, new] = both.map(texts);
    let all = new.difference(&old).chain(&old);
    let mut object =
        Object::new(name, both, all.map(|text| field(name, old.get(text), new.get(text))).collect(), Vec::new());
    let has = |change| object.fields.iter().any(|field| field.change == change);
    object.change = match (has(Change::Added), has(Change::Deleted)) {
        (true, true) => Change::Edited,
        (true, false) => Change::Added,
        (false, true) => Change::Deleted,
        (false, false) => Change::None,
    };
    object
}

/// Each new item with the old one that it stands for, and then the old ones that are gone. Null is none.
fn pairs<'a>([old, new]: [&'a Value; 2], key: Option<&str>) -> Vec<[&'a Value; 2]> {
    let identity = |item: &Value| key.map_or(item, |key| &item[key]).to_string();
    let mut unmatched = BTreeMap::<_, Vec<_>>::new();
    items(old).into_iter().rev().for_each(|item| unmatched.entry(identity(item)).or_default().push(item));
    let pair = |item| [unmatched.get_mut(&identity(item)).and_then(Vec::pop).unwrap_or(&Value::Null), item];
    let mut pairs: Vec<_> = items(new).into_iter().map(pair).collect();
    pairs.extend(unmatched.into_values().flatten().map(|item| [item, &Value::Null]));
    pairs
}

/// With its unchanged fields, which say which block it is.
fn block(name: &str, both: [&Value; 2], skipped: &[&str]) -> Object {
    let keys = both.into_iter().filter_map(Value::as_object).flat_map(|members| members.keys());
    let place = |key: &str| MEMBERS.iter().position(|(known, ..)| *known == key).unwrap_or(MEMBERS.len());
    let keys: BTreeSet<_> =
        keys.map(String::as_str).filter(|key| !skipped.contains(key)).map(|key| (place(key), key)).collect();
    let (mut inline, mut objects) = ([json!({}), json!({})], Vec::new());
    for (place, key) in keys {
        let members = both.map(|owner| &owner[key]);
        let (name, form) = match MEMBERS.get(place) {
            _ if !members.iter().any(|member| member.is_object() || member.is_array()) => (key, Form::Inline),
            Some((_, name, form)) => (*name, *form),
            None if members.iter().any(|member| member.is_array()) => (key, Form::Inline),
            None => (key, Form::Block),
        };
        match form {
            Form::Inline => inline.iter_mut().zip(members).for_each(|(owner, member)| owner[key] = member.clone()),
            Form::Flat => objects.push(Object::new(name, members, fields(members), Vec::new())),
            Form::Set => objects.push(set(name, members)),
            Form::Block => objects.push(block(name, members, &[])),
            Form::Blocks(key) => objects.extend(pairs(members, key).into_iter().map(|pair| block(name, pair, &[]))),
        }
    }
    objects.retain(|object| object.change != Change::None);
    Object::new(name, both, fields(inline.each_ref()), objects)
}

/// A job, a group or a task. Its name says which, so it has only the fields that changed.
fn part(both: [&Value; 2], skipped: &[&str]) -> Object {
    let mut part = block(both.iter().find_map(|it| it["Name"].as_str()).unwrap_or_default(), both, skipped);
    part.fields.retain(|field| field.change != Change::None);
    part
}

fn group(both: [&Value; 2]) -> GroupDiff {
    let task = |pair| TaskDiff { own: part(pair, &["Name"]), annotations: None };
    let mut tasks: Vec<_> = pairs(both.map(|group| &group["Tasks"]), Some("Name")).into_iter().map(task).collect();
    tasks.sort_by(|one, other| one.own.name.cmp(&other.own.name));
    let mut own = part(both, &["Name", "Tasks"]);
    own.edited_if(tasks.iter().map(|task| task.own.change));
    GroupDiff { own, tasks, updates: None }
}

fn shown(job: &Job, is_stopped: bool) -> Value {
    super::merged(drayman_jobspec::to_api(job), json!({"Stop": is_stopped}))
}

impl JobDiff {
    pub fn new(old: Option<&JobVersion>, new: &Job, is_stopped: bool) -> Self {
        let (before, after) =
            (old.map_or(Value::Null, |old| shown(&old.spec, old.stopped.is_some())), shown(new, is_stopped));
        let groups = pairs([&before["TaskGroups"], &after["TaskGroups"]], Some("Name"));
        let mut task_groups: Vec<_> = groups.into_iter().map(group).collect();
        task_groups.sort_by(|one, other| one.own.name.cmp(&other.own.name));
        // A job's own `Update` only repeats a group's.
        let mut own = part([&before, &after], &["ID", "TaskGroups", "Update"]);
        own.edited_if(task_groups.iter().map(|group| group.own.change));
        Self { change: own.change, id: new.id.to_string(), fields: own.fields, objects: own.objects, task_groups }
    }
}

pub fn between(old: &JobVersion, new: &JobVersion) -> Value {
    json!(JobDiff::new(Some(old), &new.spec, new.stopped.is_some()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One line for each object and each changed field.
    fn lines(old: &Value, new: &Value) -> Vec<String> {
        fn of(object: &Object, path: &str) -> Vec<String> {
            let (path, changed) =
                (format!("{path}/{}", object.name), object.fields.iter().filter(|it| it.change != Change::None));
            let fields = changed.map(|it| format!("{:?} {path} {}: {} > {}", it.change, it.name, it.old, it.new));
            let objects = object.objects.iter().flat_map(|inner| of(inner, &path));
            [format!("{:?} {path}", object.change)].into_iter().chain(fields).chain(objects).collect()
        }
        of(&part([old, new], &[]), "")[1..].to_vec()
    }

    #[test]
    fn each_form_of_member_shows_what_changed() {
        let old = json!({
            "Name": "t", "User": "", "Env": {"A": "1", "B": "2"}, "Datacenters": ["a"],
            "Config": {"args": ["x", "y"], "labels": [{"l": "1"}]},
            "Constraints": [{"LTarget": "same"}, {"LTarget": "old"}],
            "Services": [{"Name": "gone"}, {"Name": "s", "Tags": ["a", "b"], "Checks": [{"Name": "c", "Interval": 5}]}],
        });
        let new = json!({
            "Name": "t", "User": "web", "Env": {"A": "3", "C": ""}, "Datacenters": ["b", "a"],
            "Config": {"args": ["x", "z"], "labels": [{"l": "1"}]},
            "Constraints": [{"LTarget": "new"}, {"LTarget": "same"}],
            "Services": [{"Name": "s", "Tags": ["b", "a"], "Checks": [{"Name": "c", "Interval": 7}]}],
        });
        let expected = [
            "Edited /t Env[A]: 1 > 3",
            "Deleted /t Env[B]: 2 > ",
            "Added /t Env[C]:  > ",
            "Added /t User:  > web",
            "Added /t/Datacenters",
            "Added /t/Datacenters Datacenters:  > b",
            "Added /t/Constraint",
            "Added /t/Constraint LTarget:  > new",
            "Deleted /t/Constraint",
            "Deleted /t/Constraint LTarget: old > ",
            "Edited /t/Config",
            "Edited /t/Config args[1]: y > z",
            "Edited /t/Service",
            "Edited /t/Service/Check",
            "Edited /t/Service/Check Interval: 5 > 7",
            "Deleted /t/Service",
            "Deleted /t/Service Name: gone > ",
        ];
        assert_eq!(lines(&old, &new), expected);
        assert_eq!(part([&new, &new], &[]).change, Change::None);
    }
}
