//! The syntax of a filter. `not` binds tighter than `and`, and `and` than `or`.

use std::str::FromStr;

use drayman_hcl::quote;

use super::{Filter, Selector, Test};

const MOST_BYTES: usize = 4096;
const DEEPEST: usize = 32;
const MOST_PATTERN_BYTES: usize = 64 * 1024;

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MOST_BYTES {
            return Err(format!("it has {} bytes, and the limit is {MOST_BYTES}", text.len()));
        }
        let mut parser = Parser { rest: text, depth: 0 };
        let filter = parser.any_of()?;
        if parser.rest.trim_start().is_empty() { Ok(filter) } else { Err(parser.expected("`and`, `or` or the end")) }
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

/// Only what follows tells a selector from a value.
enum Operand {
    Quoted(String),
    Bare(Selector),
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || "_-/".contains(letter)
}

impl Parser<'_> {
    fn expected(&self, what: &str) -> String {
        match self.rest.trim_start() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} at {}", quote(rest)),
        }
    }

    /// A keyword or a sign.
    fn take(&mut self, token: &str) -> bool {
        let after = self.rest.trim_start().strip_prefix(token);
        let after = after.filter(|after| !(token.ends_with(is_in_word) && after.starts_with(is_in_word)));
        after.inspect(|after| self.rest = after).is_some()
    }

    fn require(&mut self, token: &str) -> Result<(), String> {
        if self.take(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn joined(&mut self, by: &str, part: fn(&mut Self) -> Result<Filter, String>) -> Result<Vec<Filter>, String> {
        let mut parts = vec![part(self)?];
        while self.take(by) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn any_of(&mut self) -> Result<Filter, String> {
        self.joined("or", |this| this.joined("and", Self::term).map(Filter::AllOf)).map(Filter::AnyOf)
    }

    fn term(&mut self) -> Result<Filter, String> {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(format!("it is nested more than {DEEPEST} levels deep"));
        }
        let term = if self.take("not") {
            Filter::Not(self.term()?.into())
        } else if self.take("(") {
            self.any_of().and_then(|inner| self.require(")").map(|()| inner))?
        } else if self.take("any") {
            self.each(false)?
        } else if self.take("all") {
            self.each(true)?
        } else {
            self.test()?
        };
        self.depth -= 1;
        Ok(term)
    }

    fn each(&mut self, all: bool) -> Result<Filter, String> {
        let of = self.operand()?.into_selector()?;
        self.require("as")?;
        let names = (self.word()?, self.take(",").then(|| self.word()).transpose()?);
        self.require("{")?;
        let body = self.any_of()?.into();
        self.require("}").map(|()| Filter::Each { all, of, names, body })
    }

    fn test(&mut self) -> Result<Filter, String> {
        let left = self.operand()?;
        let is_state = self.take("is");
        let is_unequal = !is_state && self.take("!=");
        let is_negated = is_unequal || self.take("not");
        let (subject, test) = if is_state && self.take("empty") {
            (left, Test::IsEmpty)
        } else if is_state {
            self.require("nil").map_err(|_| self.expected("`empty` or `nil`"))?;
            (left, Test::IsNil)
        } else if is_unequal || (!is_negated && self.take("==")) {
            (left, Test::Equals(self.operand()?.into_value()))
        } else if self.take("contains") {
            (left, Test::Contains(self.operand()?.into_value()))
        } else if self.take("in") {
            (self.operand()?, Test::Contains(left.into_value()))
        } else if self.take("matches") {
            let pattern = self.operand()?.into_value();
            let built = regex_lite::RegexBuilder::new(&pattern).size_limit(MOST_PATTERN_BYTES).build();
            let built = built.map_err(|error| format!("{} is no regular expression: {error}", quote(&pattern)))?;
            // A count such as `{100}` makes a long program of a short pattern.
            (left, Test::Matches(built, if pattern.contains('{') { pattern.len().max(1024) } else { pattern.len() }))
        } else {
            return Err(self.expected("`==`, `!=`, `is`, `in`, `contains` or `matches`"));
        };
        let test = Filter::Test(subject.into_selector()?, test);
        Ok(if is_negated { Filter::Not(test.into()) } else { test })
    }

    fn operand(&mut self) -> Result<Operand, String> {
        if let Some(text) = self.quoted()? {
            return Ok(Operand::Quoted(text));
        }
        let mut path = vec![self.word()?];
        loop {
            if self.take(".") {
                path.push(self.word()?);
            } else if self.take("[") {
                path.push(self.quoted()?.map_or_else(|| self.word(), Ok)?);
                self.require("]")?;
            } else {
                return Ok(Operand::Bare(path));
            }
        }
    }

    fn word(&mut self) -> Result<String, String> {
        let rest = self.rest.trim_start();
        let (word, after) = rest.split_at(rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()));
        if word.is_empty() {
            return Err(self.expected("a name or a value"));
        }
        self.rest = after;
        Ok(word.to_owned())
    }

    /// In backquotes, or in double quotes with escapes.
    fn quoted(&mut self) -> Result<Option<String>, String> {
        let rest = self.rest.trim_start();
        if let Some(raw) = rest.strip_prefix('`') {
            let (text, after) = raw.split_once('`').ok_or("a backquote is not closed")?;
            self.rest = after;
            return Ok(Some(text.to_owned()));
        }
        if !rest.starts_with('"') {
            return Ok(None);
        }
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let text = strings.next().transpose().map_err(|_| self.expected("a closed string with valid escapes"))?;
        self.rest = &rest[strings.byte_offset()..];
        Ok(text)
    }
}

impl Operand {
    fn into_value(self) -> String {
        match self {
            Self::Quoted(text) => text,
            Self::Bare(parts) => parts.join("."),
        }
    }

    /// In quotes, it is a JSON pointer.
    fn into_selector(self) -> Result<Selector, String> {
        match self {
            Self::Bare(path) => Ok(path),
            Self::Quoted(text) => match text.strip_prefix('/') {
                Some(path) => Ok(path.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()),
                None => Err(format!("{} is a value, where a field belongs", quote(&text))),
            },
        }
    }
}
