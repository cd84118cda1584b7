//! Filters and pages of long lists.

use std::num::NonZeroUsize;

use drayman_hcl::quote;
use drayman_story::counted;
use maud::{Markup, html};

use crate::{http::Failure, web::visit::Visit};

pub const PER_PAGE: usize = 50;

#[derive(Debug)]
pub struct Filter {
    words: Vec<String>,
    status: Option<&'static str>,
    statuses: &'static [&'static str],
}

impl Filter {
    pub fn new(visit: &Visit, statuses: &'static [&'static str]) -> Result<Self, Failure> {
        let known = |asked: &str| {
            let unknown =
                || Failure::invalid(format!("The status {} is none of {}.", quote(asked), statuses.join(", ")));
            statuses.iter().copied().find(|status| *status == asked).ok_or_else(unknown)
        };
        let words = visit.address.get("q").unwrap_or_default().split_whitespace().map(str::to_lowercase).collect();
        Ok(Self { words, status: visit.address.get("status").map(known).transpose()?, statuses })
    }

    pub fn allows(&self, status: &str) -> bool {
        self.status.is_none_or(|wanted| wanted == status)
    }

    /// Whether the row's text holds every word.
    pub fn finds(&self, text: impl FnOnce() -> String) -> bool {
        self.words.is_empty() || {
            let text = text().to_lowercase();
            self.words.iter().all(|word| text.contains(word))
        }
    }

    pub fn form(&self, visit: &Visit, hint: &str) -> Markup {
        let fields = html! {
            label { "Filter" input #filter type="search" name="q" value=[visit.address.get("q")] placeholder=(hint); }
            @if !self.statuses.is_empty() { (choice("Status", "status", self.statuses, self.status)) }
        };
        form(visit, &["q", "status", "page"], fields)
    }
}

/// It keeps the rest of the address, but for `replaced`.
pub fn form(visit: &Visit, replaced: &[&str], fields: Markup) -> Markup {
    html! {
        form.filter action=(visit.address.path()) data-key="filter" {
            (fields) button { "Apply" } (visit.address.hidden_fields(replaced))
        }
    }
}

pub fn choice(label: &str, name: &str, options: &[&str], chosen: Option<&str>) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                option value="" { "any" }
                @for option in options { option selected[chosen == Some(option)] { (option) } }
            }
        }
    }
}

/// The rows of the page that the address asks for, or of the last, and the links to its neighbours.
pub async fn page<T: Send + 'static>(
    visit: &Visit,
    mut rows: Vec<T>,
    noun: &str,
    order: fn(&T, &T) -> std::cmp::Ordering,
) -> Result<(Vec<T>, Markup), Failure> {
    let (total, asked) = (rows.len(), visit.call.query.parsed::<NonZeroUsize>("page")?);
    let pages = total.div_ceil(PER_PAGE).max(1);
    let number = asked.map_or(1, NonZeroUsize::get).min(pages);
    let cut = move || {
        rows.sort_unstable_by(order);
        rows.into_iter().skip((number - 1) * PER_PAGE).take(PER_PAGE).collect()
    };
    let rows = tokio::task::spawn_blocking(cut).await?;
    let pager = html! {
        nav.pager aria-label="Pages" data-key="pager" {
            span { (counted(total, noun)) @if pages > 1 { ", page " (number) " of " (pages) } }
            @if number > 1 { a.button rel="prev" href=(visit.address.with("page", number - 1)) { "Previous" } }
            @if number < pages { a.button rel="next" href=(visit.address.with("page", number + 1)) { "Next" } }
        }
    };
    Ok((rows, pager))
}
