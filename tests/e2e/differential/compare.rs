//! Where two clusters' answers differ.
//!
//! An answer is boiled down to the values at each field, whatever their place in a list. Null, zero and empty are the
//! same to Nomad's clients, so they count as no value, but the field must be there. Fields of Drayman's own do not count.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex_lite::Regex;
use serde_json::Value;

use super::{
    guide::{Exchange, Record},
    script::Leeway,
};

/// A field is its route and then its keys, each after a dot: `.node/pools.Name`.
type Fields = BTreeMap<String, BTreeSet<String>>;

/// The fields and requests in the first column of the manual's tables of differences.
pub struct Intended(Vec<String>);

impl Intended {
    pub fn read(manual: &str) -> Self {
        let (_, section) = manual.split_once("\n## Differences in answers\n").unwrap();
        let rows = section.lines().take_while(|line| !line.starts_with("## "));
        let cells = rows.filter_map(|row| row.split('|').nth(1));
        Self(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect())
    }
}

fn is_within(field: &str, patterns: &[String]) -> bool {
    patterns.iter().any(|pattern| format!("{field}.").contains(&format!(".{pattern}.")))
}

fn without_ids_and_times(text: &str) -> String {
    static UNIQUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|-\d{10}(-[0-9a-f]{8})?|20\d\d-\d\d-\d\dT[\d:.Z+-]+")
            .unwrap()
    });
    UNIQUE.replace_all(text, "*").into_owned()
}

/// `None` for a value that says nothing.
fn describe(field: &str, value: &Value, varies: bool) -> Option<String> {
    let is_time = |number: &serde_json::Number| number.as_u64().is_some_and(|nanoseconds| nanoseconds > 1 << 60);
    let varies = varies || field.ends_with("Index");
    Some(match value {
        Value::Null | Value::Array(_) | Value::Object(_) => return None,
        Value::Bool(_) if varies => "a flag".to_owned(),
        Value::Number(_) if varies => "a number".to_owned(),
        Value::String(_) if varies => "text".to_owned(),
        Value::Bool(set) => set.then(|| "true".to_owned())?,
        Value::Number(number) if number.as_f64() == Some(0.0) => return None,
        Value::Number(number) if is_time(number) => "*".to_owned(),
        Value::Number(number) => number.as_f64()?.to_string(),
        Value::String(text) if text.is_empty() || text.starts_with("0001-01-01T") => return None,
        Value::String(text) => format!("{:?}", without_ids_and_times(text)),
    })
}

fn gather(leeway: &Leeway, field: &str, value: &Value, fields: &mut Fields) {
    let values = fields.entry(field.to_owned()).or_default();
    if is_within(field, &leeway.opaque) {
        return;
    }
    values.extend(describe(field, value, is_within(field, &leeway.varying)));
    match value {
        Value::Array(items) => {
            values.extend((!items.is_empty()).then(|| "a list".to_owned()));
            items.iter().for_each(|item| gather(leeway, field, item, fields));
        }
        Value::Object(members) => {
            for (key, member) in members {
                gather(leeway, &format!("{field}.{}", without_ids_and_times(key)), member, fields);
            }
        }
        _ => {}
    }
}

/// Each as the field, or nothing for the answer as a whole, and how it differs.
fn between(leeway: &Leeway, nomad: &Exchange, drayman: &Exchange) -> Vec<(String, String)> {
    let whole = |how: String| vec![(String::new(), how)];
    let blames_the_client = nomad.status == 500 && (400..500).contains(&drayman.status);
    if nomad.status != drayman.status && !blames_the_client {
        return whole(format!("{} {:.200} became {} {:.200}", nomad.status, nomad.text, drayman.status, drayman.text));
    }
    if nomad.status != 200 {
        return Vec::new();
    }
    if nomad.indexed && !drayman.indexed {
        return whole("has no X-Nomad-Index".to_owned());
    }
    let parts = nomad.path.split('?').next().unwrap().split('/').skip(2).filter(|part| !part.starts_with('$'));
    let route = format!(".{}", parts.collect::<Vec<_>>().join("/"));
    let [theirs, ours] = [nomad, drayman].map(|exchange| {
        let mut fields = Fields::new();
        gather(leeway, &route, &exchange.json.clone().unwrap_or_else(|| exchange.text.as_str().into()), &mut fields);
        fields
    });
    let differing = theirs.iter().filter_map(|(field, expected)| match ours.get(field) {
        Some(found) if found == expected => None,
        Some(found) => Some((field.clone(), format!("{expected:?} became {found:?}").replace('\\', ""))),
        // Only the outermost is worth telling.
        None if theirs.keys().any(|outer| field.starts_with(&format!("{outer}.")) && !ours.contains_key(outer)) => None,
        None => Some((field.clone(), format!("is missing, and was {expected:?}").replace('\\', ""))),
    });
    differing.collect()
}

/// Each unintended difference, told once, with the first request that showed it.
pub fn differences(leeway: &Leeway, intended: &Intended, nomad: &Record, ours: [&Record; 2]) -> Vec<String> {
    let mut found = BTreeMap::new();
    for record in ours {
        let pairs = nomad.exchanges.iter().zip(&record.exchanges);
        for (theirs, ours) in pairs.filter(|(theirs, _)| !theirs.path.starts_with("/v1/drayman/")) {
            let request = format!("{} {}", theirs.method, theirs.path);
            for (field, how) in between(leeway, theirs, ours) {
                let subject = if field.is_empty() { request.clone() } else { field };
                if !intended.0.contains(&subject) && !is_within(&subject, &intended.0) {
                    found.entry(format!("{subject} {how}")).or_insert_with(|| format!("{request}, {}", record.name));
                }
            }
        }
    }
    found.into_iter().map(|(difference, place)| format!("{difference} ({place})")).collect()
}

#[test]
fn a_changed_or_missing_field_is_a_difference_and_an_id_or_an_extra_field_is_not() {
    let answer = |text: &str| {
        let (method, path, request, json) = (String::new(), String::new(), String::new(), text.parse().ok());
        Exchange { method, path, request, status: 200, indexed: true, json, text: text.to_owned() }
    };
    let nomad =
        answer(r#"[{"ID": "0a1b2c3d-0000-4000-8000-000000000001", "Count": 2, "Meta": null, "Update": {"A": 1}}]"#);
    let ours =
        answer(r#"[{"ID": "ffffffff-0000-4000-8000-000000000002", "Count": 3, "Meta": {}, "Ending": "stopped"}]"#);
    let fields: Vec<_> = between(&Leeway::default(), &nomad, &ours).into_iter().map(|(field, _)| field).collect();
    assert_eq!(fields, ["..Count", "..Update"]);
}
