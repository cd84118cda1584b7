//! Which of a task's templates are to be rendered, and what is then owed to the task. It has no I/O and no clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_events::{
    Span,
    job::{OnChange, Template},
    lookup::digest,
};
use drayman_template::{Compiled, Inputs, Outcome, World, parse_env};
use serde::{Deserialize, Serialize};

use crate::{
    core::{Core, Now, RunId, Steady},
    environment::Variables,
};

/// Of the names that all of a task's templates ask for and the variables that they set, with `ENTRY_BYTES` for each.
const MAX_KEPT_BYTES: usize = 4 * 1024 * 1024;
const ENTRY_BYTES: usize = 128;

/// What outlasts a run and an agent. It is stored as JSON. Templates go by their place in the task.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memo {
    /// Each `source` as it was first read, since it may be its own destination.
    pub sources: BTreeMap<usize, String>,
    pub rendered: BTreeMap<usize, Rendered>,
    /// They have changed, and the task has yet to be told.
    pub owed: BTreeSet<usize>,
    /// What is random in the templates follows from it, and so stays as it is.
    #[serde(default)]
    pub seed: String,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rendered {
    inputs: Inputs,
    /// It is rendered again only when this changes, so a `timestamp` alone restarts nothing.
    inputs_digest: u64,
    text_digest: u64,
    pub is_empty: bool,
    variables: Variables,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Starting,
    Running,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Hitch {
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Unwritten(String),
    #[error("{0}")]
    Awaits(String),
    #[error("the templates wait for an answer: {0}")]
    Unanswered(String),
}

impl Hitch {
    /// Whether a poststop task that has waited for its `kill_timeout` is to give up. An outage is no reason to.
    pub fn is_hopeless(&self, core: &Core, run: &RunId) -> bool {
        match self {
            Self::Awaits(_) => core.is_unwanted(run.alloc) || core.is_disowned(run),
            Self::Unanswered(_) => core.is_disowned(run),
            Self::Failed(_) | Self::Unwritten(_) => false,
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Round {
    /// Find out what is `wanted`, and go another round.
    pub is_lacking: bool,
    pub hitch: Option<Hitch>,
    /// When a `wait` is over.
    pub wake: Option<Steady>,
}

/// Inputs that have changed, and have yet to rest.
struct Unrest {
    digest: u64,
    first: Steady,
    last: Steady,
}

pub struct Ledger {
    templates: Vec<(Template, Compiled)>,
    stage: Stage,
    pub memo: Memo,
    pub world: World,
    pub wanted: Inputs,
    unrest: BTreeMap<usize, Unrest>,
    action_at: Option<Steady>,
    /// It has been told of all that is `owed`, though that may not be stored yet.
    is_told: bool,
    /// See [`MAX_KEPT_BYTES`]. It is counted afresh in each round.
    kept_bytes: usize,
    random: fastrand::Rng,
}

impl Ledger {
    pub fn new(templates: Vec<(Template, Compiled)>, stage: Stage, mut memo: Memo, world: World, seed: u64) -> Self {
        // A new process reads its files anyway.
        memo.owed.retain(|place| stage == Stage::Running && *place < templates.len());
        let (wanted, unrest, random) = (Inputs::default(), BTreeMap::new(), fastrand::Rng::with_seed(seed));
        Self { templates, stage, memo, world, wanted, unrest, action_at: None, is_told: false, kept_bytes: 0, random }
    }

    pub fn is_complete(&self) -> bool {
        (0..self.templates.len()).all(|place| self.memo.rendered.contains_key(&place))
    }

    pub fn lacks_facts(&self) -> bool {
        !self.wanted.needs.iter().all(|need| self.world.facts.contains_key(need))
    }

    /// A later template's win.
    pub fn variables(&self) -> Variables {
        self.memo.rendered.values().flat_map(|rendered| rendered.variables.clone()).collect()
    }

    /// `write` is given each template whose text has changed.
    pub fn round(&mut self, now: Now, mut write: impl FnMut(usize, &str) -> Result<(), String>) -> Round {
        self.world.now = now.wall;
        self.kept_bytes = self.memo.rendered.values().map(Rendered::bytes).sum();
        let (mut round, earlier) = (Round::default(), std::mem::take(&mut self.wanted));
        for place in 0..self.templates.len() {
            if let Err(hitch) = self.refresh(place, now.steady, &mut round, &mut write) {
                // A failure is told before a wait that might never end.
                round.hitch = round.hitch.filter(|first| !matches!(first, Hitch::Awaits(_))).or(Some(hitch));
            }
        }
        round.is_lacking = !self.world.knows(&self.wanted);
        if round.is_lacking {
            // Nothing is let go before all is known, or two questions could displace each other.
            self.want(&earlier);
        } else {
            Arc::make_mut(&mut self.world.facts).retain(|need, _| self.wanted.needs.contains(need));
        }
        if self.action_at.is_none() && !self.is_told {
            let splay = self.memo.owed.iter().map(|place| self.templates[*place].0.splay).max();
            self.action_at = splay.map(|splay| now.steady + Span::from_nanos(self.random.u64(..=splay.as_nanos())));
        }
        round
    }

    fn want(&mut self, inputs: &Inputs) {
        self.wanted.needs.extend(inputs.needs.iter().cloned());
        self.wanted.files.extend(inputs.files.iter().cloned());
    }

    fn digest_of(&self, inputs: &Inputs) -> u64 {
        let facts: Vec<_> = inputs.needs.iter().map(|need| self.world.facts.get(need)).collect();
        let files: Vec<_> = inputs.files.iter().map(|path| self.world.files.get(path)).collect();
        digest(&(facts, files))
    }

    fn refresh(
        &mut self,
        place: usize,
        now: Steady,
        round: &mut Round,
        write: &mut impl FnMut(usize, &str) -> Result<(), String>,
    ) -> Result<(), Hitch> {
        if !self.is_due(place, now, round) {
            return Ok(());
        }
        self.world.seed = format!("{}/{place}", self.memo.seed);
        let (spec, compiled) = &self.templates[place];
        let (outcome, inputs) = compiled.render(&self.world, spec.error_on_missing_key);
        let (is_env, tells) = (spec.env, spec.on_change != OnChange::Noop && self.stage == Stage::Running);
        let name = format!("template {:.200?}", spec.destination);
        let failed = |problem| Hitch::Failed(format!("{name}: {problem}"));
        let earlier_bytes = self.memo.rendered.get(&place).map_or(0, Rendered::bytes);
        self.keep(bytes_of_inputs(&inputs), earlier_bytes)?;
        self.want(&inputs);
        let text = match outcome {
            Outcome::Text(text) => text,
            Outcome::Unknown => return Ok(()),
            Outcome::Awaits(absent) => return Err(Hitch::Awaits(format!("{name} waits for {absent}"))),
            Outcome::Failed(problem) => return Err(failed(problem)),
        };
        let variables = if is_env { parse_env(&text).map_err(failed)? } else { Variables::new() };
        self.keep(bytes_of_variables(&variables), earlier_bytes)?;
        let text_digest = digest(&text);
        if self.memo.rendered.get(&place).is_none_or(|earlier| earlier.text_digest != text_digest) {
            write(place, &text).map_err(|why| Hitch::Unwritten(format!("{name} cannot be written: {why}")))?;
            if tells {
                self.memo.owed.insert(place);
                self.is_told = false;
            }
        }
        let inputs_digest = self.digest_of(&inputs);
        let rendered = Rendered { inputs, inputs_digest, text_digest, is_empty: text.is_empty(), variables };
        self.memo.rendered.insert(place, rendered);
        self.kept_bytes -= earlier_bytes;
        self.unrest.remove(&place);
        Ok(())
    }

    /// If they fit, once those that they are to replace have gone.
    fn keep(&mut self, bytes: usize, replaced: usize) -> Result<(), Hitch> {
        if self.kept_bytes + bytes - replaced > MAX_KEPT_BYTES {
            let most = MAX_KEPT_BYTES >> 20;
            return Err(Hitch::Failed(format!(
                "the task's templates set and ask for over {most} MiB of names and variables"
            )));
        }
        self.kept_bytes += bytes;
        Ok(())
    }

    fn is_due(&mut self, place: usize, now: Steady, round: &mut Round) -> bool {
        let Template { once, wait, .. } = self.templates[place].0;
        let Some(earlier) = self.memo.rendered.get(&place) else { return true };
        if once {
            return false;
        }
        let (inputs, rendered_with) = (earlier.inputs.clone(), earlier.inputs_digest);
        let digest = self.digest_of(&inputs);
        self.want(&inputs);
        if !self.world.knows(&inputs) || digest == rendered_with {
            self.unrest.remove(&place);
            return false;
        }
        let Some((rest, longest)) = wait.filter(|_| self.stage == Stage::Running) else { return true };
        let unrest = self.unrest.entry(place).or_insert(Unrest { digest, first: now, last: now });
        if unrest.digest != digest {
            (unrest.digest, unrest.last) = (digest, now);
        }
        let due = (unrest.last + rest).min(unrest.first + longest);
        round.wake = Steady::earliest([round.wake, Some(due).filter(|due| *due > now)]);
        due <= now
    }

    pub fn next_action(&self) -> Option<Steady> {
        self.action_at
    }

    /// Each once. A restart makes the others needless.
    pub fn take_due(&mut self, now: Steady) -> Vec<OnChange> {
        let mut actions = Vec::new();
        if self.action_at.take_if(|at| *at <= now).is_some() {
            self.is_told = true;
            for action in self.memo.owed.iter().map(|place| &self.templates[*place].0.on_change) {
                if !actions.contains(action) {
                    actions.push(action.clone());
                }
            }
        }
        if actions.contains(&OnChange::Restart) { vec![OnChange::Restart] } else { actions }
    }
}

impl Rendered {
    fn bytes(&self) -> usize {
        bytes_of_inputs(&self.inputs) + bytes_of_variables(&self.variables)
    }
}

fn bytes_of_inputs(Inputs { needs, files }: &Inputs) -> usize {
    needs.iter().map(|need| need.name()).chain(files.iter().map(String::as_str)).map(|it| ENTRY_BYTES + it.len()).sum()
}

fn bytes_of_variables(variables: &Variables) -> usize {
    variables.iter().map(|(name, value)| ENTRY_BYTES + name.len() + value.len()).sum()
}

#[cfg(test)]
mod tests {
    use drayman_events::{Signal, Timestamp, job::TemplateSource};

    use super::*;

    const HUP: OnChange = OnChange::Signal(Signal::Hup);

    fn template(text: &str, on_change: OnChange) -> (Template, Compiled) {
        let spec = Template {
            source: TemplateSource::Text(text.to_owned()),
            destination: "local/out".to_owned(),
            on_change,
            once: false,
            splay: Span::from_secs(5),
            wait: None,
            mode: 0o644,
            uid: None,
            gid: None,
            delimiters: Default::default(),
            env: true,
            error_on_missing_key: false,
        };
        (spec, Compiled::new(text, ("{{", "}}")).unwrap())
    }

    fn at(seconds: u64) -> Steady {
        Steady(0) + Span::from_secs(seconds)
    }

    /// Gives the file `in` that content, and returns what was written.
    fn feed(ledger: &mut Ledger, seconds: u64, content: &str) -> (Vec<String>, Round) {
        ledger.world.files.insert("in".to_owned(), Some(Ok(content.into())));
        let (mut written, wall) = (Vec::new(), Timestamp::from_unix_nanos(at(seconds).0 as i64));
        let round = ledger.round(Now { wall, steady: at(seconds) }, |_, text| {
            written.push(text.to_owned());
            Ok(())
        });
        (written, round)
    }

    fn started(templates: &[(Template, Compiled)]) -> Ledger {
        let mut first = Ledger::new(templates.to_vec(), Stage::Starting, Memo::default(), World::default(), 1);
        assert_eq!(feed(&mut first, 0, "1").0.len(), templates.len());
        assert!(first.is_complete() && first.next_action().is_none());
        Ledger::new(templates.to_vec(), Stage::Running, first.memo, World::default(), 1)
    }

    #[test]
    fn a_change_is_told_once_within_its_splay_even_by_the_next_agent() {
        let mut templates = [
            template(r#"A={{ file "in" }}"#, HUP),
            template(r#"B={{ file "in" }}"#, HUP),
            template(r#"C={{ timestamp "unix" }}{{ len (file "in") }}"#, OnChange::Noop),
            template(r#"D={{ len (file "in") }}"#, OnChange::Restart),
            template(r#"E={{ file "in" }}"#, OnChange::Restart),
        ];
        templates[4].0.once = true;
        let mut ledger = started(&templates);
        assert_eq!(feed(&mut ledger, 1, "1"), (vec![], Round::default()));
        assert_eq!(feed(&mut ledger, 2, "2").0, ["A=2", "B=2", "C=21"]);
        assert!((at(2)..=at(7)).contains(&ledger.next_action().unwrap()) && ledger.take_due(at(1)).is_empty());

        let mut ledger = Ledger::new(templates.to_vec(), Stage::Running, ledger.memo, World::default(), 2);
        assert!(feed(&mut ledger, 10, "2").0.is_empty());
        assert_eq!(ledger.take_due(at(15)), [HUP]);
        feed(&mut ledger, 16, "2");
        assert!(ledger.take_due(at(30)).is_empty());
        feed(&mut ledger, 31, "33");
        assert_eq!(ledger.take_due(at(36)), [OnChange::Restart]);
        assert_eq!(ledger.variables().into_values().collect::<Vec<_>>(), ["33", "33", "312", "2", "1"]);
    }

    #[test]
    fn a_tasks_templates_share_one_limit_on_what_they_set() {
        let large = template(r#"A={{ file "in" | repeat 1500000 }}"#, HUP);
        let mut ledger = started(&[large.clone(), large]);
        assert_eq!(feed(&mut ledger, 1, "2").0.len(), 2);
        let (written, round) = feed(&mut ledger, 2, "33");
        assert!(written.is_empty() && round.hitch.unwrap().to_string().contains("over 4 MiB"));
    }

    #[test]
    fn inputs_must_rest_but_not_for_ever_and_a_failure_keeps_the_last_text() {
        let mut templates = [template(r#"A={{ file "in" | parseInt }}"#, HUP)];
        templates[0].0.wait = Some((Span::from_secs(2), Span::from_secs(4)));
        let mut ledger = started(&templates);
        for (second, wake) in [(10, 12), (11, 13), (12, 14), (13, 14)] {
            let (written, round) = feed(&mut ledger, second, &second.to_string());
            assert_eq!((written.len(), round.wake), (0, Some(at(wake))));
        }
        assert_eq!(feed(&mut ledger, 14, "14").0, ["A=14"]);
        feed(&mut ledger, 20, "x");
        let (written, round) = feed(&mut ledger, 22, "x");
        assert!(written.is_empty() && matches!(round.hitch, Some(Hitch::Failed(_))) && round.wake.is_none());
        assert_eq!(ledger.variables()["A"], "14");
    }
}
