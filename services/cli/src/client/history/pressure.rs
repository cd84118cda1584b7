//! What a node did to protect itself, in words.

use drayman_events::{Breach, Cleaned, Relief};

use crate::client::output::Style;

const SHOWN_NAMES: usize = 3;

/// One cycle, from the reading before its clean-ups to the reading after them.
pub fn reclaimed(before: &Breach, cleanups: &[Cleaned], after: &Relief, style: Style) -> String {
    let mut steps = vec![before.explain()];
    steps.extend(cleanups.iter().map(|cleanup| cleaned(cleanup, style)));
    steps.extend(cleanups.is_empty().then(|| "no clean-up applies".to_owned()));
    steps.push(after.explain(before.signal));
    steps.join("; ")
}

pub fn cleaned(cleaned: &Cleaned, style: Style) -> String {
    let most = if style.verbose { usize::MAX } else { SHOWN_NAMES };
    let names: Vec<_> = cleaned.removed.iter().take(most).map(|name| style.prose(name)).collect();
    let rest = if names.len() < cleaned.count as usize { ", ..." } else { "" };
    let names = if names.is_empty() { String::new() } else { format!(" [{}{rest}]", names.join(", ")) };
    cleaned.explain() + &names
}
