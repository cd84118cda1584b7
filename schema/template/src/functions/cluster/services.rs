//! The service catalogue.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{
    catalogue::status_name,
    lookup::{Fact, Listed, Need},
};
use gotmpl::Value;

use super::{OWN_NODE, property, record, string_map};
use crate::{
    functions::{Answer, Args, Kind, list, map, string, strings},
    meter::ENTRY_BYTES,
    session::Session,
};

/// With its tags and its metadata, if they are few.
const INSTANCE_BYTES: usize = 4096;
const MAX_QUERY_BYTES: usize = 2048;

/// `TAG.NAME@PLACE~_agent|STATUS,STATUS`, of which only the name is needed.
pub struct Query<'a> {
    tag: Option<&'a str>,
    name: &'a str,
    place: Option<&'a str>,
    nearest_first: bool,
    statuses: Option<Vec<&'a str>>,
}

impl<'a> Query<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        if text.len() > MAX_QUERY_BYTES {
            return Err(format!("the query is longer than {MAX_QUERY_BYTES} bytes"));
        }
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
        session.reserve(all.len() * INSTANCE_BYTES)?;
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

/// What every kind of listing has, and then `more`.
pub fn instance<const N: usize>(Listed { instance, alloc, .. }: &Listed, more: [(&str, Value); N]) -> Value {
    let fields = [
        ("ID", string(instance.id(*alloc))),
        ("Name", string(&instance.name)),
        ("Address", string(&instance.address)),
        ("Port", Value::Int(instance.port.into())),
        ("Tags", strings(instance.tags.iter().collect::<BTreeSet<_>>())),
    ];
    map(fields.into_iter().chain(more))
}

pub fn nomad_service(session: &Session, args: Args<'_>) -> Answer {
    let text = args.text(args.0.len() - 1)?;
    let choice = match args.0.len() {
        1 => None,
        3 => Some((args.count(0)?, args.text(1)?)),
        _ => return Err("it takes a name, or else a count, a key and a name".to_owned()),
    };
    session.once(
        "nomadService",
        &choice.map_or(format!(" {text}"), |(count, key)| format!("{count} {} {key}{text}", key.len())),
        || {
            let query = Query::parse(text)?;
            let mut found = query.instances(session)?;
            found.retain(|it| query.admits(it).unwrap_or_else(|| it.instance.is_serving()));
            if let Some((count, chooser)) = choice {
                found.sort_by_cached_key(|it| it.instance.rank(it.alloc, chooser));
                found.truncate(count);
            }
            Ok(list(found.into_iter().map(|it| {
                let more = [
                    ("Node", string(it.node.to_string())),
                    ("Datacenter", string(&it.datacenter)),
                    ("JobID", string(it.job.as_str())),
                    ("AllocID", string(it.alloc.to_string())),
                ];
                record(session, instance(it, more))
            })))
        },
    )
}

pub fn service(session: &Session, args: Args<'_>) -> Answer {
    let text = (0..args.0.len()).map(|place| args.text(place)).collect::<Result<Vec<_>, _>>()?.join("|");
    session.once("service", &text, || {
        let query = Query::parse(&text)?;
        let mut found = query.instances(session)?;
        found.retain(|it| query.admits(it).unwrap_or(status(it) == "passing"));
        found.retain(|it| query.place.is_none_or(|place| it.datacenter == place));
        let own_node = property(session, OWN_NODE);
        found.sort_by_cached_key(|it| (query.nearest_first && it.node.to_string() != own_node, it.node_name.as_str()));
        Ok(list(found.into_iter().map(|it| {
            let more = [
                ("ServiceMeta", string_map(session, &it.instance.meta)),
                ("Status", string(status(it))),
                ("Node", string(&it.node_name)),
                ("NodeID", string(it.node.to_string())),
                ("NodeAddress", string(&it.node_address)),
            ];
            session.of_kind(instance(it, more), Kind::Instance)
        })))
    })
}

pub fn services(session: &Session, _: Args<'_>) -> Answer {
    let Some(Fact::Services(all)) = session.fact(Need::Services)? else { return Ok(list([])) };
    let service = |(name, tags)| record(session, map([("Name", string(name)), ("Tags", strings(tags))]));
    session.once("services", "", || Ok(list(all.iter().map(service))))
}

fn grouped(session: &Session, services: &[Value], keys: impl Fn(&Value) -> Vec<String>) -> Answer {
    let (mut groups, mut bytes) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for service in services {
        for key in keys(service) {
            bytes += 4 * ENTRY_BYTES + 2 * key.len();
            session.reserve(bytes)?;
            groups.entry(key).or_default().push(service.clone());
        }
    }
    Ok(map(groups.into_iter().map(|(key, members)| (key, list(members)))))
}

pub fn by_tag(session: &Session, args: Args<'_>) -> Answer {
    grouped(session, args.list(0)?, |service| match service.field("Tags") {
        Some(Value::List(tags)) => tags.iter().map(Value::to_string).collect(),
        _ => Vec::new(),
    })
}

pub fn by_meta(session: &Session, args: Args<'_>) -> Answer {
    let keys = args.text(0)?;
    if keys.len() > 256 {
        return Err("its keys are longer than 256 bytes".to_owned());
    }
    grouped(session, args.list(1)?, |service| {
        let part = |key: &str| {
            let (key, is_number) = key.strip_suffix("|int").map_or((key, false), |key| (key, true));
            let value = service.field("ServiceMeta").and_then(|meta| meta.field(key)?.as_str());
            match value.filter(|value| !value.is_empty()) {
                value if is_number => format!("{:05}", value.and_then(|it| it.parse::<i64>().ok()).unwrap_or(0)),
                Some(value) => format!("{value:.4096}"),
                None => format!("_no_{key}_"),
            }
        };
        vec![keys.split(',').map(part).collect::<Vec<_>>().join("_")]
    })
}
