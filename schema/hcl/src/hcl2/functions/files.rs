//! Paths and files. All that asks the machine goes through [`folder`], which a server refuses.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{Answer, Call, Data, Function, STEP, encoding, text};
use crate::{MAX_DEPTH, MAX_SOURCE_BYTES, hcl2::data::Sequence, quote};

pub(super) const ALL: &[Function] = &[
    ("abspath", 1..=1, |call| {
        let path = std::path::absolute(folder(call)?.join(&*call.text(0)?)).map_err(|error| error.to_string())?;
        Ok(clean(&path.to_string_lossy()).into())
    }),
    ("basename", 1..=1, |call| {
        let path = call.text(0)?;
        Ok(path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(if path.is_empty() { "." } else { "/" }).into())
    }),
    ("dirname", 1..=1, |call| Ok(clean(call.text(0)?.trim_end_matches(|letter| letter != '/')).into())),
    ("file", 1..=1, |call| {
        encoding::utf8(read(call)?).map_err(|problem| format!("{problem}; `filebase64` reads any file"))
    }),
    ("filebase64", 1..=1, |call| Ok(encoding::to_base64(&read(call)?))),
    ("fileexists", 1..=1, fileexists),
    ("fileset", 2..=2, fileset),
    ("pathexpand", 1..=1, |call| Ok(expand(call)?.into())),
];

fn folder<'a>(call: &Call<'a>) -> Answer<&'a Path> {
    let refusal = "file functions are refused here, since the files are not yours; pass the content as a variable";
    call.folder.ok_or_else(|| refusal.to_owned())
}

/// Without `.`, `..` and doubled slashes, as far as the text alone tells.
fn clean(path: &str) -> String {
    let (root, mut parts) = (if path.starts_with('/') { "/" } else { "" }, Vec::new());
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || (parts.pop_if(|last| *last != "..").is_none() && root.is_empty()) {
            parts.push(part);
        }
    }
    if root.is_empty() && parts.is_empty() { ".".to_owned() } else { [root, &parts.join("/")].concat() }
}

/// The first argument, with the home folder for a leading `~`.
fn expand(call: &Call<'_>) -> Answer<String> {
    let path = folder(call).and_then(|_| call.text(0))?;
    match path.strip_prefix('~') {
        None => Ok(path.to_string()),
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            let home = std::env::home_dir().ok_or("there is no home folder")?;
            Ok(clean(&format!("{}{rest}", home.display())))
        }
        Some(_) => Err("`~` stands only for your own home folder".to_owned()),
    }
}

fn path(call: &Call<'_>) -> Answer<PathBuf> {
    call.budget.spend(STEP * STEP)?;
    Ok(folder(call)?.join(expand(call)?))
}

fn unreadable(path: &Path, problem: impl std::fmt::Display) -> String {
    format!("cannot read {}: {problem}", quote(&path.to_string_lossy()))
}

fn read(call: &Call<'_>) -> Answer<Vec<u8>> {
    let (path, mut bytes) = (path(call)?, Vec::new());
    let read = File::open(&path).and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes));
    call.budget.spend(bytes.len() / 8)?;
    match read {
        Ok(..=MAX_SOURCE_BYTES) => Ok(bytes),
        Ok(_) => Err(unreadable(&path, format_args!("the limit is {MAX_SOURCE_BYTES} bytes"))),
        Err(error) if error.kind() == io::ErrorKind::NotFound && path.is_relative() => {
            Err(unreadable(&path, "there is no such file; paths start at the folder where the command runs"))
        }
        Err(error) => Err(unreadable(&path, error)),
    }
}

fn fileexists(call: &Call<'_>) -> Answer {
    let path = path(call)?;
    match fs::metadata(&path) {
        Ok(found) if found.is_file() => Ok(Data::Bool(true)),
        Ok(_) => Err(unreadable(&path, "it is not a plain file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Data::Bool(false)),
        Err(error) => Err(unreadable(&path, error)),
    }
}

fn glob_as_regex(glob: &str) -> String {
    let (mut regex, mut rest, mut in_class, mut choices) = ("(?s)^".to_owned(), glob, false, 0);
    while let Some(letter) = rest.chars().next() {
        let plain = regex_lite::escape(&rest[..letter.len_utf8()]);
        let (length, part) = match letter {
            '*' if rest.starts_with("**/") => (3, "(.*/)?"),
            '*' if rest == "**" => (2, ".*"),
            '[' if rest.starts_with("[^") || rest.starts_with("[!") => (2, "[^"),
            '[' | ']' => (1, &rest[..1]),
            '-' if in_class => (1, "-"),
            '*' if !in_class => (1, "[^/]*"),
            '?' if !in_class => (1, "[^/]"),
            '{' => (1, "("),
            ',' if choices > 0 => (1, "|"),
            '}' => (1, ")"),
            _ => (letter.len_utf8(), plain.as_str()),
        };
        in_class = letter == '[' || (in_class && letter != ']');
        choices += i32::from(letter == '{') - i32::from(letter == '}');
        regex.push_str(part);
        rest = &rest[length..];
    }
    regex + "$"
}

fn fileset(call: &Call<'_>) -> Answer {
    let (base, glob) = (path(call)?, clean(&call.text(1)?));
    let (regex, _) = text::regex(call, &glob_as_regex(&glob))?;
    // Only the folders below the part without wildcards can hold a match.
    let start = glob.split(['*', '?', '[', '{']).next().unwrap_or_default().trim_end_matches(|letter| letter != '/');
    let deepest = if glob.contains("**") { MAX_DEPTH } else { glob.matches('/').count() };
    let (mut folders, mut found) = (vec![start.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(base.join(&folder)).into_iter().flatten().flatten() {
            let name = format!("{folder}{}", entry.file_name().to_string_lossy());
            call.budget.spend(4 * STEP + name.len())?;
            if entry.path().is_dir() && name.matches('/').count() < deepest {
                folders.push(name + "/");
            } else if regex.is_match(&name) && entry.path().is_file() {
                found.push(name.into());
            }
        }
    }
    Ok(Data::sequence(Sequence::Set, found))
}
