use regex_lite::{Regex, RegexBuilder};
use unicode_segmentation::UnicodeSegmentation;

use super::{Answer, Call, Data, Function, MANY, STEP, format, texts};

pub(super) const ALL: &[Function] = &[
    ("chomp", 1..=1, |call| Ok(call.text(0)?.trim_end_matches(['\r', '\n']).into())),
    ("format", 1..=MANY, |call| format::format(&call.text(0)?, &call.args[1..], call.budget).map(Data::from)),
    ("formatlist", 1..=MANY, format::formatlist),
    ("indent", 2..=2, indent),
    ("join", 2..=MANY, join),
    ("lower", 1..=1, |call| recase(call, |letter| letter.to_lowercase().next().unwrap_or(letter))),
    ("regex_replace", 3..=3, regex_replace),
    ("replace", 3..=3, |call| replace(call, &call.text(0)?, &call.text(1)?, &call.text(2)?)),
    ("split", 2..=2, split),
    ("strlen", 1..=1, |call| Ok(letters(call)?.graphemes(true).count().into())),
    ("strrev", 1..=1, strrev),
    ("substr", 3..=3, substr),
    ("title", 1..=1, title),
    ("trim", 2..=2, trim),
    ("trimprefix", 2..=2, |call| {
        let text = call.text(0)?;
        Ok(text.strip_prefix(&*call.text(1)?).unwrap_or(&text).into())
    }),
    ("trimspace", 1..=1, |call| Ok(call.text(0)?.trim().into())),
    ("trimsuffix", 2..=2, |call| {
        let text = call.text(0)?;
        Ok(text.strip_suffix(&*call.text(1)?).unwrap_or(&text).into())
    }),
    ("upper", 1..=1, |call| recase(call, capital)),
];

/// The first argument, for the slow work of finding where its letters end.
fn letters(call: &Call<'_>) -> Answer<std::rc::Rc<str>> {
    let text = call.text(0)?;
    call.budget.spend(text.len()).map(|()| text)
}

/// One letter never becomes two: `ß` stays.
fn capital(letter: char) -> char {
    let mut capitals = letter.to_uppercase();
    if capitals.len() == 1 { capitals.next().unwrap_or(letter) } else { letter }
}

fn recase(call: &Call<'_>, change: impl FnMut(char) -> char) -> Answer {
    Ok(call.text(0)?.chars().map(change).collect::<String>().into())
}

fn title(call: &Call<'_>) -> Answer {
    let mut starts_word = true;
    recase(call, |letter| {
        let parts = letter.is_whitespace() || (letter.is_ascii() && !letter.is_alphanumeric() && letter != '_');
        if std::mem::replace(&mut starts_word, parts) { capital(letter) } else { letter }
    })
}

fn trim(call: &Call<'_>) -> Answer {
    let unwanted: std::collections::BTreeSet<_> = call.text(1)?.chars().collect();
    Ok(letters(call)?.trim_matches(|letter| unwanted.contains(&letter)).into())
}

fn replace(call: &Call<'_>, text: &str, old: &str, new: &str) -> Answer {
    call.budget.spend(text.matches(old).count().saturating_mul(new.len() + 1))?;
    Ok(text.replace(old, new).into())
}

fn indent(call: &Call<'_>) -> Answer {
    let width = call.count(0)?;
    call.budget.spend(width)?;
    replace(call, &call.text(1)?, "\n", &format!("\n{}", " ".repeat(width)))
}

fn join(call: &Call<'_>) -> Answer {
    let (separator, parts) = (call.text(0)?, call.rest(1, texts)?.concat());
    call.budget.spend(parts.len().saturating_mul(separator.len()))?;
    Ok(parts.join(&separator).into())
}

fn split(call: &Call<'_>) -> Answer {
    let (separator, text) = (call.text(0)?, call.text(1)?);
    let parts = || text.split(&*separator).filter(|part| !(separator.is_empty() && part.is_empty()));
    call.budget.spend(parts().count() * STEP)?;
    Ok(Data::list(parts()))
}

pub(super) fn strrev(call: &Call<'_>) -> Answer {
    Ok(call.text(0)?.graphemes(true).rev().collect::<String>().into())
}

/// A negative offset counts from the end, and a negative length reaches to it.
fn substr(call: &Call<'_>) -> Answer {
    let (text, offset, length) = (letters(call)?, call.integer(1)?, call.integer(2)?);
    let start = if offset < 0 { offset + text.graphemes(true).count() as i64 } else { offset };
    let part = text.graphemes(true).skip(start.try_into().unwrap_or(0)).take(length.try_into().unwrap_or(usize::MAX));
    Ok(part.collect::<String>().into())
}

/// Also gives what one byte of searched text may cost.
pub(super) fn regex(call: &Call<'_>, pattern: &str) -> Answer<(Regex, usize)> {
    const MAX_BYTES: usize = 128 * 1024;
    call.budget.spend(pattern.len() * STEP)?;
    let regex = RegexBuilder::new(pattern).size_limit(MAX_BYTES).build();
    // A count such as `{100}` makes a long program of a short pattern.
    let cost = if pattern.contains('{') { pattern.len().max(256) } else { pattern.len() };
    Ok((regex.map_err(|error| format!("the pattern is not valid: {error}"))?, cost / 8 + 1))
}

fn regex_replace(call: &Call<'_>) -> Answer {
    let (text, (regex, cost), new) = (call.text(0)?, regex(call, &call.text(1)?)?, call.text(2)?);
    let (mut out, mut copied, groups) = (String::new(), 0, new.matches('$').count());
    call.budget.spend(text.len().saturating_mul(cost))?;
    for found in regex.captures_iter(&text) {
        let Some(whole) = found.get(0) else { continue };
        // Each search may go over all the rest.
        call.budget.spend((text.len() - copied) / STEP * cost + new.len() + groups * whole.len())?;
        out.push_str(&text[copied..whole.start()]);
        found.expand(&new, &mut out);
        copied = whole.end();
    }
    Ok((out + &text[copied..]).into())
}
