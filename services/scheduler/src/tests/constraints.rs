use Operator::*;

use super::*;

#[test]
fn every_operator_admits_and_excludes() {
    let cases = [
        ("r7", "${meta.rack}", Equal, "r7", true),
        ("r7", "${meta.rack}", Equal, "r8", false),
        ("r7", "${meta.none}", Equal, "", false),
        ("a", "${meta.rack}", Equal, "${node.unique.name}", true),
        ("r7", "${meta.rack}", NotEqual, "r7", false),
        ("r7", "${meta.none}", NotEqual, "r7", true),
        ("9", "${meta.rack}", Less, "10", true),
        ("9", "${meta.rack}", Less, "9", false),
        ("9.5", "${meta.rack}", LessOrEqual, "10", true),
        ("r9", "${meta.rack}", LessOrEqual, "r10", false),
        ("10", "${meta.rack}", Greater, "9", true),
        ("10", "${meta.none}", Greater, "9", false),
        ("10", "${meta.rack}", GreaterOrEqual, "10", true),
        ("10", "${meta.rack}", GreaterOrEqual, "11", false),
        ("r7", "${attr.kernel.name}", Regexp, "^lin", true),
        ("r7", "${attr.kernel.name}", Regexp, "^nux", false),
        ("a, b,c", "${meta.rack}", SetContains, "c,b", true),
        ("a,b", "${meta.rack}", SetContains, "a,d", false),
        ("a,b", "${meta.rack}", SetContainsAny, "d, a", true),
        ("a,b", "${meta.rack}", SetContainsAny, "d", false),
        ("22.04", "${meta.rack}", Version, "~> 22.0", true),
        ("1.3.0-beta", "${meta.rack}", Version, ">= 1.0", false),
        ("1.3.0-beta", "${meta.rack}", Semver, ">= 1.0.0", true),
        ("1.3.0-beta", "${meta.rack}", Semver, ">= 1.3.0", false),
        ("", "${meta.rack}", IsSet, "", true),
        ("", "${meta.none}", IsSet, "", false),
        ("", "${meta.none}", IsNotSet, "", true),
        ("", "${node.datacenter}", IsNotSet, "", false),
    ];
    for (number, (rack, attribute, operator, value, admitted)) in cases.into_iter().enumerate() {
        let (mut story, mut web, rule) =
            (Story::with_nodes(&[]), service("web", 1), constraint(attribute, operator, value));
        story.log.add_node(in_rack("a", rack));
        match number % 3 {
            0 => web.constraints.push(rule.clone()),
            1 => web.groups[0].constraints.push(rule.clone()),
            _ => web.groups[0].tasks[0].constraints.push(rule.clone()),
        }
        story.run(&web);
        let excluded = (!admitted).then(|| (1, vec![(Filter::Constraint(rule.to_string()), 1)]));
        assert_eq!(story.waiting(&web), excluded, "{rack}: {rule}");
    }
}

#[test]
fn distinct_hosts_holds_for_a_group_or_across_a_job() {
    let mut two_groups = service("web", 2);
    two_groups.groups.push(drayman_events::job::Group { name: "other".into(), ..two_groups.groups[0].clone() });
    let (mut by_group, mut by_job) = (two_groups.clone(), two_groups);
    by_group.groups[0].constraints.push(constraint("", DistinctHosts, ""));
    by_job.constraints.push(constraint("", DistinctHosts, ""));
    for (job, placed) in [(by_group, 3), (by_job, 1)] {
        let mut story = Story::with_nodes(&["a"]);
        story.run(&job);
        assert_eq!(story.allocs(&job).len(), placed);
        assert_eq!(story.waiting(&job).unwrap().1, [(Filter::Constraint("distinct_hosts".to_owned()), 1)]);
    }
}

#[test]
fn distinct_property_limits_each_value_and_needs_one() {
    let (mut story, mut web) = (Story::with_nodes(&["rackless"]), service("web", 5));
    [("a", "r1"), ("b", "r1"), ("c", "r2")]
        .into_iter()
        .for_each(|(name, rack)| _ = story.log.add_node(in_rack(name, rack)));
    web.constraints.push(constraint("${meta.rack}", DistinctProperty, "2"));
    story.run(&web);
    assert_eq!(story.spread(&web), [("a", 1), ("b", 1), ("c", 2)]);
    assert_eq!(story.waiting(&web).unwrap().0, 1);
}

#[test]
fn an_explanation_fits_a_record_however_long_the_constraint() {
    let (mut story, mut web) = (Story::with_nodes(&["a"]), service("web", 1));
    web.constraints.push(constraint("${meta.rack}", SetContainsAny, &"é,".repeat(5000)));
    web.groups = (0..1000)
        .map(|n| drayman_events::job::Group { name: format!("g{n}").into(), ..web.groups[0].clone() })
        .collect();
    story.run(&web);
    assert!(story.log.entries.last().unwrap().encode().len() < drayman_events::record::MAX_ENTRY_BYTES / 2);
    assert_eq!(story.waiting(&web).unwrap().1.len(), 1);
}
