//! Checks a document's keys and types against the tables, and gives it the API's names and types.
//!
//! What is wrong becomes [`Value::Invalid`], so that later checks neither trip over it nor call it missing.

use std::collections::BTreeSet;

use drayman_events::Span;
use drayman_hcl::{Entry, Name, Node, Place, Report, Value, did_you_mean, nearest, quote};

use crate::{
    Format,
    schema::{
        Field, Idle, Kind, Support, Table,
        tables::{FILE, JOB},
    },
};

pub(crate) fn hcl_file(file: &Node, report: &mut Report<'_>) -> Option<Node> {
    if file.entries().is_empty() {
        report.error(file.place, "the file holds no job").help("a job file starts with: job \"name\" {");
    }
    let mut job = job_in(file, Format::Hcl, report)?;
    // `id` replaces the label as the ID, but not as the name.
    let label = file.entries().iter().find(|entry| entry.key.text == "job")?.labels.as_ref()?.first();
    if let (Value::Object(entries), Some(label)) = (&mut job.value, label)
        && !entries.iter().any(|entry| entry.key.text == "Name")
    {
        entries.push(Entry::new("Name", label.into()));
    }
    Some(job)
}

pub(crate) fn json_file(file: &Node, report: &mut Report<'_>) -> Option<Node> {
    let wraps = |entry: &Entry| entry.key.text.eq_ignore_ascii_case("Job") && entry.node.value != Value::Null;
    if file.entries().iter().any(wraps) { job_in(file, Format::Json, report) } else { api_job(file, report) }
}

pub(crate) fn api_job(job: &Node, report: &mut Report<'_>) -> Option<Node> {
    if !matches!(job.value, Value::Object(_)) {
        report.error(job.place, format!("a job must be an object, not {}", job.value.describe()));
        return None;
    }
    Some(block(job, &JOB, None, "", Format::Json, report))
}

fn job_in(file: &Node, format: Format, report: &mut Report<'_>) -> Option<Node> {
    let file = block(file, &FILE, None, "", format, report);
    crate::build::refuse_in_file(&file, format, report);
    let Value::Object(entries) = file.value else { return None };
    entries
        .into_iter()
        .find(|entry| entry.key.text == "Job")
        .map(|job| job.node)
        .filter(|job| job.value != Value::Invalid)
}

/// Shapes the object `node`. `context` starts every message.
pub(crate) fn block(
    node: &Node,
    table: &Table,
    label: Option<&Name>,
    context: &str,
    format: Format,
    report: &mut Report<'_>,
) -> Node {
    let mut shaper = Shaper { format, context, report };
    let mut shaped: Vec<Entry> = Vec::new();
    let mut misspelt = BTreeSet::new();
    for entry in node.entries() {
        let Some(field) = table.find(&entry.key.text, format) else {
            misspelt.extend(shaper.unknown(entry, table).map(Field::key));
            continue;
        };
        let Some(value) = shaper.field(entry, field) else { continue };
        match (shaped.iter_mut().find(|earlier| earlier.key.text == field.key()), value) {
            (None, value) => shaped.push(Entry {
                key: Name { place: entry.key.place, text: field.key().to_owned() },
                labels: None,
                node: Node { place: entry.node.place, value },
            }),
            (Some(_), Value::Invalid) => {}
            (Some(earlier), value) => match (&mut earlier.node.value, value) {
                (Value::List(blocks), Value::List(more)) if entry.labels.is_some() => blocks.extend(more),
                (Value::Object(blocks), Value::Object(more))
                    if matches!(field.kind, Kind::BlockMap(_)) && entry.labels.is_some() =>
                {
                    blocks.extend(more);
                }
                (earlier @ Value::Invalid, value) => *earlier = value,
                _ => drop(shaper.fail(entry.key.place, format!("{} is given twice", field.title(format)))),
            },
        }
    }
    let invalid = misspelt.into_iter().map(|key| (key, Node { place: node.place, value: Value::Invalid }));
    for (key, node) in table.label.zip(label.map(Node::from)).into_iter().chain(invalid) {
        if !shaped.iter().any(|entry| entry.key.text == key) {
            shaped.push(Entry::new(key, node));
        }
    }
    if let (Format::Hcl, Some(expand)) = (format, table.expand) {
        expand(&mut shaped, report);
    }
    Node { place: node.place, value: Value::Object(shaped) }
}

struct Shaper<'a, 'source> {
    format: Format,
    context: &'a str,
    report: &'a mut Report<'source>,
}

impl Shaper<'_, '_> {
    fn fail(&mut self, place: Place, problem: String) -> Value {
        self.report.error(place, format!("{}{problem}", self.context));
        Value::Invalid
    }

    fn mismatch(&mut self, node: &Node, title: &str, wanted: &str) -> Value {
        if node.value == Value::Invalid {
            return Value::Invalid;
        }
        self.fail(node.place, format!("{title} must be {wanted}, not {}", node.value.describe()))
    }

    /// Returns the field that was probably meant.
    fn unknown(&mut self, entry: &Entry, table: &Table) -> Option<&'static Field> {
        if self.report.is_full() {
            self.report.error(entry.key.place, "unknown key");
            return None;
        }
        let (key, format) = (entry.key.text.as_str(), self.format);
        // Clients built for another version of Nomad send keys that this one lacks.
        if format == Format::Json && Idle::Unset.covers(&entry.node.to_json()) {
            let message = format!("{}the unknown key {} asks for nothing, and is left out", self.context, quote(key));
            self.report.warning(entry.key.place, message);
            return None;
        }
        let fields = || table.fields.iter().filter(|field| !field.name(format).is_empty());
        let alias = fields().find(|field| [field.hcl, field.api].iter().any(|name| name.eq_ignore_ascii_case(key)));
        let meant = alias.or_else(|| table.find(nearest(key, fields().map(|field| field.name(format)))?, format));
        let usable = fields().filter(|field| matches!(field.support, Support::Built));
        let help = match meant {
            Some(meant) => did_you_mean(meant.name(format), [meant.name(format)]),
            None => did_you_mean(key, usable.map(|field| field.name(format))),
        };
        let what = if entry.labels.is_some() { "block" } else { "key" };
        self.report.error(entry.key.place, format!("{}unknown {what} {}", self.context, quote(key))).help(help);
        meant
    }

    /// `None` leaves the field unset.
    fn field(&mut self, entry: &Entry, field: &Field) -> Option<Value> {
        let (node, title) = (&entry.node, field.title(self.format));
        let is_block = entry.labels.is_some();
        let labelled = entry.labels.as_ref().is_some_and(|labels| !labels.is_empty());
        let is_unread = match field.support {
            Support::ServerSet => return None,
            Support::Built => false,
            // JSON is in the API's form already.
            Support::Lacking(..) | Support::Inert(..) => self.format == Format::Json,
        };
        Some(match (if is_unread { Kind::Opaque } else { field.kind }, &node.value) {
            (_, Value::Null) => return None,
            (_, Value::Invalid) => Value::Invalid,
            (Kind::Opaque, value) => value.clone(),
            (Kind::BlockMap(table), _) if self.format == Format::Hcl => {
                let value = self.nested(entry, node, table, &title);
                let Some([label]) = entry.labels.as_deref() else { return Some(Value::Invalid) };
                Value::Object(vec![Entry { key: label.clone(), labels: None, node: Node { place: node.place, value } }])
            }
            (Kind::BlockMap(table), Value::Object(members)) => {
                Value::Object(members.iter().map(|member| self.member(member, table, &title)).collect())
            }
            (Kind::Block(table), _) => self.nested(entry, node, table, &title),
            (Kind::Blocks(table), _) if self.format == Format::Hcl => {
                Value::List(vec![Node { place: node.place, value: self.nested(entry, node, table, &title) }])
            }
            (Kind::Blocks(table), Value::List(_)) => {
                self.each(node, |this, item| this.nested(entry, item, table, &title))
            }
            (Kind::TextMap | Kind::TextListMap | Kind::Options | Kind::OptionMap | Kind::OptionBlocks(_), _)
                if labelled =>
            {
                self.fail(node.place, format!("{title} takes no label"))
            }
            (Kind::OptionMap, _) => self.objects(node, &title, |this, map| this.map(map.entries(), &title, Self::text)),
            (Kind::OptionBlocks(table), _) => self.objects(node, &title, |this, body| {
                block(body, table, None, &table.context(this.context, None), this.format, this.report).value
            }),
            (Kind::Options, Value::Object(_)) => node.value.clone(),
            (Kind::TextMap, Value::Object(entries)) => self.map(entries, &title, Self::text),
            (Kind::TextListMap, Value::Object(entries)) => self.map(entries, &title, Self::texts),
            (Kind::TextMap | Kind::TextListMap | Kind::Options | Kind::BlockMap(_), _) => {
                self.mismatch(node, &title, "a set of keys and values")
            }
            _ if is_block => self.fail(node.place, format!("{title} is not a block; set it with `=`")),
            (Kind::TextList, _) => self.texts(node, &title),
            (Kind::IntegerList, Value::List(_)) => {
                self.each(node, |this, item| this.integer(item, &format!("each of {title}")))
            }
            (Kind::IntegerList | Kind::Blocks(_), _) => self.mismatch(node, &title, "a list"),
            (Kind::Text, _) => self.text(node, &title),
            (_, Value::String(text)) if text.is_empty() && self.format == Format::Json => return None,
            (Kind::Integer, _) => self.integer(node, &title),
            (Kind::Flag, value) => {
                value.to_bool().map_or_else(|| self.mismatch(node, &title, "true or false"), Value::Bool)
            }
            (Kind::Duration, _) => self.duration(node, &title),
        })
    }

    fn each(&mut self, list: &Node, mut shape: impl FnMut(&mut Self, &Node) -> Value) -> Value {
        Value::List(list.items().iter().map(|item| Node { place: item.place, value: shape(self, item) }).collect())
    }

    /// One object or a list of them, as a list.
    fn objects(&mut self, node: &Node, title: &str, mut shape: impl FnMut(&mut Self, &Node) -> Value) -> Value {
        let mut object = |this: &mut Self, item: &Node| match item.value {
            Value::Object(_) => shape(this, item),
            _ => this.mismatch(item, title, "a set of keys and values"),
        };
        match node.value {
            Value::List(_) => self.each(node, object),
            _ => Value::List(vec![Node { place: node.place, value: object(self, node) }]),
        }
    }

    fn text(&mut self, node: &Node, title: &str) -> Value {
        match node.value.to_text() {
            Some(text) if text.contains('\0') => {
                self.fail(node.place, format!("{title} must not hold a NUL character"))
            }
            Some(text) => Value::String(text),
            None => self.mismatch(node, title, "text"),
        }
    }

    fn texts(&mut self, node: &Node, title: &str) -> Value {
        match node.value {
            Value::List(_) => self.each(node, |this, item| this.text(item, &format!("each of {title}"))),
            _ => self.mismatch(node, title, "a list"),
        }
    }

    fn integer(&mut self, node: &Node, title: &str) -> Value {
        let number = node.value.to_integer();
        number.map_or_else(|| self.mismatch(node, title, "a whole number"), |number| Value::Number(number.into()))
    }

    fn map(&mut self, entries: &[Entry], title: &str, shape: fn(&mut Self, &Node, &str) -> Value) -> Value {
        let mut seen = BTreeSet::new();
        let mut shaped = Vec::new();
        for Entry { key, node, .. } in entries {
            let title = format!("{} in {title}", quote(&key.text));
            let value = if seen.insert(&key.text) {
                shape(self, node, &title)
            } else {
                self.fail(key.place, format!("{title} is given twice"))
            };
            shaped.push(Entry { key: key.clone(), labels: None, node: Node { place: node.place, value } });
        }
        Value::Object(shaped)
    }

    fn duration(&mut self, node: &Node, title: &str) -> Value {
        let nanos = match &node.value {
            Value::String(text) => text.parse().ok().and_then(|span: Span| span.as_nanos().try_into().ok()),
            other => other.to_integer().filter(|nanos| *nanos >= 0),
        };
        let wanted = "a duration such as \"30s\" or \"1h30m\" (the units are ms, s, m and h)";
        nanos.map_or_else(|| self.mismatch(node, title, wanted), |nanos: i64| Value::Number(nanos.into()))
    }

    /// One block of a [`Kind::BlockMap`] in JSON. Its key names it, whatever it says of itself.
    fn member(&mut self, Entry { key, node, .. }: &Entry, table: &Table, title: &str) -> Entry {
        let value = match &node.value {
            Value::Object(entries) => {
                let names = |entry: &Entry| table.label.is_some_and(|name| entry.key.text.eq_ignore_ascii_case(name));
                let body = Value::Object(entries.iter().filter(|entry| !names(entry)).cloned().collect());
                let (body, context) =
                    (Node { place: node.place, value: body }, table.context(self.context, Some(&key.text)));
                block(&body, table, Some(key), &context, self.format, self.report).value
            }
            _ => self.mismatch(node, &format!("{} in {title}", quote(&key.text)), "an object"),
        };
        Entry { key: key.clone(), labels: None, node: Node { place: node.place, value } }
    }

    fn nested(&mut self, entry: &Entry, node: &Node, table: &Table, title: &str) -> Value {
        let example = || format!("{}{} {{ ... }}", table.noun, if table.label.is_some() { " \"name\"" } else { "" });
        let label = match (self.format, entry.labels.as_deref(), table.label) {
            (Format::Json, ..) if !matches!(node.value, Value::Object(_)) => {
                return self.mismatch(node, title, "an object");
            }
            (Format::Json, ..) | (Format::Hcl, Some([]), None) => None,
            (Format::Hcl, Some([label]), Some(_)) => Some(label),
            (Format::Hcl, ..) => {
                return self.fail(entry.key.place, format!("{title} must be written as: {}", example()));
            }
        };
        let named = |entry: &&Entry| table.label.is_some_and(|key| entry.key.text.eq_ignore_ascii_case(key));
        let name =
            label.map(|label| label.text.clone()).or_else(|| node.entries().iter().find(named)?.node.value.to_text());
        let context =
            if std::ptr::eq(table, &JOB) { String::new() } else { table.context(self.context, name.as_deref()) };
        block(node, table, label, &context, self.format, self.report).value
    }
}
