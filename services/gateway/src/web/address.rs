//! Addresses of pages.

use std::{collections::BTreeMap, fmt};

use axum::response::{IntoResponse, Redirect};
use drayman_story::Subject;
use maud::{Markup, Render, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::http::{Outcome, Query};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');
const PARAMETERS: &str = "at q status page task stream namespace node job alloc type before span to";

#[derive(Debug, Clone)]
pub struct Address {
    path: String,
    parameters: BTreeMap<&'static str, String>,
}

pub fn escape(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

impl Address {
    /// `path` is escaped already.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), parameters: BTreeMap::new() }
    }

    pub fn of(subject: &Subject) -> Self {
        Self::new(match subject {
            Subject::Node(id) => format!("/ui/nodes/{id}"),
            Subject::Job(key) => format!("/ui/jobs/{}@{}", escape(&key.id), escape(&key.namespace)),
            Subject::Alloc(id) => format!("/ui/allocations/{id}"),
        })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub fn with_query(&self, query: &Query) -> Self {
        PARAMETERS.split(' ').fold(self.clone(), |address, name| address.maybe(name, query.text(name)))
    }

    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut address = self.clone();
        address.parameters.insert(name, value.to_string());
        address
    }

    pub fn without(&self, name: &str) -> Self {
        let mut address = self.clone();
        address.parameters.remove(name);
        address
    }

    pub fn maybe(&self, name: &'static str, value: Option<impl ToString>) -> Self {
        value.map_or_else(|| self.without(name), |value| self.with(name, value))
    }

    /// What a form must carry along, since submitting it replaces the whole query.
    pub fn hidden_fields(&self, except: &[&str]) -> Markup {
        let kept = self.parameters.iter().filter(|(name, _)| !except.contains(name));
        html! { span hidden { @for (name, value) in kept { input type="hidden" name=(name) value=(value); } } }
    }

    pub fn redirect(&self) -> Outcome {
        Ok(Redirect::temporary(&self.to_string()).into_response())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.path)?;
        self.parameters.iter().enumerate().try_for_each(|(position, (name, value))| {
            write!(out, "{}{name}={}", if position == 0 { '?' } else { '&' }, escape(value))
        })
    }
}

impl Render for Address {
    fn render_to(&self, buffer: &mut String) {
        self.to_string().render_to(buffer);
    }
}
