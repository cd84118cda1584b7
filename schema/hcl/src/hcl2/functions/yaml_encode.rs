//! `yamlencode`, byte for byte as Nomad writes it, since the result often becomes a task's file.

use super::{Data, encoding::json};

/// A quoted string is folded at its first space beyond this column.
const WIDTH: usize = 80;

pub(super) fn encode(data: &Data) -> String {
    let mut out = String::new();
    value(data, 0, &mut out);
    if matches!(data, Data::Null | Data::Bool(_) | Data::Number(_)) {
        out.push_str("...\n");
    }
    out
}

/// Goes on in the current line, and ends its last. Further lines have `indent`.
fn value(data: &Data, indent: usize, out: &mut String) {
    let start_line = |at: usize, out: &mut String| out.push_str(&" ".repeat(if at > 0 { indent } else { 0 }));
    match data {
        Data::Sequence(_, items) if !items.content.is_empty() => {
            for (at, item) in items.content.iter().enumerate() {
                start_line(at, out);
                out.push_str("- ");
                value(item, indent + 2, out);
            }
        }
        Data::Mapping(_, members) if !members.content.is_empty() => {
            for (at, (key, member)) in members.content.iter().enumerate() {
                start_line(at, out);
                quoted(key, None, out);
                let below = match member {
                    Data::Sequence(_, items) if !items.content.is_empty() => Some(indent),
                    Data::Mapping(_, members) if !members.content.is_empty() => Some(indent + 2),
                    _ => None,
                };
                out.push_str(&below.map_or_else(|| ": ".to_owned(), |indent| format!(":\n{}", " ".repeat(indent))));
                value(member, below.unwrap_or(indent + 2), out);
            }
        }
        Data::Text(text) if is_block(text) => block(text, indent.max(2), out),
        Data::Text(text) => {
            quoted(text, Some(indent.max(2)), out);
            out.push('\n');
        }
        _ => out.extend([&json(data), "\n"]),
    }
}

fn is_printable(letter: char) -> bool {
    matches!(letter, ' '..='~' | '\u{a0}'..='\u{fffd}') && !matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn is_block(text: &str) -> bool {
    text.contains('\n') && text.split('\n').all(|line| !line.ends_with(' ') && line.chars().all(is_printable))
}

fn block(text: &str, indent: usize, out: &mut String) {
    let ending = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    out.extend(["|", if text.starts_with([' ', '\n']) { "2" } else { "" }, ending, "\n"]);
    for line in text.split_terminator('\n') {
        out.extend([&" ".repeat(if line.is_empty() { 0 } else { indent }), line, "\n"]);
    }
}

/// A key has no `indent` to fold to.
fn quoted(text: &str, indent: Option<usize>, out: &mut String) {
    out.push('"');
    let mut column = out.rsplit('\n').next().map_or(0, |line| line.chars().count());
    for (at, letter) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + letter.len_utf8()..]);
        let folds =
            letter == ' ' && column > WIDTH && !before.is_empty() && !before.ends_with(' ') && !after.is_empty();
        let piece = match indent.filter(|_| folds) {
            Some(indent) => {
                out.push('\n');
                column = 0;
                " ".repeat(indent) + if after.starts_with(' ') { "\\" } else { "" }
            }
            None => escaped(letter),
        };
        column += piece.chars().count();
        out.push_str(&piece);
    }
    out.push('"');
}

fn escaped(letter: char) -> String {
    const NAMED: &str = "\0\u{7}\u{8}\t\n\u{b}\u{c}\r\u{1b}\"\\\u{85}\u{2028}\u{2029}";
    match (NAMED.chars().zip("0abtnvfre\"\\NLP".chars()).find(|(named, _)| *named == letter), u32::from(letter)) {
        (Some((_, name)), _) => format!("\\{name}"),
        _ if is_printable(letter) => letter.into(),
        (_, code @ ..=0xff) => format!("\\x{code:02X}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    }
}
