//! Expressions. Names are resolved in `reference`, and calls in `evaluate`.

use hcl_edit::{
    Span,
    expr::{Expression, Object, ObjectKey, Traversal, TraversalOperator},
};
use serde_json::Number;

use super::{Evaluator, heredoc, name, operators, place, template::Quoting};
use crate::{Entry, Name, Node, Place, Value, quote, syntax};

/// The parser gives no span to an operation inside a chain of them.
pub(super) fn extent(expression: &Expression) -> Place {
    match (expression.span(), expression) {
        (None, Expression::BinaryOp(operation)) => {
            Place { start: extent(&operation.lhs_expr).start, end: extent(&operation.rhs_expr).end }
        }
        _ => place(expression),
    }
}

/// The name at the root of a reference such as `attr.kernel.name`.
pub(super) fn root(expression: &Expression) -> Option<&str> {
    match expression {
        Expression::Variable(name) => Some(name.as_str()),
        Expression::Traversal(traversal) => root(&traversal.expr),
        _ => None,
    }
}

impl Evaluator<'_, '_> {
    pub(super) fn expression(&mut self, expression: &Expression) -> Node {
        let place = extent(expression);
        let value = if root(expression).is_some() {
            self.reference(expression, None)
        } else {
            self.evaluate(expression, place)
        };
        Node { place, value }
    }

    fn evaluate(&mut self, expression: &Expression, here: Place) -> Value {
        match expression {
            Expression::Null(_) => Value::Null,
            Expression::Bool(flag) => Value::Bool(*flag.value()),
            Expression::Number(_) => self.number(here),
            Expression::String(_) if self.source.slice(here).contains('\n') => self.fail(here, syntax::UNCLOSED_STRING),
            Expression::String(text) => Value::String(text.value().clone()),
            Expression::Array(items) => Value::List(items.iter().map(|item| self.expression(item)).collect()),
            Expression::Object(object) => self.object(object),
            Expression::StringTemplate(template) => self.template(template, Quoting::Quotes),
            Expression::HeredocTemplate(heredoc) => {
                let flush = self.source.slice(here).starts_with("<<-");
                self.template(&heredoc::prepare(self.source, &heredoc.template, flush), Quoting::Heredoc)
            }
            Expression::Parenthesis(inner) => self.expression(inner.inner()).value,
            Expression::Variable(_) => self.reference(expression, None),
            Expression::Traversal(traversal) => self.traverse(traversal),
            Expression::Conditional(choice) => match self.condition(&choice.cond_expr) {
                Some(true) => self.expression(&choice.true_expr).value,
                Some(false) => self.expression(&choice.false_expr).value,
                None => Value::Invalid,
            },
            Expression::UnaryOp(operation) => {
                let result = operators::unary(*operation.operator.value(), &self.operand(&operation.expr).value);
                result.unwrap_or_else(|problem| self.fail(here, problem))
            }
            Expression::BinaryOp(operation) => {
                let (left, right) = (self.operand(&operation.lhs_expr), self.operand(&operation.rhs_expr));
                let result = operators::binary(&left, *operation.operator.value(), &right);
                result.unwrap_or_else(|problem| self.fail(here, problem))
            }
            Expression::FuncCall(call) => {
                self.unsupported(here, &format!("the function `{}`", call.name.name.as_str()))
            }
            Expression::ForExpr(_) => self.unsupported(here, "the `for` expression"),
        }
    }

    /// Read from the source, since the parser's own value wraps around for large negative numbers.
    fn number(&mut self, here: Place) -> Value {
        let written = self.source.slice(here).replace([' ', '\t'], "");
        let digits = |text: &str| {
            let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
            mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
        };
        let value = operators::parse_number(&written).map(Value::Number);
        value.filter(|value| value.to_text().is_some_and(|kept| digits(&kept) == digits(&written))).unwrap_or_else(
            || {
                self.report
                    .error(here, "this number cannot be held exactly")
                    .help("put it in quotes to keep its digits");
                Value::Invalid
            },
        )
    }

    /// What an operator or a condition works on.
    fn operand(&mut self, expression: &Expression) -> Node {
        let earlier = self.last_reference.take();
        let node = self.expression(expression);
        if let Some(reference) = std::mem::replace(&mut self.last_reference, earlier) {
            let name = quote(self.source.slice(reference));
            let problem =
                format!("{name} is known only at run time, so this tests the reference's text, not its value");
            self.report.warning(reference, problem).help("decide in the task's command, or with a constraint");
        }
        node
    }

    /// A name that the file does not define is left for the node to fill in, as `written` between `${` and `}`.
    pub(super) fn reference(&mut self, expression: &Expression, written: Option<Place>) -> Value {
        let here = extent(expression);
        let text = self.source.slice(here);
        if let Some("var" | "local") = root(expression) {
            return self.unsupported(here, &format!("the variable reference {}", quote(text)));
        }
        for step in expression.as_traversal().iter().flat_map(|traversal| &traversal.operators) {
            match step.value() {
                TraversalOperator::GetAttr(_)
                | TraversalOperator::LegacyIndex(_)
                | TraversalOperator::Index(Expression::String(_) | Expression::Number(_)) => {}
                _ => return self.fail(here, "a value that is known only at run time takes only literal indexes"),
            }
        }
        self.last_reference = Some(here);
        Value::String(written.map_or_else(|| format!("${{{text}}}"), |written| self.source.slice(written).to_owned()))
    }

    pub(super) fn condition(&mut self, expression: &Expression) -> Option<bool> {
        let Node { place, value } = self.operand(expression);
        if value != Value::Invalid && value.to_bool().is_none() {
            self.fail(place, format!("a condition must be true or false, not {}", value.describe()));
        }
        value.to_bool()
    }

    /// `None` after an error.
    pub(super) fn text(&mut self, node: &Node) -> Option<String> {
        let text = node.value.to_text();
        if text.is_none() && node.value != Value::Invalid {
            self.fail(node.place, format!("expected text, not {}", node.value.describe()));
        }
        text
    }

    fn object(&mut self, object: &Object) -> Value {
        let mut entries = Vec::new();
        for (key, value) in object {
            let key = match key {
                ObjectKey::Ident(ident) => Some(name(ident.as_str(), ident)),
                ObjectKey::Expression(Expression::Traversal(dotted)) => {
                    self.fail(place(&**dotted), "a key with dots needs quotes");
                    None
                }
                ObjectKey::Expression(key) => {
                    let key = self.expression(key);
                    self.text(&key).map(|text| Name { place: key.place, text })
                }
            };
            let node = self.expression(value.expr());
            entries.extend(key.map(|key| Entry { key, labels: None, node }));
        }
        Value::Object(entries)
    }

    fn traverse(&mut self, traversal: &Traversal) -> Value {
        let mut value = self.expression(&traversal.expr).value;
        for step in &traversal.operators {
            let key = match step.value() {
                TraversalOperator::GetAttr(name) => Value::String(name.as_str().to_owned()),
                TraversalOperator::LegacyIndex(index) => Value::Number(Number::from(*index.value())),
                TraversalOperator::Index(index) => self.expression(index).value,
                TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_) => {
                    self.unsupported(place(traversal), "the `*` splat")
                }
            };
            if value == Value::Invalid || key == Value::Invalid {
                return Value::Invalid;
            }
            let missing = format!("{} has no element {}", value.describe(), key.describe());
            let element = match value {
                Value::List(items) => key.to_integer().and_then(|at| items.into_iter().nth(at.try_into().ok()?)),
                Value::Object(entries) => key
                    .to_text()
                    .and_then(|key| entries.into_iter().rfind(|entry| entry.key.text == key))
                    .map(|entry| entry.node),
                _ => None,
            };
            value = element.map_or_else(|| self.fail(place(traversal), missing), |node| node.value);
        }
        value
    }
}
