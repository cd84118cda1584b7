use super::{Answer, Call, Data, Function, MANY, STEP, Type, text, texts};
use crate::hcl2::data::{Mapping, Sequence};

pub(super) const ALL: &[Function] = &[
    ("chunklist", 2..=2, chunklist),
    ("coalesce", 1..=MANY, |call| {
        let first = call.args.iter().find(|arg| **arg != Data::Null).ok_or("every argument is null")?;
        Type::common(call.args)?.convert(first)
    }),
    ("coalescelist", 1..=MANY, |call| {
        let first = call.rest(0, Data::items)?.iter().position(|items| !items.is_empty());
        Ok(call.args[first.ok_or("every list is empty")?].clone())
    }),
    ("compact", 1..=1, |call| {
        let items = call.arg(0, |list| Type::Text.convert_all(list.items()?.iter()))?;
        Ok(Data::list(items.into_iter().filter(|item| item.text().is_ok_and(|text| !text.is_empty()))))
    }),
    ("concat", 1..=MANY, concat),
    ("contains", 2..=2, |call| Ok(Data::Bool(call.items(0)?.contains(&call.args[1])))),
    ("distinct", 1..=1, distinct),
    ("element", 2..=2, |call| {
        let items = call.items(0)?;
        let at = call.integer(1)?.checked_rem_euclid(items.len() as i64).ok_or("the list is empty")?;
        Ok(items[at as usize].clone())
    }),
    ("flatten", 1..=1, |call| {
        let mut flat = Vec::new();
        flatten(call.items(0)?, &mut flat);
        Ok(Data::tuple(flat))
    }),
    // Nomad's is `list[key]`, whatever its manual and Terraform's say.
    ("index", 2..=2, |call| call.args[0].element(&call.args[1])),
    ("keys", 1..=1, |call| of_members(call, |key, _| key.into())),
    ("length", 1..=1, |call| match &call.args[0] {
        Data::Sequence(_, items) => Ok(items.content.len().into()),
        Data::Mapping(_, members) => Ok(members.content.len().into()),
        other => Err(other.expected("a list or a map (`strlen` measures text)")),
    }),
    ("lookup", 3..=3, lookup),
    ("merge", 0..=MANY, merge),
    ("reverse", 1..=1, |call| match &call.args[0] {
        Data::Sequence(kind, items) => Ok(Data::sequence(ordered(*kind), items.content.iter().rev().cloned())),
        _ => text::strrev(call),
    }),
    ("setintersection", 1..=MANY, setintersection),
    ("setproduct", 2..=MANY, setproduct),
    ("setunion", 1..=MANY, |call| Ok(Data::sequence(Sequence::Set, uniform(call)?.concat()))),
    ("slice", 3..=3, slice),
    ("sort", 1..=1, |call| {
        let mut items = call.arg(0, texts)?;
        items.sort();
        Ok(Data::list(items.into_iter().map(Data::Text)))
    }),
    ("values", 1..=1, |call| of_members(call, |_, member| member.clone())),
    ("zipmap", 2..=2, zipmap),
];

fn ordered(kind: Sequence) -> Sequence {
    if kind == Sequence::Set { Sequence::List } else { kind }
}

fn is(data: &Data, wanted: Sequence) -> bool {
    matches!(data, Data::Sequence(kind, _) if *kind == wanted)
}

fn is_map(data: &Data) -> bool {
    matches!(data, Data::Mapping(Mapping::Map, _))
}

fn as_list(list: &Data) -> Answer<Vec<Data>> {
    Type::Any.convert_all(list.items()?.iter())
}

/// The elements of each argument, all converted to one type.
fn uniform(call: &Call<'_>) -> Answer<Vec<Vec<Data>>> {
    call.budget.spend(call.args.iter().map(Data::weight).sum())?;
    let common = Type::common(call.rest(0, Data::items)?.into_iter().flatten())?;
    call.rest(0, |list| common.convert_all(list.items()?.iter()))
}

fn chunklist(call: &Call<'_>) -> Answer {
    let (items, size) = (call.arg(0, as_list)?, call.count(1)?);
    Ok(Data::list(items.chunks(if size == 0 { usize::MAX } else { size }).map(|chunk| Data::list(chunk.to_vec()))))
}

fn concat(call: &Call<'_>) -> Answer {
    if call.args.iter().all(|arg| is(arg, Sequence::List))
        && let Ok(lists) = uniform(call)
    {
        return Ok(Data::list(lists.concat()));
    }
    call.budget.spend(call.args.iter().map(Data::weight).sum())?;
    Ok(Data::tuple(call.rest(0, Data::items)?.concat()))
}

fn distinct(call: &Call<'_>) -> Answer {
    let mut items: Vec<_> = uniform(call)?.concat().into_iter().enumerate().collect();
    items.sort_by(|a, b| a.1.order(&b.1));
    items.dedup_by(|a, b| a.1 == b.1);
    items.sort_by_key(|(at, _)| *at);
    Ok(Data::list(items.into_iter().map(|(_, item)| item)))
}

fn flatten(items: &[Data], flat: &mut Vec<Data>) {
    for item in items {
        match item {
            Data::Sequence(_, inner) => flatten(&inner.content, flat),
            _ => flat.push(item.clone()),
        }
    }
}

fn of_members(call: &Call<'_>, pick: fn(&str, &Data) -> Data) -> Answer {
    let kind = if is_map(&call.args[0]) { Sequence::List } else { Sequence::Tuple };
    Ok(Data::sequence(kind, call.arg(0, Data::members)?.iter().map(|(key, member)| pick(key, member))))
}

fn lookup(call: &Call<'_>) -> Answer {
    let (members, default) = (call.arg(0, Data::members)?, &call.args[2]);
    match (members.get(&*call.text(1)?), members.values().next()) {
        (Some(found), _) => Ok(found.clone()),
        (None, Some(sample)) if is_map(&call.args[0]) => {
            call.budget.spend(sample.weight() + default.weight())?;
            call.arg(2, |default| Type::of(sample).convert(default))
        }
        (None, _) => Ok(default.clone()),
    }
}

fn merge(call: &Call<'_>) -> Answer {
    let maps = call.rest(0, |arg| (*arg != Data::Null).then(|| arg.members()).transpose())?;
    let is_uniform = call
        .args
        .first()
        .map(Type::of)
        .is_some_and(|first| matches!(first, Type::Map(_)) && call.args.iter().all(|arg| Type::of(arg) == first));
    call.budget.spend(call.args.iter().map(Data::weight).sum())?;
    let members = maps.into_iter().flatten().flat_map(Clone::clone);
    Ok(Data::mapping(if is_uniform { Mapping::Map } else { Mapping::Object }, members))
}

fn setintersection(call: &Call<'_>) -> Answer {
    let mut sets = uniform(call)?;
    sets.iter_mut().for_each(|set| set.sort_by(Data::order));
    let is_in_all = |item: &&Data| sets.iter().all(|set| set.binary_search_by(|other| other.order(item)).is_ok());
    let smallest = sets.iter().min_by_key(|set| set.len());
    Ok(Data::sequence(Sequence::Set, smallest.into_iter().flatten().filter(is_in_all).cloned()))
}

fn setproduct(call: &Call<'_>) -> Answer {
    let mut rows = vec![Vec::new()];
    for (done, items) in call.rest(0, as_list)?.iter().enumerate() {
        call.budget.spend((rows.len() * items.len()).saturating_mul((done + 2) * STEP))?;
        let longer =
            |row: &Vec<Data>| items.iter().map(|item| [row, std::slice::from_ref(item)].concat()).collect::<Vec<_>>();
        rows = rows.iter().flat_map(longer).collect();
    }
    let rows: Vec<_> = rows.into_iter().map(Data::tuple).collect();
    // Sorting a set goes over all that the rows share.
    rows.iter().try_for_each(|row| call.budget.read(row))?;
    let is_set = call.args.iter().any(|arg| is(arg, Sequence::Set));
    Ok(Data::sequence(if is_set { Sequence::Set } else { Sequence::List }, rows))
}

fn slice(call: &Call<'_>) -> Answer {
    let (items, start, end) = (call.items(0)?, call.count(1)?, call.count(2)?);
    let part =
        items.get(start..end).ok_or_else(|| format!("a list of {} has no part from {start} to {end}", items.len()))?;
    let kind = if is(&call.args[0], Sequence::Tuple) { Sequence::Tuple } else { Sequence::List };
    Ok(Data::sequence(kind, part.to_vec()))
}

fn zipmap(call: &Call<'_>) -> Answer {
    let (keys, values) = (call.arg(0, texts)?, call.items(1)?);
    if keys.len() != values.len() {
        return Err(format!("the lists differ in length: {} and {}", keys.len(), values.len()));
    }
    let kind = if is(&call.args[1], Sequence::Tuple) { Mapping::Object } else { Mapping::Map };
    Ok(Data::mapping(kind, keys.iter().map(|key| key.to_string()).zip(values.iter().cloned())))
}
