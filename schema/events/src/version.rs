//! Version constraints such as `>= 1.2, < 2` and `~> 22.04`, for the `version` and `semver` operators.

use std::cmp::Ordering;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Any number of segments. A pre-release only meets a bound that is a pre-release of the same version.
    Loose,
    /// Semantic Versioning 2.0: pre-releases are ordered like any other version, and there is no `~>`.
    Semver,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a version constraint such as \">= 1.2.0\"")]
pub struct InvalidRequirement(String);

#[derive(Debug, Clone)]
pub struct Requirement {
    dialect: Dialect,
    bounds: Vec<(Relation, Version)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Relation {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    /// `~>`: only the last segment written may grow.
    Compatible,
}

#[derive(Debug, Clone)]
struct Version {
    segments: Vec<u64>,
    prerelease: Vec<Label>,
}

/// Numbers sort before words.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Number(u64),
    Word(String),
}

impl Requirement {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self, InvalidRequirement> {
        use Relation::*;
        let signs = [
            (">=", AtLeast),
            ("<=", AtMost),
            ("!=", NotEqual),
            ("~>", Compatible),
            (">", Greater),
            ("<", Less),
            ("=", Equal),
            ("", Equal),
        ];
        let bound = |part: &str| {
            let (relation, rest) =
                signs.iter().find_map(|(sign, relation)| Some((*relation, part.trim().strip_prefix(sign)?)))?;
            (dialect == Dialect::Loose || relation != Compatible)
                .then_some((relation, Version::parse(rest.trim(), dialect)?))
        };
        let bounds = text.split(',').map(bound).collect::<Option<_>>();
        bounds.map(|bounds| Self { dialect, bounds }).ok_or_else(|| InvalidRequirement(text.to_owned()))
    }

    /// Text that is no version meets nothing.
    pub fn allows(&self, version: &str) -> bool {
        Version::parse(version, self.dialect)
            .is_some_and(|version| self.bounds.iter().all(|(relation, bound)| self.meets(&version, *relation, bound)))
    }

    fn meets(&self, version: &Version, relation: Relation, bound: &Version) -> bool {
        let order = version.compare(bound);
        let comparable = self.dialect == Dialect::Semver
            || version.prerelease.is_empty()
            || (!bound.prerelease.is_empty() && version.compare_segments(bound).is_eq());
        match relation {
            Relation::Equal => order.is_eq(),
            Relation::NotEqual => order.is_ne(),
            Relation::Less => comparable && order.is_lt(),
            Relation::AtMost => comparable && order.is_le(),
            Relation::Greater => comparable && order.is_gt(),
            Relation::AtLeast => comparable && order.is_ge(),
            Relation::Compatible => {
                comparable
                    && order.is_ge()
                    && version.prerelease.is_empty() == bound.prerelease.is_empty()
                    && (0..bound.segments.len() - 1).all(|at| version.segment(at) == bound.segment(at))
            }
        }
    }
}

impl Version {
    fn parse(text: &str, dialect: Dialect) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let text = text.split_once('+').map_or(text, |(version, _build)| version);
        let (numbers, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let segments = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        if rest.is_empty() {
            return Some(Self { segments, prerelease: Vec::new() });
        }
        let labels = rest.strip_prefix('-').or((dialect == Dialect::Loose).then_some(rest))?;
        let label = |word: &str| {
            let valid = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '~');
            valid.then(|| word.parse().map_or_else(|_| Label::Word(word.to_owned()), Label::Number))
        };
        Some(Self { segments, prerelease: labels.split('.').map(label).collect::<Option<_>>()? })
    }

    fn segment(&self, at: usize) -> u64 {
        self.segments.get(at).copied().unwrap_or(0)
    }

    fn compare_segments(&self, other: &Self) -> Ordering {
        let places = 0..self.segments.len().max(other.segments.len());
        places.clone().map(|at| self.segment(at)).cmp(places.map(|at| other.segment(at)))
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.compare_segments(other)
            .then(self.prerelease.is_empty().cmp(&other.prerelease.is_empty()))
            .then_with(|| self.prerelease.cmp(&other.prerelease))
    }
}

#[cfg(test)]
mod tests {
    use super::{Dialect::*, *};

    #[test]
    fn versions_meet_their_bounds() {
        let cases = [
            (Loose, "1.2.3", "1.2.3", true),
            (Loose, "1.2.3", "1.2.4", false),
            (Loose, ">= 22.04", "22.4.0", true),
            (Loose, ">= 1.2, < 1.10", "v1.9.9+build", true),
            (Loose, ">= 1.2, < 1.10", "1.10", false),
            (Loose, "!= 1.2", "1.2.0", false),
            (Loose, "~> 1.2", "1.9", true),
            (Loose, "~> 1.2", "2.0", false),
            (Loose, "~> 1.2.3", "1.3.0", false),
            (Loose, ">= 17", "17.03.1-ce", false),
            (Loose, ">= 17.03.1-beta", "17.03.1-ce", true),
            (Semver, ">= 17.0.0", "17.03.1-ce", true),
            (Semver, "< 1.0.0", "1.0.0-rc.1", true),
            (Semver, "> 1.0.0-rc.2", "1.0.0-rc.10", true),
            (Semver, "> 1.0.0", "linux", false),
        ];
        for (dialect, requirement, version, expected) in cases {
            let allowed = Requirement::parse(requirement, dialect).unwrap().allows(version);
            assert_eq!(allowed, expected, "{version} against {requirement}");
        }
    }

    #[test]
    fn malformed_constraints_are_refused() {
        for bad in ["", ">=", "1..2", "=> 1", "1.2,", "latest", "1.2-"] {
            assert!(Requirement::parse(bad, Loose).is_err(), "{bad}");
        }
        assert!(Requirement::parse("~> 1.2", Semver).is_err());
    }
}
