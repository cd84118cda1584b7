//! Real Traefik and real Prometheus.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use drayman_harness::{Api, Signal};

use super::*;

const MOST_REQUESTS: usize = 20_000;

/// Sends one request after another, for as long as it is kept.
struct Load(Arc<Mutex<Vec<Result<String, String>>>>);

impl Load {
    fn start(proxy: Api) -> Self {
        let answers = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::downgrade(&answers);
        std::thread::spawn(move || {
            for answers in std::iter::from_fn(|| kept.upgrade()).take(MOST_REQUESTS) {
                let answer = match proxy.try_send("GET", "/index.html", &[], "") {
                    Some(answer) if answer.status == 200 => Ok(answer.body.trim().to_owned()),
                    other => Err(format!("{other:?}")),
                };
                answers.lock().unwrap().push(answer);
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        Self(answers)
    }

    /// Waits until just these two allocations run and both answer. No request may have failed.
    #[track_caller]
    fn await_only(&self, cluster: &Cluster, is_wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        let allocs = wait_for("the wanted allocations", || {
            let mut allocs = cluster.api().list("/v1/job/web/allocations");
            allocs.retain(|alloc| alloc["ClientStatus"] != "complete");
            (allocs.len() == 2 && allocs.iter().all(&is_wanted)).then_some(allocs)
        });
        let (wanted, from) = (allocs.iter().map(|it| text(&it["ID"])).collect(), self.0.lock().unwrap().len());
        wait_until("an answer of each", || {
            let answers = self.0.lock().unwrap().clone();
            let failed: Vec<_> = answers.iter().filter(|answer| answer.is_err()).collect();
            assert!(failed.is_empty(), "{} of {} failed: {:?}", failed.len(), answers.len(), failed[0]);
            answers[from..].iter().flatten().map(String::as_str).collect::<BTreeSet<_>>() == wanted
        });
        allocs
    }
}

#[test]
fn no_request_through_traefik_fails_during_an_update_a_drain_or_a_shutdown() {
    let mut cluster = patient_cluster();
    let nodes = [1, 2, 3].map(|number| add_agent(&mut cluster, number, DRAINS_ON_INTERRUPT));
    let version = |number: u8| {
        let pace = "{\nmax_parallel = 1\nmin_healthy_time = \"200ms\"\n}";
        let group = format!("count = 2\nshutdown_delay = \"3s\"\nupdate {pace}\nmigrate {pace}");
        let tags = r#"tags = ["traefik.enable=true", "traefik.http.routers.web.rule=PathPrefix(`/`)"]"#;
        // It is slow to listen, so that only its check keeps requests away from it.
        web(&format!("sleep 0.5; : {number};"), &group, &format!("{tags}\n{HTTP_CHECK}"), "")
    };
    cluster.submit(&version(0));
    let args = [
        &format!("--entrypoints.web.address={}", cluster.address(8080)),
        &format!("--providers.nomad.endpoint.address=http://{}", cluster.http_address()),
        &format!("--entrypoints.secure.address={}", cluster.address(8443)),
        "--entrypoints.secure.http.tls=true",
        "--providers.nomad.exposedByDefault=false",
        "--providers.nomad.watch=true",
        "--providers.providersThrottleDuration=100ms",
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
    ];
    let traefik = cluster.command(tool("DRAYMAN_TEST_TRAEFIK", "traefik/bin/traefik"), &args);
    let (_traefik, proxy) = (cluster.spawn("traefik", traefik), Api::new(cluster.address(8080)));
    await_instances(&cluster, "web", 2);
    wait_until("a route", || proxy.try_send("GET", "/index.html", &[], "").is_some_and(|it| it.status == 200));
    let load = Load::start(proxy);
    load.await_only(&cluster, |_| true);

    cluster.submit(&version(1));
    let drained = load.await_only(&cluster, |alloc| alloc["JobVersion"] == 1).remove(0)["NodeID"].take();
    cluster.nomad(&["node", "drain", "-enable", "-yes", "-detach", text(&drained)]).ok();
    let leaving = load.await_only(&cluster, |alloc| alloc["NodeID"] != drained).remove(0)["NodeID"].take();
    let agent = nodes.iter().position(|node| leaving == *node).unwrap() + 1;
    cluster.end_with(&format!("agent-{agent}"), Signal::INT).ok();
    load.await_only(&cluster, |alloc| alloc["NodeID"] != leaving);
    https_checks_verify_unless_told_not_to(&cluster);
}

/// Traefik has signed its certificate itself.
fn https_checks_verify_unless_told_not_to(cluster: &Cluster) {
    let service = |name: &str, skips: bool| {
        let check = HTTP_CHECK.replace("path =", &format!("protocol = \"https\"\ntls_skip_verify = {skips}\npath ="));
        format!(
            "service {{\nname = {name:?}\naddress = \"{}\"\nport = \"8443\"\n{check}\n}}\n",
            cluster.address(0).ip()
        )
    };
    let services = service("trusting", true) + &service("doubting", false);
    cluster.submit(&shell_job("edge", "service", "exec sleep 600", &services, SMALL));
    let alloc = await_instances(cluster, "trusting", 1).remove(0)["AllocID"].take();
    wait_until("a refused certificate", || {
        cluster.drayman(&["alloc", "checks", text(&alloc)]).ok().contains("TLS failed: invalid peer certificate")
    });
    await_instances(cluster, "doubting", 0);
}

#[test]
fn prometheus_finds_and_scrapes_a_jobs_services() {
    let mut cluster = patient_cluster();
    add_agent(&mut cluster, 1, "");
    let service = format!("tags = [\"metrics\"]\nmeta {{ team = \"blue\" }}\n{HTTP_CHECK}");
    cluster.submit(&web(
        "echo answer 21 > $www/metrics.txt;",
        "count = 2",
        &service,
        "service { name = \"portless\" }",
    ));
    await_instances(&cluster, "web", 2);
    await_instances(&cluster, "portless", 2);
    let gateway = cluster.http_address();
    let config = format!(
        "global: {{scrape_interval: 500ms}}
scrape_configs:
  - job_name: http
    metrics_path: /metrics.txt
    http_sd_configs: [{{url: 'http://{gateway}/v1/drayman/service-targets?job=web', refresh_interval: 1s}}]
    relabel_configs: [{{source_labels: [__meta_nomad_service_meta_team], target_label: team}}]
"
    );
    cluster.write("prometheus.yml", config);
    let listen = format!("--web.listen-address={}", cluster.address(9090));
    let args = ["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus", &listen];
    let _prometheus =
        cluster.spawn("prometheus", cluster.command(tool("DRAYMAN_TEST_PROMETHEUS", "prometheus"), &args));
    wait_until("both instances to be scraped", || {
        let sum = Api::new(cluster.address(9090)).try_get("/api/v1/query?query=sum(answer%7Bteam%3D'blue'%7D)");
        sum.is_some_and(|it| it["data"]["result"][0]["value"][1] == "42")
    });
    let count = |query: &str| cluster.api().list(&format!("/v1/drayman/service-targets?{query}")).len();
    assert_eq!(["", "tag=metrics&service=web", "tag=metrics&tag=other", "job=other"].map(count), [2, 2, 0, 0]);
}
