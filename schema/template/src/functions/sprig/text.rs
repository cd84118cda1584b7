//! Strings. Places and lengths count letters, where Sprig's count bytes.

use gotmpl::Value;

use crate::{
    functions::{ANY, Answer, Args, Function, formats::json, map, string, text},
    meter::{Bounded, ENTRY_BYTES},
    session::Session,
};

pub const ALL: &[Function] = &[
    ("toString", 1..=1, |_, args| Ok(string(args.value(0).to_string()))),
    ("upper", 1..=1, |_, args| Ok(string(args.text(0)?.to_uppercase()))),
    ("lower", 1..=1, |_, args| Ok(string(args.text(0)?.to_lowercase()))),
    ("title", 1..=1, |_, args| Ok(text::title(args.text(0)?))),
    ("untitle", 1..=1, |_, args| {
        let words = args.text(0)?.split_inclusive(char::is_whitespace);
        collected(words.flat_map(|word| word.chars().take(1).flat_map(char::to_lowercase).chain(word.chars().skip(1))))
    }),
    ("swapcase", 1..=1, |_, args| {
        let swap = |it: char| if it.is_uppercase() { it.to_lowercase().next() } else { it.to_uppercase().next() };
        collected(args.text(0)?.chars().filter_map(swap))
    }),
    ("snakecase", 1..=1, |_, args| Ok(lower_words(args.text(0)?, '_'))),
    ("kebabcase", 1..=1, |_, args| Ok(lower_words(args.text(0)?, '-'))),
    ("camelcase", 1..=1, |_, args| {
        collected(args.text(0)?.split(is_separator).flat_map(|word| {
            let is_shouted = !word.contains(char::is_lowercase);
            let rest = word.chars().skip(1).map(move |it| if is_shouted { it.to_ascii_lowercase() } else { it });
            word.chars().take(1).flat_map(char::to_uppercase).chain(rest)
        }))
    }),
    ("initials", 1..=1, |_, args| collected(args.text(0)?.split_whitespace().filter_map(|word| word.chars().next()))),
    ("nospace", 1..=1, |_, args| collected(args.text(0)?.chars().filter(|letter| !letter.is_whitespace()))),
    ("trim", 1..=1, |_, args| Ok(string(args.text(0)?.trim()))),
    ("trimAll", 2..=2, trim_all),
    ("trimall", 2..=2, trim_all),
    ("trimPrefix", 2..=2, |_, args| text::trim_prefix(args)),
    ("trimSuffix", 2..=2, |_, args| text::trim_suffix(args)),
    ("trunc", 2..=2, |_, args| {
        let (count, text) = (args.integer(0)?, args.text(1)?);
        let kept = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
        let skipped = if count < 0 { text.chars().count().saturating_sub(kept) } else { 0 };
        collected(text.chars().skip(skipped).take(kept))
    }),
    ("substr", 3..=3, |_, args| {
        let start = usize::try_from(args.integer(0)?).unwrap_or(0);
        let end = usize::try_from(args.integer(1)?).unwrap_or(usize::MAX);
        collected(args.text(2)?.chars().take(end).skip(start))
    }),
    ("abbrev", 2..=2, |_, args| Ok(string(abbreviate(args.text(1)?, 0, args.count(0)?)))),
    ("abbrevboth", 3..=3, |_, args| Ok(string(abbreviate(args.text(2)?, args.count(0)?, args.count(1)?)))),
    ("wrap", 2..=2, |_, args| wrap(args.text(1)?, args.count(0)?, "\n", false)),
    ("wrapWith", 3..=3, |_, args| wrap(args.text(2)?, args.count(0)?, args.text(1)?, true)),
    ("contains", 2..=2, |_, args| Ok(Value::Bool(args.text(1)?.contains(args.text(0)?)))),
    ("hasPrefix", 2..=2, |_, args| Ok(Value::Bool(args.text(1)?.starts_with(args.text(0)?)))),
    ("hasSuffix", 2..=2, |_, args| Ok(Value::Bool(args.text(1)?.ends_with(args.text(0)?)))),
    ("quote", 0..=ANY, |_, args| spaced(args, |out, value| json::write_text(out, &value.to_string()))),
    ("squote", 0..=ANY, |_, args| spaced(args, |out, value| out.put(format_args!("'{value}'")))),
    ("cat", 0..=ANY, |_, args| spaced(args, |out, value| out.put(format_args!("{value}")))),
    ("plural", 3..=3, |_, args| Ok(args.value(usize::from(args.integer(2)? != 1)).clone())),
    ("replace", 3..=3, |_, args| text::replace(args)),
    ("repeat", 2..=2, |_, args| text::repeat(args.text(1)?, args.count(0)?).map(string)),
    ("indent", 2..=2, |_, args| text::indent(args, true).map(string)),
    ("nindent", 2..=2, |_, args| Ok(string(format!("\n{}", text::indent(args, true)?)))),
    ("join", 2..=2, |_, args| text::join(args)),
    ("splitList", 2..=2, |it, args| text::split(it, args.text(0)?, args.text(1)?)),
    ("split", 2..=2, |it, args| numbered(it, text::split(it, args.text(0)?, args.text(1)?)?)),
    ("splitn", 3..=3, |it, args| numbered(it, text::pieces(it, args.text(2)?.splitn(most(args, 1)?, args.text(0)?))?)),
    ("regexMatch", 2..=2, |_, args| text::matches(args)),
    ("regexFind", 2..=2, |_, args| {
        let text = args.text(1)?;
        Ok(string(text::regex(args.text(0)?, text)?.find(text).map_or("", |found| found.as_str())))
    }),
    ("regexFindAll", 3..=3, |it, args| {
        let (text, pattern) = (args.text(1)?, text::regex(args.text(0)?, args.text(1)?)?);
        text::pieces(it, pattern.find_iter(text).map(|found| found.as_str()).take(most(args, 2)?))
    }),
    ("regexSplit", 3..=3, |it, args| {
        let (text, pattern, most) = (args.text(1)?, text::regex(args.text(0)?, args.text(1)?)?, most(args, 2)?);
        let cuts = pattern.find_iter(text).map(|cut| cut.range()).filter(|cut| cut.end > 0 && cut.start < text.len());
        let cuts = cuts.take(most.saturating_sub(1)).chain(std::iter::once(text.len()..text.len())).take(most);
        text::pieces(it, cuts.scan(0, |start, cut| Some(&text[std::mem::replace(start, cut.end)..cut.start])))
    }),
    ("regexReplaceAll", 3..=3, |it, args| text::replace_matches(it, args.text(0)?, args.text(2)?, args.text(1)?)),
    ("regexReplaceAllLiteral", 3..=3, |it, args| {
        text::replace_matches(it, args.text(0)?, &args.text(2)?.replace('$', "$$"), args.text(1)?)
    }),
    ("regexQuoteMeta", 1..=1, |_, args| {
        let escape = |letter| "\\.+*?()|[]{}^$".contains(letter).then_some('\\').into_iter().chain([letter]);
        collected(args.text(0)?.chars().flat_map(escape))
    }),
    ("expandenv", 1..=1, expand),
];

fn collected(letters: impl Iterator<Item = char>) -> Answer {
    Ok(string(letters.collect::<String>()))
}

/// A negative number sets no limit.
fn most(args: Args<'_>, place: usize) -> Result<usize, String> {
    Ok(usize::try_from(args.integer(place)?).unwrap_or(usize::MAX))
}

fn trim_all(_: &Session, args: Args<'_>) -> Answer {
    let mut letters = std::collections::BTreeSet::new();
    letters.extend(args.text(0)?.chars());
    Ok(string(args.text(1)?.trim_matches(|letter| letters.contains(&letter))))
}

fn numbered(session: &Session, parts: Value) -> Answer {
    let parts = Args(std::slice::from_ref(&parts)).list(0)?;
    session.reserve(parts.len() * 3 * ENTRY_BYTES)?;
    Ok(map(parts.iter().enumerate().map(|(place, part)| (format!("_{place}"), part.clone()))))
}

/// It leaves out what is nil.
fn spaced(args: Args<'_>, write: fn(&mut Bounded, &Value) -> Result<(), String>) -> Answer {
    let mut text = Bounded::default();
    for (place, value) in args.0.iter().filter(|value| !matches!(value, Value::Nil)).enumerate() {
        text.push(if place > 0 { " " } else { "" })?;
        write(&mut text, value)?;
    }
    Ok(string(text.0))
}

fn is_separator(letter: char) -> bool {
    matches!(letter, '_' | '-') || letter.is_whitespace()
}

/// A word begins at a capital, at the last of several, and at a number that small letters follow.
fn lower_words(text: &str, separator: char) -> Value {
    let (mut words, mut before, mut is_in_number) = (String::new(), separator, false);
    for (at, letter) in text.char_indices() {
        let rest = &text[at + letter.len_utf8()..];
        let begins = match letter {
            _ if !before.is_alphanumeric() => false,
            _ if letter.is_uppercase() => !before.is_uppercase() || rest.starts_with(char::is_lowercase),
            _ if letter.is_numeric() && !before.is_numeric() && !is_in_number => {
                rest.trim_start_matches(char::is_numeric).starts_with(char::is_lowercase)
            }
            _ => false,
        };
        if begins || !before.is_alphanumeric() {
            is_in_number = letter.is_numeric();
        }
        words.extend(begins.then_some(separator));
        words.extend(if is_separator(letter) { separator } else { letter }.to_lowercase());
        before = letter;
    }
    string(words)
}

/// To `width` letters, dots included, among which is the one at `start`.
fn abbreviate(text: &str, start: usize, width: usize) -> String {
    let length = text.chars().count();
    if length <= width || width < 4 || (start > 0 && width < 7) {
        return text.to_owned();
    }
    let part = |start, count| text.chars().skip(start).take(count).collect::<String>();
    match start.min(length - (width - 3)) {
        0..=4 => format!("{}...", part(0, width - 3)),
        start if start + width - 3 < length => format!("...{}...", part(start, width - 6)),
        start => format!("...{}", part(start, width - 3)),
    }
}

fn wrap(mut rest: &str, width: usize, line_end: &str, breaks_words: bool) -> Answer {
    let mut wrapped = Bounded::default();
    while let Some((limit, beyond)) = rest.char_indices().nth(width.max(1)) {
        if let Some(trimmed) = rest.strip_prefix(' ') {
            rest = trimmed.trim_start_matches(' ');
            continue;
        }
        let (end, next) = match rest[..limit + beyond.len_utf8()].rfind(' ') {
            Some(space) => (space, space + 1),
            None if breaks_words => (limit, limit),
            None if let Some(space) = rest.find(' ') => (space, space + 1),
            None => break,
        };
        wrapped.put(format_args!("{}{line_end}", &rest[..end]))?;
        rest = &rest[next..];
    }
    wrapped.push(rest).map(|()| string(wrapped.0))
}

/// `$NAME` and `${NAME}`, from the task's variables.
fn expand(session: &Session, args: Args<'_>) -> Answer {
    let (mut pieces, mut expanded) = (args.text(0)?.split('$'), Bounded::default());
    expanded.push(pieces.next().unwrap_or_default())?;
    for piece in pieces {
        let bare =
            piece.split_at(piece.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(piece.len()));
        let (name, rest) = piece.strip_prefix('{').and_then(|inner| inner.split_once('}')).unwrap_or(bare);
        expanded.push(if name.is_empty() { "$" } else { session.world.env.get(name).map_or("", String::as_str) })?;
        expanded.push(rest)?;
    }
    Ok(string(expanded.0))
}
