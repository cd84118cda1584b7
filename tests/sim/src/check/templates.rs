//! No task starts without its file. In the end each file shows what the log holds, and its task knows that.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use drayman_agent::core::RunId;
use drayman_events::{
    Namespace,
    job::{OnChange, Template, TemplateSource},
    variable::VariableName,
};

use super::{Check, Note, Scene};
use crate::{
    node::Machine,
    scenario::tasks::{SHARED_SERVICE, SHARED_VARIABLE, VARIABLE_TEMPLATE},
};

pub struct Templates;

fn file<'a>(machine: &'a Machine, id: &RunId) -> Result<&'a str> {
    let desk = machine.desks.get(&(id.alloc, id.task.clone()));
    desk.and_then(|desk| desk.text.as_deref()).with_context(|| format!("{id} runs without its file"))
}

fn words_wanted(template: &Template, scene: &Scene) -> BTreeSet<String> {
    let namespace = Namespace::default();
    if matches!(&template.source, TemplateSource::Text(text) if text == VARIABLE_TEMPLATE) {
        let variable = scene.state.registers().variables.get(VariableName { namespace, path: SHARED_VARIABLE.into() });
        return variable.into_iter().map(|variable| variable.items.data.clone()).collect();
    }
    let serving = scene.state.instances(&namespace, SHARED_SERVICE).filter(|listed| listed.instance.is_serving());
    serving.map(|listed| listed.alloc.id.to_string()).collect()
}

impl Check for Templates {
    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        let Note::Started(node, id) = note else { return Ok(()) };
        let machine = scene.machine(*node);
        machine.runs[id].task(id).templates.iter().try_for_each(|_| file(machine, id).map(drop))
    }

    fn settled(&self, scene: &Scene) -> Result<()> {
        for (_, machine) in scene.cluster.world.machines.iter().filter(|(node, _)| scene.has_agent(**node)) {
            for (id, run) in machine.running(scene.now()) {
                let Some(template) = run.task(id).templates.first() else { continue };
                let words: BTreeSet<_> = file(machine, id)?.split_whitespace().map(str::to_owned).collect();
                let wanted = words_wanted(template, scene);
                ensure!(words == wanted, "the file of {id} has {words:?} in place of {wanted:?}");
                let (changes, told) = run.changes;
                ensure!(changes == told || template.on_change == OnChange::Noop, "{id} was not told of a change");
            }
        }
        Ok(())
    }
}
