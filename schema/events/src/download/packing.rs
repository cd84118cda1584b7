//! How a download is packed, by its name or by the option `archive`.

use std::str::FromStr;

use self::{Compression::*, Packing::*};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Single(Option<Compression>),
    Tar(Option<Compression>),
    Zip,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

/// Each stands before any that it ends with.
const EXTENSIONS: [(&str, Packing); 14] = [
    ("tar.gz", Tar(Some(Gzip))),
    ("tgz", Tar(Some(Gzip))),
    ("tar.bz2", Tar(Some(Bzip2))),
    ("tbz2", Tar(Some(Bzip2))),
    ("tar.xz", Tar(Some(Xz))),
    ("txz", Tar(Some(Xz))),
    ("tar.zst", Tar(Some(Zstd))),
    ("tzst", Tar(Some(Zstd))),
    ("tar", Tar(None)),
    ("zip", Zip),
    ("gz", Single(Some(Gzip))),
    ("bz2", Single(Some(Bzip2))),
    ("xz", Single(Some(Xz))),
    ("zst", Single(Some(Zstd))),
];

impl Packing {
    pub fn of_file(name: &str) -> Self {
        let ends_with = |extension| name.strip_suffix(extension).is_some_and(|stem: &str| stem.ends_with('.'));
        EXTENSIONS.into_iter().find(|(extension, _)| ends_with(*extension)).map_or(Single(None), |(_, packing)| packing)
    }
}

impl Compression {
    pub fn extension(self) -> &'static str {
        EXTENSIONS
            .into_iter()
            .find(|(_, packing)| *packing == Single(Some(self)))
            .map_or("", |(extension, _)| extension)
    }
}

impl FromStr for Packing {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // As in Nomad, `true` names no kind of archive, so it too leaves the file as it is.
        if ["false", "0", "true", "1"].iter().any(|flag| text.eq_ignore_ascii_case(flag)) {
            return Ok(Single(None));
        }
        let known = EXTENSIONS.into_iter().find(|(extension, _)| *extension == text).map(|(_, packing)| packing);
        known.ok_or_else(|| format!("`archive` must be false or one of {}", EXTENSIONS.map(|it| it.0).join(", ")))
    }
}
