//! Blocks and attributes to the document tree, with `dynamic` blocks expanded.

use std::collections::BTreeSet;

use hcl_edit::{
    expr::{Expression, Object},
    structure::{Block, Body, Structure},
};

use super::{At, Evaluator, Outcome, advised, budget::STEP, data::Data, expression::extent, mistake, name, place};
use crate::{Entry, Name, Node, Place, Value, did_you_mean, quote};

/// Labels nest in JSON, so they count towards depth.
const MAX_LABELS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Fixed,
    /// Inside a block that is handed on to a plugin. There Nomad reads `a = { ... }` as it reads `a { ... }`.
    Free,
}

/// Refuses what a block of the language's own holds beyond the given attributes and blocks.
pub(super) fn expect_only(body: &Body, attributes: &[&str], blocks: &[&str]) -> Outcome<()> {
    for structure in body {
        let (word, known, what) = match structure {
            Structure::Attribute(attribute) => (&attribute.key, attributes, "key"),
            Structure::Block(block) => (&block.ident, blocks, "block"),
        };
        if !known.contains(&word.as_str()) {
            let help = did_you_mean(word, attributes.iter().chain(blocks).copied());
            return Err(advised(place(word), format!("unknown {what} {}", quote(word)), help));
        }
    }
    Ok(())
}

pub(super) fn attribute<'b>(block: &'b Block, key: &str) -> Option<&'b Expression> {
    block.body.get_attribute(key).map(|attribute| &attribute.value)
}

pub(super) fn required<'b>(block: &'b Block, key: &str) -> Outcome<&'b Expression> {
    attribute(block, key).ok_or_else(|| mistake(header(block), format!("`{key}` is missing")))
}

pub(super) fn header(block: &Block) -> Place {
    let start = place(&block.ident);
    Place { start: start.start, end: block.labels.last().map_or(start, place).end }
}

impl Evaluator<'_, '_> {
    pub(super) fn entries<'b>(&mut self, body: impl Iterator<Item = &'b Structure>, form: Form) -> Vec<Entry> {
        let mut entries = Vec::new();
        for structure in body {
            match structure {
                _ if self.budget.is_spent() => break,
                Structure::Attribute(attribute) => {
                    let is_block = form == Form::Free && attribute.value.is_object();
                    let (key, node) = (name(&attribute.key, &attribute.key), self.node(&attribute.value));
                    entries.extend(self.counted(Entry { key, labels: is_block.then(Vec::new), node }));
                }
                Structure::Block(block) if block.ident.as_str() == "dynamic" => {
                    let blocks = self.dynamic(block, form);
                    entries.extend(self.settle(blocks).unwrap_or_else(|| {
                        let invalid = Node { place: header(block), value: Value::Invalid };
                        block.labels.iter().take(1).map(|kind| Entry::new(kind.as_str(), invalid.clone())).collect()
                    }));
                }
                Structure::Block(block) => {
                    let labels = block.labels.iter().map(|label| name(label.as_str(), label)).collect();
                    entries.extend(self.block(name(&block.ident, &block.ident), labels, block, form));
                }
            }
        }
        entries
    }

    fn counted(&mut self, entry: Entry) -> Option<Entry> {
        let names = entry.labels.iter().flatten().chain([&entry.key]);
        let spent = self.budget.spend(names.map(|name| 8 * STEP + name.text.len()).sum()).at(entry.key.place);
        self.settle(spent).map(|()| entry)
    }

    fn block(&mut self, key: Name, labels: Vec<Name>, content: &Block, form: Form) -> Option<Entry> {
        let place = header(content);
        let form = if matches!(key.text.as_str(), "config" | "policy") { Form::Free } else { form };
        let value = if labels.len() > MAX_LABELS {
            self.report.error(place, "a block may have four labels at most");
            Value::Invalid
        } else {
            Value::Object(self.entries(content.body.iter(), form))
        };
        let mut entry = self.counted(Entry { key, labels: Some(labels), node: Node { place, value } })?;
        entry.labels.iter_mut().for_each(|labels| labels.truncate(MAX_LABELS));
        Some(entry)
    }

    fn dynamic(&mut self, block: &Block, form: Form) -> Outcome<Vec<Entry>> {
        let here = header(block);
        let example = "write: dynamic \"port\" { for_each = ..., labels = [...], content { ... } }, a key to a line";
        let [kind] = &block.labels[..] else { return Err(advised(here, "`dynamic` takes one label", example)) };
        expect_only(&block.body, &["for_each", "iterator", "labels"], &["content"])?;
        let [content] = block.body.blocks().collect::<Vec<_>>()[..] else {
            return Err(advised(here, "`dynamic` needs one `content` block", example));
        };
        let iterator = match attribute(block, "iterator") {
            None => kind.as_str(),
            Some(Expression::Variable(word)) => word.as_str(),
            Some(other) => return Err(mistake(extent(other), "`iterator` must be one word without quotes")),
        };
        let mut entries = Vec::new();
        for (key, value) in self.pairs(required(block, "for_each")?)? {
            self.budget.spend(STEP + iterator.len()).at(here)?;
            let element = Data::object([("key".to_owned(), key), ("value".to_owned(), value)]);
            entries.extend(self.with([(iterator.to_owned(), element)], |this| {
                let labels = attribute(block, "labels").map_or(Ok(Vec::new()), |labels| this.labels(labels))?;
                Outcome::Ok(this.block(name(kind.as_str(), kind), labels, content, form))
            })?);
        }
        Ok(entries)
    }

    fn labels(&mut self, labels: &Expression) -> Outcome<Vec<Name>> {
        let (data, place) = (self.evaluate(labels)?, extent(labels));
        self.budget.spend(data.weight()).at(place)?;
        let label = |item: &Data| Ok(Name { place, text: item.text()?.to_string() });
        data.items().and_then(|items| items.iter().map(label).collect()).at(place)
    }

    /// The parts of a list or an object that is written out keep their own places, and have their own errors.
    fn node(&mut self, expression: &Expression) -> Node {
        let place = extent(expression);
        let value = self.budget.spend(STEP).at(place).and_then(|()| match expression {
            Expression::Array(items) => Ok(Value::List(items.iter().map(|item| self.node(item)).collect())),
            Expression::Object(object) => Ok(self.members(object)),
            _ => {
                let data = self.evaluate(expression)?;
                self.budget.spend(data.weight() * 2).at(place).map(|()| data.to_node(place).value)
            }
        });
        Node { place, value: self.settle(value).unwrap_or(Value::Invalid) }
    }

    /// Of two members with one key, the later counts.
    fn members(&mut self, object: &Object) -> Value {
        let mut entries = Vec::new();
        for (key, value) in object {
            let (key, node) = (self.key(key), self.node(value.expr()));
            entries.extend(self.settle(key).map(|key| Entry { key, labels: None, node }));
        }
        let mut seen = BTreeSet::new();
        entries.reverse();
        entries.retain(|entry| seen.insert(entry.key.text.clone()));
        entries.reverse();
        Value::Object(entries)
    }
}
