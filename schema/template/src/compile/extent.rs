//! How much of a template is code. The parser's memory grows with that by hundreds of times, so it is measured first.

/// What an action costs besides what is in it.
const ACTION_BYTES: usize = 4;
const LITERAL_BYTES: usize = 2;

/// The bytes between delimiters, but for spaces, comments and what is in quotes. Never fewer than the parser's tokens.
pub(crate) fn code_bytes(text: &str, left: &str, right: &str) -> usize {
    // Such a delimiter may be taken for a part of a token, and then only the parser knows where an action ends.
    let is_unclear = |first: char| first.is_alphanumeric() || first.is_whitespace() || "_.$=+-\"'`".contains(first);
    if left.is_empty() || right.chars().next().is_none_or(is_unclear) {
        return ACTION_BYTES * text.len();
    }
    let (mut rest, mut bytes) = (text, 0);
    while let Some((_, action)) = rest.split_once(left) {
        rest = match action.strip_prefix('-').unwrap_or(action).trim_start().strip_prefix("/*") {
            Some(comment) => comment.split_once("*/").map_or("", |(_, rest)| rest),
            None => action,
        };
        bytes += ACTION_BYTES;
        let mut letters = rest.chars();
        while !letters.as_str().starts_with(right)
            && let Some(letter) = letters.next()
        {
            bytes += match letter {
                '"' | '\'' | '`' => {
                    skip_literal(&mut letters, letter);
                    LITERAL_BYTES
                }
                _ => usize::from(!letter.is_whitespace()),
            };
        }
        rest = letters.as_str().strip_prefix(right).unwrap_or_default();
    }
    bytes
}

fn skip_literal(letters: &mut std::str::Chars<'_>, quote: char) {
    // A letter in single quotes may itself be one.
    let mut may_end = quote != '\'';
    while let Some(letter) = letters.next().filter(|letter| *letter != quote || !may_end) {
        if letter == '\\' && quote != '`' {
            letters.next();
        }
        may_end = true;
    }
}
