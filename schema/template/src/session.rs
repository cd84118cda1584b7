//! One rendering: what it has asked for, what it has spent, and which of its values are more than they seem.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak},
};

use drayman_events::lookup::{Fact, MAX_NEEDS, Need};
use drayman_hcl::quote;
use gotmpl::{Template, TemplateError, Value};

use crate::{
    Absent, Compiled, Inputs, Outcome, Problem, World,
    compile::{FIELD, FRAME, MAIN, METHOD, STEP},
    functions::{Answer, Args, Kind, Map, methods},
    meter::{Bounded, ENTRY_BYTES, MAP_BYTES, Meter, too_large, too_long},
};

const MAX_STEPS: u64 = 1_000_000;
const MAX_NESTED_RENDERINGS: usize = 16;
/// Of a service's or a node's name, and of a variable's or a file's path.
const MAX_NAME_BYTES: usize = 1024;
/// With its share of a table that has just grown.
const TRAITS_BYTES: usize = 4 * size_of::<(usize, Traits)>();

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
    /// The results of methods that take no arguments.
    methods: Map,
    kind: Option<Arc<Kind>>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    inputs: Inputs,
    absent: Option<Absent>,
    pub scratch: Map,
    pub meter: Meter,
    /// By function and question.
    answers: BTreeMap<(&'static str, String), Value>,
    traits: HashMap<usize, Traits>,
    pub line: usize,
    /// How often each line has drawn on chance.
    pub draws: BTreeMap<usize, u64>,
    steps: u64,
    nested: usize,
}

pub(crate) struct Session {
    pub world: World,
    is_strict: bool,
    this: Weak<Self>,
    engine: OnceLock<Engine>,
    ledger: Mutex<Ledger>,
}

struct Engine {
    template: Template,
    frame_bytes: usize,
}

impl Compiled {
    /// With `is_strict`, a key that a map lacks is an error.
    pub fn render(&self, world: &World, is_strict: bool) -> (Outcome, Inputs) {
        let (world, (engine, ledger)) = (world.clone(), Default::default());
        let session = Arc::new_cyclic(|this| Session { world, is_strict, this: this.clone(), engine, ledger });
        session.engine.get_or_init(|| session.engine_for(self));
        session.run()
    }
}

impl Session {
    fn engine_for(&self, compiled: &Compiled) -> Engine {
        let mut template = Template::new("").max_range_iters(MAX_STEPS);
        for (name, tree) in &compiled.trees {
            template = template.add_parse_tree(name, tree.clone());
        }
        let known = compiled.called.iter().filter_map(|name| Some((name.clone(), compiled.dialect.find(name)?)));
        for (name, (_, count, function)) in known {
            template = self.offer(template, &name.clone(), move |session, values| {
                let answer = match count.contains(&values.len()) {
                    true => session.metered(values, || function(session, Args(values))),
                    false => Err(format!("it cannot take {} arguments", values.len())),
                };
                answer.map_err(|why| format!("`{name}`: {why}"))
            });
        }
        let frame_bytes = compiled.frame_bytes;
        template = self.offer(template, FRAME, move |session, values| {
            let meter = &mut session.ledger().meter;
            if Args(values).value(0).is_truthy() {
                meter.charge(frame_bytes)?
            } else {
                meter.refund(frame_bytes)
            }
            Ok(Value::String("".into()))
        });
        type Inner = fn(&Session, &[Value]) -> Answer;
        let inner = [(FIELD, Self::field as Inner), (METHOD, Self::method), (STEP, Self::step), ("index", Self::index)];
        let template =
            inner.into_iter().fold(template, |template, (name, function)| self.offer(template, name, function));
        Engine { template, frame_bytes }
    }

    fn offer(
        &self,
        template: Template,
        name: &str,
        function: impl Fn(&Self, &[Value]) -> Answer + Send + Sync + 'static,
    ) -> Template {
        let this = self.this.clone();
        template.func(name, move |values| {
            this.upgrade().map_or(Ok(Value::Nil), |it| function(&it, values)).map_err(TemplateError::Exec)
        })
    }

    fn run(&self) -> (Outcome, Inputs) {
        let text = self.execute(MAIN, &Value::Nil);
        let Ledger { inputs, absent, line, .. } = std::mem::take(&mut *self.ledger());
        // What is lacking was taken for empty, so as to learn of all that is needed. An error may come of that.
        let outcome = match (text, absent) {
            _ if inputs.count() > MAX_NEEDS => {
                return (Outcome::Failed(Problem::new(0, too_many())), Inputs::default());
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

    pub fn reserve(&self, bytes: usize) -> Result<(), String> {
        self.ledger().meter.reserve(bytes)
    }

    /// One of the template's own `define`s.
    pub fn execute(&self, name: &str, dot: &Value) -> Result<String, String> {
        self.engine.get().map_or(Ok(String::new()), |engine| self.execute_on(engine, name, dot))
    }

    /// Another template, within this one's limits.
    pub fn execute_other(&self, compiled: &Compiled, dot: &Value) -> Result<String, String> {
        let line = self.ledger().line;
        let text = self.execute_on(&self.engine_for(compiled), MAIN, dot);
        self.ledger().line = line;
        text
    }

    fn execute_on(&self, engine: &Engine, name: &str, dot: &Value) -> Result<String, String> {
        if self.ledger().nested == MAX_NESTED_RENDERINGS {
            return Err(format!("it nests over {MAX_NESTED_RENDERINGS} deep"));
        }
        self.ledger().meter.charge(engine.frame_bytes)?;
        let mut output = Output { session: self, text: Bounded::default(), refusal: None };
        self.ledger().nested += 1;
        let outcome = engine.template.execute_template_fmt(&mut output, name, dot);
        let mut ledger = self.ledger();
        ledger.nested -= 1;
        ledger.meter.refund(engine.frame_bytes + output.text.0.len());
        outcome.map(|()| output.text.0).map_err(|error| output.refusal.unwrap_or_else(|| describe(error)))
    }

    /// Makes an answer only once, since the traits of its values are kept to the end.
    pub fn once(&self, function: &'static str, question: &str, make: impl FnOnce() -> Answer) -> Answer {
        let key = (function, question.to_owned());
        if let Some(answer) = self.ledger().answers.get(&key) {
            return Ok(answer.clone());
        }
        let (answer, mut ledger) = (make()?, self.ledger());
        ledger.meter.pin(ENTRY_BYTES + question.len(), [&answer].into_iter());
        ledger.answers.insert(key, answer.clone());
        Ok(answer)
    }

    fn ask(&self, name: &str, note: impl FnOnce(&mut Inputs)) -> Result<(), String> {
        if name.len() > MAX_NAME_BYTES {
            return Err(format!("a name or a path may have {MAX_NAME_BYTES} bytes at most"));
        }
        let inputs = &mut self.ledger().inputs;
        note(inputs);
        if inputs.count() > MAX_NEEDS { Err(too_many()) } else { Ok(()) }
    }

    /// `None` if it is not known yet.
    pub fn fact(&self, need: Need) -> Result<Option<&Fact>, String> {
        self.ask(need.name(), |inputs| _ = inputs.needs.insert(need.clone()))?;
        match self.world.facts.get(&need) {
            Some(Fact::Denied(why)) => Err(why.clone()),
            fact => Ok(fact),
        }
    }

    pub fn file(&self, path: &str) -> Result<Arc<str>, String> {
        self.ask(path, |inputs| _ = inputs.files.insert(path.to_owned()))?;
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
        self.remember(value, lack, methods, None)
    }

    /// The same for a type whose methods take arguments, or work.
    pub fn of_kind(&self, value: Value, kind: Kind) -> Value {
        self.remember(value, Lack::Error, Map::new(), Some(kind.into()))
    }

    fn remember(&self, value: Value, lack: Lack, methods: Map, kind: Option<Arc<Kind>>) -> Value {
        if let Some(address) = address(&value) {
            let of_methods = if methods.is_empty() { 0 } else { MAP_BYTES + methods.len() * ENTRY_BYTES };
            // A kind holds at most what its value shows.
            let of_kind = kind.as_ref().map_or(0, |_| 2 * size_of::<Kind>() + 2 * value.as_str().map_or(0, str::len));
            let mut ledger = self.ledger();
            ledger.meter.pin(TRAITS_BYTES + of_methods + of_kind, methods.values().chain([&value]));
            ledger.traits.insert(address, Traits { _value: value.clone(), lack, methods, kind });
        }
        value
    }

    pub fn kind_of(&self, value: &Value) -> Option<Arc<Kind>> {
        self.ledger().traits.get(&address(value)?)?.kind.clone()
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
        let mut names = values.iter().skip(1).filter_map(Value::as_str);
        names.try_fold(Args(values).value(0).clone(), |value, name| self.field_of(value, name))
    }

    fn field_of(&self, value: Value, name: &str) -> Answer {
        let ledger = self.ledger();
        let traits = address(&value).and_then(|address| ledger.traits.get(&address));
        if let Some(found) = traits.and_then(|it| it.methods.get(name)).or_else(|| value.field(name)) {
            return Ok(found.clone());
        }
        let (lack, method) = (traits.map(|it| it.lack), traits.and_then(|it| it.kind.as_ref()?.method(name)));
        drop(ledger);
        match (&value, lack) {
            _ if method.is_some() => self.call(&value, name, &[]),
            (Value::Map(_) | Value::Nil, None | Some(Lack::Empty)) if self.is_strict => {
                Err(format!("there is no key {}, and `error_on_missing_key` is set", quote(name)))
            }
            (Value::Map(_), Some(Lack::Empty)) => Ok(Value::String("".into())),
            (Value::Map(_) | Value::Nil, None) => Ok(Value::Nil),
            // An item that a variable lacks.
            (Value::String(text), None) if text.is_empty() && name == "Value" => Ok(value),
            (Value::Map(map), _) => {
                let help = drayman_hcl::did_you_mean(name, map.keys().map(AsRef::as_ref));
                Err(format!("there is no field {}; {help}", quote(name)))
            }
            (other, _) => Err(format!("a {} has no field {}", other.type_name(), quote(name))),
        }
    }

    /// Takes the owner, the method's name, and its arguments.
    fn method(&self, values: &[Value]) -> Answer {
        let name = Args(values).value(1).as_str().unwrap_or_default();
        self.call(Args(values).value(0), name, values.get(2..).unwrap_or_default())
    }

    fn call(&self, owner: &Value, name: &str, arguments: &[Value]) -> Answer {
        let method = match self.kind_of(owner) {
            Some(kind) => kind.method(name),
            None => methods::of_plain(owner, name),
        };
        let (_, count, method) =
            method.ok_or_else(|| format!("a {} has no method {}", owner.type_name(), quote(name)))?;
        let values: Vec<_> = [owner].into_iter().chain(arguments).cloned().collect();
        let answer = match count.contains(&arguments.len()) {
            true => self.metered(&values, || method(self, Args(&values))),
            false => Err(format!("it cannot take {} arguments", arguments.len())),
        };
        answer.map_err(|why| format!("`.{name}`: {why}"))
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
        self.ledger().meter.before_call(arguments)?;
        let answer = call()?;
        self.ledger().meter.after_call(&answer).map(|()| answer)
    }
}

/// It counts while it grows, since renderings nest.
struct Output<'a> {
    session: &'a Session,
    text: Bounded,
    refusal: Option<String>,
}

impl fmt::Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let written = self.text.push(text).and_then(|()| self.session.ledger().meter.charge(text.len()));
        written.map_err(|why| self.refusal = Some(why)).map_err(|()| fmt::Error)
    }
}

fn address(value: &Value) -> Option<usize> {
    match value {
        Value::Map(map) => Some(Arc::as_ptr(map).addr()),
        Value::String(text) => Some(Arc::as_ptr(text).addr()),
        _ => None,
    }
}

fn too_many() -> String {
    format!("it asks for over {MAX_NEEDS} services, nodes, variables and files")
}

pub(crate) fn describe(error: TemplateError) -> String {
    match error {
        TemplateError::Exec(message) => message,
        TemplateError::Write => too_large(),
        TemplateError::RangeIterLimit => too_long(),
        other => other.to_string(),
    }
}
