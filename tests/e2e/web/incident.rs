//! A cluster with an eviction, a dead node, a drain that is stuck and work that waits.

use std::{env, fs, path::Path, time::Duration};

use drayman_harness::needs_root;

use super::*;

const SHORT_OF_DISK: &str = r#"client {
  eviction {
    interval            = "100ms"
    hard                = { "nodefs.available" = "30Mi" }
    pressure_transition = "4s"
  }
}"#;

struct Incident {
    browser: Browser,
    cluster: Cluster,
    evicted: String,
}

/// `pause` lies between its stages.
fn incident(pause: Duration) -> Option<Incident> {
    // So that a busy machine takes no other node for dead.
    let timing = "server { heartbeat_grace = \"5m\" }";
    let mut cluster = needs_root().then(|| Cluster::new(crate::DRAYMAN, timing).with_agents(0))?;
    let browser = Browser::start(&cluster)?;
    let rest = || std::thread::sleep(pause);

    cluster.tmpfs("agent-1", 100, 3000);
    cluster.add_agent("agent-1", SHORT_OF_DISK);
    let once = cluster.path("once").display().to_string();
    let fill = format!("until [ -e {once}.go ]; do sleep 0.1; done; head -c 80M /dev/zero > $NOMAD_TASK_DIR/cache");
    let script = format!("echo serving thumbnails; if mkdir {once} 2>&-; then {fill}; fi");
    // What a task writes to a tmpfs counts as its memory.
    let task = "resources {\ncpu = 100\nmemory = 64\nmemory_max = 500\n}\nlogs {\nmax_files = 1\nmax_file_size = 1\n}";
    let script = format!("{script}; exec sleep 600");
    cluster.submit(&shell_job("thumbnails", "service", &script, "ephemeral_disk { size = 10 }", task));
    let evicted = cluster.await_allocs("thumbnails", "running", 1)[0]["ID"].as_str().unwrap().to_owned();
    for name in ["agent-2", "agent-3", "agent-4"] {
        cluster.add_agent(name, "client { meta { rack = \"r7\" } }");
    }
    rest();
    let spread = "count = 4\nconstraint { distinct_hosts = true }\nmigrate { min_healthy_time = \"0s\" }";
    cluster.submit(&shell_job(
        "storefront",
        "service",
        "exec sleep 600",
        spread,
        "resources {\ncpu = 2500\nmemory = 2048\n}",
    ));
    cluster.await_allocs("storefront", "running", 4);
    rest();
    cluster.write("once.go", "");
    last_index(&cluster, "AllocEvicted");
    cluster.await_allocs("thumbnails", "running", 1);
    rest();
    cluster.kill("agent-2");
    let dead = cluster.await_node("agent-2", "ready")["ID"].as_str().unwrap().to_owned();
    let verdict = json!({"Healthy": false, "Reason": "the host does not answer"}).to_string();
    cluster.api().send("PUT", &format!("/v1/node/{dead}/health"), &verdict).json();
    last_index(&cluster, "AllocLost");
    rest();
    cluster.drayman(&["node", "drain", "--enable", "--detach", "--yes", "-m", "kernel upgrade", "agent-3"]).ok();
    rest();
    Some(Incident { browser, cluster, evicted })
}

#[test]
fn every_page_tells_its_part_of_an_incident_in_light_and_dark_and_on_a_narrow_window() {
    let Some(Incident { mut browser, cluster, evicted }) = incident(Duration::ZERO) else { return };
    let alloc = format!("/ui/allocations/{evicted}");
    last_index(&cluster, "NodePressureEnded");
    let pages: [(&str, &[(&str, &str)]); 9] = [
        ("/ui", &[("#attention li:first-child", "downagent-2"), ("#attention", "kernel upgrade")]),
        ("/ui/nodes?status=down", &[(".pager", "1 node"), ("tbody", "agent-2")]),
        ("/ui/nodes/agent-3", &[("[data-key=Drain]", "no node can take a replica"), ("#why", "drain")]),
        ("/ui/jobs", &[("tbody tr:first-child", "No room for")]),
        ("/ui/jobs/storefront@default", &[("[data-key='Waiting work']", "node is down (1 node)")]),
        ("/ui/allocations?status=evicted", &[("tbody", &evicted[..8])]),
        (&alloc, &[("#why", "disk pressure"), ("#log-state", "were cleaned up")]),
        ("/ui/events?node=agent-3&type=audit", &[("tbody", "kernel upgrade")]),
        ("/ui/timeline", &[(".track", "disk pressure"), (".track", "down"), (".track", "draining")]),
    ];
    browser.resize(400, 800);
    for (page, contents) in pages {
        browser.open(page);
        contents.iter().for_each(|(selector, text)| browser.await_text(selector, text));
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true, "{page} is too wide");
        let unlabelled = "[...document.querySelectorAll('input:not([type=hidden]), select, progress, a')]
            .filter(it => !(it.ariaLabel || it.labels?.length || it.textContent)).map(it => it.outerHTML)";
        assert_eq!(browser.eval(unlabelled), json!([]), "{page}");
    }

    browser.resize(1280, 800);
    let brightness = |browser: &mut Browser, scheme| {
        browser.prefer(scheme);
        let red = |of| format!("parseInt(getComputedStyle(document.body).{of}.slice(4))");
        browser.eval(&format!("{} - {}", red("backgroundColor"), red("color"))).as_i64().unwrap()
    };
    assert!(brightness(&mut browser, "light") > 150 && brightness(&mut browser, "dark") < -150);

    assert!(browser.count(".track .lost") > 0 && browser.count(".track .placed") > 0);
    browser.click(".track .evicted");
    browser.await_text(".past .title", "evicted");
    assert_eq!(browser.address(), format!("{alloc}?at={}", last_index(&cluster, "AllocEvicted")));

    // What began before the range is still drawn, and what began after the moment is not.
    let [lost, drained] = ["AllocLost", "NodeDrainStarted"].map(|kind| last_index(&cluster, kind));
    browser.open(&format!("/ui/timeline?at={lost}"));
    assert_eq!(browser.count(".track .draining"), 0);
    let time = cluster.events()[drained as usize - 1]["time"].as_str().unwrap().to_owned();
    browser.eval(&format!("setTimeout(() => window.isLater = true, Date.parse({time:?}) + 1100 - Date.now())"));
    browser.await_true("window.isLater");
    browser.open("/ui/timeline?span=1s");
    assert_eq!(browser.count(".track .draining"), 1);
    browser.click(".lane:last-child .track");
    browser.await_text(".past #properties", "member");
    browser.assert_clean(&[&format!("/v1/client/fs/logs/{evicted}")]);
}

#[test]
#[ignore = "writes docs/web.png, and every page into the folder that DRAYMAN_SCREENSHOTS names"]
fn screenshots() {
    let Incident { mut browser, cluster, evicted } = incident(Duration::from_secs(4)).unwrap();
    cluster.drayman(&["node", "remove", "--yes", "agent-2"]).ok();
    std::thread::sleep(Duration::from_secs(4));
    cluster.drayman(&["job", "stop", "--detach", "thumbnails"]).ok();
    let at = last_index(&cluster, "JobStopped") - 1;
    let time = cluster.events()[at as usize]["time"].as_str().unwrap()[..19].to_owned();
    let timeline = format!("/ui/timeline?at={time}Z&span=30s");
    browser.open(&timeline);
    fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/web.png"), browser.screenshot()).unwrap();

    let Some(folder) = env::var_os("DRAYMAN_SCREENSHOTS") else { return };
    let (overview, alloc) =
        (format!("/ui/?at={}", last_index(&cluster, "NodeDrainStarted")), format!("/ui/allocations/{evicted}"));
    let pages = [
        ("overview", overview.as_str()),
        ("nodes", "/ui/nodes"),
        ("node", "/ui/nodes/agent-3"),
        ("jobs", "/ui/jobs"),
        ("job", "/ui/jobs/storefront"),
        ("allocations", "/ui/allocations"),
        ("allocation", &alloc),
        ("events", "/ui/events"),
        ("timeline", &timeline),
    ];
    for (name, page) in pages {
        browser.open(page);
        for (look, scheme, width) in [("light", "light", 1280), ("dark", "dark", 1280), ("narrow", "light", 400)] {
            browser.prefer(scheme);
            browser.resize(width, 800);
            fs::write(Path::new(&folder).join(format!("{name}-{look}.png")), browser.screenshot()).unwrap();
        }
    }
}
