//! Where a rule has an edge, the expected answer is the one that Nomad 1.11.3 gave.

use crate::{
    Capability::*, Grants, Level, PoolCapability as Pool, VariableCapability as Variable, VolumeCapability as Volume,
    parse, patterns::fits,
};

fn grants(policies: &[&str]) -> Grants {
    let mut all = Grants::default();
    policies.iter().for_each(|text| all.merge(&parse("policy", text.as_bytes()).unwrap()));
    all
}

#[test]
fn no_policy_grants_nothing_and_management_everything() {
    for (grants, allowed) in [(Grants::default(), false), (Grants::everything(), true)] {
        let answers = [
            grants.allows_anything(),
            grants.namespace("default", ReadJob),
            grants.some_namespace(SubmitJob),
            grants.sees_namespace("default"),
            grants.variable("default", "a", Variable::Read),
            grants.node_pool("default", Pool::Read),
            grants.host_volume("a", Volume::MountReadOnly),
            grants.node(Level::Read),
            grants.agent(Level::Read),
            grants.operator(Level::Read),
        ];
        assert_eq!(answers, [allowed; 10]);
    }
}

#[test]
fn a_shorthand_and_capabilities_add_up() {
    let asked = [ListJobs, ReadJob, ReadLogs, ReadFs, RegisterJob, DeregisterJob, PurgeJob, AllocNodeExec];
    for (body, expected) in [
        (r#"policy = "read""#, &[ListJobs, ReadJob][..]),
        (r#"policy = "write""#, &asked[..7]),
        (r#"policy = "scale""#, &[ReadJob]),
        (r#"policy = "read", capabilities = ["read-logs"]"#, &asked[..3]),
        (r#"capabilities = ["read-fs"]"#, &[ReadLogs, ReadFs]),
        (r#"capabilities = ["submit-job"]"#, &[RegisterJob, DeregisterJob, PurgeJob]),
        (r#"capabilities = ["purge-job"]"#, &[DeregisterJob, PurgeJob]),
        (r#"policy = "write", capabilities = ["deny"]"#, &[]),
        (r#"policy = "deny", capabilities = ["read-job"]"#, &[]),
        (r#"policy = """#, &[]),
    ] {
        let grants = grants(&[&format!(r#"namespace "a" {{ {body} }}"#)]);
        assert_eq!(Vec::from_iter(asked.into_iter().filter(|it| grants.namespace("a", *it))), expected, "{body}");
        assert_eq!(grants.allows_anything(), !expected.is_empty(), "{body}");
        assert!(!grants.sees_namespace("b") && !grants.variable("a", "x", Variable::Read), "{body}");
    }
}

#[test]
fn a_denial_wins_in_any_order_of_policies() {
    let rules = |word| {
        ["namespace \"a\"", "node_pool \"a\"", "host_volume \"a\"", "node", "agent", "operator"]
            .map(|head| format!("{head} {{ policy = {word:?} }}\n"))
            .concat()
    };
    let [read, write, deny] = ["read", "write", "deny"].map(rules);
    let writes = |it: Grants| {
        let levels = [Grants::node, Grants::agent, Grants::operator].map(|ask| ask(&it, Level::Write));
        let (pool, volume) = (it.node_pool("a", Pool::Delete), it.host_volume("a", Volume::MountReadWrite));
        [levels, [it.namespace("a", SubmitJob), pool, volume]].concat()
    };
    assert_eq!(writes(grants(&[&read])), [false; 6]);
    assert_eq!(writes(grants(&[&write, &read])), [true; 6]);
    assert!(!grants(&[&write, &deny]).allows_anything() && !grants(&[&deny, &write]).allows_anything());
}

#[test]
fn only_the_closest_pattern_counts() {
    for (allowed, denied, expected) in [
        ("ab*", "*", true),
        ("*", "ab*", false),
        ("abcd*", "abcd", false),
        ("a*c*", "*bcd", false),
        ("a*b*c*", "*cd", true),
        ("ab*", "*cd", false),
        ("*cd", "ab*", true),
    ] {
        let text = format!(r#"namespace "{allowed}" {{ policy = "read" }} namespace "{denied}" {{ policy = "deny" }}"#);
        assert_eq!(grants(&[&text]).namespace("abcd", ReadJob), expected, "{text}");
    }
    let narrowed = grants(&[r#"namespace "*" { policy = "write" }"#, r#"namespace "prod-*" { policy = "read" }"#]);
    assert!(narrowed.namespace("test", SubmitJob) && !narrowed.namespace("prod-eu", SubmitJob));
}

#[test]
fn a_star_stands_for_any_text_but_parts_do_not_overlap() {
    assert!(["*", "**", "aba", "a*", "*a", "a*a", "ab*a", "*a*b*a*"].into_iter().all(|it| fits(it, "aba")));
    assert!(!["", "ab", "ab*ba", "b*", "*b*b*", "a*a*a"].into_iter().any(|it| fits(it, "aba")));
}

#[test]
fn variables_go_by_the_closest_namespace_and_path_together() {
    let grants = grants(&[r#"
        namespace "*" {
          variables {
            path "a/b*" { capabilities = ["read"] }
            path "x/*" { capabilities = ["write"] }
          }
        }
        namespace "default" {
          variables { path "a*" { capabilities = ["deny"] } }
        }"#]);
    assert!(!grants.variable("default", "a/bc", Variable::Read));
    assert!(grants.variable("other", "a/bc", Variable::Read) && grants.variable("other", "a/bc", Variable::List));
    assert!(grants.variable("default", "x/y", Variable::Write) && !grants.variable("default", "x/y", Variable::Read));
}

#[test]
fn every_syntax_means_the_same() {
    let plain = r#"
        namespace "a" {
          policy = "read"
          variables { path "x" { capabilities = ["read"] } }
        }
        node { policy = "write" }
        plugin { policy = "list" }
        quota { policy = "read" }
        operator { capabilities = ["snapshot-save"] }"#;
    for other in [
        r#"Namespace a { "Policy" = "read", variables = { path "x" { capabilities = ["read",] } } } // a note
           "node" = { policy = "write" }"#,
        r#"{"namespace": {"a": {"policy": "read", "variables": {"path": {"x": {"capabilities": ["read"]}}}}},
            "node": {"policy": "write"}, "agent": null}"#,
        r#"{"namespace": [{"a": [{"policy": "read", "variables": [{"path": [{"x": [{"capabilities": ["read"]}]}]}]}]}],
            "node": [{"policy": "write"}]}"#,
    ] {
        assert_eq!(grants(&[other]), grants(&[plain]), "{other}");
    }
}

#[test]
fn every_mistake_is_named() {
    for (text, expected) in [
        ("# nothing", "has no rules"),
        ("[1]", "has no rules"),
        ("node {", "never closed"),
        (r#"nodes { policy = "read" }"#, r#"did you mean "node"?"#),
        ("node {}", r#""node" needs a "policy""#),
        (r#"node "a" { policy = "read" }"#, "takes no name"),
        (r#"node { policy = "list" }"#, r#""list" is not a policy here"#),
        (r#"node { policy = "read" } node { policy = "deny" }"#, "given twice"),
        (r#"node = "read""#, "must be a block"),
        (r#"namespace { policy = "read" }"#, "needs one name"),
        (r#"{"namespace": {"policy": "read"}}"#, "must be a block"),
        (r#"namespace "a_b" { policy = "read" }"#, "not a name for a namespace"),
        (r#"namespace "a" { polcy = "deny" }"#, r#"did you mean "policy"?"#),
        (r#"namespace "a" { policy = 1 }"#, "must be text"),
        (r#"namespace "a" { capabilities = "read-job" }"#, "must be a list"),
        (r#"namespace "a" { capabilities = ["read-log"] }"#, r#"did you mean "read-logs"?"#),
        (r#"namespace "a" { variables {} }"#, "at least one"),
        (r#"namespace "a" { variables { path "/x" {} } }"#, "does not start with"),
        (r#"host_volume "a" { capabilities = ["read"] }"#, "not a capability here"),
    ] {
        let messages = parse("policy", text.as_bytes()).unwrap_err().messages();
        assert!(messages.len() == 1 && messages[0].contains(expected), "{text}: {messages:?}");
    }
    assert_eq!(parse("policy", b"node {}\nagent {}").unwrap_err().messages().len(), 2);
}
