//! Fills in a `service` block for one allocation on one node.

use std::{net::IpAddr, path::Path};

use drayman_events::{
    AllocId,
    catalogue::{CheckResult, Declared, Instance},
    job::{AddressMode, Check, CheckStatus, Driver, GrpcProbe, HttpProbe, PortChoice, Probe, Program, Provider, Task},
};

use crate::{
    core::Opening,
    environment::{Environment, Variables, address_for},
    layout::TaskDirs,
};

/// Of a name or an address.
const LONGEST_WORD: usize = 253;
const LONGEST_PROBLEM: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    /// As it is before any check has run.
    pub instance: Instance,
    pub provider: Provider,
    /// In the order of the instance's.
    pub checks: Vec<(Check, Question)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Question {
    Tcp(Place),
    Http(Place, HttpProbe),
    Grpc(Place, GrpcProbe),
    Script(Box<Task>, Program),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub host: String,
    pub port: u16,
}

/// The task whose container's address the service or a check uses.
pub fn container_asked_for<'a>(declared: &Declared<'a>) -> Option<&'a Task> {
    let task = declared.providers().into_iter().find(|task| matches!(task.driver, Driver::Docker(_)))?;
    let is_checked = declared.service.checks.iter().any(|check| check.address_mode == AddressMode::Driver);
    (is_checked || lists_container(declared, task)).then_some(task)
}

pub fn advertises_ipv6(task: &Task) -> bool {
    matches!(&task.driver, Driver::Docker(docker) if docker.advertise_ipv6_address)
}

/// `auto` takes a container's address if its network is one that the user has made, or if the task asks for that.
fn lists_container(declared: &Declared<'_>, task: &Task) -> bool {
    let is_usual = |network: &str| matches!(network, "" | "default" | "bridge" | "host" | "none");
    match (declared.service.address_mode, &task.driver) {
        (AddressMode::Driver, _) => true,
        (AddressMode::Auto, Driver::Docker(docker)) => {
            declared.service.address.is_none()
                && (docker.advertise_ipv6_address || !docker.network_mode.as_deref().is_none_or(is_usual))
        }
        (AddressMode::Auto | AddressMode::Host, _) => false,
    }
}

impl Plan {
    /// `container` is the address of the one that [`container_asked_for`] names, if it has one of its own.
    pub fn new(
        alloc: AllocId,
        opening: &Opening,
        declared: &Declared<'_>,
        container: Option<IpAddr>,
        folder: &Path,
    ) -> Self {
        let filler = Filler { alloc, opening, declared, container, folder, inherited: Variables::new() };
        filler.plan().unwrap_or_else(|mut problem| {
            problem.truncate(problem.floor_char_boundary(LONGEST_PROBLEM));
            let instance = Instance {
                key: declared.key.clone(),
                name: declared.service.name.clone(),
                address: String::new(),
                port: 0,
                tags: Vec::new(),
                meta: Variables::new(),
                health: Some(CheckStatus::Critical),
                checks: Vec::new(),
                problem: Some(problem),
            };
            Self { instance, provider: declared.service.provider, checks: Vec::new() }
        })
    }
}

struct Filler<'a> {
    alloc: AllocId,
    opening: &'a Opening,
    declared: &'a Declared<'a>,
    container: Option<IpAddr>,
    folder: &'a Path,
    /// Empty: whoever reads the catalogue must not learn the agent's own environment.
    inherited: Variables,
}

impl Filler<'_> {
    fn plan(&self) -> Result<Plan, String> {
        let (Declared { key, service, owner, .. }, is_canary) = (self.declared, self.opening.is_canary);
        let environment = match owner {
            Some(task) => self.environment(task)?,
            None => {
                let first = self.opening.assignment.group.tasks.first().ok_or("its group has no task")?;
                self.environment(&Task { env: Variables::new(), meta: Variables::new(), ..first.clone() })?
            }
        };
        let fill = |text: &String| environment.fill(text);
        let tags = if is_canary && !service.canary_tags.is_empty() { &service.canary_tags } else { &service.tags };
        let meta = if is_canary && !service.canary_meta.is_empty() { &service.canary_meta } else { &service.meta };
        let given = service.address.as_ref().map(|address| word("address", &environment, address)).transpose()?;
        let is_inside = container_asked_for(self.declared).is_some_and(|task| lists_container(self.declared, task));
        let Place { host, port } = self.place(service.port.as_ref(), is_inside, given.as_deref())?;
        let mut plan = Plan {
            instance: Instance {
                key: key.clone(),
                name: word("name", &environment, &service.name)?,
                address: host,
                port,
                tags: tags.iter().map(fill).collect::<Result<_, _>>()?,
                meta: meta.iter().map(|(key, value)| Ok((fill(key)?, fill(value)?))).collect::<Result<_, String>>()?,
                health: None,
                checks: Vec::new(),
                problem: None,
            },
            provider: service.provider,
            checks: Vec::new(),
        };
        for check in &service.checks {
            let port = check.port.as_ref().or(service.port.as_ref());
            let place = || match check.address_mode {
                AddressMode::Host => self.place(port, false, None),
                AddressMode::Driver => self.place(port, true, None),
                // Only a label says where a container's port is published.
                AddressMode::Auto => {
                    self.place(port, is_inside && !matches!(port, Some(PortChoice::Label(_))), given.as_deref())
                }
            };
            let question = match &check.probe {
                Probe::Tcp => Question::Tcp(place()?),
                Probe::Http(http) => Question::Http(place()?, filled_request(http, &environment)?),
                Probe::Grpc(grpc) => {
                    let (service, name) = (fill(&grpc.service)?, grpc.tls_server_name.as_ref().map(fill).transpose()?);
                    Question::Grpc(place()?, GrpcProbe { service, tls_server_name: name, ..*grpc })
                }
                Probe::Script { task, program } => self.script(task, program)?,
            };
            let (id, name, status) = (self.declared.check_id(check), fill(&check.name)?, check.initial_status);
            plan.instance.checks.push(CheckResult { id, name, status, output: String::new(), http_status: None });
            plan.checks.push((check.clone(), question));
        }
        Ok(plan)
    }

    fn environment(&self, task: &Task) -> Result<Environment<'_>, String> {
        let dirs = match task.driver {
            Driver::RawExec(_) => TaskDirs::new(self.folder.to_owned(), &task.name),
            Driver::Exec(_) | Driver::Docker(_) => TaskDirs::from_inside(),
        };
        Environment::new(&self.opening.node, &self.inherited, (self.alloc, &self.opening.assignment, task), &dirs)
    }

    /// A task that has no address of its own is reached at its node's.
    fn place(&self, port: Option<&PortChoice>, is_inside: bool, given: Option<&str>) -> Result<Place, String> {
        let (Opening { assignment, node, .. }, container) = (self.opening, self.container.filter(|_| is_inside));
        let (outside, port) = match port {
            None => (node.profile.address, 0),
            Some(PortChoice::Number(number)) => (node.profile.address, *number),
            Some(PortChoice::Label(label)) => {
                let found = assignment.group.numbered_ports(&assignment.ports).find(|(port, _)| port.label == *label);
                let (port, outer) = found.ok_or_else(|| format!("its allocation has no port {label:?}"))?;
                (address_for(node, port)?, container.and(port.to).unwrap_or(outer))
            }
        };
        let host = given.map_or_else(|| container.unwrap_or(outside).to_string(), str::to_owned);
        Ok(Place { host, port })
    }

    fn script(&self, task: &str, Program { command, args }: &Program) -> Result<Question, String> {
        let mut tasks = self.opening.assignment.group.tasks.iter();
        let task = tasks.find(|it| *it.name == *task).ok_or_else(|| format!("its group has no task {task:?}"))?;
        let environment = self.environment(task)?;
        let args = args.iter().map(|arg| environment.fill_option(arg)).collect::<Result<_, _>>()?;
        Ok(Question::Script(task.clone().into(), Program { command: environment.fill_option(command)?, args }))
    }
}

/// Unlike a tag, it is of no use with a reference left in it.
fn word(what: &str, environment: &Environment<'_>, text: &str) -> Result<String, String> {
    let filled = environment.fill_option(text).map_err(|why| format!("its {what}: {why}"))?;
    let is_odd = |letter: char| letter.is_control() || letter == '/';
    if filled.is_empty()
        || filled.len() > LONGEST_WORD
        || filled.contains("${")
        || (filled != text && filled.contains(is_odd))
    {
        return Err(format!("its {what} cannot be {filled:?}"));
    }
    Ok(filled)
}

fn filled_request(http: &HttpProbe, environment: &Environment<'_>) -> Result<HttpProbe, String> {
    let fill = |text: &String| environment.fill(text);
    let header = |(name, values): (&String, &Vec<String>)| -> Result<_, String> {
        Ok((fill(name)?, values.iter().map(fill).collect::<Result<_, _>>()?))
    };
    Ok(HttpProbe {
        path: fill(&http.path)?,
        method: fill(&http.method)?,
        headers: http.headers.iter().map(header).collect::<Result<_, _>>()?,
        body: fill(&http.body)?,
        tls_server_name: http.tls_server_name.as_ref().map(fill).transpose()?,
        ..*http
    })
}
