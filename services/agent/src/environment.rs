//! A task's environment variables, and the `${...}` references in its job.

use std::{
    borrow::Cow,
    cell::Cell,
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use drayman_events::{
    AllocId,
    job::{MemoryMax, Port, Task, option_reference, variable_name},
};
use drayman_state::Node;

use crate::{core::Assignment, layout::TaskDirs};

pub type Variables = BTreeMap<String, String>;

/// Linux runs no program with an argument or a variable this long.
const VALUE_LIMIT_BYTES: usize = 128 * 1024;
/// Of all that is filled in for one start.
const TOTAL_LIMIT_BYTES: usize = 4 * 1024 * 1024;

/// Whether tasks get this variable of the agent's. Credentials stay behind, and so does what would be untrue there.
pub fn is_inherited(name: &str) -> bool {
    const WITHHELD: &[&str] = &[
        "NOMAD_TOKEN",
        "NOMAD_LICENSE",
        "CONSUL_TOKEN",
        "CONSUL_HTTP_TOKEN",
        "VAULT_TOKEN",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GITHUB_TOKEN",
        "NOTIFY_SOCKET",
        "PWD",
        "OLDPWD",
    ];
    !WITHHELD.contains(&name) && (!name.starts_with("DRAYMAN_") || name == "DRAYMAN_ADDR")
}

#[derive(Debug)]
pub struct Environment<'a> {
    node: &'a Node,
    inherited: &'a Variables,
    /// What the task gets on top of `inherited`.
    pub variables: Variables,
    filled_bytes: Cell<usize>,
}

impl<'a> Environment<'a> {
    pub fn new(
        node: &'a Node,
        inherited: &'a Variables,
        (alloc, assignment, task): (AllocId, &Assignment, &Task),
        dirs: &TaskDirs,
    ) -> Result<Self, String> {
        let facts = [
            ("ALLOC_ID", alloc.to_string()),
            ("SHORT_ALLOC_ID", alloc.short()),
            ("ALLOC_NAME", assignment.name.clone()),
            ("ALLOC_INDEX", assignment.slot.to_string()),
            ("JOB_ID", assignment.job.id.to_string()),
            ("JOB_NAME", assignment.job_name.clone()),
            ("GROUP_NAME", assignment.group.name.to_string()),
            ("TASK_NAME", task.name.to_string()),
            ("NAMESPACE", assignment.job.namespace.to_string()),
            ("REGION", assignment.region.clone()),
            ("DC", node.profile.datacenter.clone()),
            ("CPU_LIMIT", task.cpu_mhz.to_string()),
            ("MEMORY_LIMIT", task.memory_mb.to_string()),
            ("ALLOC_DIR", dirs.shared().display().to_string()),
            ("TASK_DIR", dirs.local().display().to_string()),
            ("SECRETS_DIR", dirs.secrets().display().to_string()),
        ];
        let memory_max = match task.memory_max {
            MemoryMax::Request => None,
            MemoryMax::Mb(most) => Some(("MEMORY_MAX_LIMIT", most.to_string())),
            MemoryMax::Unlimited => Some(("MEMORY_MAX_LIMIT", "-1".to_owned())),
        };
        let parent = assignment.parent.as_ref().map(|parent| ("JOB_PARENT_ID", parent.to_string()));
        let variables = facts
            .into_iter()
            .chain(memory_max)
            .chain(parent)
            .map(|(name, value)| (format!("NOMAD_{name}"), value))
            .collect();
        let mut environment = Self { node, inherited, variables, filled_bytes: Cell::new(0) };
        environment.add_ports(assignment, task)?;

        let mut meta = Variables::new();
        let empty = String::new();
        let unset = assignment.dispatch.iter().flat_map(|dispatch| &dispatch.unset_meta).map(|key| (key, &empty));
        for (key, value) in unset.chain(&assignment.job_meta).chain(&assignment.group.meta).chain(&task.meta) {
            let value = environment.fill(value).map_err(|why| format!("`meta` {key:?}: {why}"))?;
            for key in [key.clone(), key.to_ascii_uppercase()] {
                meta.insert(variable_name(&format!("NOMAD_META_{key}")), value.clone());
            }
        }
        environment.variables.extend(meta);
        // Gathered first, since one entry of `env` cannot refer to another.
        let mut own = Variables::new();
        for (name, value) in &task.env {
            let fill = |text| environment.fill(text).map_err(|why| format!("`env` {name:?}: {why}"));
            own.insert(fill(name)?, fill(value)?);
        }
        environment.variables.extend(own);
        Ok(environment)
    }

    fn add_ports(&mut self, assignment: &Assignment, task: &Task) -> Result<(), String> {
        for (port, outer) in assignment.group.numbered_ports(&assignment.ports) {
            let (ip, inner) = (address_for(self.node, port)?, port.to.unwrap_or(outer).to_string());
            let address = SocketAddr::new(ip, outer).to_string();
            let facts = [
                ("IP", ip.to_string()),
                (if ip.is_ipv4() { "IPv4" } else { "IPv6" }, ip.to_string()),
                ("HOST_IP", ip.to_string()),
                ("PORT", inner.clone()),
                ("ALLOC_PORT", inner),
                ("HOST_PORT", outer.to_string()),
                ("ADDR", address.clone()),
                ("HOST_ADDR", address),
            ];
            let own = (port.owner.as_ref() == Some(&task.name)).then(|| port.written_label());
            for label in [port.label.as_str()].into_iter().chain(own) {
                for (kind, value) in &facts {
                    // Nomad spells some of these one way and some the other.
                    let name = format!("NOMAD_{kind}_{label}");
                    self.variables.entry(variable_name(&name)).or_insert_with(|| value.clone());
                    self.variables.extend((!name.contains('=')).then(|| (name, value.clone())));
                }
            }
        }
        Ok(())
    }

    fn value(&self, name: &str) -> Option<Cow<'_, str>> {
        let variable = |name: &str| self.variables.get(name).or_else(|| self.inherited.get(name)).map(Cow::from);
        let meta = || variable(&variable_name(name)).filter(|_| name.starts_with("NOMAD_META_"));
        self.node.property(name).or_else(|| variable(name)).or_else(meta)
    }

    /// For `env` and `meta`. A reference to nothing stays as it is.
    pub fn fill(&self, text: &str) -> Result<String, String> {
        let mut filled = String::new();
        self.substitute(text, &mut filled, &mut |_| None)?;
        Ok(filled)
    }

    /// For a driver's options, where `$${` stands for `${`. An unknown variable stays as it is, for a shell to fill
    /// in, but no shell could mean a property that the node lacks.
    pub fn fill_option(&self, text: &str) -> Result<String, String> {
        let mut lacking = None;
        let mut otherwise = |written: &str| {
            let name = option_reference(written);
            let value = self.value(&name).map(Cow::into_owned);
            if value.is_none() && ["node.", "attr.", "meta."].iter().any(|prefix| name.starts_with(prefix)) {
                lacking.get_or_insert_with(|| format!("this node has no value for ${{{name}}}"));
            }
            value
        };
        let mut filled = String::new();
        for (number, part) in text.split("$${").enumerate() {
            self.append(&mut filled, [if number == 0 { "" } else { "${" }])
                .and_then(|()| self.substitute(part, &mut filled, &mut otherwise))
                .map_err(|why| {
                    format!("the option that begins {:?}: {why}", text.chars().take(40).collect::<String>())
                })?;
        }
        lacking.map_or(Ok(filled), Err)
    }

    /// What is put in is not read again. `otherwise` is asked about a name that has no value.
    fn substitute(
        &self,
        text: &str,
        filled: &mut String,
        otherwise: &mut dyn FnMut(&str) -> Option<String>,
    ) -> Result<(), String> {
        let mut pieces = text.split("${");
        self.append(filled, pieces.next())?;
        for piece in pieces {
            let mut value = |name| self.value(name).or_else(|| otherwise(name).map(Cow::from));
            match piece.split_once('}').and_then(|(name, rest)| Some((value(name)?, rest))) {
                Some((value, rest)) => self.append(filled, [&value, rest])?,
                None => self.append(filled, ["${", piece])?,
            }
        }
        Ok(())
    }

    /// Checks before it allocates, since references to references multiply.
    fn append<'t>(&self, filled: &mut String, texts: impl IntoIterator<Item = &'t str>) -> Result<(), String> {
        for text in texts {
            self.filled_bytes.set(self.filled_bytes.get() + text.len());
            if filled.len() + text.len() >= VALUE_LIMIT_BYTES {
                return Err(format!("once filled in, it passes Linux's limit of {} KiB", VALUE_LIMIT_BYTES >> 10));
            }
            if self.filled_bytes.get() > TOTAL_LIMIT_BYTES {
                let limit = TOTAL_LIMIT_BYTES >> 20;
                return Err(format!("once filled in, the task's `meta`, `env` and options pass {limit} MiB in all"));
            }
            filled.push_str(text);
        }
        Ok(())
    }
}

/// A node may have left a host network since the allocation was placed.
pub fn address_for(node: &Node, port: &Port) -> Result<IpAddr, String> {
    let network = port.host_network.as_deref().unwrap_or_default();
    node.address_for(port).ok_or_else(|| format!("this node is no longer on the host network {network:?}"))
}

#[cfg(test)]
mod tests {
    use drayman_events::{
        AssignedPort,
        job::{JobKind, Port},
    };
    use drayman_state::fixtures;

    use super::*;

    fn pairs(pairs: &[(&str, &str)]) -> Variables {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
    }

    fn check(test: impl FnOnce(&Environment<'_>)) {
        let job = fixtures::job("web", JobKind::Service, 1);
        let mut group = job.groups[0].clone();
        group.ports = vec![Port { label: "my-http".to_owned(), fixed: None, to: Some(80), ..Port::default() }];
        let host_network = Some("vpn".to_owned());
        group.ports.push(Port { label: "53/ü=".to_owned(), fixed: Some(53), host_network, ..Port::default() });
        group.meta = pairs(&[("a-b", "${node.datacenter}"), ("who", "group")]);
        group.tasks[0].meta = pairs(&[("who", "task")]);
        group.tasks[0].env = pairs(&[("A", "${HOME} ${B} ${meta.no} ${NOMAD_META_a-b}"), ("B", "${"), ("C", "${A}")]);
        let assignment = Assignment {
            forerunner: None,
            earlier_disks: Vec::new(),
            priority: 50,
            job: job.key(),
            job_index: Default::default(),
            job_name: job.name,
            parent: None,
            dispatch: None,
            job_meta: pairs(&[("who", "job")]),
            region: job.region,
            kind: job.kind,
            group,
            name: "web.main[2]".to_owned(),
            slot: 2,
            ports: vec![AssignedPort { label: "my-http".to_owned(), port: 20_001 }],
        };
        let mut profile = fixtures::profile("a");
        profile.host_networks.insert("vpn".to_owned(), "fd00::7".parse().unwrap());
        let node = drayman_state::Node::new(1.into(), profile.into(), Default::default());
        let (inherited, dirs) = (pairs(&[("HOME", "/root")]), TaskDirs::new("/data".into(), "main"));
        test(&Environment::new(&node, &inherited, (7.into(), &assignment, &assignment.group.tasks[0]), &dirs).unwrap());
    }

    #[test]
    fn variables_are_named_and_filled_as_in_nomad() {
        let expected = [
            ("NOMAD_PORT_my_http", "80"),
            ("NOMAD_HOST_PORT_my_http", "20001"),
            ("NOMAD_HOST_ADDR_my-http", "127.0.0.1:20001"),
            ("NOMAD_IPv4_my_http", "127.0.0.1"),
            ("NOMAD_ADDR_53____", "[fd00::7]:53"),
            ("NOMAD_META_A_B", "dc1"),
            ("NOMAD_META_who", "task"),
            ("NOMAD_TASK_DIR", "/data/main/local"),
            ("A", "/root ${B} ${meta.no} dc1"),
        ];
        check(|environment| {
            expected.into_iter().for_each(|(name, value)| assert_eq!(environment.variables[name], value, "{name}"));
        });
    }

    #[test]
    fn a_shell_script_in_an_option_keeps_its_own_references() {
        check(|environment| {
            let filled =
                environment.fill_option("${i} ${X:-${NOMAD_ALLOC_INDEX}} $${HOME} $$ ${C} ${attr.kernel.name} ${");
            assert_eq!(filled.unwrap(), "${i} ${X:-2} ${HOME} $$ ${A} linux ${");
            let indexed =
                r#"${env["HOME"]} ${env.B} ${ NOMAD_DC } ${attr["kernel"]["name"]} ${node.attr.kernel.name} ${a["b"]}"#;
            assert_eq!(environment.fill_option(indexed).unwrap(), r#"/root ${ dc1 linux linux ${a["b"]}"#);
            assert_eq!(environment.fill("${env.HOME}").unwrap(), "${env.HOME}");
            assert_eq!(environment.fill_option("${meta.rack}").unwrap_err(), "this node has no value for ${meta.rack}");
        });
    }

    #[test]
    fn filling_stops_at_the_limit_for_one_value_and_at_that_for_all() {
        check(|environment| {
            let homes = |count| environment.fill_option(&"${HOME}".repeat(count));
            assert!(homes(26_215).unwrap_err().contains("128 KiB"));
            assert!(environment.fill_option(&"${HOME}$${".repeat(20_000)).unwrap_err().contains("128 KiB"));
            assert_eq!(homes(26_214).unwrap().len(), 131_070);
            assert!((0..32).find_map(|_| homes(26_214).err()).unwrap().contains("4 MiB"));
        });
    }
}
