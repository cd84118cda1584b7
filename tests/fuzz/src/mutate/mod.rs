//! Changes to an input that leave most of its structure, so that it gets past a parser's first checks.

mod bytes;
mod json;
mod text;

use fastrand::Rng;

pub use self::{bytes::bytes, json::json, text::text};

/// One change to an input, which may be anything. The last argument is a sample that parts can be taken from.
pub type Mutation = fn(&mut Rng, &[u8], &[u8]) -> Vec<u8>;

/// At the edges of the usual types, and of the limits that the parsers have.
const ODD_NUMBERS: &str = "0 1 -1 2 63 64 65 100 101 128 255 256 65535 65536 100001 2147483647 2147483648 4294967295 \
    4294967296 9007199254740993 9223372036854775807 9223372036854775808 -9223372036854775808 18446744073709551615 \
    18446744073709551616 340282366920938463463374607431768211455 0.5 -0.0 1e-320 1e19 1e308 1e999";

const ODD_TEXTS: &[&str] = &[
    "",
    " ",
    ".",
    "..",
    "/",
    "../..",
    "*",
    "-",
    "%",
    "=",
    ":",
    ",",
    "é",
    "e\u{301}",
    "ß",
    "İ",
    "🇩🇪🇩",
    "\u{202e}",
    "\u{1b}[2J",
    "\0",
    "\n",
    "${",
    "${}",
    "${a.b}",
    "${node.é}",
    "${NOMAD_PORT_é}",
    "{{",
    "{{ . }}",
    "%{",
    "(((",
    "a{999}{999}",
    "0s",
    "1ns",
    "2562047h",
    "5124095h",
    "::/0",
    "1677-09-21T00:12:43.145224192Z",
    "2262-04-11T23:47:16.854775807Z",
    "9999-12-31T23:59:59-23:59",
    "00000000-0000-0000-0000-000000000000",
    "<redacted>",
];

pub fn pick<'a, T>(rng: &mut Rng, from: &'a [T]) -> &'a T {
    &from[rng.usize(..from.len())]
}

fn odd_number(rng: &mut Rng) -> &'static str {
    rng.choice(ODD_NUMBERS.split(' ').collect::<Vec<_>>()).unwrap_or_default()
}

fn odd_text(rng: &mut Rng) -> String {
    let text = pick(rng, ODD_TEXTS);
    if rng.u8(..8) == 0 { text.repeat(many(rng)) } else { (*text).to_owned() }
}

/// Mostly just past some limit.
fn many(rng: &mut Rng) -> usize {
    *pick(rng, &[2, 2, 3, 9, 33, 63, 65, 129, 257, 1025])
}

/// Drops, repeats or swaps items, or puts in one of `donors`.
pub fn list<T: Clone>(rng: &mut Rng, items: &mut Vec<T>, donors: &[T]) {
    let (Some(at), Some(other)) = (rng.choice(0..items.len()), rng.choice(0..items.len())) else {
        return items.extend(rng.choice(donors).cloned());
    };
    match rng.u8(..5) {
        0 => _ = items.remove(at),
        1 => items.insert(other, items[at].clone()),
        2 => items.swap(at, other),
        _ => _ = items.splice(at..at, rng.choice(donors).cloned()),
    }
}
