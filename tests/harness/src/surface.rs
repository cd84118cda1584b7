//! What a build offers to programs, held against the lists in `tests/released` of what earlier builds did.
//!
//! A line of a list is a place, ` = `, and some of the items that are there. Recording only ever adds lines.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::PathBuf,
};

use serde_json::Value;

/// Maps whose keys depend on the machine, or are sentences.
const OPAQUE: &[&str] =
    &["Attributes", "attributes", "Drivers", "drivers", "Signals", "ConstraintFiltered", "Excluded"];

type Facts = BTreeSet<(String, String)>;

#[derive(Debug, Clone, Default)]
pub struct Surface {
    stated: Facts,
    /// True as well, but not worth recording, since a stated fact says more.
    implied: Facts,
}

/// A file or folder in `tests/released`.
pub fn released(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../released").join(name)
}

pub fn is_recording() -> bool {
    env::var_os("DRAYMAN_RECORD_SURFACE").is_some()
}

fn fact(place: &str, item: &str) -> (String, String) {
    (place.to_owned(), item.replace(char::is_whitespace, "_"))
}

fn lines<'a>(facts: impl Iterator<Item = &'a (String, String)>) -> Vec<String> {
    let mut places: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    facts.for_each(|(place, item)| places.entry(place).or_default().push(item));
    places.iter().map(|(place, items)| format!("{place} = {}", items.join(" "))).collect()
}

impl Surface {
    pub fn parse(list: &str) -> Self {
        let mut surface = Self::default();
        for line in list.lines() {
            let (place, items) = line.split_once(" = ").unwrap_or_else(|| panic!("{line:?} is no line of a list"));
            items.split(' ').for_each(|item| surface.add(place, item));
        }
        surface
    }

    /// The list with that name.
    pub fn recorded(name: &str) -> Self {
        Self::parse(&fs::read_to_string(released(name)).unwrap())
    }

    pub fn facts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.stated.iter().map(|(place, item)| (place.as_str(), item.as_str()))
    }

    pub fn add(&mut self, place: &str, item: impl AsRef<str>) {
        self.stated.insert(fact(place, item.as_ref()));
    }

    pub fn imply(&mut self, place: &str, item: impl AsRef<str>) {
        self.implied.insert(fact(place, item.as_ref()));
    }

    /// Adds every field of `value`, with its type. One that is null may get any type later.
    pub fn add_json(&mut self, place: &str, value: &Value) {
        self.add_member(place, "$", &format!("{place} $"), value);
    }

    fn add_member(&mut self, outer: &str, name: &str, place: &str, value: &Value) {
        let kind = match value {
            Value::Null => return self.add(outer, format!("{name}:any")),
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => {
                self.imply(outer, format!("{name}:number"));
                "integer"
            }
            Value::String(_) => "string",
            Value::Array(items) => {
                items.iter().for_each(|item| self.add_member(outer, &format!("{name}[]"), &format!("{place}[]"), item));
                "array"
            }
            Value::Object(members) => {
                for (key, member) in members {
                    let is_id = key.len() >= 16 && key.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
                    let key = if is_id || OPAQUE.contains(&name) { "*" } else { key };
                    self.add_member(place, key, &format!("{place}.{key}"), member);
                }
                "object"
            }
        };
        self.add(outer, format!("{name}:{kind}"));
        self.imply(outer, format!("{name}:any"));
    }

    /// What both offer.
    pub fn shared_with(&self, other: &Self) -> Self {
        let (ours, theirs) = (&self.stated | &self.implied, &other.stated | &other.implied);
        let stated = &(&self.stated | &other.stated) & &(&ours & &theirs);
        Self { stated, implied: &self.implied & &other.implied }
    }

    /// What `earlier` had and this lacks, as lines.
    pub fn lost_since(&self, earlier: &Self) -> Vec<String> {
        lines(earlier.stated.difference(&self.stated).filter(|fact| !self.implied.contains(fact)))
    }

    /// What this has and `earlier` lacked, as lines.
    pub fn added_since(&self, earlier: &Self) -> Vec<String> {
        lines(self.stated.difference(&earlier.stated).filter(|fact| !self.implied.contains(fact)))
    }

    /// `list` with a line for each place that has gained something, unless anything was lost.
    fn extend(&self, list: &str) -> Result<String, Vec<String>> {
        let earlier = Self::parse(list);
        let (lost, added) = (self.lost_since(&earlier), self.added_since(&earlier));
        let all: BTreeSet<_> = list.lines().map(str::to_owned).chain(added).collect();
        if lost.is_empty() { Ok(all.into_iter().map(|line| line + "\n").collect()) } else { Err(lost) }
    }

    /// Fails if anything in the list with that name is gone. Under `ops/record-surface`, adds what is new.
    #[track_caller]
    pub fn hold_to(&self, name: &str) {
        let extended = self.extend(&fs::read_to_string(released(name)).unwrap()).unwrap_or_else(|lost| {
            panic!("tests/released/{name} has these, which are gone or of another type:\n{}", lost.join("\n"))
        });
        if is_recording() {
            fs::write(released(name), extended).unwrap();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(answer: Value) -> Surface {
        let mut surface = Surface::default();
        surface.add_json("job", &answer);
        surface
    }

    #[test]
    fn a_field_that_goes_or_changes_its_type_is_named() {
        let list = of(json!({"ID": "a", "Groups": [{"Count": 1}], "Meta": null, "Load": 0.5})).extend("").unwrap();
        let lost = |answer| of(answer).extend(&list).err().unwrap_or_default();
        assert_eq!(lost(json!({"ID": "b", "Groups": [{"Count": 2, "New": 1}], "Meta": {}, "Load": 1})), [""; 0]);
        assert_eq!(lost(json!({"Id": "a", "Groups": [{"Count": 1}], "Load": 0.5})), ["job $ = ID:string Meta:any"]);
        assert_eq!(
            lost(json!({"ID": null, "Groups": [{"Count": 1.5}], "Meta": null, "Load": 0.5})),
            ["job $ = ID:string", "job $.Groups[] = Count:integer"]
        );
        assert_eq!(lost(json!([{"ID": "a"}]))[0], "job = $:object");
    }

    #[test]
    fn recording_keeps_every_line_as_it_is() {
        let first = of(json!({"A": 1, "B": null})).extend("").unwrap();
        assert_eq!(first, "job $ = A:integer B:any\njob = $:object\n");
        let second = of(json!({"A": 1, "B": "b", "C": []})).extend(&first).unwrap();
        assert_eq!(second, "job $ = A:integer B:any\njob $ = B:string C:array\njob = $:object\n");
        assert_eq!(of(json!({"A": 2, "B": "c", "C": []})).extend(&second), Ok(second));
    }

    #[test]
    fn only_what_every_run_shows_is_recorded() {
        let shared = of(json!({"A": 1, "B": null, "C": true})).shared_with(&of(json!({"A": 1, "B": "b"})));
        assert_eq!(shared.extend("").unwrap(), "job $ = A:integer B:any\njob = $:object\n");
    }
}
