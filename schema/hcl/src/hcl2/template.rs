//! Quoted strings and heredocs that hold `${...}` or `%{...}`.

use hcl_edit::{
    expr::Expression,
    template::{Directive, Element, ForDirective, IfDirective, Interpolation, Strip, Template},
};

use super::{At, Evaluator, Outcome, budget::STEP, data::Data, expression::extent, heredoc, mistake, place};
use crate::{Place, syntax};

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

/// What a `for` asks of its body.
pub(super) fn body_trim(repeat: &ForDirective) -> Trim {
    (repeat.for_expr.strip.strip_end(), repeat.endfor_expr.strip.strip_start())
}

impl Evaluator<'_, '_> {
    pub(super) fn template(&mut self, template: &Template, quoting: Quoting) -> Outcome {
        // A string that is nothing but one interpolation keeps the type of its value.
        if let Some(Element::Interpolation(only)) = template.as_single_element() {
            return self.interpolation(only);
        }
        let mut out = String::new();
        self.render(template, (false, false), quoting, &mut out)?;
        Ok(out.into())
    }

    pub(super) fn heredoc(&mut self, template: &Template, here: Place) -> Outcome {
        let written = self.source.slice(here);
        self.budget.spend(written.len()).at(here)?;
        self.template(&heredoc::prepare(self.source, template, written.starts_with("<<-")), Quoting::Heredoc)
    }

    fn interpolation(&mut self, interpolation: &Interpolation) -> Outcome<Data> {
        match &interpolation.expr {
            reference @ (Expression::Variable(_) | Expression::Traversal(_)) => {
                self.traverse(reference, (interpolation.strip == Strip::None).then(|| place(interpolation)))
            }
            other => self.evaluate(other),
        }
    }

    fn render(&mut self, template: &Template, trim: Trim, quoting: Quoting, out: &mut String) -> Outcome<()> {
        for (at, element) in template.iter().enumerate() {
            match element {
                Element::Literal(text) => {
                    self.budget.spend(STEP + text.len()).at(place(text))?;
                    let (start, end) = match quoting {
                        Quoting::Heredoc => (false, false),
                        Quoting::Quotes if self.source.slice(place(text)).contains('\n') => {
                            return Err(mistake(place(text), syntax::unclosed(self.source.slice(place(text)))));
                        }
                        Quoting::Quotes => trim_at(template, at, trim),
                    };
                    let text = if start { text.trim_start() } else { text.as_str() };
                    out.push_str(if end { text.trim_end() } else { text });
                }
                Element::Interpolation(interpolation) => {
                    let here = extent(&interpolation.expr);
                    let text = self.interpolation(interpolation)?.text().at(here)?;
                    self.budget.spend(STEP + text.len()).at(here)?;
                    out.push_str(&text);
                }
                Element::Directive(directive) => match &**directive {
                    Directive::If(choice) => self.choose(choice, quoting, out)?,
                    Directive::For(repeat) => self.repeat(repeat, quoting, out)?,
                },
            }
        }
        Ok(())
    }

    fn choose(&mut self, choice: &IfDirective, quoting: Quoting, out: &mut String) -> Outcome<()> {
        let (then, otherwise) = branch_trims(choice);
        match (self.condition(&choice.if_expr.cond_expr)?, &choice.else_expr) {
            (true, _) => self.render(&choice.if_expr.template, then, quoting, out),
            (false, Some(branch)) => self.render(&branch.template, otherwise, quoting, out),
            (false, None) => Ok(()),
        }
    }

    fn repeat(&mut self, repeat: &ForDirective, quoting: Quoting, out: &mut String) -> Outcome<()> {
        let each = &repeat.for_expr;
        let names = (each.key_var.as_ref().map(|key| key.as_str()), each.value_var.as_str());
        self.for_each(names, &each.collection_expr, |this| this.render(&each.template, body_trim(repeat), quoting, out))
    }
}
