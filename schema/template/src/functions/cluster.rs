//! What a template learns of its task, of services and of variables.

use std::{collections::BTreeMap, net::IpAddr};

use drayman_events::{
    VariablePath,
    catalogue::status_name,
    lookup::{Fact, Listed, Need, VariableInfo},
    variable::Items,
};
use drayman_hcl::quote;
use gotmpl::Value;

use super::{Answer, Args, Function, list, map, string, strings};
use crate::{
    Absent,
    session::{Lack, Session},
};

const ADDRESS: &str = "attr.unique.network.ip-address";

pub const ALL: &[Function] = &[
    ("env", 1..=1, |it, args| Ok(string(env(it, args)?.unwrap_or_default()))),
    ("envOrDefault", 2..=2, |it, args| Ok(string(env(it, args)?.unwrap_or(args.text(1)?)))),
    ("mustEnv", 1..=1, |it, args| {
        let value = env(it, args)?.filter(|value| !value.is_empty());
        value.map(string).ok_or_else(|| format!("{} is not set", quote(&args.shown(0))))
    }),
    ("file", 1..=1, |it, args| it.file(args.text(0)?).map(Value::String)),
    ("nomadService", 1..=3, nomad_service),
    ("service", 1..=2, service),
    ("nomadServices", 0..=1, services),
    ("services", 0..=1, services),
    ("node", 0..=0, own_node),
    ("sockaddr", 1..=1, private_address),
    ("byTag", 1..=1, by_tag),
    ("byMeta", 2..=2, by_meta),
    ("nomadVar", 1..=1, variable),
    ("nomadVarExists", 1..=1, |it, args| {
        Ok(Value::Bool(matches!(it.fact(Need::Variable(path(it, args)?))?, Some(Fact::Variable(Some(_))))))
    }),
    ("nomadVarList", 0..=1, variables),
    ("nomadVarListSafe", 0..=1, |it, args| {
        variables(it, args).inspect(|found| _ = (!found.is_truthy()).then(|| it.awaits(Absent::AnyVariable)))
    }),
];

/// An error and a warning for a call whose last argument is written out.
pub fn judge_literal(function: &str, text: &str) -> (Option<String>, Option<String>) {
    match function {
        "service" | "nomadService" => (Query::parse(text).err().map(|why| format!("`{function}`: {why}")), None),
        "node" => (Some("`node` with a name is not supported; without one, it gives the task's own".to_owned()), None),
        "sockaddr" => (check_sockaddr(text).err().map(|why| format!("`sockaddr`: {why}")), None),
        "nomadVar" | "nomadVarExists" if !text.trim_start_matches('/').starts_with("nomad/jobs") => {
            let own = "a task may read only nomad/jobs and, beneath it, JOB, JOB/GROUP and JOB/GROUP/TASK";
            (None, Some(format!("reading the variable {} will fail: {own}", quote(text))))
        }
        _ => (None, None),
    }
}

fn env<'a>(session: &'a Session, args: Args<'_>) -> Result<Option<&'a str>, String> {
    Ok(session.world.env.get(args.text(0)?).map(String::as_str))
}

fn record<const N: usize>(session: &Session, fields: [(&str, Value); N]) -> Value {
    session.endow(map(fields), Lack::Error, [])
}

fn string_map(session: &Session, entries: &BTreeMap<String, String>) -> Value {
    session.endow(map(entries.iter().map(|(key, value)| (key.as_str(), string(value)))), Lack::Empty, [])
}

fn property<'a>(session: &'a Session, name: &str) -> &'a str {
    session.world.env.get(name).map_or("", String::as_str)
}

fn own_node(session: &Session, _: Args<'_>) -> Answer {
    let entry = |(name, value): (&String, &String)| Some((name.strip_prefix("meta.")?.to_owned(), value.clone()));
    let fields = [
        ("ID", string(property(session, "node.unique.id"))),
        ("Node", string(property(session, "node.unique.name"))),
        ("Address", string(property(session, ADDRESS))),
        ("Datacenter", string(property(session, "node.datacenter"))),
        ("Meta", string_map(session, &session.world.env.iter().filter_map(entry).collect())),
    ];
    Ok(record(session, [("Node", record(session, fields))]))
}

fn check_sockaddr(query: &str) -> Result<(), String> {
    if query.trim() == "GetPrivateIP" {
        return Ok(());
    }
    Err(format!("a query other than \"GetPrivateIP\" is not supported; use `env {ADDRESS:?}`, or the node's metadata"))
}

fn private_address(session: &Session, args: Args<'_>) -> Answer {
    check_sockaddr(args.text(0)?)?;
    let address = property(session, ADDRESS);
    let is_private = match address.parse() {
        // 100.64.0.0/10 is private too, as on overlay networks.
        Ok(IpAddr::V4(it)) => it.is_private() || matches!(it.octets(), [100, 64..128, ..]),
        Ok(IpAddr::V6(it)) => it.is_unique_local(),
        Err(_) => false,
    };
    if is_private { Ok(string(address)) } else { Err("the node's address is not a private one".to_owned()) }
}

/// `TAG.NAME@PLACE~_agent|STATUS,STATUS`, of which only the name is needed.
struct Query<'a> {
    tag: Option<&'a str>,
    name: &'a str,
    place: Option<&'a str>,
    nearest_first: bool,
    statuses: Option<Vec<&'a str>>,
}

impl<'a> Query<'a> {
    fn parse(text: &'a str) -> Result<Self, String> {
        let cut = |text: &'a str, sign| text.split_once(sign).map_or((text, None), |(one, other)| (one, Some(other)));
        let (rest, statuses) = cut(text, '|');
        let (rest, nearest_first) = rest.strip_suffix("~_agent").map_or((rest, false), |rest| (rest, true));
        if rest.contains(['~', '?']) {
            return Err(
                "nearness to another than `~_agent`, and Consul's parameters (`?`), are not supported".to_owned()
            );
        }
        let (rest, place) = cut(rest, '@');
        let (tag, name) = rest.rsplit_once('.').map_or((None, rest), |(tag, name)| (Some(tag), name));
        let statuses = statuses.map(|statuses| statuses.split(',').map(str::trim).collect::<Vec<_>>());
        let known = ["any", "passing", "warning", "critical", "maintenance"];
        if statuses.iter().flatten().any(|status| !known.contains(status)) {
            return Err(format!("a status is one of: {}", known.join(", ")));
        }
        Ok(Self { tag, name: name.trim(), place, nearest_first, statuses })
    }

    fn instances<'s>(&self, session: &'s Session) -> Result<Vec<&'s Listed>, String> {
        if self.name.is_empty() {
            return Ok(Vec::new());
        }
        let Some(Fact::Service(all)) = session.fact(Need::Service(self.name.to_owned()))? else {
            return Ok(Vec::new());
        };
        let is_tagged = |it: &&Listed| self.tag.is_none_or(|tag| it.instance.tags.iter().any(|own| own == tag));
        Ok(all.iter().filter(is_tagged).collect())
    }

    fn admits(&self, listed: &Listed) -> Option<bool> {
        Some(self.statuses.as_ref()?.iter().any(|wanted| ["any", status(listed)].contains(wanted)))
    }
}

/// Consul takes a check without a result for critical.
fn status(listed: &Listed) -> &'static str {
    listed.instance.health.map_or("critical", |health| status_name(Some(health)))
}

fn tags(listed: &Listed) -> Value {
    strings(listed.instance.tags.iter().collect::<std::collections::BTreeSet<_>>())
}

fn nomad_service(session: &Session, args: Args<'_>) -> Answer {
    let query = Query::parse(args.text(args.0.len() - 1)?)?;
    let mut found = query.instances(session)?;
    found.retain(|it| query.admits(it).unwrap_or_else(|| it.instance.is_serving()));
    match args.0.len() {
        1 => {}
        3 => {
            let (count, chooser) = (args.count(0)?, args.text(1)?);
            found.sort_by_cached_key(|it| it.instance.rank(it.alloc, chooser));
            found.truncate(count);
        }
        _ => return Err("it takes a name, or else a count, a key and a name".to_owned()),
    }
    Ok(list(found.into_iter().map(|it| {
        let fields = [
            ("ID", string(it.instance.id(it.alloc))),
            ("Name", string(&it.instance.name)),
            ("Address", string(&it.instance.address)),
            ("Port", Value::Int(it.instance.port.into())),
            ("Tags", tags(it)),
            ("Node", string(it.node.to_string())),
            ("Datacenter", string(&it.datacenter)),
            ("JobID", string(it.job.as_str())),
            ("AllocID", string(it.alloc.to_string())),
        ];
        record(session, fields)
    })))
}

fn service(session: &Session, args: Args<'_>) -> Answer {
    let text = (0..args.0.len()).map(|place| args.text(place)).collect::<Result<Vec<_>, _>>()?.join("|");
    let query = Query::parse(&text)?;
    let mut found = query.instances(session)?;
    found.retain(|it| query.admits(it).unwrap_or(status(it) == "passing"));
    found.retain(|it| query.place.is_none_or(|place| it.datacenter == place));
    let own_node = property(session, "node.unique.id");
    found.sort_by_cached_key(|it| (query.nearest_first && it.node.to_string() != own_node, it.node_name.as_str()));
    Ok(list(found.into_iter().map(|it| {
        let fields = [
            ("ID", string(it.instance.id(it.alloc))),
            ("Name", string(&it.instance.name)),
            ("Address", string(&it.instance.address)),
            ("Port", Value::Int(it.instance.port.into())),
            ("Tags", tags(it)),
            ("ServiceMeta", string_map(session, &it.instance.meta)),
            ("Status", string(status(it))),
            ("Node", string(&it.node_name)),
            ("NodeID", string(it.node.to_string())),
            ("NodeAddress", string(&it.node_address)),
        ];
        record(session, fields)
    })))
}

fn services(session: &Session, _: Args<'_>) -> Answer {
    let Some(Fact::Services(all)) = session.fact(Need::Services)? else { return Ok(list([])) };
    Ok(list(all.iter().map(|(name, tags)| record(session, [("Name", string(name)), ("Tags", strings(tags))]))))
}

fn grouped(services: &[Value], keys: impl Fn(&Value) -> Vec<String>) -> Value {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for service in services {
        keys(service).into_iter().for_each(|key| groups.entry(key).or_default().push(service.clone()));
    }
    map(groups.into_iter().map(|(key, members)| (key, list(members))))
}

fn by_tag(_: &Session, args: Args<'_>) -> Answer {
    Ok(grouped(args.list(0)?, |service| match service.field("Tags") {
        Some(Value::List(tags)) => tags.iter().map(Value::to_string).collect(),
        _ => Vec::new(),
    }))
}

fn by_meta(_: &Session, args: Args<'_>) -> Answer {
    let keys = args.text(0)?;
    if keys.len() > 256 {
        return Err("its keys are longer than 256 bytes".to_owned());
    }
    Ok(grouped(args.list(1)?, |service| {
        let part = |key: &str| {
            let (key, is_number) = key.strip_suffix("|int").map_or((key, false), |key| (key, true));
            let value = service.field("ServiceMeta").and_then(|meta| meta.field(key)?.as_str());
            match value.filter(|value| !value.is_empty()) {
                value if is_number => format!("{:05}", value.and_then(|it| it.parse::<i64>().ok()).unwrap_or(0)),
                Some(value) => value.to_owned(),
                None => format!("_no_{key}_"),
            }
        };
        vec![keys.split(',').map(part).collect::<Vec<_>>().join("_")]
    }))
}

/// Of `PATH@NAMESPACE.REGION`.
fn path(session: &Session, args: Args<'_>) -> Result<VariablePath, String> {
    let text = if args.0.is_empty() { "" } else { args.text(0)? };
    let (path, place) = text.split_once('@').unwrap_or((text, ""));
    let namespace = place.split('.').next().filter(|name| !name.is_empty());
    if namespace.is_some_and(|name| session.world.env.get("NOMAD_NAMESPACE").is_none_or(|own| own != name)) {
        return Err("a task may read only the variables of its own namespace".to_owned());
    }
    Ok(path.trim().trim_matches('/').into())
}

fn metadata(session: &Session, info: &VariableInfo) -> Value {
    let time = |time: drayman_events::Timestamp| string(super::time::as_go_prints(time));
    let fields = [
        ("Namespace", string(info.namespace.as_str())),
        ("Path", string(info.path.as_str())),
        ("CreateIndex", Value::Uint(info.created.0.0)),
        ("CreateTime", time(info.created.1)),
        ("ModifyIndex", Value::Uint(info.modified.0.0)),
        ("ModifyTime", time(info.modified.1)),
    ];
    record(session, fields)
}

fn variable(session: &Session, args: Args<'_>) -> Answer {
    let path = path(session, args)?;
    if let Some(made) = session.ledger().variables.get(&path) {
        return Ok(made.clone());
    }
    match session.fact(Need::Variable(path.clone()))? {
        Some(Fact::Variable(Some((info, items)))) => {
            let made = items_of(session, info, items);
            session.ledger().variables.insert(path, made.clone());
            return Ok(made);
        }
        Some(_) => session.awaits(Absent::Variable(path)),
        None => {}
    }
    Ok(Value::Nil)
}

fn items_of(session: &Session, info: &VariableInfo, items: &Items) -> Value {
    let (metadata, plain) = (metadata(session, info), string_map(session, items));
    let item = |(key, value): (&String, &String)| {
        let methods = [("Key", string(key)), ("Value", string(value)), ("String", string(value))];
        (key.clone(), session.endow(string(value), Lack::Error, methods))
    };
    let each: Vec<_> = items.iter().map(item).collect();
    let mut parent = if let Value::Map(fields) = &metadata { (**fields).clone() } else { BTreeMap::new() };
    parent.extend([("Items".into(), map(each.clone())), ("Metadata".into(), metadata.clone())]);
    let methods = [
        ("Keys", strings(items.keys())),
        ("Values", list(each.iter().map(|(_, item)| item.clone()))),
        ("Tuples", list(items.iter().map(|(key, value)| record(session, [("K", string(key)), ("V", string(value))])))),
        ("ItemsMap", plain),
        ("Metadata", metadata),
        ("Parent", map(parent)),
    ];
    session.endow(map(each), Lack::Empty, methods)
}

/// Each prints as its path.
fn variables(session: &Session, args: Args<'_>) -> Answer {
    let prefix = path(session, args)?;
    let Some(Fact::Variables(all)) = session.fact(Need::Variables)? else { return Ok(list([])) };
    Ok(list(all.iter().filter(|info| info.path.starts_with(prefix.as_str())).map(|info| {
        let metadata = metadata(session, info);
        let names = ["Namespace", "Path", "CreateIndex", "CreateTime", "ModifyIndex", "ModifyTime"];
        let methods = names.map(|name| (name, metadata.field(name).cloned().unwrap_or(Value::Nil)));
        session.endow(string(info.path.as_str()), Lack::Error, methods)
    })))
}
