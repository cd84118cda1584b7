//! Names, and the indexes and splats that follow them.

use hcl_edit::{
    Decorated,
    expr::{Expression, TraversalOperator},
};

use super::{
    At, Evaluator, Halt, Outcome, Slot, advised,
    budget::STEP,
    data::{Data, Sequence},
    expression::extent,
    mistake,
};
use crate::{Place, nearest, quote};

/// In one chain. Each is a level of recursion.
const MAX_SPLATS: usize = 8;

type Steps = [Decorated<TraversalOperator>];

fn is_splat(step: &TraversalOperator) -> bool {
    matches!(step, TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_))
}

impl Evaluator<'_, '_> {
    /// `written` is the whole `${...}`, if the expression stands in one.
    pub(super) fn traverse(&mut self, expression: &Expression, written: Option<Place>) -> Outcome {
        let here = extent(expression);
        self.budget.spend(here.end - here.start).at(here)?;
        let (start, mut steps): (_, &Steps) = match expression {
            Expression::Traversal(traversal) => (&traversal.expr, &traversal.operators),
            _ => (expression, &[]),
        };
        if steps.iter().filter(|step| is_splat(step)).count() > MAX_SPLATS {
            return Err(mistake(here, format!("one chain may hold {MAX_SPLATS} splats at most")));
        }
        let Expression::Variable(root) = start else {
            let data = self.evaluate(start)?;
            return self.follow(data, steps, here);
        };
        let bound = self.bound.iter().rfind(|(name, _)| name == root.as_str()).map(|(_, data)| data.clone());
        let data = match (bound, root.as_str()) {
            (Some(data), _) => data,
            _ if self.literals_only => {
                let help = "plain text needs quotes; write `$${` to keep a `${` for the node, and compute in `locals`";
                return Err(advised(here, "the value of a variable cannot refer to anything", help));
            }
            (None, root @ ("var" | "local")) => match steps.split_first() {
                Some((first, rest)) if !is_splat(first) => {
                    steps = rest;
                    let name = self.step_key(first)?.text().at(here)?;
                    self.declared(root, &name, here)?
                }
                _ => self.all_declared(root, here)?,
            },
            (None, _) => return self.run_time_reference(steps, here, written),
        };
        self.follow(data, steps, here)
    }

    fn declared(&self, root: &str, name: &str, here: Place) -> Outcome {
        let (slots, noun) = if root == "var" { (&self.variables, "variable") } else { (&self.locals, "local") };
        match slots.get(name) {
            Some(Slot::Known(data)) => Ok(data.clone()),
            Some(Slot::Pending) => Err(Halt::Awaits(name.to_owned())),
            Some(Slot::Failed) => Err(Halt::Reported),
            None => {
                // To compare two names takes the product of their lengths.
                self.budget.spend(slots.len() * (STEP * 8 + 4 * name.len().min(STEP * 4).pow(2))).at(here)?;
                let help = match nearest(name, slots.keys().map(String::as_str)) {
                    Some(meant) => format!("did you mean {meant:?}?"),
                    None if root == "var" => format!("declare it beside the job: variable {} {{}}", quote(name)),
                    None => "set it in a `locals` block beside the job".to_owned(),
                };
                Err(advised(here, format!("there is no {noun} {}", quote(name)), help))
            }
        }
    }

    /// `var` or `local` as one object.
    fn all_declared(&self, root: &str, here: Place) -> Outcome {
        let mut members = Vec::new();
        for name in if root == "var" { self.variables.keys() } else { self.locals.keys() } {
            self.budget.spend(STEP + name.len()).at(here)?;
            members.push((name.clone(), self.declared(root, name, here)?));
        }
        Ok(Data::object(members))
    }

    /// A name that the file does not define is left for the node to fill in.
    fn run_time_reference(&mut self, steps: &Steps, here: Place, written: Option<Place>) -> Outcome {
        use TraversalOperator::{GetAttr, Index, LegacyIndex};
        let is_literal = |step: &TraversalOperator| {
            matches!(step, GetAttr(_) | LegacyIndex(_) | Index(Expression::String(_) | Expression::Number(_)))
        };
        if !steps.iter().all(|step| is_literal(step)) {
            return Err(mistake(here, "a value that is known only at run time takes only literal indexes"));
        }
        self.last_reference = Some(here);
        Ok(match written {
            Some(written) => self.source.slice(written).into(),
            None => format!("${{{}}}", self.source.slice(here)).into(),
        })
    }

    fn step_key(&mut self, step: &TraversalOperator) -> Outcome {
        match step {
            TraversalOperator::GetAttr(name) => Ok(name.as_str().into()),
            TraversalOperator::LegacyIndex(index) => Ok(Data::Number((*index.value()).into())),
            TraversalOperator::Index(index) => self.evaluate(index),
            TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_) => Ok(Data::Null),
        }
    }

    fn follow(&mut self, mut data: Data, mut steps: &Steps, here: Place) -> Outcome {
        use TraversalOperator::{AttrSplat, FullSplat, GetAttr, LegacyIndex};
        while let Some((step, rest)) = steps.split_first() {
            // `[*]` applies all that follows to each element, and `.*` only the steps with a dot.
            let reach = match step.value() {
                FullSplat(_) => Some(rest.len()),
                AttrSplat(_) => {
                    Some(rest.iter().take_while(|it| matches!(it.value(), GetAttr(_) | LegacyIndex(_))).count())
                }
                _ => None,
            };
            let (inner, rest) = rest.split_at(reach.unwrap_or(0));
            data = if reach.is_some() {
                self.splat(&data, inner, here)?
            } else {
                let key = self.step_key(step)?;
                self.budget.read(&key).and_then(|()| data.element(&key)).at(here)?
            };
            steps = rest;
        }
        Ok(data)
    }

    fn splat(&mut self, data: &Data, steps: &Steps, here: Place) -> Outcome {
        let (kind, items) = match data {
            Data::Null => (Sequence::Tuple, &[][..]),
            Data::Sequence(Sequence::Tuple, items) => (Sequence::Tuple, &items.content[..]),
            Data::Sequence(_, items) => (Sequence::List, &items.content[..]),
            single => (Sequence::Tuple, std::slice::from_ref(single)),
        };
        self.budget.spend(items.len() * STEP).at(here)?;
        let results: Outcome<Vec<_>> = items.iter().map(|item| self.follow(item.clone(), steps, here)).collect();
        Ok(Data::sequence(kind, results?))
    }
}
