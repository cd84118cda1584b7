use drayman_harness::docker::docker_job;

use super::Guarded;

#[test]
fn a_plan_shows_a_jobs_credentials_only_to_those_who_may_read_the_job() {
    let guarded = Guarded::start();
    let write = |image: &str, secret: &str| {
        let artifact = format!(
            "artifact {{\nsource = \"https://ci:{secret}-url@files.test/a\"\nheaders {{ Authorization = \"{secret}-header\" }}\n}}"
        );
        let auth = format!("auth {{\nusername = \"ci\"\npassword = \"{secret}-registry\"\n}}");
        guarded.cluster.write("job.hcl", docker_job("web", "batch", image, "true", "count = 0", &artifact, &auth));
    };
    write("app:1", "sesame");
    guarded.nomad(&guarded.secret, &["job", "run", "-detach", "job.hcl"]).ok();
    write("app:2", "guess");
    for (name, capabilities, count) in [("planner", r#""plan-job""#, 0), ("reader", r#""plan-job", "read-job""#, 3)] {
        let token = guarded.token(name, &format!("namespace \"default\" {{ capabilities = [{capabilities}] }}"));
        let plan = guarded.nomad(&token.secret, &["job", "plan", "-verbose", "job.hcl"]);
        let shown = ["url", "header", "registry"].iter().filter(|it| plan.stdout.contains(&format!("sesame-{it}")));
        assert!(shown.count() == count && plan.stdout.contains("\"app:1\" => \"app:2\""), "{plan:?}");
    }
}
