//! Who may run a command inside a task, and for how long.

use drayman_harness::{is_alive, wait_for, wait_until};
use serde_json::Value;

use super::{Guarded, text};

#[test]
fn a_session_on_a_bare_node_needs_both_rights_for_as_long_as_it_lasts() {
    let mut guarded = Guarded::start();
    guarded.add_agent();
    let alloc = text(&guarded.run("default", "web")["ID"]);
    let rules = |more: &str| format!(r#"namespace "default" {{ capabilities = ["read-job", "alloc-exec"{more}] }}"#);
    let token = guarded.token("debugger", &rules(""));
    let exec = || {
        let args = ["alloc", "exec", "-token", &token.secret, &alloc, "sh", "-c", "echo $$; exec sleep 600"];
        guarded.cluster.begin(guarded.cluster.drayman_command(&args))
    };
    let refused = exec().wait();
    assert_eq!((refused.code, refused.stderr.trim()), (Some(1), "error: Permission denied (HTTP 403)"));

    let begin = || {
        guarded.apply("debugger", &rules(r#", "alloc-node-exec""#));
        let session = exec();
        (wait_for("the program", || session.stdout().strip_suffix('\n')?.parse::<u32>().ok()), session)
    };
    let lapses: [&dyn Fn(); 2] = [&|| guarded.apply("debugger", &rules("")), &|| {
        guarded.write("DELETE", &format!("/v1/acl/token/{}", token.id), Value::Null);
    }];
    for lapse in lapses {
        let (pid, session) = begin();
        lapse();
        assert_eq!(session.wait().stderr.trim(), "error: Permission denied");
        wait_until("the program to be killed", || !is_alive(pid));
    }
    let log = guarded.root.send("GET", "/v1/drayman/log", "").body;
    let entries: Vec<_> = log.lines().filter(|line| line.contains("AllocExecRequested")).collect();
    assert!(
        entries.len() == 2 && entries.iter().all(|it| it.contains("debugger") && !it.contains("sleep")),
        "{entries:?}"
    );
}
