//! What differs between two JSON objects, field by field.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

#[derive(Debug, PartialEq, Serialize)]
pub struct Field {
    /// Keys hold dots, so this is a list.
    pub path: Vec<String>,
    /// Null if there was no such field.
    pub before: Value,
    pub after: Value,
}

pub fn differing(before: &Value, after: &Value) -> Vec<Field> {
    let mut fields = Vec::new();
    descend(&mut Vec::new(), before, after, &mut fields);
    fields
}

fn descend<'a>(path: &mut Vec<&'a str>, before: &'a Value, after: &'a Value, fields: &mut Vec<Field>) {
    if before == after {
        return;
    }
    let (Some(old), Some(new)) = (members(before), members(after)) else {
        let path = path.iter().map(|key| (*key).to_owned()).collect();
        return fields.push(Field { path, before: before.clone(), after: after.clone() });
    };
    for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let [before, after] = [&old, &new].map(|side| side.get(key).copied().unwrap_or(&Value::Null));
        path.push(key);
        descend(path, before, after, fields);
        path.pop();
    }
}

/// Groups and tasks go by their names, so that a new one does not seem to change all that follow it. Any other list
/// is one value.
fn members(value: &Value) -> Option<BTreeMap<&str, &Value>> {
    match value {
        Value::Null => Some(BTreeMap::new()),
        Value::Object(members) => Some(members.iter().map(|(key, member)| (key.as_str(), member)).collect()),
        Value::Array(items) => {
            let named: Option<BTreeMap<_, _>> = items.iter().map(|item| Some((item["Name"].as_str()?, item))).collect();
            named.filter(|named| named.len() == items.len())
        }
        Value::Bool(_) | Value::Number(_) | Value::String(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn told(before: Value, after: Value) -> Vec<String> {
        let tell = |field: &Field| format!("{}: {} > {}", field.path.join("/"), field.before, field.after);
        differing(&before, &after).iter().map(tell).collect()
    }

    #[test]
    fn only_the_leaves_that_differ_are_named() {
        let before = json!({"Meta": {"a.b": "1", "gone": "x", "same": "s"}, "Drain": null, "Ports": []});
        let after = json!({"Meta": {"a.b": "2", "new": "", "same": "s"}, "Drain": {"Force": false}, "Ports": null});
        assert_eq!(
            told(before.clone(), after),
            [
                "Drain/Force: null > false",
                r#"Meta/a.b: "1" > "2""#,
                r#"Meta/gone: "x" > null"#,
                r#"Meta/new: null > """#
            ]
        );
        assert_eq!(told(before.clone(), before), [""; 0]);
    }

    #[test]
    fn named_items_are_matched_by_name_and_other_lists_are_one_value() {
        let group = |name, count| json!({"Name": name, "Count": count});
        assert_eq!(
            told(json!([group("b", 1), group("c", 1)]), json!([group("a", 5), group("b", 1), group("c", 2)])),
            ["a/Count: null > 5", r#"a/Name: null > "a""#, "c/Count: 1 > 2"]
        );
        assert_eq!(told(json!({"args": [1, 2]}), json!({"args": [2, 1]})), ["args: [1,2] > [2,1]"]);
        // Two of one name must not hide each other.
        assert_eq!(told(json!([group("a", 1), group("a", 2)]), json!([group("a", 9), group("a", 2)])).len(), 1);
    }
}
