//! Types, and the conversions between them.

use std::collections::BTreeMap;

use hcl_edit::expr::{Expression, ObjectKey};

use super::{
    Outcome, advised,
    data::{Data, Mapping, Sequence},
    expression::extent,
};
use crate::quote;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Type {
    /// Also the type of null, and of the elements of what is empty.
    Any,
    Bool,
    Number,
    Text,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Object(BTreeMap<String, Type>),
}

impl Type {
    /// Reads what is written after `type =`.
    pub fn read(written: &Expression) -> Outcome<Self> {
        let wrong = |help: &str| advised(extent(written), "this is not a type", help);
        let all = "the types are string, number, bool, any, list(T), set(T), map(T), tuple([T]) and object({ a = T })";
        let call = match written {
            Expression::Variable(word) => {
                return match word.as_str() {
                    "any" => Ok(Self::Any),
                    "bool" => Ok(Self::Bool),
                    "number" => Ok(Self::Number),
                    "string" => Ok(Self::Text),
                    kind @ ("list" | "set" | "map") => Err(wrong(&format!("say what it holds, as in {kind}(string)"))),
                    _ => Err(wrong(all)),
                };
            }
            Expression::String(_) => return Err(advised(extent(written), "a type in quotes is HCL1", all)),
            Expression::FuncCall(call) if call.args.len() == 1 => call,
            _ => return Err(wrong(all)),
        };
        match (call.name.name.as_str(), call.args.get(0)) {
            ("list", Some(inner)) => Ok(Self::List(Self::read(inner)?.into())),
            ("set", Some(inner)) => Ok(Self::Set(Self::read(inner)?.into())),
            ("map", Some(inner)) => Ok(Self::Map(Self::read(inner)?.into())),
            ("tuple", Some(Expression::Array(items))) => {
                items.iter().map(Self::read).collect::<Outcome<_>>().map(Self::Tuple)
            }
            ("object", Some(Expression::Object(members))) => {
                let members = members.iter().map(|(key, member)| match key {
                    ObjectKey::Ident(key) => Ok((key.as_str().to_owned(), Self::read(member.expr())?)),
                    ObjectKey::Expression(_) => Err(wrong("the keys of an object's type are words without quotes")),
                });
                members.collect::<Outcome<_>>().map(Self::Object)
            }
            _ => Err(wrong(all)),
        }
    }

    pub fn of(data: &Data) -> Self {
        fn inner<'a>(mut parts: impl Iterator<Item = &'a Data>) -> Box<Type> {
            Box::new(parts.find(|part| **part != Data::Null).map_or(Type::Any, Type::of))
        }
        match data {
            Data::Null => Self::Any,
            Data::Bool(_) => Self::Bool,
            Data::Number(_) => Self::Number,
            Data::Text(_) => Self::Text,
            Data::Sequence(Sequence::List, items) => Self::List(inner(items.content.iter())),
            Data::Sequence(Sequence::Set, items) => Self::Set(inner(items.content.iter())),
            Data::Sequence(Sequence::Tuple, items) => Self::Tuple(items.content.iter().map(Self::of).collect()),
            Data::Mapping(Mapping::Map, members) => Self::Map(inner(members.content.values())),
            Data::Mapping(Mapping::Object, members) => {
                Self::Object(members.content.iter().map(|(key, member)| (key.clone(), Self::of(member))).collect())
            }
        }
    }

    /// The type that all of `values` convert to.
    pub fn common<'a>(values: impl IntoIterator<Item = &'a Data>) -> Result<Self, String> {
        let types: Vec<_> = values.into_iter().map(Self::of).collect();
        Self::unify(types.iter().collect()).ok_or_else(|| "the elements must all have one type".to_owned())
    }

    fn parts(&self) -> Vec<&Self> {
        match self {
            Self::List(inner) | Self::Set(inner) | Self::Map(inner) => vec![inner],
            Self::Tuple(items) => items.iter().collect(),
            Self::Object(members) => members.values().collect(),
            _ => Vec::new(),
        }
    }

    fn unify(mut types: Vec<&Self>) -> Option<Self> {
        types.retain(|it| **it != Self::Any);
        let Some(&first) = types.first() else { return Some(Self::Any) };
        let all = |test: &dyn Fn(&Self) -> bool| types.iter().all(|it| test(it));
        if all(&|it| it == first) {
            return Some(first.clone());
        }
        let rows: Vec<_> = types.iter().map(|it| it.parts()).collect();
        let columns = || (0..rows[0].len()).map(|at| Self::unify(rows.iter().map(|row| row[at]).collect()));
        let mixed = || Self::unify(rows.concat()).map(Box::new);
        match first {
            Self::Tuple(items) if all(&|it| matches!(it, Self::Tuple(other) if other.len() == items.len())) => {
                columns().collect::<Option<_>>().map(Self::Tuple)
            }
            Self::Object(own) if all(&|it| matches!(it, Self::Object(other) if other.keys().eq(own.keys()))) => {
                let members = own.keys().zip(columns()).map(|(key, column)| Some((key.clone(), column?)));
                members.collect::<Option<_>>().map(Self::Object)
            }
            _ if all(&|it| matches!(it, Self::Bool | Self::Number | Self::Text)) => {
                types.contains(&&Self::Text).then_some(Self::Text)
            }
            _ if all(&|it| matches!(it, Self::Tuple(_) | Self::List(_))) => mixed().map(Self::List),
            _ if all(&|it| matches!(it, Self::Tuple(_) | Self::Set(_))) => mixed().map(Self::Set),
            _ if all(&|it| matches!(it, Self::Tuple(_) | Self::Set(_) | Self::List(_))) => mixed().map(Self::List),
            _ if all(&|it| matches!(it, Self::Object(_) | Self::Map(_))) => mixed().map(Self::Map),
            _ => None,
        }
    }

    /// Converts the elements of a collection. With `any`, they get the type that they have in common.
    pub fn convert_all<'a>(&self, parts: impl Iterator<Item = &'a Data> + Clone) -> Result<Vec<Data>, String> {
        let common = if *self == Self::Any { &Self::common(parts.clone())? } else { self };
        parts.map(|part| common.convert(part)).collect()
    }

    pub fn convert(&self, data: &Data) -> Result<Data, String> {
        Ok(match self {
            _ if *data == Data::Null => Data::Null,
            Self::Any => data.clone(),
            Self::Bool => Data::Bool(data.flag()?),
            Self::Number => Data::Number(data.number()?),
            Self::Text => Data::Text(data.text()?),
            Self::List(inner) => Data::list(inner.convert_all(data.items()?.iter())?),
            Self::Set(inner) => Data::sequence(Sequence::Set, inner.convert_all(data.items()?.iter())?),
            Self::Map(inner) => {
                let members = data.members()?;
                Data::mapping(Mapping::Map, members.keys().cloned().zip(inner.convert_all(members.values())?))
            }
            Self::Tuple(types) => {
                let items = data.items()?;
                if items.len() != types.len() {
                    return Err(format!("expected a list of {}, not of {}", types.len(), items.len()));
                }
                Data::tuple(types.iter().zip(items).map(|(to, item)| to.convert(item)).collect::<Result<Vec<_>, _>>()?)
            }
            Self::Object(types) => {
                let members = data.members()?;
                let converted = types.iter().map(|(key, to)| {
                    let member = members.get(key).ok_or_else(|| format!("the key {} is missing", quote(key)))?;
                    Ok((key.clone(), to.convert(member).map_err(|problem| format!("in {}: {problem}", quote(key)))?))
                });
                Data::object(converted.collect::<Result<Vec<_>, String>>()?)
            }
        })
    }
}
