//! The lines of a template with `env = true`.

use std::collections::BTreeMap;

use crate::Problem;

const MAX_VARIABLES: usize = 16 * 1024;

pub fn parse_env(text: &str) -> Result<BTreeMap<String, String>, Problem> {
    let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    if lines.clone().count() > MAX_VARIABLES {
        return Err(Problem::new(0, format!("it sets over {MAX_VARIABLES} variables")));
    }
    let explain = |number, why| Problem::new(0, format!("line {number} of what it renders {why}, and `env` is set"));
    lines.map(|(line, number)| assignment(line).map_err(|why| explain(number, why))).collect()
}

fn assignment(line: &str) -> Result<(String, String), &'static str> {
    let (name, value) = line.split_once('=').ok_or("has no \"=\"")?;
    let name = name.trim_end();
    let name = name.strip_prefix("export ").unwrap_or(name).trim_start();
    let is_plain = name.bytes().all(|letter| letter.is_ascii_alphanumeric() || b"_./-".contains(&letter));
    if !is_plain || !name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
        return Err("does not begin with a variable's name");
    }
    let value = unquote(value.trim_start())?;
    if value.contains('\0') { Err("has a zero byte") } else { Ok((name.to_owned(), value)) }
}

/// Bare text, text in single quotes and JSON strings may follow each other.
fn unquote(mut rest: &str) -> Result<String, &'static str> {
    const UNCLOSED: &str = "has a quote that is not closed (`toJSON` quotes any value)";
    let mut value = String::new();
    loop {
        let (bare, marked) = rest.split_at(rest.find(['"', '\'', '#']).unwrap_or(rest.len()));
        if let Some(quoted) = marked.strip_prefix('\'') {
            let (inner, after) = quoted.split_once('\'').ok_or(UNCLOSED)?;
            value.extend([bare, inner]);
            rest = after;
        } else if marked.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(marked).into_iter::<String>();
            let inner = match strings.next() {
                Some(Ok(inner)) => inner,
                Some(Err(error)) if !error.is_eof() => return Err("has an escape or a control sign that JSON lacks"),
                _ => return Err(UNCLOSED),
            };
            value.extend([bare, &inner]);
            rest = &marked[strings.byte_offset()..];
        } else {
            return Ok(value + bare.trim_end());
        }
    }
}
