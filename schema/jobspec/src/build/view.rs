//! Typed access to one block of a shaped tree. A value that is wrong is reported, and reads as unset.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    ops::RangeInclusive,
};

use drayman_events::{Signal, Span, job::Program};
use drayman_hcl::{Node, Place, Report, Value, did_you_mean, quote};

use super::references::MOST_COMPARED;
use crate::{
    Format,
    schema::{Field, Kind, Table},
};

pub(super) const LONGEST_NAME: usize = 128;

pub(super) struct View<'a, 'source> {
    pub node: &'a Node,
    pub table: &'static Table,
    /// Starts every message.
    pub context: String,
    pub format: Format,
    pub report: &'a RefCell<&'a mut Report<'source>>,
}

impl<'a> View<'a, '_> {
    fn field(&self, key: &str) -> Option<&'static Field> {
        let field = self.table.fields.iter().find(|field| field.api == key);
        debug_assert!(field.is_some(), "{} has no field {key}", self.table.noun);
        field
    }

    pub fn title(&self, key: &str) -> String {
        self.field(key).map(|field| field.title(self.format)).unwrap_or_default()
    }

    pub fn get(&self, key: &str) -> Option<&'a Node> {
        let key = self.field(key)?.api;
        self.node.entries().iter().find(|entry| entry.key.text == key).map(|entry| &entry.node)
    }

    /// The value's place, or else the block's.
    pub fn place(&self, key: &str) -> Place {
        self.get(key).map(|node| node.place).filter(|place| *place != Place::default()).unwrap_or(self.node.place)
    }

    /// Whether an error has been reported about this value's form.
    pub fn is_invalid(&self, key: &str) -> bool {
        self.get(key).is_some_and(|node| node.value == Value::Invalid)
    }

    /// Whether further errors go unseen. Their wording can take far longer than the job's size suggests.
    fn is_full(&self) -> bool {
        self.report.borrow().is_full()
    }

    pub fn has_warned_enough(&self) -> bool {
        self.report.borrow().has_warned_enough()
    }

    pub fn error_at(&self, place: Place, problem: impl Display, help: Option<String>) {
        let message = if self.is_full() { String::new() } else { format!("{}{problem}", self.context) };
        self.report.borrow_mut().error(place, message).help = help;
    }

    /// `problem` follows the field's name.
    pub fn error(&self, key: &str, problem: impl Display) {
        if !self.is_invalid(key) {
            self.error_at(self.place(key), format_args!("{} {problem}", self.title(key)), None);
        }
    }

    pub fn warn_at(&self, place: Place, problem: impl Display, help: Option<String>) {
        let message = if self.has_warned_enough() { String::new() } else { format!("{}{problem}", self.context) };
        self.report.borrow_mut().warning(place, message).help = help;
    }

    pub fn warn(&self, key: &str, problem: impl Display) {
        self.warn_at(self.place(key), format_args!("{} {problem}", self.title(key)), None);
    }

    /// Empty text is unset.
    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key).and_then(text).filter(|text| !text.is_empty())
    }

    pub fn owned_text(&self, key: &str) -> Option<String> {
        self.text(key).map(str::to_owned)
    }

    /// A path that must stay within the task's directory. The node checks it again, once its references are filled in.
    pub fn inner_path(&self, key: &str) -> Option<String> {
        let path = self.text(key)?;
        // `../alloc` is the group's shared directory, so one step up is still inside.
        let mut depths = path.split('/').scan(0, |depth, part| {
            *depth += if part == ".." { -1 } else { i32::from(!matches!(part, "" | ".")) };
            Some(*depth)
        });
        if !path.contains("${") && depths.any(|depth| depth < -1) {
            self.error(key, format_args!("{} leads out of the allocation's directory", quote(path)));
        }
        Some(path.to_owned())
    }

    /// It may also begin with a reference, which only the node can judge.
    pub fn absolute_path(&self, key: &str) -> Option<String> {
        let path = self.text(key)?;
        if !is_absolute(path) {
            self.error(key, "must be an absolute path");
        }
        Some(path.to_owned())
    }

    pub fn required_text(&self, key: &str) -> Option<&'a str> {
        if self.text(key).is_none() {
            self.error(key, "is missing");
        }
        self.text(key)
    }

    pub fn texts(&self, key: &str) -> Vec<String> {
        self.checked_texts(key, |_| Ok(()))
    }

    /// `check` gives what is wrong with an item, to follow that item in a message.
    pub fn checked_texts(&self, key: &str, check: impl Fn(&str) -> Result<(), String>) -> Vec<String> {
        let checked = |item| {
            let text = text(item)?;
            if !self.is_full()
                && let Err(problem) = check(text)
            {
                self.error_at(item.place, format_args!("{} in {} {problem}", quote(text), self.title(key)), None);
            }
            Some(text.to_owned())
        };
        self.get(key).into_iter().flat_map(Node::items).filter_map(checked).collect()
    }

    /// A driver's map. `check` gives what is wrong with a key or its value, to follow that key in a message.
    pub fn option_map(&self, key: &str, check: impl Fn(&str, &str) -> Result<(), String>) -> BTreeMap<String, String> {
        let mut map = BTreeMap::new();
        for entry in self.get(key).into_iter().flat_map(Node::items).flat_map(Node::entries) {
            let (name, Some(value)) = (&entry.key.text, text(&entry.node)) else { continue };
            let outcome = match map.insert(name.clone(), value.to_owned()) {
                Some(_) => Err("is given twice".to_owned()),
                None if name.is_empty() || name.contains(char::is_control) => Err("is not a valid key".to_owned()),
                None if self.is_full() => Ok(()),
                None => check(name, value),
            };
            if let Err(problem) = outcome {
                self.error_at(entry.key.place, format_args!("{} in {} {problem}", quote(name), self.title(key)), None);
            }
        }
        map
    }

    /// Keys become the names of environment variables.
    pub fn map(&self, key: &str) -> BTreeMap<String, String> {
        let mut map = BTreeMap::new();
        for entry in self.get(key).into_iter().flat_map(Node::entries) {
            let name = &entry.key.text;
            if name.is_empty() || name.contains(|letter: char| letter == '=' || letter.is_control()) {
                let problem = format_args!("{} in {} is not a valid key", quote(name), self.title(key));
                self.error_at(
                    entry.key.place,
                    problem,
                    Some("a key is not empty, and has no `=` or control character".into()),
                );
            }
            map.extend(text(&entry.node).map(|value| (name.clone(), value.to_owned())));
        }
        map
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.value.to_bool()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.flag(key).unwrap_or(false)
    }

    pub fn integer(&self, key: &str) -> Option<i64> {
        self.get(key)?.value.to_integer()
    }

    pub fn number<T: TryFrom<i64> + PartialOrd + Display>(&self, key: &str, range: RangeInclusive<T>) -> Option<T> {
        let given = self.integer(key)?;
        let number = T::try_from(given).ok().filter(|number| range.contains(number));
        if number.is_none() {
            self.error(key, format_args!("must be from {} to {}, not {given}", range.start(), range.end()));
        }
        number
    }

    pub fn span(&self, key: &str) -> Option<Span> {
        let span = Span::from_nanos(self.integer(key)?.unsigned_abs());
        if span > Span::ZERO && span < Span::from_millis(1) {
            self.warn(key, format_args!("is only {span}: a number without a unit counts nanoseconds"));
        }
        Some(span)
    }

    /// Zero is unset.
    pub fn positive_span(&self, key: &str) -> Option<Span> {
        self.span(key).filter(|span| *span > Span::ZERO)
    }

    pub fn signal(&self, key: &str) -> Option<Signal> {
        let name = self.text(key)?;
        name.parse().map_err(|_| self.reject(key, name, Signal::ALL.iter().map(|signal| signal.name()))).ok()
    }

    /// Its `Command` and `Args`.
    pub fn program(&self) -> Program {
        Program { command: self.required_text("Command").unwrap_or_default().to_owned(), args: self.texts("Args") }
    }

    /// Refuses a field, or the value that it has.
    pub fn refuse(&self, key: &str, advice: &str) {
        let value = self.get(key).map(|node| &node.value).filter(|value| value.to_text().is_some());
        let setting = value.map(|value| format!(" = {}", value.describe())).unwrap_or_default();
        self.lack(self.key_place(key), format!("{}{setting}", self.title(key)), advice.to_owned());
    }

    /// Says that the job needs `feature`, which Drayman lacks.
    pub fn lack(&self, place: Place, feature: String, advice: String) {
        let mut report = self.report.borrow_mut();
        let found = report.error(place, format!("{}{feature} is not supported in this version", self.context));
        (found.help, found.needs) = (Some(advice), Some(feature));
    }

    fn key_place(&self, key: &str) -> Place {
        self.node.entries().iter().find(|entry| entry.key.text == key).map_or(self.node.place, |entry| entry.key.place)
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        let given = self.text(key)?;
        let choice = choices.iter().find(|(name, _)| *name == given).map(|(_, choice)| *choice);
        if choice.is_none() {
            self.reject(key, given, choices.iter().map(|(name, _)| *name));
        }
        choice
    }

    pub fn reject<'k>(&self, key: &str, given: &str, known: impl IntoIterator<Item = &'k str>) {
        let problem = format_args!("{} is not a valid {}", quote(given), self.title(key));
        let help = (!self.is_full()).then(|| did_you_mean(given, known.into_iter().take(MOST_COMPARED)));
        self.error_at(self.place(key), problem, help);
    }

    pub fn blocks(&self, key: &str) -> Vec<Self> {
        let (table, nodes): (_, Vec<_>) = match (self.field(key).map(|field| field.kind), self.get(key)) {
            (Some(Kind::Block(table)), Some(node)) => (table, vec![node]),
            (Some(Kind::Blocks(table) | Kind::OptionBlocks(table)), Some(node)) => {
                (table, node.items().iter().collect())
            }
            (Some(Kind::BlockMap(table)), Some(node)) => {
                (table, node.entries().iter().map(|entry| &entry.node).collect())
            }
            _ => return Vec::new(),
        };
        let open = |node| {
            let view = Self { node, table, context: String::new(), ..*self };
            Self { context: table.context(&self.context, table.label.and_then(|key| view.text(key))), ..view }
        };
        nodes.into_iter().filter(|node| node.value != Value::Invalid).map(open).collect()
    }

    pub fn block(&self, key: &str) -> Option<Self> {
        let mut blocks = self.blocks(key).into_iter();
        let first = blocks.next();
        if let Some(second) = blocks.next() {
            self.error_at(second.node.place, format_args!("{} is given twice", self.title(key)), None);
        }
        first
    }

    /// Like [`Self::blocks`], for those that need at least one, each with a name of its own.
    pub fn named_blocks(&self, key: &str) -> Vec<Self> {
        if self.get(key).is_none_or(|node| node.items().is_empty()) {
            self.error(key, format_args!("is missing: a {} needs at least one", self.table.noun));
        }
        self.distinct_blocks(key)
    }

    /// Like [`Self::blocks`], for those that each have a name of their own.
    pub fn distinct_blocks(&self, key: &str) -> Vec<Self> {
        let blocks = self.blocks(key);
        let mut seen = BTreeSet::new();
        for block in blocks.iter().filter(|block| block.text("Name").is_some_and(|name| !seen.insert(name))) {
            block.error_at(block.place("Name"), format_args!("another {} has this name", block.table.noun), None);
        }
        blocks
    }

    /// The block's name, which will be part of messages and of the names of variables.
    pub fn name(&self) -> &'a str {
        let Some(key) = self.table.label else { return "" };
        let Some(name) = self.required_text(key) else { return "" };
        if name.len() > LONGEST_NAME {
            self.error(key, format_args!("has {} bytes, and the limit is {LONGEST_NAME}", name.len()));
            // Its parts would each get a copy.
            return "";
        } else if name.contains(char::is_control) {
            self.error(key, format_args!("{} must not hold a control character", quote(name)));
        }
        name
    }

    /// A name that will also be one step of a path.
    pub fn file_name(&self) -> &'a str {
        let name = self.name();
        if let Some(key) = self.table.label.filter(|_| matches!(name, "." | "..") || name.contains(['/', '\\'])) {
            self.error(key, format_args!("{} must not be `.` or `..`, or hold a slash", quote(name)));
        }
        name
    }
}

pub(super) fn is_absolute(path: &str) -> bool {
    path.starts_with('/') || path.starts_with("${")
}

fn text(node: &Node) -> Option<&str> {
    if let Value::String(text) = &node.value { Some(text) } else { None }
}
