use std::cell::RefCell;

use drayman_events::{
    Span,
    job::{Driver, Exec, Hook, Lifecycle, LogPolicy, MemoryMax, Port, RawExec, Task},
};
use drayman_hcl::{Node, Value, did_you_mean, quote};

use super::{MAX_AMOUNT, Setting, View, constraint, docker, files, lacks, network, policy, preference, service};
use crate::{
    schema::{
        Table,
        drivers::{DOCKER, EXEC, RAW_EXEC},
    },
    shape,
};

const HOOKS: &[(&str, Hook)] =
    &[("prestart", Hook::Prestart), ("poststart", Hook::Poststart), ("poststop", Hook::Poststop)];

/// What each of a task's `cores` reserves. The speed of a node's own is not known when the job is read.
const MHZ_PER_CORE: u64 = 1000;

/// `None` if it has no usable driver. Its `port_map` may change `ports`.
pub(super) fn task(view: &View<'_, '_>, setting: &Setting<'_>, ports: &mut [Port]) -> Option<Task> {
    let name = view.file_name();
    if name == "alloc" {
        view.error("Name", "must not be \"alloc\", which is the directory that a group's tasks share");
    }
    let resources = view.block("Resources");
    let memory_mb = resources.as_ref().and_then(|block| block.number("MemoryMB", 10..=MAX_AMOUNT)).unwrap_or(300);
    let mut task = Task {
        name: name.into(),
        env: view.map("Env"),
        meta: view.map("Meta"),
        constraints: constraint::all(view),
        cpu_mhz: resources.as_ref().and_then(cpu_mhz).unwrap_or(100),
        memory_mb,
        memory_max: resources.as_ref().and_then(|resources| memory_max(resources, memory_mb)).unwrap_or_default(),
        restart: policy::restart(view, setting.restart),
        kill_signal: view.signal("KillSignal"),
        kill_timeout: view.positive_span("KillTimeout").unwrap_or(Span::from_secs(5)),
        shutdown_delay: view.span("ShutdownDelay").unwrap_or_default(),
        logs: logs(view, setting.disk_mb),
        user: view.owned_text("User"),
        leader: view.is_on("Leader"),
        lifecycle: lifecycle(view),
        affinities: preference::affinities(view, setting.kind),
        services: service::all(view, setting, Some(name)),
        artifacts: files::artifacts(view),
        templates: files::templates(view),
        volume_mounts: files::volume_mounts(view, setting.volumes),
        payload_file: files::payload_file(view),
        actions: view
            .distinct_blocks("Actions")
            .iter()
            .map(|action| (action.name().to_owned(), action.program()))
            .collect(),
        // Last, so that the rest is checked whatever the driver.
        driver: driver(view, name, ports)?,
    };
    check_against_driver(view, &task);
    resources.iter().for_each(|resources| network::apply_dns(resources, std::slice::from_mut(&mut task)));
    Some(task)
}

fn check_against_driver(view: &View<'_, '_>, task: &Task) {
    match &task.driver {
        Driver::Docker(options) => {
            if let Some(limit) = options.memory_hard_limit.filter(|limit| *limit < task.memory_mb) {
                view.error("Config", format_args!("has a `memory_hard_limit` of {limit}, below the task's `memory`"));
            }
            return;
        }
        Driver::RawExec(_) if !task.volume_mounts.is_empty() => view.error(
            "VolumeMounts",
            "needs the driver \"exec\" or \"docker\": a raw_exec task sees its node's own files",
        ),
        Driver::Exec(_) => view.blocks("VolumeMounts").iter().for_each(files::refuse_container_options),
        Driver::RawExec(_) => {}
    }
    if task.user.as_ref().is_some_and(|user| user.contains(':')) {
        view.error("User", "can name a group only for the driver \"docker\"; the task gets the user's own groups");
    }
}

fn cpu_mhz(resources: &View<'_, '_>) -> Option<u64> {
    let Some(cores) = resources.number("Cores", 0..=MAX_AMOUNT / MHZ_PER_CORE).filter(|cores| *cores > 0) else {
        return resources.number("CPU", 1..=MAX_AMOUNT);
    };
    if resources.integer("CPU").is_some_and(|mhz| mhz != 0) {
        resources.error("Cores", "cannot be combined with `cpu`");
    }
    resources.warn("Cores", format_args!("pins no core to the task, and means `cpu = {}`", cores * MHZ_PER_CORE));
    Some(cores * MHZ_PER_CORE)
}

fn lifecycle(task: &View<'_, '_>) -> Option<Lifecycle> {
    let block = task.block("Lifecycle")?;
    block.required_text("Hook")?;
    Some(Lifecycle { hook: block.choice("Hook", HOOKS)?, sidecar: block.is_on("Sidecar") })
}

fn memory_max(resources: &View<'_, '_>, memory_mb: u64) -> Option<MemoryMax> {
    match resources.integer("MemoryMaxMB")? {
        0 => None,
        -1 => Some(MemoryMax::Unlimited),
        most if u64::try_from(most).is_ok_and(|most| most >= memory_mb) => {
            resources.number("MemoryMaxMB", memory_mb..=MAX_AMOUNT).map(MemoryMax::Mb)
        }
        most => {
            let problem = format_args!("of {most} is below the `memory` of {memory_mb}; -1 sets no limit");
            resources.error("MemoryMaxMB", problem);
            None
        }
    }
}

fn logs(task: &View<'_, '_>, disk_mb: u64) -> LogPolicy {
    let block = task.block("LogConfig");
    let number = |key| block.as_ref().and_then(|block| block.number(key, 1..=1_000_000)).unwrap_or(10);
    let disabled = block.as_ref().and_then(|block| block.flag("Disabled")).unwrap_or(false);
    let logs = LogPolicy { max_files: number("MaxFiles"), max_file_mb: number("MaxFileSizeMB"), disabled };
    let most_mb = u64::from(logs.max_files) * u64::from(logs.max_file_mb);
    if !disabled && most_mb >= disk_mb {
        let problem =
            format_args!("logs may take {most_mb} MB, which must be less than the group's {disk_mb} MB of disk");
        let help = "lower `max_files` or `max_file_size` in `logs`, or raise `size` in `ephemeral_disk`";
        task.error_at(task.place("LogConfig"), problem, Some(help.to_owned()));
    }
    logs
}

fn driver(task: &View<'_, '_>, name: &str, ports: &mut [Port]) -> Option<Driver> {
    match task.required_text("Driver")? {
        "raw_exec" => options(task, &RAW_EXEC, bare_program).map(Driver::RawExec),
        "exec" => options(task, &EXEC, isolated_program).map(Driver::Exec),
        "docker" => options(task, &DOCKER, |config| Driver::Docker(Box::new(docker::options(config, name, ports)))),
        other => {
            let help = match other {
                "java" => "use the driver \"exec\" with `command = \"java\"`".to_owned(),
                "qemu" | "virt" => "use the driver \"raw_exec\" with `command = \"qemu-system-x86_64\"`".to_owned(),
                "podman" | "containerd-driver" | "lxc" | "rkt" => "use the driver \"docker\"".to_owned(),
                _ => did_you_mean(other, ["docker", "exec", "raw_exec"]),
            };
            task.lack(task.place("Driver"), format!("the driver {}", quote(other)), help);
            None
        }
    }
}

/// Checks a task's `config` against its driver's table, and reads it.
fn options<T>(task: &View<'_, '_>, table: &'static Table, read: impl FnOnce(&View<'_, '_>) -> T) -> Option<T> {
    if task.is_invalid("Config") {
        return None;
    }
    let (context, format) = (table.context(&task.context, None), task.format);
    let empty = Node { place: task.node.place, value: Value::Object(Vec::new()) };
    let mut report = task.report.borrow_mut();
    let node = shape::block(task.get("Config").unwrap_or(&empty), table, None, &context, format, &mut report);
    let config = View { node: &node, table, context, format, report: &RefCell::new(&mut **report) };
    lacks::refuse_within(&config);
    Some(read(&config))
}

fn isolated_program(config: &View<'_, '_>) -> Exec {
    let RawExec { command, args, work_dir, .. } = program(config);
    let [cap_add, cap_drop] = ["cap_add", "cap_drop"].map(|key| docker::capabilities(config, key));
    let [host_pids, host_ipc] =
        ["pid_mode", "ipc_mode"].map(|key| config.choice(key, &[("private", false), ("host", true)]).unwrap_or(false));
    Exec { command, args, work_dir, cap_add, cap_drop, host_pids, host_ipc }
}

fn bare_program(config: &View<'_, '_>) -> RawExec {
    RawExec {
        oom_score_adj: config.number("oom_score_adj", 0..=1000).filter(|score| *score > 0),
        denied_envvars: config.texts("denied_envvars"),
        ..program(config)
    }
}

fn program(config: &View<'_, '_>) -> RawExec {
    RawExec {
        command: config.required_text("command").unwrap_or_default().to_owned(),
        args: config.texts("args"),
        work_dir: config.absolute_path("work_dir"),
        ..RawExec::default()
    }
}
