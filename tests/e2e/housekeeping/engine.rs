//! With the Docker engine: its leftovers, and its comings and goings.

use std::{
    io,
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

use drayman_harness::docker::{Docker, docker_job, needs_docker};

use super::*;

fn with_docker(options: &str) -> String {
    format!("plugin \"docker\" {{\nconfig {{\nenabled = true\n{options}\n}}\n}}\n")
}

/// A socket that leads to the engine until it is dropped, which also cuts its connections.
struct Forwarder {
    path: PathBuf,
    is_closed: Arc<AtomicBool>,
    accepting: Option<JoinHandle<()>>,
    streams: Arc<Mutex<Vec<UnixStream>>>,
}

impl Forwarder {
    fn open(path: PathBuf) -> Self {
        _ = fs::remove_file(&path);
        let host = std::env::var("DOCKER_HOST").unwrap_or_default();
        let engine = host.strip_prefix("unix://").unwrap_or("/var/run/docker.sock").to_owned();
        let listener = UnixListener::bind(&path).unwrap();
        let mut forwarder = Self { path, is_closed: Arc::default(), accepting: None, streams: Arc::default() };
        let (is_closed, streams) = (forwarder.is_closed.clone(), forwarder.streams.clone());
        forwarder.accepting = Some(thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !is_closed.load(Ordering::SeqCst)) {
                let far = UnixStream::connect(&engine).unwrap();
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
                }
                streams.lock().unwrap().extend([near, far]);
            }
        }));
        forwarder
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        _ = UnixStream::connect(&self.path);
        _ = self.accepting.take().map(JoinHandle::join);
        self.streams.lock().unwrap().iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }
}

#[track_caller]
fn await_driver(cluster: &Cluster, node: &str, healthy: bool) -> Value {
    wait_for(&format!("docker's health to be {healthy}"), || {
        let node = cluster.api().get(&format!("/v1/node/{node}"));
        (node["Drivers"]["docker"]["Healthy"] == healthy).then(|| node["Attributes"].clone())
    })
}

#[test]
fn a_driver_that_turns_unhealthy_gets_no_work_until_it_recovers() {
    if !needs_docker() {
        return;
    }
    let mut cluster = patient_cluster();
    let (docker, socket) = (Docker::new(), cluster.path("engine.sock"));
    let forwarder = Forwarder::open(socket.clone());
    let node = cluster.add_agent(AGENT, &with_docker(&format!("endpoint = \"unix://{}\"", socket.display())));
    assert!(await_driver(&cluster, &node, true)["driver.docker.version"].is_string());

    drop(forwarder);
    assert!(await_driver(&cluster, &node, false)["driver.docker"].is_null());
    cluster.submit(&docker_job("job", "batch", &docker.image("job"), "true", "", "", "network_mode = \"none\""));
    wait_until("the job to be blocked", || {
        cluster.api().list("/v1/job/job/evaluations").iter().any(|eval| eval["Status"] == "blocked")
    });
    assert_eq!(cluster.api().list("/v1/allocations"), [] as [Value; 0]);

    let _forwarder = Forwarder::open(socket);
    await_one(&cluster, "job", "complete");
}

#[test]
fn an_engine_that_never_answers_holds_up_neither_other_work_nor_clean_up_nor_a_shutdown() {
    let mut cluster = patient_cluster();
    let _silent = UnixListener::bind(cluster.path("engine.sock")).unwrap();
    let endpoint = format!("endpoint = \"unix://{}\"", cluster.path("engine.sock").display());
    let leaving = "leave_on_terminate = true\nclient {\ndrain_on_shutdown { deadline = \"1m\" }\n}";
    let node = cluster.add_agent(AGENT, &(with_docker(&endpoint) + leaving));
    await_driver(&cluster, &node, false);
    let alloc = finish(&cluster, "job", "true");
    let answer = tidy(&cluster, &node);
    assert!(answer.body.contains("docker driver is unhealthy") && !directory(&cluster, &alloc).exists(), "{answer:?}");
    assert!(cluster.end_with(AGENT, drayman_harness::Signal::TERM).stderr.contains("has left the cluster"));
}

#[test]
fn a_pulled_image_goes_after_its_delay_but_not_one_in_use_or_another_programs() {
    if !needs_docker() {
        return;
    }
    let mut cluster = patient_cluster();
    let docker = Docker::new();
    let registry = docker.registry();
    let images = [registry.publish("done:1"), registry.publish("busy:1"), docker.image("foreign")];
    cluster.add_agent(AGENT, &(with_docker("gc { image_delay = \"200ms\" }") + &often("")));
    let run = |job: &str, kind, image: &str, script, status| {
        cluster.submit(&docker_job(job, kind, image, script, "", "", "network_mode = \"none\""));
        await_one(&cluster, job, status)
    };
    run("busy", "service", &images[1], "exec sleep 600", "running");
    run("foreign", "batch", &images[2], "true", "complete");
    run("done", "batch", &images[0], "true", "complete");

    let is_of_images = |event: &Value| event["cleaned"]["cleanup"] == "unused_images";
    let tidied = wait_for("an image to go", || cluster.events_of_type("NodeTidied").into_iter().find(is_of_images));
    assert_eq!((&tidied["rule"], &tidied["cleaned"]["removed"]), (&json!("age"), &json!([images[0]])));
    assert_eq!(images.each_ref().map(|image| docker.has_image(image)), [false, true, true]);
}
