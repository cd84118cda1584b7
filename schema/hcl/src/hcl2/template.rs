//! Quoted strings and heredocs that hold `${...}` or `%{...}`.

use hcl_edit::template::{Directive, Element, IfDirective, Interpolation, Strip, Template};

use super::{
    Evaluator,
    expression::{extent, root},
    place,
};
use crate::{Node, Value, syntax};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Quoting {
    Quotes,
    Heredoc,
}

/// Whether a `~` asks to strip the space at the start, and at the end, of a run of elements.
type Trim = (bool, bool);

/// What an element's `~` marks ask of its neighbours before and after.
fn reach(element: &Element) -> Trim {
    let outer = |first: Strip, last: Strip| (first.strip_start(), last.strip_end());
    match element {
        Element::Literal(_) => (false, false),
        Element::Interpolation(inner) => outer(inner.strip, inner.strip),
        Element::Directive(directive) => match &**directive {
            Directive::If(choice) => outer(choice.if_expr.strip, choice.endif_expr.strip),
            Directive::For(repeat) => outer(repeat.for_expr.strip, repeat.endfor_expr.strip),
        },
    }
}

/// In a heredoc a `~` reaches only as far as the neighbouring line.
fn strip(mut text: &str, (start, end): Trim, quoting: Quoting) -> &str {
    let ends_piece = |letter| quoting == Quoting::Heredoc && letter == '\n';
    if let (true, Some(first)) = (start, text.split_inclusive(ends_piece).next()) {
        text = &text[first.len() - first.trim_start().len()..];
    }
    if let (true, Some(last)) = (end, text.split_inclusive(ends_piece).next_back()) {
        text = &text[..text.len() - last.len() + last.trim_end().len()];
    }
    text
}

impl Evaluator<'_, '_> {
    pub(super) fn template(&mut self, template: &Template, quoting: Quoting) -> Value {
        // A string that is nothing but one interpolation keeps the type of its value.
        if let Some(Element::Interpolation(only)) = template.as_single_element() {
            return self.interpolation(only).value;
        }
        self.render(template, (false, false), quoting).map_or(Value::Invalid, Value::String)
    }

    fn interpolation(&mut self, interpolation: &Interpolation) -> Node {
        let expression = &interpolation.expr;
        if root(expression).is_none() {
            return self.expression(expression);
        }
        let written = (interpolation.strip == Strip::None).then(|| place(interpolation));
        Node { place: extent(expression), value: self.reference(expression, written) }
    }

    /// `None` after an error.
    fn render(&mut self, template: &Template, trim: Trim, quoting: Quoting) -> Option<String> {
        let mut parts = Vec::new();
        for (at, element) in template.iter().enumerate() {
            parts.push(match element {
                Element::Literal(text)
                    if quoting == Quoting::Quotes && self.source.slice(place(text)).contains('\n') =>
                {
                    self.fail(place(text), syntax::UNCLOSED_STRING);
                    None
                }
                Element::Literal(text) => {
                    let start =
                        at.checked_sub(1).and_then(|at| template.get(at)).map_or(trim.0, |before| reach(before).1);
                    let end = template.get(at + 1).map_or(trim.1, |after| reach(after).0);
                    Some(strip(text, (start, end), quoting).to_owned())
                }
                Element::Interpolation(interpolation) => {
                    let node = self.interpolation(interpolation);
                    self.text(&node)
                }
                Element::Directive(directive) => match &**directive {
                    Directive::If(choice) => self.choose(choice, quoting),
                    Directive::For(repeat) => {
                        self.unsupported(place(repeat), "the `for` directive");
                        None
                    }
                },
            });
        }
        parts.into_iter().collect()
    }

    fn choose(&mut self, choice: &IfDirective, quoting: Quoting) -> Option<String> {
        let IfDirective { if_expr: then, else_expr: otherwise, endif_expr: end, .. } = choice;
        let (template, opening, closing) = match (self.condition(&then.cond_expr)?, otherwise) {
            (true, _) => (&then.template, then.strip, otherwise.as_ref().map_or(end.strip, |next| next.strip)),
            (false, Some(otherwise)) => (&otherwise.template, otherwise.strip, end.strip),
            (false, None) => return Some(String::new()),
        };
        self.render(template, (opening.strip_end(), closing.strip_start()), quoting)
    }
}
