//! HCL2: parsed by `hcl-edit`, evaluated here.

mod body;
mod budget;
mod data;
mod declarations;
mod expression;
mod functions;
mod heredoc;
mod inputs;
mod mistakes;
pub(crate) mod number;
mod operators;
mod parse;
mod template;
mod traversal;
mod types;

use std::{collections::BTreeMap, path::Path};

use hcl_edit::Span;

pub use self::inputs::Inputs;
use self::{budget::Budget, data::Data};
use crate::{Name, Node, Place, Report, Source, Value};

/// The file with its expressions evaluated and its `dynamic` blocks expanded, and without its declarations.
pub fn read_hcl2(source: &Source, inputs: &Inputs, report: &mut Report<'_>) -> Option<Node> {
    let body = parse::body(source, report)?;
    let mut evaluator = Evaluator::new(source, report);
    evaluator.folder = inputs.folder.as_deref();
    evaluator.declare(&body, inputs);
    let entries = evaluator.entries(body.iter().filter(|item| !declarations::is_declaration(item)), body::Form::Fixed);
    // What is left of a file that ran into the limit would only cause more errors.
    (!evaluator.budget.is_spent()).then_some(Node { place: Place::default(), value: Value::Object(entries) })
}

struct Evaluator<'a, 'source> {
    source: &'a Source,
    report: &'a mut Report<'source>,
    folder: Option<&'a Path>,
    budget: Budget,
    /// Whether the budget's end has been reported.
    gave_up: bool,
    variables: BTreeMap<String, Slot>,
    locals: BTreeMap<String, Slot>,
    /// The names that `for` and `dynamic` have bound, innermost last.
    bound: Vec<(String, Data)>,
    /// A variable's value may hold no reference and no call.
    literals_only: bool,
    /// The latest run-time reference, by which an operator knows that its operand held one.
    last_reference: Option<Place>,
}

/// A variable or a local.
#[derive(Clone)]
enum Slot {
    Pending,
    Failed,
    Known(Data),
}

/// Why an expression has no value.
enum Halt {
    Mistake(Box<Mistake>),
    /// It uses this local, which is yet to be evaluated.
    Awaits(String),
    /// It uses a variable or local whose own error has been reported.
    Reported,
}

struct Mistake {
    place: Place,
    message: String,
    help: Option<String>,
}

type Outcome<T = Data> = Result<T, Halt>;

fn mistake(place: Place, message: impl Into<String>) -> Halt {
    Halt::Mistake(Box::new(Mistake { place, message: message.into(), help: None }))
}

fn advised(place: Place, message: impl Into<String>, help: impl Into<String>) -> Halt {
    Halt::Mistake(Box::new(Mistake { place, message: message.into(), help: Some(help.into()) }))
}

/// Gives a place to an error that is only a message.
trait At<T> {
    fn at(self, place: Place) -> Outcome<T>;
}

impl<T> At<T> for Result<T, String> {
    fn at(self, place: Place) -> Outcome<T> {
        self.map_err(|message| mistake(place, message))
    }
}

fn place(item: &impl Span) -> Place {
    item.span().unwrap_or_default().into()
}

fn name(text: &str, item: &impl Span) -> Name {
    Name { place: place(item), text: text.to_owned() }
}

impl<'a, 'source> Evaluator<'a, 'source> {
    fn new(source: &'a Source, report: &'a mut Report<'source>) -> Self {
        Self {
            source,
            report,
            folder: None,
            budget: Budget::default(),
            gave_up: false,
            variables: BTreeMap::new(),
            locals: BTreeMap::new(),
            bound: Vec::new(),
            literals_only: false,
            last_reference: None,
        }
    }

    /// Reports why there is no value, if there is none.
    fn settle<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        if let (Err(Halt::Mistake(mistake)), false) = (&outcome, self.gave_up) {
            self.report.error(mistake.place, &mistake.message).help.clone_from(&mistake.help);
            self.gave_up = self.budget.is_spent();
        }
        outcome.ok()
    }

    /// Runs `work` with more names in scope.
    fn with<T>(&mut self, names: impl IntoIterator<Item = (String, Data)>, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.bound.len();
        self.bound.extend(names);
        let result = work(self);
        self.bound.truncate(outer);
        result
    }
}
