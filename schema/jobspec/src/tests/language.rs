//! Whole jobs that use the language, and what `/v1/jobs/parse` adds to a job.

use super::*;

/// Also without what holds nothing once its empty members are gone.
fn bare(value: &Value) -> Value {
    match without_empty(value) {
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key, bare(member))).filter(|(_, it)| *it != json!({})).collect()
        }
        Value::Array(items) => items.iter().map(bare).collect(),
        other => other,
    }
}

#[test]
fn a_job_that_uses_the_whole_language_converts_as_the_stock_cli_converts_it() {
    let stock: Value = serde_json::from_str(include_str!("../../fixtures/language.json")).unwrap();
    let (parsed, validated) = load("f", include_bytes!("../../fixtures/language.nomad.hcl")).unwrap();
    assert_eq!(bare(&parsed.api), stock["parsed"]);
    let canonical = with_every_key(with_defaults(parsed.api));
    assert_eq!(bare(&canonical), stock["canonical"]);
    assert_eq!(canonical["TaskGroups"][0]["Tasks"][0].get("Vault"), Some(&Value::Null));
    assert_eq!(from_api(&canonical).unwrap().job, validated.job);
}

#[test]
fn a_job_with_its_defaults_is_the_same_job() {
    let kinds = JobKind::ALL.iter().map(|kind| file(&format!("type = {:?}", kind.name()), "", "").into_bytes());
    for source in kinds.chain([FULL_HCL.to_vec(), MOVING_HCL.to_vec()]) {
        let (parsed, validated) = load("f", &source).unwrap();
        assert_eq!(from_api(&with_every_key(with_defaults(parsed.api))).unwrap(), validated);
    }
}

#[test]
fn forms_that_nomad_takes_without_a_word_pass() {
    let ports = "network {; port \"a\" { static = 1 }; reserved_ports \"b\" { static = 2 }; }";
    let Validated { job, warnings } = valid(file("", ports, "resources { disk = 64 }"));
    assert_eq!(job.groups[0].ports.iter().filter(|port| port.fixed.is_some()).count(), 2);
    assert!(matches!(&warnings[..], [only] if only.contains("`disk` has no effect")), "{warnings:?}");
}

#[test]
fn what_cannot_run_still_converts_and_names_what_it_needs() {
    let source = file("datacenters = [dc]", "network { mode = \"bridge\" }", "vault {}").replace("raw_exec", "java");
    let parsed = parse("f", source.as_bytes()).unwrap();
    assert_eq!(parsed.api["Datacenters"], json!(["${dc}"]));
    let errors = parsed.validate().unwrap_err();
    let needs: Vec<_> = errors.iter().map(|found| found.needs.as_deref()).collect();
    assert_eq!(needs, [None, Some("`mode` = \"bridge\""), Some("the driver \"java\""), Some("`vault`")]);
}
