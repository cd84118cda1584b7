//! A real registry on loopback, where an engine asks for no TLS.

use std::{net::SocketAddr, thread};

use serde_json::json;

use super::Docker;
use crate::{Api, Process, tool, wait_until};

/// The bcrypt hash of [`Registry::PASSWORD`].
const HASH: &str = "$2b$04$xFj0EQ6V8s.8GsiXK96hKulFVjWQJIXZJPXpfjyM.UoFc8DLF5YKG";

/// It serves until it is dropped.
#[derive(Debug)]
pub struct Registry<'a> {
    docker: &'a Docker,
    pub address: SocketAddr,
    /// Its standard output has a line for each request.
    pub process: Process,
}

impl Docker {
    /// A test can have one.
    pub fn registry(&self) -> Registry<'_> {
        Registry::start(self, 5000, "")
    }

    /// And one that serves only [`Registry::USER`].
    pub fn private_registry(&self) -> Registry<'_> {
        let users = self.sandbox.write("htpasswd", format!("{}:{HASH}\n", Registry::USER));
        let registry = Registry::start(self, 5001, &format!("auth: {{htpasswd: {{realm: test, path: {users:?}}}}}"));
        self.sandbox.write("config.json", registry.auth_file());
        registry
    }
}

impl<'a> Registry<'a> {
    pub const USER: &'static str = "tester";
    pub const PASSWORD: &'static str = "open-sesame";

    fn start(docker: &'a Docker, port: u16, auth: &str) -> Self {
        let (sandbox, name) = (&docker.sandbox, format!("registry-{port}"));
        let (address, store) = (sandbox.address(port), sandbox.path(&name));
        let storage = format!("storage: {{filesystem: {{rootdirectory: {store:?}}}}}");
        let config = format!("version: 0.1\nlog: {{level: error}}\n{storage}\nhttp: {{addr: \"{address}\"}}\n{auth}\n");
        let file = format!("{name}.yml");
        sandbox.write(&file, config);
        let program = tool("DRAYMAN_TEST_REGISTRY", "docker-registry");
        let process = sandbox.spawn(&name, sandbox.command(program, &["serve", &file]));
        wait_until("the registry", || Api::new(address).try_send("GET", "/v2/", &[], "").is_some());
        Self { docker, address, process }
    }

    /// A `config.json` as `docker login` would write it.
    pub fn auth_file(&self) -> String {
        json!({"auths": {self.address.to_string(): {"auth": "dGVzdGVyOm9wZW4tc2VzYW1l"}}}).to_string()
    }

    /// Makes a new image that only this registry has, and gives its full name. `name` is such as `web:1`.
    #[track_caller]
    pub fn publish(&self, name: &str) -> String {
        self.push(&self.docker.image(&format!("unpublished-{}", name.replace(':', "-"))), name)
    }

    /// All at once, since each mostly waits for the engine.
    pub fn publish_all<const N: usize>(&self, names: [&str; N]) -> [String; N] {
        thread::scope(|scope| names.map(|name| scope.spawn(move || self.publish(name))).map(|it| it.join().unwrap()))
    }

    /// Moves `image` from the engine to this registry, and gives its full name there.
    #[track_caller]
    pub fn push(&self, image: &str, name: &str) -> String {
        let remote = format!("{}/{}", self.address, self.docker.name(name));
        // An engine keeps a digest of what it has pushed, and removes that with the repository's last tag.
        for args in [&["tag", image, &remote][..], &["push", &remote], &["rmi", &remote, image]] {
            self.docker.run(args).ok();
        }
        remote
    }
}
