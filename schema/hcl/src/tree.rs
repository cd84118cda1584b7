//! The document tree that every syntax is read into.

use serde_json::{Map, Number, Value as Json};

use crate::{Place, hcl2::number, quote};

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    /// For a block, its header.
    pub place: Place,
    pub value: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Number(Number),
    String(String),
    List(Vec<Node>),
    /// An object or the body of a block, in source order. A key may repeat.
    Object(Vec<Entry>),
    /// An error has been reported here already, so there is nothing more to say about it.
    Invalid,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub key: Name,
    /// `Some` for a block, even one without labels.
    pub labels: Option<Vec<Name>>,
    pub node: Node,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name {
    pub place: Place,
    pub text: String,
}

impl Entry {
    /// An attribute whose key has no place of its own.
    pub fn new(key: &str, node: Node) -> Self {
        Self { key: Name { place: node.place, text: key.to_owned() }, labels: None, node }
    }
}

impl From<&Name> for Node {
    fn from(name: &Name) -> Self {
        Self { place: name.place, value: Value::String(name.text.clone()) }
    }
}

impl Value {
    /// Numbers and booleans convert to text, as in HCL.
    pub fn to_text(&self) -> Option<String> {
        match self {
            Self::String(text) => Some(text.clone()),
            Self::Bool(flag) => Some(flag.to_string()),
            Self::Number(number) if number.is_f64() => number.as_f64().map(|number| number.to_string()),
            Self::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    /// A whole number, or text that spells one.
    pub fn to_integer(&self) -> Option<i64> {
        number::parse(&self.to_text()?)?.as_i64()
    }

    /// A boolean, or text that spells one.
    pub fn to_bool(&self) -> Option<bool> {
        match self {
            Self::String(digit) if digit == "1" || digit == "0" => Some(digit == "1"),
            _ => self.to_text()?.parse().ok(),
        }
    }

    /// For messages of the form "must be a list, not ...".
    pub fn describe(&self) -> String {
        match self {
            Self::Null | Self::Invalid => "null".to_owned(),
            Self::Bool(flag) => flag.to_string(),
            Self::Number(number) => number.to_string(),
            Self::String(text) => quote(text),
            Self::List(_) => "a list".to_owned(),
            Self::Object(_) => "an object".to_owned(),
        }
    }
}

impl Node {
    /// Nothing unless this is an object.
    pub fn entries(&self) -> &[Entry] {
        if let Value::Object(entries) = &self.value { entries } else { &[] }
    }

    /// Nothing unless this is a list.
    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    /// Blocks become lists of objects, nested once for each label.
    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::Null | Value::Invalid => Json::Null,
            Value::Bool(flag) => Json::Bool(*flag),
            Value::Number(number) => Json::Number(number.clone()),
            Value::String(text) => Json::String(text.clone()),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Object(entries) => {
                let mut object = Map::new();
                for Entry { key, labels, node } in entries {
                    let slot = object.entry(&key.text).or_insert(Json::Null);
                    let Some(labels) = labels else {
                        *slot = node.to_json();
                        continue;
                    };
                    let nest = |body, label: &Name| Json::from_iter([(&label.text, Json::Array(vec![body]))]);
                    let block = labels.iter().rev().fold(node.to_json(), nest);
                    match slot {
                        Json::Array(blocks) => blocks.push(block),
                        _ => *slot = Json::Array(vec![block]),
                    }
                }
                Json::Object(object)
            }
        }
    }
}

impl From<&Json> for Node {
    fn from(json: &Json) -> Self {
        let value = match json {
            Json::Null => Value::Null,
            Json::Bool(flag) => Value::Bool(*flag),
            Json::Number(number) => Value::Number(number.clone()),
            Json::String(text) => Value::String(text.clone()),
            Json::Array(items) => Value::List(items.iter().map(Self::from).collect()),
            Json::Object(object) => {
                Value::Object(object.iter().map(|(key, json)| Entry::new(key, json.into())).collect())
            }
        };
        Self { place: Place::default(), value }
    }
}
