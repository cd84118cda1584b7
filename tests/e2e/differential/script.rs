//! Reads the tour. Its first lines describe the notation.

use serde_json::Value;

#[derive(Debug, Default)]
pub struct Script {
    pub steps: Vec<Step>,
    pub leeway: Leeway,
}

/// Fields that depend on the machine or the moment, and so differ between two runs of Nomad too.
#[derive(Debug, Default)]
pub struct Leeway {
    /// Only the type counts, of these and of all within them.
    pub varying: Vec<String>,
    /// Not even the keys within count.
    pub opaque: Vec<String>,
}

#[derive(Debug)]
pub enum Step {
    Request { method: String, path: String, body: String },
    Let { name: String, path: String, pointer: String },
    Await { path: String, pointer: String, value: Value },
    Job { name: String, file: String },
    Command(Command),
}

#[derive(Debug, Default)]
pub struct Command {
    pub stock: String,
    pub exit: i32,
    pub says: Vec<String>,
    /// Where Drayman's own command line spells it differently.
    pub own: Option<String>,
    pub own_exit: Option<i32>,
    /// It does not end by itself, and is ended once it has printed this.
    pub until: Option<String>,
}

fn words<const N: usize>(text: &str) -> [String; N] {
    let mut words = text.splitn(N, ' ');
    std::array::from_fn(|_| words.next().unwrap_or_default().to_owned())
}

impl Script {
    pub fn parse(text: &str) -> Self {
        let mut script = Self::default();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let [verb, rest] = words(line.trim_start());
            match (line.starts_with(' '), verb.as_str()) {
                (true, _) => script.amend_command(&verb, rest),
                (_, "varying") => script.leeway.varying.extend(rest.split(' ').map(str::to_owned)),
                (_, "opaque") => script.leeway.opaque.extend(rest.split(' ').map(str::to_owned)),
                _ => script.steps.push(Step::parse(verb, rest)),
            }
        }
        script
    }

    fn amend_command(&mut self, verb: &str, rest: String) {
        let Some(Step::Command(command)) = self.steps.last_mut() else { panic!("{verb} {rest} follows no command") };
        match verb {
            "exit" => command.exit = rest.parse().unwrap(),
            "says" => command.says.push(rest),
            "drayman" => command.own = Some(rest),
            "drayman-exit" => command.own_exit = Some(rest.parse().unwrap()),
            "until" => command.until = Some(rest),
            _ => panic!("a command has no {verb:?}"),
        }
    }
}

impl Step {
    fn parse(verb: String, rest: String) -> Self {
        let ([first, tail], [_, second, third]) = (words(&rest), words(&rest));
        match verb.as_str() {
            "GET" | "PUT" | "POST" | "DELETE" => Self::Request { method: verb, path: first, body: tail },
            "let" => Self::Let { name: first, path: second, pointer: third },
            "await" => Self::Await { path: first, pointer: second, value: third.parse().unwrap() },
            "job" => Self::Job { name: first, file: second },
            "nomad" => Self::Command(Command { stock: rest, ..Command::default() }),
            _ => panic!("the tour has no step {verb:?}"),
        }
    }
}
