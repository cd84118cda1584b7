//! Parses a template, within limits that the parser lacks.

mod adapter;
mod extent;

use std::{collections::BTreeSet, thread};

use drayman_hcl::quote;
use gotmpl::{
    TemplateError,
    parse::{ActionNode, Expr, ListNode, Node, Parser},
};

use self::{adapter::Adapter, extent::code_bytes};
use crate::{
    MAX_BYTES, MAX_CODE_BYTES, Problem,
    functions::{Dialect, sockaddr},
};

/// No template can spell these.
pub(crate) const MAIN: &str = "\u{0}main";
pub(crate) const FIELD: &str = "<field>";
pub(crate) const METHOD: &str = "<method>";
pub(crate) const STEP: &str = "<step>";
/// With true before a `template` action, and with false after it.
pub(crate) const FRAME: &str = "<frame>";

/// The parser takes the text's end for an `end`, and stops quietly at one too many. An action of ours after the text
/// shows both, and `SEAM` keeps it from joining the text's last letters.
const LAST: &str = "draymanEndOfTemplate";
const SEAM: char = '\u{1}';
/// The parser recurses for each, and has no limit of its own.
const MAX_ELSE_CHAINED: usize = 1024;
/// For that many in an unoptimized build. The caller's own stack may be a small part of this.
const PARSER_STACK_BYTES: usize = 32 * 1024 * 1024;

#[derive(Debug, Clone)]
pub struct Compiled {
    pub(crate) trees: Vec<(String, ListNode)>,
    pub(crate) called: BTreeSet<String>,
    pub(crate) dialect: Dialect,
    /// The most that the variables and arguments of one call of a `define` take.
    pub(crate) frame_bytes: usize,
    /// As [`MAX_CODE_BYTES`] counts them.
    pub code_bytes: usize,
    /// What is sure to fail if it is reached, or does less than in consul-template.
    pub warnings: Vec<Problem>,
}

impl Compiled {
    pub fn new(text: &str, delimiters: (&str, &str)) -> Result<Self, Vec<Problem>> {
        Self::in_dialect(text, delimiters, Dialect::Task)
    }

    /// Whether [`crate::World::interfaces`] matters to it.
    pub fn reads_interfaces(&self) -> bool {
        self.called.contains("sockaddr")
    }

    pub(crate) fn in_dialect(text: &str, delimiters: (&str, &str), dialect: Dialect) -> Result<Self, Vec<Problem>> {
        let broken = |why: String| vec![Problem::new(0, format!("it cannot be parsed: {why}"))];
        thread::scope(|scope| {
            let parser = thread::Builder::new().name("template".to_owned()).stack_size(PARSER_STACK_BYTES);
            let parser = parser.spawn_scoped(scope, || Self::build(text, delimiters, dialect));
            let parser = parser.map_err(|error| broken(error.to_string()))?;
            parser.join().map_err(|_| broken("the parser broke off".to_owned()))?
        })
    }

    fn build(text: &str, (left, right): (&str, &str), dialect: Dialect) -> Result<Self, Vec<Problem>> {
        let code_bytes = measure(text, left, right).map_err(|why| vec![Problem::new(0, why)])?;
        let (mut trees, mut adapter) =
            (parse(text, left, right).map_err(|problem| vec![problem])?, Adapter::new(dialect));
        trees.iter_mut().for_each(|(_, tree)| adapter.list(tree));
        let Adapter { called, mut problems, warnings, queries, frame_bytes, .. } = adapter;
        problems.extend(queries.iter().find_map(|(query, line)| {
            let built =
                |text: String| Self::build(&text, ("{{", "}}"), Dialect::Sockaddr).map_err(sockaddr::first_problem);
            Some(Problem::new(*line, format!("`sockaddr`: {}", sockaddr::wrapped(query).and_then(built).err()?)))
        }));
        problems.sort_by_key(|problem| problem.line);
        if problems.is_empty() {
            Ok(Self { trees, called, dialect, frame_bytes, code_bytes, warnings })
        } else {
            Err(problems)
        }
    }
}

fn measure(text: &str, left: &str, right: &str) -> Result<usize, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {} MiB", MAX_BYTES >> 20));
    }
    match code_bytes(text, left, right) {
        bytes @ ..=MAX_CODE_BYTES => Ok(bytes),
        _ => Err(format!("its actions are longer than {} KiB in all", MAX_CODE_BYTES >> 10)),
    }
}

fn parse(text: &str, left: &str, right: &str) -> Result<Vec<(String, ListNode)>, Problem> {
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
