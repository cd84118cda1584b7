use serde_json::{Value, json};

use super::{Guarded, UNKNOWN_SECRET, assert_denied, text};

#[test]
fn a_token_sees_and_changes_only_its_own_namespace() {
    let mut guarded = Guarded::start();
    let node = guarded.add_agent();
    let (own, foreign) = (guarded.run("team-a", "ours"), guarded.run("team-b", "payroll"));
    let rules = r#"namespace "team-*" { policy = "write" } namespace "team-b" { policy = "deny" }"#;
    let (team, operator) = (guarded.token("team", rules), guarded.token("operator", r#"node { policy = "write" }"#));
    let both = guarded.create(json!({"Type": "client", "Policies": ["team", "operator"]}));

    let of_node = format!("/v1/node/{node}/allocations");
    for list in ["/v1/jobs", "/v1/allocations", "/v1/evaluations", &of_node] {
        let rows = both.api.list(&format!("{list}?namespace=*"));
        assert!(!rows.is_empty() && rows.iter().all(|row| row["Namespace"] == "team-a"), "{list}: {rows:?}");
    }
    assert!(!team.api.send("GET", "/v1/jobs?namespace=*&per_page=1", "").headers.contains_key("x-nomad-nexttoken"));
    assert_eq!(operator.api.list(&of_node), [] as [Value; 0]);
    assert_eq!(operator.api.list("/v1/node/pools"), [] as [Value; 0]);

    // What is reached by its ID is in its own namespace, whatever the query says.
    for (alloc, query, expected) in [(&own, "team-b", 200), (&foreign, "team-a", 403), (&foreign, "*", 403)] {
        let (id, eval) = (text(&alloc["ID"]), text(&alloc["EvalID"]));
        for path in [
            format!("/v1/allocation/{id}?"),
            format!("/v1/evaluation/{eval}?"),
            format!("/v1/evaluation/{eval}/allocations?"),
            format!("/v1/client/allocation/{id}/stats?"),
            format!("/v1/client/fs/logs/{id}?task=main&type=stdout&"),
        ] {
            assert_eq!(team.api.send("GET", &format!("{path}namespace={query}"), "").status, expected, "{path}");
        }
    }

    // The namespace that the job ends up in is the one that is checked.
    let mut job = guarded.job("payroll");
    job["Namespace"] = json!("team-b");
    for (query, body) in [("", json!({"Job": job})), ("*", json!({"Job": job, "Namespace": "team-b"}))] {
        assert_denied(team.api.send("PUT", &format!("/v1/jobs?namespace={query}"), &body.to_string()));
    }
    team.api.send("PUT", "/v1/jobs?namespace=team-a", &json!({"Job": job}).to_string()).json();
    assert_eq!(team.api.get("/v1/job/payroll?namespace=team-a")["Namespace"], "team-a");
    assert_eq!(guarded.root.list("/v1/job/payroll/evaluations?namespace=team-b").len(), 1);
    let stopper = guarded.token("stopper", r#"namespace "team-a" { capabilities = ["deregister-job"] }"#);
    assert_denied(stopper.api.send("DELETE", "/v1/job/payroll?namespace=team-a&purge=true", ""));
    stopper.api.send("DELETE", "/v1/job/payroll?namespace=team-a", "").json();

    // The commands of a team need no right to nodes.
    let id = text(&own["ID"]);
    for args in [&["job", "status", "ours"][..], &["alloc", "status", &id], &["alloc", "logs", &id]] {
        assert!(guarded.drayman(&team.secret, &[args, &["--namespace", "team-a"]].concat()).ok().contains("ours"));
    }
    assert!(guarded.nomad(&team.secret, &["job", "status", "-namespace=team-a", "ours"]).ok().contains("running"));

    // A drain tells how much it waits for, but not whose work that is.
    guarded.cluster.process("agent-1").signal(drayman_harness::Signal::STOP);
    let (drain, spec) = (format!("/v1/node/{node}/drain"), json!({"DrainSpec": {"Deadline": 0}}).to_string());
    let preview = both.api.send("PUT", &format!("{drain}?dry_run=true"), &spec).json();
    both.api.send("PUT", &drain, &spec).json();
    for rows in [&preview["Moves"], &both.api.get(&format!("/v1/node/{node}"))["DrainStrategy"]["Waiting"]] {
        let name_of =
            |alloc: &Value| &rows.as_array().unwrap().iter().find(|it| it["AllocID"] == alloc["ID"]).unwrap()["Name"];
        assert_eq!([name_of(&own), name_of(&foreign)], ["ours.main[0]", "(hidden)"]);
    }

    // The policy `anonymous` is for requests without a token, and not for a bad one or a weaker one.
    guarded.apply("anonymous", r#"namespace "team-a" { policy = "read" }"#);
    let (api, jobs) = (guarded.cluster.api(), "/v1/jobs?namespace=team-a");
    assert_eq!(api.list(jobs).len(), 2);
    assert_denied(api.with_token(UNKNOWN_SECRET).send("GET", jobs, ""));
    assert_denied(operator.api.send("GET", jobs, ""));

    // A cookie counts only for reading.
    let (bearer, cookie) = (format!("Bearer {}", operator.secret), format!("a=b; drayman_token={}", operator.secret));
    for (header, expected) in [(("Authorization", &*bearer), [200, 400, 400]), (("Cookie", &cookie), [200, 403, 403])] {
        let requests = [("GET", "/v1/nodes"), ("PUT", "/v1/client/metadata"), ("GET", "/v1/client/gc?node_id=no")];
        assert_eq!(requests.map(|(method, path)| api.try_send(method, path, &[header], "").unwrap().status), expected);
    }
}
