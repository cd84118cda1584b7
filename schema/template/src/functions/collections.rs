//! Lists, maps and the scratch pad.

use std::sync::Arc;

use gotmpl::Value;

use super::{Answer, Args, Function, Map, list, map, string};
use crate::{
    MAX_BYTES,
    meter::{ENTRY_BYTES, ITEM_BYTES, MAP_BYTES, Meter, too_large},
    session::{Ledger, Session, describe},
};

pub const ALL: &[Function] = &[
    ("contains", 2..=2, |_, args| Ok(Value::Bool(holds(args.value(1), args.value(0))))),
    ("in", 2..=2, |_, args| Ok(Value::Bool(holds(args.value(0), args.value(1))))),
    ("containsAll", 2..=2, |_, args| held(args, |found, all| found == all)),
    ("containsAny", 2..=2, |_, args| held(args, |found, _| found > 0)),
    ("containsNone", 2..=2, |_, args| held(args, |found, _| found == 0)),
    ("containsNotAll", 2..=2, |_, args| held(args, |found, all| found < all)),
    ("loop", 1..=2, |_, args| match args.0.len() {
        1 => integers(0, bound(args, 0)?, 1),
        _ => integers(bound(args, 0)?, bound(args, 1)?, 1),
    }),
    ("slice", 1..=4, |_, args| slice(args)),
    ("explodeMap", 1..=1, |it, args| explode(it, args.map(0)?)),
    ("mergeMap", 2..=2, |_, args| merged(args, |earlier, _| earlier)),
    ("mergeMapWithOverride", 2..=2, |_, args| merged(args, |_, later| later)),
    ("executeTemplate", 1..=2, |it, args| it.execute(args.text(0)?, args.value(1)).map(string)),
    ("scratch.Key", 1..=1, |it, args| Ok(Value::Bool(it.ledger().scratch.contains_key(args.text(0)?)))),
    ("scratch.Get", 1..=1, |it, args| Ok(it.ledger().scratch.get(args.text(0)?).cloned().unwrap_or(Value::Nil))),
    ("scratch.Set", 2..=2, |it, args| set(it, None, args, true)),
    ("scratch.SetX", 2..=2, |it, args| set(it, None, args, false)),
    ("scratch.MapSet", 3..=3, |it, args| set(it, Some(args.text(0)?), Args(&args.0[1..]), true)),
    ("scratch.MapSetX", 3..=3, |it, args| set(it, Some(args.text(0)?), Args(&args.0[1..]), false)),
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

/// There are none if `step` leads away from `end`.
pub(super) fn integers(first: i64, end: i64, step: i64) -> Answer {
    let (distance, step) = (i128::from(end) - i128::from(first), i128::from(step));
    let count =
        if distance.signum() == step.signum() && step != 0 { (distance + step - step.signum()) / step } else { 0 };
    if count > (MAX_BYTES / 16) as i128 {
        return Err(too_large());
    }
    Ok(list((0..count).map(|turn| Value::Int((i128::from(first) + turn * step) as i64))))
}

/// In place of the engine's, whose copies would not be metered. A third index is a capacity, which nothing here has.
pub(super) fn slice(args: Args<'_>) -> Answer {
    let index = |place| match args.0.get(place) {
        Some(Value::Uint(number)) => Ok(Some(i64::try_from(*number).unwrap_or(i64::MAX))),
        given => given.map(|_| args.integer(place)).transpose(),
    };
    let (whole, (start, end)) = (args.value(0), (index(1)?, index(2)?));
    let most = index(3)?.map_or(Ok(whole.clone()), |most| whole.slice(None, Some(most)));
    most.and_then(|most| most.slice(start, end)).map_err(describe)
}

/// Between an earlier value of a key and a later one.
pub(super) type Choose = for<'v> fn(&'v Value, &'v Value) -> &'v Value;

/// Maps that both have under one key are merged in turn.
pub(super) fn merge(into: &mut Map, later: &Map, choose: Choose) {
    for (key, value) in later {
        match (into.get_mut(key), value) {
            (Some(Value::Map(earlier)), Value::Map(later)) => merge(Arc::make_mut(earlier), later, choose),
            (Some(earlier), _) => *earlier = choose(earlier, value).clone(),
            (None, _) => _ = into.insert(key.clone(), value.clone()),
        }
    }
}

fn merged(args: Args<'_>, choose: Choose) -> Answer {
    let mut entries = args.map(0)?.clone();
    merge(&mut entries, args.map(1)?, choose);
    Ok(Value::Map(entries.into()))
}

fn explode(session: &Session, flat: &Map) -> Answer {
    // Each slash may make a map.
    session.reserve(flat.keys().map(|path| path.matches('/').count()).sum::<usize>() * (MAP_BYTES + ENTRY_BYTES))?;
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

/// On the scratch pad, or in one of its maps. No answer shows what that takes, so it is charged here.
fn set(session: &Session, within: Option<&str>, args: Args<'_>, replaces: bool) -> Answer {
    let (key, mut ledger) = (args.text(0)?, session.ledger());
    let Ledger { scratch, meter, .. } = &mut *ledger;
    let pad = match within {
        Some(name) => {
            charge_for_map(meter, scratch, name)?;
            inner_map(scratch, name)?
        }
        None => scratch,
    };
    let is_new = !pad.contains_key(key);
    meter.charge(if is_new { ENTRY_BYTES + ITEM_BYTES + key.len() } else { 0 })?;
    if replaces || is_new {
        pad.insert(key.into(), args.value(1).clone());
    }
    Ok(string(""))
}

/// One that a variable shares is copied before it is changed.
fn charge_for_map(meter: &mut Meter, scratch: &Map, name: &str) -> Result<(), String> {
    meter.charge(match scratch.get(name) {
        Some(Value::Map(inner)) if Arc::strong_count(inner) > 1 => MAP_BYTES + inner.len() * ENTRY_BYTES,
        Some(_) => 0,
        None => MAP_BYTES + ENTRY_BYTES + name.len(),
    })
}
