//! The nodes of the job's pool, in the shapes of Consul's catalogue.

use drayman_events::lookup::{Fact, ListedNode, Need};
use gotmpl::Value;

use super::{OWN_NODE, property, record, services::instance, string_map};
use crate::{
    functions::{Answer, Args, Function, Kind, list, map, string, strings},
    session::Session,
};

/// With its metadata, if that is little.
const NODE_BYTES: usize = 4096;

/// These ask for more, so only a template that reads them waits for the answer.
pub const OF_NODE: &[Function] = &[("Services", 0..=0, |session, args| {
    let Some(&Kind::Node(id)) = session.kind_of(args.value(0)).as_deref() else { return Ok(list([])) };
    let Some(Fact::Service(all)) = session.fact(Need::NodeServices(id))? else { return Ok(list([])) };
    let more = |it: &drayman_events::catalogue::Instance| {
        [("Service", string(&it.name)), ("Meta", string_map(session, &it.meta))]
    };
    session.once("Services", &id.to_string(), || {
        Ok(list(all.iter().map(|it| record(session, instance(it, more(&it.instance))))))
    })
})];

pub const OF_INSTANCE: &[Function] = &[
    ("NodeMeta", 0..=0, |session, args| {
        let id = args.value(0).field("NodeID").and_then(Value::as_str).unwrap_or_default();
        session.once("NodeMeta", id, || match session.fact(Need::Node(id.to_owned()))? {
            Some(Fact::Nodes(found)) if let Some(node) = found.first() => Ok(string_map(session, &node.meta)),
            Some(_) => Err("its node is not in the job's pool".to_owned()),
            None => Ok(Value::Nil),
        })
    }),
    ("NodeTaggedAddresses", 0..=0, |_, args| {
        Ok(tagged(args.value(0).field("NodeAddress").and_then(Value::as_str).unwrap_or_default()))
    }),
];

/// `NAME@DATACENTER~_agent`, of which each part may be left out.
pub fn parse_query(text: &str) -> Result<(&str, Option<&str>, bool), String> {
    let (rest, nearest_first) = text.trim().strip_suffix("~_agent").map_or((text.trim(), false), |rest| (rest, true));
    if rest.contains(['~', '?']) {
        return Err("nearness to another than `~_agent`, and Consul's parameters (`?`), are not supported".to_owned());
    }
    let (name, place) = rest.split_once('@').unwrap_or((rest, ""));
    Ok((name, Some(place).filter(|place| !place.is_empty()), nearest_first))
}

fn query(args: Args<'_>) -> Result<&str, String> {
    if args.0.is_empty() { Ok("") } else { args.text(0) }
}

/// A node has one address.
fn tagged(address: &str) -> Value {
    map(["lan", "wan"].map(|tag| (tag, string(address))))
}

fn described(session: &Session, node: &ListedNode) -> Value {
    let fields = [
        ("ID", string(node.id.to_string())),
        ("Node", string(&node.name)),
        ("Address", string(&node.address)),
        ("Datacenter", string(&node.datacenter)),
        ("TaggedAddresses", tagged(&node.address)),
        ("Meta", string_map(session, &node.meta)),
    ];
    record(session, map(fields))
}

/// It takes no gateway to describe it.
fn own(session: &Session) -> Option<ListedNode> {
    let entry = |(name, value): (&String, &String)| Some((name.strip_prefix("meta.")?.to_owned(), value.clone()));
    Some(ListedNode {
        id: property(session, OWN_NODE).parse().ok()?,
        name: property(session, "node.unique.name").to_owned(),
        address: property(session, "attr.unique.network.ip-address").to_owned(),
        datacenter: property(session, "node.datacenter").to_owned(),
        meta: session.world.env.iter().filter_map(entry).collect(),
    })
}

pub fn node(session: &Session, args: Args<'_>) -> Answer {
    session.once("node", query(args)?, || {
        let (name, place, _) = parse_query(query(args)?)?;
        let is_there = |node: &ListedNode| place.is_none_or(|place| node.datacenter == place);
        let found = match name {
            "" => own(session).filter(is_there),
            name if let Some(Fact::Nodes(named)) = session.fact(Need::Node(name.to_owned()))? => {
                named.iter().find(|node| is_there(node)).cloned()
            }
            _ => None,
        };
        Ok(found.map_or(Value::Nil, |node| {
            session.of_kind(map([("Node", described(session, &node))]), Kind::Node(node.id))
        }))
    })
}

pub fn nodes(session: &Session, args: Args<'_>) -> Answer {
    session.once("nodes", query(args)?, || {
        let ("", place, nearest_first) = parse_query(query(args)?)? else {
            return Err("a datacenter is written with @ before it".to_owned());
        };
        let Some(Fact::Nodes(all)) = session.fact(Need::Nodes(place.map(str::to_owned)))? else { return Ok(list([])) };
        session.reserve(all.len() * NODE_BYTES)?;
        let (mut all, own) = (Vec::from_iter(all), property(session, OWN_NODE).parse().ok());
        all.sort_by_key(|node| (nearest_first && Some(node.id) != own, &node.name));
        Ok(list(all.into_iter().map(|node| described(session, node))))
    })
}

/// Its argument asks Consul to leave out those that it cannot reach. Here one cluster has them all.
pub fn datacenters(session: &Session, _: Args<'_>) -> Answer {
    let Some(Fact::Datacenters(all)) = session.fact(Need::Datacenters)? else { return Ok(list([])) };
    Ok(strings(all))
}
