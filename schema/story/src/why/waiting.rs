//! What keeps waiting work off each node. It is worked out afresh, since the scheduler records only counts, and only
//! when it has cause to look.

use std::sync::Arc;

use drayman_events::{Dimension, Filter, GroupName, JobKey, job::Group};
use drayman_state::{JobVersion, Node, Usage, suitability::Rules};

use super::{
    Mention,
    fit::verdicts,
    inquiry::{Found, Inquiry},
};
use crate::{
    Realm, Subject,
    sentence::job_called,
    words::{counted, listed},
};

const SHOWN_GROUPS: usize = 4;
const SHOWN_FILTERS: usize = 8;
const SHOWN_NODES: usize = 6;

impl Inquiry<'_> {
    /// Adds a finding for each thing that rules nodes out, and gives the gist. `None` if nothing waits.
    pub fn explain_waiting(&mut self, key: &JobKey, only: Option<&GroupName>) -> Found<Option<String>> {
        let state = Arc::clone(&self.state);
        let Some(job) = state.job(key).filter(|job| job.stopped.is_none()) else { return Ok(None) };
        let Some(blocked) = state.blocked_eval(key) else {
            let is_unseen = state.pending_evals(key).next().is_some() && state.present_allocs_of(key).next().is_none();
            return Ok(is_unseen.then(|| "The scheduler has yet to look at it; check that one is running.".to_owned()));
        };
        let waiting = blocked.shortfalls.iter().filter(|shortfall| only.is_none_or(|only| *only == shortfall.group));
        let waiting: Vec<_> =
            waiting.filter_map(|it| Some((job.spec.group(&it.group)?, it.missing as usize))).collect();
        if waiting.is_empty() {
            return Ok(None);
        }
        self.cite_index(blocked.modified.index)?;
        let rules = Rules::new(&job.spec);
        let mut gists = Vec::new();
        for (group, missing) in waiting.iter().take(SHOWN_GROUPS) {
            let prefix = if waiting.len() > 1 { format!("For group {}: ", group.name) } else { String::new() };
            let verb = if *missing == 1 { "waits" } else { "wait" };
            let reasons = self.explain_group(job, group, &rules, &prefix)?;
            gists.push(format!(
                "{} of group {} {verb} for a node: {reasons}.",
                counted(*missing, "allocation"),
                group.name
            ));
        }
        if waiting.len() > SHOWN_GROUPS {
            self.note(format!("Work waits in {} too.", counted(waiting.len() - SHOWN_GROUPS, "more group")));
        }
        Ok(Some(gists.join(" ")))
    }

    fn explain_group(&mut self, job: &JobVersion, group: &Group, rules: &Rules, prefix: &str) -> Found<String> {
        let state = Arc::clone(&self.state);
        let (mut gists, verdicts) = (Vec::new(), verdicts(&state, job, group, rules));
        for (filter, nodes) in verdicts.iter().take(SHOWN_FILTERS) {
            let shown =
                |(node, usage): &(&Node, Usage)| match filter.as_ref().and_then(|it| detail(self, it, node, usage)) {
                    Some(detail) => format!("{} ({detail})", node.profile.name),
                    None => node.profile.name.clone(),
                };
            let names: Vec<_> = nodes.iter().take(SHOWN_NODES).map(shown).collect();
            let (count, names_nodes) = (counted(nodes.len(), "node"), self.may_tell(Realm::Nodes));
            let names = match nodes.len().saturating_sub(SHOWN_NODES) {
                _ if !names_nodes => count.clone(),
                0 => listed(&names, SHOWN_NODES),
                more => format!("{} and {more} more", names.join(", ")),
            };
            let (gist, sentence) = match filter {
                Some(filter) => {
                    let (gist, need) = objection(filter, job, group);
                    (format!("{gist} rules out {count}"), format!("{}{need} rules out {names}.", capitalized(&gist)))
                }
                None => {
                    (format!("{count} would do"), format!("It would fit on {names}, but the scheduler has yet to act."))
                }
            };
            let about = match &nodes[..] {
                [(node, _)] if names_nodes => Subject::Node(node.id),
                _ => Subject::Job(job.spec.key()),
            };
            if let (Some(filter), Some((node, _))) = (filter, nodes.first()) {
                self.cite_closure(node, filter)?;
            }
            self.find(Mention::from(&about), format!("{prefix}{sentence}"));
            gists.push(gist);
        }
        if verdicts.len() > SHOWN_FILTERS {
            gists.push(counted(verdicts.len() - SHOWN_FILTERS, "more reason"));
        }
        Ok(if gists.is_empty() { "the cluster has no node for it".to_owned() } else { gists.join("; ") })
    }

    /// The event that closed the node to all work, if that is what rules it out.
    fn cite_closure(&mut self, node: &Node, filter: &Filter) -> Found<()> {
        let since = match filter {
            Filter::NodeRemoved => node.removal.as_ref().map(|removal| removal.at),
            Filter::NodeDown | Filter::NodeLeft => Some(node.liveness_changed),
            Filter::Draining => node.drain.as_ref().map(|drain| drain.started),
            Filter::Ineligible => Some(node.eligibility_changed),
            Filter::Unhealthy => Some(node.health_changed),
            Filter::Uncounted => node.recount_owed,
            Filter::Pressure(signal) => node.pressure.get(signal).map(|pressure| pressure.started),
            Filter::Datacenter
            | Filter::NodePool
            | Filter::Driver(_)
            | Filter::Volume(_)
            | Filter::ReadOnlyVolume(_)
            | Filter::Constraint(_)
            | Filter::Exhausted(_) => None,
        };
        since.map_or(Ok(()), |since| self.cite_index(since.index).map(drop))
    }
}

/// What rules nodes out, and what the job asks for in that respect.
fn objection(filter: &Filter, job: &JobVersion, group: &Group) -> (String, String) {
    let (needs, plain) = (group.resources(), |text: &str| (text.to_owned(), String::new()));
    let lack =
        |what: &str, amount: u64, unit: &str| (format!("lack of {what}"), format!(" (it needs {amount} {unit})"));
    match filter {
        Filter::NodeDown => plain("being down"),
        Filter::NodeLeft => plain("having left"),
        Filter::NodeRemoved => plain("removal"),
        Filter::Draining => plain("a drain"),
        Filter::Ineligible => plain("being ineligible"),
        Filter::Unhealthy => plain("a failing health command"),
        Filter::Uncounted => plain("having yet to report to the restored log"),
        Filter::Pressure(signal) => plain(&format!("{} pressure", signal.resource())),
        Filter::Datacenter => {
            ("the job's choice of datacenters".into(), format!(" ({})", job.spec.datacenters.join(", ")))
        }
        Filter::NodePool => ("the job's node pool".to_owned(), format!(" ({})", job.spec.node_pool)),
        Filter::Driver(name) => plain(&format!("lack of the driver {name}")),
        Filter::Volume(name) => plain(&format!("lack of the host volume {name}")),
        Filter::ReadOnlyVolume(name) => plain(&format!("the need to write to the host volume {name}")),
        Filter::Constraint(text) => plain(&format!("the constraint {text}")),
        Filter::Exhausted(Dimension::Cpu) => lack("CPU", needs.cpu_mhz, "MHz"),
        Filter::Exhausted(Dimension::Memory) => lack("memory", needs.memory_mb, "MB"),
        Filter::Exhausted(Dimension::Disk) => lack("disk", needs.disk_mb, "MB"),
        Filter::Exhausted(Dimension::Port(port)) => plain(&format!("the need for port {port}")),
        Filter::Exhausted(Dimension::DynamicPorts) => plain("lack of dynamic ports"),
    }
}

/// What the node has instead.
fn detail(inquiry: &Inquiry, filter: &Filter, node: &Node, usage: &Usage) -> Option<String> {
    let free = node.profile.allocatable() - usage.resources;
    Some(match filter {
        Filter::Datacenter => format!("in {}", node.profile.datacenter),
        Filter::NodePool => format!("in {}", node.profile.pool),
        Filter::Driver(name) => {
            node.profile.drivers.get(name).map(|it| it.description.clone()).filter(|it| !it.is_empty())?
        }
        Filter::Constraint(text) => match node.property(text.strip_prefix("${")?.split_once('}')?.0) {
            Some(value) => format!("has {}", crate::sentence::parts::value(&value)),
            None => "not set".to_owned(),
        },
        Filter::Exhausted(Dimension::Cpu) => format!("{} MHz free", free.cpu_mhz),
        Filter::Exhausted(Dimension::Memory) => format!("{} MB free", free.memory_mb),
        Filter::Exhausted(Dimension::Disk) => format!("{} MB free", free.disk_mb),
        Filter::Exhausted(Dimension::Port(port)) => {
            let mut held = inquiry.state.live_allocs_on(node.id);
            match held.find(|alloc| alloc.ports.iter().any(|taken| taken.port == *port)) {
                Some(holder) if inquiry.may_tell(Realm::Jobs(&holder.job.namespace)) => {
                    format!("taken by {} of {}", holder.id.short(), job_called(&holder.job))
                }
                Some(_) => "taken".to_owned(),
                None => "reserved".to_owned(),
            }
        }
        _ => return None,
    })
}

fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
