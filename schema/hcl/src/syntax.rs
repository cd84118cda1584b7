//! Causes of syntax errors that any of the three syntaxes can have.

use crate::{MAX_DEPTH, Place, Report, Source};

/// `string` is the source from the opening quote on.
pub(crate) fn unclosed(string: &str) -> String {
    let is_curly = string.lines().next().is_some_and(|line| line.contains(['“', '”']));
    let cause = if is_curly { ": a curly quote does not close it, so write a straight one" } else { "" };
    format!("this string is not closed on its line{cause}")
}

pub(crate) fn too_deep() -> String {
    format!("the nesting is more than {MAX_DEPTH} levels deep")
}

/// Reports the parser's complaint, unless a stray character explains it better.
pub(crate) fn report(source: &Source, offset: usize, complaint: &str, report: &mut Report<'_>) {
    if !report_stray_letter(source, offset, report) {
        report.error(source.letter_at(offset), complaint);
    }
}

/// Looks for what word processors and web pages put into text, at the error or just after it.
pub(crate) fn report_stray_letter(source: &Source, offset: usize, report: &mut Report<'_>) -> bool {
    let start = source.letter_at(offset).start;
    let rest = source.slice(Place { start, end: source.line_at(start).end });
    let at = start + rest.len() - rest.trim_start_matches([' ', '\t']).len();
    let (problem, help) = match source.text()[at..].chars().next() {
        Some('“' | '”' | '„' | '‘' | '’') => ("this is a curly quote", "write straight double quotes: \""),
        Some('\'') => ("single quotes do not make a string", "write double quotes: \""),
        Some('\u{a0}' | '\u{202f}') => ("this is a no-break space", "replace it with a plain space"),
        Some('\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}') => {
            ("there is an invisible character here", "delete it")
        }
        _ => return false,
    };
    report.error(source.letter_at(at), problem).help(help);
    true
}
