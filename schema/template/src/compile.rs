//! Parses a template, checks the functions that it calls, and adapts its tree.
//!
//! The engine has neither methods nor a limit on work, and its errors have no line. So each field becomes a call, and
//! so does each step.

use std::{collections::BTreeSet, thread};

use drayman_hcl::quote;
use gotmpl::{
    TemplateError,
    parse::{ActionNode, CommandNode, Expr, ListNode, Node, Number, Parser, PipeNode, Pos},
};

use crate::{MAX_BYTES, Problem, functions};

/// No template can spell these three.
pub(crate) const MAIN: &str = "\u{0}main";
pub(crate) const FIELD: &str = "<field>";
pub(crate) const STEP: &str = "<step>";

/// The parser takes the text's end for an `end`, and stops quietly at one too many. An action of ours after the text
/// shows both, and `SEAM` keeps it from joining the text's last letters.
const LAST: &str = "draymanEndOfTemplate";
const SEAM: char = '\u{1}';
/// The parser recurses for each, and has no limit of its own.
const MAX_ELSE_CHAINED: usize = 1024;
/// For that many in an unoptimized build. The caller's own stack may be a small part of this.
const PARSER_STACK_BYTES: usize = 32 * 1024 * 1024;
/// Each takes a search for the nearest name.
const MAX_REFUSED_FUNCTIONS: usize = 16;

#[derive(Debug, Clone)]
pub struct Compiled {
    pub(crate) trees: Vec<(String, ListNode)>,
    pub(crate) called: BTreeSet<String>,
    /// What is sure to fail if it is reached.
    pub warnings: Vec<Problem>,
}

impl Compiled {
    pub fn new(text: &str, delimiters: (&str, &str)) -> Result<Self, Vec<Problem>> {
        let broken = |why: String| vec![Problem::new(0, format!("it cannot be parsed: {why}"))];
        thread::scope(|scope| {
            let parser = thread::Builder::new().name("template".to_owned()).stack_size(PARSER_STACK_BYTES);
            let parser = parser.spawn_scoped(scope, || Self::build(text, delimiters));
            let parser = parser.map_err(|error| broken(error.to_string()))?;
            parser.join().map_err(|_| broken("the parser broke off".to_owned()))?
        })
    }

    fn build(text: &str, (left, right): (&str, &str)) -> Result<Self, Vec<Problem>> {
        let trees = parse(text, left, right).map_err(|problem| vec![problem])?;
        let mut adapter = Adapter::default();
        let adapt = |(name, mut tree)| {
            adapter.list(&mut tree);
            (name, tree)
        };
        let trees = trees.into_iter().map(adapt).collect();
        let Adapter { called, mut problems, warnings } = adapter;
        problems.sort_by_key(|problem| problem.line);
        if problems.is_empty() { Ok(Self { trees, called, warnings }) } else { Err(problems) }
    }
}

fn parse(text: &str, left: &str, right: &str) -> Result<Vec<(String, ListNode)>, Problem> {
    if text.len() > MAX_BYTES {
        return Err(Problem::new(0, format!("it is longer than {} MiB", MAX_BYTES >> 20)));
    }
    let is_chained = |rest: &&str| ["if", "with"].iter().any(|word| rest.trim_start().starts_with(word));
    // Inside an action or not, since a delimiter may itself be a part of these words.
    if text.split("else").skip(1).filter(is_chained).count() > MAX_ELSE_CHAINED {
        return Err(Problem::new(0, format!("it has over {MAX_ELSE_CHAINED} of `else if` and `else with`")));
    }
    let whole = format!("{text}{SEAM}{left} {LAST} {right}");
    let (mut main, defined) = Parser::new(&whole, left, right).and_then(Parser::parse).map_err(|error| {
        let problem = match error {
            TemplateError::Parse { line, message, .. } | TemplateError::Lex { line, message, .. } => {
                let is_unclosed = message.contains(SEAM) || message.contains("u{1}");
                Problem::new(line, if is_unclosed { format!("an action lacks its {}", quote(right)) } else { message })
            }
            other => Problem::new(0, other.to_string()),
        };
        problem.with_help("if the braces are meant for another program, set `left_delimiter` and `right_delimiter`")
    })?;
    let is_last = |action: &ActionNode| matches!(action.pipe.commands.first().map(|it| &it.args[..]), Some([Expr::Identifier(_, name)]) if name == LAST);
    match (main.nodes.pop(), main.nodes.last_mut()) {
        (Some(Node::Action(action)), Some(Node::Text(last))) if is_last(&action) => {
            last.text = last.text.strip_suffix(SEAM).unwrap_or(&last.text).into();
        }
        _ => return Err(Problem::new(0, "each `if`, `range`, `with`, `define` and `block` needs exactly one `end`")),
    }
    Ok(defined.into_iter().map(|it| (it.name.to_string(), it.body)).chain([(MAIN.to_owned(), main)]).collect())
}

#[derive(Default)]
struct Adapter {
    called: BTreeSet<String>,
    problems: Vec<Problem>,
    warnings: Vec<Problem>,
}

fn call(pos: Pos, name: &str, arguments: impl IntoIterator<Item = Expr>) -> PipeNode {
    let args = [Expr::Identifier(pos, name.into())].into_iter().chain(arguments).collect();
    PipeNode { pos, decl: Vec::new(), commands: vec![CommandNode { pos, args }], is_assign: false }
}

impl Adapter {
    fn list(&mut self, list: &mut ListNode) {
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
            list.nodes.extend(pos.map(|pos| {
                let step = call(pos, STEP, [Expr::Number(pos, Number::Int(pos.line as i64))]);
                Node::Action(ActionNode { pos, pipe: step })
            }));
            list.nodes.push(node);
        }
    }

    fn pipe(&mut self, pipe: &mut PipeNode) -> Pos {
        for (place, command) in pipe.commands.iter_mut().enumerate() {
            command.args.iter_mut().for_each(join_scratch);
            match &command.args[..] {
                [Expr::Identifier(pos, name), .., Expr::String(_, text)] if place == 0 => {
                    let (errors, warnings) = functions::judge_literal(name, text);
                    self.problems.extend(errors.map(|message| Problem::new(pos.line, message)));
                    self.warnings.extend(warnings.map(|message| Problem::new(pos.line, message)));
                }
                [
                    Expr::Field(pos, fields) | Expr::Variable(pos, _, fields) | Expr::Chain(pos, _, fields),
                    rest @ ..,
                ] if place > 0 || !rest.is_empty() => {
                    self.problems.extend(fields.last().map(|method| {
                        Problem::new(pos.line, format!("the method {} cannot be given arguments", quote(method)))
                            .with_help("use a function, such as `contains` or `timestamp`")
                    }));
                }
                _ => {}
            }
            command.args.iter_mut().for_each(|argument| self.expression(argument));
        }
        pipe.pos
    }

    fn expression(&mut self, expression: &mut Expr) {
        let pos = expression.pos();
        let (owner, fields) = match expression {
            Expr::Identifier(_, name) => {
                if self.called.insert(name.to_string()) && self.problems.len() < MAX_REFUSED_FUNCTIONS {
                    self.problems.extend(functions::refusal(name, pos.line));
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
