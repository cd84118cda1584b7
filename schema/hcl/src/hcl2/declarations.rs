//! The `variable`, `variables` and `locals` blocks.

use std::collections::{BTreeMap, BTreeSet};

use hcl_edit::{
    expr::Expression,
    structure::{Block, Body, Structure},
};

use super::{
    At, Evaluator, Halt, Inputs, Outcome, Slot, advised,
    body::{attribute, expect_only, header, required},
    data::Data,
    expression::extent,
    inputs::Setting,
    mistake, name, place,
    types::Type,
};
use crate::{Name, nearest, quote};

pub(super) fn is_declaration(structure: &Structure) -> bool {
    structure.as_block().is_some_and(|block| matches!(block.ident.as_str(), "variable" | "variables" | "locals"))
}

impl Evaluator<'_, '_> {
    pub(super) fn declare(&mut self, file: &Body, inputs: &Inputs) {
        for block in file.blocks() {
            match (block.ident.as_str(), &block.labels[..]) {
                ("variable", [label]) => {
                    let name = name(label.as_str(), label);
                    let value = self.variable(&name, block, inputs);
                    self.define(name, value);
                }
                ("variable", _) => {
                    self.report.error(header(block), "`variable` must be written as: variable \"name\" { ... }");
                }
                ("variables", _) => {
                    for (name, default) in self.assignments(block) {
                        let value = self.value_of(&name, None, Some(default), inputs);
                        self.define(name, value);
                    }
                }
                _ => {}
            }
        }
        self.refuse_undeclared(inputs);
        let locals = file.get_blocks("locals").flat_map(|block| self.assignments(block));
        let locals = locals.map(|(name, value)| (name.text, value)).collect();
        self.evaluate_locals(&locals);
        for block in file.get_blocks("variable") {
            for rule in block.body.get_blocks("validation") {
                let checked = self.validate(block, rule);
                self.settle(checked);
            }
        }
    }

    fn assignments<'b>(&mut self, block: &'b Block) -> Vec<(Name, &'b Expression)> {
        if let Some(stray) = block.labels.first().map(place).or_else(|| block.body.blocks().next().map(header)) {
            let problem = format!("`{}` takes no label, and holds no blocks", block.ident.as_str());
            self.report.error(stray, problem).help("write: name = value");
        }
        block.body.attributes().map(|it| (name(&it.key, &it.key), &it.value)).collect()
    }

    pub(super) fn literal(&mut self, expression: &Expression) -> Outcome {
        self.literals_only = true;
        let data = self.evaluate(expression);
        self.literals_only = false;
        data
    }

    fn define(&mut self, name: Name, value: Outcome) {
        let slot = self.settle(value).map_or(Slot::Failed, Slot::Known);
        if self.variables.insert(name.text.clone(), slot).is_some() {
            self.report.error(name.place, format!("the variable {} is declared twice", quote(&name.text)));
        }
    }

    fn variable(&mut self, name: &Name, block: &Block, inputs: &Inputs) -> Outcome {
        expect_only(&block.body, &["type", "default", "description"], &["validation"])?;
        let declared = attribute(block, "type").map(Type::read).transpose()?;
        self.value_of(name, declared, attribute(block, "default"), inputs)
    }

    /// Without a declared type, a variable has that of its default.
    fn value_of(
        &mut self,
        name: &Name,
        declared: Option<Type>,
        default: Option<&Expression>,
        inputs: &Inputs,
    ) -> Outcome {
        let title = quote(&name.text);
        let default = default.map(|written| {
            let converted = declared.as_ref().unwrap_or(&Type::Any).convert(&self.literal(written)?);
            converted
                .map_err(|problem| format!("the default of {title} is not of its type: {problem}"))
                .at(extent(written))
        });
        let default = default.transpose()?;
        let Some(setting) = inputs.settings.get(&name.text) else {
            return default.ok_or_else(|| {
                let found = self.report.error(name.place, format!("the variable {title} has no value"));
                found.help("give it one with --var, --var-file or NOMAD_VAR_<name>, or a `default`");
                found.needs = Some(format!("a value for the variable {title}"));
                Halt::Reported
            });
        };
        let origin = if declared.is_some() { "its type" } else { "the type of its default" };
        let wanted = declared.or_else(|| default.as_ref().map(Type::of)).unwrap_or(Type::Any);
        let wrong = |problem| format!("the value of {title} from {setting} is not of {origin}: {problem}");
        setting.value(&wanted).map_err(wrong).at(name.place)
    }

    /// The environment is shared by all jobs, so its variables need not be this one's.
    fn refuse_undeclared(&mut self, inputs: &Inputs) {
        for (name, setting) in &inputs.settings {
            if inputs.lenient || matches!(setting, Setting::Environment(_)) || self.variables.contains_key(name) {
                continue;
            }
            let known = self.variables.keys().map(String::as_str).filter(|_| !self.report.is_full());
            let help = match nearest(name, known) {
                Some(meant) => format!("did you mean {meant:?}?"),
                None => "declare it in a `variable` block, or pass --hcl2-strict=false".to_owned(),
            };
            let problem = format!("{setting} sets the variable {}, which the job does not declare", quote(name));
            self.report.error_without_place(problem).help(help);
        }
    }

    fn validate(&mut self, variable: &Block, rule: &Block) -> Outcome<()> {
        expect_only(&rule.body, &["condition", "error_message"], &[])?;
        let (condition, message) = (required(rule, "condition")?, required(rule, "error_message")?);
        if self.condition(condition)? {
            return Ok(());
        }
        let name = quote(variable.labels.first().map_or("", |label| label.as_str()));
        let message = self.text(message)?.text;
        Err(mistake(extent(condition), format!("the value of {name} is not valid: {:.1000}", message.trim())))
    }

    /// A local that awaits another is tried again after it. The stack is our own, since a chain may be long.
    fn evaluate_locals(&mut self, written: &BTreeMap<String, &Expression>) {
        self.locals = written.keys().map(|name| (name.clone(), Slot::Pending)).collect();
        let mut stack: Vec<_> = written.keys().rev().cloned().collect();
        let mut begun = BTreeSet::new();
        while let Some(name) = stack.pop() {
            let (Some(Slot::Pending), Some(expression)) = (self.locals.get(&name), written.get(&name)) else {
                continue;
            };
            begun.insert(name.clone());
            let value = match self.evaluate(expression) {
                Err(Halt::Awaits(other)) if begun.contains(&other) => {
                    let help = format!("it uses {}, which needs it in turn", quote(&other));
                    Err(advised(extent(expression), format!("the local {} depends on itself", quote(&name)), help))
                }
                Err(Halt::Awaits(other)) => {
                    stack.extend([name, other]);
                    continue;
                }
                value => value,
            };
            let slot = self.settle::<Data>(value).map_or(Slot::Failed, Slot::Known);
            self.locals.insert(name, slot);
        }
    }
}
