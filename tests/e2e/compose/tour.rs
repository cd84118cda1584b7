//! Runs the README's tour, from the README.

use std::fs;

use drayman_harness::Api;
use serde_json::{Value, json};

use super::{
    AGENTS, await_ready, events, node,
    project::{Project, checkout},
};

pub struct Tour {
    up: String,
    alias: String,
    steps: Vec<String>,
}

impl Tour {
    pub fn from_readme() -> Self {
        let readme = fs::read_to_string(checkout().join("README.md")).unwrap();
        let section = readme.split_once("## A five-minute tour").unwrap().1;
        let block = section.split_once("```sh\n").unwrap().1.split_once("\n```").unwrap().0;
        let mut paragraphs = block.split("\n\n");
        let (up, alias) = paragraphs.next().unwrap().split_once('\n').unwrap();
        Self { up: up.into(), alias: alias.into(), steps: paragraphs.map(str::to_owned).collect() }
    }

    pub fn start(&self, project: &Project) {
        project.shell(&self.up);
    }

    pub fn take(&self, project: &Project, api: &Api) {
        let [metadata, drain, removal, full_disk, injection, replay] = &self.steps[..] else {
            panic!("the tour has a step that is not checked, or lacks one: {:?}", self.steps);
        };
        let shows = |step: &str, expected: &[&str]| {
            let said = project.shell(&format!("{}\n{step}", self.alias));
            let unwrapped = said.split_whitespace().collect::<Vec<_>>().join(" ");
            expected.iter().for_each(|words| assert!(unwrapped.contains(words), "no {words:?} in:\n{said}"));
            said
        };

        let said = shows(metadata, &[]);
        let read: Value = serde_json::from_str(&said[said.find('{').unwrap()..]).unwrap();
        assert_eq!(read["Dynamic"], json!({}));

        shows(drain, &[]);
        assert_eq!(node(api, "agent-1")["LastDrain"]["Status"], "complete");

        shows(removal, &["retired"]);
        await_ready(api, &AGENTS);

        shows(full_disk, &["tmpfs 256.0M"]);
        // The task's end reaches its log's reader by a shorter way than the eviction reaches the history.
        shows("drayman why hog", &["cleaned up", "measured again", "was evicted"]);
        let mut evictions = events(project);
        evictions.retain(|event| event["type"] == "AllocEvicted");
        assert_eq!(evictions.iter().map(|event| &event["job"]).collect::<Vec<_>>(), ["hog"]);

        shows(injection, &[r#"{"index":"#, "injection"]);
        assert_eq!(node(api, "agent-1")["Meta"]["zone"], "b");

        shows(replay, &["The cluster after event 20", "Meta.zone: (none) -> b"]);
    }
}
