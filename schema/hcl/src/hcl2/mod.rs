//! HCL2: parsed by `hcl-edit`, evaluated here.

mod expression;
mod heredoc;
mod mistakes;
mod operators;
mod template;

use hcl_edit::{
    Span,
    structure::{Block, Body, Structure},
};

use crate::{Entry, Name, Node, Place, Report, Source, Value};

pub fn read_hcl2(source: &Source, report: &mut Report<'_>) -> Option<Node> {
    let body = hcl_edit::parser::parse_body(source.text()).map_err(|error| mistakes::explain(source, &error, report));
    let (body, mut evaluator) = (body.ok()?, Evaluator { source, report, last_reference: None });
    let mut entries = Vec::new();
    for structure in &body {
        match structure {
            Structure::Block(block) if matches!(block.ident.as_str(), "variable" | "variables" | "locals") => {
                evaluator.unsupported(place(&block.ident), &format!("the `{}` block", block.ident.as_str()));
            }
            _ => entries.push(evaluator.structure(structure)),
        }
    }
    Some(Node { place: Place::default(), value: Value::Object(entries) })
}

struct Evaluator<'a, 'source> {
    source: &'a Source,
    report: &'a mut Report<'source>,
    /// The latest run-time reference, by which an operator knows that its operand held one.
    last_reference: Option<Place>,
}

fn place(item: &impl Span) -> Place {
    item.span().unwrap_or_default().into()
}

fn name(text: &str, item: &impl Span) -> Name {
    Name { place: place(item), text: text.to_owned() }
}

impl Evaluator<'_, '_> {
    fn fail(&mut self, place: Place, message: impl Into<String>) -> Value {
        self.report.error(place, message);
        Value::Invalid
    }

    fn unsupported(&mut self, place: Place, what: &str) -> Value {
        self.fail(place, format!("{what} is not supported in this version"))
    }

    fn body(&mut self, body: &Body) -> Value {
        Value::Object(body.iter().map(|structure| self.structure(structure)).collect())
    }

    fn structure(&mut self, structure: &Structure) -> Entry {
        match structure {
            Structure::Attribute(attribute) => {
                let key = name(attribute.key.as_str(), &attribute.key);
                Entry { key, labels: None, node: self.expression(&attribute.value) }
            }
            Structure::Block(block) => self.block(block),
        }
    }

    fn block(&mut self, block: &Block) -> Entry {
        let key = name(block.ident.as_str(), &block.ident);
        let labels: Vec<_> = block.labels.iter().map(|label| name(label.as_str(), label)).collect();
        let place = Place { start: key.place.start, end: labels.last().unwrap_or(&key).place.end };
        if let ("dynamic", [generated]) = (key.text.as_str(), labels.as_slice()) {
            return Entry::new(&generated.text, Node { place, value: self.unsupported(place, "the `dynamic` block") });
        }
        // Labels nest in JSON, so they count towards depth.
        let value = if labels.len() > 4 {
            self.fail(place, "a block may have four labels at most")
        } else {
            self.body(&block.body)
        };
        Entry { key, labels: Some(labels.into_iter().take(4).collect()), node: Node { place, value } }
    }
}
