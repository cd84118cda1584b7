//! Results with their index, and pages of lists.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

use drayman_events::Index;

use crate::{
    http::{Failure, Query},
    sieve::Sieve,
};

/// A result, and the last event that may have changed it.
#[derive(Debug)]
pub struct Seen<T> {
    pub value: T,
    pub index: Index,
    /// Where the next page starts, if there is one.
    pub next_token: Option<String>,
    /// For a [`Sieve`], the token of a page that starts at each row.
    pub tokens: Vec<String>,
}

impl<T> Seen<T> {
    /// The index is never zero, which to a client means "do not block".
    pub fn new(value: T, changes: impl IntoIterator<Item = Index>) -> Self {
        Self { value, index: changes.into_iter().fold(Index(1), Index::max), next_token: None, tokens: Vec::new() }
    }

    /// Counts further changes, such as that of a table whose rows can be deleted.
    pub fn changed_at(self, changes: impl IntoIterator<Item = Index>) -> Self {
        Self { index: changes.into_iter().fold(self.index, Index::max), ..self }
    }
}

impl<T> Seen<Vec<T>> {
    pub fn rows(rows: impl Iterator<Item = T>, modified: impl Fn(&T) -> Index) -> Self {
        let rows: Vec<_> = rows.collect();
        let last = rows.iter().map(modified).max();
        Self::new(rows, last)
    }
}

impl<T> Seen<Option<T>> {
    pub fn row(row: Option<T>, modified: impl FnOnce(&T) -> Index) -> Self {
        let last = row.as_ref().map(modified);
        Self::new(row, last)
    }
}

/// `None` leaves the cut to a [`Sieve`].
#[derive(Debug, Clone, Copy)]
pub struct PageSize(Option<usize>);

impl PageSize {
    pub fn of(query: &Query) -> Result<Self, Failure> {
        Ok(Self(Sieve::of(query)?.is_none().then_some(Self::asked(query)?)))
    }

    pub fn asked(query: &Query) -> Result<usize, Failure> {
        Ok(query.parsed("per_page")?.filter(|size| *size > 0).unwrap_or(usize::MAX))
    }

    /// Takes the first page of the rows that `show` keeps. Each comes with its last change, which counts even if the
    /// row is not shown: that change may be what took it off the list.
    pub fn take<R, T>(
        self,
        rows: impl Iterator<Item = R>,
        show: impl Fn(&R) -> (Index, Option<T>),
        token: impl Fn(&R) -> String,
    ) -> Seen<Vec<T>> {
        let mut page = Seen::new(Vec::new(), []);
        for row in rows {
            let (modified, shown) = show(&row);
            page.index = page.index.max(modified);
            if shown.is_some() && Some(page.value.len()) == self.0 {
                page.next_token = Some(token(&row));
                break;
            }
            page.tokens.extend((shown.is_some() && self.0.is_none()).then(|| token(&row)));
            page.value.extend(shown);
        }
        page
    }
}

/// The IDs that `prefix` and `next_token` leave, if any.
pub fn id_range<K: Ord + Copy + FromStr<Err: Display>>(
    query: &Query,
    starting_with: fn(&str) -> Option<RangeInclusive<K>>,
) -> Result<Option<RangeInclusive<K>>, Failure> {
    let resume: Option<K> = query.parsed("next_token")?;
    let matching = starting_with(query.text("prefix").unwrap_or_default()).map(RangeInclusive::into_inner);
    let left = matching.map(|(first, last)| resume.map_or(first, |resume| resume.max(first))..=last);
    Ok(left.filter(|range| !range.is_empty()))
}
