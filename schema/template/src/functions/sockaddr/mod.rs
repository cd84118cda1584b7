//! `sockaddr`, whose argument is a template of its own, in the language of go-sockaddr, about the node's interfaces.

mod network;

use std::{cmp::Ordering, sync::Arc};

pub use self::network::Network;
use super::{Answer, Args, Dialect, Function, Kind, list, string, text};
use crate::{Compiled, Problem, session::Session};

const MAX_QUERY_BYTES: usize = 2048;
/// Each query is charged this for good, since the time to parse it is another thread's.
const QUERY_BYTES: usize = 64 * 1024;
/// Linux's bits, by Go's names.
const FLAGS: [(u32, &str); 6] =
    [(1, "up"), (2, "broadcast"), (8, "loopback"), (0x10, "pointtopoint"), (0x1000, "multicast"), (0x40, "running")];

/// One address of one of the node's interfaces.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Interface {
    pub name: Arc<str>,
    pub network: Network,
    /// Linux's `IFF_` bits.
    pub flags: u32,
    pub has_default_route: bool,
}

pub const ALL: &[Function] = &[("sockaddr", 1..=1, |it, args| {
    let query = args.text(0)?;
    it.once("sockaddr", query, || {
        it.ledger().meter.charge(QUERY_BYTES)?;
        let compiled =
            Compiled::in_dialect(&wrapped(query)?, ("{{", "}}"), Dialect::Sockaddr).map_err(first_problem)?;
        it.execute_other(&compiled, &made(it, all(it))?).map(string)
    })
})];

pub const IN_QUERY: &[Function] = &[
    ("GetAllInterfaces", 0..=0, |it, _| made(it, all(it))),
    ("GetDefaultInterfaces", 0..=0, |it, _| made(it, all(it).filter(|it| it.has_default_route))),
    ("GetPrivateInterfaces", 0..=0, |it, _| made(it, reachable(it, true))),
    ("GetPublicInterfaces", 0..=0, |it, _| made(it, reachable(it, false))),
    ("GetPrivateIP", 0..=0, |it, _| addresses(reachable(it, true).take(1))),
    ("GetPublicIP", 0..=0, |it, _| addresses(reachable(it, false).take(1))),
    ("GetPrivateIPs", 0..=0, |it, _| addresses(reachable(it, true))),
    ("GetPublicIPs", 0..=0, |it, _| addresses(reachable(it, false))),
    ("GetInterfaceIP", 1..=1, |it, args| addresses(named(it, args)?.filter(|it| it.network.is_forwardable()).take(1))),
    ("GetInterfaceIPs", 1..=1, |it, args| addresses(named(it, args)?)),
    ("include", 3..=3, |it, args| made(it, select(given(it, args)?, args.text(0)?, args.text(1)?, true)?)),
    ("exclude", 3..=3, |it, args| made(it, select(given(it, args)?, args.text(0)?, args.text(1)?, false)?)),
    ("sort", 2..=2, |it, args| made(it, sorted(given(it, args)?, args.text(0)?)?)),
    ("limit", 2..=2, |it, args| made(it, given(it, args)?.into_iter().take(args.count(0)?))),
    ("offset", 2..=2, |it, args| {
        let (all, offset) = (given(it, args)?, super::sprig::integer(args.value(0)));
        let count = usize::try_from(offset.unsigned_abs()).ok().filter(|count| *count <= all.len());
        let count = count.ok_or("there are fewer addresses than that")?;
        made(it, all[if offset < 0 { all.len() - count } else { count }..].iter().cloned())
    }),
    ("unique", 2..=2, |it, args| {
        let mut all = given(it, args)?;
        match &*args.text(0)?.to_lowercase() {
            "address" => all.dedup_by_key(|it| it.network.address),
            "name" => all.dedup_by_key(|it| it.name.clone()),
            _ => return Err("it takes \"address\" or \"name\"".to_owned()),
        }
        made(it, all)
    }),
    ("math", 3..=3, |it, args| {
        let (operation, operand) = (args.text(0)?, args.text(1)?);
        let changed = |it: Interface| Ok(Interface { network: math(it.network, operation, operand)?, ..it });
        made(it, given(it, args)?.into_iter().map(changed).collect::<Result<Vec<_>, String>>()?)
    }),
    ("attr", 2..=2, first_attribute),
    ("Attr", 2..=2, first_attribute),
    ("join", 3..=3, |it, args| {
        let texts = given(it, args)?.into_iter().map(|it| it.attribute(args.text(0)?).map(string));
        text::join(Args(&[args.value(1).clone(), list(texts.collect::<Result<Vec<_>, _>>()?)]))
    }),
];

pub const METHODS: &[Function] = &[
    ("Name", 0..=0, |it, args| first_attribute(it, Args(&[string("name"), args.value(0).clone()]))),
    ("Flags", 0..=0, |it, args| first_attribute(it, Args(&[string("flags"), args.value(0).clone()]))),
];

/// The text of the template that a query stands for.
pub fn wrapped(query: &str) -> Result<String, String> {
    if query.len() > MAX_QUERY_BYTES {
        return Err(format!("the query is longer than {MAX_QUERY_BYTES} bytes"));
    }
    Ok(format!("{{{{ {query} }}}}"))
}

pub fn first_problem(problems: Vec<Problem>) -> String {
    let problem = problems.into_iter().next().map(|it| Problem {
        line: 0,
        help: it.help.filter(|it| !it.contains("delimiter")),
        ..it
    });
    problem.map(|it| it.to_string()).unwrap_or_default()
}

impl Interface {
    fn flag_names(&self) -> impl Iterator<Item = &'static str> {
        FLAGS.into_iter().filter(|(bit, _)| self.flags & bit != 0).map(|(_, name)| name)
    }

    fn has_flag(&self, name: &str) -> Result<bool, String> {
        let (address, has) = (self.network.address, |name| self.flag_names().any(|own| own == name));
        Ok(match name {
            "up" | "broadcast" | "loopback" | "multicast" => has(name),
            "down" => !has("up"),
            "point-to-point" => has("pointtopoint"),
            "forwardable" => self.network.is_forwardable(),
            "unspecified" => address.is_unspecified(),
            "link-local unicast" => self.network.is_link_local(),
            "global unicast" => !(address.is_loopback() || address.is_unspecified() || self.network.is_link_local()),
            // No interface has such an address as its own.
            "interface-local multicast" | "link-local multicast" => false,
            _ => return Err("there is no such flag".to_owned()),
        })
    }

    fn attribute(&self, name: &str) -> Result<String, String> {
        match &*name.to_lowercase() {
            "name" => Ok(self.name.to_string()),
            "flags" => Ok(self.flag_names().collect::<Vec<_>>().join("|")),
            name => {
                self.network.attribute(name).ok_or_else(|| "an address of this type has no such attribute".to_owned())
            }
        }
    }
}

fn all(session: &Session) -> impl Iterator<Item = Interface> {
    session.world.interfaces.iter().cloned()
}

fn made(session: &Session, interfaces: impl IntoIterator<Item = Interface>) -> Answer {
    Ok(list(
        interfaces
            .into_iter()
            .map(|it| session.of_kind(string(format!("{} {{{}}}", it.network, it.name)), Kind::Interface(it))),
    ))
}

/// The last argument, which is a list of them or one.
fn given(session: &Session, args: Args<'_>) -> Result<Vec<Interface>, String> {
    let last = args.0.len() - 1;
    let interface = |value| match session.kind_of(value).as_deref() {
        Some(Kind::Interface(it)) => Ok(it.clone()),
        _ => Err(args.unfit(last, "interfaces")),
    };
    args.list(last).unwrap_or(&args.0[last..]).iter().map(interface).collect()
}

fn first_attribute(session: &Session, args: Args<'_>) -> Answer {
    given(session, args)?.first().map_or(Ok(String::new()), |it| it.attribute(args.text(0)?)).map(string)
}

fn addresses(interfaces: impl Iterator<Item = Interface>) -> Answer {
    Ok(string(interfaces.map(|it| it.network.address.to_string()).collect::<Vec<_>>().join(" ")))
}

/// The best comes first.
fn reachable(session: &Session, is_private: bool) -> impl Iterator<Item = Interface> {
    let fits = |it: &Interface| {
        it.has_flag("up") == Ok(true) && it.network.is_forwardable() && it.network.is_private() == is_private
    };
    sorted(all(session).filter(fits).collect(), "default,type,size").into_iter().flatten()
}

fn named(session: &Session, args: Args<'_>) -> Result<impl Iterator<Item = Interface>, String> {
    Ok(sorted(select(all(session).collect(), "name", args.text(0)?, true)?, "type,size")?.into_iter())
}

fn select(
    interfaces: Vec<Interface>,
    criterion: &str,
    wanted: &str,
    is_match_kept: bool,
) -> Result<Vec<Interface>, String> {
    let (criterion, mut kept) = (criterion.to_lowercase(), Vec::new());
    let pattern = matches!(&*criterion, "address" | "name").then(|| text::regex(wanted, "")).transpose()?;
    for it in interfaces {
        let test = |wanted: &str| match &*criterion {
            "flag" | "flags" => it.has_flag(wanted),
            "network" => Ok(Network::parse(wanted).ok_or("a network is written as 10.0.0.0/8")?.holds(it.network)),
            "rfc" | "rfcs" => it.network.is_in_rfc(wanted),
            "size" => Ok(wanted.parse() == Ok(it.network.prefix)),
            "port" => Ok(wanted == "0"),
            "type" if matches!(wanted, "ip" | "ipv4" | "ipv6" | "unix") => {
                Ok(wanted == "ip" || it.attribute("type")?.eq_ignore_ascii_case(wanted))
            }
            "type" => Err("a type is ip, ipv4, ipv6 or unix".to_owned()),
            _ => Err("a criterion is address, flags, name, network, port, rfc, size or type".to_owned()),
        };
        let is_match = match &pattern {
            Some(pattern) => {
                pattern.is_match(&if criterion == "name" { it.name.to_string() } else { it.network.to_string() })
            }
            None => {
                let verdicts = wanted.to_lowercase().split('|').map(test).collect::<Result<Vec<_>, _>>()?;
                if criterion.starts_with("flag") { !verdicts.contains(&false) } else { verdicts.contains(&true) }
            }
        };
        kept.extend((is_match == is_match_kept).then_some(it));
    }
    Ok(kept)
}

fn sorted(mut interfaces: Vec<Interface>, criteria: &str) -> Result<Vec<Interface>, String> {
    // The sort is stable, so the last criterion is applied first.
    for criterion in criteria.to_lowercase().rsplit(',').map(str::trim) {
        let name = criterion.trim_start_matches(['+', '-']);
        let order: fn(&Interface, &Interface) -> Ordering = match name {
            "address" => |a, b| a.network.bits().cmp(&b.network.bits()),
            "size" => |a, b| a.network.prefix.cmp(&b.network.prefix),
            "type" => |a, b| a.network.width().cmp(&b.network.width()),
            "name" => |a, b| a.name.cmp(&b.name),
            "default" => |a, b| b.has_default_route.cmp(&a.has_default_route),
            "private" => |a, b| b.network.is_private().cmp(&a.network.is_private()),
            "port" => |_, _| Ordering::Equal,
            _ => return Err("a criterion is address, default, name, port, private, size or type".to_owned()),
        };
        // The addresses and sizes of two families do not compare.
        let family = |it: &Interface| matches!(name, "address" | "size") && it.network.address.is_ipv6();
        interfaces.sort_by(|a, b| {
            family(a).cmp(&family(b)).then(if criterion.starts_with('-') { order(b, a) } else { order(a, b) })
        });
    }
    Ok(interfaces)
}

fn math(network: Network, operation: &str, operand: &str) -> Result<Network, String> {
    let step = || {
        let step = operand.parse::<i128>().ok().filter(|_| operand.starts_with(['+', '-']));
        step.map(i128::cast_unsigned).ok_or("the number needs its sign")
    };
    Ok(match &*operation.to_lowercase() {
        "address" => network.with_bits(network.bits().wrapping_add(step()?)),
        "network" => network.with_bits(network.first() | step()? & network.host_mask()),
        "mask" => {
            let prefix = operand
                .parse()
                .ok()
                .filter(|prefix| *prefix <= network.width())
                .ok_or("the mask is not a number of bits")?;
            Network { prefix: network.prefix.min(prefix), ..network.with_bits(Network { prefix, ..network }.first()) }
        }
        _ => return Err("an operation is address, network or mask".to_owned()),
    })
}
