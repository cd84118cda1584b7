//! From what a person typed to the subject that they mean.

use drayman_events::{Index, Namespace};

use crate::{Annals, Order, Selection, Subject, Unavailable, words::node_called};

const MOST_CANDIDATES: usize = 256;
const SHOWN_CANDIDATES: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unnamed {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("the history knows no {kinds} whose name or ID is or starts with {typed:?}{}", expiry(*base))]
    Unknown { kinds: &'static str, typed: String, base: Index },
    #[error("no job in this namespace is called {typed:?}, but the namespace {namespace:?} has one")]
    Elsewhere { typed: String, namespace: Namespace },
    /// Each choice is a line: what to type, and what that is.
    #[error("{typed:?} could mean several things; name one of these:\n  {}", choices.join("\n  "))]
    Ambiguous { typed: String, choices: Vec<String> },
}

/// The name may well be right.
fn expiry(base: Index) -> String {
    if base == Index::ZERO {
        return String::new();
    }
    format!("; events up to index {base} have expired, so try an earlier export with --file")
}

fn kind(subject: &Subject) -> &'static str {
    match subject {
        Subject::Job(_) => "job",
        Subject::Alloc(_) => "alloc",
        Subject::Node(_) => "node",
    }
}

/// All that `typed` may mean, and at least one. `job:`, `alloc:` or `node:` in front narrows it to that kind.
/// Jobs are looked for in one namespace, or with `None` in all.
pub fn candidates(annals: &dyn Annals, typed: &str, namespace: Option<&Namespace>) -> Result<Vec<Subject>, Unnamed> {
    let (wanted, kinds, name) = match typed.split_once(':') {
        Some((wanted @ "job", name)) => (Some(wanted), "job", name),
        Some((wanted @ "alloc", name)) => (Some(wanted), "allocation", name),
        Some((wanted @ "node", name)) => (Some(wanted), "node", name),
        _ => (None, "job, allocation or node", typed),
    };
    let mut found = if name.is_empty() { Vec::new() } else { annals.find(name, MOST_CANDIDATES)? };
    if found.is_empty() && name.contains(|letter: char| letter.is_ascii_uppercase()) {
        // An ID may be typed in capitals.
        let lower = name.to_ascii_lowercase();
        found = annals.find(&lower, MOST_CANDIDATES)?;
        found.retain(|subject| match subject {
            Subject::Alloc(_) => true,
            Subject::Node(id) => id.to_string().starts_with(&lower),
            Subject::Job(_) => false,
        });
    }
    found.retain(|subject| wanted.is_none_or(|wanted| wanted == kind(subject)));
    let is_here =
        |subject: &Subject| !matches!(subject, Subject::Job(key) if namespace.is_some_and(|it| *it != key.namespace));
    let (here, elsewhere): (Vec<_>, Vec<_>) = found.into_iter().partition(is_here);
    match elsewhere.first() {
        _ if !here.is_empty() => Ok(here),
        Some(Subject::Job(key)) => Err(Unnamed::Elsewhere { typed: name.to_owned(), namespace: key.namespace.clone() }),
        _ => Err(Unnamed::Unknown { kinds, typed: name.to_owned(), base: annals.bounds()?.base.index }),
    }
}

/// The one subject that `typed` means at that moment.
pub fn subject(annals: &dyn Annals, typed: &str, namespace: Option<&Namespace>, at: Index) -> Result<Subject, Unnamed> {
    let mut found = candidates(annals, typed, namespace)?;
    if found.len() > 1 && are_namesakes(annals, &found) {
        // A machine that was set up afresh has a new ID. Its name means the one that has not been purged.
        let state = annals.state_at(at)?;
        let is_known = |subject: &Subject| matches!(subject, Subject::Node(id) if state.nodes().get(*id).is_some());
        if found.iter().any(is_known) {
            found.retain(is_known);
        }
    }
    match &found[..] {
        [only] => Ok(only.clone()),
        several => Err(ambiguous(annals, typed, several)?),
    }
}

/// Whether they are all nodes of one name.
pub fn are_namesakes(annals: &dyn Annals, subjects: &[Subject]) -> bool {
    let name = |subject: &Subject| if let Subject::Node(id) = subject { annals.node_name(*id) } else { None };
    let first = subjects.first().and_then(name);
    first.is_some() && subjects.iter().all(|subject| name(subject) == first)
}

pub fn ambiguous(annals: &dyn Annals, typed: &str, subjects: &[Subject]) -> Result<Unnamed, Unavailable> {
    let mut choices = Vec::new();
    for subject in subjects.iter().take(SHOWN_CANDIDATES) {
        let last = annals.select(&Selection::about(subject), Order::NewestFirst, 1)?.pop();
        let job = last.as_ref().and_then(|logged| logged.event.about().job).map(|(_, job)| format!(" of job {job}"));
        let what = match subject {
            Subject::Job(key) => format!("job:{}  (in namespace {}", key.id, key.namespace),
            Subject::Alloc(id) => format!("alloc:{id}  (an allocation{}", job.unwrap_or_default()),
            Subject::Node(id) => format!("node:{id}  (node {}", node_called(*id, &|id| annals.node_name(id))),
        };
        let last = last.map(|logged| format!(", last mentioned at index {}", logged.index)).unwrap_or_default();
        // A line break in a name must not pass for a choice.
        choices.push(format!("{what}{last})").replace(['\n', '\r'], " "));
    }
    choices.extend((subjects.len() > SHOWN_CANDIDATES).then(|| "and more".to_owned()));
    Ok(Unnamed::Ambiguous { typed: typed.to_owned(), choices })
}
