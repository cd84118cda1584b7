//! Templates, as a gateway checks them and as an agent renders them.

use std::{cell::Cell, sync::Arc, thread};

use drayman_events::{
    Index, Timestamp,
    lookup::{Fact, Need, VariableInfo},
};
use drayman_template::{Compiled, MAX_BYTES, Outcome, STACK_BYTES, World, parse_env};

use super::{file_of, samples};
use crate::{Target, Verdict, mutate};

pub const TEMPLATE: Target = Target {
    name: "template",
    check,
    samples: || {
        let rendered =
            file_of!("schema/template/src/tests/as_in_nomad.txt").lines().filter_map(|it| it.split_once(" => "));
        // These are slow by design.
        let quick =
            rendered.map(|(text, _)| text).filter(|text| !text.contains("bcrypt") && !text.contains("htpasswd"));
        samples(include_str!("../../samples/templates.txt").lines().chain(quick))
    },
    mutation: mutate::text,
};

/// In place of the agent's limit on time, so that a seed ends the same way on every machine.
fn is_overdue() -> bool {
    thread_local!(static ASKED: Cell<u32> = const { Cell::new(0) });
    ASKED.replace(ASKED.get() + 1) > 10_000
}

fn world() -> World {
    let stamp = (Index(7), Timestamp::default());
    let info = VariableInfo { namespace: "default".into(), path: "nomad/jobs".into(), created: stamp, modified: stamp };
    let facts = [
        (
            Need::Variable("nomad/jobs".into()),
            Fact::Variable(Some((info.clone(), [("user".into(), "é".into())].into()))),
        ),
        (Need::Variables, Fact::Variables(vec![info])),
        (Need::Service("web".to_owned()), Fact::Service(Vec::new())),
        (Need::Services, Fact::Services([("web".to_owned(), ["a".to_owned()].into())].into())),
    ];
    let env = [("PORT", "80"), ("NOMAD_NAMESPACE", "default")].map(|(name, value)| (name.into(), value.into()));
    World { env: Arc::new(env.into()), facts: Arc::new(facts.into()), is_overdue: Some(is_overdue), ..World::default() }
}

fn check(input: &[u8]) -> Verdict {
    let Ok(template) = Compiled::new(&String::from_utf8_lossy(input), ("{{", "}}")) else { return Verdict::Refused };
    let renderer = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || template.render(&world(), false).0);
    let Outcome::Text(text) = renderer.unwrap().join().unwrap() else { return Verdict::Refused };
    assert!(text.len() <= MAX_BYTES);
    assert!(parse_env(&text).iter().flatten().all(|(name, value)| !name.is_empty() && !value.contains('\0')));
    Verdict::Accepted
}
