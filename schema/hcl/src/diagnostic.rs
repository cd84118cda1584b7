//! Findings as plain data, and their two renderings.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::wording::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    /// How to put it right, such as the nearest valid name.
    pub help: Option<String>,
    /// What the input asks for and does not get, such as a feature. `None` for a plain mistake.
    pub needs: Option<String>,
    /// `None` if the input was no file, or the finding is about all of it.
    pub location: Option<Location>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    /// The offending text, up to the end of its first line.
    pub text: String,
    /// What stands before and after `text` on its line, shortened if long.
    pub before: String,
    pub after: String,
}

/// Findings in the order of their files and lines. `Display` shows each with its source line.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Diagnostics(pub(crate) Vec<Diagnostic>);

impl Diagnostics {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.iter()
    }

    pub fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    /// One line for each finding.
    pub fn messages(&self) -> Vec<String> {
        self.iter().map(Diagnostic::one_line).collect()
    }
}

impl Diagnostic {
    /// Adds advice on how to put it right.
    pub fn help(&mut self, help: impl Into<String>) {
        self.help = Some(help.into());
    }

    fn one_line(&self) -> String {
        let at = self.location.as_ref().map(|at| format!("{}:{}:{}: ", at.file, at.line, at.column));
        let help = self.help.as_ref().map(|help| format!("; {help}"));
        printable(&format!("{}{}{}", at.unwrap_or_default(), self.message, help.unwrap_or_default()))
    }

    fn render(&self) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let mut group = Group::with_title(level.primary_title(printable(&self.message)));
        if let Some(at) = &self.location {
            let [file, before, text, after] = [&at.file, &at.before, &at.text, &at.after].map(|part| printable(part));
            let mark = AnnotationKind::Primary.span(before.len()..before.len() + text.len());
            let snippet = Snippet::source(format!("{before}{text}{after}\n")).line_start(at.line).annotation(mark);
            // A snippet works out its own column, which is wrong once the line is shortened or escaped.
            group = if before.chars().count() + 1 == at.column {
                group.element(snippet.path(file))
            } else {
                group.element(Origin::path(file).line(at.line).char_column(at.column)).element(snippet)
            };
        }
        let help = self.help.as_deref().map(|help| Level::HELP.message(printable(help)));
        Renderer::plain().render(&[group.elements(help)])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.iter().map(Diagnostic::render).collect::<Vec<_>>().join("\n\n"))
    }
}

impl std::error::Error for Diagnostics {}
