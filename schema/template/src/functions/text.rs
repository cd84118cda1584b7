//! Strings. Whatever can multiply its input checks the size before it allocates.

use gotmpl::{Template, Value};
use regex_lite::Regex;

use super::{ANY, Answer, Args, Function, list, map, shown, string, strings};
use crate::{
    MAX_BYTES,
    session::{Bounded, Session, describe, too_large},
};

pub const ALL: &[Function] = &[
    ("print", 0..=ANY, |_, args| built_in("print", args)),
    ("println", 0..=ANY, |_, args| built_in("println", args)),
    ("printf", 1..=ANY, |_, args| check_format(args).and_then(|()| built_in("printf", args))),
    ("html", 0..=ANY, |_, args| built_in("html", args)),
    ("js", 0..=ANY, |_, args| built_in("js", args)),
    ("urlquery", 0..=ANY, |_, args| built_in("urlquery", args)),
    ("toLower", 1..=1, |_, args| Ok(string(args.text(0)?.to_lowercase()))),
    ("toUpper", 1..=1, |_, args| Ok(string(args.text(0)?.to_uppercase()))),
    ("toTitle", 1..=1, |_, args| Ok(title(args.text(0)?))),
    ("trim", 1..=1, |_, args| Ok(string(args.text(0)?.trim()))),
    ("trimSpace", 1..=1, |_, args| Ok(string(args.text(0)?.trim()))),
    ("trimPrefix", 2..=2, |_, args| trim_prefix(args)),
    ("trimSuffix", 2..=2, |_, args| trim_suffix(args)),
    ("split", 2..=2, |_, args| match args.text(1)?.trim() {
        "" => Ok(list([])),
        text => split(args.text(0)?, text),
    }),
    ("splitToMap", 3..=3, |_, args| {
        let (pairs, sign) = (args.text(2)?.trim().split(args.text(0)?), args.text(1)?);
        Ok(map(pairs.filter_map(|pair| pair.split_once(sign)).map(|(key, value)| (key, string(value)))))
    }),
    ("join", 2..=2, |_, args| join(args)),
    ("replaceAll", 3..=3, |_, args| replace(args)),
    ("indent", 2..=2, |_, args| indent(args, false).map(string)),
    ("regexMatch", 2..=2, |_, args| matches(args)),
    ("regexReplaceAll", 3..=3, |it, args| replace_matches(it, args.text(0)?, args.text(1)?, args.text(2)?)),
];

/// The engine's own function, which can only be reached through a template. Calling it from here has it metered.
fn built_in(name: &str, args: Args<'_>) -> Answer {
    let arguments: String = (0..args.0.len()).map(|place| format!(" (index . {place})")).collect();
    let template = Template::new("").parse(&format!("{{{{{name}{arguments}}}}}")).map_err(describe)?;
    template.execute_to_string(&list(args.0.iter().cloned())).map(string).map_err(describe)
}

/// A verb may pad to 64 KiB, and with an index many may print the same argument.
fn check_format(args: Args<'_>) -> Result<(), String> {
    let verbs = || args.text(0).unwrap_or_default().split('%').skip(1);
    let padded = verbs().filter(|verb| !verb.starts_with(char::is_alphabetic) && !verb.is_empty()).count();
    let longest = match verbs().any(|verb| verb.contains('[')) {
        true => args.0.iter().skip(1).map(|value| shown(value).len()).max().unwrap_or(0),
        false => 0,
    };
    if padded.saturating_mul(longest.max(1 << 16)) > 16 * MAX_BYTES { Err(too_large()) } else { Ok(()) }
}

pub(super) fn title(text: &str) -> Value {
    let words = text.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let capital = |word: &str| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)).collect();
    string(words.map(capital).collect::<Vec<String>>().concat())
}

pub(super) fn trim_prefix(args: Args<'_>) -> Answer {
    let text = args.text(1)?;
    Ok(string(text.strip_prefix(args.text(0)?).unwrap_or(text)))
}

pub(super) fn trim_suffix(args: Args<'_>) -> Answer {
    let text = args.text(1)?;
    Ok(string(text.strip_suffix(args.text(0)?).unwrap_or(text)))
}

pub(super) fn split(separator: &str, text: &str) -> Answer {
    let parts = || text.split(separator).filter(|part| !separator.is_empty() || !part.is_empty());
    if parts().count() > MAX_BYTES / 16 { Err(too_large()) } else { Ok(strings(parts())) }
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
    // Matching takes time in proportion to both.
    if pattern.len().saturating_mul(text.len()) > 64 * MAX_BYTES {
        return Err("the pattern and the text are too long together".to_owned());
    }
    let built = regex_lite::RegexBuilder::new(pattern).size_limit(1 << 18).build();
    built.map_err(|error| format!("the pattern is invalid: {error}"))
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
        if replaced.len().saturating_add(references.saturating_mul(whole.len())) > 4 * MAX_BYTES {
            return Err(too_large());
        }
        replaced.push_str(&text[end..whole.start()]);
        groups.expand(replacement, &mut replaced);
        end = whole.end();
    }
    Ok(string(replaced + &text[end..]))
}
