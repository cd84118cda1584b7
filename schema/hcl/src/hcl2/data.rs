//! The values of expressions. They are shared, so a clone is cheap.

use std::{cmp::Ordering, collections::BTreeMap, rc::Rc};

use serde_json::{Number, Value as Json};
use unicode_normalization::UnicodeNormalization;

use super::{budget::STEP, number};
use crate::{Entry, Node, Place, Value, quote};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Data {
    Null,
    Bool(bool),
    Number(Number),
    Text(Rc<str>),
    Sequence(Sequence, Rc<Measured<Vec<Data>>>),
    Mapping(Mapping, Rc<Measured<Members>>),
}

pub(super) type Members = BTreeMap<String, Data>;

/// Only a tuple's elements may differ in type. A set's are sorted and distinct.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sequence {
    Tuple,
    List,
    Set,
}

/// Only an object's members may differ in type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mapping {
    Object,
    Map,
}

#[derive(Debug, PartialEq)]
pub(super) struct Measured<T> {
    pub content: T,
    weight: usize,
    depth: usize,
}

fn measure<'a>(parts: impl Iterator<Item = (usize, &'a Data)>) -> (usize, usize) {
    parts.fold((STEP, 1), |(weight, depth), (key, part)| {
        (weight.saturating_add(key).saturating_add(part.weight()), depth.max(part.depth() + 1))
    })
}

impl Data {
    pub fn sequence(kind: Sequence, items: impl IntoIterator<Item = Self>) -> Self {
        let mut content: Vec<_> = items.into_iter().collect();
        if kind == Sequence::Set {
            content.sort_by(Self::order);
            content.dedup();
        }
        let (weight, depth) = measure(content.iter().map(|item| (0, item)));
        Self::Sequence(kind, Rc::new(Measured { content, weight, depth }))
    }

    pub fn tuple(items: impl IntoIterator<Item = Self>) -> Self {
        Self::sequence(Sequence::Tuple, items)
    }

    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::sequence(Sequence::List, items.into_iter().map(Into::into))
    }

    pub fn mapping(kind: Mapping, members: impl IntoIterator<Item = (String, Self)>) -> Self {
        let content: Members = members.into_iter().collect();
        let (weight, depth) = measure(content.iter().map(|(key, member)| (STEP + key.len(), member)));
        Self::Mapping(kind, Rc::new(Measured { content, weight, depth }))
    }

    pub fn object(members: impl IntoIterator<Item = (String, Self)>) -> Self {
        Self::mapping(Mapping::Object, members)
    }

    /// About the bytes that it would take if nothing were shared.
    pub fn weight(&self) -> usize {
        match self {
            Self::Null | Self::Bool(_) => STEP,
            // Written out, a double may have 300 digits.
            Self::Number(number) if number.is_f64() => STEP + number::float(number).abs().log10().abs() as usize,
            Self::Number(_) => STEP,
            Self::Text(text) => STEP + text.len(),
            Self::Sequence(_, items) => items.weight,
            Self::Mapping(_, members) => members.weight,
        }
    }

    pub fn depth(&self) -> usize {
        match self {
            Self::Sequence(_, items) => items.depth,
            Self::Mapping(_, members) => members.depth,
            _ => 0,
        }
    }

    /// The order of a set, whose elements have one type.
    pub fn order(&self, other: &Self) -> Ordering {
        fn first(mut orders: impl Iterator<Item = Ordering>) -> Ordering {
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        }
        let rank = |data: &Self| match data {
            Self::Bool(_) => 0,
            Self::Number(_) => 1,
            Self::Text(_) => 2,
            Self::Sequence(..) => 3,
            Self::Mapping(..) => 4,
            Self::Null => 5,
        };
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Number(a), Self::Number(b)) => number::compare(a, b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Sequence(_, a), Self::Sequence(_, b)) => {
                let (a, b) = (&a.content, &b.content);
                first(a.iter().zip(b).map(|(a, b)| a.order(b))).then(a.len().cmp(&b.len()))
            }
            (Self::Mapping(_, a), Self::Mapping(_, b)) => {
                let (a, b) = (&a.content, &b.content);
                first(a.iter().zip(b).map(|(a, b)| a.0.cmp(b.0).then_with(|| a.1.order(b.1))))
                    .then(a.len().cmp(&b.len()))
            }
            _ => rank(self).cmp(&rank(other)),
        }
    }

    /// For messages of the form "must be a list, not ...".
    pub fn describe(&self) -> String {
        match self {
            Self::Null => "null".to_owned(),
            Self::Bool(flag) => flag.to_string(),
            Self::Number(number) => number.to_string(),
            Self::Text(text) => quote(text),
            Self::Sequence(Sequence::Set, _) => "a set".to_owned(),
            Self::Sequence(..) => "a list".to_owned(),
            Self::Mapping(Mapping::Map, _) => "a map".to_owned(),
            Self::Mapping(..) => "an object".to_owned(),
        }
    }

    pub fn expected(&self, wanted: &str) -> String {
        format!("expected {wanted}, not {}", self.describe())
    }

    pub fn text(&self) -> Result<Rc<str>, String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Bool(flag) => Ok(flag.to_string().into()),
            Self::Number(number) => Ok(number::text(number).into()),
            _ => Err(self.expected("text")),
        }
    }

    pub fn number(&self) -> Result<Number, String> {
        let number = match self {
            Self::Number(number) => Some(number.clone()),
            Self::Text(text) => number::parse(text),
            _ => None,
        };
        number.ok_or_else(|| self.expected("a number"))
    }

    pub fn integer(&self) -> Result<i64, String> {
        self.number().ok().and_then(|number| number.as_i64()).ok_or_else(|| self.expected("a whole number"))
    }

    pub fn flag(&self) -> Result<bool, String> {
        match self {
            Self::Bool(flag) => Ok(*flag),
            Self::Text(text) if matches!(&**text, "true" | "1") => Ok(true),
            Self::Text(text) if matches!(&**text, "false" | "0") => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    pub fn items(&self) -> Result<&[Self], String> {
        if let Self::Sequence(_, items) = self { Ok(&items.content) } else { Err(self.expected("a list")) }
    }

    pub fn members(&self) -> Result<&Members, String> {
        if let Self::Mapping(_, members) = self { Ok(&members.content) } else { Err(self.expected("a map")) }
    }

    /// The keys and values that `for` and `dynamic` go over.
    pub fn pairs(&self) -> Result<Vec<(Self, Self)>, String> {
        Ok(match self {
            Self::Sequence(Sequence::Set, items) => items.content.iter().map(|it| (it.clone(), it.clone())).collect(),
            Self::Sequence(_, items) => (0usize..).map(Self::from).zip(items.content.iter().cloned()).collect(),
            Self::Mapping(_, all) => all.content.iter().map(|(key, it)| (key.as_str().into(), it.clone())).collect(),
            _ => return Err(self.expected("a list, a set or a map to go over")),
        })
    }

    pub fn element(&self, key: &Self) -> Result<Self, String> {
        let found = match self {
            Self::Sequence(Sequence::Set, _) => return Err("a set has no indexes; `sort` makes a list of it".into()),
            Self::Sequence(_, items) => key.integer().ok().and_then(|at| items.content.get(usize::try_from(at).ok()?)),
            Self::Mapping(_, members) => members.content.get(&*key.text()?),
            _ => None,
        };
        found.cloned().ok_or_else(|| format!("{} has no element {}", self.describe(), key.describe()))
    }

    /// Every part gets the place of the expression that made it.
    pub fn to_node(&self, place: Place) -> Node {
        let value = match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Number(number) => Value::Number(number.clone()),
            Self::Text(text) => Value::String(text.to_string()),
            Self::Sequence(_, items) => Value::List(items.content.iter().map(|item| item.to_node(place)).collect()),
            Self::Mapping(_, members) => {
                Value::Object(members.content.iter().map(|(key, it)| Entry::new(key, it.to_node(place))).collect())
            }
        };
        Node { place, value }
    }
}

/// HCL composes accents with their letters, so that text which looks the same is the same.
impl From<&str> for Data {
    fn from(text: &str) -> Self {
        Self::Text(if text.is_ascii() { text.into() } else { text.nfc().collect::<String>().into() })
    }
}

impl From<String> for Data {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<usize> for Data {
    fn from(number: usize) -> Self {
        Self::Number(number.into())
    }
}

impl From<&Json> for Data {
    fn from(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(given) => number::parse(&given.to_string()).map_or(Self::Null, Self::Number),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::tuple(items.iter().map(Self::from)),
            Json::Object(members) => Self::object(members.iter().map(|(key, member)| (key.clone(), member.into()))),
        }
    }
}
