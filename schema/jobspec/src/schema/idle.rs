use serde_json::Value;

/// The values with which a field that is not implemented asks for nothing.
#[derive(Clone, Copy)]
pub(crate) enum Idle {
    /// Null, false, zero, or empty text or list. Any object counts as a request: `parameterized {}` is one.
    Unset,
    /// Also an object whose members are all unset, and these values, which Nomad fills in by itself.
    Or(&'static [&'static str]),
}

fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(_) => false,
    }
}

fn without_unset(value: &Value) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    members
        .iter()
        .filter(|(_, value)| !is_unset(value))
        .map(|(key, value)| (key.to_lowercase(), value.clone()))
        .collect()
}

impl Idle {
    /// Also an object whose members are all unset.
    pub const EMPTY: Self = Self::Or(&[]);

    pub fn covers(self, value: &Value) -> bool {
        let Self::Or(defaults) = self else { return is_unset(value) };
        let asked = without_unset(value);
        // Nomad fills in every member. With nulls beside it, even a default value was written by somebody.
        let filled = value.as_object().is_none_or(|members| !members.values().any(Value::is_null));
        let is_default =
            |default: &&str| serde_json::from_str(default).is_ok_and(|default| without_unset(&default) == asked);
        is_unset(value)
            || asked.as_object().is_some_and(|asked| asked.is_empty())
            || (filled && defaults.iter().any(is_default))
    }
}
