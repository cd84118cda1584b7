//! Paths and addresses, as mere text.

use drayman_events::download::{decode, encode};
use gotmpl::Value;

use crate::{
    functions::{Answer, Args, Function, map, string},
    session::Session,
};

const MAX_BYTES: usize = 64 * 1024;

pub const ALL: &[Function] = &[
    ("base", 1..=1, base),
    ("osBase", 1..=1, base),
    ("dir", 1..=1, directory),
    ("osDir", 1..=1, directory),
    ("clean", 1..=1, |_, args| Ok(clean(short(args.text(0)?)?))),
    ("osClean", 1..=1, |_, args| Ok(clean(short(args.text(0)?)?))),
    ("ext", 1..=1, extension),
    ("osExt", 1..=1, extension),
    ("isAbs", 1..=1, |_, args| Ok(Value::Bool(args.text(0)?.starts_with('/')))),
    ("osIsAbs", 1..=1, |_, args| Ok(Value::Bool(args.text(0)?.starts_with('/')))),
    ("urlParse", 1..=1, take_apart),
    ("urlJoin", 1..=1, put_together),
];

fn short(text: &str) -> Result<&str, String> {
    if text.len() > MAX_BYTES { Err(format!("the text is longer than {} KiB", MAX_BYTES >> 10)) } else { Ok(text) }
}

fn base(_: &Session, args: Args<'_>) -> Answer {
    let path = args.text(0)?;
    Ok(string(path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(if path.is_empty() { "." } else { "/" })))
}

fn directory(_: &Session, args: Args<'_>) -> Answer {
    let path = short(args.text(0)?)?;
    Ok(clean(&path[..path.rfind('/').map_or(0, |at| at + 1)]))
}

fn extension(_: &Session, args: Args<'_>) -> Answer {
    let name = args.text(0)?.rsplit('/').next().unwrap_or_default();
    Ok(string(name.rfind('.').map_or("", |at| &name[at..])))
}

fn clean(path: &str) -> Value {
    let (is_absolute, mut parts) = (path.starts_with('/'), Vec::new());
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match (part, parts.last()) {
            ("..", None) if is_absolute => {}
            ("..", Some(last)) if *last != ".." => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    match parts.join("/") {
        path if is_absolute => string(format!("/{path}")),
        path if path.is_empty() => string("."),
        path => string(path),
    }
}

fn take_apart(_: &Session, args: Args<'_>) -> Answer {
    let cut = |text, sign| str::split_once(text, sign).unwrap_or((text, ""));
    let (rest, fragment) = cut(short(args.text(0)?)?, '#');
    let (rest, query) = cut(rest, '?');
    let is_scheme = |word: &str| word.starts_with(|it: char| it.is_ascii_alphabetic()) && !word.contains('/');
    let (scheme, rest) = rest.split_once(':').filter(|(word, _)| is_scheme(word)).unwrap_or(("", rest));
    let (opaque, authority, path) = match rest.strip_prefix("//") {
        Some(rest) => ("", cut(rest, '/').0, rest.find('/').map_or("", |at| &rest[at..])),
        None if !scheme.is_empty() && !rest.starts_with('/') => (rest, "", ""),
        None => ("", "", rest),
    };
    let (userinfo, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let hostname = host.strip_prefix('[').map_or(cut(host, ':').0, |inner| cut(inner, ']').0);
    let plain = [("host", host), ("hostname", hostname), ("opaque", opaque), ("query", query), ("userinfo", userinfo)];
    let changed = [("scheme", scheme.to_ascii_lowercase()), ("path", decode(path)), ("fragment", decode(fragment))];
    Ok(map(plain.map(|(name, it)| (name, string(it))).into_iter().chain(changed.map(|(name, it)| (name, string(it))))))
}

fn put_together(_: &Session, args: Args<'_>) -> Answer {
    let parts = args.map(0)?;
    let part = |name| short(parts.get(name).and_then(Value::as_str).unwrap_or_default());
    let around = |before: &str, text: &str, after: &str| {
        if text.is_empty() { String::new() } else { format!("{before}{text}{after}") }
    };
    let escape = |text: &str| -> String {
        text.chars().map(|it| if "/$&+,:;=@".contains(it) { it.to_string() } else { encode(&it.to_string()) }).collect()
    };
    let (scheme, authority, path) =
        (part("scheme")?, around("", part("userinfo")?, "@") + part("host")?, escape(part("path")?));
    let middle = match part("opaque")? {
        "" if authority.is_empty() && (scheme.is_empty() || path.is_empty()) => path,
        "" => format!("//{authority}{}{path}", if path.starts_with('/') || path.is_empty() { "" } else { "/" }),
        opaque => opaque.to_owned(),
    };
    Ok(string(
        [around("", scheme, ":"), middle, around("?", part("query")?, ""), around("#", &escape(part("fragment")?), "")]
            .concat(),
    ))
}
