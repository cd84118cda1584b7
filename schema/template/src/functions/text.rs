//! Strings. Whatever can multiply its input checks the size before it allocates.

use gotmpl::{Template, Value};
use regex_lite::Regex;

use super::{ANY, Answer, Args, Function, list, map, shown, string};
use crate::{
    MAX_BYTES,
    meter::{Bounded, ENTRY_BYTES, too_large},
    session::{Session, describe},
};

/// Of the template that passes them on, for each argument.
const ARGUMENT_BYTES: usize = 2048;
/// A search keeps all of a pattern's groups for each of its states.
const MAX_GROUPS: usize = 64;
const MAX_PATTERN_BYTES: usize = 16 * 1024;

pub const OF_GO: &[Function] = &[
    ("print", 0..=ANY, |it, args| built_in(it, "print", args, 0)),
    ("println", 0..=ANY, |it, args| built_in(it, "println", args, 0)),
    ("printf", 1..=ANY, printf),
    ("html", 0..=ANY, |it, args| escape(it, "html", args)),
    ("js", 0..=ANY, |it, args| escape(it, "js", args)),
    ("urlquery", 0..=ANY, |it, args| escape(it, "urlquery", args)),
];

pub const ALL: &[Function] = &[
    ("toLower", 1..=1, |_, args| Ok(string(args.text(0)?.to_lowercase()))),
    ("toUpper", 1..=1, |_, args| Ok(string(args.text(0)?.to_uppercase()))),
    ("toTitle", 1..=1, |_, args| Ok(title(args.text(0)?))),
    ("trim", 1..=1, |_, args| Ok(string(args.text(0)?.trim()))),
    ("trimSpace", 1..=1, |_, args| Ok(string(args.text(0)?.trim()))),
    ("trimPrefix", 2..=2, |_, args| trim_prefix(args)),
    ("trimSuffix", 2..=2, |_, args| trim_suffix(args)),
    ("split", 2..=2, |it, args| match args.text(1)?.trim() {
        "" => Ok(list([])),
        text => split(it, args.text(0)?, text),
    }),
    ("splitToMap", 3..=3, |it, args| {
        let (pairs, sign) = (args.text(2)?.trim().split(args.text(0)?), args.text(1)?);
        it.reserve(pairs.clone().count() * 2 * ENTRY_BYTES)?;
        Ok(map(pairs.filter_map(|pair| pair.split_once(sign)).map(|(key, value)| (key, string(value)))))
    }),
    ("join", 2..=2, |_, args| join(args)),
    ("replaceAll", 3..=3, |_, args| replace(args)),
    ("indent", 2..=2, |_, args| indent(args, false).map(string)),
    ("regexMatch", 2..=2, |_, args| matches(args)),
    ("regexReplaceAll", 3..=3, |it, args| replace_matches(it, args.text(0)?, args.text(1)?, args.text(2)?)),
];

/// The engine's own function, which can only be reached through a template. Calling it from here has it metered.
fn built_in(session: &Session, name: &str, args: Args<'_>, result_bytes: usize) -> Answer {
    // It is copied twice on its way out.
    session.reserve(result_bytes.saturating_mul(3).saturating_add(args.0.len() * ARGUMENT_BYTES))?;
    let arguments: String = (0..args.0.len()).map(|place| format!(" (index . {place})")).collect();
    let template = Template::new("").parse(&format!("{{{{{name}{arguments}}}}}")).map_err(describe)?;
    template.execute_to_string(&list(args.0.iter().cloned())).map(string).map_err(describe)
}

fn escape(session: &Session, name: &str, args: Args<'_>) -> Answer {
    let bytes =
        |value| shown(value).bytes().map(|byte| if byte.is_ascii_alphanumeric() { 1 } else { 6 }).sum::<usize>();
    built_in(session, name, args, args.0.iter().map(bytes).sum())
}

/// A verb may pad to 64 KiB or spell a byte with five, and with an index many may print the same argument.
pub(super) fn printf(session: &Session, args: Args<'_>) -> Answer {
    let (format, lengths) = (args.text(0)?, args.0.iter().skip(1).map(|value| shown(value).len()));
    let (mut padding, mut growth, mut verbs) = (0, 1, 0);
    for verb in format.split('%').skip(1) {
        let (flags, letter) = verb.split_at(verb.find(char::is_alphabetic).unwrap_or(verb.len()));
        let widths = flags.split(|it: char| !it.is_ascii_digit()).filter(|digits| !digits.is_empty());
        let widths = widths.take(4).map(|digits| usize::from(digits.parse().unwrap_or(u16::MAX))).sum::<usize>();
        padding += 80 + if flags.contains('*') { 2 << 16 } else { widths };
        growth = if letter.starts_with(['s', 'd', 'v']) && !flags.contains('#') { growth } else { 5 };
        verbs += 1;
    }
    let is_indexed =
        format.split('%').skip(1).any(|verb| verb.split(char::is_alphabetic).next().is_some_and(|it| it.contains('[')));
    let printed =
        if is_indexed { lengths.max().unwrap_or(0).saturating_mul(verbs + args.0.len()) } else { lengths.sum() };
    built_in(session, "printf", args, printed.saturating_mul(growth).saturating_add(format.len() + padding))
}

pub(super) fn title(text: &str) -> Value {
    let words = text.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let letters = words.flat_map(|word| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)));
    string(letters.collect::<String>())
}

pub(super) fn trim_prefix(args: Args<'_>) -> Answer {
    let text = args.text(1)?;
    Ok(string(text.strip_prefix(args.text(0)?).unwrap_or(text)))
}

pub(super) fn trim_suffix(args: Args<'_>) -> Answer {
    let text = args.text(1)?;
    Ok(string(text.strip_suffix(args.text(0)?).unwrap_or(text)))
}

pub(super) fn split(session: &Session, separator: &str, text: &str) -> Answer {
    pieces(session, text.split(separator).filter(|part| !separator.is_empty() || !part.is_empty()))
}

/// Each may take a search.
pub(super) fn pieces<'t>(session: &Session, pieces: impl Iterator<Item = &'t str>) -> Answer {
    let mut found = Vec::new();
    for piece in pieces {
        session.check_time()?;
        session.reserve(found.len() * ENTRY_BYTES)?;
        found.push(string(piece));
    }
    Ok(list(found))
}

pub(super) fn join(args: Args<'_>) -> Answer {
    let (separator, mut joined) = (args.text(0)?, Bounded::default());
    for (place, item) in args.list(1)?.iter().enumerate() {
        joined.push(if place > 0 { separator } else { "" })?;
        joined.push(&shown(item))?;
    }
    Ok(string(joined.0))
}

pub(super) fn replace(args: Args<'_>) -> Answer {
    let (old, new, text) = (args.text(0)?, args.text(1)?, args.text(2)?);
    if text.matches(old).count().saturating_mul(new.len()) > MAX_BYTES {
        return Err(too_large());
    }
    Ok(string(text.replace(old, new)))
}

pub(super) fn repeat(text: &str, times: usize) -> Result<String, String> {
    if text.len().saturating_mul(times) > MAX_BYTES { Err(too_large()) } else { Ok(text.repeat(times)) }
}

pub(super) fn indent(args: Args<'_>, empty_lines_too: bool) -> Result<String, String> {
    let (margin, mut indented) = (repeat(" ", args.count(0)?)?, Bounded::default());
    for (place, line) in args.text(1)?.split('\n').enumerate() {
        indented.push(if place > 0 { "\n" } else { "" })?;
        indented.push(if line.is_empty() && !empty_lines_too { "" } else { &margin })?;
        indented.push(line)?;
    }
    Ok(indented.0)
}

pub(super) fn regex(pattern: &str, text: &str) -> Result<Regex, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("the pattern is longer than {} KiB", MAX_PATTERN_BYTES >> 10));
    }
    // Matching takes time in proportion to both.
    if pattern.len().saturating_mul(text.len()) > 64 * MAX_BYTES {
        return Err("the pattern and the text are too long together".to_owned());
    }
    let built = regex_lite::RegexBuilder::new(pattern).size_limit(1 << 18).build();
    let built = built.map_err(|error| format!("the pattern is invalid: {error}"))?;
    if built.captures_len() > MAX_GROUPS + 1 {
        Err(format!("the pattern has over {MAX_GROUPS} groups"))
    } else {
        Ok(built)
    }
}

pub(super) fn matches(args: Args<'_>) -> Answer {
    Ok(Value::Bool(regex(args.text(0)?, args.text(1)?)?.is_match(args.text(1)?)))
}

pub(super) fn replace_matches(session: &Session, pattern: &str, replacement: &str, text: &str) -> Answer {
    let (mut replaced, mut end, references) = (String::new(), 0, replacement.matches('$').count());
    for groups in regex(pattern, text)?.captures_iter(text) {
        // The search for each match may read all the rest.
        session.check_time()?;
        let Some(whole) = groups.get(0) else { continue };
        if replaced.len().saturating_add(references.saturating_mul(whole.len())) > 2 * MAX_BYTES {
            return Err(too_large());
        }
        replaced.push_str(&text[end..whole.start()]);
        groups.expand(replacement, &mut replaced);
        end = whole.end();
    }
    Ok(string(replaced + &text[end..]))
}
