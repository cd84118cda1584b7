//! Checks the functions that a template calls, and adapts its tree.
//!
//! The engine has neither methods nor a limit on work, its values never change, and its errors have no line. So each
//! field becomes a call, and so does each step.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_hcl::{did_you_mean, quote};
use gotmpl::parse::{ActionNode, CommandNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr};

use super::{FIELD, FRAME, METHOD, STEP};
use crate::{
    Problem,
    functions::{self, Dialect, methods},
    meter::MAP_BYTES,
};

/// Each takes a search for the nearest name.
const MAX_REFUSALS: usize = 16;
const MAX_CHAINED_CHANGES: usize = 4;
const ARGUMENT_BYTES: usize = 32;

pub struct Adapter {
    dialect: Dialect,
    pub called: BTreeSet<String>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// The arguments of `sockaddr` that are written out, with their lines.
    pub queries: BTreeMap<Arc<str>, usize>,
    pub frame_bytes: usize,
}

fn call(pos: Pos, name: &str, arguments: impl IntoIterator<Item = Expr>) -> PipeNode {
    let args = [Expr::Identifier(pos, name.into())].into_iter().chain(arguments).collect();
    PipeNode { pos, decl: Vec::new(), commands: vec![CommandNode { pos, args }], is_assign: false }
}

fn action(pos: Pos, name: &str, argument: Expr) -> Node {
    Node::Action(ActionNode { pos, pipe: call(pos, name, [argument]) })
}

impl Adapter {
    pub fn new(dialect: Dialect) -> Self {
        let (called, problems, warnings, queries, frame_bytes) = Default::default();
        Self { dialect, called, problems, warnings, queries, frame_bytes }
    }

    pub fn list(&mut self, list: &mut ListNode) {
        for mut node in std::mem::take(&mut list.nodes) {
            let pos = match &mut node {
                Node::Action(action) => Some(self.pipe(&mut action.pipe)),
                Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                    let pos = self.pipe(&mut branch.pipe);
                    [&mut branch.body].into_iter().chain(&mut branch.else_body).for_each(|body| self.list(body));
                    Some(pos)
                }
                Node::Template(used) => Some(used.pipe.as_mut().map_or(used.pos, |pipe| self.pipe(pipe))),
                Node::List(inner) => {
                    self.list(inner);
                    None
                }
                Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => None,
            };
            let frame = |opens| {
                pos.filter(|_| matches!(node, Node::Template(_))).map(|pos| action(pos, FRAME, Expr::Bool(pos, opens)))
            };
            let (step, opening, closing) = (
                pos.map(|pos| action(pos, STEP, Expr::Number(pos, Number::Int(pos.line as i64)))),
                frame(true),
                frame(false),
            );
            list.nodes.extend([step, opening, Some(node), closing].into_iter().flatten());
        }
        list.nodes.shrink_to_fit();
    }

    fn pipe(&mut self, pipe: &mut PipeNode) -> Pos {
        // Each may be the first of its scope, which is a map.
        self.frame_bytes += pipe.decl.len() * MAP_BYTES;
        let is_discarded = pipe.decl.iter().any(|name| name == "$_");
        for (place, mut command) in std::mem::take(&mut pipe.commands).into_iter().enumerate() {
            command.args.iter_mut().for_each(join_scratch);
            self.judge_literal(&command, place);
            let (pos, changed) = (command.pos, self.changed_variable(&command, is_discarded));
            let method =
                if place > 0 || command.args.len() > 1 { self.take_method(&mut command.args[0]) } else { None };
            command.args.iter_mut().for_each(|argument| self.expression(argument));
            if let Some(name) = method {
                command.args.insert(1, Expr::String(pos, name.as_str().into()));
                command.args.insert(0, Expr::Identifier(pos, METHOD.into()));
            }
            command.args.shrink_to_fit();
            self.frame_bytes += command.args.len() * ARGUMENT_BYTES;
            pipe.commands.push(command);
            // Each assignment wraps all that came before, which must not nest without end.
            if changed.is_some() && place >= MAX_CHAINED_CHANGES {
                self.problems.push(Problem::new(
                    pos.line,
                    format!("a dictionary is changed after over {MAX_CHAINED_CHANGES} pipes"),
                ));
            } else if let Some(variable) = changed {
                let commands = std::mem::take(&mut pipe.commands);
                let assignment = PipeNode { pos, decl: vec![variable], commands, is_assign: true };
                pipe.commands.push(CommandNode { pos, args: vec![Expr::Pipe(pos, assignment)] });
            }
        }
        pipe.commands.shrink_to_fit();
        pipe.pos
    }

    fn judge_literal(&mut self, command: &CommandNode, place: usize) {
        let ([Expr::Identifier(pos, name), .., Expr::String(_, text)], 0) = (&command.args[..], place) else { return };
        let (errors, warnings) = functions::judge_literal(name, text);
        self.problems.extend(errors.map(|message| Problem::new(pos.line, message)));
        self.warnings.extend(warnings.map(|message| Problem::new(pos.line, message)));
        if name == "sockaddr" && self.dialect == Dialect::Task {
            self.queries.entry(text.clone()).or_insert(pos.line);
        }
    }

    /// Sprig's `set` and its kin change a dictionary. Here they make another, which its variable is then given.
    fn changed_variable(&mut self, command: &CommandNode, is_discarded: bool) -> Option<SmolStr> {
        let [Expr::Identifier(pos, name), dictionary, ..] = &command.args[..] else { return None };
        match dictionary {
            _ if !self.dialect.mutates(name) => {}
            Expr::Variable(_, variable, fields) if fields.is_empty() => return Some(variable.clone()),
            // Only the result can be meant.
            Expr::Pipe(..) | Expr::Identifier(..) if !is_discarded => {}
            _ => self.problems.push(
                Problem::new(
                    pos.line,
                    format!("`{name}` can change only a dictionary that is in a variable of its own"),
                )
                .with_help("write `$inner := .inner`, change that, and `set` it in the outer one"),
            ),
        }
        None
    }

    /// Leaves the method's owner.
    fn take_method(&mut self, first: &mut Expr) -> Option<SmolStr> {
        let (Expr::Field(pos, fields) | Expr::Variable(pos, _, fields) | Expr::Chain(pos, _, fields)) = first else {
            return None;
        };
        let name = fields.pop()?;
        if !methods::with_arguments().any(|known| name == known) && self.problems.len() < MAX_REFUSALS {
            let problem = Problem::new(pos.line, format!("the method {} cannot be given arguments", quote(&name)));
            self.problems.push(problem.with_help(did_you_mean(&name, methods::with_arguments())));
        }
        Some(name)
    }

    fn expression(&mut self, expression: &mut Expr) {
        let pos = expression.pos();
        let (owner, fields) = match expression {
            Expr::Identifier(_, name) => {
                if self.called.insert(name.to_string()) && self.problems.len() < MAX_REFUSALS {
                    self.problems.extend(self.dialect.refusal(name, pos.line));
                    self.warnings.extend(functions::warning(name, pos.line));
                }
                return;
            }
            Expr::Pipe(_, pipe) => {
                self.pipe(pipe);
                return;
            }
            Expr::Field(_, fields) => (Expr::Dot(pos), std::mem::take(fields)),
            Expr::Variable(_, name, fields) if !fields.is_empty() => {
                (Expr::Variable(pos, name.clone(), Vec::new()), std::mem::take(fields))
            }
            Expr::Chain(_, owner, fields) => {
                self.expression(owner);
                (std::mem::replace(&mut **owner, Expr::Nil(pos)), std::mem::take(fields))
            }
            _ => return,
        };
        let names = fields.iter().map(|name| Expr::String(pos, name.as_str().into()));
        *expression = Expr::Pipe(pos, call(pos, FIELD, [owner].into_iter().chain(names)));
    }
}

/// `scratch.Set` and its kin are functions here.
fn join_scratch(expression: &mut Expr) {
    if let Expr::Chain(pos, owner, fields) = expression
        && let (Expr::Identifier(_, owner), [method]) = (&**owner, &fields[..])
        && owner == "scratch"
    {
        *expression = Expr::Identifier(*pos, format!("scratch.{method}").into());
    }
}
