//! The option `checksum`, and the files of checksums that it may name.

use std::str::FromStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha512,
}

/// Each with its name and its number of digits.
const ALGORITHMS: [(Algorithm, &str, usize); 4] = [
    (Algorithm::Md5, "md5", 32),
    (Algorithm::Sha1, "sha1", 40),
    (Algorithm::Sha256, "sha256", 64),
    (Algorithm::Sha512, "sha512", 128),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Digest {
    pub algorithm: Algorithm,
    /// In lower case.
    pub hex: String,
}

impl Digest {
    /// Without a name, the length tells the algorithm.
    fn new(name: Option<&str>, hex: &str) -> Option<Self> {
        let fits = |known: &str, digits| digits == hex.len() && name.is_none_or(|it| it.eq_ignore_ascii_case(known));
        let (algorithm, ..) = ALGORITHMS.into_iter().find(|(_, known, digits)| fits(known, *digits))?;
        hex.chars().all(|digit| digit.is_ascii_hexdigit()).then(|| Self { algorithm, hex: hex.to_ascii_lowercase() })
    }

    /// That of the file `name` in a list, in the GNU or the BSD form. A digest on its own is for any file.
    pub fn listed(list: &str, name: &str) -> Option<Self> {
        let entry = |line: &str| match line.split_once(" (").zip(line.rsplit_once(") = ")) {
            Some(((algorithm, _), (start, hex))) => {
                Some((start.get(algorithm.len() + 2..)?.to_owned(), Self::new(Some(algorithm), hex)?))
            }
            None => {
                let (hex, file) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
                Some((file.trim_start().trim_start_matches('*').to_owned(), Self::new(None, hex)?))
            }
        };
        let entries: Vec<_> = list.lines().map(str::trim).filter_map(entry).collect();
        let exact = entries.iter().find(|(file, _)| file.trim_start_matches("./") == name);
        let near =
            || entries.iter().find(|(file, _)| matches!(&**file, "" | "-") || file.ends_with(&format!("/{name}")));
        exact.or_else(near).map(|(_, digest)| digest.clone())
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text.trim().split_once(':').map_or((None, text.trim()), |(name, rest)| (Some(name), rest));
        Self::new(name, rest).ok_or_else(|| {
            let kinds = ALGORITHMS.map(|(_, name, digits)| format!("{name}: with {digits}")).join(", ");
            format!("`checksum` must be {kinds} hexadecimal digits, or file: with an address")
        })
    }
}
