//! One rendering: what it has asked for, what it has spent, and which of its values are more than they seem.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use drayman_events::{
    VariablePath,
    lookup::{Fact, MAX_NEEDS, Need},
};
use drayman_hcl::quote;
use gotmpl::{Template, TemplateError, Value};

use crate::{
    Absent, Compiled, Inputs, MAX_BYTES, Outcome, Problem, World,
    compile::{FIELD, MAIN, STEP},
    functions::{self, Answer, Args, Map},
};

const MAX_STEPS: u64 = 1_000_000;
/// Of all values that functions make, and of all that they are given.
const MAX_MADE_BYTES: usize = 128 * 1024 * 1024;
const MAX_READ_BYTES: usize = 2047 * 1024 * 1024;
const VALUE_BYTES: usize = 16;
const TRAITS_BYTES: usize = 512;
const MAX_VALUE_DEPTH: usize = 64;
const MAX_NESTED_RENDERINGS: usize = 16;

/// What a field that a map lacks gives.
#[derive(Clone, Copy)]
pub(crate) enum Lack {
    /// As in Go's maps of strings.
    Empty,
    /// As in Go's structs.
    Error,
}

/// The engine's values have no type of ours, so these are kept by the value's address.
struct Traits {
    /// Keeps the address from being used again.
    _value: Value,
    lack: Lack,
    methods: Map,
}

#[derive(Default)]
pub(crate) struct Ledger {
    inputs: Inputs,
    pub absent: Option<Absent>,
    pub scratch: Map,
    /// Made once each, since their methods weigh more than is metered.
    pub variables: BTreeMap<VariablePath, Value>,
    traits: HashMap<usize, Traits>,
    line: usize,
    steps: u64,
    made_bytes: usize,
    read_bytes: usize,
    nested: usize,
}

pub(crate) struct Session {
    pub world: World,
    is_strict: bool,
    engine: Weak<Template>,
    ledger: Mutex<Ledger>,
}

impl Compiled {
    /// With `is_strict`, a key that a map lacks is an error.
    pub fn render(&self, world: &World, is_strict: bool) -> (Outcome, Inputs) {
        let mut made = None;
        let _engine = Arc::new_cyclic(|engine| {
            let session = Session { world: world.clone(), is_strict, engine: engine.clone(), ledger: Mutex::default() };
            self.engine(made.insert(Arc::new(session)))
        });
        made.map_or((Outcome::Unknown, Inputs::default()), |session| session.run())
    }

    fn engine(&self, session: &Arc<Session>) -> Template {
        let mut engine = Template::new("").max_range_iters(MAX_STEPS);
        for (name, tree) in &self.trees {
            engine = engine.add_parse_tree(name, tree.clone());
        }
        for (name, (_, count, function)) in self.called.iter().filter_map(|it| Some((it, functions::find(it)?))) {
            let (session, called) = (session.clone(), name.clone());
            engine = engine.func(name, move |values| {
                let answer = match count.contains(&values.len()) {
                    true => session.metered(values, || function(&session, Args(values))),
                    false => Err(format!("it cannot take {} arguments", values.len())),
                };
                answer.map_err(|why| TemplateError::Exec(format!("`{called}`: {why}")))
            });
        }
        // These make nothing new, so they are not metered.
        type Inner = fn(&Session, &[Value]) -> Answer;
        for (name, function) in [(FIELD, Session::field as Inner), (STEP, Session::step), ("index", Session::index)] {
            let session = session.clone();
            engine = engine.func(name, move |values| function(&session, values).map_err(TemplateError::Exec));
        }
        engine
    }
}

impl Session {
    fn run(&self) -> (Outcome, Inputs) {
        let text = self.execute(MAIN, &Value::Nil);
        let Ledger { inputs, absent, line, .. } = std::mem::take(&mut *self.ledger());
        // What is lacking was taken for empty, so as to learn of all that is needed. An error may come of that.
        let outcome = match (text, absent) {
            _ if inputs.needs.len() + inputs.files.len() > MAX_NEEDS => {
                let problem = Problem::new(0, format!("it asks for over {MAX_NEEDS} services, variables and files"));
                return (Outcome::Failed(problem), Inputs::default());
            }
            _ if !self.world.knows(&inputs) => Outcome::Unknown,
            (_, Some(absent)) => Outcome::Awaits(absent),
            (Ok(text), None) => Outcome::Text(text),
            (Err(message), None) => Outcome::Failed(Problem::new(line, message)),
        };
        (outcome, inputs)
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn execute(&self, name: &str, dot: &Value) -> Result<String, String> {
        let engine = self.engine.upgrade().filter(|_| self.ledger().nested < MAX_NESTED_RENDERINGS);
        let engine = engine.ok_or_else(|| format!("it nests over {MAX_NESTED_RENDERINGS} deep"))?;
        let mut output = Bounded::default();
        self.ledger().nested += 1;
        let outcome = engine.execute_template_fmt(&mut output, name, dot);
        self.ledger().nested -= 1;
        outcome.map(|()| output.0).map_err(describe)
    }

    /// `None` if it is not known yet.
    pub fn fact(&self, need: Need) -> Result<Option<&Fact>, String> {
        let fact = self.world.facts.get(&need);
        self.ledger().inputs.needs.insert(need);
        match fact {
            Some(Fact::Denied(why)) => Err(why.clone()),
            fact => Ok(fact),
        }
    }

    pub fn file(&self, path: &str) -> Result<Arc<str>, String> {
        self.ledger().inputs.files.insert(path.to_owned());
        match self.world.files.get(path) {
            Some(Some(content)) => return content.clone(),
            Some(None) => self.awaits(Absent::File(path.to_owned())),
            None => {}
        }
        Ok("".into())
    }

    pub fn awaits(&self, absent: Absent) {
        self.ledger().absent.get_or_insert(absent);
    }

    /// Gives a map or a string of its own what Go's type would have.
    pub fn endow<const N: usize>(&self, value: Value, lack: Lack, methods: [(&str, Value); N]) -> Value {
        let methods = methods.into_iter().map(|(name, result)| (name.into(), result)).collect();
        if let Some(address) = address(&value) {
            let mut ledger = self.ledger();
            ledger.made_bytes += TRAITS_BYTES;
            ledger.traits.insert(address, Traits { _value: value.clone(), lack, methods });
        }
        value
    }

    pub fn check_time(&self) -> Result<(), String> {
        if self.world.is_overdue.is_some_and(|is_overdue| is_overdue()) { Err(too_long()) } else { Ok(()) }
    }

    fn step(&self, values: &[Value]) -> Answer {
        self.check_time()?;
        let mut ledger = self.ledger();
        ledger.line = values.first().and_then(Value::as_int).unwrap_or(0) as usize;
        ledger.steps += 1;
        if ledger.steps > MAX_STEPS { Err(too_long()) } else { Ok(Value::String("".into())) }
    }

    fn field(&self, values: &[Value]) -> Answer {
        let (ledger, mut value) = (self.ledger(), Args(values).value(0).clone());
        for name in values.iter().skip(1).filter_map(Value::as_str) {
            let traits = address(&value).and_then(|address| ledger.traits.get(&address));
            let found = traits.and_then(|it| it.methods.get(name)).or_else(|| value.field(name));
            value = match (found, &value, traits.map(|it| it.lack)) {
                (Some(found), ..) => found.clone(),
                (None, Value::Map(_) | Value::Nil, None | Some(Lack::Empty)) if self.is_strict => {
                    return Err(format!("there is no key {}, and `error_on_missing_key` is set", quote(name)));
                }
                (None, Value::Map(_), Some(Lack::Empty)) => Value::String("".into()),
                (None, Value::Map(_) | Value::Nil, None) => Value::Nil,
                // An item that a variable lacks.
                (None, Value::String(text), None) if text.is_empty() && name == "Value" => value.clone(),
                (None, Value::Map(map), _) => {
                    let help = drayman_hcl::did_you_mean(name, map.keys().map(AsRef::as_ref));
                    return Err(format!("there is no field {}; {help}", quote(name)));
                }
                (None, other, _) => return Err(format!("a {} has no field {}", other.type_name(), quote(name))),
            };
        }
        Ok(value)
    }

    fn index(&self, values: &[Value]) -> Answer {
        let (ledger, mut value) = (self.ledger(), Args(values).value(0).clone());
        for key in values.iter().skip(1) {
            let has_strings = address(&value).is_some_and(|address| ledger.traits.contains_key(&address));
            value = match value.index(key).map_err(|error| format!("`index`: {}", describe(error)))? {
                Value::Nil if has_strings => Value::String("".into()),
                found => found,
            };
        }
        Ok(value)
    }

    fn metered(&self, arguments: &[Value], call: impl FnOnce() -> Answer) -> Answer {
        self.check_time()?;
        let mut room = 2 * MAX_BYTES;
        arguments.iter().try_for_each(|value| weigh(value, 0, &mut room))?;
        let (read, answer) = (2 * MAX_BYTES - room, call()?);
        room = MAX_BYTES;
        weigh(&answer, 0, &mut room)?;
        let mut ledger = self.ledger();
        ledger.read_bytes += read;
        ledger.made_bytes += MAX_BYTES - room;
        if ledger.read_bytes > MAX_READ_BYTES || ledger.made_bytes > MAX_MADE_BYTES {
            Err(too_long())
        } else {
            Ok(answer)
        }
    }
}

fn address(value: &Value) -> Option<usize> {
    match value {
        Value::Map(map) => Some(Arc::as_ptr(map).addr()),
        Value::String(text) => Some(Arc::as_ptr(text).addr()),
        _ => None,
    }
}

/// Counts a shared part each time that it appears, as printing it would.
fn weigh(value: &Value, depth: usize, room: &mut usize) -> Result<(), String> {
    if depth > MAX_VALUE_DEPTH {
        return Err(format!("a value nests over {MAX_VALUE_DEPTH} deep"));
    }
    *room = room.checked_sub(VALUE_BYTES + value.as_str().map_or(0, str::len)).ok_or_else(too_large)?;
    match value {
        Value::List(items) => items.iter().try_for_each(|item| weigh(item, depth + 1, room)),
        Value::Map(map) => map.iter().try_for_each(|(key, item)| {
            *room = room.saturating_sub(key.len());
            weigh(item, depth + 1, room)
        }),
        _ => Ok(()),
    }
}

pub(crate) fn too_large() -> String {
    format!("the result is larger than {} MiB", MAX_BYTES >> 20)
}

fn too_long() -> String {
    "it takes too much work to render".to_owned()
}

pub(crate) fn describe(error: TemplateError) -> String {
    match error {
        TemplateError::Exec(message) => message,
        TemplateError::Write => too_large(),
        TemplateError::RangeIterLimit => too_long(),
        other => other.to_string(),
    }
}

/// Text that refuses to grow past the limit.
#[derive(Default)]
pub(crate) struct Bounded(pub String);

impl Bounded {
    pub fn push(&mut self, text: &str) -> Result<(), String> {
        fmt::Write::write_str(self, text).map_err(|_| too_large())
    }
}

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
