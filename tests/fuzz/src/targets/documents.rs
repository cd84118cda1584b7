//! HCL's expressions and functions, configuration files and policies.

use drayman_acl::{Capability, Grants, VariableCapability};
use drayman_hcl::{Diagnostics, Inputs, Node, Report, Source, read_hcl1, read_hcl2, read_json};
use fastrand::Rng;

use super::{file_of, judged, samples};
use crate::{Target, Verdict, mutate};

pub const EXPRESSION: Target = Target {
    name: "expression",
    check: expression,
    samples: || {
        let cases = file_of!("schema/hcl/fixtures/expressions.txt").split("\n\n").skip(1);
        // These two are slow by design.
        let is_quick = |text: &&str| !text.contains("bcrypt") && !text.contains("rsadecrypt");
        let lone = cases.filter_map(|case| case.lines().next()).filter(is_quick).map(|text| format!("a = {text}\n"));
        samples(lone.chain(include_str!("../../samples/language.txt").split("---\n").map(str::to_owned)))
    },
    mutation: mutate::text,
};

pub const CONFIG: Target = Target {
    name: "config",
    check: config,
    samples: || {
        let shipped = [file_of!("ops/config/drayman.hcl"), file_of!("ops/compose/agent.hcl")];
        in_both_syntaxes(include_str!("../../samples/configs.txt").split("---\n").chain(shipped))
    },
    mutation: hcl_or_json,
};

pub const POLICY: Target = Target {
    name: "policy",
    check: policy,
    samples: || in_both_syntaxes(include_str!("../../samples/policies.txt").split("---\n")),
    mutation: hcl_or_json,
};

fn read(input: &[u8], reader: impl Fn(&Source, &mut Report<'_>) -> Option<Node>) -> Result<Node, Diagnostics> {
    let source = Source::decode("file", input)?;
    let mut report = Report::new(Some(&source));
    let tree = reader(&source, &mut report);
    report.finish_with(tree).map(|(tree, _)| tree)
}

fn in_both_syntaxes<'a>(files: impl Iterator<Item = &'a str>) -> Vec<Vec<u8>> {
    let as_json = |file: &str| read(file.as_bytes(), read_hcl1).unwrap().to_json().to_string();
    samples(files.flat_map(|file| [file.to_owned(), as_json(file)]))
}

fn hcl_or_json(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    if input.starts_with(b"{") { mutate::json(rng, input, donor) } else { mutate::text(rng, input, donor) }
}

/// As a file, and as a file of variables.
fn expression(input: &[u8]) -> Verdict {
    judged(&Inputs::default().set_from_file("variables", input));
    let tree = read(input, |source, report| read_hcl2(source, &Inputs::default(), report));
    if let Ok(json) = tree.as_ref().map(Node::to_json) {
        // Labels add levels, and escapes bytes, which may pass a limit.
        if let Ok(again) = read(json.to_string().as_bytes(), read_json) {
            assert_eq!(again.to_json(), json);
        }
    }
    judged(&tree)
}

fn config(input: &[u8]) -> Verdict {
    let file = ("file".to_owned(), input.to_vec());
    let once = drayman_config::load(std::slice::from_ref(&file));
    if let Ok(once) = &once {
        let twice = drayman_config::load(&[file.clone(), file]).expect("it may follow itself");
        assert_eq!(twice.config, once.config, "a file that overrides itself changes something");
    }
    judged(&once)
}

fn policy(input: &[u8]) -> Verdict {
    let parsed = drayman_acl::parse("policy", input);
    if let Ok(grants) = &parsed {
        assert!(!grants.is_management());
        let mut twice = Grants::default();
        [grants; 2].into_iter().for_each(|grants| twice.merge(grants));
        assert_eq!(twice, *grants);
        for name in ["", "default", "prod", "team-é", "a/b"] {
            let is_allowed =
                grants.namespace(name, Capability::ReadJob) || grants.variable(name, name, VariableCapability::Read);
            assert!(!is_allowed || grants.allows_anything());
        }
    }
    judged(&parsed)
}
