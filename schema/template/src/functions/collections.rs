//! Lists, maps and the scratch pad.

use std::sync::Arc;

use gotmpl::Value;

use super::{Answer, Args, Function, Map, list, map, string};
use crate::{
    MAX_BYTES,
    session::{Session, describe, too_large},
};

pub const ALL: &[Function] = &[
    ("contains", 2..=2, |_, args| Ok(Value::Bool(holds(args.value(1), args.value(0))))),
    ("in", 2..=2, |_, args| Ok(Value::Bool(holds(args.value(0), args.value(1))))),
    ("containsAll", 2..=2, |_, args| held(args, |found, all| found == all)),
    ("containsAny", 2..=2, |_, args| held(args, |found, _| found > 0)),
    ("containsNone", 2..=2, |_, args| held(args, |found, _| found == 0)),
    ("containsNotAll", 2..=2, |_, args| held(args, |found, all| found < all)),
    ("loop", 1..=2, |_, args| match args.0.len() {
        1 => integers(0, bound(args, 0)?),
        _ => integers(bound(args, 0)?, bound(args, 1)?),
    }),
    ("slice", 1..=4, |_, args| slice(args)),
    ("explodeMap", 1..=1, |_, args| explode(args.map(0)?)),
    ("mergeMap", 2..=2, |_, args| Ok(map(merge(args.map(1)?, args.map(0)?)))),
    ("mergeMapWithOverride", 2..=2, |_, args| Ok(map(merge(args.map(0)?, args.map(1)?)))),
    ("executeTemplate", 1..=2, |it, args| it.execute(args.text(0)?, args.value(1)).map(string)),
    ("scratch.Key", 1..=1, |it, args| Ok(Value::Bool(it.ledger().scratch.contains_key(args.text(0)?)))),
    ("scratch.Get", 1..=1, |it, args| Ok(it.ledger().scratch.get(args.text(0)?).cloned().unwrap_or(Value::Nil))),
    ("scratch.Set", 2..=2, |it, args| set(&mut it.ledger().scratch, args, true)),
    ("scratch.SetX", 2..=2, |it, args| set(&mut it.ledger().scratch, args, false)),
    ("scratch.MapSet", 3..=3, |it, args| set_within(it, args, true)),
    ("scratch.MapSetX", 3..=3, |it, args| set_within(it, args, false)),
    ("scratch.MapValues", 1..=1, |it, args| match it.ledger().scratch.get(args.text(0)?) {
        Some(Value::Map(inner)) => Ok(list(inner.values().cloned())),
        _ => Ok(list([])),
    }),
];

fn holds(collection: &Value, sought: &Value) -> bool {
    match (collection, sought) {
        (Value::List(items), _) => items.contains(sought),
        (Value::String(text), Value::String(part)) => text.contains(&**part),
        _ => false,
    }
}

fn held(args: Args<'_>, verdict: fn(usize, usize) -> bool) -> Answer {
    let sought = args.list(0)?;
    if sought.len().saturating_mul(args.value(1).len().unwrap_or(0)) > MAX_BYTES {
        return Err("the lists are too long to compare".to_owned());
    }
    Ok(Value::Bool(verdict(sought.iter().filter(|it| holds(args.value(1), it)).count(), sought.len())))
}

fn bound(args: Args<'_>, place: usize) -> Result<i64, String> {
    args.value(place).as_str().and_then(|text| text.parse().ok()).map_or_else(|| args.integer(place), Ok)
}

pub(super) fn integers(first: i64, end: i64) -> Answer {
    if end.saturating_sub(first) > (MAX_BYTES / 16) as i64 {
        return Err(too_large());
    }
    Ok(list((first..end).map(Value::Int)))
}

/// In place of the engine's, whose copies would not be metered. A third index is a capacity, which nothing here has.
fn slice(args: Args<'_>) -> Answer {
    let index = |place| match args.0.get(place) {
        Some(Value::Uint(number)) => Ok(Some(i64::try_from(*number).unwrap_or(i64::MAX))),
        given => given.map(|_| args.integer(place)).transpose(),
    };
    let (whole, (start, end)) = (args.value(0), (index(1)?, index(2)?));
    let most = index(3)?.map_or(Ok(whole.clone()), |most| whole.slice(None, Some(most)));
    most.and_then(|most| most.slice(start, end)).map_err(describe)
}

/// `over` wins, but maps that both have are merged.
fn merge(under: &Map, over: &Map) -> Map {
    let mut merged = under.clone();
    for (key, value) in over {
        let value = match (under.get(key), value) {
            (Some(Value::Map(under)), Value::Map(over)) => map(merge(under, over)),
            _ => value.clone(),
        };
        merged.insert(key.clone(), value);
    }
    merged
}

fn explode(flat: &Map) -> Answer {
    // Each slash may make a map, which takes far more than its byte.
    if flat.keys().map(|path| path.matches('/').count()).sum::<usize>() > MAX_BYTES / 64 {
        return Err(too_large());
    }
    let mut root = Map::new();
    for (path, value) in flat {
        let mut parts: Vec<_> = path.splitn(32, '/').collect();
        let (last, mut within) = (parts.pop().unwrap_or_default(), &mut root);
        for part in parts {
            within = inner_map(within, part)?;
        }
        within.insert(last.into(), value.clone());
    }
    Ok(map(root))
}

fn inner_map<'a>(outer: &'a mut Map, key: &str) -> Result<&'a mut Map, String> {
    match outer.entry(key.into()).or_insert_with(|| Value::Map(Arc::default())) {
        Value::Map(inner) => Ok(Arc::make_mut(inner)),
        _ => Err("a key holds both a value and a map".to_owned()),
    }
}

fn set(pad: &mut Map, args: Args<'_>, replaces: bool) -> Answer {
    let key = args.text(0)?;
    if replaces || !pad.contains_key(key) {
        pad.insert(key.into(), args.value(1).clone());
    }
    Ok(string(""))
}

fn set_within(session: &Session, args: Args<'_>, replaces: bool) -> Answer {
    set(inner_map(&mut session.ledger().scratch, args.text(0)?)?, Args(&args.0[1..]), replaces)
}
