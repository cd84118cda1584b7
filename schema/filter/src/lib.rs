//! Nomad's `filter` expressions, over the JSON of a list's rows.

mod parse;
#[cfg(test)]
mod tests;

use serde_json::Value;

#[derive(Debug)]
pub enum Filter {
    AnyOf(Vec<Self>),
    AllOf(Vec<Self>),
    Not(Box<Self>),
    Test(Selector, Test),
    /// `any SELECTOR as KEY, VALUE { BODY }`, or the same with `all`. A lone name is a list's item, or a map's key.
    Each {
        all: bool,
        of: Selector,
        names: (String, Option<String>),
        body: Box<Self>,
    },
}

/// A field, and then a path within it.
type Selector = Vec<String>;

#[derive(Debug)]
pub enum Test {
    Equals(String),
    Contains(String),
    /// With the most states that a search may have to follow at once.
    Matches(regex_lite::Regex, usize),
    IsEmpty,
    IsNil,
}

/// The names that enclosing `any` and `all` have given, innermost first.
struct Bound<'a> {
    name: &'a str,
    value: &'a Value,
    outer: Option<&'a Bound<'a>>,
}

/// What one row may cost, since `any` within `any` multiplies.
const MOST_STEPS: usize = 100_000;
/// So much text, or so many states of a search, count as a step.
const STEP_BYTES: usize = 256;

struct Trial<'a> {
    row: &'a Value,
    steps: usize,
}

impl Filter {
    pub fn admits(&self, row: &Value) -> Result<bool, String> {
        let outcome = Trial { row, steps: 0 }.holds(self, None);
        outcome.map_err(|problem| format!("the filter cannot be applied: {problem}"))
    }
}

impl Trial<'_> {
    fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.steps += steps;
        if self.steps > MOST_STEPS { Err(format!("it takes over {MOST_STEPS} steps for one row")) } else { Ok(()) }
    }

    fn holds(&mut self, filter: &Filter, bound: Option<&Bound<'_>>) -> Result<bool, String> {
        self.spend(1)?;
        match filter {
            Filter::AnyOf(parts) => find(true, parts.iter(), |part| self.holds(part, bound)),
            Filter::AllOf(parts) => find(false, parts.iter(), |part| self.holds(part, bound)),
            Filter::Not(inner) => self.holds(inner, bound).map(|holds| !holds),
            Filter::Test(selector, test) => {
                let value = select(self.row, selector, bound)?;
                self.spend(selector.len() / 8 + test.cost(value)).map(|()| test.passes(value))
            }
            Filter::Each { all, of, names: (first, second), body } => {
                let within = select(self.row, of, bound)?;
                let items = within.as_array().into_iter().flatten().enumerate().map(|(at, it)| (Value::from(at), it));
                let members = within.as_object().into_iter().flatten().map(|(key, it)| (Value::from(&**key), it));
                find(!all, items.chain(members), |(key, value)| {
                    self.spend(key.as_str().map_or(0, str::len) / STEP_BYTES)?;
                    let is_item = second.is_none() && within.is_array();
                    let outer = Bound { name: first, value: if is_item { value } else { &key }, outer: bound };
                    let inner = second.as_deref().map(|name| Bound { name, value, outer: Some(&outer) });
                    self.holds(body, Some(inner.as_ref().unwrap_or(&outer)))
                })
            }
        }
    }
}

/// `wanted` if some item gives that, and otherwise its opposite.
fn find<T>(
    wanted: bool,
    items: impl Iterator<Item = T>,
    mut holds: impl FnMut(T) -> Result<bool, String>,
) -> Result<bool, String> {
    for item in items {
        if holds(item)? == wanted {
            return Ok(wanted);
        }
    }
    Ok(!wanted)
}

/// An unknown field is a mistake. What is missing further in, such as a key of a map, is null.
fn select<'v>(row: &'v Value, selector: &Selector, bound: Option<&Bound<'v>>) -> Result<&'v Value, String> {
    let Some((field, path)) = selector.split_first() else { return Ok(row) };
    let named = std::iter::successors(bound, |bound| bound.outer).find(|bound| bound.name == field);
    let start = named.map(|bound| bound.value).or_else(|| row.get(field)).ok_or_else(|| {
        let fields = row.as_object().into_iter().flat_map(|members| members.keys().map(String::as_str));
        format!("there is no field {}; {}", drayman_hcl::quote(field), drayman_hcl::did_you_mean(field, fields))
    })?;
    Ok(path.iter().fold(start, |value, step| match step.parse::<usize>() {
        Ok(at) if value.is_array() => &value[at],
        _ => &value[step],
    }))
}

impl Test {
    /// In steps, beyond the one that any test takes.
    fn cost(&self, value: &Value) -> usize {
        match (self, value) {
            (Self::Contains(_), Value::Array(items)) => items.len(),
            (Self::Contains(_), Value::String(text)) => text.len() / STEP_BYTES,
            (Self::Matches(_, states), Value::String(text)) => text.len() * states / STEP_BYTES,
            _ => 0,
        }
    }

    fn passes(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Equals(text), _) => equals(value, text),
            (Self::Contains(text), Value::Array(items)) => items.iter().any(|item| equals(item, text)),
            (Self::Contains(key), Value::Object(members)) => members.contains_key(key),
            (Self::Contains(part), Value::String(text)) => text.contains(part),
            (Self::Matches(pattern, _), Value::String(text)) => pattern.is_match(text),
            (Self::IsEmpty, Value::Array(items)) => items.is_empty(),
            (Self::IsEmpty, Value::Object(members)) => members.is_empty(),
            (Self::IsEmpty, Value::String(text)) => text.is_empty(),
            (Self::IsEmpty | Self::IsNil, Value::Null) => true,
            _ => false,
        }
    }
}

fn equals(value: &Value, written: &str) -> bool {
    match value {
        Value::String(text) => text == written,
        Value::Bool(flag) => written.to_ascii_lowercase().parse() == Ok(*flag),
        // Times in nanoseconds have more digits than a float holds.
        Value::Number(number) if !number.is_f64() => written.parse().ok() == number.as_i128(),
        Value::Number(number) => written.parse().ok() == number.as_f64(),
        Value::Null | Value::Array(_) | Value::Object(_) => false,
    }
}
