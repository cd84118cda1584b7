//! HCL1, the syntax of Nomad's agent configuration: literals only, keys that may be quoted, optional commas.

use crate::{Entry, MAX_DEPTH, Name, Node, Place, Report, Source, Value, syntax};

pub fn read_hcl1(source: &Source, report: &mut Report<'_>) -> Option<Node> {
    let mut parser = Parser { text: source.text(), at: 0, depth: 0 };
    match parser.entries(None) {
        Ok(entries) => Some(Node { place: Place::default(), value: Value::Object(entries) }),
        Err((offset, complaint)) => {
            syntax::report(source, offset, &complaint, report);
            None
        }
    }
}

/// The error is an offset and a complaint.
type Parsed<T> = Result<T, (usize, String)>;

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken = &self.rest()[..length];
        self.at += length;
        taken
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest().find(|letter| !wanted(letter)).unwrap_or(self.rest().len()))
    }

    /// The next character that is no space or comment.
    fn peek(&mut self) -> Parsed<Option<char>> {
        loop {
            self.take_while(|letter| letter.is_ascii_whitespace());
            if self.rest().starts_with('#') || self.rest().starts_with("//") {
                self.take_while(|letter| letter != '\n');
            } else if let Some(comment) = self.rest().strip_prefix("/*") {
                self.at += comment.find("*/").ok_or((self.at, "this comment is never closed".to_owned()))? + 4;
            } else {
                return Ok(self.rest().chars().next());
            }
        }
    }

    fn eat(&mut self, sign: char) -> Parsed<bool> {
        let found = self.peek()? == Some(sign);
        self.at += usize::from(found);
        Ok(found)
    }

    /// Up to the brace that closes the one at `opened`, or else to the end.
    fn entries(&mut self, opened: Option<usize>) -> Parsed<Vec<Entry>> {
        let mut entries = Vec::new();
        while opened.is_none() || !self.eat('}')? {
            match (self.peek()?, opened) {
                (None, None) => break,
                (None, Some(opened)) => return Err((opened, "this `{` is never closed".to_owned())),
                _ => entries.push(self.entry()?),
            }
            self.eat(',')?;
        }
        Ok(entries)
    }

    fn entry(&mut self) -> Parsed<Entry> {
        let key = self.name("expected a key")?;
        if self.eat('=')? || self.eat(':')? {
            return Ok(Entry { key, labels: None, node: self.value()? });
        }
        let mut labels = Vec::new();
        while self.peek()? != Some('{') {
            let unfinished = || (key.place.start, "expected `=` or `{` after this key".to_owned());
            let stray = self.peek()?.is_some_and(|letter| !letter.is_ascii());
            labels.push(self.name("expected a label").map_err(|error| if stray { error } else { unfinished() })?);
        }
        let node = Node { place: key.place, value: self.value()?.value };
        Ok(Entry { key, labels: Some(labels), node })
    }

    fn word(&mut self) -> &'a str {
        self.take_while(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '-' | '.' | '+'))
    }

    fn name(&mut self, complaint: &str) -> Parsed<Name> {
        let quoted = self.peek()? == Some('"');
        let start = self.at;
        let text = if quoted { self.string()? } else { self.word().to_owned() };
        if self.at == start {
            return Err((start, complaint.to_owned()));
        }
        Ok(Name { place: (start..self.at).into(), text })
    }

    fn value(&mut self) -> Parsed<Node> {
        let first = self.peek()?;
        let start = self.at;
        self.depth += 1;
        let value = match first {
            _ if self.depth > MAX_DEPTH => return Err((start, syntax::too_deep())),
            Some('"') => Value::String(self.string()?),
            Some('<') if self.rest().starts_with("<<") => Value::String(self.heredoc()?),
            _ if self.eat('{')? => Value::Object(self.entries(Some(start))?),
            _ if self.eat('[')? => Value::List(self.items()?),
            _ => match self.word() {
                "true" => Value::Bool(true),
                "false" => Value::Bool(false),
                word => Value::Number(word.parse().map_err(|_| (start, "expected a value; text needs quotes".into()))?),
            },
        };
        self.depth -= 1;
        Ok(Node { place: (start..self.at).into(), value })
    }

    fn items(&mut self) -> Parsed<Vec<Node>> {
        let mut items = Vec::new();
        while !self.eat(']')? {
            items.push(self.value()?);
            if !self.eat(',')? && self.peek()? != Some(']') {
                return Err((self.at, "expected `,` or `]`".to_owned()));
            }
        }
        Ok(items)
    }

    fn string(&mut self) -> Parsed<String> {
        let start = self.at;
        let mut escaped = false;
        let end = self.rest()[1..].find(|letter| {
            let ends = letter == '\n' || (letter == '"' && !escaped);
            escaped = letter == '\\' && !escaped;
            ends
        });
        let quoted = end.map(|end| self.take(end + 2)).filter(|quoted| quoted.ends_with('"'));
        let quoted = quoted.ok_or_else(|| (start, syntax::unclosed(&self.text[start..])))?;
        // The escapes are JSON's, but a tab may stand for itself.
        serde_json::from_str(&quoted.replace('\t', "\\t"))
            .map_err(|_| (start, r"this string has a bad escape or a control character; write \\ for \".to_owned()))
    }

    fn heredoc(&mut self) -> Parsed<String> {
        let start = self.at;
        let header = self.take_while(|letter| letter != '\n')[2..].trim_end();
        let (indented, marker) = header.strip_prefix('-').map_or((false, header), |marker| (true, marker));
        let mut lines = Vec::new();
        while !self.rest().is_empty() {
            self.take(1);
            let line = self.take_while(|letter| letter != '\n');
            if line.trim_start() == marker {
                let indent = if indented { &line[..line.len() - marker.len()] } else { "" };
                return Ok(lines
                    .into_iter()
                    .flat_map(|line: &str| [line.strip_prefix(indent).unwrap_or(line), "\n"])
                    .collect());
            }
            lines.push(line);
        }
        Err((start, "this heredoc is never closed".to_owned()))
    }
}
