//! Expressions, other than references, templates and calls.

use std::collections::BTreeMap;

use hcl_edit::{
    Span,
    expr::{BinaryOp, Conditional, Expression, ForExpr, Object, ObjectKey},
};

use super::{
    At, Evaluator, Halt, Outcome, advised,
    budget::{self, STEP},
    data::Data,
    mistake, name, number, operators, place,
    template::Quoting,
    types::Type,
};
use crate::{Name, Place, quote, syntax};

/// The parser gives no span to an operation inside a chain of them.
pub(super) fn extent(expression: &Expression) -> Place {
    match (expression.span(), expression) {
        (None, Expression::BinaryOp(operation)) => {
            Place { start: extent(&operation.lhs_expr).start, end: extent(&operation.rhs_expr).end }
        }
        _ => place(expression),
    }
}

impl Evaluator<'_, '_> {
    pub(super) fn evaluate(&mut self, expression: &Expression) -> Outcome {
        let here = extent(expression);
        self.budget.spend(STEP).at(here)?;
        let data = match expression {
            Expression::Null(_) => Ok(Data::Null),
            Expression::Bool(flag) => Ok(Data::Bool(*flag.value())),
            Expression::Number(_) => self.number(here),
            Expression::String(text) => self.string(text.value(), here),
            Expression::Array(items) => self.all(items.iter()).map(Data::tuple),
            Expression::Object(object) => self.object(object),
            Expression::StringTemplate(template) => self.template(template, Quoting::Quotes),
            Expression::HeredocTemplate(heredoc) => self.heredoc(&heredoc.template, here),
            Expression::Parenthesis(inner) => self.evaluate(inner.inner()),
            Expression::Variable(_) | Expression::Traversal(_) => self.traverse(expression, None),
            Expression::Conditional(choice) => self.conditional(choice, here),
            Expression::UnaryOp(operation) => self
                .operand(&operation.expr)
                .and_then(|operand| operators::unary(*operation.operator.value(), &operand).at(here)),
            Expression::BinaryOp(operation) => self.binary(operation, here),
            Expression::FuncCall(call) => self.call(call, here),
            Expression::ForExpr(each) => self.comprehension(each),
        };
        budget::bounded(data?).at(here)
    }

    pub(super) fn all<'e>(&mut self, expressions: impl Iterator<Item = &'e Expression>) -> Outcome<Vec<Data>> {
        let mut all = Vec::new();
        for expression in expressions {
            all.push(self.evaluate(expression)?);
        }
        Ok(all)
    }

    /// The inner error is a mistake in the expression, which the caller may overlook. A spent budget is none.
    pub(super) fn attempt(&mut self, expression: &Expression) -> Outcome<Result<Data, String>> {
        match self.evaluate(expression) {
            Ok(data) => Ok(Ok(data)),
            Err(Halt::Mistake(mistake)) if !self.budget.is_spent() => Ok(Err(mistake.message)),
            Err(halt) => Err(halt),
        }
    }

    fn string(&self, text: &str, here: Place) -> Outcome {
        if self.source.slice(here).contains('\n') {
            return Err(mistake(here, syntax::unclosed(self.source.slice(here))));
        }
        self.budget.spend(text.len()).at(here).map(|()| text.into())
    }

    /// Read from the source, since the parser's own value wraps around for large negative numbers.
    fn number(&self, here: Place) -> Outcome {
        self.budget.spend(here.end - here.start).at(here)?;
        let written = self.source.slice(here).replace([' ', '\t'], "");
        let digits = |text: &str| {
            let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
            mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
        };
        let exact = number::parse(&written).filter(|kept| digits(&number::text(kept)) == digits(&written));
        let inexact = || advised(here, "this number cannot be held exactly", "put it in quotes to keep its digits");
        exact.map(Data::Number).ok_or_else(inexact)
    }

    /// What an operator or a condition works on.
    fn operand(&mut self, expression: &Expression) -> Outcome {
        let earlier = self.last_reference.take();
        let data = self.evaluate(expression);
        if let Some(reference) = std::mem::replace(&mut self.last_reference, earlier) {
            self.warn_of_test(reference);
        }
        data
    }

    fn warn_of_test(&mut self, reference: Place) {
        let name = quote(self.source.slice(reference));
        let problem = format!("{name} is known only at run time, so this tests the reference's text, not its value");
        self.report.warning(reference, problem).help("decide in the task's command, or with a constraint");
    }

    fn binary(&mut self, operation: &BinaryOp, here: Place) -> Outcome {
        let (left, right) = (self.operand(&operation.lhs_expr)?, self.operand(&operation.rhs_expr)?);
        let read = self.budget.read(&left).and_then(|()| self.budget.read(&right));
        read.and_then(|()| operators::binary(&left, *operation.operator.value(), &right)).at(here)
    }

    pub(super) fn condition(&mut self, expression: &Expression) -> Outcome<bool> {
        let data = self.operand(expression)?;
        let wrong = |_| format!("a condition must be true or false, not {}", data.describe());
        data.flag().map_err(wrong).at(extent(expression))
    }

    /// The branch not taken has a say in the type of the result, but its errors do not count.
    fn conditional(&mut self, choice: &Conditional, here: Place) -> Outcome {
        let (yes, no) = (&choice.true_expr, &choice.false_expr);
        let (taken, other) = if self.condition(&choice.cond_expr)? { (yes, no) } else { (no, yes) };
        let (taken, reference) = (self.evaluate(taken)?, self.last_reference);
        let other = self.attempt(other)?.unwrap_or(Data::Null);
        self.last_reference = reference;
        self.budget.spend(taken.weight()).and_then(|()| self.budget.read(&other)).at(here)?;
        Ok(Type::common([&taken, &other]).and_then(|common| common.convert(&taken)).unwrap_or(taken))
    }

    pub(super) fn text(&mut self, expression: &Expression) -> Outcome<Name> {
        let place = extent(expression);
        let text = self.evaluate(expression)?.text().at(place)?;
        self.budget.spend(text.len()).at(place)?;
        Ok(Name { place, text: text.to_string() })
    }

    pub(super) fn key(&mut self, key: &ObjectKey) -> Outcome<Name> {
        match key {
            ObjectKey::Ident(ident) => self.budget.spend(ident.len()).at(place(ident)).map(|()| name(ident, ident)),
            ObjectKey::Expression(Expression::Traversal(dotted)) => {
                Err(advised(place(&**dotted), "a key with dots needs quotes", "or parentheses, if it is a reference"))
            }
            ObjectKey::Expression(Expression::Null(word)) => Ok(name("null", word)),
            ObjectKey::Expression(key) => self.text(key),
        }
    }

    fn object(&mut self, object: &Object) -> Outcome {
        let mut members = Vec::new();
        for (key, value) in object {
            members.push((self.key(key)?.text, self.evaluate(value.expr())?));
        }
        Ok(Data::object(members))
    }

    pub(super) fn pairs(&mut self, collection: &Expression) -> Outcome<Vec<(Data, Data)>> {
        let (data, here) = (self.evaluate(collection)?, extent(collection));
        let pairs = data.pairs().at(here)?;
        self.budget.spend(pairs.iter().map(|(key, _)| key.weight()).sum()).at(here)?;
        Ok(pairs)
    }

    /// Runs `step` for each element of `collection`, with its key and value under the given names.
    pub(super) fn for_each(
        &mut self,
        (key_name, value_name): (Option<&str>, &str),
        collection: &Expression,
        mut step: impl FnMut(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
        for (key, value) in self.pairs(collection)? {
            self.budget.spend(key_name.map_or(0, str::len) + value_name.len()).at(extent(collection))?;
            let names = key_name.map(|name| (name.to_owned(), key)).into_iter();
            self.with(names.chain([(value_name.to_owned(), value)]), &mut step)?;
        }
        Ok(())
    }

    fn comprehension(&mut self, each: &ForExpr) -> Outcome {
        let (mut items, mut groups) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let names = (each.intro.key_var.as_ref().map(|key| key.as_str()), each.intro.value_var.as_str());
        self.for_each(names, &each.intro.collection_expr, |this| {
            if !each.cond.as_ref().map_or(Ok(true), |filter| this.condition(&filter.expr))? {
                return Ok(());
            }
            let Some(key) = &each.key_expr else { return this.evaluate(&each.value_expr).map(|item| items.push(item)) };
            let key = this.text(key)?;
            if !each.grouping && groups.contains_key(&key.text) {
                let problem = format!("two elements give the key {}", quote(&key.text));
                return Err(advised(key.place, problem, "write `...` after the value to gather them in a list"));
            }
            groups.entry(key.text).or_default().push(this.evaluate(&each.value_expr)?);
            Ok(())
        })?;
        let gather = |mut group: Vec<_>| if each.grouping { Data::tuple(group) } else { group.swap_remove(0) };
        Ok(match each.key_expr {
            Some(_) => Data::object(groups.into_iter().map(|(key, group)| (key, gather(group)))),
            None => Data::tuple(items),
        })
    }
}
