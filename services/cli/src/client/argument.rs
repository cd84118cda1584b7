//! Forms of argument that several commands take.

use anyhow::{Context, Result};

pub fn pair(word: &str) -> Result<(String, String)> {
    let parts = word.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = parts.with_context(|| format!("{word:?} is not KEY=VALUE"))?;
    Ok((key.to_owned(), value.to_owned()))
}
