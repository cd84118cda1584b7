//! The web pages, in headless Chromium.

mod incident;

use drayman_harness::{Cluster, browser::Browser, shell_job, wait_for};
use serde_json::json;

use crate::workload::SMALL;

const MARKUP: &str = "<img src=x onerror=alert(1)>\"'&amp;</pre>";

/// Gives the index of the event.
fn set_meta(cluster: &Cluster, node: &str, key: &str, value: Option<&str>) -> u64 {
    let body = json!({"NodeID": node, "Meta": {key: value}}).to_string();
    cluster.api().send("POST", "/v1/client/metadata", &body).json();
    let is_it = |event: &serde_json::Value| event["key"] == key;
    cluster.events().into_iter().rfind(is_it).unwrap()["index"].as_u64().unwrap()
}

fn last_index(cluster: &Cluster, kind: &str) -> u64 {
    wait_for(kind, || cluster.events_of_type(kind).pop())["index"].as_u64().unwrap()
}

#[test]
fn a_live_page_follows_the_cluster_without_disturbing_its_reader_and_says_when_it_cannot() {
    let mut cluster = crate::cluster(0);
    let node = cluster.add_agent("agent-1", "client { meta { rack = \"r1\"\nzone = \"z1\" } }");
    let Some(mut browser) = Browser::start(&cluster) else { return };
    browser.open("/ui/clients/agent-1");
    assert_eq!(browser.address(), format!("/ui/nodes/{node}"));
    browser.await_text("[data-key='In use']", "Measured at");
    browser.await_text("tr[data-key=rack]", "r1static");

    browser.press("/");
    browser.write("half-typ");
    browser.eval("document.querySelector('details').open = true; scrollTo(0, 300)");
    set_meta(&cluster, &node, "owner", Some("ops"));
    set_meta(&cluster, &node, "zone", None);
    browser.await_text("tr[data-key=owner]", "opsdynamic");
    browser.await_text("tr[data-key=zone]", "z1hidden");
    let kept = "[document.activeElement.value, document.querySelector('details').open, scrollY > 200]";
    assert_eq!(browser.eval(kept), json!(["half-typ", true, true]));

    browser.eval("getSelection().selectAllChildren(document.querySelector('tr[data-key=rack] code'))");
    set_meta(&cluster, &node, "aisle", Some("a9"));
    browser.await_text("tr[data-key=aisle]", "a9");
    assert_eq!(browser.eval("String(getSelection())"), "rack");

    // Longer than the gap between two refreshes.
    browser.await_true("!document.querySelector('[data-retry]')");
    let asked = browser.requests().len();
    browser.eval("setTimeout(() => window.hasRested = true, 2500)");
    browser.await_true("window.hasRested");
    assert_eq!(browser.requests()[asked..], [""; 0], "an idle cluster's page asks for nothing");
    browser.assert_clean(&[]);

    cluster.kill("gateway");
    browser.await_text("#connection", "The gateway cannot be reached");
    cluster.start("gateway");
    cluster.await_health("gateway", "active");
    set_meta(&cluster, &node, "owner", Some("storage"));
    browser.await_text("tr[data-key=owner]", "storage");
    browser.await_true("document.getElementById('connection').textContent === ''");
    browser.assert_clean(&["Failed to load resource"]);
}

#[test]
fn the_slider_shows_a_page_as_it_was_and_its_address_can_be_shared() {
    let mut cluster = crate::cluster(0);
    let node = cluster.add_agent("agent-1", "");
    let Some(mut browser) = Browser::start(&cluster) else { return };
    let [first, second, _] = ["one", "two", "three"].map(|value| set_meta(&cluster, &node, "rack", Some(value)));
    let (page, rack) = (format!("/ui/nodes/{node}"), "tr[data-key=rack]");

    browser.open(&page);
    for key in ["t", "ArrowLeft"] {
        browser.press(key);
    }
    browser.await_text(rack, "two");
    assert_eq!(browser.address(), format!("{page}?at={second}"));
    browser.await_text(".past #moment", "Past");
    browser.press("[");
    browser.await_text(rack, "one");
    browser.focus(".top nav a[href^='/ui/nodes']");
    browser.press("Enter");
    browser.await_text("h1", "Nodes");
    assert_eq!(browser.address(), format!("/ui/nodes?at={first}"));

    let time = &cluster.events()[first as usize - 1]["time"];
    browser.open(&page);
    browser.focus("#at");
    browser.write(time.as_str().unwrap());
    browser.press("Enter");
    browser.await_text(rack, "one");
    browser.click("#later");
    browser.await_text(rack, "two");
    for key in ["t", "Home"] {
        browser.press(key);
    }
    browser.await_text(".notice", "This node did not exist yet");
    browser.press("n");
    browser.await_text(rack, "three");
    assert_eq!((browser.address(), browser.count(".past")), (page, 0));
    browser.assert_clean(&[]);
}

#[test]
fn what_is_not_there_at_a_moment_is_said_plainly() {
    let cluster = crate::cluster(1);
    cluster.submit(&shell_job("once", "batch", "true", "", SMALL));
    let alloc = cluster.await_allocs("once", "complete", 1)[0]["ID"].as_str().unwrap().to_owned();
    let (page, ended) = (format!("/ui/allocations/{alloc}"), last_index(&cluster, "AllocEnded"));
    let says = |path: &str, status, text: &str| {
        let answer = cluster.api().send("GET", path, "");
        assert!(answer.status == status && answer.body.contains(text), "{path}: {} {}", answer.status, answer.body);
        assert!(answer.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    };
    cluster.drayman(&["system", "gc"]).ok();
    last_index(&cluster, "JobCollected");
    says(&page, 200, "This allocation was collected at");
    says(&format!("{page}?at={ended}"), 200, "This allocation has since been collected");
    says("/ui/jobs/once@default?at=1", 200, "This job did not exist yet");
    says("/ui/jobs/never@default", 404, "There is no such job");
    says("/ui/jobs/a/b%20c@default", 404, "<h1>a/b c</h1>");
    says("/ui/no/such", 404, "There is no such page");
    says("/ui/?at=999999", 404, "That moment is yet to come");
    says("/ui/?at=teatime", 400, "is not a moment");
    says("/ui/nodes?status=sleepy", 400, "is none of ready, down");
    says("/ui/events?node=nobody", 404, "No node is called");

    cluster.drayman(&["log", "compact", "--retention", "0s"]).ok();
    wait_for("the expiry", || (cluster.api().send("GET", "/ui/?at=1", "").status == 410).then_some(()));
    says("/ui/?at=1", 410, "That moment has expired");
    says("/ui/timeline", 200, "agent-1");
}

#[test]
fn users_text_stays_text_in_names_and_live_logs_and_no_password_is_shown() {
    let mut cluster = crate::cluster(0);
    let node = cluster.add_agent("agent-1", "");
    let Some(mut browser) = Browser::start(&cluster) else { return };
    let id = "team<b>größe?#%&@x";
    cluster.write("said", format!("{MARKUP}\x1b[31m red\x07\n"));
    let script = format!("echo oops >&2; exec tail -f {}", cluster.path("said").display());
    cluster.submit(&shell_job(id, "service", &script, "", SMALL));
    let config = json!({"image": "private", "auth": [{"username": "me", "password": "hunter2"}]});
    let task = json!({"Name": "main", "Driver": "docker", "Config": config});
    let job = json!({"Job": {"ID": "private", "TaskGroups": [{"Name": "main", "Tasks": [task]}]}});
    cluster.api().send("PUT", "/v1/jobs", &job.to_string()).json();
    set_meta(&cluster, &node, "note", Some(MARKUP));
    last_index(&cluster, "TaskStarted");
    last_index(&cluster, "EvalBlocked");

    for page in ["/", "/ui/jobs", "/ui/jobs/private@default", "/ui/events", "/ui/timeline", "/ui/nodes/agent-1"] {
        browser.open(page);
        assert_eq!(browser.count("main img"), 0, "{page}");
        assert!(!cluster.api().send("GET", page, "").body.contains("hunter2"), "{page}");
    }
    browser.await_text("tr[data-key=note]", MARKUP);
    browser.click("a[href^='/ui/jobs/team']");
    browser.await_text("h1", id);
    browser.open("/ui/jobs/team%3Cb%3Egröße%3F%23%25&@x@default");
    browser.click("[data-key=Allocations] a.id");
    browser.await_text("#log", &format!("{MARKUP} red␇\n"));
    let mut file = std::fs::File::options().append(true).open(cluster.path("said")).unwrap();
    std::io::Write::write_all(&mut file, "später\n".as_bytes()).unwrap();
    browser.await_text("#log", "red␇\nspäter\n");
    assert_eq!(browser.count("#log *, h1 *"), 0);
    browser.click("a[href*=stderr]");
    browser.await_text("#log", "oops");
    browser.assert_clean(&[]);
}

#[test]
fn long_lists_are_paged_and_filtered_by_their_address() {
    let cluster = crate::cluster(0);
    let Some(mut browser) = Browser::start(&cluster) else { return };
    for number in 0..55 {
        let task = json!({"Name": "main", "Driver": "raw_exec", "Config": {"command": "true"}});
        let job = json!({"ID": format!("job-{number:02}"), "TaskGroups": [{"Name": "main", "Tasks": [task]}]});
        cluster.api().send("PUT", "/v1/jobs", &json!({"Job": job}).to_string()).json();
    }
    browser.open("/ui/jobs?status=waiting");
    browser.await_text(".pager", "55 jobs, page 1 of 2");
    assert_eq!(browser.count("tbody tr"), 50);
    browser.click("[rel=next]");
    browser.await_text("tbody tr:first-child", "job-50");
    assert_eq!((browser.address().as_str(), browser.count("tbody tr")), ("/ui/jobs?page=2&status=waiting", 5));
    browser.press("/");
    browser.write("JOB-1");
    browser.press("Enter");
    browser.await_text(".pager", "10 jobs");
    assert_eq!(browser.address(), "/ui/jobs?q=JOB-1&status=waiting");

    browser.open("/ui/events?type=JobRegistered");
    browser.await_text("tbody tr:last-child", "job-05");
    browser.click("[rel=next]");
    browser.await_text("tbody tr:first-child", "job-04");
    assert_eq!((browser.count("tbody tr"), browser.count("[rel=next]")), (5, 0));
    browser.click("[rel=prev]");
    browser.await_text("tbody tr:first-child", "job-54");
    browser.assert_clean(&[]);
}
