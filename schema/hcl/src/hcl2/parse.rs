//! Parsing. Where `hcl-edit` is stricter than Nomad, it gets a copy of the text with single bytes changed, so that
//! every place still points into the source.

use hcl_edit::{parser::parse_body, structure::Body};

use super::mistakes;
use crate::{Report, Source};

/// Each costs one more pass over the file.
const MOST_JOINED_LINES: usize = 32;

pub(super) fn body(source: &Source, report: &mut Report<'_>) -> Option<Body> {
    let mut text = without_false_heredoc_ends(source.text());
    let mut joined = 0;
    loop {
        let error = match parse_body(&text) {
            Ok(body) => return Some(body),
            Err(error) => error,
        };
        match break_in_operation(&text, error.location().offset()).filter(|_| joined < MOST_JOINED_LINES) {
            Some(at) => text.replace_range(at..=at, " "),
            None => {
                mistakes::explain(source, &error, report);
                return None;
            }
        }
        joined += 1;
    }
}

/// The parser would end `<<PORT` at the line `PORT=80`. A heredoc's text is taken from the source, not from the copy.
fn without_false_heredoc_ends(source: &str) -> String {
    let is_word =
        |word: &&str| word.starts_with(|first: char| first.is_ascii_alphabetic()) && !word.contains([' ', '"']);
    let (mut text, mut open, mut false_ends, mut start) = (source.to_owned(), None, Vec::new(), 0);
    for line in source.split_inclusive('\n') {
        match open {
            None if line.trim_start().starts_with(['#', '/']) => {}
            None => {
                open = line.trim_end().rsplit_once("<<").map(|(_, end)| end.trim_start_matches('-')).filter(is_word)
            }
            Some(marker) if line.trim() == marker => {
                false_ends.drain(..).for_each(|at| text.replace_range(at..=at, "."));
                open = None;
            }
            Some(marker) if line.trim_start().starts_with(marker) => {
                false_ends.push(start + line.len() - line.trim_start().len());
            }
            Some(_) => {}
        }
        start += line.len();
    }
    text
}

/// The line break at an error, if it only interrupts an operation in a `for` or a `%{ if }`, where the parser allows none.
fn break_in_operation(text: &str, error: usize) -> Option<usize> {
    let (before, after) = text.split_at(text.floor_char_boundary(error));
    let (before, after) = (before.trim_end(), after.trim_start());
    let gap = text[before.len()..text.len() - after.len()].find('\n')?;
    let last_line = before.rsplit('\n').next()?;
    let is_comment = last_line.split('"').step_by(2).any(|code| code.contains('#') || code.contains("//"));
    let operators = ["?", ":", "&&", "||", "==", "!=", "+", "-", "*", "<", ">", "."];
    let goes_on = operators.iter().any(|operator| before.ends_with(operator) || after.starts_with(operator));
    let is_inside = before
        .rsplit('\n')
        .take(20)
        .any(|line| line.contains("%{") || (line.contains("for ") && line.contains(" in ")));
    (goes_on && is_inside && !is_comment).then_some(before.len() + gap)
}
