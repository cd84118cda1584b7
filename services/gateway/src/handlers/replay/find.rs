//! What a name or a prefix may mean, collected or not.

use drayman_hcl::quote;
use drayman_story::{Annals, Kind, Subject, naming};
use serde_json::{Value, json};

use crate::http::{Failure, Query};

const MOST_SHOWN: usize = 100;

pub fn matches(annals: &dyn Annals, query: &Query) -> Result<Value, Failure> {
    let (typed, wanted) = (query.required::<String>("prefix")?, query.text("kind"));
    let kinds: Vec<_> = Kind::ALL.into_iter().filter(|kind| wanted.is_none_or(|name| name == kind.name())).collect();
    if let Some(other) = wanted.filter(|_| kinds.is_empty()) {
        return Err(Failure::invalid(format!("the kind {} is not node, job or allocation", quote(other))));
    }
    let found = naming::matches(annals, &kinds, &typed, query.namespace().as_ref(), MOST_SHOWN)?;
    let has_rivals = found.iter().filter(|subject| subject.kind() == Kind::Node).count() > 1;
    let present = has_rivals.then(|| annals.state_at(annals.bounds()?.head.index)).transpose()?;
    let row = |subject: &Subject| {
        let kind = subject.kind().name();
        match subject {
            Subject::Job(key) => json!({"kind": kind, "id": key.id, "namespace": key.namespace}),
            Subject::Alloc(id) => json!({"kind": kind, "id": id}),
            Subject::Node(id) => {
                let mut row = json!({"kind": kind, "id": id, "name": annals.node_name(*id)});
                if let Some(state) = &present {
                    row["ready"] =
                        state.nodes().get(*id).is_some_and(|it| it.is_ready() && it.removal.is_none()).into();
                }
                row
            }
        }
    };
    Ok(found.iter().map(row).collect())
}
