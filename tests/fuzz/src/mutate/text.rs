//! For any language of words, numbers, strings, brackets and lines.

use std::ops::Range;

use fastrand::Rng;

use super::{bytes, many, odd_number, odd_text, pick};

const WRAPPERS: &[(&str, &str)] =
    &[("(", ")"), ("[", "]"), ("{a=", "}"), ("\"${", "}\""), ("-", ""), ("not ", ""), ("[for a in [1,2]:", "]")];
/// What repeating a part may add.
const MOST_ADDED_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Number,
    Word,
    Quoted,
    /// From a bracket to its partner, with the word before a parenthesis.
    Group,
    /// With all the lines of a block that it opens.
    Line,
    Sign,
}

pub fn text(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let Some((kind, range)) = rng.choice(parts(input)).filter(|_| rng.u8(..12) > 0) else {
        return bytes(rng, input, donor);
    };
    let old = &input[range.clone()];
    let is_value = |kind| matches!(kind, Kind::Number | Kind::Quoted | Kind::Group);
    let any_value = rng.u8(..3) == 0 && is_value(kind);
    let fitting = parts(donor).into_iter().filter(|(other, _)| *other == kind || (any_value && is_value(*other)));
    let donated = rng.choice(fitting.collect::<Vec<_>>()).map_or(&[][..], |(_, range)| &donor[range]);
    let times = many(rng).min(MOST_ADDED_BYTES / old.len());
    let new = match (rng.u8(..12), kind) {
        (0, _) => Vec::new(),
        (1, _) => old.repeat(times),
        (2, Kind::Number | Kind::Quoted | Kind::Group) => {
            let (open, close) = pick(rng, WRAPPERS);
            [open.repeat(times).as_bytes(), old, close.repeat(times).as_bytes()].concat()
        }
        (2..=8, Kind::Number) => odd_number(rng).into(),
        (2..=5, Kind::Quoted) => serde_json::Value::from(odd_text(rng)).to_string().into(),
        (6..=8, Kind::Quoted) => [b"\"", &text(rng, &old[1..old.len() - 1], donated)[..], b"\""].concat(),
        (2..=4, Kind::Word | Kind::Sign) => odd_text(rng).into(),
        (2..=8, Kind::Line) => [old, donated].concat(),
        _ => donated.to_vec(),
    };
    [&input[..range.start], &new, &input[range.end..]].concat()
}

/// They overlap, and none is empty.
fn parts(text: &[u8]) -> Vec<(Kind, Range<usize>)> {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b'_' || !byte.is_ascii();
    // Each open bracket, with the start of the line that it is in.
    let (mut parts, mut open, mut line, mut at) = (Vec::<(Kind, Range<usize>)>::new(), Vec::new(), 0, 0);
    while let Some(first) = text.get(at) {
        let run = |holds: &dyn Fn(&u8) -> bool| text[at + 1..].iter().take_while(|byte| holds(byte)).count() + 1;
        let quoted =
            || Some(run(&|byte| !b"\"\n".contains(byte))).filter(|length| text.get(at + length) == Some(&b'"'));
        let (kind, length) = match first {
            b'0'..=b'9' => (Kind::Number, run(&u8::is_ascii_digit)),
            b'"' => quoted().map_or((Kind::Sign, 1), |length| (Kind::Quoted, length + 1)),
            _ if is_letter(first) => (Kind::Word, run(&is_letter)),
            _ => (Kind::Sign, 1),
        };
        match first {
            b'(' | b'[' | b'{' => {
                let called =
                    parts.last().filter(|(kind, word)| *first == b'(' && *kind == Kind::Word && word.end == at);
                open.push((called.map_or(at, |(_, word)| word.start), line));
            }
            b')' | b']' | b'}' => {
                if let Some((start, its_line)) = open.pop() {
                    parts.push((Kind::Group, start..at + 1));
                    line = its_line;
                }
            }
            b'\n' => {
                if open.last().is_none_or(|(start, _)| *start < line) {
                    parts.push((Kind::Line, line..at + 1));
                }
                line = at + 1;
            }
            _ => {}
        }
        // A change to these seldom gets past the syntax, and would crowd out the others.
        if !b" \n={}[]()".contains(first) {
            parts.push((kind, at..at + length));
        }
        at += length;
    }
    parts
}
