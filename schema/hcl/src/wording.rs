//! Putting users' text into messages.

const LONGEST_QUOTE: usize = 80;
const MOST_LISTED: usize = 64;

/// `text` in quotes, shortened if long, with control characters escaped.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Like [`quote`], for a name that goes without quotes.
pub fn shortened(name: &str) -> String {
    name.char_indices().nth(LONGEST_QUOTE).map_or_else(|| name.to_owned(), |(end, _)| format!("{}...", &name[..end]))
}

/// The known name that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if name.len() > LONGEST_QUOTE {
        return None;
    }
    let fold = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let name = fold(name);
    let score = |known: &'a str| {
        let folded = fold(known);
        let (shorter, longer) = (name.len().min(folded.len()), name.len().max(folded.len()));
        let abbreviated = shorter >= 3 && (folded.starts_with(&name) || name.starts_with(&folded));
        // The distance is costly, and is at least the difference in length.
        let may_be_near = abbreviated || name.chars().count().abs_diff(folded.chars().count()) <= longer / 3;
        let distance = may_be_near.then(|| strsim::damerau_levenshtein(&name, &folded))?;
        (distance <= longer / 3 || abbreviated).then_some((distance, known))
    };
    known
        .into_iter()
        .filter(|known| known.len() <= 2 * LONGEST_QUOTE)
        .filter_map(score)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, known)| known)
}

/// Help for a name that is not known: the nearest one, or else a list of them.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match nearest(name, known.iter().copied()) {
        Some(nearest) => format!("did you mean {nearest:?}?"),
        None => {
            let listed: Vec<_> = known.iter().take(MOST_LISTED).map(|name| shortened(name)).collect();
            format!("expected one of: {}{}", listed.join(", "), if known.len() > MOST_LISTED { ", ..." } else { "" })
        }
    }
}

/// Escapes whatever could move a terminal's cursor or reorder its text.
pub(crate) fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for letter in text.chars() {
        let reorders = matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (letter.is_control() && letter != '\t') || reorders {
            out.extend(letter.escape_default());
        } else {
            out.push(letter);
        }
    }
    out
}
