use fastrand::Rng;
use serde_json::{Value, json};

use super::{list, many, odd_number, odd_text, pick, text};

/// Changes one value, mostly for another of its type.
pub fn json(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let Some(mut tree) = serde_json::from_slice(input).ok().filter(|_| rng.u8(..8) > 0) else {
        return text(rng, input, donor);
    };
    let donor = serde_json::from_slice(donor).unwrap_or_default();
    let (donors, place) = (parts(&donor), rng.usize(..parts(&tree).len()));
    if let Some(value) = part_mut(&mut tree, &mut { place }) {
        change(rng, value, &donors);
    }
    tree.to_string().into()
}

fn change(rng: &mut Rng, value: &mut Value, donors: &[&Value]) {
    let alike: Vec<_> =
        donors.iter().filter(|it| std::mem::discriminant(**it) == std::mem::discriminant(value)).collect();
    let alike = rng.choice(alike).map_or(Value::Null, |donor| (*donor).clone());
    match (rng.u8(..8), &mut *value) {
        (0, _) => *value = pick(rng, &[json!(null), json!([]), json!({}), json!([null]), json!(1), json!("")]).clone(),
        (1, Value::Null) => *value = (0..many(rng).min(100)).fold(Value::Null, |inner, _| json!([inner])),
        (_, Value::Null) => *value = (*pick(rng, donors)).clone(),
        (1 | 2, _) => *value = alike,
        (_, Value::Bool(flag)) => *flag = !*flag,
        (_, Value::Number(_)) => *value = odd_number(rng).parse().unwrap_or_default(),
        (3..=5, Value::String(old)) => *old = odd_text(rng),
        (_, Value::String(old)) => {
            *old = String::from_utf8_lossy(&text(rng, old.as_bytes(), alike.as_str().unwrap_or("a").as_bytes())).into();
        }
        (_, Value::Array(items)) => list(rng, items, alike.as_array().map_or(&[], Vec::as_slice)),
        (_, Value::Object(members)) => {
            let mut all: Vec<_> = std::mem::take(members).into_iter().collect();
            list(rng, &mut all, &Vec::from_iter(alike.as_object().cloned().unwrap_or_default()));
            *members = all.into_iter().collect();
        }
    }
}

/// The value and all within it.
fn parts(value: &Value) -> Vec<&Value> {
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    [value].into_iter().chain(value.as_array().into_iter().flatten().chain(members).flat_map(parts)).collect()
}

/// In the order of [`parts`].
fn part_mut<'a>(value: &'a mut Value, place: &mut usize) -> Option<&'a mut Value> {
    let Some(rest) = place.checked_sub(1) else { return Some(value) };
    *place = rest;
    match value {
        Value::Array(items) => items.iter_mut().find_map(|item| part_mut(item, place)),
        Value::Object(members) => members.values_mut().find_map(|member| part_mut(member, place)),
        _ => None,
    }
}
