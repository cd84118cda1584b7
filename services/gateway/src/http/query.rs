//! Query parameters. One that its route does not list is refused, so none is ever ignored.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use axum::{extract, http::Uri};
use drayman_events::Namespace;
use drayman_hcl::{nearest, quote};

use super::Failure;

/// Clients add these to every request.
const EVERYWHERE: &str = "region namespace stale pretty";

const REVERSE_TOKEN: &str = "next_token in reverse";

#[derive(Debug, Clone)]
pub struct Query(BTreeMap<String, String>, Vec<(String, String)>);

impl Query {
    /// `accepted` holds names between spaces. `name=value` accepts only that value, which asks for nothing.
    /// `name...` may be given many times.
    pub fn parse(uri: &Uri, accepted: &[&str]) -> Result<Self, Failure> {
        let pairs = extract::Query::<Vec<(String, String)>>::try_from_uri(uri);
        Self::of(pairs.map_err(|error| Failure::invalid(error.body_text()))?.0, accepted)
    }

    /// Of all that [`Self::parse`] takes, given `accepted`.
    pub fn names<'a>(accepted: &'a [&'a str]) -> impl Iterator<Item = &'a str> {
        let rules = accepted.iter().chain([&EVERYWHERE]).flat_map(|names| names.split_whitespace());
        rules.filter_map(|rule| rule.split(['=', '.']).next())
    }

    pub fn of(pairs: Vec<(String, String)>, accepted: &[&str]) -> Result<Self, Failure> {
        let rules = accepted.iter().chain([&EVERYWHERE]).flat_map(|names| names.split_whitespace());
        let repeatable: Vec<_> = rules.clone().filter_map(|rule| rule.strip_suffix("...")).collect();
        let rules = rules.map(|rule| rule.trim_end_matches("..."));
        let rules: BTreeMap<_, _> =
            rules.map(|rule| rule.split_once('=').map_or((rule, None), |(name, only)| (name, Some(only)))).collect();
        let (mut values, mut repeated) = (BTreeMap::new(), Vec::new());
        for (name, value) in pairs {
            let problem = match rules.get(name.as_str()) {
                None => match nearest(&name, rules.keys().copied()) {
                    Some(known) => format!("is not known here; did you mean {known:?}?"),
                    None => "is not supported here".to_owned(),
                },
                Some(Some(only)) if !value.is_empty() && !value.eq_ignore_ascii_case(only) => {
                    format!("is not supported with the value {}", quote(&value))
                }
                Some(_) if repeatable.contains(&name.as_str()) => {
                    repeated.push((name, value));
                    continue;
                }
                Some(_) if values.get(&name).is_some_and(|earlier| *earlier != value) => "is given twice".to_owned(),
                Some(_) => {
                    values.insert(name, value);
                    continue;
                }
            };
            return Err(Failure::invalid(format!("the query parameter {} {problem}", quote(&name))));
        }
        let mut query = Self(values, repeated);
        // It names a place in another order than that of the handlers, which must not see it.
        if query.flag("reverse")?
            && let Some(token) = query.0.remove("next_token")
        {
            query.0.insert(REVERSE_TOKEN.to_owned(), token);
        }
        Ok(query)
    }

    /// An empty value counts as none.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The values of a parameter that may repeat, less the empty ones.
    pub fn each(&self, name: &str) -> impl Iterator<Item = &str> {
        self.1.iter().filter(move |(given, value)| given == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Failure> {
        let value = self.text(name).map(str::parse).transpose();
        value.map_err(|error| Failure::invalid(format!("the query parameter {name:?} is invalid: {error}")))
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Failure> {
        self.parsed(name)?.ok_or_else(|| Failure::invalid(format!("the query parameter {name:?} is required")))
    }

    pub fn flag(&self, name: &str) -> Result<bool, Failure> {
        self.flag_or(name, false)
    }

    pub fn flag_or(&self, name: &str, default: bool) -> Result<bool, Failure> {
        match self.0.get(name).map(|value| value.to_ascii_lowercase()).as_deref() {
            None => Ok(default),
            Some("true" | "t" | "1") => Ok(true),
            Some("false" | "f" | "0") => Ok(false),
            Some(_) => Err(Failure::invalid(format!("the query parameter {name:?} must be true or false"))),
        }
    }

    pub fn reverse_token(&self) -> Option<&str> {
        self.text(REVERSE_TOKEN)
    }

    pub fn pretty(&self) -> bool {
        self.0.get("pretty").is_some_and(|value| !matches!(value.as_str(), "false" | "0"))
    }

    /// `None` stands for all of them.
    pub fn namespace(&self) -> Option<Namespace> {
        match self.text("namespace") {
            None => Some(Namespace::default()),
            Some("*") => None,
            Some(name) => Some(name.into()),
        }
    }
}
