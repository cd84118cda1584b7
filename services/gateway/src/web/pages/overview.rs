//! The cluster at a glance.

use std::{collections::BTreeMap, sync::Arc};

use drayman_events::Resources;
use drayman_state::{Alloc, FollowUp, State};
use drayman_story::{Realm, Subject};
use maud::{Markup, html};

use crate::{
    call::Call,
    http::{Failure, Outcome},
    web::{
        address::Address,
        frame::{Page, Section},
        parts::{
            alloc_name, allocated, card, history, job_name, plain_time,
            status::{self, Status, Tone},
        },
        visit::{Visit, serve},
    },
};

const MOST_CONCERNS: usize = 12;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Concern {
    status: Status,
    name: String,
    subject: Option<Subject>,
    reason: String,
}

/// The worst few, and how many there are.
#[derive(Debug, Default)]
struct Concerns {
    worst: Vec<Concern>,
    count: usize,
}

impl Concerns {
    fn add(&mut self, status: Status, name: String, subject: Option<Subject>, reason: String) {
        let concern = Concern { status, name, subject, reason };
        self.worst.insert(self.worst.partition_point(|other| *other < concern), concern);
        self.worst.truncate(MOST_CONCERNS);
        self.count += 1;
    }

    fn add_cluster(&mut self, state: &State) {
        if let Some((brake, _)) = &state.cluster().brake {
            let reason =
                format!("{} of {} nodes fell silent together, so none is marked down", brake.silent, brake.nodes);
            self.add(Status(Tone::Bad, "brake"), "Liveness".to_owned(), None, reason);
        }
        if let Some(held) = &state.roster().held {
            let reason =
                format!("its list would drop {} of {} members, and awaits an operator", held.would_leave, held.members);
            self.add(Status(Tone::Bad, "held"), "Discovery".to_owned(), None, reason);
        }
    }
}

type Counts = BTreeMap<Status, usize>;

pub async fn show(call: Call) -> Outcome {
    serve(call, Section::Overview, "/ui/", page).await
}

async fn page(visit: Arc<Visit>) -> Result<Page, Failure> {
    let (mut concerns, [mut nodes, mut jobs, mut allocs]) = (Concerns::default(), <[Counts; 3]>::default());
    let (mut used, mut whole) = (Resources::default(), Resources::default());
    let sees_nodes = visit.clearance.allows(Realm::Nodes);
    if sees_nodes {
        visit.read(|state| concerns.add_cluster(state)).await?;
    }
    visit
        .each_node(|state, node| {
            let status = status::of_node(node);
            *nodes.entry(status).or_default() += 1;
            if node.is_ready() && node.removal.is_none() {
                (used, whole) = (used + state.usage(node.id).resources, whole + node.profile.allocatable());
            }
            if status.0 < Tone::Good {
                concerns.add(
                    status,
                    node.profile.name.clone(),
                    Some(Subject::Node(node.id)),
                    status::node_reason(node),
                );
            }
        })
        .await?;
    visit
        .each_job(|state, job| {
            if job.is_purged() {
                return;
            }
            let (status, key) = (status::of_job(state, job), job.spec.key());
            *jobs.entry(status).or_default() += 1;
            if status.0 == Tone::Warn {
                let reasons: Vec<_> = status::shortfalls(state, job).iter().map(status::waiting_reason).collect();
                concerns.add(status, job_name(&key), Some(Subject::Job(key)), reasons.join(" "));
            }
        })
        .await?;
    visit
        .each_alloc(|state, alloc| {
            let status = status::of_alloc(alloc);
            *allocs.entry(status).or_default() += 1;
            if status.0 <= Tone::Warn && is_missed(state, alloc) {
                concerns.add(status, alloc_name(alloc), Some(Subject::Alloc(alloc.id)), prospect(alloc));
            }
        })
        .await?;

    let body = html! {
        (card("Needs attention", attention(&visit, &concerns)))
        div.tiles data-key="tiles" {
            @if sees_nodes { (tile("Nodes", &visit.link("/ui/nodes"), &nodes)) }
            (tile("Jobs", &visit.link("/ui/jobs"), &jobs))
            (tile("Allocations", &visit.link("/ui/allocations"), &allocs))
            @if sees_nodes { (card("Allocated on ready nodes", allocated(used, whole))) }
        }
        (history::recent(&visit, None).await)
    };
    Ok(Page::new("Overview", body))
}

/// Its job still wants the work, and nothing has taken it over.
fn is_missed(state: &State, alloc: &Alloc) -> bool {
    alloc.replaced_by.is_none()
        && alloc.is_wanted()
        && state.job(&alloc.job).is_some_and(|job| job.stopped.is_none() && job.job_index == alloc.job_index)
}

fn prospect(alloc: &Alloc) -> String {
    match alloc.follow_up {
        Some(FollowUp::At(time)) => format!("to be replaced at {}", plain_time(time)),
        Some(FollowUp::Never) => "its job allows no further attempt".to_owned(),
        None => "it has not been replaced".to_owned(),
    }
}

fn attention(visit: &Visit, concerns: &Concerns) -> Markup {
    html! {
        @if concerns.count == 0 {
            p.empty {
                (Status(Tone::Good, "all well"))
                @if visit.clearance.is_full() { " No node is in trouble, and no work is waiting." }
                @else { " Nothing that your token may see is in trouble." }
            }
        }
        ul #attention {
            @for Concern { status, name, subject, reason } in &concerns.worst {
                li data-key=(format!("{name} {subject:?}")) {
                    span { (status) }
                    @if let Some(subject) = subject { a href=(visit.link_to(subject)) { (name) } } @else {
                        b { (name) }
                    }
                    span { (reason) }
                }
            }
        }
        @if concerns.count > MOST_CONCERNS {
            p.more { "And " (concerns.count - MOST_CONCERNS) " more, which the counts below lead to." }
        }
    }
}

fn tile(title: &str, list: &Address, counts: &Counts) -> Markup {
    let body = html! {
        a.total href=(list) aria-label={ "All " (title) } { (counts.values().sum::<usize>()) }
        ul.counts {
            @for (status, count) in counts {
                li data-key=(status.1) { a href=(list.with("status", status.1)) { (status) b { (count) } } }
            }
        }
    };
    card(title, body)
}
