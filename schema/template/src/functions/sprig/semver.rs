//! Semantic versions, and ranges of them as npm writes them. A job's constraints have another language.

use std::cmp::Ordering;

use gotmpl::Value;

use crate::{
    functions::{Answer, Args, Function, Kind, string},
    session::Session,
};

const MAX_BYTES: usize = 1024;

pub const ALL: &[Function] = &[
    ("semver", 1..=1, |it, args| {
        let version = Version::exact(args.text(0)?)?;
        let [major, minor, patch] = version.numbers;
        let suffixes =
            [('-', &version.prerelease), ('+', &version.metadata)].into_iter().filter(|(_, it)| !it.is_empty());
        let suffixes: String = suffixes.map(|(sign, text)| format!("{sign}{text}")).collect();
        Ok(it.of_kind(string(format!("{major}.{minor}.{patch}{suffixes}")), Kind::Version(version)))
    }),
    ("semverCompare", 2..=2, |_, args| admits(args.text(0)?, &Version::exact(args.text(1)?)?).map(Value::Bool)),
];

pub const METHODS: &[Function] = &[
    ("Major", 0..=0, |it, args| Ok(Value::Uint(version(it, args, 0)?.numbers[0]))),
    ("Minor", 0..=0, |it, args| Ok(Value::Uint(version(it, args, 0)?.numbers[1]))),
    ("Patch", 0..=0, |it, args| Ok(Value::Uint(version(it, args, 0)?.numbers[2]))),
    ("Prerelease", 0..=0, |it, args| Ok(string(version(it, args, 0)?.prerelease))),
    ("Metadata", 0..=0, |it, args| Ok(string(version(it, args, 0)?.metadata))),
    ("Original", 0..=0, |it, args| Ok(string(version(it, args, 0)?.original))),
    ("String", 0..=0, |_, args| args.text(0).map(string)),
    ("Compare", 1..=1, |it, args| compare(it, args, |order| Value::Int(order as i64))),
    ("LessThan", 1..=1, |it, args| compare(it, args, |order| Value::Bool(order.is_lt()))),
    ("GreaterThan", 1..=1, |it, args| compare(it, args, |order| Value::Bool(order.is_gt()))),
    ("Equal", 1..=1, |it, args| compare(it, args, |order| Value::Bool(order.is_eq()))),
];

#[derive(Clone)]
pub struct Version {
    numbers: [u64; 3],
    /// How many of the numbers were written. The others are zero, or in a range anything.
    given: usize,
    prerelease: String,
    metadata: String,
    original: String,
}

fn version(session: &Session, args: Args<'_>, place: usize) -> Result<Version, String> {
    match session.kind_of(args.value(place)).as_deref() {
        Some(Kind::Version(version)) => Ok(version.clone()),
        _ => Err(args.unfit(place, "a version")),
    }
}

fn compare(session: &Session, args: Args<'_>, verdict: fn(Ordering) -> Value) -> Answer {
    Ok(verdict(version(session, args, 0)?.order(&version(session, args, 1)?)))
}

impl Version {
    fn exact(text: &str) -> Result<Self, String> {
        Self::parse(text, &[]).ok_or_else(|| "the text is not a semantic version".to_owned())
    }

    fn parse(text: &str, wildcards: &[&str]) -> Option<Self> {
        let cut = |text, sign| str::split_once(text, sign).unwrap_or((text, ""));
        let (rest, metadata) = cut(text.strip_prefix('v').unwrap_or(text), '+');
        let ((core, prerelease), mut numbers, mut given) = (cut(rest, '-'), [0; 3], 0);
        for part in core.split('.').take_while(|part| !wildcards.contains(part)) {
            *numbers.get_mut(given)? = part.parse().ok()?;
            given += 1;
        }
        let is_clean =
            text.len() <= MAX_BYTES && text.chars().all(|it| it.is_ascii_alphanumeric() || ".-+*".contains(it));
        is_clean.then(|| Self {
            numbers,
            given,
            prerelease: prerelease.into(),
            metadata: metadata.into(),
            original: text.into(),
        })
    }

    fn order(&self, other: &Self) -> Ordering {
        // Numbers come before words, and a release after all its prereleases.
        fn rank(version: &Version) -> ([u64; 3], bool, Vec<Result<u64, &str>>) {
            let parts = version.prerelease.split('.').map(|part| part.parse().map_err(|_| part));
            (version.numbers, version.prerelease.is_empty(), parts.collect())
        }
        rank(self).cmp(&rank(other))
    }

    /// Whether `version` stands to this as `operator` says.
    fn bounds(&self, operator: &str, version: &Self) -> Option<bool> {
        let shares = |count: usize| version.numbers[..count] == self.numbers[..count];
        let order = if self.given < 3 && shares(self.given) { Ordering::Equal } else { version.order(self) };
        let first_in_use = self.numbers.iter().position(|number| *number != 0).map_or(3, |place| place + 1);
        let holds = match operator {
            "" | "=" => order.is_eq(),
            "!=" => order.is_ne(),
            ">" => order.is_gt(),
            "<" => order.is_lt(),
            ">=" | "=>" => order.is_ge(),
            "<=" | "=<" => order.is_le(),
            "~" | "~>" => order.is_ge() && shares(self.given.min(2)),
            "^" => order.is_ge() && shares(self.given.min(first_in_use)),
            _ => return None,
        };
        Some(holds && (version.prerelease.is_empty() || !self.prerelease.is_empty()))
    }
}

fn admits(ranges: &str, version: &Version) -> Result<bool, String> {
    let unreadable = || "the first argument is not a range of versions".to_owned();
    let mut is_admitted = false;
    for range in Some(ranges).filter(|text| text.len() <= MAX_BYTES).ok_or_else(unreadable)?.split("||") {
        let range = range.split_once(" - ").map_or(range.to_owned(), |(low, high)| format!(">={low} <={high}"));
        let mut words = range.split([' ', ',']).filter(|word| !word.is_empty());
        let mut holds = None;
        while let Some(word) = words.next() {
            let (operator, bound) = word.split_at(word.find(|it| !"=!<>~^".contains(it)).unwrap_or(word.len()));
            let bound = if bound.is_empty() { words.next() } else { Some(bound) };
            let verdict = bound.and_then(|text| Version::parse(text, &["x", "X", "*"])?.bounds(operator, version));
            holds = Some(verdict.ok_or_else(unreadable)? && holds != Some(false));
        }
        is_admitted |= holds.ok_or_else(unreadable)?;
    }
    Ok(is_admitted)
}
