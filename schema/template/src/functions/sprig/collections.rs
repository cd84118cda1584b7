//! Lists and dictionaries.

use std::collections::BTreeSet;

use gotmpl::Value;

use super::or_nil;
use crate::functions::{
    ANY, Answer, Args, Function, Map, collections, formats::json, list, map, shown, string, strings,
};

pub const ALL: &[Function] = &[
    ("list", 0..=ANY, |_, args| copies(args.0)),
    ("tuple", 0..=ANY, |_, args| copies(args.0)),
    ("append", 2..=2, |_, args| copies(args.list(0)?.iter().chain([args.value(1)]))),
    ("push", 2..=2, |_, args| copies(args.list(0)?.iter().chain([args.value(1)]))),
    ("prepend", 2..=2, |_, args| copies([args.value(1)].into_iter().chain(args.list(0)?))),
    ("concat", 0..=ANY, |_, args| copies(each(args, 0, Args::list)?.into_iter().flatten())),
    ("first", 1..=1, |_, args| Ok(or_nil(args.list(0)?.first()))),
    ("last", 1..=1, |_, args| Ok(or_nil(args.list(0)?.last()))),
    ("rest", 1..=1, |_, args| copies(args.list(0)?.iter().skip(1))),
    ("initial", 1..=1, |_, args| copies(args.list(0)?.split_last().map_or(&[][..], |(_, rest)| rest))),
    ("slice", 1..=3, |_, args| collections::slice(args)),
    ("reverse", 1..=1, |_, args| copies(args.list(0)?.iter().rev())),
    ("compact", 1..=1, |_, args| copies(args.list(0)?.iter().filter(|item| item.is_truthy()))),
    ("without", 1..=ANY, |_, args| copies(args.list(0)?.iter().filter(|item| !args.0[1..].contains(item)))),
    ("has", 2..=2, |_, args| Ok(Value::Bool(args.list(1)?.contains(args.value(0))))),
    ("chunk", 2..=2, |_, args| match args.count(0)? {
        0 => Err("a chunk cannot be empty".to_owned()),
        size => Ok(list(args.list(1)?.chunks(size).map(|chunk| Value::List(chunk.into())))),
    }),
    ("uniq", 1..=1, |_, args| {
        let (mut seen, mut kept) = (BTreeSet::new(), Vec::new());
        for item in args.list(0)? {
            let text = json::compact(Args(std::slice::from_ref(item)))?;
            let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
            kept.extend(seen.insert((item.type_name(), digest.as_ref().to_vec())).then_some(item));
        }
        copies(kept)
    }),
    ("toStrings", 1..=1, |_, args| Ok(strings(args.list(0)?.iter().map(shown)))),
    ("sortAlpha", 1..=1, |_, args| {
        let mut texts: Vec<_> = args.list(0)?.iter().map(shown).collect();
        texts.sort();
        Ok(strings(texts))
    }),
    ("dict", 0..=ANY, |_, args| {
        Ok(map(args.0.chunks(2).map(|pair| (shown(&pair[0]), pair.get(1).cloned().unwrap_or_else(|| string(""))))))
    }),
    ("get", 2..=2, |_, args| Ok(args.map(0)?.get(args.text(1)?).cloned().unwrap_or_else(|| string("")))),
    ("hasKey", 2..=2, |_, args| Ok(Value::Bool(args.map(0)?.contains_key(args.text(1)?)))),
    ("keys", 0..=ANY, |_, args| Ok(strings(each(args, 0, Args::map)?.into_iter().flat_map(Map::keys)))),
    ("values", 1..=1, |_, args| copies(args.map(0)?.values())),
    ("pluck", 1..=ANY, |_, args| {
        let key = args.text(0)?;
        copies(each(args, 1, Args::map)?.into_iter().filter_map(|entries| entries.get(key)))
    }),
    ("pick", 1..=ANY, |_, args| select(args, true)),
    ("omit", 1..=ANY, |_, args| select(args, false)),
    ("unset", 2..=2, |_, args| select(args, false)),
    ("set", 3..=3, |_, args| {
        let mut entries = args.map(0)?.clone();
        entries.insert(args.text(1)?.into(), args.value(2).clone());
        Ok(Value::Map(entries.into()))
    }),
    ("dig", 3..=ANY, |_, args| {
        let (last, keys) = (args.0.len() - 1, Args(&args.0[..args.0.len() - 2]));
        let found = each(keys, 0, Args::text)?.into_iter().try_fold(args.value(last), |outer, key| outer.field(key));
        args.map(last).map(|_| found.unwrap_or(args.value(last - 1)).clone())
    }),
    ("merge", 1..=ANY, |_, args| merge(args, |earlier, later| if earlier.is_truthy() { earlier } else { later })),
    ("mergeOverwrite", 1..=ANY, |_, args| merge(args, |_, later| later)),
];

fn copies<'v>(items: impl IntoIterator<Item = &'v Value>) -> Answer {
    Ok(list(items.into_iter().cloned()))
}

fn each<'a, T>(args: Args<'a>, first: usize, read: fn(Args<'a>, usize) -> Result<T, String>) -> Result<Vec<T>, String> {
    (first..args.0.len()).map(|place| read(args, place)).collect()
}

fn select(args: Args<'_>, is_named_kept: bool) -> Answer {
    let (named, mut entries) = (BTreeSet::from_iter(each(args, 1, Args::text)?), args.map(0)?.clone());
    entries.retain(|key, _| named.contains(&**key) == is_named_kept);
    Ok(Value::Map(entries.into()))
}

fn merge(args: Args<'_>, choose: collections::Choose) -> Answer {
    let mut merged = Map::new();
    each(args, 0, Args::map)?.into_iter().for_each(|later| collections::merge(&mut merged, later, choose));
    Ok(Value::Map(merged.into()))
}
