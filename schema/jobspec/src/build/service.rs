//! `service` and its checks.

use std::collections::BTreeMap;

use drayman_events::{
    Span, TaskName,
    job::{
        AddressMode, Check, CheckRestart, CheckStatus, GrpcProbe, HttpProbe, OnUpdate, PortChoice, Probe, Provider,
        Service,
    },
};
use drayman_hcl::{Node, quote};

use super::{Setting, View, network};

const PROVIDERS: &[(&str, Provider)] = &[("consul", Provider::Consul), ("nomad", Provider::Nomad)];
const ADDRESS_MODES: &[(&str, AddressMode)] =
    &[("auto", AddressMode::Auto), ("host", AddressMode::Host), ("driver", AddressMode::Driver)];
const PROTOCOLS: &[(&str, bool)] = &[("http", false), ("https", true), ("HTTP", false), ("HTTPS", true)];
const ON_UPDATES: &[(&str, OnUpdate)] = &[
    ("require_healthy", OnUpdate::RequireHealthy),
    ("ignore_warnings", OnUpdate::IgnoreWarnings),
    ("ignore", OnUpdate::Ignore),
];
const STATUSES: &[(&str, CheckStatus)] =
    &[("passing", CheckStatus::Passing), ("warning", CheckStatus::Warning), ("critical", CheckStatus::Critical)];

const LONGEST_NAME: usize = 128;
const SHORTEST_INTERVAL: Span = Span::from_millis(100);
/// For each group or task, and for each service.
const MOST_BLOCKS: usize = 256;

/// `task` is the owner's name, unless the owner is a group.
pub(super) fn all(owner: &View<'_, '_>, setting: &Setting<'_>, task: Option<&str>) -> Vec<Service> {
    limited(owner, "Services").iter().map(|block| Reader { block, setting, task }.service()).collect()
}

fn limited<'a, 's>(owner: &View<'a, 's>, key: &str) -> Vec<View<'a, 's>> {
    let blocks = owner.blocks(key);
    if blocks.len() > MOST_BLOCKS {
        owner.error(key, format_args!("is given {} times, and the limit is {MOST_BLOCKS}", blocks.len()));
    }
    blocks
}

struct Reader<'r, 'a, 's> {
    block: &'r View<'a, 's>,
    setting: &'r Setting<'r>,
    task: Option<&'r str>,
}

impl<'a, 's> Reader<'_, 'a, 's> {
    fn service(&self) -> Service {
        let block = self.block;
        let provider = block.choice("Provider", PROVIDERS).unwrap_or(Provider::Consul);
        if provider == Provider::Consul && !block.is_invalid("Provider") && block.get("Connect").is_none() {
            let help = "`provider = \"nomad\"` says so".to_owned();
            block.warn_at(block.node.place, "there is no Consul, so it goes into the built-in catalogue", Some(help));
        }
        let mut service = Service {
            name: self.name(),
            provider,
            port: self.port(block),
            address: block.owned_text("Address"),
            address_mode: address_mode(block),
            tags: block.texts("Tags"),
            canary_tags: block.texts("CanaryTags"),
            meta: block.map("Meta"),
            canary_meta: block.map("CanaryMeta"),
            task: self.task.map(TaskName::from).or_else(|| self.own_task()),
            checks: Vec::new(),
        };
        service.checks = limited(block, "Checks").iter().filter_map(|check| self.check(check, &service)).collect();
        service
    }

    fn name(&self) -> String {
        let Setting { job_name, group_name, .. } = *self.setting;
        let base = [job_name, group_name].into_iter().chain(self.task).collect::<Vec<_>>().join("-");
        let Some(given) = self.block.text("Name") else { return base };
        let parts = [("${JOB}", job_name), ("${TASKGROUP}", group_name), ("${BASE}", &base)];
        let parts = parts.into_iter().chain(self.task.map(|task| ("${TASK}", task)));
        let is_odd = |letter: char| letter.is_whitespace() || letter.is_control() || letter == '/';
        if given.len() > LONGEST_NAME || (given.contains(is_odd) && given != base) {
            self.block.error("Name", format_args!("must have at most {LONGEST_NAME} bytes, and no space or slash"));
            return String::new();
        }
        parts.fold(given.to_owned(), |name, (reference, value)| name.replace(reference, value))
    }

    /// Nomad looks at a service's `task` only for Connect and scripts, so files with a wrong one run.
    fn own_task(&self) -> Option<TaskName> {
        let name = self.block.text("TaskName")?;
        if !self.setting.task_names.contains(name) {
            self.block.warn("TaskName", format_args!("has no effect: the group has no task {}", quote(name)));
            return None;
        }
        Some(name.into())
    }

    fn named_task(&self, block: &View<'_, '_>) -> Option<TaskName> {
        let name = block.text("TaskName")?;
        if !self.setting.task_names.contains(name) {
            block.reject("TaskName", name, self.setting.task_names.iter().copied());
        }
        Some(name.into())
    }

    fn port(&self, block: &View<'_, '_>) -> Option<PortChoice> {
        let written = block.text("PortLabel")?;
        if let Some(choice) = self.port_variable(written) {
            return Some(choice);
        }
        Some(match (network::find(self.setting.ports, written, self.task), written.parse()) {
            (Ok(port), _) => PortChoice::Label(port.label.clone()),
            (Err(_), Ok(number @ 1..)) => PortChoice::Number(number),
            (Err(problem), _) => {
                block.error("PortLabel", format_args!("{} {problem}", quote(written)));
                PortChoice::Label(written.to_owned())
            }
        })
    }

    /// Nomad fills in a port's variable, and takes the result as a number.
    fn port_variable(&self, written: &str) -> Option<PortChoice> {
        let (side, label) = written.strip_prefix("${NOMAD_")?.strip_suffix('}')?.split_once("PORT_")?;
        let port = network::find(self.setting.ports, label, self.task).ok()?;
        match (side, port.to) {
            ("", Some(inner)) => Some(PortChoice::Number(inner)),
            ("" | "HOST_", _) => Some(PortChoice::Label(port.label.clone())),
            _ => None,
        }
    }

    fn check(&self, block: &View<'a, 's>, service: &Service) -> Option<Check> {
        let count = |key| block.number(key, 0..=u32::MAX).unwrap_or(0);
        let on_update = [block, self.block].into_iter().find_map(|owner| owner.choice("OnUpdate", ON_UPDATES));
        let check = Check {
            name: block.owned_text("Name").unwrap_or_else(|| format!("service: \"{}\" check", service.name)),
            port: self.port(block),
            address_mode: address_mode(block),
            interval: pace(block, "Interval"),
            timeout: pace(block, "Timeout"),
            initial_status: block.choice("InitialStatus", STATUSES),
            success_before_passing: count("SuccessBeforePassing"),
            failures_before_critical: count("FailuresBeforeCritical"),
            restart: restart([self.block, block]),
            on_update: on_update.unwrap_or(OnUpdate::RequireHealthy),
            notes: block.owned_text("Notes").unwrap_or_default(),
            probe: self.probe(block, service)?,
        };
        if !matches!(check.probe, Probe::Script { .. }) && check.port.is_none() && service.port.is_none() {
            block.error("PortLabel", "is missing, here and in the service");
        }
        if !matches!(check.probe, Probe::Grpc(_)) && (block.text("GRPCService").is_some() || block.is_on("GRPCUseTLS"))
        {
            block.warn("Type", "is not \"grpc\", so `grpc_service` and `grpc_use_tls` have no effect");
        }
        Some(check)
    }

    fn probe(&self, block: &View<'_, '_>, service: &Service) -> Option<Probe> {
        match block.required_text("Type")?.to_lowercase().as_str() {
            "tcp" => return Some(Probe::Tcp),
            "http" => return Some(Probe::Http(http(block))),
            "script" => match self.named_task(block).or_else(|| service.task.clone()) {
                Some(task) => return Some(Probe::Script { task, program: block.program() }),
                None => block.error("TaskName", "is missing: a group's script needs a task to run in"),
            },
            "grpc" => return Some(Probe::Grpc(grpc(block))),
            other => block.reject("Type", other, ["http", "tcp", "grpc", "script"]),
        }
        None
    }
}

fn address_mode(block: &View<'_, '_>) -> AddressMode {
    if matches!(block.text("AddressMode"), Some("alloc" | "alloc_ipv6")) {
        block.refuse("AddressMode", "an allocation has no address of its own; use \"host\" or \"driver\"");
        return AddressMode::Auto;
    }
    block.choice("AddressMode", ADDRESS_MODES).unwrap_or(AddressMode::Auto)
}

fn pace(check: &View<'_, '_>, key: &str) -> Span {
    match check.positive_span(key) {
        Some(span) if span >= SHORTEST_INTERVAL => return span,
        Some(_) => check.error(key, format_args!("must be at least {SHORTEST_INTERVAL}")),
        None => check.error(key, "is missing"),
    }
    SHORTEST_INTERVAL
}

fn http(check: &View<'_, '_>) -> HttpProbe {
    let values = |node: &Node| node.items().iter().filter_map(|item| item.value.to_text()).collect::<Vec<_>>();
    let entries = check.get("Header").into_iter().flat_map(Node::entries);
    let headers: BTreeMap<_, _> = entries.map(|entry| (entry.key.text.clone(), values(&entry.node))).collect();
    if headers.keys().chain(headers.values().flatten()).any(|text| text.contains(char::is_control)) {
        check.error("Header", "must not hold a control character");
    }
    let method = check.text("Method").unwrap_or("GET");
    if !method.contains("${") && !method.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        check.error("Method", format_args!("must be a word such as \"GET\", not {}", quote(method)));
    }
    HttpProbe {
        path: check.required_text("Path").unwrap_or_default().to_owned(),
        method: method.to_owned(),
        headers,
        body: check.owned_text("Body").unwrap_or_default(),
        https: check.choice("Protocol", PROTOCOLS).unwrap_or(false),
        tls_server_name: check.owned_text("TLSServerName"),
        tls_skip_verify: check.is_on("TLSSkipVerify"),
    }
}

fn grpc(check: &View<'_, '_>) -> GrpcProbe {
    GrpcProbe {
        service: check.owned_text("GRPCService").unwrap_or_default(),
        tls: check.is_on("GRPCUseTLS"),
        tls_server_name: check.owned_text("TLSServerName"),
        tls_skip_verify: check.is_on("TLSSkipVerify"),
    }
}

/// A check inherits each key from its service.
fn restart<'a, 's>(owners: [&View<'a, 's>; 2]) -> Option<CheckRestart> {
    let mut policy = CheckRestart { limit: 0, grace: Span::from_secs(1), ignore_warnings: false };
    for owner in owners {
        let Some(block) = owner.block("CheckRestart") else { continue };
        policy.limit = block.number("Limit", 0..=u32::MAX).filter(|limit| *limit > 0).unwrap_or(policy.limit);
        policy.grace = block.span("Grace").unwrap_or(policy.grace);
        policy.ignore_warnings |= block.is_on("IgnoreWarnings");
    }
    (policy.limit > 0).then_some(policy)
}
