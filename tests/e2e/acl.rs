//! Access control: tokens, policies, and the rule on every route.

mod commands;
mod lapses;
mod launches;
mod namespaces;
mod plans;
mod sessions;
mod volumes;
mod walk;

use std::time::Duration;

use drayman_harness::{Api, Cluster, Output, shell_job, wait_for};
use serde_json::{Value, json};

use crate::DRAYMAN;

const CONFIG: &str = r#"acl { enabled = true, token_min_expiration_ttl = "1s" }"#;
const UNKNOWN_SECRET: &str = "00000000-0000-4000-8000-000000000000";

/// A cluster that has been bootstrapped.
struct Guarded {
    cluster: Cluster,
    secret: String,
    root: Api,
}

struct Token {
    id: String,
    secret: String,
    api: Api,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

impl Guarded {
    fn start() -> Self {
        let cluster = Cluster::new(DRAYMAN, CONFIG).with_agents(0);
        let secret = text(&cluster.api().send("POST", "/v1/acl/bootstrap", "").json()["SecretID"]);
        Self { root: cluster.api().with_token(&secret), secret, cluster }
    }

    /// Gives the node's ID.
    fn add_agent(&mut self) -> String {
        self.cluster.configure_agent("agent-1", "");
        self.cluster.start("agent-1");
        text(&wait_for("the node", || self.root.list("/v1/nodes").pop().filter(|node| node["Status"] == "ready"))["ID"])
    }

    #[track_caller]
    fn write(&self, method: &str, path: &str, body: Value) -> String {
        let answer = self.root.send(method, path, &if body.is_null() { String::new() } else { body.to_string() });
        assert_eq!(answer.status, 200, "{method} {path}: {}", answer.body);
        answer.body
    }

    #[track_caller]
    fn apply(&self, policy: &str, rules: &str) {
        self.write("PUT", &format!("/v1/acl/policy/{policy}"), json!({"Rules": rules}));
    }

    #[track_caller]
    fn create(&self, token: Value) -> Token {
        let made: Value = serde_json::from_str(&self.write("PUT", "/v1/acl/token", token)).unwrap();
        let secret = text(&made["SecretID"]);
        Token { id: text(&made["AccessorID"]), api: self.cluster.api().with_token(&secret), secret }
    }

    /// With a policy of the same name.
    #[track_caller]
    fn token(&self, name: &str, rules: &str) -> Token {
        self.apply(name, rules);
        self.create(json!({"Name": name, "Type": "client", "Policies": [name]}))
    }

    /// A service that prints its name, as the API takes it.
    fn job(&self, id: &str) -> Value {
        let source =
            shell_job(id, "service", &format!("echo {id}; exec sleep 600"), "update {}\nscaling {\n max = 2\n}", "");
        serde_json::from_str(&self.write("PUT", "/v1/jobs/parse", json!({"JobHCL": source}))).unwrap()
    }

    /// Gives its allocation, once that runs.
    fn run(&self, namespace: &str, id: &str) -> Value {
        self.write("PUT", &format!("/v1/namespace/{namespace}"), json!({}));
        self.write("PUT", &format!("/v1/jobs?namespace={namespace}"), json!({"Job": self.job(id)}));
        let allocs = format!("/v1/job/{id}/allocations?namespace={namespace}");
        wait_for(id, || self.root.list(&allocs).pop().filter(|alloc| alloc["ClientStatus"] == "running"))
    }

    /// Returns once the head of the answer has come.
    fn open(&self, method: &str, path: &str, secret: Option<&str>, body: &str) -> ureq::http::Response<ureq::Body> {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        let agent: ureq::Agent = config.timeout_global(Some(Duration::from_secs(60))).build().into();
        let request = ureq::http::Request::builder().method(method);
        let request = request.uri(format!("http://{}{path}", self.cluster.http_address()));
        let request = secret.into_iter().fold(request, |request, secret| request.header("X-Nomad-Token", secret));
        let answer = match body {
            "" => agent.run(request.body(()).unwrap()),
            body => agent.run(request.body(body).unwrap()),
        };
        answer.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    fn drayman(&self, secret: &str, args: &[&str]) -> Output {
        let mut command = self.cluster.drayman_command(args);
        command.env("DRAYMAN_TOKEN", secret);
        self.cluster.begin(command).wait()
    }

    fn nomad(&self, secret: &str, args: &[&str]) -> Output {
        let mut command = self.cluster.nomad_command(args);
        command.env("NOMAD_TOKEN", secret);
        self.cluster.begin(command).wait()
    }
}

#[track_caller]
fn assert_denied(answer: drayman_harness::Response) {
    assert_eq!((answer.status, answer.body.as_str()), (403, "Permission denied"));
}
