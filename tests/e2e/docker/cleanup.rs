//! An agent removes its own containers and images, and nobody else's.

use super::*;

const KEEP_IMAGES: &str = "gc { image = false }";
const DROP_IMAGES: &str = "gc { image_delay = \"1ms\" }";

impl Scene {
    /// Pulls the image, and leaves it unused.
    fn use_once(&self, job: &str, image: &str) {
        self.run(job, image, "true", "");
        self.result(job);
    }

    /// In the order of their removal.
    #[track_caller]
    fn await_removals(&self, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} images to be removed"), || {
            let events = self.cluster.events_of_type("NodeTidied");
            let cleaned = events.iter().map(|event| &event["cleaned"]).filter(|it| it["cleanup"] == "unused_images");
            let removed: Vec<_> = cleaned.flat_map(|it| it["removed"].as_array().unwrap().clone()).collect();
            (removed.len() >= count).then_some(removed)
        })
    }
}

#[test]
fn pulled_images_go_after_their_delay_and_the_least_recently_used_first() {
    let Some(mut scene) = Scene::new("gc { image_delay = \"1h\" }") else { return };
    let registry = scene.docker.registry();
    let [a, b, c] = registry.publish_all(["a:1", "b:1", "c:1"]);
    [("a", &a), ("b", &b), ("c", &c), ("again", &a)].iter().for_each(|(job, image)| scene.use_once(job, image));
    drop(registry);
    scene.await_no_container();
    assert!([&a, &b, &c].iter().all(|image| scene.docker.has_image(image)));

    scene.restart_agent(DROP_IMAGES);
    assert_eq!(scene.await_removals(3), [&*b, &*c, &*a]);
    assert!(![&a, &b, &c].iter().any(|image| scene.docker.has_image(image)));
}

#[test]
fn an_image_that_another_program_brought_or_named_or_uses_stays() {
    let Some(mut scene) = Scene::new(KEEP_IMAGES) else { return };
    let registry = scene.docker.registry();
    let [before, tagged, used, pulled, own] =
        registry.publish_all(["before:latest", "tagged:1", "used:1", "pulled:1", "own:1"]);
    let local = scene.docker.image("local");
    scene.docker.run(&["pull", &before]).ok();
    let foreign = [&local, &before, &tagged, &used, &pulled];
    foreign.iter().enumerate().for_each(|(number, image)| scene.run(&format!("job-{number}"), image, "true", ""));
    (0..foreign.len()).for_each(|number| _ = scene.result(&format!("job-{number}")));
    scene.use_once("own", &own);
    scene.await_no_container();
    scene.docker.run(&["tag", &tagged, &scene.docker.name("mine")]).ok();
    scene.docker.run(&["create", &used, "true"]).ok();
    scene.docker.run(&["pull", &pulled]).ok();
    drop(registry);

    scene.restart_agent(DROP_IMAGES);
    // It was used last, so the others' turn has passed.
    assert_eq!(scene.await_removals(1), [&*own]);
    foreign.iter().for_each(|image| assert!(scene.docker.has_image(image), "{image}"));
    assert_eq!(scene.docker.containers().len(), 1);
}

#[test]
fn an_image_stays_while_its_task_waits_to_restart() {
    let Some(scene) = Scene::new(DROP_IMAGES) else { return };
    let registry = scene.docker.registry();
    let [waiting, done] = registry.publish_all(["waiting:1", "done:1"]);
    let patient = "restart {\ndelay = \"10m\"\nattempts = 1\n}";
    scene.cluster.submit(&docker_job("waiting", "batch", &waiting, "exit 1", patient, "", ""));
    wait_until("the task to fail", || !scene.told("waiting", "TaskRestarting", "task").is_empty());
    scene.await_no_container();
    scene.use_once("done", &done);
    assert_eq!(scene.await_removals(1), [&*done]);
    scene.stop("waiting");
    assert_eq!(scene.await_removals(2), [&*done, &*waiting]);
}

/// kubernetes/kubernetes#123631
#[test]
fn an_image_that_a_task_takes_up_after_it_was_listed_as_unused_is_kept_and_the_task_runs() {
    let Some(mut scene) = Scene::new(KEEP_IMAGES) else { return };
    let registry = scene.docker.registry();
    let [first, wanted, last] = registry.publish_all(["first:1", "wanted:1", "last:1"]);
    [("first", &first), ("wanted", &wanted), ("last", &last)].iter().for_each(|(job, it)| scene.use_once(job, it));
    drop(registry);
    scene.await_no_container();

    // All three are listed, and the removal of the first is under way.
    let relay = Relay::start(&scene.cluster);
    relay.hold("DELETE /images/");
    scene.restart_agent(&format!("{}{DROP_IMAGES}", Relay::endpoint(&scene.cluster)));
    relay.await_request("DELETE /images/");
    scene.run("late", &wanted, "echo ran", "");
    let notes = scene.cluster.path(AGENT).join("agent/docker/runs");
    let notes = notes.join(container(&scene.await_alloc("late", "pending")));
    wait_until("the driver to take up the task", || notes.exists());
    // No container protects the image yet.
    relay.hold("POST /containers/create");
    assert_eq!(scene.await_removals(2), [&*first, &*last]);
    relay.mend();
    assert_eq!(scene.result("late"), "ran\n");
}

#[test]
fn an_agent_removes_its_own_dead_containers_and_no_other_nodes() {
    let Some(mut scene) = Scene::new("gc { container = false }") else { return };
    let image = scene.docker.image("app");
    scene.use_once("own", &image);
    scene.cluster.end_with(AGENT, drayman_harness::Signal::TERM);
    let own = container(&scene.await_alloc("own", "complete"));
    let (node, name) = (format!("drayman.node_id={}", scene.node), format!("drayman.container={own}"));
    let (other, copy) = (scene.docker.name("other"), scene.docker.name("copy"));
    let other_name = format!("drayman.container={other}");
    scene.docker.run(&["create", "--name", &other, "-l", "drayman.node_id=x", "-l", &other_name, &image, "true"]).ok();
    scene.docker.run(&["create", "--name", &copy, "-l", &node, "-l", &name, &image, "true"]).ok();
    assert_eq!(scene.docker.containers().len(), 3);

    scene.start_agent("");
    wait_until("its container to go", || scene.docker.run(&["inspect", &own]).code != Some(0));
    assert_eq!(scene.docker.containers().len(), 2);
}
