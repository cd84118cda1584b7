//! `filter` and `reverse`. Both need a row's JSON, so they see the whole list, off the state's lock, and cut the page.

use drayman_filter::Filter;
use serde_json::Value;

use crate::{
    http::{Failure, Query},
    page::{PageSize, Seen},
};

#[derive(Debug)]
pub struct Sieve {
    filter: Option<Filter>,
    /// Newest first, from this place on.
    reverse_from: Option<Age>,
    size: usize,
}

/// A row's `CreateIndex`, and its place among rows that share one.
type Age = (u64, String);

impl Sieve {
    /// `None` if the query asks for neither.
    pub fn of(query: &Query) -> Result<Option<Self>, Failure> {
        let resume = |token: &str| {
            let age = token.split_once('.').and_then(|(index, rest)| Some((index.parse().ok()?, rest.to_owned())));
            age.ok_or_else(Failure::foreign_token)
        };
        let newest = || query.reverse_token().map_or(Ok((u64::MAX, String::new())), resume);
        let (filter, reverse_from) = (query.parsed("filter")?, query.flag("reverse")?.then(newest).transpose()?);
        let size = PageSize::asked(query)?;
        Ok((filter.is_some() || reverse_from.is_some()).then_some(Self { filter, reverse_from, size }))
    }

    /// `subject` is what the filter's fields are looked up in.
    pub fn apply<T>(self, seen: Seen<Vec<T>>, subject: impl Fn(&T) -> Value) -> Result<Seen<Vec<T>>, Failure> {
        let (mut tokens, mut kept) = (seen.tokens.into_iter(), Vec::new());
        for row in seen.value {
            let (shown, token) = (subject(&row), tokens.next().unwrap_or_default());
            if self.filter.as_ref().map_or(Ok(true), |filter| filter.admits(&shown)).map_err(Failure::invalid)? {
                kept.push(((shown["CreateIndex"].as_u64().unwrap_or(0), token), row));
            }
            if self.reverse_from.is_none() && kept.len() > self.size {
                break;
            }
        }
        if let Some(first) = &self.reverse_from {
            kept.retain(|(age, _)| age <= first);
            kept.sort_by(|(one, _), (other, _)| other.cmp(one));
        }
        let token = |((index, token), _): &(Age, T)| match self.reverse_from {
            Some(_) => format!("{index}.{token}"),
            None => token.clone(),
        };
        let next_token = kept.get(self.size).map(token);
        let rows = kept.into_iter().take(self.size).map(|(_, row)| row).collect();
        Ok(Seen { next_token, ..Seen::new(rows, [seen.index]) })
    }
}
