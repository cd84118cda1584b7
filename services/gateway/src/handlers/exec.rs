//! Running a command, or one of a job's actions, inside a task.

mod frames;
mod session;

use drayman_acl::Capability;
use drayman_events::{
    AllocId, Command, Namespace,
    intervention::Intervention,
    job::{Driver, Program, Task},
};
use drayman_hcl::{did_you_mean, quote};
use drayman_state::State;
use serde_json::{Value, json};

use self::session::Session;
use super::allocs;
use crate::{
    access::{Caller, denied, require},
    call::Call,
    http::{Failure, Outcome},
    page::Seen,
    routes::{Route, routes},
    topics::Topic,
    views::{AllocView, listed_job},
};

pub const ROUTES: &[Route] = routes! {
    Socket "/v1/client/allocation/:id/exec" ["task tty command ws_handshake=false"] command => Alloc(AllocExec);
    Socket "/v1/job/:id/action" ["action allocID group task tty command=[] ws_handshake=false"]
                                                                            action => Namespace(AllocExec);
    Get    "/v1/job/:id/actions"            ["index wait"]                  actions => Namespace(ReadJob);
};

/// What a session needs, for as long as it lasts.
struct Right {
    namespace: Namespace,
    /// Nothing keeps the task from the rest of its node.
    is_on_node: bool,
}

impl Right {
    fn check(&self, Caller { grants, .. }: &Caller) -> Result<(), Failure> {
        let has = |capability| grants.namespace(&self.namespace, capability);
        require(has(Capability::AllocExec) && (!self.is_on_node || has(Capability::AllocNodeExec)))
    }

    async fn lapse(&self, mut call: Call) -> Failure {
        if !call.gateway.access.settings.enabled {
            return std::future::pending().await;
        }
        loop {
            call.caller = match call.caller.changed(&call.gateway).await {
                Ok(caller) if self.check(&caller).is_ok() => caller,
                Ok(_) => return denied(),
                Err(failure) => return failure,
            };
        }
    }
}

async fn command(call: Call) -> Outcome {
    let view = allocs::named(&call).await?;
    let task = view.task(&call.query.required::<String>("task")?)?;
    let words: Vec<String> = serde_json::from_str(&call.query.required::<String>("command")?).unwrap_or_default();
    let Some((command, args)) = words.split_first().filter(|(command, _)| !command.is_empty()) else {
        return Err(Failure::invalid(
            "the query parameter \"command\" must be a JSON list of a program and its arguments",
        ));
    };
    enter(call, &view, task, Program { command: command.clone(), args: args.to_vec() }, None).await
}

async fn action(call: Call) -> Outcome {
    let (id, name): (AllocId, String) = (call.query.required("allocID")?, call.query.required("action")?);
    let view = call.read(|state| AllocView::new(state, state.allocs().get(id)?)).await?.filter(|view| {
        let job = &view.alloc.job;
        *job.id == *call.id
            && call.query.namespace().is_none_or(|namespace| namespace == job.namespace)
            && call.caller.grants.namespace(&job.namespace, Capability::AllocExec)
    });
    let view = view.ok_or_else(|| Failure::missing("alloc"))?;
    if let Some(group) = call.query.text("group").filter(|group| **group != *view.alloc.group) {
        return Err(Failure::invalid(format!(
            "the allocation is of group {:?}, not {}",
            view.alloc.group,
            quote(group)
        )));
    }
    let task = view.task(&call.query.required::<String>("task")?)?;
    let program = task.actions.get(&name).ok_or_else(|| {
        let help = did_you_mean(&name, task.actions.keys().map(String::as_str));
        let help = if task.actions.is_empty() { "it has none".to_owned() } else { help };
        Failure::invalid(format!("task {:?} has no action {}; {help}", task.name, quote(&name)))
    })?;
    enter(call, &view, task, program.clone(), Some(name)).await
}

/// The program starts before the connection is upgraded, so that a refusal is an ordinary answer.
async fn enter(mut call: Call, view: &AllocView, task: &Task, program: Program, action: Option<String>) -> Outcome {
    let is_on_node = matches!(task.driver, Driver::RawExec(_));
    let right = Right { namespace: view.alloc.job.namespace.clone(), is_on_node };
    right.check(&call.caller)?;
    if program.args.iter().chain([&program.command]).any(|word| word.contains('\0')) {
        return Err(Failure::invalid("the command holds a NUL character"));
    }
    let handshake = call.handshake.take().ok_or_else(|| Failure::invalid("this route takes only a WebSocket"))?;
    let (tty, slot) = (call.query.flag("tty")?, call.gateway.exec_sessions.claim()?);
    let note = Intervention::Exec { task: task.name.clone(), command: program.command.clone(), action };
    call.change(Command::Intervene(view.alloc.id, note)).await?;
    let session = Session::start(call.gateway.bus.clone(), &view.alloc, task.name.clone(), program, tty).await?;
    let (response, socket) = handshake.accept();
    tokio::spawn(async move {
        let _slot = slot;
        match socket.await {
            Some(socket) => session.relay(socket, right.lapse(call)).await,
            None => session.close().await,
        }
    });
    Ok(response)
}

async fn actions(call: Call) -> Outcome {
    let key = call.job_key()?;
    let look = |state: &State| Seen::row(listed_job(state, &key).cloned(), |job| job.job_index);
    call.one(call.watch(Topic::Job(key.clone()), look).await?, "job", |job| {
        let tasks = job.spec.groups.iter().flat_map(|group| group.tasks.iter().map(move |task| (group, task)));
        let actions = tasks.flat_map(|(group, task)| {
            task.actions.iter().map(move |(name, Program { command, args })| {
                let args = (!args.is_empty()).then_some(args);
                json!({"Name": name, "Command": command, "Args": args, "TaskName": task.name, "TaskGroupName": group.name})
            })
        });
        actions.collect::<Value>()
    })
}
