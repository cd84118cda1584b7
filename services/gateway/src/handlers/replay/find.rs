//! What a name or a prefix may mean, collected or not.

use drayman_hcl::quote;
use drayman_story::{Annals, Subject};
use serde_json::{Value, json};

use crate::http::{Failure, Query};

const KINDS: [&str; 3] = ["node", "job", "allocation"];
const MOST_SHOWN: usize = 100;
/// Of all kinds, before those of one are picked out.
const MOST_SOUGHT: usize = 10_000;

pub fn kind(subject: &Subject) -> &'static str {
    match subject {
        Subject::Node(_) => KINDS[0],
        Subject::Job(_) => KINDS[1],
        Subject::Alloc(_) => KINDS[2],
    }
}

fn id(subject: &Subject) -> String {
    match subject {
        Subject::Node(id) => id.to_string(),
        Subject::Job(key) => key.id.to_string(),
        Subject::Alloc(id) => id.to_string(),
    }
}

pub fn matches(annals: &dyn Annals, query: &Query) -> Result<Value, Failure> {
    let (typed, wanted, namespace) = (query.required::<String>("prefix")?, query.text("kind"), query.namespace());
    if let Some(other) = wanted.filter(|wanted| !KINDS.contains(wanted)) {
        return Err(Failure::invalid(format!("the kind {} is not node, job or allocation", quote(other))));
    }
    let name = |subject: &Subject| if let Subject::Node(id) = subject { annals.node_name(*id) } else { None };
    let fits = |subject: &Subject| {
        wanted.is_none_or(|wanted| wanted == kind(subject))
            && !matches!((subject, &namespace), (Subject::Job(key), Some(namespace)) if key.namespace != *namespace)
            && (id(subject).starts_with(&typed) || name(subject).is_some_and(|name| name.starts_with(&typed)))
    };
    // Something of another kind with just that name hides those that only begin with it. A shorter prefix finds them.
    let (mut sought, mut found) = (typed.clone(), Vec::new());
    while found.is_empty() && !sought.is_empty() {
        let all = annals.find(&sought, MOST_SOUGHT)?;
        let is_hiding = all.iter().any(|it| id(it) == sought || name(it).is_some_and(|name| name == sought));
        found.extend(all.into_iter().filter(fits).take(MOST_SHOWN));
        if !is_hiding {
            break;
        }
        sought.pop();
    }

    let has_rivals = found.iter().filter(|subject| matches!(subject, Subject::Node(_))).count() > 1;
    let present = has_rivals.then(|| annals.state_at(annals.bounds()?.head.index)).transpose()?;
    let row = |subject: &Subject| {
        let mut row = json!({"kind": kind(subject), "id": id(subject)});
        match subject {
            Subject::Job(key) => row["namespace"] = json!(key.namespace),
            Subject::Node(id) => {
                row["name"] = json!(name(subject));
                if let Some(state) = &present {
                    row["ready"] =
                        state.nodes().get(*id).is_some_and(|it| it.is_ready() && it.removal.is_none()).into();
                }
            }
            Subject::Alloc(_) => {}
        }
        row
    };
    Ok(found.iter().map(row).collect())
}
