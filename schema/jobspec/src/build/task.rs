use std::cell::RefCell;

use drayman_events::{
    Signal, Span,
    job::{Driver, LogPolicy, RawExec, RestartPolicy, Task},
};
use drayman_hcl::{Node, Value, nearest, quote};

use super::{MAX_AMOUNT, View, constraint, policy};
use crate::{
    schema::{Table, tables::RAW_EXEC},
    shape,
};

/// `None` if it has no usable driver.
pub(super) fn task(view: &View<'_, '_>, restart: RestartPolicy, disk_mb: u64) -> Option<Task> {
    let name = view.name();
    if name == "alloc" {
        view.error("Name", "must not be \"alloc\", which is the directory that a group's tasks share");
    }
    let resources = view.block("Resources");
    let amount = |key, least| resources.as_ref()?.number(key, least..=MAX_AMOUNT);
    Some(Task {
        name: name.into(),
        env: view.map("Env"),
        meta: view.map("Meta"),
        constraints: constraint::all(view),
        cpu_mhz: amount("CPU", 1).unwrap_or(100),
        memory_mb: amount("MemoryMB", 10).unwrap_or(300),
        memory_max: Default::default(),
        restart: policy::restart(view, restart),
        kill_signal: kill_signal(view),
        kill_timeout: view.span("KillTimeout").filter(|span| *span > Span::ZERO).unwrap_or(Span::from_secs(5)),
        shutdown_delay: view.span("ShutdownDelay").unwrap_or_default(),
        logs: logs(view, disk_mb),
        // Last, so that the rest is checked whatever the driver.
        driver: driver(view)?,
    })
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

fn driver(task: &View<'_, '_>) -> Option<Driver> {
    match task.required_text("Driver")? {
        "raw_exec" => options(task, &RAW_EXEC, raw_exec).map(Driver::RawExec),
        other => {
            let misspelt = nearest(other, ["raw_exec", "exec"]) == Some("raw_exec");
            let help = if misspelt { "did you mean \"raw_exec\"?" } else { "the only driver is \"raw_exec\"" };
            let problem = format_args!("the driver {} is not supported in this version", quote(other));
            task.error_at(task.place("Driver"), problem, Some(help.to_owned()));
            None
        }
    }
}

/// Checks a task's `config` against its driver's table, and reads it.
fn options<T>(task: &View<'_, '_>, table: &'static Table, read: fn(&View<'_, '_>) -> T) -> Option<T> {
    if task.is_invalid("Config") {
        return None;
    }
    let (context, format) = (table.context(&task.context, None), task.format);
    let empty = Node { place: task.node.place, value: Value::Object(Vec::new()) };
    let mut report = task.report.borrow_mut();
    let node = shape::block(task.get("Config").unwrap_or(&empty), table, None, &context, format, &mut report);
    Some(read(&View { node: &node, table, context, format, report: &RefCell::new(&mut **report) }))
}

fn raw_exec(config: &View<'_, '_>) -> RawExec {
    let work_dir = config.text("work_dir");
    if work_dir.is_some_and(|path| !path.starts_with('/') && !path.starts_with("${")) {
        config.error("work_dir", "must be an absolute path");
    }
    RawExec {
        command: config.required_text("command").unwrap_or_default().to_owned(),
        args: config.texts("args"),
        work_dir: work_dir.map(str::to_owned),
    }
}
