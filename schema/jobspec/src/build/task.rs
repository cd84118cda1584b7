use std::cell::RefCell;

use drayman_events::{
    Signal, Span,
    job::{Driver, Exec, LogPolicy, MemoryMax, Port, RawExec, RestartPolicy, Task},
};
use drayman_hcl::{Node, Value, did_you_mean, quote};

use super::{MAX_AMOUNT, View, constraint, docker, policy};
use crate::{
    schema::{
        Table,
        drivers::{DOCKER, EXEC, RAW_EXEC},
    },
    shape,
};

/// `None` if it has no usable driver.
pub(super) fn task(view: &View<'_, '_>, restart: RestartPolicy, disk_mb: u64, ports: &[Port]) -> Option<Task> {
    let name = view.name();
    if name == "alloc" {
        view.error("Name", "must not be \"alloc\", which is the directory that a group's tasks share");
    }
    let resources = view.block("Resources");
    let amount = |key, least| resources.as_ref()?.number(key, least..=MAX_AMOUNT);
    let memory_mb = amount("MemoryMB", 10).unwrap_or(300);
    Some(Task {
        name: name.into(),
        env: view.map("Env"),
        meta: view.map("Meta"),
        constraints: constraint::all(view),
        cpu_mhz: amount("CPU", 1).unwrap_or(100),
        memory_mb,
        memory_max: resources.as_ref().and_then(|resources| memory_max(resources, memory_mb)).unwrap_or_default(),
        restart: policy::restart(view, restart),
        kill_signal: kill_signal(view),
        kill_timeout: view.span("KillTimeout").filter(|span| *span > Span::ZERO).unwrap_or(Span::from_secs(5)),
        shutdown_delay: view.span("ShutdownDelay").unwrap_or_default(),
        logs: logs(view, disk_mb),
        // Last, so that the rest is checked whatever the driver.
        driver: driver(view, ports)?,
    })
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

fn kill_signal(task: &View<'_, '_>) -> Option<Signal> {
    let name = task.text("KillSignal")?;
    name.parse().map_err(|_| task.reject("KillSignal", name, Signal::ALL.iter().map(|signal| signal.name()))).ok()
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

fn driver(task: &View<'_, '_>, ports: &[Port]) -> Option<Driver> {
    match task.required_text("Driver")? {
        "raw_exec" => options(task, &RAW_EXEC, program)
            .map(|Exec { command, args, work_dir }| Driver::RawExec(RawExec { command, args, work_dir })),
        "exec" => options(task, &EXEC, program).map(Driver::Exec),
        "docker" => options(task, &DOCKER, |config| Driver::Docker(Box::new(docker::options(config, ports)))),
        other => {
            let problem = format_args!("the driver {} is not supported in this version", quote(other));
            task.error_at(task.place("Driver"), problem, Some(did_you_mean(other, ["docker", "exec", "raw_exec"])));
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
    Some(read(&View { node: &node, table, context, format, report: &RefCell::new(&mut **report) }))
}

fn program(config: &View<'_, '_>) -> Exec {
    Exec {
        command: config.required_text("command").unwrap_or_default().to_owned(),
        args: config.texts("args"),
        work_dir: config.absolute_path("work_dir"),
    }
}
