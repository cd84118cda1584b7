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
    /// Its `~` marks have been applied already.
    Heredoc,
}

/// Whether a `~` asks to strip the space at the start, and at the end, of a run of elements.
pub(super) type Trim = (bool, bool);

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

/// What the neighbours of an element ask of it. `outer` is what is asked of the whole template.
pub(super) fn trim_at(template: &Template, at: usize, outer: Trim) -> Trim {
    let start = at.checked_sub(1).and_then(|at| template.get(at)).map_or(outer.0, |before| reach(before).1);
    (start, template.get(at + 1).map_or(outer.1, |after| reach(after).0))
}

/// What an `if` asks of its first branch, and of its `else`.
pub(super) fn branch_trims(choice: &IfDirective) -> (Trim, Trim) {
    let end = choice.endif_expr.strip;
    let middle = choice.else_expr.as_ref().map_or(end, |otherwise| otherwise.strip);
    ((choice.if_expr.strip.strip_end(), middle.strip_start()), (middle.strip_end(), end.strip_start()))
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
                Element::Literal(text) if quoting == Quoting::Heredoc => Some(text.value().clone()),
                Element::Literal(text) if self.source.slice(place(text)).contains('\n') => {
                    self.fail(place(text), syntax::UNCLOSED_STRING);
                    None
                }
                Element::Literal(text) => {
                    let (start, end) = trim_at(template, at, trim);
                    let text = if start { text.trim_start() } else { text.as_str() };
                    Some(if end { text.trim_end() } else { text }.to_owned())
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
        let (then, otherwise) = branch_trims(choice);
        match (self.condition(&choice.if_expr.cond_expr)?, &choice.else_expr) {
            (true, _) => self.render(&choice.if_expr.template, then, quoting),
            (false, Some(branch)) => self.render(&branch.template, otherwise, quoting),
            (false, None) => Some(String::new()),
        }
    }
}
