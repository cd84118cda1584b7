//! Nomad's function library. Each file lists its functions, with how many arguments they take.

mod collections;
mod crypto;
mod encoding;
mod files;
mod format;
mod network;
mod numbers;
mod text;
mod time;
mod yaml_decode;
mod yaml_encode;

use std::{ops::RangeInclusive, path::Path, rc::Rc};

use hcl_edit::expr::FuncCall;
use serde_json::Number;

use super::{
    At, Evaluator, Halt, Outcome, advised,
    budget::{Budget, STEP},
    data::Data,
    mistake,
    types::Type,
};
use crate::{Place, nearest, quote};

type Answer<T = Data> = Result<T, String>;
type Function = (&'static str, RangeInclusive<usize>, fn(&Call<'_>) -> Answer);

const MANY: usize = usize::MAX;

fn library() -> impl Iterator<Item = &'static Function> {
    let all =
        [collections::ALL, text::ALL, numbers::ALL, encoding::ALL, crypto::ALL, files::ALL, network::ALL, time::ALL];
    all.into_iter().flatten()
}

/// A function that can make far more than it is given spends the budget before it does.
struct Call<'a> {
    args: &'a [Data],
    budget: &'a Budget,
    folder: Option<&'a Path>,
}

impl Call<'_> {
    fn arg<'s, T>(&'s self, at: usize, read: impl FnOnce(&'s Data) -> Answer<T>) -> Answer<T> {
        read(self.args.get(at).unwrap_or(&Data::Null)).map_err(|problem| format!("argument {}: {problem}", at + 1))
    }

    /// All the arguments from `first` on.
    fn rest<'s, T>(&'s self, first: usize, read: impl Fn(&'s Data) -> Answer<T>) -> Answer<Vec<T>> {
        (first..self.args.len()).map(|at| self.arg(at, &read)).collect()
    }

    fn text(&self, at: usize) -> Answer<Rc<str>> {
        self.arg(at, Data::text)
    }

    fn number(&self, at: usize) -> Answer<Number> {
        self.arg(at, Data::number)
    }

    fn integer(&self, at: usize) -> Answer<i64> {
        self.arg(at, Data::integer)
    }

    fn count(&self, at: usize) -> Answer<usize> {
        self.arg(at, |data| data.integer()?.try_into().map_err(|_| data.expected("a number from 0 up")))
    }

    fn items(&self, at: usize) -> Answer<&[Data]> {
        self.arg(at, Data::items)
    }
}

fn texts(list: &Data) -> Answer<Vec<Rc<str>>> {
    list.items()?.iter().map(Data::text).collect()
}

fn check_arity(name: &str, arity: &RangeInclusive<usize>, given: usize) -> Answer<()> {
    let wanted = match (*arity.start(), *arity.end()) {
        _ if arity.contains(&given) => return Ok(()),
        (least, MANY) => format!("{least} or more arguments"),
        (1, 1) => "1 argument".to_owned(),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) => format!("{least} to {most} arguments"),
    };
    Err(format!("`{name}` takes {wanted}, not {given}"))
}

impl Evaluator<'_, '_> {
    pub(super) fn call(&mut self, call: &FuncCall, here: Place) -> Outcome {
        let (name, written) = (call.name.name.as_str(), &call.args);
        if self.literals_only {
            return Err(advised(here, "the value of a variable cannot call a function", "compute it in `locals`"));
        }
        // The first three get their arguments as written.
        match (name, written.get(0), written.get(1)) {
            _ if !call.name.namespace.is_empty() => Err(mistake(here, "no function has `::` in its name")),
            ("try", ..) => self.first_that_works(call, here),
            ("can", Some(tried), None) => Ok(Data::Bool(self.attempt(tried)?.is_ok())),
            ("convert", Some(value), Some(to)) if written.len() == 2 => {
                let data = self.evaluate(value)?;
                self.budget.spend(data.weight() + here.end - here.start).at(here)?;
                Type::read(to)?.convert(&data).map_err(|problem| format!("`convert`: {problem}")).at(here)
            }
            ("can", ..) => Err(mistake(here, "`can` takes 1 argument")),
            ("convert", ..) => Err(mistake(here, "`convert` takes a value and a type")),
            _ => {
                let function = library().find(|function| function.0 == name).ok_or_else(|| self.unknown(name, here))?;
                let args = self.all(written.iter())?;
                self.apply(function, args, written.expand_final()).at(here)
            }
        }
    }

    fn unknown(&self, name: &str, here: Place) -> Halt {
        if let Err(problem) = self.budget.spend(100 * STEP) {
            return mistake(here, problem);
        }
        let problem = format!("there is no function {}", quote(name));
        match nearest(name, library().map(|function| function.0).chain(["try", "can", "convert"])) {
            _ if matches!(name, "tostring" | "tonumber" | "tobool" | "tolist" | "toset" | "tomap") => {
                advised(here, problem, "use `convert`, as in convert(x, set(string))")
            }
            Some(meant) => advised(here, problem, format!("did you mean {meant:?}?")),
            None => mistake(here, problem),
        }
    }

    fn first_that_works(&mut self, call: &FuncCall, here: Place) -> Outcome {
        let mut last = "it has none".to_owned();
        for tried in call.args.iter() {
            match self.attempt(tried)? {
                Ok(data) => return Ok(data),
                Err(problem) => last = problem,
            }
        }
        Err(mistake(here, format!("no argument of `try` has a value: {last}")))
    }

    fn apply(&self, (name, arity, work): &Function, mut args: Vec<Data>, spread_last: bool) -> Answer {
        // These only pick a part of what they are given, which is there already.
        let picks = matches!(*name, "element" | "index" | "length" | "lookup");
        args.iter().skip(usize::from(picks && !spread_last)).try_for_each(|arg| self.budget.read(arg))?;
        if let Some(last) = args.pop_if(|_| spread_last) {
            args.extend_from_slice(last.items().map_err(|problem| format!("before `...`: {problem}"))?);
        }
        check_arity(name, arity, args.len())?;
        let call = Call { args: &args, budget: &self.budget, folder: self.folder };
        let result = work(&call).map_err(|problem| format!("`{name}`: {problem}"))?;
        self.budget.spend(if picks { 0 } else { result.weight() }).map(|()| result)
    }
}
