//! Changes and fields as people read them.

use drayman_events::catalogue::Instance;
use serde::Deserialize;
use serde_json::Value;

use crate::client::{output::Style, text::escaped};

/// All that is shown of something that came or went, unless all is asked for.
const MAIN_FIELDS: [&str; 7] = ["Type", "Status", "ClientStatus", "NodeName", "Datacenter", "Version", "TriggeredBy"];
const MAIN_OF_DEPLOYMENT: [&str; 2] = ["Status", "JobVersion"];
const MAIN_OF_SERVICE: [&str; 3] = ["Address", "Port", "Health"];

#[derive(Deserialize)]
pub struct Change {
    kind: String,
    id: String,
    name: String,
    change: Way,
    fields: Vec<Field>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Way {
    Added,
    Removed,
    Changed,
}

#[derive(Deserialize)]
struct Field {
    path: Vec<String>,
    before: Value,
    after: Value,
}

/// Text is quoted where it could be taken for something else.
pub fn shown(value: &Value) -> String {
    let is_plain = |text: &str| {
        !text.is_empty() && text.chars().all(|letter| letter.is_alphanumeric() || "-_.:/+@[]".contains(letter))
    };
    match value {
        Value::Null => "(none)".to_owned(),
        Value::String(text) if is_plain(text) => text.clone(),
        other => other.to_string(),
    }
}

impl Change {
    pub fn lines(&self, style: Style) -> String {
        let Self { kind, id, name, change, fields } = self;
        let title = match kind.as_str() {
            "cluster" => kind.clone(),
            "job" | "variable" => format!("{kind} {name}"),
            "evaluation" | "deployment" => format!("{kind} {} of {name}", style.id(id)),
            "service" if let Some((alloc, _)) = Instance::parse_id(id) => {
                format!("service {name} of allocation {}", style.id(&alloc.to_string()))
            }
            _ => format!("{kind} {name} ({})", style.id(id)),
        };
        let sign = match change {
            Way::Added => '+',
            Way::Removed => '-',
            Way::Changed => '~',
        };
        let main: &[&str] = match kind.as_str() {
            "deployment" => &MAIN_OF_DEPLOYMENT,
            "service" => &MAIN_OF_SERVICE,
            _ => &MAIN_FIELDS,
        };
        let is_main = |field: &&Field| matches!(field.path.as_slice(), [key] if main.contains(&key.as_str()));
        let fields = fields.iter().filter(|field| *change == Way::Changed || style.verbose || is_main(field));
        let line = |Field { path, before, after }: &Field| {
            let values = match change {
                Way::Added => shown(after),
                Way::Removed => shown(before),
                Way::Changed => format!("{} -> {}", shown(before), shown(after)),
            };
            format!("    {}: {values}", path.join("."))
        };
        [format!("{sign} {title}")].into_iter().chain(fields.map(line)).map(escaped).collect::<Vec<_>>().join("\n")
    }
}

/// Each field that has a value, by its path. Groups and tasks go by their names.
pub fn leaves(path: &str, value: &Value, rows: &mut Vec<[String; 2]>) {
    let below = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    match value {
        Value::Null => {}
        Value::String(text) if text.is_empty() && !path.contains("Meta.") => {}
        Value::Object(members) => members.iter().for_each(|(key, member)| leaves(&below(key), member, rows)),
        Value::Array(items) if items.iter().all(Value::is_object) => {
            for (at, item) in items.iter().enumerate() {
                leaves(&below(&item["Name"].as_str().map_or_else(|| at.to_string(), str::to_owned)), item, rows);
            }
        }
        leaf => rows.push([path.to_owned(), format!("= {}", shown(leaf))]),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn users_text_stays_on_its_line_and_passes_for_no_other_value() {
        let field = |key, before: Value, after| json!({"path": ["Meta", key], "before": before, "after": after});
        let fields = [field("a\nb", Value::Null, "(none)"), field("rack", "".into(), "\x1b[2J\u{202e} -> x")];
        let change = json!({"kind": "node", "id": "0123456789", "name": "n\r", "change": "changed", "fields": fields});
        let expected = r#"~ node n\r (01234567)
    Meta.a\nb: (none) -> "(none)"
    Meta.rack: "" -> "\u001b[2J\u{202e} -> x""#;
        assert_eq!(Change::deserialize(change).unwrap().lines(Style { json: false, verbose: false }), expected);
    }
}
