//! Reading single values. An error says what the value must be.

use std::{ops::RangeInclusive, path::PathBuf};

use drayman_events::{PortRange, Span, capability};
use drayman_hcl::{Value, did_you_mean, quote};

use crate::Cidr;

pub(crate) type Read<T> = Result<T, String>;

/// Empty text is `None`: as in Nomad, it leaves the setting as it was.
pub(crate) fn text(value: &Value) -> Read<Option<String>> {
    let text = value.to_text().filter(|text| !text.contains(char::is_control));
    text.map(|text| Some(text).filter(|text| !text.is_empty()))
        .ok_or_else(|| "text without control characters".to_owned())
}

pub(crate) fn required_text(value: &Value) -> Read<String> {
    text(value)?.ok_or_else(|| "text that is not empty".to_owned())
}

pub(crate) fn path(value: &Value) -> Read<Option<PathBuf>> {
    Ok(text(value)?.map(PathBuf::from))
}

pub(crate) fn unix_socket(value: &Value) -> Read<Option<PathBuf>> {
    let wanted = "a Unix socket on this host, such as \"unix:///var/run/docker.sock\"";
    let socket = |url: String| url.strip_prefix("unix://").filter(|path| path.starts_with('/')).map(PathBuf::from);
    text(value)?.map(|url| socket(url).ok_or_else(|| wanted.to_owned())).transpose()
}

fn list(value: &Value, read: impl Fn(&Value) -> Option<String>) -> Option<Vec<String>> {
    let Value::List(items) = value else { return None };
    items.iter().map(|item| read(&item.value)).collect()
}

pub(crate) fn names(value: &Value) -> Read<Vec<String>> {
    let names = list(value, |item| required_text(item).ok()).filter(|names| !names.is_empty());
    names.ok_or_else(|| "a list of one or more texts, none empty or with a control character".to_owned())
}

pub(crate) fn comma_list(value: &Value) -> Read<Vec<String>> {
    let text = text(value)?.unwrap_or_default();
    Ok(text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
}

pub(crate) fn endpoints(value: &Value) -> Read<Vec<String>> {
    let is_plain = |url: &String| url.starts_with("http://") || !url.contains("://");
    let endpoints = Some(names(value)?).filter(|urls| urls.iter().all(is_plain));
    endpoints.ok_or_else(|| "a list of http:// addresses, since discovery lacks TLS".to_owned())
}

/// For a command, so they may be empty or span lines.
pub(crate) fn arguments(value: &Value) -> Read<Vec<String>> {
    let arguments = list(value, |item| item.to_text().filter(|text| !text.contains('\0')));
    arguments.ok_or_else(|| "a list of texts without NUL characters".to_owned())
}

pub(crate) fn capabilities(value: &Value) -> Read<Vec<String>> {
    let names = list(value, Value::to_text).ok_or("a list of capabilities, such as [\"chown\", \"net_raw\"]")?;
    if let Some(name) = names.iter().find(|name| !capability::is_known(name)) {
        let help = did_you_mean(&capability::plain(name), capability::names());
        return Err(format!("a list of capabilities, and {} is not one; {help}", quote(name)));
    }
    Ok(names.iter().map(|name| capability::plain(name)).collect())
}

pub(crate) fn cidr(value: &Value) -> Read<Option<Cidr>> {
    let wanted = || "a range of addresses, such as \"10.8.0.0/24\"".to_owned();
    text(value)?.map(|text| Cidr::parse(&text).ok_or_else(wanted)).transpose()
}

pub(crate) fn datacenter(value: &Value) -> Read<Option<String>> {
    match text(value)? {
        Some(name) if name.contains('*') => Err("a name without `*`".to_owned()),
        name => Ok(name),
    }
}

pub(crate) fn node_pool(value: &Value) -> Read<Option<String>> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    match text(value)? {
        Some(name) if name == drayman_events::job::ALL_POOLS => Err("one pool that the node can join".to_owned()),
        Some(name) if name.len() > 128 || !name.chars().all(allowed) => {
            Err("at most 128 letters, digits, `-` and `_`".to_owned())
        }
        name => Ok(name),
    }
}

pub(crate) fn flag(value: &Value) -> Read<bool> {
    match value.to_text().map(|text| text.to_lowercase()).as_deref() {
        Some("true" | "t" | "1") => Ok(true),
        Some("false" | "f" | "0") => Ok(false),
        _ => Err("true or false".to_owned()),
    }
}

pub(crate) fn is_tls13(value: &Value) -> Read<Option<bool>> {
    match text(value)?.as_deref() {
        None => Ok(None),
        Some("tls12") => Ok(Some(false)),
        Some("tls13") => Ok(Some(true)),
        Some(_) => Err("\"tls12\" or \"tls13\"".to_owned()),
    }
}

fn number<T: TryFrom<i64>>(value: &Value, range: RangeInclusive<i64>) -> Read<T> {
    let number = value.to_integer().filter(|number| range.contains(number)).and_then(|number| number.try_into().ok());
    number.ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

/// Megabytes or megahertz.
pub(crate) fn amount(value: &Value) -> Read<u64> {
    number(value, 0..=1_000_000_000_000)
}

/// Zero asks for the measured amount.
pub(crate) fn total(value: &Value) -> Read<Option<u64>> {
    Ok(Some(amount(value)?).filter(|amount| *amount > 0))
}

/// Zero sets no limit. The kernel takes none above its own most.
pub(crate) fn pids_limit(value: &Value) -> Read<Option<u64>> {
    Ok(Some(number(value, 0..=1 << 22)?).filter(|limit| *limit > 0))
}

pub(crate) fn count(value: &Value) -> Read<u32> {
    number(value, 1..=1_000_000)
}

pub(crate) fn percent(value: &Value) -> Read<u8> {
    number(value, 1..=100)
}

pub(crate) fn port(value: &Value) -> Read<u16> {
    number(value, 1..=u16::MAX.into())
}

pub(crate) fn span(value: &Value) -> Read<Span> {
    value.to_text().and_then(|text| text.parse().ok()).ok_or_else(|| "a duration such as \"30s\"".to_owned())
}

pub(crate) fn positive_span(value: &Value) -> Read<Span> {
    Some(span(value)?).filter(|span| *span > Span::ZERO).ok_or_else(|| "longer than zero".to_owned())
}

pub(crate) fn port_ranges(value: &Value) -> Read<Vec<PortRange>> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (0 < first && first <= last).then_some(PortRange { first, last })
    };
    let ranges =
        value.to_text().and_then(|text| text.split(',').filter(|part| !part.trim().is_empty()).map(range).collect());
    ranges.ok_or_else(|| "ports and ranges from 1 to 65535, such as \"22,8000-8100\"".to_owned())
}

pub(crate) fn id_ranges(value: &Value) -> Read<Vec<RangeInclusive<u32>>> {
    let range = |text: &String| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|ids: &RangeInclusive<u32>| !ids.is_empty())
    };
    let ranges: Option<_> = comma_list(value)?.iter().map(range).collect();
    ranges.ok_or_else(|| "numbers and ranges, such as \"0,10-15\"".to_owned())
}

/// As in Nomad, `MB` is decimal and `MiB` binary.
pub(crate) fn bytes(value: &Value) -> Read<u64> {
    let read = |text: String| {
        let digits = text.find(char::is_alphabetic).unwrap_or(text.len());
        let unit = text[digits..].to_lowercase();
        let unit = unit.strip_suffix('b').unwrap_or(&unit);
        let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000.0), |prefix| (prefix, 1024_f64));
        let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == prefix)?;
        let number = text[..digits].trim().parse::<f64>().ok().filter(|number| *number >= 0.0)?;
        Some((number * base.powi(power as i32)).ceil() as u64)
    };
    value.to_text().and_then(read).ok_or_else(|| "a size such as \"100GB\" or \"512MiB\"".to_owned())
}

pub(crate) fn absolute_path(value: &Value) -> Read<String> {
    text(value)?.filter(|path| path.starts_with('/')).ok_or_else(|| "an absolute path".to_owned())
}
