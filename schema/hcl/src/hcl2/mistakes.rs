//! Turns the parser's complaint into the mistake that most likely caused it.

use hcl_edit::parser::Error;

use crate::{Place, Report, Source, syntax};

pub(super) fn explain(source: &Source, error: &Error, report: &mut Report<'_>) {
    let (offset, complaint) = (source.letter_at(error.location().offset()).start, error.message());
    if syntax::report_stray_letter(source, offset, report) {
        return;
    }
    let line = source.line_at(offset);
    let (before, after) = source.slice(line).split_at(offset - line.start);
    let whole = Place { start: line.end - source.slice(line).trim_start().len(), end: line.end };
    let here = source.letter_at(offset);
    let quoted_key = |text: &str| {
        let key = text.trim_start().strip_prefix('"').and_then(|rest| rest.split_once('"'));
        key.is_some_and(|(_, rest)| rest.trim_start().starts_with('='))
    };
    let in_interpolation = before.rfind("${").is_some_and(|at| !before[at..].contains('}'));
    let first_quoted_key = if after.is_empty() { source.text()[offset..].trim_start() } else { after };

    let (place, problem, help) = if complaint.contains("nested levels") {
        (here, syntax::too_deep(), None)
    } else if complaint.contains("chained binary operators") {
        (here, "one chain may hold 128 operators at most".to_owned(), Some("compute parts of it in `locals`"))
    } else if let Some(place) = stray_directive(source, error, line.start) {
        let help = "write `%%{` to pass `%{` on, as to curl";
        (place, "`%{` starts a template directive, such as `%{ if ... }`".to_owned(), Some(help))
    } else if complaint.contains("redefined attribute") {
        (whole, "this key is set twice in one block".to_owned(), None)
    } else if complaint.contains("redefined object key") {
        (here, "this key is set twice in one object".to_owned(), Some("delete the earlier one, which Nomad ignores"))
    } else if complaint.contains("escape sequence") {
        (here, "this is not a valid escape".to_owned(), Some(r"write \\ for a backslash"))
    } else if complaint.contains("block body") && quoted_key(first_quoted_key) {
        let at = source.text().len() - source.text()[offset..].trim_start().len();
        let help = "drop the quotes, or assign an object: meta = { \"a.b\" = \"c\" }";
        (source.letter_at(at), "a quoted key in a block is HCL1".to_owned(), Some(help))
    } else if after.starts_with("${") {
        (here, "`${...}` outside quotes is HCL1".to_owned(), Some("put it in double quotes"))
    } else if before.contains("<<") && complaint.ends_with("expected newline") {
        (here, "a heredoc's marker must end its line".to_owned(), Some("delete what follows it, spaces too"))
    } else if before.trim().is_empty() && after.starts_with('{') {
        let help = "in HCL it belongs on the line of its block's name, and JSON takes no comment before it";
        (here, "a line starts with `{`".to_owned(), Some(help))
    } else if in_interpolation {
        let help = "write `$${` to pass `${` on, as to a shell";
        (here, "the text after `${` is not an HCL expression".to_owned(), Some(help))
    } else if after.trim_start().starts_with(',') && !complaint.contains("expression") {
        (here, "a comma between the keys of a block is HCL1".to_owned(), Some("put each key on its own line"))
    } else if let Some(place) = unclosed_string(source, line.end) {
        (place, syntax::unclosed(source.slice(place)), None)
    } else if complaint.contains("heredoc end") {
        (here, "a heredoc is never closed".to_owned(), Some("end it with its marker on a line of its own"))
    } else if complaint.contains("block body") && source.text()[offset..].trim().is_empty() {
        (here, "the file ends inside a block".to_owned(), Some("a `}` is missing"))
    } else if before.contains('{') && (complaint.contains("block body") || complaint.contains("invalid attribute")) {
        let help = "put each key and block on its own line";
        (here, "a block on one line may hold only one key".to_owned(), Some(help))
    } else {
        (here, format!("invalid HCL: {complaint}"), None)
    };
    report.error(place, problem).help = help.map(str::to_owned);
}

/// The first `%{` after `from` that no keyword follows, if the parser gets further without those.
fn stray_directive(source: &Source, error: &Error, from: usize) -> Option<Place> {
    let text = source.text();
    let is_stray = |at: &usize| {
        let rest = text[at + 2..].trim_start_matches('~').trim_start();
        let word = rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap_or_default();
        !text[..*at].ends_with('%') && !matches!(word, "if" | "else" | "endif" | "for" | "endfor")
    };
    let strays: Vec<_> = text[from..].match_indices("%{").map(|(at, _)| from + at).filter(is_stray).collect();
    let first = *strays.first()?;
    let mut mended = text.to_owned();
    strays.iter().for_each(|at| mended.replace_range(*at..at + 2, "__"));
    let unmoved = |next: Error| next.location().offset() == error.location().offset();
    (!hcl_edit::parser::parse_body(&mended).is_err_and(unmoved)).then(|| (first..first + 2).into())
}

/// The parser lets a string run over lines, so it complains at the next quote. This finds where the string began.
fn unclosed_string(source: &Source, until: usize) -> Option<Place> {
    let (mut start, mut heredoc) = (0, None);
    for line in source.text()[..until].split_inclusive('\n') {
        let here = start;
        start += line.len();
        if let Some(marker) = heredoc {
            heredoc = (line.trim() != marker).then_some(marker);
            continue;
        }
        let (mut opened, mut escaped) = (None, false);
        for (at, letter) in line.char_indices() {
            let rest = &line[at..];
            match (opened, letter) {
                (None, '"') => opened = Some(at),
                (Some(_), '"') if !escaped => opened = None,
                (None, '/') if rest.starts_with("/*") => return None,
                (None, '#' | '/') if letter == '#' || rest.starts_with("//") => break,
                (None, '<') if rest.starts_with("<<") => {
                    heredoc = Some(rest.trim_start_matches(['<', '-']).trim());
                    break;
                }
                _ => {}
            }
            escaped = letter == '\\' && !escaped;
        }
        if let Some(at) = opened {
            return Some((here + at..start).into());
        }
    }
    None
}
