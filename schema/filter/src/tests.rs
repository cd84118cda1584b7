use serde_json::json;

use super::*;

fn apply(text: &str) -> Result<bool, String> {
    let row = json!({
        "ID": "web-1", "ParentID": "", "Priority": 50, "Load": 0.5, "Stop": false, "Periodic": null,
        "Time": 1_798_191_552_123_456_789_u64, "Tags": ["a", "b=c"], "Meta": {"os.name": "debian", "rack": "r7"},
        "Groups": [{"Name": "api", "Count": 2}, {"Name": "db", "Count": 1}], "notes": "x",
    });
    text.parse::<Filter>()?.admits(&row)
}

#[test]
fn every_operator_holds_and_its_negation_does_not() {
    let truths = [
        r#"ID == "web-1""#,
        "ID==web-1 and Priority == 50 and Load == 0.5 and Stop == false and notes != y",
        "Time == 1798191552123456789 and Time != 1798191552123456788",
        r#"ParentID == "" and Periodic is nil and Meta is not nil"#,
        "ParentID is empty and Tags is not empty and Meta.absent is empty",
        r#"Tags contains "b=c" and `a` in Tags and b not in Tags and Meta not contains zone and "eb" in ID"#,
        r#"Meta["os.name"] matches `^deb` and "/Meta/rack" == r7 and ID not matches "\\d\\d""#,
        "Groups.1.Name == db and Groups[0].Count == 2",
        "any Groups as it { it.Count == 2 } and all Groups as at, it { it.Name != web and at != 2 }",
        "any Meta as key { key == rack } and any Meta as _, value { value == r7 }",
        "Stop == true and Stop == true or Stop == false",
        "not (Stop == false and Priority == 1) and not Stop == true",
    ];
    for text in truths {
        assert_eq!((apply(text), apply(&format!("not ({text})"))), (Ok(true), Ok(false)), "{text}");
    }
}

#[test]
fn each_mistake_and_each_limit_is_named() {
    let nested = |levels| format!("{}ID == a{}", "(".repeat(levels), ")".repeat(levels));
    assert_eq!(apply(&nested(31)), Ok(false));
    let costly = format!("{}ID != a{}", "all Tags as t { ".repeat(20), " }".repeat(20));
    let cases = [
        ("ID", "expected `==`"),
        ("ID = a", "at \"= a\""),
        ("ID == ", "a name or a value at the end"),
        ("ID == \"a", "a closed string"),
        ("ID == a b", "`and`, `or` or the end"),
        ("ID is not here", "`empty` or `nil`"),
        ("\"ID\" == a", "where a field belongs"),
        ("ID matches `(`", "no regular expression"),
        ("Prority == 1", "did you mean \"Priority\""),
        (&nested(32), "32 levels"),
        (&"a".repeat(4097), "the limit is 4096"),
        (&costly, "100000 steps"),
    ];
    for (text, cause) in cases {
        assert!(apply(text).is_err_and(|problem| problem.contains(cause)), "{text}: {:?}", apply(text));
    }
}
