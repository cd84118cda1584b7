//! From what a person typed to the subject that they mean.

use drayman_events::{Index, Namespace};

use crate::{Annals, Fit, Kind, Order, Selection, Subject, Unavailable, words::node_called};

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

fn is_in(subject: &Subject, namespace: Option<&Namespace>) -> bool {
    !matches!((subject, namespace), (Subject::Job(key), Some(here)) if key.namespace != *here)
}

/// Those of these kinds that have just that name or ID, or else those that begin with it. At most `limit`.
/// Jobs are looked for in one namespace, or with `None` in all.
pub fn matches(
    annals: &dyn Annals,
    kinds: &[Kind],
    typed: &str,
    namespace: Option<&Namespace>,
    limit: usize,
) -> Result<Vec<Subject>, Unavailable> {
    let gather = |typed: &str, fit| {
        let mut found = Vec::new();
        for &kind in kinds {
            let sought = if kind == Kind::Job { usize::MAX } else { limit };
            found.extend(annals.find(kind, typed, fit, sought)?.into_iter().filter(|it| is_in(it, namespace)));
        }
        found.truncate(limit);
        Ok::<_, Unavailable>(found)
    };
    for fit in [Fit::Whole, Fit::Start] {
        let found = gather(typed, fit)?;
        if !found.is_empty() {
            return Ok(found);
        }
    }
    // An ID may be typed in capitals.
    let lower = typed.to_ascii_lowercase();
    let mut found = if lower == typed { Vec::new() } else { gather(&lower, Fit::Start)? };
    found.retain(|subject| match subject {
        Subject::Alloc(_) => true,
        Subject::Node(id) => id.to_string().starts_with(&lower),
        Subject::Job(_) => false,
    });
    Ok(found)
}

/// Its [`matches`], and at least one. `job:`, `alloc:` or `node:` in front narrows it to that kind.
pub fn candidates(annals: &dyn Annals, typed: &str, namespace: Option<&Namespace>) -> Result<Vec<Subject>, Unnamed> {
    let (kinds, name): (&[_], _) = match typed.split_once(':') {
        Some(("job", name)) => (&[Kind::Job], name),
        Some(("alloc", name)) => (&[Kind::Alloc], name),
        Some(("node", name)) => (&[Kind::Node], name),
        _ => (&Kind::ALL, typed),
    };
    // A job of just that name elsewhere is likelier to be meant than one here that only begins with it.
    let found = if name.is_empty() { Vec::new() } else { matches(annals, kinds, name, None, MOST_CANDIDATES)? };
    let (here, elsewhere): (Vec<_>, Vec<_>) = found.into_iter().partition(|it| is_in(it, namespace));
    if !here.is_empty() {
        return Ok(here);
    }
    if let Some(Subject::Job(key)) = elsewhere.into_iter().next() {
        return Err(Unnamed::Elsewhere { typed: name.to_owned(), namespace: key.namespace });
    }
    let kinds = if let [only] = kinds { only.name() } else { "job, allocation or node" };
    Err(Unnamed::Unknown { kinds, typed: name.to_owned(), base: annals.bounds()?.base.index })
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
